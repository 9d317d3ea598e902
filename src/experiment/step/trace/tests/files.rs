//! Packed and pickled files, and the choice among the files of a folder.

use std::io::Write;

use super::*;

const PARAM: &str = r#"[{"comms": "all_reduce", "in_msg_size": 2, "out_msg_size": 2, "dtype": "Float"}]"#;

fn refused(name: &str, bytes: &[u8]) -> String {
    named(&[(name, bytes)]).unwrap_err().to_string()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

#[test]
fn a_gzipped_file_reads_as_the_plain_one_unless_it_is_cut() {
    let packed = gzip(PARAM.as_bytes());
    assert_eq!(calls(&named(&[("0.json.gz", &packed)]).unwrap().0), ["all_reduce 8 B float32 sum"]);
    assert!(refused("0.json.gz", &packed[..packed.len() - 12]).contains("0.json.gz: cannot read it"));
}

#[test]
fn the_limit_of_size_is_on_each_file_as_it_is_unpacked() {
    let packed = [gzip(PARAM.as_bytes()), gzip(&[b' '; 1 << 20]).repeat(2)].concat();
    let files = [("0.json.gz".to_owned(), &packed[..]), ("1.json.gz".to_owned(), &packed[..])];
    assert!(read::memory(&files, 3 << 20).is_ok());
    assert!(
        read::memory(&files, 2 << 20).is_err_and(|error| error
            .to_string()
            .contains("0.json.gz: cannot read it: the file is too large"))
    );
}

#[test]
fn other_files_may_lie_beside_a_trace() {
    let log = "node:1:1 [0] NCCL INFO Using network IB";
    let (script, ranks) =
        named(&[("0.json", PARAM), ("0.json.bak", PARAM), ("README", "notes"), ("job.log", log)]).unwrap();
    assert!(ranks == 1 && warns(&script, "its NCCL logs are not read"));
    assert!(refused("notes.json", b"{\"a\": 1}").contains("flight records in JSON or pickle"));
    assert!(refused("traces.tar.gz", &gzip(&[&[0; 257][..], b"ustar"].concat())).contains("unpack it"));
    assert!(refused("0.json", b"{\"traceEvents\": [{").contains("cut short"));
}

#[test]
fn a_pickle_is_read_as_data_within_limits() {
    // A flight record at protocol 2, in which one list is used twice.
    let record = b"\x80\x02}(X\x07\0\0\0entries]}(X\x0e\0\0\0profiling_nameX\x0f\0\0\0nccl:all_reduce\
        X\x0b\0\0\0input_sizes]]M\xe8\x03aaq\x01X\x0c\0\0\0output_sizesh\x01X\x0c\0\0\0input_dtypes]X\x04\0\0\0Halfa\
        X\x0f\0\0\0time_created_ns\x8a\x08\x01\x02\x03\x04\x05\x06\x07\x08uau.";
    assert_eq!(calls(&named(&[("trace_0", record)]).unwrap().0), ["all_reduce 2000 B float16 sum"]);
    assert!(refused("trace_0", &record[..60]).contains("cut short"));

    let holding = |value: &[u8]| refused("trace_0", &[b"\x80\x02}X\x07\0\0\0entries", value, b"s."].concat());
    assert!(holding(b"ccollections\nOrderedDict\n)R").contains("read only as data"));
    assert!(holding(b"]q\x01h\x01a").contains("nested over 32"));
    let doubling = (0..28u8).flat_map(|level| [b'h', level, 0x86, b'q', level + 1]);
    assert!(holding(&Vec::from_iter(b"Nq\0".iter().copied().chain(doubling))).contains("unfolds to over"));
}

#[test]
fn deep_json_is_refused() {
    let deep = format!("{{\"traceEvents\": [{{\"tid\": {}", "[".repeat(100_000));
    assert!(refused("0.json.gz", &gzip(deep.as_bytes())).contains("recursion limit"));
}
