//! The backends that users bring, on the real PyTorch, and `--tolerance`.

use std::collections::BTreeSet;
use std::process::Command;

use crate::support::{collbench, peer, run};
use serde_json::{Value, json};

const RING: &str = "python:examples/plugins/ring.py";
const INT8: &str = "python:examples/plugins/int8.py";
const RELAY: &str = "python:tests/fixtures/plugins/relay.py";
const FAULTY: &str = "tests/fixtures/plugins/faulty.py";

fn with_torch(arguments: &str) -> Command {
    plain_with_torch(&format!("--iters 2 --warmup 0 --format json {arguments}"))
}

fn plain_with_torch(arguments: &str) -> Command {
    let mut command = collbench(arguments);
    command.env("COLLBENCH_PYTHON", peer("python/bin/python")).env("PYTHONDONTWRITEBYTECODE", "1");
    command.current_dir(env!("CARGO_MANIFEST_DIR"));
    command
}

fn rows<'a>(report: &'a Value, list: &str, backend: &str) -> Vec<&'a Value> {
    report[list].as_array().unwrap().iter().filter(|row| row["backend"] == backend).collect()
}

/// The values of a field among a backend's results, which must all have been validated.
fn validated<'a>(report: &'a Value, backend: &str, field: &str) -> BTreeSet<&'a str> {
    let results = rows(report, "results", backend);
    assert!(results.iter().all(|result| result["validated"] == true), "{results:?}");
    results.into_iter().filter_map(|result| result[field].as_str()).collect()
}

#[test]
fn mistakes_are_named_before_python_starts() {
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("mine.toml");
    std::fs::write(&config, "backend = 'python:absent.py'").unwrap();
    for (flags, message) in [
        ("--backend python:absent.py", "absent.py is not a file"),
        (
            &format!("--config {}", config.display()),
            &*format!("{}/absent.py is not", folder.path().display()),
        ),
        ("--backend torch:", "shm, torch:NAME, python:FILE"),
        ("--backend torch:nccl --device cpu", "torch:nccl runs on cuda, not cpu"),
        ("--backend nccl --device rocm", "for RCCL, give --backend torch:nccl"),
        ("--device xpu", "give --backend torch:NAME"),
        ("--tolerance 2", "from 0 to 0.5"),
        ("--tolerance nan", "from 0 to 0.5"),
    ] {
        run(&mut collbench(flags)).expect_code(2).expect_message(message);
    }
}

