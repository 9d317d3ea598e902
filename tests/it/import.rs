//! `collbench import` on every format, clean and as real logs arrive.

mod identity;
mod tools;

use std::path::PathBuf;

use crate::support::{Outcome, collbench, run};
use serde_json::{Value, json};

/// Each fixture, and the flags for what it does not say.
const FIXTURES: &[(&str, &str)] = &[
    ("nccl-named.log", ""),
    ("nccl-2021-alltoall.log", "--collective all_to_all"),
    ("nccl-2017-allreduce.log", "--collective all_reduce"),
    ("nccl-reduce-scatter.json", ""),
    ("osu.txt", "--world-size 4"),
    ("osu-latency.txt", ""),
    ("imb.txt", ""),
    ("param-2022.log", ""),
    ("param-2026.log", ""),
    ("fb5.log", "--world-size 4"),
    ("rccl.log", ""),
    ("osu-bandwidth.txt", "--world-size 6"),
    ("imb-pairs.txt", ""),
    ("ucc-perftest.txt", "--world-size 4"),
    ("mscclpp.txt", ""),
    ("all-reduce-bench.txt", ""),
];

fn fixture(name: &str) -> String {
    std::fs::read_to_string(
        PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/import").join(name),
    )
    .unwrap()
}

/// Imports these bytes into a folder, and returns the reports that were written.
fn try_import(bytes: impl AsRef<[u8]>, flags: &str) -> (Outcome, Vec<Value>) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("input.log"), bytes).unwrap();
    let outcome = run(collbench(&format!("import input.log --json out/ {flags}")).current_dir(&folder));
    let files = (1..).map_while(|n| std::fs::read(folder.path().join(format!("out/input-{n:03}.json"))).ok());
    (outcome, files.map(|bytes| serde_json::from_slice(&bytes).unwrap()).collect())
}

#[track_caller]
fn import(bytes: impl AsRef<[u8]>, flags: &str) -> Vec<Value> {
    let (outcome, reports) = try_import(bytes, flags);
    outcome.expect_code(0);
    reports
}

#[track_caller]
fn refused(bytes: impl AsRef<[u8]>, flags: &str, cause: &str) {
    try_import(bytes, flags).0.expect_code(2).expect_message("input.log").expect_message(cause);
}

/// These space-separated fields of each result, with numbers to two decimals.
fn rows(report: &Value, fields: &str) -> Vec<String> {
    let cell = |result: &Value, field: &str| match result.pointer(&format!("/{field}")).unwrap() {
        Value::Number(number) if number.is_f64() => format!("{:.2}", number.as_f64().unwrap()),
        value => value.to_string().replace('"', ""),
    };
    let row = |result| fields.split(' ').map(|field| cell(result, field)).collect::<Vec<_>>().join(" ");
    report["results"].as_array().unwrap().iter().map(row).collect()
}

const FIGURES: &str = "collective bytes latency_us/mean busbw_gb_per_s";

#[test]
fn nccl_runs_share_a_report_and_give_the_printed_busbw() {
    let text = fixture("nccl-named.log");
    let [report] = &import(&text, "")[..] else { panic!("not one report") };
    let table =
        text.lines().filter(|line| line.starts_with(' ')).map(|line| line.split_whitespace().collect());
    let printed: Vec<String> = table
        .flat_map(|cells: Vec<_>| {
            [5, 9].map(|time| format!("{} {} {}", cells[0], cells[time], cells[time + 2]))
        })
        .collect();
    assert_eq!(rows(report, "bytes latency_us/mean busbw_gb_per_s"), printed);
    let settings =
        rows(report, "collective dtype op root placement timing iterations validated latency_us/p50");
    assert_eq!(settings[0], "all_reduce float16 sum null out pipelined 50 true null");
    assert_eq!(settings[9], "broadcast float16 null 2 in pipelined 50 true null");
    assert_eq!((&report["status"], &report["world_size"]), (&json!("complete"), &json!(4)));
    assert_eq!((&report["warnings"], &report["ranks"][3]["host"]), (&json!([]), &json!("gpu1")));
    assert_eq!(report["results"][0]["implementation"], "NCCL 2.27.5");
}

