//! Puts a rank's calls, waits and matmuls in order, with delays for the time between them.

use std::collections::HashMap;

use super::event::{Event, Role};
use super::gather::TimedCall;
use super::profiler::Activity;
use crate::model::{Matmul, checked_matmul};
use crate::trace::call::{Call, Content, Trace, matmul_type};
use crate::trace::span::Span;

/// Less is carried over to the next delay.
const SHORTEST_DELAY_US: f64 = 1.0;

enum MomentKind {
    Call(usize, Box<Call>, Option<u64>),
    /// For the call of this number.
    Wait(usize),
    Multiply(Matmul, usize),
    Skipped(String, String),
    /// Time on the GPU, in microseconds.
    Busy(f64),
}

struct Moment {
    /// On the host.
    span: Span,
    /// Orders the moments that start together, such as the kernels of one CUDA graph.
    rank: f64,
    number: usize,
    kind: MomentKind,
}

pub fn write(
    made: Vec<TimedCall>,
    waits: Vec<Option<Span>>,
    events: &[Event],
    activity: Option<&Activity>,
    trace: &mut Trace,
) -> Result<(), String> {
    let mut moments = Vec::new();
    for event in matmuls(events) {
        let kind = match product(event) {
            Ok((matmul, count)) => MomentKind::Multiply(matmul, count),
            Err(reason) if activity.is_none() => MomentKind::Skipped(event.name.clone(), reason),
            Err(reason) => {
                trace.assume(&format!("some matmuls are replayed as delays, because {reason}"));
                continue;
            }
        };
        moments.push(Moment { span: event.span, rank: f64::MAX, number: event.number, kind });
    }
    let gpu = activity.filter(|activity| !activity.kernels.is_empty());
    if let Some(activity) = gpu {
        let busy = gpu_time(activity, &moments, &made);
        moments.extend(busy);
    } else if activity.is_some() && !made.is_empty() && made.iter().all(|each| each.finished.is_none()) {
        trace.assume("the trace does not show when calls ended, so its delays are the host's time and may include waiting for them");
    }
    let mut positions = vec![None; made.len()];
    for (index, (each, wait)) in made.into_iter().zip(waits).enumerate() {
        let (number, rank) = (each.number, each.device_start.unwrap_or(f64::MAX));
        moments.push(Moment {
            span: each.span,
            rank,
            number,
            kind: MomentKind::Call(index, Box::new(each.call), each.sequence),
        });
        moments.extend(wait.map(|wait| {
            let is_at_once = wait.start <= each.span.start;
            let span = Span { start: wait.start.max(each.span.start), ..wait };
            let rank = if is_at_once {
                each.device_start.and(each.finished).map_or(rank, |end| end.max(rank))
            } else {
                f64::MIN
            };
            Moment { span, rank, number, kind: MomentKind::Wait(index) }
        }));
    }
    moments.sort_by(|a, b| a.span.start.total_cmp(&b.span.start).then(a.rank.total_cmp(&b.rank)));

    // Without a GPU, whatever lies between the moments is other computation.
    let host = activity.filter(|_| gpu.is_none()).map(|activity| activity.span);
    let (mut clock, mut owed) = (host.map_or(f64::INFINITY, |span| span.start), 0.0);
    let settle = |trace: &mut Trace, owed: &mut f64| match *owed >= SHORTEST_DELAY_US {
        true => trace.push(0, Content::Delay((std::mem::take(owed) * 1e3).round() as u64), true).map(drop),
        false => Ok(()),
    };
    for Moment { span, number, kind, .. } in moments {
        owed += (span.start - clock).max(0.0);
        clock = clock.max(span.end);
        let (content, call) = match kind {
            MomentKind::Busy(us) => {
                owed += us;
                continue;
            }
            MomentKind::Call(index, call, sequence) => (trace.call(*call, sequence), Some(index)),
            MomentKind::Wait(index) if positions[index].is_none() => continue,
            MomentKind::Wait(index) => (Content::Wait(positions[index]), None),
            MomentKind::Multiply(matmul, count) => (Content::Multiply(matmul, count), None),
            MomentKind::Skipped(name, reason) => (Content::Skipped(Box::new((name, reason))), None),
        };
        settle(trace, &mut owed)?;
        let position = trace.push(number, content, false)?;
        call.into_iter().for_each(|index| positions[index] = Some(position));
    }
    owed += host.map_or(0.0, |span| (span.end - clock).max(0.0));
    settle(trace, &mut owed)
}

