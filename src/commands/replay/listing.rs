//! What `replay --dry-run` prints.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::io::{console, text};
use crate::model::{ListedCall, Listing};
use crate::results::render::document::Page;
use crate::results::render::grid::Grid;
use crate::results::render::{Format, Style, json, replay};
use crate::series::Variant;

/// The formats for dashboards and HTML are refused before this is reached.
pub fn of_one(listing: &Listing, style: Style) -> String {
    match style.format {
        Format::Json => json(listing),
        Format::Csv => {
            tell_remarks([listing]);
            calls(listing.operations.iter(), |bytes| bytes.to_string()).csv()
        }
        _ => style.text(page([(String::new(), listing)])),
    }
}

pub fn of_variants(listings: &[(Variant, Listing)], style: Style) -> String {
    #[derive(Serialize)]
    struct Named<'a> {
        variant: BTreeMap<String, String>,
        #[serde(flatten)]
        listing: &'a Listing,
    }
    match style.format {
        Format::Json => json(&Vec::from_iter(
            listings.iter().map(|(variant, listing)| Named { variant: variant.recorded(), listing }),
        )),
        Format::Csv => {
            tell_remarks(listings.iter().map(|(_, listing)| listing));
            let rows = listings
                .iter()
                .flat_map(|(variant, listing)| listing.operations.iter().map(move |row| (variant, row)));
            let mut grid = calls(rows.clone().map(|(_, row)| row), |bytes| bytes.to_string());
            grid.words("variant", rows.map(|(variant, _)| variant));
            grid.csv()
        }
        _ => {
            style.text(page(listings.iter().map(|(variant, listing)| (format!(", with {variant}"), listing))))
        }
    }
}

/// A CSV has no place for what the step leaves out or assumes.
fn tell_remarks<'a>(listings: impl IntoIterator<Item = &'a Listing>) {
    let of_listing = |listing: &'a Listing| {
        let recorded =
            listing.recorded.iter().flat_map(|each| [replay::fault(each), replay::share_replayed(each)]);
        recorded.flatten().chain(remarks(listing))
    };
    text::distinct(listings.into_iter().flat_map(of_listing)).into_iter().for_each(console::tell);
}

fn remarks(listing: &Listing) -> impl Iterator<Item = String> {
    skipped(listing).chain(warnings(listing)).map(|line| text::plain(&line))
}

fn skipped(listing: &Listing) -> impl Iterator<Item = String> {
    listing.skipped.iter().map(|each| format!("Skipped {}: {}", each.collective, each.reason))
}

fn warnings(listing: &Listing) -> impl Iterator<Item = String> {
    listing.warnings.iter().map(|warning| format!("Warning: {warning}"))
}

/// Each listing has the words that name its variant.
fn page<'a>(listings: impl IntoIterator<Item = (String, &'a Listing)>) -> Page {
    let (mut page, listings) = (Page::default(), Vec::from_iter(listings));
    page.faults.lines(text::distinct(listings.iter().flat_map(|(_, listing)| skipped(listing))));
    page.verdict.lines(listings.iter().flat_map(|(variant, listing)| summary(listing, variant)));
    let others_differ = listings.iter().any(|(_, listing)| listing.others_differ);
    page.next.lines(others_differ.then_some("Other ranks make other calls; --rank N lists theirs."));
    for (variant, Listing { name, operations, matmuls, about, .. }) in &listings {
        let mut products = Grid::default();
        products
            .words("name", matmuls.iter().map(|row| text::optional(row.name.as_ref())))
            .words("matmul", matmuls.iter().map(|row| text::optional(row.detail.as_ref())))
            .numbers("calls", matmuls.iter().map(|row| row.calls));
        let parts = [
            (&mut page.table, "Calls", calls(operations.iter(), text::size)),
            (&mut page.details, "Matmuls", products),
        ];
        for (document, heading, mut grid) in parts.into_iter().filter(|(.., grid)| grid.row_count() > 0) {
            grid.drop_empty_columns();
            document.heading(&format!("{heading} of {name}{variant}"));
            document.grid(grid);
        }
        page.table.lines(about);
    }
    page.table.lines(text::distinct(listings.iter().flat_map(|(_, listing)| warnings(listing))));
    page
}

fn summary(listing: &Listing, variant: &str) -> Vec<String> {
    let Listing { name, world_size, rank, operations, matmuls, .. } = listing;
    let calls = operations.iter().map(|row| row.calls).sum::<u64>() as usize;
    let bytes = operations.iter().map(|row| row.calls.saturating_mul(row.bytes)).fold(0, u64::saturating_add);
    let delay = (listing.delay_us > 0.0).then(|| format!(" and {} of delays", text::time(listing.delay_us)));
    let step = format!(
        "In a step of {name}{variant}, rank {rank} of {world_size} makes {} of {} in all, beside {}{}.",
        text::count(calls, "call"),
        text::size(bytes),
        text::count(matmuls.iter().map(|row| row.calls).sum::<u64>() as usize, "matmul"),
        delay.unwrap_or_default()
    );
    [step].into_iter().chain(listing.recorded.iter().flat_map(replay::recorded_lines)).collect()
}

fn calls<'a>(rows: impl Iterator<Item = &'a ListedCall>, size: fn(u64) -> String) -> Grid {
    let rows = Vec::from_iter(rows);
    let mut grid = Grid::default();
    grid.words("name", rows.iter().map(|row| text::optional(row.name.as_ref())))
        .words("operation", rows.iter().map(|row| &row.operation))
        .numbers("bytes", rows.iter().map(|row| size(row.bytes)))
        .words("dtype", rows.iter().map(|row| text::optional(row.dtype)))
        .numbers("group_size", rows.iter().map(|row| row.group_size))
        .numbers("calls", rows.iter().map(|row| row.calls))
        .words("group", rows.iter().map(|row| &row.group))
        .numbers("stream", rows.iter().map(|row| row.stream))
        .words("detail", rows.iter().map(|row| text::optional(row.detail.as_ref())));
    grid
}
