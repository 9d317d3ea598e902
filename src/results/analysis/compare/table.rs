//! Joins results into rows and cells, and finds each row's ratios and winner.

use std::collections::{BTreeMap, HashMap};

use super::ratio::Ratio;
use super::runs::{Column, Run, name_columns};
use super::{COLUMN_FIELDS, grouped};
use crate::model::{CaseKey, CaseResult, KeyField};
use crate::results::analysis::evidence::{Readings, bandwidth_from_mean};

pub struct Row<'a> {
    /// The first result seen. The others agree with it in every field that is not ignored.
    pub example: &'a CaseResult,
    pub world_size: usize,
    /// By column.
    pub cells: BTreeMap<usize, Cell<'a>>,
    pub winner: Winner,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Winner {
    /// Fewer than two columns have a figure.
    Uncontested,
    /// The lowest latency cannot be told from another.
    Tie,
    /// `proven` if its interval against every other column excludes 1; not if one has no interval.
    Column { column: usize, proven: bool },
}

/// One case in one column. Its figures are geometric means over launches, without outliers.
pub struct Cell<'a> {
    /// The results are in the order of their launches.
    results: Vec<Entry<'a>>,
    latencies: Readings,
    pub latency_us: Option<f64>,
    pub algbw_gb_per_s: Option<f64>,
    pub busbw_gb_per_s: Option<f64>,
    /// Latency over that of the first column.
    pub ratio: Option<Ratio>,
    /// The speed as a percentage of the comparison's reference.
    pub percent: Option<f64>,
}

struct Entry<'a> {
    launch: usize,
    world_size: usize,
    result: &'a CaseResult,
}

impl<'a> Cell<'a> {
    fn new(results: Vec<Entry<'a>>, by_mean: bool) -> Self {
        let latency = |r: &CaseResult| if by_mean { r.latency_us.mean } else { r.latency_us.typical() };
        let bandwidth = |saved: fn(&CaseResult) -> Option<f64>| {
            let figure = |r: &CaseResult| if by_mean { bandwidth_from_mean(saved(r)?, r) } else { saved(r) };
            readings(&results, figure).typical()
        };
        let latencies = readings(&results, latency);
        Self {
            latency_us: latencies.typical(),
            algbw_gb_per_s: bandwidth(|result| result.algbw_gb_per_s),
            busbw_gb_per_s: bandwidth(|result| result.busbw_gb_per_s),
            ratio: None,
            percent: None,
            latencies,
            results,
        }
    }

    pub fn figure(&self, of: impl Fn(&CaseResult) -> Option<f64>) -> Option<f64> {
        readings(&self.results, of).typical()
    }

    /// An arithmetic mean, because 0 is an ordinary value here.
    pub fn overlap_percent(&self) -> Option<f64> {
        let percents =
            self.results().filter_map(|(result, _)| result.overlap.as_ref()?.overlap_percent.into());
        let (count, sum) = percents.fold((0.0, 0.0), |(count, sum), percent| (count + 1.0, sum + percent));
        (count > 0.0).then_some(sum / count)
    }

    /// Each result, with the world size of its launch.
    pub fn results(&self) -> impl Iterator<Item = (&'a CaseResult, usize)> {
        self.results.iter().map(|entry| (entry.result, entry.world_size))
    }

    pub fn launches(&self) -> usize {
        self.results.chunk_by(|a, b| a.launch == b.launch).count()
    }
}

fn readings(results: &[Entry], figure: impl Fn(&CaseResult) -> Option<f64>) -> Readings {
    Readings::new(results.iter().filter_map(|entry| Some((entry.launch, figure(entry.result)?))))
}

pub fn join<'a>(runs: &[Run<'a>], ignored: &[KeyField]) -> (Vec<Column<'a>>, Vec<Row<'a>>) {
    let not_in_key = [ignored, &COLUMN_FIELDS].concat();
    let mut columns = Vec::new();
    let mut column_numbers = HashMap::new();
    let launches =
        runs.iter().enumerate().flat_map(|(run, each)| each.launches.iter().map(move |&r| (run, r)));
    let results = launches.enumerate().flat_map(|(launch, (run, report))| {
        report
            .results
            .iter()
            .map(move |result| (run, Entry { launch, world_size: report.world_size, result }))
    });
    let keyed = results.map(|(run, entry)| {
        let (backend, device) = (entry.result.backend.as_str(), entry.result.device);
        let column = *column_numbers.entry((run, backend, device)).or_insert_with(|| {
            columns.push(Column { name: String::new(), run, backend, device });
            columns.len() - 1
        });
        (CaseKey::new(entry.result, entry.world_size, &not_in_key), (column, entry))
    });
    let by_mean = ignored.contains(&KeyField::Statistic);
    let rows = grouped(keyed).into_iter().map(|(_, entries)| row(entries, by_mean)).collect();
    name_columns(&mut columns, runs);
    (columns, rows)
}

fn row<'a>(entries: Vec<(usize, Entry<'a>)>, by_mean: bool) -> Row<'a> {
    let Entry { result: example, world_size, .. } = entries[0].1;
    let cells = grouped(entries).into_iter().map(|(column, entries)| (column, Cell::new(entries, by_mean)));
    let mut cells: BTreeMap<_, _> = cells.collect();
    if let Some(first) = cells.remove(&0) {
        cells.values_mut().for_each(|cell| cell.ratio = Ratio::of(&cell.latencies, &first.latencies));
        cells.insert(0, first);
    }
    Row { example, world_size, winner: winner(&cells), cells }
}

fn winner(cells: &BTreeMap<usize, Cell>) -> Winner {
    let timed =
        || cells.iter().filter_map(|(&column, cell)| Some((column, cell.latency_us?, &cell.latencies)));
    let lowest = timed().min_by(|a, b| a.1.total_cmp(&b.1));
    let Some((column, _, best)) = lowest.filter(|_| timed().count() > 1) else { return Winner::Uncontested };
    let mut proven = true;
    for (_, _, rival) in timed().filter(|(other, ..)| *other != column) {
        match Ratio::of(rival, best) {
            Some(Ratio { interval: Some([low, _]), .. }) if low > 1.0 => {}
            Some(Ratio { interval: None, value, .. }) if value > 1.0 => proven = false,
            _ => return Winner::Tie,
        }
    }
    Winner::Column { column, proven }
}
