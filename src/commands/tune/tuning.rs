//! A set of settings, and how a later one is added to it.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::group::Group;
use super::libraries::{Candidate, Library, Rule, Written};
use crate::model::Promises;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tuning {
    /// The name and version of the library that it was proved on.
    pub library: String,
    pub assumed: Promises,
    /// The one program that it is for, since some of the promises come from a recording of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
    /// These act on everything, and a later one overrides an earlier one.
    pub shared: Vec<Candidate>,
    pub rules: Vec<Rule>,
    /// What the user asked to be tuned, which later settings must not slow down.
    pub tuned: Vec<Group>,
}

impl Tuning {
    pub fn is_empty(&self) -> bool {
        self.shared.is_empty() && self.rules.is_empty()
    }

    /// Keeps all of these settings that the later ones leave alone.
    pub fn with(&self, later: &Self) -> Self {
        let is_set_later = |(name, _): &(String, String)| {
            later.shared.iter().flat_map(|each| &each.variables).any(|(other, _)| name == other)
        };
        let shared = self.shared.iter().filter(|each| !each.variables.iter().all(is_set_later));
        let cut =
            |rules: Vec<Rule>, new: &Rule| rules.into_iter().flat_map(|rule| rule.outside(new)).collect();
        let mut rules = [later.rules.iter().fold(self.rules.clone(), cut), later.rules.clone()].concat();
        let tuned = self
            .tuned
            .iter()
            .filter(|group| !later.tuned.contains(group))
            .chain(&later.tuned)
            .cloned()
            .collect();
        rules.sort_by_key(|rule| (rule.collective, rule.ranks, *rule.bytes.start()));
        Self { shared: shared.chain(&later.shared).cloned().collect(), rules, tuned, ..self.clone() }
    }

    pub fn written(&self, library: Option<&dyn Library>) -> Written {
        self.write(library.map(|library| |rules: &[Rule]| library.write(rules)))
    }

    pub fn written_for_host_memory(&self, library: Option<&dyn Library>) -> Written {
        self.write(library.map(|library| |rules: &[Rule]| library.write_for_host_memory(rules)))
    }

    fn write(&self, write: Option<impl Fn(&[Rule]) -> Written>) -> Written {
        let ruled = write.filter(|_| !self.rules.is_empty()).map(|write| write(&self.rules));
        ruled.unwrap_or_default().on_top_of(&self.shared.iter().flat_map(Candidate::all_variables).collect())
    }
}

impl Rule {
    /// What is left of this rule where a later one does not hold.
    fn outside(self, later: &Self) -> Vec<Self> {
        if self.collective != later.collective {
            return vec![self];
        } else if !self.is_confined || !later.is_confined {
            return Vec::new();
        }
        let [counts, later_counts] =
            [&self, later].map(|rule| rule.ranks as u64..=*rule.rank_counts().end() as u64);
        let [fewer, shared, more] = cut(&counts, &later_counts);
        let [smaller, _, larger] = cut(&self.bytes, &later.bytes);
        let parts = [
            (fewer, self.bytes.clone()),
            (shared.clone(), smaller),
            (shared, larger),
            (more, self.bytes.clone()),
        ];
        let part = |(counts, bytes): (RangeInclusive<u64>, _)| Self {
            ranks: *counts.start() as usize,
            more_ranks: (counts.end() - counts.start()) as usize,
            bytes,
            ..self.clone()
        };
        parts
            .into_iter()
            .filter(|(counts, bytes)| !counts.is_empty() && !bytes.is_empty())
            .map(part)
            .collect()
    }
}

/// The parts of a range below another, within it and above it. Any may be empty.
fn cut(range: &RangeInclusive<u64>, other: &RangeInclusive<u64>) -> [RangeInclusive<u64>; 3] {
    let ((first, last), (start, end)) = (range.clone().into_inner(), other.clone().into_inner());
    let below = start.checked_sub(1).map_or(RangeInclusive::new(1, 0), |before| first..=last.min(before));
    [below, first.max(start)..=last.min(end), first.max(end + 1)..=last]
}
