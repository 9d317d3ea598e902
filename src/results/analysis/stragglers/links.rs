//! Slow pairs, and the host, rank or link that explains them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::retest::{self, Bar, Confirmed, MOST_RETESTS, SCREENING};
use super::{Cluster, Findings, Pair, Setup, quantile, rounded};
use crate::model::{Diagnosis, PairFigures, Result, Suspect, SuspectKind};

/// Slow pairs that must stay slow alone before what they share is named.
const WITNESSES: usize = 3;
/// Placement on cores and sockets alone changes a latency by this much.
const LEAST_EXTRA_LATENCY_US: f64 = 50.0;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Metric {
    Bandwidth,
    Latency,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Way {
    Sending,
    Receiving,
}

/// The pairs that one fault would slow down. Broader faults sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Scope {
    Host(usize, Way),
    Rank(usize, Way),
    BetweenHosts(usize, usize),
    Pair(Pair),
}

impl Scope {
    fn all_of(setup: &Setup, (from, to): Pair) -> impl Iterator<Item = Self> {
        let (source, destination) = (setup.host_of_rank[from], setup.host_of_rank[to]);
        let ends = [
            Self::Host(source, Way::Sending),
            Self::Host(destination, Way::Receiving),
            Self::Rank(from, Way::Sending),
            Self::Rank(to, Way::Receiving),
        ];
        ends.into_iter().chain((source != destination).then_some(Self::BetweenHosts(source, destination)))
    }

    /// Whether the fault touches this pair, in either direction.
    fn explains(self, setup: &Setup, (from, to): Pair) -> bool {
        let hosts = [setup.host_of_rank[from], setup.host_of_rank[to]];
        match self {
            Self::Host(host, _) => hosts.contains(&host),
            Self::Rank(rank, _) => from == rank || to == rank,
            Self::BetweenHosts(a, b) => hosts == [a, b] || hosts == [b, a],
            Self::Pair(pair) => pair == (from, to) || pair == (to, from),
        }
    }
}

pub fn investigate(
    setup: &Setup,
    survey: &Diagnosis,
    cluster: &mut dyn Cluster,
    findings: &mut Findings,
) -> Result<()> {
    let mut named = Vec::new();
    for same_host in [false, true] {
        let pairs: Vec<_> = survey.pairs.iter().filter(|pair| pair.same_host == same_host).collect();
        for metric in [Metric::Bandwidth, Metric::Latency] {
            if let Some(inquiry) = Inquiry::open(setup, metric, &pairs, &named) {
                named.extend(inquiry.conclude(cluster, findings)?);
            }
        }
    }
    Ok(())
}

/// One metric, over pairs that are alike: all within hosts, or all across them.
struct Inquiry<'a> {
    setup: &'a Setup,
    metric: Metric,
    same_host: bool,
    bar: Bar,
    controls: Vec<Pair>,
    /// Slow or not. A pair that a named fault touches says nothing about its other end.
    unexplained: Vec<Pair>,
    /// How many of those lie in each scope that holds a slow one.
    measured: HashMap<Scope, usize>,
    /// Neither cleared nor explained yet; the slowest first.
    slow: Vec<Pair>,
}

/// The pairs that stand out in their class, by either metric.
pub fn outliers(setup: &Setup, pairs: &[PairFigures]) -> Vec<Pair> {
    let mut found = BTreeSet::new();
    for same_host in [false, true] {
        let class: Vec<_> = pairs.iter().filter(|pair| pair.same_host == same_host).collect();
        let inquiries =
            [Metric::Bandwidth, Metric::Latency].map(|metric| Inquiry::open(setup, metric, &class, &[]));
        found.extend(inquiries.into_iter().flatten().flat_map(|inquiry| inquiry.slow));
    }
    found.into_iter().collect()
}

