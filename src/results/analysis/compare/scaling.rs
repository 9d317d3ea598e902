//! How each case scales with the number of ranks.

use std::collections::HashSet;

use super::{COLUMN_FIELDS, Cell, Column, Comparison, Row, grouped};
use crate::model::{CaseKey, KeyField};

/// A rank count is anomalous if it is this many times slower than the other counts lead one to expect.
const ANOMALY_FACTOR: f64 = 1.4;
/// Even its best launch must be this many times slower.
const BEST_LAUNCH_FACTOR: f64 = 1.2;

/// One case of one column, at two or more numbers of ranks.
pub struct Scaling<'a> {
    /// The first of the columns that make up the series.
    pub column: usize,
    pub name: String,
    /// Whether speed is bus bandwidth. Where a case has none, it is the inverse of latency.
    pub by_bandwidth: bool,
    /// The smallest job comes first.
    pub points: Vec<Point<'a>>,
}

pub struct Point<'a> {
    pub row: &'a Row<'a>,
    pub cell: &'a Cell<'a>,
    /// The speed over that of the smallest job.
    pub efficiency: f64,
    /// If the point is anomalous, its speed over the one that the other points lead one to expect.
    pub anomaly: Option<f64>,
}

pub fn scaling<'a>(comparison: &'a Comparison<'a>) -> Vec<Scaling<'a>> {
    if comparison.rows.iter().all(|row| row.world_size == comparison.rows[0].world_size) {
        return Vec::new();
    }
    let series = series(&comparison.columns);
    // Rounding makes the bytes depend on the ranks, so cases are matched by the size that was asked for.
    let fields = [KeyField::WorldSize, KeyField::Bytes];
    let not_in_key = [&comparison.hidden()[..], &COLUMN_FIELDS, &fields].concat();
    let cases = grouped(comparison.rows.iter().map(|row| {
        ((CaseKey::new(row.example, row.world_size, &not_in_key), row.example.requested_bytes), row)
    }));
    let mut scalings = Vec::new();
    for mut rows in cases.into_values() {
        rows.sort_by_key(|row| row.world_size);
        let cells =
            rows.iter().flat_map(|&row| row.cells.iter().map(move |(&column, cell)| (column, (row, cell))));
        for ((column, name), cells) in grouped(cells.map(|(column, cell)| (&series[column], cell))) {
            let by_bandwidth = cells.iter().filter(|(_, cell)| cell.busbw_gb_per_s.is_some()).count() > 1;
            let points = points(&cells, by_bandwidth);
            if points.len() > 1 {
                scalings.push(Scaling { column: *column, name: name.clone(), by_bandwidth, points });
            }
        }
    }
    scalings
}

/// For each column, the first column and the name of its series. Columns of different runs make one
/// series if they have the same setup and no number of ranks in common.
fn series(columns: &[Column]) -> Vec<(usize, String)> {
    let mut series: Vec<_> = columns.iter().map(|column| column.name.clone()).enumerate().collect();
    let alike = grouped(columns.iter().enumerate().map(|(at, c)| ((c.backend, c.device, &c.setup), at)));
    for members in alike.values().filter(|members| members.len() > 1) {
        let sizes =
            |&at: &usize| HashSet::<_>::from_iter(columns[at].launches.iter().map(|l| l.1.world_size));
        let sizes: Vec<_> = members.iter().flat_map(sizes).collect();
        if HashSet::<_>::from_iter(&sizes).len() == sizes.len() {
            let Column { backend, variant, .. } = &columns[members[0]];
            for &member in members {
                series[member] = (members[0], format!("{backend} {variant}").trim_end().to_owned());
            }
        }
    }
    series
}

fn points<'a>(cells: &[(&'a Row<'a>, &'a Cell<'a>)], by_bandwidth: bool) -> Vec<Point<'a>> {
    let speed =
        |cell: &Cell| if by_bandwidth { cell.busbw_gb_per_s } else { cell.latency_us.map(f64::recip) };
    let timed =
        cells.iter().filter_map(|&(row, cell)| Some((row, cell, speed(cell).filter(|s| s.is_normal())?)));
    let mut timed: Vec<_> = timed.collect();
    timed.dedup_by_key(|(row, ..)| row.world_size);
    let speeds: Vec<_> = timed.iter().map(|(row, _, speed)| (row.world_size as f64, *speed)).collect();
    let point = |(&(row, cell, speed), shortfall): (&(&'a Row, &'a Cell, f64), Option<f64>)| {
        let fastest = cell.latencies.all().iter().map(|reading| reading.value).fold(f64::INFINITY, f64::min);
        let best_launch = cell.latency_us.map_or(1.0, |typical| typical / fastest);
        let anomaly = shortfall.filter(|share| share * best_launch * BEST_LAUNCH_FACTOR < 1.0);
        Point { row, cell, efficiency: speed / speeds[0].1, anomaly }
    };
    timed.iter().zip(shortfalls(&speeds)).map(point).collect()
}

/// Takes (ranks, speed) pairs. A count falls short if both a smaller and a larger job are much
/// faster, or if it lies far under the trend of the last two sound counts.
pub fn shortfalls(speeds: &[(f64, f64)]) -> Vec<Option<f64>> {
    let mut sound: Vec<(f64, f64)> = Vec::new();
    let shortfall = |(index, &(ranks, speed)): (usize, &(f64, f64))| {
        let larger = speeds[index + 1..].iter().map(|&(_, speed)| speed).fold(0.0, f64::max);
        let between = sound.last().map_or(0.0, |&(_, smaller)| smaller.min(larger));
        let trend = sound.last_chunk().map_or(0.0, |&[(ranks_1, speed_1), (ranks_2, speed_2)]| {
            let exponent = (speed_2 / speed_1).ln() / (ranks_2 / ranks_1).ln();
            speed_2 * (ranks / ranks_2).powf(exponent.min(0.0))
        });
        let share = Some(speed / between.max(trend)).filter(|share| share * ANOMALY_FACTOR < 1.0);
        if share.is_none() {
            sound.push((ranks, speed));
        }
        share
    };
    speeds.iter().enumerate().map(shortfall).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn anomalous(counts: &[u32], speed: impl Fn(f64) -> f64) -> Vec<u32> {
        let speeds = Vec::from_iter(counts.iter().map(|&ranks| (f64::from(ranks), speed(ranks.into()))));
        counts.iter().zip(shortfalls(&speeds)).filter_map(|(&ranks, share)| share.map(|_| ranks)).collect()
    }

    #[test]
    fn a_dip_is_found_in_the_middle_and_at_the_end() {
        let halved = |ranks: f64| if (ranks as u32).is_power_of_two() { 1.0 } else { 0.5 };
        assert_eq!(anomalous(&[2, 3, 4, 6], halved), [3, 6]);
        assert_eq!(anomalous(&[2, 4, 8, 16], |ranks| if ranks > 8.0 { 0.2 } else { 1.0 }), [16]);
    }

    #[test]
    fn the_usual_laws_of_scaling_are_no_anomaly() {
        let laws: [fn(f64) -> f64; 4] = [|_| 1.0, |n| 1.0 / n.log2(), |n| 1.0 / (n - 1.0), |n| n];
        for law in laws {
            assert_eq!(anomalous(&[2, 3, 4, 6, 8, 64, 1024], law), [0; 0]);
        }
    }
}