/// A tensor subclass such as DTensor records a matmul of its global shape around the one that it runs.
/// Matmuls of another name inside one are its parts.
fn matmuls(events: &[Event]) -> Vec<&Event> {
    let mut kept: Vec<&Event> = Vec::new();
    // Each thread's latest outermost matmul, and the position of the one that stands for it.
    let mut open: HashMap<usize, (&Event, usize)> = HashMap::new();
    for event in events.iter().filter(|event| event.role == Role::Matmul) {
        match open.get(&event.thread).filter(|(outer, _)| outer.holds(event)) {
            Some(&(outer, position)) if outer.name == event.name => kept[position] = event,
            Some(_) => {}
            None => {
                open.insert(event.thread, (event, kept.len()));
                kept.push(event);
            }
        }
    }
    kept.sort_by(|a, b| a.span.start.total_cmp(&b.span.start));
    kept
}

fn product(event: &Event) -> Result<(Matmul, usize), String> {
    const NO_SHAPES: &str = "the trace lacks their shapes; record with record_shapes=True";
    // These take what they add to the product first.
    let left = usize::from(event.name.contains("add"));
    let dtype = matmul_type(event.dtype(left).ok_or(NO_SHAPES)?)?;
    let (left, right) = event.sides(left).zip(event.sides(left + 1)).ok_or(NO_SHAPES)?;
    let (count, sides) = match (&left[..], &right[..]) {
        (&[m, k], &[_, n]) => (1, [m, k, n]),
        (&[batch, m, k], &[_, _, n]) => (batch, [m, k, n]),
        _ => return Err(NO_SHAPES.to_owned()),
    };
    checked_matmul(sides, dtype, count).map(|matmul| (matmul, count))
}

/// The GPU's time in kernels that are not replayed otherwise, and the time that it had nothing to do. Each
/// stretch is placed where the host launched the kernel. Both lists are in order.
fn gpu_time(activity: &Activity, matmuls: &[Moment], made: &[TimedCall]) -> Vec<Moment> {
    let (mut anything_until, mut computing_until) = (activity.span.start, activity.span.start);
    let busy = |time, rank, us| Moment {
        span: Span { start: time, end: time },
        rank,
        number: 0,
        kind: MomentKind::Busy(us),
    };
    let mut moments = Vec::new();
    for kernel in &activity.kernels {
        let (Span { start, end }, launched) = (kernel.span, kernel.launched.unwrap_or(kernel.span.start));
        let around = |span: Option<Span>| span.filter(|span| launched <= span.end).map(|span| span.start);
        let in_matmul = around(
            matmuls[..matmuls.partition_point(|each| each.span.start <= launched)]
                .last()
                .map(|each| each.span),
        );
        let in_call = around(
            made[..made.partition_point(|each| each.span.start <= launched)].last().map(|each| each.span),
        );
        let mut us = (start - anything_until).max(0.0);
        if kernel.event.is_none() {
            us += if in_matmul.is_some() { 0.0 } else { (end - start.max(computing_until)).max(0.0) };
            computing_until = computing_until.max(end);
        }
        anything_until = anything_until.max(end);
        moments.push(busy(in_matmul.or(in_call).unwrap_or(launched), start, us));
    }
    moments.push(busy(f64::MAX, 0.0, (activity.span.end - anything_until).max(0.0)));
    moments
}
