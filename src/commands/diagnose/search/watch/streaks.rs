//! Samples of one end that are slow without a break, whichever partner it has. A single drop is a small
//! share of a long watch, so counts over the whole watch lose it in the noise, and its streak does not.

use std::collections::BTreeMap;

use super::{FALSE_ALARM_CHANCE, FEWEST_SAMPLES};
use crate::commands::diagnose::search::Pair;
use crate::model::Spell;

/// A shorter streak must come again to count.
const LEAST_STREAK_MS: f64 = 2000.0;

#[derive(Clone, Copy, Default)]
struct Tally {
    samples: u64,
    slow: u64,
}

impl Tally {
    fn without(self, part: Self) -> Self {
        Self { samples: self.samples - part.samples, slow: self.slow - part.slow }
    }

    /// Never zero, since a few clean samples do not prove a clean network.
    fn slow_share(self) -> f64 {
        (self.slow + 1) as f64 / (self.samples + 2) as f64
    }
}

#[derive(Clone, Copy)]
struct Streak {
    length: u64,
    /// The link while the partner has been the same, and else the end as a pair with itself.
    culprit: Pair,
    started_unix_ms: f64,
    /// The samples of all pairs before it began.
    before: Tally,
}

#[derive(Clone, Copy, Default)]
struct End {
    own: Tally,
    current: Option<Streak>,
    /// The longest streak that lasted, and the other pairs' samples meanwhile.
    longest: Option<(Streak, Tally)>,
}

#[derive(Clone, Default)]
pub struct Streaks {
    all: Tally,
    ends: BTreeMap<usize, End>,
}

impl Streaks {
    /// Takes the pairs of a round, and whether each was slow.
    pub fn add(&mut self, during: Spell, round: impl Iterator<Item = (Pair, bool)> + Clone) {
        let before = self.all;
        for (_, is_slow) in round.clone() {
            self.all = Tally { samples: self.all.samples + 1, slow: self.all.slow + u64::from(is_slow) };
        }
        for (number, pair, is_slow) in
            round.flat_map(|(pair, is_slow)| [pair.0, pair.1].map(|end| (end, pair, is_slow)))
        {
            let end = self.ends.entry(number).or_default();
            end.own = Tally { samples: end.own.samples + 1, slow: end.own.slow + u64::from(is_slow) };
            if !is_slow {
                end.current = None;
                continue;
            }
            let Spell { started_unix_ms, finished_unix_ms } = during;
            let streak =
                end.current.get_or_insert(Streak { length: 0, culprit: pair, started_unix_ms, before });
            streak.length += 1;
            if streak.culprit != pair {
                streak.culprit = (number, number);
            }
            let length = streak.length;
            if finished_unix_ms - streak.started_unix_ms >= LEAST_STREAK_MS
                && length >= end.longest.map_or(FEWEST_SAMPLES, |(longest, _)| longest.length)
            {
                let others = self.all.without(streak.before).without(Tally { samples: length, slow: length });
                end.longest = Some((*streak, others));
            }
        }
    }

    /// The ends and links with a streak that chance would not give. Their samples are held to be slow as often
    /// as the other pairs' were, over the watch or during the streak, whichever is more.
    pub fn culprits(&self) -> impl Iterator<Item = Pair> {
        self.ends.values().filter_map(|end| {
            let (streak, meanwhile) = end.longest?;
            let share = self.all.without(end.own).slow_share().max(meanwhile.slow_share());
            let starts = 2.0 * self.all.samples as f64;
            (starts * share.powf(streak.length as f64) <= FALSE_ALARM_CHANCE).then_some(streak.culprit)
        })
    }
}
