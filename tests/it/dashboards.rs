//! The formats for dashboards, and the CSV columns that place a result in a history.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{collbench, peer, run};

const HOSTILE: &str = "a\"b\\c\nd} 1\n# TYPE `é|\u{1b}[2J\0";

fn launch(id: &str, implementation: &str, p50: f64) -> Value {
    json!({
        "format": "collbench-report", "version": 1, "status": "complete", "world_size": 2, "launch_id": id,
        "started_at": "2026-01-01T00:00:00Z", "collbench_version": "0.1.0", "ranks": [{"host": "a"}, {"host": "b"}],
        "results": [{
            "backend": "mpi", "collective": "all_reduce", "mode": "comms", "size_name": "1024", "requested_bytes": 1024,
            "bytes": 1024, "validated": true, "latency_us": {"p50": p50, "mean": 2.0 * p50}, "busbw_gb_per_s": 2.0,
            "implementation": implementation,
        }],
    })
}

fn hostile(id: &str) -> Value {
    let mut launch = launch(id, &format!("{HOSTILE}{id}"), 8.0);
    (launch["label"], launch["variant"]) = (json!(HOSTILE), json!({HOSTILE: HOSTILE}));
    launch["results"][0]["backend"] = json!(HOSTILE);
    launch["results"][0]["collective"] = json!(HOSTILE);
    launch
}

fn saved(launches: &[Value]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("runs.json"), json!(launches).to_string()).unwrap();
    folder
}

fn shown(launches: &[Value], format: &str) -> String {
    run(collbench(&format!("show runs.json --format {format}")).current_dir(saved(launches).path()))
        .expect_code(0)
        .stdout
}

