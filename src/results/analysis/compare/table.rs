//! Joins the columns' results into rows and cells.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::columns::ColumnResult;
use super::grouped;
use super::ranking::Ranking;
use super::ratio::Ratio;
use crate::model::{CaseResult, mean};
use crate::results::analysis::difference;
use crate::results::analysis::evidence::{Readings, bandwidth_from_mean, started_ms};

pub struct Row<'a> {
    /// The first column's result. The others agree with it in every field that identifies a row.
    pub example: &'a CaseResult,
    pub world_size: usize,
    /// The keys are the numbers of the columns.
    pub cells: BTreeMap<usize, Cell<'a>>,
    pub ranking: Ranking,
    /// Whether its times are until both the collective and the matmuls beside it were done.
    pub is_overlapped: bool,
    /// Whether its times are the communication for each token, because its steps are unlike ways to run one model.
    pub is_per_token: bool,
}

/// One case in one column. Its figures are geometric means over launches, without outliers.
pub struct Cell<'a> {
    /// The results are in the order of their launches.
    pub entries: Vec<ColumnResult<'a>>,
    /// What a job pays: the collective's time, a step's, or the time together with overlapped matmuls.
    pub latencies: Readings,
    pub latency_us: Option<f64>,
    pub algbw_gb_per_s: Option<f64>,
    pub busbw_gb_per_s: Option<f64>,
    /// The latency over that of the first column.
    pub ratio: Option<Ratio>,
    /// The speed as a percentage of the comparison's reference.
    pub percent: Option<f64>,
    /// The speed over that of a reference which should bound it, where that is above 1.
    pub over_reference: Option<f64>,
}

impl<'a> Cell<'a> {
    fn new(entries: Vec<ColumnResult<'a>>, by_mean: bool, is_overlapped: bool, is_per_token: bool) -> Self {
        let latency = |r: &CaseResult| match &r.overlap {
            Some(overlap) if is_overlapped => Some(overlap.together_us),
            _ if is_per_token => r.communication_us_per_token(),
            _ if by_mean => r.latency_us.mean,
            _ => r.latency_us.typical(),
        };
        let bandwidth = |saved: fn(&CaseResult) -> Option<f64>| {
            let figure = |r: &CaseResult| if by_mean { bandwidth_from_mean(saved(r)?, r) } else { saved(r) };
            readings(&entries, figure).typical()
        };
        let latencies = readings(&entries, latency);
        Self {
            latency_us: latencies.typical(),
            algbw_gb_per_s: bandwidth(|result| result.algbw_gb_per_s),
            busbw_gb_per_s: bandwidth(|result| result.busbw_gb_per_s),
            ratio: None,
            percent: None,
            over_reference: None,
            latencies,
            entries,
        }
    }

    pub fn figure(&self, of: impl Fn(&CaseResult) -> Option<f64>) -> Option<f64> {
        readings(&self.entries, of).typical()
    }

    /// The 95% interval of the latency, from the spread between launches.
    pub fn interval_us(&self) -> Option<[f64; 2]> {
        difference::interval(&self.latencies)
    }

    /// This is an arithmetic mean, because 0 is an ordinary value here.
    pub fn overlap_percent(&self) -> Option<f64> {
        let percents: Vec<f64> =
            self.results().filter_map(|result| result.overlap.as_ref()?.overlap_percent).collect();
        (!percents.is_empty()).then(|| mean(percents))
    }

    /// The worst that validation accepted from a lossy backend.
    pub fn largest_error(&self) -> Option<f64> {
        self.results().filter_map(|result| result.largest_error).reduce(f64::max)
    }

    pub fn results(&self) -> impl Iterator<Item = &'a CaseResult> {
        self.entries.iter().map(|entry| entry.result)
    }

    pub fn launches(&self) -> usize {
        self.entries.chunk_by(|a, b| a.launch == b.launch).count()
    }

    pub fn disturbed_launches(&self) -> usize {
        let launches = self.entries.chunk_by(|a, b| a.launch == b.launch);
        launches.filter(|entries| entries.iter().any(|entry| entry.result.disturbed)).count()
    }
}

