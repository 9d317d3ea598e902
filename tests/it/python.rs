//! The `torch-gloo` and `xla` backends, on the real PyTorch and JAX.

mod plugins;

use std::collections::BTreeSet;

use crate::support::{collbench, peer, run};
use serde_json::Value;

const EVERY_COLLECTIVE: &str = "--collective all --placement both --size 1000 --iters 1 --warmup 0";

fn report(arguments: &str) -> Value {
    report_with("python", arguments)
}

/// `prefix` is one of the Python installations among the peers.
fn report_with(prefix: &str, arguments: &str) -> Value {
    let mut command = collbench(&format!("{arguments} --format json"));
    let report = run(command.env("COLLBENCH_PYTHON", peer(&format!("{prefix}/bin/python")))).json();
    assert_eq!(report["status"], "complete");
    report
}

fn results(report: &Value) -> &[Value] {
    report["results"].as_array().unwrap()
}

/// The values of a field among the results of a backend, which must all have been validated.
fn validated<'a>(report: &'a Value, backend: &str, field: &str) -> BTreeSet<&'a str> {
    let own = results(report).iter().filter(|result| result["backend"] == backend);
    own.inspect(|result| assert_eq!(result["validated"], result["collective"] != "barrier", "{result}"))
        .filter_map(|result| result[field].as_str())
        .collect()
}

/// The first result with all these values.
#[track_caller]
fn find<'a>(report: &'a Value, values: &[&str]) -> &'a Value {
    let has = |result: &Value, value| result.as_object().unwrap().values().any(|each| each == value);
    let found = results(report).iter().find(|result| values.iter().all(|value| has(result, value)));
    found.unwrap_or_else(|| panic!("no result for {values:?}"))
}

fn algorithm<'a>(report: &'a Value, values: &[&str]) -> &'a str {
    find(report, values)["algorithm"].as_str().unwrap()
}

fn words(text: &str) -> BTreeSet<&str> {
    text.split_whitespace().collect()
}

const TORCH_COLLECTIVES: &str = "all_reduce reduce broadcast all_gather reduce_scatter gather scatter \
    all_to_all all_to_allv barrier sendrecv pingpong incast multicast";
const XLA_COLLECTIVES: &str = "all_reduce all_gather reduce_scatter all_to_all barrier sendrecv pingpong";

#[test]
#[ignore = "needs PyTorch"]
fn torch_validates_every_case_that_it_accepts() {
    let report = report(&format!("--backend torch-gloo --dtype all --op all --root 1 {EVERY_COLLECTIVE}"));
    let seen = |field| validated(&report, "torch-gloo", field);
    assert_eq!(seen("collective"), words(TORCH_COLLECTIVES));
    assert_eq!(seen("dtype"), words("float16 bfloat16 float32 float64 int8 uint8 int32 int64"));
    assert_eq!(seen("op"), words("sum prod min max avg"));
    assert_eq!(algorithm(&report, &["all_reduce", "sum", "in"]), "dist.all_reduce");
    assert!(algorithm(&report, &["all_reduce", "sum", "out"]).starts_with("composed: a local copy"));
    assert!(algorithm(&report, &["reduce_scatter", "sum", "out"]).starts_with("composed: "));
}

#[test]
#[ignore = "needs JAX"]
fn xla_validates_every_case_that_it_accepts() {
    let report = report(&format!("--backend xla --dtype all --op all --root 1 {EVERY_COLLECTIVE}"));
    let seen = |field| validated(&report, "xla", field);
    assert_eq!(seen("collective"), words(XLA_COLLECTIVES));
    assert_eq!(seen("dtype").len(), 12);
    assert_eq!(seen("op"), words("sum min max avg"));
    assert!(algorithm(&report, &["all_reduce", "in"]).ends_with("input donated"));
    assert!(algorithm(&report, &["all_to_all"]).contains("HLO all-to-all"));
    assert_eq!(find(&report, &["all_reduce", "bfloat16", "sum"])["wire_dtype"], "float32");
    assert_eq!(find(&report, &["all_reduce", "int32", "sum"])["wire_dtype"], Value::Null);
    assert_eq!(report["backends"][0]["details"]["platform"], "cpu");
    assert_eq!(report["backends"][0]["details"]["transport"], "Gloo over TCP");
    assert!(report["skipped"].as_array().unwrap().iter().any(|case| case["collective"] == "broadcast"));
}

