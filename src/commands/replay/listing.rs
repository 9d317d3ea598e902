//! What `replay --dry-run` prints.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::io::{console, text};
use crate::model::{ListedCall, Listing};
use crate::results::render::document::Document;
use crate::results::render::grid::Grid;
use crate::results::render::{Format, json, replay};
use crate::series::Variant;

/// The formats for dashboards and HTML are refused before this is reached.
pub fn of_one(listing: &Listing, format: Format) -> String {
    match format {
        Format::Json => json(listing),
        Format::Csv => {
            tell_remarks([listing]);
            calls(listing.operations.iter()).csv()
        }
        _ => printed(&document(listing, ""), format),
    }
}

pub fn of_variants(listings: &[(Variant, Listing)], format: Format) -> String {
    #[derive(Serialize)]
    struct Named<'a> {
        variant: BTreeMap<String, String>,
        #[serde(flatten)]
        listing: &'a Listing,
    }
    match format {
        Format::Json => json(&Vec::from_iter(
            listings.iter().map(|(variant, listing)| Named { variant: variant.recorded(), listing }),
        )),
        Format::Csv => {
            tell_remarks(listings.iter().map(|(_, listing)| listing));
            let rows = listings
                .iter()
                .flat_map(|(variant, listing)| listing.operations.iter().map(move |row| (variant, row)));
            let mut grid = calls(rows.clone().map(|(_, row)| row));
            grid.words("variant", rows.map(|(variant, _)| variant));
            grid.csv()
        }
        _ => {
            let mut all = Document::default();
            listings
                .iter()
                .for_each(|(variant, listing)| all.append(document(listing, &format!(", with {variant}"))));
            printed(&all, format)
        }
    }
}

fn printed(document: &Document, format: Format) -> String {
    if format == Format::Markdown { document.markdown() } else { document.text() }
}

/// A CSV has no place for what the step leaves out or assumes.
fn tell_remarks<'a>(listings: impl IntoIterator<Item = &'a Listing>) {
    let of_listing = |listing: &'a Listing| {
        listing.recorded.iter().flat_map(replay::share_replayed).chain(remarks(listing))
    };
    text::distinct(listings.into_iter().flat_map(of_listing)).into_iter().for_each(console::tell);
}

fn remarks(listing: &Listing) -> impl Iterator<Item = String> {
    let skipped = listing.skipped.iter().map(|each| format!("Skipped {}: {}", each.collective, each.reason));
    skipped
        .chain(listing.warnings.iter().map(|warning| format!("Warning: {warning}")))
        .map(|line| text::plain(&line))
}

fn document(listing: &Listing, variant: &str) -> Document {
    let Listing { name, world_size, rank, operations, matmuls, .. } = listing;
    let mut document = Document::default();
    document.heading(&format!("Step of {name} on rank {rank} of {world_size}{variant}"));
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
    for mut grid in [calls(operations.iter()), products].into_iter().filter(|grid| grid.row_count() > 0) {
        grid.drop_empty_columns();
        document.grid(grid);
    }
    document.lines(remarks(listing));
    document
}

fn calls<'a>(rows: impl Iterator<Item = &'a ListedCall>) -> Grid {
    let rows = Vec::from_iter(rows);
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
