//! Judges tonight against the nights since the last lasting change.

use std::ops::Range;

use super::sides::{Matched, Measured, Sides, Unjudged};
use super::{Gate, Judged, Verdict};
use crate::io::time::Time;
use crate::model::{Error, Result};
use crate::results::analysis::history::{
    FEWEST_NIGHTS, Forecast, History, LASTING_NIGHTS, Night, lasting_changes, share_spreads,
};
use crate::results::analysis::rank_test::Shift;
use crate::results::analysis::rules::{FALSE_ALARM_RATE, Rules};

/// A night falls this many standard deviations short of its true level one time in ten.
const ONE_IN_TEN: f64 = 1.2816;

pub struct Nightly {
    /// How many of each case's latest nights are used.
    pub recent_nights: usize,
    /// The times of known changes, from each of which the level is learnt anew.
    pub accepted: Vec<Time>,
    /// Tonight is the first night of a change only if that was accepted at this time or later.
    pub accepted_since: Time,
}

/// What the history says of one case.
#[derive(Clone, Debug)]
pub struct Expected {
    /// The start and figure of each recent night.
    pub nights: Vec<(Time, f64)>,
    /// The index of the first night after the last lasting or accepted change, or else 0.
    pub since: usize,
    /// The figure that the nights since then lead one to expect.
    pub level: f64,
    /// The indices of the nights that were set aside as spikes.
    pub spikes: Vec<usize>,
    /// These are unknown where the history is too short.
    pub spread_percent: Option<f64>,
    /// The least slowdown that fails the gate 9 times in 10.
    pub detectable_percent: Option<f64>,
    /// The figures between which an unchanged program should land.
    pub range: Option<[f64; 2]>,
}

/// The recent nights of a case, and what they forecast.
struct Past<'a> {
    nights: Vec<Night<'a>>,
    since: usize,
    forecast: Option<Forecast>,
    /// Whether a known change lies between the last night and tonight.
    is_accepted: bool,
}

impl<'a> Gate<'a> {
    pub fn against_history(history: History<'a>, nightly: &Nightly, rules: &'a Rules) -> Result<Self> {
        history.check_tonight()?;
        let latest = history.night_count().saturating_sub(LASTING_NIGHTS)..history.night_count();
        let first_recent = history.launches.partition_point(|dated| dated.night < latest.start);
        let mut matched = Matched::default();
        for case in history.cases(rules)? {
            matched.add(case, history.launches.len(), Some(first_recent), rules);
        }
        let Matched { cases, mut unjudged } = matched;
        let chance = FALSE_ALARM_RATE
            / cases.iter().filter(|sides| sides.candidate.launches() > 0).count().max(1) as f64;
        let mut pasts: Vec<_> =
            cases.iter().map(|sides| Past::new(sides, &history, nightly, rules, chance)).collect();
        let tonights = pasts.iter_mut().zip(&cases).filter(|(_, sides)| sides.candidate.launches() > 0);
        share_spreads(tonights.filter_map(|(past, _)| past.forecast.as_mut()).collect());

        let mut judged = Vec::new();
        for (sides, past) in cases.into_iter().zip(pasts) {
            if sides.candidate.launches() > 0 || past.covers(&latest) {
                judged.push(past.judge(sides, &history, rules, chance));
            } else {
                unjudged.push((Unjudged::Discontinued, sides));
            }
        }
        let recent = history.launches.iter().filter(|dated| latest.contains(&dated.night));
        let gate = Self {
            rules,
            strict: false,
            launches: [recent.map(|dated| dated.launch).collect(), history.tonight.clone()],
            history: Some(history),
            cases: judged,
            unjudged,
            copies: 0,
            on_both_sides: 0,
            needed: FEWEST_NIGHTS,
        };
        if gate.launches[1].iter().all(|launch| launch.report.results.is_empty()) && !gate.failed() {
            return Err(Error::usage("the candidate holds no results"));
        }
        gate.lacks_metric().filter(|_| gate.cases.is_empty() && !gate.failed()).map_or(Ok(gate), Err)
    }
}

impl<'a> Past<'a> {
    fn new(sides: &Sides<'a>, history: &History<'a>, nightly: &Nightly, rules: &Rules, chance: f64) -> Self {
        // Fewer launches scatter more, so no earlier night may use more of them than tonight has.
        let mut nights = history.nights(&sides.baseline.entries, rules, sides.candidate.launches().max(1));
        let values: Vec<_> = nights.iter().map(|night| rules.metric.badness(night.value)).collect();
        let mut starts = lasting_changes(&values, rules.least_shift(), chance).starts;
        let first_after = |&time: &Time| nights.partition_point(|night| history.started(night) < time);
        starts.extend(nightly.accepted.iter().map(first_after));
        let is_accepted = nightly
            .accepted
            .iter()
            .any(|time| *time >= nightly.accepted_since && first_after(time) == nights.len());

        let first = nights.len().saturating_sub(nightly.recent_nights);
        starts.retain(|&start| start < nights.len());
        let mut starts: Vec<_> = starts.into_iter().map(|start| start.saturating_sub(first)).collect();
        starts.sort_unstable();
        starts.dedup();
        Self {
            nights: nights.split_off(first),
            since: starts.last().copied().unwrap_or_default(),
            forecast: Forecast::new(&values[first..], &starts),
            is_accepted,
        }
    }

    fn covers(&self, nights: &Range<usize>) -> bool {
        self.nights.iter().filter(|night| nights.contains(&night.number)).count() == nights.len()
    }

    fn judge(self, mut sides: Sides<'a>, history: &History, rules: &Rules, chance: f64) -> Judged<'a> {
        let (metric, forecast) = (rules.metric, self.forecast.as_ref());
        let since = self.nights[self.since..].iter().flat_map(|night| night.entries.iter().copied());
        sides.baseline = Measured::new(since.collect(), rules);
        let typical = sides.baseline.readings.typical().map_or(f64::NAN, |value| metric.badness(value));
        let level = forecast.map_or(typical, |forecast| forecast.level);
        let margin = forecast.map_or(f64::INFINITY, |forecast| forecast.margin(chance));
        let detectable =
            |forecast: &Forecast| margin.max(rules.least_shift()) + ONE_IN_TEN * forecast.error();
        let expected = Expected {
            nights: self.nights.iter().map(|night| (history.started(night), night.value)).collect(),
            since: self.since,
            level: metric.value(level),
            spikes: forecast.map(|forecast| forecast.spikes.clone()).unwrap_or_default(),
            spread_percent: forecast.map(|forecast| 100.0 * forecast.spread),
            detectable_percent: forecast.map(|forecast| metric.percent(detectable(forecast)).abs()),
            range: forecast.map(|_| [-margin, margin].map(|side| metric.value(level) * side.exp())),
        };
        let mut judged = match sides.candidate.readings.typical() {
            None => Judged::missing(sides),
            Some(tonight) => {
                let estimate = metric.badness(tonight) - level;
                Judged::new(
                    sides,
                    Shift { low: estimate - margin, estimate, high: estimate + margin },
                    false,
                    rules,
                )
            }
        };
        if self.is_accepted && matches!(judged.verdict, Verdict::Regressed | Verdict::Missing) {
            judged.verdict = Verdict::Accepted;
        }
        Judged { expected: Some(expected), ..judged }
    }
}
