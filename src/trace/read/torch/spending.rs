//! Boils a rank's events down to a [`Profile`].
//!
//! A GPU is blocked while only kernels that communicate run on it. A CPU shows no waits, so it is blocked
//! while it is in no operator and one of Gloo's records is open.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::event::{Event, Role, STEP};
use super::gather::TimedCall;
use super::profiler::{self, Activity, ScopeKind};
use super::waits::SHORTEST_HOST_STALL_US;
use crate::trace::call::{Kind, Trace};
use crate::trace::profile::{Profile, TimedUse, Work};
use crate::trace::span::{Cover, Span};

/// The rest are too short to be why a rank is late.
const MOST_NAMES: usize = 512;

/// A stretch in which one scope, if any, was the innermost.
struct Segment {
    span: Span,
    name: Option<u32>,
    computes: bool,
}

pub fn profile(made: &[TimedCall], events: &[Event], activity: &Activity, trace: &mut Trace) -> Profile {
    let is_gpu = !activity.kernels.is_empty();
    let (on_host, has_steps) = steps(made, events, activity);
    let steps = if is_gpu { on_device(&on_host, activity) } else { on_host.clone() };
    let mut calls = Vec::new();
    for each in made {
        let step = on_host.partition_point(|(_, step)| step.end < each.span.start);
        // A monitored barrier waits inside its operator.
        let ran = each.ran().or(each.call.operation.contains("monitored").then_some(each.span));
        let call = trace.calls.number(each.call.clone());
        calls.extend((step < steps.len()).then_some(TimedUse {
            call,
            step,
            ran,
            is_leftover: each.is_leftover,
        }));
    }
    let whole = Span { start: steps[0].1.start, end: steps[steps.len() - 1].1.end };
    let (segments, loader) = segments(events, activity, whole);
    let kernels =
        |is_copy| activity.kernels.iter().filter(move |each| each.event.is_none() && each.is_copy == is_copy);
    let (computation, blocked): (Cover, Cover) = if is_gpu {
        let computation = kernels(false).map(|kernel| kernel.span).collect();
        let communicating = activity.kernels.iter().filter(|kernel| kernel.event.is_some());
        let running = Cover::from_iter(calls.iter().filter_map(|call| call.ran));
        // A call of several kernels may have gaps between them, which are the call's too.
        let blocked = running.or(&communicating.map(|kernel| kernel.span).collect()).without(&computation);
        (computation, blocked)
    } else {
        let computation =
            Cover::from_iter(segments.iter().filter(|each| each.computes).map(|each| each.span));
        (computation.without(&loader), stalls(&segments, &calls, trace).without(&loader))
    };
    let copy =
        Cover::from_iter(kernels(true).map(|kernel| kernel.span)).without(&computation).without(&blocked);
    let taken = computation.or(&copy).or(&blocked);
    let loader = loader.without(&taken);

    let spans = steps.iter().map(|&(_, span)| span).chain(calls.iter().filter_map(|call| call.ran));
    let times = spans.flat_map(|span| [span.start, span.end]).sorted_by(f64::total_cmp).dedup();
    let marks =
        times.map(|time| (time, [&computation, &copy, &loader].map(|cover| cover.until(time)))).collect();

    let mut by_name: HashMap<(Work, Option<u32>), f64> = HashMap::new();
    for kernel in activity.kernels.iter().filter(|kernel| kernel.event.is_none()) {
        let work = if kernel.is_copy { Work::Copy } else { Work::Computation };
        *by_name.entry((work, Some(kernel.name))).or_default() += kernel.span.length();
    }
    let taken = taken.or(&loader);
    for Segment { span, name, computes } in segments {
        let (work, us) = match computes && !is_gpu {
            true => (Work::Computation, span.length() - loader.within(span)),
            false => (Work::Host, span.length() - taken.within(span)),
        };
        *by_name.entry((work, name)).or_default() += us;
    }
    let is_gloo = |event: &Event| event.role == Role::Work && event.name.starts_with("gloo:");
    Profile {
        host: activity.host.clone(),
        is_gpu,
        is_gloo: activity.backend.as_deref() == Some("gloo") || !is_gpu && events.iter().any(is_gloo),
        has_steps,
        steps,
        calls,
        blocked,
        marks,
        names: named(by_name, activity),
        ended_ns: activity.base_ns.saturating_add((activity.span.end * 1e3) as i64),
    }
}

/// The steps as the host saw them, of which there is at least one, and whether the trace marks them. A step
/// that makes no call is a part of the next.
fn steps(made: &[TimedCall], events: &[Event], activity: &Activity) -> (Vec<(u64, Span)>, bool) {
    let named = |prefix: &'static str| events.iter().filter(move |event| event.name.starts_with(prefix));
    let first = activity.span.start;
    let began = activity.began.map_or(first, |began| began.min(first));
    let marked = named(STEP).map(|step| (step.name[STEP.len()..].parse().ok(), step.span.end));
    let optimized = named("Optimizer.step#").map(|step| (None, step.span.end));
    let starts = [named(STEP).next().map_or(began, |step| step.span.start), began];
    for (ends, mut start) in [marked.collect_vec(), optimized.collect_vec()].into_iter().zip(starts) {
        let (mut steps, mut calls) = (Vec::new(), 0);
        for (number, end) in ends {
            let so_far = made.partition_point(|each| each.span.start <= end);
            if so_far > calls && end > start {
                steps.push((number.unwrap_or(steps.len() as u64), Span { start, end }));
                (start, calls) = (end, so_far);
            }
        }
        // The calls that follow the optimizer belong to its step.
        if let Some((_, last)) = steps.last_mut() {
            last.end = if calls < made.len() { last.end.max(activity.span.end) } else { last.end };
            return (steps, true);
        }
    }
    (vec![(0, Span { start: began, end: activity.span.end })], false)
}

