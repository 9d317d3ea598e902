//! Which colour each column has, and what the legend says.

use serde::Serialize;

use crate::io::text;
use crate::results::analysis::compare::{Comparison, Winner};

/// `style.css` has this many colours, and then a grey for all the other columns.
pub const COLOURS: usize = 10;
pub const GREY: usize = COLOURS;

#[derive(Serialize)]
pub struct Palette {
    /// The place of an entry is its colour.
    pub legend: Vec<Entry>,
    /// The names of the columns that are grey.
    greys: Vec<String>,
}

#[derive(Serialize)]
pub struct Entry {
    pub column: usize,
    name: String,
    wins: usize,
}

impl Palette {
    /// If there are too many columns, the colours go to those that win or come closest.
    pub fn new(comparison: &Comparison) -> Self {
        let count = comparison.columns.len();
        let (mut wins, mut lags) = (vec![0; count], vec![(0.0, 0.0); count]);
        for row in &comparison.rows {
            if let Winner::Column { column, proven: true } = row.ranking.winner {
                wins[column] += 1;
            }
            let fastest = row.ranking.best.first().and_then(|&column| row.latency_us(column));
            for (&column, cell) in &row.cells {
                let lag = cell.latency_us.zip(fastest).map_or(0.0, |(us, fastest)| (us / fastest).ln());
                lags[column] = (lags[column].0 + lag, lags[column].1 + 1.0);
            }
        }
        let lag = |column: usize| lags[column].0 / lags[column].1;
        let mut order: Vec<_> = (0..count).collect();
        if count > COLOURS {
            order.sort_by(|&a, &b| wins[b].cmp(&wins[a]).then(lag(a).total_cmp(&lag(b))));
        }
        let name = |column: usize| text::plain(&comparison.columns[column].heading);
        let entry = |&column: &usize| Entry { column, name: name(column), wins: wins[column] };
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
