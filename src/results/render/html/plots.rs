//! Which figures go into each chart.

use std::collections::BTreeMap;

use serde::Serialize;

use super::chart::{Axis, Chart, extent};
use super::palette::{GREY, Palette};
use crate::io::text;
use crate::model::LatencyHistogram;
use crate::results::analysis::compare::{Cell, Comparison, Row, Scaling, Sweep, Winner};
use crate::results::render::compare::describe_cliff;

const LARGE: (f64, f64) = (560.0, 310.0);
const SMALL: (f64, f64) = (370.0, 210.0);
/// With more cases than this, each distribution gets a small chart.
pub const MOST_LARGE: usize = 4;
/// Decoding is slow, and more launches than this do not change a curve's look.
pub const MOST_HISTOGRAMS: usize = 20;

pub struct Plots<'a> {
    pub comparison: &'a Comparison<'a>,
    pub palette: &'a Palette,
}

/// One point of a line.
struct Step {
    x: f64,
    y: f64,
    /// The 95% interval of `y`, from the spread between launches.
    band: Option<[f64; 2]>,
    wins: bool,
    tip: String,
}

impl Step {
    /// `y` turns a latency of the cell into the figure that is plotted.
    fn new(x: f64, cell: &Cell, y: impl Fn(f64) -> f64, tip: String) -> Option<Self> {
        let value = Some(y(cell.latency_us?)).filter(|value| value.is_normal())?;
        Some(Self { x, y: value, band: cell.interval_us().map(|ends| ends.map(y)), wins: false, tip })
    }
}

/// What a chart against size shows.
#[derive(Clone, Copy)]
pub enum Quantity {
    Latency,
    Bandwidth,
    /// The latency over that of the fastest column at the same size.
    Relative,
}

/// One column's latency in a case, for a sweep that has only that case.
#[derive(Serialize)]
pub struct Bar {
    name: String,
    colour: usize,
    percent: f64,
    time: String,
    wins: bool,
}

