//! Which columns of a grid fit a terminal, and how wide each is.

use unicode_width::UnicodeWidthStr;

use super::grid::{Column, Grid, Role};
use crate::io::text;
use crate::io::text::DASH;

const GAP: &str = "  ";
/// A key that is the same in every row outlasts the lesser figures.
const TURN_OF_REPEATED_KEYS: u8 = 5;

#[derive(Clone, Debug)]
pub struct ColumnFit {
    slots: Vec<Slot>,
}

#[derive(Clone, Debug)]
struct Slot {
    /// The column's place in the grid.
    column: usize,
    heading: String,
    width: usize,
    numeric: bool,
    is_key: bool,
}

/// The value that a column has in every row, if it has one.
fn constant(column: &Column) -> Option<&String> {
    column.cells.first().filter(|first| column.cells.iter().all(|cell| cell == *first))
}

/// When a column is left out of a table that is too wide. Words that can be said once go first.
fn turn(column: &Column) -> Option<u8> {
    let is_repeated = !column.numeric && constant(column).is_some();
    match column.role {
        Role::Extra(_) if is_repeated => Some(0),
        Role::Key if is_repeated => Some(TURN_OF_REPEATED_KEYS),
        Role::Extra(turn) => Some(turn),
        Role::Key | Role::Figure => None,
    }
}

impl ColumnFit {
    /// Leaves out as few columns as will bring the grid within `width`.
    pub fn new(grid: &Grid, width: Option<usize>) -> Self {
        let has_keys = grid.columns.iter().any(|column| column.role == Role::Key);
        let slot = |(index, column): (usize, &Column)| Slot {
            column: index,
            heading: column.heading.clone(),
            width: column.cells.iter().chain([&column.heading]).map(|cell| cell.width()).fold(1, usize::max),
            numeric: column.numeric,
            is_key: if has_keys { column.role == Role::Key } else { index == 0 },
        };
        let mut layout = Self { slots: grid.columns.iter().enumerate().map(slot).collect() };
        while width.is_some_and(|width| layout.width() > width) {
            let turns = layout.slots.iter().enumerate().rev();
            let turns = turns.filter_map(|(place, slot)| Some((place, turn(&grid.columns[slot.column])?)));
            let Some((place, _)) = turns.min_by_key(|&(_, turn)| turn) else { break };
            layout.slots.remove(place);
        }
        layout
    }

    /// This also leaves out the columns that hold no value in `grid`.
    pub fn without_empty_columns(grid: &Grid, width: Option<usize>) -> Self {
        let is_filled = |&column: &usize| grid.columns[column].cells.iter().any(|cell| !cell.is_empty());
        let places: Vec<_> = (0..grid.columns.len()).filter(is_filled).collect();
        let filled = Grid { columns: places.iter().map(|&place| grid.columns[place].clone()).collect() };
        let mut layout = Self::new(&filled, width);
        for slot in &mut layout.slots {
            slot.column = places[slot.column];
        }
        layout
    }

    fn width(&self) -> usize {
        self.slots.iter().map(|slot| slot.width + GAP.len()).sum::<usize>().saturating_sub(GAP.len())
    }

    /// Tables of at most `width` each, where that can be done. Each starts with the key columns.
    pub fn divided(&self, width: Option<usize>) -> Vec<Self> {
        let Some(width) = width.filter(|&width| self.width() > width) else { return vec![self.clone()] };
        let (keys, others): (Vec<_>, _) = self.slots.iter().cloned().partition(|slot| slot.is_key);
        let (mut parts, mut part) = (Vec::new(), Self { slots: keys.clone() });
        for slot in others {
            if part.slots.len() > keys.len() && part.width() + GAP.len() + slot.width > width {
                parts.push(std::mem::replace(&mut part, Self { slots: keys.clone() }));
            }
            part.slots.push(slot);
        }
        parts.push(part);
        parts
    }

    fn line<'a>(&'a self, cell: impl Fn(&'a Slot) -> &'a str) -> String {
        let cells = self.slots.iter().map(|slot| {
            let cell = Some(cell(slot)).filter(|cell| !cell.is_empty()).unwrap_or(DASH);
            let padding = " ".repeat(slot.width.saturating_sub(cell.width()));
            if slot.numeric { padding + cell } else { format!("{cell}{padding}") }
        });
        format!("{}\n", Vec::from_iter(cells).join(GAP).trim_end())
    }

    pub fn heading(&self) -> String {
        self.line(|slot| &slot.heading)
    }

    /// The grid must have the columns of the one that the layout was made for.
    pub fn rows(&self, grid: &Grid) -> String {
        let row = |row| self.line(|slot| grid.columns[slot.column].cells.get(row).map_or("", String::as_str));
        (0..grid.row_count()).map(row).collect()
    }

    /// Sentences that account for every column of `grid` that has values and is not shown.
    pub fn left_out(&self, grid: &Grid) -> Vec<String> {
        let (mut constants, mut others) = (Vec::new(), Vec::new());
        for (index, column) in grid.columns.iter().enumerate() {
            match constant(column) {
                _ if self.slots.iter().any(|slot| slot.column == index) => {}
                Some(value) if value.is_empty() => {}
                Some(value) => constants.push(format!("{} {value}", column.heading)),
                None => others.push(column.heading.clone()),
            }
        }
        let notes = [("In every row", constants), ("Left out for width (see --format csv)", others)];
        let notes = notes.into_iter().filter(|(_, columns)| !columns.is_empty());
        notes.map(|(note, columns)| format!("{note}: {}", columns.join(", "))).collect()
    }
}

impl Grid {
    /// Aligned text, fitted to the width if there is one.
    pub fn text(&self, width: Option<usize>) -> String {
        let layout = ColumnFit::new(self, width);
        let parts = layout.divided(width).into_iter().map(|part| part.heading() + &part.rows(self));
        let notes = layout.left_out(self).into_iter().map(|note| text::wrapped(&note, "", width));
        Vec::from_iter(parts).join("\n") + &String::from_iter(notes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grid() -> Grid {
        let mut grid = Grid::default();
        grid.words("case", ["a", "b"]).role(Role::Key);
        grid.times("p50", [Some(2.0), Some(2500.0)]);
        grid.numbers("max", [7, 8]).role(Role::Extra(1));
        grid.numbers("bandwidth", [1, 2]);
        grid.words("validated", ["yes", "yes"]).role(Role::Extra(9));
        grid
    }

    #[test]
    fn a_narrow_table_says_what_it_left_out() {
        assert!(grid().text(None).starts_with("case      p50  max  bandwidth  validated\n"));
        let expected =
            "case      p50  max  bandwidth\na     2.00 µs    7          1\nb     2.50 ms    8          2\n";
        assert_eq!(grid().text(Some(30)), format!("{expected}In every row: validated yes\n"));
        assert!(grid().text(Some(28)).ends_with("Left out for width (see\n  --format csv): max\n"));
    }

    #[test]
    fn figures_that_do_not_fit_go_into_a_second_table() {
        let expected = "case      p50\na     2.00 µs\nb     2.50 ms\n\ncase  bandwidth\na             1\n";
        assert!(grid().text(Some(16)).starts_with(expected), "{}", grid().text(Some(16)));
    }
}
