//! The samples of a watch, in bounded space however long it lasts.

use std::collections::BTreeMap;

use super::streaks::Streaks;
use crate::commands::diagnose::search::{Pair, median, quantile};
use crate::model::{Spell, grouped};

/// Samples are kept until there are this many, and are then judged and only counted.
const MOST_PENDING: usize = 1 << 18;
/// Beyond this many spells, the two that lie closest together become one.
const MOST_SPELLS: usize = 100;
/// A sample is a mean, which is noisier than the medians that lasting faults are judged by.
const NOISE_MARGIN: f64 = 1.05;
/// A fault can last through a round in which its host rests, or meets no slow sample.
const LONGEST_LULL_MS: f64 = 400.0;
/// A sample that takes so many times its usual time, and so much longer, has all but stopped.
const STALL_FACTOR: f64 = 4.0;
const LEAST_STALL_MS: f64 = 400.0;
/// So many samples in a row show what a pair can do.
const STRETCH: usize = 5;

#[derive(Clone, Copy)]
pub struct Sample {
    pub pair: Pair,
    /// Of all its passes, in the slower direction.
    pub us: f64,
    pub both_us: f64,
}

#[derive(Clone, Default)]
pub struct Count {
    pub samples: u64,
    pub slow: u64,
    /// The slow samples in which the pair all but stopped.
    pub stalls: u64,
    pub watched_ms: f64,
    pub slow_ms: f64,
    /// The time that the slow samples took beyond their usual.
    pub lost_ms: f64,
    /// The sum of the slow samples' shares of the usual bandwidth.
    pub slow_shares: f64,
    pub worst_slowdown: f64,
    pub spells: Vec<Spell>,
}

impl Count {
    pub fn sum<'a>(counts: impl IntoIterator<Item = &'a Self>) -> Self {
        let (mut sum, mut spells) = (Self::default(), Vec::new());
        for count in counts {
            sum.samples += count.samples;
            sum.slow += count.slow;
            sum.stalls += count.stalls;
            sum.watched_ms += count.watched_ms;
            sum.slow_ms += count.slow_ms;
            sum.lost_ms += count.lost_ms;
            sum.slow_shares += count.slow_shares;
            sum.worst_slowdown = sum.worst_slowdown.max(count.worst_slowdown);
            spells.extend_from_slice(&count.spells);
        }
        spells.sort_by(|a, b| a.started_unix_ms.total_cmp(&b.started_unix_ms));
        spells.into_iter().for_each(|spell| sum.add_spell(spell));
        sum
    }

    /// Spells must come in the order of their starts.
    fn add_spell(&mut self, spell: Spell) {
        let spells = &mut self.spells;
        spells.push(spell);
        let lull = |at: usize| spells[at].started_unix_ms - spells[at - 1].finished_unix_ms;
        let joined = match spells.len() - 1 {
            last if last > 0 && lull(last) <= LONGEST_LULL_MS => Some(last),
            MOST_SPELLS.. => (1..spells.len()).min_by(|&a, &b| lull(a).total_cmp(&lull(b))),
            _ => None,
        };
        if let Some(at) = joined {
            spells[at - 1].finished_unix_ms =
                spells.remove(at).finished_unix_ms.max(spells[at - 1].finished_unix_ms);
        }
    }

    fn add_slow(&mut self, during: Spell, slowdown: f64) {
        let length_ms = during.finished_unix_ms - during.started_unix_ms;
        self.slow += 1;
        self.slow_ms += length_ms;
        self.lost_ms += length_ms * (1.0 - 1.0 / slowdown);
        self.slow_shares += 1.0 / slowdown;
        self.add_spell(during);
    }
}

#[derive(Clone, Default)]
struct Judged {
    /// Each pair's usual time, and its count.
    pairs: BTreeMap<Pair, (f64, Count)>,
    /// The samples that were slow along with the others of their round, and stalls between samples.
    shared: Count,
    streaks: Streaks,
}

pub struct Log {
    factor: f64,
    pending: Vec<(Spell, Vec<Sample>)>,
    judged: Judged,
}

impl Log {
    /// A sample is slow if it takes `factor` times as long as is usual for its pair.
    pub fn new(factor: f64) -> Self {
        Self { factor: NOISE_MARGIN * factor, pending: Vec::new(), judged: Judged::default() }
    }

