//! What `trend` and `gate --history` both say of a history, and their chart of a case over time.

use std::time::Duration;

use super::cases::figure;
use super::html::chart::{Axis, Chart, extent};
use crate::io::text;
use crate::io::time::{self, Time};
use crate::results::analysis::history::{History, LeftOut};
use crate::results::analysis::rules::Rules;

const CHART_SIZE: (f64, f64) = (380.0, 210.0);
const TIME_TICKS: i32 = 3;
/// A chart spans at least this factor, so that a steady case looks steady.
pub const LEAST_RANGE: f64 = 1.5;
/// Each night gets a dot up to this many nights. Beyond that the dots would hide the line.
const MOST_DOTS: usize = 40;
/// These are places in the page's palette.
pub const NIGHTS_COLOUR: usize = 5;
pub const LEVEL_COLOUR: usize = 0;
pub const WORSE_COLOUR: usize = 1;
pub const BETTER_COLOUR: usize = 2;

/// The date, with the time of day where a day holds several nights. Times are UTC.
pub fn when(history: &History, time: Time) -> String {
    let (first, last) = (history.launches.first(), history.launches.last());
    let hours = first.zip(last).map_or(0, |(first, last)| (last.started - first.started).num_hours());
    let is_daily = hours >= 20 * (history.night_count() as i64 - 1);
    time.format(if is_daily { "%F" } else { "%F %T" }).to_string()
}

/// As in `60 launches in 20 nights, from 2026-03-01 to 2026-03-20`.
pub fn extent_line(history: &History) -> String {
    let (launches, nights) =
        (text::count(history.launches.len(), "launch"), text::count(history.night_count(), "night"));
    match history.launches.first().zip(history.launches.last()) {
        Some((first, last)) => {
            format!(
                "{launches} in {nights}, from {} to {}",
                when(history, first.started),
                when(history, last.started)
            )
        }
        None => "no usable launch".to_owned(),
    }
}

/// Explains the nights where they are fewer than the launches, as a history that is too short must.
pub fn night_rule(history: &History) -> Option<String> {
    let gap = humantime::format_duration(Duration::from_millis(history.night_gap.as_millis() as u64));
    (history.night_count() < history.launches.len())
        .then(|| format!("launches that start within {gap} of each other count as one night (--night-gap)"))
}

/// One note for each reason why launches were left out.
pub fn left_out(history: &History) -> Vec<String> {
    let reasons = text::distinct(history.left_out.iter().map(|&(reason, _)| reason));
    reasons.into_iter().filter_map(|reason| left_out_for(history, reason)).collect()
}

pub fn left_out_for(history: &History, reason: LeftOut) -> Option<String> {
    let launches = history.left_out.iter().filter(|(own, _)| *own == reason).map(|&(_, launch)| launch);
    let mut launches = Vec::from_iter(launches.map(|launch| (time::started(&launch.report), &launch.origin)));
    launches.sort_by(|a, b| b.cmp(a));
    let count = text::count(launches.first().map(|_| launches.len())?, "launch");
    let names = text::some_of(launches.iter().map(|&(started, file)| match started {
        Some(started) => format!("{file} ({})", when(history, started)),
        None => file.clone(),
    }));
    let why = match reason {
        LeftOut::WrongData => {
            return Some(format!("Wrong data in {count} of the history, left out: {names}"));
        }
        LeftOut::Copy => "being copies of others",
        LeftOut::Incomplete => "being incomplete",
        LeftOut::Undated => {
            "having no time (give one with `collbench import --started-at`, or a date in the path)"
        }
        LeftOut::AfterCandidate => "being no earlier than the candidate",
    };
    Some(format!("{count} left out of the history, {why}: {names}"))
}

pub fn point((time, value): (Time, f64)) -> (f64, f64) {
    (time.timestamp_millis() as f64, value)
}

/// The nights of one case as a line. The axes also have room for the `extra` points.
pub fn chart(
    history: &History,
    title: String,
    rules: &Rules,
    nights: &[(Time, f64)],
    extra: &[(Time, f64)],
) -> Option<Chart> {
    let unit = if rules.metric.is_bandwidth() { "GB/s" } else { "µs" };
    let all = || nights.iter().chain(extra);
    let (low, high) = extent(all().map(|&(_, value)| value))?;
    let room = (LEAST_RANGE * low / high).max(1.0).sqrt();
    // A trend's charts all span the whole history, so that their changes line up.
    let first = if extra.is_empty() { history.launches.first()?.started } else { nights.first()?.0 };
    let last =
        all().map(|&(time, _)| time).chain(history.launches.last().map(|dated| dated.started)).max()?;
    let form = match (last - first).num_hours() {
        0..2 => "%T",
        2..96 => "%m-%d %R",
        _ => "%F",
    };
    let times = (0..TIME_TICKS).map(|tick| first + (last - first) * (2 * tick + 1) / (2 * TIME_TICKS));
    let ticks = times.map(|time| (point((time, 0.0)).0, time.format(form).to_string())).collect();
    let (start, end) = (point((first, 0.0)).0, point((last, 0.0)).0);
    let padding = ((end - start) / 40.0).max(1.0);
    let x = Axis::labelled("UTC", (start - padding, end + padding), ticks);
    let mut chart =
        Chart::new(text::plain(&title), CHART_SIZE, x, Axis::logarithmic(unit, (low / room, high * room)));
    chart.line(NIGHTS_COLOUR, nights.iter().copied().map(point));
    for &(time, value) in nights.iter().filter(|_| nights.len() <= MOST_DOTS) {
        let tip = format!("{}: {}", when(history, time), figure(rules, value));
        chart.dot(NIGHTS_COLOUR, point((time, value)), &tip);
    }
    Some(chart)
}
