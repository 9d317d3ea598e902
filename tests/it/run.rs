//! `collbench run` as a user meets it, with nothing installed.

use std::fs;

use crate::support::{collbench, run};
use serde_json::{Value, json};

const BRIEF: &str = "--backend gloo --iters 3 --warmup 1 --format json";

fn results(arguments: &str) -> Vec<Value> {
    run(&mut collbench(&format!("{BRIEF} {arguments}"))).json()["results"].as_array().unwrap().clone()
}

fn column(results: &[Value], field: &str) -> Value {
    results.iter().map(|result| result[field].clone()).collect()
}

fn with_config(text: &[u8], arguments: &str) -> crate::support::Outcome {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    run(collbench(arguments).arg("--config").arg(file.path()))
}

#[test]
fn the_quick_config_prints_both_collectives_with_matmuls() {
    let outcome = run(&mut collbench("--config bench-configs/quick.toml --iters 2 --warmup 0 --mm-dim 32"));
    let table = outcome.expect_code(0).expect_message("backend auto chose").stdout;
    for word in ["all_reduce", "all_to_all", "GFLOP/s"] {
        assert!(table.contains(word), "{table}");
    }
}

#[test]
fn presets_take_their_names_and_bandwidths_follow_from_p50() {
    let results = results("--collective all_reduce --size small,9944,large,1K --ranks 3");
    assert_eq!(column(&results, "size_name"), json!(["small", "medium", "large", "1024"]));
    assert_eq!(column(&results, "bytes"), json!([2200, 9944, 22372, 1024]));
    for result in &results {
        let figure = |pointer| result.pointer(pointer).unwrap().as_f64().unwrap();
        let algbw = figure("/bytes") / figure("/latency_us/p50") / 1e3;
        assert!((figure("/algbw_gb_per_s") / algbw - 1.0).abs() < 1e-9);
        assert!((figure("/busbw_gb_per_s") / algbw - 4.0 / 3.0).abs() < 1e-9);
        assert_eq!((&result["validated"], &result["iterations"]), (&json!(true), &json!(3)));
    }
}

#[test]
fn a_rounded_size_shows_both_what_was_asked_and_what_ran() {
    let results = results("--size 2200 --ranks 4");
    assert_eq!((&results[0]["requested_bytes"], &results[0]["bytes"]), (&json!(2200), &json!(2192)));
}

#[test]
fn one_rank_has_no_bandwidth_and_says_why() {
    let results = results("--collective all_reduce --ranks 1");
    assert!(results[0]["algbw_gb_per_s"].is_null());
    assert!(results[0]["warnings"].to_string().contains("one rank"));
}

#[test]
fn samples_hold_the_times_behind_the_summary() {
    let result = &results("--collective all_reduce --samples")[0];
    let samples: Vec<Vec<f64>> = serde_json::from_value(result["samples_us"].clone()).unwrap();
    assert_eq!(samples.iter().map(Vec::len).collect::<Vec<_>>(), [3, 3]);
    assert_eq!(result["latency_us"]["max"], samples.concat().into_iter().fold(0.0, f64::max));
}

#[test]
fn each_compute_mode_reports_its_matmuls() {
    for timing in ["isolated", "pipelined"] {
        for mode in ["comms-compute", "overlap", "compute"] {
            let result =
                &results(&format!("--size 4K --mode {mode} --timing {timing} --mm-dim 16 --num-compute 2"))
                    [0];
            assert!(result["compute"]["gflop_per_s"].as_f64().unwrap() > 0.0);
            assert_eq!(result["overlap"].is_object(), mode == "overlap");
            assert_eq!(result["busbw_gb_per_s"].is_null(), mode == "compute");
            assert_eq!(result["latency_us"]["p50"].is_null(), timing == "pipelined");
        }
    }
    assert_eq!(results("--size 4K --mm-dim 8")[0]["mode"], "comms-compute");
}

#[test]
fn a_soak_run_prints_timestamped_intervals() {
    let outcome =
        run(&mut collbench("--backend gloo --collective all_reduce --duration 300ms --interval 50ms"));
    let stdout = outcome.expect_code(0).stdout;
    let first = stdout.lines().next().unwrap();
    assert!(
        humantime::parse_rfc3339(first.split(' ').next().unwrap()).is_ok() && first.contains("p50_us="),
        "{stdout}"
    );
}

