//! What is measured is what the user asked for, or else the run fails.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Outcome, collbench, mpi, peer, run};

const TINY: &str = "--collective all_reduce --size 8 --iters 3";
/// One task of Open MPI's, as its variables show it.
const ONE_MPI_TASK: [(&str, &str); 2] = [("OMPI_COMM_WORLD_RANK", "0"), ("OMPI_COMM_WORLD_SIZE", "1")];

/// Runs in a folder that has these files.
fn with_files(files: &[(&str, &str)], command: &mut Command) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    run(command.current_dir(&folder))
}

#[test]
fn a_job_that_was_given_gpus_does_not_pass_on_its_cpus() {
    let absent = [("CUDA_VISIBLE_DEVICES", "GPU-absent"), ("SLURM_GPUS_ON_NODE", "8")];
    for command in [TINY, "diagnose --size 4K", "replay ddp"] {
        run(collbench(command).envs(absent)).expect_code(3).expect_message("GPU");
    }
    let backend = |command: &mut Command| run(command).json()["backends"][0]["name"].take();
    assert_eq!(backend(collbench(&format!("{TINY} --format json --device cpu")).envs(absent)), "gloo");
    assert_eq!(
        backend(collbench(&format!("{TINY} --format json")).envs(absent).env("CUDA_VISIBLE_DEVICES", "")),
        "gloo"
    );
}

#[test]
fn auto_never_stands_in_for_the_launchers_mpi() {
    let command = |flags: &str| {
        let mut command = collbench(&format!("{TINY} --device cpu {flags}"));
        run(command.envs(ONE_MPI_TASK).env("COLLBENCH_MPI_LIB", "/absent/libmpi.so"))
    };
    command("").expect_code(3).expect_message("auto chose mpi");
    command("--launcher none").expect_code(0).expect_message("auto chose gloo");
}

#[test]
fn a_series_varies_only_what_its_backend_reads() {
    for (flags, message) in [
        (
            "--device cpu --vary NCCL_ALGO=Ring,Tree",
            "NCCL_ALGO, which has no effect on gloo; give --backend nccl",
        ),
        ("--device cpu --via env --vary NCCL_ALGO=Ring,Tree", "NCCL_ALGO, which has no effect on gloo"),
        ("--backend tcp --via mpirun.openmpi --via mpiexec.mpich", "give --backend mpi"),
        ("--backend tcp --vary root=0,1", "--root has no effect without a collective that has a root, so"),
        ("--vary backend=tcp,shm --vary I_MPI_FABRICS=shm,ofi", "no effect on tcp and shm"),
    ] {
        let outcome = with_files(&[], &mut collbench(&format!("{TINY} {flags}")));
        assert!(!outcome.expect_code(2).expect_message(message).stdout.contains("all_reduce"));
    }
    let mut tune =
        collbench("tune --device cpu --collective all_reduce --size 8 --vary NCCL_ALGO=Ring,Tree --out t");
    with_files(&[], &mut tune).expect_code(2).expect_message("give --backend nccl");
}

#[test]
fn a_launcher_of_another_size_than_was_asked_for_is_refused() {
    for flags in [
        &format!("{TINY} --ranks 8"),
        &format!("{TINY} --config c.toml"),
        "replay ddp --ranks 8",
        "diagnose --ranks 8",
    ] {
        let mut command = collbench(&format!("{flags} --backend tcp"));
        with_files(&[("c.toml", "ranks = 8")], command.envs(ONE_MPI_TASK))
            .expect_code(2)
            .expect_message("asks for 8 ranks, but openmpi started 1");
    }
}

