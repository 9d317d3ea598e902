//! `collbench show`, the report's schema, and what every format does with users' text.

use crate::support::reports::{Folder, HOSTILE, assert_shows, hostile_launch, launch, result, with};
use crate::support::{collbench, peer, run};
use serde_json::{Value, json};

/// Written by the first release. Never regenerate it: saved reports must stay readable.
const VERSION_1: &str = include_str!("../fixtures/show/report-v1.json");
const SCHEMA: &str = include_str!("../../docs/report.schema.json");

#[test]
fn the_table_has_only_the_columns_that_matter() {
    let pipelined = json!({"timing": "pipelined", "latency_us": {"mean": 4.0}});
    let folder = Folder::new();
    folder.write("a.json", launch([result("gloo", 2200, 22.0), with(result("mpi", 2200, 4.0), pipelined)]));
    let expected = "\
2 ranks on 2 hosts (node-a, node-b)
gloo: synthetic gloo; mpi: synthetic mpi
dtype float32, op sum, placement in, buffers hot, mode comms, device cpu
Unlike OSU and IMB: the slowest rank's time, buffers in place and no barriers. For their figures, add --like osu or imb.

backend  collective   bytes  timing         p50      p95      p99      max     mean  algbw GB/s  busbw GB/s  iters  validated
gloo     all_reduce  2200 B  isolated   22.0 µs  33.0 µs  44.0 µs  66.0 µs  27.5 µs       0.100       0.100    100  yes
mpi      all_reduce  2200 B  pipelined        -        -        -        -  4.00 µs       0.550       0.550    100  yes

More: --details
";
    assert_eq!(folder.stdout("show a.json"), expected);
}

#[test]
fn compute_and_overlap_figures_are_shown() {
    let overlapped = json!({
        "mode": "overlap",
        "compute": {"num_compute": 2, "mm_dim": 256, "gflop_per_s": 70.0, "latency_us": {"p50": 960.0}},
        "overlap": {"communication_alone_us": 20.0, "compute_alone_us": 950.0, "together_us": 962.0, "overlap_percent": 40.0},
    });
    let folder = Folder::new();
    folder.write("a.json", launch([with(result("gloo", 8, 22.0), overlapped)]));
    let expected = ["compute 2 x 256", "960 µs 70.0 962 µs 40.0 100 yes", "8 B 20.0 µs 950 µs 962 µs 40.0"];
    assert_shows(&folder.stdout("show a.json --details"), &expected);
    assert_shows(&folder.stdout("compare a.json --details"), &["GFLOP/s overlap %", " 70.0 40.0"]);
}

#[test]
fn everything_that_went_wrong_is_listed_once() {
    let warned = |bytes| with(result("gloo", bytes, 1.0), json!({"warnings": ["too few iterations"]}));
    let skipped =
        |dtype| json!({"backend": "ucc", "collective": "reduce", "dtype": dtype, "reason": "no such type"});
    let trouble = json!({
        "status": "failed",
        "unfinished": [result("gloo", 32, 7.0)],
        "skipped": [skipped("float16"), skipped("bfloat16")],
        "warnings": ["ranks share a core", "ranks share a core"],
        "limit_failures": ["busbw is below 5 GB/s"],
        "fault": {"rank": 1, "host": "node-b", "phase": "rendezvous", "cause": "connection closed"},
    });
    let folder = Folder::new();
    folder.write("a.json", with(launch([warned(8), warned(16)]), trouble));
    let expected = [
        "Unfinished (figures so far)\nbackend",
        "ucc, 2 cases (reduce; float16, bfloat16): no such type",
        "Warnings\nranks share a core\ntoo few iterations (gloo all_reduce 8 B, gloo all_reduce 16 B)\n",
        "busbw is below 5 GB/s",
        "The run failed in phase rendezvous, at rank 1 on node-b: connection closed",
    ];
    assert_shows(&folder.stdout("show a.json"), &expected);
}