impl<'a> Inquiry<'a> {
    /// `None` if no pair stands out, other than those that the `named` faults explain.
    fn open(setup: &'a Setup, metric: Metric, pairs: &[&PairFigures], named: &[Scope]) -> Option<Self> {
        let same_host = pairs.first()?.same_host;
        let time_us = |pair: &&PairFigures| match metric {
            Metric::Bandwidth => setup.message_bytes as f64 / pair.gb_per_s / 1e3,
            Metric::Latency => pair.latency_us,
        };
        let bar = match metric {
            Metric::Bandwidth => Bar { factor: setup.link_factor, least_excess_us: 0.0 },
            Metric::Latency => {
                Bar { factor: 2.0 * setup.link_factor, least_excess_us: LEAST_EXTRA_LATENCY_US }
            }
        };
        // Among three ends, a slow one is in two pairs out of three, and would set the median.
        let ends = if same_host { setup.world_size() } else { setup.host_of_rank.iter().max()? + 1 };
        let typical_us = quantile(pairs.iter().map(time_us).collect(), if ends <= 3 { 0.25 } else { 0.5 });
        let screen_us = typical_us.max(SCREENING * bar.above(typical_us));

        let timed = pairs.iter().map(|pair| ((pair.from, pair.to), time_us(pair)));
        let (mut slow, normal): (Vec<_>, Vec<_>) = timed.partition(|&(_, us)| us > screen_us);
        let is_unexplained = |pair: &Pair| !named.iter().any(|scope| scope.explains(setup, *pair));
        slow.retain(|(pair, _)| is_unexplained(pair));
        slow.sort_by(|a, b| b.1.total_cmp(&a.1));
        let slow: Vec<Pair> = slow.into_iter().map(|(pair, _)| pair).collect();
        if slow.is_empty() {
            return None;
        }
        let scopes = slow.iter().flat_map(|&pair| Scope::all_of(setup, pair));
        let mut measured: HashMap<Scope, usize> = scopes.map(|scope| (scope, 0)).collect();
        let unexplained: Vec<Pair> =
            pairs.iter().map(|pair| (pair.from, pair.to)).filter(is_unexplained).collect();
        for scope in unexplained.iter().flat_map(|&pair| Scope::all_of(setup, pair)) {
            measured.entry(scope).and_modify(|count| *count += 1);
        }
        Some(Self {
            setup,
            metric,
            same_host,
            bar,
            controls: retest::controls(normal),
            unexplained,
            measured,
            slow,
        })
    }

    fn set_aside(&mut self, fault: Scope) {
        self.slow.retain(|&pair| !fault.explains(self.setup, pair));
        let explained = self.unexplained.extract_if(.., |pair| fault.explains(self.setup, *pair));
        for scope in explained.flat_map(|pair| Scope::all_of(self.setup, pair)) {
            self.measured.entry(scope).and_modify(|count| *count -= 1);
        }
    }

