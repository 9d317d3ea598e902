//! Sets each series of the baseline beside the candidate's.

use crate::model::CaseResult;
use crate::results::analysis::evidence::Readings;
use crate::results::analysis::history::{History, LASTING_NIGHTS};
use crate::results::analysis::rules::Rules;
use crate::results::analysis::series::{self, CaseSeries, LaunchResult};
use crate::results::analysis::setup::Aspect;

/// What one side measured of a case.
#[derive(Clone, Default)]
pub struct Measured<'a> {
    pub entries: Vec<LaunchResult<'a>>,
    pub readings: Readings,
}

impl<'a> Measured<'a> {
    pub fn new(entries: Vec<LaunchResult<'a>>, rules: &Rules) -> Self {
        Self { readings: series::readings(&entries, rules), entries }
    }

    pub fn launches(&self) -> usize {
        self.readings.all().len()
    }
}

/// One case on both sides.
pub struct Sides<'a> {
    /// What tells it from the other series of the same case, if there are any.
    pub variant: String,
    pub baseline: Measured<'a>,
    pub candidate: Measured<'a>,
}

/// The cases to judge, and those that cannot be.
#[derive(Default)]
pub struct Matched<'a> {
    pub cases: Vec<Sides<'a>>,
    pub unjudged: Vec<(Unjudged, Sides<'a>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unjudged {
    /// Only the candidate has the case.
    Added,
    /// The baseline lacks the metric, as a barrier lacks a bandwidth.
    Unmeasured,
    /// The baseline has the case without a variant, and the candidate only with one.
    Superseded,
    /// The candidate lacks the case, which was not due tonight or whose end was accepted.
    Discontinued,
}

impl<'a> Matched<'a> {
    /// Adds the series of one case. The candidate's launches are numbered from `first_candidate`.
    pub fn add(
        &mut self,
        case: Vec<CaseSeries<'a>>,
        first_candidate: usize,
        history: Option<&History>,
        rules: &Rules,
    ) {
        let of_series = |CaseSeries { variant, mut entries }: CaseSeries<'a>| {
            let candidate =
                entries.split_off(entries.partition_point(|entry| entry.number < first_candidate));
            Sides {
                variant,
                baseline: Measured::new(entries, rules),
                candidate: Measured::new(candidate, rules),
            }
        };
        let mut all: Vec<_> = case.into_iter().map(of_series).collect();
        // A baseline of one kind that the candidate does not repeat serves all the candidate's kinds.
        let has_candidate = all.iter().any(|sides| sides.candidate.launches() > 0);
        let baselines: Vec<_> =
            (0..all.len()).filter(|&index| !all[index].baseline.entries.is_empty()).collect();
        if let [only] = baselines[..]
            && has_candidate
            && all[only].candidate.entries.is_empty()
        {
            let baseline = all.remove(only).baseline;
            for sides in &mut all {
                sides.baseline = baseline.clone();
            }
        }
        if let Some(history) = history {
            let inherited = Vec::from_iter(all.iter().map(|sides| replaced(sides, &all, history)));
            for (sides, earlier) in all.iter_mut().zip(inherited).filter(|(_, earlier)| !earlier.is_empty()) {
                sides.baseline = Measured::new([&earlier[..], &sides.baseline.entries].concat(), rules);
            }
        }
        // A new path is no new case: it is judged against the path that the baseline took most often.
        let usual = Vec::from_iter(all.iter().map(|sides| on_other_path(sides, &all).cloned()));
        for (sides, usual) in all.iter_mut().zip(usual) {
            sides.baseline = usual.unwrap_or(std::mem::take(&mut sides.baseline));
        }
        let is_variant = |entry: &LaunchResult| !entry.launch.report.variant.is_empty();
        let only_variants =
            has_candidate && all.iter().flat_map(|sides| &sides.candidate.entries).all(is_variant);
        for sides in all {
            let reason = if sides.baseline.entries.is_empty() {
                Unjudged::Added
            } else if sides.baseline.launches() == 0 {
                Unjudged::Unmeasured
            } else if only_variants
                && sides.variant.is_empty()
                && sides.candidate.entries.is_empty()
                && !sides.baseline.entries.iter().any(is_variant)
            {
                Unjudged::Superseded
            } else {
                self.cases.push(sides);
                continue;
            };
            self.unjudged.push((reason, sides));
        }
    }
}

/// For a series with no baseline, the largest of those on other paths.
fn on_other_path<'s, 'a>(new: &Sides<'a>, all: &'s [Sides<'a>]) -> Option<&'s Measured<'a>> {
    let first = *new.candidate.entries.first().filter(|_| new.baseline.entries.is_empty())?;
    let path = |entry: &LaunchResult| entry.describe(&Aspect::Path);
    let is_named_by = |sides: &Sides, path: &str| !path.is_empty() && sides.variant.contains(path);
    let is_on_other_path = |sides: &&Sides| {
        sides.baseline.entries.last().is_some_and(|last| {
            (is_named_by(new, &path(&first)) || is_named_by(sides, &path(last)))
                && path(last) != path(&first)
                && last.launch.report.variant == first.launch.report.variant
        })
    };
    all.iter()
        .filter(is_on_other_path)
        .map(|sides| &sides.baseline)
        .max_by_key(|baseline| baseline.launches())
}

/// The entries of the series whose place one of tonight's took: the last that ended before it began.
/// One that ended long before counts only if no series went on in between.
fn replaced<'a>(new: &Sides, all: &[Sides<'a>], history: &History) -> Vec<LaunchResult<'a>> {
    let began = |sides: &Sides| {
        let first = sides.baseline.entries.first().unwrap_or(sides.candidate.entries.first()?);
        Some(history.night_of(first))
    };
    let Some(first) = began(new) else { return Vec::new() };
    let ended =
        all.iter().filter(|sides| sides.candidate.entries.is_empty()).map(|sides| &sides.baseline.entries);
    let ended = ended.filter_map(|entries| Some((history.night_of(entries.last()?), entries)));
    let is_near = |last: usize| {
        last + LASTING_NIGHTS >= first || all.iter().filter_map(began).all(|other| other >= first)
    };
    match ended.filter(|&(last, _)| last < first).max_by_key(|&(last, _)| last) {
        Some((last, entries)) if is_near(last) => entries.clone(),
        _ => Vec::new(),
    }
}

impl<'a> Sides<'a> {
    /// The first result of either side, and its world size.
    pub fn case(&self) -> (&'a CaseResult, usize) {
        self.baseline.entries.first().unwrap_or_else(|| &self.candidate.entries[0]).case()
    }
}
