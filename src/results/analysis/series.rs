//! Sorts the results of many launches into series: one case, measured in one way.

use indexmap::IndexMap;

use super::evidence::{Readings, started_ms};
use super::rules::Rules;
use super::setup::{self, Aspect};
use crate::model::{CaseKey, CaseResult, Error, KeyField, Report, Result, grouped};

pub struct SavedLaunch {
    pub report: Report,
    /// The path that it was read from.
    pub origin: String,
    /// Its place in the order, where the gate started it and so need not trust a clock.
    pub turn: Option<usize>,
}

/// One result of one launch.
#[derive(Clone, Copy)]
pub struct LaunchResult<'a> {
    /// The launch's place among those that are judged together.
    pub number: usize,
    pub launch: &'a SavedLaunch,
    pub result: &'a CaseResult,
}

impl<'a> LaunchResult<'a> {
    pub fn case(&self) -> (&'a CaseResult, usize) {
        (self.result, self.launch.report.world_size)
    }

    /// Its value of the aspect, in words. It is empty where there is none.
    pub fn describe(&self, aspect: &Aspect) -> String {
        aspect.describe(&self.launch.report, self.result)
    }
}

/// The aspects in which these entries differ, in the order in which they name a series.
pub fn differing(entries: &[LaunchResult]) -> Vec<Aspect> {
    setup::differing(&Vec::from_iter(entries.iter().map(|entry| (&entry.launch.report, entry.result))))
}

/// Results in the order of their launches.
#[derive(Clone, Default)]
pub struct CaseSeries<'a> {
    /// What tells it from the other series of its case, if there are any.
    pub variant: String,
    pub entries: Vec<LaunchResult<'a>>,
}

/// One series per case, in the order first seen. The launches come with ascending numbers.
pub fn by_case<'a>(
    launches: impl IntoIterator<Item = (usize, &'a SavedLaunch)>,
    ignored: &[KeyField],
) -> Result<Vec<CaseSeries<'a>>> {
    let mut cases = IndexMap::<_, CaseSeries>::new();
    for (number, launch) in launches {
        let ranks = launch.report.world_size;
        for result in &launch.report.results {
            let entries = &mut cases.entry(CaseKey::new(result, ranks, ignored)).or_default().entries;
            if let Some(repeat) = entries.last().filter(|last| last.number == number)
                && let Some(field) =
                    ignored.iter().find(|field| field.of(repeat.result, ranks) != field.of(result, ranks))
            {
                return Err(Error::usage(format!(
                    "--ignore {field} would merge different cases of one launch in {}; \
                     measure one {field} per launch, or do not ignore it",
                    launch.origin
                )));
            }
            entries.push(LaunchResult { number, launch, result });
        }
    }
    Ok(cases.into_values().collect())
}

impl CaseSeries<'_> {
    /// Splits it by each aspect in turn, so that one which merely changed does not rename the series.
    /// `tells_apart` gets the entries of a series in which the aspect varies, and its value in each.
    pub fn split(self, tells_apart: impl Fn(&Aspect, &[LaunchResult], &[String]) -> bool) -> Vec<Self> {
        let by_aspect = |series: Self, aspect: &Aspect| {
            let values = Vec::from_iter(series.entries.iter().map(|entry| entry.describe(aspect)));
            if values.iter().all(|value| *value == values[0])
                || !tells_apart(aspect, &series.entries, &values)
            {
                return vec![series];
            }
            let part = |(value, entries): (String, _)| {
                let comma = if series.variant.is_empty() || value.is_empty() { "" } else { ", " };
                Self { variant: format!("{}{comma}{value}", series.variant), entries }
            };
            grouped(values.into_iter().zip(series.entries.iter().copied())).into_iter().map(part).collect()
        };
        differing(&self.entries).iter().fold(vec![self], |parts, aspect| {
            parts.into_iter().flat_map(|series| by_aspect(series, aspect)).collect()
        })
    }
}

/// One figure per launch. A reading's launch is the index of that launch's first entry.
pub fn readings(entries: &[LaunchResult], rules: &Rules) -> Readings {
    let figures = entries.iter().enumerate().filter_map(|(index, entry)| {
        let first = entries[..index].partition_point(|other| other.number < entry.number);
        Some((first, rules.figure(entry.result)?))
    });
    Readings::new(figures).timed(|first| {
        let LaunchResult { launch, result, .. } = entries[first];
        launch.turn.map(|turn| turn as f64).or_else(|| started_ms(&launch.report, result))
    })
}

/// The first aspect that varies among entries that are pooled. Labels and hosts may vary.
pub fn unlike(entries: &[LaunchResult]) -> Option<Aspect> {
    differing(entries).into_iter().find(|aspect| !matches!(aspect, Aspect::Label | Aspect::Hosts))
}
