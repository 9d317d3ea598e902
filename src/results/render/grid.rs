//! Rows and columns as aligned text, Markdown or CSV. Every cell is treated as users' text.

use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use super::text::{self, DASH};

#[derive(Clone, Debug, Serialize)]
struct Column {
    heading: String,
    numeric: bool,
    cells: Vec<String>,
}

/// Built a column at a time, so that a heading sits beside the code that fills it. An empty cell
/// is a missing value: a dash for people, and nothing in CSV.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Grid {
    columns: Vec<Column>,
}

impl Grid {
    /// Adds a left-aligned column.
    pub fn words(&mut self, heading: &str, cells: impl IntoIterator<Item = impl ToString>) -> &mut Self {
        self.column(heading, false, cells)
    }

    /// Adds a right-aligned column, whose negative numbers stay numbers in CSV.
    pub fn numbers(&mut self, heading: &str, cells: impl IntoIterator<Item = impl ToString>) -> &mut Self {
        self.column(heading, true, cells)
    }

    fn column(
        &mut self,
        heading: &str,
        numeric: bool,
        cells: impl IntoIterator<Item = impl ToString>,
    ) -> &mut Self {
        let cells = cells.into_iter().map(|cell| text::plain(&cell.to_string())).collect();
        self.columns.push(Column { heading: text::plain(heading), numeric, cells });
        self
    }

    /// Removes the columns that hold no value.
    pub fn drop_empty_columns(&mut self) {
        self.columns.retain(|column| column.cells.iter().any(|cell| !cell.is_empty()));
    }

    pub fn row_count(&self) -> usize {
        self.columns.iter().map(|column| column.cells.len()).max().unwrap_or(0)
    }

    /// The headings and then each row, with every entry passed through `write`.
    fn lines(&self, write: impl Fn(&Column, &str) -> String) -> Vec<Vec<String>> {
        let headings = self.columns.iter().map(|column| write(column, &column.heading)).collect();
        let cell = |column: &Column, row| write(column, column.cells.get(row).map_or("", String::as_str));
        let rows = (0..self.row_count()).map(|row| self.columns.iter().map(|each| cell(each, row)).collect());
        std::iter::once(headings).chain(rows).collect()
    }

    pub fn text(&self) -> String {
        let lines = self.lines(|_, cell| if cell.is_empty() { DASH } else { cell }.to_owned());
        let width = |index: usize| lines.iter().map(|line| line[index].width()).max().unwrap_or(0);
        let widths: Vec<_> = (0..self.columns.len()).map(width).collect();
        let aligned = |line: &Vec<String>| {
            let cells = line.iter().zip(&self.columns).zip(&widths).map(|((cell, column), width)| {
                let padding = " ".repeat(width - cell.width());
                if column.numeric { padding + cell } else { format!("{cell}{padding}") }
            });
            format!("{}\n", cells.collect::<Vec<_>>().join("  ").trim_end())
        };
        lines.iter().map(aligned).collect()
    }

    pub fn markdown(&self) -> String {
        let mut lines =
            self.lines(|_, cell| if cell.is_empty() { DASH.into() } else { text::markdown(cell) });
        let rules = self.columns.iter().map(|column| if column.numeric { "--:" } else { ":--" }.to_owned());
        lines.insert(1, rules.collect());
        lines.iter().map(|line| format!("| {} |\n", line.join(" | "))).collect()
    }

    pub fn csv(&self) -> String {
        let is_number = |cell: &str| cell.trim_end_matches('%').parse().is_ok_and(f64::is_finite);
        let lines = self.lines(|column, cell| match column.numeric && is_number(cell) {
            true => cell.to_owned(),
            false => text::spreadsheet(cell),
        });
        let mut writer = csv::Writer::from_writer(Vec::new());
        for line in lines {
            writer.write_record(line).expect("the lines are equally long and go to memory");
        }
        String::from_utf8_lossy(&writer.into_inner().expect("memory cannot fail to flush")).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_characters_stay_aligned() {
        let mut grid = Grid::default();
        grid.words("label", ["基準", "new"]).numbers("us", [1, 2]);
        assert_eq!(grid.text(), "label  us\n基準    1\nnew     2\n");
    }

    #[test]
    fn one_grid_gives_three_formats() {
        let mut grid = Grid::default();
        grid.words("name", ["=A1,x", "a|b"]).numbers("change", ["-1.5", ""]);
        assert_eq!(grid.text(), "name   change\n=A1,x    -1.5\na|b         -\n");
        assert_eq!(
            grid.markdown(),
            "| name | change |\n| :-- | --: |\n| \\=A1,x | \\-1.5 |\n| a\\|b | - |\n"
        );
        assert_eq!(grid.csv(), "name,change\n\"'=A1,x\",-1.5\na|b,\n");
    }
}
