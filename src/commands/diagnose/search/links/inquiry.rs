//! One metric over one class of pairs. The broadest faults are looked for first.

use std::collections::{BTreeSet, HashMap};

use super::Outcomes;
use super::metric::{Metric, Testimony};
use crate::commands::diagnose::search::retest::{Bar, MOST_RETESTS, latency_bar, mildest_bar};
use crate::commands::diagnose::search::scope::{Scope, Way};
use crate::commands::diagnose::search::{Cluster, Pair, Setup, median, retest};
use crate::io::text;
use crate::model::{PairFigures, Result, grouped};

/// Slow pairs that are tested alone before what they share is named.
const WITNESSES: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Level {
    Hosts,
    Ranks,
    HostLinks,
    Pairs,
}

pub struct Inquiry<'a> {
    setup: &'a Setup,
    metric: Metric,
    class: &'a str,
    same_host: bool,
    typical: f64,
    pub controls: Vec<Pair>,
    /// A message that takes no longer than this costs an all_reduce nothing.
    pub held_back_us: f64,
    /// The figures no longer show how much their ends differ, so this does.
    pub least_factor: f64,
    /// Each pair with its figure, which is lowered once a test alone has accounted for it.
    pairs: Vec<(Pair, f64)>,
    tested: HashMap<Pair, Option<Testimony>>,
}

impl<'a> Inquiry<'a> {
    /// There must be a pair. `share` is what its ends allow a pair, against normal ends. `None` means
    /// that no pair is normal.
    pub fn open(
        setup: &'a Setup,
        metric: Metric,
        class: &'a str,
        alike: &[&PairFigures],
        share: &dyn Fn(Pair) -> f64,
    ) -> Option<Self> {
        let same_host = alike[0].same_host;
        let pairs: Vec<_> = alike
            .iter()
            .map(|pair| ((pair.from, pair.to), metric.of(setup, pair) * share((pair.from, pair.to))))
            .collect();
        // Two slow ends of six are in most of the pairs, but most ends still have mostly normal pairs.
        let mut by_end = vec![Vec::new(); setup.world_size()];
        for &((from, to), figure) in &pairs {
            for rank in [from, to] {
                by_end[if same_host { rank } else { setup.host_of_rank[rank] }].push(figure);
            }
        }
        let typical = median(by_end.into_iter().filter(|figures| !figures.is_empty()).map(median).collect());
        let most = Bar::MILDEST.screen().above(typical);
        let is_normal =
            |&(pair, figure): &(Pair, f64)| figure <= most && Bar::MILDEST.screen().above(share(pair)) >= 1.0;
        let controls = retest::controls(pairs.iter().copied().filter(is_normal).collect());
        (!controls.is_empty()).then(|| Self {
            setup,
            metric,
            class,
            same_host,
            typical,
            controls,
            held_back_us: 0.0,
            least_factor: 1.0,
            pairs,
            tested: HashMap::new(),
        })
    }

    /// Returns the factor that single pairs were held to.
    pub fn conclude(
        &mut self,
        cluster: &mut dyn Cluster,
        outcomes: &mut Outcomes,
        only_hosts: bool,
    ) -> Result<Option<f64>> {
        let setup = self.setup;
        let has_neighbours = setup.world_size() > setup.host_count();
        let least = self.bar(Vec::new());
        if self.pairs.iter().all(|pair| pair.1 <= least.screen().above(self.typical)) {
            return Ok((!only_hosts).then_some(least.factor));
        }
        let levels = [
            (Level::Hosts, true),
            (Level::Ranks, has_neighbours && !only_hosts),
            (Level::HostLinks, has_neighbours && !self.same_host),
            (Level::Pairs, !only_hosts),
        ];
        let mut factor = None;
        for (level, _) in levels.into_iter().filter(|&(_, applies)| applies) {
            // A pair that a named fault touches says nothing about its other end.
            self.pairs.retain(|pair| !outcomes.explains(setup, pair.0));
            let (bar, candidates) = self.candidates(level);
            for (scope, members) in candidates {
                self.examine(cluster, outcomes, scope, members, bar)?;
            }
            factor = (level == Level::Pairs).then_some(bar.factor);
        }
        Ok(factor)
    }

    /// The bar for things that have these figures.
    fn bar(&self, figures: Vec<f64>) -> Bar {
        let mildest = mildest_bar(self.setup, self.same_host);
        match self.metric {
            Metric::Latency => latency_bar(self.setup),
            // Where most pairs lose nothing, one retransmission earns a test.
            Metric::Loss => Bar::times(if self.typical > 1.0 { 6.0 } else { 2.0 }),
            Metric::Bandwidth if self.setup.link_factor.is_some() => mildest,
            Metric::Bandwidth => {
                Bar::times(Bar::from_spread(figures).factor.max(mildest.factor).max(self.least_factor))
            }
        }
    }

