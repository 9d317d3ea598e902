//! The timeline of a soak run, and the limits that count its stalls.

use std::process::Command;

use crate::support::{BINARY, collbench, run};
use serde_json::Value;

#[test]
fn a_soak_keeps_its_timeline_and_plots_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("soak.json");
    let soak =
        "--backend tcp --collective all_reduce --size 1K --warmup 1 --duration 250ms --interval 1ms --json";
    let table = run(collbench(soak).arg(&path)).expect_code(0).stdout;
    assert!(table.contains("sustained GB/s"), "{table}");
    let report: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    let intervals = report["results"][0]["intervals"].as_array().unwrap();
    assert_eq!(intervals.len(), table.matches(" iterations=").count());
    let iterations: u64 = intervals.iter().map(|each| each["iterations"].as_u64().unwrap()).sum();
    assert_eq!(report["results"][0]["iterations"], iterations);
    let html = run(collbench("show --format html").arg(&path)).expect_code(0).stdout;
    assert!(html.contains("and sustained (orange)"));
}

#[test]
fn the_sustained_bandwidth_and_the_tail_can_be_limited() {
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("limits.toml");
    for (limits, timing, misses) in [
        ("min_sustained_busbw_gb_per_s = 1e-12\nmax_p99_latency_us = 1e9", "isolated", &[][..]),
        (
            "min_sustained_busbw_gb_per_s = 1e9\nmax_p99_latency_us = 1e-6",
            "isolated",
            &["sustained busbw", "p99 latency"],
        ),
        ("max_p99_latency_us = 1e9", "pipelined", &["has no p99"]),
    ] {
        std::fs::write(&config, format!("[[limits]]\n{limits}")).unwrap();
        let flags =
            format!("--backend tcp --collective all_reduce --size 64 --iters 3 --timing {timing} --config");
        let table = run(collbench(&flags).arg(&config)).expect_code(i32::from(!misses.is_empty())).stdout;
        assert!(misses.iter().all(|miss| table.contains(miss)), "{table}");
    }
}

#[test]
fn the_file_for_prometheus_is_kept_current_during_a_soak_and_a_watch() {
    for (flags, metric) in [
        (
            "--collective all_reduce --size 1K --interval 10ms",
            "collbench_worst_interval_busbw_bytes_per_second",
        ),
        ("diagnose --size 4K --mm-dim 16", "collbench_watch_worst_bandwidth_ratio"),
    ] {
        let script = format!(
            "\"$0\" {flags} --backend tcp --duration 100s --format prometheus --output now.prom & \
             until grep -qs ^{metric} now.prom; do sleep 0.1; kill -0 $! || exit 9; done; kill $!; wait $!"
        );
        let folder = tempfile::tempdir().unwrap();
        run(Command::new("sh").args(["-c", &script, BINARY]).current_dir(&folder)).expect_code(143);
    }
}
