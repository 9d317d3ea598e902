//! What is wrong with a cluster or a job, and where.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::named_enum;

named_enum! {
    Severity as "severity" { Fault = "fault", Warning = "warning", Note = "note" }
}

named_enum! {
    /// Of two findings with one severity, the one whose kind is listed earlier is the worse.
    FindingKind as "kind of finding" {
        /// A collective gave wrong values.
        WrongData = "wrong_data",
        /// In a hang, these ranks never entered the call.
        AbsentRank = "absent_rank",
        /// In a hang, these ranks entered another call.
        MismatchedCall = "mismatched_call",
        /// A run did not finish.
        FailedRun = "failed_run",
        /// A benchmark ran on one rank, or as many jobs of one process each.
        OneRank = "one_rank",
        /// The data took a slower path than the host has.
        SlowPath = "slow_path",
        SlowHost = "slow_host",
        SlowPair = "slow_pair",
        /// The others wait for these ranks.
        LateRank = "late_rank",
        /// The transfer itself is slow.
        SlowTransfer = "slow_transfer",
        BelowLinkRate = "below_link_rate",
        /// A result missed a configured limit.
        MissedLimit = "missed_limit",
        /// Hosts are fast within their groups and slow between them.
        HostGroups = "host_groups",
        /// The ranks' order crosses between racks more often than it must.
        HostOrder = "host_order",
        /// Pairs slow each other, and no one trunk explains it.
        Congestion = "congestion",
        /// Something was not normal, but was too mild or too unsteady to be a fault.
        Doubt = "doubt",
        /// The bandwidth falls off at a size.
        Cliff = "cliff",
        /// The bandwidth falls off at a number of ranks.
        Scaling = "scaling",
        /// Groups of runs with different settings differ in speed.
        Difference = "difference",
        /// Something could not be checked, so a fault there would go unseen.
        NotChecked = "not_checked",
    }
}

/// One thing that is wrong, or worth knowing. A list that does not apply to it is left out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub kind: FindingKind,
    pub severity: Severity,
    /// For people. Its wording may change.
    pub message: String,
    /// What to try next, where the message does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranks: Vec<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
    /// Lists of hosts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<Vec<String>>,
}

impl Finding {
    /// What to do about [`FindingKind::OneRank`].
    pub const BUILD_WITH_MPI: &str = "Build the benchmark with MPI=1, and start it with that MPI's launcher, or \
        with srun --mpi=pmix.";

    /// Give it its lists with `Finding { hosts, ..Finding::new(...) }`.
    pub fn new(severity: Severity, kind: FindingKind, message: impl Into<String>) -> Self {
        let (hosts, ranks, files, groups) = Default::default();
        Self { kind, severity, message: message.into(), next: None, hosts, ranks, files, groups }
    }

    pub fn with_next(self, next: impl Into<String>) -> Self {
        Self { next: Some(next.into()), ..self }
    }

    /// Sorting by this puts the worst first.
    pub fn order(&self) -> (Severity, FindingKind) {
        (self.severity, self.kind)
    }
}