    /// What three quarters of these pairs are at least as bad as. Losses come by chance, so half do.
    fn figure(&self, members: &[usize]) -> f64 {
        let mut figures: Vec<f64> = members.iter().map(|&index| self.pairs[index].1).collect();
        let at = if self.metric == Metric::Loss { figures.len() / 2 } else { figures.len() / 4 };
        *figures.select_nth_unstable_by(at, f64::total_cmp).1
    }

    /// The level's bar, and those of its scopes that come near it, with their pairs. The worst is first.
    fn candidates(&self, level: Level) -> (Bar, Vec<(Scope, Vec<usize>)>) {
        let hosts = &self.setup.host_of_rank;
        let pairs = || self.pairs.iter().enumerate().map(|(index, &(pair, _))| (index, pair));
        let ends = |scope: &dyn Fn(usize, Way) -> Scope| {
            grouped(pairs().flat_map(|(index, (from, to))| {
                [(scope(from, Way::Sending), index), (scope(to, Way::Receiving), index)]
            }))
        };
        let scopes = match level {
            Level::Hosts => ends(&|rank, way| Scope::Host(hosts[rank], way)),
            Level::Ranks => ends(&Scope::Rank),
            Level::HostLinks => grouped(
                pairs().map(|(index, (from, to))| (Scope::BetweenHosts(hosts[from], hosts[to]), index)),
            ),
            Level::Pairs => {
                let bar = self.bar(self.pairs.iter().map(|pair| pair.1).collect());
                let least = bar.screen().above(self.typical);
                let mut slow: Vec<_> = pairs().filter(|&(index, _)| self.pairs[index].1 > least).collect();
                slow.sort_by(|a, b| self.pairs[b.0].1.total_cmp(&self.pairs[a.0].1));
                return (
                    bar,
                    slow.into_iter().map(|(index, pair)| (Scope::Pair(pair), vec![index])).collect(),
                );
            }
        };
        let mut scopes: Vec<_> = scopes.into_iter().map(|scope| (self.figure(&scope.1), scope)).collect();
        // Hosts can differ more in sending than in receiving, and the two together would hide that spread.
        let bar_of = |way: Option<Way>| {
            let alike = scopes.iter().filter(|(_, (scope, _))| way.is_none() || scope.way() == way);
            self.bar(alike.map(|scope| scope.0).collect())
        };
        let of_ways = [Some(Way::Sending), Some(Way::Receiving)].map(bar_of).into_iter();
        let bar = of_ways.fold(bar_of(None), |most, bar| if bar.factor > most.factor { bar } else { most });
        scopes.retain(|scope| scope.0 > bar.screen().above(self.typical));
        scopes.sort_by(|a, b| b.0.total_cmp(&a.0));
        (bar, scopes.into_iter().map(|(_, scope)| scope).collect())
    }

    /// The scope's slow pairs, the worst first, if it is what they point to.
    fn slow_pairs(&self, scope: Scope, members: &[usize], bar: Bar) -> Option<Vec<Pair>> {
        let (least, hosts) = (bar.screen().above(self.typical), &self.setup.host_of_rank);
        if members.is_empty() || self.figure(members) <= least {
            return None;
        }
        let mut slow: Vec<_> =
            members.iter().map(|&index| self.pairs[index]).filter(|pair| pair.1 > least).collect();
        slow.sort_by(|a, b| b.1.total_cmp(&a.1));
        let route = |(from, to): Pair| (hosts[from], hosts[to]);
        let has_routes = slow.iter().any(|pair| route(pair.0) != route(slow[0].0));
        let fits = match scope {
            Scope::Pair(_) => true,
            _ if slow.len() < 2 => false,
            // Towards a single other host, the link is as likely as either end.
            Scope::Host(..) => self.same_host || has_routes,
            // A rank is blamed for one route only if its neighbours do well on it.
            Scope::Rank(..) if !self.same_host && !has_routes => {
                let on_route = || self.pairs.iter().filter(|pair| route(pair.0) == route(slow[0].0));
                2 * on_route().filter(|pair| pair.1 > least).count() <= on_route().count()
            }
            _ => true,
        };
        fits.then(|| slow.into_iter().map(|(pair, _)| pair).collect())
    }

