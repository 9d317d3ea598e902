//! What `replay --dry-run` prints.

use crate::io::text;
use crate::model::Listing;
use crate::results::render::document::Document;
use crate::results::render::grid::Grid;
use crate::results::render::{Format, json, replay};

/// The formats for dashboards and HTML are refused before this is reached.
pub fn listing(listing: &Listing, format: Format) -> String {
    match format {
        Format::Json => json(listing),
        Format::Csv => calls(listing).csv(),
        Format::Markdown => document(listing).markdown(),
        _ => document(listing).text(),
    }
}

fn document(listing: &Listing) -> Document {
    let Listing { name, world_size, rank, operations, matmuls, .. } = listing;
    let mut document = Document::default();
    document.heading(&format!("Step of {name} on rank {rank} of {world_size}"));
    document.lines(&listing.about);
    document.lines(listing.recorded.iter().flat_map(replay::recorded_lines));
    let count: u64 = operations.iter().map(|row| row.calls).sum();
    let bytes: u128 = operations.iter().map(|row| u128::from(row.calls) * u128::from(row.bytes)).sum();
    let delay = (listing.delay_us > 0.0).then(|| format!(", {} of delays", text::time(listing.delay_us)));
    document.lines([format!(
        "Calls: {count}, of {bytes} bytes in all; matmuls: {}{}",
        matmuls.iter().map(|row| row.calls).sum::<u64>(),
        delay.unwrap_or_default()
    )]);
    document.lines(listing.others_differ.then_some("Other ranks make other calls; --rank N lists theirs."));
    let mut products = Grid::default();
    products
        .words("name", matmuls.iter().map(|row| text::optional(row.name.as_ref())))
        .words("matmul", matmuls.iter().map(|row| text::optional(row.detail.as_ref())))
        .numbers("calls", matmuls.iter().map(|row| row.calls));
    for mut grid in [calls(listing), products].into_iter().filter(|grid| grid.row_count() > 0) {
        grid.drop_empty_columns();
        document.grid(grid);
    }
    document
        .lines(listing.skipped.iter().map(|each| format!("Skipped {}: {}", each.collective, each.reason)));
    document.lines(listing.warnings.iter().map(|warning| format!("Warning: {warning}")));
    document
}

fn calls(Listing { operations: rows, .. }: &Listing) -> Grid {
    let mut grid = Grid::default();
    grid.words("name", rows.iter().map(|row| text::optional(row.name.as_ref())))
        .words("operation", rows.iter().map(|row| &row.operation))
        .numbers("bytes", rows.iter().map(|row| row.bytes))
        .words("dtype", rows.iter().map(|row| text::optional(row.dtype)))
        .numbers("group_size", rows.iter().map(|row| row.group_size))
        .numbers("calls", rows.iter().map(|row| row.calls))
        .words("group", rows.iter().map(|row| &row.group))
        .numbers("stream", rows.iter().map(|row| row.stream))
        .words("detail", rows.iter().map(|row| text::optional(row.detail.as_ref())));
    grid
}
