//! Which group of runs is fastest, and runs that differ for no reason that they give.

use std::collections::HashSet;

use itertools::Itertools;

use super::cells::{Cell, Group, Member, differences, peak};
use super::digest::{Run, files};
use super::sample::{FEWEST_SETS, PLAIN_FACTOR, SHORT};
use super::shared;
use crate::io::text::{self, few, figure};
use crate::model::{Finding, FindingKind, Severity, grouped};
use crate::results::analysis::difference::{Difference, p_values};
use crate::results::analysis::evidence::Readings;

/// Groups within this factor of each other are alike.
const CLOSE: f64 = 1.1;
const RISK: f64 = 0.05;

/// The groups that ran one case on the same ranks, with the fastest first.
struct Contest<'a> {
    bytes: u64,
    ranked: Vec<(&'a Cell<'a>, f64)>,
}

impl Contest<'_> {
    fn factor(&self) -> f64 {
        self.ranked[0].1 / self.ranked[self.ranked.len() - 1].1
    }
}

fn contests<'a>(cells: &'a [Cell<'a>], suspects: &HashSet<&str>) -> Vec<Contest<'a>> {
    let has_wrong_data = |cell: &&Cell| cell.runs().any(|run| !run.wrong_data.is_empty());
    let spoiled = HashSet::<&Group>::from_iter(cells.iter().filter(has_wrong_data).map(|cell| &cell.group));
    let sound = cells.iter().filter(|cell| !spoiled.contains(&cell.group) && cell.ranks > 1);
    let contest = |mut cells: Vec<&'a Cell<'a>>| {
        let longest = cells.iter().map(|cell| cell.largest()).max()?;
        cells.retain(|cell| cell.largest() >= longest / SHORT);
        let bytes = cells.iter().map(|cell| cell.largest()).min()?;
        let mut ranked =
            Vec::from_iter(cells.into_iter().filter_map(|cell| Some((cell, cell.peak(bytes)?.1))));
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        (ranked.len() > 1).then_some(Contest { bytes, ranked })
    };
    // A group that ran only on slow hosts says nothing of its settings beside one that did not.
    let handicap = |cell: &'a Cell<'a>| {
        let mut held = cell.members[0].run.host_set();
        held.retain(|host| {
            suspects.contains(host) && cell.runs().all(|run| run.hosts.iter().any(|own| own == host))
        });
        held
    };
    grouped(sound.map(|cell| ((cell.case, cell.ranks, cell.hosts, handicap(cell)), cell)))
        .into_values()
        .filter_map(contest)
        .collect()
}

/// The group that wins most often, shown by its median win. `Err` says that all are alike.
pub fn best(cells: &[Cell], of_hosts: &[Finding]) -> Option<Result<Finding, String>> {
    let slow =
        of_hosts.iter().filter(|each| matches!(each.kind, FindingKind::SlowHost | FindingKind::SlowPair));
    let contests = contests(cells, &slow.flat_map(|each| &each.hosts).map(String::as_str).collect());
    let clear = contests.iter().filter(|contest| contest.factor() >= CLOSE);
    let wins = grouped(clear.map(|contest| (&contest.ranked[0].0.group_name, contest)));
    let Some(won) = wins.values().rev().max_by_key(|won| won.len()) else {
        let groups = contests.iter().map(|contest| contest.ranked.len()).max()?;
        return Some(Err(format!(
            "the peaks of the {groups} groups of runs lie within {}",
            text::percent(CLOSE - 1.0)
        )));
    };
    let contest = won.iter().sorted_by(|a, b| a.factor().total_cmp(&b.factor())).nth(won.len() / 2)?;
    let [(best, high), (worst, low)] = [contest.ranked[0], contest.ranked[contest.ranked.len() - 1]];
    let peaks = |cell: &Cell| {
        let own = cell.members.iter().filter_map(|member| peak(&member.sweep.points, contest.bytes));
        Readings::new(own.map(|(_, rate)| rate).enumerate())
    };
    let evidence = Difference::new(&peaks(worst), &peaks(best)).evidence();
    let doubt = match () {
        () if best.members.iter().chain(&worst.members).any(|each| each.sweep.is_disturbed) => {
            ", from runs that were disturbed"
        }
        () if p_values(&[evidence])[0] <= RISK || contest.factor() >= 2.0 * PLAIN_FACTOR => "",
        () if evidence.is_testable() => ", which may be noise",
        () => ", from too few runs to rule out noise",
    };
    let mut message = format!(
        "{} is fastest: {} peaks at {} GB/s, {}× the {} of {}{doubt}",
        text::short_path(&best.group_name),
        best.shape(),
        figure(high),
        text::factor(contest.factor()),
        figure(low),
        text::short_path(&worst.group_name)
    );
    let close = contest.ranked[1..].iter().filter(|(_, rate)| CLOSE * rate > high).count();
    if close > 0 {
        message +=
            &format!(". Within {} of it: {}", text::percent(CLOSE - 1.0), text::count(close, "other group"));
    }
    if contests.len() > 1 {
        message += &format!(". It leads in {} of {}", won.len(), text::count(contests.len(), "comparison"));
    }
    if cells.iter().any(|cell| cell.runs().any(|run| !run.wrong_data.is_empty())) {
        message += ". Groups with wrong data are left out";
    }
    let settings = differences(&[&best.group, &worst.group]);
    for (who, cell, mut own) in
        ["faster", "slower"].iter().zip([best, worst]).zip(settings).map(|((a, b), c)| (a, b, c))
    {
        own.retain(|setting| !cell.group_name.replace('=', "_").contains(&setting.replace('=', "_")));
        message.extend((!own.is_empty()).then(|| format!(". The {who} has {}", few(own))));
    }
    let finding = Finding::new(Severity::Note, FindingKind::Difference, message)
        .with_next("`collbench compare` sets the groups side by side at every size.");
    Some(Ok(Finding { files: files(best.runs().chain(worst.runs())), ..finding }))
}

/// Runs that count as repeats, and lie far apart. Those on many sets of hosts are set apart by their hosts first.
pub fn unexplained(cells: &[Cell]) -> Vec<Finding> {
    let (mut found, mut slow_runs, mut other_runs) = (Vec::new(), Vec::new(), Vec::new());
    for cell in cells {
        let has_many_sets = text::distinct(cell.runs().map(Run::host_set)).len() >= FEWEST_SETS;
        let key = |member: &Member<'_>| {
            (member.sweep.largest(), has_many_sets.then(|| member.run.host_set().join(" ")))
        };
        let quiet = cell.members.iter().filter(|member| !member.sweep.is_disturbed);
        let rated = quiet.filter_map(|member| Some((key(member), (member.run, member.sweep.plateau()?))));
        for mut alike in grouped(rated).into_values() {
            alike.sort_by(|a, b| a.1.total_cmp(&b.1));
            let [(slow, low), (fast, high)] = [alike[0], alike[alike.len() - 1]];
            for &(run, rate) in &alike {
                (if high >= PLAIN_FACTOR * rate { &mut slow_runs } else { &mut other_runs }).push(run);
            }
            if high >= PLAIN_FACTOR * low {
                let message = format!(
                    "{} has {} GB/s in {} and {} in {}, and the files show no reason",
                    cell.shape(),
                    figure(low),
                    text::short_path(&slow.name),
                    figure(high),
                    text::short_path(&fast.name)
                );
                let finding = Finding::new(Severity::Warning, FindingKind::Doubt, message)
                    .with_next("If runs had different settings, give each setting a folder. If not, repeat the slow run.");
                found.push((high / low, Finding { files: files([slow, fast]), ..finding }));
            }
        }
    }
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    if let Some(((_, first), (hosts, sentence))) =
        found.first_mut().zip(shared::hosts(&slow_runs, &other_runs, "other run"))
    {
        first.message +=
            &format!(". {} runs are as slow beside their repeats, and {sentence}", slow_runs.len());
        first.hosts = hosts;
    }
    found.into_iter().map(|(_, finding)| finding).collect()
}
