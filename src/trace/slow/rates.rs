//! The bandwidth of each kind of call once its ranks have all come, and what it could be.

use std::collections::HashMap;

use itertools::Itertools;
use serde::Serialize;

use super::Traced;
use super::meetings::{Meeting, Meetings};
use crate::model::{Collective, Mode, Report, grouped, median};
use crate::trace::call::Kind;

/// A smaller call is bound by latency, and would drag down the bandwidth of the large ones.
const LEAST_LARGE_BYTES: f64 = 65_536.0;
/// What a call may take beyond its time on the wire, and beyond that for each of its ranks.
const LATENCY_US: [f64; 2] = [1000.0, 10.0];
/// A job's calls share the processor and the memory with its computation, which a benchmark's do not.
const SLOW_FACTOR: f64 = 2.0;
/// Gloo's threads may have to wait their turn on the CPUs that compute. A link's times are steadier than that.
const SLOW_FACTOR_ON_CPU: f64 = 4.0;
const STEADY: f64 = 0.8;
/// Where they do, it shows in calls of up to this size, and their time is allowed for up to this limit.
const LARGEST_TINY_BYTES: f64 = 1024.0;
const LONGEST_LATENCY_US: f64 = 10_000.0;
/// Where a trace does not name its host.
const USUAL_GPUS_PER_HOST: usize = 8;

/// What is known of the cluster.
#[derive(Clone, Copy, Default)]
pub struct Yardsticks<'a> {
    /// What one host can send.
    pub link_gb_per_s: Option<f64>,
    pub reports: &'a [Report],
}

/// The calls of one kind, in groups of one size. The small ones have a row of their own.
#[derive(Serialize)]
pub struct Rate {
    pub operation: &'static str,
    pub group_size: usize,
    /// In one step of a rank that makes them.
    pub calls: f64,
    /// This and the times are means for one call.
    pub bytes: Option<f64>,
    pub waiting_us: f64,
    /// Unknown for messages that had always arrived before the rank asked for them.
    pub transfer_us: Option<f64>,
    pub busbw_gb_per_s: Option<f64>,
    /// The time on the wire at the link's rate, as a share of the transfer's.
    pub share_of_link: Option<f64>,
    /// The time in the reports, as a share of the transfer's.
    pub share_of_benchmark: Option<f64>,
    /// What the transfer would take if every call were as fast as the fastest quarter in its group. A slow link
    /// holds up those too, which a busy CPU or a burst of other traffic does not.
    pub steady_share: f64,
    /// The part of the transfer that is beyond the link's or the reports' time, in the groups where even those
    /// calls are slow.
    pub excess_share: f64,
    pub slowest_group: Option<SlowGroup>,
    /// Whether the mean call is slow for the link or beside the reports.
    #[serde(skip)]
    pub is_slow_on_average: bool,
    #[serde(skip)]
    pub is_large: bool,
}

/// A group whose calls take far longer than the same calls in the middle group.
#[derive(Serialize)]
pub struct SlowGroup {
    /// For messages, the sender and the receiver.
    pub ranks: Vec<usize>,
    pub factor: f64,
    /// Of the transfer in all groups.
    pub share: f64,
}

/// The calls of a row in one group.
struct Pace {
    group: usize,
    us: f64,
    /// Per byte, or per call if they are small, in the fastest quarter.
    steady: f64,
    steady_us: f64,
    /// By the link or the reports, and that with time for latency.
    best_us: Option<[f64; 2]>,
}

impl Pace {
    fn of(group: usize, samples: &[&Sample], is_large: bool, latency_us: f64) -> Self {
        let units = |each: &Sample| each.bytes.filter(|_| is_large).unwrap_or(1.0);
        let steady = samples
            .iter()
            .map(|each| each.us / units(each))
            .sorted_by(f64::total_cmp)
            .nth(samples.len() / 4)
            .unwrap_or(0.0);
        let best = |each: &&Sample| each.on_link_us.into_iter().chain(each.in_reports_us).reduce(f64::min);
        let best_us = samples.iter().map(best).sum::<Option<f64>>();
        Self {
            group,
            us: samples.iter().map(|each| each.us).sum(),
            steady,
            steady_us: samples.iter().map(|each| each.us.min(steady * units(each))).sum(),
            best_us: best_us.map(|us| [us, us + latency_us * samples.len() as f64]),
        }
    }
}

/// The operation, the size of the group, and whether the calls are large.
type Row = (Collective, usize, Option<bool>);

struct Sample {
    group: usize,
    bytes: Option<f64>,
    us: f64,
    on_link_us: Option<f64>,
    in_reports_us: Option<f64>,
}

fn collective(kind: Kind) -> Collective {
    match kind {
        Kind::Collective(collective) => collective,
        Kind::Send | Kind::Receive => Collective::SendRecv,
    }
}

