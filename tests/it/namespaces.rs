//! Jobs on several hosts, which are network namespaces from `scripts/peers/test-hosts`.

mod path;

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::support::launch::*;
use crate::support::{BINARY, Outcome, peer, run};
use serde_json::Value;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/peers/test-hosts");

const NO_HOME: &str = "/nonexistent";

#[derive(Clone, Copy, Debug)]
enum Mpirun {
    OpenMpi4,
    OpenMpi5,
    Mpich,
}
use Mpirun::*;

/// Four hosts. One set exists at a time, so that other tests' ranks do not starve the limited link.
struct Hosts {
    name: String,
    /// For every command that runs on them.
    variables: Vec<(&'static str, String)>,
    _turn: MutexGuard<'static, ()>,
}

impl Hosts {
    fn new(rate: Option<&str>) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let hosts = Self { name: format!("test{}", std::process::id()), variables: Vec::new(), _turn };
        run(Command::new(SCRIPT).args(["up", &hosts.name, "4"]).args(rate)).expect_code(0);
        hosts
    }

    fn list(&self, hosts: &[usize]) -> String {
        hosts.iter().map(|host| format!("{}-{host}", self.name)).collect::<Vec<_>>().join(",")
    }

    fn on(&self, host: usize, program: &str, arguments: &str) -> Command {
        let mut command = Command::new(SCRIPT);
        command.args(["on", &self.list(&[host]), program]).args(arguments.split_whitespace());
        command.envs(self.variables.iter().cloned());
        command
    }

    /// Starts rank 0's host last.
    fn without_launcher(&self, flags: &str, variables: &[(&str, &str)]) -> Value {
        let mut outcomes = together((0..4).rev().map(|node| {
            let mut command =
                self.on(node, BINARY, &format!("{flags} --nodes 4 --node-rank {node} --format json"));
            command.envs(variables.iter().copied());
            command
        }));
        let report = outcomes.pop().unwrap().json();
        outcomes.into_iter().for_each(|outcome| drop(outcome.expect_code(0)));
        report
    }

    /// Runs the launcher on host 0 with one task on each of `hosts`, and no address flag. The hosts share a
    /// home only if `home` exists.
    fn mpirun(&self, launcher: Mpirun, hosts: &[usize], home: &Path, flags: &str) -> Outcome {
        let folder = tempfile::tempdir().unwrap();
        let shell = folder.path().join("ssh");
        // Each host of a real cluster has its own /tmp.
        let own_tmp = format!("TMPDIR=$(mktemp -d -p '{}')", folder.path().display());
        write_script(&shell, &format!("#!/bin/sh\n{own_tmp} exec '{SCRIPT}' ssh \"$@\"\n"));
        let (shell, list) = (shell.display(), self.list(hosts));
        let open_mpi = "--bind-to none --mca btl self,tcp --mca pml ob1 --mca mpi_yield_when_idle 1";
        let open_mpi = format!("{open_mpi} -H {list}");
        let hydra = format!("-launcher ssh -launcher-exec {shell} -hosts {list} -ppn 1");
        let (program, options) = match launcher {
            OpenMpi4 => ("mpirun.openmpi".into(), format!("--mca plm_rsh_agent {shell} {open_mpi}")),
            OpenMpi5 => (peer("openmpi5/bin/mpirun"), format!("--prtemca plm_ssh_agent {shell} {open_mpi}")),
            // MPICH 4.0 can hang in MPI_Finalize over UCX's TCP.
            Mpich => (peer("mpich5/bin/mpiexec"), hydra),
        };
        let mut command = self.on(0, program.to_str().unwrap(), &options);
        command
            .args(["-n", &hosts.len().to_string(), BINARY, "--format", "json"])
            .args(flags.split_whitespace());
        // Open MPI's default all_reduce sends both ways on one connection, where each direction's
        // handshake can queue behind the other's data and leave half of the link idle. 4 is its ring.
        command.envs([
            ("OMPI_MCA_coll_tuned_use_dynamic_rules", "1"),
            ("OMPI_MCA_coll_tuned_allreduce_algorithm", "4"),
        ]);
        run(command.env("HOME", home).env("UCX_TLS", "self,tcp"))
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        run(Command::new(SCRIPT).args(["down", &self.name]));
    }
}

