//! A comparison, for people to read.

mod data;
mod remarks;

pub use data::{json, tidy};

use super::document::{Document, Page};
use super::facets::{Case, Facets};
use super::grid::Grid;
use super::text;
use crate::model::KeyField;
use crate::results::analysis::compare::{Cell, Cliff, Comparison, Fit, Reference, Row, Sweep, Winner};

/// Beyond this many, columns side by side are unreadable, and each gets a line under its case.
const MOST_SIDE_BY_SIDE: usize = 8;
const LONGEST_RATIO_HEADING: usize = 26;

pub fn facets(comparison: &Comparison) -> Facets {
    let hidden = [&comparison.ignored[..], &[KeyField::Backend, KeyField::Device]].concat();
    Facets::of(&comparison.rows.iter().map(case).collect::<Vec<_>>(), &hidden)
}

pub fn case<'a>(row: &Row<'a>) -> Case<'a> {
    (row.example, row.world_size)
}

pub fn page(comparison: &Comparison) -> Page {
    let tables = Tables { comparison, facets: facets(comparison) };
    let mut page = Page::default();
    page.summary.lines(remarks::summary(comparison).into_iter().chain(tables.facets.shared_line()));
    if comparison.columns.len() <= MOST_SIDE_BY_SIDE {
        tables.side_by_side(&mut page.tables);
    } else {
        page.tables.grid(tables.stacked());
    }
    page.tables.lines(remarks::legend(comparison));
    tables.sweeps(&mut page.tables);
    remarks::add(comparison, &tables.facets, &mut page.remarks);
    page
}

struct Tables<'a> {
    comparison: &'a Comparison<'a>,
    facets: Facets,
}

type Text = fn(&Cell) -> String;

const LATENCY: Text = |cell| text::optional_figure(cell.latency_us);
const TAIL: Text = |cell| text::optional_figure(cell.figure(|result| result.latency_us.p99));
const BUSBW: Text = |cell| text::optional_figure(cell.busbw_gb_per_s);
const PERCENT: Text = |cell| text::optional(cell.percent.map(|percent| text::figure(percent) + "%"));
const MATMUL: Text = |cell| text::optional_figure(cell.figure(|result| result.compute.as_ref()?.gflop_per_s));
const OVERLAP: Text = |cell| text::optional_figure(cell.overlap_percent());
const RATIO: Text = |cell| {
    let Some(ratio) = cell.ratio else { return String::new() };
    let interval =
        ratio.interval.map(|[low, high]| format!(" ({}..{})", text::figure(low), text::figure(high)));
    text::figure(ratio.value) + &interval.unwrap_or_default()
};

