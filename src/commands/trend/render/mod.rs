//! Each case over time and its lasting changes, in every format.

mod causes;
mod data;

use std::ops::Range;

use itertools::Itertools;

use self::causes::Causes;
use crate::io::text;
use crate::io::time::Time;
use crate::model::grouped;
use crate::results::analysis::compare::Comparison;
use crate::results::analysis::history::{CaseTrend, LASTING_NIGHTS, LeftOut, Night, Trend};
use crate::results::analysis::path;
use crate::results::render::cases::{self, Cases, figure, signed_percent};
use crate::results::render::document::{Document, Page};
use crate::results::render::grid::{Grid, Role};
use crate::results::render::history::{self, BETTER_COLOUR, LEVEL_COLOUR, WORSE_COLOUR, point, when};
use crate::results::render::html::chart::Chart;
use crate::results::render::{self, Format, Style, html};

/// One lasting change of one case.
struct Change<'a> {
    /// The index of the case.
    case: usize,
    /// The first night at the new level.
    night: &'a Night<'a>,
    started: Time,
    /// The figure before and after.
    levels: [f64; 2],
    is_worse: bool,
    causes: Causes,
}

impl Change<'_> {
    fn ratio(&self) -> f64 {
        self.levels[1] / self.levels[0]
    }

    /// How far it moved, in either direction.
    fn size(&self) -> f64 {
        self.ratio().ln().abs()
    }

    fn percent(&self) -> String {
        signed_percent(100.0 * (self.ratio() - 1.0))
    }
}

/// A trend with what every format needs of it.
struct View<'a> {
    trend: &'a Trend<'a>,
    cases: Cases<'a>,
    /// The changes in order of time.
    changes: Vec<Change<'a>>,
}

/// The first table has at most this many rows.
const MOST_ROWS: usize = 12;
/// The summary names at most this many nights on which something changed.
const MOST_NIGHTS: usize = 4;
/// And this many of the settings that changed on each.
const MOST_CAUSES: usize = 3;

pub fn render(trend: &Trend, style: Style) -> String {
    let view = View::new(trend);
    match style.format {
        Format::Html => {
            html::render("Collective benchmark trend", &view.page(true), &Comparison::new(&[], &[]))
        }
        Format::Json => render::json(&data::json(&view)),
        Format::Csv => data::csv(&view).csv(),
        _ => style.text(view.page(false)),
    }
}

impl<'a> View<'a> {
    fn new(trend: &'a Trend) -> Self {
        let mut changes = Vec::new();
        for (case, CaseTrend { nights, levels, .. }) in trend.cases.iter().enumerate() {
            for (&start, pair) in levels.starts[1..].iter().zip(levels.levels.windows(2)) {
                changes.push(Change {
                    case,
                    night: &nights[start],
                    started: trend.history.started(&nights[start]),
                    levels: [pair[0], pair[1]].map(|level| trend.rules.metric.value(level)),
                    is_worse: pair[1] > pair[0],
                    causes: Causes::new(&trend.history, nights, start),
                });
            }
        }
        changes.sort_by_key(|change| change.night.number);
        let cases =
            Cases::new(trend.cases.iter().map(|each| (each.case(), each.variant.as_str())), trend.rules);
        Self { trend, cases, changes }
    }

    /// The level at each night of a case.
    fn levels(&self, case: &CaseTrend) -> impl Iterator<Item = f64> {
        let stretch = |night| case.levels.starts.partition_point(|&start| start <= night) - 1;
        (0..case.nights.len())
            .map(move |night| self.trend.rules.metric.value(case.levels.levels[stretch(night)]))
    }

    fn too_short(&self) -> impl Iterator<Item = usize> {
        (0..self.trend.cases.len()).filter(|&index| self.trend.cases[index].levels.spread.is_none())
    }

    fn heading(&self) -> String {
        let all = text::count(self.trend.cases.len(), "case");
        match text::distinct(self.changes.iter().map(|change| change.case)).len() {
            0 if self.too_short().count() == self.trend.cases.len() => {
                "The history is too short to show a change".into()
            }
            0 => format!("No lasting change in {all}"),
            changed => format!("{} in {changed} of {all}", text::count(self.changes.len(), "lasting change")),
        }
    }

