//! Gathers one figure per case and launch, since a launch's iterations share its luck.

use std::collections::{HashMap, HashSet};
use std::time::UNIX_EPOCH;

use super::rank_test::Sample;
use super::{Launch, Metric, Rules};
use crate::model::{CaseKey, CaseResult, Error, Result, median};

#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub value: f64,
    /// When it was measured, in any unit.
    time: Option<f64>,
}

/// Everything that both sides measured of one case.
pub struct Evidence<'a> {
    /// The first result seen, and its world size.
    pub example: (&'a CaseResult, usize),
    pub in_baseline: bool,
    pub baseline: Vec<Reading>,
    pub candidate: Vec<Reading>,
}

#[derive(Default)]
pub struct Gathered<'a> {
    /// In the order first seen.
    pub cases: Vec<Evidence<'a>>,
    /// Launches that repeated figures already counted on their side.
    pub copies: usize,
    /// Candidate launches whose figures are in the baseline too.
    pub on_both_sides: usize,
    index: HashMap<CaseKey, usize>,
    /// The side, launch id, case and figure of each reading.
    counted: HashSet<(bool, &'a str, usize, u64)>,
}

impl<'a> Gathered<'a> {
    pub fn new(baseline: &'a [Launch], candidate: &'a [Launch], rules: &Rules) -> Result<Self> {
        let mut gathered = Self::default();
        baseline.iter().try_for_each(|launch| gathered.add(launch, true, rules))?;
        candidate.iter().try_for_each(|launch| gathered.add(launch, false, rules))?;
        Ok(gathered)
    }

    fn add(&mut self, launch: &'a Launch, is_baseline: bool, rules: &Rules) -> Result<()> {
        let report = &launch.report;
        let mut results: Vec<(usize, &CaseResult)> = Vec::new();
        for result in &report.results {
            let key = CaseKey::new(result, report.world_size, &rules.ignored);
            let case = *self.index.entry(key).or_insert(self.cases.len());
            if case == self.cases.len() {
                let example = (result, report.world_size);
                self.cases.push(Evidence {
                    example,
                    in_baseline: is_baseline,
                    baseline: vec![],
                    candidate: vec![],
                });
            }
            results.push((case, result));
        }
        results.sort_by_key(|&(case, _)| case);

        // Another tool's id comes from its output, which two real launches may share.
        let id = report.launch_id.as_deref().filter(|_| launch.turn.is_none() || report.source.is_none());
        let (mut is_copy, mut is_shared) = (false, false);
        for repeats in results.chunk_by(|a, b| a.0 == b.0) {
            let (case, first) = repeats[0];
            for field in &rules.ignored {
                let value = |result| field.of(result, report.world_size);
                if repeats[1..].iter().any(|(_, other)| value(other) != value(first)) {
                    return Err(Error::usage(format!(
                        "--ignore {field} would merge different cases of one launch in {}; \
                         measure one {field} per launch, or do not ignore it",
                        launch.origin
                    )));
                }
            }
            let Some(value) = median(repeats.iter().filter_map(|(_, result)| rules.figure(result))) else {
                continue;
            };
            if let Some(id) = id {
                is_shared |= !is_baseline && self.counted.contains(&(true, id, case, value.to_bits()));
                if !self.counted.insert((is_baseline, id, case, value.to_bits())) {
                    is_copy = true;
                    continue;
                }
            }
            let time = launch.turn.map(|turn| turn as f64).or(first.started_unix_ms).or_else(|| {
                let started = humantime::parse_rfc3339_weak(report.started_at.as_ref()?).ok()?;
                Some(started.duration_since(UNIX_EPOCH).ok()?.as_secs_f64() * 1e3)
            });
            let evidence = &mut self.cases[case];
            let side = if is_baseline { &mut evidence.baseline } else { &mut evidence.candidate };
            side.push(Reading { value, time });
        }
        self.copies += usize::from(is_copy);
        self.on_both_sides += usize::from(is_shared);
        Ok(())
    }
}

impl Evidence<'_> {
    /// The pairs, if in order of time every two launches hold one of each side.
    pub fn paired(&self, metric: Metric) -> Option<Sample> {
        let timed =
            |sign: f64| move |reading: &Reading| Some((reading.time?, sign, metric.badness(reading.value)));
        let all = self.baseline.iter().map(timed(-1.0)).chain(self.candidate.iter().map(timed(1.0)));
        let mut all: Vec<_> = all.collect::<Option<_>>()?;
        all.sort_by(|a, b| a.0.total_cmp(&b.0));
        let difference = |pair: &[(f64, f64, f64)]| match pair {
            [(_, sign, first), (_, other_sign, second)] if sign != other_sign => {
                Some(sign * (first - second))
            }
            _ => None,
        };
        all.chunks(2).map(difference).collect::<Option<_>>().map(Sample::Paired)
    }

    pub fn unpaired(&self, metric: Metric) -> Sample {
        let badness = |side: &[Reading]| side.iter().map(|reading| metric.badness(reading.value)).collect();
        Sample::unpaired(badness(&self.baseline), badness(&self.candidate))
    }
}
