//! The tiers of a network, learnt from the pairs' times: groups that are fast within and slower
//! between, such as racks, or the sockets of a host.

use super::{Pair, Setup, median};
use crate::model::{PairClass, PairFigures, grouped};

/// The slower tier takes at least this many times as long. It lies below the mildest fault that is
/// named, so that no trunk is slow enough to be accused and too fast to be seen.
const BANDWIDTH_GAP: f64 = 1.15;
const LATENCY_GAP: f64 = 3.0;

/// For each tier from the nearest, the group of each end.
type Groupings = Vec<Vec<usize>>;

pub struct Tiers {
    /// The ends are places on a host, because hosts are built alike.
    within: Groupings,
    /// There are none with one rank on each host.
    within_classes: usize,
    pub across: Groupings,
    place_of_rank: Vec<usize>,
}

impl Tiers {
    pub fn learn(setup: &Setup, within: &[PairFigures], across: &[PairFigures]) -> Self {
        let mut place_of_rank = vec![0; setup.world_size()];
        for ranks in setup.ranks_by_host() {
            ranks.iter().enumerate().for_each(|(place, &rank)| place_of_rank[rank] = place);
        }
        let learn = |pairs: &[PairFigures], end_of_rank: &[usize]| {
            let ends = end_of_rank.iter().max().map_or(0, |last| last + 1);
            let by = |time: fn(&PairFigures) -> f64, gap| {
                let timed = pairs.iter().map(|pair| {
                    let (a, b) = (end_of_rank[pair.from], end_of_rank[pair.to]);
                    ((a.min(b), a.max(b)), time(pair))
                });
                let edges = grouped(timed).into_iter().map(|(edge, times)| (edge, median(times)));
                groupings(ends, edges.collect(), gap)
            };
            let found = by(|pair| 1.0 / pair.typical_gb_per_s(), BANDWIDTH_GAP);
            if found.is_empty() { by(|pair| pair.latency_us, LATENCY_GAP) } else { found }
        };
        let (within, across) = (learn(within, &place_of_rank), learn(across, &setup.host_of_rank));
        let within_classes = if setup.world_size() > setup.host_count() { within.len() + 1 } else { 0 };
        Self { within, within_classes, across, place_of_rank }
    }

    /// An index into [`Self::classes`].
    pub fn class_of(&self, setup: &Setup, (from, to): Pair) -> usize {
        let crossed = |tiers: &Groupings, ends: &[usize]| {
            tiers.iter().filter(|group| group[ends[from]] != group[ends[to]]).count()
        };
        if setup.host_of_rank[from] == setup.host_of_rank[to] {
            crossed(&self.within, &self.place_of_rank)
        } else {
            self.within_classes + crossed(&self.across, &setup.host_of_rank)
        }
    }

    /// The hosts that belong to no rack, where there are racks.
    pub fn lone_hosts(&self) -> Vec<usize> {
        let racks = grouped(self.across.first().into_iter().flatten().zip(0..)).into_values();
        racks.filter(|hosts| hosts.len() == 1).flatten().collect()
    }

    pub fn classes(&self, setup: &Setup) -> Vec<PairClass> {
        let within = (0..self.within_classes).map(|tier| {
            let name = match self.within.len() {
                0 => "within a host".to_owned(),
                _ => format!("within a host, tier {}", tier + 1),
            };
            PairClass { name, same_host: true, ..PairClass::default() }
        });
        let across = (0..=self.across.len()).filter(|_| setup.host_count() > 1).map(|tier| {
            let name = match (tier, self.across.len()) {
                (_, 0) => "across hosts".to_owned(),
                (0, _) => "within a rack".to_owned(),
                (1, _) => "across a trunk".to_owned(),
                _ => format!("across a trunk of tier {tier}"),
            };
            let groups = tier.checked_sub(1).map(|below| setup.named_groups(&self.across[below]));
            PairClass { name, groups: groups.unwrap_or_default(), ..PairClass::default() }
        });
        within.chain(across).collect()
    }
}

/// Joins the ends along their fastest edges first. Where the next join is much slower than the last,
/// the groups so far may be a tier. Other work only slows an edge, so it cannot join two groups early.
fn groupings(ends: usize, mut edges: Vec<(Pair, f64)>, gap: f64) -> Groupings {
    edges.sort_unstable_by(|a, b| a.1.total_cmp(&b.1).then(a.0.cmp(&b.0)));
    let mut group: Vec<usize> = (0..ends).collect();
    let (mut found, mut last) = (Vec::<(usize, Vec<usize>)>::new(), f64::INFINITY);
    for &((a, b), time) in &edges {
        let (kept, joined) = (group[a], group[b]);
        if kept == joined {
            continue;
        }
        if let Some(count) = (time >= gap * last).then(|| proper_groups(&group, &edges, time)).flatten() {
            // A slow host joins its rack late, and belongs to it all the same.
            found.pop_if(|(before, _)| *before <= count);
            found.push((count, group.clone()));
        }
        group.iter_mut().filter(|each| **each == joined).for_each(|each| *each = kept);
        last = time;
    }
    found.into_iter().map(|(_, group)| group).collect()
}

/// The number of groups with several ends, if the grouping looks designed. A lone end is a slow host
/// rather than a rack, and a group must be fast throughout rather than a chain of lucky edges.
fn proper_groups(group: &[usize], edges: &[(Pair, f64)], between: f64) -> Option<usize> {
    let sizes = grouped(group.iter().map(|&each| (each, ()))).into_values().map(|members| members.len());
    let proper: Vec<usize> = sizes.filter(|&size| size > 1).collect();
    let inner = || edges.iter().filter(|&&((a, b), _)| group[a] == group[b]);
    let is_fast_within = 4 * inner().filter(|edge| edge.1 < between).count() >= 3 * inner().count();
    let holds_most = 4 * proper.iter().sum::<usize>() >= 3 * group.len();
    (proper.len() > 1 && holds_most && is_fast_within).then_some(proper.len())
}
