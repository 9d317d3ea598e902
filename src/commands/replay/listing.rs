//! What `replay --dry-run` prints.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{layouts, totals};
use crate::io::{console, text};
use crate::model::{Estimate, ListedCall, Listing};
use crate::results::render::document::Page;
use crate::results::render::grid::{Grid, Role};
use crate::results::render::{Format, Style, json, replay};
use crate::series::Variant;

/// The formats for dashboards and HTML are refused before this is reached.
pub fn of_one(listing: &Listing, style: Style) -> String {
    match style.format {
        Format::Json => json(listing),
        Format::Csv => {
            tell_remarks([listing]);
            table_for_programs(listing.operations.iter()).csv()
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
            let mut grid = table_for_programs(rows.clone().map(|(_, row)| row));
            grid.words("variant", rows.map(|(variant, _)| variant));
            grid.csv()
        }
        _ => style.text(page(listings.iter().map(|(variant, listing)| (variant.to_string(), listing)))),
    }
}

/// A CSV has no place for what the step leaves out or assumes.
fn tell_remarks<'a>(listings: impl IntoIterator<Item = &'a Listing>) {
    let of_listing = |listing: &'a Listing| {
        let recorded =
            listing.recorded.iter().flat_map(|each| [replay::fault(each), replay::share_replayed(each)]);
        recorded
            .flatten()
            .chain(remarks(listing))
            .chain(listing.not_estimated.iter().map(|why| format!("No estimate: {why}")))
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

/// Each listing has the name of its variant, which is empty if there is only one.
fn page<'a>(listings: impl IntoIterator<Item = (String, &'a Listing)>) -> Page {
    let (mut page, listings) = (Page::default(), Vec::from_iter(listings));
    page.faults.lines(text::distinct(listings.iter().flat_map(|(_, listing)| skipped(listing))));
    // Variants with a cost or a model are ranked, and their calls go to the details.
    let is_ranked = listings.len() > 1
        && listings.iter().all(|(_, each)| each.memory.is_some() || each.ranks_per_host.is_some());
    if is_ranked {
        layouts::add(&mut page, &listings);
    }
    let sweeps = listings
        .iter()
        .filter_map(|(_, each)| Some((each.sweep.as_deref()?, each.sweep_ranks?, each.ranks_per_host?)));
    page.next.lines(
        text::distinct(sweeps).into_iter().map(|(flags, ranks, each)| totals::sweep(flags, ranks, each)),
    );
    let others_differ = listings.iter().any(|(_, listing)| listing.others_differ);
    page.next.lines(others_differ.then_some("Other ranks make other calls; --rank N lists theirs."));
    for (variant, listing) in &listings {
        let Listing { name, operations, matmuls, about, memory, .. } = listing;
        let variant = if variant.is_empty() { String::new() } else { format!(", with {variant}") };
        let lines = totals::verdict(listing)
            .into_iter()
            .chain(summary(listing, &variant))
            .chain(memory.iter().map(totals::memory));
        (if is_ranked { &mut page.details } else { &mut page.verdict }).lines(lines);
        let mut products = Grid::default();
        products
            .words("name", matmuls.iter().map(|row| text::optional(row.name.as_ref())))
            .words("matmul", matmuls.iter().map(|row| text::optional(row.detail.as_ref())))
            .numbers("calls", matmuls.iter().map(|row| row.calls));
        let has_totals = memory.is_some() || listing.ranks_per_host.is_some();
        let parts = [
            (is_ranked, "Totals", if has_totals { totals::grid(listing) } else { Grid::default() }),
            (is_ranked, "Calls", table_for_people(operations)),
            (true, "Matmuls", products),
        ];
        for (is_detail, heading, mut grid) in parts.into_iter().filter(|(.., grid)| grid.row_count() > 0) {
            let document = if is_detail { &mut page.details } else { &mut page.table };
            grid.drop_empty_columns();
            document.heading(&format!("{heading} of {name}{variant}"));
            document.grid(grid);
        }
        (if is_ranked { &mut page.details } else { &mut page.table }).lines(about);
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
    let load = replay::busiest_rank(operations.iter().filter_map(|row| row.load));
    [step].into_iter().chain(load).chain(listing.recorded.iter().flat_map(replay::recorded_lines)).collect()
}

fn table_for_people(rows: &[ListedCall]) -> Grid {
    let estimates = || rows.iter().map(|row| row.estimate);
    let doubted =
        estimates().map(|each| each.filter(|each| Estimate::is_rough(each.range_us, Some(each.basis))));
    let mut grid = calls(rows.iter(), text::size);
    grid.times("per call", estimates().map(|each| Some(each?.us)))
        .words("basis", estimates().map(|each| text::optional(each.map(|each| totals::basis(each.basis)))))
        .words("range", doubted.map(|each| text::optional(each.map(|each| totals::range(each.range_us)))));
    grid
}

/// It has the columns of times only if some call has one.
fn table_for_programs<'a>(rows: impl Iterator<Item = &'a ListedCall> + Clone) -> Grid {
    let mut grid = calls(rows.clone(), |bytes| bytes.to_string());
    let estimates = || rows.clone().map(|row| row.estimate);
    if estimates().any(|each| each.is_some()) {
        let end =
            |end: usize| estimates().map(move |each| text::optional(each.map(|each| each.range_us[end])));
        grid.numbers("estimated_us", estimates().map(|each| text::optional(each.map(|each| each.us))))
            .numbers("estimated_low_us", end(0))
            .numbers("estimated_high_us", end(1))
            .words("basis", estimates().map(|each| text::optional(each.map(|each| each.basis))));
    }
    grid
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
        .role(Role::Extra(1))
        .words("detail", rows.iter().map(|row| text::optional(row.detail.as_ref())))
        .role(Role::Extra(2));
    grid
}
