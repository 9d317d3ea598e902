//! Verdicts on whether a candidate is slower than a baseline, or than a history of nights.

mod nightly;
mod sides;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use serde::Serialize;

pub use self::nightly::{Expected, Nightly};
use self::sides::Matched;
pub use self::sides::{Measured, Sides, Unjudged};
use crate::model::{Error, Result, Status, named_enum};
use crate::results::analysis::evidence::copies;
use crate::results::analysis::history::History;
use crate::results::analysis::rank_test::{Design, Shift, Tester};
use crate::results::analysis::rules::{FALSE_ALARM_RATE, Rules};
use crate::results::analysis::series;
use crate::results::analysis::series::{Aspect, Entry, Launch};

/// The part of the false-alarm rate which each of the two early looks may spend.
const EARLY_SHARE: f64 = 0.05;

named_enum! {
    Verdict as "verdict" {
        Regressed = "regressed",
        Missing = "missing",
        Inconclusive = "inconclusive",
        Accepted = "accepted",
        Improved = "improved",
        Unchanged = "unchanged",
    }
}

/// One of the times at which evidence is judged. Together they spend [`FALSE_ALARM_RATE`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Look {
    Only,
    Early,
    Last,
}

impl Look {
    /// The look that is due once `pairs` of the budget have run, if any.
    pub fn due(pairs: usize, budget: usize) -> Option<Self> {
        let is_early = pairs == budget / 2 || pairs == budget * 3 / 4;
        if pairs == budget { Some(Self::Last) } else { is_early.then_some(Self::Early) }
    }

    fn tester(self, cases: usize) -> Tester {
        let share = match self {
            Self::Only => 1.0,
            Self::Early => EARLY_SHARE,
            Self::Last => 1.0 - 2.0 * EARLY_SHARE,
        };
        Tester::new(FALSE_ALARM_RATE * share / cases.max(1) as f64)
    }
}

/// The candidate's figure against the baseline's, in percent.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Change {
    pub percent: f64,
    /// There is no interval where there are too few launches or nights.
    pub interval_percent: Option<[f64; 2]>,
    pub paired: bool,
}

pub struct Judged<'a> {
    pub sides: Sides<'a>,
    pub verdict: Verdict,
    pub change: Option<Change>,
    /// What the history, if there is one, led the gate to expect.
    pub expected: Option<Expected>,
    /// Whether the interval is so clear of the threshold that more launches are a waste.
    settled: bool,
}

impl<'a> Judged<'a> {
    fn missing(sides: Sides<'a>) -> Self {
        Self { sides, verdict: Verdict::Missing, change: None, expected: None, settled: true }
    }

    fn new(sides: Sides<'a>, Shift { low, estimate, high }: Shift, paired: bool, rules: &Rules) -> Self {
        let matters = rules.least_shift();
        let verdict = if low > 0.0 && estimate > matters {
            Verdict::Regressed
        } else if high < 0.0 && estimate < -matters {
            Verdict::Improved
        } else if high < matters {
            Verdict::Unchanged
        } else {
            Verdict::Inconclusive
        };
        let ends = [low, high].map(|shift| rules.metric.percent(shift));
        let interval_percent = low.is_finite().then(|| [ends[0].min(ends[1]), ends[0].max(ends[1])]);
        Self {
            sides,
            verdict,
            change: Some(Change { percent: rules.metric.percent(estimate), interval_percent, paired }),
            expected: None,
            settled: low > matters || high < -matters || (high < matters && estimate > -matters),
        }
    }
}

pub struct Gate<'a> {
    pub rules: &'a Rules,
    /// Whether an inconclusive case fails the gate.
    pub strict: bool,
    /// The launches of the baseline, or of a history's latest nights, and those of the candidate.
    launches: [Vec<&'a Launch>; 2],
    pub history: Option<History<'a>>,
    pub cases: Vec<Judged<'a>>,
    pub unjudged: Vec<(Unjudged, Sides<'a>)>,
    /// Launches that were not counted, because they are copies of others.
    pub copies: usize,
    /// Launches of the candidate that the baseline holds too.
    pub on_both_sides: usize,
    /// The fewest launches on each side, or nights of a history, from which a verdict can follow.
    pub needed: usize,
}

fn without_copies<'a>(launches: impl Iterator<Item = &'a Launch> + Clone) -> Vec<&'a Launch> {
    let is_copy = copies(launches.clone().map(|launch| &launch.report));
    launches.zip(is_copy).filter(|(_, is_copy)| !is_copy).map(|(launch, _)| launch).collect()
}

