//! What the bandwidths between hosts say of the hosts, their adapters and the network.
//!
//! There is one model: a pair runs at the least of what its sender can send, what its receiver can
//! receive, and what the groups between them carry. Other work can only slow a pair, so an end's best
//! pair shows what that end can do. The pairs may be any sample, and may be measured more than once.

mod groups;
pub mod racks;

use std::collections::HashMap;

pub use groups::{BANDWIDTH_GAP, groupings};
use itertools::Itertools;
use statrs::distribution::{ContinuousCDF, Normal};

use crate::model::{grouped, median};

/// A link at 80% of its like takes 1.25 times as long, and must still pass this with some noise.
pub const LEAST_FACTOR: f64 = 1.2;
/// The chance that the slowest end of a healthy cluster is slow, whatever the size of the cluster.
const FALSE_ALARM_CHANCE: f64 = 0.002;
/// Ends that differ by more than this standard deviation do not do so by nature.
const WIDEST_SPREAD: f64 = 0.08;
/// Two rates within this factor may be one limit.
const ALIKE: f64 = 1.05;

/// One direction between two different hosts, at a finite rate above zero.
#[derive(Clone, Copy, Debug)]
pub struct Measured {
    /// The sender and the receiver.
    pub hosts: [usize; 2],
    /// Which adapter of each host carried it, where that is known.
    pub adapters: Option<[usize; 2]>,
    pub gb_per_s: f64,
}

/// As an index, it picks that end of a [`Measured`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Way {
    Sending,
    Receiving,
}

const WAYS: [Way; 2] = [Way::Sending, Way::Receiving];

/// A host, or one adapter of it, that stayed below the normal rate with every partner.
#[derive(Clone, Debug)]
pub struct Lagging {
    pub host: usize,
    pub adapter: Option<usize>,
    pub way: Way,
    pub gb_per_s: f64,
    pub normal_gb_per_s: f64,
    /// How many times slower than normal it must be to be slow.
    pub factor: f64,
    /// Its best pair with each partner that has shown that it can do more, the fastest first.
    pub witnesses: Vec<usize>,
    /// It met no host of its own rack, and normal hosts often run at its rate too.
    pub may_be_trunk: bool,
}

/// Hosts in groups, such as racks.
#[derive(Clone, Debug)]
pub struct Tier {
    /// A host that could not be placed has a group to itself.
    pub group_of_host: Vec<usize>,
    /// Of a pair of normal hosts that crosses this tier and no farther one.
    pub gb_per_s: Option<f64>,
}

#[derive(Clone, Debug, Default)]
pub struct Fit {
    /// What each host can send and receive. An end that nothing tested is taken to be normal.
    capacity: Vec<[f64; 2]>,
    /// Of a normal pair within a group.
    pub normal_gb_per_s: f64,
    /// How many times slower than expected a single pair must be to be slow.
    pub pair_factor: f64,
    /// From the nearest.
    pub tiers: Vec<Tier>,
    /// The worst first. [`Self::is_slow`] says which of them can be named.
    pub lagging: Vec<Lagging>,
}

/// A figure is noisier than a test alone, so a little less than `factor` earns that test.
pub fn screen(factor: f64) -> f64 {
    1.0 + 0.6 * (factor - 1.0)
}

/// The standard deviation of the figures' logarithms, which outliers do not widen.
fn spread(figures: &[f64]) -> f64 {
    const DEVIATION_IN_MEDIANS: f64 = 1.4826;
    let middle = median(figures.iter().copied()).unwrap_or(1.0);
    DEVIATION_IN_MEDIANS * median(figures.iter().map(|figure| (figure / middle).ln().abs())).unwrap_or(0.0)
}

/// The factor that the slowest of `count` figures would seldom pass by this spread alone.
fn natural_factor(spread: f64, count: usize) -> f64 {
    let deviations = -Normal::standard().inverse_cdf(FALSE_ALARM_CHANCE / count.max(1) as f64);
    (deviations * spread.min(WIDEST_SPREAD)).exp().max(LEAST_FACTOR)
}

/// The middle of the fastest group of figures, however few they are, and that group. It slides down
/// from `start` for as long as it finds more figures just below.
fn fastest_group(figures: &[f64], start: f64) -> (f64, Vec<f64>) {
    let (mut level, mut group) = (start, Vec::new());
    loop {
        let near = Vec::from_iter(figures.iter().copied().filter(|figure| LEAST_FACTOR * figure >= level));
        if near.len() <= group.len() {
            return (level, group);
        }
        (level, group) = (median(near.iter().copied()).unwrap_or(level), near);
    }
}

/// The normal one of some like figures, and how many times slower one of them must be to be slow.
pub fn level(figures: &[f64]) -> (f64, f64) {
    // One fast figure may be a fluke.
    let start = figures.iter().copied().k_largest_by(2, f64::total_cmp).last().unwrap_or(f64::NAN);
    let (level, group) = fastest_group(figures, start);
    (level, natural_factor(spread(&group), group.len()))
}

