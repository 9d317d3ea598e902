//! Finds out whether a setting can harm a correct program, by making legal calls under it.

pub mod plan;

use std::collections::HashMap;

use plan::{Scope, Selection, Trial};

use super::libraries::Written;
use super::promise::Promises;
use super::search::Launcher;
use crate::model::{Error, Result, grouped};
use crate::sys::legal::Call;

/// What came of one launch of some calls.
#[derive(Debug, Default)]
pub struct Made {
    /// Whether each call that returned was right on every rank.
    pub are_right: Vec<bool>,
    /// Why the call after those never returned.
    pub stop: Option<String>,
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

#[derive(Default)]
pub struct Checker {
    /// Each call that was made with the defaults, and how it failed if it did.
    by_default: HashMap<Call, Option<String>>,
    /// The calls that fail whatever is set, and so say nothing of a setting.
    pub default_failures: Vec<String>,
}

impl Made {
    /// How each call that was begun went wrong, if it did.
    fn failures(self) -> impl Iterator<Item = Option<String>> {
        let returned =
            self.are_right.into_iter().map(|is_right| (!is_right).then(|| "gives wrong values".to_owned()));
        returned.chain(self.stop.map(|cause| Some(format!("aborts or hangs ({cause})"))))
    }
}

impl Checker {
    /// A launch ends at a call that aborts or hangs, and the next goes on without the calls like it.
    pub fn check(
        &mut self,
        launcher: &mut dyn Launcher,
        name: &str,
        written: &Written,
        scopes: &[Scope],
        assumed: &Promises,
    ) -> Result<Safety> {
        let (mut needs, mut example) = (Promises::new(), None);
        for (world, scopes) in
            grouped(scopes.iter().map(|scope| (launcher.world_for(scope.ranks), scope.clone())))
        {
            let Some(world) = world else { continue };
            let mut left = plan::trials(&scopes);
            let is_open = |trial: &Trial, needs: &Promises| {
                !trial.ruled_out_by.iter().any(|promise| assumed.contains(promise) || needs.contains(promise))
            };
            loop {
                left.retain(|trial| {
                    let fails_anyway = self.by_default.get(&trial.call).is_some_and(Option::is_some);
                    is_open(trial, &needs) && launcher.has_call(&trial.call) && !fails_anyway
                });
                if left.is_empty() {
                    break;
                } else if launcher.time_used() > 1.0 {
                    return Ok(Safety::OutOfTime);
                }
                let calls = Selection::new(&scopes, left.iter().map(|trial| trial.call));
                let failures = match launcher.make(name, written, world, &calls)? {
                    Ok(made) => Vec::from_iter(made.failures()),
                    Err(cause) => {
                        return Ok(Safety::Harms(Harm {
                            needs: Promises::new(),
                            example: format!("a job fails ({cause})"),
                        }));
                    }
                };
                let begun = left.drain(..failures.len()).zip(failures);
                let failed = Vec::from_iter(begun.filter_map(|(trial, failure)| Some((trial, failure?))));
                for (index, (trial, failure)) in failed.iter().enumerate() {
                    if !is_open(trial, &needs) {
                        continue;
                    }
                    if !self.by_default.contains_key(&trial.call) {
                        if launcher.time_used() > 1.0 {
                            return Ok(Safety::OutOfTime);
                        }
                        let open = failed[index..]
                            .iter()
                            .map(|(trial, _)| trial)
                            .filter(|trial| is_open(trial, &needs));
                        self.try_by_default(
                            launcher,
                            world,
                            &Selection::new(&scopes, open.map(|trial| trial.call)),
                        )?;
                    }
                    if self.by_default[&trial.call].is_none() {
                        let harm = format!("{} {failure}", plan::describe(&trial.call));
                        let Some(&promise) = trial.ruled_out_by.first() else {
                            return Ok(Safety::Harms(Harm { needs: Promises::new(), example: harm }));
                        };
                        needs.insert(promise);
                        example.get_or_insert(harm);
                    }
                }
            }
        }
        Ok(example.map_or(Safety::Safe, |example| Safety::Harms(Harm { needs, example })))
    }

    /// Settles the first of the calls at least.
    fn try_by_default(&mut self, launcher: &mut dyn Launcher, world: usize, calls: &Selection) -> Result<()> {
        let made = launcher.make("default", &Written::default(), world, calls)?;
        let made = made.map_err(|cause| Error::failure(format!("the default settings failed: {cause}")))?;
        for (call, failure) in calls.calls().into_iter().zip(made.failures()) {
            self.default_failures
                .extend(failure.iter().map(|how| format!("{} {how}", plan::describe(&call))));
            self.by_default.insert(call, failure);
        }
        Ok(())
    }
}
