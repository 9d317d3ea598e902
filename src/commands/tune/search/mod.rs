//! The experiment of `tune`: a search for a library's fastest settings, and the proof of what it writes.
//!
//! The search only proposes. It is quick and is biased towards lucky launches, so a setting is kept
//! only if it also wins on launches that had no part in choosing it.

mod confirm;
mod guidelines;
mod race;
mod ranges;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use confirm::Verdict;
use indexmap::IndexMap;
use ranges::Winners;

use super::libraries::{Candidate, Library, Rule, RulesFile, Variables, Written};
use super::render::{Gain, Outcome};
use crate::io::text;
use crate::model::{Collective, Result};

/// The search stops at this share of the time limit, to leave the rest for the proof.
const SEARCH_SHARE: f64 = 0.55;
/// How often rules are removed and the rest confirmed again.
const CONFIRMATIONS: usize = 3;

/// The name of the launches that check the guidelines, which are no evidence for a setting.
pub const GUIDELINES_NAME: &str = "guidelines";

/// The sizes of one collective on one rank count, which one launch measures.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub ranks: usize,
    pub collective: Collective,
    /// These are in ascending order, and all multiples of `unit`.
    pub sizes: Vec<u64>,
    /// A size is a whole number of these bytes: an element, or one for each rank.
    pub unit: u64,
}

/// Makes the launches.
pub trait Launcher {
    /// The typical microseconds at each size, or else why the launch failed. An `Err` ends the tuning.
    fn launch(
        &mut self,
        name: &str,
        variables: &Variables,
        group: &Group,
    ) -> Result<Result<Vec<f64>, String>>;
    /// The share of the time limit that has gone.
    fn time_used(&self) -> f64;
    /// Puts a rules file where the ranks can read it.
    fn place(&mut self, file: &RulesFile) -> Result<PathBuf>;
    /// The launches from here on replace the evidence so far.
    fn begin_evidence(&mut self);
}

pub struct Tuner<'a> {
    launcher: &'a mut dyn Launcher,
    /// A setting must be this many times as fast to be worth having.
    least_gain: f64,
    outcome: Outcome,
}

/// Returns what to set, and the account of it. `own` holds the user's own candidates.
pub fn tune(
    launcher: &mut dyn Launcher,
    library: Option<&dyn Library>,
    own: Vec<Candidate>,
    groups: &[Group],
    least_gain: f64,
) -> Result<(Written, Outcome)> {
    let mut tuner = Tuner { launcher, least_gain, outcome: Outcome::default() };
    let shared = own.into_iter().chain(library.into_iter().flat_map(Library::shared_candidates)).collect();
    let (base, mut verdicts) = tuner.tune_shared(shared, groups, library.is_some())?;
    let mut written = Written { variables: base.variables.clone(), file: None };
    let mut rules = Vec::new();
    if let Some(library) = library {
        let mut winners = tuner.search(library, &base.variables, groups)?;
        let found;
        (rules, found) = tuner.prove(library, &base.variables, &mut winners)?;
        let ruled = with_base(&base.variables, library.write(&rules));
        // On top of a shared setting, the rules have not yet met the true default.
        let proof = match (rules.is_empty(), base.variables.is_empty()) {
            (true, _) => None,
            (false, true) => Some(found),
            (false, false) => tuner.confirm(&Vec::new(), &ruled, groups)?,
        };
        match proof {
            Some(proof) if base.variables.is_empty() || !proof.iter().any(|each| each.loses) => {
                (written, verdicts) = (ruled, proof);
                tuner.outcome.caveats.extend(library.caveats(&rules).into_iter().map(str::to_owned));
            }
            _ => tuner.outcome.removed.extend(
                rules
                    .drain(..)
                    .map(|rule| format!("{}: it did not hold up beside {}", describe(&rule), base.name)),
            ),
        }
        if !rules.is_empty() && !library.has_ranges() {
            tuner.outcome.caveats.push("This library's variables hold at every size and rank count, including those that were not measured.".to_owned());
        }
    }
    let gain = |verdict: &Verdict| {
        let rule = rules.iter().find(|rule| verdict.is_under(rule)).map(|rule| rule.candidate.name.as_str());
        let names = Vec::from_iter(
            [Some(base.name.as_str()).filter(|name| !name.is_empty()), rule].into_iter().flatten(),
        );
        Gain { setting: names.join(", "), ..verdict.gain.clone() }
    };
    tuner.outcome.gains = verdicts.iter().map(gain).collect();
    tuner.check_guidelines(groups)?;
    Ok((written, tuner.outcome))
}

/// The variables that a tuning may set.
pub fn variable_names(library: Option<&dyn Library>, own: &[Candidate], groups: &[Group]) -> Vec<String> {
    let of_library = library.into_iter().flat_map(|library| {
        groups
            .iter()
            .flat_map(|group| library.candidates(group.collective))
            .chain(library.shared_candidates())
    });
    let set = own.iter().cloned().chain(of_library).flat_map(|candidate| candidate.variables);
    let file = library.and_then(|library| library.write(&[]).file).map(|file| file.variable.to_owned());
    text::distinct(set.map(|(name, _)| name).chain(file))
}

fn with_base(base: &Variables, written: Written) -> Written {
    let variables = IndexMap::<_, _>::from_iter(base.iter().cloned().chain(written.variables));
    Written { variables: variables.into_iter().collect(), ..written }
}

