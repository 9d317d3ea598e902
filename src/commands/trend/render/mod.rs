//! Each case over time and its lasting changes, in every format.

mod causes;
mod data;

use self::causes::Causes;
use crate::io::text;
use crate::io::time::Time;
use crate::model::grouped;
use crate::results::analysis::compare::Comparison;
use crate::results::analysis::history::{CaseTrend, LASTING_NIGHTS, Night, Trend};
use crate::results::render::cases::{Cases, signed_percent, unit};
use crate::results::render::document::{Document, Page};
use crate::results::render::grid::Role;
use crate::results::render::history::{BETTER_COLOUR, LEVEL_COLOUR, WORSE_COLOUR, point, when};
use crate::results::render::html::chart::Chart;
use crate::results::render::{Format, cases, history, html};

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

pub fn render(trend: &Trend, format: Format) -> String {
    let view = View::new(trend);
    match format {
        Format::Html => {
            html::render("Collective benchmark trend", &view.page(true), &Comparison::new(&[], &[]))
        }
        Format::Json => crate::results::render::json(&data::json(&view)),
        Format::Csv => data::csv(&view).csv(),
        Format::Markdown => view.page(false).into_document(true).markdown(),
        _ => view.page(false).into_document(true).text(),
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
        let mut page = Page::default();
        page.verdict.heading(&self.heading());
        let lines = [history::extent_line(history), cases::rule_line(rules, cases.len())];
        page.verdict.lines(lines.into_iter().chain(self.cases.shared_line()));
        for changes in self.changes.chunk_by(|a, b| a.night.number == b.night.number) {
            self.add_night(&mut page.verdict, changes);
        }
        if with_charts {
            self.add_charts(&mut page.table);
        }
        let (unit, each) = (unit(rules), || cases.iter());
        let spread = |case: &CaseTrend| case.levels.spread.map(|spread| format!("{:.1}%", 100.0 * spread));
        let mut grid = self.cases.table(0..cases.len());
        grid.numbers("nights", each().map(|case| case.nights.len()))
            .numbers(
                &format!("level {unit}"),
                each().map(|case| text::optional_figure(self.levels(case).last())),
            )
            .numbers(
                &format!("last {unit}"),
                each().map(|case| text::optional_figure(case.nights.last().map(|night| night.value))),
            )
            .numbers("spread", each().map(|case| text::optional(spread(case))))
            .role(Role::Extra(6))
            .numbers("changes", each().map(|case| case.levels.starts.len() - 1));
        if !with_charts {
            grid.words("over time", each().map(|case| sparkline(&case.nights))).role(Role::Extra(9));
        }
        if !cases.is_empty() {
            page.table.heading("Every case");
            page.table.grid(grid);
        }
        page.table.section("Notes", self.notes());
        page
    }

    /// The changes that began on one night, and the settings that changed with them.
    fn add_night(&self, document: &mut Document, changes: &[Change]) {
        let worse = changes.iter().filter(|change| change.is_worse).count();
        let counts = [(worse, "slower"), (changes.len() - worse, "faster")]
            .into_iter()
            .filter(|(count, _)| *count > 0);
        let counts: Vec<_> =
            counts.map(|(count, way)| format!("{} {way}", text::count(count, "case"))).collect();
        document.heading(&format!(
            "From {}: {}",
            when(&self.trend.history, changes[0].started),
            counts.join(", ")
        ));
        let mut lines =
            text::distinct(changes.iter().flat_map(|change| change.causes.changed.iter().cloned()));
        if lines.is_empty() {
            lines.push("no setting that the reports record changed for good".to_owned());
        }
        let varying = text::some_of(changes.iter().flat_map(|change| &change.causes.varying));
        lines.extend((!varying.is_empty()).then(|| format!("differing from night to night: {varying}")));
        document.lines(lines);
        let mut grid = self.cases.table(changes.iter().map(|change| change.case));
        for (side, name) in ["before", "after"].into_iter().enumerate() {
            let figures = changes.iter().map(|change| text::figure(change.levels[side]));
            grid.numbers(&format!("{name} {}", unit(self.trend.rules)), figures);
        }
        grid.numbers("change", changes.iter().map(Change::percent));
        document.grid(grid);
    }

    fn add_charts(&self, document: &mut Document) {
        let changes = grouped(self.changes.iter().map(|change| (change.case, change)));
        let (changed, steady): (Vec<_>, _) =
            (0..self.trend.cases.len()).partition(|case| changes.contains_key(case));
        let parts = [
            (
                "Cases that changed",
                changed,
                "A ring marks a lasting change: orange if slower, and green if faster.",
            ),
            (
                "Cases with no lasting change",
                steady,
                "The light line joins the nights, and the dark one is their level.",
            ),
        ];
        for (heading, cases, legend) in parts.into_iter().filter(|(_, cases, _)| !cases.is_empty()) {
            document.section(heading, [legend]);
            for case in cases {
                if let Some(chart) = self.chart(case, changes.get(&case).map_or(&[], Vec::as_slice)) {
                    document.chart(chart);
                }
            }
        }
    }

    fn chart(&self, index: usize, changes: &[&Change]) -> Option<Chart> {
        let (history, case) = (&self.trend.history, &self.trend.cases[index]);
        let nights: Vec<_> = case.nights.iter().map(|night| (history.started(night), night.value)).collect();
        let summary =
            |change: &&Change| format!("{} from {}", change.percent(), when(history, change.started));
        let latest = changes.last().map(|change| format!(": {}", summary(change))).unwrap_or_default();
        let mut chart =
            history::chart(history, self.cases.name(index) + &latest, unit(self.trend.rules), &nights, &[])?;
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
        notes.extend(history::night_rule(history));
        let mut add = |what: String, names: String| {
            notes.extend((!names.is_empty()).then(|| format!("{what}: {names}")))
        };
        add("cases were joined ignoring".to_owned(), text::some_of(&rules.ignored));
        add(
            format!("too short to show a change, which takes {} nights", 2 * LASTING_NIGHTS),
            self.cases.list(self.too_short()),
        );
        let ends_in_spike =
            |&index: &usize| cases[index].levels.spikes.last() == Some(&(cases[index].nights.len() - 1));
        add(
            format!("the last night is far from the level, but a change must last {LASTING_NIGHTS} nights"),
            self.cases.list((0..cases.len()).filter(ends_in_spike)),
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