impl Plots<'_> {
    /// There is no chart for a sweep of one size.
    pub fn against_size(&self, sweep: &Sweep, quantity: Quantity, title: String) -> Option<Chart> {
        let rows: Vec<_> =
            self.comparison.rows_of(sweep).iter().filter(|row| row.example.bytes > 0).collect();
        let [_, _, ..] = rows[..] else { return None };
        let mut lines = BTreeMap::<_, Vec<_>>::new();
        for row in &rows {
            for (&column, cell) in &row.cells {
                lines.entry(column).or_default().extend(self.step(row, column, cell, quantity));
            }
        }
        let x = Axis::sizes(extent(rows.iter().map(|row| row.example.bytes as f64))?);
        let mut chart = self.draw(title, x, Vec::from_iter(lines), |range| match quantity {
            Quantity::Latency => Axis::times(range),
            Quantity::Bandwidth => Axis::from_zero("GB/s", range.1),
            Quantity::Relative => Axis::logarithmic("times as long as the fastest", range),
        })?;
        for (column, fit) in sweep.fits.iter().filter(|_| matches!(quantity, Quantity::Latency)) {
            for cliff in &fit.cliffs {
                let slow_side = usize::from(cliff.latency_us[1] > cliff.latency_us[0]);
                let point = (cliff.between_bytes[slow_side] as f64, cliff.latency_us[slow_side]);
                chart.cliff(
                    self.palette.colour(*column),
                    point,
                    &format!("Cliff: {}", describe_cliff(cliff)),
                );
            }
        }
        Some(chart)
    }

    fn step(&self, row: &Row, column: usize, cell: &Cell, quantity: Quantity) -> Option<Step> {
        let (x, us) = (row.example.bytes as f64, cell.latency_us?);
        let name = &self.comparison.columns[column].name;
        let tip = |figure: String| format!("{name}, {}: {figure}", text::size(row.example.bytes));
        let step = match quantity {
            Quantity::Latency => Step::new(x, cell, |us| us, tip(text::time(us))),
            Quantity::Bandwidth => {
                let busbw = cell.busbw_gb_per_s?;
                Step::new(x, cell, |other| busbw * us / other, tip(format!("{} GB/s", text::figure(busbw))))
            }
            Quantity::Relative => {
                let fastest = row.latency_us(*row.ranking.best.first()?)?;
                let figure = format!("{}, {}× the fastest", text::time(us), text::factor(us / fastest));
                Step::new(x, cell, |us| us / fastest, tip(figure))
            }
        };
        Some(Step { wins: row.ranking.winner == Winner::Column { column, proven: true }, ..step? })
    }

    /// The efficiency of one case against the number of ranks, with a line for each of `scalings`.
    pub fn against_ranks(&self, scalings: &[&Scaling], title: String) -> Option<Chart> {
        let line = |scaling: &&Scaling| {
            let steps = scaling.points.iter().filter_map(|point| {
                let (ranks, us) = (point.row.world_size, point.cell.latency_us?);
                let tip = format!("{}, {ranks} ranks: {}", scaling.name, text::percent(point.efficiency));
                Step::new(ranks as f64, point.cell, |other| 100.0 * point.efficiency * us / other, tip)
            });
            (scaling.column, steps.collect())
        };
        let mut counts =
            text::distinct(scalings.iter().flat_map(|each| &each.points).map(|p| p.row.world_size));
        counts.sort_unstable();
        let range = extent(counts.iter().map(|&ranks| ranks as f64))?;
        let y = |(_, high): (f64, f64)| Axis::from_zero("efficiency, %", high);
        let mut chart =
            self.draw(title, Axis::ranks(counts, range), scalings.iter().map(line).collect(), y)?;
        for scaling in scalings {
            for point in scaling.points.iter().filter(|point| point.anomaly.is_some()) {
                let place = (point.row.world_size as f64, 100.0 * point.efficiency);
                chart.cliff(
                    self.palette.colour(scaling.column),
                    place,
                    "Far slower than the other counts suggest",
                );
            }
        }
        Some(chart)
    }

    fn draw(
        &self,
        title: String,
        x: Axis,
        mut lines: Vec<(usize, Vec<Step>)>,
        y: impl Fn((f64, f64)) -> Axis,
    ) -> Option<Chart> {
        // The wide band of a few noisy launches may run off the chart, so that it cannot flatten the lines.
        let near =
            |step: &Step| step.band.unwrap_or([step.y; 2]).map(|end| end.clamp(step.y / 1.25, step.y * 1.25));
        let heights = lines.iter().flat_map(|(_, steps)| steps).flat_map(near);
        let mut chart = Chart::new(title, LARGE, x, y(extent(heights)?));
        // The grey lines lie under the others.
        lines.sort_by_key(|(column, _)| self.palette.colour(*column) != GREY);
        for (column, steps) in lines.iter().filter(|(_, steps)| !steps.is_empty()) {
            let colour = self.palette.colour(*column);
            chart.line(colour, steps.iter().map(|step| (step.x, step.y)));
            if colour != GREY {
                chart.band(
                    colour,
                    &Vec::from_iter(steps.iter().filter_map(|step| Some((step.x, step.band?)))),
                );
            }
            for step in steps {
                let mark = if step.wins { Chart::star } else { Chart::dot };
                mark(&mut chart, colour, (step.x, step.y), &step.tip);
            }
        }
        Some(chart)
    }

    /// The fastest column comes first.
    pub fn bars(&self, row: &Row) -> Vec<Bar> {
        let mut times =
            Vec::from_iter(row.cells.iter().filter_map(|(&at, cell)| Some((at, cell.latency_us?))));
        times.sort_by(|a, b| a.1.total_cmp(&b.1));
        let longest = times.last().map_or(1.0, |&(_, us)| us.max(f64::MIN_POSITIVE));
        let bar = |&(column, us): &(usize, f64)| Bar {
            name: text::plain(&self.comparison.columns[column].name),
            colour: self.palette.colour(column),
            percent: (1000.0 * us / longest).round() / 10.0,
            time: text::time(us),
            wins: row.ranking.winner == Winner::Column { column, proven: true },
        };
        times.iter().map(bar).collect()
    }

    /// The share of iterations that took at most each time; `None` if no column saved a histogram.
    pub fn distribution(&self, row: &Row, title: String) -> Option<Chart> {
        let comparison = self.comparison;
        let curves: Vec<_> = row
            .cells
            .iter()
            .filter(|(column, _)| self.palette.colour(**column) != GREY)
            .map(|(&column, cell)| (column, cumulative(cell)))
            .collect();
        let x = Axis::times(extent(curves.iter().flat_map(|(_, curve)| curve).map(|point| point.0))?);
        let size = if comparison.rows.len() > MOST_LARGE { SMALL } else { LARGE };
        let mut chart = Chart::new(title, size, x.clone(), Axis::from_zero("% of iterations", 100.0));
        for (column, curve) in curves {
            // One step for every two pixels is all that can be seen.
            let pixel = |us: f64| (x.share(us) * size.0 / 2.0) as usize;
            let visible = curve.chunk_by(|a, b| pixel(a.0) == pixel(b.0)).filter_map(<[_]>::last);
            let mut below = 0.0;
            let stairs = visible
                .flat_map(|&(us, percent)| [(us, std::mem::replace(&mut below, percent)), (us, percent)]);
            chart.line(self.palette.colour(column), stairs);
            if let Some(&(us, _)) = curve.iter().find(|(_, percent)| *percent >= 50.0) {
                let tip = format!("{}: median {}", comparison.columns[column].name, text::time(us));
                chart.dot(self.palette.colour(column), (us, 50.0), &tip);
            }
        }
        Some(chart)
    }
}

/// Pairs of microseconds and the percentage at or below, over the pooled iterations of the launches.
fn cumulative(cell: &Cell) -> Vec<(f64, f64)> {
    let encoded = cell.results().filter_map(|result| result.histogram.as_deref()).take(MOST_HISTOGRAMS);
    let mut buckets: Vec<_> = encoded.filter_map(LatencyHistogram::decode).flatten().collect();
    buckets.sort_unstable();
    let total: f64 = buckets.iter().map(|&(_, count)| count as f64).sum();
    let mut seen = 0.0;
    let point = |(nanoseconds, count): (u64, u64)| {
        seen += count as f64;
        (nanoseconds as f64 / 1e3, 100.0 * seen / total)
    };
    buckets.into_iter().map(point).collect()
}