fn readings(entries: &[ColumnResult], figure: impl Fn(&CaseResult) -> Option<f64>) -> Readings {
    Readings::new(entries.iter().filter_map(|entry| Some((entry.launch, figure(entry.result)?)))).timed(
        |launch| {
            let first = entries.get(entries.partition_point(|entry| entry.launch < launch))?;
            started_ms(first.report, first.result)
        },
    )
}

impl Row<'_> {
    pub fn latency_us(&self, column: usize) -> Option<f64> {
        self.cells.get(&column)?.latency_us
    }

    /// One column's latency over another's.
    pub fn ratio(&self, column: usize, base: usize) -> Option<Ratio> {
        Ratio::of(&self.cells.get(&column)?.latencies, &self.cells.get(&base)?.latencies)
    }
}

/// Takes each column's results, and gives one row per case. The rows are not ranked yet.
pub fn rows(columns: Vec<Vec<ColumnResult>>, by_mean: bool) -> Vec<Row> {
    let cells = columns.into_iter().enumerate().flat_map(|(column, entries)| {
        let by_case = grouped(entries.into_iter().map(|entry| (entry.case, entry)));
        by_case.into_iter().map(move |(case, entries)| (case, (column, entries)))
    });
    let mut cases = grouped(cells);
    cases.sort_keys();
    cases.into_values().map(|cells| row(cells, by_mean)).collect()
}

fn row(cells: Vec<(usize, Vec<ColumnResult>)>, by_mean: bool) -> Row {
    // Other tools size their compute to the collective, so their times together are of unlike work.
    let has_matmuls = |entry: &ColumnResult| entry.result.overlap.is_some() && entry.result.compute.is_some();
    let is_overlapped = cells.iter().flat_map(|(_, entries)| entries).all(has_matmuls);
    let results = || cells.iter().flat_map(|(_, entries)| entries).map(|entry| entry.result);
    let is_per_token = results()
        .all(|result| result.communication_us_per_token().is_some_and(f64::is_normal))
        && !results().map(|result| &result.pattern).all_equal();
    let cell = |(column, entries)| (column, Cell::new(entries, by_mean, is_overlapped, is_per_token));
    let mut cells = Vec::from_iter(cells.into_iter().map(cell));
    let ColumnResult { result: example, report, .. } = cells[0].1.entries[0];
    if let [(0, first), rest @ ..] = &mut cells[..] {
        for (_, cell) in rest {
            cell.ratio = Ratio::of(&cell.latencies, &first.latencies);
        }
    }
    let cells = cells.into_iter().collect();
    Row {
        example,
        world_size: report.world_size,
        cells,
        ranking: Ranking::default(),
        is_overlapped,
        is_per_token,
    }
}

/// One figure per launch for several rows together: the geometric mean of its column's times, scaled by how
/// the launch typically compares with them. A case in which one launch strayed is thus left out, and one in
/// which the whole column is slow is not. Only the columns that have all the rows take part.
pub fn pool(rows: &[&Row]) -> BTreeMap<usize, Readings> {
    let timed = |row: &&Row| -> BTreeSet<usize> {
        let cells = row.cells.iter().filter(|(_, cell)| cell.latency_us.is_some_and(f64::is_normal));
        cells.map(|(&column, _)| column).collect()
    };
    let columns = rows.iter().map(timed).reduce(|a, b| &a & &b).unwrap_or_default();
    let pooled = |column: &usize| {
        let cells = || rows.iter().filter_map(|row| Some((&row.cells[column], row.latency_us(*column)?)));
        let level = mean(cells().map(|(_, us)| us.ln())).exp();
        let of_rows = cells().flat_map(|(cell, us)| {
            cell.latencies.all().iter().map(move |each| (each.launch, level * (each.value / us)))
        });
        let launches = grouped(of_rows).sorted_by(|a, _, b, _| a.cmp(b));
        let typical = |shares: Vec<f64>| Readings::new(shares.into_iter().enumerate()).typical();
        let readings =
            Readings::new(launches.filter_map(|(launch, shares)| Some((launch, typical(shares)?))));
        let all = rows.iter().rev().flat_map(|row| row.cells[column].latencies.all());
        let started = BTreeMap::from_iter(all.map(|each| (each.launch, each.started)));
        (*column, readings.timed(|launch| started[&launch]))
    };
    columns.iter().map(pooled).collect()
}
