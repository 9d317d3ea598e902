//! Launches side by side: one row per case, and one column per backend and setup of each run.

mod apart;
mod columns;
mod names;
mod ranking;
mod ratio;
mod reference;
mod runs;
mod scaling;
mod standings;
mod sweep;
mod table;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use apart::{KeptApart, kept_apart};
pub use columns::Column;
pub use ranking::Winner;
use ranking::{CASE_RISK, ColumnReadings, SWEEP_RISK};
pub use ratio::Ratio;
pub use reference::Reference;
pub use runs::{Input, Run};
pub use scaling::{Scaling, scaling, shortfalls};
pub use setup::{Aspect, SETUP_FLAGS};
pub use standings::{CLOSE, Gap, Standing};
pub use sweep::{Cliff, Crossover, Fit};
pub use table::{Cell, Row};

use super::setup;
use crate::model::{CaseKey, KeyField, Report, Subject, grouped};

/// The fields that always choose a column rather than a row.
const COLUMN_FIELDS: [KeyField; 2] = [KeyField::Backend, KeyField::Device];

pub struct Comparison<'a> {
    pub runs: Vec<Run<'a>>,
    pub columns: Vec<Column<'a>>,
    /// Each sweep's rows lie together, by size.
    pub rows: Vec<Row<'a>>,
    pub sweeps: Vec<Sweep>,
    /// The key fields that the user left out.
    pub ignored: Vec<KeyField>,
    /// The key fields that `--vary` changed, which choose a column here.
    pub varied: Vec<KeyField>,
    /// All that were given, copies included.
    pub reports: Vec<&'a Report>,
    /// The number of reports that were left out as copies of another.
    pub copies: usize,
    pub reference: Option<Reference>,
}

/// The cases that differ only in size.
pub struct Sweep {
    pub rows: Range<usize>,
    /// The winner of all the sizes taken together.
    pub winner: Winner,
    pub crossovers: Vec<Crossover>,
    /// Each column that has enough sizes has a fit.
    pub fits: Vec<(usize, Fit)>,
}

impl<'a> Comparison<'a> {
    pub fn new(inputs: &[Input<'a>], ignored: &[KeyField]) -> Self {
        let (runs, copies) = runs::gather(inputs);
        let reports = Vec::from_iter(inputs.iter().flat_map(|input| input.reports));
        let mut varied = setup::varied_fields(&runs);
        // Variants of a replay, such as a model's layouts, are ways to do one step, whatever calls they make.
        let is_replay = |report: &&Report| report.results.iter().all(|each| each.collective == Subject::Step);
        if reports.iter().all(is_replay) && reports.iter().any(|report| report.variant != reports[0].variant)
        {
            let steps = Vec::from_iter(reports.iter().flat_map(|report| &report.results));
            let differs =
                |field: &KeyField| steps.iter().any(|step| field.of(step, 0) != field.of(steps[0], 0));
            let fields = [KeyField::Bytes, KeyField::Pattern, KeyField::Mode];
            varied.extend(Vec::from_iter(
                fields.into_iter().filter(|field| differs(field) && !varied.contains(field)),
            ));
        }
        let hidden = [ignored, &varied].concat();
        let (mut columns, entries): (Vec<_>, _) = columns::split(&runs, ignored, &varied).into_iter().unzip();
        names::name_columns(&mut columns, &runs, ignored);
        let (mut rows, ranges) =
            by_sweep(table::rows(entries, hidden.contains(&KeyField::Statistic)), &hidden);
        let fields =
            rows.iter().map(|row| row.cells.iter().map(|(&at, cell)| (at, &cell.latencies)).collect());
        let rankings = ranking::rank(&fields.collect::<Vec<ColumnReadings>>(), CASE_RISK);
        for (row, ranking) in rows.iter_mut().zip(rankings) {
            row.ranking = ranking;
        }
        let sweeps = sweeps(&rows, ranges);
        Self {
            runs,
            columns,
            rows,
            sweeps,
            ignored: ignored.to_vec(),
            varied,
            reports,
            copies,
            reference: None,
        }
    }

    pub fn rows_of(&self, sweep: &Sweep) -> &[Row<'a>] {
        &self.rows[sweep.rows.clone()]
    }

    /// The key fields that may differ within a row.
    pub fn hidden(&self) -> Vec<KeyField> {
        [&self.ignored[..], &self.varied].concat()
    }

    /// Which figure of the launches' iterations a row takes: `p50` or `mean`.
    pub fn statistic(&self, row: &Row) -> &'static str {
        let by_mean = self.hidden().contains(&KeyField::Statistic)
            || row.is_per_token
            || row.example.latency_us.p50.is_none();
        if by_mean { "mean" } else { "p50" }
    }

