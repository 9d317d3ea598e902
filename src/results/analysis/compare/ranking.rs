//! Which columns can be told from the fastest, with the risk of a false claim held over all the cases.

use std::collections::BTreeSet;

use super::grouped;
use super::ratio::Ratio;
use crate::results::analysis::difference::{self, Evidence};
use crate::results::analysis::evidence::Readings;

/// The chance that equal columns are told apart in any single case.
pub const CASE_RISK: f64 = 0.025;
/// The chance that they are told apart over any whole sweep. The two risks add up to less than the
/// promised 5%, because real noise is not quite normal.
pub const SWEEP_RISK: f64 = 0.015;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Winner {
    /// Fewer than two columns have a figure.
    #[default]
    Uncontested,
    /// The lowest latency cannot be told from another.
    Tie,
    /// It is `proven` unless a column has too few launches for a test.
    Column { column: usize, proven: bool },
}

#[derive(Clone, Debug, Default)]
pub struct Ranking {
    pub winner: Winner,
    /// The columns that cannot be told from the fastest, in order of speed.
    pub best: Vec<usize>,
}

/// The latencies of each column in one case or sweep.
pub type ColumnReadings<'a> = Vec<(usize, &'a Readings)>;

/// The share of a risk that each pair of columns may take.
pub fn risk_per_pair(risk: f64, columns: usize) -> f64 {
    risk / (columns * columns.saturating_sub(1) / 2).max(1) as f64
}

/// Ranks every field. Each pair of columns gets an equal share of the risk, which it spends over
/// the fields by Benjamini and Hochberg's rule, so two equal columns gain nothing from a slow third.
pub fn rank(fields: &[ColumnReadings], risk: f64) -> Vec<Ranking> {
    let orders: Vec<_> = fields.iter().map(fastest_first).collect();
    let tests = orders.iter().enumerate().flat_map(|(field, order)| {
        let tested = order
            .iter()
            .filter_map(|rival| Some((rival.column, rival.evidence().filter(Evidence::is_testable)?)));
        tested.map(move |(rival, evidence)| (pair(order[0].column, rival), (field, evidence)))
    });
    let tests = grouped(tests);
    let widest = orders.iter().map(Vec::len).max().unwrap_or(0);
    let risk = risk_per_pair(risk, widest).min(risk / tests.len().max(1) as f64);
    let step = risk / orders.iter().filter(|order| order.len() > 1).count() as f64;
    let mut told_apart = BTreeSet::new();
    for (pair, tests) in tests {
        let (fields, evidence): (Vec<_>, Vec<_>) = tests.into_iter().unzip();
        let mut p_values: Vec<_> = difference::p_values(&evidence).into_iter().zip(fields).collect();
        p_values.sort_by(|a, b| a.0.total_cmp(&b.0));
        let passing = (1..=p_values.len()).rfind(|&count| p_values[count - 1].0 <= step * count as f64);
        told_apart.extend(p_values[..passing.unwrap_or(0)].iter().map(|&(_, field)| (field, pair)));
    }
    let ranking = |(field, order): (usize, &Vec<Entrant>)| {
        let loses = |rival: &Entrant| told_apart.contains(&(field, pair(order[0].column, rival.column)));
        let is_untested = |rival: &&Entrant| {
            rival.ratio.is_some_and(|ratio| ratio.value > 1.0 && !ratio.evidence.is_testable())
        };
        let is_far_behind =
            |rival: &&Entrant| is_untested(rival) && rival.ratio.is_some_and(|ratio| ratio.evidence.is_plain);
        let mut best: Vec<_> =
            order.iter().filter(|entrant| !loses(entrant) && !is_far_behind(entrant)).collect();
        let winner = match &best[..] {
            _ if order.len() < 2 => Winner::Uncontested,
            [first, rest @ ..] if rest.iter().all(is_untested) => {
                Winner::Column { column: first.column, proven: rest.is_empty() && order.iter().any(loses) }
            }
            _ => Winner::Tie,
        };
        if winner == Winner::Tie {
            // A tie is the outcome of a test, so a slower column that had none is no part of it.
            best.retain(|entrant| !is_untested(entrant));
        }
        Ranking { winner, best: best.iter().map(|entrant| entrant.column).collect() }
    };
    orders.iter().enumerate().map(ranking).collect()
}

fn pair(one: usize, other: usize) -> [usize; 2] {
    [one.min(other), one.max(other)]
}

/// One column, set against the fastest.
struct Entrant {
    column: usize,
    /// The fastest column itself has none.
    ratio: Option<Ratio>,
}

impl Entrant {
    fn evidence(&self) -> Option<Evidence> {
        Some(self.ratio?.evidence)
    }
}

fn fastest_first(field: &ColumnReadings) -> Vec<Entrant> {
    let mut timed: Vec<_> =
        field.iter().filter_map(|&(column, us)| Some((us.typical()?, column, us))).collect();
    timed.sort_by(|a, b| a.0.total_cmp(&b.0));
    let entrant = |&(_, column, readings): &(f64, usize, &Readings)| {
        let ratio = Ratio::of(readings, timed[0].2).filter(|_| column != timed[0].1);
        Entrant { column, ratio }
    };
    timed.iter().map(entrant).collect()
}
