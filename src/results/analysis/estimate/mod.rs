//! The time of a call, looked up in what was measured on a cluster.

mod curve;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};

use curve::{Curve, MARGIN};
use indexmap::IndexSet;

use super::setup::{self, Aspect};
use super::{evidence, path};
use crate::io::text;
use crate::model::{
    Basis, Case, CaseResult, Collective, DEVICE_NAME, DeviceKind, Estimate, Grouping, Mode, Network, Report,
    Spread, grouped,
};

/// No time is given for more than this many times the measured hosts, or for that much fewer.
const FURTHEST_HOSTS: f64 = 4.0;
/// The doubt about a time that comes from groups which divide the same hosts in another way.
const OTHER_GROUPS: f64 = 2.0;

struct Sample<'a> {
    report: &'a Report,
    result: &'a CaseResult,
    us: f64,
}

pub struct Measurements<'a> {
    samples: HashMap<Collective, Vec<(Spread, Vec<Sample<'a>>)>>,
    pub backend: String,
    /// Whether the host hands its messages to TCP, which takes them before they have arrived.
    pub is_on_sockets: bool,
    /// The most ranks on a host in any launch.
    pub ranks_per_host: usize,
    /// What was left out or pooled.
    pub notes: Vec<String>,
}

/// Each rank's host as a number, if the report names them or the user has said how many share one.
fn hosts(report: &Report, ranks_per_host: Option<usize>) -> Option<Vec<usize>> {
    if report.ranks.len() != report.world_size {
        return ranks_per_host.map(|each| (0..report.world_size).map(|rank| rank / each).collect());
    }
    let mut names = IndexSet::new();
    Some(report.ranks.iter().map(|rank| names.insert_full(&rank.host).0).collect())
}

