//! `tune` as a command. `scripts/tune-check` runs it on real libraries.

use std::process::Command;

use crate::support::launch::{file_names, write_script};
use crate::support::{collbench, run};

const TUNE: &str = "tune --backend tcp --collective all_reduce --size 64,4K --iters 3 --out out";

#[test]
fn the_candidate_that_helps_is_written_and_one_that_fails_is_named() {
    let folder = tempfile::tempdir().unwrap();
    // This double of a slow library adds a delay to each launch, unless its variable is right.
    let double = r#"#!/usr/bin/env bash
text=$(tr _- /+ <<<"$3==" | base64 -d 2>/dev/null)
case $text in
  *'"crash"'*) echo "no such setting" >&2; exit 1 ;;
  *"it's fast"*) delay=1us ;;
  *) delay=20ms ;;
esac
exec "$1" "$2" "$(printf %s "${text/\"inject_delay\":null/\"inject_delay\":\"1:$delay\"}" | base64 -w0 | tr /+ _- | tr -d =)"
"#;
    write_script(&folder.path().join("double"), double);
    std::fs::write(folder.path().join("c.toml"), "warmup = 0").unwrap();
    let mut command = collbench(&format!("{TUNE} --config c.toml --via ./double --vary"));
    let said = run(command.arg("KNOB=slow,crash,it's fast").current_dir(&folder)).expect_code(0).stdout;
    assert!(
        said.contains("× faster") && said.contains("KNOB=crash for all_reduce: the launch ended"),
        "{said}"
    );

    let sourced =
        run(Command::new("sh").args(["-c", ". out/tuning.env && printenv KNOB"]).current_dir(&folder));
    assert_eq!(sourced.stdout, "it's fast\n");
    assert!(std::fs::read_to_string(folder.path().join("out/tuning.html")).unwrap().contains("× faster"));
    assert!(file_names(&folder.path().join("out/launches")).len() > 12);
}

#[test]
fn a_search_that_came_to_no_answer_is_no_all_clear() {
    let folder = tempfile::tempdir().unwrap();
    let outcome =
        run(collbench(&format!("{TUNE} --vary X=1,2 --time-limit 1ms")).current_dir(&folder)).expect_code(3);
    assert!(outcome.stdout.contains("have not been shown to be best"), "{}", outcome.stdout);
}

#[test]
fn what_cannot_be_tuned_is_refused_with_the_remedy() {
    for (flags, remedy) in [
        ("", "give candidates of your own"),
        ("--vary X=1,2 --dtype float32,int32", "one of each"),
        ("--vary algorithm=ring,tree", "only `ranks` and environment variables"),
        ("--validate false", "validates every candidate"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        run(collbench(&format!("{TUNE} {flags}")).current_dir(&folder)).expect_code(2).expect_message(remedy);
    }
}

#[test]
fn an_earlier_tuning_is_not_taken_for_the_default() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = collbench(&format!("{TUNE} --vary KNOB=1,2"));
    run(command.env("KNOB", "1").current_dir(&folder)).expect_code(2).expect_message("unset KNOB");
}