    fn page(&self, with_charts: bool) -> Page {
        let Trend { rules, history, cases, .. } = self.trend;
        let mut latest_first = Vec::from_iter(&self.changes);
        latest_first.sort_by(|a, b| b.night.number.cmp(&a.night.number).then(b.size().total_cmp(&a.size())));
        let nights = Vec::from_iter(latest_first.chunk_by(|a, b| a.night.number == b.night.number));

        let mut page = Page::default();
        page.faults.lines(history::left_out_for(history, LeftOut::WrongData));
        page.verdict.heading(&format!("{} ({})", self.heading(), history::extent_line(history)));
        let lines = nights.iter().take(MOST_NIGHTS).map(|changes| self.night_line(changes));
        page.verdict.lines(self.odd_last_night().into_iter().chain(lines));
        if self.changes.iter().any(|change| change.is_worse && !change.causes.changed.is_empty()) {
            page.next.lines([
                "To test a cause, alternate the old and the new with `collbench gate --baseline-cmd`.",
            ]);
        } else if self.too_short().count() == cases.len() {
            let needed = format!("A change takes {} nights to show.", 2 * LASTING_NIGHTS);
            page.next.lines([needed].into_iter().chain(history::night_rule(history)));
        }
        let rows = if self.changes.is_empty() { cases.len() } else { self.changes.len() };
        match rows.min(MOST_ROWS) {
            0 => {}
            shown if self.changes.is_empty() => page.table.grid(self.case_table(0..shown, with_charts)),
            shown => page.table.grid(self.change_table(&latest_first[..shown])),
        }
        page.table.lines((rows > MOST_ROWS).then(|| format!("These are the first {MOST_ROWS} of {rows}.")));
        let latest = cases.iter().filter_map(|case| case.nights.last()).flat_map(|night| &night.entries);
        let paths = latest.filter_map(|entry| {
            let backend = entry.result.backend.as_str();
            Some((backend, path::of(&entry.launch.report, backend).filter(|path| path.name().is_some())?))
        });
        page.table.lines(crate::results::render::path::line(paths));
        if with_charts {
            self.add_charts(&mut page);
        }

        page.details.section(
            "What was judged",
            [cases::rule_line(rules)].into_iter().chain(self.cases.shared_line()),
        );
        for changes in nights {
            let causes = || changes.iter().map(|change| &change.causes);
            let varying = text::some_of(causes().flat_map(|causes| &causes.varying));
            let varying = (!varying.is_empty()).then(|| format!("differing from night to night: {varying}"));
            page.details.heading(&format!("The changes of {}", when(history, changes[0].started)));
            page.details.lines(
                text::distinct(causes().flat_map(|each| each.changed.clone())).into_iter().chain(varying),
            );
            page.details.grid(self.change_table(changes));
        }
        if cases.len() > MOST_ROWS || !self.changes.is_empty() {
            page.details.heading("Every case");
            page.details.grid(self.case_table(0..cases.len(), with_charts));
        }
        page.details.section("Notes", self.notes());
        page
    }

    /// The changes that began on one night, and the settings that changed with them.
    fn night_line(&self, changes: &[&Change]) -> String {
        let worse = changes.iter().filter(|change| change.is_worse).count();
        let counts = [(worse, "slower"), (changes.len() - worse, "faster")]
            .into_iter()
            .filter(|(count, _)| *count > 0);
        let counts = counts.map(|(count, way)| format!("{} {way}", text::count(count, "case"))).join(", ");
        let causes = Vec::from_iter(changes.iter().flat_map(|change| &change.causes.changed).unique());
        let causes = match causes.split_at_checked(MOST_CAUSES) {
            _ if causes.is_empty() => "No recorded setting changed with it".to_owned(),
            Some((first, rest @ [_, ..])) => {
                format!("Changed with it: {}; {} more", first.iter().join("; "), rest.len())
            }
            _ => format!("Changed with it: {}", causes.iter().join("; ")),
        };
        format!("From {}: {counts}. {causes}", when(&self.trend.history, changes[0].started))
    }

    fn odd_last_night(&self) -> Option<String> {
        let is_odd = |case: &CaseTrend| case.levels.spikes.last() == Some(&(case.nights.len() - 1));
        let names = self.cases.list(self.trend.cases.iter().positions(is_odd));
        (!names.is_empty()).then(|| {
            format!("The last night is far from the level, but a change must last {LASTING_NIGHTS} nights: {names}")
        })
    }

    fn change_table(&self, changes: &[&Change]) -> Grid {
        let mut grid = self.cases.table(changes.iter().map(|change| change.case));
        grid.words("from", changes.iter().map(|change| when(&self.trend.history, change.started)));
        for (side, name) in ["before", "after"].into_iter().enumerate() {
            grid.numbers(name, changes.iter().map(|change| figure(self.trend.rules, change.levels[side])));
        }
        grid.numbers("change", changes.iter().map(|change| change.percent()));
        grid
    }

    fn case_table(&self, rows: Range<usize>, with_charts: bool) -> Grid {
        let each = || self.trend.cases[rows.clone()].iter();
        let figure = |value: Option<f64>| text::optional(value.map(|value| figure(self.trend.rules, value)));
        let spread = |case: &CaseTrend| case.levels.spread.map(|spread| format!("{:.1}%", 100.0 * spread));
        let mut grid = self.cases.table(rows.clone());
        grid.numbers("nights", each().map(|case| case.nights.len()))
            .numbers("level", each().map(|case| figure(self.levels(case).last())))
            .numbers("last night", each().map(|case| figure(case.nights.last().map(|night| night.value))))
            .numbers("spread", each().map(|case| text::optional(spread(case))))
            .role(Role::Extra(6))
            .numbers("changes", each().map(|case| case.levels.starts.len() - 1));
        if !with_charts {
            grid.words("over time", each().map(|case| sparkline(&case.nights))).role(Role::Extra(9));
        }
        grid
    }