impl Tables<'_> {
    fn name(&self, column: usize) -> &str {
        &self.comparison.columns[column].name
    }

    fn grid_of<'r>(&self, rows: impl Iterator<Item = &'r Row<'r>>) -> Grid {
        let mut grid = Grid::default();
        self.facets.add_columns(&mut grid, &rows.map(case).collect::<Vec<_>>());
        grid
    }

    fn latency_heading(&self) -> String {
        let statistics =
            text::distinct(self.comparison.rows.iter().map(|row| self.comparison.statistic(row)));
        format!("{} us", statistics.join(" or "))
    }

    /// File names as columns would make the full heading wider than the rest of the table.
    fn ratio_heading(&self, column: usize) -> String {
        let full = format!("{} / {}", self.name(column), self.name(0));
        if full.len() <= LONGEST_RATIO_HEADING { full } else { format!("column {} / 1", column + 1) }
    }

    fn percent_heading(&self) -> String {
        match &self.comparison.reference {
            Some(Reference::Column(name)) => format!("Speed as a share of {name}"),
            Some(Reference::LinkGbPerS(rate)) => format!("Bus bandwidth as a share of {rate} GB/s"),
            None => String::new(),
        }
    }

    fn winner(&self, row: &Row) -> String {
        match row.winner {
            Winner::Uncontested => String::new(),
            Winner::Tie => "tie".to_owned(),
            Winner::Column { column, proven } => {
                format!("{}{}", self.name(column), if proven { "" } else { " *" })
            }
        }
    }

    fn side_by_side(&self, document: &mut Document) {
        let Comparison { rows, columns, .. } = self.comparison;
        let down = |column: usize, text: Text| {
            rows.iter().map(move |row| text::optional(row.cells.get(&column).map(text)))
        };
        let across = |text: Text| {
            let mut grid = self.grid_of(rows.iter());
            for column in 0..columns.len() {
                grid.numbers(self.name(column), down(column, text));
            }
            grid
        };
        let mut latency = across(LATENCY);
        for column in 1..columns.len() {
            latency.numbers(&self.ratio_heading(column), down(column, RATIO));
        }
        if columns.len() > 1 {
            latency.words("winner", rows.iter().map(|row| self.winner(row)));
        }
        document.heading(&format!("Latency, {}", self.latency_heading()));
        document.grid(latency);
        let percent_heading = self.percent_heading();
        let others = [
            ("Tail latency, p99 us", TAIL),
            ("Bus bandwidth, GB/s", BUSBW),
            (&percent_heading, PERCENT),
            ("Matmul, GFLOP/s per rank", MATMUL),
            ("Overlap, %", OVERLAP),
        ];
        for (heading, text) in others {
            if rows.iter().flat_map(|row| row.cells.values()).any(|cell| !text(cell).is_empty()) {
                document.heading(heading);
                document.grid(across(text));
            }
        }
    }

    fn stacked(&self) -> Grid {
        let cells = cells(self.comparison);
        let mut grid = self.grid_of(cells.iter().map(|(row, ..)| *row));
        grid.words("column", cells.iter().map(|(_, column, _)| self.name(*column)));
        let figures = [
            (self.latency_heading(), LATENCY),
            ("p99 us".to_owned(), TAIL),
            ("busbw GB/s".to_owned(), BUSBW),
            ("GFLOP/s".to_owned(), MATMUL),
            ("overlap %".to_owned(), OVERLAP),
            (self.percent_heading(), PERCENT),
            (format!("over {}", self.name(0)), RATIO),
        ];
        for (heading, text) in figures {
            grid.numbers(&heading, cells.iter().map(|(.., cell)| text(cell)));
        }
        grid.words("winner", cells.iter().map(|(row, ..)| self.winner(row)));
        grid.drop_empty_columns();
        grid
    }

    fn sweeps(&self, document: &mut Document) {
        let comparison = self.comparison;
        let sweep_name = |sweep: &Sweep| self.facets.sweep_name(case(&comparison.rows[sweep.rows.start]));
        let mut changes = Vec::new();
        let mut fits: Vec<(String, &str, &Fit)> = Vec::new();
        for sweep in &comparison.sweeps {
            changes.extend(sweep.crossovers.iter().map(|change| {
                let [smaller, larger] = change.between_bytes.map(text::bytes);
                let (from, to) = (self.name(change.from), self.name(change.to));
                format!("{}: {from} at {smaller}, {to} at {larger}", sweep_name(sweep))
            }));
            fits.extend(sweep.fits.iter().map(|(column, fit)| (sweep_name(sweep), self.name(*column), fit)));
        }
        document.section("The winner changes", changes);
        if fits.is_empty() {
            return;
        }
        let figures = |figure: fn(&Fit) -> Option<f64>| {
            fits.iter().map(move |(.., fit)| text::optional_figure(figure(fit)))
        };
        let mut grid = Grid::default();
        grid.words("sweep", fits.iter().map(|(sweep, ..)| sweep))
            .words("column", fits.iter().map(|(_, column, _)| column))
            .numbers("sizes", fits.iter().map(|(.., fit)| fit.sizes))
            .numbers("latency us", figures(|fit| fit.latency_us))
            .numbers("algbw GB/s", figures(|fit| fit.algbw_gb_per_s))
            .numbers("worst miss", fits.iter().map(|(.., fit)| format!("{:.0}%", fit.worst_error_percent)));
        document.heading("Fit of time = latency + bytes / bandwidth");
        document.grid(grid);
        let cliffs = fits.iter().flat_map(|(sweep, column, fit)| {
            fit.cliffs.iter().map(move |cliff| format!("{sweep} on {column}: {}", describe_cliff(cliff)))
        });
        document.section("Cliffs", cliffs);
    }
}

pub fn describe_cliff(cliff: &Cliff) -> String {
    let [smaller, larger] = cliff.between_bytes.map(text::bytes);
    let [before, after] = cliff.latency_us;
    let verb = if after > before { "jumps" } else { "falls" };
    format!(
        "time {verb} from {} us at {smaller} to {} us at {larger}",
        text::figure(before),
        text::figure(after)
    )
}

/// Every cell, with its row and column.
fn cells<'a>(comparison: &'a Comparison) -> Vec<(&'a Row<'a>, usize, &'a Cell<'a>)> {
    let of_row = |row: &'a Row| row.cells.iter().map(move |(&column, cell)| (row, column, cell));
    comparison.rows.iter().flat_map(of_row).collect()
}
