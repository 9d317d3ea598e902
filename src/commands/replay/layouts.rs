//! Ranks the listed variants of a step by their communication for each token.

use super::totals;
use crate::io::text;
use crate::model::{Basis, Estimate, Listing};
use crate::results::analysis::compare::CLOSE;
use crate::results::render::document::Page;
use crate::results::render::grid::{Grid, Role};

/// Each listing has the name of its variant.
pub fn add(page: &mut Page, listings: &[(String, &Listing)]) {
    // A name must stay apart from the others of a list.
    let listings = Vec::from_iter(listings.iter().map(|(name, listing)| (name.replace(", ", " "), *listing)));
    let has_tokens = listings.iter().all(|(_, listing)| listing.tokens.is_some());
    let each = |listing: &Listing, us: f64| us / listing.tokens.filter(|_| has_tokens).unwrap_or(1) as f64;
    let cost = |listing: &Listing| listing.estimated_comm_us.map(|us| each(listing, us));
    let is_too_large = |listing: &Listing| listing.memory.is_some_and(|memory| memory.fits == Some(false));
    let mut ranked = Vec::from_iter(listings.iter().map(|(name, listing)| (name, *listing)));
    let order = |listing: &Listing| (is_too_large(listing), cost(listing).map_or(u64::MAX, f64::to_bits));
    ranked.sort_by_key(|(_, listing)| order(listing));
    let names = |is_so: &dyn Fn(&Listing) -> bool| {
        Some(text::few(ranked.iter().filter(|(_, listing)| is_so(listing)).map(|(name, _)| name.to_string())))
            .filter(|names| !names.is_empty())
    };
    let timed = ranked.iter().filter(|(_, listing)| !is_too_large(listing));
    let timed = Vec::from_iter(timed.filter_map(|&(name, listing)| Some((name, listing, cost(listing)?))));
    let unit = if has_tokens { "token" } else { "step" };
    let verdict = timed.split_first().map(|(&(best, first, us), rivals)| {
        let end = |listing: &Listing, end: usize| listing.estimated_comm_range_us.map(|range| each(listing, range[end]));
        let is_close = |&&(_, listing, own): &&(_, &Listing, f64)| own <= CLOSE * us || end(listing, 0) < end(first, 1);
        let close = Vec::from_iter(rivals.iter().filter(is_close).map(|(name, ..)| name.to_string()));
        match rivals.first() {
            _ if first.basis == Some(Basis::LowerBound) => format!(
                "{best} {}: at least {} for each {unit}. These are lower bounds, and count nothing within a host.",
                match close.is_empty() {
                    true => "has the least to send between hosts".to_owned(),
                    false => format!("ties with {} in what it sends between hosts", text::few(close)),
                },
                text::time(us)
            ),
            None => format!("Only {best} can be ranked. It communicates for about {} for each {unit}.", text::time(us)),
            Some(_) if !close.is_empty() => format!(
                "{best} communicates for about {} for each {unit}, and is not clearly ahead of {}.",
                text::time(us),
                text::few(close)
            ),
            Some((second, _, own)) => format!(
                "{best} communicates least: about {} for each {unit}. {second} takes {}× as long.",
                text::time(us),
                text::factor(own / us)
            ),
        }
    });
    let refused =
        ranked.iter().find_map(|(_, listing)| totals::refusal(listing).filter(|_| !is_too_large(listing)));
    let unranked = names(&|listing| !listing.not_estimated.is_empty() && !is_too_large(listing));
    page.verdict.lines(
        verdict
            .into_iter()
            .chain(names(&is_too_large).map(|names| format!("Ruled out by --gpu-memory: {names}.")))
            .chain(
                unranked
                    .zip(refused)
                    .map(|(names, why)| format!("No estimate, and so no place, for {names}: {why}.")),
            ),
    );
    let has_no_times =
        ranked.iter().all(|(_, listing)| cost(listing).is_none() && listing.not_estimated.is_empty());
    page.verdict.lines(has_no_times.then_some(
        "Bytes alone cannot rank these; give --estimate-from, or --link-rate and --ranks-per-host.",
    ));

    let all = || ranked.iter().map(|(_, listing)| *listing);
    let sizes = |bytes| {
        all().map(move |listing| text::optional(totals::total(&listing.operations, bytes).map(text::size)))
    };
    let range = |listing: &Listing| {
        let range = listing.estimated_comm_range_us.filter(|&ends| Estimate::is_rough(ends, listing.basis));
        text::optional(range.map(|ends| totals::range(ends.map(|us| each(listing, us)))))
    };
    let mut grid = Grid::default();
    grid.words("layout", ranked.iter().map(|(name, _)| name)).role(Role::Key);
    grid.times(&format!("per {unit}"), all().map(cost)).words("range", all().map(range));
    if has_tokens {
        grid.times("per step", all().map(|listing| listing.estimated_comm_us));
    }
    grid.words("basis", all().map(|listing| text::optional(listing.basis.map(totals::basis))))
        .role(Role::Extra(3));
    grid.numbers("ranks", all().map(|listing| listing.world_size)).role(Role::Extra(2));
    grid.numbers("tokens", all().map(|listing| text::optional(listing.tokens)));
    grid.numbers("rank sends", sizes(|row| Some(row.sent_bytes))).role(Role::Extra(1));
    grid.numbers("host's link", sizes(|row| row.host_link_bytes));
    grid.numbers(
        "memory",
        all().map(|listing| text::optional(listing.memory.map(|memory| text::size(memory.bytes())))),
    );
    grid.drop_empty_columns();
    if let [Some(_)] = text::distinct(all().map(|listing| listing.ranks_per_host))[..] {
        page.table.heading(&totals::hosts(listings[0].1));
    }
    page.table.grid(grid);
    let has_other_sizes = has_tokens && all().any(|listing| listing.world_size != listings[0].1.world_size);
    page.table.lines(
        has_other_sizes
            .then_some("The layouts have different numbers of ranks; --ranks gives them all the same."),
    );
}
