//! Finds the ranks that have more time of their own than their peers, and what they spend it on.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::meetings::Meeting;
use super::split::Step;
use super::{LateRank, Traced};
use crate::model::{grouped, mean, median};
use crate::trace::profile::{Spent, Work};

/// The least share of the step that late ranks must cost to be named.
pub const LEAST_COST: f64 = 0.03;

/// What a time must exceed that of a rank's peers by: both a share of the step, and a share of theirs.
#[derive(Clone, Copy)]
struct Bar {
    of_step: f64,
    of_theirs: f64,
}

/// For a GPU's kernels, and for all of a GPU's time if there are steps enough to see it recur.
const FINE: Bar = Bar { of_step: 0.05, of_theirs: 0.05 };
/// For a host's time, since its CPUs are shared, and for stages, which differ by design.
const COARSE: Bar = Bar { of_step: 0.1, of_theirs: 0.5 };
/// Fewer steps cannot tell a habit from chance.
const ENOUGH_STEPS: usize = 3;

/// A part of the step in which ranks are compared.
type Measure = (fn(&Step) -> f64, Bar);

/// The loader and the kernels are compared by themselves too, as noise in the rest would hide them.
fn measures(is_gpu: bool, steps: usize, is_stage: bool) -> Vec<Measure> {
    let is_fine = is_gpu && !is_stage;
    let mut measures: Vec<Measure> = vec![
        (Step::own_us, if is_fine && steps >= ENOUGH_STEPS { FINE } else { COARSE }),
        (|step| step.loader_us, Bar { of_theirs: 1.0, ..if is_fine { FINE } else { COARSE } }),
    ];
    if is_fine {
        measures.push((|step| step.computation_us, FINE));
    }
    measures
}

pub struct Late {
    pub place: usize,
    /// The share of each kind of its work that it would keep, if it were like its peers.
    pub kept: Spent,
    pub said: LateRank,
}

/// The places of the ranks that do the same work: all of them, or in a pipeline those of one stage. Ranks that
/// messages join are a pipeline, whose stages are in the order of the ranks.
pub fn stages(ranks: usize, meetings: &[Meeting]) -> Vec<Vec<usize>> {
    let mut lowest = (0..ranks).collect_vec();
    let root = |lowest: &mut [usize], mut place: usize| {
        while lowest[place] != place {
            lowest[place] = lowest[lowest[place]];
            place = lowest[place];
        }
        place
    };
    for meeting in meetings.iter().filter(|meeting| meeting.kind.is_message()) {
        let [a, b] = [0, 1].map(|end| root(&mut lowest, meeting.parties[end].place));
        lowest[a.max(b)] = a.min(b);
    }
    let pipelines = grouped((0..ranks).map(|place| (root(&mut lowest, place), place)));
    grouped(pipelines.into_values().flat_map(|places| places.into_iter().enumerate())).into_values().collect()
}

/// Of an even number it is the lower, so that half of the ranks can be late.
fn middle<T: Copy>(items: impl Iterator<Item = T>, key: impl Fn(T) -> f64) -> Option<T> {
    let items = items.sorted_by(|&a, &b| key(a).total_cmp(&key(b))).collect_vec();
    items.get(items.len().checked_sub(1)? / 2).copied()
}

/// In one step, by how much a rank exceeds its peers, and how many times the bar that is.
#[derive(Clone, Copy)]
struct Excess {
    us: f64,
    bars: f64,
}

/// For each rank of `stage`, its excess over the middle of `peers` in each step, by the measure that shows most.
fn excesses(
    steps: &[Vec<Step>],
    count: usize,
    stage: &[usize],
    peers: &[usize],
    measures: &[Measure],
) -> Vec<Vec<Excess>> {
    let mut all = vec![Vec::new(); stage.len()];
    for at in (0..count).map(|step| move |place: usize| &steps[place][step]) {
        let usual =
            |(of, _): &Measure| middle(peers.iter().map(|&place| of(at(place))), |us| us).unwrap_or(0.0);
        let usual = measures.iter().map(usual).collect_vec();
        for (excesses, &place) in all.iter_mut().zip(stage) {
            let own = at(place);
            let by = |(&(of, bar), &usual): (&Measure, &f64)| {
                let needed = (bar.of_step * own.step_us).max(bar.of_theirs * usual).max(f64::MIN_POSITIVE);
                Excess { us: of(own) - usual, bars: (of(own) - usual) / needed }
            };
            excesses.extend(measures.iter().zip(&usual).map(by).max_by(|a, b| a.bars.total_cmp(&b.bars)));
        }
    }
    all
}

