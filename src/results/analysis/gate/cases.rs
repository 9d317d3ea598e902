//! Joins the launches of both sides into cases, each with one figure per launch.

use indexmap::IndexMap;

use super::rank_test::Sample;
use super::{Launch, Metric, Rules};
use crate::model::{CaseKey, CaseResult, Error, Result};
use crate::results::analysis::evidence::{Reading, Readings, copies};

/// What one side measured of a case.
#[derive(Default)]
pub struct Measured<'a> {
    /// Each result with the number of its launch, in that order.
    pub results: Vec<(usize, &'a CaseResult)>,
    pub readings: Readings,
}

/// Everything that both sides measured of one case.
pub struct JoinedCase<'a> {
    /// The first result seen, and its world size.
    pub example: (&'a CaseResult, usize),
    /// The baseline and the candidate.
    pub sides: [Measured<'a>; 2],
}

/// Counts the launches that are copies of others.
pub fn count_copies<'a>(launches: impl IntoIterator<Item = &'a Launch>) -> usize {
    copies(launches.into_iter().map(|launch| &launch.report)).into_iter().filter(|&is_copy| is_copy).count()
}

/// The cases in the order first seen. Copies of a launch on the same side are left out.
pub fn join<'a>(sides: [&'a [Launch]; 2], rules: &Rules) -> Result<Vec<JoinedCase<'a>>> {
    let mut cases = IndexMap::new();
    for (side, launches) in sides.into_iter().enumerate() {
        let is_copy = copies(launches.iter().map(|launch| &launch.report));
        for (number, launch) in launches.iter().enumerate().filter(|&(number, _)| !is_copy[number]) {
            let ranks = launch.report.world_size;
            for result in &launch.report.results {
                let case = cases
                    .entry(CaseKey::new(result, ranks, &rules.ignored))
                    .or_insert_with(|| JoinedCase { example: (result, ranks), sides: Default::default() });
                let results = &mut case.sides[side].results;
                if let Some((_, repeat)) = results.last().filter(|(last, _)| *last == number)
                    && let Some(field) =
                        rules.ignored.iter().find(|field| field.of(repeat, ranks) != field.of(result, ranks))
                {
                    return Err(Error::usage(format!(
                        "--ignore {field} would merge different cases of one launch in {}; \
                         measure one {field} per launch, or do not ignore it",
                        launch.origin
                    )));
                }
                results.push((number, result));
            }
        }
    }
    for side in cases.values_mut().flat_map(|case| &mut case.sides) {
        let figure = |&(launch, result): &(usize, _)| Some((launch, rules.figure(result)?));
        side.readings = Readings::new(side.results.iter().filter_map(figure));
    }
    Ok(cases.into_values().collect())
}

impl JoinedCase<'_> {
    /// The pairs, if in order of time every two launches hold one of each side.
    pub fn paired(&self, launches: [&[Launch]; 2], metric: Metric) -> Option<Sample> {
        let mut timed = Vec::new();
        for ((side, launches), sign) in self.sides.iter().zip(launches).zip([-1.0, 1.0]) {
            for &Reading { launch, value, .. } in side.readings.all() {
                let (_, result) = side.results[side.results.partition_point(|&(other, _)| other < launch)];
                let Launch { report, turn, .. } = &launches[launch];
                let time = turn.map(|turn| turn as f64).or(result.started_unix_ms).or_else(|| {
                    let started = humantime::parse_rfc3339_weak(report.started_at.as_ref()?).ok()?;
                    Some(started.duration_since(std::time::UNIX_EPOCH).ok()?.as_secs_f64() * 1e3)
                });
                timed.push((time?, sign, metric.badness(value)));
            }
        }
        timed.sort_by(|a, b| a.0.total_cmp(&b.0));
        let difference = |pair: &[(f64, f64, f64)]| match pair {
            [(_, sign, first), (_, other_sign, second)] if sign != other_sign => {
                Some(sign * (first - second))
            }
            _ => None,
        };
        timed.chunks(2).map(difference).collect::<Option<_>>().map(Sample::Paired)
    }

    pub fn unpaired(&self, metric: Metric) -> Sample {
        let badness =
            |side: &Measured| side.readings.all().iter().map(|each| metric.badness(each.value)).collect();
        Sample::unpaired(badness(&self.sides[0]), badness(&self.sides[1]))
    }
}
