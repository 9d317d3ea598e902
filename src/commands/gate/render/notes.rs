//! What the reader of a gate must know beside its verdicts.

use super::nightly;
use crate::commands::gate::judge::{Gate, Judged, Measured, Sides, Unjudged, Verdict};
use crate::io::text;
use crate::model::{CaseResult, KeyField, grouped};
use crate::results::analysis::compare::Run;
use crate::results::analysis::series::{Aspect, Entry, Launch};
use crate::results::render::cases::{Cases, launch_name, stated, unit};
use crate::results::render::{report, settings};

/// Beyond this many doubtful launches of one kind, the rest are only counted.
const MOST_NAMED: usize = 5;

pub fn incomplete(gate: &Gate) -> Vec<String> {
    let describe = |(side, launch): (&str, &Launch)| {
        let cause = launch.report.fault.as_ref().map_or(String::new(), |fault| format!(": {}", fault.cause));
        format!("{side} {} has status {}{cause}", launch_name(launch), launch.report.status)
    };
    gate.incomplete().map(describe).collect()
}

pub fn differences(gate: &Gate) -> Vec<String> {
    let runs = gate.sides().map(|(name, launches)| Run {
        name: name.to_owned(),
        labelled: true,
        launches: launches.iter().map(|launch| &launch.report).collect(),
    });
    let mut lines = if runs.iter().any(|run| run.launches.is_empty()) {
        Vec::new()
    } else {
        settings::differences(&runs)
    };
    // These are stated by a result, and so may differ where the launches' settings do not show it.
    for aspect in [Aspect::Variant, Aspect::Pages, Aspect::Implementation, Aspect::Algorithm] {
        let change = |judged: &Judged| {
            let entries = [judged.sides.baseline.entries.last()?, judged.sides.candidate.entries.first()?];
            let [old, new] = entries.map(|entry| aspect.of(&entry.launch.report, entry.result));
            let is_listed =
                lines.iter().any(|line| line.contains(stated(&old)) && line.contains(stated(&new)));
            (old != new && !is_listed)
                .then(|| format!("{} in {}, {} in candidate", stated(&old), runs[0].name, stated(&new)))
        };
        let changes = text::some_of(gate.cases.iter().filter_map(change));
        lines.extend((!changes.is_empty()).then(|| format!("{aspect}: {changes}")));
    }
    lines
}

pub fn notes(gate: &Gate, cases: &Cases) -> Vec<String> {
    let mut notes = Vec::new();
    if !gate.rules.ignored.is_empty() {
        notes.push(format!("cases were joined ignoring {}", text::some_of(&gate.rules.ignored)));
    }
    notes.extend(unjudged(gate));
    notes.extend(near_miss(gate));
    if gate.copies > 0 {
        notes.push(format!(
            "not counted, being copies of other launches: {}",
            text::count(gate.copies, "report")
        ));
    }
    if gate.on_both_sides > 0 {
        let shared = text::count(gate.on_both_sides, "launch");
        notes.push(format!("both sides hold the same {shared}, which can hide a change; check the paths"));
    }
    let mut changes = gate.cases.iter().filter_map(|judged| judged.change);
    if changes.clone().any(|change| change.interval_percent.is_none()) {
        let evidence = if gate.history.is_some() { "nights" } else { "launches on each side" };
        notes.push(format!("a verdict needs {} {evidence}", gate.needed));
    }
    if let Some(history) = &gate.history {
        notes.extend(nightly::notes(gate, history, cases));
    } else if changes.any(|change| !change.paired) {
        let has_alternated = gate.sides()[0].1.iter().any(|launch| launch.turn.is_some());
        notes.push(match has_alternated {
            true => "too few pairs for the paired test, so they were judged unpaired; raise --pairs".into(),
            false => "unpaired launches cannot tell a change from the host's drift; pairs of launches can, \
                      and so can --history"
                .into(),
        });
    }
    for (side, (name, launches)) in gate.sides().into_iter().enumerate() {
        let measured: Vec<_> =
            gate.cases.iter().map(|each| [&each.sides.baseline, &each.sides.candidate][side]).collect();
        let pools = measured.iter().map(|side| &side.entries[..]).enumerate();
        notes.extend(cases.pooled(pools).map(|note| format!("in the {name}, {note}")));
        let disturbed = measured.iter().flat_map(|each| &each.entries).filter(|entry| entry.result.disturbed);
        if side == 0 && gate.history.is_some() {
            // Old launches would crowd out tonight's, so they share one line.
            let names = text::some_of(disturbed.rev().map(|entry| &entry.launch.origin));
            notes.extend((!names.is_empty()).then(|| format!("the history has disturbed launches: {names}")));
        } else {
            notes.extend(by_launch(name, "disturbed", disturbed.map(|entry| (entry, causes(entry.result)))));
            notes.extend(outliers(name, &measured, cases, unit(gate.rules)));
        }
        let skipped = text::distinct(launches.iter().flat_map(|each| report::skipped(&each.report.skipped)));
        notes.extend(skipped.iter().map(|cases| format!("the {name} skipped {cases}")));
        let warnings = text::some_of(launches.iter().flat_map(|launch| &launch.report.warnings));
        notes.extend((!warnings.is_empty()).then(|| format!("the {name} warns: {warnings}")));
    }
    notes
}