#[test]
fn old_nccl_logs_need_their_collective_and_refuse_a_wrong_one() {
    let text = fixture("nccl-2021-alltoall.log");
    refused(&text, "", "add --collective");
    refused(&text, "--collective all_reduce", "cannot be all_reduce");
    let found = rows(&import(&text, "--collective all_to_all")[0], &format!("{FIGURES} validated"));
    assert_eq!(
        [&found[0], &found[5]],
        ["all_to_all 0 12.00 null true", "all_to_all 8388608 250.00 25.17 false"]
    );

    let in_milliseconds = import(fixture("nccl-2017-allreduce.log"), "--collective all_reduce");
    assert_eq!(
        rows(&in_milliseconds[0], FIGURES),
        ["all_reduce 1000000 125.00 8.00", "all_reduce 1000000 100.00 10.00"]
    );
}

#[test]
fn nccl_log_lines_may_split_a_row() {
    let clean = fixture("nccl-named.log");
    let noisy = clean
        .replace(
            "      -1 ",
            "      -1gpu0:900:900 [0] NCCL INFO Launch mode Parallel\nother:7:7 [1] NCCL INFO 8 4 x\n ",
        )
        .replace("       2 ", "       2alias:900:900 [0] NCCL INFO Connected all rings\n ");
    assert_eq!(import(noisy, "")[0]["results"], import(clean, "")[0]["results"]);
}

#[test]
fn nccl_columns_for_iterations_and_timestamps_are_understood() {
    let text = "# Collective test starting: reduce_perf\n# Rank 0 on a\n# Rank 1 on b\n\
        # size count type redop root time algbw busbw #wrong i_min i_max i_p99 i_cv% \
          time algbw busbw #wrong i_min i_max i_p99 i_cv% timestamp\n\
        8000 2000 float min 1 4.00 2.00 2.00 0 3.5 9.0 8.5 4.1 2.00 4.00 4.00 0 1.5 7.0 6.5 3.0 2026-07-01 10:00:00\n\
        # Out of bounds values : 0 OK\n";
    let found = rows(&import(text, "")[0], "latency_us/mean latency_us/min latency_us/p99 latency_us/max");
    assert_eq!(found, ["4.00 3.50 8.50 9.00", "2.00 1.50 6.50 7.00"]);
    assert_eq!(import(text, "")[0]["started_at"], "2026-07-01T10:00:00Z");
    refused(text.replace(" time ", " cputime "), "", "without -C");
    refused(text.replace("reduce_perf", "hypercube_perf"), "", "no collective like hypercube");
}

#[test]
fn nccl_groups_set_the_bus_factor() {
    let text = fixture("nccl-2021-alltoall.log").replace("# Using devices\n", &{
        (4..8).map(|rank| format!("# Rank {rank} Group 1 Pid 1 on gpu9\n")).collect::<String>()
    });
    let report = &import(text, "--collective all_to_all")[0];
    assert_eq!(
        (&report["world_size"], rows(report, "group busbw_gb_per_s")[5].as_str()),
        (&json!(8), "size:4 25.17")
    );
}

#[test]
fn a_cut_off_run_keeps_its_whole_rows_and_is_failed() {
    let nccl = fixture("nccl-named.log");
    let cuts = [
        (&nccl[..nccl.find("100.00").unwrap() + 2], "", 2),
        (&nccl[..nccl.find("# Out of bounds").unwrap()], "", 4),
        ("# OSU MPI Gather Latency Test v7.4\n# Size Avg Latency(us)\n4 1.50\n8 21", "--world-size 2", 1),
        ("# Benchmarking Bcast\n# #processes = 2\n#bytes #repetitions t_avg[usec]\n4 10 1.50\n", "", 1),
    ];
    for (text, flags, kept) in cuts {
        let report = &import(text, flags)[0];
        assert_eq!((&report["status"], rows(report, "bytes").len()), (&json!("failed"), kept), "{text}");
    }
    let no_rows = &nccl[..nccl.find("     1048576  ").unwrap()];
    refused(format!("{no_rows}gpu1: Test NCCL failure x.cu:1 'network error'\n"), "", "network error");
}

#[test]
fn a_run_that_died_unnamed_does_not_hide_the_others() {
    let crashed = "# nThread 1 nGpus 1 minBytes 8 maxBytes 8 step: 2(factor) warmup iters: 5 iters: 20\n\
                   gpu1: Test NCCL failure x.cu:1 'network error'\n";
    let report = &import(fixture("nccl-named.log") + crashed, "")[0];
    assert_eq!((&report["status"], rows(report, "bytes").len()), (&json!("failed"), 10));
    assert!(report["fault"]["cause"].as_str().unwrap().contains("network error"));
}

