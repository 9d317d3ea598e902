//! What `diagnose` measured, and whom it blames.

mod host;

pub use host::{GpuLinks, HostFacts, Nvlinks, Pcie, Port, PortKind};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{figure, named_enum};

named_enum! {
    SuspectKind as "kind of suspect" { Rank = "rank", Host = "host", Link = "link" }
}

named_enum! {
    Outcome as "outcome" { Pass = "pass", Fail = "fail" }
}

named_enum! {
    #[derive(Default)]
    RateUnit as "unit of bandwidth" { #[default] GByte = "GB/s", MByte = "MB/s", Gbit = "Gbit/s", Mbit = "Mbit/s" }
}

impl RateUnit {
    pub fn gb_per_s(self) -> f64 {
        match self {
            Self::GByte => 1.0,
            Self::MByte => 1e-3,
            Self::Gbit => 0.125,
            Self::Mbit => 0.125e-3,
        }
    }

    pub fn figure(self, gb_per_s: f64) -> String {
        figure(gb_per_s / self.gb_per_s())
    }

    pub fn show(self, gb_per_s: f64) -> String {
        format!("{} {self}", self.figure(gb_per_s))
    }
}

/// A part of the cluster that stayed slow or lossy when tested alone, that was slow at times while
/// it was watched, or whose links are set up worse than those of the other hosts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Suspect {
    pub kind: SuspectKind,
    /// The rank, the host's ranks, or the ranks at both ends of the link, in ascending order.
    pub ranks: Vec<usize>,
    pub evidence: String,
    /// An estimate of the most bandwidth that a whole-cluster all_reduce loses to it.
    #[serde(default)]
    pub all_reduce_loss_percent: Option<f64>,
    /// How its hosts differ from the others, and which of their error counters rose.
    #[serde(default)]
    pub causes: Vec<String>,
    /// When it was slow, if the fault came and went.
    #[serde(default)]
    pub spells: Vec<Spell>,
    /// It is a rank that comes late or computes slowly, and its links are not at fault.
    #[serde(default)]
    pub is_waited_for: bool,
}

impl Suspect {
    pub fn new(kind: SuspectKind, ranks: Vec<usize>, evidence: String) -> Self {
        let (all_reduce_loss_percent, causes, spells, is_waited_for) = Default::default();
        Self { kind, ranks, evidence, all_reduce_loss_percent, causes, spells, is_waited_for }
    }
}

/// A stretch of time in which something was slow.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Spell {
    pub started_unix_ms: f64,
    pub finished_unix_ms: f64,
}

/// The survey of the whole cluster, and what the later tests added to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Diagnosis {
    /// The size of the messages that bandwidths come from.
    pub message_bytes: u64,
    /// Rounds in which disjoint pairs were measured side by side.
    pub rounds: usize,
    /// One entry per direction. Some are missing if the pairs were sampled.
    pub pairs: Vec<PairFigures>,
    /// Pairs across hosts with one rank at work on each, so that none shared its host's link. It is empty
    /// if no host has more ranks than that.
    #[serde(default)]
    pub host_pairs: Vec<PairFigures>,
    /// The unit that people are shown, which is that of `--link-rate`. Fields are always in GB/s.
    #[serde(default)]
    pub rate_unit: RateUnit,
    /// By world rank.
    pub ranks: Vec<RankFigures>,
    /// Figures that stood out in the survey and were normal when tested alone.
    pub cleared: usize,
    /// What was not normal when tested alone, but was too mild or too unsteady to be named.
    #[serde(default)]
    pub doubts: Vec<String>,
    /// The classes of like pairs, from the nearest to the farthest.
    #[serde(default)]
    pub classes: Vec<PairClass>,
    #[serde(default)]
    pub hosts: Vec<HostFacts>,
    /// Every way in which a host differs from the others, or a port from its like.
    #[serde(default)]
    pub differences: Vec<String>,
    /// Null with fewer than four hosts.
    #[serde(default)]
    pub congestion: Option<Congestion>,
    /// Set by `--duration`.
    #[serde(default)]
    pub watch: Option<Watch>,
    /// The bandwidths of pairs and of a whole-cluster all_reduce, against what the links allow.
    #[serde(default)]
    pub shares: Vec<LinkShare>,
    /// The hosts that reached too little of `--link-rate`.
    #[serde(default)]
    pub below_link_rate: Vec<String>,
    /// Null until the tests are over.
    #[serde(default)]
    pub outcome: Option<Outcome>,
    /// The outcome in one line, once the tests are over.
    #[serde(default)]
    pub verdict: Option<String>,
    /// The suspect hosts, as Slurm's `--exclude` takes them.
    #[serde(default)]
    pub exclude: Option<String>,
}

