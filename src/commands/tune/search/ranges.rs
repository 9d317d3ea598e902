//! From the winner at each size to rules over ranges of sizes, and the search for where one ends.

use std::collections::BTreeMap;

use super::race::Standings;
use super::{Group, Tuner};
use crate::commands::tune::libraries::{Candidate, Rule, Variables};
use crate::model::Result;

/// The winner of the size before is kept unless another is this many times as fast, which makes fewer rules.
const TIE: f64 = 1.04;
/// How often the gap between two winners is halved.
const HALVINGS: usize = 2;
/// A crossover need not be known more closely than this ratio of sizes.
const NARROWEST_GAP: f64 = 1.5;

/// The candidate for each measured size of a group. `None` is the default.
pub struct Winners {
    group: Group,
    by_size: BTreeMap<u64, Option<Candidate>>,
}

impl Group {
    /// The size at this share of the way from one size to another, on a logarithmic scale, if there is one.
    fn between(&self, low: u64, high: u64, share: f64) -> Option<u64> {
        let size = (low as f64).powf(1.0 - share) * (high as f64).powf(share);
        Some((size / self.unit as f64).round() as u64 * self.unit).filter(|&size| low < size && size < high)
    }

    /// Adds a size in each gap, and not at its middle, which the search for a crossover may have seen.
    pub fn with_sizes_between(&self) -> Self {
        let mut sizes = self.sizes.clone();
        sizes.extend(self.sizes.windows(2).filter_map(|gap| self.between(gap[0], gap[1], 0.6)));
        sizes.sort_unstable();
        Self { sizes, ..self.clone() }
    }
}

impl Winners {
    /// The standings are of one group.
    pub fn of(Standings { groups, gains, .. }: &Standings, least_gain: f64) -> Self {
        let (mut by_size, mut last) = (BTreeMap::new(), None::<&(Candidate, Vec<f64>)>);
        for (index, &size) in groups[0].sizes.iter().enumerate() {
            let worthwhile = |entry: &&(Candidate, Vec<f64>)| entry.1[index] >= least_gain;
            let best = gains
                .iter()
                .filter(worthwhile)
                .max_by(|left, right| left.1[index].total_cmp(&right.1[index]));
            last = last
                .filter(worthwhile)
                .filter(|last| best.is_some_and(|best| last.1[index] * TIE >= best.1[index]))
                .or(best);
            by_size.insert(size, last.map(|(candidate, _)| candidate.clone()));
        }
        Self { group: groups[0].clone(), by_size }
    }

    pub fn everywhere(group: Group, candidate: Option<Candidate>) -> Self {
        Self { by_size: group.sizes.iter().map(|&size| (size, candidate.clone())).collect(), group }
    }

    /// A rule spans the neighbouring sizes that one candidate won. Two rules meet halfway, and a rule
    /// beside the default ends at the last size that it won.
    pub fn rules(&self) -> Vec<Rule> {
        let (mut rules, mut follows_rule) = (Vec::<Rule>::new(), false);
        for (&size, winner) in &self.by_size {
            let mut start = size;
            if let Some((last, winner)) = rules.last_mut().filter(|_| follows_rule).zip(winner.as_ref()) {
                let is_same = last.candidate == *winner;
                let end = if is_same { size } else { (*last.bytes.end() as f64 * size as f64).sqrt() as u64 };
                (last.bytes, start) = (*last.bytes.start()..=end, end + 1);
                if is_same {
                    continue;
                }
            }
            let Group { collective, ranks, .. } = self.group;
            rules.extend(winner.clone().map(|candidate| Rule {
                collective,
                ranks,
                bytes: start..=size,
                candidate,
            }));
            follows_rule = winner.is_some();
        }
        rules
    }

    /// The sizes that were asked for, others between them, and those at which a winner changes.
    pub fn group_to_confirm(&self) -> Group {
        let mut group = self.group.with_sizes_between();
        let points = Vec::from_iter(&self.by_size);
        let changes = points.windows(2).filter(|pair| pair[0].1 != pair[1].1).flatten();
        group.sizes.extend(changes.filter(|(_, winner)| winner.is_some()).map(|(size, _)| **size));
        group.sizes.sort_unstable();
        group.sizes.dedup();
        group
    }

    pub fn is_of(&self, rule: &Rule) -> bool {
        (self.group.collective, self.group.ranks) == (rule.collective, rule.ranks)
    }

    pub fn remove(&mut self, rule: &Rule) {
        self.by_size.range_mut(rule.bytes.clone()).for_each(|(_, winner)| *winner = None);
    }

    pub fn leave_out(&mut self, sizes: &[u64]) {
        self.by_size.extend(sizes.iter().map(|&size| (size, None)));
    }
}

impl Tuner<'_> {
    /// Measures the middle of each gap whose ends have different winners.
    pub(super) fn find_crossovers(
        &mut self,
        base: &Variables,
        winners: &mut Winners,
        until: f64,
    ) -> Result<()> {
        for _ in 0..HALVINGS {
            let points = Vec::from_iter(&winners.by_size);
            let is_open = |gap: &&[(&u64, _)]| {
                gap[0].1 != gap[1].1 && *gap[1].0 as f64 > NARROWEST_GAP * *gap[0].0 as f64
            };
            let gaps = Vec::from_iter(points.windows(2).filter(is_open));
            let sizes = Vec::from_iter(
                gaps.iter().filter_map(|gap| winners.group.between(*gap[0].0, *gap[1].0, 0.5)),
            );
            let mut candidates = Vec::new();
            for candidate in gaps.iter().copied().flatten().filter_map(|(_, winner)| winner.as_ref()) {
                candidates.extend((!candidates.contains(candidate)).then(|| candidate.clone()));
            }
            if sizes.is_empty() || self.launcher.time_used() > until {
                break;
            }
            // These candidates have been counted, and a size that the time did not reach is only a wider gap.
            let (tried, untried) = (self.outcome.tried, self.outcome.untried.len());
            let standings =
                self.race(base, candidates, &[Group { sizes, ..winners.group.clone() }], until)?;
            self.outcome.tried = tried;
            if self.outcome.untried.drain(untried..).count() == 0 {
                winners.by_size.extend(Winners::of(&standings, self.least_gain).by_size);
            }
            // A candidate that has now failed is not safe at the sizes that it won either.
            for winner in winners.by_size.values_mut() {
                winner.take_if(|each| standings.failed.contains(each));
            }
        }
        Ok(())
    }
}
