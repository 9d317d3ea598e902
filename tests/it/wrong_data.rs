//! A case that gave wrong values is in no figure, and is said first.

use crate::support::reports::{Folder, assert_shows, launch, result, with};
use serde_json::{Value, json};

/// A log of all_reduce on two hosts. Each row has its size, its time and each placement's `#wrong`.
pub fn nccl_log(hosts: [&str; 2], rows: &[(u64, f64, [&str; 2])], footer: &str) -> String {
    let mut log = "# Collective test starting: all_reduce_perf\n".to_owned();
    for (rank, host) in hosts.iter().enumerate() {
        log += &format!("# Rank {rank} Group 0 Pid 7 on {host} device 0 [0000:3a:00] NVIDIA A100\n");
    }
    log += "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n";
    for (bytes, us, wrong) in rows {
        let rate = *bytes as f64 / us / 1e3;
        let [out, in_place] = wrong.map(|wrong| format!("{us:.2} {rate:.2} {rate:.2} {wrong}"));
        log += &format!("{bytes} {} float sum -1 {out} {in_place}\n", bytes / 4);
    }
    log + &format!("# Out of bounds values : {footer}\n")
}

const HOSTS: [&str; 2] = ["n1", "n2"];
const RIGHT: [&str; 2] = ["0", "0"];
const MIB: u64 = 1 << 20;

/// bad.log is wrong, and twice as fast, in three of its six results.
fn good_and_bad() -> Folder {
    let folder = Folder::new();
    let good = [(MIB, 80.0, RIGHT), (2 * MIB, 154.0, RIGHT), (4 * MIB, 302.0, RIGHT)];
    let bad = [(MIB, 80.0, RIGHT), (2 * MIB, 154.0, ["0", "40"]), (4 * MIB, 151.5, ["1e+06", "1e+06"])];
    folder
        .write("good.log", nccl_log(HOSTS, &good, "0 OK"))
        .write("bad.log", nccl_log(HOSTS, &bad, "6 FAILED"));
    folder
}

/// The chosen fields of each item of a report's list.
fn fields(report: &Value, list: &str, names: &str) -> Vec<String> {
    let line = |item: &Value| Vec::from_iter(names.split(' ').map(|name| item[name].to_string())).join(" ");
    report[list].as_array().unwrap().iter().map(|item| line(item).replace('"', "")).collect()
}

fn imported(log: &str, flags: &str) -> Value {
    Folder::new().write("a.log", log).run(&format!("import a.log --format json {flags}")).json()
}

#[test]
fn the_wrong_rows_are_set_aside_and_the_right_ones_stay_validated() {
    let report = good_and_bad().run("import bad.log --format json").json();
    assert_eq!(
        fields(&report, "results", "bytes placement validated"),
        ["1048576 out true", "1048576 in true", "2097152 out true"]
    );
    assert_eq!(
        fields(&report, "wrong_data", "collective bytes placement wrong_values"),
        ["all_reduce 2097152 in 40", "all_reduce 4194304 out 1000000", "all_reduce 4194304 in 1000000"]
    );
}

#[test]
fn compare_says_it_first_exits_4_and_does_not_choose_that_column() {
    let folder = good_and_bad();
    let text = folder.run("compare bad.log good.log").expect_code(4).stdout;
    assert!(text.starts_with(
        "WRONG DATA in bad.log: all_reduce at 2 MiB to 4 MiB; 2000040 wrong values in 3 results"
    ));
    assert_shows(&text, &["good.log had no wrong data", "\n1 good.log", " WRONG DATA\n"]);
    for format in ["table", "markdown", "html", "json", "csv"] {
        let outcome =
            folder.run(&format!("compare good.log bad.log --details --format {format}")).expect_code(4);
        assert!(!outcome.stdout.contains("151.5") && !outcome.stdout.contains("152 µs"), "{outcome:?}");
        let said = if format == "csv" { &outcome.stderr } else { &outcome.stdout };
        assert!(said.contains("WRONG DATA in bad.log"), "{outcome:?}");
    }
}

