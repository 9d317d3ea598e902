//! Finds out whether a setting can harm a correct program, by making legal calls under it.

pub mod plan;

use std::collections::HashMap;

use plan::{Scope, Selection, Trial};

use super::libraries::Written;
use crate::model::{Collective, Error, Promises, Result, grouped};
use crate::sys::legal::Call;

/// Launches the legal calls. An outer `Err` ends the tuning, and an inner one says why a launch failed.
pub trait CallMaker {
    /// Makes at least the first of the calls, in a job of `world` ranks.
    fn make(
        &mut self,
        name: &str,
        written: &Written,
        world: usize,
        calls: &Selection,
    ) -> Result<Result<Made, String>>;
    /// Whether the library is MPI or UCC. Any other has none of these calls.
    fn has_calls(&self) -> bool;
    fn has_call(&self, call: &Call) -> bool;
    /// The smallest job that can be launched with at least this many ranks.
    fn world_for(&self, ranks: usize) -> Option<usize>;
    /// The share of the time limit that has gone.
    fn time_used(&self) -> f64;
}

/// What came of one launch of some calls.
#[derive(Debug, Default)]
pub struct Made {
    /// Whether each call that returned was right on every rank.
    pub are_right: Vec<bool>,
    /// The call after those aborted or hung.
    pub has_stopped: bool,
}

/// What a setting did to a call that the defaults get right.
#[derive(Clone, Debug, PartialEq)]
pub struct Harm {
    /// The user would have to promise all of these. Without any, no promise helps.
    pub needs: Promises,
    pub example: String,
}

#[derive(Debug, PartialEq)]
pub enum Safety {
    Safe,
    Harms(Harm),
    OutOfTime,
}

pub struct Checker {
    /// Each call that was made with the defaults, and whether it failed.
    by_default: HashMap<Call, bool>,
    /// The calls that fail whatever is set, and so say nothing of a setting.
    pub default_failures: Vec<String>,
    /// Only these are checked at every size once the defaults have aborted on some kind of data.
    tuned: Vec<Collective>,
}

impl Made {
    /// How each call that was begun went wrong, if it did.
    fn failures(&self) -> impl Iterator<Item = Option<&'static str>> {
        let returned = self.are_right.iter().map(|is_right| (!is_right).then_some("gives wrong values"));
        returned.chain(self.has_stopped.then_some(Some("aborts or hangs")))
    }
}

impl Checker {
    pub fn new(tuned: Vec<Collective>) -> Self {
        Self { by_default: HashMap::new(), default_failures: Vec::new(), tuned }
    }

    /// A launch ends at a call that aborts or hangs. The next is without the calls like it, and starts from the first
    /// call again, since some libraries change their algorithm once a communicator has been used a few times.
    pub fn check(
        &mut self,
        launcher: &mut dyn CallMaker,
        name: &str,
        written: &Written,
        scopes: &[Scope],
        assumed: &Promises,
    ) -> Result<Safety> {
        let (mut needs, mut example) = (Promises::new(), None);
        let never = |example| Ok(Safety::Harms(Harm { needs: Promises::new(), example }));
        let is_open = |trial: &Trial, needs: &Promises| {
            !trial.ruled_out_by.iter().any(|promise| assumed.contains(promise) || needs.contains(promise))
        };
        for (world, scopes) in
            grouped(scopes.iter().map(|scope| (launcher.world_for(scope.ranks), scope.clone())))
        {
            let Some(world) = world else { continue };
            let (mut trials, mut has_stopped) = (plan::trials(&scopes), true);
            while has_stopped {
                trials.retain(|trial| {
                    is_open(trial, &needs)
                        && launcher.has_call(&trial.call)
                        && !self.fails_anyway(&trial.call)
                });
                if trials.is_empty() {
                    break;
                } else if launcher.time_used() > 1.0 {
                    return Ok(Safety::OutOfTime);
                }
                let calls = || trials.iter().map(|trial| trial.call);
                let made = match launcher.make(name, written, world, &Selection::new(&scopes, calls()))? {
                    Ok(made) => made,
                    Err(cause) => return never(format!("a job fails: {cause}")),
                };
                for (trial, failure) in trials.iter().zip(made.failures()) {
                    let Some(failure) = failure.filter(|_| is_open(trial, &needs)) else { continue };
                    let is_known = self.by_default.contains_key(&trial.call);
                    if !is_known && !self.try_by_default(launcher, world, &scopes, calls().collect())? {
                        return Ok(Safety::OutOfTime);
                    } else if !self.fails_anyway(&trial.call) {
                        let harm = format!("{} {failure}", plan::describe(&trial.call));
                        let Some(&promise) = trial.ruled_out_by.first() else { return never(harm) };
                        needs.insert(promise);
                        example.get_or_insert(harm);
                    }
                }
                has_stopped = made.has_stopped;
            }
        }
        Ok(example.map_or(Safety::Safe, |example| Safety::Harms(Harm { needs, example })))
    }

    fn fails_anyway(&self, call: &Call) -> bool {
        self.by_default.get(call) == Some(&true)
    }

    /// Makes all the calls with the defaults. Returns whether there was time for that.
    fn try_by_default(
        &mut self,
        launcher: &mut dyn CallMaker,
        world: usize,
        scopes: &[Scope],
        mut calls: Vec<Call>,
    ) -> Result<bool> {
        while !calls.is_empty() {
            if launcher.time_used() > 1.0 {
                return Ok(false);
            }
            let made = launcher.make(
                "default",
                &Written::default(),
                world,
                &Selection::new(scopes, calls.clone()),
            )?;
            let made =
                made.map_err(|cause| Error::failure(format!("the default settings failed: {cause}")))?;
            for (&call, failure) in calls.iter().zip(made.failures()) {
                self.default_failures.extend(failure.map(|how| format!("{} {how}", plan::describe(&call))));
                self.by_default.insert(call, failure.is_some());
            }
            let Some(&last) = calls.get(made.are_right.len()) else { break };
            let is_alike = |call: &&Call| {
                (call.collective, call.data, call.ignored) == (last.collective, last.data, last.ignored)
            };
            let alike = calls.iter().filter(is_alike).filter(|_| !self.tuned.contains(&last.collective));
            self.by_default.extend(alike.map(|&call| (call, true)));
            calls.retain(|call| !self.fails_anyway(call));
        }
        Ok(true)
    }
}
