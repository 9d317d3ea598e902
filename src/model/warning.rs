//! Reasons to doubt figures: what each holds, how it is worded, and how a report saves it.

use std::fmt;
use std::hash::Hash;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{figure, named_enum};

named_enum! {
    /// What took the CPU from a rank while it was timed.
    Disturbance as "disturbance" {
        CpuQuota = "cpu_quota",
        OtherProcesses = "other_processes",
        OtherVirtualMachines = "other_virtual_machines",
        Stopped = "stopped",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Warning {
    /// `rank` suffered most, and lost `percent` of its time, which is 0 if that is not known.
    Disturbed {
        cause: Disturbance,
        rank: usize,
        host: String,
        other_ranks: usize,
        percent: u64,
    },
    /// The median latencies of the first and the last `window` iterations are far apart.
    Drift {
        window: usize,
        first_us: f64,
        last_us: f64,
    },
    /// The percentiles from this one up are just the maximum.
    FewIterations {
        percentile: u8,
        auto_iters: bool,
    },
    /// `--iters auto` did not reach its precision.
    Imprecise {
        asked_percent: f64,
    },
    LateRank {
        rank: usize,
        late_iterations: u64,
        iterations: u64,
        by_us: f64,
    },
    /// The data was wrong, but within the tolerance.
    Lossy {
        tolerance: f64,
        may_hide_a_rank: bool,
    },
    /// The share of a soak, and of its worst interval, that went to slow iterations.
    Stalls {
        percent: f64,
        worst_percent: f64,
        worst_started_at: String,
        /// The sustained bandwidth, and that of the median iteration.
        busbw_gb_per_s: Option<[f64; 2]>,
    },
    /// A remark that only people act on.
    Other {
        text: String,
    },
}

impl Warning {
    /// What it is about. Warnings that differ only in their measured figures have the same.
    pub fn topic(&self) -> impl Eq + Hash + use<> {
        let (cause, rank, text) = match self {
            Self::Disturbed { cause, rank, host, .. } => (Some(*cause), *rank, host.clone()),
            Self::LateRank { rank, .. } => (None, *rank, String::new()),
            Self::Drift { .. } | Self::Stalls { .. } => Default::default(),
            _ => (None, 0, self.to_string()),
        };
        (std::mem::discriminant(self), cause, rank, text)
    }
}

impl From<String> for Warning {
    fn from(text: String) -> Self {
        Self::Other { text }
    }
}

impl From<&str> for Warning {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Disturbed { cause, rank, host, other_ranks, percent } => {
                let others = if *other_ranks > 0 { &format!(" (and {other_ranks} more)") } else { "" };
                let what = match cause {
                    Disturbance::CpuQuota => {
                        "was throttled by its cgroup's CPU quota; allow a whole CPU for each rank"
                    }
                    Disturbance::OtherProcesses => &format!(
                        "waited for a CPU for {percent}% of the time; other processes are busy on that host"
                    ),
                    Disturbance::OtherVirtualMachines => {
                        &format!("lost {percent}% of the time to other virtual machines")
                    }
                    Disturbance::Stopped => "was stopped and continued while it was timed",
                };
                write!(f, "disturbed: rank {rank} on {host}{others} {what}")
            }
            Self::Drift { window, first_us, last_us } => write!(
                f,
                "latency drifted after warm-up, from a median of {first_us:.1} us in the first {window} \
                 iterations to {last_us:.1} us in the last {window}; raise --warmup or quieten the host"
            ),
            Self::FewIterations { percentile, auto_iters } => {
                let percentiles = match percentile {
                    99.. => "p99 is",
                    95.. => "p95 and p99 are",
                    _ => "p75, p95 and p99 are",
                };
                let remedy = if *auto_iters {
                    "raise --budget, or give --iters 100"
                } else {
                    "use --iters 100 or more"
                };
                write!(f, "with so few iterations {percentiles} just the maximum; {remedy}")
            }
            Self::Imprecise { asked_percent } => write!(
                f,
                "the latency is not known to within {asked_percent}%, even for this launch; raise --budget"
            ),
            Self::LateRank { rank, late_iterations, iterations, by_us } => write!(
                f,
                "rank {rank} was late in {late_iterations} of {iterations} iterations, by about {by_us:.0} us, \
                 and the others waited for it; `collbench diagnose` looks for the cause"
            ),
            Self::Lossy { tolerance, may_hide_a_rank } => {
                let doubt = ", which with so few elements could hide a rank whose data was left out";
                let doubt = if *may_hide_a_rank { doubt } else { "" };
                write!(f, "lossy: the data is right only to within --tolerance {tolerance}{doubt}")
            }
            Self::Stalls { percent, worst_percent, worst_started_at, busbw_gb_per_s } => {
                write!(f, "stalls took {percent:.0}% of the time")?;
                if let Some([sustained, typical]) = busbw_gb_per_s.map(|rates| rates.map(figure)) {
                    write!(
                        f,
                        ", so the sustained busbw is {sustained} GB/s where the median's is {typical} GB/s"
                    )?;
                }
                write!(
                    f,
                    "; they took {worst_percent:.0}% of the worst interval, which began at {worst_started_at}; \
                     `collbench diagnose --duration` looks for the cause"
                )
            }
            Self::Other { text } => f.write_str(text),
        }
    }
}

/// One list of warnings as a report's two fields, which are written together and so cannot disagree.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct SavedWarnings {
    /// Reasons to doubt the figures.
    #[serde(default)]
    warnings: Vec<String>,
    /// The same warnings in the same order, each as a kind and its fields.
    #[serde(default)]
    warning_details: Vec<Warning>,
}

impl SavedWarnings {
    pub fn serialize<S: Serializer>(warnings: &[Warning], serializer: S) -> Result<S::Ok, S::Error> {
        let sentences = warnings.iter().map(Warning::to_string).collect();
        Serialize::serialize(&Self { warnings: sentences, warning_details: warnings.to_vec() }, serializer)
    }

    /// Sentences that do not each have their details, as in version 1, are kept as they stand.
    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Warning>, D::Error> {
        let Self { warnings, warning_details } = Deserialize::deserialize(deserializer)?;
        Ok(match warnings.len() == warning_details.len() {
            true => warning_details,
            false => warnings.into_iter().map(Warning::from).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Report;

    fn late(rank: usize, by_us: f64) -> Warning {
        Warning::LateRank { rank, late_iterations: 90, iterations: 100, by_us }
    }

    #[test]
    fn figures_do_not_tell_topics_apart_and_ranks_and_hosts_do() {
        assert!(late(1, 20.5).topic() == late(1, 300.0).topic());
        assert!(late(1, 20.5).topic() != late(2, 20.5).topic());
        let cause = Disturbance::CpuQuota;
        let on = |host: &str, percent| {
            Warning::Disturbed { cause, rank: 0, host: host.into(), other_ranks: 0, percent }.topic()
        };
        assert!(on("a", 40) == on("a", 7) && on("a", 40) != on("b", 40));
    }

    #[test]
    fn a_report_saves_sentences_beside_details_and_keeps_sentences_that_have_none() {
        let report = Report { warnings: vec![late(1, 20.0)], ..Report::new("run", 2) };
        let mut saved = json!(report);
        assert_eq!(saved["warnings"], json!([late(1, 20.0).to_string()]));
        assert_eq!(saved["warning_details"][0]["kind"], "late_rank");
        assert_eq!(Report::deserialize(&saved).unwrap(), report);
        saved["warnings"] = json!(["one", "two"]);
        assert_eq!(Report::deserialize(&saved).unwrap().warnings, ["one", "two"].map(Warning::from));
    }
}
