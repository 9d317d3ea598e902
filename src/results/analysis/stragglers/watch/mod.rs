//! Faults that come and go. Pairs exchange messages round after round with changing partners, so
//! the slow samples of a faulty host have it in common.

mod log;

use log::{Count, Log, Sample};
use statrs::distribution::{DiscreteCDF, Hypergeometric};

use super::scope::{Scope, Way};
use super::{Cluster, Findings, Pair, Setup, median, percent, rounds};
use crate::model::{Result, Spell, Watch};
use crate::results::render::text;
use crate::results::time::{Time, rfc3339};

/// A sample lasts about this long, so that a fault of a second meets several partners.
const SAMPLE_US: f64 = 80_000.0;
const MOST_PASSES: usize = 2000;
const SAVE_EVERY_MS: f64 = 5000.0;
/// The chance that a healthy cluster has any host, or any link, named.
const FALSE_ALARM_CHANCE: f64 = 0.01;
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
    let mut exchange = |round: &[Pair], passes| -> Result<(Vec<f64>, f64)> {
        let pairs: Vec<Vec<Pair>> =
            round.iter().map(|&pair| rounds::counterparts(&ends.ranks, pair)).collect();
        let mut times = cluster.exchanges(&pairs.concat(), passes)?.into_iter();
        let mut slowest = |count| times.by_ref().take(count).map(|time| time.mean_us).fold(0.0, f64::max);
        Ok((pairs.iter().map(|ranks| slowest(ranks.len())).collect(), cluster.unix_ms()))
    };
    let (first_us, started) = exchange(&plan[0], 2)?;
    let passes = ((SAMPLE_US / median(first_us)).round() as usize).clamp(1, MOST_PASSES);

    let mut log = Log::new(super::links::mildest_bar(setup, !are_hosts).factor);
    let (mut now, mut saved) = (started, started);
    for round in plan.iter().cycle() {
        let (times_us, finished_unix_ms) = exchange(round, passes)?;
        let during =
            Spell { started_unix_ms: std::mem::replace(&mut now, finished_unix_ms), finished_unix_ms };
        log.add(during, round.iter().zip(times_us).map(|(&pair, us)| Sample { pair, us }).collect());
        if now - started >= duration_ms {
            break;
        }
        if now - saved >= SAVE_EVERY_MS {
            let (so_far, findings) = ends.conclude(&log, now - started);
            save(so_far, findings)?;
            saved = now;
        }
    }
    Ok(ends.conclude(&log, now - started))
}

impl Ends<'_> {
    fn conclude(&self, log: &Log, watched_ms: f64) -> (Watch, Findings) {
        let (mut counts, shared) = log.counts();
        let mut findings = Findings::default();
        let all = Count::sum(counts.iter().map(|(_, count)| count));
        if counts.iter().any(|(_, count)| count.samples < FEWEST_SAMPLES) {
            findings.warnings.push(format!(
                "some pairs were sampled fewer than {FEWEST_SAMPLES} times, which is too few to show a fault that comes \
                 and goes; raise --duration, or lower --size or --rounds"
            ));
        }
        while let Some((scope, is_its)) = self.likeliest(&counts) {
            let own = Count::sum(
                counts
                    .extract_if(.., |(pair, _)| is_its(*pair))
                    .collect::<Vec<_>>()
                    .iter()
                    .map(|(_, count)| count),
            );
            let lost = (own.lost_ms / own.watched_ms).clamp(0.0, 1.0);
            let finding = format!(
                "is slow at times: in {} of its {} samples it had about {} of its usual bandwidth, {}; over the \
                 whole watch that costs a whole-cluster all_reduce up to {}",
                own.slow,
                own.samples,
                percent(own.slow_shares / own.slow as f64),
                when(&own.spells),
                percent(lost)
            );
            let mut suspect = scope.accuse(self.setup, &finding);
            (suspect.all_reduce_loss_percent, suspect.spells) = (Some(100.0 * lost), own.spells);
            findings.suspects.push(suspect);
            findings.named.push(scope);
        }
        let rest = Count::sum(counts.iter().map(|(_, count)| count).chain([&shared]));
        let slow_ms: f64 =
            rest.spells.iter().map(|spell| spell.finished_unix_ms - spell.started_unix_ms).sum();
        if slow_ms >= LEAST_SLOW_MS {
            findings.doubts.push(format!(
                "pairs that share no one host or link were slow {}; other traffic, a switch or busy CPUs can do that",
                when(&rest.spells)
            ));
        }
        let (seconds, slow_samples) = (watched_ms / 1e3, all.slow + shared.slow);
        (Watch { seconds, samples: all.samples, slow_samples, unexplained: rest.spells }, findings)
    }

    /// The end or link on which the slow samples gather most clearly, and a test for its pairs.
    fn likeliest(&self, counts: &[(Pair, Count)]) -> Option<(Scope, impl Fn(Pair) -> bool + use<>)> {
        // The samples, the slow ones, their time, and the most slow ones with one partner.
        let mut by_end = vec![(0, 0, 0.0, 0); self.ranks.len()];
        let (mut samples, mut slow) = (0, 0);
        for ((a, b), count) in counts {
            (samples, slow) = (samples + count.samples, slow + count.slow);
            for end in [a, b] {
                let sums = &mut by_end[*end];
                *sums = (
                    sums.0 + count.samples,
                    sums.1 + count.slow,
                    sums.2 + count.slow_ms,
                    count.slow.max(sums.3),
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
            if self.ranks.len() == 2 {
                // The only path has no rival to be compared with.
                return (own >= 0.05).then_some(0.0);
            }
            let tail = Hypergeometric::new(samples, slow, own_samples).ok()?.sf(own_slow - 1);
            Some(tail * rivals as f64).filter(|&chance| chance <= FALSE_ALARM_CHANCE)
        };
        // An end whose slow samples are mostly with one partner points to their link.
        let ends = by_end.iter().enumerate().filter(|(_, sums)| 3 * sums.3 <= 2 * sums.1);
        let end =
            ends.filter_map(|(end, sums)| Some((chance(sums.0, sums.1, sums.2, by_end.len())?, (end, end))));
        let links = counts.iter().filter_map(|(pair, count)| {
            Some((chance(count.samples, count.slow, count.slow_ms, counts.len())?, *pair))
        });
        let (_, (a, b)) = end.chain(links).min_by(|one, other| one.0.total_cmp(&other.0))?;
        let scope = match (a == b, self.are_hosts) {
            (true, true) => Scope::Host(a, Way::Sending),
            (true, false) => Scope::Rank(a, Way::Sending),
            (false, true) => Scope::BetweenHosts(a, b),
            (false, false) => Scope::Pair((a, b)),
        };
        Some((scope, move |pair: Pair| if a == b { pair.0 == a || pair.1 == a } else { pair == (a, b) }))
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
