//! Runs on pairs of hosts, under the model that `diagnose` uses. Nothing can be measured again here.

use std::collections::HashMap;

use itertools::Itertools;

use super::digest::Run;
use super::sample::{Charge, PLAIN_FACTOR, Sample, Test};
use crate::io::text::{self, figure};
use crate::model::FindingKind::{Doubt, HostGroups, SlowHost, SlowPair};
use crate::model::{Catalogue, grouped, median};
use crate::results::analysis::evidence::robust_deviation;
use crate::results::analysis::pairs::{Fit, Measured, Tier, Way, level};
use crate::results::analysis::verdict::{THIN, listed};

/// Fewer slow pairs between two groups are as likely to be faults as to show a trunk.
const FEWEST_CROSSINGS: usize = 3;
/// Among more hosts than this, one fast pair is no measure for all the others.
const FEW_HOSTS: usize = 4;
/// A pair that was run once must lie this many standard deviations below the others to be a fault.
const DEVIATIONS: f64 = 5.0;

/// One test's pairs, for a heat map.
pub struct PairTable<'a> {
    pub test: String,
    pub hosts: Vec<&'a str>,
    pub pairs: Vec<Pair>,
    /// The nearest tier that was found.
    pub racks: HashMap<&'a str, usize>,
}

#[derive(Clone, Copy)]
pub struct Pair {
    pub ends: [usize; 2],
    pub gb_per_s: f64,
    /// Of normal hosts in their places.
    pub normal_gb_per_s: f64,
}

struct Trial<'a, 'b> {
    test: &'b Test<'a>,
    hosts: Vec<&'a str>,
    /// The ends and the best rate of each of the test's sets.
    pairs: Vec<([usize; 2], f64)>,
    fit: Fit,
    /// For each tier, the rate of a normal pair across it, if that is known.
    trunks: Vec<Option<f64>>,
}

pub fn judge<'a>(
    test: &Test<'a>,
    racks: Option<&HashMap<&str, usize>>,
    charges: &mut Vec<Charge<'a>>,
) -> PairTable<'a> {
    let mut hosts = Catalogue::default();
    test.sets.keys().flatten().sorted().for_each(|&host| _ = hosts.number(host));
    let pair = |(set, samples): (&Vec<&'a str>, &Vec<Sample>)| {
        ([0, 1].map(|end| hosts.number(set[end])), Sample::best(samples))
    };
    let pairs = Vec::from_iter(test.sets.iter().map(pair));
    let hosts = hosts.items;
    let fastest =
        Vec::from_iter((0..pairs.len()).k_largest_by(2, |&a, &b| pairs[a].1.total_cmp(&pairs[b].1)));
    let most = if hosts.len() > FEW_HOSTS { pairs[fastest[1]].1 } else { f64::INFINITY };
    // A collective sends both ways, and runs at the slower of them.
    let measured = pairs.iter().flat_map(|&([a, b], rate)| {
        [[a, b], [b, a]].map(|hosts| Measured { hosts, adapters: None, gb_per_s: rate.min(most) })
    });
    let given =
        racks.and_then(|racks| hosts.iter().map(|host| racks.get(host).copied()).collect::<Option<Vec<_>>>());
    let fit = Fit::new(hosts.len(), &Vec::from_iter(measured), given.as_deref(), None);
    let crossing = grouped(pairs.iter().map(|&(ends, rate)| (fit.crossed(ends), rate)));
    let trunk = |(tier, found): (usize, &Tier)| {
        let rates = crossing.get(&(tier + 1))?;
        let is_shown = rates.len() >= FEWEST_CROSSINGS || tier == 0 && given.is_some();
        is_shown.then(|| found.gb_per_s.unwrap_or_else(|| level(rates).0))
    };
    let trunks = fit.tiers.iter().enumerate().map(trunk).collect();
    let trial = Trial { test, hosts, pairs, fit, trunks };
    let rate = trial.pairs[fastest[0]].1;
    if rate >= PLAIN_FACTOR * most {
        let hosts = trial.names(trial.pairs[fastest[0]].0);
        let sentence = format!(
            "only {} reach {} GB/s, and no other pair has more than {}",
            text::list(&hosts),
            figure(rate),
            figure(most)
        );
        charges.push(test.charge(Doubt, hosts, sentence, most / rate, trial.runs([fastest[0]])));
    }
    charges.extend(trial.slow_hosts().into_iter().chain(trial.slow_pairs()).chain(trial.groups()));
    trial.table()
}

