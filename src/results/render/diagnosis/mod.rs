//! What `diagnose` found, for people to read, and its pairs as CSV.

pub mod heat;

use super::document::Page;
use super::grid::Grid;
use super::text;
use crate::model::{Diagnosis, PairFigures, Report, Status};

/// A larger job lists only its slowest and latest ranks.
const MOST_RANKS_LISTED: usize = 32;

pub fn add(page: &mut Page, report: &Report, diagnosis: &Diagnosis) {
    page.summary.section("Suspects", report.suspects.iter().map(|suspect| &suspect.evidence));
    let is_over = report.status == Status::Complete;
    let healthy = (is_over && report.suspects.is_empty()).then(|| {
        let caveat =
            if report.warnings.is_empty() { "" } else { " The warnings say what could not be checked." };
        format!("No suspect was found.{caveat}")
    });
    let cleared = (diagnosis.cleared > 0).then(|| {
        format!("Cleared when tested alone: {} of the survey.", text::count(diagnosis.cleared, "outlier"))
    });
    page.summary.lines(healthy.into_iter().chain(cleared));

    page.tables.heading(&format!(
        "Pairs, side by side in {}, with messages of {}",
        text::count(diagnosis.rounds, "round"),
        text::bytes(diagnosis.message_bytes)
    ));
    page.tables.grid(classes(diagnosis));
    let listed = listed_ranks(diagnosis);
    page.tables.heading(if listed.len() < diagnosis.ranks.len() {
        "Slowest and latest ranks"
    } else {
        "Ranks"
    });
    let figures = || listed.iter().map(|&rank| &diagnosis.ranks[rank]);
    let mut grid = Grid::default();
    grid.numbers("rank", &listed)
        .words(
            "host",
            listed.iter().map(|&rank| text::optional(report.ranks.get(rank).map(|rank| &rank.host))),
        )
        .numbers("GFLOP/s", figures().map(|rank| text::figure(rank.gflop_per_s)))
        .numbers("lateness us", figures().map(|rank| text::figure(rank.lateness_us)));
    page.tables.grid(grid);
}

/// One figure of the pairs within hosts, or of those across them, in ascending order.
fn sorted(diagnosis: &Diagnosis, same_host: bool, figure: fn(&PairFigures) -> f64) -> Vec<f64> {
    let alike = diagnosis.pairs.iter().filter(|pair| pair.same_host == same_host);
    let mut figures: Vec<f64> = alike.map(figure).collect();
    figures.sort_by(f64::total_cmp);
    figures
}

fn classes(diagnosis: &Diagnosis) -> Grid {
    let classes = [(true, "within a host"), (false, "across hosts")].map(|(same_host, name)| {
        let figures = |figure| sorted(diagnosis, same_host, figure);
        (name, [figures(|pair| pair.latency_us), figures(|pair| pair.gb_per_s)])
    });
    let classes = || classes.iter().filter(|(_, [latencies, _])| !latencies.is_empty());
    let mut grid = Grid::default();
    grid.words("pairs", classes().map(|(name, _)| name));
    grid.numbers("measured", classes().map(|(_, [latencies, _])| latencies.len()));
    for (metric, unit) in ["us", "GB/s"].into_iter().enumerate() {
        for (halves, statistic) in ["min", "median", "max"].into_iter().enumerate() {
            let pick = |figures: &[f64]| text::figure(figures[(figures.len() - 1) * halves / 2]);
            grid.numbers(
                &format!("{statistic} {unit}"),
                classes().map(|(_, figures)| pick(&figures[metric])),
            );
        }
    }
    grid
}

fn listed_ranks(diagnosis: &Diagnosis) -> Vec<usize> {
    let ranks = &diagnosis.ranks;
    let mut slowest: Vec<usize> = (0..ranks.len()).collect();
    if ranks.len() <= MOST_RANKS_LISTED {
        return slowest;
    }
    let mut latest = slowest.clone();
    slowest.sort_by(|&a, &b| ranks[a].gflop_per_s.total_cmp(&ranks[b].gflop_per_s));
    latest.sort_by(|&a, &b| ranks[b].lateness_us.total_cmp(&ranks[a].lateness_us));
    text::distinct([slowest, latest].iter().flat_map(|order| &order[..MOST_RANKS_LISTED / 4]).copied())
}

/// One row per direction of each pair.
pub fn pairs(reports: &[&Report]) -> Grid {
    let mut rows = Vec::new();
    for report in reports {
        rows.extend(report.diagnosis.iter().flat_map(|each| &each.pairs).map(|pair| (report, pair)));
    }
    let host = |report: &Report, rank: usize| text::optional(report.ranks.get(rank).map(|rank| &rank.host));
    let mut grid = Grid::default();
    grid.words("launch_id", rows.iter().map(|(report, _)| text::optional(report.launch_id.as_ref())))
        .numbers("from", rows.iter().map(|(_, pair)| pair.from))
        .numbers("to", rows.iter().map(|(_, pair)| pair.to))
        .words("from_host", rows.iter().map(|(report, pair)| host(report, pair.from)))
        .words("to_host", rows.iter().map(|(report, pair)| host(report, pair.to)))
        .numbers("latency_us", rows.iter().map(|(_, pair)| pair.latency_us))
        .numbers("gb_per_s", rows.iter().map(|(_, pair)| pair.gb_per_s));
    grid
}
