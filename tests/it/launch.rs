//! Forming a job, and saving what it measures.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use crate::support::launch::*;
use crate::support::{BINARY, Outcome, collbench, peer, run};

fn printing_json() -> String {
    format!("{QUICK} --format json")
}

fn first_report(mut outcomes: Vec<Outcome>) -> serde_json::Value {
    outcomes.drain(1..).for_each(|other| assert_eq!(other.expect_code(0).stdout, ""));
    outcomes.remove(0).json()
}

#[test]
fn two_jobs_started_together_never_meet() {
    let outcomes = together([2, 3].map(|ranks| collbench(&format!("{} --ranks {ranks}", printing_json()))));
    let reports: Vec<_> = outcomes.into_iter().map(Outcome::json).collect();
    expect_complete(&reports[0], "none", 2);
    expect_complete(&reports[1], "none", 3);
    assert_ne!(reports[0]["launch_id"], reports[1]["launch_id"]);
    assert!(reports[0]["startup_ms"]["rendezvous"].as_f64().unwrap() > 0.0);
}

#[test]
fn ranks_get_their_own_cpus_unless_told_otherwise() {
    let shares_cpus = |flags: &str| {
        let report = run(&mut collbench(&format!("{} --ranks 2 {flags}", printing_json()))).json();
        report["ranks"][0]["cpu_affinity"] == report["ranks"][1]["cpu_affinity"]
    };
    assert_eq!(shares_cpus(""), rustix::thread::sched_getaffinity(None).unwrap().count() < 2);
    assert!(shares_cpus("--no-pin"));
}

#[test]
fn hosts_join_through_flags_alone() {
    let flags = format!(
        "{} --nodes 2 --ranks 2 --master-ip localhost --master-port {}",
        printing_json(),
        free_port()
    );
    let outcomes = together([0, 1].map(|node| collbench(&format!("{flags} --node-rank {node}"))));
    expect_complete(&first_report(outcomes), "none", 4);
}

#[test]
fn a_port_that_something_else_holds_is_avoided_and_sent_nothing() {
    let squatter = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = squatter.local_addr().unwrap().port();
    let outcomes = together([0, 1].map(|rank| env_rank(rank, 2, port, &printing_json())));
    expect_complete(&first_report(outcomes), "env", 2);
    assert_eq!(squatter.accept().unwrap().0.read(&mut [0]).unwrap(), 0);
}

#[test]
fn strangers_do_no_harm() {
    let port = free_port();
    let hub = start(env_rank(0, 2, port, &printing_json()));
    let connect = || wait_until(|| TcpStream::connect(("127.0.0.1", port)).ok());
    let mut strangers: Vec<_> = (0..100).map(|_| connect()).collect();
    for garbage in
        [&b"GET / HTTP/1.1\r\n\r\n"[..], &[0xff, 0xff, 0xff, 0x7f, 0], &[2, 0, 0, 0, 1, b'{', b'}']]
    {
        strangers.push(connect());
        strangers.last().unwrap().write_all(garbage).unwrap();
    }
    run(&mut env_rank(1, 3, port, QUICK))
        .expect_code(2)
        .expect_message("its world size is 3, and rank 0's is 2");
    let mut other_job = env_rank(1, 2, port, &format!("{QUICK} --timeout 300ms"));
    run(other_job.env("COLLBENCH_JOB_ID", "other")).expect_code(3).expect_message("rank 0 did not answer");
    run(&mut env_rank(1, 2, port, &printing_json())).expect_code(0);
    expect_complete(&hub.join().unwrap().json(), "env", 2);
}

#[test]
fn different_flags_are_refused_on_every_rank() {
    let port = free_port();
    for outcome in
        together([0, 1].map(|rank| env_rank(rank, 2, port, &format!("--backend gloo --iters 1{rank}"))))
    {
        outcome.expect_code(2).expect_message("iters is 10 on rank 0").expect_message("but 11 on rank 1");
    }
}

#[test]
fn the_same_rank_twice_is_refused() {
    let port = free_port();
    let twins = [1, 1].map(|rank| start(env_rank(rank, 3, port, QUICK)));
    let hub = run(&mut env_rank(0, 3, port, QUICK));
    for outcome in twins.map(|twin| twin.join().unwrap()).into_iter().chain([hub]) {
        outcome.expect_code(2).expect_message("rank 1 was started twice");
    }
}