impl Tuner<'_> {
    /// Chooses and proves one of the candidates that act on everything, or none.
    fn tune_shared(
        &mut self,
        candidates: Vec<Candidate>,
        groups: &[Group],
        more_follows: bool,
    ) -> Result<(Candidate, Vec<Verdict>)> {
        let until = if more_follows { SEARCH_SHARE / 3.0 } else { SEARCH_SHARE };
        let standings = self.race(&Vec::new(), candidates, groups, until)?;
        let Some(best) = self.best_everywhere(&standings) else { return Ok(Default::default()) };
        let written = Written { variables: best.variables.clone(), file: None };
        match self.confirm(
            &Vec::new(),
            &written,
            &Vec::from_iter(groups.iter().map(Group::with_sizes_between)),
        )? {
            Some(verdicts)
                if verdicts.iter().any(|each| each.wins) && !verdicts.iter().any(|each| each.loses) =>
            {
                self.outcome.caveats.push(format!("{} holds for every collective, size and rank count, including those that were not measured.", best.name));
                return Ok((best, verdicts));
            }
            Some(_) => self.outcome.removed.push(format!("{}: its gain did not hold up", best.name)),
            None => {}
        }
        Ok(Default::default())
    }

    /// Proposes a candidate, or the default, for each size of each group.
    fn search(&mut self, library: &dyn Library, base: &Variables, groups: &[Group]) -> Result<Vec<Winners>> {
        // A library that has no ranges needs one choice for all rank counts.
        let key = |group: &Group| (group.collective, library.has_ranges().then_some(group.ranks));
        let races = crate::model::grouped(groups.iter().map(|group| (key(group), group.clone())));
        let (count, mut all) = (races.len(), Vec::new());
        for (index, ((collective, _), groups)) in races.into_iter().enumerate() {
            let used = self.launcher.time_used();
            let until = used + (SEARCH_SHARE - used) / (count - index) as f64;
            let candidates = library.candidates(collective);
            if candidates.is_empty() && library.shared_candidates().is_empty() {
                self.outcome.untried.push(format!(
                    "{collective}: collbench knows no choice of algorithms for it in this library"
                ));
            }
            let standings = self.race(base, candidates, &groups, until)?;
            if library.has_ranges() {
                let mut winners = Winners::of(&standings, self.least_gain);
                self.find_crossovers(base, &mut winners, until)?;
                all.push(winners);
            } else {
                let best = self.best_everywhere(&standings);
                all.extend(groups.into_iter().map(|group| Winners::everywhere(group, best.clone())));
            }
        }
        Ok(all)
    }

    /// Writes the rules and tries them, until all that are left have held up. Returns those.
    fn prove(
        &mut self,
        library: &dyn Library,
        base: &Variables,
        winners: &mut [Winners],
    ) -> Result<(Vec<Rule>, Vec<Verdict>)> {
        for attempt in 0.. {
            let rules = Vec::from_iter(winners.iter().flat_map(Winners::rules));
            if rules.is_empty() {
                break;
            }
            if attempt == CONFIRMATIONS {
                self.outcome.untried.extend(
                    rules.iter().map(|rule| format!("{}: the results kept changing", describe(rule))),
                );
                break;
            }
            // What the rules need may also slow a collective that has none.
            let groups = Vec::from_iter(winners.iter().map(Winners::group_to_confirm));
            let Some(verdicts) = self.confirm(base, &with_base(base, library.write(&rules)), &groups)? else {
                break;
            };
            let removed = self.outcome.removed.len();
            for rule in &rules {
                let fails = |why: String| format!("{}: {why}", describe(rule));
                let is_like = |verdict: &&Verdict| {
                    verdict.gain.collective == rule.collective
                        && (verdict.gain.ranks == rule.ranks || !library.has_ranges())
                };
                let inside = Vec::from_iter(
                    verdicts
                        .iter()
                        .filter(is_like)
                        .filter(|each| each.is_under(rule) || !library.has_ranges()),
                );
                let own = winners.iter_mut().find(|each| each.is_of(rule)).expect("the rule came from there");
                let losses =
                    Vec::from_iter(inside.iter().filter(|each| each.loses).map(|each| each.gain.bytes));
                // A loss where no rule applies comes from what the rules need, such as a component being off.
                let side_effect = verdicts
                    .iter()
                    .find(|each| each.loses_surely && !rules.iter().any(|rule| each.is_under(rule)));
                if let Some(Verdict { gain, .. }) = side_effect {
                    self.outcome.removed.push(fails(format!(
                        "with it, {} of {} was slower",
                        gain.collective,
                        text::size(gain.bytes)
                    )));
                    own.remove(rule);
                } else if !inside.iter().any(|each| each.wins) {
                    self.outcome
                        .removed
                        .push(fails("its gain did not hold up, or the library did not obey it".to_owned()));
                    own.remove(rule);
                } else if !losses.is_empty() {
                    self.outcome.removed.push(fails(format!(
                        "it was slower at {}",
                        text::list(losses.iter().map(|&bytes| text::size(bytes)))
                    )));
                    if library.has_ranges() { own.leave_out(&losses) } else { own.remove(rule) }
                }
            }
            if removed == self.outcome.removed.len() {
                return Ok((rules, verdicts));
            }
        }
        Ok(Default::default())
    }
}

fn describe(Rule { collective, ranks, bytes, candidate }: &Rule) -> String {
    format!(
        "{} for {collective} on {ranks} ranks, {} to {}",
        candidate.name,
        text::size(*bytes.start()),
        text::size(*bytes.end())
    )
}
