//! Launchers and checks shared by the MPI and UCC tests.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use serde_json::Value;

use crate::support::{BINARY, Outcome, peer};

/// 1001 bytes is a whole number of neither elements nor shares.
pub const TINY: &str = "--size 1001 --warmup 0 --format json";
pub const COLLECTIVES: usize = 14;

/// Keeps every library's traffic on this host.
pub const LOCAL_ONLY: [(&str, &str); 5] = [
    ("UCX_TLS", "self,sm"),
    ("OMPI_MCA_btl", "self,vader"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("I_MPI_FABRICS", "shm"),
    ("I_MPI_HYDRA_IFACE", "lo"),
];

pub fn under(launcher: impl AsRef<OsStr>, ranks: usize, arguments: &str) -> Command {
    let mut command = Command::new(launcher);
    command.args(["-n", &ranks.to_string(), BINARY]).args(arguments.split_whitespace());
    command
}

pub fn open_mpi(ranks: usize, arguments: &str) -> Command {
    let mut command = under("mpirun.openmpi", ranks, arguments);
    command.env("OMPI_MCA_mpi_yield_when_idle", "1");
    command
}

#[cfg_attr(feature = "linked-mpi", allow(dead_code))]
pub fn intel_mpi(ranks: usize, arguments: &str) -> Command {
    let mut command = under(peer("intel-mpi/bin/mpiexec.hydra"), ranks, arguments);
    command.env("I_MPI_ROOT", peer("intel-mpi"));
    command
}

/// One job at a time, since ranks that spin crawl when they share cores.
#[track_caller]
pub fn run(command: &mut Command) -> Outcome {
    static CORES: Mutex<()> = Mutex::new(());
    let _cores = CORES.lock().unwrap_or_else(PoisonError::into_inner);
    crate::support::run(command.envs(LOCAL_ONLY))
}

/// The report of a run in which every result was validated.
#[track_caller]
pub fn validated(command: &mut Command) -> Value {
    let report = run(command).json();
    assert_eq!(report["status"], "complete");
    assert!(!list(&report["results"]).is_empty());
    for result in list(&report["results"]) {
        assert!(result["validated"] == true || result["collective"] == "barrier", "{result}");
    }
    report
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().expect("an array")
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The values that a field takes, apart from null.
pub fn distinct(rows: &Value, field: &str) -> BTreeSet<String> {
    let values = list(rows).iter().map(|row| &row[field]).filter(|value| !value.is_null());
    values.map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned)).collect()
}

/// Fails if a case was skipped for a reason that contains none of these.
#[track_caller]
pub fn assert_skips_only(report: &Value, reasons: &[&str]) {
    for reason in distinct(&report["skipped"], "reason") {
        assert!(reasons.iter().any(|allowed| reason.contains(allowed)), "skipped: {reason}");
    }
}