#[test]
fn nccl_json_counts_gpus_and_drops_the_environment() {
    let text = fixture("nccl-reduce-scatter.json");
    let report = &import(&text, "")[0];
    assert_eq!(report["started_at"], "2026-07-01T10:00:00Z");
    assert_eq!(
        rows(report, &format!("{FIGURES} op validated latency_us/p99")),
        [
            "reduce_scatter 2000000 50.00 30.00 max true 60.00",
            "reduce_scatter 2000000 40.00 37.50 max false null"
        ]
    );
    assert_eq!(report["world_size"], 4);
    assert!(!report.to_string().contains("do-not-copy"));
    refused(&text[..text.len() / 2], "", "truncated");
    refused(text.replace("\"version\": 3", "\"version\": 9"), "", "version 9 is newer");
}

#[test]
fn osu_sizes_become_ours() {
    refused(fixture("osu.txt"), "", "add --world-size");
    let report = &import(fixture("osu.txt"), "--world-size 4")[0];
    let expected = [
        "all_to_all 4000 8.00 0.38 int8 null null true",
        "all_to_all 8000 10.00 0.60 int8 null null true",
        "reduce_scatter 4000 16.00 0.19 float32 null null false",
        "barrier 0 3.25 null null null null false",
        "all_reduce 400 20.00 0.03 float32 null null false",
    ];
    assert_eq!(rows(report, &format!("{FIGURES} dtype latency_us/p50 latency_us/max validated")), expected);
    assert_eq!(
        (&report["results"][4]["mode"], &report["results"][4]["overlap"]["overlap_percent"]),
        (&json!("overlap"), &json!(75.0))
    );
}

#[test]
fn osu_latency_is_doubled_and_a_test_with_no_counterpart_is_left_out_aloud() {
    let text = fixture("osu-latency.txt").replace("MPI Bandwidth", "MPI_Put Bandwidth");
    let report = &import(text, "--world-size 8")[0];
    assert_eq!(rows(report, FIGURES), ["pingpong 1000 2.50 0.80"]);
    let warnings = report["warnings"].to_string();
    assert!(
        warnings.contains("Bandwidth Test") && warnings.contains("--world-size 8 was not used"),
        "{warnings}"
    );
}

#[test]
fn osu_rows_survive_log_lines_and_a_one_sided_test_is_no_pingpong() {
    let clean = fixture("osu.txt");
    let noisy = clean.replace("\n2000 ", "\n# a remark\n3 more processes have sent a message\n2000 ");
    let [clean, noisy] = [clean, noisy].map(|text| import(text, "--world-size 4").remove(0));
    assert_eq!((&noisy["results"], &noisy["status"]), (&clean["results"], &clean["status"]));
    refused(fixture("osu-latency.txt").replace("MPI ", "MPI_Put "), "", "like its MPI_Put Latency");
}

#[test]
fn imb_gives_a_report_per_world_size() {
    let text = fixture("imb.txt");
    let [two, four] = &import(&text, "")[..] else { panic!("not two reports") };
    assert_eq!(rows(two, FIGURES), ["pingpong 1000 5.00 0.40", "reduce_scatter 2000 4.00 0.25"]);
    let expected = [
        "reduce_scatter 4000 8.00 0.38 null",
        "all_gather 2000 2.00 0.50 stride:2",
        "barrier 0 0.75 null null",
    ];
    assert_eq!(rows(four, &format!("{FIGURES} group")), expected);
    assert!(four["status"] == "complete" && four["warnings"][0].as_str().unwrap().contains("out-of-mem"));
    assert_eq!(rows(&import(text.replace("2021.7", "2018 Update 1"), "")[1], "bytes")[0], "1000");
}

