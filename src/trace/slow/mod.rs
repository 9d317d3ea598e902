//! Why a job is slow, from its ranks' profiler traces.
//!
//! `meetings` finds each call on all its ranks, and `split` divides its time into waiting and transfer. What is
//! left of a rank's step is its own time, and `late` compares that between ranks: a rank that is only held up by
//! another has no more of it than the rest. `what_if` plays the steps again to find what a repair would save.
//!
//! A rank is known here by its *place* among the traces, since some ranks may have none.

mod clocks;
mod findings;
mod late;
mod meetings;
mod rates;
mod split;
#[cfg(test)]
mod tests;
mod what_if;

use std::collections::{BTreeMap, BTreeSet};

pub use findings::verdict;
pub use rates::{Rate, Yardsticks};
use serde::Serialize;
pub use split::Step;

use super::call::Trace;
use super::profile::{Profile, Work};
use crate::model::mean;

/// One rank's trace.
#[derive(Clone, Copy)]
struct Traced<'a> {
    rank: usize,
    trace: &'a Trace,
    profile: &'a Profile,
}

#[derive(Serialize)]
pub struct RankTime {
    pub rank: usize,
    pub host: Option<String>,
    pub file: String,
    pub steps: usize,
    /// The mean over its steps.
    #[serde(flatten)]
    pub step: Step,
    /// In each step, the time that no call held it up.
    pub own_us: Vec<f64>,
    /// The calls that it shares with other traces, and how many of them waited for it.
    pub calls: usize,
    pub last_in_calls: usize,
    /// How long the others had waited in one of those when it came.
    pub last_by_us: f64,
}

#[derive(Serialize)]
pub struct LateRank {
    pub rank: usize,
    /// Its own time beyond that of its peers, in a typical step of those in which it is late.
    pub by_us: f64,
    pub in_steps: usize,
    /// Where most of that time goes.
    pub work: Work,
    /// The kernel, operator or scope, if one has most of it.
    pub name: Option<String>,
    /// Whether it is compared with other stages of a pipeline, and not with ranks that do the same work.
    pub is_stage: bool,
}

/// Times are means for one step.
#[derive(Serialize)]
pub struct Analysis {
    pub world_size: usize,
    pub steps: usize,
    /// If the traces mark no steps, all of them counts as one.
    pub has_steps: bool,
    pub step_us: f64,
    pub ranks: Vec<RankTime>,
    pub calls: Vec<Rate>,
    pub late: Vec<LateRank>,
    /// For each step in which other ranks than those stood out, its number and the latest rank.
    pub late_in_steps: Vec<(u64, usize)>,
    /// What the step would lose if the late ranks were like their peers. It is unknown, as the next two are,
    /// where too few of the calls could be matched.
    pub late_cost_us: Option<f64>,
    /// What it would lose if transfers took no time.
    pub transfer_cost_us: Option<f64>,
    /// The waiting that would remain then.
    pub imbalance_us: Option<f64>,
    /// The ranks that wait for a late rank in a call with it, and those that it holds up through others.
    pub waiting_ranks: Vec<usize>,
    pub indirectly_waiting_ranks: Vec<usize>,
    pub is_pipeline: bool,
    pub is_gpu: bool,
    /// How far apart the ranks' traces begin.
    pub start_spread_us: f64,
    /// How many calls could not be matched between the ranks, by the reason.
    pub unmatched: BTreeMap<&'static str, usize>,
    pub assumptions: BTreeSet<String>,
}