#[test]
#[ignore = "needs PyTorch 2.5 and JAX 0.6 on Python 3.10"]
fn old_versions_validate_and_skip_what_they_lack() {
    let report =
        report_with("old-python", &format!("--backend torch-gloo,xla --op sum,max,avg {EVERY_COLLECTIVE}"));
    let implementation = |index: usize| report["backends"][index]["implementation"].as_str().unwrap();
    assert!(implementation(0).starts_with("PyTorch 2.5.") && implementation(1).contains("JAX 0.6."));
    assert_eq!(validated(&report, "torch-gloo", "collective"), words(TORCH_COLLECTIVES));
    assert_eq!(validated(&report, "xla", "collective"), words(XLA_COLLECTIVES));
    assert_eq!(validated(&report, "torch-gloo", "op"), words("sum max"));
    let skipped = report["skipped"].to_string();
    assert!(
        skipped.contains("has no avg on Gloo") && skipped.contains("returns the sum for max"),
        "{skipped}"
    );
}

#[test]
#[ignore = "needs PyTorch and JAX"]
fn three_ranks_validate_from_every_root() {
    let report = report(&format!("--backend torch-gloo,xla --ranks 3 --root all {EVERY_COLLECTIVE}"));
    assert_eq!(validated(&report, "torch-gloo", "collective"), words(TORCH_COLLECTIVES));
    assert_eq!(validated(&report, "xla", "collective"), words(XLA_COLLECTIVES));
}

#[test]
#[ignore = "needs PyTorch and JAX"]
fn sub_groups_validate() {
    let report = report(
        "--backend torch-gloo,xla --ranks 4 --group-stride 2 --collective all --root 1 --size 5K \
         --buffers fresh --iters 2 --warmup 0",
    );
    for (backend, collectives) in [("torch-gloo", TORCH_COLLECTIVES), ("xla", XLA_COLLECTIVES)] {
        assert_eq!(validated(&report, backend, "collective"), words(collectives));
        assert_eq!(validated(&report, backend, "group"), words("stride:2"));
    }
}

#[test]
#[ignore = "needs PyTorch and JAX"]
fn pipelined_calls_rotate_through_fresh_buffers() {
    let report = report(
        "--backend torch-gloo,xla --collective all_reduce --size 70000 --timing pipelined --buffers fresh --iters 10",
    );
    for backend in ["torch-gloo", "xla"] {
        assert_eq!(validated(&report, backend, "timing"), words("pipelined"));
    }
}

#[test]
#[ignore = "needs PyTorch and JAX"]
fn compute_modes_run_real_matmuls() {
    for mode in ["comms-compute", "overlap", "compute"] {
        let report = report(&format!(
            "--backend torch-gloo,xla --collective all_reduce --mode {mode} --num-compute 4 --mm-dim 512 \
             --iters 3 --warmup 1"
        ));
        for backend in ["torch-gloo", "xla"] {
            let result = find(&report, &[backend, mode]);
            // No core is this fast, unless the products were dropped or not waited for.
            let speed = result["compute"]["gflop_per_s"].as_f64().unwrap();
            assert!(0.0 < speed && speed < 1000.0, "{result}");
            assert_eq!(result["overlap"].is_object(), mode == "overlap");
        }
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn an_injected_delay_is_outside_the_late_ranks_own_time() {
    let report =
        report("--backend torch-gloo --collective all_reduce --inject-delay 1:300ms --iters 3 --warmup 0");
    // Rank 0 waits inside the collective for rank 1, whose own clock starts after the delay.
    let means = &results(&report)[0]["rank_mean_us"];
    assert!(means[0].as_f64().unwrap() > means[1].as_f64().unwrap() + 50_000.0, "{means}");
}

#[test]
#[ignore = "needs PyTorch"]
fn a_framework_short_of_cores_is_not_pinned_and_is_warned_of() {
    let ranks = std::thread::available_parallelism().unwrap().get().min(2);
    let cpus = format!("0-{}", ranks - 1);
    let mut command = std::process::Command::new("taskset");
    command.args(["-c", &cpus, crate::support::BINARY, "--ranks", &ranks.to_string()]);
    command.args("--backend gloo,torch-gloo --collective barrier --iters 1 --format json".split(' '));
    let report = run(command.env("COLLBENCH_PYTHON", peer("python/bin/python"))).json();
    assert_eq!(report["ranks"][0]["cpu_affinity"], report["ranks"][ranks - 1]["cpu_affinity"]);
    assert!(report["warnings"].to_string().contains("on torch-gloo, more busy threads"));
}
