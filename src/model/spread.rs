//! How the groups of a call lie on the hosts.

use std::collections::HashMap;

use serde::Serialize;

use super::{Case, Collective, Grouping, Pattern};

/// Where the groups lie differently, each figure is the largest. A message is a group of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Spread {
    /// Of one group.
    pub ranks: usize,
    pub hosts: usize,
    pub ranks_per_host: usize,
    /// The groups that use one host at the same time.
    pub groups_per_host: usize,
}

fn tally(items: impl IntoIterator<Item = usize>) -> HashMap<usize, usize> {
    let mut counts = HashMap::new();
    items.into_iter().for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}

fn most(counts: &HashMap<usize, usize>) -> usize {
    counts.values().copied().max().unwrap_or(0)
}

impl Case {
    /// The world ranks of each group in turn.
    fn members(&self, world_size: usize) -> impl Iterator<Item = Vec<usize>> {
        let taking_part =
            if let Grouping::Listed(groups) = self.grouping { groups.members().len() } else { world_size };
        let of_group =
            move |group| (0..self.ranks).map(|rank| self.grouping.world_rank(group, rank)).collect();
        (0..taking_part / self.ranks).map(of_group)
    }

    /// The hosts of each message of a point-to-point call.
    fn hops(&self, world_size: usize, host_of: &impl Fn(usize) -> usize) -> Vec<[usize; 2]> {
        let pairs = self.pairs();
        let of_group = |members: Vec<usize>| {
            pairs.iter().map(move |&(from, to)| [members[from], members[to]].map(host_of))
        };
        self.members(world_size).flat_map(of_group).collect()
    }

    pub fn spread(&self, world_size: usize, host_of: impl Fn(usize) -> usize) -> Spread {
        if self.collective.is_point_to_point() {
            let hops = self.hops(world_size, &host_of);
            let crosses = hops.iter().any(|[from, to]| from != to);
            let ends = |end: usize| {
                tally(hops.iter().filter(|[from, to]| (from != to) == crosses).map(|hop| hop[end]))
            };
            let (hosts, busiest) = (1 + usize::from(crosses), most(&ends(0)).max(most(&ends(1))));
            // Within a host, a ring of two has two messages for one pair of ranks.
            let is_ring = !crosses && self.pattern == Pattern::Standard && self.ranks == 2;
            return Spread {
                ranks: 2,
                hosts,
                ranks_per_host: 2 / hosts,
                groups_per_host: busiest >> usize::from(is_ring),
            };
        }
        let groups =
            Vec::from_iter(self.members(world_size).map(|members| tally(members.into_iter().map(&host_of))));
        let hosts = groups.iter().map(HashMap::len).max().unwrap_or(1);
        let widest = || groups.iter().filter(|group| group.len() > 1 || hosts == 1);
        Spread {
            ranks: self.ranks,
            hosts,
            ranks_per_host: widest().map(most).max().unwrap_or(1),
            groups_per_host: most(&tally(widest().flat_map(|group| group.keys().copied()))),
        }
    }

    /// The bytes that the busiest host must send, or receive, whatever the algorithm, unless the switches reduce.
    /// Consecutive ranks share a host.
    pub fn host_link_bytes(&self, world_size: usize, ranks_per_host: usize) -> f64 {
        use Collective::*;
        let (host_of, bytes) = (|rank: usize| rank / ranks_per_host, self.bytes() as f64);
        let mut traffic = HashMap::<usize, [f64; 2]>::new();
        let mut add = |host: usize, [sent, received]: [f64; 2]| {
            let so_far = traffic.entry(host).or_default();
            *so_far = [so_far[0] + sent, so_far[1] + received];
        };
        let each = self.dtype.size() as f64;
        if self.collective.is_point_to_point() {
            for [from, to] in self.hops(world_size, &host_of).into_iter().filter(|[from, to]| from != to) {
                add(from, [self.share_bytes() as f64, 0.0]);
                add(to, [0.0, self.share_bytes() as f64]);
            }
        }
        // These include all the groups of the first host, and the others repeat them.
        for members in self.members(world_size).take(ranks_per_host) {
            let on_host = tally(members.iter().copied().map(host_of));
            let (ranks, hosts, root) = (self.ranks as f64, on_host.len() as f64, host_of(members[self.root]));
            if let Pattern::Splits(splits) = &self.pattern {
                for (own, &rank) in members.iter().enumerate() {
                    let far = (0..self.ranks).filter(|&peer| host_of(members[peer]) != host_of(rank));
                    let counts = far.map(|peer| [splits.count(own, peer), splits.count(peer, own)]);
                    let total = counts.fold([0; 2], |sum, more| [sum[0] + more[0], sum[1] + more[1]]);
                    add(host_of(rank), total.map(|elements| elements as f64 * each));
                }
                continue;
            }
            for (&host, &own) in on_host.iter().filter(|_| hosts > 1.0) {
                let others = bytes * (1.0 - own as f64 / ranks);
                let from_root = |bytes| if host == root { [bytes, 0.0] } else { [0.0; 2] };
                let both = match self.collective {
                    AllReduce => [2.0 * bytes * (hosts - 1.0) / hosts; 2],
                    AllGather => [0.0, others],
                    ReduceScatter => [others, 0.0],
                    AllToAll | AllToAllV => [own as f64 * others; 2],
                    Broadcast => from_root(bytes),
                    Scatter => from_root(others),
                    Reduce => [0.0, from_root(bytes)[0]],
                    Gather => [0.0, from_root(others)[0]],
                    _ => [0.0; 2],
                };
                add(host, both);
            }
        }
        traffic.into_values().flatten().fold(0.0, f64::max)
    }
}

impl std::fmt::Display for Spread {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.hosts {
            1 => write!(f, "{} ranks within a host", self.ranks),
            hosts => write!(f, "{} ranks on {hosts} hosts", self.ranks),
        }
    }
}

#[test]
fn a_host_carries_what_all_its_groups_must_move() {
    let on_hosts_of_four = |collective, grouping: Grouping| {
        let case = Case { grouping, ..Case::new(collective, grouping.ranks_per_group(16).unwrap(), 0) }
            .with_bytes(1600);
        let Spread { ranks, hosts, ranks_per_host, groups_per_host } = case.spread(16, |rank| rank / 4);
        ([ranks, hosts, ranks_per_host, groups_per_host], case.host_link_bytes(16, 4))
    };
    use Collective::*;
    assert_eq!(on_hosts_of_four(AllReduce, Grouping::Size(2)), ([2, 1, 2, 2], 0.0));
    assert_eq!(on_hosts_of_four(AllReduce, Grouping::World), ([16, 4, 4, 1], 2400.0));
    assert_eq!(on_hosts_of_four(AllGather, Grouping::Stride(4)), ([4, 4, 1, 4], 4800.0));
    assert_eq!(on_hosts_of_four(AllToAll, Grouping::Size(8)), ([8, 2, 4, 1], 3200.0));
    assert_eq!(on_hosts_of_four(SendRecv, Grouping::World), ([2, 2, 1, 1], 1600.0));
    assert_eq!(on_hosts_of_four(SendRecv, Grouping::Blocks { size: 2, stride: 4 }), ([2, 2, 1, 4], 6400.0));
}
