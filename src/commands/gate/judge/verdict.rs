//! One case's verdict, from the range of changes that its launches or nights support.

use serde::Serialize;

use super::Sides;
use crate::io::time::Time;
use crate::model::{CaseResult, Report, Status, named_enum};
use crate::results::analysis::difference::Shift;
use crate::results::analysis::rules::Rules;
use crate::results::analysis::series::SavedLaunch;

/// An inconclusive case does not pass if its estimate is this many times the threshold's time.
const FAR_FACTOR: f64 = 1.15;
/// Nor does it if its interval reaches this many times the threshold's time. At the default threshold
/// that is a slowdown of 58%, so noise would have to hide far more than the interval allows for a
/// doubled time to pass.
const BLIND_FACTOR: f64 = 1.5;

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

named_enum! {
    /// Why an inconclusive case leaves the whole gate without a verdict.
    NoVerdict as "reason" {
        LooksSlower = "looks_slower",
        MayBeDrift = "may_be_drift",
        BeganFaster = "began_faster",
        TooNoisy = "too_noisy",
        TooFew = "too_few",
    }
}

/// The candidate's figure against the baseline's, in percent.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Change {
    pub percent: f64,
    /// There is no interval where there are too few launches or nights.
    pub interval_percent: Option<[f64; 2]>,
    pub paired: bool,
    /// The change that was allowed for as the host's drift. It is set only for separate batches.
    pub drift_percent: Option<f64>,
}

pub struct Judged<'a> {
    pub sides: Sides<'a>,
    pub verdict: Verdict,
    pub no_verdict: Option<NoVerdict>,
    pub change: Option<Change>,
    /// What the history, if there is one, led the gate to expect.
    pub expected: Option<Expected>,
    /// Whether the interval is so clear of the threshold that more launches are a waste.
    pub(super) is_settled: bool,
}

impl<'a> Judged<'a> {
    pub(super) fn missing(sides: Sides<'a>) -> Self {
        let verdict = Verdict::Missing;
        Self { sides, verdict, no_verdict: None, change: None, expected: None, is_settled: true }
    }

    pub(super) fn new(
        sides: Sides<'a>,
        shift: Shift,
        paired: bool,
        drift: Option<f64>,
        rules: &Rules,
    ) -> Self {
        let Shift { low, estimate, high } = shift;
        let (matters, allowed) = (rules.least_shift(), drift.unwrap_or_default().ln_1p());
        let (verdict, no_verdict) = if low > allowed && estimate > matters {
            (Verdict::Regressed, None)
        } else if high < -allowed && estimate < -matters {
            (Verdict::Improved, None)
        } else if high < matters {
            (Verdict::Unchanged, None)
        } else {
            let reasons = [
                (!high.is_finite(), NoVerdict::TooFew),
                (low > matters, NoVerdict::MayBeDrift),
                (estimate > matters + FAR_FACTOR.ln(), NoVerdict::LooksSlower),
                (high > matters + BLIND_FACTOR.ln(), NoVerdict::TooNoisy),
            ];
            (Verdict::Inconclusive, reasons.into_iter().find(|(holds, _)| *holds).map(|(_, reason)| reason))
        };
        let ends = [low, high].map(|shift| rules.metric.percent(shift));
        let change = Change {
            percent: rules.metric.percent(estimate),
            interval_percent: low.is_finite().then(|| [ends[0].min(ends[1]), ends[0].max(ends[1])]),
            paired,
            drift_percent: drift.map(|drift| (drift * 1e8).round() / 1e6),
        };
        let is_settled = low > matters || high < -matters || (high < matters && estimate > -matters);
        Self { sides, verdict, no_verdict, change: Some(change), expected: None, is_settled }
    }

    /// The case is missing if one of the candidate's launches lacks it, though set up like one that has it.
    pub(super) fn require_of_all(&mut self, candidate: &[&SavedLaunch]) {
        let Some(entry) = self.sides.candidate.entries.first() else { return };
        let has = |report: &Report, wanted: &CaseResult| {
            let place = |result: &CaseResult| (result.collective.clone(), result.bytes);
            report
                .results
                .iter()
                .any(|result| result.backend == wanted.backend && place(result) == place(wanted))
        };
        let whole = &entry.launch.report;
        let lacks_it = |report: &Report| {
            report.results.len() < whole.results.len()
                && (report.status, report.world_size) == (Status::Complete, whole.world_size)
                && (&report.config, &report.variant) == (&whole.config, &whole.variant)
                && report.results.iter().all(|result| has(whole, result))
                && !has(report, entry.result)
        };
        if candidate.iter().any(|launch| lacks_it(&launch.report)) {
            self.overrule(Verdict::Missing);
        }
    }

    /// Replaces the verdict with one that a history or the user has reached.
    pub(super) fn overrule(&mut self, verdict: Verdict) {
        (self.verdict, self.no_verdict) = (verdict, None);
    }
}

/// What the history says of one case.
#[derive(Clone, Debug)]
pub struct Expected {
    /// The start and figure of each recent night.
    pub nights: Vec<(Time, f64)>,
    /// The figure that tonight is judged against.
    pub level: f64,
    /// How many nights it comes from, and the start of the first.
    pub level_nights: usize,
    pub since: Time,
    /// The first night of a lasting slowdown that nobody has accepted, or the night after the case last ran.
    pub failing_since: Option<Time>,
    /// The first night of the last accepted change.
    pub accepted: Option<Time>,
    /// The nights that were set aside as spikes.
    pub spikes: Vec<Time>,
    /// These are unknown where the history is too short.
    pub spread_percent: Option<f64>,
    /// The least slowdown that fails the gate 9 times in 10.
    pub detectable_percent: Option<f64>,
    /// The figures between which an unchanged program should land.
    pub range: Option<[f64; 2]>,
}
