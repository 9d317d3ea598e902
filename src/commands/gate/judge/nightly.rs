//! Judges tonight against the best level that a case has held since its last accepted change. The
//! level follows a lasting speed-up, but only `--accept` moves it to a worse one.

use std::collections::HashSet;
use std::ops::Range;

use itertools::Itertools;

use super::sides::{Matched, Measured, Sides, Unjudged};
use super::{Accept, Expected, Gate, Judged, NoVerdict, Test, Verdict};
use crate::io::time::Time;
use crate::model::{Error, Result, median};
use crate::results::analysis::difference::Shift;
use crate::results::analysis::evidence::Readings;
use crate::results::analysis::history::{
    FEWEST_NIGHTS, Forecast, History, LASTING_NIGHTS, Night, lasting_changes, share_spreads,
};
use crate::results::analysis::rules::Rules;
use crate::results::analysis::series::LaunchResult;

/// A night falls this many standard deviations short of its true level one time in ten.
const ONE_IN_TEN: f64 = 1.2816;

/// Noise makes nights slower, so one that is faster than the level by this factor, beyond the margin, was real.
const FAR_FASTER: f64 = 1.5;

pub struct Nightly {
    /// How many of each case's latest nights show how much nights differ.
    pub recent_nights: usize,
    /// The known changes up to tonight, in order of time.
    pub accepted: Vec<Accept>,
    /// Tonight is the first night of a change only if that was accepted at this time or later.
    pub accepted_since: Time,
}

/// All the nights of a case, and what they forecast. Ranges and numbers are indices into `nights`.
struct Past<'a, 'n> {
    nights: Vec<Night<'a>>,
    first_recent: usize,
    /// The nights that tonight is judged against.
    reference: Range<usize>,
    /// The first night of an unaccepted slowdown that still lasts, and its size.
    slowdown: Option<(usize, f64)>,
    accepted: Option<usize>,
    /// The known changes that lie after the case's last night.
    pending: Vec<&'n Accept>,
    forecast: Option<Forecast>,
}

impl<'a> Gate<'a> {
    pub fn against_history(history: History<'a>, nightly: &Nightly, rules: &'a Rules) -> Result<Self> {
        history.check_tonight()?;
        let mut matched = Matched::default();
        for case in history.cases(rules)? {
            let first = matched.cases.len();
            matched.add(case, history.launches.len(), Some(&history), rules);
            let series = matched.cases.split_off(first);
            let is_waiting = Vec::from_iter(series.iter().map(|each| takes_turns(each, &series, &history)));
            for (sides, is_waiting) in series.into_iter().zip(is_waiting) {
                match is_waiting {
                    true => matched.unjudged.push((Unjudged::Discontinued, sides)),
                    false => matched.cases.push(sides),
                }
            }
        }
        let Matched { cases, mut unjudged } = matched;
        let risk = Test::Only.risk(&cases);
        let mut pasts: Vec<_> =
            cases.iter().map(|sides| Past::new(sides, &history, nightly, rules, risk)).collect();
        let tonights = pasts.iter_mut().zip(&cases).filter(|(_, sides)| sides.candidate.launches() > 0);
        share_spreads(tonights.filter_map(|(past, _)| past.forecast.as_mut()).collect());

        let (mut judged, mut last_at_level) = (Vec::new(), HashSet::new());
        for (sides, past) in cases.into_iter().zip(pasts) {
            if sides.candidate.entries.is_empty() && !past.is_due(&history, rules) {
                unjudged.push((Unjudged::Discontinued, sides));
                continue;
            }
            last_at_level.insert(past.nights[past.reference.end - 1].number);
            judged.push(past.judge(sides, &history, nightly, rules, risk));
        }
        let baseline = history.launches.iter().filter(|dated| last_at_level.contains(&dated.night));
        let gate = Self {
            rules,
            strict: false,
            launches: [baseline.map(|dated| dated.launch).collect(), history.tonight.clone()],
            history: Some(history),
            cases: judged,
            unjudged,
            copies: 0,
            needed: FEWEST_NIGHTS,
        };
        if gate.launches[1].iter().all(|launch| launch.report.results.is_empty()) && !gate.is_broken() {
            return Err(Error::usage("the candidate holds no results"));
        }
        gate.lacks_metric().filter(|_| gate.cases.is_empty() && !gate.is_broken()).map_or(Ok(gate), Err)
    }
}

