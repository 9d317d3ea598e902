//! What a comparison of a model's played layouts adds to its ranking.

use crate::io::text;
use crate::model::CaseResult;
use crate::results::analysis::compare::{Cell, Comparison};
use crate::results::render::document::Page;
use crate::results::render::grid::{Grid, Role};

pub fn add(page: &mut Page, comparison: &Comparison) {
    let [row] = &comparison.rows[..] else { return };
    if !row.is_per_token {
        return;
    }
    let name = |column: &usize| &comparison.columns[*column].heading;
    let figures = |of: fn(&CaseResult) -> Option<f64>| row.cells.values().map(move |cell| cell.figure(of));
    let rate = |cell: &Cell| cell.figure(|result| result.tokens_per_s).unwrap_or(0.0);
    let quickest = row.cells.iter().max_by(|a, b| rate(a.1).total_cmp(&rate(b.1))).map(|(column, _)| column);
    let other = quickest.filter(|&column| row.ranking.best.first() != Some(column));
    page.next
        .lines(other.map(|column| format!("The whole step has most tokens a second with {}.", name(column))));
    let mut grid = Grid::default();
    grid.words("name", row.cells.keys().map(name)).role(Role::Key);
    grid.times("step", figures(|result| result.latency_us.mean))
        .times("communication", figures(|result| Some(result.step.as_ref()?.communication_us)))
        .times("exposed", figures(|result| Some(result.step.as_ref()?.exposed_communication_us)))
        .numbers(
            "tokens",
            row.cells
                .values()
                .map(|cell| text::optional(cell.results().next().and_then(|result| result.tokens))),
        )
        .numbers("tokens/s", figures(|result| result.tokens_per_s).map(text::optional_figure));
    page.table.grid(grid);
}
