//! What a listed step costs in all, and for each kind of parallelism.

use crate::io::text;
use crate::model::{Basis, Estimate, ListedCall, Listing, RankMemory, grouped};
use crate::results::render::grid::Grid;

/// The bytes of all a step's calls of these rows.
pub fn total<'a>(
    rows: impl IntoIterator<Item = &'a ListedCall>,
    bytes: fn(&ListedCall) -> Option<u64>,
) -> Option<u64> {
    rows.into_iter()
        .try_fold(0u64, |sum, row| Some(sum.saturating_add(bytes(row)?.saturating_mul(row.calls))))
}

fn total_us<'a>(rows: impl IntoIterator<Item = &'a ListedCall>) -> Option<f64> {
    rows.into_iter().map(|row| Some(row.estimate?.us * row.calls as f64)).sum()
}

pub fn range([low, high]: [f64; 2]) -> String {
    text::distinct([low, high].map(text::time)).join(" to ")
}

pub fn basis(basis: Basis) -> String {
    basis.name().replace('_', " ")
}

pub fn hosts(listing: &Listing) -> String {
    format!("With {} on each host", text::count(listing.ranks_per_host.unwrap_or(1), "rank"))
}

/// The step's time, or why it has none.
pub fn verdict(listing: &Listing) -> Vec<String> {
    let Listing { name, estimated_comm_us, estimated_comm_range_us, tokens, .. } = listing;
    let each = |us: f64| {
        text::optional(
            tokens
                .map(|tokens| format!(", or {} for each of {tokens} tokens", text::time(us / tokens as f64))),
        )
    };
    let hosts = hosts(listing);
    match (*estimated_comm_us, *estimated_comm_range_us) {
        (Some(us), None) => vec![format!(
            "{hosts}, a step of {name} communicates for at least {}{}. This lower bound \
             counts only the links between hosts, at their full rate.",
            text::time(us),
            each(us)
        )],
        (Some(us), Some(ends)) => {
            let why = if listing.basis == Some(Basis::Extrapolated) {
                "Some times are extrapolated"
            } else {
                "The measurements differ"
            };
            let doubt = Estimate::is_rough(ends, listing.basis)
                .then(|| format!(" {why}, so it may be {}.", range(ends)));
            vec![format!(
                "{hosts}, a step of {name} communicates for about {}{}.{}",
                text::time(us),
                each(us),
                text::optional(doubt)
            )]
        }
        _ => refusal(listing).map(|why| format!("No estimate for {name}: {why}.")).into_iter().collect(),
    }
}

pub fn refusal(listing: &Listing) -> Option<String> {
    let (first, others) = listing.not_estimated.split_first()?;
    let more = (!others.is_empty()).then(|| format!(" (and {})", text::count(others.len(), "other gap")));
    Some(format!("{first}{}", text::optional(more)))
}

pub fn memory(memory: &RankMemory) -> String {
    let parts = [
        ("weights", memory.weights_bytes),
        ("gradients", memory.gradients_bytes),
        ("optimizer", memory.optimizer_bytes),
    ];
    let parts = parts
        .iter()
        .filter(|(_, bytes)| *bytes > 0)
        .map(|(what, bytes)| format!("{what} {}", text::size(*bytes)));
    let verdict = if memory.fits == Some(false) { "DOES NOT FIT: a rank" } else { "A rank" };
    format!("{verdict} holds {} before any activation: {}.", text::size(memory.bytes()), text::list(parts))
}

pub fn sweep(flags: &str, ranks: usize, ranks_per_host: usize) -> String {
    format!(
        "To measure what is missing, run this on {ranks} ranks, {ranks_per_host} on each host, and add --estimate-from \
         sweeps/: collbench {flags} --json sweeps/"
    )
}

/// A row for each axis of a model, or else for each name, within hosts and across them.
pub fn grid(listing: &Listing) -> Grid {
    let place = |row: &ListedCall| {
        row.spread.map(|spread| if spread.hosts > 1 { "across hosts" } else { "in a host" })
    };
    let name = |row: &'_ ListedCall| {
        row.axis.map(str::to_owned).or(row.name.clone()).unwrap_or(row.operation.clone())
    };
    let parts = grouped(listing.operations.iter().map(|row| ((name(row), place(row)), row)));
    let sizes = |bytes| {
        parts.values().map(move |rows| text::optional(total(rows.iter().copied(), bytes).map(text::size)))
    };
    let hiding = parts.values().map(|rows| match text::distinct(rows.iter().map(|row| row.can_hide))[..] {
        [true] => "yes",
        [false] => "no",
        _ => "in part",
    });
    // In a pipeline, the longest chain of calls also runs through the other stages.
    let waiting =
        listing.estimated_comm_us.zip(total_us(&listing.operations)).filter(|(all, own)| *all > 1.001 * own);
    let waiting = waiting.map(|(all, own)| all - own);
    let padded =
        |cells: &mut dyn Iterator<Item = String>| Vec::from_iter(cells.chain(waiting.map(|_| String::new())));
    let weakest = |rows: &Vec<&ListedCall>| {
        let is_refused = |row: &&ListedCall| row.estimate.is_none() && !listing.not_estimated.is_empty();
        let weakest = rows.iter().filter_map(|row| Some(row.estimate?.basis)).max().map(basis);
        if rows.iter().any(is_refused) { "not measured".to_owned() } else { text::optional(weakest) }
    };
    let mut grid = Grid::default();
    grid.words(
        "part",
        parts.keys().map(|(name, _)| name.as_str()).chain(waiting.map(|_| "waiting for other stages")),
    )
    .words("where", padded(&mut parts.keys().map(|(_, place)| text::optional(*place))))
    .numbers(
        "calls",
        padded(&mut parts.values().map(|rows| rows.iter().map(|row| row.calls).sum::<u64>().to_string())),
    )
    .numbers("rank sends", padded(&mut sizes(|row| Some(row.sent_bytes))))
    .numbers("host's link", padded(&mut sizes(|row| row.host_link_bytes)))
    .times("time", parts.values().map(|rows| total_us(rows.iter().copied())).chain(waiting.map(Some)))
    .words("basis", padded(&mut parts.values().map(weakest)))
    .words("can hide", padded(&mut hiding.map(str::to_owned)));
    grid.drop_empty_columns();
    grid
}
