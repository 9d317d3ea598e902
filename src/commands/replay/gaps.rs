//! The one sweep that measures the calls which have no measured time.

use itertools::Itertools;

use crate::io::text;
use crate::model::{Case, DType, Grouping, Listing, Spread, grouped};

/// The ratio between the sweep's sizes.
const FACTOR: u64 = 4;

/// The size and stride of groups that lie on the hosts as a call's do, in as few ranks as possible.
fn shape(case: &Case, ranks_per_host: usize) -> (usize, usize) {
    let (size, (first, second)) = case.pairs().first().map_or((case.ranks, (0, 1)), |&pair| (2, pair));
    let stride = case.grouping.world_rank(0, first).abs_diff(case.grouping.world_rank(0, second)).max(1);
    (size, if stride.is_multiple_of(ranks_per_host) { ranks_per_host } else { stride })
}

/// The size that a sweep gives to the call.
pub fn size(case: &Case) -> u64 {
    if case.collective.is_point_to_point() { case.share_bytes() as u64 } else { case.bytes() }
}

fn common_multiple(ranks: usize, block: usize) -> Option<usize> {
    (1..=block).map(|times| ranks.saturating_mul(times)).find(|all| all % block == 0)
}

/// How the groups lie that a sweep has for this call. They fill the hosts, even where the call's own do not.
pub fn swept_spread(case: &Case, ranks_per_host: usize) -> Spread {
    let (size, stride) = shape(case, ranks_per_host);
    let ranks = common_multiple(size * stride, ranks_per_host).unwrap_or(size * stride);
    let swept =
        Case { grouping: Grouping::blocks(size, stride, ranks), ..Case::new(case.collective, size, 0) };
    swept.spread(ranks, |rank| rank / ranks_per_host)
}

/// Listings with the same hosts get one sweep, which serves them all. A layout that cannot fit needs none.
pub fn fill<'a>(listings: impl IntoIterator<Item = &'a mut Listing>, backend: Option<&str>) {
    let by_hosts =
        grouped(listings.into_iter().filter_map(|listing| Some((listing.ranks_per_host?, listing))));
    for (ranks_per_host, listings) in by_hosts {
        let fitting =
            listings.iter().filter(|listing| listing.memory.is_none_or(|memory| memory.fits != Some(false)));
        let sweep = sweep(&Vec::from_iter(fitting.flat_map(|listing| listing.gaps.clone())), ranks_per_host);
        let backend = text::optional(backend.map(|name| format!("--backend {} ", text::shell(name))));
        let sweep = sweep.map(|(flags, ranks)| (backend + &flags, ranks));
        listings.into_iter().for_each(|listing| (listing.sweep, listing.sweep_ranks) = sweep.clone().unzip());
    }
}

/// The flags of `run`, and the ranks to start.
fn sweep(cases: &[Case], ranks_per_host: usize) -> Option<(String, usize)> {
    let (smallest, largest) = cases.iter().map(size).minmax().into_option()?;
    let shapes = text::distinct(cases.iter().map(|case| shape(case, ranks_per_host)));
    let ranks = shapes
        .iter()
        .try_fold(ranks_per_host, |ranks, (size, stride)| common_multiple(ranks, size * stride))?;
    let groups = shapes.iter().map(|&(size, stride)| Grouping::blocks(size, stride, ranks)).join(",");
    let collectives = cases.iter().map(|case| case.collective).unique().join(",");
    let reduction = cases.iter().filter(|case| case.collective.reduces()).max_by_key(|case| case.bytes());
    let dtype = reduction.map_or(DType::Float32, |case| case.dtype);
    // The sizes step down from the largest, which costs most and so must not be overshot by much.
    let step = 1 << largest.max(1).ilog2().saturating_sub(3);
    let end = largest.max(8).next_multiple_of(step);
    let sizes = std::iter::successors(Some(end), |&size| {
        (size > smallest && size % FACTOR == 0).then_some(size / FACTOR)
    });
    let [begin, end] =
        [sizes.last()?, end].map(|bytes| text::bytes(bytes).replace("iB", "").replace([' ', 'B'], ""));
    let flags = format!(
        "--collective {collectives} --groups {groups} --dtype {dtype} -b {begin} -e {end} -f {FACTOR} --iters auto"
    );
    Some((flags, ranks))
}