impl<'a> Trial<'a, '_> {
    fn names(&self, hosts: impl IntoIterator<Item = usize>) -> Vec<&'a str> {
        hosts.into_iter().map(|host| self.hosts[host]).collect()
    }

    fn runs(&self, pairs: impl IntoIterator<Item = usize>) -> Vec<&'a Run> {
        pairs.into_iter().flat_map(|pair| &self.test.sets[pair]).map(|sample| sample.run).collect()
    }

    fn trunk(&self, ends: [usize; 2]) -> Option<f64> {
        self.trunks[self.fit.crossed(ends).checked_sub(1)?]
    }

    fn normal(&self, ends: [usize; 2]) -> f64 {
        self.fit.normal_gb_per_s.min(self.trunk(ends).unwrap_or(f64::INFINITY))
    }

    fn slow_hosts(&self) -> Vec<Charge<'a>> {
        let of_host =
            grouped(self.pairs.iter().enumerate().flat_map(|(at, (ends, _))| ends.map(|end| (end, at))));
        let lagging = self.fit.lagging.iter().filter(|end| end.way == Way::Sending);
        let far_below = lagging.filter(|end| end.factor * end.gb_per_s <= end.normal_gb_per_s);
        let charges = far_below.map(|end| {
            let (name, own) = (self.hosts[end.host], &of_host[&end.host]);
            let mut sentence = format!(
                "{name}: at most {} GB/s with all {} of its partners, where other pairs reach {}",
                figure(end.gb_per_s),
                own.len(),
                figure(end.normal_gb_per_s)
            );
            let is_slow = self.fit.is_slow(end);
            if !is_slow {
                sentence += " (it may be alone in its rack, which --racks would settle)";
            }
            let (kind, share) = (if is_slow { SlowHost } else { Doubt }, end.gb_per_s / end.normal_gb_per_s);
            self.test.charge(kind, vec![name], sentence, share, self.runs(own.iter().copied())).sure(is_slow)
        });
        charges.collect()
    }

    fn slow_pairs(&self) -> Vec<Charge<'a>> {
        let is_unshown = |ends| self.fit.crossed(ends) > 0 && self.trunk(ends).is_none();
        let expected = |ends| match is_unshown(ends) {
            true => self.fit.normal_gb_per_s,
            false => self.fit.expected(ends).min(self.normal(ends)),
        };
        let shares = Vec::from_iter(self.pairs.iter().map(|&(ends, rate)| rate / expected(ends)));
        let logs = || shares.iter().map(|share| share.ln());
        let noise = median(logs()).and_then(|centre| robust_deviation(logs(), centre)).unwrap_or(0.0);
        let slow = Vec::from_iter((0..shares.len()).filter(|&at| shares[at] * self.fit.pair_factor <= 1.0));
        // Many slow pairs are the network's design or its load, in a pattern that no groups explain.
        let is_rare = 3 * slow.len() <= shares.len();
        let charge = |at: usize| {
            let (ends, rate) = self.pairs[at];
            let hosts = self.names(ends);
            let sentence = format!(
                "{}: {} GB/s, where their like reach {}",
                text::list(&hosts),
                figure(rate),
                figure(expected(ends))
            );
            let is_plain = shares[at] * PLAIN_FACTOR.max((DEVIATIONS * noise).exp()) <= 1.0;
            let is_sure = is_rare && !is_unshown(ends) && (is_plain || self.test.sets[at].len() > 1);
            self.test.charge(SlowPair, hosts, sentence, shares[at], self.runs([at])).sure(is_sure)
        };
        let partners = self.pairs.iter().flat_map(|(ends, _)| *ends).counts();
        let struck = grouped(slow.iter().flat_map(|&at| self.pairs[at].0.map(|end| (end, at))));
        let hubs = struck
            .into_iter()
            .filter(|(host, own)| is_rare && own.len() > 2 && 2 * own.len() >= partners[host]);
        let hubs = hubs.map(|(host, own)| {
            let (name, share) = (self.hosts[host], own.len() as f64 / partners[&host] as f64);
            let sentence = format!(
                "{name} is slow with {} of its {} partners, and normal with the rest",
                own.len(),
                partners[&host]
            );
            self.test.charge(Doubt, vec![name], sentence, 1.0 - share, self.runs(own))
        });
        slow.iter().copied().map(charge).chain(hubs).collect()
    }

    fn groups(&self) -> Vec<Charge<'a>> {
        let mut nearer = self.fit.normal_gb_per_s;
        let tiers =
            self.fit.tiers.iter().zip(&self.trunks).zip(1..).filter_map(|((tier, trunk), crossed)| {
                let (far, near) = ((*trunk)?, std::mem::replace(&mut nearer, (*trunk)?));
                let members = grouped(tier.group_of_host.iter().zip(0..)).into_values();
                let groups = Vec::from_iter(members.map(|members| self.names(members)));
                let sentence = format!(
                    "{} have {} GB/s between them and {} within, as racks do",
                    listed(&groups),
                    figure(far),
                    figure(near)
                );
                let across =
                    (0..self.pairs.len()).filter(|&at| self.fit.crossed(self.pairs[at].0) == crossed);
                let charge =
                    self.test.charge(HostGroups, Vec::new(), sentence, far / near, self.runs(across));
                (far < THIN * near).then_some(Charge { groups, ..charge })
            });
        tiers.collect()
    }

    fn table(self) -> PairTable<'a> {
        let tier = self.fit.tiers.first().filter(|_| self.trunks[0].is_some());
        let racks = tier
            .into_iter()
            .flat_map(|tier| self.hosts.iter().copied().zip(tier.group_of_host.iter().copied()));
        let pair = |&(ends, gb_per_s): &([usize; 2], f64)| Pair {
            ends,
            gb_per_s,
            normal_gb_per_s: self.normal(ends),
        };
        let (racks, pairs) = (racks.collect(), self.pairs.iter().map(pair).collect());
        PairTable { test: self.test.name.clone(), hosts: self.hosts, pairs, racks }
    }
}
