//! The proof of what is written: fresh launches with it and without, judged as `gate` judges.

use super::{Group, Tuner};
use crate::commands::tune::libraries::{Rule, Variables, Written};
use crate::commands::tune::render::Gain;
use crate::model::{Error, Result, median};
use crate::results::analysis::difference::{Difference, launches_needed};
use crate::series::balanced;

/// The chance that a setting which changes nothing is found faster at any size.
const FALSE_GAIN_RATE: f64 = 0.04;

/// How the written settings did at one size.
pub struct Verdict {
    pub gain: Gain,
    /// They are surely faster, and by enough.
    pub wins: bool,
    pub loses_surely: bool,
    /// They are surely slower, or seem slower by as much as a gain would have to be.
    pub loses: bool,
}

impl Verdict {
    pub fn is_under(&self, rule: &Rule) -> bool {
        (self.gain.collective, self.gain.ranks) == (rule.collective, rule.ranks)
            && rule.bytes.contains(&self.gain.bytes)
    }
}

impl Tuner<'_> {
    /// Returns `None`, with the reason in the outcome, if the settings failed or the time ran out.
    pub(super) fn confirm(
        &mut self,
        base: &Variables,
        written: &Written,
        groups: &[Group],
    ) -> Result<Option<Vec<Verdict>>> {
        let mut tuned = written.variables.clone();
        if let Some(file) = &written.file {
            tuned.push((file.variable.to_owned(), self.launcher.place(file)?.display().to_string()));
        }
        let sizes = Vec::from_iter(
            groups.iter().flat_map(|group| group.sizes.iter().map(move |&bytes| (group, bytes))),
        );
        let risk = FALSE_GAIN_RATE / sizes.len() as f64;
        // With the fewest launches that can decide, one stray launch would undo any gain.
        let rounds = (launches_needed(risk) + 1).next_multiple_of(2);
        let mut times = [Vec::new(), Vec::new()];
        self.launcher.begin_evidence();
        for side in (0..rounds).flat_map(|round| balanced(2, round)) {
            if self.launcher.time_used() > 1.0 {
                self.outcome.untried.push(
                    "what the search found: the time ran out before it was confirmed; raise --time-limit"
                        .to_owned(),
                );
                return Ok(None);
            }
            match self.launch_all(["default", "tuned"][side], [base, &tuned][side], groups)? {
                Ok(launch) => times[side].push(launch),
                Err(cause) if side == 0 => {
                    return Err(Error::failure(format!("the default settings failed: {cause}")));
                }
                Err(cause) => {
                    self.outcome
                        .untried
                        .push(format!("what the search found: a launch with it failed: {cause}"));
                    return Ok(None);
                }
            }
        }
        let least = self.least_gain.ln();
        let verdict = |(index, (group, bytes)): (usize, (&Group, u64))| {
            let [default, tuned] =
                times.each_ref().map(|launches| Vec::from_iter(launches.iter().map(|launch| launch[index])));
            let [default_us, tuned_us] =
                [&default, &tuned].map(|us| median(us.iter().copied()).unwrap_or(f64::NAN));
            let shift = Difference::of_rounds(&default, &tuned).shift(risk);
            let loses_surely = shift.low > 0.0 && shift.estimate > least / 2.0;
            let interval = [(-shift.high).exp(), (-shift.low).exp()];
            Verdict {
                gain: Gain {
                    collective: group.collective,
                    ranks: group.ranks,
                    bytes,
                    default_us,
                    tuned_us,
                    interval,
                    setting: String::new(),
                },
                wins: shift.high < 0.0 && -shift.estimate >= least,
                loses_surely,
                loses: loses_surely || shift.estimate >= least,
            }
        };
        Ok(Some(sizes.into_iter().enumerate().map(verdict).collect()))
    }
}
