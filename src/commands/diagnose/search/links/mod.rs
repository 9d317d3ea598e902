//! Slow or lossy pairs, and the host, rank or link that explains them.

mod inquiry;
mod metric;

use std::collections::HashSet;

use inquiry::Inquiry;
use metric::Metric;

use super::retest;
use super::scope::Scope;
use super::{Cluster, Findings, Pair, Setup, Survey, median};
use crate::io::text;
use crate::model::{PairFigures, Result, Suspect, SuspectKind, grouped};

/// A class that varies so much that its bar lies above this is said to.
const BLUNT_FACTOR: f64 = 1.5;

/// The time of a message in this class below which an all_reduce gains nothing, because a class across
/// hosts holds it back. That class is taken at its best, and with a link for each of a host's ranks.
fn held_back_us(setup: &Setup, of_hosts: &[PairFigures], own: usize, same_host: bool) -> f64 {
    let others = of_hosts.iter().filter(|pair| !pair.same_host && pair.class != Some(own));
    let best = |rates: Vec<f64>| setup.convert(rates.into_iter().fold(0.0, f64::max));
    let by_class = grouped(others.map(|pair| (pair.class, pair.typical_gb_per_s()))).into_values();
    let links = if same_host { setup.ranks_by_host().iter().map(Vec::len).max().unwrap_or(1) } else { 1 };
    by_class.map(best).fold(0.0, f64::max) / links as f64
}

/// What the inquiries have found so far. A later one can explain what an earlier one left.
#[derive(Default)]
struct Outcomes {
    faults: Vec<Scope>,
    /// Each with a pair that showed it.
    suspects: Vec<(Pair, Suspect)>,
    doubts: Vec<(Pair, String)>,
    cleared: HashSet<Pair>,
    untested: usize,
}

impl Outcomes {
    fn explains(&self, setup: &Setup, pair: Pair) -> bool {
        self.faults.iter().any(|fault| fault.explains(setup, pair))
    }

    fn name(&mut self, setup: &Setup, fault: Scope, witness: Pair, suspect: Suspect) {
        if let Scope::Host(..) = fault {
            // A host that loses packets may have slowed only one of its links.
            self.suspects
                .retain(|(pair, earlier)| earlier.kind != SuspectKind::Link || !fault.explains(setup, *pair));
        }
        self.faults.push(fault);
        self.suspects.push((witness, suspect));
    }
}

pub fn investigate(
    setup: &Setup,
    survey: &mut Survey,
    cluster: &mut dyn Cluster,
    findings: &mut Findings,
) -> Result<()> {
    let mut outcomes = Outcomes { faults: findings.named.clone(), ..Outcomes::default() };
    let mut classes = survey.diagnosis.classes.clone();
    let all = &survey.diagnosis.pairs[..];
    let (of_hosts, of_ranks) = match &survey.diagnosis.host_pairs[..] {
        [] => (all, &[][..]),
        host_pairs => (host_pairs, all),
    };
    // The pairs across hosts come first, and among them the nearest, which show a slow host best.
    for (same_host, pairs, is_shared) in
        [(false, of_hosts, false), (false, of_ranks, true), (true, all, false)]
    {
        for (index, class) in classes.iter_mut().enumerate().filter(|(_, class)| class.same_host == same_host)
        {
            let alike: Vec<&PairFigures> = pairs.iter().filter(|pair| pair.class == Some(index)).collect();
            // A host's counters cannot tell which of its ranks lost a packet.
            let counts_losses = !same_host && !is_shared;
            let metrics = [Metric::Bandwidth, Metric::Loss, Metric::Latency].into_iter();
            for metric in
                metrics.filter(|&metric| !alike.is_empty() && (metric != Metric::Loss || counts_losses))
            {
                // What the two hosts lack has been looked into, and only the rest is the pair's own.
                let is_modelled = metric == Metric::Bandwidth && !same_host && setup.host_count() > 2;
                let share = |(from, to): Pair| match is_modelled {
                    true => survey.fit.share_of_normal([from, to].map(|rank| setup.host_of_rank[rank])),
                    false => 1.0,
                };
                let Some(mut inquiry) = Inquiry::open(setup, metric, &class.name, &alike, &share) else {
                    continue;
                };
                if is_modelled {
                    inquiry.least_factor = survey.fit.pair_factor;
                }
                inquiry.held_back_us = held_back_us(setup, of_hosts, index, same_host);
                // The ranks' own pairs are better evidence of a single rank or pair.
                let only_hosts = counts_losses && !of_ranks.is_empty() && metric != Metric::Loss;
                let factor = inquiry.conclude(cluster, &mut outcomes, only_hosts)?;
                if metric == Metric::Bandwidth {
                    class.factor = factor.or(class.factor);
                    if class.alone_gb_per_s.is_none() {
                        let alone =
                            inquiry.controls.iter().map(|&pair| Ok(cluster.transfers(&[pair])?[0].median_us));
                        class.alone_gb_per_s = Some(setup.convert(median(alone.collect::<Result<_>>()?)));
                    }
                }
            }
        }
    }
    for class in classes.iter().filter(|class| !class.same_host && setup.link_factor.is_none()) {
        findings.warnings.extend(class.factor.filter(|&factor| factor > BLUNT_FACTOR).map(|factor| {
            format!(
                "the pairs {} vary so much that a single one had to be {} times slower to be named",
                class.name,
                text::factor(factor)
            )
        }));
    }
    survey.diagnosis.classes = classes;

    let is_left = |pair: &Pair| !outcomes.explains(setup, *pair);
    findings.cleared += outcomes.cleared.iter().filter(|pair| is_left(pair)).count();
    findings
        .doubts
        .extend(outcomes.doubts.iter().filter(|(pair, _)| is_left(pair)).map(|(_, doubt)| doubt.clone()));
    findings.warnings.extend((outcomes.untested > 0).then(|| retest::untested(outcomes.untested, "pairs")));
    findings.suspects.extend(outcomes.suspects.into_iter().map(|(_, suspect)| suspect));
    findings.named = outcomes.faults;
    Ok(())
}
