//! The timelines of soak runs: sustained bandwidth beside the median's, and a chart of each.

use super::document::Document;
use super::facets::{Case, Facets};
use super::grid::{Grid, Role};
use super::html::chart::{Axis, Chart, extent};
use crate::io::text;
use crate::io::time::{Time, rfc3339};
use crate::model::{CaseResult, Interval};

const CHART_SIZE: (f64, f64) = (1000.0, 320.0);
const MOST_CHARTS: usize = 24;
/// These are places in the page's palette.
const MEDIAN_COLOUR: usize = 0;
const SUSTAINED_COLOUR: usize = 1;

fn time(unix_ms: f64) -> Time {
    Time::from_timestamp((unix_ms / 1e3) as i64, 0).unwrap_or_default()
}

fn worst(result: &CaseResult) -> Option<&Interval> {
    let mean = |interval: &Interval| interval.latency_us.mean.unwrap_or(0.0);
    result.intervals.iter().max_by(|a, b| mean(a).total_cmp(&mean(b)))
}

/// What a soak kept up, and when it was worst.
pub fn verdict(result: &CaseResult) -> Option<String> {
    let (worst, case) = (worst(result)?, format!("{} of {}", result.collective, text::size(result.bytes)));
    let [whole, least] =
        [result.sustained_busbw_gb_per_s?, worst.sustained_busbw_gb_per_s?].map(text::figure);
    let (backend, began) = (&result.backend, rfc3339(time(worst.started_unix_ms)));
    Some(format!(
        "{case} sustained {whole} GB/s on {backend}, and {least} GB/s in its worst interval, from {began}."
    ))
}

pub fn add(document: &mut Document, cases: &[Case], facets: &Facets) {
    let soaks: Vec<Case> = cases.iter().copied().filter(|(result, _)| !result.intervals.is_empty()).collect();
    if soaks.is_empty() {
        return;
    }
    let results = || soaks.iter().map(|(result, _)| *result);
    let rates = |rate: fn(&CaseResult) -> Option<f64>| results().map(rate).map(text::optional_figure);
    let mut grid = Grid::default();
    grid.words("backend", results().map(|result| &result.backend)).role(Role::Key);
    facets.add_columns(&mut grid, &soaks);
    grid.numbers("median GB/s", rates(|result| result.latency_us.p50.and(result.busbw_gb_per_s)))
        .numbers("sustained GB/s", rates(|result| result.sustained_busbw_gb_per_s))
        .numbers("worst GB/s", rates(|result| worst(result)?.sustained_busbw_gb_per_s))
        .times("worst mean", results().map(|result| worst(result)?.latency_us.mean))
        .role(Role::Extra(1))
        .words(
            "worst began",
            results()
                .map(|result| text::optional(worst(result).map(|each| rfc3339(time(each.started_unix_ms))))),
        )
        .role(Role::Extra(2));
    grid.drop_empty_columns();
    document.heading("Soak: the whole run, and its worst interval");
    document.grid(grid);
    for &case in soaks.iter().take(MOST_CHARTS) {
        chart(case.0, &format!("{} {}", case.0.backend, facets.case_name(case)))
            .into_iter()
            .for_each(|chart| document.chart(chart));
    }
}

/// Each interval is a step, and the space between the two lines is what stalls cost.
fn chart(result: &CaseResult, name: &str) -> Option<Chart> {
    let has_rate = result.sustained_busbw_gb_per_s.is_some();
    let figures = |interval: &Interval| match has_rate {
        true => Some([interval.busbw_gb_per_s?, interval.sustained_busbw_gb_per_s?]),
        false => Some([interval.latency_us.typical()?, interval.latency_us.mean?]),
    };
    let steps = result.intervals.iter().filter_map(|each| {
        let figures = figures(each)?;
        Some([(each.started_unix_ms, figures), (each.finished_unix_ms, figures)])
    });
    let steps: Vec<(f64, [f64; 2])> = steps.flatten().collect();
    let (start, end) = (steps.first()?.0, steps.last()?.0);
    let (_, high) = extent(steps.iter().flat_map(|step| step.1)).filter(|_| end > start)?;
    let form = if end - start < 86_400e3 { "%T" } else { "%m-%d %R" };
    let ticks = [0.1, 0.5, 0.9]
        .map(|share| start + share * (end - start))
        .map(|ms| (ms, time(ms).format(form).to_string()));
    let (unit, lines) = if has_rate { ("busbw, GB/s", "sustained") } else { ("time, µs", "mean") };
    let title = text::plain(&format!("{name}: median (blue) and {lines} (orange)"));
    let mut chart = Chart::new(
        title,
        CHART_SIZE,
        Axis::labelled("UTC", (start, end), ticks.to_vec()),
        Axis::from_zero(unit, high),
    );
    chart.band(SUSTAINED_COLOUR, &steps);
    for (index, colour) in [MEDIAN_COLOUR, SUSTAINED_COLOUR].into_iter().enumerate() {
        chart.line(colour, steps.iter().map(|&(ms, figures)| (ms, figures[index])));
    }
    Some(chart)
}
