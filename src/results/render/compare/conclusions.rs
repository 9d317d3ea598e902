//! The sentences that a comparison opens with.

use super::{case, cells, remarks, scaling};
use crate::io::text;
use crate::model::{Status, grouped};
use crate::results::analysis::compare::{
    Comparison, Finding, MOST_LAUNCHES, Outcome, Reference, Row, Run, Scaling, Winner,
};
use crate::results::render::facets::Facets;
use crate::results::render::report;

/// Milder outliers than this are named only among the remarks.
const NOTABLE_OUTLIER: f64 = 2.0;

/// At most `most` findings, and then what a reader must know before trusting them.
pub fn sentences(comparison: &Comparison, facets: &Facets, scalings: &[Scaling], most: usize) -> Vec<String> {
    let findings = findings(comparison, facets, scalings);
    let mut lines = Vec::from_iter(tally(comparison));
    lines.extend(findings.iter().take(most).cloned());
    match findings.len() {
        0 => lines.push(match &comparison.columns[..] {
            [only] => format!("Only {} has results, so there is nothing to set it against.", only.name),
            _ => "No two columns have a figure for the same case, so nothing was compared.".to_owned(),
        }),
        count if count > most => lines.push(format!("{} more follow the tables.", count - most)),
        _ => {}
    }
    lines.extend(remarks::limited(without_results(comparison)));
    lines.extend(beaten_reference(comparison, facets));
    lines.extend(incomplete(comparison));
    lines.extend(confidence(comparison));
    let outliers = remarks::outliers(comparison, facets, NOTABLE_OUTLIER);
    lines.extend(first_of(&outliers).map(|first| format!("{first}. Outliers are left out of the figures.")));
    let disturbed = remarks::disturbed(comparison, facets);
    lines.extend(first_of(&disturbed).map(|first| format!("{first}. The warnings name the cause.")));
    lines
}

fn beaten_reference(comparison: &Comparison, facets: &Facets) -> Option<String> {
    let over =
        cells(comparison).into_iter().filter_map(|(row, at, cell)| Some((cell.over_reference?, row, at)));
    let over = Vec::from_iter(over);
    let &(factor, row, _) = over.iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
    let rows =
        comparison.rows.iter().filter(|row| row.cells.values().any(|cell| cell.over_reference.is_some()));
    let names = text::some_of(over.iter().map(|&(.., column)| &comparison.columns[column].name));
    let extent = format!(
        "in {}, by up to {}× ({})",
        text::count(rows.count(), "case"),
        text::figure(factor),
        facets.case_name(case(row))
    );
    Some(match comparison.reference.as_ref()? {
        Reference::Column(name) => {
            format!(
                "The reference, {name}, is beaten by {names} {extent}. There, shares are of the fastest instead."
            )
        }
        Reference::LinkGbPerS(_) => {
            format!("The link's rate is exceeded by {names} {extent}, so that link is not what bounds them.")
        }
    })
}

fn first_of(lines: &[String]) -> Option<String> {
    let (first, rest) = lines.split_first()?;
    Some(if rest.is_empty() {
        first.clone()
    } else {
        format!("{first} (the remarks list {} more)", rest.len())
    })
}

/// Anomalies come first, since nobody would look for them.
pub fn findings(comparison: &Comparison, facets: &Facets, scalings: &[Scaling]) -> Vec<String> {
    let mut lines = scaling::sentences(comparison, scalings);
    for sweep in &comparison.sweeps {
        for finding in comparison.findings(sweep) {
            let writer = Writer { comparison, finding: &finding };
            let sizes = sizes(comparison.rows_of(sweep), &finding.rows, facets);
            lines.push(format!(
                "{}, {sizes}: {}.",
                facets.sweep_name(case(finding.rows[0])),
                writer.verdict()
            ));
        }
    }
    lines
}

