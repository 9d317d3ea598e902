//! Reports and verdicts as text, in every format. Nothing here prints or opens a file.

pub mod cases;
mod compare;
mod csv;
mod dashboards;
pub mod diagnosis;
pub mod document;
mod facets;
pub mod faults;
mod fb5;
pub mod findings;
pub mod grid;
pub mod history;
pub mod html;
pub mod junit;
mod layout;
mod live;
mod method;
pub mod path;
pub mod replay;
pub mod report;
pub mod settings;
mod soak;
mod warnings;

use document::Page;
pub use fb5::fb5;
pub use live::LiveTable;

use crate::io::text;
use crate::model::{Report, named_enum};
use crate::results::analysis::compare::{Comparison, Input};

named_enum! {
    Format as "format" {
        Table = "table",
        Json = "json",
        Csv = "csv",
        Markdown = "markdown",
        Html = "html",
        Prometheus = "prometheus",
        BenchmarkAction = "benchmark-action",
    }
}

impl Format {
    /// Whether it holds the figures of launches for a dashboard, and so has no place for a conclusion.
    pub fn is_for_dashboards(self) -> bool {
        matches!(self, Self::Prometheus | Self::BenchmarkAction)
    }

    /// Parses the `--format` of a command that prints conclusions.
    pub fn parse_general(text: &str) -> Result<Self, String> {
        let choices = "choose from table, json, csv, markdown, html";
        match text.parse::<Self>() {
            Ok(format) if format.is_for_dashboards() => {
                Err(format!("{format} is for run, replay and show; {choices}"))
            }
            parsed => parsed.map_err(|_| format!("unknown format {text:?}; {choices}")),
        }
    }
}

/// How a command prints its answer. A command takes both flags with `#[command(flatten)]`.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Style {
    /// table, json, csv, markdown or html
    #[arg(long, default_value = "table", value_parser = Format::parse_general)]
    pub format: Format,
    /// Print every table and remark, and not only the answer
    #[arg(long)]
    pub details: bool,
}

impl Style {
    /// Has `--format` take the formats for dashboards too. It is for `#[command(mut_arg("format", ...))]`.
    pub fn with_dashboards(format: clap::Arg) -> clap::Arg {
        let formats = "table, json, csv, markdown, html, prometheus or benchmark-action";
        format.value_parser(str::parse::<Format>).help(formats)
    }

    /// The page as Markdown if that was asked for, and else as text.
    pub fn text(self, page: Page) -> String {
        let document = page.into_document(self.details);
        if self.format == Format::Markdown { document.markdown() } else { document.text() }
    }
}

/// One launch, as `run` prints it.
pub fn report(report: &Report, style: Style) -> String {
    reports(&[Input { path: "this launch".to_owned(), reports: std::slice::from_ref(report) }], style)
}

/// Launches one after another, as `show` prints them.
pub fn reports(inputs: &[Input], style: Style) -> String {
    let all: Vec<&Report> = inputs.iter().flat_map(|input| input.reports).collect();
    match style.format {
        Format::Table | Format::Markdown => style.text(launches(inputs, &all)),
        Format::Json if all.len() == 1 => json(all[0]),
        Format::Json => json(&all),
        Format::Prometheus => dashboards::prometheus(&all),
        Format::BenchmarkAction => dashboards::benchmark_action(&all),
        Format::Csv if all.iter().all(|each| each.diagnosis.is_some()) => diagnosis::pairs(&all).csv(),
        Format::Csv => csv::results(all).csv(),
        Format::Html => html::render(
            "Collective benchmark report",
            &launches(inputs, &all),
            &Comparison::new(inputs, &[]),
        ),
    }
}

/// Launches that would not fit on a screen one after another are summed up, and are themselves the details.
fn launches(inputs: &[Input], all: &[&Report]) -> Page {
    const MOST_LINES: usize = 40;
    const LINES_AROUND_A_TABLE: usize = 8;
    if let [only] = all {
        return report::page(only);
    }
    let lines: usize = all.iter().map(|report| report.results.len() + LINES_AROUND_A_TABLE).sum();
    let is_short = lines <= MOST_LINES || all.iter().any(|report| report.diagnosis.is_some());
    let launches = faults::Launches::new(all);
    let mut page = Page::default();
    match is_short {
        true => page.faults.lines(launches.faults(None)),
        false => page = Page { details: page.details, ..compare::page(&Comparison::new(inputs, &[])) },
    }
    for report in all {
        let mut own = report::page(report);
        let details = std::mem::take(&mut own.details);
        let document = if is_short { &mut page.table } else { &mut page.details };
        document.heading(&launches.name(report));
        document.append(own.into_document(true));
        if is_short {
            page.details.heading(&launches.name(report));
        }
        page.details.append(details);
    }
    page
}

/// Says why each variant that has no results has none.
pub fn variants_without_results(comparison: &Comparison) -> Vec<String> {
    compare::without_results(comparison).iter().map(|line| text::plain(line)).collect()
}

/// The faults that a format has no place for, which are for standard error.
pub fn unsaid_faults(inputs: &[Input], format: Format) -> Vec<String> {
    let all = Vec::from_iter(inputs.iter().flat_map(|input| input.reports));
    let faults = faults::Launches::new(&all).faults(None).into_iter().map(|line| text::plain(&line));
    faults.filter(|_| format == Format::Csv || format.is_for_dashboards()).collect()
}

pub fn comparison(comparison: &Comparison, style: Style) -> String {
    match style.format {
        Format::Table | Format::Markdown | Format::Prometheus | Format::BenchmarkAction => {
            style.text(compare::page(comparison))
        }
        Format::Json => json(&compare::json(comparison)),
        Format::Csv => compare::tidy(comparison).csv(),
        Format::Html => {
            html::render("Collective benchmark comparison", &compare::page(comparison), comparison)
        }
    }
}

/// Indented JSON with a final newline.
pub fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).expect("plain data with string keys always serialises") + "\n"
}
