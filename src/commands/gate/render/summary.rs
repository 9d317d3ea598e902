//! What a gate found: its faults, its headline, and the lines under that.

use itertools::Itertools;

use super::{cases_of, change, notes, word, worst_first};
use crate::commands::gate::judge::{Gate, Judged, NoVerdict, Outcome, Unjudged, Verdict};
use crate::io::text;
use crate::results::analysis::history::LeftOut;
use crate::results::render::cases::{Cases, threshold_percent};
use crate::results::render::{faults, history};

/// A sentence names at most this many cases.
const MOST_NAMED: usize = 3;

pub fn faults(gate: &Gate) -> Vec<String> {
    let wrong = faults::wrong_data(&Vec::from_iter(gate.wrong_data().map(|launch| &launch.report)));
    let unfinished = gate.incomplete().filter(|(_, launch)| launch.report.wrong_data.is_empty());
    let unfinished = Vec::from_iter(unfinished.map(notes::unfinished));
    let more = unfinished.len().checked_sub(MOST_NAMED).filter(|&more| more > 0);
    let more = more.map(|more| format!("{} did not finish either.", text::count(more, "more launch")));
    let limits = text::some_of(gate.missed_limits());
    let limits = (!limits.is_empty()).then(|| format!("The candidate missed a limit: {limits}"));
    let stored = gate.history.iter().flat_map(|each| history::left_out_for(each, LeftOut::WrongData));
    wrong
        .into_iter()
        .chain(unfinished.into_iter().take(MOST_NAMED))
        .chain(more)
        .chain(limits)
        .chain(stored)
        .collect()
}

/// As in `Gate failed: 1 regressed, 2 unchanged`.
pub fn headline(gate: &Gate) -> String {
    let cases = &cases_of(gate);
    let order = worst_first(gate, |_| true);
    let counts = order.iter().map(|&index| word(&gate.cases[index])).dedup_with_count();
    let tally = counts.map(|(count, word)| match word {
        _ if word == Verdict::Accepted.name() => {
            format!("{count} accepted ({})", named(gate, cases, |case| case.verdict == Verdict::Accepted))
        }
        _ => format!("{count} {word}"),
    });
    let faults =
        [(gate.incomplete().count(), "incomplete report"), (gate.missed_limits().count(), "missed limit")];
    let faults =
        faults.into_iter().filter(|(count, _)| *count > 0).map(|(count, noun)| text::count(count, noun));
    let tally = faults.chain(tally).join(", ");
    match gate.outcome() {
        Outcome::WrongData => {
            format!("Gate failed: wrong data in {}", text::count(gate.wrong_data().count(), "launch"))
        }
        Outcome::Failed => format!("Gate failed: {tally}"),
        Outcome::NoVerdict => format!("Gate has no verdict: {}", obstacles(gate, cases).remove(0)),
        Outcome::Passed if gate.cases.iter().any(is_undecided) => {
            format!("Gate found no regression: {tally}")
        }
        Outcome::Passed => format!("Gate passed: {tally}"),
    }
}

fn is_undecided(case: &Judged) -> bool {
    case.verdict == Verdict::Inconclusive && case.no_verdict.is_none()
}

/// The worst few of these cases, each with its change.
fn named(gate: &Gate, cases: &Cases, keep: impl Fn(&Judged) -> bool) -> String {
    let all = worst_first(gate, keep);
    let name = |&index: &usize| {
        let change = change(&gate.cases[index]).unwrap_or_else(|| Verdict::Missing.to_string());
        format!("{}: {change}", cases.name(index))
    };
    let more = (all.len() > MOST_NAMED).then(|| format!("{} more", all.len() - MOST_NAMED));
    all.iter().take(MOST_NAMED).map(name).chain(more).join("; ")
}

/// The largest slowdown that the intervals of these cases leave open, in percent.
fn widest<'a>(gate: &Gate, cases: impl Iterator<Item = &'a Judged<'a>>) -> f64 {
    let ends = cases.filter_map(|case| case.change?.interval_percent).flatten();
    ends.map(|percent| percent * gate.rules.metric.direction()).fold(0.0, f64::max).ceil()
}

