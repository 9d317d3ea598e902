//! Jobs that lose a rank or are interrupted. `scripts/check faults` also times the endings.

use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use crate::support::launch::*;
use crate::support::{BINARY, Outcome, collbench, peer, run};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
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

fn pid_of(report: &Value, rank: usize) -> Pid {
    Pid::from_raw(report["ranks"][rank]["pid"].as_i64().unwrap() as i32).unwrap()
}

fn once_open(path: &Path) -> Value {
    wait_until(|| read_report(path).filter(|report| report["backends"][0].is_object()))
}

#[test]
fn the_parent_knows_the_phase_in_which_a_lone_rank_was_killed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("report.json");
    let flags = "--backend gloo --collective all_reduce --size 64 --ranks 1 --warmup 1000000000 --json";
    let job = start(collbench(&format!("{flags} {}", path.display())));
    let rank = pid_of(&once_open(&path), 0);
    // Nothing before the warm-up takes anything like this much of the processor.
    let ticks = || procfs::process::Process::new(rank.as_raw_pid()).unwrap().stat().unwrap().utime;
    let opened = ticks();
    wait_until(|| (ticks() > opened + 50).then_some(()));
    kill_process(rank, Signal::KILL).unwrap();
    job.join().unwrap().expect_code(3).expect_message("(phase warmup, gloo all_reduce");
    assert_eq!(read_report(&path).unwrap()["fault"]["phase"], "warmup");
}

/// The quick cases use up the time allowed for checkpoints, and the last case outlasts the test.
#[test]
fn quick_cases_are_saved_while_a_long_one_runs() {
    let folder = tempfile::tempdir().unwrap();
    let (path, port) = (folder.path().join("report.json"), free_port());
    let sizes: Vec<_> = (1..=300).map(|size| (4 * size).to_string()).collect();
    let flags = "--backend gloo --collective all_reduce --iters 1 --warmup 0 --timeout 1h";
    let flags = format!("{flags} --size {} --json {}", sizes.join(","), path.display());
    let logs = folder.path().join("logs");
    let jobs = [0, 1]
        .map(|rank| start(env_rank(rank, 2, port, &format!("{flags} --fb5logger {}/", logs.display()))));
    let pids = [0, 1].map(|rank| pid_of(&once_open(&path), rank));
    // Each case's log is written at once, so the logs count the cases that have finished.
    let finished = || file_names(&logs).iter().filter(|name| name.ends_with(".log")).count();
    wait_until(|| (finished() >= 150).then_some(()));
    kill_process(pids[1], Signal::STOP).unwrap();
    let saved = || read_report(&path).unwrap()["results"].as_array().unwrap().len();
    wait_until(|| (saved() == finished()).then_some(()));
    pids.into_iter().for_each(|pid| _ = kill_process(pid, Signal::KILL));
    jobs.into_iter().for_each(|job| drop(job.join().unwrap()));
}

/// Hangs up on the process group and on each rank, as a closing terminal and a logout do.
fn survive_hangup(mut nohup: Command, path: &Path) -> Outcome {
    nohup.env("REPORT", path);
    let job = start(nohup);
    let report = once_open(path);
    let mut leader = pid_of(&report, 0).as_raw_pid() as i64;
    let parent_of = |pid| status_field(pid, "PPid:").unwrap().parse::<i64>().unwrap();
    while parent_of(leader) != std::process::id() as i64 {
        leader = parent_of(leader);
    }
    kill_process_group(Pid::from_raw(leader as i32).unwrap(), Signal::HUP).unwrap();
    [0, 1].into_iter().for_each(|rank| kill_process(pid_of(&report, rank), Signal::HUP).unwrap());
    job.join().unwrap()
}

fn nohup(script: &str) -> Command {
    let mut command = Command::new("nohup");
    command.args(["sh", "-c", &format!("exec {script}"), BINARY]);
    command
}

const ONE_SECOND: &str = "--collective all_reduce --size 64 --ranks 2 --duration 1s --json $REPORT";

