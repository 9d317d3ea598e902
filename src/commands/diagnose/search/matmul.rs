//! Ranks and hosts that multiply slowly.

use std::collections::BTreeMap;

use super::retest::{self, Alone, Bar, MOST_RETESTS};
use super::{Cluster, Findings, Setup};
use crate::io::text;
use crate::model::{Diagnosis, Result, Suspect, SuspectKind};

/// The state of a core's caches alone changes a product's time by less than this.
const LEAST_EXCESS_US: f64 = 20.0;

pub fn investigate(
    setup: &Setup,
    survey: &Diagnosis,
    cluster: &mut dyn Cluster,
    findings: &mut Findings,
) -> Result<()> {
    // Microseconds from GFLOP/s, and the reverse.
    let convert = |figure: f64| setup.matmul_flops / figure / 1e3;
    let times_us = survey.ranks.iter().map(|rank| convert(rank.gflop_per_s));
    let bar = Bar { factor: setup.matmul_factor, least_excess_us: LEAST_EXCESS_US };
    let mut by_time = Vec::from_iter(times_us.clone().enumerate());
    by_time.sort_by(|a, b| a.1.total_cmp(&b.1));
    let ((fastest, fastest_us), (middle, middle_us)) = (by_time[0], by_time[(by_time.len() - 1) / 2]);
    if bar.factor * middle_us < bar.above(middle_us) {
        findings.warnings.push(format!(
            "a matmul takes only {}, which is too short to show a slow rank; raise --mm-dim",
            text::time(middle_us)
        ));
    }
    // Where most ranks are slow, the fastest is the norm.
    let most_are_slow = middle_us > bar.screen().above(fastest_us)
        && retest::alone(middle, &[fastest], bar, |rank| Ok(cluster.matmul_us(&[rank])?[0]))?
            .is_some_and(|alone| alone.is_slow(bar));
    let screen_us = bar.screen().above(if most_are_slow { fastest_us } else { middle_us });
    let (mut slow, normal): (Vec<_>, Vec<_>) = times_us.enumerate().partition(|&(_, us)| us > screen_us);
    slow.sort_by(|a, b| b.1.total_cmp(&a.1));
    if slow.len() > MOST_RETESTS {
        findings.warnings.push(retest::untested(slow.len() - MOST_RETESTS, "matmul rates"));
    }

    let others = match most_are_slow {
        true => format!(
            "the fast ones ({})",
            text::some_of(normal.iter().map(|&(rank, _)| setup.rank_name(rank)))
        ),
        false => "normal ranks".to_owned(),
    };
    let controls = retest::controls(normal);
    let figures = |rank: usize, alone: Alone| {
        format!(
            "tested alone, rank {rank} multiplied at {} GFLOP/s, and {others} at {} GFLOP/s",
            text::figure(convert(alone.suspect_us)),
            text::figure(convert(alone.control_us))
        )
    };
    let mut by_host: BTreeMap<usize, Vec<(usize, Alone)>> = BTreeMap::new();
    for (rank, _) in slow.into_iter().take(MOST_RETESTS) {
        match retest::alone(rank, &controls, bar, |rank| Ok(cluster.matmul_us(&[rank])?[0]))? {
            Some(alone) if alone.is_slow(bar) => {
                by_host.entry(setup.host_of_rank[rank]).or_default().push((rank, alone));
            }
            Some(alone) => {
                findings.doubts.push(format!("{}: {}", setup.rank_name(rank), figures(rank, alone)))
            }
            None => findings.cleared += 1,
        }
    }

    let evidence = |name: String, rank, alone| format!("{name} computes slowly: {}", figures(rank, alone));
    for (host, slow) in by_host {
        let ranks = setup.ranks_on(host);
        if ranks.len() > 1 && slow.len() == ranks.len() {
            let evidence = evidence(setup.host_name(host), slow[0].0, slow[0].1);
            findings.suspects.push(Suspect::new(SuspectKind::Host, ranks, evidence));
        } else {
            findings.suspects.extend(slow.into_iter().map(|(rank, alone)| {
                let evidence = evidence(setup.rank_name(rank), rank, alone);
                Suspect { is_waited_for: true, ..Suspect::new(SuspectKind::Rank, vec![rank], evidence) }
            }));
        }
    }
    Ok(())
}
