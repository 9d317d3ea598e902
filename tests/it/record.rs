//! `record`, and what `explain`, `replay` and `tune` make of a recording.

#[cfg(not(feature = "linked-mpi"))]
mod libraries;

use std::path::Path;
use std::process::Command;

use crate::support::{BINARY, Outcome, collbench, run};

/// `cat` waits for all that is written to standard error.
fn shell(folder: &Path, script: &str) -> Outcome {
    let script = format!("({script}) 2>&1 | cat");
    run(Command::new("sh").args(["-c", &script, BINARY]).env("HOME", folder).current_dir(folder))
}

#[test]
fn a_program_keeps_its_input_arguments_and_exit_code_and_is_named_if_it_shows_no_mpi() {
    let folder = tempfile::tempdir().unwrap();
    // The loader cannot be given the second path.
    for out in ["job", "'a job: 2'"] {
        let program = r#"sh -c 'cat; echo "$1"; grep -c -m1 recorder- /proc/self/maps; exit 7' sh '--out x'"#;
        let said =
            shell(folder.path(), &format!("echo in | $0 record --out {out} -- {program}; echo code $?"))
                .stdout;
        let (ours, own): (Vec<_>, Vec<_>) = said.lines().partition(|line| line.starts_with("collbench: "));
        assert_eq!(own, ["in", "--out x", "1", "code 7"]);
        assert!(
            matches!(ours[..], [line] if line.contains("nothing was recorded of sh: it ended without an MPI_Init")),
            "{said}"
        );
    }
    run(collbench("replay job").current_dir(&folder)).expect_code(2).expect_message("holds no rank's file");
    assert_eq!(
        run(collbench("record --out job -- sh -c").arg("kill -TERM $$").current_dir(&folder)).code,
        None
    );
}

#[test]
fn a_program_that_cannot_be_seen_into_is_not_run() {
    let folder = tempfile::tempdir().unwrap();
    let record = |program: &str| {
        run(collbench("record --out job --").arg(program).current_dir(&folder)).expect_code(2)
    };
    // The dynamic loader is the one program without a loader that every host has.
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    record(maps.split_whitespace().find(|word| word.contains("/ld-")).unwrap())
        .expect_message("statically linked");
    record("absent").expect_message("no such program");
    assert!(!folder.path().join("job").exists());
}

#[test]
fn tune_stops_at_a_program_that_fails_or_shows_no_mpi() {
    let folder = tempfile::tempdir().unwrap();
    let tune = |script: &str| {
        run(collbench("tune --via env --out out -- sh -c").arg(script).current_dir(&folder)).expect_code(3)
    };
    tune("echo no input; exit 9")
        .expect_message("runs sh once now")
        .expect_message("exit status: 9")
        .expect_message("  no input");
    tune("true").expect_message("nothing was recorded of sh").expect_message("--workload");
    run(collbench("tune --out out -- sh").current_dir(&folder)).expect_code(2).expect_message("--via");

    std::fs::write(folder.path().join("out/tuning.env"), "export SITE=1\n").unwrap();
    let refused = run(collbench("tune --via env --out out -- sh").current_dir(&folder)).expect_code(2);
    refused.expect_message("is for every program, and these settings would be for `sh` only");
}
