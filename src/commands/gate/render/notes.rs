//! What the reader of a gate must know beside its verdicts.

use itertools::Itertools;

use super::nightly;
use crate::commands::gate::judge::{Gate, Judged, Measured, Sides, Unjudged, Verdict};
use crate::io::text;
use crate::model::{Pages, grouped};
use crate::results::analysis::compare::Run;
use crate::results::analysis::rules::Rules;
use crate::results::analysis::series::{LaunchResult, SavedLaunch};
use crate::results::analysis::setup::Aspect;
use crate::results::render::cases::{Cases, figure, stated};
use crate::results::render::{report, settings};

/// Beyond this many doubtful launches of one kind, the rest are only counted.
const MOST_NAMED: usize = 5;

pub fn unfinished((side, launch): (&str, &SavedLaunch)) -> String {
    let cause = launch.report.fault.as_ref().map_or(String::new(), |fault| format!(": {}", fault.cause));
    format!("The {side}'s {} has status {}{cause}", launch.origin, launch.report.status)
}

/// Where the sides differ as an old default of collbench differs from today's.
pub fn changed_defaults(gate: &Gate) -> Vec<String> {
    let has = |side: &Measured, pages| side.entries.iter().any(|entry| entry.result.pages == Some(pages));
    let lost_huge_pages = |Judged { sides, .. }: &Judged| {
        has(&sides.baseline, Pages::Huge) && has(&sides.candidate, Pages::Normal)
    };
    let missing = gate.cases.iter().filter(|case| case.verdict == Verdict::Missing);
    let lost_gloo = missing.map(|case| case.sides.case().0).any(|result| result.backend == "gloo");
    let backends =
        Vec::from_iter(gate.sides()[1].1.iter().flat_map(|each| &each.report.results).map(|r| &*r.backend));
    let changes = [
        (gate.cases.iter().any(lost_huge_pages), "huge pages", "normal ones", "--pages huge"),
        (
            lost_gloo && backends.contains(&"mpi") && !backends.contains(&"gloo"),
            "gloo",
            "mpi",
            "--backend gloo",
        ),
    ];
    let line = |(_, old, new, flag)| {
        format!(
            "The {} used {old} and the candidate {new}, and collbench's default has changed in the same way. \
             To compare like with like, measure with {flag}",
            gate.sides()[0].0
        )
    };
    changes.into_iter().filter(|(applies, ..)| *applies).map(line).collect()
}

pub fn differences(gate: &Gate) -> Vec<String> {
    let runs = gate.sides().map(|(name, launches)| Run {
        name: name.to_owned(),
        labelled: true,
        launches: launches.iter().map(|launch| &launch.report).collect(),
    });
    if runs.iter().any(|run| run.launches.is_empty()) {
        return Vec::new();
    }
    let mut lines = settings::differences(&runs);
    // These are stated by a result, and so may differ where the launches' settings do not show it.
    let known = settings::of_runs(&runs);
    for aspect in [Aspect::Variant, Aspect::PAGES, Aspect::Library, Aspect::ALGORITHM] {
        let change = |judged: &Judged| {
            let entries = [judged.sides.baseline.entries.last()?, judged.sides.candidate.entries.first()?];
            let [old, new] = entries.map(|entry| stated(&aspect, entry));
            let is_listed =
                known.iter().any(|each| each.values[0].contains(&old) && each.values[1].contains(&new));
            (old != new && !is_listed).then(|| format!("{old} in {}, {new} in candidate", runs[0].name))
        };
        let changes = text::some_of(gate.cases.iter().filter_map(change));
        lines.extend((!changes.is_empty()).then(|| format!("{}: {changes}", aspect.name())));
    }
    lines
}

fn measured<'a>(gate: &'a Gate, side: usize) -> Vec<&'a Measured<'a>> {
    gate.cases.iter().map(|each| [&each.sides.baseline, &each.sides.candidate][side]).collect()
}

/// The unlike launches that ended up in one figure. A history's level may span an upgrade, so only its
/// candidate is looked at.
pub fn pooled(gate: &Gate, cases: &Cases) -> Vec<String> {
    let of_side = |side: usize| {
        let pools = measured(gate, side).into_iter().map(|side| &side.entries[..]).enumerate();
        Some(format!("in the {}, {}", gate.sides()[side].0, cases.pooled(pools)?))
    };
    (usize::from(gate.history.is_some())..2).filter_map(of_side).collect()
}