pub fn of(ranks: &[Traced], meetings: &Meetings, world_size: usize, yardsticks: Yardsticks) -> Vec<Rate> {
    let (is_gloo, steps) = (ranks[0].profile.is_gloo, ranks[0].profile.steps.len() as f64);
    let factor = if ranks[0].profile.is_gpu { SLOW_FACTOR } else { SLOW_FACTOR_ON_CPU };
    let tiny = meetings
        .all
        .iter()
        .filter(|each| each.synchronises() && each.bytes.is_some_and(|bytes| bytes <= LARGEST_TINY_BYTES));
    let tiny_us =
        median(tiny.map(|each| each.parties[0].moving.length())).filter(|_| !ranks[0].profile.is_gpu);
    let sharers = sharers(ranks, meetings, world_size);
    let key = |meeting: &Meeting| {
        (
            collective(meeting.kind),
            meetings.groups.items[meeting.group].len(),
            meeting.bytes.map(|bytes| bytes >= LEAST_LARGE_BYTES),
        )
    };
    let rows = grouped(meetings.all.iter().zip(transfers(&meetings.all)).map(|each| (key(each.0), each)));
    let rate = |((operation, size, is_large), calls): (Row, Vec<(&Meeting, Option<f64>)>)| {
        // Gloo carries out a reduce_scatter as an all_reduce.
        let carried = if is_gloo { collective(Kind::Collective(operation).family()) } else { operation };
        let sweep = Sweep::of(yardsticks.reports, carried, size, is_gloo);
        let sample = |&(meeting, us): &(&Meeting, Option<f64>)| {
            let on_wire =
                meeting.bytes.map(|bytes| bytes * carried.bus_factor(size) * sharers[meeting.group]);
            // A tree sends a rooted collective's data more than once.
            let on_wire = on_wire.filter(|_| !operation.has_root());
            let on_link_us = on_wire.zip(yardsticks.link_gb_per_s).map(|(bytes, rate)| bytes / rate / 1e3);
            let in_reports_us = meeting.bytes.and_then(|bytes| sweep.us(bytes));
            Some(Sample { group: meeting.group, bytes: meeting.bytes, us: us?, on_link_us, in_reports_us })
        };
        let samples = calls.iter().filter_map(sample).collect_vec();
        let us = Some(samples.iter().map(|each| each.us).sum::<f64>()).filter(|&us| us > 0.0);
        let share = |of: fn(&Sample) -> Option<f64>| Some(samples.iter().map(of).sum::<Option<f64>>()? / us?);
        let (share_of_link, share_of_benchmark) =
            (share(|each| each.on_link_us), share(|each| each.in_reports_us));
        let usual_us = LATENCY_US[0] + LATENCY_US[1] * size as f64;
        let latency_us = tiny_us.map_or(0.0, |us| us.min(LONGEST_LATENCY_US)).max(usual_us);
        let (is_large, groups) =
            (is_large == Some(true), grouped(samples.iter().map(|each| (each.group, each))));
        let paces = groups.iter().map(|(&group, own)| Pace::of(group, own, is_large, latency_us));
        let paces = paces.sorted_by(|a, b| a.steady.total_cmp(&b.steady)).collect_vec();
        let part = |of: &dyn Fn(&Pace) -> Option<f64>| {
            us.map_or(0.0, |us| paces.iter().filter_map(of).sum::<f64>() / us)
        };
        let excess = |pace: &Pace| {
            let factor = if pace.steady_us >= STEADY * pace.us { SLOW_FACTOR } else { factor };
            pace.best_us
                .filter(|[_, allowed]| pace.steady_us > factor * allowed)
                .map(|[best, _]| pace.us - best)
        };
        let slowest_group = paces.last().zip(us).filter(|_| is_large).and_then(|(last, us)| {
            let times = last.steady / paces[(paces.len() - 1) / 2].steady;
            let ranks = meetings.groups.items[last.group].to_vec();
            (times.is_finite() && times > factor).then_some(SlowGroup {
                ranks,
                factor: times,
                share: last.us / us,
            })
        });
        let allowed =
            part(&|pace| pace.best_us.map(|[best, _]| best + usual_us * groups[&pace.group].len() as f64));
        let parties = || calls.iter().flat_map(|(meeting, _)| &meeting.parties);
        let count = calls.len() as f64;
        Rate {
            operation: operation.name(),
            group_size: size,
            calls: parties().count() as f64
                / parties().map(|party| party.place).unique().count() as f64
                / steps,
            bytes: calls
                .iter()
                .map(|(meeting, _)| meeting.bytes)
                .sum::<Option<f64>>()
                .map(|bytes| bytes / count),
            waiting_us: parties().map(|party| party.moving.start - party.ran.start).sum::<f64>()
                / parties().count() as f64,
            transfer_us: us.map(|us| us / samples.len() as f64),
            busbw_gb_per_s: share(|each| each.bytes)
                .filter(|&rate| rate > 0.0)
                .map(|rate| rate * operation.bus_factor(size) / 1e3),
            share_of_link,
            share_of_benchmark,
            steady_share: part(&|pace| Some(pace.steady_us)),
            excess_share: part(&excess),
            slowest_group,
            is_slow_on_average: allowed > 0.0 && SLOW_FACTOR * allowed < 1.0,
            is_large,
        }
    };
    let busiest_first = |a: &Rate, b: &Rate| b.step_us().total_cmp(&a.step_us());
    rows.into_iter().map(rate).sorted_by(busiest_first).collect()
}

