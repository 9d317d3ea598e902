//! Verdicts on whether a candidate is slower than a baseline, from repeated launches of each.

mod cases;
mod rank_test;
#[cfg(test)]
mod tests;

use serde::Serialize;

use self::cases::{JoinedCase, count_copies};
use self::rank_test::{Design, Shift, Tester};
use super::evidence::bandwidth_from_mean;
use crate::model::{CaseResult, Error, KeyField, Report, Result, Status, named_enum};

/// The chance that an unchanged program has any case called regressed.
pub const FALSE_ALARM_RATE: f64 = 0.01;
/// The part of that rate which each of the two early looks may spend.
const EARLY_SHARE: f64 = 0.05;

named_enum! {
    Metric as "metric" {
        P50 = "p50" | "median",
        P75 = "p75",
        P95 = "p95",
        P99 = "p99",
        Mean = "mean",
        Busbw = "busbw" | "bandwidth",
        Algbw = "algbw",
    }
}

named_enum! {
    Verdict as "verdict" {
        Regressed = "regressed",
        Missing = "missing",
        Inconclusive = "inconclusive",
        Improved = "improved",
        Unchanged = "unchanged",
    }
}

impl Metric {
    pub fn is_bandwidth(self) -> bool {
        matches!(self, Self::Busbw | Self::Algbw)
    }

    /// Without percentiles, p50 gives way to the mean; the case's key keeps the two apart.
    fn of(self, result: &CaseResult) -> Option<f64> {
        let us = &result.latency_us;
        let value = match self {
            Self::P50 => us.typical(),
            Self::P75 => us.p75,
            Self::P95 => us.p95,
            Self::P99 => us.p99,
            Self::Mean => us.mean,
            Self::Busbw => result.busbw_gb_per_s,
            Self::Algbw => result.algbw_gb_per_s,
        };
        value.filter(|&value| value > 0.0)
    }

    /// 1 if a larger figure is worse, and -1 if it is better.
    fn direction(self) -> f64 {
        if self.is_bandwidth() { -1.0 } else { 1.0 }
    }

    fn badness(self, value: f64) -> f64 {
        self.direction() * value.ln()
    }
}

#[derive(Clone, Debug)]
pub struct Rules {
    pub metric: Metric,
    /// The least change that matters, as a fraction. For a bandwidth it is below 1.
    pub threshold: f64,
    pub ignored: Vec<KeyField>,
    /// Whether an inconclusive case fails the gate.
    pub strict: bool,
}

impl Rules {
    /// Where medians may be joined with means, a bandwidth comes from the mean on both sides.
    fn figure(&self, result: &CaseResult) -> Option<f64> {
        let value = self.metric.of(result)?;
        match self.metric.is_bandwidth() && self.ignored.contains(&KeyField::Statistic) {
            true => bandwidth_from_mean(value, result),
            false => Some(value),
        }
    }
}

pub struct Launch {
    pub report: Report,
    /// The path that it was read from.
    pub origin: String,
    /// Its place in the order, where the gate started it and so need not trust a clock.
    pub turn: Option<usize>,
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

/// The launches of one case on one side.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Summary {
    pub launches: usize,
    pub median: Option<f64>,
}

/// The candidate's figure against the baseline's, in percent.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Change {
    pub percent: f64,
    /// There is no interval where there are too few launches.
    pub interval_percent: Option<[f64; 2]>,
    pub paired: bool,
}

pub struct Judged<'a> {
    /// A baseline result, and its world size.
    pub case: (&'a CaseResult, usize),
    pub verdict: Verdict,
    pub baseline: Summary,
    pub candidate: Summary,
    pub change: Option<Change>,
    /// Whether the interval is so clear of the threshold that more launches are a waste.
    settled: bool,
}

