//! Ranks and hosts that multiply slowly.

use std::collections::BTreeMap;

use super::retest::{self, Bar, Confirmed, MOST_RETESTS, SCREENING};
use super::{Cluster, Findings, Setup, median, rounded};
use crate::model::{Diagnosis, Result, Suspect, SuspectKind};

pub fn investigate(
    setup: &Setup,
    survey: &Diagnosis,
    cluster: &mut dyn Cluster,
    findings: &mut Findings,
) -> Result<()> {
    // Microseconds from GFLOP/s, and the reverse.
    let convert = |figure: f64| setup.matmul_flops / figure / 1e3;
    let times_us = survey.ranks.iter().map(|rank| convert(rank.gflop_per_s));
    let bar = Bar { factor: setup.matmul_factor, least_excess_us: 0.0 };
    let typical_us = median(times_us.clone().collect());
    let screen_us = typical_us.max(SCREENING * bar.above(typical_us));
    let (mut slow, normal): (Vec<_>, Vec<_>) = times_us.enumerate().partition(|&(_, us)| us > screen_us);
    slow.sort_by(|a, b| b.1.total_cmp(&a.1));
    if slow.len() > MOST_RETESTS {
        findings.warnings.push(retest::untested(slow.len() - MOST_RETESTS, "matmul rates"));
    }

    let controls = retest::controls(normal);
    let mut by_host: BTreeMap<usize, Vec<(usize, Confirmed)>> = BTreeMap::new();
    for (rank, _) in slow.into_iter().take(MOST_RETESTS) {
        match retest::alone(rank, &controls, bar, |rank| Ok(cluster.matmul_us(&[rank])?[0]))? {
            Some(confirmed) => by_host.entry(setup.host_of_rank[rank]).or_default().push((rank, confirmed)),
            None => findings.cleared += 1,
        }
    }

    let evidence = |name: String, rank: usize, Confirmed { suspect_us, control_us }| {
        format!(
            "{name} computes slowly: tested alone, rank {rank} multiplied at {} GFLOP/s, and normal \
             ranks at {} GFLOP/s",
            rounded(convert(suspect_us)),
            rounded(convert(control_us))
        )
    };
    for (host, slow) in by_host {
        let ranks = setup.ranks_on(host);
        if ranks.len() > 1 && slow.len() == ranks.len() {
            let evidence = evidence(setup.host_name(host), slow[0].0, slow[0].1);
            findings.suspects.push(Suspect { kind: SuspectKind::Host, ranks, evidence });
        } else {
            findings.suspects.extend(slow.into_iter().map(|(rank, confirmed)| Suspect {
                kind: SuspectKind::Rank,
                ranks: vec![rank],
                evidence: evidence(setup.rank_name(rank), rank, confirmed),
            }));
        }
    }
    Ok(())
}