    fn conclude(mut self, cluster: &mut dyn Cluster, findings: &mut Findings) -> Result<Vec<Scope>> {
        let mut named = Vec::new();
        let mut verdicts: HashMap<Pair, Option<Confirmed>> = HashMap::new();
        'hypotheses: while !self.slow.is_empty() && verdicts.len() < MOST_RETESTS {
            let (scope, members) = self.broadest_explanation();
            let mut witnessed = Vec::new();
            for pair in self.witnesses(&members) {
                let verdict = match verdicts.get(&pair) {
                    Some(&verdict) => verdict,
                    None => self.retest(cluster, pair)?,
                };
                verdicts.insert(pair, verdict);
                let Some(confirmed) = verdict else {
                    findings.cleared += 1;
                    self.slow.retain(|&other| other != pair);
                    continue 'hypotheses;
                };
                witnessed.push((pair, confirmed));
            }
            findings.suspects.push(self.accusation(scope, members.len(), witnessed[0]));
            self.set_aside(scope);
            named.push(scope);
        }
        if !self.slow.is_empty() {
            findings.warnings.push(retest::untested(self.slow.len(), "pairs"));
        }
        Ok(named)
    }

    /// The broadest scope that is mostly slow, with its slow pairs; else the slowest pair.
    fn broadest_explanation(&self) -> (Scope, Vec<Pair>) {
        let mut members: BTreeMap<Scope, Vec<Pair>> = BTreeMap::new();
        for &pair in &self.slow {
            Scope::all_of(self.setup, pair).for_each(|scope| members.entry(scope).or_default().push(pair));
        }
        let hosts = &self.setup.host_of_rank;
        let fits = |&(scope, slow): &(&Scope, &Vec<Pair>)| {
            let routes = || slow.iter().map(|&(from, to)| (hosts[from], hosts[to])).collect::<BTreeSet<_>>();
            let is_mostly_slow = slow.len() > 1 && 4 * slow.len() >= 3 * self.measured[scope];
            is_mostly_slow
                && match *scope {
                    // Towards a single other host, the link is as likely as either end.
                    Scope::Host(..) => self.same_host || routes().len() > 1,
                    // A rank is blamed for one route only if its neighbours do well on it.
                    Scope::Rank(rank, way) if !self.same_host => {
                        let of_host = Scope::Host(hosts[rank], way);
                        2 * members[&of_host].len() <= self.measured[&of_host] || routes().len() > 1
                    }
                    _ => true,
                }
        };
        let broadest = members.iter().find(fits).map(|(&scope, slow)| (scope, slow.clone()));
        broadest.unwrap_or_else(|| (Scope::Pair(self.slow[0]), vec![self.slow[0]]))
    }

    /// A few of the pairs, on different routes where there are several.
    fn witnesses(&self, members: &[Pair]) -> Vec<Pair> {
        let hosts = &self.setup.host_of_rank;
        let mut routes = BTreeSet::new();
        let (fresh, repeated): (Vec<Pair>, Vec<Pair>) =
            members.iter().partition(|&&(from, to)| routes.insert((hosts[from], hosts[to])));
        fresh.into_iter().chain(repeated).take(WITNESSES).collect()
    }

    fn retest(&self, cluster: &mut dyn Cluster, pair: Pair) -> Result<Option<Confirmed>> {
        retest::alone(pair, &self.controls, self.bar, |pair| match self.metric {
            Metric::Bandwidth => Ok(cluster.transfer_us(&[pair])?[0]),
            Metric::Latency => Ok(cluster.latency_us(&[pair])?[0]),
        })
    }

    fn accusation(&self, scope: Scope, slow: usize, ((from, to), times): (Pair, Confirmed)) -> Suspect {
        let setup = self.setup;
        let link = |a: String, b: String| format!("the link between {a} and {b}");
        let (kind, mut ranks, name) = match scope {
            Scope::Host(host, _) => (SuspectKind::Host, setup.ranks_on(host), setup.host_name(host)),
            Scope::Rank(rank, _) => (SuspectKind::Rank, vec![rank], setup.rank_name(rank)),
            Scope::BetweenHosts(a, b) => {
                let ranks = [setup.ranks_on(a), setup.ranks_on(b)].concat();
                (SuspectKind::Link, ranks, link(setup.host_name(a), setup.host_name(b)))
            }
            Scope::Pair(_) => {
                (SuspectKind::Link, vec![from, to], link(setup.rank_name(from), setup.rank_name(to)))
            }
        };
        ranks.sort_unstable();
        let class = if self.same_host { "within a host" } else { "across hosts" };
        let extent = self.measured.get(&scope).map_or(String::new(), |measured| {
            let way = match scope {
                Scope::Host(_, Way::Sending) | Scope::Rank(_, Way::Sending) => "outgoing ",
                Scope::Host(..) | Scope::Rank(..) => "incoming ",
                _ => "",
            };
            format!("{slow} of its {measured} {way}pairs stood out, and ")
        });
        let figure = |us: f64| match self.metric {
            Metric::Bandwidth => format!("{} GB/s", rounded(setup.message_bytes as f64 / us / 1e3)),
            Metric::Latency => format!("{} us", rounded(us)),
        };
        let metric = if self.metric == Metric::Bandwidth { "bandwidth" } else { "latency" };
        let evidence = format!(
            "{name} is slow: {extent}tested alone, the {metric} from rank {from} to rank {to} was {}, \
             against {} for normal pairs {class}",
            figure(times.suspect_us),
            figure(times.control_us)
        );
        Suspect { kind, ranks, evidence }
    }
}
