//! Which colour each column has, and what the legend says.

use serde::Serialize;

use crate::io::text;
use crate::results::analysis::compare::Comparison;

/// `style.css` has this many colours, and then a grey for all the other columns.
pub const COLOURS: usize = 10;
pub const GREY: usize = COLOURS;

#[derive(Serialize)]
pub struct Palette {
    /// The place of an entry is its colour.
    pub legend: Vec<LegendItem>,
    /// The names of the columns that are grey.
    greys: Vec<String>,
}

#[derive(Serialize)]
pub struct LegendItem {
    pub column: usize,
    name: String,
}

impl Palette {
    /// If there are too many columns, the colours go to those that lose least.
    pub fn new(comparison: &Comparison) -> Self {
        let count = comparison.columns.len();
        let ranked = comparison.standings().into_iter().map(|standing| standing.column);
        let order = text::distinct(ranked.filter(|_| count > COLOURS).chain(0..count));
        let name = |column: usize| text::plain(&comparison.columns[column].heading);
        let entry = |&column: &usize| LegendItem { column, name: name(column) };
        let (coloured, greys) = order.split_at(count.min(COLOURS));
        Self {
            legend: coloured.iter().map(entry).collect(),
            greys: greys.iter().map(|&at| name(at)).collect(),
        }
    }

    pub fn colour(&self, column: usize) -> usize {
        self.legend.iter().position(|entry| entry.column == column).unwrap_or(GREY)
    }
}
