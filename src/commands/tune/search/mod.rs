//! The search for a library's fastest settings, and the proof of what is written.
//!
//! A race only proposes. It is quick and is biased towards lucky launches, so a setting is kept only if it
//! harms no legal call, and also wins on launches that had no part in choosing it.

mod algorithms;
mod confirm;
mod race;
mod ranges;
mod shortlist;
#[cfg(test)]
mod tests;

use confirm::{Unconfirmed, Verdict};
use shortlist::Contender;

use super::group::{self, Group, Speed};
use super::libraries::{Candidate, Library, Rule, Written};
use super::outcome::{Outcome, Withheld};
use super::safety::plan::{ANY_SIZES, FEW_SIZES, Scope};
use super::safety::{CallMaker, Checker, Harm, Safety};
use super::tuning::Tuning;
use crate::io::text;
use crate::model::{Promise, Promises, Result};

/// The search stops at this share of the time limit, to leave the rest for the proof.
const SEARCH_SHARE: f64 = 0.55;
/// How many candidates in turn may be confirmed for one size.
const CONTENDERS: usize = 3;
/// A race leaves a guard's larger sizes to the confirmation, since they take long.
const LARGEST_GUARD_IN_RACE: u64 = 64 << 10;

/// Makes the timed launches too.
pub trait Runner: CallMaker {
    /// The typical microseconds at each size of each group. It is NaN for a guard that the backend cannot run.
    fn time(&mut self, name: &str, written: &Written, groups: &[Group]) -> Result<Result<Vec<f64>, String>>;
    /// The launches from here on replace the evidence so far.
    fn begin_evidence(&mut self);
    /// The launches since then are the proof of what is written, unless later ones are kept too.
    fn keep_evidence(&mut self);
}

pub struct Tuner<'a> {
    launcher: &'a mut dyn Runner,
    library: Option<&'a dyn Library>,
    groups: &'a [Group],
    /// A setting must be this many times as fast to be worth having.
    least_gain: f64,
    /// What the folder holds already, with the promises of this run.
    earlier: &'a Tuning,
    checker: Checker,
    outcome: Outcome,
}

impl<'a> Tuner<'a> {
    pub fn new(
        launcher: &'a mut dyn Runner,
        library: Option<&'a dyn Library>,
        groups: &'a [Group],
        least_gain: f64,
        earlier: &'a Tuning,
    ) -> Self {
        Self {
            launcher,
            library,
            groups,
            least_gain,
            earlier,
            checker: Checker::new(groups.iter().map(|group| group.collective).collect()),
            outcome: Outcome::default(),
        }
    }

    /// `own` holds the user's own candidates.
    pub fn tune(mut self, own: Vec<Candidate>) -> Result<Outcome> {
        let shared = own.into_iter().chain(self.library.into_iter().flat_map(Library::shared_candidates));
        let mut verdicts = self.tune_shared(shared.collect())?;
        if let Some(library) = self.library {
            verdicts = self.tune_algorithms(library)?.unwrap_or(verdicts);
            verdicts.extend(self.extend_over_counts(library)?);
        }
        if !self.earlier.is_empty() && !self.outcome.found.is_empty() {
            verdicts = self.prove_against_earlier()?;
        }
        self.outcome.found.tuned =
            if self.outcome.found.is_empty() { Vec::new() } else { self.groups.to_vec() };
        self.outcome.measured = verdicts.into_iter().map(|verdict| verdict.measured).collect();
        self.outcome.default_failures = text::distinct(self.checker.default_failures);
        Ok(self.outcome)
    }

