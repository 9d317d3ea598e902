//! Faults that come and go. Pairs exchange messages round after round with changing partners, so
//! the slow samples of a faulty host have it in common.

mod log;
mod streaks;

use std::collections::BTreeSet;

use log::{Count, Log, Sample};
use statrs::distribution::{DiscreteCDF, Hypergeometric};

use super::scope::{Scope, Way};
use super::{Cluster, Findings, Pair, Setup, Transfer, median, rounds};
use crate::io::text;
use crate::io::time::{Time, rfc3339};
use crate::model::{Result, Spell, Watch};

/// A sample lasts about this long, so that a fault of a second meets several partners.
const SAMPLE_US: f64 = 80_000.0;
const MOST_PASSES: usize = 2000;
const SAVE_EVERY_MS: f64 = 5000.0;
/// The chance that a healthy cluster has any host, or any link, named.
const FALSE_ALARM_CHANCE: f64 = 0.01;
/// A stall is one sample however long it lasts, so there are few. A healthy cluster has none, so this
/// is only the chance that stalls with some other cause are put down to a host or a link.
const MISPLACED_STALLS_CHANCE: f64 = 0.05;
/// A suspect is slow at least so many times as often as the rest, and for so long in all.
const LEAST_EXCESS: f64 = 4.0;
const LEAST_SLOW_MS: f64 = 500.0;
/// A pair needs so many samples to have a normal to be compared with.
const FEWEST_SAMPLES: u64 = 4;

/// The ends of the pairs, which are hosts, or the ranks of a single host.
struct Ends<'a> {
    setup: &'a Setup,
    are_hosts: bool,
    ranks: Vec<Vec<usize>>,
}

/// A rank that waits for a CPU delays one pass, so the median counts, unless the passes stalled.
fn telling_us(time: &Transfer) -> f64 {
    if time.mean_us > 3.0 * time.median_us { time.mean_us } else { time.median_us }
}

/// Watches for `duration_ms`. `save` is given what is known so far, every few seconds.
pub fn watch(
    setup: &Setup,
    cluster: &mut dyn Cluster,
    duration_ms: f64,
    mut save: impl FnMut(Watch, Findings) -> Result<()>,
) -> Result<(Watch, Findings)> {
    let are_hosts = setup.host_count() > 1;
    let ranks = if are_hosts {
        setup.ranks_by_host()
    } else {
        (0..setup.world_size()).map(|rank| vec![rank]).collect()
    };
    let ends = Ends { setup, are_hosts, ranks };
    let plan = rounds::random(ends.ranks.len(), setup.most_rounds);
    let mut exchange = |round: &[Pair], passes| -> Result<(Vec<Sample>, Spell)> {
        let started_unix_ms = cluster.unix_ms();
        let mut samples = Vec::from_iter(round.iter().map(|&pair| Sample { pair, us: 0.0, both_us: 0.0 }));
        for is_back in [false, true] {
            let ranks =
                |&(a, b): &Pair| rounds::counterparts(&ends.ranks, if is_back { (b, a) } else { (a, b) });
            let pairs = Vec::from_iter(round.iter().map(ranks));
            let mut times = cluster.streams(&pairs.concat(), passes)?.into_iter();
            for (sample, ranks) in samples.iter_mut().zip(&pairs) {
                let own = Vec::from_iter(times.by_ref().take(ranks.len()));
                let slowest =
                    |us: fn(&Transfer) -> f64| passes as f64 * own.iter().map(us).fold(0.0, f64::max);
                sample.us = sample.us.max(slowest(telling_us));
                sample.both_us += slowest(|time| time.mean_us);
            }
        }
        Ok((samples, Spell { started_unix_ms, finished_unix_ms: cluster.unix_ms() }))
    };
    let (first, Spell { finished_unix_ms: started, .. }) = exchange(&plan[0], 2)?;
    let pass_us = median(first.iter().map(|sample| sample.both_us / 2.0).collect());
    let passes = ((SAMPLE_US / pass_us).round() as usize).clamp(1, MOST_PASSES);

    let mut log = Log::new(super::retest::mildest_bar(setup, !are_hosts).factor);
    let (mut now, mut saved, mut named_so_far) = (started, started, BTreeSet::new());
    for round in plan.iter().cycle() {
        let (samples, during) = exchange(round, passes)?;
        log.add(during, samples);
        now = during.finished_unix_ms;
        if now - started >= duration_ms {
            break;
        }
        if now - saved >= SAVE_EVERY_MS {
            let (so_far, findings) = ends.conclude(&log, now - started);
            named_so_far.extend(findings.named.iter().copied());
            save(so_far, findings)?;
            saved = now;
        }
    }
    let (watch, mut findings) = ends.conclude(&log, now - started);
    // A long watch can drown a short fault in its noise, and the user has been told of that fault.
    let is_named = |scope: &Scope| {
        findings
            .named
            .iter()
            .any(|fault| scope.pair(setup).map_or(fault == scope, |pair| fault.explains(setup, pair)))
    };
    let drowned = named_so_far.into_iter().filter(|scope| !is_named(scope));
    let drowned = Vec::from_iter(drowned.map(|scope| scope.name(setup)));
    findings.doubts.extend(
        drowned
            .iter()
            .map(|name| format!("{name} stood out for a part of the watch, but not over the whole of it")),
    );
    Ok((watch, findings))
}

