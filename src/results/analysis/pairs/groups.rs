//! Groups that are fast within and slower between, such as racks, or the sockets of a host.

use super::{ALIKE, Measured, Tier};
use crate::model::{grouped, median};

/// The slower tier takes at least this many times as long. It lies below the mildest fault that is
/// named, so that no trunk is slow enough to be accused and too fast to be seen.
pub const BANDWIDTH_GAP: f64 = 1.15;

type Edge = ([usize; 2], f64);

/// The tiers that the `normal` pairs show, above the given racks. Slow hosts would blur them.
pub(super) fn tiers(
    hosts: usize,
    all: &[Measured],
    normal: &[Measured],
    racks: Option<&[usize]>,
) -> Vec<Tier> {
    let timed = normal.iter().map(|pair| (pair.hosts, 1.0 / pair.gb_per_s));
    let mut found = groupings(hosts, timed, BANDWIDTH_GAP);
    let rates = |found: &[Vec<usize>]| {
        let crossed = |[a, b]: [usize; 2]| found.iter().filter(|group| group[a] != group[b]).count();
        let mut by_tier = grouped(normal.iter().map(|pair| (crossed(pair.hosts), pair.gb_per_s)));
        Vec::from_iter((1..=found.len()).map(|tier| median(by_tier.swap_remove(&tier)?)))
    };
    // A host that was too slow to be placed belongs with its best partner, if no trunk allows that rate.
    let mut is_placed = vec![false; hosts];
    normal.iter().flat_map(|pair| pair.hosts).for_each(|host| is_placed[host] = true);
    let ways =
        all.iter().flat_map(|pair| [0, 1].map(|end| (pair.hosts[end], (pair.hosts[1 - end], pair.gb_per_s))));
    let strays = grouped(ways.filter(|&(host, (partner, _))| !is_placed[host] && is_placed[partner]));
    let between = rates(&found);
    for (host, partners) in strays {
        let Some((partner, rate)) = partners.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)) else { continue };
        for (group, between) in found.iter_mut().zip(&between) {
            if between.is_some_and(|between| rate > ALIKE * between) {
                group[host] = group[partner];
            }
        }
    }
    if let Some(racks) = racks {
        let members = grouped(racks.iter().zip(0..hosts));
        found.retain(|group| {
            let is_whole = |rack: &Vec<usize>| rack.iter().all(|&host| group[host] == group[rack[0]]);
            members.values().all(is_whole) && grouped(group.iter().zip(0..)).len() < members.len()
        });
        if members.len() > 1 {
            found.insert(0, racks.to_vec());
        }
    }
    let between = rates(&found);
    found.into_iter().zip(between).map(|(group_of_host, gb_per_s)| Tier { group_of_host, gb_per_s }).collect()
}

/// For each tier from the nearest, the group of each end, from the times between ends.
///
/// It joins the ends along their fastest edges first. Where the next join takes `gap` times as long as
/// the last, the groups so far may be a tier. Other work only slows an edge, so it cannot join two early.
pub fn groupings(ends: usize, times: impl Iterator<Item = Edge>, gap: f64) -> Vec<Vec<usize>> {
    let both_ways = grouped(times.map(|([a, b], time)| ([a.min(b), a.max(b)], time)));
    let lower_median = |mut times: Vec<f64>| {
        let middle = (times.len() - 1) / 2;
        *times.select_nth_unstable_by(middle, f64::total_cmp).1
    };
    let mut edges = Vec::from_iter(both_ways.into_iter().map(|(edge, times)| (edge, lower_median(times))));
    edges.sort_unstable_by(|a, b| a.1.total_cmp(&b.1).then(a.0.cmp(&b.0)));
    let mut group: Vec<usize> = (0..ends).collect();
    let (mut found, mut last) = (Vec::<(usize, Vec<usize>)>::new(), f64::INFINITY);
    for &([a, b], time) in &edges {
        let (kept, joined) = (group[a], group[b]);
        if kept == joined {
            continue;
        }
        if let Some(count) = (time >= gap * last).then(|| proper_groups(&group, &edges, time)).flatten() {
            // A slow end joins its group late, and belongs to it all the same.
            found.pop_if(|(before, _)| *before <= count);
            found.push((count, group.clone()));
        }
        group.iter_mut().filter(|each| **each == joined).for_each(|each| *each = kept);
        last = time;
    }
    found.into_iter().map(|(_, group)| group).collect()
}

/// The number of groups with several ends, if the grouping looks designed: most ends that were
/// measured are in one, and each is fast throughout rather than a chain of lucky edges.
fn proper_groups(group: &[usize], edges: &[Edge], between: f64) -> Option<usize> {
    let mut is_measured = vec![false; group.len()];
    edges.iter().flat_map(|edge| edge.0).for_each(|end| is_measured[end] = true);
    let sizes = grouped(group.iter().map(|&each| (each, ()))).into_values().map(|members| members.len());
    let proper: Vec<usize> = sizes.filter(|&size| size > 1).collect();
    let inner = || edges.iter().filter(|&&([a, b], _)| group[a] == group[b]);
    let is_fast_within = 4 * inner().filter(|edge| edge.1 < between).count() >= 3 * inner().count();
    let holds_most = 4 * proper.iter().sum::<usize>() >= 3 * is_measured.iter().filter(|&&is| is).count();
    (proper.len() > 1 && holds_most && is_fast_within).then_some(proper.len())
}