    /// The file that is written has the earlier settings too, so it must beat them, and be no slower where they were
    /// tuned. If not, what was found is dropped.
    fn prove_against_earlier(&mut self) -> Result<Vec<Verdict>> {
        let (found, own) = (
            std::mem::take(&mut self.outcome.found),
            Vec::from_iter(self.groups.iter().map(Group::with_sizes_between)),
        );
        let is_wide = !found.shared.is_empty() || found.rules.iter().any(Rule::is_wide);
        let mut groups = if is_wide { self.guarded_everywhere(&own) } else { own };
        let most = self.groups.iter().map(|group| group.ranks).max().unwrap_or_default();
        let is_tuned = |ranks| self.groups.iter().any(|group| group.ranks == ranks);
        groups.extend(self.earlier.tuned.iter().map(|group| {
            let can_run = is_tuned(group.ranks) || self.launcher.world_for(group.ranks) == Some(group.ranks);
            let ranks = if can_run { group.ranks } else { most };
            Group { ranks, is_guard: true, ..group.clone() }
        }));
        let [before, after] =
            [self.earlier, &self.earlier.with(&found)].map(|tuning| tuning.written(self.library));
        if before == after {
            return Ok(Vec::new());
        }
        let reason = match self.confirm(&before, &after, &groups)? {
            Err(Unconfirmed::OutOfTime) => return Ok(self.out_of_time()),
            Err(Unconfirmed::Failed(cause)) => format!("a launch with both failed: {cause}"),
            Ok(verdicts) => match verdicts.iter().find(|each| each.loses) {
                Some(loss) => format!("with them, {}", loss.measured.speed.as_loss()),
                None if !verdicts.iter().any(|each| each.wins) => "they gain nothing more".to_owned(),
                None => {
                    self.launcher.keep_evidence();
                    self.outcome.found = found;
                    return Ok(verdicts);
                }
            },
        };
        self.outcome.outdone = Some(reason);
        Ok(Vec::new())
    }

    fn assumes(&self, promise: Promise) -> bool {
        self.earlier.assumed.contains(&promise)
    }

    /// The groups, and small and large sizes of those that `is_unconfined` picks.
    fn guarded(&self, groups: &[Group], is_unconfined: impl Fn(&Group) -> bool, most: u64) -> Vec<Group> {
        let guarded =
            groups.iter().filter(|group| is_unconfined(group) && !self.assumes(Promise::TunedSizes));
        let guards = guarded.map(|group| group.other_sizes(most)).filter(|guard| !guard.sizes.is_empty());
        groups.iter().cloned().chain(guards).collect()
    }

    /// The groups, and everything else that a setting for the whole library could slow down.
    fn guarded_everywhere(&self, groups: &[Group]) -> Vec<Group> {
        let others =
            Group::other_collectives(groups).into_iter().filter(|_| !self.assumes(Promise::TunedSizes));
        self.guarded(groups, |_| true, u64::MAX)
            .into_iter()
            .chain(others)
            .chain(self.guards_between_counts())
            .collect()
    }

    /// Chooses and proves one of the candidates that act on everything, or none.
    fn tune_shared(&mut self, candidates: Vec<Candidate>) -> Result<Vec<Verdict>> {
        let until = if self.library.is_some() { SEARCH_SHARE / 3.0 } else { SEARCH_SHARE };
        let standings = self.race(
            &Vec::new(),
            candidates,
            &self.guarded(self.groups, |_| true, LARGEST_GUARD_IN_RACE),
            until,
        )?;
        let groups =
            self.guarded_everywhere(&Vec::from_iter(self.groups.iter().map(Group::with_sizes_between)));
        let (harmless, slower) = split(standings.contenders(self.least_gain));
        if let Some(contender) = slower {
            let found = Tuning { shared: vec![contender.candidate.clone()], ..Tuning::default() };
            self.withhold_slower(&contender, &found, None)?;
        }
        let mut confirmations = 0..CONTENDERS;
        for Contender { candidate, best, .. } in harmless {
            let found = Tuning { shared: vec![candidate.clone()], ..Tuning::default() };
            match self.check(&candidate.name, &self.earlier.with(&found), true)? {
                Safety::Safe if confirmations.next().is_some() => {}
                Safety::Safe => break,
                Safety::Harms(harm) => {
                    self.withhold(&candidate, best, harm);
                    continue;
                }
                Safety::OutOfTime => return Ok(self.out_of_time()),
            }
            let verdicts = match self.confirm(&Written::default(), &found.written(None), &groups)? {
                Ok(verdicts) => verdicts,
                Err(Unconfirmed::OutOfTime) => return Ok(self.out_of_time()),
                Err(Unconfirmed::Failed(cause)) => {
                    self.outcome.excluded.push(format!("{}: {cause}", candidate.name));
                    continue;
                }
            };
            let all = Vec::from_iter(&verdicts);
            if self.holds_up(&candidate, &all, &all, None) {
                self.launcher.keep_evidence();
                self.outcome.found = found;
                return Ok(verdicts);
            }
        }
        Ok(Vec::new())
    }

