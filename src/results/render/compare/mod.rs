//! A comparison, for people to read.

mod conclusions;
mod data;
mod remarks;
pub mod scaling;

pub use conclusions::without_results;
pub use data::{json, tidy};

use super::document::{Document, Page};
use super::facets::{Case, Facets};
use super::grid::{Grid, Role};
use crate::io::text;
use crate::model::KeyField;
use crate::results::analysis::compare::{
    self, Cell, Cliff, Comparison, Fit, Ratio, Reference, Row, Sweep, Winner,
};

/// Beyond this many, columns side by side are unreadable, and each gets a line under its case.
const MOST_SIDE_BY_SIDE: usize = 8;
/// The page opens with at most this many findings, and the others follow the tables.
const MOST_OPENING_FINDINGS: usize = 8;

pub fn facets(comparison: &Comparison) -> Facets {
    facets_without(comparison, &[])
}

fn facets_without(comparison: &Comparison, fields: &[KeyField]) -> Facets {
    let hidden = [&comparison.hidden()[..], fields, &[KeyField::Backend, KeyField::Device]].concat();
    Facets::of(&comparison.rows.iter().map(case).collect::<Vec<_>>(), &hidden)
}

pub fn case<'a>(row: &Row<'a>) -> Case<'a> {
    (row.example, row.world_size)
}

pub fn page(comparison: &Comparison) -> Page {
    let tables = Tables { comparison, facets: facets(comparison) };
    let (facets, scalings) = (&tables.facets, compare::scaling(comparison));
    let mut page = Page::default();
    page.verdict.lines(conclusions::sentences(comparison, facets, &scalings, MOST_OPENING_FINDINGS));
    page.verdict.lines(remarks::summary(comparison).into_iter().chain(facets.shared_line()));
    scaling::add_tables(&mut page.table, comparison, &scalings);
    match comparison.columns.len() {
        0 => {}
        1..=MOST_SIDE_BY_SIDE => tables.side_by_side(&mut page.table),
        _ => page.table.grid(tables.stacked()),
    }
    page.table.lines(remarks::legend(comparison));
    let findings = conclusions::findings(comparison, facets, &scalings);
    page.table.section("More findings", findings.iter().skip(MOST_OPENING_FINDINGS));
    tables.sweeps(&mut page.table);
    remarks::add(comparison, facets, &mut page.table);
    page
}

struct Tables<'a> {
    comparison: &'a Comparison<'a>,
    facets: Facets,
}

type Figure = fn(&Cell) -> Option<f64>;
type Text = fn(&Cell) -> String;

const LATENCY: Figure = |cell| cell.latency_us;
const TAIL: Figure = |cell| cell.figure(|result| result.latency_us.p99);
const BUSBW: Text = |cell| text::optional_figure(cell.busbw_gb_per_s);
const PERCENT: Text = |cell| text::optional(cell.percent.map(|percent| text::figure(percent) + "%"));
const MATMUL: Text = |cell| text::optional_figure(cell.figure(|result| result.compute.as_ref()?.gflop_per_s));
const OVERLAP: Text = |cell| text::optional_figure(cell.overlap_percent());
const RATIO: Text = |cell| text::optional(cell.ratio.map(describe_ratio));

/// As in `40× faster (38–42)`.
fn describe_ratio(ratio: Ratio) -> String {
    let (word, power) = if ratio.value < 1.0 { ("faster", -1) } else { ("slower", 1) };
    let interval = ratio.interval().map(|ends| {
        let [one, other] = ends.map(|end| end.powi(power));
        format!(" ({}–{})", text::factor(one.min(other)), text::factor(one.max(other)))
    });
    format!("{}× {word}{}", text::factor(ratio.value.powi(power)), text::optional(interval))
}

