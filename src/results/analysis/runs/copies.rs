//! Copies of one run count once: a file and its twin, a log and a table cut from it, or a log and its JSON.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::digest::{Point, Run, Sweep};
use crate::model::stable_hash;

/// Two runs may have fewer equal times than this by chance.
const FEWEST_POINTS: usize = 3;
/// A sweep is set against this many of those whose times are like its own.
const MOST_TRIED: usize = 8;

/// What a copy has in common with its original. Wrong data counts as one more sweep.
#[derive(PartialEq, Eq, Hash)]
enum Mark<'a> {
    Launch(&'a str, usize, u64),
    Times(u64),
    WrongData(u64),
    /// A log and its JSON have the same times, but with other digits.
    Stem(&'a str, usize),
}

/// Removes the copies, and returns their number.
pub fn remove(runs: &mut Vec<Run>) -> usize {
    let mut fullest_first = Vec::from_iter(0..runs.len());
    fullest_first.sort_by_key(|&at| {
        let run = &runs[at];
        let points: usize = run.sweeps.iter().map(|sweep| sweep.points.len()).sum();
        Reverse((!run.hosts.is_empty(), run.ranks > 0, run.failure.is_none(), points))
    });
    let mut originals = HashMap::<Mark, Vec<(&Run, Option<&Sweep>)>>::new();
    let mut copied = vec![(Vec::new(), false); runs.len()];
    for at in fullest_first {
        let run = &runs[at];
        let mut twins = Vec::new();
        let parts = run.sweeps.iter().map(Some).chain(run.sweeps.is_empty().then_some(None));
        for sweep in parts {
            let marks = marks(run, sweep);
            let twin = marks.iter().find_map(|mark| {
                let mut known = originals.get(mark)?.iter().rev().take(MOST_TRIED);
                known.find(|&&original| is_copy(mark, (run, sweep), original)).map(|(original, _)| *original)
            });
            if twin.is_none() {
                marks.into_iter().for_each(|mark| originals.entry(mark).or_default().push((run, sweep)));
            }
            twins.push(twin);
        }
        // Whatever else it shares, a run stays for a fault that its original lacks.
        let adds_nothing = |twin: &Option<&Run>| {
            twin.is_some_and(|twin| {
                (run.wrong_data.is_empty() || !twin.wrong_data.is_empty())
                    && (run.failure.is_none() || twin.failure.is_some() || twin.launch_id == run.launch_id)
            })
        };
        copied[at] = (twins.iter().map(Option::is_some).collect(), twins.iter().all(adds_nothing));
    }
    let (before, mut copied) = (runs.len(), copied.into_iter());
    runs.retain_mut(|run| {
        let (sweeps, is_whole_copy) = copied.next().unwrap_or_default();
        let mut sweeps = sweeps.into_iter();
        run.sweeps.retain(|_| sweeps.next() != Some(true));
        !is_whole_copy
    });
    before - runs.len()
}

fn marks<'a>(run: &'a Run, sweep: Option<&Sweep>) -> Vec<Mark<'a>> {
    let hash = |words: &mut dyn Iterator<Item = u64>| stable_hash(words.flat_map(u64::to_le_bytes));
    let points = sweep.map_or(&[][..], |sweep| &sweep.points);
    let times = hash(&mut points.iter().map(|point| point.us.to_bits()));
    // A checkpoint has the first results of the launch's last report.
    let first = if run.tool.is_none() { points.first().map_or(0, |point| point.us.to_bits()) } else { times };
    // Logs that died alike before their first rows are equal, and need not be of one run.
    let is_telling =
        sweep.is_some() || run.tool.is_none() || !run.hosts.is_empty() || !run.wrong_data.is_empty();
    let id = run.launch_id.as_deref().filter(|_| is_telling);
    let mut marks = Vec::from_iter(id.map(|id| Mark::Launch(id, run.ranks, first)));
    if run.tool.is_some() && points.len() >= FEWEST_POINTS {
        marks.push(Mark::Times(times));
    }
    if run.tool.is_some() && sweep.is_some() {
        marks.push(Mark::Stem(run.file.rsplit_once('.').map_or(&run.file, |(stem, _)| stem), points.len()));
    }
    if run.tool.is_some() && sweep.is_none() && !run.wrong_data.is_empty() {
        let mut counts = run.wrong_data.iter().flat_map(|wrong| [wrong.bytes, wrong.wrong_values]).flatten();
        marks.push(Mark::WrongData(hash(&mut counts)));
    }
    marks
}

fn is_copy(
    mark: &Mark,
    (run, sweep): (&Run, Option<&Sweep>),
    (original, its): (&Run, Option<&Sweep>),
) -> bool {
    let has_its_ranks = run.ranks == 0 || run.ranks == original.ranks;
    let is_like_it = sweep.zip(its).is_none_or(|(own, its)| {
        own.case.subject.collective().is_none() || own.case.subject == its.case.subject
    });
    let has_its_hosts = run.hosts.is_empty() || run.hosts == original.hosts;
    let has_its_data = run.wrong_data.is_empty() || !original.wrong_data.is_empty();
    let could_be = run.file != original.file && has_its_data && has_its_ranks && is_like_it && has_its_hosts;
    match mark {
        Mark::Launch(..) => !std::ptr::eq(run, original),
        Mark::Times(_) => {
            could_be
                && run.setup.iter().all(|(aspect, own)| {
                    original
                        .setup
                        .get(aspect)
                        .is_none_or(|its| its == own || run.hosts.is_empty() && !original.hosts.is_empty())
                })
        }
        Mark::WrongData(_) => could_be && run.hosts.is_empty() && !original.hosts.is_empty(),
        Mark::Stem(..) => {
            // A table has two decimals, or at least four digits.
            let rounds = |(a, b): (&Point, &Point)| (a.us - b.us).abs() <= 0.0051_f64.max(0.00051 * a.us);
            let has_json = run.file.ends_with(".json") != original.file.ends_with(".json");
            could_be
                && has_json
                && sweep.zip(its).is_some_and(|(a, b)| a.points.iter().zip(&b.points).all(rounds))
        }
    }
}