#[test]
fn an_exact_backend_has_no_error_under_a_tolerance() {
    for method in ["--op all", "--timing pipelined", "--validate every"] {
        let report = run(&mut collbench(&format!(
            "--backend tcp --collective all --dtype bfloat16,int32 --size 200 --iters 10 --warmup 0 \
             --tolerance 1% --format json {method}"
        )))
        .json();
        for result in rows(&report, "results", "tcp") {
            let expected =
                if result["dtype"] == "bfloat16" { json!([0.01, 0.0]) } else { json!([null, null]) };
            assert_eq!(json!([result["tolerance"], result["largest_error"]]), expected, "{result}");
        }
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn the_examples_are_measured_beside_torch_gloo() {
    let report = run(&mut with_torch(&format!(
        "--backend torch-gloo,{RING},torch:STAR --import examples/plugins/star.py --collective all_reduce \
         --op sum,max --size 4,1004"
    )))
    .json();
    assert_eq!(validated(&report, "torch-gloo", "op"), ["sum", "max"].into());
    assert_eq!(validated(&report, "torch:star", "op"), ["sum", "max"].into());
    assert_eq!(validated(&report, RING, "algorithm"), ["ring.all_reduce"].into());
    assert_eq!(validated(&report, RING, "op"), ["sum"].into());
    assert_eq!(rows(&report, "skipped", RING)[0]["reason"], "ring.py's all_reduce takes no `op`");

    let digest = |file: &str| {
        let path = format!("{}/examples/plugins/{file}", env!("CARGO_MANIFEST_DIR"));
        run(Command::new("sha256sum").arg(path)).expect_code(0).stdout[..64].to_owned()
    };
    assert_eq!(report["backends"][1]["details"]["sha256"], digest("ring.py"));
    let implementation = |index: usize| report["backends"][index]["implementation"].as_str().unwrap();
    assert!(implementation(0).starts_with("PyTorch"), "{}", implementation(0));
    assert!(implementation(1).starts_with(&format!("ring.py (sha256 {:.12})", digest("ring.py"))));
    assert!(implementation(2).starts_with(&format!("star (sha256 {:.12})", digest("star.py"))));
}

#[test]
#[ignore = "needs PyTorch"]
fn a_file_runs_what_it_defines_and_the_rest_is_skipped() {
    let collectives = "all_reduce,reduce,broadcast,all_gather,reduce_scatter,scatter,all_to_all,all_to_allv,\
        barrier,sendrecv,pingpong,incast,multicast,stream";
    let outcome = run(&mut with_torch(&format!(
        "--backend {RELAY} --collective {collectives} --op sum,min --placement both --root 1 --size 200"
    )));
    let report = outcome.expect_message("relay is ready").json();
    let ran = "all_reduce broadcast all_gather reduce_scatter all_to_all all_to_allv sendrecv incast multicast stream";
    assert_eq!(validated(&report, RELAY, "collective"), ran.split(' ').collect());
    let skipped = report["skipped"].to_string();
    for lacking in ["reduce;", "scatter;", "barrier;", "send with recv;"] {
        assert!(skipped.contains(&format!("relay.py defines no {lacking}")), "{skipped}");
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn a_plugin_that_is_wrong_raises_or_hangs_ends_the_run_with_its_cause() {
    for (fault, code, causes) in [
        ("wrong", 4, ["at index 49", "a lossy one needs --tolerance"]),
        ("raise", 3, ["ValueError: the switch melted", "faulty.py:17"]),
        ("hang", 3, ["no progress", "in spoil, "]),
    ] {
        for backend in [format!("python:{FAULTY}"), format!("torch:faulty --import {FAULTY}")] {
            let timeout = if fault == "hang" { "3s" } else { "60s" };
            let flags = format!("--backend {backend} --collective all_reduce --size 200 --timeout {timeout}");
            let outcome = run(with_torch(&flags).env("FAULT", fault)).expect_code(code);
            let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
            let cause = report["fault"]["cause"].as_str().unwrap();
            assert!(causes.iter().all(|words| cause.contains(words)), "{backend}: {cause}");
            assert_eq!(report["results"], json!([]));
        }
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn one_idle_call_among_a_plugins_timed_ones_is_wrong_data() {
    let flags = format!("--backend python:{FAULTY} --collective all_reduce --size 200 --iters 20 --warmup 0");
    run(plain_with_torch(&flags).env("FAULT", "idle"))
        .expect_code(4)
        .expect_message("did nothing in a timed call");
}

#[test]
#[ignore = "needs PyTorch"]
fn a_quantised_all_reduce_is_held_to_its_tolerance() {
    let flags = format!("--backend {INT8} --collective all_reduce --size 4K --timing pipelined --tolerance");
    let report = run(&mut with_torch(&format!("{flags} 0.02"))).json();
    let result = &report["results"][0];
    // Each of two ranks rounds by up to 1/254 of its own range, which is from a half to all of the sum's.
    let error = result["largest_error"].as_f64().unwrap();
    assert!((0.5 / 254.0..=2.0 / 254.0).contains(&error), "{result}");
    assert!(result["validated"] == true && result["warnings"].to_string().contains("lossy"), "{result}");
    run(&mut with_torch(&format!("{flags} 0.001"))).expect_code(4).expect_message("--tolerance is 0.001");
}

#[test]
#[ignore = "needs PyTorch"]
fn a_double_of_another_vendors_device_is_found_and_waited_for() {
    let report = run(&mut with_torch(
        "--backend torch:queued --import tests/fixtures/plugins/xpu_double.py --collective all_reduce --size 200",
    ))
    .json();
    let result = &report["results"][0];
    assert_eq!(json!([result["device"], result["clock"], result["validated"]]), json!(["xpu", "host", true]));
    assert!(result["latency_us"]["p50"].as_f64().unwrap() > 19_000.0, "{result}");
    assert!(result["warnings"].to_string().contains("never been tried"), "{result}");
    assert_eq!(report["config"]["device"], json!(["xpu"]));
    assert_eq!(report["backends"][0]["gpus"][1]["name"], "Double 1");
}
