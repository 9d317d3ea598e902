//! All hosts at once in random pairs, against each pair alone. A trunk that is too thin for the hosts
//! behind it shows only in the difference.

use super::{Cluster, Findings, Pair, Setup, Survey, median, rounds};
use crate::model::{Congestion, LoadedPair, Result};

const ROUNDS: usize = 5;
const PASSES: usize = 5;
/// Pairs alone run one after another, so of a large round only so many are compared.
const MOST_COMPARED: usize = 12;
/// A round that looks congested is played again, so that a busy moment is not taken for a trunk.
const MOST_TRIES: usize = 3;

/// What each first host sends to the second over all their ranks, with the pairs side by side.
fn gb_per_s(setup: &Setup, cluster: &mut dyn Cluster, round: &[Pair]) -> Result<Vec<f64>> {
    let hosts = setup.ranks_by_host();
    let pairs: Vec<Vec<Pair>> = round.iter().map(|&pair| rounds::counterparts(&hosts, pair)).collect();
    let mut times = cluster.streams(&pairs.concat(), PASSES)?.into_iter();
    let mut sum = |count| times.by_ref().take(count).map(|time| setup.convert(time.median_us)).sum();
    Ok(pairs.iter().map(|ranks| sum(ranks.len())).collect())
}

/// `None` with fewer than four hosts, which make only one pair at a time, or if it cannot be trusted.
pub fn measure(
    setup: &Setup,
    survey: &Survey,
    cluster: &mut dyn Cluster,
    findings: &mut Findings,
) -> Result<Option<Congestion>> {
    let (count, tiers) = (setup.host_count(), &survey.tiers.across);
    if count < 4 {
        return Ok(None);
    }
    let names = Vec::from_iter(setup.ranks_by_host().iter().map(|ranks| &setup.host_names[ranks[0]]));
    let mut measured: Vec<(Pair, LoadedPair)> = Vec::new();
    for (turn, mut round) in rounds::random(count, ROUNDS).into_iter().enumerate() {
        // Pairs share a trunk only if they cross it in one direction.
        let side = |host: usize| (Vec::from_iter(tiers.iter().rev().map(|group| group[host])), host);
        for pair in round.iter_mut().filter(|(a, b)| (side(*a) < side(*b)) == (turn % 2 == 1)) {
            *pair = (pair.1, pair.0);
        }
        let first = measured.len();
        for &(a, b) in round.iter().take(MOST_COMPARED) {
            let (hosts, alone_gb_per_s) =
                ([a, b].map(|host| names[host].clone()), gb_per_s(setup, cluster, &[(a, b)])?[0]);
            measured.push(((a, b), LoadedPair { hosts, alone_gb_per_s, together_gb_per_s: 0.0 }));
        }
        for _ in 0..MOST_TRIES {
            let together = gb_per_s(setup, cluster, &round)?;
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
    let separates = |group: &&Vec<usize>| {
        4 * congested.iter().filter(|&&(a, b)| group[a] != group[b]).count() >= 3 * congested.len().max(1)
    };
    let mut groups = tiers.iter().rev().find(separates).cloned();
    if let Some(sides) = two_sides(count, &congested).filter(|sides| groups.is_none() && separates(&sides)) {
        groups = is_trunk(setup, cluster, &sides)?.then_some(sides);
    }
    if groups.is_none() && !congested.is_empty() && setup.crowded {
        let reason =
            "congestion was not checked: the ranks share CPUs, which slows them when all send at once";
        findings.warnings.push(reason.to_owned());
        return Ok(None);
    }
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

/// Pairs that were slow by chance can fall into two sides as well. A trunk slows the pairs between its
/// sides every time, and not those within them.
fn is_trunk(setup: &Setup, cluster: &mut dyn Cluster, sides: &[usize]) -> Result<bool> {
    let [near, far] = [0, 1].map(|side| Vec::from_iter((0..sides.len()).filter(|&host| sides[host] == side)));
    let between = Vec::from_iter(near.iter().copied().zip(far.iter().copied()));
    let within = [&near, &far].into_iter().flat_map(|side| side.as_chunks().0).map(|&[a, b]| (a, b));
    let within = Vec::from_iter(within);
    for _ in 0..MOST_TRIES {
        let best_within = gb_per_s(setup, cluster, &within)?.into_iter().fold(0.0, f64::max);
        if median(gb_per_s(setup, cluster, &between)?) >= 0.8 * best_within {
            return Ok(false);
        }
    }
    Ok(true)
}
