//! What `diagnose` found, for people to read, and its pairs as CSV.

pub mod heat;
mod hosts;
pub mod junit;

use super::document::Page;
use super::grid::Grid;
use crate::io::text;
use crate::model::{Diagnosis, PairFigures, Report, Status, Suspect};
use crate::results::analysis::verdict;

/// A larger job lists only its slowest and latest ranks.
const MOST_RANKS_LISTED: usize = 32;

pub fn add(page: &mut Page, report: &Report, diagnosis: &Diagnosis) {
    let is_over = report.status == Status::Complete;
    page.verdict.lines(diagnosis.verdict.iter().filter(|_| is_over));
    page.verdict.lines((report.status == Status::Failed).then_some("FAIL: the run broke off before its end"));
    page.verdict.lines(&report.limit_failures);
    page.verdict.section(
        "Suspects",
        report.suspects.iter().flat_map(|suspect| accusation(report, diagnosis, suspect)),
    );
    page.verdict.section("Doubts", &diagnosis.doubts);
    let healthy = (is_over && report.suspects.is_empty()).then(|| {
        let caveat =
            if report.warnings.is_empty() { "" } else { " The warnings say what could not be checked." };
        format!("No suspect was found.{caveat}")
    });
    let cleared = (diagnosis.cleared > 0).then(|| {
        format!(
            "Cleared, as normal when tested alone: {} of the survey.{}",
            text::count(diagnosis.cleared, "outlier"),
            if diagnosis.watch.is_none() { " --duration looks for faults that come and go." } else { "" }
        )
    });
    let watched = diagnosis.watch.as_ref().map(|watch| {
        format!(
            "Watched for {:.0} s: {} of {} samples were slow.",
            watch.seconds, watch.slow_samples, watch.samples
        )
    });
    let exclude = diagnosis.exclude.as_ref().filter(|hosts| !hosts.is_empty());
    let exclude = exclude.map(|hosts| format!("To keep Slurm jobs off these hosts: --exclude={hosts}"));
    page.verdict.lines(healthy.into_iter().chain(exclude).chain(cleared).chain(watched));
    page.verdict.section("Network", verdict::network(diagnosis));
    page.verdict.section("Against the link rates", diagnosis.shares.iter().map(hosts::share));
    if !diagnosis.pairs.is_empty() {
        add_survey(page, report, diagnosis);
    }
    hosts::add(&mut page.table, diagnosis);
}

/// The evidence, and then what may be the cause.
fn accusation(report: &Report, diagnosis: &Diagnosis, suspect: &Suspect) -> Vec<String> {
    let is_new =
        |cause: &&String| cause.split_once(": ").is_none_or(|(_, words)| !suspect.evidence.contains(words));
    let mut lines = vec![suspect.evidence.clone()];
    lines.extend(suspect.causes.iter().filter(is_new).map(|cause| format!("Why? {cause}")));
    // The causes are looked for last, so a run that was cut short has none.
    if suspect.causes.is_empty() && diagnosis.verdict.is_some() {
        let hosts = text::list(verdict::hosts_of(report, suspect));
        lines.push(format!("Why? {hosts}: nothing that was checked differs, and no error counter rose"));
    }
    lines
}

fn add_survey(page: &mut Page, report: &Report, diagnosis: &Diagnosis) {
    page.table.heading(&format!(
        "Pairs, side by side in {}, with messages of {}",
        text::count(diagnosis.rounds, "round"),
        text::bytes(diagnosis.message_bytes)
    ));
    page.table.grid(classes(diagnosis));
    let listed = listed_ranks(diagnosis);
    page.table.heading(if listed.len() < diagnosis.ranks.len() {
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
    page.table.grid(grid);
}

/// One figure of the pairs of each class, in ascending order.
fn sorted(diagnosis: &Diagnosis, figure: fn(&PairFigures) -> f64) -> Vec<Vec<f64>> {
    let mut classes = vec![Vec::new(); diagnosis.classes.len()];
    for pair in &diagnosis.pairs {
        pair.class
            .and_then(|class| classes.get_mut(class))
            .into_iter()
            .for_each(|figures| figures.push(figure(pair)));
    }
    classes.iter_mut().for_each(|figures| figures.sort_by(f64::total_cmp));
    classes
}

fn classes(diagnosis: &Diagnosis) -> Grid {
    let figures = sorted(diagnosis, |pair| pair.latency_us)
        .into_iter()
        .zip(sorted(diagnosis, PairFigures::typical_gb_per_s));
    let classes: Vec<_> = diagnosis
        .classes
        .iter()
        .map(|class| &class.name)
        .enumerate()
        .zip(figures.map(<[_; 2]>::from))
        .collect();
    let classes = || classes.iter().filter(|(_, [latencies, _])| !latencies.is_empty());
    let mut grid = Grid::default();
    grid.words("pairs", classes().map(|((_, name), _)| name));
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
    let factor = |index: usize| {
        diagnosis.classes.get(index)?.factor.map(|factor| format!("{}x", text::factor(factor)))
    };
    grid.numbers("named from", classes().map(|((index, _), _)| text::optional(factor(*index))));
    grid.drop_empty_columns();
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
    let class = |report: &Report, pair: &PairFigures| {
        Some(report.diagnosis.as_ref()?.classes.get(pair.class?)?.name.clone())
    };
    let mut grid = Grid::default();
    grid.words("launch_id", rows.iter().map(|(report, _)| text::optional(report.launch_id.as_ref())))
        .numbers("from", rows.iter().map(|(_, pair)| pair.from))
        .numbers("to", rows.iter().map(|(_, pair)| pair.to))
        .words("from_host", rows.iter().map(|(report, pair)| host(report, pair.from)))
        .words("to_host", rows.iter().map(|(report, pair)| host(report, pair.to)))
        .numbers("latency_us", rows.iter().map(|(_, pair)| pair.latency_us))
        .numbers("gb_per_s", rows.iter().map(|(_, pair)| pair.gb_per_s))
        .numbers("median_gb_per_s", rows.iter().map(|(_, pair)| text::optional(pair.median_gb_per_s)))
        .numbers("retransmissions", rows.iter().map(|(_, pair)| text::optional(pair.retransmissions)))
        .words("class", rows.iter().map(|(report, pair)| text::optional(class(report, pair))));
    grid
}