#[test]
fn a_limit_passes_only_where_it_was_tested() {
    let limit = |keys: &str| format!("[[limits]]\nmax_latency_us = 1e9\n{keys}\n");
    let (any, all_reduce, sendrecv) =
        (limit(""), limit("collective = 'all_reduce'"), limit("collective = 'sendrecv'"));
    let both = all_reduce.clone() + &sendrecv;
    for (config, flags, failure) in [
        (&any, "--collective all_reduce --ranks 1", Some("nothing crossed between ranks")),
        (&any, "--collective all_reduce --group-size 1", Some("nothing crossed between ranks")),
        (&any, "--collective all_reduce --dtype float32,float8_e4m3", Some("which was skipped")),
        (&both, "--collective all_reduce,sendrecv --placement in", Some("limit 2 of the config covers no")),
        (&format!("collective = 'all_reduce'\n{both}"), "", Some("limit 2 of the config covers no")),
        (&sendrecv, "--collective all_reduce", Some("limit 1 of the config covers no")),
        (&both, "--collective all_reduce", None),
        (&both, "--collective all_reduce,sendrecv --placement both", None),
        (&(all_reduce.clone() + &limit("min_size = '1M'")), "--collective all_reduce", None),
        (&(all_reduce.clone() + &limit("backend = 'nccl'")), "--collective all_reduce", None),
    ] {
        let mut command = collbench(&format!("--backend tcp --size 8 --iters 3 --config c.toml {flags}"));
        let outcome = with_files(&[("c.toml", config)], &mut command).expect_code(failure.is_some().into());
        assert!(outcome.stdout.contains(failure.unwrap_or_default()), "{flags}: {}", outcome.stdout);
    }
}

#[test]
fn buffers_get_the_pages_that_a_program_would() {
    for flags in [TINY, "--mode compute --mm-dim 8 --iters 3"] {
        let pages = |more: &str| {
            run(&mut collbench(&format!("--backend tcp {flags} --format json {more}"))).json()["results"][0]["pages"].take()
        };
        assert_eq!([pages(""), pages("--pages huge")], ["normal", "huge"]);
    }
    let says_huge = |more: &str| {
        run(&mut collbench(&format!("--backend tcp {TINY} {more}"))).stdout.contains("huge pages")
    };
    assert_eq!([says_huge(""), says_huge("--pages huge")], [false, true]);
}

#[test]
fn a_diagnosis_names_its_backend_and_its_outcome() {
    let mut command = collbench(
        "diagnose --backend tcp --size 4K --mm-dim 16 --ranks 4 --rounds 1 --junit j.xml --format json",
    );
    let folder = tempfile::tempdir().unwrap();
    let outcome = run(command.current_dir(&folder));
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
    // The outcome itself depends on how quiet the host is.
    assert_eq!(report["diagnosis"]["outcome"], if outcome.code == Some(0) { "pass" } else { "fail" });
    assert!(outcome.stderr.contains("; 4 of 12 pairs sampled"), "{}", outcome.stderr);
    assert!(fs::read_to_string(folder.path().join("j.xml")).unwrap().contains("measured on tcp (cpu)"));
}

#[test]
fn srun_on_a_cray_runs_as_slurm() {
    let step = [
        ("SLURM_JOB_ID", "7"),
        ("SLURM_STEP_ID", "0"),
        ("SLURM_PROCID", "0"),
        ("SLURM_STEP_NUM_TASKS", "1"),
        ("PALS_APID", "7.0"),
        ("PALS_RANKID", "0"),
    ];
    let report =
        |flags: &str| run(collbench(&format!("{TINY} --device cpu --format json {flags}")).envs(step)).json();
    assert_eq!(report("")["launcher"], "slurm");
    assert_eq!(report("--ranks 2")["world_size"], 2);
}

#[test]
fn a_dry_run_lists_every_variant() {
    let listings = run(&mut collbench("replay fsdp --dry-run --vary ranks=2,8 --format json")).json();
    let sizes =
        listings.as_array().unwrap().iter().map(|each| json!([each["variant"]["ranks"], each["world_size"]]));
    assert_eq!(Vec::from_iter(sizes), [json!(["2", 2]), json!(["8", 8])]);
    let model = concat!(env!("CARGO_MANIFEST_DIR"), "/bench-configs/models/llama-405b.json");
    let listed = |flags: &str| {
        run(collbench(&format!("replay --fsdp --ranks 64 --dry-run {flags} --model")).arg(model))
    };
    let table = listed("--vary tp=1,8 --details").expect_code(0).stdout;
    let lines = listed("--tp 8 --details").expect_code(0).stdout;
    assert!(table.contains("tp=1") && lines.lines().skip(1).all(|line| table.contains(line)), "{table}");
    assert!(listed("--vary tp=1,8 --format csv").expect_code(0).stdout.contains(",tp=8"));
    listed("--vary nonsense=1,8").expect_code(2).expect_message("nonsense");
}

