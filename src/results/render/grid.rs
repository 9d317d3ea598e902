//! Rows and columns as aligned text, Markdown or CSV. Every cell is treated as users' text.

use serde::Serialize;

use crate::io::text;
use crate::io::text::DASH;

/// What becomes of a column when a table is too wide.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It identifies the row, so each part of a divided table repeats it.
    Key,
    /// It is always shown.
    Figure,
    /// It may be left out. The lowest number goes first.
    Extra(u8),
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Column {
    pub heading: String,
    pub numeric: bool,
    pub cells: Vec<String>,
    /// The cells that HTML highlights. It may be shorter than `cells`.
    marked: Vec<bool>,
    #[serde(skip)]
    pub role: Role,
}

/// Built a column at a time, so that a heading sits beside the code that fills it. An empty cell
/// is a missing value: a dash for people, and nothing in CSV.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Grid {
    pub(super) columns: Vec<Column>,
}

fn harmless(cells: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    cells.into_iter().map(|cell| text::plain(&cell.to_string())).collect()
}

impl Grid {
    /// Adds a left-aligned column.
    pub fn words(&mut self, heading: &str, cells: impl IntoIterator<Item = impl ToString>) -> &mut Self {
        let (heading, cells, role) = (text::plain(heading), harmless(cells), Role::Figure);
        self.columns.push(Column { heading, numeric: false, cells, marked: Vec::new(), role });
        self
    }

    /// Adds a right-aligned column, whose negative numbers stay numbers in CSV.
    pub fn numbers(&mut self, heading: &str, cells: impl IntoIterator<Item = impl ToString>) -> &mut Self {
        self.words(heading, cells).change_last(|column| column.numeric = true)
    }

    /// Adds a column of times, which are given in microseconds. Each cell has its own unit.
    pub fn times(&mut self, heading: &str, times: impl IntoIterator<Item = Option<f64>>) -> &mut Self {
        self.numbers(heading, times.into_iter().map(|us| text::optional(us.map(text::time))))
    }

    /// Sets the role of the last column.
    pub fn role(&mut self, role: Role) -> &mut Self {
        self.change_last(|column| column.role = role)
    }

    /// Highlights cells of the last column.
    pub fn mark(&mut self, marked: impl IntoIterator<Item = bool>) -> &mut Self {
        self.change_last(|column| column.marked = marked.into_iter().collect())
    }

    fn change_last(&mut self, change: impl FnOnce(&mut Column)) -> &mut Self {
        self.columns.last_mut().map(change);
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
        assert_eq!(grid.text(None), "label  us\n基準    1\nnew     2\n");
    }

    #[test]
    fn one_grid_gives_three_formats() {
        let mut grid = Grid::default();
        grid.words("name", ["=A1,x", "a|b"]).numbers("change", ["-1.5", ""]);
        assert_eq!(grid.text(None), "name   change\n=A1,x    -1.5\na|b         -\n");
        assert_eq!(
            grid.markdown(),
            "| name | change |\n| :-- | --: |\n| \\=A1,x | \\-1.5 |\n| a\\|b | - |\n"
        );
        assert_eq!(grid.csv(), "name,change\n\"'=A1,x\",-1.5\na|b,\n");
    }
}
