//! The proof of a gain: fresh launches with the settings and without, judged as `gate` judges.

use super::{CONTENDERS, Group, Tuner};
use crate::commands::tune::libraries::{Rule, Written};
use crate::commands::tune::outcome::Measured;
use crate::model::{Error, Result, median};
use crate::results::analysis::difference::{self, Difference};
use crate::series::balanced;
/// The chance that settings which change nothing are found faster at any size, in any of their confirmations.
const FALSE_GAIN_RATE: f64 = 0.05;

/// The launches are made once more if the first lot leaves a gain or a loss in doubt.
const LOOKS: usize = 2;

/// How the settings did at one size.
pub struct Verdict {
    pub measured: Measured,
    /// They are surely faster, and by enough.
    pub wins: bool,
    pub loses_surely: bool,
    /// They are surely slower, or seem slower by as much as a gain would have to be.
    pub loses: bool,
}

impl Verdict {
    pub fn is_under(&self, rule: &Rule) -> bool {
        let speed = self.measured.speed;
        rule.holds_at(speed.collective, speed.ranks, speed.bytes)
    }
}

/// Why there are no verdicts.
pub enum Unconfirmed {
    OutOfTime,
    Failed(String),
}

impl Tuner<'_> {
    pub(super) fn confirm(
        &mut self,
        base: &Written,
        tuned: &Written,
        groups: &[Group],
    ) -> Result<Result<Vec<Verdict>, Unconfirmed>> {
        let points = Vec::from_iter(Group::points(groups));
        let chances = LOOKS * CONTENDERS * points.iter().filter(|(group, _)| !group.is_guard).count();
        let (risk, least) = (FALSE_GAIN_RATE / chances as f64, self.least_gain.ln());
        // With the fewest launches that can decide, one stray launch would undo any gain.
        let rounds = (difference::launches_needed(risk) + 1).next_multiple_of(2);
        let (sides, mut times) = ([base, tuned], [Vec::new(), Vec::new()]);
        let mut verdicts = Vec::<Verdict>::new();
        self.launcher.begin_evidence();
        for _ in 0..LOOKS {
            for side in (0..rounds).flat_map(|round| balanced(2, round)) {
                if self.launcher.time_used() > 1.0 {
                    return Ok(Err(Unconfirmed::OutOfTime));
                }
                match self.launcher.time(["default", "tuned"][side], sides[side], groups)? {
                    Ok(launch) => times[side].push(launch),
                    Err(cause) if side == 0 => {
                        return Err(Error::failure(format!("the default settings failed: {cause}")));
                    }
                    Err(cause) => return Ok(Err(Unconfirmed::Failed(cause))),
                }
            }
            let verdict = |(index, &(group, bytes)): (usize, &(&Group, u64))| {
                let [default, tuned] =
                    times.each_ref().map(|all| Vec::from_iter(all.iter().map(|launch| launch[index])));
                // The backend lacks this guard's collective.
                if default.iter().all(|us| us.is_nan()) {
                    return None;
                }
                let tuned =
                    Vec::from_iter(tuned.into_iter().map(|us: f64| if us.is_nan() { f64::MAX } else { us }));
                let shift = Difference::of_rounds(&default, &tuned).shift(risk);
                let [default_us, tuned_us] = [default, tuned].map(|times| median(times).unwrap_or(f64::NAN));
                let loses_surely = shift.low > 0.0 && shift.estimate > least / 2.0;
                let measured = Measured {
                    speed: group.speed(bytes, default_us / tuned_us),
                    default_us,
                    tuned_us,
                    interval: [(-shift.high).exp(), (-shift.low).exp()],
                    is_guard: group.is_guard,
                };
                let wins = !group.is_guard && shift.high < 0.0 && -shift.estimate >= least;
                Some(Verdict { measured, wins, loses_surely, loses: loses_surely || shift.estimate >= least })
            };
            verdicts = points.iter().enumerate().filter_map(verdict).collect();
            let any = |is: &dyn Fn(&Verdict) -> bool| verdicts.iter().any(is);
            let may_win = |doubted: &Verdict| {
                let Measured { speed, is_guard, .. } = doubted.measured;
                let has_won = any(&|each| each.wins && each.measured.speed.collective == speed.collective);
                !is_guard && speed.gain >= self.least_gain && !has_won
            };
            let may_lose = any(&|each| each.wins) && any(&|each| each.loses);
            if any(&|each| each.loses_surely) || !may_lose && !any(&may_win) {
                break;
            }
        }
        Ok(Ok(verdicts))
    }
}
