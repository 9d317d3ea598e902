//! The tables of a comparison.

use super::{case, cells, facets_without, peaks};
use crate::io::text;
use crate::model::KeyField;
use crate::results::analysis::compare::{
    Cell, Cliff, Comparison, Gap, Ratio, Reference, Row, Standing, Sweep,
};
use crate::results::render::document::Document;
use crate::results::render::facets::Facets;
use crate::results::render::grid::{Grid, Role};

/// The answer shares one screen with this many columns of the ranking, and this many cases.
const MOST_RANKED: usize = 8;
const MOST_CASES: usize = 14;
/// More columns than this do not fit side by side.
const MOST_SIDE_BY_SIDE: usize = 6;
/// Two terms do not describe a sweep if they miss one of its times by more than this.
const WORST_FIT_PERCENT: f64 = 25.0;

pub struct Tables<'a> {
    pub comparison: &'a Comparison<'a>,
    pub facets: &'a Facets,
}

fn times(factor: f64) -> String {
    text::factor(factor) + "×"
}

/// A long path is cut at its start, so that the ranking stays one table.
fn end_of(name: &str) -> String {
    const LONGEST: usize = 60;
    match name.char_indices().rev().nth(LONGEST - 1) {
        Some((start @ 1.., _)) => format!("…{}", &name[start..]),
        _ => name.to_owned(),
    }
}

fn percent(percent: Option<f64>) -> String {
    text::optional(percent.map(|percent| text::figure(percent) + "%"))
}

