//! The candidates that are worth having at each size, the rules that follow, and the search for where one ends.

use std::collections::BTreeMap;

use super::race::{CLEARLY_SLOWER, Standings, overall};
use super::{Group, Tuner};
use crate::commands::tune::group::Speed;
use crate::commands::tune::libraries::{Candidate, Rule, Variables};
use crate::model::Result;

/// The winner of the size before is kept unless another is this many times as fast, which makes fewer rules.
const TIE: f64 = 1.04;
/// How often the gap between two winners is halved.
const HALVINGS: usize = 2;
/// A crossover need not be known more closely than this ratio of sizes.
const NARROWEST_GAP: f64 = 1.5;

/// For each measured size of a group, the candidates with their gains, best first. With none, the default stays.
pub struct Shortlist {
    pub group: Group,
    /// If not, every size has the same candidates in the same order.
    pub is_confined: bool,
    by_size: BTreeMap<u64, Vec<(Candidate, f64)>>,
}

/// A candidate that is worth having at some size, and that holds at all.
pub struct Contender {
    pub candidate: Candidate,
    pub best: Speed,
    /// Where it is slower than the default, and whether that is at a size which is only a guard.
    pub loss: Option<(Speed, bool)>,
}

impl Standings {
    fn gain_of(&self, candidate: &Candidate, group: &Group, size: u64) -> f64 {
        let gains = self.gains.iter().filter(|(each, _)| each == candidate).flat_map(|(_, gains)| gains);
        self.points().zip(gains).find(|(point, _)| *point == (group, size)).map_or(1.0, |(_, &gain)| gain)
    }

    /// Best first. A guard's size must be clearly slower to count here, since the confirmation looks at it again.
    pub fn contenders(&self, least_gain: f64) -> Vec<Contender> {
        let mut sorted = Vec::from_iter(&self.gains);
        sorted.sort_by(|left, right| overall(&right.1).total_cmp(&overall(&left.1)));
        let contender = |(candidate, gains): &(Candidate, Vec<f64>)| {
            let speeds = self
                .points()
                .zip(gains)
                .map(|((group, bytes), &gain)| (group.speed(bytes, gain), group.is_guard));
            let mut speeds = Vec::from_iter(speeds);
            speeds.sort_by(|left, right| left.0.gain.total_cmp(&right.0.gain));
            let (best, _) =
                *speeds.iter().rfind(|(speed, is_guard)| !is_guard && speed.gain >= least_gain)?;
            let at_tuned =
                speeds.iter().find(|(speed, is_guard)| !is_guard && speed.gain * least_gain <= 1.0);
            let loss = at_tuned.or(speeds.first().filter(|(speed, _)| speed.gain < CLEARLY_SLOWER)).copied();
            Some(Contender { candidate: candidate.clone(), best, loss })
        };
        sorted.into_iter().filter_map(contender).collect()
    }
}

impl Shortlist {
    /// The standings are of one group.
    pub fn by_size(Standings { groups, gains, .. }: &Standings, least_gain: f64) -> Self {
        let ranked = |(index, &size): (usize, &u64)| {
            let all = gains.iter().map(|(candidate, gains)| (candidate.clone(), gains[index]));
            let mut worthwhile = Vec::from_iter(all.filter(|&(_, gain)| gain >= least_gain));
            worthwhile.sort_by(|left, right| right.1.total_cmp(&left.1));
            (size, worthwhile)
        };
        let by_size = groups[0].sizes.iter().enumerate().map(ranked).collect();
        Self { group: groups[0].clone(), is_confined: true, by_size }
    }

    pub fn everywhere(group: Group, standings: &Standings, contenders: &[Contender]) -> Self {
        let ranked = |size| {
            let gain = |each: &Contender| standings.gain_of(&each.candidate, &group, size);
            Vec::from_iter(contenders.iter().map(|each| (each.candidate.clone(), gain(each))))
        };
        let by_size = group.sizes.iter().map(|&size| (size, ranked(size))).collect();
        Self { group, is_confined: false, by_size }
    }

    fn winners(&self) -> Vec<(u64, Option<&Candidate>)> {
        let (mut winners, mut last) = (Vec::new(), None);
        for (&size, ranked) in &self.by_size {
            let ties = ranked.iter().find(|(each, gain)| Some(each) == last && gain * TIE >= ranked[0].1);
            last = ties.or(ranked.first()).map(|(candidate, _)| candidate);
            winners.push((size, last));
        }
        winners
    }