impl Diagnosis {
    /// The pairs that hosts are judged by.
    pub fn pairs_of_hosts(&self) -> impl Iterator<Item = &PairFigures> {
        let pairs = if self.host_pairs.is_empty() { &self.pairs } else { &self.host_pairs };
        pairs.iter().filter(|pair| !pair.same_host)
    }
}

/// One direction of one pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PairFigures {
    pub from: usize,
    pub to: usize,
    pub same_host: bool,
    /// Half of the best round trip that `from` starts.
    pub latency_us: f64,
    /// Of the best message.
    pub gb_per_s: f64,
    /// Of the median message. Pairs are judged by this.
    #[serde(default)]
    pub median_gb_per_s: Option<f64>,
    /// What the sending host had to send again meanwhile. Null within a host, or if it is not known.
    #[serde(default)]
    pub retransmissions: Option<u64>,
    /// An index into `classes`.
    #[serde(default)]
    pub class: Option<usize>,
}

impl PairFigures {
    pub fn typical_gb_per_s(&self) -> f64 {
        self.median_gb_per_s.unwrap_or(self.gb_per_s)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RankFigures {
    /// The best of several tries, with all ranks multiplying.
    pub gflop_per_s: f64,
    /// How long after the median of the other ranks it typically entered a collective.
    pub lateness_us: f64,
}

/// Pairs that cross the same tier of the network, and are judged against each other.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PairClass {
    pub name: String,
    pub same_host: bool,
    /// The groups of hosts that a trunk joins. Empty unless the class crosses one.
    pub groups: Vec<Vec<String>>,
    /// The median of a few normal pairs, each measured alone.
    pub alone_gb_per_s: Option<f64>,
    /// How many times slower than its class a single pair had to be to be named.
    pub factor: Option<f64>,
}

/// All hosts sending at once in random pairs, against each pair alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Congestion {
    pub pairs: Vec<LoadedPair>,
    /// The groups of hosts that all the congested pairs lie between, if there are such groups.
    pub groups: Vec<Vec<String>>,
}

/// What the first host sends to the second, over all their ranks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LoadedPair {
    pub hosts: [String; 2],
    pub alone_gb_per_s: f64,
    pub together_gb_per_s: f64,
}

impl LoadedPair {
    pub fn share(&self) -> f64 {
        self.together_gb_per_s / self.alone_gb_per_s
    }

    pub fn is_congested(&self) -> bool {
        self.share() < 0.8
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Watch {
    pub seconds: f64,
    /// Each is one pair's exchange in one round.
    pub samples: u64,
    pub slow_samples: u64,
    /// The least share of its usual bandwidth that any pair had in any sample.
    #[serde(default)]
    pub worst_share: Option<f64>,
    /// When pairs were slow that no suspect explains.
    pub unexplained: Vec<Spell>,
}

/// A measured bandwidth beside the link that limits it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LinkShare {
    /// A class of pairs, or `all_reduce`, whose figure is its busbw.
    pub measured: String,
    pub gb_per_s: f64,
    pub link: Option<String>,
    /// The most that the link allows of this figure.
    pub ceiling_gb_per_s: Option<f64>,
    /// From 0 to 1. Null if `reason` is set.
    pub share: Option<f64>,
    /// Why there is no share.
    pub reason: Option<String>,
}
