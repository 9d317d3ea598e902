//! What to do about a gate's verdict.

use itertools::Itertools;

use crate::commands::gate::judge::{Gate, Judged, NoVerdict, Outcome, Unjudged, Verdict};
use crate::io::time;
use crate::model::{CaseResult, KeyField};
use crate::results::render::history;

/// A suggested `--accept` names at most this many cases.
const MOST_ACCEPTED: usize = 3;

pub fn steps(gate: &Gate) -> Vec<String> {
    let steps = match gate.outcome() {
        Outcome::Failed => vec![near_miss(gate), first_night(gate), accept(gate)],
        Outcome::NoVerdict => [more_evidence(gate), vec![accept(gate)]].concat(),
        Outcome::Passed | Outcome::WrongData => Vec::new(),
    };
    steps.into_iter().flatten().collect()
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
        "The sides differ in {}. To compare them anyway, add --ignore {}",
        fields.join(", "),
        fields.join(",")
    ))
}

fn first_night(gate: &Gate) -> Option<String> {
    let mut slower = gate.cases.iter().filter(|case| case.verdict == Verdict::Regressed).peekable();
    let is_new = |case: &Judged| case.expected.as_ref().is_some_and(|past| past.failing_since.is_none());
    (slower.peek().is_some() && slower.all(is_new)).then(|| {
        "Hosts that were slow tonight look the same. To rule that out, measure the last good version on them."
            .to_owned()
    })
}

/// The narrowest short `--accept` that covers tonight's failures.
fn accept(gate: &Gate) -> Option<String> {
    let tonight = time::rfc3339(gate.history.as_ref()?.tonight_started()?);
    let is_worse = |case: &&Judged| {
        matches!(case.verdict, Verdict::Regressed | Verdict::Missing)
            || case.no_verdict == Some(NoVerdict::BeganFaster)
    };
    let failing = || gate.cases.iter().filter(is_worse).map(|case| case.sides.case());
    failing().next()?;
    let narrowed = |words: usize| {
        let flag = |(result, _): (&CaseResult, usize)| {
            [tonight.clone(), result.collective.to_string(), result.bytes.to_string()][..=words].join("/")
        };
        Some(Vec::from_iter(failing().map(flag).unique())).filter(|flags| flags.len() <= MOST_ACCEPTED)
    };
    let most_words = if failing().count() == gate.cases.len() { 0 } else { 2 };
    let flags = (0..=most_words).rev().find_map(narrowed)?;
    Some(format!("If this is known and meant, add --accept {}", flags.join(",")))
}

fn more_evidence(gate: &Gate) -> Vec<Option<String>> {
    let has = |reason| gate.cases.iter().any(|case| case.no_verdict == Some(reason));
    let is_noisy = has(NoVerdict::LooksSlower) || has(NoVerdict::TooNoisy);
    let is_short = has(NoVerdict::TooFew) || gate.cases.is_empty();
    let step = |applies: bool, text: &str| applies.then(|| text.to_owned());
    let disturbed =
        gate.sides()[1].1.iter().flat_map(|launch| &launch.report.results).any(|each| each.disturbed);
    let quieter =
        step(is_noisy && disturbed, "Other work took the ranks' CPUs. Measure on hosts that are idle.");
    match &gate.history {
        Some(history) => vec![
            step(is_short, "Keep adding each night's reports to the history."),
            history::night_rule(history).filter(|_| is_short),
            step(
                is_noisy,
                "Check with `collbench trend` why nights differ. More launches a night on the same hosts narrow \
                 the interval, and --nights leaves out a noisy past.",
            ),
            quieter,
        ],
        None if gate.sides()[0].1.iter().any(|launch| launch.turn.is_some()) => {
            vec![Some("Raise --pairs.".to_owned()), quieter]
        }
        None => vec![
            step(is_short || is_noisy, "Collect more launches of each side with --repeat."),
            Some("Alternating the two with --baseline-cmd and --candidate-cmd cancels drift.".to_owned()),
            step(has(NoVerdict::MayBeDrift), "If your hosts are steadier than that, lower --drift."),
            quieter,
        ],
    }
}