#[test]
fn nohup_protects_a_gate_and_its_jobs() {
    let folder = tempfile::tempdir().unwrap();
    let quick = format!("$0 {QUICK} --size 64 --json");
    let slow = format!("[ -e $REPORT ] || $0 --backend gloo {ONE_SECOND}; {quick}");
    let mut gate = nohup(&format!(
        "$0 gate --baseline-cmd \"{slow} {{json}}\" --candidate-cmd \"{quick} {{json}}\" --pairs 2"
    ));
    gate.current_dir(&folder);
    // The gate can say this only after both of its commands have run.
    let path = folder.path().join("report.json");
    survive_hangup(gate, &path).expect_code(2).expect_message("too few to reach a verdict");
    assert_eq!(read_report(&path).unwrap()["status"], "complete");
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn nohup_protects_a_job_under_mpirun() {
    for mpirun in ["/usr/bin/mpirun.openmpi", "/usr/bin/mpiexec.mpich"] {
        let folder = tempfile::tempdir().unwrap();
        let script = format!("#!/bin/bash\nexec {mpirun} \"$@\"\n");
        write_script(&folder.path().join("mpirun"), &script);
        let mut job = nohup(&format!("$0 --backend mpi {ONE_SECOND}"));
        job.env("PATH", format!("{}:/usr/bin:/bin", folder.path().display()));
        survive_hangup(job, &folder.path().join("report.json")).expect_code(0);
    }
}

/// Runs a job whose output goes to a pipe that is full from the start, and is read only after `pause`.
fn with_paused_reader(flags: &str, pause: impl FnOnce(&Value)) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    let job =
        format!("\"$0\" --backend gloo --collective all_reduce --size 64 --timeout 2s --json r.json {flags}");
    let reader = "until [ -e resume ]; do sleep 0.05; done; tr -d '\\0'";
    let script = format!("{{ head -c 65536 /dev/zero; {job} 2>&1; echo code $?; }} | {{ {reader}; }}");
    let mut command = Command::new("sh");
    command.args(["-c", &script, BINARY]).current_dir(&folder);
    let running = start(command);
    pause(&once_open(&folder.path().join("r.json")));
    std::fs::write(folder.path().join("resume"), "").unwrap();
    running.join().unwrap()
}

#[test]
fn a_reader_that_pauses_for_longer_than_the_timeout_loses_nothing() {
    let output =
        with_paused_reader("--duration 500ms --interval 100ms", |_| sleep(Duration::from_secs(4))).stdout;
    assert!(output.contains("p50_us=") && output.contains("p50") && output.ends_with("code 0\n"), "{output}");
}

#[test]
fn a_fault_during_a_pause_is_printed_after_it() {
    let outcome = with_paused_reader("--duration 1h", |report| {
        kill_process(pid_of(report, 1), Signal::KILL).unwrap();
        sleep(Duration::from_secs(5));
    });
    let output = outcome.stdout;
    assert!(output.contains("error: rank 1 on ") && output.ends_with("code 3\n"), "{output}");
}

#[test]
fn a_job_that_is_stopped_and_continued_as_a_whole_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("report.json");
    let flags = "--backend gloo --collective all_reduce --size 64,128 --duration 500ms --timeout 2s --json";
    let job = start(collbench(&format!("{flags} {}", path.display())));
    let group = rustix::process::getpgid(Some(pid_of(&once_open(&path), 0))).unwrap();
    kill_process_group(group, Signal::STOP).unwrap();
    sleep(Duration::from_secs(3));
    kill_process_group(group, Signal::CONT).unwrap();
    job.join().unwrap().expect_code(0);
    assert_eq!(read_report(&path).unwrap()["results"].as_array().unwrap().len(), 2);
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
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/check");
    run(Command::new(peer("python/bin/python")).args([script, "faults", BINARY, "--short"])).expect_code(0);
}

#[test]
fn a_run_that_outlasts_the_timeout_is_left_alone_while_it_moves() {
    run(&mut collbench("--backend gloo --collective all_reduce --ranks 3 --duration 6s --timeout 4s"))
        .expect_code(0);
}
