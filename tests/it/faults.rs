//! Jobs that lose a rank or are interrupted. `scripts/fault-check` also times the endings.

use std::process::Command;

use crate::support::launch::*;
use crate::support::{BINARY, Outcome, collbench, peer, run};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

fn status_field(pid: i64, name: &str) -> Option<String> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()))
}

/// Signals one of three ranks, or their parent, once two cases have finished.
fn disturb(victim: Option<usize>, signal: Signal, timeout: &str) -> (Outcome, Value) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("report.json");
    let flags = "--backend gloo --collective all_reduce --ranks 3 -b 64 -e 1M --duration 500ms --json";
    let mut command = collbench(flags);
    command.arg(&path).args(["--timeout", timeout]);
    let job = start(command);
    let checkpoint = wait_until(|| read_report(&path).filter(|report| report["results"][1].is_object()));
    let pids = [0, 1, 2].map(|rank| checkpoint["ranks"][rank]["pid"].as_i64().unwrap());
    let parent = || status_field(pids[0], "PPid:").unwrap().parse().unwrap();
    kill_process(Pid::from_raw(victim.map_or_else(parent, |rank| pids[rank] as i32)).unwrap(), signal)
        .unwrap();
    let outcome = job.join().unwrap();
    let is_gone = |&pid: &i64| status_field(pid, "State:").is_none_or(|state| state.starts_with('Z'));
    wait_until(|| pids.iter().all(is_gone).then_some(()));
    assert_eq!(file_names(folder.path()), ["report.json"]);
    let report = read_report(&path).unwrap();
    let finished = checkpoint["results"].as_array().unwrap();
    assert!(report["results"].as_array().unwrap().starts_with(finished));
    (outcome, report)
}

fn expect_blame(rank: usize, signal: Signal, timeout: &str, message: &str) {
    let (outcome, report) = disturb(Some(rank), signal, timeout);
    let outcome = outcome.expect_code(3).expect_message(&format!("rank {rank} on ")).expect_message(message);
    assert_eq!(outcome.stderr.matches("error:").count(), 1, "{}", outcome.stderr);
    assert!(outcome.stdout.contains("all_reduce"), "finished cases are printed");
    assert_eq!(report["status"], "failed");
    assert_eq!(report["fault"]["rank"], rank);
    assert_eq!(report["fault"]["host"], report["ranks"][rank]["host"]);
}

#[test]
fn a_killed_rank_is_named_without_waiting_for_the_timeout() {
    expect_blame(2, Signal::KILL, "1h", "SIGKILL");
    expect_blame(0, Signal::KILL, "1h", "SIGKILL");
}

#[test]
fn a_frozen_rank_is_named() {
    expect_blame(1, Signal::STOP, "4s", "frozen");
}

#[test]
fn a_frozen_rank_0_is_named_by_the_parent() {
    expect_blame(0, Signal::STOP, "4s", "frozen");
}

#[test]
fn a_signal_to_the_parent_or_a_rank_interrupts_the_job() {
    for (victim, signal, code) in [(None, Signal::INT, 130), (Some(1), Signal::TERM, 143)] {
        let (outcome, report) = disturb(victim, signal, "1h");
        outcome.expect_code(code).expect_message("interrupted by SIG");
        assert_eq!((&report["status"], &report["fault"]["rank"]), (&"interrupted".into(), &Value::Null));
    }
}

#[test]
fn ranks_do_not_outlive_a_killed_parent() {
    assert_eq!(disturb(None, Signal::KILL, "1h").1["status"], "interrupted");
}

#[test]
fn a_rank_that_never_starts_is_named() {
    let alone =
        |rank| run(&mut env_rank(rank, 2, free_port(), &format!("{QUICK} --timeout 200ms --format json")));
    alone(1).expect_code(3).expect_message("rank 0 did not answer");
    let outcome = alone(0).expect_code(3).expect_message("rank 1 of 2 did not join");
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert_eq!((&report["fault"]["rank"], &report["fault"]["phase"]), (&1.into(), &"rendezvous".into()));
}

#[test]
fn an_error_on_every_rank_is_printed_once_and_blames_none() {
    let outcome = run(&mut collbench("--backend gloo --ranks 3 --size 100000G --format json")).expect_code(3);
    assert_eq!(outcome.stderr.matches("error:").count(), 1, "{}", outcome.stderr);
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert_eq!((&report["status"], &report["fault"]["rank"]), (&"failed".into(), &Value::Null));
}

#[test]
#[ignore = "needs root, Open MPI, UCC and PyTorch"]
fn the_short_fault_check_passes() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/fault-check");
    run(Command::new(peer("python/bin/python")).args([script, BINARY, "--short"])).expect_code(0);
}

#[test]
fn a_run_that_outlasts_the_timeout_is_left_alone_while_it_moves() {
    run(&mut collbench("--backend gloo --collective all_reduce --ranks 3 --duration 6s --timeout 4s"))
        .expect_code(0);
}
