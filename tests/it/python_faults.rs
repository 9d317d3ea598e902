//! A worker that is missing, raises, crashes or hangs ends the run with its cause, and leaves nothing.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::support::{Outcome, collbench, peer, run};
use serde_json::Value;

fn is_running(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

fn misbehaving<'a>(command: &'a mut Command, rank: usize, fault: &str, pids: &Path) -> &'a mut Command {
    command
        .env("COLLBENCH_PYTHON", peer("python/bin/python"))
        .env("PYTHONPATH", Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/python"))
        .env("WORKER_RANK", rank.to_string())
        .env("WORKER_FAULT", fault)
        .env("WORKER_PIDS", pids)
}

/// Runs until the worker of `rank` suffers `fault`, and checks that the rank is blamed for `cause`.
#[track_caller]
fn expect_fault(backend: &str, rank: usize, fault: &str, cause: &str) {
    let (pids, output) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let path = output.path().join("report.json");
    let timeout = if matches!(fault, "freeze" | "hang") { "8s" } else { "60s" };
    let mut command = collbench(&format!(
        "--backend {backend} --collective all_reduce --ranks 2 --timeout {timeout} --json"
    ));
    run(misbehaving(command.arg(&path), rank, fault, pids.path())).expect_code(3).expect_message(cause);

    let report: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert_eq!(report["status"], "failed");
    assert_eq!(report["fault"]["rank"], rank, "{}", report["fault"]);
    assert!(report["fault"]["cause"].as_str().unwrap().contains(cause), "{}", report["fault"]);

    let names = std::fs::read_dir(pids.path()).unwrap();
    let workers: Vec<_> = names.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    assert_eq!(workers.len(), 2);
    let deadline = Instant::now() + Duration::from_secs(20);
    while workers.iter().any(|pid| is_running(pid)) {
        assert!(Instant::now() < deadline, "one of {workers:?} outlived its rank");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_missing_interpreter_says_what_to_install() {
    for (backend, remedy) in [("torch-gloo", "pip install torch"), ("xla", "pip install jax")] {
        let mut command = collbench(&format!("--backend {backend} --size 1K"));
        let outcome = run(command.env("COLLBENCH_PYTHON", "/no/such/python")).expect_code(3);
        outcome.expect_message("/no/such/python cannot be started").expect_message(remedy);
    }
}

#[test]
fn a_program_that_is_not_python_is_named() {
    let outcome = run(collbench("--backend xla --size 1K").env("COLLBENCH_PYTHON", "false")).expect_code(3);
    outcome.expect_message("died (exit status: 1) while starting").expect_message("COLLBENCH_PYTHON");
}

#[test]
#[ignore = "needs Python"]
fn a_missing_module_says_what_to_install() {
    let empty = tempfile::tempdir().unwrap();
    run(Command::new(peer("python/bin/python")).args(["-m", "venv", "--without-pip"]).arg(empty.path()))
        .expect_code(0);
    // A file in the working folder must not be taken for the framework.
    std::fs::write(empty.path().join("torch.py"), "").unwrap();
    for (backend, module) in [("torch-gloo", "torch"), ("xla", "jax")] {
        let mut command = collbench(&format!("--backend {backend} --size 1K"));
        command.current_dir(empty.path()).env("COLLBENCH_PYTHON", empty.path().join("bin/python"));
        let outcome = run(&mut command).expect_code(3).expect_message(&format!("no module named {module}"));
        outcome.expect_message(&format!("pip install {module}"));
    }
}

/// Runs collbench with a module that Python finds before any other of that name.
fn with_module(name: &str, source: &str, arguments: &str) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(format!("{name}.py")), source).unwrap();
    run(collbench(arguments)
        .env("COLLBENCH_PYTHON", peer("python/bin/python"))
        .env("PYTHONPATH", folder.path()))
}

