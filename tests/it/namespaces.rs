//! Jobs on several hosts, which are network namespaces from `scripts/test-hosts`.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::support::launch::*;
use crate::support::{BINARY, run};
use serde_json::Value;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/test-hosts");

/// Four hosts. One set exists at a time, so that other tests' ranks do not starve the limited link.
struct Hosts {
    name: String,
    _turn: MutexGuard<'static, ()>,
}

impl Hosts {
    fn new(rate: Option<&str>) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let hosts = Self { name: format!("test{}", std::process::id()), _turn };
        run(Command::new(SCRIPT).args(["up", &hosts.name, "4"]).args(rate)).expect_code(0);
        hosts
    }

    fn list(&self, hosts: &[usize]) -> String {
        hosts.iter().map(|host| format!("{}-{host}", self.name)).collect::<Vec<_>>().join(",")
    }

    fn on(&self, host: usize, program: &str, arguments: &str) -> Command {
        let mut command = Command::new(SCRIPT);
        command.args(["on", &self.list(&[host]), program]).args(arguments.split_whitespace());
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

    /// Runs the launcher on host 0 with one rank on each of `hosts`, and no address flag.
    fn mpirun(&self, launcher: &str, hosts: &[usize], flags: &str) -> Value {
        let home = tempfile::tempdir().unwrap();
        let shell = home.path().join("ssh");
        // Each host of a real cluster has its own /tmp.
        let text = format!("#!/bin/sh\nTMPDIR=$(mktemp -d -p \"$HOME\") exec '{SCRIPT}' ssh \"$@\"\n");
        write_script(&shell, &text);
        let (shell, list, count) = (shell.display(), self.list(hosts), hosts.len());
        let mut command = match launcher {
            "openmpi" => {
                let options = "--bind-to none --mca btl self,tcp --mca pml ob1 --mca mpi_yield_when_idle 1";
                self.on(0, "mpirun.openmpi", &format!("--mca plm_rsh_agent {shell} {options} -H {list}"))
            }
            _ => self.on(0, "mpiexec.mpich", &format!("-launcher ssh -launcher-exec {shell} -hosts {list}")),
        };
        command.args(["-n", &count.to_string(), BINARY, "--format", "json"]).args(flags.split_whitespace());
        // Open MPI's default all_reduce sends both ways on one connection, where each direction's
        // handshake can queue behind the other's data and leave half of the link idle. 4 is its ring.
        command.envs([
            ("OMPI_MCA_coll_tuned_use_dynamic_rules", "1"),
            ("OMPI_MCA_coll_tuned_allreduce_algorithm", "4"),
        ]);
        let report = run(command.env("HOME", home.path()).env("UCX_TLS", "self,tcp")).json();
        expect_complete(&report, launcher, count);
        assert_eq!(host_count(&report), count);
        assert!(!file_names(home.path()).iter().any(|name| name.contains("collbench")));
        report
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

#[test]
#[ignore = "needs root, network namespaces, Open MPI and MPICH"]
fn mpirun_needs_no_address_even_from_a_login_host() {
    let hosts = Hosts::new(None);
    for launcher in ["openmpi", "hydra"] {
        hosts.mpirun(launcher, &[0, 1], QUICK);
        hosts.mpirun(launcher, &[2, 1, 3], QUICK);
    }
}

#[test]
#[ignore = "needs root, network namespaces and Open MPI"]
fn bus_bandwidth_is_the_limit_of_each_hosts_link() {
    const LIMIT_GB_PER_S: f64 = 0.01;
    let hosts = Hosts::new(Some("80mbit"));
    let flags = "--backend gloo,mpi --collective all_reduce --size 8M --iters 3 --warmup 0";
    let report = hosts.mpirun("openmpi", &[0, 1, 2, 3], flags);
    assert_eq!(report["results"].as_array().unwrap().len(), 2);
    for result in report["results"].as_array().unwrap() {
        let share = result["busbw_gb_per_s"].as_f64().unwrap() / LIMIT_GB_PER_S;
        println!("{}: {:.1}% of the limit", result["backend"], share * 100.0);
        assert!(result["latency_us"]["p50"].as_f64().unwrap() >= 1e6);
        assert!((0.85..=1.0).contains(&share), "{}: {share}", result["backend"]);
    }
}
