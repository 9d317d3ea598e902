//! The tiers of a network, learnt from the pairs' times: groups that are fast within and slower
//! between, such as racks, or the sockets of a host.

use super::{Pair, Setup};
use crate::model::{PairClass, PairFigures};
use crate::results::analysis::pairs::{BANDWIDTH_GAP, Fit, groupings};

const LATENCY_GAP: f64 = 3.0;

/// For each tier from the nearest, the group of each end.
type Groupings = Vec<Vec<usize>>;

pub struct Tiers {
    /// The ends are places on a host, because hosts are built alike.
    within: Groupings,
    /// There are none with one rank on each host.
    within_classes: usize,
    pub across: Groupings,
}

impl Tiers {
    /// Where the bandwidths show no tiers, the latencies may.
    pub fn learn(setup: &Setup, within: &[PairFigures], across: &[PairFigures], fit: &Fit) -> Self {
        let learn = |pairs: &[PairFigures], end_of_rank: &[usize], time: fn(&PairFigures) -> f64, gap| {
            let ends = end_of_rank.iter().max().map_or(0, |last| last + 1);
            groupings(
                ends,
                pairs.iter().map(|pair| ([end_of_rank[pair.from], end_of_rank[pair.to]], time(pair))),
                gap,
            )
        };
        let or_by_latency = |found: Groupings, pairs, ends| {
            if found.is_empty() { learn(pairs, ends, |pair| pair.latency_us, LATENCY_GAP) } else { found }
        };
        let places = &setup.place_of_rank[..];
        let sockets = learn(within, places, |pair| 1.0 / pair.typical_gb_per_s(), BANDWIDTH_GAP);
        let racks = fit.tiers.iter().map(|tier| tier.group_of_host.clone()).collect();
        let within = or_by_latency(sockets, within, places);
        let across = or_by_latency(racks, across, &setup.host_of_rank[..]);
        let within_classes = if setup.world_size() > setup.host_count() { within.len() + 1 } else { 0 };
        Self { within, within_classes, across }
    }

    /// An index into [`Self::classes`].
    pub fn class_of(&self, setup: &Setup, (from, to): Pair) -> usize {
        let crossed = |tiers: &Groupings, ends: &[usize]| {
            tiers.iter().filter(|group| group[ends[from]] != group[ends[to]]).count()
        };
        if setup.host_of_rank[from] == setup.host_of_rank[to] {
            crossed(&self.within, &setup.place_of_rank)
        } else {
            self.within_classes + crossed(&self.across, &setup.host_of_rank)
        }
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