/// Whether a series is absent tonight because others of its case ran in its place, and not beside it.
fn takes_turns(absent: &Sides, series: &[Sides], history: &History) -> bool {
    let Some(last) = absent.baseline.entries.last() else { return false };
    let is_beside = |entry: &LaunchResult| {
        history.night_of(entry) == history.night_of(last)
            && absent.baseline.entries.iter().rev().all(|own| !std::ptr::eq(own.result, entry.result))
    };
    let ran_beside = |other: &Sides| other.baseline.entries.iter().any(is_beside);
    let mut tonights = series.iter().filter(|other| !other.candidate.entries.is_empty()).peekable();
    absent.candidate.entries.is_empty() && tonights.peek().is_some() && !tonights.any(ran_beside)
}

/// The log cost of a stretch of nights, without its spikes.
fn level(nights: &[Night], rules: &Rules) -> f64 {
    let typical = Readings::new(nights.iter().map(|night| night.value).enumerate()).typical();
    typical.map_or(f64::NAN, |value| rules.metric.log_cost(value))
}

/// The stretches between the changes that lie within `span`.
fn stretches(changes: &[usize], span: Range<usize>) -> Vec<Range<usize>> {
    let within = changes.iter().copied().filter(|&night| span.start < night && night < span.end);
    [span.start].into_iter().chain(within).chain([span.end]).tuple_windows().map(|(a, b)| a..b).collect()
}

/// The best of these stretches, or the last if it is as good. A few lucky nights set no standard.
fn standard(stretches: &[Range<usize>], nights: &[Night], rules: &Rules) -> Range<usize> {
    let held = stretches.iter().filter(|each| **each == stretches[0] || each.len() >= FEWEST_NIGHTS);
    let held = Vec::from_iter(held.map(|each| (each, level(&nights[each.clone()], rules))));
    let best = held.iter().min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or(&held[0]);
    let last = held.last().filter(|(last, _)| Some(*last) == stretches.last());
    last.filter(|last| last.1 - best.1 <= rules.least_shift()).unwrap_or(best).0.clone()
}

impl<'a, 'n> Past<'a, 'n> {
    fn new(sides: &Sides<'a>, history: &History<'a>, nightly: &'n Nightly, rules: &Rules, risk: f64) -> Self {
        // Fewer launches scatter more, so no earlier night may use more of them than tonight has.
        let nights = history.nights(&sides.baseline.entries, rules, sides.candidate.launches().max(1));
        let values: Vec<_> = nights.iter().map(|night| rules.metric.log_cost(night.value)).collect();
        let mut changes = lasting_changes(&values, rules.least_shift(), risk).starts;
        let (mut since, mut pending) = (0, Vec::new());
        for accept in nightly.accepted.iter().filter(|accept| accept.names(sides)) {
            let first = nights.partition_point(|night| history.started(night) < accept.time);
            if first == nights.len() {
                pending.push(accept);
            } else if first > since {
                let before = standard(&stretches(&changes, since..first), &nights, rules);
                if accept.allows(values[first] - level(&nights[before], rules), rules) {
                    since = first;
                    changes = changes.into_iter().merge([first]).dedup().collect();
                }
            }
        }
        let first_recent = nights.len().saturating_sub(nightly.recent_nights);
        let starts = Vec::from_iter(changes.iter().map(|night| night.saturating_sub(first_recent)).dedup());
        let mut forecast = Forecast::new(&values[first_recent..], &starts);

        let stretches = stretches(&changes, since..nights.len());
        let (mut reference, mut slowdown) = (standard(&stretches, &nights, rules), None);
        if reference.end == nights.len() {
            reference.start = reference.start.max(first_recent);
        } else {
            let standard = level(&nights[reference.clone()], rules);
            let excess = |each: &Range<usize>| (each.start, level(&nights[each.clone()], rules) - standard);
            let slower = stretches.iter().rev().map(excess).take_while(|(_, by)| *by > rules.least_shift());
            slowdown = slower.reduce(|(_, latest), (first, _)| (first, latest));
            if let Some(forecast) = &mut forecast {
                (forecast.level, forecast.level_nights) = (standard, reference.len());
            }
        }
        let accepted = Some(since).filter(|&since| since > 0);
        Self { nights, first_recent, reference, slowdown, accepted, pending, forecast }
    }

