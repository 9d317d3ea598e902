//! Headings, sentences and grids, laid out for a terminal or as Markdown.

use serde::Serialize;

use super::grid::Grid;
use super::text;

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", content = "content", rename_all = "snake_case")]
enum Block {
    Heading(String),
    Lines(Vec<String>),
    Grid(Grid),
}

/// Everything added is treated as users' text.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Document {
    blocks: Vec<Block>,
}

/// A document in three parts, because HTML puts the remarks and its charts before the long tables.
#[derive(Default, Serialize)]
pub struct Page {
    pub summary: Document,
    pub tables: Document,
    pub remarks: Document,
}

impl Page {
    pub fn into_document(self) -> Document {
        let Self { mut summary, tables, remarks } = self;
        summary.append(tables);
        summary.append(remarks);
        summary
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

    pub fn text(&self) -> String {
        let mut output = String::new();
        let mut under_heading = false;
        for block in &self.blocks {
            if !output.is_empty() && !under_heading {
                output.push('\n');
            }
            let indent = if under_heading { "  " } else { "" };
            match block {
                Block::Heading(heading) => output += &format!("{heading}\n"),
                Block::Lines(lines) => output.extend(lines.iter().map(|line| format!("{indent}{line}\n"))),
                Block::Grid(grid) => output += &grid.text(),
            }
            under_heading = matches!(block, Block::Heading(_));
        }
        output
    }

    pub fn markdown(&self) -> String {
        let blocks = self.blocks.iter().map(|block| match block {
            Block::Heading(heading) => format!("### {}\n", text::markdown(heading)),
            Block::Lines(lines) => lines.iter().map(|line| format!("- {}\n", text::markdown(line))).collect(),
            Block::Grid(grid) => grid.markdown(),
        });
        blocks.collect::<Vec<String>>().join("\n")
    }
}
