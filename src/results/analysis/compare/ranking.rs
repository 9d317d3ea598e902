//! Which columns can be told from the fastest, with the risk of a false claim held over all the cases.

use std::collections::{BTreeMap, BTreeSet};

use super::ratio::Ratio;
use super::{Row, grouped};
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
pub type Field<'a> = Vec<(usize, &'a Readings)>;

/// The share of a risk that each pair of columns may take.
pub fn risk_per_pair(risk: f64, columns: usize) -> f64 {
    risk / (columns * columns.saturating_sub(1) / 2).max(1) as f64
}

/// Ranks every field. Each pair of columns gets an equal share of the risk, which it spends over
/// the fields by Benjamini and Hochberg's rule, so two equal columns gain nothing from a slow third.
pub fn rank(fields: &[Field], risk: f64) -> Vec<Ranking> {
    let orders: Vec<_> = fields.iter().map(fastest_first).collect();
    let tests = orders.iter().flat_map(|order| {
        order.iter().filter_map(|rival| Some((pair(order[0].column, rival.column), rival.p_value?)))
    });
    let tests = grouped(tests);
    let widest = orders.iter().map(Vec::len).max().unwrap_or(0);
    let risk = risk_per_pair(risk, widest).min(risk / tests.len().max(1) as f64);
    let step = risk / orders.iter().filter(|order| order.len() > 1).count() as f64;
    let limit = |mut p_values: Vec<f64>| {
        p_values.sort_by(f64::total_cmp);
        let passing = (1..=p_values.len()).rfind(|&count| p_values[count - 1] <= step * count as f64);
        step * passing.unwrap_or(0) as f64
    };
    let limits: BTreeMap<_, _> = tests.into_iter().map(|(pair, p_values)| (pair, limit(p_values))).collect();
    let ranking = |order: &Vec<Entrant>| {
        let loses = |rival: &Entrant| {
            rival.is_slower
                && rival.p_value.is_some_and(|p| p <= limits[&pair(order[0].column, rival.column)])
        };
        let best: Vec<_> = order.iter().filter(|entrant| !loses(entrant)).collect();
        let winner = match &best[..] {
            _ if order.len() < 2 => Winner::Uncontested,
            [first, rest @ ..] if rest.iter().all(|rival| rival.is_slower && rival.p_value.is_none()) => {
                Winner::Column { column: first.column, proven: rest.is_empty() }
            }
            _ => Winner::Tie,
        };
        Ranking { winner, best: best.iter().map(|entrant| entrant.column).collect() }
    };
    orders.iter().map(ranking).collect()
}

fn pair(one: usize, other: usize) -> [usize; 2] {
    [one.min(other), one.max(other)]
}

/// One column, set against the fastest.
struct Entrant {
    column: usize,
    is_slower: bool,
    p_value: Option<f64>,
}

fn fastest_first(field: &Field) -> Vec<Entrant> {
    let mut timed: Vec<_> =
        field.iter().filter_map(|&(column, us)| Some((us.typical()?, column, us))).collect();
    timed.sort_by(|a, b| a.0.total_cmp(&b.0));
    let entrant = |&(_, column, readings): &(f64, usize, &Readings)| {
        let ratio = Ratio::of(readings, timed[0].2).filter(|_| column != timed[0].1);
        let is_slower = ratio.is_some_and(|ratio| ratio.value > 1.0);
        Entrant { column, is_slower, p_value: ratio.and_then(|ratio| ratio.p_value()) }
    };
    timed.iter().map(entrant).collect()
}

/// One figure per launch for several rows together: the median of its latencies, each taken over
/// that row's mean. Only the columns that have all the rows take part.
pub fn pool(rows: &[&Row]) -> BTreeMap<usize, Readings> {
    let timed = |row: &&Row| -> BTreeSet<usize> {
        let cells = row.cells.iter().filter(|(_, cell)| cell.latency_us.is_some_and(f64::is_normal));
        cells.map(|(&column, _)| column).collect()
    };
    let columns = rows.iter().map(timed).reduce(|a, b| &a & &b).unwrap_or_default();
    let mean = |row: &&Row| {
        let logs = columns.iter().filter_map(|column| Some(row.cells[column].latency_us?.ln()));
        (logs.sum::<f64>() / columns.len() as f64).exp()
    };
    let means: Vec<_> = rows.iter().map(mean).collect();
    let pooled = |column: &usize| {
        let of_rows = rows.iter().zip(&means).flat_map(|(row, mean)| {
            row.cells[column].latencies.all().iter().map(move |each| (each.launch, each.value / mean))
        });
        let mut figures: Vec<_> = of_rows.collect();
        figures.sort_by_key(|&(launch, _)| launch);
        (*column, Readings::new(figures))
    };
    columns.iter().map(pooled).collect()
}
