//! Tries candidates against the default in rounds, and drops the clear losers after each.

use super::{Group, Tuner};
use crate::commands::tune::libraries::{Candidate, Variables};
use crate::io::text;
use crate::model::{Error, Result};
use crate::series::balanced;

/// After each round but the last, a candidate stays in if it is among this many fastest at some size.
const PLACES: [usize; 2] = [3, 2];

/// A candidate with less than this share of the default's speed is dropped after one launch.
const CLEARLY_SLOWER: f64 = 0.8;

/// How the candidates that finished a race did.
pub struct Standings {
    pub groups: Vec<Group>,
    /// Each with its speed over the default's, at every size of every group in order.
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
        let mut field = Vec::from_iter(
            [default]
                .into_iter()
                .chain(candidates)
                .map(|candidate| Entrant { candidate, rounds: Vec::new() }),
        );
        let subject = text::list(text::distinct(groups.iter().map(|group| group.collective)));
        let mut failed = Vec::new();
        for round in 0..=PLACES.len() {
            for index in balanced(field.len(), round).filter(|_| field.len() > 1).collect::<Vec<_>>() {
                let Entrant { candidate, rounds } = &mut field[index];
                if self.launcher.time_used() > until {
                    break;
                }
                match self.launch_all(&candidate.name, &[&base[..], &candidate.variables].concat(), groups)? {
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
                self.outcome.untried.push(format!(
                    "{} for {subject}: the time ran out; raise --time-limit",
                    text::list(untried)
                ));
            }
            self.outcome.tried += if round == 0 { field.len() - 1 } else { 0 };
            if let Some(&places) = PLACES.get(round) {
                let gains = Vec::from_iter(field[1..].iter().map(|each| each.gains(&field[0])));
                // One launch may be unlucky, so at first a candidate need only not be clearly slower than the default.
                let least = if round == 0 { CLEARLY_SLOWER } else { self.least_gain.sqrt() };
                let is_placed = |size: usize, gain: f64| {
                    gain >= least && gains.iter().filter(|other| other[size] > gain).count() < places
                };
                let mut stays = gains.iter().map(|own| {
                    own.iter().enumerate().any(|(size, &gain)| is_placed(size, gain))
                        || self.gains_everywhere(own) && is_best_overall(own, &gains)
                });
                let mut is_default = true;
                field.retain(|_| std::mem::take(&mut is_default) || stays.next() == Some(true));
            }
        }
        let gains = field[1..].iter().map(|each| (each.candidate.clone(), each.gains(&field[0]))).collect();
        Ok(Standings { groups: groups.to_vec(), gains, failed })
    }

    /// The microseconds at every size of every group, from one launch of each group.
    pub(super) fn launch_all(
        &mut self,
        name: &str,
        variables: &Variables,
        groups: &[Group],
    ) -> Result<Result<Vec<f64>, String>> {
        let mut all = Vec::new();
        for group in groups {
            match self.launcher.launch(name, variables, group)? {
                Ok(times) => all.extend(times),
                Err(cause) => return Ok(Err(cause)),
            }
        }
        Ok(Ok(all))
    }

    fn gains_everywhere(&self, gains: &[f64]) -> bool {
        gains.iter().any(|&gain| gain >= self.least_gain)
            && gains.iter().all(|&gain| gain * self.least_gain > 1.0)
    }

    /// The best candidate that is worth having at some size, and costs less than that at the others.
    pub(super) fn best_everywhere(&mut self, standings: &Standings) -> Option<Candidate> {
        let harmless = standings.gains.iter().filter(|(_, gains)| self.gains_everywhere(gains));
        let best = harmless.max_by(|(_, left), (_, right)| overall(left).total_cmp(&overall(right)));
        for (candidate, gains) in standings.gains.iter().filter(|_| best.is_none()) {
            let [least, most] =
                [f64::min, f64::max].map(|extreme| gains.iter().copied().reduce(extreme).unwrap_or(1.0));
            if most >= self.least_gain {
                self.outcome.removed.push(format!(
                    "{}: it seemed {}× faster at one size, but {}× slower at another, and cannot be confined to sizes; tune only the sizes that you use",
                    candidate.name, text::factor(most), text::factor(1.0 / least)
                ));
            }
        }
        best.map(|(candidate, _)| candidate.clone())
    }
}

fn overall(gains: &[f64]) -> f64 {
    gains.iter().map(|gain| gain.ln()).sum()
}

fn is_best_overall(own: &[f64], all: &[Vec<f64>]) -> bool {
    all.iter().all(|other| overall(other) <= overall(own))
}