#[test]
fn tuning_variables_are_recorded_and_compared_but_secrets_are_not() {
    let port = free_port();
    let report = first_report(together(["Ring", "Tree"].into_iter().enumerate().map(|(rank, algorithm)| {
        let mut command = env_rank(rank, 2, port, &printing_json());
        command.envs([("NCCL_ALGO", algorithm), ("NCCL_AUTH_TOKEN", "hunter2"), ("DATABASE", "hunter2")]);
        command.envs(["NCCL_API_KEY", "NCCL_APIKEY", "UCX_PASSWORD"].map(|name| (name, "hunter2")));
        command.envs([("NCCL_IB_PKEY", algorithm), ("UCX_CACHE_BYPASS", "y")]);
        command
    })));
    assert_eq!(report["environment"]["NCCL_ALGO"], "Ring");
    assert_eq!(report["environment"]["UCX_CACHE_BYPASS"], "y");
    assert!(report["warnings"].to_string().contains("NCCL_IB_PKEY differs between ranks"));
    assert!(report["warnings"].to_string().contains("NCCL_ALGO differs between ranks: Ring on rank 0, Tree"));
    assert!(!report.to_string().contains("hunter2"));
}

#[test]
fn repeats_and_cases_each_get_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let flags = format!("{QUICK} --size 64,128 --repeat 2 --json out/ --fb5logger out/");
    run(collbench(&flags).current_dir(&folder)).expect_code(0);
    let names = file_names(&folder.path().join("out"));
    let count = |suffix| names.iter().filter(|name| name.ends_with(suffix)).count();
    assert_eq!((count(".json"), count(".log"), names.len()), (2, 4, 6), "{names:?}");
}

#[test]
fn unusable_outputs_are_refused_before_anything_is_measured() {
    let folder = tempfile::tempdir().unwrap();
    for (flags, code, message) in [
        ("--json missing/report.json", 3, "cannot write missing/report.json"),
        ("--json /dev/full", 3, "No space left"),
        ("--fb5logger /dev/null/logs/", 3, "cannot write /dev/null/logs/"),
        ("--size 64,128 --fb5logger one.log", 2, "give --fb5logger a folder"),
        ("--repeat 2 --json one.json", 2, "give --json a folder"),
        ("--json same --fb5logger same", 2, "would overwrite a file of --json"),
    ] {
        let outcome = run(collbench(&format!("{QUICK} {flags}")).current_dir(&folder));
        assert_eq!(outcome.expect_code(code).expect_message(message).stdout, "");
    }
    assert_eq!(file_names(folder.path()), [""; 0]);
    let port = free_port();
    for outcome in together([0, 1].map(|rank| env_rank(rank, 2, port, &format!("{QUICK} --json /dev/full"))))
    {
        outcome.expect_code(3).expect_message("cannot write /dev/full");
    }
    run(&mut env_rank(0, 2, port, "--repeat 2 --json runs/")).expect_code(2).expect_message("fresh launches");
}

#[test]
fn links_and_streams_are_written_through() {
    let folder = tempfile::tempdir().unwrap();
    let link = folder.path().join("latest.json");
    std::os::unix::fs::symlink("real.json", &link).unwrap();
    run(collbench(QUICK).arg("--json").arg(&link)).expect_code(0);
    assert!(link.is_symlink());
    expect_complete(&read_report(&folder.path().join("real.json")).unwrap(), "none", 2);
    let stdout = run(&mut collbench(&format!("{QUICK} --json /dev/stdout"))).expect_code(0).stdout;
    assert_eq!(stdout.matches("collbench-report").count(), 1);
    assert!(stdout.contains("p50"), "{stdout}");
}

fn in_shell(script: &str) -> Outcome {
    run(Command::new("sh").arg("-c").arg(script).arg(BINARY))
}

#[test]
fn a_named_pipe_gets_the_report_or_fails_without_a_reader() {
    let folder = tempfile::tempdir().unwrap();
    let start = format!("cd '{}'; [ -p pipe ] || mkfifo pipe;", folder.path().display());
    let unread = in_shell(&format!("{start} \"$0\" {QUICK} --json pipe"));
    assert!(unread.expect_code(3).expect_message("nothing reads from it").stdout.contains("p50"));
    let read = in_shell(&format!("{start} \"$0\" {QUICK} --json pipe >/dev/null & cat pipe; wait $!"));
    expect_complete(&read.json(), "none", 2);
}