#[test]
fn a_dry_run_hides_no_skipped_call() {
    let call = |size: u64, dtype: &str| json!({"comms": "all_reduce", "in_msg_size": size, "out_msg_size": size, "dtype": dtype});
    let trace = json!([call(8, "Float"), call(80_000_000, "ComplexFloat")]).to_string();
    let listed = |format: &str| {
        with_files(
            &[("0.json", &trace)],
            &mut collbench(&format!("replay 0.json --dry-run --format {format}")),
        )
        .expect_code(0)
    };
    assert!(!listed("table").stdout.contains("100%"));
    listed("csv").expect_message("Skipped all_reduce").expect_message("1 of the trace's 2 calls");
}

fn with_torch(arguments: &str) -> Command {
    let mut command = collbench(arguments);
    command.env("COLLBENCH_PYTHON", peer("python/bin/python")).env("PYTHONDONTWRITEBYTECODE", "1");
    command
}

#[test]
#[ignore = "needs PyTorch"]
fn a_plugin_cannot_skip_pipelined_calls() {
    let plugin = "import itertools, torch.distributed as dist\ncalls = itertools.count()\n\
        def broadcast(tensor, src):\n    if next(calls) != 20:\n        dist.broadcast(tensor, src)\n";
    let mut command =
        with_torch("--backend python:p.py --collective broadcast --size 4K --iters 40 --timing pipelined");
    with_files(&[("p.py", plugin)], &mut command)
        .expect_code(4)
        .expect_message("did nothing in a timed call");
}

#[test]
#[ignore = "needs PyTorch"]
fn a_plugins_digest_covers_the_modules_that_it_imports() {
    let plugin = "def all_reduce(tensor):\n    from kernels import fast\n    fast.run(tensor)\n";
    let folder = tempfile::tempdir().unwrap();
    let mut backends = Vec::new();
    for (version, comment) in [("a", ""), ("b", ""), ("c", "# changed")] {
        let home = folder.path().join(version);
        fs::create_dir_all(home.join("kernels")).unwrap();
        fs::write(home.join("p.py"), plugin).unwrap();
        fs::write(home.join("unused.py"), version).unwrap();
        fs::write(
            home.join("kernels/fast.py"),
            format!("from torch.distributed import all_reduce as run\n{comment}"),
        )
        .unwrap();
        backends.push(format!("python:{version}/p.py"));
    }
    let flags = format!("{TINY} --ranks 1 --format json --backend {}", backends.join(","));
    let report = run(with_torch(&flags).current_dir(&folder)).json();
    let [a, b, c] = [0, 1, 2].map(|index| mpi::text(&report["results"][index]["implementation"]));
    assert!(a == b && a != c && a.contains("kernels/fast.py"), "{a}\n{b}\n{c}");
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
#[cfg(not(feature = "linked-mpi"))]
fn each_launchers_mpi_is_measured_with_no_backend_named() {
    let folder = tempfile::tempdir().unwrap();
    let flags = "--config dlrm --size 4K --iters 3 --mm-dim 8 --fb5logger logs/ --json runs/ --device cpu --format json";
    for (launcher, library) in [("mpirun.openmpi", "Open MPI"), ("mpiexec.mpich", "MPICH")] {
        let report = mpi::validated(mpi::under(launcher, 2, flags).current_dir(&folder));
        assert!(mpi::text(&report["results"][0]["implementation"]).starts_with(library), "{report}");
    }
    let compared = run(collbench("compare runs/").current_dir(&folder)).expect_code(0).stdout;
    assert!(compared.contains("Open MPI") && compared.contains("MPICH"), "{compared}");
}
