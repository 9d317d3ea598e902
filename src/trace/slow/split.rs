//! Divides a call's time into waiting and transfer, and a rank's step by what filled it.

use itertools::Itertools;
use serde::Serialize;

use super::Traced;
use super::meetings::Meeting;
use crate::model::mean;
use crate::trace::profile::{Profile, Spent};
use crate::trace::span::{Cover, Span};

/// The rank that comes last to a collective waits for nobody, so the shortest of the ranks' times is the
/// transfer, and no clocks are compared. Other calls let a rank leave early, and need the `offsets`.
pub fn meeting(meeting: &mut Meeting, ranks: &[Traced], offsets: &[(f64, usize)]) {
    let (synchronises, parties) = (meeting.synchronises(), &mut meeting.parties);
    let is_linked = parties.iter().map(|party| offsets[party.place].1).all_equal();
    if synchronises || !is_linked {
        let latest =
            parties.iter().map(|party| party.ran.length()).position_min_by(f64::total_cmp).unwrap_or(0);
        let transfer = parties[latest].ran.length();
        for party in parties {
            (party.moving.start, party.awaited) = ((party.ran.end - transfer).max(party.ran.start), latest);
        }
        meeting.latest = latest;
        return;
    }
    let arrivals =
        parties.iter().enumerate().map(|(index, party)| (party.ran.start - offsets[party.place].0, index));
    let arrivals = arrivals.sorted_by(|a, b| a.0.total_cmp(&b.0)).collect_vec();
    let received =
        parties.last().filter(|_| meeting.kind.is_message()).map(|last| last.ran.end - offsets[last.place].0);
    for (index, party) in parties.iter_mut().enumerate() {
        let (offset, ran) = (offsets[party.place].0, party.ran);
        // A receiver cannot leave before its sender has come, whatever the estimate of the clocks says.
        let until = if received.is_some() && index == 1 { f64::MAX } else { ran.end - offset };
        let (ready, awaited) =
            arrivals[arrivals.partition_point(|&(time, _)| time <= until).saturating_sub(1)];
        // Gloo's record of a send is open until the rank asks after it, which may be long after it was received.
        let end = received.map_or(ran.end, |received| ran.end.min(received + offset)).max(ran.start);
        let start = if awaited == index { ran.start } else { (ready + offset).min(end).max(ran.start) };
        (party.moving, party.awaited) = (Span { start, end }, awaited);
        let profile = ranks[party.place].profile;
        party.saw_end = profile.is_gpu
            || received.is_none()
            || profile.blocked.within(party.moving) >= 0.5 * party.moving.length();
    }
    meeting.latest = arrivals[arrivals.len() - 1].1;
}

/// When calls held a rank up. The three do not overlap.
pub struct Held {
    pub transfer: Cover,
    pub waiting: Cover,
    /// In calls that were not matched.
    pub unsplit: Cover,
}

pub fn held(ranks: &[Traced], meetings: &[Meeting]) -> Vec<Held> {
    let mut parts = vec![Vec::new(); ranks.len()];
    meetings.iter().flat_map(|meeting| &meeting.parties).for_each(|party| parts[party.place].push(party));
    let of = |(Traced { profile, .. }, parties): (&Traced, Vec<&super::meetings::Party>)| {
        let mut unmatched = profile.calls.iter().map(|call| call.ran).collect_vec();
        parties.iter().for_each(|party| unmatched[party.call] = None);
        let transfer = profile.blocked.and(&parties.iter().map(|party| party.moving).collect());
        let rest = profile.blocked.without(&transfer);
        let waiting =
            rest.and(&parties.iter().map(|party| Span { end: party.moving.start, ..party.ran }).collect());
        let rest = rest.without(&waiting);
        // On a GPU nothing but a call blocks, even if the call itself lies outside the steps.
        let unsplit =
            if profile.is_gpu { rest } else { rest.and(&unmatched.into_iter().flatten().collect()) };
        Held { transfer, waiting, unsplit }
    };
    ranks.iter().zip(parts).map(of).collect()
}

/// The parts add up to `step_us`.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Step {
    pub step_us: f64,
    pub computation_us: f64,
    /// A GPU's copies and fills, with nothing beside them.
    pub copy_us: f64,
    pub loader_us: f64,
    pub idle_us: f64,
    /// Transfer and waiting count only while nothing is computed.
    pub transfer_us: f64,
    pub waiting_us: f64,
    pub unsplit_us: f64,
}

impl Step {
    pub fn held_us(&self) -> f64 {
        self.transfer_us + self.waiting_us + self.unsplit_us
    }

    pub fn own(&self) -> Spent {
        [self.computation_us, self.copy_us, self.loader_us, self.idle_us]
    }

    pub fn own_us(&self) -> f64 {
        self.own().iter().sum()
    }

    pub(super) fn mean(steps: &[Self]) -> Self {
        let of = |part: fn(&Self) -> f64| mean(steps.iter().map(part));
        Self {
            step_us: of(|step| step.step_us),
            computation_us: of(|step| step.computation_us),
            copy_us: of(|step| step.copy_us),
            loader_us: of(|step| step.loader_us),
            idle_us: of(|step| step.idle_us),
            transfer_us: of(|step| step.transfer_us),
            waiting_us: of(|step| step.waiting_us),
            unsplit_us: of(|step| step.unsplit_us),
        }
    }
}

impl Held {
    /// `span` runs between marks of the profile.
    pub fn within(&self, profile: &Profile, span: Span) -> Step {
        let [transfer_us, waiting_us, unsplit_us] =
            [&self.transfer, &self.waiting, &self.unsplit].map(|cover| cover.within(span));
        let [computation_us, copy_us, loader_us, idle_us] =
            profile.spent(span, transfer_us + waiting_us + unsplit_us);
        Step {
            step_us: span.length(),
            computation_us,
            copy_us,
            loader_us,
            idle_us,
            transfer_us,
            waiting_us,
            unsplit_us,
        }
    }

    pub fn steps(&self, profile: &Profile) -> Vec<Step> {
        profile.steps.iter().map(|&(_, span)| self.within(profile, span)).collect()
    }
}
