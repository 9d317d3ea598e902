//! `explain` on a job's traces, flight records and log.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Outcome, collbench, peer, run};

fn write(folder: &Path, name: &str, text: impl ToString) {
    let path = folder.join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, text.to_string()).unwrap();
}

fn on(command: &str, path: impl AsRef<Path>) -> Outcome {
    run(collbench(command).arg(path.as_ref()))
}

/// Each finding's kind and ranks.
fn found(path: impl AsRef<Path>, code: i32) -> Value {
    let answer = on("explain --format json", path).expect_code(code);
    let answer: Value = serde_json::from_str(&answer.stdout).unwrap();
    answer["findings"].as_array().unwrap().iter().map(|each| json!([each["kind"], each["ranks"]])).collect()
}

/// One step on one of four GPUs: 10 ms of computation, or 40 on the late rank, and then 2 ms of transfer.
fn trace(rank: usize, late: Option<usize>, step: usize) -> Value {
    let [own, latest] =
        [late == Some(rank), late.is_some()].map(|is_late| if is_late { 40_000 } else { 10_000 });
    let call =
        json!({"Collective name": "allreduce", "In msg nelems": 250_000, "dtype": "Float", "Group size": 4});
    let events = json!([
        {"cat": "user_annotation", "name": format!("ProfilerStep#{step}"), "ts": 0, "dur": latest + 2000},
        {"cat": "kernel", "name": "gemm", "tid": 7, "ts": 0, "dur": own},
        {"cat": "kernel", "name": "ncclDevKernel_AllReduce", "tid": 9, "ts": own, "dur": latest + 2000 - own, "args": call},
    ]);
    json!({"distributedInfo": {"rank": rank, "world_size": 4}, "traceEvents": events})
}

/// The first call has finished, and any more have not.
fn record(calls: &[&str]) -> Value {
    let entry = |(number, name): (u64, &&str)| {
        json!({
            "process_group": ["0", "default_pg"], "collective_seq_id": number, "profiling_name": format!("nccl:{name}"),
            "input_sizes": [[8]], "input_dtypes": ["Float"], "retired": number == 1,
            "state": if number == 1 { "completed" } else { "started" },
        })
    };
    let config = json!({"0": {"desc": "default_pg", "ranks": "[0, 1, 2, 3]"}});
    json!({"pg_config": config, "entries": Vec::from_iter((1..).zip(calls).map(entry))})
}

#[test]
fn a_late_rank_opens_the_answer_of_explain_and_of_replay() {
    let folder = tempfile::tempdir().unwrap();
    (0..4).for_each(|rank| write(folder.path(), &format!("rank{rank}.json"), trace(rank, Some(1), 5)));
    let verdict =
        "rank 1 is 30.0 ms late in each step, in computation (mostly gemm); the network is not the cause.";
    let text = on("explain", folder.path()).expect_code(1).stdout;
    assert!(text.starts_with(&format!("FAIL: {verdict}")) && text.contains("save about 30.0 ms"), "{text}");
    for flags in ["--dry-run", "--backend gloo --iters 1 --warmup 0"] {
        let text = on(&format!("replay {flags}"), folder.path()).expect_code(0).stdout;
        assert!(text.contains(verdict) && !text.contains("a faster network could save"), "{text}");
    }
}

#[test]
fn folders_of_hosts_are_one_job_and_those_of_runs_are_several() {
    let folder = tempfile::tempdir().unwrap();
    for rank in 0..4 {
        write(folder.path(), &format!("monday/host{}/{rank}.json", rank / 2), trace(rank, None, 5));
        // The profiler's schedule was repeated here.
        write(folder.path(), &format!("tuesday/rank{rank}.a.json"), trace(rank, None, 5));
        write(folder.path(), &format!("tuesday/rank{rank}.b.json"), trace(rank, Some(3), 15));
    }
    assert_eq!(found(folder.path().join("monday"), 0), json!([]));
    assert_eq!(found(folder.path(), 1), json!([["late_rank", [3]]]));
    on("explain", folder.path()).expect_code(1).stdout.find("of 3 jobs, the worst is").unwrap();
}

#[test]
fn a_trace_that_is_cut_or_empty_is_not_passed_over_in_silence() {
    let folder = tempfile::tempdir().unwrap();
    (0..4).for_each(|rank| write(folder.path(), &format!("rank{rank}.json"), trace(rank, Some(3), 5)));
    for (text, cause) in [(&trace(3, Some(3), 5).to_string()[..200], "cut short"), ("", "it is empty")] {
        write(folder.path(), "rank3.json", text);
        let text = on("explain", folder.path()).expect_code(0).stdout;
        assert!(
            text.starts_with("WARNING") && text.contains(cause) && text.contains("only 3 of 4 ranks"),
            "{text}"
        );
    }
}