/// Sums up several sweeps.
fn tally(comparison: &Comparison) -> Option<String> {
    let winners = comparison.rows.iter().map(|row| row.ranking.winner);
    let contested: Vec<_> = winners.filter(|&winner| winner != Winner::Uncontested).collect();
    let mut wins = grouped(contested.iter().filter_map(|winner| match *winner {
        Winner::Column { column, proven: true } => Some((column, ())),
        _ => None,
    }));
    wins.sort_by(|_, a, _, b| b.len().cmp(&a.len()));
    let shares =
        wins.iter().map(|(&column, wins)| format!("{} wins {}", comparison.columns[column].name, wins.len()));
    (comparison.sweeps.len() > 1 && !wins.is_empty())
        .then(|| format!("Of {}, {}.", text::count(contested.len(), "case"), text::list(shares)))
}

pub fn without_results(comparison: &Comparison) -> Vec<String> {
    let line = |Run { name, launches, .. }: &Run| {
        let skipped =
            || report::skipped(&launches[0].skipped).into_iter().next().map(|why| format!("Skipped {why}"));
        let cause = report::ending(launches[0]).or_else(skipped).unwrap_or_default();
        let line = format!("{name} gave no results in {}. {cause}", text::count(launches.len(), "launch"));
        format!("{}.", line.trim_end_matches([' ', '.']))
    };
    comparison.without_results().iter().map(line).collect()
}

fn incomplete(comparison: &Comparison) -> Option<String> {
    let mut variants = comparison.variants();
    variants.retain(|run| run.launches.iter().any(|report| report.status != Status::Complete));
    let names = text::list(variants.iter().map(|run| &run.name));
    (!variants.is_empty())
        .then(|| format!("Not every launch of {names} ran to its end, so cases may be missing."))
}

fn confidence(comparison: &Comparison) -> Option<String> {
    let contested = comparison.rows.iter().filter(|row| row.ranking.winner != Winner::Uncontested);
    let counts: Vec<_> = contested.flat_map(|row| row.cells.values().map(|cell| cell.launches())).collect();
    Some(match (*counts.iter().min()?, *counts.iter().max()?) {
        (1, _) => "One launch cannot show its own noise. Compare folders of several, as --repeat 5 makes."
            .to_owned(),
        (least, most) => format!(
            "This rests on {} launches of each. Equal columns are told apart in under 5% of such comparisons.",
            span(least.to_string(), most.to_string())
        ),
    })
}

fn span(first: String, last: String) -> String {
    if first == last { first } else { format!("{first} to {last}") }
}

/// As in `8 B to 1 KiB and 64 KiB`, for some of a sweep's rows.
fn sizes(sweep: &[Row], rows: &[&Row], facets: &Facets) -> String {
    let place = |row: &Row| sweep.partition_point(|other| other.example.bytes < row.example.bytes);
    let size = |row: &Row| facets.size(row.example.bytes);
    let stretches = rows.chunk_by(|a, b| place(a) + 1 == place(b));
    text::list(stretches.map(|rows| span(size(rows[0]), size(rows[rows.len() - 1]))))
}

struct Writer<'a> {
    comparison: &'a Comparison<'a>,
    finding: &'a Finding<'a>,
}