#[test]
fn param_command_lines_run_as_typed() {
    let line = "--master-ip 127.0.0.1 --b 8 --e 256 --f 4 --n 3 --w 1 --z 0 --c 1 --collective all_gather_base,incast \
                --data-type long --backend gloo --device cpu --nw-stack pytorch-dist --log INFO --src-ranks 0:1";
    let report = run(collbench(line).args(["--format", "json"])).json();
    let results = report["results"].as_array().unwrap();
    assert_eq!(column(results, "bytes"), json!([16, 32, 128, 8, 32, 128]));
    assert_eq!((&results[0]["timing"], &results[0]["dtype"]), (&json!("pipelined"), &json!("int64")));
}

#[test]
fn declined_cases_are_listed_and_nothing_to_run_is_an_error() {
    let report =
        run(&mut collbench(&format!("{BRIEF} --collective all_reduce --dtype float32,float8_e4m3"))).json();
    assert_eq!(report["results"].as_array().unwrap().len(), 1);
    assert_eq!(report["skipped"][0]["dtype"], "float8_e4m3");
    run(&mut collbench("--backend gloo --collective all_reduce --dtype float8_e4m3"))
        .expect_code(3)
        .expect_message("no case can run");
}

#[test]
fn bad_flags_are_refused_with_their_cause() {
    for (arguments, cause) in [
        ("--size 0", "above 0"),
        ("--size -4", "not a size"),
        ("--size huge", "small, medium, large"),
        ("--size 99999999999999999999", "too large"),
        ("--collective gather --size small", "[sizes.gather]"),
        ("--colective all_reduce", "--collective"),
        ("--backend nickel", "choose from nccl"),
        ("--iters 0", "--iters"),
        ("-b 1M -e 1K", "after its end"),
        ("--size 1K -e 2K", "cannot be used with"),
        ("--collective reduce --root 2", "no rank 2"),
        ("--size 1K --inject-delay 5:1ms", "rank 5"),
        ("--inject-delay 1:200", "with a unit"),
        ("--size 1K --ranks 3 --group-size 2", "do not divide"),
        ("--backend gloo --cuda-graph", "only to --backend nccl"),
        ("--backend gloo --mm-dtype tf32", "needs a GPU"),
        ("--collective sendrecv --src-ranks 0 --dst-ranks 0", "name a rank twice"),
        ("--samples --duration 1s", "--samples"),
        ("--config no/such.toml", "no/such.toml"),
    ] {
        assert_eq!(run(&mut collbench(arguments)).expect_code(2).expect_message(cause).stdout, "");
    }
}

#[test]
fn buffers_beyond_memory_are_refused_before_any_case_runs() {
    let outcome = run(&mut collbench("--backend gloo --size 1K,100000G"));
    assert_eq!(outcome.expect_code(3).expect_message("not enough memory").stdout, "");
}

#[test]
fn a_config_names_sizes_and_reads_the_same_however_it_was_saved() {
    let plain =
        "collective = \"gather\"\nsize = [\"shard\", 64]\nranks = 3\n[sizes.gather]\nshard = \"3K\"\n";
    let untidy = format!("\u{feff}\r\n  {}", plain.replace('\n', "  \r\n\r\n "));
    for text in [plain, &untidy] {
        let report = with_config(text.as_bytes(), BRIEF).json();
        assert_eq!(column(report["results"].as_array().unwrap(), "size_name"), json!(["shard", "64"]));
        assert_eq!((&report["results"][0]["bytes"], &report["world_size"]), (&json!(3072), &json!(3)));
    }
    let swept = with_config(plain.as_bytes(), &format!("{BRIEF} -b 12 -e 24")).json();
    assert_eq!(column(swept["results"].as_array().unwrap(), "bytes"), json!([12, 24]));
}

#[test]
fn bad_configs_are_refused_with_their_cause() {
    let deep = format!("size = {}", "[".repeat(5000));
    for (text, cause) in [
        ("itres = 5", "unknown key \"itres\""),
        ("iters = \"many\"", "line 1, `iters = \"many\"`: invalid value"),
        ("size = [", "not valid TOML"),
        (&deep, "not valid TOML"),
        ("[sizes.all_reduce]\nSmall = 8", "fixed preset"),
        ("[[limits]]\ncollective = \"reduce\"", "line 1, `[[limits]]`: give"),
    ] {
        with_config(text.as_bytes(), "").expect_code(2).expect_message(cause);
    }
}

