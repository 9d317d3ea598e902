//! Reports and verdicts as text, in every format. Nothing here prints or opens a file.

pub mod cases;
mod compare;
mod csv;
mod dashboards;
pub mod diagnosis;
pub mod document;
mod facets;
mod fb5;
pub mod grid;
pub mod history;
pub mod html;
pub mod junit;
mod layout;
mod live;
pub mod replay;
pub mod report;
pub mod settings;
mod soak;
mod warnings;

use document::{Document, Page};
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

impl From<Format> for Style {
    fn from(format: Format) -> Self {
        Self { format, details: false }
    }
}

impl Style {
    /// The page as Markdown if that was asked for, and else as text.
    pub fn text(self, page: Page) -> String {
        let document = page.into_document(self.details);
        if self.format == Format::Markdown { document.markdown() } else { document.text() }
    }
}

/// One launch, as `run` prints it.
pub fn report(report: &Report, style: impl Into<Style>) -> String {
    reports(&[Input { path: "this launch".to_owned(), reports: std::slice::from_ref(report) }], style)
}

/// Launches one after another, as `show` prints them.
pub fn reports(inputs: &[Input], style: impl Into<Style>) -> String {
    let style = style.into();
    let all: Vec<&Report> = inputs.iter().flat_map(|input| input.reports).collect();
    let page = || if let [only] = all[..] { report::page(only) } else { several_launches(inputs) };
    match style.format {
        Format::Table | Format::Markdown => style.text(page()),
        Format::Json if all.len() == 1 => json(all[0]),
        Format::Json => json(&all),
        Format::Prometheus => dashboards::prometheus(&all),
        Format::BenchmarkAction => dashboards::benchmark_action(&all),
        Format::Csv if all.iter().all(|each| each.diagnosis.is_some()) => diagnosis::pairs(&all).csv(),
        Format::Csv => csv::results(all).csv(),
        Format::Html => {
            let comparison = Comparison::new(inputs, &[]);
            let mut page = page();
            if all.len() > 1 {
                // The charts pool launches, which needs the explanations that a comparison gives.
                page = Page { table: page.table, ..compare::page(&comparison) };
            }
            html::render("Collective benchmark report", &page, &comparison)
        }
    }
}

fn several_launches(inputs: &[Input]) -> Page {
    let mut tables = Document::default();
    for Input { path, reports } in inputs {
        for (index, report) in reports.iter().enumerate() {
            let place = format!(", launch {} of {}", index + 1, reports.len());
            tables.heading(&format!("{path}{}", if reports.len() > 1 { &place } else { "" }));
            tables.append(report::page(report).into_document(true));
        }
    }
    Page { table: tables, ..Page::default() }
}

/// Says why each variant that has no results has none.
pub fn variants_without_results(comparison: &Comparison) -> Vec<String> {
    compare::without_results(comparison).iter().map(|line| text::plain(line)).collect()
}

pub fn comparison(comparison: &Comparison, style: impl Into<Style>) -> String {
    let style = style.into();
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
