//! Headings, sentences and grids, laid out for a terminal or as Markdown.

use serde::Serialize;

use super::grid::Grid;
use super::html::chart::Chart;
use crate::io::{console, text};

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", content = "content", rename_all = "snake_case")]
enum Block {
    Heading(String),
    Lines(Vec<String>),
    Grid(Grid),
    /// Only HTML shows these.
    Charts(Vec<Chart>),
}

/// Everything added is treated as users' text.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Document {
    blocks: Vec<Block>,
}

/// What a command says, in the order in which a reader needs it.
#[derive(Clone, Default, Serialize)]
pub struct Page {
    /// Wrong data, failed runs and whatever else must be read before any figure. One line each.
    pub faults: Document,
    pub verdict: Document,
    /// What to do next.
    pub next: Document,
    /// The one table. HTML shows the charts that are added here.
    pub table: Document,
    /// Text and Markdown print these only under `--details`, and HTML folds them.
    pub details: Document,
}

impl Page {
    /// Without the details, it ends by saying that there are some.
    pub fn into_document(self, with_details: bool) -> Document {
        let mut document = Document::default();
        [self.faults, self.verdict, self.next, self.table].into_iter().for_each(|part| document.append(part));
        if with_details {
            document.append(self.details);
        } else if self.details.without_charts().next().is_some() {
            document.lines(["More: --details"]);
        }
        document
    }
}

impl Document {
    pub fn append(&mut self, other: Self) {
        self.blocks.extend(other.blocks);
    }

    pub fn heading(&mut self, heading: &str) {
        self.blocks.push(Block::Heading(text::plain(heading)));
    }

    /// Adds one line per item: a list in Markdown. Adds nothing if there are none.
    pub fn lines(&mut self, lines: impl IntoIterator<Item = impl AsRef<str>>) {
        let lines: Vec<_> = lines.into_iter().map(|line| text::plain(line.as_ref())).collect();
        if !lines.is_empty() {
            self.blocks.push(Block::Lines(lines));
        }
    }

    /// Adds lines under a heading, or nothing if there are none.
    pub fn section(&mut self, heading: &str, lines: impl IntoIterator<Item = impl AsRef<str>>) {
        let mut lines = lines.into_iter().peekable();
        if lines.peek().is_some() {
            self.heading(heading);
            self.lines(lines);
        }
    }

    pub fn grid(&mut self, grid: Grid) {
        self.blocks.push(Block::Grid(grid));
    }

    /// Charts that follow each other lie side by side.
    pub fn chart(&mut self, chart: Chart) {
        match self.blocks.last_mut() {
            Some(Block::Charts(charts)) => charts.push(chart),
            _ => self.blocks.push(Block::Charts(vec![chart])),
        }
    }

    pub fn has_charts(&self) -> bool {
        self.blocks.iter().any(|block| matches!(block, Block::Charts(_)))
    }

    fn without_charts(&self) -> impl Iterator<Item = &Block> {
        self.blocks.iter().filter(|block| !matches!(block, Block::Charts(_)))
    }

    /// Text that fits the standard output.
    pub fn text(&self) -> String {
        self.text_within(console::width())
    }

    pub fn text_within(&self, width: Option<usize>) -> String {
        let mut output = String::new();
        let mut under_heading = false;
        for block in self.without_charts() {
            if !output.is_empty() && !under_heading {
                output.push('\n');
            }
            let indent = if under_heading { "  " } else { "" };
            match block {
                Block::Heading(heading) => output += &text::wrapped(heading, "", width),
                Block::Lines(lines) => {
                    output.extend(lines.iter().map(|line| text::wrapped(line, indent, width)))
                }
                Block::Grid(grid) => output += &grid.text(width),
                Block::Charts(_) => {}
            }
            under_heading = matches!(block, Block::Heading(_));
        }
        output
    }

    pub fn markdown(&self) -> String {
        let blocks = self.without_charts().map(|block| match block {
            Block::Heading(heading) => format!("### {}\n", text::markdown(heading)),
            Block::Lines(lines) => lines.iter().map(|line| format!("- {}\n", text::markdown(line))).collect(),
            Block::Grid(grid) => grid.markdown(),
            Block::Charts(_) => String::new(),
        });
        blocks.collect::<Vec<String>>().join("\n")
    }
}
