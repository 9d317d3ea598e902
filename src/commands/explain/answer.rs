//! The parts of an answer together, in every format.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde_json::{Map, json};

use super::part::Part;
use crate::io::text::{self, few};
use crate::model::{Finding, FindingKind, Severity, exit};
use crate::results::render::diagnosis::heat::PairMap;
use crate::results::render::document::Page;
use crate::results::render::grid::Grid;
use crate::results::render::{self, Format, Style, findings, html};

pub struct Answer {
    /// Files are named without it.
    folder: PathBuf,
    parts: Vec<(&'static str, Part)>,
    pub findings: Vec<Finding>,
    pub pair_maps: Vec<PairMap>,
}

/// The path from `folder` on.
pub fn name(file: &str, folder: &Path) -> String {
    Path::new(file).strip_prefix(folder).map_or(file.to_owned(), |name| name.display().to_string())
}

/// Its message, and then the first of its files that the message does not name.
pub fn with_files(finding: &Finding, folder: &Path) -> Finding {
    let names = Vec::from_iter(finding.files.iter().map(|file| text::short_path(&name(file, folder))));
    let message = match names.iter().all(|name| finding.message.contains(name)) {
        true => finding.message.clone(),
        false => format!("{} [{}]", finding.message.trim_end_matches('.'), few(names)),
    };
    Finding { message, ..finding.clone() }
}

impl Answer {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, parts: Vec::new(), findings: Vec::new(), pair_maps: Vec::new() }
    }

    pub fn add(&mut self, name: &'static str, mut part: Part) {
        self.findings.append(&mut part.findings);
        self.parts.push((name, part));
    }

    pub fn has_parts(&self) -> bool {
        !self.parts.is_empty()
    }

    fn worst(&self) -> Severity {
        self.findings.iter().map(|finding| finding.severity).min().unwrap_or(Severity::Note)
    }

    pub fn exit_code(&self) -> u8 {
        match self.worst() {
            _ if self.findings.iter().any(|finding| finding.kind == FindingKind::WrongData) => {
                exit::WRONG_DATA
            }
            Severity::Fault => exit::CHECK_FAILED,
            Severity::Warning | Severity::Note => exit::DONE,
        }
    }

    fn verdict(&self) -> String {
        let word = match self.worst() {
            Severity::Fault => "FAIL",
            Severity::Warning => "WARNING",
            Severity::Note => "OK",
        };
        let mut verdicts = self.parts.iter().map(|(_, part)| part.verdict.trim_end_matches('.'));
        let is_unread = |each: &Finding| each.order() == (Severity::Warning, FindingKind::NotChecked);
        let rest = if self.findings.iter().any(is_unread) { "; not all could be checked" } else { "" };
        format!("{word}: {}{rest}.", verdicts.join("; "))
    }

    pub fn render(mut self, style: Style) -> String {
        match style.format {
            Format::Json => {
                let next = self.findings.iter().filter_map(|finding| finding.next.as_ref());
                let next = text::distinct(self.parts.iter().flat_map(|(_, part)| &part.next).chain(next));
                let top = [
                    ("verdict", json!(self.verdict())),
                    ("findings", json!(self.findings)),
                    ("next", json!(next)),
                ];
                let parts = self.parts.into_iter().map(|(name, part)| (name, part.json));
                render::json(&Map::from_iter(
                    top.into_iter().chain(parts).map(|(key, value)| (key.to_owned(), value)),
                ))
            }
            Format::Csv => self.grid().csv(),
            Format::Html => {
                let pair_maps = std::mem::take(&mut self.pair_maps);
                html::with_pair_maps("What the files say", &self.page(style.format), pair_maps)
            }
            _ => style.text(self.page(style.format)),
        }
    }

    fn grid(&self) -> Grid {
        let (mut grid, all) = (Grid::default(), || self.findings.iter());
        grid.words("kind", all().map(|each| each.kind))
            .words("severity", all().map(|each| each.severity))
            .words("message", all().map(|each| &each.message))
            .words("next", all().map(|each| text::optional(each.next.as_ref())))
            .words("hosts", all().map(|each| each.hosts.join(" ")))
            .words("ranks", all().map(|each| each.ranks.iter().join(" ")))
            .words("files", all().map(|each| each.files.join("; ")))
            .words("groups", all().map(|each| each.groups.iter().map(|hosts| hosts.join(" ")).join("; ")));
        grid
    }

    fn page(self, format: Format) -> Page {
        let mut page = Page::default();
        let is_alarming = self.findings.iter().any(findings::is_alarming);
        (if is_alarming { &mut page.faults } else { &mut page.verdict }).lines([self.verdict()]);
        // HTML sets the first line of each box as its heading.
        if is_alarming && format == Format::Html {
            page.verdict.heading("Besides");
        }
        page.next.lines(self.parts.iter().flat_map(|(_, part)| &part.next));
        let named = Vec::from_iter(self.findings.iter().map(|finding| with_files(finding, &self.folder)));
        findings::add(&mut page, &named);
        for (_, part) in self.parts {
            page.table.append(part.table);
            page.details.append(part.details);
        }
        for finding in &self.findings {
            let names = Vec::from_iter(finding.files.iter().map(|file| name(file, &self.folder)));
            if few(names.iter().map(|name| text::short_path(name))) != names.join(", ") {
                let heading =
                    format!("{}: {}", findings::label(finding.kind), text::abridged(&finding.message, 60));
                page.details.section(&format!("The files of \"{heading}\""), names);
            }
        }
        page
    }
}
