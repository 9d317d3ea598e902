//! The `ucc` backend on the real library.

use crate::support::collbench;
use crate::support::mpi::*;

/// Two iterations, so that each persistent request is posted again.
fn quick(cases: &str) -> std::process::Command {
    collbench(&format!("--backend ucc {cases} {TINY} --iters 2"))
}

#[test]
#[ignore = "needs UCC"]
fn every_supported_case_validates_at_2_and_3_ranks() {
    for ranks in [2, 3] {
        let cases =
            format!("--ranks {ranks} --collective all --dtype all --op all --root all --placement both");
        let report = validated(&mut quick(&cases));
        let count = |field| distinct(&report["results"], field).len();
        assert_eq!(
            [count("collective"), count("dtype"), count("op"), count("root")],
            [COLLECTIVES, 12, 5, ranks]
        );
        assert_skips_only(
            &report,
            &["float8", "float16 reduction", "no in-place all_to_all", "no in-place form"],
        );
        let reduces_float16 = |row: &serde_json::Value| row["dtype"] == "float16" && !row["op"].is_null();
        assert!(!list(&report["results"]).iter().any(reduces_float16));
    }
}

#[test]
#[ignore = "needs UCC"]
fn the_algorithms_for_large_messages_validate() {
    let cases = "--collective all --dtype float32,int32 --op avg --root 1 --placement both --size 1000003";
    let command = format!("--backend ucc --ranks 3 {cases} --iters 2 --warmup 0 --format json");
    assert_eq!(distinct(&validated(&mut collbench(&command))["results"], "collective").len(), COLLECTIVES);
}

#[test]
#[ignore = "needs UCC"]
fn sub_groups_validate() {
    for (flag, group) in [("--group-size 2", "size:2"), ("--group-stride 2", "stride:2")] {
        let report = validated(&mut quick(&format!("--ranks 4 --collective all --root all {flag}")));
        assert_eq!(distinct(&report["results"], "collective").len(), COLLECTIVES);
        assert_eq!(distinct(&report["results"], "group"), [group.to_owned()].into());
    }
}

#[test]
#[ignore = "needs UCC"]
fn the_librarys_logs_go_to_stderr() {
    let outcome =
        run(quick("--collective all_reduce").env("UCC_LOG_LEVEL", "info").env("UCX_LOG_LEVEL", "info"));
    assert_eq!(list(&outcome.expect_message("INFO").json()["results"]).len(), 1);
}

#[test]
#[ignore = "needs UCC, and a host without CUDA 12"]
fn cuda_buffers_are_refused_without_uccs_cuda_component() {
    run(&mut quick("--collective all_reduce --device cuda"))
        .expect_code(3)
        .expect_message("has no CUDA support");
}

#[test]
#[ignore = "needs UCC and Open MPI"]
fn shares_a_launch_with_open_mpi_in_either_order() {
    for backends in ["mpi,ucc", "ucc,mpi"] {
        let cases = format!("--backend {backends} --collective all_reduce,all_to_all {TINY} --iters 2");
        assert_eq!(list(&validated(&mut open_mpi(2, &cases))["results"]).len(), 4);
    }
}

#[test]
#[cfg(not(feature = "linked-mpi"))]
#[ignore = "needs UCC and MPICH"]
fn the_clash_with_debians_mpich_is_explained_and_its_remedy_works() {
    let launch = |backends| {
        under("mpiexec.mpich", 2, &format!("--backend {backends} --collective all_reduce {TINY} --iters 1"))
    };
    run(&mut launch("mpi,ucc")).expect_code(3).expect_message("UCC clashes with the UCX");
    let report = run(&mut launch("ucc,mpi")).expect_message("runs on the UCX that was already loaded").json();
    let [ucc, mpi] = [0, 1].map(|index| &report["backends"][index]["details"]);
    assert!(ucc["ucx"].is_string() && ucc["ucx"] == mpi["preloaded_ucx"], "{ucc} {mpi}");
}

#[test]
fn a_missing_or_foreign_library_exits_3() {
    for (library, message) in [("/missing/libucc.so", "No such file"), ("libm.so.6", "lacks ucc_get_version")]
    {
        let mut command = quick("--collective all_reduce");
        run(command.env("COLLBENCH_UCC_LIB", library)).expect_code(3).expect_message(message);
    }
}
