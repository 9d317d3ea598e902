//! Tries candidates against the default in rounds, and drops the clear losers after each.

use super::{Group, Tuner};
use crate::commands::tune::libraries::{Candidate, Variables, Written};
use crate::io::text;
use crate::model::{Error, Result};
use crate::series::balanced;

/// After each round but the last, a candidate stays in if it is among this many fastest at some size.
const PLACES: [usize; 2] = [3, 2];

/// A candidate with less than this share of the default's speed is dropped after one launch.
pub const CLEARLY_SLOWER: f64 = 0.8;

/// How the candidates of a race did.
pub struct Standings {
    pub groups: Vec<Group>,
    /// Each with its speed over the default's, at every size of every group in order. Those that were dropped
    /// early are here too, since a winner may prove unsafe.
    pub gains: Vec<(Candidate, Vec<f64>)>,
    pub failed: Vec<Candidate>,
}

struct Entrant {
    candidate: Candidate,
    /// For each round, the microseconds at every size.
    rounds: Vec<Vec<f64>>,
}

impl Entrant {
    fn gains(&self, default: &Self) -> Vec<f64> {
        // Other work can only add to a time, so the shortest of a few launches is the least misleading.
        let typical =
            |of: &Self, size: usize| of.rounds.iter().map(|round| round[size]).fold(f64::INFINITY, f64::min);
        (0..self.rounds[0].len()).map(|size| typical(default, size) / typical(self, size)).collect()
    }
}

impl Standings {
    /// Each size of each group, in the order of the gains.
    pub fn points(&self) -> impl Iterator<Item = (&Group, u64)> {
        Group::points(&self.groups)
    }
}

impl Tuner<'_> {
    /// Stops early once the share `until` of the time has gone. `base` is set in every launch.
    pub(super) fn race(
        &mut self,
        base: &Variables,
        candidates: Vec<Candidate>,
        groups: &[Group],
        until: f64,
    ) -> Result<Standings> {
        let default = Candidate { name: "default".to_owned(), ..Candidate::default() };
        let entrant = |candidate| Entrant { candidate, rounds: Vec::new() };
        let mut field = Vec::from_iter([default].into_iter().chain(candidates).map(entrant));
        let subject = text::list(text::distinct(groups.iter().map(|group| group.collective)));
        let is_tuned = Vec::from_iter(Group::points(groups).map(|(group, _)| !group.is_guard));
        let (mut failed, mut dropped) = (Vec::new(), Vec::new());
        for round in 0..=PLACES.len() {
            for index in balanced(field.len(), round).filter(|_| field.len() > 1).collect::<Vec<_>>() {
                let Entrant { candidate, rounds } = &mut field[index];
                if self.launcher.time_used() > until {
                    break;
                }
                let written = Written::of(candidate.all_variables()).on_top_of(base);
                match self.launcher.time(&candidate.name, &written, groups)? {
                    Ok(times) => rounds.push(times),
                    Err(cause) if index == 0 => {
                        return Err(Error::failure(format!("the default settings failed: {cause}")));
                    }
                    Err(cause) => {
                        self.outcome.excluded.push(format!("{} for {subject}: {cause}", candidate.name));
                        failed.push(candidate.clone());
                    }
                }
            }
            field.retain(|each| !failed.contains(&each.candidate));
            let untried = Vec::from_iter(
                field.extract_if(1.., |each| each.rounds.is_empty()).map(|each| each.candidate.name),
            );
            if !untried.is_empty() {
                self.outcome.unsettled.push(format!(
                    "The time ran out before {} had been tried for {subject}; raise --time-limit.",
                    text::some_of(untried)
                ));
            }
            self.outcome.tried += if round == 0 { field.len() - 1 } else { 0 };
            if let Some(&places) = PLACES.get(round) {
                let gains = Vec::from_iter(field[1..].iter().map(|each| each.gains(&field[0])));
                // One launch may be unlucky, so at first a candidate need only not be clearly slower than the default.
                let least = if round == 0 { CLEARLY_SLOWER } else { self.least_gain.sqrt() };
                let is_placed = |size: usize, gain: f64| {
                    is_tuned[size]
                        && gain >= least
                        && gains.iter().filter(|other| other[size] > gain).count() < places
                };
                let mut stays = gains.iter().map(|own| {
                    own.iter().enumerate().any(|(size, &gain)| is_placed(size, gain))
                        || own.iter().any(|&gain| gain >= self.least_gain)
                            && gains.iter().all(|other| overall(other) <= overall(own))
                });
                dropped.extend(field.extract_if(1.., |_| stays.next() != Some(true)));
            }
        }
        let gains =
            field[1..].iter().chain(&dropped).map(|each| (each.candidate.clone(), each.gains(&field[0])));
        Ok(Standings { groups: groups.to_vec(), gains: gains.collect(), failed })
    }
}

pub fn overall(gains: &[f64]) -> f64 {
    gains.iter().map(|gain| gain.ln()).sum()
}
