//! What a gate adds when its baseline is a history.

use crate::commands::gate::judge::{Expected, Gate, Judged, Verdict};
use crate::io::{text, time};
use crate::model::{grouped, median};
use crate::results::analysis::history::{History, LASTING_NIGHTS};
use crate::results::render::cases::{Cases, signed_percent, unit};
use crate::results::render::document::Page;
use crate::results::render::history::{self, LEVEL_COLOUR, WORSE_COLOUR, point, when};

fn detectable_percent(judged: &Judged) -> Option<f64> {
    judged.change.and(judged.expected.as_ref()?.detectable_percent)
}

pub fn detectable(judged: &Judged) -> String {
    text::optional(detectable_percent(judged).map(|percent| format!("{:.0}%", percent.ceil())))
}

/// What the history holds, and how small a slowdown it lets the gate see.
pub fn summary(gate: &Gate) -> Vec<String> {
    let Some(history) = &gate.history else { return Vec::new() };
    let percents = || gate.cases.iter().filter_map(detectable_percent).map(f64::ceil);
    let sensitivity = median(percents()).zip(percents().reduce(f64::max)).map(|(typical, worst)| {
        let in_worst = format!(" in a typical case, and of {worst:.0}% in the noisiest");
        format!(
            "it could have seen a slowdown of {typical:.0}%{}",
            if worst > typical { &in_worst } else { "" }
        )
    });
    sensitivity.into_iter().chain([format!("the history has {}", history::extent_line(history))]).collect()
}

/// The error for a history from which no case can get a verdict.
pub fn too_short(gate: &Gate, history: &History) -> String {
    let nights = gate.cases.iter().filter_map(|judged| Some(judged.expected.as_ref()?.nights.len())).max();
    let first = format!(
        "the history is too short: it has the candidate's cases on {}, and at least {} are needed to learn how \
         much nights differ; keep adding each night's reports to it",
        text::count(nights.unwrap_or(0), "night"),
        gate.needed
    );
    let lines = [first].into_iter().chain(history::night_rule(history)).chain(history::left_out(history));
    lines.map(|line| text::plain(&line)).collect::<Vec<_>>().join("\n  ")
}

pub fn notes(gate: &Gate, history: &History, cases: &Cases) -> Vec<String> {
    let expected =
        || gate.cases.iter().enumerate().filter_map(|(index, each)| Some((index, each.expected.as_ref()?)));
    let mut notes = history::left_out(history);
    notes.extend(history::night_rule(history));
    // A slowdown that has lasted no longer fails the gate, so its size must stay in sight.
    let change = |(index, expected): (usize, &Expected)| {
        let before = expected.nights[..expected.since].iter().rev().take(LASTING_NIGHTS);
        let ratio = expected.level / median(before.map(|&(_, value)| value))?;
        let name = format!("[{}] {}", cases.name(index), signed_percent(100.0 * (ratio - 1.0)));
        Some((expected.nights[expected.since].0, name))
    };
    let mut changes = grouped(expected().filter_map(change));
    changes.sort_keys();
    for (since, names) in changes {
        let (since, names) = (when(history, since), text::some_of(names));
        notes.push(format!(
            "judged against the nights since the change of {since} (see `collbench trend`): {names}"
        ));
    }
    let spikes = |(_, expected): (_, &Expected)| {
        expected.spikes.iter().map(|&night| expected.nights[night].0).collect::<Vec<_>>()
    };
    let mut spikes: Vec<_> = expected().flat_map(spikes).collect();
    spikes.sort_by(|a, b| b.cmp(a));
    if !spikes.is_empty() {
        let nights = text::some_of(spikes.into_iter().map(|time| when(history, time)));
        notes.push(format!("set aside as spikes, in one case or more: the nights of {nights}"));
    }
    let has = |verdict| gate.cases.iter().any(|judged| judged.verdict == verdict);
    if has(Verdict::Accepted) {
        notes.push(
            "--accept covers tonight, so tonight sets the new level and no slowdown fails it".to_owned(),
        );
    }
    if has(Verdict::Regressed) {
        let started = history.tonight.iter().filter_map(|launch| time::started(&launch.report)).min();
        let tonight = started.map_or("TIME".to_owned(), time::rfc3339);
        notes.push(format!("if the slowdown is known and meant, add --accept {tonight}"));
    }
    notes
}

/// Each case's recent nights, the range that was expected of tonight, and tonight. Failures come first.
pub fn add_charts(page: &mut Page, gate: &Gate, cases: &Cases) {
    let Some(history) = &gate.history else { return };
    let started = history.tonight.iter().filter_map(|launch| time::started(&launch.report)).min();
    let chart = |index: usize| {
        let (judged, unit) = (&gate.cases[index], unit(gate.rules));
        let Expected { nights, since, level, range, .. } = judged.expected.as_ref()?;
        let (first, last) = (nights[0].0, nights[nights.len() - 1].0);
        let tonight = (
            started.unwrap_or(last + (last - first) / nights.len() as i32),
            judged.sides.candidate.readings.typical()?,
        );
        let extra: Vec<_> =
            range.iter().flatten().map(|&value| (tonight.0, value)).chain([tonight]).collect();
        let title = format!("{}: {}", cases.name(index), judged.verdict);
        let mut chart = history::chart(history, title, unit, nights, &extra)?;
        let level = [nights[*since].0, tonight.0].map(|time| point((time, *level)));
        if let Some(range) = range {
            chart.band(LEVEL_COLOUR, &level.map(|(x, _)| (x, *range)));
        }
        chart.line(LEVEL_COLOUR, level);
        let colour = if judged.verdict == Verdict::Regressed { WORSE_COLOUR } else { LEVEL_COLOUR };
        let tip = format!("tonight: {} {unit}", text::figure(tonight.1));
        chart.dot(colour, point(tonight), &tip);
        chart.cliff(colour, point(tonight), &tip);
        Some(chart)
    };
    let mut order: Vec<_> = (0..gate.cases.len()).collect();
    order.sort_by_key(|&index| gate.cases[index].verdict);
    page.table.section(
        "The recent nights",
        ["The band is where an unchanged program should land, and the ring is tonight."],
    );
    for chart in order.into_iter().filter_map(chart) {
        page.table.chart(chart);
    }
}
