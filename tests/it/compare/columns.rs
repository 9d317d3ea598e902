//! Unlike things in one folder are separate columns, named by what differs.

use super::names;
use crate::support::reports::{Folder, assert_shows, launch, result, with};
use serde_json::{Value, json};

/// Two launches of each kind in one folder. A kind is the changes to the report and to its result.
fn folder_of(kinds: &[(Value, Value)]) -> Folder {
    let folder = Folder::new();
    for (index, (report, changes)) in kinds.iter().cycle().take(2 * kinds.len()).enumerate() {
        let us = 10.0 * (1 + index % kinds.len()) as f64;
        let report = with(launch([with(result("mpi", 4096, us), changes.clone())]), report.clone());
        folder.write(&format!("runs/{index}.json"), report);
    }
    folder
}

#[track_caller]
fn assert_columns(kinds: &[(Value, Value)], expected: &[&str]) {
    let comparison = folder_of(kinds).run("compare runs --format json").json();
    assert_eq!(names(&comparison), expected);
    assert_eq!(comparison["cases"].as_array().unwrap().len(), 1, "{expected:?} are side by side");
    assert_eq!(comparison["cases"][0]["results"][0]["launches"], 2 * kinds.len() / expected.len());
}

#[test]
fn whatever_changes_the_measurement_makes_a_column() {
    let none = || json!({});
    for (report, changes, expected) in [
        (none(), json!({"implementation": "MPICH 4"}), ["synthetic mpi", "MPICH 4"]),
        (none(), json!({"pages": "normal"}), ["pages=huge", "pages=normal"]),
        (none(), json!({"cuda_graph": true}), ["cuda_graph=false", "cuda_graph=true"]),
        (none(), json!({"algorithm": "ring"}), ["algorithm unset", "algorithm=ring"]),
        (json!({"config": {"algorithm": "tree"}}), none(), ["algorithm unset", "algorithm=tree"]),
        (
            json!({"config": {"shared_buffers": true}}),
            none(),
            ["shared_buffers=false", "shared_buffers=true"],
        ),
        (json!({"config": {"register": "local"}}), none(), ["register unset", "register=local"]),
        (json!({"config": {"aggregate": 8}}), none(), ["aggregate unset", "aggregate=8"]),
        (json!({"config": {"graph_calls": 20}}), none(), ["graph_calls unset", "graph_calls=20"]),
        (json!({"config": {"longest_burst": 4}}), none(), ["longest_burst unset", "longest_burst=4"]),
        (json!({"environment": {"NCCL_ALGO": "Tree"}}), none(), ["NCCL_ALGO unset", "NCCL_ALGO=Tree"]),
        (json!({"variant": {"MY_KNOB": "1"}}), none(), ["MY_KNOB unset", "MY_KNOB=1"]),
    ] {
        assert_columns(&[(none(), none()), (report, changes)], &expected);
    }
}

#[test]
fn what_changes_nothing_makes_none() {
    let release = (json!({"config": {"algorithm": null}, "environment": {"NCCL_COMM_ID": "a:1"}}), json!({}));
    let now =
        json!({"config": {"algorithm": null, "register": null}, "environment": {"NCCL_COMM_ID": "b:2"}});
    let kinds = [release, (now, json!({"pages": "huge"}))];
    assert_columns(&kinds, &["mpi"]);
    let table = folder_of(&kinds).stdout("compare runs --details");
    assert_shows(&table, &["NCCL_COMM_ID: varies between launches (a:1, b:2)"]);
    assert!(!table.contains("register"), "{table}");
}

#[test]
fn a_column_is_named_by_as_little_as_tells_it_apart() {
    let via = |command, library| (json!({"variant": {"via": command}}), json!({"implementation": library}));
    assert_columns(&[via("mpirun -n 2", "Open MPI"), via("mpiexec -n 2", "MPICH")], &["Open MPI", "MPICH"]);
    let named =
        |name: &str| (json!({"variant": {"via": format!("mpirun --{name}"), "name": name}}), json!({}));
    assert_columns(&[named("old"), named("new")], &["old", "new"]);
    let bound = |to| via(to, "Open MPI");
    assert_columns(
        &[bound("mpirun --bind-to core"), bound("mpirun --bind-to none")],
        &["via core", "via none"],
    );
    let tuned = |algorithm| {
        let variables = json!({"OMPI_MCA_coll_tuned_allreduce_algorithm": algorithm});
        (json!({"variant": variables, "environment": variables}), json!({}))
    };
    let table = folder_of(&[tuned("3"), tuned("4")]).stdout("compare runs");
    assert_shows(
        &table,
        &["OMPI_MCA_coll_tuned_allreduce_algorithm=3 is fastest", "…algorithm=3 …algorithm=4"],
    );
}

#[test]
fn variants_of_a_flag_in_the_case_key_share_their_rows() {
    let placed = |placement| (json!({"variant": {"placement": placement}}), json!({"placement": placement}));
    assert_columns(&[placed("in"), placed("out")], &["placement=in", "placement=out"]);
    let pipelined = json!({"timing": "pipelined", "latency_us": {"mean": 5.0}});
    let timed = |timing| json!({"variant": {"timing": timing}});
    let kinds = [(timed("isolated"), json!({})), (timed("pipelined"), pipelined)];
    assert_columns(&kinds, &["timing=isolated", "timing=pipelined"]);
    assert_shows(&folder_of(&kinds).stdout("compare runs"), &["means are compared", "4 KiB 12.5 µs 5.00 µs"]);
}

#[test]
fn a_variant_that_failed_is_named() {
    let fault = json!({"phase": "rendezvous", "cause": "no such algorithm"});
    let failed = json!({"variant": {"ALGO": "9"}, "status": "failed", "results": [], "fault": fault});
    let folder = folder_of(&[(json!({"variant": {"ALGO": "1"}}), json!({})), (failed, json!({}))]);
    let named = "(1.json (ALGO=9), 3.json (ALGO=9)) did not finish. The first: The run failed in phase rendezvous: no such algorithm";
    for format in ["table", "json", "markdown", "html"] {
        assert_shows(&folder.stdout(&format!("compare runs --format {format}")), &[named, "Only ALGO=1 "]);
    }
    folder.run("compare runs --format csv").expect_code(0).expect_message(named);
    folder.run("compare runs/1.json").expect_code(2).expect_message("no such algorithm");
}
