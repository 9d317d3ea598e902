//! Hosts and adapters that the model of the pairs finds slow, each tested alone before it is named.

use super::retest::{self, Alone, Bar};
use super::scope::{Scope, Way};
use super::{Cluster, Findings, Pair, Setup, Survey};
use crate::io::text;
use crate::model::{PairFigures, Result};
use crate::results::analysis::pairs::{Fit, Lagging};

const WITNESSES: usize = 3;
/// Tests alone run one after another. After so many ends, each that is plainly slow gets one
/// witness, and those that a
/// trunk may explain get none.
const MOST_THOROUGH: usize = 32;

pub fn investigate(
    setup: &Setup,
    survey: &mut Survey,
    cluster: &mut dyn Cluster,
    findings: &mut Findings,
) -> Result<()> {
    let (fit, surveyed) =
        (survey.fit.clone(), survey.diagnosis.pairs_of_hosts().copied().collect::<Vec<_>>());
    let hosts = |pair: &PairFigures| [pair.from, pair.to].map(|rank| setup.host_of_rank[rank]);
    let mut lags = vec![[false; 2]; setup.host_count()];
    fit.lagging
        .iter()
        .filter(|end| end.adapter.is_none())
        .for_each(|end| lags[end.host][end.way as usize] = true);
    let is_normal = |pair: &&PairFigures| !lags[hosts(pair)[0]][0] && !lags[hosts(pair)[1]][1];
    let mut normal = Vec::from_iter(surveyed.iter().filter(is_normal));
    normal.sort_by(|a, b| a.typical_gb_per_s().total_cmp(&b.typical_gb_per_s()));

    let (mut settled, mut behind_trunks, mut raised) = (Vec::new(), Vec::new(), Vec::new());
    for (number, end) in fit.lagging.iter().enumerate() {
        if [None, end.adapter].iter().any(|&adapter| settled.contains(&(end.host, adapter))) {
            continue;
        }
        let nearest = normal.partition_point(|pair| pair.typical_gb_per_s() < end.normal_gb_per_s);
        let first = nearest.saturating_sub(1).min(normal.len().saturating_sub(WITNESSES));
        let controls = normal[first..].iter().take(WITNESSES).rev().map(|pair| (pair.from, pair.to));
        let (controls, bar) = (Vec::from_iter(controls), Bar::times(end.factor));
        let count = match (number < MOST_THOROUGH, end.may_be_trunk) {
            (true, true) => 1,
            (false, true) => 0,
            (false, false) if fit.is_slow(end) => 1,
            (_, false) => WITNESSES,
        };
        let (mut heard, mut is_cleared) = (Vec::<Alone>::new(), controls.is_empty());
        for figures in end.witnesses.iter().take(if is_cleared { 0 } else { count }).map(|&at| surveyed[at]) {
            let (witness, mut least_us) = ((figures.from, figures.to), f64::INFINITY);
            let time_us = |pair: Pair| {
                let us = cluster.transfers(&[pair])?[0].median_us;
                least_us = if pair == witness { least_us.min(us) } else { least_us };
                Ok(us)
            };
            let alone = retest::alone(witness, &controls, bar, time_us)?;
            raised.push((witness, setup.convert(alone.map_or(least_us, |alone| alone.suspect_us))));
            is_cleared = alone.is_none();
            heard.extend(alone);
            if is_cleared {
                break;
            }
        }
        if is_cleared {
            findings.cleared += 1;
            continue;
        }
        settled.push((end.host, end.adapter));
        let best = heard.iter().min_by(|a, b| a.suspect_us.total_cmp(&b.suspect_us));
        let Some(&best) = best.filter(|_| !end.may_be_trunk) else {
            behind_trunks.push(setup.host_name(end.host));
            continue;
        };
        let scope = match end.adapter {
            Some(place) => Scope::Adapter(setup.ranks_on(end.host)[place]),
            None => Scope::Host(end.host, end.way),
        };
        let confirmed = heard.iter().filter(|alone| alone.is_slow(bar)).count();
        let words = words(setup, &fit, end, best);
        if 2 * confirmed > heard.len() && best.suspect_us >= bar.above(best.control_us) {
            let ring_us = best.control_us.max(setup.convert(fit.ring_gb_per_s()));
            let loss = (1.0 - ring_us / best.suspect_us).max(0.0);
            let cost = match loss {
                ..0.02 => "a trunk holds an all_reduce back as much".to_owned(),
                _ => format!("an all_reduce loses up to {}", text::percent(loss)),
            };
            let mut suspect = scope.accuse(setup, &format!("{words}; {cost}"));
            suspect.all_reduce_loss_percent = Some(100.0 * loss);
            findings.suspects.push(suspect);
            findings.named.push(scope);
        } else {
            findings.doubts.push(format!("{} {words}", scope.name(setup)));
        }
    }
    if !behind_trunks.is_empty() {
        findings.doubts.push(format!(
            "{} reached only the rate of a trunk, which suits a slow host as well as one that met no host \
             of its rack{}",
            text::list(behind_trunks),
            if setup.racks.is_some() { "" } else { "; --racks tells them apart" }
        ));
    }
    survey.raise(setup, &raised);
    Ok(())
}

fn words(setup: &Setup, fit: &Fit, end: &Lagging, alone: Alone) -> String {
    let is_as_slow = |other: &Lagging| {
        (other.host, other.adapter) == (end.host, end.adapter)
            && other.way != end.way
            && other.gb_per_s < 1.1 * end.gb_per_s
    };
    let does = match end.way {
        _ if fit.lagging.iter().any(is_as_slow) => "sends and receives",
        Way::Sending => "sends",
        Way::Receiving => "receives",
    };
    format!(
        "{does} at {}, {} of the normal {}",
        setup.rate(alone.suspect_us),
        text::percent(alone.control_us / alone.suspect_us),
        setup.rate(alone.control_us)
    )
}