/// The pairs of each end, the fastest first.
fn by_end<K: Eq + std::hash::Hash>(
    pairs: &[Measured],
    key: impl Fn(&Measured, usize) -> Option<K>,
) -> HashMap<(K, Way), Vec<usize>> {
    let mut ends: HashMap<_, Vec<usize>> = HashMap::new();
    for (index, pair) in pairs.iter().enumerate() {
        for way in WAYS {
            if let Some(key) = key(pair, way as usize) {
                ends.entry((key, way)).or_default().push(index);
            }
        }
    }
    ends.values_mut().for_each(|own| own.sort_by(|&a, &b| pairs[b].gb_per_s.total_cmp(&pairs[a].gb_per_s)));
    ends
}

/// The first of these pairs with each other host.
fn one_per_partner(pairs: &[Measured], own: impl Iterator<Item = usize>, way: Way) -> Vec<usize> {
    let by_partner = grouped(own.map(|index| (pairs[index].hosts[1 - way as usize], index)));
    by_partner.into_values().map(|indices| indices[0]).collect()
}

impl Fit {
    /// `racks` has the rack of each host, if they are known. `factor` replaces the one that the
    /// cluster's own spread gives.
    pub fn new(hosts: usize, pairs: &[Measured], racks: Option<&[usize]>, factor: Option<f64>) -> Self {
        let ends = by_end(pairs, |pair, end| Some(pair.hosts[end]));
        let best = |host, way| ends.get(&(host, way)).map(|own| pairs[own[0]].gb_per_s);
        // One fast figure may be a fluke.
        let mut rates = Vec::from_iter(pairs.iter().map(|pair| pair.gb_per_s));
        let start = match rates.len() {
            0 | 1 => rates.first().copied().unwrap_or(f64::NAN),
            _ => *rates.select_nth_unstable_by(1, |a, b| b.total_cmp(a)).1,
        };
        // Hosts that differ only in sending all receive at the rate of the fastest, so each way has its level.
        let levels = WAYS.map(|way| {
            let figures = Vec::from_iter((0..hosts).filter_map(|host| best(host, way)));
            let (level, group) = fastest_group(&figures, start);
            (level, factor.unwrap_or_else(|| natural_factor(spread(&group), group.len())))
        });
        let is_low = |host, way: Way| {
            let (level, factor) = levels[way as usize];
            best(host, way).is_some_and(|best| screen(factor) * best < level)
        };
        let low = Vec::from_iter((0..hosts).map(|host| WAYS.map(|way| is_low(host, way))));
        let normal = Vec::from_iter(
            pairs.iter().copied().filter(|pair| !low[pair.hosts[0]][0] && !low[pair.hosts[1]][1]),
        );
        let mut fit = Self {
            capacity: Vec::from_iter((0..hosts).map(|host| {
                WAYS.map(|way| {
                    best(host, way).filter(|_| !low[host][way as usize]).unwrap_or(levels[way as usize].0)
                })
            })),
            normal_gb_per_s: levels[0].0.min(levels[1].0),
            pair_factor: LEAST_FACTOR,
            tiers: groups::tiers(hosts, pairs, &normal, racks),
            lagging: Vec::new(),
        };
        // A few hosts can be alike by luck, and their many pairs show better how much is natural.
        let near = normal.iter().filter(|pair| fit.crossed(pair.hosts) == 0);
        let near = Vec::from_iter(near.map(|pair| pair.gb_per_s));
        fit.pair_factor = factor.unwrap_or_else(|| natural_factor(spread(&near), near.len()));
        let least_factor = factor.unwrap_or_else(|| natural_factor(spread(&near), hosts));
        let mut normal_rates = Vec::from_iter(normal.iter().map(|pair| pair.gb_per_s));
        normal_rates.sort_by(f64::total_cmp);
        for (host, way) in (0..hosts).flat_map(|host| WAYS.map(|way| (host, way))) {
            let (end, far) = (way as usize, 1 - way as usize);
            let Some(own) = ends.get(&(host, way)).filter(|_| low[host][end]) else { continue };
            let (gb_per_s, (normal_gb_per_s, factor)) = (pairs[own[0]].gb_per_s, levels[end]);
            let can_do_more = |&index: &usize| {
                best(pairs[index].hosts[far], WAYS[far]).is_some_and(|best| best > screen(factor) * gb_per_s)
            };
            let mut witnesses = one_per_partner(pairs, own.iter().copied().filter(can_do_more), way);
            // With one witness, the link between them is as likely to be at fault.
            if witnesses.len() < 2 {
                continue;
            }
            let below = |rate: f64| normal_rates.partition_point(|&each| each < rate);
            let alike = below(gb_per_s * ALIKE) - below(gb_per_s / ALIKE);
            let has_mate =
                !fit.tiers.is_empty() && own.iter().any(|&index| fit.crossed(pairs[index].hosts) == 0);
            // A trunk that was not found still slows many pairs, where other work slows a few.
            let has_trunk = !fit.tiers.is_empty() || 3 * below(gb_per_s * ALIKE) >= normal_rates.len();
            let is_alone_behind = fit.tiers.first().is_some_and(|tier| tier.gb_per_s.is_none());
            let is_like_trunk = has_trunk && alike >= 2 && 10 * alike >= normal_rates.len();
            let may_be_trunk = !has_mate && (is_like_trunk || is_alone_behind);
            // A partner behind a trunk that is slower still says nothing of it.
            let is_telling = |index: &usize| fit.carried(pairs[*index].hosts) > screen(factor) * gb_per_s;
            if witnesses.iter().any(is_telling) {
                witnesses.retain(is_telling);
            } else if has_mate && !low[host][far] {
                // Its rack is fast the other way, so the figure with its one normal mate is in doubt.
                continue;
            }
            fit.capacity[host][end] = gb_per_s;
            let (adapter, factor) = (None, factor.max(least_factor));
            let lagging =
                Lagging { host, adapter, way, gb_per_s, normal_gb_per_s, factor, witnesses, may_be_trunk };
            fit.lagging.push(lagging);
        }
        fit.add_adapters(pairs, factor);
        let share = |each: &Lagging| each.gb_per_s / each.normal_gb_per_s;
        fit.lagging.sort_by(|a, b| {
            share(a).total_cmp(&share(b)).then((a.host, a.adapter, a.way).cmp(&(b.host, b.adapter, b.way)))
        });
        fit
    }