    /// Whether a candidate wins at one of its `own` sizes and loses at none of those that it `affects`. If not,
    /// the outcome says why. `confining` is the promise under which it could be confined to sizes.
    fn holds_up(
        &mut self,
        candidate: &Candidate,
        own: &[&Verdict],
        affects: &[&Verdict],
        confining: Option<Promise>,
    ) -> bool {
        let by_gain = |left: &&&Verdict, right: &&&Verdict| {
            left.measured.speed.gain.total_cmp(&right.measured.speed.gain)
        };
        let Some(best) = own.iter().filter(|each| each.wins).max_by(by_gain) else {
            let (name, seen) =
                (&candidate.name, own.iter().filter(|each| !each.measured.is_guard).max_by(by_gain));
            // So large a gain is no reason to say that the defaults are best.
            match seen.map(|each| each.measured.speed).filter(|speed| speed.gain >= self.least_gain.powi(3)) {
                Some(speed) => self.outcome.unsettled.push(format!(
                    "{name} seemed to make {} {}× faster, but the launches varied too much to prove it; tune on idle hosts.",
                    speed.case(),
                    text::factor(speed.gain)
                )),
                None => self.outcome.rejected.push(format!("{name} was not reliably faster, or the library did not obey it.")),
            }
            return false;
        };
        let losses = || affects.iter().filter(|each| each.loses);
        let worst =
            losses().filter(|each| !each.measured.is_guard).min_by(by_gain).or(losses().min_by(by_gain));
        let Some(Verdict { measured, .. }) = worst else { return true };
        let needs = confining.or(measured.is_guard.then_some(Promise::TunedSizes)).into_iter().collect();
        self.withhold(candidate, best.measured.speed, Harm { needs, example: measured.speed.as_loss() });
        false
    }

    /// Names all that the user would have to promise to get a candidate that the race found slower somewhere.
    fn withhold_slower(
        &mut self,
        contender: &Contender,
        found: &Tuning,
        confining: Option<Promise>,
    ) -> Result<()> {
        let Contender { candidate, best, loss: Some((loss, is_guard)) } = contender else { return Ok(()) };
        let mut harm = Harm {
            needs: Promises::from_iter(confining.or(is_guard.then_some(Promise::TunedSizes))),
            example: loss.as_loss(),
        };
        if !harm.needs.is_empty() {
            match self.check(&candidate.name, found, !found.shared.is_empty())? {
                Safety::Harms(other) if other.needs.is_empty() => harm = other,
                Safety::Harms(other) => harm.needs.extend(other.needs),
                Safety::Safe | Safety::OutOfTime => {}
            }
        }
        self.withhold(candidate, *best, harm);
        Ok(())
    }

    fn withhold(&mut self, candidate: &Candidate, best: Speed, harm: Harm) {
        self.outcome.withheld.push(Withheld { name: candidate.name.clone(), best, harm });
    }

    fn out_of_time<T: Default>(&mut self) -> T {
        let sentence = "The time ran out before the fastest settings had been proved; raise --time-limit.";
        self.outcome.unsettled.push(sentence.to_owned());
        T::default()
    }

