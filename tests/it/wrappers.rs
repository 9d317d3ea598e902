//! Wrappers around a real MPI or UCC, which are doubles of a profiler and of a broken library.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::collbench;
use crate::support::mpi::*;

/// Builds a double with a compiler and its flags. The file lasts as long as the folder.
fn build(folder: &Path, name: &str, compiler: &str) -> PathBuf {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/wrapper_doubles/{name}.c"));
    let library = folder.canonicalize().unwrap().join(format!("lib{name}.so"));
    let mut words = compiler.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words).args(["-Wall", "-Werror", "-shared", "-fPIC", "-o"]).arg(&library).arg(source);
    crate::support::run(&mut command).expect_code(0);
    library
}

#[track_caller]
fn assert_named(report: &serde_json::Value, wrapper: &Path, library: &str) {
    let backend = &report["backends"][0];
    assert_eq!(backend["details"]["wrappers"], wrapper.to_str().unwrap());
    assert!(text(&backend["implementation"]).ends_with(wrapper.to_str().unwrap()), "{backend}");
    assert!(text(&backend["details"]["library"]).contains(library), "{backend}");
}

const WAYS: [&str; 2] = ["LD_PRELOAD", "COLLBENCH_MPI_LIB"];
const ALL_REDUCE: &str = "--backend mpi --collective all_reduce --size 4K --format json";

#[test]
#[ignore = "needs Open MPI"]
fn an_mpi_wrapper_is_named_however_it_is_loaded() {
    let folder = tempfile::tempdir().unwrap();
    let wrapper = build(folder.path(), "broken_mpi", "mpicc.openmpi");
    for way in WAYS {
        assert_named(&validated(open_mpi(2, ALL_REDUCE).env(way, &wrapper)), &wrapper, "libmpi.so.40");
    }
}

#[test]
#[ignore = "needs MPICH 5"]
fn a_preloaded_wrapper_need_not_be_linked_with_mpi() {
    let folder = tempfile::tempdir().unwrap();
    let prefix = crate::support::peer("mpich5");
    let wrapper = build(folder.path(), "broken_mpi", &format!("cc -I{}/include", prefix.display()));
    let mut command = under(prefix.join("bin/mpiexec"), 2, ALL_REDUCE);
    assert_named(&validated(command.env("LD_PRELOAD", &wrapper)), &wrapper, "mpich5");
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn a_preloaded_mpi_never_stands_in_for_the_one_that_was_named() {
    let mut command = under("mpiexec.mpich", 1, ALL_REDUCE);
    command.env("LD_PRELOAD", "libmpi.so.40").env("COLLBENCH_MPI_LIB", "libmpich.so.12");
    run(&mut command).expect_code(3).expect_message("is preloaded, and would take its calls");
}

#[test]
#[ignore = "needs UCC and a C compiler"]
fn a_preloaded_ucc_profiler_is_called_and_named() {
    let folder = tempfile::tempdir().unwrap();
    let wrapper = build(folder.path(), "ucc_profiler", "cc");
    let mut command = collbench(&format!("--backend ucc --ranks 2 --collective all_reduce {TINY} --iters 2"));
    let outcome = run(command.env("LD_PRELOAD", &wrapper)).expect_message("the profiler saw a post");
    assert_named(&outcome.json(), &wrapper, "libucc.so");
}

#[test]
#[ignore = "needs Open MPI"]
fn a_message_that_leaves_only_in_a_later_call_does_not_hang_the_job() {
    let folder = tempfile::tempdir().unwrap();
    let wrapper = build(folder.path(), "broken_mpi", "mpicc.openmpi");
    for backends in ["mpi", "mpi,tcp"] {
        let flags = "--collective all_reduce --size 4K,8K --iters 5 --timeout 10s --format json";
        let mut command = open_mpi(2, &format!("--backend {backends} {flags}"));
        validated(command.env("LD_PRELOAD", &wrapper).env("MPI_DOUBLE_FAULT", "lazy"));
    }
}

/// Runs `run` and `replay` on the broken MPI, loaded in each of the ways, and expects exit 4.
fn assert_caught(fault: &str, flags: &str, ways: &[&str], message: &str) {
    let folder = tempfile::tempdir().unwrap();
    let wrapper = build(folder.path(), "broken_mpi", "mpicc.openmpi");
    let step = "[[step]]\ncollective = 'all_reduce'\nsize = '4K'\nrepeat = 3\n";
    std::fs::write(folder.path().join("step.toml"), step).unwrap();
    for way in ways {
        for what in ["run --collective all_reduce --size 4K", "replay step.toml"] {
            let mut command = open_mpi(2, &format!("{what} --backend mpi {flags}"));
            command.current_dir(&folder).env(way, &wrapper).env("MPI_DOUBLE_FAULT", fault);
            run(&mut command).expect_code(4).expect_message(message);
        }
    }
}

#[test]
#[ignore = "needs Open MPI"]
fn calls_that_do_nothing_are_caught_by_default() {
    assert_caught("idle", "", &WAYS, "did nothing in a timed call");
}

#[test]
#[ignore = "needs Open MPI"]
fn a_rare_wrong_element_is_caught_when_every_call_is_validated() {
    assert_caught("spoil", "--validate every", &WAYS, "rank 1's output at index 438");
}

/// The soak ends at the first check that meets the fault, which is long before its time is up.
#[test]
#[ignore = "needs Open MPI"]
fn a_rare_wrong_element_does_not_survive_a_soak() {
    assert_caught("spoil", "--duration 100s", &WAYS[..1], "rank 1's output at index 438");
}