/// As in `40× (38–42)`.
fn describe_ratio(ratio: Ratio) -> String {
    let interval = ratio.interval().map(|ends| format!(" ({})", ends.map(text::factor).join("–")));
    times(ratio.value) + &text::optional(interval)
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

    fn share_heading(&self) -> String {
        let mut cells = self.comparison.rows.iter().flat_map(|row| row.cells.values());
        match &self.comparison.reference {
            Some(Reference::Column(name)) if cells.any(|cell| cell.over_reference.is_some()) => {
                format!("of {name} or fastest")
            }
            reference => format!("of {}", reference.as_ref().map_or("", Reference::name)),
        }
    }

    /// The answer's ranking has only the two ends of a long one, and the details have all of it.
    pub fn add_ranking(&self, standings: &[Standing], answer: &mut Document, details: &mut Document) {
        let all = Vec::from_iter(standings.iter().enumerate());
        if all.len() > MOST_RANKED {
            answer
                .grid(self.ranking(&[&all[..MOST_RANKED / 2], &all[all.len() - MOST_RANKED / 2..]].concat()));
            details.heading("Ranking");
            details.grid(self.ranking(&all));
        } else if !all.is_empty() {
            answer.grid(self.ranking(&all));
        }
    }

    fn ranking(&self, standings: &[(usize, &Standing)]) -> Grid {
        let Comparison { columns, rows, reference, .. } = self.comparison;
        let each = || standings.iter().map(|(_, standing)| *standing);
        let largest = |standing: &Standing, figure: fn(&Cell) -> Option<f64>| {
            rows.iter().filter_map(|row| figure(row.cells.get(&standing.column)?)).reduce(f64::max)
        };
        let library = |standing: &Standing| {
            let column = &columns[standing.column];
            text::optional(column.library.as_ref().filter(|library| !column.name.contains(&library.name)))
        };
        let facets = facets_without(self.comparison, &[KeyField::Placement]);
        let worst_case = |&Standing { column, worst_loss, worst_row, .. }: &Standing| {
            let lost_us =
                worst_row.latency_us(column).filter(|_| worst_loss > 1.0)? * (1.0 - 1.0 / worst_loss);
            Some(format!("+{} in {}", text::time(lost_us), facets.case_name(case(worst_row))))
        };
        let mut grid = Grid::default();
        grid.numbers("#", standings.iter().map(|(place, _)| place + 1)).role(Role::Key);
        grid.words("name", each().map(|standing| end_of(self.name(standing.column)))).role(Role::Key);
        if each().any(|standing| library(standing) != library(standings[0].1)) {
            grid.words("library", each().map(library)).role(Role::Extra(1));
        }
        grid.numbers("typical loss", each().map(|standing| times(standing.typical_loss)));
        if rows.len() > 1 {
            grid.numbers(
                "fastest or tied",
                each().map(|each| format!("{} of {}", each.fastest_or_tied, each.cases)),
            );
            grid.numbers("worst loss", each().map(|standing| times(standing.worst_loss)));
            grid.words("worst case", each().map(worst_case).map(text::optional)).role(Role::Extra(2));
        }
        if matches!(reference, Some(Reference::LinkGbPerS(_))) {
            let peaks = each().map(|standing| percent(largest(standing, |cell| cell.percent)));
            grid.numbers(&format!("peak, {}", self.share_heading()), peaks);
        }
        grid.numbers(
            "largest error",
            each().map(|standing| text::optional_figure(largest(standing, |cell| cell.largest_error()))),
        );
        let has_wrong_data = |standing: &Standing| columns[standing.column].has_wrong_data();
        grid.words(
            "its launches had",
            each().map(|standing| if has_wrong_data(standing) { "WRONG DATA" } else { "" }),
        );
        grid.drop_empty_columns();
        grid
    }

    fn fastest(&self, row: &Row) -> String {
        let best = &row.ranking.best;
        let names = text::without_repeated_setting(best.iter().map(|&column| self.name(column))).join(", ");
        let among = if best.len() < row.cells.len() { format!(": {names}") } else { String::new() };
        match row.gap() {
            _ if !row.is_contested() => String::new(),
            Gap::Clear => names,
            Gap::Tie => format!("tie{among}"),
            Gap::Undecided => format!("undecided{among}"),
        }
    }

    /// The columns side by side. If the cases are too many, it has the two ends of each sweep, or the peaks.
    pub fn add_times(&self, document: &mut Document) {
        let Comparison { rows, columns, sweeps, reference, .. } = self.comparison;
        let ends = sweeps.iter().flat_map(|sweep| text::distinct([sweep.rows.start, sweep.rows.end - 1]));
        let ends = Vec::from_iter(ends.map(|at| &rows[at]));
        let (shown, which) = match rows.len() {
            ..=MOST_CASES => (Vec::from_iter(rows), String::new()),
            all if columns.len() == 1 && ends.len() > MOST_CASES / 2 => {
                (peaks(self.comparison), format!(", where bus bandwidth peaks among {all} cases"))
            }
            all => (ends, format!(", at the smallest and largest sizes of {all} cases")),
        };
        if !(1..=MOST_SIDE_BY_SIDE).contains(&columns.len()) || !(1..=MOST_CASES).contains(&shown.len()) {
            return;
        }
        let mut grid = self.grid_of(shown.iter().copied());
        for column in 0..columns.len() {
            grid.times(self.name(column), shown.iter().map(|row| row.latency_us(column)))
                .mark(shown.iter().map(|row| is_among_winners(row, column)));
        }
        if let [_] = columns[..] {
            let cells = || shown.iter().flat_map(|row| row.cells.values());
            grid.numbers("busbw GB/s", cells().map(|cell| text::optional_figure(cell.busbw_gb_per_s)));
            grid.numbers(
                &self.share_heading(),
                cells().map(|cell| percent(cell.percent.filter(|_| reference.is_some()))),
            );
            grid.numbers("largest error", cells().map(|cell| text::optional_figure(cell.largest_error())));
        } else if columns.iter().any(|column| column.launches.len() > 1) {
            grid.words("fastest", shown.iter().map(|row| self.fastest(row)));
        }
        grid.drop_empty_columns();
        document.heading(&format!("{}{which}", super::measure(self.comparison, shown)));
        document.grid(grid);
    }

    /// One line for each case and column, with every figure.
    pub fn add_every_figure(&self, document: &mut Document) {
        let cells = cells(self.comparison);
        let figures = |figure: fn(&Cell) -> Option<f64>| cells.iter().map(move |(.., cell)| figure(cell));
        let numbers = |figure| figures(figure).map(text::optional_figure);
        let loss = |&(row, column, _): &(&Row, usize, &Cell)| {
            let fastest = row.ranking.best.first().filter(|&&fastest| fastest != column);
            text::optional(fastest.and_then(|&fastest| row.ratio(column, fastest)).map(describe_ratio))
        };
        let standing = |&(row, column, cell): &(&Row, usize, &Cell)| match row.ranking.best.first() {
            _ if !row.is_contested() => "",
            Some(&fastest) if fastest == column => "fastest",
            _ if row.is_fastest_or_tied(column) => "tied",
            _ if row.ranking.best.contains(&column) || cell.launches() < 2 => "undecided",
            _ => "slower",
        };
        let mut grid = self.grid_of(cells.iter().map(|(row, ..)| *row));
        grid.words("name", cells.iter().map(|(_, column, _)| self.name(*column))).role(Role::Key);
        grid.times("time", figures(|cell| cell.latency_us));
        grid.times("p99", figures(|cell| cell.figure(|result| result.latency_us.p99))).role(Role::Extra(1));
        grid.numbers("busbw GB/s", numbers(|cell| cell.busbw_gb_per_s));
        grid.numbers(&self.share_heading(), figures(|cell| cell.percent).map(percent));
        grid.numbers("GFLOP/s", numbers(|cell| cell.figure(|result| result.compute.as_ref()?.gflop_per_s)));
        grid.numbers("overlap %", numbers(|cell| cell.overlap_percent()));
        grid.numbers("largest error", numbers(|cell| cell.largest_error()));
        grid.numbers("loss (95% interval)", cells.iter().map(loss))
            .words("result", cells.iter().map(standing));
        grid.drop_empty_columns();
        if !cells.is_empty() {
            document.heading("Every case");
            document.grid(grid);
        }
    }

    pub fn add_fits(&self, document: &mut Document) {
        let comparison = self.comparison;
        let name = |sweep: &Sweep, column: usize| {
            format!(
                "{} on {}",
                self.facets.sweep_name(case(&comparison.rows[sweep.rows.start])),
                self.name(column)
            )
        };
        let fits = comparison
            .sweeps
            .iter()
            .flat_map(|sweep| sweep.fits.iter().map(move |(at, fit)| (name(sweep, *at), fit)));
        let fits = Vec::from_iter(fits);
        let good = || fits.iter().filter(|(_, fit)| fit.worst_error_percent <= WORST_FIT_PERCENT);
        if good().next().is_some() {
            let mut grid = Grid::default();
            grid.words("sweep", good().map(|(name, _)| name))
                .times("latency", good().map(|(_, fit)| fit.latency_us))
                .numbers("algbw GB/s", good().map(|(_, fit)| text::optional_figure(fit.algbw_gb_per_s)))
                .numbers("worst miss", good().map(|(_, fit)| format!("{:.0}%", fit.worst_error_percent)));
            document.heading("Fit of time = latency + bytes / bandwidth");
            document.grid(grid);
        }
        let with_cliffs = fits.iter().filter(|(_, fit)| !fit.cliffs.is_empty());
        let cliffs = with_cliffs
            .map(|(name, fit)| format!("{name}: {}", text::list(fit.cliffs.iter().map(describe_cliff))));
        document.section("Cliffs", super::remarks::limited(cliffs));
    }
}

/// Whether the column is fastest or tied in a row that leaves some other column behind.
fn is_among_winners(row: &Row, column: usize) -> bool {
    row.ranking.best.len() < row.cells.len() && row.is_fastest_or_tied(column)
}

pub fn describe_cliff(cliff: &Cliff) -> String {
    let [smaller, larger] = cliff.between_bytes.map(text::size);
    let [before, after] = cliff.latency_us;
    let verb = if after > before { "jumps" } else { "falls" };
    format!("time {verb} from {} at {smaller} to {} at {larger}", text::time(before), text::time(after))
}