#[test]
fn a_hang_names_its_culprit_in_explain_and_in_replay() {
    let folder = tempfile::tempdir().unwrap();
    let waiting = record(&["broadcast", "all_reduce"]);
    (0..4).for_each(|rank| write(folder.path(), &format!("trace_{rank}"), &waiting));
    write(folder.path(), "trace_2", record(&["broadcast"]));
    assert_eq!(found(folder.path(), 1), json!([["absent_rank", [2]]]));
    let text = on("replay --dry-run", folder.path()).expect_code(0).stdout;
    assert!(
        text.contains("rank 2 never entered all_reduce 2") && text.contains("rank 2 of its group did not"),
        "{text}"
    );

    write(folder.path(), "trace_2", record(&["broadcast", "broadcast"]));
    assert_eq!(found(folder.path(), 1), json!([["mismatched_call", [2]]]));
    on("replay --dry-run", folder.path())
        .expect_code(2)
        .expect_message("hung, so it cannot be replayed: rank 2");

    write(folder.path(), "trace_2", "");
    assert_eq!(found(folder.path(), 1), json!([["absent_rank", [2]], ["not_checked", null]]));
}

#[test]
fn the_logs_of_a_jobs_processes_give_its_path() {
    let folder = tempfile::tempdir().unwrap();
    for (rank, host) in ["ash", "elm"].into_iter().enumerate() {
        let lines = [
            "NET/Socket : Using [0]eth0:10.0.0.1<0>".to_owned(),
            format!("comm 0x1 rank {rank} nRanks 2 nNodes 2 localRanks 1 localRank 0"),
            "Channel 00/0 : 0[0] -> 1[0] [send] via NET/Socket/0".to_owned(),
        ];
        write(
            folder.path(),
            &format!("nccl.{host}.log"),
            lines.map(|line| format!("{host}:7:9 [0] NCCL INFO {line}\n")).concat(),
        );
    }
    let text = on("explain", folder.path()).stdout;
    assert!(
        text.contains("the job of 2 ranks") && text.contains("Path: TCP") && text.contains("eth0"),
        "{text}"
    );
}

#[test]
fn a_job_that_died_with_no_timeout_fails_with_its_first_cause() {
    let channel = "ash:7:9 [0] NCCL INFO Channel 00/0 : 3[0] -> 0[0] [receive] via NET/IB/0/GDRDMA\n";
    let survived = "ash:7:9 [0] init.cc:1 NCCL WARN Something that jobs survive\n";
    let echo = "[rank0]: torch.distributed.DistBackendError: NCCL error, remote process exited\n";
    let launcher = "E0101 00:00:01.0 7 api.py:9] failed (exitcode: 1) local_rank: 0 (pid: 8)\n";
    for (ending, code, words) in [
        (String::new(), 0, "OK: the job has no timeout or crash"),
        (echo.to_owned(), 1, "rank 0: torch.distributed.DistBackendError"),
        (
            format!("{echo}[rank2]: ValueError: no such shard\n{launcher}"),
            1,
            "rank 2: ValueError: no such shard",
        ),
        ("srun: error: elm: task 3: Out Of Memory\n".to_owned(), 1, "FAIL: the job died"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        write(folder.path(), "job.log", format!("{channel}{survived}{ending}"));
        let said = on("explain", folder.path());
        assert!(said.code == Some(code) && said.stdout.contains(words), "{ending}: {}", said.stdout);
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn real_jobs_with_a_slow_loader_a_dead_rank_or_a_skipped_call_name_that_rank() {
    let folder = tempfile::tempdir().unwrap();
    let jobs = Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/checks/peers/torch_faults.py");
    let runs = [
        ("ddp-loader-2-0", "late_rank", 2),
        ("pp-dead-1-0", "absent_rank", 1),
        ("fsdp-skip-3-0", "mismatched_call", 3),
    ];
    run(Command::new(peer("python/bin/python")).arg(jobs).arg(folder.path()).args(runs.map(|run| run.0)))
        .expect_code(0);
    for (name, kind, rank) in runs {
        assert_eq!(found(folder.path().join(name), 1)[0], json!([kind, [rank]]), "{name}");
    }
}
