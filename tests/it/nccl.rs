//! The whole nccl backend, run against the double in `cuda_double/`. Its clock is virtual: a
//! collective takes 10 us, a matmul 5 us, and a launch that the GPU has to wait for 3 us more.

#[path = "../cuda_double/build.rs"]
mod double;
mod path;
mod rules;
mod stand_in;
mod steps;

use std::os::unix::fs::symlink;
use std::process::Command;

use crate::support::{BINARY, Outcome, collbench, peer, run};
use double::{DOUBLE, use_double};
use serde_json::{Value, json};

const ONCE: &str = "--iters 1 --warmup 0";
const ALL_REDUCE: &str = "--collective all_reduce --size 64";

fn with_double(mut command: Command, settings: &[(&str, &str)]) -> Outcome {
    let outcome = run(use_double(&mut command).envs(settings.iter().copied()));
    assert!(!outcome.stderr.contains("misuse"), "{}", outcome.stderr);
    outcome
}

fn nccl(ranks: usize, flags: &str, settings: &[(&str, &str)]) -> Outcome {
    with_double(collbench(&format!("--backend nccl --ranks {ranks} --format json {flags}")), settings)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[track_caller]
fn validated(ranks: usize, flags: &str, settings: &[(&str, &str)]) -> Value {
    let report = nccl(ranks, flags, settings).json();
    let results = list(&report["results"]);
    assert!(!results.is_empty());
    for result in results.iter().filter(|result| result["collective"] != "barrier") {
        assert_eq!(result["validated"], true, "{result}");
    }
    report
}

#[track_caller]
fn assert_near(figure: &Value, expected: f64) {
    assert!((figure.as_f64().unwrap() - expected).abs() <= expected * 0.002, "{figure} is not {expected}");
}

fn algorithms(report: &Value) -> Vec<&str> {
    list(&report["results"]).iter().map(|result| result["algorithm"].as_str().unwrap()).collect()
}

fn validate_every_case(ranks: usize, dtypes: &str, roots: &str) {
    let flags = format!(
        "--collective all --dtype {dtypes} --op all --root {roots} --placement both --size 300 {ONCE}"
    );
    let report = validated(ranks, &flags, &[]);
    for skipped in list(&report["skipped"]) {
        let reason = skipped["reason"].as_str().unwrap();
        let known = ["no in-place form", "at least 2 ranks", "on a single rank"];
        assert!(known.iter().any(|words| reason.contains(words)), "{skipped}");
    }
    let all_reduces = list(&report["results"]).iter().filter(|result| result["collective"] == "all_reduce");
    let dtypes = if dtypes == "all" { 12 } else { dtypes.split(',').count() };
    let float8_averages_skipped = if ranks == 1 { 2 } else { 0 };
    assert_eq!(all_reduces.count(), (dtypes * 5 - float8_averages_skipped) * 2);
}

#[test]
fn every_collective_and_operator_validates_at_2_and_3_ranks() {
    validate_every_case(2, "int64", "0");
    validate_every_case(3, "float32,float8_e4m3", "1");
}

#[test]
#[ignore = "slow"]
fn every_case_validates_with_every_root_at_1_2_3_4_and_7_ranks() {
    [1, 2, 3, 4, 7].into_iter().for_each(|ranks| validate_every_case(ranks, "all", "all"));
}

#[test]
fn the_oldest_nccl_composes_what_it_lacks() {
    let flags =
        format!("--collective all_to_all,gather,scatter --root all --placement both --size 300 {ONCE}");
    let old = validated(3, &flags, &[("CUDA_DOUBLE_NCCL_VERSION", "21801")]);
    assert!(algorithms(&old).iter().all(|each| each.starts_with("composed: ") && each.ends_with("ncclRecv")));
    let flags = format!("--collective all_to_all,gather,scatter --size 300 {ONCE}");
    assert_eq!(algorithms(&validated(2, &flags, &[])), ["ncclAlltoAll", "ncclGather", "ncclScatter"]);
    let too_old = nccl(1, ALL_REDUCE, &[("CUDA_DOUBLE_NCCL_VERSION", "21701"), ("COLLBENCH_PYTHON", "true")]);
    too_old.expect_code(3).expect_message("it is version 2.17.1, and 2.18.0 is needed");
}

#[test]
fn float8_is_moved_anywhere_but_reduced_only_where_nccl_can() {
    let flags = format!("--collective all_reduce,all_gather --dtype float8_e4m3 --size 64 {ONCE}");
    for (setting, reason) in [
        (("CUDA_DOUBLE_GENERATION", "8"), "compute capability 9.0"),
        (("CUDA_DOUBLE_NCCL_VERSION", "22304"), "needs NCCL 2.24"),
    ] {
        let report = validated(2, &flags, &[setting]);
        assert_eq!(algorithms(&report), ["ncclAllGather"]);
        assert_eq!(report["results"][0]["wire_dtype"], "uint8");
        assert!(report["skipped"][0]["reason"].as_str().unwrap().contains(reason));
    }
}

#[test]
fn one_rank_skips_the_average_of_float8() {
    let flags = format!("--collective all_reduce --dtype float8_e5m2 --op sum,avg --size 64 {ONCE}");
    let report = validated(1, &flags, &[]);
    assert_eq!(report["results"][0]["op"], "sum");
    assert!(report["skipped"][0]["reason"].as_str().unwrap().contains("on a single rank"));
}

#[test]
fn a_stream_validates_in_both_directions() {
    let flags = format!("--collective stream --size 64 --window 5 --src-ranks 0,1 --dst-ranks 1,0 {ONCE}");
    assert_eq!(validated(2, &flags, &[])["results"][0]["window"], 5);
}

#[test]
fn groups_graphs_and_fresh_buffers_validate() {
    for flags in [
        "--group-size 2",
        "--group-stride 2 --cuda-graph",
        "--cuda-graph --buffers fresh",
        "--timing pipelined --buffers fresh",
    ] {
        validated(
            4,
            &format!("--collective all --placement both --size 300 --iters 3 --warmup 1 {flags}"),
            &[],
        );
    }
    validated(
        2,
        "--collective all_reduce,all_to_all --size 3000001 --buffers fresh --iters 2 --warmup 0",
        &[],
    );
}

#[test]
fn isolated_times_hold_the_collective_alone() {
    for flags in ["", "--cuda-graph", "--buffers fresh"] {
        let result = &validated(3, &format!("{ALL_REDUCE} --iters 20 {flags}"), &[])["results"][0];
        assert_near(&result["latency_us"]["min"], 10.0);
        assert_near(&result["latency_us"]["max"], 10.0);
        assert_eq!(result["clock"], "cuda-event");
        assert_eq!(result["cuda_graph"], flags == "--cuda-graph");
    }
}

#[test]
fn a_long_pipelined_burst_counts_its_launches_and_never_fills_the_queue() {
    let flags = "--collective all_gather --size 64 --timing pipelined --iters 3000";
    assert_near(&validated(2, flags, &[])["results"][0]["latency_us"]["mean"], 13.0);
}

#[test]
fn an_injected_delay_is_spent_on_the_stream() {
    let result = &validated(2, &format!("{ALL_REDUCE} --iters 5 --inject-delay 1:200us"), &[])["results"][0];
    assert_near(&result["rank_mean_us"][0], 210.0);
    assert_near(&result["rank_mean_us"][1], 10.0);
}

#[test]
fn matmuls_of_every_type_follow_the_collective() {
    for dtype in ["float32", "tf32", "float16", "bfloat16"] {
        let flags = format!("{ALL_REDUCE} --iters 3 --num-compute 100 --mm-dim 9 --mm-dtype {dtype}");
        let result = &validated(2, &flags, &[])["results"][0];
        assert_near(&result["latency_us"]["p50"], 10.0);
        assert_near(&result["compute"]["latency_us"]["p50"], 500.0);
    }
    let turing = nccl(1, "--mode compute --mm-dim 9 --mm-dtype tf32", &[("CUDA_DOUBLE_GENERATION", "7")]);
    turing.expect_code(3).expect_message("tf32 matmuls need compute capability 8.0");
}

#[test]
fn overlap_runs_on_a_second_stream() {
    let overlap = |matmuls: usize| {
        let flags =
            format!("{ALL_REDUCE} --iters 2 --warmup 0 --mode overlap --mm-dim 2 --num-compute {matmuls}");
        validated(2, &flags, &[])["results"][0].take()
    };
    let short = overlap(4);
    assert_near(&short["overlap"]["together_us"], 20.0);
    assert_near(&short["overlap"]["overlap_percent"], 100.0);
    // More matmuls than a queue holds must delay neither the collective nor the gate after them.
    let long = overlap(2000);
    assert_near(&long["latency_us"]["p50"], 10.0);
    assert_near(&long["overlap"]["communication_alone_us"], 10.0);
}

#[test]
fn auto_takes_one_rank_per_visible_gpu_and_reports_them() {
    let command = collbench(&format!("{ALL_REDUCE} {ONCE} --format json"));
    let report = with_double(command, &[("CUDA_VISIBLE_DEVICES", "5,2"), ("NCCL_ALGO", "Ring")]).json();
    let gpu = |bus_id| json!({"name": "Test double", "bus_id": bus_id});
    let backend = &report["backends"][0];
    assert_eq!(backend["gpus"], json!([gpu("0000:05:00.0"), gpu("0000:02:00.0")]));
    assert_eq!(backend["implementation"], "NCCL 2.28.9");
    assert_eq!(backend["details"]["cuda_driver_api"], "13.0");
    assert_eq!(report["environment"]["NCCL_ALGO"], "Ring");
}

#[test]
fn without_a_gpu_nccl_fails_once_and_auto_picks_gloo() {
    let hidden = [("CUDA_VISIBLE_DEVICES", "")];
    // With this host's own driver, or lack of one, and then with the double.
    let on_host = run(collbench(&format!("--backend nccl {ALL_REDUCE}")).envs(hidden));
    for outcome in [on_host, nccl(2, ALL_REDUCE, &hidden)] {
        let stderr = outcome.expect_code(3).stderr;
        assert_eq!(stderr.matches("no NVIDIA GPU").count(), 1, "{stderr}");
    }
    let auto = run(collbench(&format!("{ALL_REDUCE} {ONCE} --format json")).envs(hidden));
    assert_eq!(auto.expect_message("gloo").json()["results"][0]["backend"], "gloo");
}

#[test]
fn a_host_that_cannot_run_the_job_says_why() {
    let broken = with_double(collbench(ALL_REDUCE), &[("CUDA_DOUBLE_INIT_STATUS", "803")]);
    broken.expect_code(3).expect_message("GPU is unusable: cuInit failed");
    nccl(3, ALL_REDUCE, &[("CUDA_DOUBLE_GPUS", "2")])
        .expect_code(3)
        .expect_message("0 and 2 have the same GPU");
    let small = nccl(2, "--collective all_reduce --size 2M", &[("CUDA_DOUBLE_MEMORY", "1000000")]);
    assert!(!small.expect_code(3).expect_message("memory").stderr.contains("cuMemAlloc"));
    let not_nccl = nccl(1, ALL_REDUCE, &[("COLLBENCH_NCCL_LIB", "libc.so.6")]);
    not_nccl.expect_code(3).expect_message("COLLBENCH_NCCL_LIB=libc.so.6 is not a usable NCCL");
}

#[test]
fn an_asynchronous_error_aborts_and_names_its_rank() {
    for graph in ["", "--cuda-graph"] {
        let outcome = nccl(3, &format!("{ALL_REDUCE} {graph}"), &[("CUDA_DOUBLE_FAULT", "1:error:30")]);
        let outcome = outcome.expect_code(3).expect_message("was aborted");
        let fault = &serde_json::from_str::<Value>(&outcome.stdout).unwrap()["fault"];
        assert_eq!(fault["rank"], 1, "{fault}");
        assert!(fault["cause"].as_str().unwrap().contains("system error"), "{fault}");
    }
}

#[test]
fn ranks_that_each_see_one_gpu_and_cannot_connect_are_told_the_remedy() {
    let port = crate::support::launch::free_port();
    let rank = |rank: usize| {
        let mut command =
            crate::support::launch::env_rank(rank, 2, port, &format!("--backend nccl {ALL_REDUCE}"));
        use_double(&mut command)
            .env("CUDA_VISIBLE_DEVICES", rank.to_string())
            .env("CUDA_DOUBLE_FAULT", "1:error:1");
        command
    };
    crate::support::launch::together([0, 1].map(rank))
        .remove(0)
        .expect_code(3)
        .expect_message("--gpu-bind=none");
}

#[test]
fn a_hang_is_aborted_at_the_timeout() {
    let outcome = nccl(2, &format!("{ALL_REDUCE} --timeout 3s"), &[("CUDA_DOUBLE_FAULT", "1:hang:30")]);
    outcome.expect_code(3).expect_message("progress").expect_message("was aborted");
}

#[test]
fn wrong_data_exits_4() {
    nccl(2, ALL_REDUCE, &[("CUDA_DOUBLE_FAULT", "1:corrupt:1")]).expect_code(4);
}

#[test]
#[ignore = "needs Python and NVIDIA's wheels"]
fn nccl_is_found_in_the_wheels_of_python() {
    let driver_only = tempfile::tempdir().unwrap();
    symlink(DOUBLE.join("libcuda.so.1"), driver_only.path().join("libcuda.so.1")).unwrap();
    let packages = peer("nvidia-cu12");
    let settings = [("LD_LIBRARY_PATH", driver_only.path()), ("PYTHONPATH", &packages)];
    let settings = settings.map(|(name, path)| (name, path.to_str().unwrap()));
    // The real NCCL loads, but cannot run on the double's driver.
    let outcome = with_double(collbench("doctor --backend nccl"), &settings);
    let found = outcome.stdout + &outcome.stderr;
    assert!(found.contains("NCCL 2.18.1") && found.contains("nvidia-cu12/nvidia/nccl/lib"), "{found}");
}

#[test]
#[ignore = "needs Python and NVIDIA's wheels"]
fn the_environment_that_holds_the_binary_supplies_nccl_without_being_activated() {
    let folder = tempfile::tempdir().unwrap();
    let (venv, driver_only) = (folder.path().join("venv"), folder.path());
    symlink(DOUBLE.join("libcuda.so.1"), driver_only.join("libcuda.so.1")).unwrap();
    run(Command::new(peer("python/bin/python")).args(["-m", "venv", "--without-pip"]).arg(&venv))
        .expect_code(0);
    symlink(peer("nvidia-cu12/nvidia"), venv.join("lib/python3.12/site-packages/nvidia")).unwrap();
    // `install` writes the copy, because a file that this process has open for writing cannot be run.
    run(Command::new("install").arg(BINARY).arg(venv.join("bin"))).expect_code(0);
    let mut doctor = Command::new(venv.join("bin/collbench"));
    doctor.args(["doctor", "--backend", "nccl"]);
    let settings = [("LD_LIBRARY_PATH", driver_only.to_str().unwrap()), ("COLLBENCH_PYTHON", "")];
    let outcome = with_double(doctor, &settings);
    assert!((outcome.stdout + &outcome.stderr).contains("NCCL 2.18.1"));
}

#[test]
#[ignore = "needs Python"]
fn gpu_check_passes_on_one_gpu_and_fails_on_wrong_data() {
    let saved = tempfile::tempdir().unwrap();
    let gpu_check = |only: &str, settings: &[(&str, &str)]| {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/gpu-check"));
        command.args([BINARY, "--tiny", "--only", only, "--save"]).arg(saved.path());
        with_double(command, settings)
    };
    let printed = gpu_check("", &[("CUDA_DOUBLE_GPUS", "1")]).expect_code(0).stdout;
    let verdict =
        |printed: &str, check| printed.lines().find(|line| line.contains(check)).unwrap()[..14].to_owned();
    for check in [
        "every case, 3 ranks",
        "a killed rank",
        "the gate",
        "diagnose",
        "replay",
        "nccl-tests' flags",
        "symmetric registration",
        "a series, with",
        "a model, on several",
    ] {
        assert_eq!(verdict(&printed, check).trim(), "ok", "{printed}");
    }
    let folder = saved.path().read_dir().unwrap().next().unwrap().unwrap().path();
    assert_eq!(std::fs::read_to_string(folder.join("verdicts.txt")).unwrap(), printed);
    assert_eq!(verdict(&printed, "collectives beside PyTorch").trim(), "not available");
    let printed = gpu_check("every case", &[("CUDA_DOUBLE_GPUS", "2"), ("CUDA_DOUBLE_FAULT", "1:corrupt:1")])
        .expect_code(1)
        .stdout;
    assert_eq!(verdict(&printed, "every case, 2 ranks").trim(), "FAILED");
    gpu_check("", &[("CUDA_VISIBLE_DEVICES", "")]).expect_code(3);
}

#[test]
#[ignore = "makes about a hundred launches"]
fn tune_writes_the_list_that_each_nccl_reads_and_leaves_a_plugins_protocol_alone() {
    for (version, has_plugin, list) in [("22809", "1", "AllReduce:Ring"), ("22005", "0", "Ring")] {
        let out = tempfile::tempdir().unwrap();
        let mut tune = collbench("tune --backend nccl --ranks 2 --collective all_reduce --size 64 --iters 2");
        tune.args(["--assume", "tuned-sizes", "--out"]).arg(out.path());
        let settings = [
            ("CUDA_DOUBLE_SLOW_TREE_NS", "30000"),
            ("CUDA_DOUBLE_NCCL_VERSION", version),
            ("CUDA_DOUBLE_PLUGIN_SETS_PROTO", has_plugin),
        ];
        let said = with_double(tune, &settings).expect_code(0);
        let written = std::fs::read_to_string(out.path().join("tuning.env")).unwrap();
        assert!(written.contains(&format!("export NCCL_ALGO='{list}'")), "{}", said.stdout);
        assert_eq!(
            said.stdout.contains("a plugin has set it: NCCL_PROTO"),
            has_plugin == "1",
            "{}",
            said.stdout
        );
        let mut launches = out.path().join("launches").read_dir().unwrap();
        let is_simple = |path| std::fs::read_to_string(path).unwrap().contains("the Simple protocol");
        assert_eq!(launches.any(|launch| is_simple(launch.unwrap().path())), has_plugin == "0");
    }
}
