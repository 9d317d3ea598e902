//! Slow hosts, slow pairs and racks, from runs of one test on different sets of hosts.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use itertools::Itertools;

use super::cells::Cell;
use super::digest::{Run, files};
use super::pairs::{self, PairTable};
use super::sample::{Charge, FEWEST_SETS, PLAIN_FACTOR, SHORT, Sample, Test};
use crate::io::text;
use crate::model::FindingKind::{Doubt, HostOrder, SlowHost, SlowPair};
use crate::model::{Finding, FindingKind, Severity, grouped, median};
use crate::results::analysis::pairs::racks::Crossings;
use crate::results::analysis::pairs::{level, screen};
use crate::results::analysis::setup::Aspect;
use crate::results::analysis::verdict;

/// Below this size, a time says little about a link.
const LEAST_BYTES: u64 = 1 << 20;

/// The number of each host's rack.
pub type Racks<'a> = HashMap<&'a str, usize>;

#[derive(Default)]
pub struct Hosts<'a> {
    pub findings: Vec<Finding>,
    pub tables: Vec<PairTable<'a>>,
    /// Those that were set against others.
    pub compared: HashSet<&'a str>,
}

pub fn judge<'a>(runs: &'a [Run], cells: &[Cell<'a>], racks: Option<&Racks>) -> Hosts<'a> {
    let (mut hosts, mut charges) = (Hosts::default(), Vec::new());
    let mut trials = HashMap::<Vec<&str>, usize>::new();
    for test in tests(cells) {
        for (set, samples) in &test.sets {
            hosts.compared.extend(set);
            *trials.entry(set.clone()).or_default() += usize::from(!samples.is_empty());
        }
        if test.sets.keys().all(|set| set.len() == 2) {
            hosts.tables.push(pairs::judge(&test, racks, &mut charges));
        } else {
            judge_sets(&test, &mut charges);
        }
    }
    hosts.findings = findings(charges, &trials);
    let found = hosts.tables.iter().map(|table| &table.racks).max_by_key(|racks| racks.len());
    hosts.findings.extend(racks.or(found).and_then(|racks| order(runs, racks)));
    hosts
}

/// The sizes at which to compare sweeps, given the hosts and the largest size of each. Far shorter sweeps must
/// not cut the others short, so hosts that have only such are compared with the rest once more.
fn shared_ends(mut sweeps: Vec<(Vec<&str>, u64)>) -> Vec<u64> {
    let mut ends = Vec::new();
    while let Some(longest) = sweeps.iter().map(|(_, end)| *end).max() {
        let (long, short): (Vec<_>, Vec<_>) =
            sweeps.into_iter().partition(|(_, end)| *end >= longest / SHORT);
        ends.extend(long.iter().map(|(_, end)| *end).min());
        let covered = HashSet::<_>::from_iter(long.into_iter().map(|(set, _)| set));
        sweeps = short.into_iter().filter(|(set, _)| !covered.contains(set)).collect();
    }
    ends
}

/// The runs that differ only in their hosts, at the largest size that they share.
/// A slow host may take another path, so that is no difference.
fn tests<'a>(cells: &[Cell<'a>]) -> Vec<Test<'a>> {
    let finished = cells.iter().flat_map(|cell| {
        let own = cell
            .members
            .iter()
            .filter(|each| each.run.failure.is_none() && each.sweep.largest() >= LEAST_BYTES);
        own.map(|each| ((cell.case, cell.ranks), (each.run.host_set(), each.sweep.largest())))
    });
    let ends =
        HashMap::<_, _>::from_iter(grouped(finished).into_iter().map(|(key, own)| (key, shared_ends(own))));
    let samples = cells.iter().enumerate().filter(|(_, cell)| cell.hosts > 0).flat_map(|(at, cell)| {
        let ends = ends.get(&(cell.case, cell.ranks)).map_or(&[][..], Vec::as_slice);
        let settings =
            Vec::from_iter(cell.group.settings.iter().filter(|(aspect, _)| **aspect != Aspect::Path));
        let usable =
            cell.members.iter().filter(|m| m.sweep.largest() >= LEAST_BYTES && !m.sweep.is_disturbed);
        let at_each_end = usable.flat_map(move |member| {
            let largest = member.sweep.largest();
            let reached = Vec::from_iter(ends.iter().copied().filter(|&end| end <= largest));
            (if reached.is_empty() { vec![largest] } else { reached })
                .into_iter()
                .map(move |end| (member, end))
        });
        at_each_end.filter_map(move |(member, bytes)| {
            let key = (cell.case, cell.ranks, cell.hosts, bytes, settings.clone());
            Some((key, (at, Sample { run: member.run, gb_per_s: member.sweep.plateau_at(bytes)? })))
        })
    });
    let test = |samples: Vec<(usize, Sample<'a>)>| Test {
        name: cells[samples[0].0].shape(),
        sets: grouped(samples.into_iter().map(|(_, sample)| (sample.run.host_set(), sample))),
    };
    let mut tests = Vec::new();
    for samples in grouped(samples).into_values() {
        // Folders that each go through the same hosts are of different days or settings. Others are parts of one test.
        let places = grouped(samples.iter().map(|each| (&cells[each.0].group.place, *each)));
        let (parts, whole) = (Vec::from_iter(places.into_values().map(test)), test(samples));
        let sizes = || parts.iter().map(|part| part.sets.len());
        let are_repeats = 2 * sizes().sum::<usize>() >= 3 * whole.sets.len()
            && median(sizes().map(|size| size as f64)) >= Some(FEWEST_SETS as f64);
        tests.extend(if are_repeats { parts } else { vec![whole] });
    }
    tests.retain(|test| test.sets.len() >= FEWEST_SETS);
    tests
}