#[test]
fn no_format_of_show_publishes_a_wrong_row() {
    let folder = good_and_bad();
    for format in ["csv", "prometheus", "benchmark-action"] {
        let shown =
            folder.run(&format!("show bad.log --format {format}")).expect_message("WRONG DATA in bad.log");
        assert!(["1048576", "1 MiB"].iter().any(|size| shown.stdout.contains(size)), "{shown:?}");
        assert!(!shown.stdout.contains("4194304") && !shown.stdout.contains("4 MiB"), "{shown:?}");
    }
    assert_shows(&folder.stdout("show bad.log --format prometheus"), &["collbench_wrong_data_cases 3\n"]);
    assert!(folder.stdout("show bad.log").starts_with("WRONG DATA"));
}

#[test]
fn a_failed_check_that_names_no_row_spoils_them_all() {
    let log = nccl_log(HOSTS, &[(MIB, 80.0, ["2e-07", "3e+00"])], "2 FAILED").replace("#wrong", "error");
    assert_eq!(fields(&imported(&log, ""), "wrong_data", "bytes uncertain"), ["1048576 true"; 2]);
    let folder = Folder::new();
    let text = folder.write("a.log", log).run("compare a.log").expect_code(4).stdout;
    assert_shows(&text, &["it is not known which of 2 results are wrong", "no results to compare"]);
}

#[test]
fn a_closing_line_that_is_cut_off_is_no_wrong_data() {
    let report = imported(&nccl_log(HOSTS, &[(MIB, 80.0, RIGHT)], ""), "");
    assert_eq!((&report["status"], &report["wrong_data"]), (&json!("failed"), &json!([])));
}

#[test]
fn rows_and_runs_that_cannot_be_imported_still_report_their_wrong_data() {
    let wrong = nccl_log(HOSTS, &[(MIB, 80.0, ["0", "9"])], "2 FAILED");
    let good = nccl_log(HOSTS, &[(2 * MIB, 154.0, RIGHT)], "0 OK");
    for log in [wrong.replace(" sum ", " mulsum "), wrong.replace("all_reduce_perf", "hypercube_perf")] {
        for log in [log.clone(), good.clone() + &log] {
            assert_eq!(
                fields(&imported(&log, ""), "wrong_data", "bytes wrong_values"),
                ["1048576 9"],
                "{log}"
            );
        }
    }
}

const IMB: &str =
    "# Benchmarking Reduce\n# #processes = 8\n#bytes #repetitions t_avg[usec] defects\n64 100 3.10 0.00\n";
const IMB_COMPLAINT: &str = "5: Error Reduce,size = 128,sample #2\nProcess 5: Got invalid buffer:\n\
                             128 100 3.30 0.00\napplication called MPI_Abort(MPI_COMM_WORLD, 16) - process 5\n";

