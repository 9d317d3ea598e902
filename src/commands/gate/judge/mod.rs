//! Verdicts on whether a candidate is slower than a baseline, or than a history of nights.

mod accept;
mod nightly;
mod sides;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::HashSet;

pub use self::accept::Accept;
pub use self::nightly::Nightly;
use self::sides::Matched;
pub use self::sides::{Measured, Sides, Unjudged};
pub use self::verdict::{Expected, Judged, NoVerdict, Verdict};
use crate::model::{Error, Result, Status, exit, named_enum};
use crate::results::analysis::difference::{Difference, Order, launches_needed};
use crate::results::analysis::evidence::copies;
use crate::results::analysis::history::History;
use crate::results::analysis::rules::{FALSE_ALARM_RATE, Rules};
use crate::results::analysis::series::{self, LaunchResult, SavedLaunch};
use crate::results::analysis::setup::Aspect;

/// The part of the false-alarm rate which each of the two interim tests may spend.
const INTERIM_SHARE: f64 = 0.05;

named_enum! {
    Outcome as "outcome" {
        Passed = "passed",
        Failed = "failed",
        WrongData = "wrong_data",
        NoVerdict = "no_verdict",
    }
}

impl Outcome {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Passed => exit::DONE,
            Self::Failed => exit::CHECK_FAILED,
            Self::WrongData => exit::WRONG_DATA,
            Self::NoVerdict => exit::NO_VERDICT,
        }
    }
}

/// One of the times at which launches are tested. Together they spend [`FALSE_ALARM_RATE`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Test {
    Only,
    Interim,
    Final,
}

impl Test {
    /// The test that is due once `pairs` of the budget have run, if any.
    pub fn due(pairs: usize, budget: usize) -> Option<Self> {
        let is_interim = pairs == budget / 2 || pairs == budget * 3 / 4;
        if pairs == budget { Some(Self::Final) } else { is_interim.then_some(Self::Interim) }
    }

    /// The chance of a false alarm that each of the cases may take.
    fn risk(self, cases: &[Sides]) -> f64 {
        let share = match self {
            Self::Only => 1.0,
            Self::Interim => INTERIM_SHARE,
            Self::Final => 1.0 - 2.0 * INTERIM_SHARE,
        };
        let measured = cases.iter().filter(|sides| sides.candidate.launches() > 0).count();
        FALSE_ALARM_RATE * share / measured.max(1) as f64
    }
}

pub struct Gate<'a> {
    pub rules: &'a Rules,
    /// Whether an inconclusive case fails the gate.
    pub strict: bool,
    /// The launches of the baseline, or the last ones at a history's level, and those of the candidate.
    launches: [Vec<&'a SavedLaunch>; 2],
    pub history: Option<History<'a>>,
    pub cases: Vec<Judged<'a>>,
    pub unjudged: Vec<(Unjudged, Sides<'a>)>,
    /// Launches that were not counted, because they are copies of others.
    pub copies: usize,
    /// The fewest launches on each side, or nights of a history, from which a verdict can follow.
    pub needed: usize,
}

fn without_copies<'a>(launches: impl Iterator<Item = &'a SavedLaunch> + Clone) -> Vec<&'a SavedLaunch> {
    let is_copy = copies(launches.clone().map(|launch| &launch.report));
    launches.zip(is_copy).filter(|(_, is_copy)| !is_copy).map(|(launch, _)| launch).collect()
}

impl<'a> Gate<'a> {
    /// `drift` is the fraction by which the host's own speed may differ between two separate batches.
    pub fn judge(
        [baseline, candidate]: [&'a [SavedLaunch]; 2],
        rules: &'a Rules,
        test: Test,
        drift: f64,
    ) -> Result<Self> {
        let counted = [baseline, candidate].map(|side| without_copies(side.iter()));
        refuse_shared_launches(&counted)?;
        let (first_candidate, counted) = (counted[0].len(), counted.concat());
        let mut matched = Matched::default();
        for case in series::by_case(counted.iter().copied().enumerate(), &rules.ignored)? {
            let case =
                case.split(|aspect, entries, values| tells_apart(aspect, entries, values, first_candidate));
            matched.add(case, first_candidate, None, rules);
        }
        let Matched { cases, unjudged } = matched;
        let risk = test.risk(&cases);
        let mut gate = Self {
            rules,
            strict: false,
            launches: [baseline, candidate].map(|side| side.iter().collect()),
            history: None,
            cases: cases.into_iter().map(|sides| tested(sides, rules, risk, drift)).collect(),
            unjudged,
            copies: baseline.len() + candidate.len() - counted.len(),
            needed: launches_needed(risk),
        };
        gate.cases.iter_mut().for_each(|case| case.require_of_all(&gate.launches[1]));
        if gate.cases.is_empty() && !gate.is_broken() {
            return Err(gate.lacks_metric().unwrap_or_else(|| Error::usage("the baseline holds no results")));
        }
        Ok(gate)
    }

    fn lacks_metric(&self) -> Option<Error> {
        let (side, metric) = (self.sides()[0].0, self.rules.metric);
        let is_lacking = self.unjudged.iter().any(|(reason, _)| *reason == Unjudged::Unmeasured);
        is_lacking.then(|| Error::usage(format!("no {side} result has a {metric}; choose another --metric")))
    }

    pub fn sides(&self) -> [(&'static str, &[&'a SavedLaunch]); 2] {
        let first = if self.history.is_some() { "history" } else { "baseline" };
        [(first, &self.launches[0]), ("candidate", &self.launches[1])]
    }

