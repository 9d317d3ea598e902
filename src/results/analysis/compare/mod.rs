//! Launches side by side: one row per case, and one column per backend of each run.

mod apart;
mod ratio;
mod reference;
mod runs;
mod sweep;
mod table;

use std::ops::Range;

pub use apart::{KeptApart, kept_apart};
pub use reference::{Reference, parse_link_rate};
pub use runs::{Column, Input, Run};
pub use sweep::{Cliff, Crossover, Fit};
pub use table::{Cell, Row, Winner};

use super::grouped;
use crate::model::{CaseKey, KeyField};

pub struct Comparison<'a> {
    pub runs: Vec<Run<'a>>,
    pub columns: Vec<Column<'a>>,
    /// Each sweep's rows lie together, by size.
    pub rows: Vec<Row<'a>>,
    pub sweeps: Vec<Sweep>,
    pub ignored: Vec<KeyField>,
    /// The number of reports that were left out as copies of another.
    pub copies: usize,
    pub reference: Option<Reference>,
}

/// The cases that differ only in size.
pub struct Sweep {
    pub rows: Range<usize>,
    pub crossovers: Vec<Crossover>,
    /// Each column that has enough sizes has a fit.
    pub fits: Vec<(usize, Fit)>,
}

impl<'a> Comparison<'a> {
    pub fn new(inputs: &[Input<'a>], ignored: &[KeyField]) -> Self {
        let (runs, copies) = runs::gather(inputs);
        let (columns, rows) = table::join(&runs, ignored);
        let mut ordered = Vec::new();
        let mut sweeps = Vec::new();
        let sweep_key = |row: &Row| row.key_without(&[ignored, &[KeyField::Bytes]].concat());
        for (_, mut rows) in grouped(rows.into_iter().map(|row| (sweep_key(&row), row))) {
            rows.sort_by_key(|row| row.example.bytes);
            let range = ordered.len()..ordered.len() + rows.len();
            sweeps.push(Sweep {
                rows: range,
                crossovers: sweep::crossovers(&rows),
                fits: sweep::fits(&rows),
            });
            ordered.extend(rows);
        }
        Self { runs, columns, rows: ordered, sweeps, ignored: ignored.to_vec(), copies, reference: None }
    }

    pub fn rows_of(&self, sweep: &Sweep) -> &[Row<'a>] {
        &self.rows[sweep.rows.clone()]
    }

    /// Which figure a row compares: `p50` or `mean`.
    pub fn statistic(&self, row: &Row) -> &'static str {
        let by_mean = self.ignored.contains(&KeyField::Statistic) || row.example.latency_us.p50.is_none();
        if by_mean { "mean" } else { "p50" }
    }
}

/// The fields that choose a column rather than a row.
const COLUMN_FIELDS: [KeyField; 2] = [KeyField::Backend, KeyField::Device];

impl Row<'_> {
    fn key_without(&self, fields: &[KeyField]) -> CaseKey {
        CaseKey::new(self.example, self.world_size, &[fields, &COLUMN_FIELDS].concat())
    }
}