#[test]
fn percentiles_over_ranks_do_not_pose_as_ours() {
    let fields = format!("{FIGURES} backend dtype timing latency_us/p50 latency_us/p95");
    let row = |name, flags| rows(&import(fixture(name), flags)[0], &fields).join("; ");
    assert_eq!(
        row("param-2022.log", ""),
        "all_reduce 4000000 2000.00 3.00 torch-gloo null isolated null null"
    );
    assert_eq!(
        row("param-2026.log", ""),
        "all_to_all 8000000 100.00 70.00 torch-nccl bfloat16 pipelined null null"
    );
    let fb5 = "all_to_all 134000000 6700.00 15.00 torch-nccl float32 isolated null null";
    assert_eq!(row("fb5.log", "--world-size 4 --backend torch-nccl"), fb5);
    refused(fixture("fb5.log"), "--world-size 8", "check --collective and --world-size");
    refused(
        fixture("param-2022.log").replace("mode: comms", "mode: comms-compute"),
        "",
        "not of the collective alone",
    );
}

#[test]
fn our_own_fb5_log_comes_back() {
    for (timing, figure) in [("isolated", "p50"), ("pipelined", "mean")] {
        let folder = tempfile::tempdir().unwrap();
        let flags = format!(
            "--backend tcp --collective all_reduce --iters 5 --timing {timing} --fb5logger log --format json"
        );
        let measured = run(collbench(&flags).current_dir(&folder)).json();
        let imported = &import(std::fs::read(folder.path().join("log")).unwrap(), "--world-size 2")[0];
        let [before, after] =
            [&measured, imported].map(|report| report["results"][0]["latency_us"][figure].as_f64().unwrap());
        assert!((after / before - 1.0).abs() < 0.01, "{before} became {after}");
        assert_eq!(rows(imported, "collective size_name bytes"), ["all_reduce small 2200"]);
    }
}

#[test]
fn every_format_reads_the_same_however_it_was_saved_or_launched() {
    for (name, flags) in FIXTURES {
        let text = fixture(name);
        let each_line = |before: &str, after: &str| {
            text.lines().map(|line| format!("{before}{line}{after}")).collect::<String>()
        };
        let mut variants = vec![
            format!("\u{feff}{}", each_line("", "\r\n")).into_bytes(),
            each_line("  ", " \t\n\n").into_bytes(),
            format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ];
        if !name.ends_with(".json") {
            variants.extend(
                ["[1,0]<stdout>:", " 0: ", "[0] "].map(|prefix| each_line(prefix, "\n").into_bytes()),
            );
        }
        let essence = |reports: Vec<Value>| -> Vec<_> {
            reports
                .iter()
                .map(|report| ["status", "world_size", "launch_id", "results"].map(|key| report[key].clone()))
                .collect()
        };
        let clean = essence(import(&text, flags));
        for (index, variant) in variants.iter().enumerate() {
            assert_eq!(essence(import(variant, flags)), clean, "{name}, variant {index}");
        }
    }
}

#[test]
fn several_launches_need_a_folder_and_the_input_is_never_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    let text = fixture("param-2022.log");
    std::fs::write(folder.path().join("once"), &text).unwrap();
    std::fs::write(folder.path().join("twice"), text.repeat(2)).unwrap();
    let import = |arguments: &str| run(collbench(&format!("import {arguments}")).current_dir(&folder));
    import("twice --json out.json").expect_code(2).expect_message("2 separate runs");
    import("once --json ./once").expect_code(2).expect_message("would overwrite a file of the input");
    import("once --json once/out.json").expect_code(3).expect_message("cannot write");
    for _ in 0..2 {
        import("twice --json out/").expect_code(0);
    }
    assert_eq!(folder.path().join("out").read_dir().unwrap().count(), 4);
}

#[test]
fn a_damaged_report_is_named_with_its_cause() {
    let report = import(fixture("param-2022.log"), "").remove(0);
    let changed = |key: &str, value: Value| {
        let mut report = report.clone();
        report[key] = value;
        report.to_string()
    };
    refused(&report.to_string()[..200], "", "truncated");
    refused(changed("version", json!(3)), "", "version 3 is newer");
    refused(r#"{"format": "collbench-report", "version": 7, "results": 1}"#, "", "version 7 is newer");
    refused(changed("world_size", json!(0)), "", "world_size is 0");
    let deep = changed("config", json!({"key": "deep"})).replace("\"deep\"", &"[".repeat(500));
    refused(deep, "", "the limit is 128 levels");
    refused("", "", "the file is empty");
    refused("a shopping list\n", "", "not a collbench report");

    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(300 << 20).unwrap();
    run(collbench("import").arg(huge.path())).expect_code(2).expect_message("the limit is 256 MiB");
}
