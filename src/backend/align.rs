//! The barrier that aligns the ranks before each start mark.
//!
//! An all_reduce would release the root of its tree well before the leaves, and the root's wait for
//! them would count as latency. `NCCL_ALGO` can also leave NCCL with no all_reduce at all. So the
//! barrier is made of messages, in a pattern that treats every rank alike. Going through it once
//! tells every rank that all have arrived, and a second time evens out when they learn of it.

use crate::model::{Exchange, Part};

/// A rank sends to fewer peers than this in one round, which bounds its connections.
const LARGEST_RADIX: usize = 8;
const MESSAGE_BYTES: usize = 4;
/// NCCL is fastest from addresses that are multiples of this.
const SLOT_BYTES: usize = 16;
pub const BUFFER_BYTES: usize = LARGEST_RADIX * SLOT_BYTES;

/// The rounds of one rank. `hosts` lists the ranks on each host.
///
/// Between hosts, a rank talks only to those with its own position on their hosts, because some
/// networks connect no others.
pub fn rounds(rank: usize, hosts: &[Vec<usize>]) -> Vec<Exchange> {
    let host = hosts.iter().find(|host| host.contains(&rank)).expect("every rank is on a host");
    let position = host.iter().take_while(|&&each| each != rank).count();
    let rail: Option<Vec<usize>> = hosts.iter().map(|host| host.get(position).copied()).collect();
    let (within, between) = (disseminate(rank, host), disseminate(rank, &rail.unwrap_or_default()));
    [&within[..], &between, &between, &within].concat()
}

/// The rounds after which each member has heard, at first or second hand, from every other.
fn disseminate(rank: usize, members: &[usize]) -> Vec<Exchange> {
    let size = members.len();
    let Some(own) = members.iter().position(|&each| each == rank).filter(|_| size > 1) else {
        return Vec::new();
    };
    let rounds = (size - 1).ilog(LARGEST_RADIX) + 1;
    let radix = (2..LARGEST_RADIX).find(|radix| radix.pow(rounds) >= size).unwrap_or(LARGEST_RADIX);
    let round = |round| {
        let distances = (1..radix).map(|step| (step, step * radix.pow(round))).filter(|&(_, far)| far < size);
        let part = |position: usize, slot: usize| Part {
            peer: members[position % size],
            range: slot * SLOT_BYTES..slot * SLOT_BYTES + MESSAGE_BYTES,
        };
        let (sends, receives) =
            distances.map(|(slot, far)| (part(own + far, 0), part(own + size - far, slot))).unzip();
        Exchange { sends, receives }
    };
    (0..rounds).map(round).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, VecDeque};

    use super::*;

    const NEAR: u64 = 1;
    const FAR: u64 = 10;

    fn hosts(sizes: &[usize]) -> Vec<Vec<usize>> {
        let mut ranks = 0..;
        sizes.iter().map(|&size| ranks.by_ref().take(size).collect()).collect()
    }

    /// When each rank leaves, if a send returns at once and a message takes NEAR or FAR.
    fn exits(hosts: &[Vec<usize>], mut times: Vec<u64>) -> Vec<u64> {
        let host_of: Vec<usize> = (0..hosts.len()).flat_map(|host| vec![host; hosts[host].len()]).collect();
        let mut left: Vec<VecDeque<_>> = (0..times.len()).map(|rank| rounds(rank, hosts).into()).collect();
        let mut in_flight: HashMap<_, VecDeque<u64>> = HashMap::new();
        while left.iter().any(|rounds| !rounds.is_empty()) {
            let mut moved = false;
            for (rank, rounds) in left.iter_mut().enumerate() {
                let Some(round) = rounds.front_mut() else { continue };
                for Part { peer, .. } in round.sends.drain(..) {
                    let latency = if host_of[peer] == host_of[rank] { NEAR } else { FAR };
                    in_flight.entry((rank, peer)).or_default().push_back(times[rank] + latency);
                    moved = true;
                }
                let has_come =
                    |part: &Part| in_flight.get(&(part.peer, rank)).is_some_and(|all| !all.is_empty());
                if round.receives.iter().all(has_come) {
                    for Part { peer, .. } in rounds.pop_front().unwrap().receives {
                        times[rank] =
                            times[rank].max(in_flight.get_mut(&(peer, rank)).unwrap().pop_front().unwrap());
                    }
                    moved = true;
                }
            }
            assert!(moved, "a deadlock on {hosts:?}");
        }
        assert!(in_flight.values().all(VecDeque::is_empty), "a message was never received");
        times
    }

    fn worst_skew(sizes: &[usize]) -> u64 {
        let (hosts, ranks) = (hosts(sizes), sizes.iter().sum::<usize>());
        let skew_if_late = |late| {
            let exits = exits(&hosts, (0..ranks).map(|rank| if rank == late { 1000 } else { 0 }).collect());
            assert!(
                exits.iter().all(|&exit| exit >= 1000),
                "a rank left before rank {late} of {sizes:?} came"
            );
            exits.iter().max().unwrap() - exits.iter().min().unwrap()
        };
        [0, ranks / 2, ranks - 1].map(skew_if_late).into_iter().max().unwrap()
    }

    #[test]
    fn ranks_leave_together_however_they_arrive() {
        for sizes in [&[1][..], &[3], &[8], &[16], &[8; 3], &[4; 8], &[4; 16], &[1; 64]] {
            assert_eq!(worst_skew(sizes), 0, "{sizes:?}");
        }
    }

    #[test]
    fn other_layouts_leave_the_skew_of_one_message_of_each_kind() {
        for sizes in [&[2][..], &[8, 8], &[3, 1, 5], &[1, 8]] {
            assert!(worst_skew(sizes) <= FAR + NEAR, "{sizes:?}");
        }
        // A host of over eight ranks takes two rounds.
        assert!(worst_skew(&[1, 9]) <= FAR + 2 * NEAR);
        for count in 2..70 {
            assert!(worst_skew(&vec![1; count]) <= FAR, "{count} hosts");
        }
    }

    #[test]
    fn hosts_talk_only_along_their_rails() {
        let peers =
            rounds(13, &hosts(&[8; 100])).into_iter().flat_map(|round| round.sends).map(|part| part.peer);
        let distant: Vec<usize> = peers.filter(|peer| peer / 8 != 1).collect();
        assert!(
            distant.len() < 2 * 3 * LARGEST_RADIX && distant.iter().all(|peer| peer % 8 == 5),
            "{distant:?}"
        );
    }
}