#[test]
fn a_full_standard_output_fails_the_run_but_not_the_report() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("report.json");
    let outcome = in_shell(&format!("\"$0\" {QUICK} --json '{}' >/dev/full", path.display()));
    outcome.expect_code(3).expect_message("cannot write to standard output");
    expect_complete(&read_report(&path).unwrap(), "none", 2);
}

#[test]
fn a_config_that_only_the_parent_could_read_is_refused() {
    let outcome = in_shell("echo 'iters = 7' | \"$0\" --collective all_reduce --config /dev/stdin");
    outcome.expect_code(2).expect_message("must be a regular file");
}

#[test]
fn the_open_file_limit_is_raised_or_named() {
    in_shell(&format!("ulimit -Sn 16; \"$0\" {QUICK} --ranks 8")).expect_code(0);
    let rank_0 = "RANK=0 WORLD_SIZE=1024 MASTER_ADDR=localhost";
    in_shell(&format!("ulimit -n 100; {rank_0} \"$0\" {QUICK}")).expect_code(3).expect_message("ulimit -n");
}

#[test]
#[ignore = "needs Open MPI, MPICH and Intel MPI"]
fn simultaneous_mpirun_jobs_need_no_address() {
    let launchers = [
        ("mpirun.openmpi".into(), "openmpi"),
        ("mpiexec.mpich".into(), "hydra"),
        (peer("intel-mpi/bin/mpiexec.hydra"), "hydra"),
    ];
    for (program, name) in launchers {
        // Open MPI 4's own start-up races for a shared session folder.
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let jobs = together(folders.iter().map(|folder| {
            let mut command = Command::new(&program);
            command.args(["-n", "2", BINARY]).args(printing_json().split(' ')).env("TMPDIR", folder.path());
            command
        }));
        jobs.into_iter().for_each(|job| expect_complete(&job.json(), name, 2));
    }
}

#[test]
#[ignore = "needs MPICH and Open MPI 5"]
fn launchers_that_give_no_size_are_refused() {
    for (program, option, remedy) in [
        ("mpiexec.mpich".into(), "-pmi-port", "leave out -pmi-port"),
        (peer("openmpi5/bin/prterun"), "--allow-run-as-root", "--personality ompi"),
    ] {
        let outcome = run(Command::new(program).args([option, "-n", "2", BINARY]).args(QUICK.split(' ')));
        assert!(!outcome.expect_code(2).expect_message(remedy).stdout.contains("all_reduce"));
    }
}

#[test]
fn each_task_starts_ranks_only_when_told_to() {
    let report = |flags: &str| {
        let port = free_port();
        first_report(together(
            [0, 1].map(|task| env_rank(task, 2, port, &format!("{} {flags}", printing_json()))),
        ))
    };
    expect_complete(&report("--ranks-per-task 2"), "env", 4);
    expect_complete(&report("--ranks 2 --local_rank=0"), "env", 2);
}

#[test]
#[ignore = "needs Open MPI"]
fn the_mpi_backend_starts_itself_through_mpirun() {
    let mut command = collbench("--backend mpi --collective all_reduce --iters 3 --ranks 3 --format json");
    command.env_remove("OMPI_ALLOW_RUN_AS_ROOT").env_remove("OMPI_MCA_rmaps_base_oversubscribe");
    expect_complete(&run(&mut command).json(), "none", 3);
    run(command.env("PATH", "")).expect_code(3).expect_message("no mpirun is on PATH");
}

#[test]
#[ignore = "needs PyTorch"]
fn torchrun_keeps_its_port() {
    let mut command = Command::new(peer("python/bin/python"));
    command.args([
        "-m",
        "torch.distributed.run",
        "--no-python",
        "--nproc-per-node=3",
        "--master-addr=127.0.0.1",
    ]);
    command.arg(format!("--master-port={}", free_port())).arg(BINARY).args(printing_json().split(' '));
    expect_complete(&run(&mut command).json(), "torchrun", 3);
}
