//! `collbench replay`, from workload files and from traces.

mod estimate;
mod model;
mod parallel;
mod traces;

use std::path::Path;
use std::process::Command;

use crate::support::{BINARY, collbench, peer, run};
use serde_json::{Value, json};

const WORKLOADS: [&str; 5] = ["dlrm", "ddp", "fsdp", "moe", "parameter-server"];
const BRIEFLY: &str = "--iters 2 --warmup 0 --format json";

fn replay(source: impl AsRef<Path>, flags: &str) -> Command {
    let mut command = collbench("replay");
    command.arg(source.as_ref()).args(format!("{BRIEFLY} {flags}").split(' '));
    command
}

/// The operation, bytes and calls of each collective of the first result.
fn collectives(report: &Value) -> Vec<Value> {
    let rows = report["results"][0]["step"]["operations"].as_array().unwrap().iter();
    let rows = rows.filter(|row| !row["bytes"].is_null());
    rows.map(|row| json!([row["operation"], row["bytes"], row["calls"]])).collect()
}

fn check_results(report: &Value, workload: &str, backends: usize) {
    let results = report["results"].as_array().unwrap();
    assert_eq!((results.len(), &report["skipped"]), (backends, &json!([])));
    for result in results {
        let settings = ["collective", "size_name", "validated", "iterations"].map(|key| &result[key]);
        assert_eq!(json!(settings), json!(["step", workload, true, 2]));
        let us = |key: &str| result["step"][key].as_f64().unwrap();
        assert!(us("exposed_communication_us") <= us("communication_us"));
        let accounted = us("exposed_communication_us") + us("compute_us");
        assert!(0.0 < accounted && accounted <= result["latency_us"]["mean"].as_f64().unwrap() + 0.01);
    }
}

#[test]
fn every_shipped_workload_validates_on_gloo_and_shm() {
    for workload in WORKLOADS {
        check_results(&run(&mut replay(workload, "--backend gloo,shm --ranks 3")).json(), workload, 2);
    }
}

#[test]
#[ignore = "needs Open MPI"]
fn every_shipped_workload_validates_on_mpi() {
    for workload in WORKLOADS {
        let mut command = Command::new("mpirun.openmpi");
        command.args(["-n", "3", BINARY, "replay", workload, "--backend", "mpi"]).args(BRIEFLY.split(' '));
        check_results(&run(&mut command).json(), workload, 1);
    }
}

#[test]
fn reports_join_only_for_the_same_work() {
    let folder = tempfile::tempdir().unwrap();
    let (file, report) = (folder.path().join("mine.toml"), |name: &str| folder.path().join(name));
    for (name, op) in [("a.json", "sum"), ("b.json", "sum"), ("c.json", "max")] {
        std::fs::write(&file, format!("[[step]]\r\ncollective = 'all_reduce'\r\nsize = 64\r\nop = '{op}'"))
            .unwrap();
        run(replay(&file, "--backend gloo --json").arg(report(name))).expect_code(0);
    }
    let compare = |other| {
        let comparison =
            run(collbench("compare --format json").args([report("a.json"), report(other)])).json();
        comparison["cases"].as_array().unwrap().len()
    };
    assert_eq!([compare("b.json"), compare("c.json")], [1, 2]);
    let table = run(collbench("show").arg(report("a.json"))).expect_code(0).stdout;
    assert!(table.contains("exposed") && table.contains("per call"), "{table}");
}

#[test]
fn replay_takes_the_measuring_flags_of_run() {
    let folder = tempfile::tempdir().unwrap();
    let step = folder.path().join("step.toml");
    std::fs::write(&step, "step = [{ collective = 'all_reduce', size = 64 }]").unwrap();
    let replay =
        |flags: &str| run(collbench(&format!("replay --format json --backend shm {flags}")).arg(&step));
    let report =
        replay("--algorithm ring --shared-buffers --buffers fresh --validate false --iters 3").json();
    let result = &report["results"][0];
    assert_eq!(result["step"]["operations"][0]["algorithm"], "ring");
    assert!(result["buffers"] == "fresh" && result["validated"] == false, "{result}");
    assert_eq!(report["backends"][0]["details"]["buffers"], "shared");
    let soak = replay("--duration 50ms --interval 10ms").expect_message("shm step bytes=64").json();
    assert!(soak["results"][0]["validated"] == true && soak["harness_cost_us"].is_number());
}
