//! Command lines that were written for PARAM's comms.py.

use crate::support::{Outcome, collbench, run};
use serde_json::Value;

fn launch(flags: &str) -> Outcome {
    run(&mut collbench(&format!("--backend tcp --format json {flags}")))
}

/// These space-separated fields of each result.
#[track_caller]
fn rows(outcome: Outcome, fields: &str) -> Vec<String> {
    let row = |result: &Value| {
        let cell = |field| result.pointer(&format!("/{field}")).unwrap().to_string().replace('"', "");
        Vec::from_iter(fields.split(' ').map(cell)).join(" ")
    };
    outcome.json()["results"].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn long_names_mean_what_the_short_ones_do() {
    let line = "--begin-size 0 --end-size 16 --f 4 --num_iters 3 --w 1 --blocking 1 --num-coll 1 --bitwidth 32 \
                --collectives all_reduce,all_gather_v --data-types int32 --log-level INFO --graph-launches 0 --eager-init";
    let outcome = launch(line).expect_message("--eager-init has no effect");
    assert!(!outcome.stderr.contains("unlike PARAM"), "{outcome:?}");
    let expected = ["all_reduce 4 3", "all_reduce 16 3", "all_gather 8 3", "all_gather 16 3"];
    assert_eq!(rows(outcome, "collective bytes iterations"), expected);
    assert_eq!(rows(launch("--b 8 --e 1M --sizes 24,40 --n 1"), "bytes"), ["24", "40"]);
    assert_eq!(rows(launch("--ss 8 --n 1 --collective all-to-all"), "collective"), ["all_to_all"]);
}

#[test]
fn defaults_that_differ_are_named_and_like_param_takes_them() {
    let fields = "collective bytes timing iterations";
    let ours =
        launch("--b 32").expect_message("all_to_all, not all_reduce; one size, not a sweep up to --e 64");
    assert_eq!(
        rows(ours.expect_message("--z 1, not --z 0; --n 100, not --n 5"), fields),
        ["all_to_all 32 isolated 100"]
    );
    let theirs = launch("--b 32 --like param");
    assert!(!theirs.stderr.contains("unlike PARAM"), "{theirs:?}");
    assert_eq!(rows(theirs, fields), ["all_reduce 32 pipelined 5", "all_reduce 64 pipelined 5"]);
    assert_eq!(
        rows(launch("--like param --collective all_to_allv --ss 800"), "bytes pattern"),
        ["800 skew 0 seed 0"]
    );
    let raised = launch("--like param --ranks 3 --collective all_to_all --b 8 --e 64 --f 4");
    assert_eq!(rows(raised, "bytes"), ["12", "48"]);
    assert!(!launch("-b 32 --iters 1").expect_code(0).stderr.contains("PARAM"));
}

#[test]
fn a_window_adds_both_bandwidths_to_pt2pt() {
    let found = rows(
        launch("--ranks 4 --pt2pt one2one --window 3 --ss 64 --n 2"),
        "collective pattern window validated",
    );
    assert_eq!(found, ["pingpong null null true", "stream 0>1 3 true", "stream 0>1,1>0 3 true"]);
    let found =
        rows(launch("--ranks 3 --pt2pt one2one --dst-ranks 2 --ss 64 --like param"), "pattern window");
    assert_eq!(found, ["0>2 null", "0>2 100", "0>2,2>0 100"]);
}

#[test]
fn split_lists_are_the_rows_or_the_columns_of_a_matrix() {
    let folder = tempfile::tempdir().unwrap();
    for (list, matrix) in [("--i 10,30", "10 30\n10 30"), ("--out-split 10,30", "10 10\n30 30")] {
        let file = folder.path().join("splits");
        std::fs::write(&file, matrix).unwrap();
        let [listed, filed] =
            [format!("{list} --b 8 --e 1K"), format!("--splits {}", file.display())].map(|flags| {
                rows(launch(&format!("--collective all_to_allv --n 1 {flags}")), "bytes pattern validated")
            });
        assert_eq!(listed, filed);
        assert!(listed[0].starts_with("240 matrix"), "{listed:?}");
    }
    let equal = launch("--collective reduce_scatter_v --i 5,5 --o 5,5 --data-type int32,long --n 1");
    assert_eq!(rows(equal, "collective bytes"), ["reduce_scatter 40", "reduce_scatter 80"]);
}

#[test]
fn several_calls_in_an_iteration_are_a_burst() {
    let fields = "timing iterations longest_burst";
    assert_eq!(rows(launch("--ss 8 --n 3 --num-coll 4 --z 1"), fields), ["pipelined 12 4"]);
    assert_eq!(rows(launch("--ss 8 --num-coll 4 --like param"), "timing iterations"), ["pipelined 20"]);
}

#[test]
fn three_sides_make_a_matmul_that_is_not_square() {
    let folder = tempfile::tempdir().unwrap();
    for sides in ["8", "8 4 2"] {
        let line =
            format!("--backend tcp --mode compute --mm-dim {sides} --num-compute 2 --n 2 --json runs/");
        run(collbench(&line).current_dir(&folder)).expect_code(0);
    }
    let table = run(collbench("compare runs").current_dir(&folder)).expect_code(0).stdout;
    assert!(table.contains("2 x 8x4x2") && table.contains("2 x 8 "), "{table}");
}

#[test]
fn what_cannot_run_as_typed_is_refused_with_a_remedy() {
    for (flags, cause) in [
        ("--bitwidth 16", "--tolerance"),
        ("--pair", "workload for `replay`"),
        ("--mm-dim 4 4", "one side, or three"),
        ("--collective all_to_allv --i 1,2 --o 1,2", "contradict each other"),
        ("--collective all_to_allv --i 1,2,3", "one for each of the 2 ranks"),
        ("--collective all_to_allv --i 0,0", "not all 0"),
        ("--collective all_gather_v --o 1,2", "--collective all_to_allv"),
        ("--collective all_reduce --i 2,2", "applies only to"),
        ("--b 0", "needs an end"),
    ] {
        launch(flags).expect_code(2).expect_message(cause);
    }
}