/// `traces` are in the order of their ranks, and those without a profile are passed over.
pub fn analyse(traces: &[Trace], yardsticks: Yardsticks) -> Result<Option<Analysis>, String> {
    let traced = traces
        .iter()
        .filter_map(|trace| Some(Traced { rank: trace.rank?, trace, profile: trace.profile.as_ref()? }));
    let ranks = Vec::from_iter(traced);
    if ranks.is_empty() {
        return Ok(None);
    }
    let (world_size, _) = super::world_size(traces, super::Format::Profiler, Some(1))?;
    let mut meetings = meetings::find(&ranks, &super::groups::Groups::of(traces, world_size));
    let offsets = clocks::offsets(ranks.len(), &meetings.all);
    meetings.all.iter_mut().for_each(|meeting| split::meeting(meeting, &ranks, &offsets));
    let held = split::held(&ranks, &meetings.all);
    let steps = Vec::from_iter(ranks.iter().zip(&held).map(|(rank, held)| held.steps(rank.profile)));
    let mut times = Vec::from_iter(ranks.iter().zip(&steps).map(|(rank, steps)| RankTime {
        rank: rank.rank,
        host: rank.profile.host.clone(),
        file: rank.trace.file.clone(),
        steps: steps.len(),
        step: Step::mean(steps),
        own_us: steps.iter().map(Step::own_us).collect(),
        calls: 0,
        last_in_calls: 0,
        last_by_us: 0.0,
    }));
    for meeting in &meetings.all {
        meeting.parties.iter().for_each(|party| times[party.place].calls += 1);
        if let Some((last, by_us)) = meeting.last() {
            let time = &mut times[last];
            time.last_in_calls += 1;
            time.last_by_us += (by_us - time.last_by_us) / time.last_in_calls as f64;
        }
    }
    let average = |of: fn(&Step) -> f64| mean(times.iter().map(|time| of(&time.step)));
    let (step_us, is_split) =
        (average(|step| step.step_us), average(|step| step.unsplit_us) <= 0.25 * average(Step::held_us));

    let stages = late::stages(ranks.len(), &meetings.all);
    let (mut late, late_in_steps) = late::find(&ranks, &steps, &stages);
    let play = what_if::Play::new(&ranks, &held, &meetings.all);
    let play = |late: &[late::Late], with_transfer| play.steps(late, with_transfer).filter(|_| is_split);
    let (as_it_was, without_transfer) = (play(&[], true), play(&[], false));
    let mended = if late.is_empty() { None } else { play(&late, true) };
    let saving =
        |other: &Option<Vec<f64>>| Some((mean(as_it_was.as_ref()?) - mean(other.as_ref()?)).max(0.0));
    let late_cost_us = saving(&mended);
    // A rank that has more to do is not late unless someone waits for it.
    if late_cost_us.unwrap_or(average(Step::held_us)) < late::LEAST_COST * step_us {
        late.clear();
    }
    let (direct, indirect) =
        late::victims(&late, &meetings.all, &steps, as_it_was.as_deref().zip(mended.as_deref()));
    let linked = ranks.iter().zip(&offsets).filter(|(_, (_, root))| *root == 0);
    let starts = Vec::from_iter(linked.map(|(rank, (offset, _))| rank.profile.span().start - offset));
    Ok(Some(Analysis {
        world_size,
        steps: steps.iter().map(Vec::len).min().unwrap_or(1),
        has_steps: ranks.iter().all(|rank| rank.profile.has_steps),
        step_us,
        calls: rates::of(&ranks, &meetings, world_size, yardsticks),
        late_cost_us: late_cost_us.filter(|_| !late.is_empty()),
        transfer_cost_us: saving(&without_transfer),
        imbalance_us: without_transfer
            .map(|steps| (mean(steps) - average(|step| step.own_us() + step.unsplit_us)).max(0.0)),
        late: late.into_iter().map(|each| each.said).collect(),
        late_in_steps,
        waiting_ranks: direct.into_iter().map(|place| ranks[place].rank).collect(),
        indirectly_waiting_ranks: indirect.into_iter().map(|place| ranks[place].rank).collect(),
        is_gpu: ranks[0].profile.is_gpu,
        is_pipeline: stages.len() > 1,
        start_spread_us: starts.iter().copied().fold(f64::MIN, f64::max)
            - starts.iter().copied().fold(f64::MAX, f64::min),
        ranks: times,
        unmatched: meetings.unmatched,
        assumptions: meetings.assumptions,
    }))
}