/// A GPU lags behind its host, so there a step lasts until all that it launched is done.
fn on_device(on_host: &[(u64, Span)], activity: &Activity) -> Vec<(u64, Span)> {
    let mut steps = on_host.to_vec();
    for kernel in &activity.kernels {
        let launched = kernel.launched.unwrap_or(kernel.span.start);
        // A kernel that runs after the last step, and whose launch is not recorded, is still that step's.
        let step = on_host.partition_point(|(_, step)| step.end < launched);
        let step = if kernel.launched.is_none() { step.min(steps.len() - 1) } else { step };
        if let Some((_, step)) = steps.get_mut(step) {
            step.end = step.end.max(kernel.span.end);
        }
    }
    let mut start = steps[0].1.start.min(activity.kernels[0].span.start);
    for (_, step) in &mut steps {
        *step = Span { start, end: step.end.max(start) };
        start = step.end;
    }
    steps
}

/// Flattens the threads that run the step, and gives their time in data loaders. Where two threads are in
/// a scope, as during a backward pass, the one that entered it later is the one at work.
fn segments(events: &[Event], activity: &Activity, whole: Span) -> (Vec<Segment>, Cover) {
    let steers = |event: &&Event| !(event.role == Role::Work && event.name.starts_with("gloo:"));
    let threads: HashSet<u32> = events.iter().filter(steers).map(|event| event.thread as u32).collect();
    let mut scopes = activity.scopes.iter().filter(|scope| threads.contains(&scope.thread)).collect_vec();
    scopes.sort_by(|a, b| a.span.start.total_cmp(&b.span.start).then(b.span.end.total_cmp(&a.span.end)));
    let loader =
        scopes.iter().filter(|scope| scope.kind == ScopeKind::Loader).map(|scope| scope.span).collect();
    let (mut segments, mut open, mut now) = (Vec::new(), Vec::<&profiler::Scope>::new(), whole.start);
    for next in scopes.into_iter().map(Some).chain([None]) {
        let until = next.map_or(whole.end, |next| next.span.start.min(whole.end));
        while now < until {
            while open.pop_if(|scope| scope.span.end <= now).is_some() {}
            let inner = open.last();
            let span = Span { start: now, end: inner.map_or(until, |scope| scope.span.end.min(until)) };
            let computes = inner.is_some_and(|scope| scope.kind == ScopeKind::Operator);
            segments.push(Segment { span, name: inner.map(|scope| scope.name), computes });
            now = span.end;
        }
        open.extend(next);
    }
    (segments, loader)
}

/// The pauses of a CPU that a call explains. A collective's record is open while Gloo works on it. That of a
/// message is open until the rank has waited for it, so it explains only the pause in which it closes.
fn stalls(segments: &[Segment], calls: &[TimedUse], trace: &Trace) -> Cover {
    let is_message = |call: &TimedUse| trace.calls.items[call.call].kind.is_some_and(Kind::is_message);
    let running = Cover::from_iter(calls.iter().filter(|call| !is_message(call)).filter_map(|call| call.ran));
    let long = segments.iter().filter(|each| !each.computes && each.span.length() >= SHORTEST_HOST_STALL_US);
    let closing = calls.iter().filter_map(|call| {
        let ran = call.ran?;
        let last = segments.get(segments.partition_point(|each| each.span.end < ran.end))?;
        (!last.computes).then_some(Span { start: last.span.start.max(ran.start), end: ran.end })
    });
    long.flat_map(|each| running.cut(each.span)).chain(closing).collect()
}

/// Joins the names that differ only in a count or an address.
fn named(by_name: HashMap<(Work, Option<u32>), f64>, activity: &Activity) -> Vec<(Work, String, f64)> {
    let mut joined: HashMap<(Work, &str), f64> = HashMap::new();
    for ((work, name), us) in by_name {
        let name = name.and_then(|name| activity.names.get_index(name as usize)).map_or("", |(name, _)| name);
        let name = match work {
            Work::Computation => profiler::bare(name),
            _ if name.starts_with(STEP) => "",
            _ => name
                .split(" at 0x")
                .next()
                .unwrap_or(name)
                .trim_end_matches(|c: char| c.is_ascii_digit() || " #".contains(c)),
        };
        *joined.entry((work, name)).or_default() += us;
    }
    let longest =
        joined.into_iter().sorted_by(|a, b| b.1.total_cmp(&a.1).then(a.0.1.cmp(b.0.1))).take(MOST_NAMES);
    longest.map(|((work, name), us)| (work, name.chars().take(100).collect(), us)).collect()
}