    /// A few of the pairs, on different routes and between different ranks where there are such.
    fn witnesses(&self, slow: Vec<Pair>) -> Vec<Pair> {
        let hosts = &self.setup.host_of_rank;
        let (mut routes, mut sources, mut destinations) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        let mut witnesses = Vec::new();
        while let Some(&(from, to)) =
            slow.iter().filter(|pair| !witnesses.contains(*pair)).min_by_key(|&&(from, to)| {
                [
                    routes.contains(&(hosts[from], hosts[to])),
                    sources.contains(&from),
                    destinations.contains(&to),
                ]
                .map(u8::from)
                .iter()
                .sum::<u8>()
            })
            && witnesses.len() < WITNESSES
        {
            routes.insert((hosts[from], hosts[to]));
            sources.insert(from);
            destinations.insert(to);
            witnesses.push((from, to));
        }
        witnesses
    }

    /// Tests a scope's pairs alone, and names it, doubts it or leaves it to narrower scopes.
    fn examine(
        &mut self,
        cluster: &mut dyn Cluster,
        outcomes: &mut Outcomes,
        scope: Scope,
        mut members: Vec<usize>,
        bar: Bar,
    ) -> Result<()> {
        let setup = self.setup;
        members.retain(|&index| !outcomes.explains(setup, self.pairs[index].0));
        // One witness that was slow only by chance does not clear the rest.
        'attempts: for _ in 0..2 {
            let Some(slow) = self.slow_pairs(scope, &members, bar) else { break };
            let (slow_count, mut heard) = (slow.len(), Vec::new());
            for pair in self.witnesses(slow) {
                if !self.tested.contains_key(&pair) {
                    if self.tested.len() >= MOST_RETESTS {
                        outcomes.untested += usize::from(matches!(scope, Scope::Pair(_)));
                        return Ok(());
                    }
                    self.tested.insert(pair, self.metric.test(cluster, pair, &self.controls, bar)?);
                }
                let Some(testimony) = self.tested[&pair] else {
                    outcomes.cleared.insert(pair);
                    if let Some(&index) = members.iter().find(|&&index| self.pairs[index].0 == pair) {
                        self.pairs[index].1 = self.typical;
                    }
                    continue 'attempts;
                };
                heard.push((pair, testimony));
            }
            let confirmed: Vec<_> = heard.iter().filter(|(_, testimony)| testimony.confirms(bar)).collect();
            if 2 * confirmed.len() > heard.len() {
                let (pair, testimony) = *confirmed[confirmed.len() / 2];
                let finding = self.finding(scope, [slow_count, members.len()], pair, testimony);
                let mut suspect = scope.accuse(setup, &finding);
                suspect.all_reduce_loss_percent =
                    testimony.shortfall(self.held_back_us).map(|share| 100.0 * share);
                outcomes.name(setup, scope, pair, suspect);
            } else {
                let (pair, testimony) = heard[heard.len() - 1];
                let words = testimony.words(setup, pair, self.class);
                // Ranks that share CPUs wait for them, which changes a latency by as much.
                if self.metric != Metric::Latency || !setup.crowded {
                    outcomes.doubts.push((pair, format!("{}: {words}", scope.name(setup))));
                }
                // What is worse than the scope as a whole can still be named by itself.
                let excess = self.figure(&members) / self.typical;
                members.iter().for_each(|&index| self.pairs[index].1 /= excess);
            }
            break;
        }
        Ok(())
    }

    fn finding(
        &self,
        scope: Scope,
        [slow, measured]: [usize; 2],
        pair: Pair,
        testimony: Testimony,
    ) -> String {
        let stood_out = |way| format!("{slow} of its {measured} {way}pairs stood out, and ");
        let (extent, all_reduce) = match scope {
            Scope::Host(_, way) | Scope::Rank(_, way) => {
                (stood_out(if way == Way::Sending { "outgoing " } else { "incoming " }), "all_reduce")
            }
            Scope::Adapter(_) | Scope::BetweenHosts(..) => (stood_out(""), "all_reduce that crosses it"),
            Scope::Pair(_) => (String::new(), "all_reduce that crosses it"),
        };
        let cost = match testimony.shortfall(self.held_back_us) {
            Some(share) if share < 0.02 => format!("so far it hardly slows an {all_reduce}"),
            Some(share) => {
                format!("an {all_reduce} loses up to {} of its bandwidth", text::percent(share))
            }
            None => format!("each step of an {all_reduce} waits that much longer"),
        };
        format!(
            "{}: {extent}{}; {cost}",
            testimony.complaint(),
            testimony.words(self.setup, pair, self.class)
        )
    }
}