impl<'a> Measurements<'a> {
    /// The results must all be of one library and one path, once `backends` has chosen among them.
    pub fn new(
        reports: &[&'a Report],
        backends: &[String],
        ranks_per_host: Option<usize>,
    ) -> Result<Self, String> {
        let (mut samples, mut left_out, mut per_host) = (Vec::new(), Vec::new(), BTreeSet::new());
        let originals =
            reports.iter().zip(evidence::copies(reports.iter().copied())).filter(|(_, is_copy)| !is_copy);
        for (&report, _) in originals {
            let hosts = match hosts(report, ranks_per_host) {
                _ if !report.wrong_data.is_empty() => Err("wrong data"),
                _ if report.config.get("inject_delay").is_some_and(|delay| !delay.is_null()) => {
                    Err("a planted delay")
                }
                hosts => hosts.ok_or("no list of hosts; give --ranks-per-host"),
            };
            let hosts = match hosts {
                Ok(hosts) => hosts,
                Err(why) => {
                    left_out.push((why, report));
                    continue;
                }
            };
            let on_hosts = grouped(hosts.iter().map(|&host| (host, ())));
            let most_on_a_host = on_hosts.values().map(Vec::len).max();
            let mut spreads = HashMap::new();
            for result in
                report.results.iter().filter(|each| backends.is_empty() || backends.contains(&each.backend))
            {
                let Some((case, us)) = plain_case(result, report.world_size) else { continue };
                let key = (case.grouping, case.collective.is_point_to_point().then_some(case.collective));
                let spread =
                    *spreads.entry(key).or_insert_with(|| case.spread(report.world_size, |rank| hosts[rank]));
                per_host.extend(most_on_a_host);
                samples.push((case.collective, (spread, Sample { report, result, us })));
            }
        }
        let of_each = |describe: &dyn Fn(Spread, &Sample) -> Option<String>| {
            text::distinct(samples.iter().filter_map(|(_, (spread, sample))| describe(*spread, sample)))
        };
        let libraries = of_each(&|_, sample| Some(sample.result.backend.clone()));
        if libraries.len() > 1 {
            return Err(format!(
                "the measurements are of {}; choose one with --backend",
                text::list(&libraries)
            ));
        }
        let paths = of_each(&|spread, sample| {
            path::of(sample.report, &sample.result.backend).filter(|_| spread.hosts > 1)?.name()
        });
        let names = of_each(&|_, sample| Aspect::LibraryName.of(sample.report, sample.result));
        if let Some(unlike) = [paths, names].into_iter().find(|values| values.len() > 1) {
            return Err(format!("the measurements mix {}; give only the files of one", text::list(unlike)));
        }
        let files = |reports: &[&Report]| {
            text::few(text::distinct(reports.iter().filter_map(|each| each.file.clone())))
        };
        let mut notes = Vec::from_iter(grouped(left_out).iter().map(|(why, reports)| {
            format!(
                "the estimate leaves out {} ({}) with {why}",
                text::count(reports.len(), "launch"),
                files(reports)
            )
        }));
        if samples.is_empty() {
            let why = notes
                .pop()
                .unwrap_or("none is of a plain collective, on that backend if one was given".to_owned());
            return Err(format!("no measurement can be used: {why}"));
        }
        let used = || samples.iter().map(|(_, (_, sample))| sample);
        if used().any(|sample| sample.report.ranks.len() != sample.report.world_size) {
            notes.push(
                "some measurements do not list their hosts, and were taken to have --ranks-per-host too"
                    .into(),
            );
        }
        let launches = grouped(used().map(|sample| (std::ptr::from_ref(sample.report), sample.report)));
        let variables = setup::differing_variables(launches.values().map(|reports| reports[0]));
        let flags = setup::SETUP_FLAGS.iter().copied().filter(|&flag| {
            text::distinct(
                launches.values().map(|reports| reports[0].config.get(flag).filter(|value| !value.is_null())),
            )
            .len()
                > 1
        });
        let gpu = |report: &Report| {
            let own = report.backends.iter().find_map(|backend| Some(backend.gpus.first()?.name.clone()));
            own.or_else(|| report.config.get(DEVICE_NAME).map(text::setting))
        };
        let others = [
            ("the GPU", of_each(&|_, sample| gpu(sample.report))),
            ("the library's version", of_each(&|_, sample| Aspect::Library.of(sample.report, sample.result))),
        ];
        let others = others.iter().filter(|(_, values)| values.len() > 1).map(|(what, _)| *what);
        let differing = BTreeSet::from_iter(variables.into_iter().chain(flags).chain(others));
        if per_host.len() > 1 && ranks_per_host.is_none() {
            let counts = text::some_of(&per_host);
            notes.push(format!(
                "the launches had {counts} ranks on a host, and the most was taken; see --ranks-per-host"
            ));
        }
        if !differing.is_empty() {
            let names = text::some_of(differing);
            notes.push(format!(
                "the launches differ in {names}; each time is their median, and its range holds them all"
            ));
        }
        let is_on_sockets = used().any(|Sample { report, result, .. }| {
            let network = path::of(report, &result.backend).and_then(|path| path.network);
            network == Some(Network::Socket) && result.device == Some(DeviceKind::Cpu)
        });
        let by_spread = |(collective, samples)| (collective, Vec::from_iter(grouped(samples)));
        Ok(Self {
            samples: grouped(samples).into_iter().map(by_spread).collect(),
            is_on_sockets,
            backend: libraries[0].clone(),
            ranks_per_host: per_host.last().copied().unwrap_or(1),
            notes,
        })
    }

    /// The time of a call of `bytes`, or why there is none.
    pub fn estimate(&self, case: &Case, bytes: f64, wanted: Spread) -> Result<Estimate, String> {
        let collective = case.collective;
        let all = self.samples.get(&collective).ok_or_else(|| format!("{collective} was not measured"))?;
        let crosses = wanted.hosts > 1;
        let busy = |spread: &Spread| spread.ranks_per_host * spread.groups_per_host;
        // From the most like to the least.
        let kinds: [&dyn Fn(&Spread) -> bool; 4] = [
            &|own| *own == wanted,
            &|own| {
                crosses
                    && (own.ranks_per_host, own.groups_per_host)
                        == (wanted.ranks_per_host, wanted.groups_per_host)
            },
            &|own| busy(own) == busy(&wanted) && (crosses || own.ranks > wanted.ranks),
            &|own| own.ranks_per_host == wanted.ranks_per_host,
        ];
        let mut why = format!("nothing like {collective} of {wanted} was measured");
        for is_like in kinds {
            let like = all.iter().filter(|(own, _)| (own.hosts > 1) == crosses && is_like(own));
            let timed = like.filter_map(|(own, samples)| {
                let estimate =
                    most_alike(samples, case, |curve| convert(curve, collective, bytes, *own, wanted));
                if estimate.is_none() {
                    why = format!(
                        "{collective} of {own} was measured only at sizes far from {}",
                        text::size(bytes as u64)
                    );
                }
                Some((own.hosts, estimate?))
            });
            let timed = Vec::from_iter(timed);
            let fewer =
                timed.iter().filter(|(hosts, _)| *hosts <= wanted.hosts).max_by_key(|(hosts, _)| *hosts);
            let more =
                timed.iter().filter(|(hosts, _)| *hosts > wanted.hosts).min_by_key(|(hosts, _)| *hosts);
            let ratio = |hosts: usize| wanted.hosts as f64 / hosts as f64;
            match (fewer, more) {
                (Some(&(hosts, estimate)), _) if hosts == wanted.hosts => return Ok(estimate),
                (Some(&(few, a)), Some(&(many, b))) => {
                    let along = ratio(few).ln() / (many as f64 / few as f64).ln();
                    let range_us = [a.range_us[0].min(b.range_us[0]), a.range_us[1].max(b.range_us[1])];
                    return Ok(Estimate {
                        us: a.us + (b.us - a.us) * along,
                        range_us,
                        basis: a.basis.max(b.basis),
                        is_of_other_type: a.is_of_other_type || b.is_of_other_type,
                    });
                }
                // At worst, the hosts that one job has more than the other bring no bandwidth with them.
                (Some(&(hosts, estimate)), None) | (None, Some(&(hosts, estimate))) => {
                    if ratio(hosts).ln().abs() <= FURTHEST_HOSTS.ln() {
                        return Ok(estimate.widened([ratio(hosts).min(1.0), ratio(hosts).max(1.0)]));
                    }
                    why = format!(
                        "{collective} was measured on {hosts} hosts, which is too far from {}",
                        wanted.hosts
                    );
                }
                (None, None) => {}
            }
        }
        Err(why)
    }
}

/// The case and its time, if it is one collective with nothing beside it.
fn plain_case(result: &CaseResult, world_size: usize) -> Option<(Case, f64)> {
    let grouping = result.group.as_deref().map_or(Some(Grouping::World), |name| name.parse().ok())?;
    let ranks = grouping.ranks_per_group(world_size).ok().filter(|&ranks| ranks > 1)?;
    let case = Case { grouping, ..Case::new(result.collective.collective()?, ranks, 0) };
    // Another tool's time of a one-way call may end before the data has arrived, and then it has no bandwidth.
    let is_whole = result.busbw_gb_per_s.is_some() || result.bytes == 0;
    let is_plain = result.mode == Mode::Comms && result.pattern.is_none() && is_whole;
    Some((case, result.latency_us.typical().filter(|&us| is_plain && us > 0.0)?))
}

/// It takes the samples of the call's own type, operator and placement, as far as they give as good a time.
fn most_alike(
    samples: &[Sample],
    case: &Case,
    time: impl Fn(&Curve) -> Option<Estimate>,
) -> Option<Estimate> {
    let of = |kept: &[&Sample]| time(&Curve::new(kept.iter().map(|sample| (sample.result.bytes, sample.us))));
    let has_type = |result: &CaseResult| !case.collective.reduces() || result.dtype == Some(case.dtype);
    let wishes: [&dyn Fn(&CaseResult) -> bool; 3] =
        [&has_type, &|result| result.op == case.reduction(), &|result| {
            result.placement == Some(case.placement)
        }];
    let mut kept = Vec::from_iter(samples);
    let mut best = of(&kept)?;
    for is_same in wishes {
        let fewer = Vec::from_iter(kept.iter().copied().filter(|sample| is_same(sample.result)));
        if let Some(own) = of(&fewer).filter(|own| own.basis <= best.basis.max(Basis::Interpolated)) {
            (kept, best) = (fewer, own);
        }
    }
    Some(Estimate { is_of_other_type: !kept.iter().all(|sample| has_type(sample.result)), ..best })
}

/// The time on the wanted groups, from a curve of other groups, by the data that each must move.
fn convert(
    curve: &Curve,
    collective: Collective,
    bytes: f64,
    own: Spread,
    wanted: Spread,
) -> Option<Estimate> {
    if own == wanted {
        return curve.at(bytes);
    }
    let (is_exchange, crosses) = (collective == Collective::AllToAll, own.hosts > 1);
    let more_groups = wanted.groups_per_host as f64 / own.groups_per_host as f64;
    let is_recut = own.ranks_per_host != wanted.ranks_per_host;
    // Smaller groups that fill the same hosts together send what one large group would.
    let estimate = curve.at(if is_recut && crosses && !is_exchange { bytes * more_groups } else { bytes })?;
    let scale = |count: fn(Spread) -> usize| {
        collective.bus_factor(count(wanted).max(2)) / collective.bus_factor(count(own).max(2))
    };
    let [ring, by_hosts] = [scale(|spread| spread.ranks), scale(|spread| spread.hosts)];
    let by_hosts = if crosses { by_hosts } else { ring };
    let (likely, doubt) = match (is_recut, crosses) {
        (true, true) => (1.0, [1.0 / OTHER_GROUPS, OTHER_GROUPS]),
        // Where each pair has its own link, a smaller group has fewer of them.
        (true, false) => {
            (1.0, [1.0 / OTHER_GROUPS, OTHER_GROUPS.max((own.ranks - 1) as f64 / (wanted.ranks - 1) as f64)])
        }
        // The groups of a host may have a link each, or share one.
        (false, _) => (more_groups.sqrt(), [more_groups.min(1.0), more_groups.max(1.0)]),
    };
    let [low, high] = estimate.range_us;
    let is_guess = is_recut || own.groups_per_host != wanted.groups_per_host;
    Some(Estimate {
        us: estimate.us * likely * if is_exchange { by_hosts } else { ring },
        range_us: [
            low * ring.min(by_hosts) * doubt[0] / MARGIN,
            high * ring.max(by_hosts) * doubt[1] * MARGIN,
        ],
        basis: estimate.basis.max(if is_guess { Basis::Extrapolated } else { Basis::Interpolated }),
        ..estimate
    })
}
