//! `tune` as a command, on a backend that needs nothing installed.

#[cfg(not(feature = "linked-mpi"))]
mod libraries;

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use crate::support::launch::{file_names, write_script};
use crate::support::{Outcome, collbench, run};

const TUNE: &str = "tune --backend tcp --collective all_reduce --size 64,4K --iters 3 --out out";

/// A launcher that stands for a slow library. It adds a delay to each launch, which each right variable shortens, and with
/// `once` the first such launch loses its ranks.
const DOUBLE: &str = r#"#!/usr/bin/env bash
text=$(tr _- /+ <<<"$3==" | base64 -d 2>/dev/null)
case $text in
  *Survey*) delay=1us ;;
  *'"crash"'*) echo "no such setting" >&2; exit 1 ;;
  *'"once"'*) [ -e lost ] || { touch lost; exit 137; } ;;&
  *"it's fast"*'"once"'*) delay=1us ;;
  *"it's fast"* | *'"once"'*) delay=80ms ;;
  *) delay=250ms ;;
esac
exec "$1" "$2" "$(printf %s "${text/\"inject_delay\":null/\"inject_delay\":\"1:$delay\"}" | base64 -w0 | tr /+ _- | tr -d =)"
"#;

fn tune_double(folder: &Path, flags: &str, vary: &str) -> Outcome {
    write_script(&folder.join("double"), DOUBLE);
    let flags = format!(
        "tune --backend tcp --collective all_reduce --size 64 --iters 1 --warmup 0 --out out --via ./double {flags}"
    );
    run(collbench(&flags).args(["--vary", vary]).current_dir(folder))
}

fn sourced(folder: &Path, names: &str) -> String {
    run(Command::new("sh").args(["-c", &format!(". out/tuning.env && printenv {names}")]).current_dir(folder))
        .stdout
}

fn files(folder: &Path) -> Vec<String> {
    let mut names = file_names(&folder.join("out"));
    names.sort();
    names
}

fn read(folder: &Path, name: &str) -> String {
    std::fs::read_to_string(folder.join("out").join(name)).unwrap()
}

#[test]
fn a_folder_gains_each_winner_and_loses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, flags) = (folder.path(), "--assume tuned-sizes --details");
    let said = tune_double(folder, flags, "API_TOKEN=crash,it's fast").expect_code(0);
    assert!(said.stdout.starts_with("With out/tuning.env, collbench"), "{}", said.stdout);
    assert!(said.stdout.contains("for all_reduce: the launch ended"), "{}", said.stdout);
    assert!(!said.stderr.contains("./double"), "{}", said.stderr);
    assert!(read(folder, "tuning.env").contains("were not checked"));
    assert_eq!(sourced(folder, "API_TOKEN"), "it's fast\n");
    assert_eq!(files(folder), ["launches", "tuning.env", "tuning.html"]);

    // The secret is in one file, which only its owner can read.
    assert!(read(folder, "tuning.html").contains("is faster") && !said.stdout.contains("s fast'"));
    let holders = run(Command::new("grep").args(["-rlw", "s fast", "out"]).current_dir(folder)).stdout;
    assert_eq!(holders, "out/tuning.env\n");
    assert_eq!(folder.join("out/tuning.env").metadata().unwrap().permissions().mode() & 0o077, 0);

    let first = [read(folder, "tuning.env"), read(folder, "tuning.html")];
    tune_double(folder, "", "OTHER=1").expect_code(2).expect_message("was made with --assume tuned-sizes");
    tune_double(folder, &format!("{flags} --time-limit 1ms"), "OTHER=1").expect_code(3);
    let said = tune_double(folder, &format!("{flags} --threshold 900%"), "OTHER=1").expect_code(0).stdout;
    assert!(said.starts_with("Keep out/tuning.env as it is:"), "{said}");
    assert_eq!([read(folder, "tuning.env"), read(folder, "tuning.html")], first);

    tune_double(folder, flags, "OTHER=once").expect_code(0);
    assert_eq!(sourced(folder, "API_TOKEN OTHER"), "it's fast\nonce\n");
    assert_eq!(read(folder, "earlier-1/tuning.env"), first[0]);
}