impl Tables<'_> {
    fn name(&self, column: usize) -> &str {
        &self.comparison.columns[column].heading
    }

    fn grid_of<'r>(&self, rows: impl Iterator<Item = &'r Row<'r>>) -> Grid {
        let mut grid = Grid::default();
        self.facets.add_columns(&mut grid, &rows.map(case).collect::<Vec<_>>());
        grid
    }

    fn statistic(&self) -> String {
        text::distinct(self.comparison.rows.iter().map(|row| self.comparison.statistic(row))).join(" or ")
    }

    fn percent_heading(&self) -> String {
        match &self.comparison.reference {
            Some(Reference::Column(name))
                if cells(self.comparison).iter().any(|(.., cell)| cell.over_reference.is_some()) =>
            {
                format!("Speed as a share of {name}, or of the fastest where that beats {name}")
            }
            Some(Reference::Column(name)) => format!("Speed as a share of {name}"),
            Some(Reference::LinkGbPerS(rate)) => format!("Bus bandwidth as a share of {rate} GB/s"),
            None => String::new(),
        }
    }

    fn winner(&self, row: &Row) -> String {
        let best = &row.ranking.best;
        let names = |is_best: bool| {
            let columns = row.cells.keys().filter(|column| best.contains(column) == is_best);
            text::without_repeated_setting(columns.map(|&column| self.name(column))).join(", ")
        };
        match row.ranking.winner {
            Winner::Uncontested => String::new(),
            Winner::Column { column, proven } => {
                format!("{}{}", self.name(column), if proven { "" } else { " *" })
            }
            Winner::Tie if best.len() == row.cells.len() => "tie: all".to_owned(),
            Winner::Tie if best.len() > row.cells.len() - best.len() + 1 => {
                format!("tie: all but {}", names(false))
            }
            Winner::Tie => format!("tie: {}", names(true)),
        }
    }

    fn side_by_side(&self, document: &mut Document) {
        let Comparison { rows, columns, .. } = self.comparison;
        let down = |column: usize| rows.iter().map(move |row| row.cells.get(&column));
        let add = |grid: &mut Grid, heading: &str, column: usize, text: Text| {
            grid.numbers(heading, down(column).map(|cell| text::optional(cell.map(text))));
        };
        let times = |figure: Figure, is_marked: bool| {
            let mut grid = self.grid_of(rows.iter());
            for column in 0..columns.len() {
                let times: Vec<_> = down(column).map(|cell| cell.and_then(figure)).collect();
                grid.numbers(self.name(column), times.iter().map(|us| text::optional(us.map(text::time))))
                    .mark(rows.iter().map(|row| is_marked && is_among_winners(row, column)));
            }
            grid
        };
        let across = |text: Text, first: usize| {
            let mut grid = self.grid_of(rows.iter());
            (first..columns.len()).for_each(|column| add(&mut grid, self.name(column), column, text));
            grid
        };
        let all_cells = || rows.iter().flat_map(|row| row.cells.values());
        let mut latency = times(LATENCY, true);
        if columns.len() > 1 {
            latency.words("winner", rows.iter().map(|row| self.winner(row)));
        }
        document.heading(&format!("Latency, {}", self.statistic()));
        document.grid(latency);
        let (ratio_heading, percent_heading) = (format!("Against {}", self.name(0)), self.percent_heading());
        let others = [
            (ratio_heading.as_str(), RATIO, 1),
            ("Bus bandwidth, GB/s", BUSBW, 0),
            (&percent_heading, PERCENT, 0),
            ("Matmul, GFLOP/s per rank", MATMUL, 0),
            ("Overlap, %", OVERLAP, 0),
        ];
        for (heading, text, first) in others {
            if all_cells().any(|cell| !text(cell).is_empty()) {
                document.heading(heading);
                document.grid(across(text, first));
            }
        }
        if all_cells().any(|cell| TAIL(cell).is_some()) {
            document.heading("Tail latency, p99");
            document.grid(times(TAIL, false));
        }
    }

    fn stacked(&self) -> Grid {
        let cells = cells(self.comparison);
        let texts = |text: Text| cells.iter().map(move |(.., cell)| text(cell));
        let standing = |&(row, column, _): &(&Row, usize, &Cell)| match row.ranking.winner {
            Winner::Uncontested => "",
            Winner::Column { column: winner, proven } if winner == column => {
                ["lowest *", "wins"][usize::from(proven)]
            }
            _ if !row.ranking.best.contains(&column) => {
                if row.cells.get(&column).is_some_and(|cell| cell.launches() < 2) {
                    "slower in one launch"
                } else {
                    "loses"
                }
            }
            Winner::Tie => "ties",
            Winner::Column { .. } => "",
        };
        let behind = |&(row, column, _): &(&Row, usize, &Cell)| {
            let fastest = row.ranking.best.first().filter(|&&fastest| fastest != column);
            text::optional(fastest.and_then(|&fastest| row.ratio(column, fastest)).map(describe_ratio))
        };
        let mut grid = self.grid_of(cells.iter().map(|(row, ..)| *row));
        grid.words("column", cells.iter().map(|(_, column, _)| self.name(*column))).role(Role::Key);
        grid.times(&self.statistic(), cells.iter().map(|(.., cell)| LATENCY(cell)))
            .mark(cells.iter().map(|&(row, column, _)| is_among_winners(row, column)));
        grid.times("p99", cells.iter().map(|(.., cell)| TAIL(cell))).role(Role::Extra(1));
        grid.numbers("busbw GB/s", texts(BUSBW)).role(Role::Extra(3));
        grid.numbers("GFLOP/s", texts(MATMUL)).numbers("overlap %", texts(OVERLAP));
        grid.numbers(&self.percent_heading(), texts(PERCENT)).role(Role::Extra(2));
        grid.numbers("against the fastest", cells.iter().map(behind))
            .words("result", cells.iter().map(standing));
        grid.drop_empty_columns();
        grid
    }

    fn sweeps(&self, document: &mut Document) {
        let comparison = self.comparison;
        let sweep_name = |sweep: &Sweep| self.facets.sweep_name(case(&comparison.rows[sweep.rows.start]));
        let mut fits: Vec<(String, &str, &Fit)> = Vec::new();
        for sweep in &comparison.sweeps {
            fits.extend(sweep.fits.iter().map(|(column, fit)| (sweep_name(sweep), self.name(*column), fit)));
        }
        if fits.is_empty() {
            return;
        }
        let mut grid = Grid::default();
        grid.words("sweep", fits.iter().map(|(sweep, ..)| sweep))
            .role(Role::Key)
            .words("column", fits.iter().map(|(_, column, _)| column))
            .role(Role::Key)
            .numbers("sizes", fits.iter().map(|(.., fit)| fit.sizes))
            .times("latency", fits.iter().map(|(.., fit)| fit.latency_us))
            .numbers("algbw GB/s", fits.iter().map(|(.., fit)| text::optional_figure(fit.algbw_gb_per_s)))
            .numbers("worst miss", fits.iter().map(|(.., fit)| format!("{:.0}%", fit.worst_error_percent)));
        document.heading("Fit of time = latency + bytes / bandwidth");
        document.grid(grid);
        let cliffs = fits.iter().flat_map(|(sweep, column, fit)| {
            fit.cliffs.iter().map(move |cliff| format!("{sweep} on {column}: {}", describe_cliff(cliff)))
        });
        document.section("Cliffs", cliffs);
    }
}

/// Whether the column wins the row, or is in a tie that leaves some other column behind.
pub fn is_among_winners(row: &Row, column: usize) -> bool {
    row.ranking.best.len() < row.cells.len() && row.ranking.best.contains(&column)
}

pub fn describe_cliff(cliff: &Cliff) -> String {
    let [smaller, larger] = cliff.between_bytes.map(text::size);
    let [before, after] = cliff.latency_us;
    let verb = if after > before { "jumps" } else { "falls" };
    format!("time {verb} from {} at {smaller} to {} at {larger}", text::time(before), text::time(after))
}

/// Every cell, with its row and column.
fn cells<'a>(comparison: &'a Comparison) -> Vec<(&'a Row<'a>, usize, &'a Cell<'a>)> {
    let of_row = |row: &'a Row| row.cells.iter().map(move |(&column, cell)| (row, column, cell));
    comparison.rows.iter().flat_map(of_row).collect()
}
