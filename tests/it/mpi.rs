//! The `mpi` backend on real MPI libraries.

use crate::support::mpi::*;

const ALWAYS_SKIPPED: [&str; 2] = ["cannot reduce float8", "has no in-place form"];

fn quick(cases: &str) -> String {
    format!("--backend mpi {cases} {TINY} --iters 1")
}

fn whole_suite_validates(ranks: usize) {
    let cases = "--collective all --dtype all --op all --root all --placement both";
    let report = validated(&mut open_mpi(ranks, &quick(cases)));
    let count = |field| distinct(&report["results"], field).len();
    // pingpong, incast and multicast need a second rank.
    assert_eq!(count("collective"), if ranks == 1 { COLLECTIVES - 3 } else { COLLECTIVES });
    assert_eq!([count("dtype"), count("op"), count("root"), count("placement")], [12, 5, ranks, 2]);
    assert_skips_only(&report, &[&ALWAYS_SKIPPED[..], &["needs at least 2 ranks"]].concat());

    for result in list(&report["results"]) {
        let composed = result["op"] == "avg"
            || (!result["op"].is_null() && text(&result["dtype"]).ends_with("float16"))
            || (result["collective"] == "broadcast" && result["placement"] == "out");
        assert_eq!(text(&result["algorithm"]).starts_with("composed: "), composed, "{result}");
    }
}

#[test]
#[ignore = "needs Open MPI"]
fn the_whole_suite_validates_at_1_2_and_3_ranks() {
    [1, 2, 3].into_iter().for_each(whole_suite_validates);
}

#[test]
#[ignore = "needs Open MPI"]
fn the_whole_suite_validates_at_4_and_7_ranks() {
    [4, 7].into_iter().for_each(whole_suite_validates);
}

#[test]
#[ignore = "needs Open MPI"]
fn sub_groups_validate() {
    for (flag, group) in [("--group-size 2", "size:2"), ("--group-stride 2", "stride:2")] {
        let report = validated(&mut open_mpi(4, &quick(&format!("--collective all --root all {flag}"))));
        assert_eq!(distinct(&report["results"], "collective").len(), COLLECTIVES);
        assert_eq!(distinct(&report["results"], "group"), [group.to_owned()].into());
    }
}

#[test]
#[ignore = "needs Open MPI"]
fn cuda_buffers_are_refused_by_a_library_without_cuda() {
    let outcome = run(&mut open_mpi(1, &quick("--collective all_reduce --device cuda")));
    outcome.expect_code(3).expect_message("does not report CUDA support");
}

#[test]
#[ignore = "needs Open MPI"]
fn counts_beyond_an_int_are_skipped_without_large_count_calls() {
    let cases = "--backend mpi --collective broadcast --dtype uint8 --size 8,2G --iters 1 --format json";
    let report = validated(&mut open_mpi(1, cases));
    assert_eq!(distinct(&report["results"], "bytes"), ["8".to_owned()].into());
    assert!(text(&report["skipped"][0]["reason"]).contains("no large-count calls"));
}

/// These choose among libraries, which a linked build cannot do.
#[cfg(not(feature = "linked-mpi"))]
mod loaded_at_run_time {
    use serde_json::Value;

    use super::*;
    use crate::support::{collbench, peer};

    const EVERY_CALL: &str = "--collective all --dtype float32,bfloat16,uint8 --op avg,max --placement both";

    fn assert_library(report: &Value, name: &str, abi: &str) {
        let backend = &report["backends"][0];
        assert!(text(&backend["implementation"]).starts_with(name), "{backend}");
        assert_eq!(backend["details"]["abi"], abi);
        assert_eq!(distinct(&report["results"], "collective").len(), COLLECTIVES);
    }

    #[test]
    #[ignore = "needs MPICH"]
    fn follows_debians_mpich_and_skips_its_wrong_unsigned_comparisons() {
        let report = validated(&mut under("mpiexec.mpich", 2, &quick(EVERY_CALL)));
        assert_library(&report, "MPICH", "MPICH");
        assert_skips_only(&report, &["has no in-place form", "compares uint8 values as signed"]);
    }

    #[test]
    #[ignore = "needs MPICH 5"]
    fn follows_mpich_5_into_its_prefix() {
        let report = validated(&mut under(peer("mpich5/bin/mpiexec"), 2, &quick(EVERY_CALL)));
        assert_library(&report, "MPICH 5", "MPICH");
        assert_skips_only(&report, &ALWAYS_SKIPPED);
    }