impl Rate {
    /// Its transfers in one step, hidden or not.
    pub fn step_us(&self) -> f64 {
        self.calls * self.transfer_us.unwrap_or(0.0)
    }
}

/// The time of each transfer, where it is known. Calls of one group that run together share their time.
fn transfers(meetings: &[Meeting]) -> Vec<Option<f64>> {
    let mut times = vec![None; meetings.len()];
    let seen = meetings.iter().enumerate().filter_map(|(index, meeting)| {
        // The last party is a message's receiver. A rank that leaves early knows less of the transfer.
        let own = meeting.parties.last().filter(|party| party.saw_end)?;
        let longest = meeting.parties.iter().map(|party| party.moving.length()).fold(0.0, f64::max);
        let start = if meeting.kind.is_message() { own.moving.start } else { own.moving.end - longest };
        Some((meeting.group, [(start, false, index), (own.moving.end, true, index)]))
    });
    for ends in grouped(seen).into_values() {
        let (mut running, mut now, mut served) = (0.0, 0.0, 0.0);
        for (time, is_end, index) in ends.into_iter().flatten().sorted_by(|a, b| a.0.total_cmp(&b.0)) {
            served += if running > 0.0 { (time - now) / running } else { 0.0 };
            (now, running) = (time, running + if is_end { -1.0 } else { 1.0 });
            times[index] = Some(served - times[index].unwrap_or(0.0));
        }
    }
    times
}

/// For each group, how many like it share the link of its first rank's host.
fn sharers(ranks: &[Traced], meetings: &Meetings, world_size: usize) -> Vec<f64> {
    let hosts = HashMap::<_, _>::from_iter(
        ranks.iter().filter_map(|each| Some((each.rank, each.profile.host.as_ref()?))),
    );
    let sizes = hosts.values().counts();
    let of = |members: &[usize]| match hosts.get(&members[0]).filter(|_| hosts.len() == world_size) {
        Some(host) => match members.iter().filter(|member| hosts.get(member) == Some(host)).count() {
            here if here == members.len() => 1,
            here => sizes[&host] / here,
        },
        None if ranks[0].profile.is_gpu => (world_size / members.len()).clamp(1, USUAL_GPUS_PER_HOST),
        None => 1,
    };
    meetings.groups.items.iter().map(|members| of(members) as f64).collect()
}

/// A benchmark's times for one collective, by size.
struct Sweep(Vec<(f64, f64)>);

impl Sweep {
    /// From the reports of the job's library whose number of ranks is the nearest.
    fn of(reports: &[Report], collective: Collective, ranks: usize, is_gloo: bool) -> Self {
        let library = if is_gloo { "gloo" } else { "ccl" };
        let results = reports
            .iter()
            .flat_map(|report| report.results.iter().map(move |result| (report.world_size, result)));
        let fitting = results.filter(|(size, result)| {
            let is_plain = result.mode == Mode::Comms && result.group.is_none() && result.pattern.is_none();
            is_plain
                && *size > 1
                && result.collective.collective() == Some(collective)
                && result.backend.contains(library)
        });
        let nearest = fitting.min_set_by_key(|(size, _)| size.abs_diff(ranks));
        let points = nearest.into_iter().filter_map(|(size, result)| {
            Some((
                result.bytes,
                result.latency_us.typical()? * collective.bus_factor(ranks) / collective.bus_factor(size),
            ))
        });
        let points = grouped(points).into_iter().sorted_by_key(|(bytes, _)| *bytes);
        Self(points.filter_map(|(bytes, times)| Some((bytes as f64, median(times)?))).collect())
    }

    /// Between two sizes the time is taken to be linear. Beyond them, only a large size's bandwidth carries on.
    fn us(&self, bytes: f64) -> Option<f64> {
        let next = self.0.partition_point(|&(size, _)| size < bytes);
        match (self.0[..next].last(), self.0.get(next)) {
            (Some(&(low, before)), Some(&(high, after))) => {
                Some(before + (after - before) * (bytes - low) / (high - low))
            }
            (Some(&(size, us)), None) => (size >= 1e6).then(|| us * bytes / size),
            (None, Some(&(size, us))) => (size <= LEAST_LARGE_BYTES.max(2.0 * bytes)).then_some(us),
            (None, None) => None,
        }
    }
}