fn unjudged(gate: &Gate) -> Vec<String> {
    let (first_side, metric) = (gate.sides()[0].0, gate.rules.metric);
    let note = |(reason, all): (Unjudged, Vec<&Sides>)| {
        let why = match reason {
            Unjudged::Added => "only the candidate has them".to_owned(),
            Unjudged::Unmeasured => format!("the {first_side} has no {metric}"),
            Unjudged::Superseded => "the candidate has them only in variants".to_owned(),
            Unjudged::Discontinued => {
                "neither the candidate nor all of the latest nights have them".to_owned()
            }
        };
        let cases = Cases::new(all.iter().map(|sides| (sides.case(), sides.variant.as_str())), gate.rules);
        format!("not judged, since {why}: {}", cases.list(0..all.len()))
    };
    grouped(gate.unjudged.iter().map(|(reason, sides)| (*reason, sides))).into_iter().map(note).collect()
}

/// Says how a missing case differs from the candidate's nearest one, which is often why it is missing.
fn near_miss(gate: &Gate) -> Option<String> {
    let (missing, ranks) = gate.cases.iter().find(|judged| judged.verdict == Verdict::Missing)?.sides.case();
    let differing = |(added, added_ranks): (&CaseResult, usize)| {
        let fields = KeyField::ALL.iter().filter(|field| !gate.rules.ignored.contains(field));
        let fields = fields.filter(|field| field.of(missing, ranks) != field.of(added, added_ranks));
        fields.map(|field| field.name()).collect::<Vec<_>>()
    };
    let added =
        gate.unjudged.iter().filter(|(reason, _)| *reason == Unjudged::Added).map(|(_, sides)| sides.case());
    let alike =
        added.filter(|(added, _)| (&added.collective, added.bytes) == (&missing.collective, missing.bytes));
    let fields = alike.map(differing).filter(|fields| !fields.is_empty()).min_by_key(Vec::len)?;
    Some(format!(
        "the sides differ in {}; to compare them anyway, add --ignore {}",
        fields.join(", "),
        fields.join(",")
    ))
}

fn outliers(side: &str, measured: &[&Measured], cases: &Cases, unit: &str) -> Vec<String> {
    let of_case = measured.iter().enumerate().flat_map(|(index, Measured { entries, readings })| {
        readings.outliers().map(move |reading| {
            let (value, typical) = (text::figure(reading.value), text::optional_figure(readings.typical()));
            (
                &entries[reading.launch],
                format!("{value} {unit} against a typical {typical} in [{}]", cases.name(index)),
            )
        })
    });
    by_launch(side, "an outlier", of_case)
}

/// One line per launch, latest first, with the detail of its first case.
fn by_launch<'a>(
    side: &str,
    fault: &str,
    found: impl Iterator<Item = (&'a Entry<'a>, String)>,
) -> Vec<String> {
    let mut launches = grouped(found.map(|(entry, detail)| (entry.number, (entry.launch, detail))));
    launches.sort_by(|a, _, b, _| b.cmp(a));
    let line = |found: &Vec<(&Launch, String)>| {
        let ((launch, detail), cases) = (&found[0], text::count(found.len(), "case"));
        format!("{side} {} is {fault} in {cases}: {detail}", launch_name(launch))
    };
    let rest = launches.len().checked_sub(MOST_NAMED).filter(|&rest| rest > 0);
    let rest =
        rest.map(|rest| format!("the same holds for {} of the {side}", text::count(rest, "more launch")));
    launches.values().take(MOST_NAMED).map(line).chain(rest).collect()
}

/// Why a result is marked as disturbed, without its other warnings.
fn causes(result: &CaseResult) -> String {
    Vec::from_iter(result.warnings.iter().filter_map(|each| each.strip_prefix(CaseResult::DISTURBED)))
        .join("; ")
}