#[test]
fn prometheus_gets_base_units_and_each_series_once() {
    let mut failed = launch("d", "MPICH 4", 8.0);
    (failed["status"], failed["results"]) = (json!("failed"), json!([]));
    failed["warnings"] = json!(["left out a row"]);
    let like =
        [launch("a", "MPICH 4", 8.0), launch("b", "MPICH 4", 8.0), launch("c", "MPICH 4", 900.0), failed];
    let metrics = shown(&like, "prometheus");
    let case = r#"collective="all_reduce",bytes="1024",mode="comms",world_size="2",backend="mpi""#;
    for line in [
        format!(r#"collbench_latency_seconds{{{case},statistic="p50"}} 0.000008"#),
        format!("collbench_busbw_bytes_per_second{{{case}}} 2000000000"),
        format!("collbench_sustained_busbw_bytes_per_second{{{case}}} 1000000000"),
        "collbench_launches 4".into(),
        "collbench_warnings 1".into(),
        "collbench_launches_incomplete 1".into(),
        "collbench_launch_start_time_seconds 1767225600".into(),
    ] {
        assert_eq!(metrics.lines().filter(|each| *each == line).count(), 1, "{line}\n{metrics}");
    }
    let unlike = shown(&[launch("a", "MPICH 4", 8.0), launch("b", "Open MPI 5", 4.0)], "prometheus");
    assert!(unlike.contains(r#"implementation="Open MPI 5",statistic="p50"} 0.000004"#), "{unlike}");
    assert!(shown(&[hostile("a")], "prometheus").contains(r#"label="a\"b\\c\nd} 1\n# TYPE"#));
}

#[test]
fn output_replaces_its_file_and_leaves_no_draft() {
    let folder = saved(&[launch("a", "MPICH 4", 8.0)]);
    let path = folder.path().join("collbench.prom");
    std::fs::write(&path, "old").unwrap();
    let reader = std::fs::File::open(&path).unwrap();
    let outcome =
        run(collbench("show runs.json --format prometheus --output collbench.prom").current_dir(&folder));
    assert_eq!(outcome.expect_code(0).stdout, "");
    assert_eq!(std::io::read_to_string(reader).unwrap(), "old");
    assert!(std::fs::read_to_string(path).unwrap().starts_with("# HELP"));
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
}

#[test]
fn the_benchmark_action_keeps_its_names_over_labels_and_upgrades() {
    let entries =
        |launches: &[Value]| serde_json::from_str::<Value>(&shown(launches, "benchmark-action")).unwrap();
    let mut later = launch("c", "MPICH 5", 9.0);
    later["label"] = json!("commit-2");
    let [old, new] =
        [entries(&[launch("a", "MPICH 4", 4.0), launch("b", "MPICH 4", 9.0)]), entries(&[later])];
    let name = "all_reduce, 1 KiB, comms, world_size 2, mpi";
    let extra = "p50 of 2 launches\nbusbw 2.00 GB/s\nMPICH 4";
    assert_eq!(old, json!([{"name": name, "unit": "us", "value": 6.0, "range": "± 3.00", "extra": extra}]));
    assert_eq!((&new[0]["name"], &new[0]["value"]), (&json!(name), &json!(9.0)));
    assert!(!entries(&[hostile("a")])[0]["name"].as_str().unwrap().contains(['`', '|', '\n']));
}

#[test]
fn csv_ends_with_when_where_and_how() {
    let mut launch = launch("a", "MPICH 4", 8.0);
    launch["variant"] = json!({"ranks": "2"});
    let result = &mut launch["results"][0];
    (result["pages"], result["disturbed"], result["sustained_busbw_gb_per_s"]) =
        (json!("huge"), json!(true), json!(1.5));
    let csv = shown(&[launch], "csv");
    assert!(csv.contains(
        ",warnings,started_at,hosts,collbench_version,variant,pages,disturbed,sustained_busbw_gb_per_s,"
    ));
    assert!(csv.contains(",2026-01-01T00:00:00Z,a b,0.1.0,ranks=2,huge,true,1.5,"), "{csv}");
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_export() {
    let check = |metrics: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, metrics).unwrap();
        let promtool = peer("prometheus/bin/promtool");
        run(Command::new("sh").args(["-c", r#""$0" check metrics < "$1""#]).arg(promtool).arg(file.path()))
    };
    let real = "--backend tcp --collective all_reduce --mode overlap --mm-dim 8 --num-compute 1 --iters 3";
    let real = run(collbench(real).args(["--format", "prometheus", "--label", &HOSTILE.replace('\0', "")]))
        .expect_code(0)
        .stdout;
    assert!(real.contains("collbench_compute_flops{"), "{real}");
    let release = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/show/report-v1.json");
    let release = run(collbench("show --format prometheus").arg(release)).expect_code(0).stdout;
    for metrics in [real, release, shown(&[hostile("a"), hostile("b"), launch("c", "", 1e-9)], "prometheus")]
    {
        check(&metrics).expect_code(0);
        // promtool lets a repeated series pass, and node_exporter does not.
        let names: Vec<_> = metrics.lines().map(|line| line.rsplit_once(' ').unwrap().0).collect();
        assert_eq!(names.iter().collect::<std::collections::HashSet<_>>().len(), names.len(), "{metrics}");
        // The check can fail: it refuses the same text with stray quotes.
        assert_ne!(check(&metrics.replace("=\"", "=\"\"")).code, Some(0));
    }
}

#[test]
fn launches_with_different_tuning_variables_are_separate_series() {
    let launches = [("Ring", 10.0), ("Tree", 40.0)].map(|(name, p50)| {
        let mut launch = launch(name, "MPICH 4", p50);
        launch["environment"] = json!({"NCCL_ALGO": name, "NCCL_PROTO": "LL", "NCCL_COMM_ID": name});
        launch
    });
    assert!(shown(&launches, "prometheus").contains(r#"settings="NCCL_ALGO=Tree",statistic="p50"} 0.00004"#));
    let entries: Value = serde_json::from_str(&shown(&launches, "benchmark-action")).unwrap();
    assert_eq!([&entries[0]["value"], &entries[1]["value"]], [10.0, 40.0]);
}
