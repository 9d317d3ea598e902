//! What a gate adds when its baseline is a history.

use super::{MOST_ROWS, word, worst_first};
use crate::commands::gate::judge::{Expected, Gate, Judged, Verdict};
use crate::io::text;
use crate::model::grouped;
use crate::results::analysis::history::History;
use crate::results::render::cases::{Cases, figure};
use crate::results::render::document::Page;
use crate::results::render::history::{self, LEVEL_COLOUR, WORSE_COLOUR, point, when};

pub fn detectable(judged: &Judged) -> String {
    let percent = judged.change.and(judged.expected.as_ref()).and_then(|each| each.detectable_percent);
    text::optional(percent.map(|percent| format!("{:.0}%", percent.ceil())))
}

pub fn notes(gate: &Gate, history: &History, cases: &Cases) -> Vec<String> {
    let expected =
        || gate.cases.iter().enumerate().filter_map(|(index, each)| Some((index, each.expected.as_ref()?)));
    let mut notes = history::left_out(history);
    notes.extend(history::night_rule(history));
    let accepted = grouped(expected().filter_map(|(index, each)| Some((each.accepted?, index))));
    notes.extend(accepted.sorted_by(|a, _, b, _| a.cmp(b)).map(|(since, indices)| {
        format!(
            "judged against the nights since the accepted change of {}: {}",
            when(history, since),
            cases.list(indices)
        )
    }));
    let mut spikes = Vec::from_iter(expected().flat_map(|(_, each)| &each.spikes));
    spikes.sort_by(|a, b| b.cmp(a));
    if !spikes.is_empty() {
        let nights = text::some_of(spikes.into_iter().map(|&time| when(history, time)));
        notes.push(format!("set aside as spikes, in one case or more: the nights of {nights}"));
    }
    notes
}

/// Each case's recent nights, the range that was expected of tonight, and tonight. Failures come first.
pub fn add_charts(page: &mut Page, gate: &Gate, cases: &Cases) {
    let Some(history) = &gate.history else { return };
    let chart = |index: usize| {
        let judged = &gate.cases[index];
        let Expected { nights, since, level, range, .. } = judged.expected.as_ref()?;
        let (first, last) = (nights[0].0, nights[nights.len() - 1].0);
        let started = history.tonight_started().unwrap_or(last + (last - first) / nights.len() as i32);
        let tonight = (started, judged.sides.candidate.readings.typical()?);
        let extra: Vec<_> = range.iter().flatten().map(|&value| (started, value)).chain([tonight]).collect();
        let title = format!("{}: {}", cases.name(index), word(judged));
        let mut chart = history::chart(history, title, gate.rules, nights, &extra)?;
        let level = [first.max(*since), started].map(|time| point((time, *level)));
        if let Some(range) = range {
            chart.band(LEVEL_COLOUR, &level.map(|(x, _)| (x, *range)));
        }
        chart.line(LEVEL_COLOUR, level);
        let colour = if judged.verdict == Verdict::Regressed { WORSE_COLOUR } else { LEVEL_COLOUR };
        let tip = format!("tonight: {}", figure(gate.rules, tonight.1));
        chart.dot(colour, point(tonight), &tip);
        chart.cliff(colour, point(tonight), &tip);
        Some(chart)
    };
    let charts = Vec::from_iter(worst_first(gate, |_| true).into_iter().filter_map(chart));
    let legend = "The band is where an unchanged program should land, and the ring is tonight.";
    page.table.section("The recent nights", charts.first().map(|_| legend));
    for (place, chart) in charts.into_iter().enumerate() {
        if place < MOST_ROWS { &mut page.table } else { &mut page.details }.chart(chart);
    }
}
