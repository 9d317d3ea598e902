//! How the columns stand over all the cases together.

use std::collections::{HashMap, HashSet};

use super::ranking::{self, SWEEP_RISK};
use super::{Comparison, Ratio, Row, Winner, grouped};
use crate::model::mean;

/// Columns tie if one is shown to take at most this many times as long as the other.
pub const CLOSE: f64 = 1.1;
/// A series asks after every round whether it may stop, so each answer takes only this share of the risk.
const SHARE_OF_EACH_LOOK: f64 = 0.25;

/// One column's losses: its time over that of the fastest column, in the cases that it shares with another.
pub struct Standing<'a> {
    pub column: usize,
    /// The geometric mean.
    pub typical_loss: f64,
    pub worst_loss: f64,
    pub worst_row: &'a Row<'a>,
    pub cases: usize,
    pub fastest_or_tied: usize,
}

/// What the launches show of two columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    Clear,
    Tie,
    Undecided,
}

fn is_close(ratio: Ratio) -> bool {
    ratio.interval().is_some_and(|[low, high]| 1.0 / CLOSE <= low && high <= CLOSE)
}

impl Row<'_> {
    pub fn is_contested(&self) -> bool {
        self.ranking.winner != Winner::Uncontested
    }

    /// The column's time over that of the fastest.
    pub fn loss(&self, column: usize) -> Option<f64> {
        let fastest = self.latency_us(*self.ranking.best.first().filter(|_| self.is_contested())?)?;
        Some(self.latency_us(column)? / fastest).filter(|loss| loss.is_normal())
    }

    pub fn is_fastest_or_tied(&self, column: usize) -> bool {
        let is_level =
            |&fastest: &usize| fastest == column || self.ratio(column, fastest).is_some_and(is_close);
        self.ranking.best.first().is_some_and(is_level)
    }

    /// How the fastest column stands to those that come next.
    pub fn gap(&self) -> Gap {
        match &self.ranking.best[..] {
            [_] => Gap::Clear,
            best if best.iter().all(|&column| self.is_fastest_or_tied(column)) => Gap::Tie,
            _ => Gap::Undecided,
        }
    }

    /// Whether `column` has the lowest time, and `rival` is shown to be slower by an amount that matters.
    pub fn beats(&self, column: usize, rival: usize) -> bool {
        self.ranking.best.first() == Some(&column)
            && !self.ranking.best.contains(&rival)
            && self.loss(rival).is_some_and(|loss| loss > 1.0)
            && self.cells[&rival].launches() > 1
            && !self.is_fastest_or_tied(rival)
    }
}

impl Comparison<'_> {
    /// The least typical loss comes first. A column comes later if its loss says little, because it has few of
    /// the cases or none of those with the most columns, and last if it gave wrong data.
    pub fn standings(&self) -> Vec<Standing<'_>> {
        let losses = self.rows.iter().flat_map(|row| {
            row.cells.keys().filter_map(move |&column| Some((column, (row, row.loss(column)?))))
        });
        let mut standings = Vec::new();
        for (column, losses) in grouped(losses) {
            let Some(&(worst_row, worst_loss)) = losses.iter().max_by(|a, b| a.1.total_cmp(&b.1)) else {
                continue;
            };
            standings.push(Standing {
                column,
                typical_loss: mean(losses.iter().map(|(_, loss)| loss.ln())).exp(),
                worst_loss,
                worst_row,
                cases: losses.len(),
                fastest_or_tied: losses.iter().filter(|(row, _)| row.is_fastest_or_tied(column)).count(),
            });
        }
        let widest = self.rows.iter().rev().max_by_key(|row| row.cells.len());
        let is_apart = |column: &usize| {
            let mut own = self.rows.iter().filter(|row| row.cells.contains_key(column));
            !own.any(|row| {
                widest.is_some_and(|widest| row.cells.keys().any(|at| widest.cells.contains_key(at)))
            })
        };
        let apart = HashSet::<_>::from_iter(standings.iter().map(|each| each.column).filter(is_apart));
        let most_cases = standings.iter().map(|each| each.cases).max().unwrap_or(0);
        let class = |&Standing { column, cases, .. }: &Standing| {
            (self.columns[column].has_wrong_data(), apart.contains(&column), 2 * cases < most_cases)
        };
        standings.sort_by(|a, b| class(a).cmp(&class(b)).then(a.typical_loss.total_cmp(&b.typical_loss)));
        standings
    }

    /// For each pair that has cases in common: the first column's time over the second's, in all of those together.
    pub fn gaps(&self, pairs: impl IntoIterator<Item = [usize; 2]>) -> Vec<([usize; 2], Ratio, Gap)> {
        self.gaps_at(pairs, SWEEP_RISK)
    }

    fn gaps_at(
        &self,
        pairs: impl IntoIterator<Item = [usize; 2]>,
        risk: f64,
    ) -> Vec<([usize; 2], Ratio, Gap)> {
        let widest = self.rows.iter().map(|row| row.cells.len()).fold(2, usize::max);
        let risk = risk / (widest * (widest - 1) / 2) as f64;
        // A rank that waits for a CPU can be a thousand times slower, so no gap is plain beside it.
        let is_one_disturbed_launch = |&column: &usize| {
            let cells = || self.rows.iter().filter_map(|row| row.cells.get(&column));
            self.columns[column].launches.len() == 1
                && cells().flat_map(|cell| &cell.entries).any(|entry| entry.result.disturbed)
        };
        let mut pools = HashMap::new();
        let gap = |pair: [usize; 2]| {
            let is_shared = |&at: &usize| pair.iter().all(|&column| self.rows[at].loss(column).is_some());
            let pool =
                pools.entry(Vec::from_iter((0..self.rows.len()).filter(is_shared))).or_insert_with_key(
                    |shared| super::table::pool(&Vec::from_iter(shared.iter().map(|&at| &self.rows[at]))),
                );
            let field = vec![(pair[0], pool.get(&pair[0])?), (pair[1], pool.get(&pair[1])?)];
            let ratio = Ratio::of(field[0].1, field[1].1)?;
            let gap = match ranking::rank(&[field], risk)[0].best.len() {
                _ if pair.iter().any(is_one_disturbed_launch) => Gap::Undecided,
                _ if is_close(ratio) => Gap::Tie,
                1 => Gap::Clear,
                _ => Gap::Undecided,
            };
            Some((pair, ratio, gap))
        };
        pairs.into_iter().filter_map(gap).collect()
    }

    /// The columns whose place in the ranking more launches could still change. It is empty once the
    /// ranking is settled: each column is shown to differ from its neighbours, or to tie with them.
    pub fn undecided(&self) -> Vec<usize> {
        let order = Vec::from_iter(self.standings().iter().map(|standing| standing.column));
        let gaps =
            self.gaps_at(order.windows(2).map(|pair| [pair[1], pair[0]]), SHARE_OF_EACH_LOOK * SWEEP_RISK);
        let is_open = |&column: &usize| {
            gaps.iter().any(|(pair, _, gap)| *gap == Gap::Undecided && pair.contains(&column))
        };
        (0..self.columns.len()).filter(is_open).collect()
    }
}
