//! No secret reaches a log, a report, a page or a metric.

use std::path::Path;

use crate::support::launch::read_report;
use crate::support::{Outcome, collbench, run};

const RUN: &str = "--backend shm --collective all_reduce --size 8 --iters 3";

/// All that was printed, and all that was saved in the folder.
fn everything(outcome: &Outcome, folder: &Path) -> String {
    let files =
        folder.read_dir().unwrap().map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap());
    files.chain([outcome.stdout.clone(), outcome.stderr.clone()]).collect()
}

#[test]
fn no_format_of_a_series_holds_one() {
    let via = "echo refused hunter-33 >&2; env HTTPS_PROXY=http://bob:hunter22@proxy SLURM_JWT=hunter-33";
    for format in ["table", "json", "csv", "markdown", "html", "prometheus", "benchmark-action"] {
        let folder = tempfile::tempdir().unwrap();
        let mut command =
            collbench(&format!("{RUN} --json . --format {format} --vary GITHUB_PAT=hunter4,hunter5"));
        command.args(["--via", via, "--label", "x --password hunter6"]);
        let outcome =
            run(command.env("NCCL_STORE", "redis://u:hunter7@db").current_dir(&folder)).expect_code(0);
        let text = everything(&outcome, folder.path());
        assert!(!text.contains("hunter") && text.contains("redis://[secret]@db"), "{format}: {text}");
    }
}

#[test]
fn other_text_is_not_damaged() {
    let mut command = collbench(&format!("{RUN} --format json"));
    command.env("NCCL_PAT_ENABLE", "1");
    let report = run(command.args(["--via", "env USE_AUTH=1 nice -n 10"])).json();
    assert_eq!(report["variant"]["via"], "env USE_AUTH=[secret 1] nice -n 10");
    assert_eq!(report["environment"]["NCCL_PAT_ENABLE"], "1");
}

#[test]
fn a_gates_command_and_a_refused_flag_are_quoted_without_theirs() {
    let folder = tempfile::tempdir().unwrap();
    let command = "set -x; HF_TOKEN=hunter false {json}";
    let mut gate = collbench("gate --junit g.xml");
    let outcome =
        run(gate.args(["--baseline-cmd", command, "--candidate-cmd", command]).current_dir(&folder));
    let text = everything(&outcome.expect_code(3), folder.path());
    assert!(!text.contains("hunter") && text.contains("HF_TOKEN=[secret] false"), "{text}");
    assert!(!run(&mut collbench("--vary API_KEY=hunter,hunter")).expect_code(2).stderr.contains("hunter"));
}

#[test]
fn one_that_an_earlier_release_saved_is_not_shown() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("r.json");
    run(collbench(RUN).arg("--json").arg(&path)).expect_code(0);
    let mut report = read_report(&path).unwrap();
    report["variant"]["via"] = "env SLURM_JWT=hunter33".into();
    std::fs::write(&path, report.to_string()).unwrap();
    let shown = run(collbench("show --format prometheus").arg(&path)).expect_code(0).stdout;
    assert!(!shown.contains("hunter") && shown.contains("SLURM_JWT="), "{shown}");
}