impl<'a> Gate<'a> {
    pub fn judge(
        baseline: &'a [Launch],
        candidate: &'a [Launch],
        rules: &'a Rules,
        look: Look,
    ) -> Result<Self> {
        let counted = [baseline, candidate].map(|side| without_copies(side.iter()));
        let (first_candidate, counted) = (counted[0].len(), counted.concat());
        let mut matched = Matched::default();
        for case in series::by_case(counted.iter().copied().enumerate(), &rules.ignored)? {
            let case =
                case.split(|aspect, entries, values| tells_apart(aspect, entries, values, first_candidate));
            matched.add(case, first_candidate, None, rules);
        }
        let Matched { cases, unjudged } = matched;
        let mut tester = look.tester(cases.iter().filter(|sides| sides.candidate.launches() > 0).count());
        let gate = Self {
            rules,
            strict: false,
            launches: [baseline, candidate].map(|side| side.iter().collect()),
            history: None,
            cases: cases.into_iter().map(|sides| rank_tested(sides, rules, &mut tester)).collect(),
            unjudged,
            copies: baseline.len() + candidate.len() - counted.len(),
            on_both_sides: counted.len() - without_copies(counted.iter().copied()).len(),
            needed: tester.launches_needed(),
        };
        if gate.cases.is_empty() && !gate.failed() {
            return Err(gate.lacks_metric().unwrap_or_else(|| Error::usage("the baseline holds no results")));
        }
        Ok(gate)
    }

    fn lacks_metric(&self) -> Option<Error> {
        let (side, metric) = (self.sides()[0].0, self.rules.metric);
        let is_lacking = self.unjudged.iter().any(|(reason, _)| *reason == Unjudged::Unmeasured);
        is_lacking.then(|| Error::usage(format!("no {side} result has a {metric}; choose another --metric")))
    }

    pub fn sides(&self) -> [(&'static str, &[&'a Launch]); 2] {
        let first = if self.history.is_some() { "history" } else { "baseline" };
        [(first, &self.launches[0]), ("candidate", &self.launches[1])]
    }

    /// The launches that did not finish, each with its side's name.
    pub fn incomplete(&self) -> impl Iterator<Item = (&'static str, &'a Launch)> {
        let all =
            self.sides().into_iter().flat_map(|(name, side)| side.iter().map(move |&launch| (name, launch)));
        all.filter(|(_, launch)| launch.report.status != Status::Complete)
    }

    pub fn fails(&self, verdict: Verdict) -> bool {
        matches!(verdict, Verdict::Regressed | Verdict::Missing)
            || (self.strict && verdict == Verdict::Inconclusive)
    }

    pub fn failed(&self) -> bool {
        self.incomplete().next().is_some() || self.cases.iter().any(|case| self.fails(case.verdict))
    }

    /// Whether it fails for a reason that no number of launches would change.
    pub fn is_broken(&self) -> bool {
        self.incomplete().next().is_some() || self.cases.iter().any(|case| case.verdict == Verdict::Missing)
    }

    /// Whether no case has enough launches or nights to reach a verdict, whatever its figures.
    pub fn lacks_evidence(&self) -> bool {
        self.cases.iter().all(|case| case.change.is_some_and(|change| change.interval_percent.is_none()))
    }

    pub fn is_settled(&self) -> bool {
        self.cases.iter().all(|case| case.settled)
    }
}

/// What differs only between the sides is the change under test. Within a side, variants are always
/// kept apart, and libraries and algorithms where each then has its counterpart on the other side.
/// So are settings, unless their values never recur and so only tell jobs or launches apart.
fn tells_apart(aspect: Aspect, entries: &[Entry], values: &[String], first_candidate: usize) -> bool {
    let (baseline, candidate) =
        values.split_at(entries.partition_point(|entry| entry.number < first_candidate));
    let candidate_results = candidate.len();
    let [baseline, candidate] = [baseline, candidate].map(HashSet::<_>::from_iter);
    match aspect {
        Aspect::Variant | Aspect::Pages => baseline.len() > 1 || candidate.len() > 1,
        Aspect::Library | Aspect::Implementation | Aspect::Algorithm => baseline == candidate,
        Aspect::Settings if baseline.len() > 1 => candidate.is_subset(&baseline),
        Aspect::Settings => candidate.len() > 1 && 2 * candidate.len() <= candidate_results,
        Aspect::Label => false,
    }
}

fn rank_tested<'a>(sides: Sides<'a>, rules: &Rules, tester: &mut Tester) -> Judged<'a> {
    if sides.candidate.launches() == 0 {
        return Judged::missing(sides);
    }
    // A handful of pairs can decide nothing, where the same launches unpaired still can.
    let paired = sides.paired(rules.metric).filter(|sample| tester.can_decide(sample.design()));
    let sample = paired.unwrap_or_else(|| sides.unpaired(rules.metric));
    Judged::new(sides, tester.shift(&sample), matches!(sample.design(), Design::Paired(_)), rules)
}