fn host_count(report: &Value) -> usize {
    report["ranks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|rank| rank["host"].to_string())
        .collect::<BTreeSet<_>>()
        .len()
}

#[test]
#[ignore = "needs root and network namespaces"]
fn hosts_meet_without_a_launcher() {
    let hosts = Hosts::new(None);
    for (flags, variables, world_size) in [
        ("--ranks 1 --master-ip fd77::1", &[][..], 4),
        // This name resolves to loopback on rank 0's host.
        ("--ranks 2 --master-ip head", &[], 8),
        ("--ranks 1 --master-ip fd77::1", &[("NCCL_SOCKET_IFNAME", "^lo")], 4),
    ] {
        let report = hosts.without_launcher(&format!("{QUICK} {flags}"), variables);
        expect_complete(&report, "none", world_size);
        assert_eq!(host_count(&report), 4);
    }
}

/// This is the layout of a Kubernetes MPIJob. MPI starts after the launcher has been asked, or never does.
#[test]
#[ignore = "needs root, network namespaces, Open MPI 4 and 5, and MPICH"]
fn mpirun_needs_no_address_from_a_host_with_no_rank_and_no_shared_home() {
    let hosts = Hosts::new(None);
    for (launcher, name) in [(OpenMpi4, "openmpi"), (OpenMpi5, "openmpi"), (Mpich, "hydra")] {
        for (backends, each) in [("gloo,mpi", 1), ("gloo", 2)] {
            let flags = format!(
                "--backend {backends} --collective all_reduce --size 64 --iters 3 --ranks-per-task {each}"
            );
            let outcome = hosts.mpirun(launcher, &[2, 1], NO_HOME.as_ref(), &flags);
            assert!(!outcome.stderr.contains("collbench:"), "{launcher:?}: {}", outcome.stderr);
            let report = outcome.json();
            expect_complete(&report, name, 2 * each);
            assert_eq!(host_count(&report), 2);
            assert_eq!(report["results"].as_array().unwrap().len(), backends.split(',').count());
        }
    }
}

/// The node's name does not resolve on the other host, as where Slurm is given addresses and there is no DNS.
#[test]
#[ignore = "needs root and network namespaces"]
fn a_shared_home_serves_where_the_launcher_cannot_be_asked() {
    let (hosts, home) = (Hosts::new(None), tempfile::tempdir().unwrap());
    let step = "SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NODELIST=node[0-1]";
    let mut outcomes = together([0, 1].map(|task| {
        let script =
            format!("hostname node{task}; {step} SLURM_PROCID={task} '{BINARY}' {QUICK} --format json");
        let mut command = hosts.on(task, "sh", "-c");
        command.arg(script).env("HOME", home.path());
        command
    }));
    expect_complete(&outcomes.remove(0).json(), "slurm", 2);
    assert_eq!(file_names(home.path()), [""; 0]);
}

#[test]
#[ignore = "needs root, network namespaces and Open MPI"]
fn bus_bandwidth_is_the_limit_of_each_hosts_link() {
    const LIMIT_GB_PER_S: f64 = 0.01;
    let hosts = Hosts::new(Some("80mbit"));
    let flags = "--backend gloo,mpi --collective all_reduce --size 8M --iters 3 --warmup 0";
    let report = hosts.mpirun(OpenMpi4, &[0, 1, 2, 3], NO_HOME.as_ref(), flags).json();
    assert_eq!(report["results"].as_array().unwrap().len(), 2);
    for result in report["results"].as_array().unwrap() {
        let share = result["busbw_gb_per_s"].as_f64().unwrap() / LIMIT_GB_PER_S;
        println!("{}: {:.1}% of the limit", result["backend"], share * 100.0);
        assert!(result["latency_us"]["p50"].as_f64().unwrap() >= 1e6);
        assert!((0.85..=1.0).contains(&share), "{}: {share}", result["backend"]);
    }
}