    #[test]
    #[ignore = "needs MPICH 5"]
    fn speaks_the_standard_abi() {
        let mut command = under(peer("mpich5/bin/mpiexec"), 2, &quick(EVERY_CALL));
        let report = validated(command.env("COLLBENCH_MPI_LIB", peer("mpich5/lib/libmpi_abi.so.1")));
        assert_library(&report, "MPICH 5", "MPI-5 standard");
    }

    #[test]
    #[ignore = "needs Intel MPI"]
    fn follows_intel_mpi_and_keeps_its_chatter_off_stdout() {
        let report = validated(intel_mpi(2, &quick(EVERY_CALL)).env("I_MPI_DEBUG", "2"));
        assert_library(&report, "Intel(R) MPI", "MPICH");
    }

    /// Each half-precision result as its type, its operator and what reduced it.
    fn half_reductions(mut command: std::process::Command) -> Vec<String> {
        let cases = "--collective all_reduce --dtype float16,bfloat16 --op sum,max";
        let describe = |result: &Value| {
            let (algorithm, warnings) = (text(&result["algorithm"]), result["warnings"].to_string());
            assert_eq!(algorithm.contains("MPI_Op"), warnings.contains("MPI_Op stands in"), "{result}");
            format!(
                "{} {} {}",
                text(&result["dtype"]),
                text(&result["op"]),
                algorithm.rsplit(' ').next().unwrap()
            )
        };
        list(&validated(command.args(quick(cases).split(' ')))["results"]).iter().map(describe).collect()
    }

    #[test]
    #[ignore = "needs MPICH, MPICH 5 and Intel MPI"]
    fn half_types_use_the_librarys_own_reduction_where_it_works() {
        let float16 = ["float16 sum MPIX_C_FLOAT16", "float16 max MPIX_C_FLOAT16"];
        let mpich5 = half_reductions(under(peer("mpich5/bin/mpiexec"), 2, ""));
        assert_eq!(mpich5[..3], [float16[0], float16[1], "bfloat16 sum MPIX_BFLOAT16"]);
        assert!(half_reductions(under("mpiexec.mpich", 2, "")).iter().all(|each| each.ends_with("MPI_Op")));
        // What Intel MPI offers depends on the processor, so only its results and warnings are checked.
        assert_eq!(half_reductions(intel_mpi(2, "")).len(), 4);
    }

    #[test]
    #[ignore = "needs Open MPI, MPICH and MPICH 5"]
    fn the_library_path_is_followed_or_else_warned_of() {
        let report = |launcher| {
            let mut command = under(launcher, 1, &quick("--collective all_reduce"));
            validated(command.env("LD_LIBRARY_PATH", peer("mpich5/lib")))
        };
        assert!(text(&report("mpiexec.mpich")["backends"][0]["implementation"]).starts_with("MPICH 5"));
        let warnings = report("mpirun.openmpi")["results"][0]["warnings"].to_string();
        assert!(warnings.contains("libmpi.so.12 is first on LD_LIBRARY_PATH"), "{warnings}");
    }

    #[test]
    #[ignore = "needs MPICH 5 and 5 GB of memory"]
    fn counts_beyond_an_int_use_large_count_calls() {
        let cases = "--backend mpi --collective broadcast --dtype uint8 --size 2049M --iters 1 --warmup 0";
        let report = validated(&mut under(peer("mpich5/bin/mpiexec"), 2, &format!("{cases} --format json")));
        assert_eq!(report["results"][0]["algorithm"], "MPI_Bcast_c");
        assert_eq!(report["results"][0]["bytes"], 2049_u64 << 20);
    }

    #[test]
    #[ignore = "needs Open MPI and MPICH"]
    fn a_library_that_is_not_the_launchers_is_refused() {
        for (launcher, library) in [("mpirun.openmpi", "libmpich.so.12"), ("mpiexec.mpich", "libmpi.so.40")] {
            let mut command = under(launcher, 2, &quick("--collective all_reduce"));
            let outcome = run(command.env("COLLBENCH_MPI_LIB", library));
            outcome.expect_code(3).expect_message("rank 0 of 1, but it was launched as rank");
        }
    }

    #[test]
    #[ignore = "needs Open MPI"]
    fn a_missing_or_foreign_library_exits_3() {
        for (library, message) in
            [("/missing/libmpi.so", "No such file"), ("libm.so.6", "is not an MPI-3 library")]
        {
            let mut command = collbench(&quick("--collective all_reduce --ranks 2"));
            run(command.env("COLLBENCH_MPI_LIB", library)).expect_code(3).expect_message(message);
        }
    }
}