pub fn notes(gate: &Gate, cases: &Cases) -> Vec<String> {
    let mut notes = Vec::new();
    if !gate.rules.ignored.is_empty() {
        notes.push(format!("cases were joined ignoring {}", text::some_of(&gate.rules.ignored)));
    }
    notes.extend(unjudged(gate, |_| true));
    if gate.copies > 0 {
        notes.push(format!(
            "not counted, being copies of other launches: {}",
            text::count(gate.copies, "report")
        ));
    }
    if let Some(drift) = gate.cases.iter().find_map(|case| case.change?.drift_percent) {
        notes.push(format!(
            "the sides did not alternate, so a change of up to {drift}% may be drift (--drift)"
        ));
    }
    notes.extend(gate.history.iter().flat_map(|history| nightly::notes(gate, history, cases)));
    notes.extend(pooled(gate, cases));
    for (side, (name, launches)) in gate.sides().into_iter().enumerate() {
        let measured = measured(gate, side);
        let disturbed = measured.iter().flat_map(|each| &each.entries).filter(|entry| entry.result.disturbed);
        if side == 0 && gate.history.is_some() {
            // Old launches would crowd out tonight's, so they share one line.
            let names = text::some_of(disturbed.rev().map(|entry| &entry.launch.origin));
            notes.extend((!names.is_empty()).then(|| format!("the history has disturbed launches: {names}")));
        } else {
            notes.extend(by_launch(
                name,
                "disturbed",
                disturbed.map(|entry| (entry, entry.result.warnings.iter().join("; "))),
            ));
            notes.extend(outliers(name, &measured, cases, gate.rules));
        }
        let skipped = launches.iter().flat_map(|each| report::skipped(&each.report.skipped)).unique();
        notes.extend(skipped.map(|cases| format!("the {name} skipped {cases}")));
        let warnings = text::some_of(
            launches.iter().flat_map(|launch| &launch.report.warnings).map(ToString::to_string),
        );
        notes.extend((!warnings.is_empty()).then(|| format!("the {name} warns: {warnings}")));
    }
    notes
}

pub fn unjudged(gate: &Gate, keep: impl Fn(Unjudged) -> bool) -> Vec<String> {
    let (first_side, metric) = (gate.sides()[0].0, gate.rules.metric);
    let note = |(reason, all): (Unjudged, Vec<&Sides>)| {
        let why = match reason {
            Unjudged::Added => "only the candidate has them".to_owned(),
            Unjudged::Unmeasured => format!("the {first_side} has no {metric}"),
            Unjudged::Superseded => "the candidate has them only in variants".to_owned(),
            Unjudged::Discontinued => "they were not due tonight, or their end was accepted".to_owned(),
        };
        let cases = Cases::new(all.iter().map(|sides| (sides.case(), sides.variant.as_str())), gate.rules);
        format!("not judged, since {why}: {}", cases.list(0..all.len()))
    };
    let kept = gate.unjudged.iter().filter(|(reason, _)| keep(*reason));
    grouped(kept.map(|(reason, sides)| (*reason, sides))).into_iter().map(note).collect()
}

fn outliers(side: &str, measured: &[&Measured], cases: &Cases, rules: &Rules) -> Vec<String> {
    let of_case = measured.iter().enumerate().flat_map(|(index, Measured { entries, readings })| {
        readings.outliers().map(move |reading| {
            let (value, typical) = (
                figure(rules, reading.value),
                text::optional(readings.typical().map(|typical| figure(rules, typical))),
            );
            (
                &entries[reading.launch],
                format!("{value} against a typical {typical} in [{}]", cases.name(index)),
            )
        })
    });
    by_launch(side, "an outlier", of_case)
}

/// One line per launch, latest first, with the detail of its first case.
fn by_launch<'a>(
    side: &str,
    fault: &str,
    found: impl Iterator<Item = (&'a LaunchResult<'a>, String)>,
) -> Vec<String> {
    let mut launches = grouped(found.map(|(entry, detail)| (entry.number, (entry.launch, detail))));
    launches.sort_by(|a, _, b, _| b.cmp(a));
    let line = |found: &Vec<(&SavedLaunch, String)>| {
        let ((launch, detail), cases) = (&found[0], text::count(found.len(), "case"));
        format!("{side} {} is {fault} in {cases}: {detail}", launch.origin)
    };
    let rest = launches.len().checked_sub(MOST_NAMED).filter(|&rest| rest > 0);
    let rest =
        rest.map(|rest| format!("the same holds for {} of the {side}", text::count(rest, "more launch")));
    launches.values().take(MOST_NAMED).map(line).chain(rest).collect()
}