    pub fn add(&mut self, during: Spell, round: Vec<Sample>) {
        let is_full = self.pending.len() * round.len() >= MOST_PENDING;
        self.pending.push((during, round));
        if is_full {
            self.judged = self.judge();
            self.pending.clear();
        }
    }

    /// The count of each pair, that of the samples which were slow in company, and the streaks.
    pub fn counts(&self) -> (Vec<(Pair, Count)>, Count, Streaks) {
        let Judged { pairs, shared, streaks } = self.judge();
        (pairs.into_iter().map(|(pair, (_, count))| (pair, count)).collect(), shared, streaks)
    }

    /// The lower quartile of each pair's samples. A pair that was slow for longer than that allows is
    /// held to its best stretch instead, though to no more than the faster pairs usually reach.
    fn usual_times(&self) -> Vec<(Pair, f64)> {
        let samples = self.pending.iter().flat_map(|(_, round)| round);
        let by_pair = grouped(samples.map(|sample| (sample.pair, sample.us)));
        let quartiles: Vec<f64> = by_pair.values().map(|times_us| quantile(times_us.clone(), 0.25)).collect();
        let least_us = if quartiles.len() > 1 { quantile(quartiles.clone(), 0.25) } else { 0.0 };
        let usual = |((pair, times_us), quartile_us): ((Pair, Vec<f64>), f64)| {
            let stretches = times_us.windows(STRETCH).map(|stretch| median(stretch.to_vec()));
            let best_us = stretches.fold(quartile_us, f64::min).max(least_us);
            (pair, if self.factor * best_us <= quartile_us { best_us } else { quartile_us })
        };
        by_pair.into_iter().zip(quartiles).map(usual).collect()
    }

    fn judge(&self) -> Judged {
        let mut judged = self.judged.clone();
        if self.pending.is_empty() {
            return judged;
        }
        for (pair, us) in self.usual_times() {
            let usual_us = &mut judged.pairs.entry(pair).or_insert((f64::INFINITY, Count::default())).0;
            *usual_us = usual_us.min(us);
        }
        // The ranks spend this part of a round on meeting and reporting.
        let untimed_ms = |during: &Spell, round: &[Sample]| {
            let slowest_us = round.iter().map(|each| each.both_us).fold(0.0, f64::max);
            (during.finished_unix_ms - during.started_unix_ms - slowest_us / 1e3).max(0.0)
        };
        let usual_untimed_ms =
            median(self.pending.iter().map(|(during, round)| untimed_ms(during, round)).collect());
        let is_stall =
            |ms: f64, usual_ms: f64| ms >= (STALL_FACTOR * usual_ms).max(usual_ms + LEAST_STALL_MS);
        for (during, round) in &self.pending {
            let slowdowns: Vec<f64> = round.iter().map(|each| each.us / judged.pairs[&each.pair].0).collect();
            // What slows most pairs of a round is no fault of any one of them.
            let common = if round.len() > 1 { median(slowdowns.clone()).max(1.0) } else { 1.0 };
            if is_stall(untimed_ms(during, round), usual_untimed_ms) {
                judged.shared.add_spell(*during);
            }
            let pairs = round.iter().map(|sample| sample.pair);
            judged.streaks.add(*during, pairs.zip(slowdowns.iter().map(|&slowdown| slowdown >= self.factor)));
            for (sample, slowdown) in round.iter().zip(slowdowns) {
                let Some((usual_us, count)) = judged.pairs.get_mut(&sample.pair) else { continue };
                count.samples += 1;
                count.worst_slowdown = count.worst_slowdown.max(slowdown);
                count.watched_ms += during.finished_unix_ms - during.started_unix_ms;
                if slowdown >= self.factor * common {
                    count.add_slow(*during, slowdown);
                    count.stalls += u64::from(is_stall(sample.us / 1e3, *usual_us / 1e3));
                } else if common >= self.factor {
                    judged.shared.add_slow(*during, slowdown);
                }
            }
        }
        judged
    }
}

#[test]
fn spells_stay_few_and_keep_their_whole_extent() {
    let mut count = Count::default();
    for second in 0..5000 {
        let started_unix_ms = 1e3 * f64::from(second);
        count.add_slow(Spell { started_unix_ms, finished_unix_ms: started_unix_ms + 100.0 }, 2.0);
    }
    let extent = (count.spells[0].started_unix_ms, count.spells[MOST_SPELLS - 1].finished_unix_ms);
    assert_eq!((count.spells.len(), extent, count.slow_ms), (MOST_SPELLS, (0.0, 4_999_100.0), 500_000.0));
}
