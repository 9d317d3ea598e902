//! All hosts at once in random pairs, against each pair alone. A trunk that is too thin for the hosts
//! behind it shows only in the difference.

use super::{Cluster, Pair, Setup, Survey, rounds};
use crate::model::{Congestion, LoadedPair, Result};

const ROUNDS: usize = 5;
const PASSES: usize = 3;
/// Pairs alone run one after another, so of a large round only so many are compared.
const MOST_COMPARED: usize = 12;
/// A round that looks congested is played again, so that a busy moment is not taken for a trunk.
const MOST_TRIES: usize = 3;

/// `None` with fewer than four hosts, which make only one pair at a time.
pub fn measure(setup: &Setup, survey: &Survey, cluster: &mut dyn Cluster) -> Result<Option<Congestion>> {
    let hosts = setup.ranks_by_host();
    if hosts.len() < 4 {
        return Ok(None);
    }
    let mut gb_per_s = |round: &[Pair]| -> Result<Vec<f64>> {
        let pairs: Vec<Vec<Pair>> = round.iter().map(|&pair| rounds::counterparts(&hosts, pair)).collect();
        let mut times = cluster.exchanges(&pairs.concat(), PASSES)?.into_iter();
        let mut sum = |count| times.by_ref().take(count).map(|time| setup.convert(time.median_us)).sum();
        Ok(pairs.iter().map(|ranks| sum(ranks.len())).collect())
    };
    let mut measured: Vec<(Pair, LoadedPair)> = Vec::new();
    for round in rounds::random(hosts.len(), ROUNDS) {
        let first = measured.len();
        for &(a, b) in round.iter().take(MOST_COMPARED) {
            let hosts = [a, b].map(|host| setup.host_names[hosts[host][0]].clone());
            let alone_gb_per_s = gb_per_s(&[(a, b)])?[0];
            measured.push(((a, b), LoadedPair { hosts, alone_gb_per_s, together_gb_per_s: 0.0 }));
        }
        for _ in 0..MOST_TRIES {
            let together = gb_per_s(&round)?;
            // The pairs of a round compete, so the best of each would add up to more than the trunk has.
            let compared = &mut measured[first..];
            let total: f64 = compared.iter().map(|(_, pair)| pair.together_gb_per_s).sum();
            if together.iter().take(compared.len()).sum::<f64>() > total {
                compared.iter_mut().zip(together).for_each(|((_, pair), now)| pair.together_gb_per_s = now);
            }
            if !compared.iter().any(|(_, pair)| pair.is_congested()) {
                break;
            }
        }
    }
    let congested: Vec<Pair> =
        measured.iter().filter(|(_, pair)| pair.is_congested()).map(|pair| pair.0).collect();
    let separates =
        |group: &Vec<usize>| !congested.is_empty() && congested.iter().all(|&(a, b)| group[a] != group[b]);
    let learnt = survey.tiers.across.iter().rev().find(|group| separates(group)).cloned();
    let groups = learnt.or_else(|| two_sides(hosts.len(), &congested).filter(separates));
    Ok(Some(Congestion {
        groups: groups.map(|group| setup.named_groups(&group)).unwrap_or_default(),
        pairs: measured.into_iter().map(|(_, pair)| pair).collect(),
    }))
}

/// Puts the two ends of each pair on opposite sides, if that places every host and leaves none alone.
fn two_sides(hosts: usize, pairs: &[Pair]) -> Option<Vec<usize>> {
    let mut sides = vec![None; hosts];
    sides[pairs.first()?.0] = Some(0);
    let ways = || pairs.iter().flat_map(|&(a, b)| [(a, b), (b, a)]);
    while let Some((placed, other)) = ways().find(|&(a, b)| sides[a].is_some() && sides[b].is_none()) {
        sides[other] = sides[placed].map(|side| 1 - side);
    }
    let sides: Vec<usize> = sides.into_iter().collect::<Option<_>>()?;
    (2..hosts - 1).contains(&sides.iter().sum()).then_some(sides)
}