#[test]
fn every_tool_that_checks_is_believed() {
    let osu = "# OSU MPI Allreduce Latency Test v7.4\n# Size Avg Latency(us) Validation\n64 3.10 Pass\n";
    let json = include_str!("../fixtures/import/nccl-reduce-scatter.json");
    let param = include_str!("../fixtures/import/param-2026.log");
    let mscclpp = "# minBytes 64 maxBytes 128 warmup iters: 1 iters: 5 kernel num: 1\n# size count time algbw busbw #wrong\n\
                   64 16 3.10 0.02 0.02 0\n128 32 3.30 0.04 0.04 7\n# Out of bounds values : 1 FAILED\n";
    for (log, flags, wrong) in [
        (format!("{IMB}{IMB_COMPLAINT}"), "", "128 5"),
        (format!("{IMB}128 100 3.30 0.50\n"), "", "128 null"),
        (format!("{IMB}5: Error Reduce,size = 128,sample #2\n"), "", "null 5"),
        (format!("{osu}128 3.30 Fail\n"), "--world-size 2", "128 null"),
        (format!("{osu}DATA VALIDATION ERROR: exited on message size 128.\n"), "--world-size 2", "null null"),
        (json.replace(r#""nwrong": 0.0"#, r#""nwrong": 4"#), "", "2000000 null"),
        (
            format!("{param}ValueError: [128-bytes all_reduce] Wrong at [3] = 0.0\n"),
            "--world-size 2",
            "null null",
        ),
        (mscclpp.to_owned(), "--world-size 2 --collective all_reduce", "128 null"),
    ] {
        let report = imported(&log, flags);
        assert_eq!(fields(&report, "wrong_data", "bytes rank"), [wrong], "{log}");
        assert_eq!(report["fault"]["phase"], "validate", "{log}");
        assert!(
            !fields(&report, "results", "bytes").is_empty()
                && !fields(&report, "results", "bytes").contains(&"128".into())
        );
    }
}

#[test]
fn an_average_below_the_minimum_is_a_missed_limit() {
    let log = nccl_log(HOSTS, &[(MIB, 80.0, RIGHT)], "0 OK\n# Avg bus bandwidth : 13.1 FAILED");
    assert!(
        Folder::new()
            .write("a.log", &log)
            .stdout("compare a.log")
            .starts_with("Limits missed: nccl-tests found")
    );
    assert_eq!(imported(&log, "")["wrong_data"], json!([]));
}

#[test]
fn reports_that_a_release_imported_lose_their_wrong_rows_when_read() {
    let saved = |name: &str| {
        let folder = Folder::new();
        let path = format!("{}/tests/fixtures/release-01e9033/saved/{name}", env!("CARGO_MANIFEST_DIR"));
        folder.write("a.json", std::fs::read_to_string(path).unwrap());
        assert!(folder.run("compare a.json").expect_code(4).stdout.starts_with("WRONG DATA in a.json"));
        fields(&folder.run("show a.json --format json").json(), "results", "bytes")
    };
    assert_eq!(saved("wrong-nccl.json"), ["1048576"; 2]);
    assert_eq!(saved("wrong-imb.json"), ["64"]);
}

#[test]
fn an_earlier_run_of_ours_that_found_wrong_data_is_told_from_one_that_crashed() {
    for (cause, code) in
        [("mpi: all_reduce 64 B float32 sum returned wrong data: rank 1's output", 4), ("lost", 0)]
    {
        let fault = json!({"rank": 1, "phase": "validate", "cause": cause});
        let ending = json!({"status": "failed", "fault": fault, "unfinished": [result("mpi", 64, 7.0)]});
        let folder = Folder::new();
        folder.write("a.json", with(launch([result("mpi", 8, 1.0)]), ending));
        assert_shows(&folder.run("compare a.json").expect_code(code).stdout, &[cause]);
        assert_eq!(folder.stdout("show a.json").contains("7.00 µs"), code == 0);
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn a_run_of_ours_records_its_wrong_data() {
    let folder = Folder::new();
    folder.write("idle.py", "def all_reduce(tensor, **_):\n    pass\n");
    folder.run("--backend python:idle.py --collective all_reduce --size 64 --json a.json").expect_code(4);
    let text = folder.run("compare a.json").expect_code(4).stdout;
    assert!(text.starts_with("WRONG DATA in a.json: ") && text.contains("all_reduce 64 B"), "{text}");
}

#[test]
fn a_gzipped_log_is_read() {
    let folder = good_and_bad();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::copy(&mut std::fs::File::open(folder.0.path().join("bad.log")).unwrap(), &mut gzip).unwrap();
    std::fs::write(folder.0.path().join("bad.log.gz"), gzip.finish().unwrap()).unwrap();
    assert!(folder.run("compare bad.log.gz").expect_code(4).stdout.starts_with("WRONG DATA in bad.log.gz"));
}
