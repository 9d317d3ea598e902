//! Ranks that come late to a collective. Everyone waits for such a rank, so it shows the shortest
//! time inside.

use super::retest::{self, MOST_RETESTS};
use super::{Arrival, Cluster, Findings, Setup, median};
use crate::io::text;
use crate::model::{Diagnosis, Result, Suspect, SuspectKind};

const LEAST_LATENESS_US: f64 = 50.0;
/// Two ranks can leave a meeting one latency apart, and that makes their next times differ by two.
/// Twice that is allowed, because a latency is the best of many tries.
const LATENCIES_ALLOWED: f64 = 4.0;

/// For each rank and collective, how much longer the median of the other ranks spent inside.
pub fn leads(arrivals: &[Vec<Arrival>]) -> Vec<Vec<f64>> {
    let mut leads = vec![Vec::new(); arrivals.len()];
    for index in 0..arrivals[0].len() {
        let mut sorted: Vec<f64> = arrivals.iter().map(|rank| rank[index].total_us()).collect();
        sorted.sort_by(f64::total_cmp);
        let middle = (sorted.len() - 1) / 2;
        for (leads, rank) in leads.iter_mut().zip(arrivals) {
            let own = rank[index].total_us();
            leads.push(sorted[middle + usize::from(own <= sorted[middle])] - own);
        }
    }
    leads
}

pub fn investigate(
    setup: &Setup,
    survey: &Diagnosis,
    cluster: &mut dyn Cluster,
    findings: &mut Findings,
) -> Result<()> {
    let mut in_order = Vec::from_iter(survey.ranks.iter().map(|rank| rank.lateness_us).enumerate());
    in_order.sort_by(|a, b| a.1.total_cmp(&b.1));
    let ((first, first_us), (middle, middle_us)) = (in_order[0], in_order[in_order.len() / 2]);
    // Where most ranks are late, the earliest is the norm.
    let most_are_late = first_us <= -LEAST_LATENESS_US
        && middle_us < LEAST_LATENESS_US
        && late_alone(setup, cluster, middle, &[first])?.is_some();
    let norm_us = if most_are_late { first_us } else { 0.0 };
    let by_rank = || in_order.iter().map(|&(rank, us)| (rank, us - norm_us));
    let mut late: Vec<_> = by_rank().filter(|&(_, us)| us >= LEAST_LATENESS_US).collect();
    late.sort_by(|a, b| b.1.total_cmp(&a.1));
    if late.len() > MOST_RETESTS {
        findings.warnings.push(retest::untested(late.len() - MOST_RETESTS, "late ranks"));
    }
    for (rank, survey_us) in late.into_iter().take(MOST_RETESTS) {
        let is_partner =
            |&(other, us): &(usize, f64)| other != rank && (!most_are_late || us < LEAST_LATENESS_US);
        let partners = retest::controls(by_rank().filter(is_partner).collect());
        let Some(alone_us) = late_alone(setup, cluster, rank, &partners)? else {
            findings.cleared += 1;
            continue;
        };
        let evidence = format!(
            "{} comes late: it entered collectives {} us after the other ranks, and {} us late when \
             tested alone with one partner at a time, which every all_reduce waits for",
            setup.rank_name(rank),
            text::figure(survey_us),
            text::figure(alone_us)
        );
        findings
            .suspects
            .push(Suspect { is_waited_for: true, ..Suspect::new(SuspectKind::Rank, vec![rank], evidence) });
    }
    Ok(())
}

/// The rank's lateness, if in each of three series its partner waits for it even at best.
fn late_alone(
    setup: &Setup,
    cluster: &mut dyn Cluster,
    rank: usize,
    partners: &[usize],
) -> Result<Option<f64>> {
    let mut all_leads = Vec::new();
    for &partner in partners.iter().cycle().take(3) {
        let latency_us = cluster.latency_us(&[(rank, partner)])?[0];
        let arrivals = cluster.arrivals(&[rank, partner])?;
        let [own_us, partner_us] =
            [0, 1].map(|side| arrivals[side].iter().map(Arrival::total_us).fold(f64::INFINITY, f64::min));
        // Ranks that share a core wait for their turn in every collective, and that is no fault.
        let turn_us = if setup.crowded { own_us } else { 0.0 };
        if partner_us - own_us < LEAST_LATENESS_US.max(LATENCIES_ALLOWED * latency_us).max(turn_us) {
            return Ok(None);
        }
        all_leads.push(partner_us - own_us);
    }
    Ok(Some(median(all_leads)))
}