#[test]
fn a_matrix_file_gives_the_counts_of_an_all_to_allv() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut command = collbench(&format!("{BRIEF} --collective all_to_allv --ranks 3 --splits"));
    command.arg(file.path());
    fs::write(&file, "0, 5, 100\n7, 0, 200\n0, 0, 0\n").unwrap();
    let result = &run(&mut command).json()["results"][0];
    assert_eq!((&result["bytes"], &result["validated"]), (&json!(1200), &json!(true)));
    fs::write(&file, "1 2\n3 4\n").unwrap();
    run(&mut command).expect_code(2).expect_message("has 2 rows");
}

#[test]
fn limits_decide_the_exit_code_and_the_release_test_verdict() {
    let folder = tempfile::tempdir().unwrap();
    let (config, summary) = (folder.path().join("limits.toml"), folder.path().join("summary.json"));
    for (limit, code) in [
        ("max_latency_us = 1e9", 0),
        ("max_latency_us = 1e-6", 1),
        ("min_busbw_gb_per_s = 1e9", 1),
        ("max_latency_us = 1e9\nmin_size = \"1G\"", 1),
    ] {
        fs::write(&config, format!("[[limits]]\ncollective = \"all_reduce\"\n{limit}")).unwrap();
        let mut command = collbench("--backend gloo --collective all_reduce --iters 3 --config");
        let outcome = run(command.arg(&config).env("TEST_OUTPUT_JSON", &summary)).expect_code(code);
        assert_eq!(outcome.stdout.ends_with("PASSED.\n"), code == 0, "{}", outcome.stdout);
        let written: Value = serde_json::from_slice(&fs::read(&summary).unwrap()).unwrap();
        assert!(written["time_taken"].as_f64().unwrap() > 0.0);
        assert_eq!(written["perf_metrics"][0]["perf_metric_type"], "LATENCY");
    }
}

#[test]
fn the_fb5_log_carries_the_reports_bandwidth() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("x.log");
    let report = run(collbench(&format!("{BRIEF} --collective all_reduce --fb5logger")).arg(&log)).json();
    let text = fs::read_to_string(log).unwrap();
    assert!(text.contains(r#""key": "header""#) && text.contains("comms_allreduce_small"), "{text}");
    let stop: Value = serde_json::from_str(text.lines().last().unwrap()).unwrap();
    assert_eq!(stop["extra_metadata"]["GB/s"], report["results"][0]["algbw_gb_per_s"]);
}

#[test]
fn doctor_lists_every_backend_with_a_verdict() {
    let stdout = run(collbench("doctor").env("COLLBENCH_UCC_LIB", "/no/libucc.so")).expect_code(0).stdout;
    let verdict = |backend: &str| {
        let line = stdout.lines().find(|line| line.starts_with(&format!("{backend} "))).unwrap();
        line.split_whitespace().nth(1).unwrap()
    };
    assert_eq!(["gloo", "tcp", "ucc"].map(verdict), ["ok", "ok", "missing"]);
}

#[test]
fn auto_chooses_the_iterations_and_says_how_precise_they_are() {
    let auto = |flags: &str| run(&mut collbench(&format!("--collective all_reduce --backend gloo {flags}")));
    let report = auto("--size 8 --budget 1ns --precision 5% --samples --format json").json();
    let (config, result) = (&report["config"], &report["results"][0]);
    assert_eq!(json!([config["iters"], config["precision"], config["budget"]]), json!(["auto", "5%", "1ns"]));
    assert_eq!(json!([result["iterations"], result["precision"]["asked_percent"]]), json!([5, 5.0]));
    let time = |name: &str| result["latency_us"][name].as_f64().unwrap();
    let widest = 100.0 * (time("max") - time("p50")).max(time("p50") - time("min")) / time("p50");
    let reached = result["precision"]["within_launch_percent"].as_f64().unwrap();
    assert!((reached - widest).abs() <= 0.2 + widest / 100.0, "{result}");

    assert!(auto("--size 8 --iters auto --budget 1ms").expect_code(0).stdout.contains("± in launch"));
    let fixed = auto("--size 8 --iters 3 --budget 1s").expect_message("no effect without --iters auto");
    assert!(!fixed.stdout.contains("± in launch"));
    auto("--precision 0.02").expect_code(2).expect_message("write 2% or 0.02%");
    auto("--iters many").expect_code(2).expect_message("or auto");
}