impl Ends<'_> {
    fn conclude(&self, log: &Log, watched_ms: f64) -> (Watch, Findings) {
        let (mut counts, shared, streaks) = log.counts();
        let mut findings = Findings::default();
        let all = Count::sum(counts.iter().map(|(_, count)| count));
        if counts.iter().any(|(_, count)| count.samples < FEWEST_SAMPLES) {
            findings.warnings.push(format!(
                "some pairs were sampled fewer than {FEWEST_SAMPLES} times, which is too few to show a fault that comes \
                 and goes; raise --duration, or lower --size or --rounds"
            ));
        }
        let mut dropped = streaks.culprits();
        while let Some((a, b)) = dropped.next().or_else(|| self.culprit(&counts)) {
            let scope = self.scope((a, b));
            let is_its = |pair: Pair| if a == b { pair.0 == a || pair.1 == a } else { pair == (a, b) };
            let own = Count::sum(
                counts
                    .extract_if(.., |(pair, _)| is_its(*pair))
                    .collect::<Vec<_>>()
                    .iter()
                    .map(|(_, count)| count),
            );
            if own.slow == 0 {
                continue;
            }
            let lost = (own.lost_ms / own.watched_ms).clamp(0.0, 1.0);
            let finding = format!(
                "is slow at times: in {} of its {} samples it had about {} of its usual bandwidth, {}; over the \
                 whole watch that costs an all_reduce up to {}",
                own.slow,
                own.samples,
                text::percent(own.slow_shares / own.slow as f64),
                when(&own.spells),
                text::percent(lost)
            );
            let mut suspect = scope.accuse(self.setup, &finding);
            (suspect.all_reduce_loss_percent, suspect.spells) = (Some(100.0 * lost), own.spells);
            findings.suspects.push(suspect);
            findings.named.push(scope);
        }
        let rest = Count::sum(counts.iter().map(|(_, count)| count).chain([&shared]));
        let slow_ms: f64 =
            rest.spells.iter().map(|spell| spell.finished_unix_ms - spell.started_unix_ms).sum();
        if slow_ms >= LEAST_SLOW_MS && self.setup.crowded && 4 * rest.slow > all.samples {
            findings.doubts.push(format!(
                "faults that come and go were not checked: the ranks share CPUs, and {} of the samples \
                 were slow for no one host or link",
                text::percent(rest.slow as f64 / all.samples as f64)
            ));
        } else if slow_ms >= LEAST_SLOW_MS {
            findings.doubts.push(format!(
                "pairs were slow or stalled {}, and no host or link could be named for it; {}",
                when(&rest.spells),
                self.lead(&counts, &rest)
            ));
        }
        let (seconds, slow_samples) = (watched_ms / 1e3, all.slow + shared.slow);
        let worst_share = Some(1.0 / all.worst_slowdown.max(1.0));
        (
            Watch { seconds, samples: all.samples, slow_samples, worst_share, unexplained: rest.spells },
            findings,
        )
    }

    fn scope(&self, (a, b): Pair) -> Scope {
        match (a == b, self.are_hosts) {
            (true, true) => Scope::Host(a, Way::Sending),
            (true, false) => Scope::Rank(a, Way::Sending),
            (false, true) => Scope::BetweenHosts(a, b),
            (false, false) => Scope::Pair((a, b)),
        }
    }

    /// Where to look for the cause of the slow samples that no suspect explains.
    fn lead(&self, counts: &[(Pair, Count)], rest: &Count) -> String {
        let mut lost_ms = vec![0.0; self.ranks.len()];
        for ((a, b), count) in counts {
            lost_ms[*a] += count.lost_ms;
            lost_ms[*b] += count.lost_ms;
        }
        let ends = (0..lost_ms.len()).filter(|&end| lost_ms[end] > 0.75 * rest.lost_ms);
        match Vec::from_iter(ends.map(|end| self.scope((end, end)).name(self.setup))) {
            names if names.is_empty() => "other traffic, a switch or busy CPUs can do that".to_owned(),
            names => format!(
                "most of the time was lost with {}, which a longer --duration may confirm",
                text::list(names)
            ),
        }
    }

    /// An end goes before a link, because a few spells can happen to meet the same partner.
    fn culprit(&self, counts: &[(Pair, Count)]) -> Option<Pair> {
        let found = [
            self.likeliest(counts, |count| count.slow, FALSE_ALARM_CHANCE),
            self.likeliest(counts, |count| count.stalls, MISPLACED_STALLS_CHANCE),
        ];
        found.into_iter().flatten().min_by_key(|(a, b)| a != b)
    }

    /// The end or link on which the samples that `hits` counts gather most clearly. An end is
    /// given as a pair with itself.
    fn likeliest(&self, counts: &[(Pair, Count)], hits: fn(&Count) -> u64, most_chance: f64) -> Option<Pair> {
        if let (2, [(pair, count)]) = (self.ranks.len(), counts) {
            // The only path has no rival to be compared with.
            let is_slow = hits(count) > 1 && count.slow_ms >= LEAST_SLOW_MS.max(0.05 * count.watched_ms);
            return is_slow.then_some(*pair);
        }
        // The samples, the slow ones, their time, and the most slow ones with one partner.
        let mut by_end = vec![(0, 0, 0.0, 0); self.ranks.len()];
        let (mut samples, mut slow) = (0, 0);
        for ((a, b), count) in counts {
            (samples, slow) = (samples + count.samples, slow + hits(count));
            for end in [a, b] {
                let sums = &mut by_end[*end];
                *sums = (
                    sums.0 + count.samples,
                    sums.1 + hits(count),
                    sums.2 + count.slow_ms,
                    hits(count).max(sums.3),
                );
            }
        }
        // The chance that so many of the slow samples fall on one of `rivals` if none is at fault.
        let chance = |own_samples: u64, own_slow: u64, slow_ms: f64, rivals: usize| {
            let rate = |slow: u64, samples: u64| slow as f64 / samples.max(1) as f64;
            let (own, rest) = (rate(own_slow, own_samples), rate(slow - own_slow, samples - own_samples));
            if own_slow < 2 || slow_ms < LEAST_SLOW_MS || own < LEAST_EXCESS * rest {
                return None;
            }
            let tail = Hypergeometric::new(samples, slow, own_samples).ok()?.sf(own_slow - 1);
            Some(tail * rivals as f64).filter(|&chance| chance <= most_chance)
        };
        // An end whose slow samples are mostly with one partner points to their link.
        let ends = by_end.iter().enumerate().filter(|(_, sums)| 3 * sums.3 <= 2 * sums.1);
        let end =
            ends.filter_map(|(end, sums)| Some((chance(sums.0, sums.1, sums.2, by_end.len())?, (end, end))));
        let links = counts.iter().filter_map(|(pair, count)| {
            Some((chance(count.samples, hits(count), count.slow_ms, counts.len())?, *pair))
        });
        let by_chance = |one: &(f64, Pair), other: &(f64, Pair)| one.0.total_cmp(&other.0);
        Some(end.min_by(by_chance).or_else(|| links.min_by(by_chance))?.1)
    }
}

/// As in `at 2026-03-01T02:00:05Z for 1.0 s and 02:00:10 for 1.1 s`.
fn when(spells: &[Spell]) -> String {
    let mut last_day = None;
    let words = spells.iter().map(|spell| {
        let time = Time::from_timestamp((spell.started_unix_ms / 1e3) as i64, 0).unwrap_or_default();
        let is_same_day = last_day.replace(time.date_naive()) == Some(time.date_naive());
        let start = if is_same_day { time.format("%T").to_string() } else { rfc3339(time) };
        format!("{start} for {:.1} s", (spell.finished_unix_ms - spell.started_unix_ms) / 1e3)
    });
    format!("at {}", text::list(words))
}
