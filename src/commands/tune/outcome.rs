//! What a search found.

use std::path::PathBuf;

use super::group::Speed;
use super::safety::Harm;
use super::tuning::Tuning;

/// The confirmed times at one size.
#[derive(Clone, Debug)]
pub struct Measured {
    pub speed: Speed,
    pub default_us: f64,
    pub tuned_us: f64,
    /// The bounds of the gain.
    pub interval: [f64; 2],
    /// The size was measured only to show that it is no slower.
    pub is_guard: bool,
}

/// A candidate that is faster, and that is not written because of what else it does.
#[derive(Debug)]
pub struct Withheld {
    pub name: String,
    pub best: Speed,
    pub harm: Harm,
}

/// The median times of the user's own program, without the new settings and with them.
#[derive(Debug)]
pub struct ProgramTimes {
    pub name: String,
    pub before_s: f64,
    pub after_s: f64,
    /// On each side.
    pub runs: usize,
    pub is_faster: bool,
    /// The output of each side's last run.
    pub logs: [PathBuf; 2],
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// The settings that this search proved.
    pub found: Tuning,
    pub measured: Vec<Measured>,
    pub program: Option<ProgramTimes>,
    /// Why settings that beat the defaults were not added to the folder's earlier ones.
    pub outdone: Option<String>,
    /// The number of candidates that ran.
    pub tried: usize,
    pub withheld: Vec<Withheld>,
    /// Candidates whose launches crashed, hung or returned wrong data.
    pub excluded: Vec<String>,
    /// Candidates that looked faster and were not.
    pub rejected: Vec<String>,
    /// What was not measured to the end.
    pub unsettled: Vec<String>,
    /// Legal calls that fail with the library's defaults.
    pub default_failures: Vec<String>,
}

impl Outcome {
    /// Takes back all that was found.
    pub fn withdraw(&mut self, why: &str) {
        let Tuning { shared, rules, .. } = std::mem::take(&mut self.found);
        let rules = rules.into_iter().map(|rule| format!("{} for {}", rule.candidate.name, rule.collective));
        let names = shared.into_iter().map(|each| each.name).chain(rules);
        self.rejected.extend(names.map(|name| format!("{name} won by itself, but {why}.")));
    }

    /// Keeping the defaults for want of an answer is not one.
    pub fn has_answer(&self) -> bool {
        !self.found.is_empty() || self.tried > 0 && self.unsettled.is_empty()
    }
}
