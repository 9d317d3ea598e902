//! Decides where the rank waited for each call.
//!
//! A trace records some waits. Others show as a processor that stands idle until the call is done.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::event::{Event, Role};
use super::gather::TimedCall;
use super::profiler::{Activity, ScopeKind};
use crate::trace::call::{Kind, Trace};
use crate::trace::read::json;
use crate::trace::span::Span;

/// A shorter pause on the host is as likely to be Python at work.
pub const SHORTEST_HOST_STALL_US: f64 = 200.0;
const SHORTEST_GPU_STALL_US: f64 = 10.0;
/// A GPU that resumes later than this after a call was waiting for the host.
const LONGEST_GPU_WAKE_US: f64 = 50.0;
const REACH: usize = 4096;

/// For each call, the time that the host spent waiting for it. On a GPU only its start matters.
pub fn place(
    made: &[TimedCall],
    waits: &[&Event],
    events: &[Event],
    activity: Option<&Activity>,
    trace: &mut Trace,
) -> Vec<Option<Span>> {
    let recorded = recorded(made, waits);
    let starts = |wanted: fn(&Event) -> bool| {
        Vec::from_iter(events.iter().filter(|event| wanted(event)).map(|event| event.span.start))
    };
    let boundaries = starts(|event| event.role == Role::Boundary);
    let consumers = starts(|event| match event.role {
        Role::Call => !Kind::named(event.operator()).is_some_and(Kind::is_message),
        role => role == Role::Matmul || role == Role::Boundary,
    });
    let next = |times: &[f64], from: f64| {
        times.get(times.partition_point(|&time| time < from)).map(|&time| at(time))
    };
    let processor = activity.map(|activity| Processor::of(activity, events));
    let place = |(each, recorded): (&TimedCall, Option<Span>)| {
        let timed = processor.as_ref().zip(each.finished);
        let said = recorded.or(each.is_synchronous.then(|| at(each.span.end)));
        if said.is_none() && each.call.obstacle.is_none() {
            trace.assume("the trace does not say where each asynchronous call was waited for, so the exposed communication is an estimate");
        }
        let fallback =
            |from| next(if each.call.kind == Some(Kind::Receive) { &consumers } else { &boundaries }, from);
        match timed {
            None => said.or_else(|| fallback(each.span.end)),
            Some((gpu, finished)) if gpu.is_gpu => {
                let stalled = gpu.stall(each.span.end, finished);
                let wait = said.or(stalled).or_else(|| fallback(each.span.end))?;
                Some(gpu.past_overlap(wait, finished))
            }
            Some((host, finished)) => match said {
                Some(wait) if recorded.is_some() => Some(wait),
                Some(wait) => {
                    Some(Span { end: finished.min(host.next_start(wait.start)).max(wait.start), ..wait })
                }
                // Gloo's record of a message ends when the wait for it does.
                None if each.call.kind.is_some_and(Kind::is_message) => {
                    Some(host.idle(each.span.end, finished).unwrap_or(at(finished.max(each.span.end))))
                }
                None => host.stall(each.span.end, finished).or_else(|| fallback(finished.max(each.span.end))),
            },
        }
    };
    made.iter().zip(recorded).map(place).collect()
}

fn at(time: f64) -> Span {
    Span { start: time, end: time }
}

/// Matches the recorded waits to calls.
fn recorded(made: &[TimedCall], waits: &[&Event]) -> Vec<Option<Span>> {
    let (mut spans, mut running, mut started) = (vec![None::<Span>; made.len()], BTreeSet::new(), 0usize);
    for wait in waits {
        while made.get(started).is_some_and(|each| each.span.start <= wait.span.start) {
            running
                .extend((!made[started].is_synchronous || made[started].ticket.is_some()).then_some(started));
            started += 1;
        }
        let mut newest = running.iter().rev().take(REACH).copied();
        let (ticket, group) = (json::loose::<u64>(&wait.args.sequence), json::name(&wait.args.group_name));
        let awaited = if wait.role == Role::Wait {
            let size = wait.elements(0);
            let fits = |&index: &usize| {
                let TimedCall { is_functional, call, .. } = &made[index];
                *is_functional && (size.is_none() || call.output.is_none() || call.output == size)
            };
            newest.rfind(fits)
        } else if ticket.is_some() {
            newest.find(|&index| {
                made[index].ticket == ticket && (group.is_none() || made[index].call.group.name == group)
            })
        } else {
            // A call that is waited for at once is the commonest. Otherwise calls are awaited in order.
            let is_prompt = |&index: &usize| {
                let call = made[index].span;
                spans[index].is_none()
                    && wait.span.start - call.end <= (call.end - call.start).max(SHORTEST_HOST_STALL_US)
            };
            started.checked_sub(1).filter(is_prompt).or(running.first().copied())
        };
        if let Some(index) = awaited {
            running.remove(&index);
            spans[index] = Some(wait.span);
        }
    }
    spans
}