/// For runs on one host each, or on three or more. A fast run clears all its hosts.
fn judge_sets<'a>(test: &Test<'a>, charges: &mut Vec<Charge<'a>>) {
    let best = Vec::from_iter(test.sets.values().map(|samples| Sample::best(samples)));
    let (normal, factor) = level(&best);
    let sets = || test.sets.iter().zip(best.iter().copied());
    let fast = sets().filter(|(_, rate)| screen(factor) * rate >= normal);
    let cleared = HashSet::<&str>::from_iter(fast.flat_map(|((set, _), _)| set.iter().copied()));
    let slow = Vec::from_iter(sets().filter(|(_, rate)| factor * rate <= normal));
    let suspects =
        |set: &[&'a str]| Vec::from_iter(set.iter().copied().filter(|host| !cleared.contains(host)));
    charges.extend(lone_fast_set(test, &best));
    // Where most sets of several hosts are slow, the few fast ones may be those within a rack.
    let is_rare = 2 * slow.len() <= best.len();
    let struck = slow.iter().flat_map(|((set, _), _)| suspects(set)).counts();
    let prime = |set: &[&'a str]| suspects(set).into_iter().max_set_by_key(|host| struck[host]);
    for (hosts, slow) in
        grouped(slow.iter().map(|&((set, samples), rate)| (prime(set), (set, samples, rate))))
    {
        let gb_per_s = slow.iter().map(|(.., rate)| *rate).fold(0.0, f64::max);
        let figures = format!("{} GB/s, where others reach {}", text::figure(gb_per_s), text::figure(normal));
        let is_alone = slow[0].0.len() == 1;
        let (kind, sentence) = match hosts[..] {
            [host] if is_alone => (SlowHost, format!("{host}: by itself it has {figures}")),
            [host] if slow.len() > 1 => (
                SlowHost,
                format!("{host}: all {} sets of hosts that hold it have at most {figures}", slow.len()),
            ),
            _ if PLAIN_FACTOR * gb_per_s > normal => continue,
            [] => (Doubt, format!("hosts that are fast in other runs have {figures}")),
            _ => (Doubt, format!("a run has {figures}, and no fast run clears {}", text::list(&hosts))),
        };
        let runs = slow.iter().flat_map(|(_, samples, _)| samples.iter().map(|sample| sample.run)).collect();
        charges.push(
            test.charge(kind, hosts, sentence, gb_per_s / normal, runs)
                .sure((is_rare || is_alone) && kind == SlowHost),
        );
    }
}

/// One fast figure is no norm for the others, but no all-clear for them either.
fn lone_fast_set<'a>(test: &Test<'a>, best: &[f64]) -> Option<Charge<'a>> {
    let (first, second) =
        (0..best.len()).k_largest_by(2, |&a, &b| best[a].total_cmp(&best[b])).collect_tuple()?;
    let (set, samples) = test.sets.get_index(first).filter(|_| best[first] >= PLAIN_FACTOR * best[second])?;
    let mut sentence = format!(
        "only the run on {} reaches {} GB/s, and no other has more than {}",
        text::list(set),
        text::figure(best[first]),
        text::figure(best[second])
    );
    let runs_of = test.sets.keys().flatten().counts();
    let others = test.sets.get_index(second)?.0.iter().copied();
    let shared = Vec::from_iter(others.filter(|host| runs_of[host] + 1 == best.len() && !set.contains(host)));
    if !shared.is_empty() {
        sentence += &format!("; all the others hold {}", text::list(&shared));
    }
    let (hosts, runs) =
        (if shared.is_empty() { set.clone() } else { shared }, samples.iter().map(|each| each.run));
    Some(test.charge(Doubt, hosts, sentence, best[second] / best[first], runs.collect()))
}

