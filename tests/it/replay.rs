//! `collbench replay`, from workload files and from traces.

mod model;
mod parallel;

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

fn write_traces(folder: &Path, files: &[Value]) {
    for (rank, entries) in files.iter().enumerate() {
        std::fs::write(folder.join(format!("rank{rank}.json")), format!("\u{feff}{entries:#}")).unwrap();
    }
}

/// The operation, bytes and calls of each collective of the first result.
fn collectives(report: &Value) -> Vec<Value> {
    let rows = report["results"][0]["step"]["operations"].as_array().unwrap().iter();
    let rows = rows.filter(|row| row["operation"] != "matmul");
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
    assert!(table.contains("exposed") && table.contains("us per call"), "{table}");
}

#[test]
fn a_param_trace_replays_and_reports_what_it_leaves_out() {
    let file = |rank: usize| {
        let sized = |name: &str| json!({"comms": name, "in_msg_size": 30, "out_msg_size": 30, "dtype": "Float", "req": 1});
        let mut message = sized(["send", "recv", "all_gather_v"][rank]);
        (message["src_rank"], message["dst_rank"]) = (json!(0), json!(1));
        json!([
            sized("all_reduce"),
            {"compute": "gemm", "mm_dim": 8 + rank, "count": 3},
            {"comms": "wait", "req": 1},
            {"compute": "emb_lookup", "emb_dim": 4},
            message,
            sized("all_reduce"),
        ])
    };
    let folder = tempfile::tempdir().unwrap();
    write_traces(folder.path(), &[0, 1, 2].map(file));
    let report = run(&mut replay(folder.path(), "--backend gloo")).json();
    assert_eq!(collectives(&report), [json!(["all_reduce", 120, 2]), json!(["sendrecv", 120, 1])]);
    let skipped: Vec<_> =
        report["skipped"].as_array().unwrap().iter().map(|skip| &skip["collective"]).collect();
    assert_eq!(skipped, ["all_gather_v", "emb_lookup"]);
    run(&mut replay(folder.path(), "--backend gloo --ranks 2")).expect_code(2).expect_message("has 3 ranks");
}

#[test]
fn bad_sources_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let refused = |source: &Path, message| {
        run(&mut replay(source, "--backend gloo")).expect_code(2).expect_message(message);
    };
    refused(Path::new("dlrn"), "one of dlrm, ddp");
    refused(folder.path(), "it holds no file");
    write_traces(folder.path(), &[json!([{"comms": "barrier"}]), json!([])]);
    refused(folder.path(), "deadlock: rank 1 has no further collective, where rank 0 entry 1 is a barrier");
    // A sparse file, which would fail as JSON if it were read.
    std::fs::File::create(folder.path().join("rank1.json")).unwrap().set_len(1 << 30).unwrap();
    refused(folder.path(), "the limit is 1 GiB");
}

#[test]
#[ignore = "slow"]
fn a_million_operations_replay() {
    let folder = tempfile::tempdir().unwrap();
    let entry = r#"{"comms":"all_reduce","in_msg_size":2,"out_msg_size":2,"dtype":"Float"}"#;
    std::fs::write(folder.path().join("0.json"), format!("[{}]", vec![entry; 1_000_000].join(","))).unwrap();
    let report = run(&mut replay(folder.path(), "--backend gloo")).json();
    assert_eq!(collectives(&report), [json!(["all_reduce", 8, 1_000_000])]);
}

#[test]
#[ignore = "needs PyTorch"]
fn a_real_ddp_job_replays_with_its_operations_and_bytes() {
    let folder = tempfile::tempdir().unwrap();
    let recorder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/replay/record_ddp.py");
    std::thread::scope(|scope| {
        for rank in ["0", "1"] {
            let mut command = Command::new(peer("python/bin/python"));
            command.arg(&recorder).arg(rank).arg(folder.path()).env("GLOO_SOCKET_IFNAME", "lo");
            scope.spawn(move || run(&mut command).expect_code(0));
        }
    });
    let buckets = std::fs::read_to_string(folder.path().join("buckets0.json")).unwrap();
    let [first, second, third, fourth]: [u64; 4] = serde_json::from_str(&buckets).unwrap();
    assert_eq!((first, second), (third, fourth));

    let report = run(&mut replay(folder.path().join("traces"), "--backend gloo")).json();
    check_results(&report, "traces", 1);
    let expected = json!([
        ["all_reduce", first, 2],
        ["all_reduce", second, 2],
        ["broadcast", 40, 1],
        ["all_to_allv", 48, 1],
        ["sendrecv", 56, 1],
    ]);
    assert_eq!((json!(collectives(&report)), &report["results"][0]["mode"]), (expected, &json!("overlap")));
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
