//! Reads any bytes as a workload, as a model's config, and as the files of ranks, which form feeds separate.

use super::{Workload, trace, transformer};

pub fn traces(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    transformer::fuzz(&text);
    let _ = Workload::parse("fuzz", &text).and_then(|workload| workload.script(3));
    // Each rank has two names, so that a trace can have a flight record beside it.
    let names = ["rank0.json", "rank1.json", "flight0.json", "flight1.json"].map(str::to_owned);
    let _ = trace::from_memory(&Vec::from_iter(names.into_iter().zip(bytes.split(|&byte| byte == b'\x0c'))));
    // A form feed may also be a byte of a pickle or of a gzipped file.
    if bytes.contains(&b'\x0c') {
        let _ = trace::from_memory(&[("trace_0".to_owned(), bytes)]);
    }
}
