//! What `diagnose` found, for people to read, and its pairs as CSV.

pub mod heat;
mod hosts;
pub mod junit;
pub mod metrics;

use super::document::{Document, Page};
use super::findings;
use super::grid::Grid;
use crate::io::text;
use crate::model::{Diagnosis, Finding, FindingKind, Outcome, PairFigures, Report, Severity, Status};
use crate::results::analysis::verdict;

/// A larger job lists only its slowest and latest ranks.
const MOST_RANKS_LISTED: usize = 32;
/// The table of a larger cluster has its slowest hosts, and the details have all.
const MOST_HOSTS_LISTED: usize = 16;

pub fn add(page: &mut Page, report: &Report, diagnosis: &Diagnosis) {
    let (found, is_over) = (verdict::findings(report), report.status == Status::Complete);
    match (report.status, verdict::outcome(&found)) {
        (Status::Complete, Outcome::Pass) => page.verdict.lines([verdict::line(report, &found)]),
        (Status::Complete, Outcome::Fail) => page.faults.lines([verdict::line(report, &found)]),
        (Status::Failed, _) => page.faults.lines(["FAIL: the run broke off before its end"]),
        _ => page.faults.lines(["No verdict: the tests did not end"]),
    }
    findings::add(page, &found);
    page.verdict.lines(diagnosis.watch.iter().map(|watch| {
        format!(
            "Watched for {:.0} s: {} of {} samples were slow.",
            watch.seconds, watch.slow_samples, watch.samples
        )
    }));
    page.next.lines(advice(report, diagnosis, &found, is_over));
    if !diagnosis.pairs.is_empty() {
        add_bandwidths(page, report, diagnosis, &found);
        add_survey(&mut page.details, report, diagnosis);
    }
    page.details
        .section("Causes", text::distinct(report.suspects.iter().flat_map(|suspect| &suspect.causes)));
    hosts::add(&mut page.details, diagnosis);
}

fn advice(report: &Report, diagnosis: &Diagnosis, found: &[Finding], is_over: bool) -> Vec<String> {
    let of_kind = |kind| found.iter().filter(move |finding| finding.kind == kind);
    let has_path =
        |host: &&str| of_kind(FindingKind::SlowPath).any(|path| path.hosts.iter().any(|name| name == host));
    // The causes are looked for last, and the first releases did not look.
    let causeless = report
        .suspects
        .iter()
        .filter(|each| each.causes.is_empty() && is_over && !diagnosis.hosts.is_empty());
    let causeless =
        causeless.flat_map(|suspect| verdict::hosts_of(report, suspect)).filter(|host| !has_path(host));
    let (causeless, exclude) = (text::list(causeless), verdict::exclude(report));
    let is_held = link_rate(report).is_some();
    let delay = report.config.get("inject_delay").filter(|delay| !delay.is_null()).map(text::setting);
    let lines = [
        (
            delay.is_some(),
            format!("A rank was slowed on purpose, by --inject-delay {}.", text::optional(delay.as_ref())),
        ),
        (
            !causeless.is_empty() && delay.is_none(),
            format!("Why? No path, setting or error counter that could be read sets {causeless} apart."),
        ),
        (!exclude.is_empty(), format!("Keep Slurm jobs off with: --exclude={exclude}")),
        (
            exclude.is_empty() && !diagnosis.below_link_rate.is_empty(),
            "No host reaches the rate, so check which network the library uses, and the rate that you gave."
                .to_owned(),
        ),
        (
            of_kind(FindingKind::HostOrder).next().is_some(),
            "Launch with the hosts in the order that --write-hostfile FILE gives.".to_owned(),
        ),
        (
            is_over
                && !is_held
                && verdict::outcome(found) == Outcome::Pass
                && diagnosis.pairs_of_hosts().next().is_some(),
            "The hosts were only compared with each other. If all could be slow, give --link-rate."
                .to_owned(),
        ),
    ];
    lines.into_iter().filter(|(applies, _)| *applies).map(|(_, line)| line).collect()
}

fn link_rate(report: &Report) -> Option<f64> {
    report.config.get("link_rate_gb_per_s")?.as_f64()
}