    /// Makes the legal calls wherever the settings act, and with `everything` a few of each other collective.
    fn check(&mut self, name: &str, tuning: &Tuning, everything: bool) -> Result<Safety> {
        let of_rule = |rule: &Rule| {
            let (first, last) = (*rule.bytes.start(), *rule.bytes.end());
            let own = [first, (first as f64 * last as f64).sqrt() as u64, last]
                .into_iter()
                .filter(|_| rule.is_confined);
            let any = ANY_SIZES.into_iter().chain([first, last]).filter(|_| !rule.is_confined);
            let also = self.library.into_iter().flat_map(|library| library.other_sizes_under(rule));
            let sizes = text::distinct(own.chain(any).chain(also));
            // A choice that is not confined holds for the whole job too, if it was tuned on a part.
            let world = self.launcher.world_for(rule.ranks).filter(|_| !rule.is_confined);
            let scope = |ranks| Scope {
                collective: rule.collective,
                ranks,
                on_any_ranks: !rule.is_confined,
                sizes: sizes.clone(),
            };
            Vec::from_iter(
                text::distinct(group::counts_to_prove(rule.rank_counts()).into_iter().chain(world))
                    .into_iter()
                    .map(scope),
            )
        };
        let mut scopes = Vec::from_iter(tuning.rules.iter().flat_map(of_rule));
        let is_wide = !tuning.shared.is_empty() || tuning.rules.iter().any(|rule| rule.candidate.is_wide());
        let ranks = self
            .groups
            .iter()
            .filter_map(|group| self.launcher.world_for(group.ranks))
            .max()
            .unwrap_or_default();
        for collective in group::COLLECTIVES.into_iter().filter(|_| everything) {
            let tuned = self.groups.iter().filter(|group| group.collective == collective && is_wide);
            let ends = tuned.flat_map(|group| [group.sizes[0], group.sizes[group.sizes.len() - 1]]);
            let sizes = (if is_wide { &ANY_SIZES[..] } else { &FEW_SIZES }).iter().copied().chain(ends);
            scopes.push(Scope { collective, ranks, on_any_ranks: is_wide, sizes: text::distinct(sizes) });
        }
        let written = tuning.written_for_host_memory(self.library);
        let safety = self.checker.check(self.launcher, name, &written, &scopes, &self.earlier.assumed)?;
        // Many algorithms go wrong only on a rank count that is no power of two, and some on any but two.
        let is_unproved = ranks < 3
            && !self.assumes(Promise::TunedRanks)
            && self.launcher.has_calls()
            && (tuning.rules.iter().any(|rule| !rule.is_confined && rule.ranks < 3)
                || tuning.shared.iter().any(|each| !self.earlier.shared.contains(each)));
        let example = "it holds for any number of ranks, and two are too few to check that".to_owned();
        Ok(match safety {
            Safety::Safe if is_unproved => {
                Safety::Harms(Harm { needs: [Promise::TunedRanks].into(), example })
            }
            Safety::Harms(mut harm) if is_unproved && !harm.needs.is_empty() => {
                harm.needs.insert(Promise::TunedRanks);
                Safety::Harms(harm)
            }
            other => other,
        })
    }
}

/// Those that are slower nowhere, and the one of the others that gains most, if it gains more than they do.
fn split(contenders: Vec<Contender>) -> (Vec<Contender>, Option<Contender>) {
    let (harmless, slower): (Vec<_>, Vec<_>) = contenders.into_iter().partition(|each| each.loss.is_none());
    let is_at_guard = |each: &Contender| each.loss.is_some_and(|(_, is_guard)| is_guard);
    let best = slower.into_iter().max_by(|left, right| {
        is_at_guard(left).cmp(&is_at_guard(right)).then(left.best.gain.total_cmp(&right.best.gain))
    });
    let best = best.filter(|best| harmless.iter().all(|each| each.best.gain < best.best.gain));
    (harmless, best)
}