pub struct Gate<'a> {
    pub rules: &'a Rules,
    /// The launches of the baseline and of the candidate.
    launches: [&'a [Launch]; 2],
    pub cases: Vec<Judged<'a>>,
    /// Cases that only the candidate has.
    pub added: Vec<(&'a CaseResult, usize)>,
    /// Baseline cases that lack the metric, such as a barrier's bandwidth.
    pub unmeasured: Vec<(&'a CaseResult, usize)>,
    /// Launches that were not counted, because they are copies of others.
    pub copies: usize,
    /// Launches of the candidate that the baseline holds too.
    pub on_both_sides: usize,
    /// The fewest launches on each side from which a verdict can follow.
    pub launches_needed: usize,
}

impl<'a> Gate<'a> {
    pub fn judge(
        baseline: &'a [Launch],
        candidate: &'a [Launch],
        rules: &'a Rules,
        look: Look,
    ) -> Result<Self> {
        let launches = [baseline, candidate];
        let has_figures = |case: &JoinedCase, side: usize| !case.sides[side].readings.all().is_empty();
        let (cases, rest): (Vec<_>, Vec<_>) =
            cases::join(launches, rules)?.into_iter().partition(|case| has_figures(case, 0));
        let examples = |is_added| {
            let chosen = rest.iter().filter(|case| case.sides[0].results.is_empty() == is_added);
            chosen.map(|case| case.example).collect()
        };
        let mut tester = look.tester(cases.iter().filter(|case| has_figures(case, 1)).count());
        let copies = count_copies(baseline) + count_copies(candidate);
        let gate = Self {
            rules,
            launches,
            cases: cases.iter().map(|case| judge_case(case, launches, rules, &mut tester)).collect(),
            added: examples(true),
            unmeasured: examples(false),
            copies,
            on_both_sides: count_copies(baseline.iter().chain(candidate)) - copies,
            launches_needed: tester.launches_needed(),
        };
        if gate.cases.is_empty() && !gate.failed() {
            let metric = rules.metric;
            return Err(Error::usage(match gate.unmeasured.is_empty() {
                true => "the baseline holds no results".to_owned(),
                false => format!("no baseline result has a {metric}; choose another --metric"),
            }));
        }
        Ok(gate)
    }

    pub fn sides(&self) -> [(&'static str, &'a [Launch]); 2] {
        [("baseline", self.launches[0]), ("candidate", self.launches[1])]
    }

    /// The launches that did not finish, each with its side's name.
    pub fn incomplete(&self) -> impl Iterator<Item = (&'static str, &'a Launch)> {
        let all =
            self.sides().into_iter().flat_map(|(name, side)| side.iter().map(move |launch| (name, launch)));
        all.filter(|(_, launch)| launch.report.status != Status::Complete)
    }

    pub fn fails(&self, verdict: Verdict) -> bool {
        matches!(verdict, Verdict::Regressed | Verdict::Missing)
            || (self.rules.strict && verdict == Verdict::Inconclusive)
    }

    pub fn failed(&self) -> bool {
        self.incomplete().next().is_some() || self.cases.iter().any(|case| self.fails(case.verdict))
    }

    /// Whether it fails for a reason that no number of launches would change.
    pub fn is_broken(&self) -> bool {
        self.incomplete().next().is_some() || self.cases.iter().any(|case| case.verdict == Verdict::Missing)
    }

    /// Whether no case has enough launches to reach a verdict, whatever its figures.
    pub fn lacks_launches(&self) -> bool {
        self.cases.iter().all(|case| case.change.is_some_and(|change| change.interval_percent.is_none()))
    }

    pub fn is_settled(&self) -> bool {
        self.cases.iter().all(|case| case.settled)
    }
}

fn judge_case<'a>(
    case: &JoinedCase<'a>,
    launches: [&[Launch]; 2],
    rules: &Rules,
    tester: &mut Tester,
) -> Judged<'a> {
    let [baseline, candidate] = case
        .sides
        .each_ref()
        .map(|side| Summary { launches: side.readings.all().len(), median: side.readings.median() });
    let mut judged = Judged {
        case: case.example,
        verdict: Verdict::Missing,
        baseline,
        candidate,
        change: None,
        settled: true,
    };
    if candidate.launches == 0 {
        return judged;
    }
    // A handful of pairs can decide nothing, where the same launches unpaired still can.
    let metric = rules.metric;
    let paired = case.paired(launches, metric).filter(|sample| tester.can_decide(sample.design()));
    let sample = paired.unwrap_or_else(|| case.unpaired(metric));
    let Shift { low, estimate, high } = tester.shift(&sample);

    let matters = metric.badness(1.0 + metric.direction() * rules.threshold);
    judged.verdict = if low > 0.0 && estimate > matters {
        Verdict::Regressed
    } else if high < 0.0 && estimate < -matters {
        Verdict::Improved
    } else if high < matters {
        Verdict::Unchanged
    } else {
        Verdict::Inconclusive
    };
    judged.settled = low > matters || high < -matters || (high < matters && estimate > -matters);
    let percent = |shift: f64| 100.0 * (metric.direction() * shift).exp_m1();
    let ends = [percent(low), percent(high)];
    judged.change = Some(Change {
        percent: percent(estimate),
        interval_percent: low.is_finite().then(|| [ends[0].min(ends[1]), ends[0].max(ends[1])]),
        paired: matches!(sample.design(), Design::Paired(_)),
    });
    judged
}