fn add_bandwidths(page: &mut Page, report: &Report, diagnosis: &Diagnosis, found: &[Finding]) {
    type Row = (String, [Option<f64>; 2]);
    let (mut rows, unit) = (verdict::bandwidths(report, diagnosis), diagnosis.rate_unit);
    let noun = if diagnosis.pairs_of_hosts().next().is_some() { "host" } else { "rank" };
    let racks = verdict::tiers(diagnosis).first().map(|groups| verdict::group_of(groups)).unwrap_or_default();
    let least = |row: &Row| row.1.into_iter().flatten().reduce(f64::min);
    let fault = |row: &Row| {
        let names = |finding: &&Finding| {
            finding.hosts.contains(&row.0) || finding.ranks.iter().any(|rank| row.0 == format!("rank {rank}"))
        };
        let faults = found.iter().filter(|finding| finding.severity == Severity::Fault).filter(names);
        text::distinct(faults.map(|finding| finding.kind.name().replace('_', " "))).join(", ")
    };
    let grid = |rows: &[Row]| {
        let figures =
            |way: usize| rows.iter().map(move |row| text::optional(row.1[way].map(|rate| unit.figure(rate))));
        let share = |row: &Row| Some(text::percent(least(row)? / link_rate(report)?));
        let mut grid = Grid::default();
        grid.words(noun, rows.iter().map(|row| &row.0))
            .numbers(
                "rack",
                rows.iter().map(|row| text::optional(racks.get(row.0.as_str()).map(|rack| rack + 1))),
            )
            .numbers(&format!("out {unit}"), figures(0))
            .numbers(&format!("in {unit}"), figures(1))
            .numbers("of link rate", rows.iter().map(|row| text::optional(share(row))))
            .words("fault", rows.iter().map(fault));
        grid.drop_empty_columns();
        grid
    };
    let mut heading = format!("Best bandwidth of each {noun}");
    if rows.len() > MOST_HOSTS_LISTED {
        page.details.heading(&heading);
        page.details.grid(grid(&rows));
        heading =
            format!("Best bandwidth of the {MOST_HOSTS_LISTED} slowest of {}", text::count(rows.len(), noun));
        rows.sort_by(|a, b| least(a).unwrap_or(0.0).total_cmp(&least(b).unwrap_or(0.0)));
        rows.truncate(MOST_HOSTS_LISTED);
    }
    page.table.heading(&heading);
    page.table.grid(grid(&rows));
}

fn add_survey(details: &mut Document, report: &Report, diagnosis: &Diagnosis) {
    details.heading(&format!(
        "Pairs, side by side in {}, with messages of {}",
        text::count(diagnosis.rounds, "round"),
        text::bytes(diagnosis.message_bytes)
    ));
    details.grid(classes(diagnosis));
    let loaded = diagnosis.congestion.iter().flat_map(|congestion| &congestion.pairs);
    let loaded = loaded.map(|pair| pair.share().min(1.0)).reduce(f64::min).map(|share| {
        format!(
            "With all hosts sending at once, each pair kept at least {} of its rate alone.",
            text::percent(share)
        )
    });
    let cleared = (diagnosis.cleared > 0).then(|| {
        format!("{} stood out at first, and not when tested alone.", text::count(diagnosis.cleared, "figure"))
    });
    details.lines(loaded.into_iter().chain(cleared));
    details.section(
        "Against the link rates",
        diagnosis.shares.iter().map(|share| hosts::share(share, diagnosis.rate_unit)),
    );
    let listed = listed_ranks(diagnosis);
    details.heading(if listed.len() < diagnosis.ranks.len() { "Slowest and latest ranks" } else { "Ranks" });
    let figures = || listed.iter().map(|&rank| &diagnosis.ranks[rank]);
    let mut grid = Grid::default();
    grid.numbers("rank", &listed)
        .words(
            "host",
            listed.iter().map(|&rank| text::optional(report.ranks.get(rank).map(|rank| &rank.host))),
        )
        .numbers("GFLOP/s", figures().map(|rank| text::figure(rank.gflop_per_s)))
        .numbers("late by µs", figures().map(|rank| text::figure(rank.lateness_us.max(0.0))));
    details.grid(grid);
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
    let rate = diagnosis.rate_unit;
    for (metric, (unit, scale)) in [("µs", 1.0), (rate.name(), rate.gb_per_s())].into_iter().enumerate() {
        for (halves, statistic) in ["min", "median", "max"].into_iter().enumerate() {
            let pick = |figures: &[f64]| text::figure(figures[(figures.len() - 1) * halves / 2] / scale);
            grid.numbers(
                &format!("{statistic} {unit}"),
                classes().map(|(_, figures)| pick(&figures[metric])),
            );
        }
    }
    let factor =
        |index: usize| diagnosis.classes.get(index)?.factor.map(|factor| text::percent(1.0 / factor));
    grid.numbers("slow below", classes().map(|((index, _), _)| text::optional(factor(*index))));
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