/// The ranks that are late, and for each step in which some other rank stands out, its number and that rank.
pub fn find(ranks: &[Traced], steps: &[Vec<Step>], stages: &[Vec<usize>]) -> (Vec<Late>, Vec<(u64, usize)>) {
    let (count, is_gpu) =
        (steps.iter().map(Vec::len).min().unwrap_or(0), ranks.iter().all(|rank| rank.profile.is_gpu));
    let typical =
        |&place: &usize| (place, median(steps[place][..count].iter().map(Step::own_us)).unwrap_or(0.0));
    let usuals =
        stages.iter().filter_map(|stage| middle(stage.iter().map(typical), |(_, us)| us)).collect_vec();
    // Each stage is held against itself, and the busiest against the next busiest.
    let mut contests = (0..usuals.len()).map(|stage| (stage, stage)).collect_vec();
    contests.extend(
        (0..usuals.len()).sorted_by(|&a, &b| usuals[b].1.total_cmp(&usuals[a].1)).next_tuple::<(_, _)>(),
    );
    let (mut late, mut standing_out) = (BTreeMap::new(), BTreeMap::new());
    for (stage, peers) in contests {
        let is_stage = stage != peers;
        let all = excesses(steps, count, &stages[stage], &stages[peers], &measures(is_gpu, count, is_stage));
        let over = |excesses: &[Excess]| excesses.iter().filter(|each| each.bars > 1.0).count();
        let all_over: usize = all.iter().map(|excesses| over(excesses)).sum();
        for (excesses, &place) in all.iter().zip(&stages[stage]) {
            let bars = || excesses.iter().map(|each| each.bars);
            let (is_enough, least) = (mean(bars()) > 1.0, bars().fold(f64::MAX, f64::min));
            let is_steady = 4 * over(excesses) >= 3 * count || is_enough && least > 0.5;
            // A rank that is late only now and then must be the one that nearly always is.
            let is_alone = 4 * over(excesses) >= 3 * all_over;
            let is_recurring =
                is_enough && is_alone && over(excesses) >= if is_gpu { 2 } else { ENOUGH_STEPS };
            if is_steady || is_recurring {
                let times = excesses.iter().filter(|each| each.bars > 0.5).map(|each| each.us).collect_vec();
                let (by_us, in_steps) = (median(times.iter().copied()).unwrap_or(0.0), times.len());
                let (kept, work, name) = cause(ranks, steps, place, usuals[peers].0);
                let said = LateRank { rank: ranks[place].rank, by_us, in_steps, work, name, is_stage };
                late.entry(place).or_insert(Late { place, kept, said });
            } else if !is_stage {
                for (step, each) in excesses.iter().enumerate().filter(|(_, each)| each.bars > 1.0) {
                    let worst = standing_out.entry(step).or_insert((each.us, place));
                    *worst = if each.us > worst.0 { (each.us, place) } else { *worst };
                }
            }
        }
    }
    let named =
        |(step, (_, place)): (usize, (f64, usize))| (ranks[place].profile.steps[step].0, ranks[place].rank);
    (late.into_values().collect(), standing_out.into_iter().map(named).collect())
}

/// How a rank differs from a usual one: what it would keep, the work that has most of the difference, and the
/// name that has most of that.
fn cause(ranks: &[Traced], steps: &[Vec<Step>], place: usize, usual: usize) -> (Spent, Work, Option<String>) {
    let [own, other] = [place, usual].map(|place| Step::mean(&steps[place]).own());
    let more: Spent = std::array::from_fn(|work| (own[work] - other[work]).max(0.0));
    let net = (own.iter().sum::<f64>() - other.iter().sum::<f64>()).max(0.0)
        / more.iter().sum::<f64>().max(f64::MIN_POSITIVE);
    let kept =
        std::array::from_fn(|work| if more[work] > 0.0 { 1.0 - net * more[work] / own[work] } else { 1.0 });
    let most = more.iter().copied().position_max_by(f64::total_cmp).unwrap_or(0);
    let work = Work::ALL[most];
    let names = |place: usize| {
        let of_work = ranks[place].profile.names.iter().filter(move |each| each.0 == work);
        of_work.map(move |(_, name, us)| (name.as_str(), us / steps[place].len() as f64))
    };
    let others = BTreeMap::from_iter(names(usual));
    let gains = names(place).map(|(name, us)| (name, us - others.get(name).unwrap_or(&0.0)));
    let name = gains
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .filter(|&(name, us)| !name.is_empty() && us >= 0.5 * more[most]);
    (kept, work, name.map(|(name, _)| name.to_owned()))
}

/// The places that wait for a late rank in a call with it, and the others whose steps it lengthens. `played` has
/// each rank's step as it was, and with the late ranks mended.
pub fn victims(
    late: &[Late],
    meetings: &[Meeting],
    steps: &[Vec<Step>],
    played: Option<(&[f64], &[f64])>,
) -> (Vec<usize>, Vec<usize>) {
    let places = BTreeSet::from_iter(late.iter().map(|each| each.place));
    let mut direct = vec![0.0; steps.len()];
    for meeting in meetings {
        for party in
            meeting.parties.iter().filter(|party| places.contains(&meeting.parties[party.awaited].place))
        {
            direct[party.place] += (party.moving.start - party.ran.start) / steps[party.place].len() as f64;
        }
    }
    let least = |place: usize| LEAST_COST * mean(steps[place].iter().map(|step| step.step_us));
    let is_direct = |&place: &usize| direct[place] > least(place);
    let is_held = |place: &usize| {
        is_direct(place)
            || played.is_some_and(|(before, after)| before[*place] - after[*place] > least(*place))
    };
    (0..steps.len())
        .filter(|place| !places.is_empty() && !places.contains(place))
        .filter(is_held)
        .partition(is_direct)
}