/// One clause for each reason why a case has no verdict.
fn obstacles(gate: &Gate, cases: &Cases) -> Vec<String> {
    if gate.cases.is_empty() {
        return vec![too_few(gate, std::iter::empty())];
    }
    let clause = |&reason: &NoVerdict| {
        let holds = move |case: &Judged| case.no_verdict == Some(reason);
        let (these, names) = (|| gate.cases.iter().filter(|case| holds(case)), named(gate, cases, holds));
        let count = text::count(these().next().map(|_| these().count())?, "case");
        Some(match reason {
            NoVerdict::LooksSlower => format!("{count} looked slower, but noise could explain it ({names})"),
            NoVerdict::MayBeDrift => {
                format!("{count} ran slower, by no more than a host can drift between two batches ({names})")
            }
            NoVerdict::BeganFaster => {
                format!("{count} ran far faster on the first nights than since ({names})")
            }
            NoVerdict::TooNoisy => {
                format!("noise could hide a slowdown of {}% in {count} ({names})", widest(gate, these()))
            }
            NoVerdict::TooFew if these().count() == gate.cases.len() => too_few(gate, these()),
            NoVerdict::TooFew => format!("{} ({names})", too_few(gate, these())),
        })
    };
    NoVerdict::ALL.iter().filter_map(clause).collect()
}

fn too_few<'a>(gate: &Gate, cases: impl Iterator<Item = &'a Judged<'a>> + Clone) -> String {
    let most = |count: fn(&Judged) -> usize| cases.clone().map(count).max().unwrap_or(0);
    if gate.history.is_some() {
        let nights = most(|case| case.expected.as_ref().map_or(0, |expected| expected.nights.len()));
        let changes = if nights < gate.needed { "" } else { ", with one more for each change among them" };
        let nights = text::count(nights, "night");
        return format!(
            "the history has the cases on {nights}, and at least {} are needed{changes}",
            gate.needed
        );
    }
    format!(
        "the baseline has {} and the candidate {}, and at least {} are needed on each side{}",
        text::count(most(|case| case.sides.baseline.launches()), "launch"),
        most(|case| case.sides.candidate.launches()),
        gate.needed,
        if gate.copies > 0 { "; copies of a launch count once" } else { "" }
    )
}

/// What the headline leaves out, and what limits it.
pub fn findings(gate: &Gate, cases: &Cases) -> Vec<String> {
    let outcome = gate.outcome();
    let mut lines = notes::changed_defaults(gate);
    for (verdict, label) in [(Verdict::Regressed, "Slower"), (Verdict::Missing, "Missing")] {
        let these = worst_first(gate, |case| case.verdict == verdict);
        let began =
            these.iter().filter_map(|&index| gate.cases[index].expected.as_ref()?.failing_since).min();
        let since = gate
            .history
            .as_ref()
            .zip(began)
            .map(|(all, time)| format!(" since {}", history::when(all, time)));
        let names = match verdict {
            Verdict::Missing => cases.list(these),
            _ => named(gate, cases, |case| case.verdict == verdict),
        };
        lines.extend((!names.is_empty()).then(|| format!("{label}{}: {names}", text::optional(since))));
    }
    if outcome == Outcome::Failed && gate.cases.iter().any(|case| case.verdict == Verdict::Regressed) {
        let differences = notes::differences(gate);
        let more = differences.len().checked_sub(MOST_NAMED).filter(|&more| more > 0);
        lines.extend(differences.into_iter().take(MOST_NAMED).map(|line| format!("Changed with it: {line}")));
        lines.extend(more.map(|more| format!("Changed with it: {}", text::count(more, "more setting"))));
    }
    if outcome != Outcome::WrongData && !gate.cases.is_empty() {
        let others = obstacles(gate, cases).into_iter().skip(usize::from(outcome == Outcome::NoVerdict));
        lines.extend(others.map(|clause| format!("No verdict: {clause}")));
    }
    let undecided = || gate.cases.iter().filter(|case| is_undecided(case));
    if undecided().next().is_some() && (outcome == Outcome::Passed || gate.strict) {
        lines.push(format!(
            "Undecided: a slowdown of more than {}% is ruled out, but not one of {}%",
            widest(gate, undecided()),
            threshold_percent(gate.rules)
        ));
    }
    if !gate.cases.is_empty() {
        lines.extend(notes::unjudged(gate, |reason| reason != Unjudged::Discontinued));
    }
    let tonight = gate.sides()[1].1;
    let disturbed =
        tonight.iter().filter(|launch| launch.report.results.iter().any(|each| each.disturbed)).count();
    let launches = text::count(tonight.len(), "launch");
    lines.extend(
        (disturbed > 0)
            .then(|| format!("Other work took CPU time from {disturbed} of the candidate's {launches}")),
    );
    lines.extend(notes::pooled(gate, cases));
    lines.extend(gate.history.iter().flat_map(|each| history::left_out_for(each, LeftOut::AfterCandidate)));
    lines
}