#[test]
#[ignore = "needs Python"]
fn an_old_python_or_framework_is_named_without_a_traceback() {
    for (module, double, backend, cause) in [
        ("sitecustomize", "import sys; sys.version_info = (3, 8)", "xla", "older than Python 3.10"),
        ("torch", "__version__ = '1.13.1+cu117'", "torch-gloo", "PyTorch 1.13.1+cu117 is too old"),
        ("jax", "__version__ = '0.4.30'", "xla", "supports 0.6.2 and later"),
    ] {
        let outcome = with_module(module, double, &format!("doctor --backend {backend}"));
        assert!(!outcome.expect_code(3).expect_message(cause).stderr.contains("Traceback"));
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn doctor_is_not_content_with_a_framework_that_only_loads() {
    let double = "import torch.distributed as dist; dist.all_reduce = lambda tensor, **_: tensor.zero_()";
    let outcome = with_module("sitecustomize", double, "doctor --backend torch-gloo").expect_code(3);
    outcome.expect_message("but a one-rank all_reduce failed").expect_message("wrong data");
}

#[test]
#[ignore = "needs PyTorch and JAX without CUDA"]
fn the_cuda_forms_are_refused_by_cpu_builds() {
    for (backend, cause) in [("torch-nccl", "built without nccl"), ("xla", "jax[cuda13]")] {
        let mut command = collbench(&format!("--backend {backend} --device cuda --ranks 1 --size 1K"));
        run(command.env("COLLBENCH_PYTHON", peer("python/bin/python"))).expect_code(3).expect_message(cause);
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn an_exception_is_the_cause() {
    expect_fault("torch-gloo", 1, "raise", "RuntimeError: the card caught fire");
}

#[test]
#[ignore = "needs PyTorch and JAX"]
fn a_crashed_worker_is_blamed_rather_than_its_peer() {
    expect_fault("torch-gloo", 1, "crash", "SIGKILL");
    // JAX ends the other workers when it loses rank 0's.
    expect_fault("xla", 0, "crash", "SIGKILL");
}

#[test]
#[ignore = "needs PyTorch"]
fn a_worker_killed_while_it_loads_leaves_no_shared_memory() {
    let pids = tempfile::tempdir().unwrap();
    let mut command = collbench("--backend torch-gloo --ranks 1 --size 1K");
    run(misbehaving(&mut command, 0, "crash_loading", pids.path())).expect_code(3).expect_message("SIGKILL");
    let pid = pids.path().read_dir().unwrap().next().unwrap().unwrap().file_name().into_string().unwrap();
    let is_its_file = |name: &str| name.starts_with(&format!("__KMP_REGISTERED_LIB_{pid}_"));
    let deadline = Instant::now() + Duration::from_secs(20);
    let names = || Path::new("/dev/shm").read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    while names().any(|name| is_its_file(&name.to_string_lossy())) {
        assert!(Instant::now() < deadline, "OpenMP's file outlived worker {pid}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
#[ignore = "needs JAX"]
fn a_frozen_worker_is_blamed() {
    expect_fault("xla", 1, "freeze", "is frozen");
}

#[test]
#[ignore = "needs PyTorch"]
fn a_worker_that_never_enters_the_collective_is_blamed() {
    expect_fault("torch-gloo", 1, "hang", "is stuck");
}

#[test]
#[ignore = "needs JAX"]
fn a_worker_dies_with_a_killed_rank() {
    expect_fault("xla", 1, "kill_rank", "died");
}

#[test]
#[ignore = "needs PyTorch"]
fn one_iteration_may_outlast_the_timeout_while_it_moves() {
    let pids = tempfile::tempdir().unwrap();
    let mut command = collbench(
        "--backend torch-gloo --ranks 1 --mode compute --mm-dim 8 --num-compute 100 --iters 1 --warmup 0 \
         --timeout 3s --format json",
    );
    let report = run(misbehaving(&mut command, 0, "slow_matmuls", pids.path())).json();
    let iteration_us = report["results"][0]["latency_us"]["p50"].as_f64().unwrap();
    assert!(iteration_us >= 5e6, "the iteration took only {iteration_us} us");
}
