//! A trend for programs: CSV and JSON.

use serde_json::{Value, json};

use super::{Change, View, is_disturbed};
use crate::io::time::rfc3339;
use crate::results::analysis::history::{CaseTrend, Night, Trend};
use crate::results::analysis::rules::FALSE_ALARM_RATE;
use crate::results::render::cases::{threshold_percent, unit};
use crate::results::render::grid::Grid;

/// The time as the night's first report states it, so that the two can be matched.
fn started_at(trend: &Trend, night: &Night) -> String {
    night.entries[0].launch.report.started_at.clone().unwrap_or_else(|| rfc3339(trend.history.started(night)))
}

/// One row per case and night.
pub fn csv(view: &View) -> Grid {
    let trend = view.trend;
    let rows = || {
        let cases = trend.cases.iter().enumerate();
        cases.flat_map(|(index, case)| (0..case.nights.len()).map(move |night| (index, case, night)))
    };
    let nights = || rows().map(|(_, case, night)| &case.nights[night]);
    let mut grid = view.cases.csv(rows().map(|(index, ..)| index));
    grid.words("variant", rows().map(|(_, case, _)| &case.variant))
        .words("started_at", nights().map(|night| started_at(trend, night)))
        .numbers("launches", nights().map(|night| night.readings.all().len()))
        .words("metric", rows().map(|_| trend.rules.metric))
        .words("unit", rows().map(|_| unit(trend.rules)))
        .numbers("value", nights().map(|night| night.value))
        .numbers("level", trend.cases.iter().flat_map(|case| view.levels(case)))
        .words(
            "changed",
            rows().map(|(_, case, night)| case.levels.starts[1..].binary_search(&night).is_ok()),
        )
        .words("spike", rows().map(|(_, case, night)| case.levels.spikes.binary_search(&night).is_ok()))
        .words("disturbed", nights().map(is_disturbed));
    grid
}

pub fn json(view: &View) -> Value {
    let trend = view.trend;
    let change = |change: &Change| {
        let figures = json!({
            "started_at": started_at(trend, change.night),
            "launch_id": change.night.entries[0].launch.report.launch_id,
            "ratio": change.ratio(),
            "before": change.levels[0],
            "after": change.levels[1],
            "slower": change.is_worse,
            "settings_changed": change.causes.changed,
            "settings_varying": change.causes.varying,
        });
        view.cases.json(change.case, figures)
    };
    let case = |(index, case): (usize, &CaseTrend)| {
        let times = |nights: &mut dyn Iterator<Item = &Night>| {
            nights.map(|night| started_at(trend, night)).collect::<Vec<_>>()
        };
        let figures = json!({
            "level": view.levels(case).last(),
            "spread_percent": case.levels.spread.map(|spread| 100.0 * spread),
            "spikes": times(&mut case.levels.spikes.iter().map(|&night| &case.nights[night])),
            "nights": times(&mut case.nights.iter()),
            "values": case.nights.iter().map(|night| night.value).collect::<Vec<_>>(),
        });
        view.cases.json(index, figures)
    };
    json!({
        "format": "collbench-trend",
        "version": 1,
        "metric": trend.rules.metric,
        "unit": unit(trend.rules),
        "threshold_percent": threshold_percent(trend.rules),
        "false_alarm_rate": FALSE_ALARM_RATE,
        "ignored": trend.rules.ignored,
        "launches": trend.history.launches.len(),
        "nights": trend.history.night_count(),
        "changes": view.changes.iter().map(change).collect::<Vec<_>>(),
        "cases": trend.cases.iter().enumerate().map(case).collect::<Vec<_>>(),
        "notes": view.notes(),
    })
}