impl Writer<'_> {
    fn name(&self, column: usize) -> &str {
        &self.comparison.columns[column].name
    }

    /// A sentence gives its subject's name in full, and may shorten the others.
    fn short_name(&self, column: usize) -> &str {
        &self.comparison.columns[column].heading
    }

    fn verdict(&self) -> String {
        let mut order = self.finding.order();
        let (Outcome::Wins(winner) | Outcome::WinsOverall(winner) | Outcome::Lowest(winner)) =
            self.finding.outcome
        else {
            return self.tie(&order);
        };
        order.retain(|&column| column != winner);
        let Some((&second, others)) = order.split_first() else {
            return format!("{} is fastest", self.name(winner));
        };
        let (name, rival, lead) =
            (self.name(winner), self.short_name(second), self.factors(&[second], winner));
        let rows = &self.finding.rows;
        let clear = rows.iter().filter(|row| row.ranking.best.len() == 1).count();
        let pooled = self.finding.pooled_ratio(second, winner);
        let interval = pooled
            .and_then(|ratio| ratio.interval())
            .map(|ends| format!(" (95% interval {}× to {}×)", text::factor(ends[0]), text::factor(ends[1])));
        let verdict = match (self.finding.outcome, rows.len()) {
            (Outcome::Lowest(_), _) => {
                format!("{name} measured {lead} faster than {rival}, which may be noise")
            }
            (Outcome::WinsOverall(_), _) => format!(
                "{name} is fastest over the range as a whole, typically {}× faster than {rival}{}",
                text::optional(pooled.map(|ratio| text::factor(ratio.value))),
                text::optional(interval),
            ),
            (_, 1) => format!("{name} is fastest, {lead} faster than {rival}{}", text::optional(interval)),
            (_, sizes) if clear == sizes => format!("{name} is fastest, {lead} faster than {rival}"),
            (_, sizes) => {
                format!("{name} is fastest, {lead} faster than {rival} (clear at {clear} of {sizes} sizes)")
            }
        };
        verdict + &self.losers(others, winner)
    }

    fn tie(&self, order: &[usize]) -> String {
        let (tied, losers): (Vec<usize>, _) = order.iter().partition(|&&column| self.finding.is_tied(column));
        let [first, second, ..] = tied[..] else { return "no column is clearly ahead".to_owned() };
        let outlook =
            self.finding.pooled_ratio(second, first).filter(|ratio| ratio.interval().is_some()).map(
                |ratio| {
                    let gap = match ratio.value.max(ratio.value.recip()) {
                        ..1.01 => "under 1%".to_owned(),
                        factor @ ..2.0 => format!("{:.0}%", 100.0 * (factor - 1.0)),
                        factor => format!("{}×", text::factor(factor)),
                    };
                    let launches = match self.finding.launches_to_settle(ratio) {
                        Some(1) => "one more launch of each may settle".to_owned(),
                        Some(more) => format!("about {more} more launches of each would settle"),
                        None => format!("{MOST_LAUNCHES} more launches would not settle"),
                    };
                    format!(
                        " ({launches} the gap of {gap}{})",
                        if tied.len() > 2 { " between the first two" } else { "" }
                    )
                },
            );
        let names = text::list(text::without_repeated_setting(tied.iter().map(|&column| self.name(column))));
        format!("{names} tie{}{}", text::optional(outlook), self.losers(&losers, first))
    }

    /// The range of the latencies of `columns` over that of `base`.
    fn factors(&self, columns: &[usize], base: usize) -> String {
        let ends = columns.iter().filter_map(|&column| self.finding.ratios(column, base)).flatten();
        let [least, most] = [f64::min, f64::max].map(|pick| ends.clone().reduce(pick).unwrap_or(1.0));
        let [from, to] = [least, most].map(|ratio| text::factor(ratio) + "×");
        if least < 1.0 { format!("up to {to}") } else { span(from, to) }
    }

    /// A few are each given their own factor, and more share one range.
    fn losers(&self, columns: &[usize], base: usize) -> String {
        let groups = columns.chunks(if columns.len() > 3 { columns.len() } else { 1 });
        let clause = |group: &[usize]| {
            let names = text::list(text::without_repeated_setting(
                group.iter().map(|&column| self.short_name(column)),
            ));
            let has_one_launch = |&column: &usize| self.finding.has_one_launch(column);
            if group.iter().all(has_one_launch) && !has_one_launch(&base) {
                return format!("; {names} measured {} slower, in one launch", self.factors(group, base));
            }
            format!(
                "; {names} {} {} slower",
                if group.len() > 1 { "are" } else { "is" },
                self.factors(group, base)
            )
        };
        groups.map(clause).collect()
    }
}
