//! A gate's verdicts for programs: CSV and JSON.

use serde_json::{Value, json};

use super::{advice, headline, notes, summary};
use crate::commands::gate::judge::{Expected, Gate, Judged, Measured, Outcome};
use crate::io::text::optional;
use crate::io::time::rfc3339;
use crate::results::analysis::rules::FALSE_ALARM_RATE;
use crate::results::render::cases::{Cases, threshold_percent, unit};
use crate::results::render::grid::Grid;

pub fn csv(gate: &Gate, cases: &Cases) -> Grid {
    let judged = || gate.cases.iter();
    let figures = |figure: fn(&Judged) -> Option<f64>| judged().map(move |each| optional(figure(each)));
    let mut grid = cases.csv(0..gate.cases.len());
    grid.words("metric", judged().map(|_| gate.rules.metric))
        .words("unit", judged().map(|_| unit(gate.rules)))
        .numbers("baseline", figures(|each| each.sides.baseline.readings.median()))
        .numbers("candidate", figures(|each| each.sides.candidate.readings.median()))
        .numbers("change_percent", figures(|each| Some(each.change?.percent)))
        .numbers("low_percent", figures(|each| Some(each.change?.interval_percent?[0])))
        .numbers("high_percent", figures(|each| Some(each.change?.interval_percent?[1])))
        .numbers("baseline_launches", judged().map(|each| each.sides.baseline.launches()))
        .numbers("candidate_launches", judged().map(|each| each.sides.candidate.launches()))
        .words("paired", judged().map(|each| optional(each.change.map(|change| change.paired))))
        .words("verdict", judged().map(|each| each.verdict))
        .words("variant", judged().map(|each| &each.sides.variant))
        .numbers("baseline_typical", figures(super::baseline))
        .numbers("candidate_typical", figures(|each| each.sides.candidate.readings.typical()))
        .numbers("detectable_percent", figures(|each| each.expected.as_ref()?.detectable_percent))
        .words("no_verdict", judged().map(|each| optional(each.no_verdict)));
    grid
}

pub fn json(gate: &Gate, cases: &Cases) -> Value {
    let side = |side: &Measured, typical: Option<f64>| json!({"launches": side.launches(), "median": side.readings.median(), "typical": typical});
    let history = |expected: &Expected| {
        json!({
            "nights": expected.level_nights,
            "since": rfc3339(expected.since),
            "failing_since": expected.failing_since.map(rfc3339),
            "spread_percent": expected.spread_percent,
            "detectable_percent": expected.detectable_percent,
        })
    };
    let case = |(index, judged): (usize, &Judged)| {
        let figures = json!({
            "verdict": judged.verdict,
            "no_verdict": judged.no_verdict,
            "baseline": side(&judged.sides.baseline, super::baseline(judged)),
            "candidate": side(&judged.sides.candidate, judged.sides.candidate.readings.typical()),
            "change": judged.change,
            "history": judged.expected.as_ref().map(history),
        });
        cases.json(index, figures)
    };
    let summary =
        [summary::faults(gate), vec![headline(gate)], summary::findings(gate, cases), advice::steps(gate)]
            .concat();
    // Nothing bounds how often a host's own speed changes between two batches or nights.
    let has_batches = gate.history.is_some()
        || gate.cases.iter().any(|case| case.change.is_some_and(|each| each.drift_percent.is_some()));
    json!({
        "format": "collbench-gate",
        "version": 1,
        "passed": gate.outcome() == Outcome::Passed,
        "outcome": gate.outcome(),
        "summary": summary,
        "metric": gate.rules.metric,
        "unit": unit(gate.rules),
        "threshold_percent": threshold_percent(gate.rules),
        "false_alarm_rate": (!has_batches).then_some(FALSE_ALARM_RATE),
        "strict": gate.strict,
        "ignored": gate.rules.ignored,
        "cases": gate.cases.iter().enumerate().map(case).collect::<Vec<_>>(),
        "incomplete": gate.incomplete().map(notes::unfinished).collect::<Vec<_>>(),
        "differences": notes::differences(gate),
        "notes": notes::notes(gate, cases),
    })
}