#[test]
fn several_launches_make_one_csv_and_one_json_array() {
    let folder = Folder::new();
    folder
        .write("runs/a.json", launch([result("gloo", 8, 0.123456)]))
        .write("runs/b.json", launch([result("mpi", 8, 2.0)]));
    let csv = folder.stdout("show runs --format csv");
    let mut reader = csv::Reader::from_reader(csv.as_bytes());
    let p50 = reader.headers().unwrap().iter().position(|heading| heading == "p50_us").unwrap();
    let figures: Vec<_> = reader.records().map(|row| row.unwrap()[p50].to_owned()).collect();
    assert_eq!(figures, ["0.123456", "2"]);
    let array = folder.run("show runs --format json").json();
    assert_eq!(array[1]["results"][0]["backend"], "mpi");
    assert_eq!(folder.write("both.json", &array).run("show both.json --format json").json(), array);
    assert_shows(&folder.stdout("show runs"), &["\nb.json\n2 ranks"]);
}

#[test]
fn labels_stay_text_in_every_format() {
    let folder = Folder::new();
    folder.write("a.json", hostile_launch()).write("b.json", launch([result("gloo", 8, 1.0)]));
    assert_eq!(folder.run("show a.json --format json").json()["label"], HOSTILE);
    for command in ["show a.json", "show a.json b.json", "compare a.json b.json --ignore pattern"] {
        let output = |format| {
            let output = folder.stdout(&format!("{command} --details --format {format}"));
            assert!(
                output.contains("alert") && !output.contains('\u{1b}') && !output.contains("\nend"),
                "{output}"
            );
            output
        };
        assert!(output("table").contains("<script>"));
        let html = output("html");
        assert!(!html.contains("<script") && !html.contains("<img") && !html.contains("(u)\""), "{html}");
        let markdown = output("markdown");
        assert!(["<", "**", "[l]", "1|"].iter().all(|markup| !markdown.contains(markup)), "{markdown}");
        let csv = output("csv");
        for row in csv::Reader::from_reader(csv.as_bytes()).records() {
            assert!(row.unwrap().iter().all(|cell| !cell.starts_with(['=', '+', '-', '@'])), "{csv}");
        }
    }
}

#[test]
fn the_published_schema_is_current() {
    let current = run(&mut collbench("schema")).expect_code(0).stdout;
    assert!(current == SCHEMA, "run `cargo run -- schema > docs/report.schema.json`");
}

/// Later releases may add fields, but may not lose or change one.
fn assert_keeps(new: &Value, old: &Value) {
    match old {
        Value::Object(members) => members
            .iter()
            .filter(|(key, _)| *key != "version")
            .for_each(|(key, old)| assert_keeps(&new[key], old)),
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, old)| assert_keeps(&new[index], old))
        }
        _ => assert_eq!(new, old),
    }
}

#[test]
fn a_version_1_report_stays_readable() {
    let folder = Folder::new();
    folder.write("v1.json", VERSION_1);
    assert_keeps(&folder.run("show v1.json --format json").json(), &serde_json::from_str(VERSION_1).unwrap());
    assert_shows(&folder.stdout("show v1.json"), &["gloo all_reduce small 2200 B float32 in 411 µs 8.07 ms"]);
    assert_shows(&folder.stdout("compare v1.json"), &["450 µs 464 µs"]);
    assert_eq!(folder.stdout("show v1.json --format html").matches("<polyline").count(), 6);
}

#[test]
fn show_prints_what_the_run_printed() {
    let folder = Folder::new();
    let printed = folder.stdout("--backend gloo --collective all_reduce --iters 5 --json a.json");
    assert_shows(&printed, &["gloo all_reduce small 2200"]);
    assert_eq!(folder.stdout("show a.json"), printed);
}

#[test]
#[ignore = "needs Python with jsonschema"]
fn the_schema_accepts_real_reports_and_refuses_damaged_ones() {
    let folder = Folder::new();
    folder.stdout("--backend gloo --collective all_reduce --iters 5 --json new.json");
    let migrated = folder.write("saved.json", VERSION_1).stdout("show saved.json --format json");
    folder.write("schema.json", SCHEMA).write("v1.json", &migrated);
    folder.write("damaged.json", migrated.replace(r#""iterations": 8"#, r#""iterations": "8""#));
    let script = "
import json, jsonschema
validator = jsonschema.Draft202012Validator(json.load(open('schema.json')))
validator.check_schema(validator.schema)
print([validator.is_valid(json.load(open(name + '.json'))) for name in ['new', 'v1', 'damaged']])";
    let mut python = std::process::Command::new(peer("python/bin/python"));
    let verdicts = run(python.args(["-c", script]).current_dir(folder.0.path())).expect_code(0).stdout;
    assert_eq!(verdicts, "[True, True, False]\n");
}