    /// The launches that have results, divided as the columns divide them but not by backend.
    pub fn variants(&self) -> Vec<Run<'a>> {
        let variant = |((run, variant), columns): ((usize, &String), Vec<&Column<'a>>)| {
            let launches = grouped(columns.iter().flat_map(|column| column.launches.iter().copied()));
            let launches = launches.into_values().map(|reports| reports[0]).collect();
            Run { name: self.name_in_run(run, variant), labelled: self.runs[run].labelled, launches }
        };
        let columns = self.columns.iter().map(|column| ((column.run, &column.variant), column));
        grouped(columns).into_iter().map(variant).collect()
    }

    /// The launches that have no results, by variant.
    pub fn without_results(&self) -> Vec<Run<'a>> {
        let launches = self.runs.iter().enumerate().flat_map(|(run, each)| {
            each.launches.iter().filter(|report| report.results.is_empty()).map(move |&report| {
                let values = report.variant.iter().map(|(name, value)| match value.is_empty() {
                    true => format!("{name} unset"),
                    false => format!("{name}={value}"),
                });
                (self.name_in_run(run, &Vec::from_iter(values).join(" ")), report)
            })
        });
        grouped(launches)
            .into_iter()
            .map(|(name, launches)| Run { name, labelled: false, launches })
            .collect()
    }

    fn name_in_run(&self, run: usize, variant: &str) -> String {
        match (variant, &self.runs[..]) {
            ("", runs) => runs[run].name.clone(),
            (_, [_]) => variant.to_owned(),
            (_, runs) => format!("{} {variant}", runs[run].name),
        }
    }
}

/// Puts each sweep's rows together, and says where they lie.
fn by_sweep<'a>(rows: Vec<Row<'a>>, hidden: &[KeyField]) -> (Vec<Row<'a>>, Vec<Range<usize>>) {
    let not_in_key = [hidden, &COLUMN_FIELDS, &[KeyField::Bytes]].concat();
    let keyed = rows.into_iter().map(|row| (CaseKey::new(row.example, row.world_size, &not_in_key), row));
    let (mut ordered, mut ranges) = (Vec::new(), Vec::new());
    for mut rows in grouped(keyed).into_values() {
        rows.sort_by_key(|row| row.example.bytes);
        ranges.push(ordered.len()..ordered.len() + rows.len());
        ordered.extend(rows);
    }
    (ordered, ranges)
}

fn sweeps(rows: &[Row], ranges: Vec<Range<usize>>) -> Vec<Sweep> {
    let pool = |range: &Range<usize>| {
        let contested = rows[range.clone()].iter().filter(|row| row.ranking.winner != Winner::Uncontested);
        let contested: Vec<_> = contested.collect();
        table::pool(if contested.len() > 1 { &contested } else { &[] })
    };
    let pools: Vec<_> = ranges.iter().map(pool).collect();
    let fields: Vec<ColumnReadings> =
        pools.iter().map(|pool| pool.iter().map(|(&at, us)| (at, us)).collect()).collect();
    let sweep = |(range, ranking): (Range<usize>, ranking::Ranking)| {
        let rows = &rows[range.clone()];
        Sweep {
            rows: range,
            winner: ranking.winner,
            crossovers: sweep::crossovers(rows),
            fits: sweep::fits(rows),
        }
    };
    ranges.into_iter().zip(ranking::rank(&fields, SWEEP_RISK)).map(sweep).collect()
}
