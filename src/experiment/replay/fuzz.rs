//! Reads any text as a workload, and as the traces of ranks, which form feeds separate.

use super::{Workload, trace};

pub fn traces(text: &str) {
    let _ = Workload::parse("fuzz", text).and_then(|workload| workload.script(3));
    let _ = trace::from_texts(&text.split('\x0c').take(4).collect::<Vec<_>>());
}