    /// The cases with no change are folded away, unless there are no others.
    fn add_charts(&self, page: &mut Page) {
        let changes = grouped(self.changes.iter().map(|change| (change.case, change)));
        let (changed, steady): (Vec<_>, _) =
            (0..self.trend.cases.len()).partition(|case| changes.contains_key(case));
        let add = |document: &mut Document, heading: &str, cases: Vec<usize>, legend: &str| {
            document.section(heading, cases.first().map(|_| legend));
            let charts = cases
                .into_iter()
                .filter_map(|case| self.chart(case, changes.get(&case).map_or(&[], Vec::as_slice)));
            charts.for_each(|chart| document.chart(chart));
        };
        let legend = "A ring marks a lasting change: orange if slower, and green if faster.";
        add(&mut page.table, "Cases that changed", changed, legend);
        let document = if changes.is_empty() { &mut page.table } else { &mut page.details };
        let legend = "The light line joins the nights, and the dark one is their level.";
        add(document, "Cases with no lasting change", steady, legend);
    }

    fn chart(&self, index: usize, changes: &[&Change]) -> Option<Chart> {
        let (history, case) = (&self.trend.history, &self.trend.cases[index]);
        let nights: Vec<_> = case.nights.iter().map(|night| (history.started(night), night.value)).collect();
        let summary =
            |change: &&Change| format!("{} from {}", change.percent(), when(history, change.started));
        let latest = changes.last().map(|change| format!(": {}", summary(change))).unwrap_or_default();
        let mut chart =
            history::chart(history, self.cases.name(index) + &latest, self.trend.rules, &nights, &[])?;
        let first = (nights[0].0, self.levels(case).next()?);
        let steps = changes.iter().flat_map(|change| change.levels.map(|level| (change.started, level)));
        let last = (nights.last()?.0, self.levels(case).last()?);
        chart.line(LEVEL_COLOUR, [first].into_iter().chain(steps).chain([last]).map(point));
        for change in changes {
            let tip = [summary(change)]
                .into_iter()
                .chain(change.causes.changed.iter().cloned())
                .collect::<Vec<_>>();
            let colour = if change.is_worse { WORSE_COLOUR } else { BETTER_COLOUR };
            chart.cliff(colour, point((change.started, change.levels[1])), &tip.join("; "));
        }
        Some(chart)
    }

    fn notes(&self) -> Vec<String> {
        let Trend { rules, history, cases, unmeasured } = self.trend;
        let mut notes = history::left_out(history);
        notes.extend(history::night_rule(history).into_iter().chain(self.odd_last_night()));
        let mut add = |what: String, names: String| {
            notes.extend((!names.is_empty()).then(|| format!("{what}: {names}")))
        };
        add("cases were joined ignoring".to_owned(), text::some_of(&rules.ignored));
        add(
            format!("too short to show a change, which takes {} nights", 2 * LASTING_NIGHTS),
            self.cases.list(self.too_short()),
        );
        let without_metric = Cases::new(unmeasured.iter().map(|&case| (case, "")), rules);
        add(format!("left out, having no {}", rules.metric), without_metric.list(0..unmeasured.len()));
        let nights = || {
            cases
                .iter()
                .enumerate()
                .flat_map(|(index, case)| case.nights.iter().map(move |night| (index, night)))
        };
        let mut disturbed: Vec<_> =
            nights().map(|(_, night)| night).filter(|night| is_disturbed(night)).collect();
        disturbed.sort_by_key(|night| std::cmp::Reverse(night.number));
        disturbed.dedup_by_key(|night| night.number);
        let dates = disturbed.into_iter().map(|night| when(history, history.started(night)));
        add("a launch was disturbed on the nights of".to_owned(), text::some_of(dates));
        let pooled = self.cases.pooled(nights().map(|(index, night)| (index, &night.entries[..])));
        notes.extend(pooled.map(|note| format!("within a night, {note}")));
        notes
    }
}

fn is_disturbed(night: &Night) -> bool {
    night.entries.iter().any(|entry| entry.result.disturbed)
}

/// The nights as a short row of bars, each the median of its share of them.
fn sparkline(nights: &[Night]) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    const MOST_BARS: usize = 16;
    let shares = nights.chunks(nights.len().div_ceil(MOST_BARS));
    let logs: Vec<_> =
        shares.filter_map(|share| crate::model::median(share.iter().map(|night| night.value.ln()))).collect();
    let (low, high) =
        logs.iter().fold((f64::MAX, f64::MIN), |(low, high), &log| (low.min(log), high.max(log)));
    let range = (high - low).max(history::LEAST_RANGE.ln());
    logs.iter().map(|log| BARS[((log - low) / range * 7.0).round() as usize]).collect()
}
