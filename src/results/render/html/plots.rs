//! Which figures go into each chart.

use super::COLOURS;
use super::chart::{Axis, Chart, extent};
use crate::model::{Latency, LatencyHistogram};
use crate::results::analysis::compare::{Cell, Comparison, Row, Sweep};
use crate::results::render::compare::describe_cliff;
use crate::results::render::text;

const LARGE: (f64, f64) = (560.0, 310.0);
const SMALL: (f64, f64) = (370.0, 210.0);
/// With more cases than this, each distribution gets a small chart.
pub const MOST_LARGE: usize = 4;
/// Decoding is slow, and more launches than this do not change a curve's look.
pub const MOST_HISTOGRAMS: usize = 20;

/// One size of one column. Each band is a pair of values around `value`.
struct Step {
    bytes: u64,
    value: f64,
    bands: [Option<[f64; 2]>; 2],
}

fn latency_step(bytes: u64, cell: &Cell) -> Option<Step> {
    let figure = |of: fn(&Latency) -> Option<f64>| cell.figure(|result| of(&result.latency_us));
    let band = |low, high| Some([figure(low)?, figure(high)?]);
    let bands = [band(|us| us.min, |us| us.p99), band(|us| us.p50, |us| us.p95)];
    Some(Step { bytes, value: cell.latency_us.filter(|&us| us > 0.0)?, bands })
}

fn bandwidth_step(bytes: u64, cell: &Cell) -> Option<Step> {
    let (latency, busbw) = (latency_step(bytes, cell)?, cell.busbw_gb_per_s?);
    let at = |band: [f64; 2]| Some(band.map(|us| busbw * latency.value / us)).filter(|_| band[0] > 0.0);
    Some(Step { bytes, value: busbw, bands: latency.bands.map(|band| band.and_then(at)) })
}

/// Latency and bus bandwidth against size; nothing for a sweep of one size.
pub fn against_size(comparison: &Comparison, sweep: &Sweep) -> Vec<Chart> {
    let rows: Vec<_> = comparison.rows_of(sweep).iter().filter(|row| row.example.bytes > 0).collect();
    let [first, _, ..] = rows[..] else { return Vec::new() };
    let title = format!("Latency ({})", comparison.statistic(first));
    let mut latency = draw(comparison, &rows, &title, "µs", latency_step, Axis::logarithmic);
    if let Some(chart) = &mut latency {
        for (column, fit) in sweep.fits.iter().filter(|(column, _)| *column < COLOURS) {
            for cliff in &fit.cliffs {
                let slow_side = usize::from(cliff.latency_us[1] > cliff.latency_us[0]);
                let point = (cliff.between_bytes[slow_side] as f64, cliff.latency_us[slow_side]);
                chart.cliff(*column, point, &format!("Cliff: {}", describe_cliff(cliff)));
            }
        }
    }
    let from_zero = |unit: &str, (_, high)| Axis::from_zero(unit, high);
    latency
        .into_iter()
        .chain(draw(comparison, &rows, "Bus bandwidth", "GB/s", bandwidth_step, from_zero))
        .collect()
}

fn draw(
    comparison: &Comparison,
    rows: &[&Row],
    title: &str,
    unit: &str,
    step: fn(u64, &Cell) -> Option<Step>,
    y_axis: fn(&str, (f64, f64)) -> Axis,
) -> Option<Chart> {
    let steps =
        |column| rows.iter().filter_map(|row| step(row.example.bytes, row.cells.get(&column)?)).collect();
    let series: Vec<Vec<Step>> = (0..COLOURS).map(steps).collect();
    let heights = series
        .iter()
        .flatten()
        .flat_map(|step| step.bands.into_iter().flatten().flatten().chain([step.value]));
    let sizes: Vec<_> = rows.iter().map(|row| row.example.bytes).collect();
    let x = Axis::sizes(&sizes, extent(sizes.iter().map(|&size| size as f64))?);
    let mut chart = Chart::new(title.to_owned(), LARGE, x, y_axis(unit, extent(heights)?));
    for (column, steps) in series.iter().enumerate().filter(|(_, steps)| !steps.is_empty()) {
        for band in 0..2 {
            let spans = steps.iter().filter_map(|step| Some((step.bytes as f64, step.bands[band]?)));
            chart.band(column, &spans.collect::<Vec<_>>());
        }
        chart.line(column, steps.iter().map(|step| (step.bytes as f64, step.value)));
        for Step { bytes, value, .. } in steps {
            let name = &comparison.columns[column].name;
            let tip = format!("{name}, {}: {} {unit}", text::bytes(*bytes), text::figure(*value));
            chart.dot(column, (*bytes as f64, *value), &tip);
        }
    }
    Some(chart)
}

/// The share of iterations that took at most each time; `None` if no column saved a histogram.
pub fn distribution(comparison: &Comparison, row: &Row, title: String) -> Option<Chart> {
    let curves: Vec<_> =
        row.cells.range(..COLOURS).map(|(&column, cell)| (column, cumulative(cell))).collect();
    let x = Axis::logarithmic(
        "latency, µs",
        extent(curves.iter().flat_map(|(_, curve)| curve).map(|point| point.0))?,
    );
    let size = if comparison.rows.len() > MOST_LARGE { SMALL } else { LARGE };
    let mut chart = Chart::new(title, size, x.clone(), Axis::from_zero("% of iterations", 100.0));
    for (column, curve) in curves {
        // One step for every two pixels is all that can be seen.
        let pixel = |us: f64| (x.share(us) * size.0 / 2.0) as usize;
        let visible = curve.chunk_by(|a, b| pixel(a.0) == pixel(b.0)).filter_map(<[_]>::last);
        let mut below = 0.0;
        let stairs =
            visible.flat_map(|&(us, percent)| [(us, std::mem::replace(&mut below, percent)), (us, percent)]);
        chart.line(column, stairs);
        if let Some(&(us, _)) = curve.iter().find(|(_, percent)| *percent >= 50.0) {
            let tip = format!("{}: median {} µs", comparison.columns[column].name, text::figure(us));
            chart.dot(column, (us, 50.0), &tip);
        }
    }
    Some(chart)
}

/// (microseconds, percentage at or below), over the pooled iterations of the launches.
fn cumulative(cell: &Cell) -> Vec<(f64, f64)> {
    let encoded = cell.results().filter_map(|(result, _)| result.histogram.as_deref()).take(MOST_HISTOGRAMS);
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
