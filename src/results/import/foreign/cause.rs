//! The line of a log that says why a run died, among its echoes on other ranks and the launcher's remarks.

use super::log::Line;

/// The earlier of two says more about the cause.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Nearness {
    /// NCCL says which call failed. It also warns of things that it survives.
    Warning,
    Error,
    /// A rank noticed that another had gone.
    Echo,
    /// The scheduler ended a job that may have been stuck.
    TimeLimit,
    Aftermath,
}

use Nearness::*;

const TRACEBACK: &str = "Traceback (most recent call last)";
const WARNING: &str = " NCCL WARN ";
/// How tools and launchers announce that a run died. The first that a line has counts.
const SIGNS: &[(&str, Nearness)] = &[
    ("Test NCCL failure", Error),
    ("Test CUDA failure", Error),
    ("Test HIP failure", Error),
    ("Test timeout", Error),
    ("Segmentation fault", Error),
    ("exited on signal", Error),
    (TRACEBACK, Error),
    ("Memory access fault", Error),
    ("(core dumped)", Error),
    ("launch failed on ", Error),
    ("start failed on ", Error),
    ("MPI_ABORT", Error),
    ("MPI_Abort", Error),
    ("An error occurred in MPI_", Error),
    ("Fatal error in ", Error),
    ("DistBackendError: ", Error),
    ("NCCL error in: ", Error),
    ("Assertion failed in file ", Error),
    ("Process received signal", Error),
    ("died from signal", Error),
    ("Transport retry count exceeded", Error),
    ("TERM_MEMLIMIT: job killed", Error),
    ("oom-kill", Error),
    ("oom_kill", Error),
    ("DUE TO NODE FAILURE", Error),
    ("DUE TO TIME LIMIT", TimeLimit),
    ("PBS: job killed: walltime", TimeLimit),
    ("TERM_RUNLIMIT: job killed", TimeLimit),
    ("PBS: job killed", Error),
    ("Test failure", Aftermath),
    ("has exited due to process rank", Aftermath),
    ("] failed (exitcode: ", Aftermath),
    ("BAD TERMINATION", Aftermath),
    ("srun: error", Aftermath),
    ("slurmstepd: error", Aftermath),
    ("non-zero exit code", Aftermath),
];
const ECHOES: &[&str] = &["remote process exited", "closed by remote peer", "reset by peer", "Broken pipe"];
/// The network gave up on a peer, which may have crashed first.
const LOST_PEER: &str = "Got completion";
/// Warnings that healthy runs print too.
const HARMLESS: &[&str] = &[
    "Failed to open libibverbs",
    "NET/Plugin",
    "NUMA auto balancing",
    "iommu=pt",
    "HSA_FORCE_FINE_GRAIN_PCIE",
    "OpenMP is",
    "Unable to find a protocol",
    "aws-ofi-nccl initialization failed",
    "No eligible providers",
];
/// The words before a host's name, in the lines of Slurm, Open MPI and PALS.
const BEFORE_HOST: &[&str] = &["srun: error: ", " on node ", " failed on "];

#[derive(Clone, Debug)]
pub struct Cause {
    nearness: Nearness,
    /// Whether the line alone shows that the run died.
    pub is_fatal: bool,
    pub text: String,
    /// Where it happened. The host of an echo is only a witness.
    pub host: Option<String>,
}

impl Cause {
    /// A traceback beside a tool that is not written in Python is some other program's.
    pub fn of(line: &Line, is_python: bool) -> Option<Self> {
        let has = |words: &[&str]| words.iter().any(|each| line.raw.contains(each));
        let mut signs = SIGNS.iter().filter(|(sign, _)| is_python || *sign != TRACEBACK);
        let sign = signs.find(|(sign, _)| line.raw.contains(sign)).map(|&(_, nearness)| nearness);
        let nearness = match sign {
            None if !line.raw.contains(WARNING) || has(HARMLESS) => return None,
            None | Some(Error) if is_echo(line.raw) => Echo,
            None if has(&[LOST_PEER]) => Error,
            None => Warning,
            Some(nearness) => nearness,
        };
        let host = host(line.raw).filter(|_| nearness < Echo).map(str::to_owned);
        Some(Self { nearness, is_fatal: sign.is_some(), text: line.quoted(), host })
    }

    /// Of two that are equally near, the earlier stays.
    pub fn is_nearer_than(&self, earlier: &Self) -> bool {
        self.nearness < earlier.nearness
    }
}

/// Whether an error says only that some other rank had gone.
pub fn is_echo(line: &str) -> bool {
    ECHOES.iter().any(|words| line.contains(words))
}

fn host(line: &str) -> Option<&str> {
    let is_break = |c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c);
    let name = if let Some((start, _)) = line.split_once(WARNING) {
        // It starts with `HOST:PID:THREAD [GPU] FILE:LINE`.
        start.rsplit_once(" [")?.0.rsplitn(3, ':').nth(2)?.rsplit(is_break).next()
    } else if let Some((start, _)) = line.split_once(": Test ") {
        start.rsplit(is_break).next()
    } else {
        BEFORE_HOST.iter().find_map(|words| line.split_once(words))?.1.split(is_break).next()
    };
    // MPICH's "on node 1" is a rank.
    name.filter(|name| !name.bytes().all(|byte| byte.is_ascii_digit()))
}
