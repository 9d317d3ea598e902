//! How the experiments of a launch are measured.

use std::time::Duration;

use serde::{Serialize, Serializer};

use super::Auto;
use crate::model::{Buffers, Case, CaseResult, Like, Precision, Timing, named_enum};

/// This is larger than most last-level caches, so that a buffer is cold when its turn comes again.
const POOL_BYTES: u64 = 256 << 20;
const LARGEST_POOL: u64 = 64;

/// Every field is saved in the report's config, on which the ranks must also agree.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Method {
    #[serde(flatten)]
    pub length: Length,
    pub warmup: u64,
    pub timing: Timing,
    /// In pipelined timing, the most iterations between two barriers, which only `nccl-tests` limits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub longest_burst: Option<u64>,
    pub buffers: Buffers,
    pub validate: Validation,
    /// The error that validation accepts in floating-point results.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerance: Option<f64>,
    #[serde(flatten)]
    pub like: Likeness,
    pub inject_delay: Option<Delay>,
    /// Whether every rank's raw times are kept.
    pub samples: bool,
}

impl Method {
    #[cfg(test)]
    pub fn plain(timing: Timing) -> Self {
        let length = Length::Iterations(100);
        Self {
            length,
            warmup: 0,
            timing,
            longest_burst: None,
            buffers: Buffers::Hot,
            validate: Validation::Off,
            tolerance: None,
            like: Likeness::default(),
            inject_delay: None,
            samples: false,
        }
    }

    /// Copies to a result the settings that tell its case from others. The pattern names every
    /// field, so that a new one does not compile until it has been given its place.
    pub fn stamp(&self, result: &mut CaseResult) {
        #[rustfmt::skip]
        let Self {
            timing, buffers, like: Likeness { like, .. }, length,
            // These are read from the config, and `setup::SETUP_FLAGS` keeps their values apart.
            longest_burst: _, tolerance: _, inject_delay: _,
            // Results that differ only in these are repeats of one measurement.
            warmup: _, validate: _, samples: _,
        } = *self;
        result.timing = Some(timing);
        result.precision = length.auto().map(|auto| Precision::asked(auto.precision_percent));
        result.like = like;
        // A step has never recorded its hot buffers, and its baselines must keep their key.
        result.buffers = Some(buffers)
            .filter(|_| result.dtype.is_some() || result.step.is_some() && buffers != Buffers::Hot);
    }

    /// The number of sets of buffers that the calls rotate through. It is the same on every rank.
    pub fn copies(&self, case: &Case) -> usize {
        match (self.timing, self.buffers) {
            (Timing::Pipelined, Buffers::Fresh) => {
                (POOL_BYTES / case.message_buffers() as u64 / case.bytes().max(1)).clamp(1, LARGEST_POOL)
                    as usize
            }
            _ => 1,
        }
    }
}

/// How much of the work is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Validation {
    Off,
    /// In full before and after the timed blocks and between those of a soak, with spot checks during them.
    On,
    /// Every timed call in full.
    Every,
}

impl std::fmt::Display for Validation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(["false", "true", "every"][*self as usize])
    }
}

impl Serialize for Validation {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if *self == Self::Every {
            serializer.collect_str(self)
        } else {
            serializer.serialize_bool(*self == Self::On)
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Length {
    Iterations(u64),
    Auto(Auto),
    /// A soak run, which reports on each `interval`.
    Duration {
        total: Duration,
        interval: Duration,
    },
}

impl Length {
    pub fn auto(self) -> Option<Auto> {
        if let Self::Auto(auto) = self { Some(auto) } else { None }
    }

    /// The most iterations whose raw times `--samples` may have to keep.
    pub fn most_samples(self) -> Option<u64> {
        match self {
            Self::Iterations(iterations) => Some(iterations),
            Self::Auto(_) => Some(Auto::MOST_SAMPLES),
            Self::Duration { .. } => None,
        }
    }
}

impl Serialize for Length {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (iters, total, interval) = match *self {
            Self::Iterations(iters) => (Some(iters), None, None),
            Self::Auto(Auto { precision_percent, budget }) => {
                let saved = serde_json::json!({
                    "iters": "auto", "duration": null, "interval": null,
                    "precision": format!("{precision_percent}%"), "budget": Time(budget),
                });
                return saved.serialize(serializer);
            }
            Self::Duration { total, interval } => (None, Some(Time(total)), Some(Time(interval))),
        };
        serde_json::json!({"iters": iters, "duration": total, "interval": interval}).serialize(serializer)
    }
}

/// A duration that is printed and saved as people write it, as in `1m 30s`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Time(pub Duration);

impl std::fmt::Display for Time {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// One rank's wait after each barrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delay {
    pub rank: usize,
    pub duration: Duration,
}

impl Serialize for Delay {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}:{}", self.rank, Time(self.duration)))
    }
}

named_enum! {
    /// A setting that the tool's rule chooses for each case, unless a flag has set it.
    Chosen as "setting" { Iters = "iters", Warmup = "warmup", Timing = "timing" }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Likeness {
    pub like: Option<Like>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub chosen_by_like: Vec<Chosen>,
}