    /// A rule spans the neighbouring sizes that one candidate won. Two rules meet halfway, and a rule
    /// beside the default ends at the last size that it won.
    pub fn rules(&self) -> Vec<Rule> {
        let (mut rules, mut follows_rule) = (Vec::<Rule>::new(), false);
        for (size, winner) in self.winners() {
            let mut start = size;
            if let Some((last, winner)) = rules.last_mut().filter(|_| follows_rule).zip(winner) {
                let is_same = last.candidate == *winner;
                let end = if is_same { size } else { (*last.bytes.end() as f64 * size as f64).sqrt() as u64 };
                (last.bytes, start) = (*last.bytes.start()..=end, end + 1);
                if is_same {
                    continue;
                }
            }
            let (Group { collective, ranks, .. }, is_confined) = (self.group.clone(), self.is_confined);
            let rule = |candidate| Rule {
                collective,
                ranks,
                more_ranks: 0,
                bytes: start..=size,
                is_confined,
                candidate,
            };
            rules.extend(winner.cloned().map(rule));
            follows_rule = winner.is_some();
        }
        rules
    }

    /// The sizes that were asked for, others between them, and those at which a winner changes.
    pub fn group_to_confirm(&self) -> Group {
        let (mut group, winners) = (self.group.with_sizes_between(), self.winners());
        let changes = winners.windows(2).filter(|pair| pair[0].1 != pair[1].1).flatten();
        group.sizes.extend(changes.filter(|(_, winner)| winner.is_some()).map(|(size, _)| size));
        group.sizes.sort_unstable();
        group.sizes.dedup();
        group
    }

    /// Where a candidate gained most.
    pub fn best_of(&self, candidate: &Candidate) -> Option<Speed> {
        let all =
            self.by_size.iter().flat_map(|(&size, ranked)| ranked.iter().map(move |entry| (size, entry)));
        let own = all
            .filter(|(_, (each, _))| each == candidate)
            .map(|(size, &(_, gain))| self.group.speed(size, gain));
        own.max_by(|left, right| left.gain.total_cmp(&right.gain))
    }

    /// Takes out the candidates that `is_out` picks at the sizes where a rule holds, which lets the next one in.
    pub fn remove(&mut self, rule: &Rule, is_out: impl Fn(&Candidate) -> bool) {
        let Group { collective, ranks, .. } = self.group;
        for (_, ranked) in
            self.by_size.iter_mut().filter(|(size, _)| rule.holds_at(collective, ranks, **size))
        {
            ranked.retain(|(candidate, _)| !is_out(candidate));
        }
    }

    /// Keeps the default at a size, which cuts a rule in two.
    pub fn leave_out(&mut self, size: u64) {
        self.by_size.insert(size, Vec::new());
    }
}

impl Tuner<'_> {
    /// Measures the middle of each gap whose ends have different winners.
    pub(super) fn find_crossovers(
        &mut self,
        base: &Variables,
        shortlist: &mut Shortlist,
        until: f64,
    ) -> Result<()> {
        for _ in 0..HALVINGS {
            let winners = shortlist.winners();
            let is_open =
                |gap: &&[(u64, _)]| gap[0].1 != gap[1].1 && gap[1].0 as f64 > NARROWEST_GAP * gap[0].0 as f64;
            let gaps = Vec::from_iter(winners.windows(2).filter(is_open));
            let sizes = Vec::from_iter(
                gaps.iter().filter_map(|gap| shortlist.group.between(gap[0].0, gap[1].0, 0.5)),
            );
            let candidates = gaps.iter().copied().flatten().filter_map(|(_, winner)| winner.cloned());
            let candidates = crate::io::text::distinct(candidates);
            if sizes.is_empty() || self.launcher.time_used() > until {
                break;
            }
            // These candidates have been counted, and a size that the time did not reach is only a wider gap.
            let (tried, unsettled) = (self.outcome.tried, self.outcome.unsettled.len());
            let standings =
                self.race(base, candidates, &[Group { sizes, ..shortlist.group.clone() }], until)?;
            self.outcome.tried = tried;
            if self.outcome.unsettled.drain(unsettled..).count() == 0 {
                shortlist.by_size.extend(Shortlist::by_size(&standings, self.least_gain).by_size);
            }
            // A candidate that has now failed is not safe at the sizes that it won either.
            for ranked in shortlist.by_size.values_mut() {
                ranked.retain(|(candidate, _)| !standings.failed.contains(candidate));
            }
        }
        Ok(())
    }
}