#[test]
fn a_program_that_is_not_recorded_decides_whether_a_setting_is_kept() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    write_script(&folder.join("double"), DOUBLE);
    write_script(
        &folder.join("launcher"),
        "#!/bin/sh\n[ \"$1\" != sh ] || exec \"$@\"\nexec ./double \"$@\"\n",
    );
    let tune = |script: &str| {
        let flags = "--collective all_reduce --size 64 --iters 1 --warmup 0 --out out --assume tuned-sizes --via ./launcher";
        let mut command = collbench(&format!("tune --backend tcp {flags}"));
        run(command.args(["--vary", "KNOB=it's fast", "--", "sh", "-c", script]).current_dir(folder))
    };
    let said = tune(r#"[ -z "$KNOB" ] || sleep 0.1"#).expect_code(0).stdout;
    assert!(
        said.contains("faster collectives did not make sh reliably faster")
            && !folder.join("out/tuning.env").exists(),
        "{said}"
    );
    let said = tune(r#"[ -n "$KNOB" ] || sleep 0.2"#).expect_code(0).stdout;
    assert!(
        said.starts_with("With out/tuning.env, sh is ") && sourced(folder, "KNOB") == "it's fast\n",
        "{said}"
    );
}

#[test]
fn settings_that_the_launcher_would_drop_are_not_written() {
    let folder = tempfile::tempdir().unwrap();
    write_script(&folder.path().join("double"), DOUBLE);
    let mut tune = collbench(
        "tune --backend tcp --collective all_reduce --size 64 --iters 1 --warmup 0 --out out --assume tuned-sizes",
    );
    tune.args(["--via", "env -u KNOB ./double", "--vary", "KNOB=it's fast"]);
    let said = run(tune.current_dir(&folder)).expect_code(3).stdout;
    assert!(said.starts_with("Your launcher drops or replaces KNOB"), "{said}");
    assert_eq!(files(folder.path()), ["launches"]);
}

#[test]
fn a_search_that_came_to_no_answer_is_no_all_clear_and_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("out")).unwrap();
    std::fs::write(folder.path().join("out/tuning.env"), "export MINE=1\n").unwrap();
    let outcome =
        run(collbench(&format!("{TUNE} --vary X=1,2 --time-limit 1ms")).current_dir(&folder)).expect_code(3);
    assert!(outcome.stdout.contains("have not been shown to be best"), "{}", outcome.stdout);
    assert_eq!(read(folder.path(), "tuning.env"), "export MINE=1\n");
    assert_eq!(files(folder.path()), ["launches", "tuning.env"]);
}

#[test]
fn what_cannot_be_tuned_is_refused_with_the_remedy() {
    for (flags, remedy) in [
        ("", "give candidates of your own"),
        ("--vary X=1,2 --dtype float32,int32", "one of each"),
        ("--vary algorithm=ring,tree", "only `ranks` and environment variables"),
        ("--validate false", "validates every candidate"),
        ("--assume nothing", "same-types"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        run(collbench(&format!("{TUNE} {flags}")).current_dir(&folder)).expect_code(2).expect_message(remedy);
    }
}

#[test]
fn variables_of_a_backend_that_the_ranks_do_not_use_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let flags =
        "tune --device cpu --via env --collective all_reduce --size 8 --vary NCCL_ALGO=Ring,Tree --out out";
    run(collbench(flags).current_dir(&folder)).expect_code(2).expect_message("NCCL_ALGO");
}

#[test]
fn an_earlier_tuning_is_not_taken_for_the_default() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = collbench(&format!("{TUNE} --vary KNOB=1,2"));
    run(command.env("KNOB", "1").current_dir(&folder)).expect_code(2).expect_message("unset KNOB");
}

#[test]
fn the_help_leaves_the_other_flags_to_run() {
    let help = run(&mut collbench("tune --help")).expect_code(0).stdout;
    assert!(help.contains("--assume") && help.contains("--via") && !help.contains("--fb5logger"), "{help}");
}