/// One finding for each host, pair or set of racks, from the test that shows it best.
fn findings(mut charges: Vec<Charge>, trials: &HashMap<Vec<&str>, usize>) -> Vec<Finding> {
    charges.sort_by(|a, b| b.is_sure.cmp(&a.is_sure).then(a.share.total_cmp(&b.share)));
    let of_hosts = charges.iter().filter(|each| each.kind == SlowHost);
    let slow = HashSet::<&str>::from_iter(of_hosts.clone().map(|each| each.hosts[0]));
    let exclude = verdict::exclusion(
        of_hosts.filter(|each| each.is_sure).map(|each| verdict::short_name(each.hosts[0])),
    );
    charges.retain(|each| {
        !matches!(each.kind, SlowPair | Doubt) || !each.hosts.iter().any(|host| slow.contains(host))
    });
    let alike: IndexMap<_, _> =
        grouped(charges.iter().map(|each| ((each.kind, &each.hosts, &each.groups), each)));
    let finding = |alike: Vec<&Charge>| {
        let (worst, kind) = (alike[0], alike[0].kind);
        let tests = match trials.get(&worst.hosts).filter(|_| kind == SlowPair) {
            Some(&all) if all > 1 => format!("; slow in {} of its {all} tests", alike.len()),
            _ if alike.len() > 1 => format!(" and {}", text::count(alike.len() - 1, "other test")),
            _ => String::new(),
        };
        let severity = if worst.is_sure { Severity::Fault } else { Severity::Warning };
        let owned = |hosts: &Vec<&str>| hosts.iter().copied().map(str::to_owned).collect();
        let finding = Finding {
            hosts: owned(&worst.hosts),
            groups: worst.groups.iter().map(owned).collect(),
            files: files(alike.iter().flat_map(|each| each.runs.iter().copied())),
            ..Finding::new(severity, kind, format!("{}, in {}{tests}", worst.sentence, worst.test))
        };
        finding.with_next(match kind {
            SlowHost if worst.is_sure => format!("Leave out the slow hosts with: --exclude={exclude}"),
            FindingKind::HostGroups => {
                "Keep a job within one group of hosts, or its ranks in the groups' order.".into()
            }
            _ => "To find the cause, run `collbench diagnose` on the hosts of a slow run.".into(),
        })
    };
    alike.into_values().map(finding).collect()
}

fn order(runs: &[Run], racks: &Racks) -> Option<Finding> {
    let crossings = |run: &Run| {
        let in_order = run.hosts.iter().map(|host| racks.get(host.as_str()).copied());
        Crossings::of(&in_order.collect::<Option<Vec<_>>>()?)
    };
    let poor = Vec::from_iter(
        runs.iter().filter(|run| !run.is_diagnosis).filter_map(|run| Some((crossings(run)?, run))),
    );
    let message = poor.first()?.0.to_string();
    let finding =
        Finding::new(Severity::Warning, HostOrder, message).with_next("List the hosts rack by rack.");
    Some(Finding { files: files(poor.into_iter().map(|(_, run)| run)), ..finding })
}
