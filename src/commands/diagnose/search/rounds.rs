//! Which pairs are measured side by side.

use super::Pair;

/// Rounds of disjoint pairs, in which any two ranks meet once. If that takes more than
/// `most_rounds`, they are a sample: rounds within each host, and then rounds across hosts.
pub fn plan(host_of_rank: &[usize], most_rounds: usize) -> Vec<Vec<Pair>> {
    let everyone: Vec<usize> = (0..host_of_rank.len()).collect();
    if round_count(everyone.len()) <= most_rounds {
        return (0..round_count(everyone.len())).map(|round| meetings(&everyone, round)).collect();
    }
    let mut hosts = vec![Vec::new(); host_of_rank.iter().max().map_or(0, |last| last + 1)];
    everyone.iter().for_each(|&rank| hosts[host_of_rank[rank]].push(rank));
    let largest = hosts.iter().map(Vec::len).max().unwrap_or(0);
    let budget = if hosts.len() == 1 { most_rounds } else { most_rounds / 2 };
    let within = |round| hosts.iter().flat_map(|ranks| meetings(ranks, round)).collect();
    let mut rounds: Vec<Vec<Pair>> = shuffled(round_count(largest)).take(budget).map(within).collect();

    let across = shuffled(round_count(everyone.len())).map(|round| {
        let mut pairs = meetings(&everyone, round);
        pairs.retain(|&(from, to)| host_of_rank[from] != host_of_rank[to]);
        pairs
    });
    rounds.extend(across.filter(|pairs| !pairs.is_empty()).take(most_rounds - rounds.len()));
    rounds
}

/// Up to `most_rounds` rounds of pairs of `count` ends, in which no two meet twice. They are drawn
/// at random, but are the same in every launch.
pub fn random(count: usize, most_rounds: usize) -> Vec<Vec<Pair>> {
    let ends: Vec<usize> = shuffled(count).collect();
    shuffled(round_count(count)).take(most_rounds).map(|round| meetings(&ends, round)).collect()
}

/// Two rounds in which each end meets those next to it. A sample may hold no pair within an end's rack,
/// and hosts are usually listed rack by rack.
pub fn neighbours(count: usize) -> [Vec<Pair>; 2] {
    [1, 2].map(|first| (first..count).step_by(2).map(|end| (end - 1, end)).collect())
}

/// Turns pairs round so that each host sends about as many as it receives. Otherwise the ranks of
/// the first host would always share its outgoing link with more neighbours than the others do.
pub fn balance(round: &mut [Pair], host_of_rank: &[usize]) {
    let mut surplus = vec![0_i64; host_of_rank.len()];
    for pair in round {
        if surplus[host_of_rank[pair.0]] > surplus[host_of_rank[pair.1]] {
            *pair = (pair.1, pair.0);
        }
        surplus[host_of_rank[pair.0]] += 1;
        surplus[host_of_rank[pair.1]] -= 1;
    }
}

/// Each rank of one host with its counterpart on another.
pub fn counterparts(ranks_by_host: &[Vec<usize>], (a, b): Pair) -> Vec<Pair> {
    ranks_by_host[a].iter().copied().zip(ranks_by_host[b].iter().copied()).collect()
}

fn shuffled(count: usize) -> impl Iterator<Item = usize> {
    let mut order: Vec<usize> = (0..count).collect();
    fastrand::Rng::with_seed(0).shuffle(&mut order);
    order.into_iter()
}

fn round_count(ranks: usize) -> usize {
    if ranks < 2 { 0 } else { (ranks - 1) | 1 }
}

/// A round-robin tournament: seats whose numbers add up to the round meet, and the one that would
/// meet itself plays the spare seat, if that is taken.
fn meetings(ranks: &[usize], round: usize) -> Vec<Pair> {
    let seats = round_count(ranks.len());
    let meeting = |seat: usize| {
        let other = (round + seats - seat) % seats;
        let other = if other == seat { seats } else { other };
        (seat < other && other < ranks.len()).then(|| (ranks[seat], ranks[other]))
    };
    if round < seats { (0..seats).filter_map(meeting).collect() } else { Vec::new() }
}

/// These pairs as rounds of disjoint ones.
pub fn pack(pairs: &[Pair], world_size: usize) -> Vec<Vec<Pair>> {
    let mut rounds: Vec<(Vec<Pair>, Vec<bool>)> = Vec::new();
    for &(from, to) in pairs {
        let index = rounds.iter().position(|(_, busy)| !busy[from] && !busy[to]).unwrap_or_else(|| {
            rounds.push((Vec::new(), vec![false; world_size]));
            rounds.len() - 1
        });
        let (round, busy) = &mut rounds[index];
        round.push((from, to));
        (busy[from], busy[to]) = (true, true);
    }
    rounds.into_iter().map(|(round, _)| round).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn distinct_pairs(rounds: &[Vec<Pair>]) -> HashSet<Pair> {
        for round in rounds {
            let busy: HashSet<usize> = round.iter().flat_map(|&(from, to)| [from, to]).collect();
            assert_eq!(busy.len(), 2 * round.len());
        }
        let pairs: HashSet<Pair> = rounds.iter().flatten().copied().collect();
        assert_eq!(pairs.len(), rounds.iter().map(Vec::len).sum::<usize>());
        pairs
    }

    #[test]
    fn every_two_ranks_meet_once() {
        for ranks in 2..=33 {
            let rounds = plan(&vec![0; ranks], 63);
            assert_eq!(rounds.len(), if ranks % 2 == 0 { ranks - 1 } else { ranks });
            assert_eq!(distinct_pairs(&rounds).len(), ranks * (ranks - 1) / 2);
        }
    }

    #[test]
    fn a_sample_keeps_every_pair_within_a_host() {
        let host_of_rank: Vec<usize> = (0..256).map(|rank| rank / 8).collect();
        let rounds = plan(&host_of_rank, 20);
        assert_eq!(rounds.len(), 20);
        let within = distinct_pairs(&rounds).into_iter().filter(|(from, to)| from / 8 == to / 8);
        assert_eq!(within.count(), 32 * 28);
    }
}
