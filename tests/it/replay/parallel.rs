//! Steps with sub-groups, several streams, and ranks that do different work.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use super::{BRIEFLY, check_results, replay};
use crate::support::{BINARY, collbench, run};

fn stages() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/replay/stages.toml")
}

fn took_turns(report: &Value) -> Vec<bool> {
    let results = report["results"].as_array().unwrap().iter();
    results.map(|result| result["warnings"].to_string().contains("streams took turns")).collect()
}

#[test]
fn stages_and_streams_validate_on_the_native_backends() {
    for validate in ["true", "every"] {
        let report =
            run(&mut replay(stages(), &format!("--backend gloo,tcp,shm --validate {validate}"))).json();
        check_results(&report, "stages", 3);
        assert_eq!((took_turns(&report), &report["world_size"]), (vec![false; 3], &json!(4)));
    }
    run(&mut replay(stages(), "--backend gloo --ranks 2")).expect_code(2).expect_message("is for 4 ranks");
}

#[test]
#[ignore = "needs Open MPI, UCC and PyTorch"]
fn stages_and_streams_validate_on_real_libraries() {
    let mut command = Command::new("mpirun.openmpi");
    command.args(["-n", "4", BINARY, "replay", "--backend", "mpi,ucc,torch-gloo"]).arg(stages());
    let report = run(command.args(BRIEFLY.split(' '))).json();
    check_results(&report, "stages", 3);
    assert_eq!(took_turns(&report), [true, true, false]);
}

#[test]
fn a_dry_run_lists_one_ranks_part() {
    let listed = |rank: usize| {
        let listing =
            run(collbench(&format!("replay --dry-run --format json --rank {rank}")).arg(stages())).json();
        let rows = listing["operations"].as_array().unwrap().iter();
        json!(Vec::from_iter(rows.map(|row| json!([row["operation"], row["group"], row["group_size"]]))))
    };
    let expected = json!([
        ["all_reduce", "0-3", 4],
        ["sendrecv", "0>2", 2],
        ["broadcast", "2,3", 2],
        ["reduce_scatter", "1,2", 2],
        ["all_to_all", "0-3", 4],
    ]);
    assert_eq!(listed(2), expected);
    assert_eq!(listed(3)[1], json!(["all_gather", "0,1,3", 3]));
    let table = run(&mut collbench("replay fsdp --dry-run --ranks 4096 --nodes 16")).expect_code(0).stdout;
    assert!(table.contains("rank 0 of 65536") && table.contains("0-65535"), "{table}");
    run(&mut collbench("replay fsdp --dry-run --rank 2")).expect_code(2).expect_message("numbered from 0");
}