    /// Whether the case should have run tonight: it ran night after night or is long overdue, and no
    /// stored night has accepted its end.
    fn is_due(&self, history: &History, rules: &Rules) -> bool {
        let numbers = Vec::from_iter(self.nights.iter().map(|night| night.number));
        let gaps = || numbers.windows(2).map(|pair| pair[1] - pair[0]);
        let run = LASTING_NIGHTS.min(history.night_count()).min(numbers.len().max(2));
        let is_nightly = median(gaps().map(|gap| gap as f64)).is_none_or(|usual| usual <= 1.0)
            && numbers.windows(run).any(|nights| nights[run - 1] - nights[0] < run);
        let absence = history.night_count() - numbers[numbers.len() - 1];
        let is_overdue = numbers.len() >= LASTING_NIGHTS && gaps().all(|gap| absence > 2 * gap);
        let has_ended = |accept: &&Accept| {
            history.launches.last().is_some_and(|last| last.started >= accept.time)
                && accept.allows(f64::INFINITY, rules)
        };
        (is_nightly || is_overdue) && !self.pending.iter().any(has_ended)
    }

    fn judge(
        self,
        mut sides: Sides<'a>,
        history: &History,
        nightly: &Nightly,
        rules: &Rules,
        risk: f64,
    ) -> Judged<'a> {
        let (metric, forecast) = (rules.metric, self.forecast.as_ref());
        let reference = &self.nights[self.reference.clone()];
        sides.baseline =
            Measured::new(reference.iter().flat_map(|night| night.entries.clone()).collect(), rules);
        let level = forecast.map_or_else(|| level(reference, rules), |forecast| forecast.level);
        let margin = forecast.map_or(f64::INFINITY, |forecast| forecast.margin(risk));
        let tonight = sides.candidate.readings.typical();
        let estimate = tonight.map_or(f64::INFINITY, |tonight| metric.log_cost(tonight) - level);
        let shift = Shift { low: estimate - margin, estimate, high: estimate + margin };
        let mut judged = match tonight {
            None => Judged::missing(sides),
            Some(_) => Judged::new(sides, shift, false, None, rules),
        };
        judged.require_of_all(&history.tonight);
        // The nights before have shown this slowdown already, so tonight only has to be nearer to it.
        let slowdown = self.slowdown.filter(|&(_, size)| tonight.is_some() && estimate > size / 2.0);
        if slowdown.is_some() {
            judged.overrule(Verdict::Regressed);
        }
        // The first nights may be too few to be a level, and must not be forgotten for that.
        let first = self.nights[self.accepted.unwrap_or(0)..].iter().take(LASTING_NIGHTS - 1);
        let began = first.map(|night| metric.log_cost(night.value)).fold(f64::INFINITY, f64::min);
        if judged.verdict != Verdict::Regressed
            && tonight.is_some()
            && level + estimate.min(0.0) - began > margin + FAR_FASTER.ln()
        {
            (judged.verdict, judged.no_verdict) = (Verdict::Inconclusive, Some(NoVerdict::BeganFaster));
        }
        let is_covered =
            |accept: &&Accept| accept.time >= nightly.accepted_since && accept.allows(estimate, rules);
        let is_worse = matches!(judged.verdict, Verdict::Regressed | Verdict::Missing)
            || matches!(judged.no_verdict, Some(NoVerdict::LooksSlower | NoVerdict::BeganFaster));
        if is_worse && self.pending.iter().any(is_covered) {
            judged.overrule(Verdict::Accepted);
        }

        let started = |night: usize| history.started(&self.nights[night]);
        let last = self.nights[self.nights.len() - 1].number;
        let absent_since = || Some(history.launches.iter().find(|dated| dated.night > last)?.started);
        let detectable =
            |forecast: &Forecast| margin.max(rules.least_shift()) + ONE_IN_TEN * forecast.error();
        let spikes = forecast.iter().flat_map(|forecast| &forecast.spikes);
        judged.expected = Some(Expected {
            nights: (self.first_recent..self.nights.len())
                .map(|at| (started(at), self.nights[at].value))
                .collect(),
            level: metric.value(level),
            level_nights: reference.len(),
            since: started(self.reference.start),
            failing_since: match tonight {
                Some(_) => slowdown.map(|(first, _)| started(first)),
                None => absent_since(),
            },
            accepted: self.accepted.map(started),
            spikes: spikes.map(|spike| started(self.first_recent + spike)).collect(),
            spread_percent: forecast.map(|forecast| 100.0 * forecast.spread),
            detectable_percent: forecast.map(|forecast| metric.percent(detectable(forecast)).abs()),
            range: forecast.map(|_| [-margin, margin].map(|side| metric.value(level) * side.exp())),
        });
        judged
    }
}