/// A stretch of computation, and when the host asked for it.
struct Busy {
    span: Span,
    asked: f64,
}

/// What does the rank's computation: its host threads, or its GPU's busiest stream.
struct Processor {
    is_gpu: bool,
    /// In order, and not overlapping.
    busy: Vec<Busy>,
}

impl Processor {
    fn of(activity: &Activity, events: &[Event]) -> Self {
        let kernels = || activity.kernels.iter().filter(|kernel| kernel.event.is_none());
        let mut times: HashMap<usize, f64> = HashMap::new();
        kernels().for_each(|kernel| {
            *times.entry(kernel.stream).or_default() += kernel.span.end - kernel.span.start
        });
        if let Some((stream, _)) = times.into_iter().max_by(|a, b| a.1.total_cmp(&b.1).then(a.0.cmp(&b.0))) {
            let busy = kernels().filter(|kernel| kernel.stream == stream);
            let busy = busy.map(|kernel| Busy {
                span: kernel.span,
                asked: kernel.launched.unwrap_or(kernel.span.start),
            });
            return Self { is_gpu: true, busy: busy.collect() };
        }
        // Gloo's threads copy tensors too, which is part of communicating.
        let threads = |roles: &[Role]| -> HashSet<usize> {
            events.iter().filter(|event| roles.contains(&event.role)).map(|event| event.thread).collect()
        };
        let workers = &threads(&[Role::Work]) - &threads(&[Role::Call, Role::Matmul]);
        let operators = activity.scopes.iter().filter(|scope| {
            matches!(scope.kind, ScopeKind::Operator | ScopeKind::Call)
                && !workers.contains(&(scope.thread as usize))
        });
        let mut spans = Vec::from_iter(operators.map(|scope| scope.span));
        spans.sort_by(|a, b| a.start.total_cmp(&b.start));
        spans.dedup_by(|next, kept| {
            let is_inside = next.start < kept.end;
            if is_inside {
                kept.end = kept.end.max(next.end);
            }
            is_inside
        });
        Self { is_gpu: false, busy: spans.into_iter().map(|span| Busy { span, asked: span.start }).collect() }
    }

    fn first_from(&self, time: f64) -> usize {
        self.busy.partition_point(|busy| busy.span.start < time)
    }

    fn next_start(&self, time: f64) -> f64 {
        self.busy.get(self.first_from(time)).map_or(f64::INFINITY, |busy| busy.span.start)
    }

    /// The pause that lasts until `finished`, as far as it lies after `since`.
    fn idle(&self, since: f64, finished: f64) -> Option<Span> {
        let last = self.first_from(finished).checked_sub(1).map_or(since, |last| self.busy[last].span.end);
        Some(Span { start: last.max(since), end: finished }).filter(|span| span.start <= span.end)
    }

    /// The wait that a pause shows, for a call made by `since` and done at `finished`.
    fn stall(&self, since: f64, finished: f64) -> Option<Span> {
        let pause = self.idle(since, finished)?;
        if !self.is_gpu {
            return (pause.start == since || pause.end - pause.start >= SHORTEST_HOST_STALL_US)
                .then_some(pause);
        }
        let next = self.busy.get(self.first_from(finished))?;
        let is_stall = pause.end - pause.start >= SHORTEST_GPU_STALL_US
            && next.span.start - finished <= LONGEST_GPU_WAKE_US;
        is_stall.then(|| at(next.asked.max(since)))
    }

    /// A call that is synchronous on a side stream, as FSDP's are, does not hold up the main one. So a
    /// wait goes after the kernels that ran before the call was done.
    fn past_overlap(&self, wait: Span, finished: f64) -> Span {
        let next = self.first_from(finished);
        match next.checked_sub(1).map(|last| self.busy[last].asked) {
            Some(last) if last >= wait.start => {
                at(self.busy.get(next).map_or(f64::MAX, |next| next.asked.max(last)))
            }
            _ => wait,
        }
    }
}