    pub fn wrong_data(&self) -> impl Iterator<Item = &'a SavedLaunch> {
        self.launches.iter().flatten().copied().filter(|launch| !launch.report.wrong_data.is_empty())
    }

    /// The launches that did not finish, each with its side's name.
    pub fn incomplete(&self) -> impl Iterator<Item = (&'static str, &'a SavedLaunch)> {
        let all =
            self.sides().into_iter().flat_map(|(name, side)| side.iter().map(move |&launch| (name, launch)));
        all.filter(|(_, launch)| launch.report.status != Status::Complete)
    }

    /// The configured limits that the candidate missed.
    pub fn missed_limits(&self) -> impl Iterator<Item = &'a String> {
        self.launches[1].iter().flat_map(|launch| &launch.report.limit_failures)
    }

    pub fn fails(&self, case: &Judged) -> bool {
        match case.verdict {
            Verdict::Regressed | Verdict::Missing => true,
            Verdict::Inconclusive => self.strict && case.no_verdict != Some(NoVerdict::TooFew),
            Verdict::Accepted | Verdict::Improved | Verdict::Unchanged => false,
        }
    }

    /// Whether it fails for a reason that no number of launches would change.
    pub fn is_broken(&self) -> bool {
        self.wrong_data().next().is_some()
            || self.incomplete().next().is_some()
            || self.missed_limits().next().is_some()
            || self.cases.iter().any(|case| case.verdict == Verdict::Missing)
    }

    pub fn outcome(&self) -> Outcome {
        if self.wrong_data().next().is_some() {
            Outcome::WrongData
        } else if self.is_broken() || self.cases.iter().any(|case| self.fails(case)) {
            Outcome::Failed
        } else if self.cases.is_empty() || self.cases.iter().any(|case| case.no_verdict.is_some()) {
            Outcome::NoVerdict
        } else {
            Outcome::Passed
        }
    }

    pub fn is_settled(&self) -> bool {
        self.cases.iter().all(|case| case.is_settled)
    }
}

/// A launch that is set against itself is always unchanged.
fn refuse_shared_launches([baseline, candidate]: &[Vec<&SavedLaunch>; 2]) -> Result<()> {
    let both = || baseline.iter().chain(candidate).copied();
    let is_copy = copies(both().map(|launch| &launch.report));
    let files: HashSet<_> = baseline.iter().map(|launch| &launch.origin).collect();
    let copy = both().zip(is_copy).find(|(_, is_copy)| *is_copy).map(|(launch, _)| launch);
    match copy.or_else(|| candidate.iter().copied().find(|launch| files.contains(&launch.origin))) {
        None => Ok(()),
        Some(launch) => Err(Error::usage(format!(
            "the baseline and the candidate both hold the launch in {}; give each side only its own reports",
            launch.origin
        ))),
    }
}

/// What differs only between the sides is the change under test. Within a side, variants are always
/// kept apart, and libraries and algorithms where each then has its counterpart on the other side.
/// So are settings, unless their values never recur and so only tell jobs or launches apart.
fn tells_apart(aspect: &Aspect, entries: &[LaunchResult], values: &[String], first_candidate: usize) -> bool {
    let (baseline, candidate) =
        values.split_at(entries.partition_point(|entry| entry.number < first_candidate));
    let candidate_results = candidate.len();
    let [baseline, candidate] = [baseline, candidate].map(HashSet::<_>::from_iter);
    match aspect {
        Aspect::Label | Aspect::Hosts => false,
        Aspect::Path => {
            [&baseline, &candidate].iter().any(|side| side.iter().filter(|path| !path.is_empty()).count() > 1)
        }
        Aspect::Variant | Aspect::Flag("pages") => baseline.len() > 1 || candidate.len() > 1,
        _ if !aspect.is_setting() => baseline == candidate,
        _ if baseline.len() > 1 => candidate.is_subset(&baseline),
        _ => candidate.len() > 1 && 2 * candidate.len() <= candidate_results,
    }
}

fn tested<'a>(sides: Sides<'a>, rules: &Rules, risk: f64, drift: f64) -> Judged<'a> {
    if sides.candidate.launches() == 0 {
        return Judged::missing(sides);
    }
    let (baseline, candidate) = (&sides.baseline.readings, &sides.candidate.readings);
    let difference = match rules.metric.is_bandwidth() {
        true => Difference::new(candidate, baseline),
        false => Difference::new(baseline, candidate),
    };
    let drift = (difference.order == Order::Batches).then_some(drift);
    Judged::new(sides, difference.shift(risk), difference.is_paired(risk), drift, rules)
}
