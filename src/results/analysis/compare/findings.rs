//! Gathers the rankings of a sweep's sizes into a few findings.

use std::collections::BTreeSet;

use indexmap::IndexSet;

use super::ranking::{SWEEP_RISK, pool, risk_per_pair};
use super::ratio::Ratio;
use super::{Row, Winner, grouped};
use crate::model::mean;

/// If a sweep has more different ties than this, those that share two columns become one finding.
const MOST_EXACT_TIES: usize = 3;

/// What some sizes of one sweep have in common.
pub struct Finding<'a> {
    /// These are by size, and need not be neighbours.
    pub rows: Vec<&'a Row<'a>>,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// The column wins these rows, or leads in a row between two that it wins.
    Wins(usize),
    /// The column wins the sweep as a whole, although few of its sizes show that singly.
    WinsOverall(usize),
    /// The column has the lowest figure, and there are too few launches for a test.
    Lowest(usize),
    /// No column wins. The number tells the ties of a sweep apart.
    Tie(usize),
}

/// `overall` is the winner of the whole sweep.
pub fn findings<'a>(rows: &'a [Row<'a>], overall: Winner) -> Vec<Finding<'a>> {
    let rows: Vec<_> = rows.iter().filter(|row| row.ranking.winner != Winner::Uncontested).collect();
    if let Winner::Column { column, proven: true } = overall {
        let wins = rows.iter().filter(|row| row.ranking.winner == overall).count();
        if 2 * wins < rows.len() && rows.iter().all(|row| row.ranking.best.contains(&column)) {
            return vec![Finding { rows, outcome: Outcome::WinsOverall(column) }];
        }
    }
    let members = |row: &Row| BTreeSet::from_iter(row.ranking.best.iter().copied());
    let tied = rows.iter().filter(|row| row.ranking.winner == Winner::Tie);
    let exact_ties = IndexSet::<_>::from_iter(tied.map(|row| members(row)));
    let mut outcomes = Vec::new();
    let (mut ties, mut always_tied) = (0, BTreeSet::new());
    for same_leader in rows.chunk_by(|a, b| a.ranking.best[0] == b.ranking.best[0]) {
        let is_won = |row: &&Row| matches!(row.ranking.winner, Winner::Column { proven: true, .. });
        let won = same_leader.iter().position(is_won).zip(same_leader.iter().rposition(is_won));
        for (index, row) in same_leader.iter().enumerate() {
            let leader = row.ranking.best[0];
            outcomes.push(match row.ranking.winner {
                _ if won.is_some_and(|(first, last)| (first..=last).contains(&index)) => {
                    Outcome::Wins(leader)
                }
                Winner::Column { .. } => Outcome::Lowest(leader),
                _ if exact_ties.len() <= MOST_EXACT_TIES => {
                    Outcome::Tie(exact_ties.get_index_of(&members(row)).unwrap_or_default())
                }
                _ => {
                    always_tied.retain(|column| row.ranking.best.contains(column));
                    if always_tied.len() < 2 {
                        ties += 1;
                        always_tied.extend(&row.ranking.best);
                    }
                    Outcome::Tie(ties)
                }
            });
        }
    }
    let groups = grouped(outcomes.into_iter().zip(rows));
    groups.into_iter().map(|(outcome, rows)| Finding { rows, outcome }).collect()
}

impl Finding<'_> {
    /// The columns, ordered by how far they lie behind the fastest of each row on average.
    pub fn order(&self) -> Vec<usize> {
        let lags = self.rows.iter().flat_map(|row| {
            let fastest = row.latency_us(row.ranking.best[0]);
            row.cells
                .iter()
                .filter_map(move |(&column, cell)| Some((column, (cell.latency_us? / fastest?).ln())))
        });
        grouped(lags).sorted_by(|_, a, _, b| mean(a).total_cmp(&mean(b))).map(|(column, _)| column).collect()
    }

    /// Whether a column could not be told from the fastest in at least half of its rows.
    pub fn is_tied(&self, column: usize) -> bool {
        let tied = self.rows.iter().filter(|row| row.ranking.best.contains(&column)).count();
        2 * tied >= self.rows.iter().filter(|row| row.cells.contains_key(&column)).count()
    }

    /// Whether a column has too few launches for a test in every row.
    pub fn has_one_launch(&self, column: usize) -> bool {
        self.rows.iter().filter_map(|row| row.cells.get(&column)).all(|cell| cell.launches() < 2)
    }

    /// The least and the greatest of one column's latency over another's.
    pub fn ratios(&self, column: usize, base: usize) -> Option<[f64; 2]> {
        let ratios = self.rows.iter().filter_map(|row| Some(row.latency_us(column)? / row.latency_us(base)?));
        let ratios = ratios.filter(|ratio| ratio.is_normal());
        ratios.map(|ratio| [ratio; 2]).reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])])
    }

    /// One column's latency over another's, for all the rows together.
    pub fn pooled_ratio(&self, column: usize, base: usize) -> Option<Ratio> {
        let pooled = pool(&self.rows);
        Ratio::of(pooled.get(&column)?, pooled.get(&base)?)
    }

    /// How many more launches of each column would tell the two sides of `ratio` apart.
    pub fn launches_to_settle(&self, ratio: Ratio) -> Option<usize> {
        ratio.launches_to_settle(risk_per_pair(SWEEP_RISK, self.rows[0].cells.len()))
    }
}