    /// Holds each adapter to the most that its host, its partners and the groups would have let it do.
    fn add_adapters(&mut self, pairs: &[Measured], factor: Option<f64>) {
        let ends = by_end(pairs, |pair, end| Some((pair.hosts[end], pair.adapters?[end])));
        let allowed = Vec::from_iter(pairs.iter().map(|pair| self.expected(pair.hosts)));
        let ceiling = |own: &[usize]| own.iter().map(|&index| allowed[index]).fold(0.0, f64::max);
        let shares = Vec::from_iter(ends.values().map(|own| pairs[own[0]].gb_per_s / ceiling(own)));
        let Some(usual) = median(shares.iter().copied()) else { return };
        let factor = factor.unwrap_or_else(|| natural_factor(spread(&shares), shares.len()));
        for (&((host, adapter), way), own) in &ends {
            let (gb_per_s, far) = (pairs[own[0]].gb_per_s, 1 - way as usize);
            let (least, normal_gb_per_s) = (screen(factor) * gb_per_s, usual * ceiling(own));
            if least >= normal_gb_per_s || one_per_partner(pairs, own.iter().copied(), way).len() < 2 {
                continue;
            }
            let can_do_more = |&index: &usize| {
                let Measured { hosts, adapters, .. } = pairs[index];
                let partner =
                    adapters.and_then(|adapters| ends.get(&((hosts[far], adapters[far]), WAYS[far])));
                usual * allowed[index] > least && partner.is_some_and(|its| pairs[its[0]].gb_per_s > least)
            };
            let witnesses = one_per_partner(pairs, own.iter().copied().filter(can_do_more), way);
            let (adapter, may_be_trunk) = (Some(adapter), false);
            let lagging =
                Lagging { host, adapter, way, gb_per_s, normal_gb_per_s, factor, witnesses, may_be_trunk };
            self.lagging.extend(Some(lagging).filter(|lagging| !lagging.witnesses.is_empty()));
        }
    }

    /// Whether the figures alone convict it. That takes two pairs, since one can be slow by chance.
    pub fn is_slow(&self, end: &Lagging) -> bool {
        let is_far_below =
            |end: &Lagging| !end.may_be_trunk && end.factor * end.gb_per_s <= end.normal_gb_per_s;
        let ways = self.lagging.iter().filter(|other| (other.host, other.adapter) == (end.host, end.adapter));
        is_far_below(end) && ways.map(|way| way.witnesses.len()).sum::<usize>() > 1
    }

    /// How many tiers lie between two hosts.
    pub fn crossed(&self, [from, to]: [usize; 2]) -> usize {
        self.tiers.iter().filter(|tier| tier.group_of_host[from] != tier.group_of_host[to]).count()
    }

    /// What the groups between two hosts carry.
    fn carried(&self, hosts: [usize; 2]) -> f64 {
        let tier = self.crossed(hosts).checked_sub(1).and_then(|farthest| self.tiers[farthest].gb_per_s);
        tier.unwrap_or(f64::INFINITY)
    }

    /// The model's bandwidth from one host to another. A pair that falls short of it has a fault of its own.
    pub fn expected(&self, hosts: [usize; 2]) -> f64 {
        self.capacity[hosts[0]][0].min(self.capacity[hosts[1]][1]).min(self.carried(hosts))
    }

    /// What these two hosts can do, as a share of what normal hosts in their places could.
    pub fn share_of_normal(&self, hosts: [usize; 2]) -> f64 {
        self.expected(hosts) / self.normal_gb_per_s.min(self.carried(hosts))
    }

    /// The slowest link of a ring through normal hosts.
    pub fn ring_gb_per_s(&self) -> f64 {
        self.tiers.iter().filter_map(|tier| tier.gb_per_s).fold(self.normal_gb_per_s, f64::min)
    }
}

#[cfg(test)]
mod tests;
