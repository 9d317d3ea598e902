//! PyTorch's profiler traces and execution traces, which record the same operators.

mod arguments;
mod event;
mod execution;
mod gather;
mod profiler;
mod spending;
mod timeline;
mod waits;

use event::{Event, STEP};
use profiler::Activity;
use serde::Deserialize;
use serde_json::Value;

use super::input::Input;
use super::{Format, Purpose, flight, json};
use crate::trace::call::Trace;

/// A longer step shows a fault in the trace's times, and its delays would seem to hang.
const LONGEST_STEP_US: f64 = 3600e6;

#[derive(Default)]
pub struct File {
    /// It has no items yet.
    pub trace: Trace,
    events: Vec<Event>,
    /// An execution trace has none.
    activity: Option<Activity>,
}

pub fn read(format: Format, input: &Input, purpose: Purpose) -> Result<File, String> {
    match format {
        Format::Execution => execution::read(&json::text(&input.bytes(format)?)),
        _ => profiler::read(input.reader(format)?, purpose == Purpose::Playing),
    }
}

impl File {
    /// The same rank's flight record supplies the groups that Gloo's calls lack.
    pub fn into_trace(self, flight: Option<&flight::Record>, purpose: Purpose) -> Result<Trace, String> {
        let Self { mut trace, mut events, mut activity } = self;
        let is_too_long = |activity: &mut Activity| activity.span.end - activity.span.start > LONGEST_STEP_US;
        let kernels = activity.take_if(is_too_long).map(|untimed| {
    trace.assume("the trace's events span over an hour, so its times are not trusted and no delays are replayed");
    untimed.kernels
});
        // Of two events that start together, the outer one comes first.
        events.sort_by(|a, b| {
            a.span
                .start
                .total_cmp(&b.span.start)
                .then(b.span.end.total_cmp(&a.span.end))
                .then(a.role.cmp(&b.role))
        });
        let (mut made, waits) = gather::calls(&events, &mut trace);
        if let Some(record) = flight {
            record.add_groups(&mut trace);
            gather::add_flight(
                &mut made,
                record,
                activity.as_ref().map(|activity| activity.base_ns),
                &mut trace,
            );
        }
        let kernels = activity.as_ref().map(|activity| &activity.kernels).or(kernels.as_ref());
        gather::add_kernels(&mut made, kernels.map_or(&[], Vec::as_slice), &mut trace);
        trace.step_us =
            activity.as_ref().map(|activity| activity.span.end - activity.span.start).filter(|&us| us > 0.0);
        trace.profile =
            activity.as_ref().map(|activity| spending::profile(&made, &events, activity, &mut trace));
        if purpose == Purpose::Timing {
            for each in made {
                let call = trace.call(each.call, None);
                trace.push(each.number, call, false)?;
            }
            return Ok(trace);
        }
        let is_used = |step: &&Event| {
            let first = made.partition_point(|each| each.span.start < step.span.start);
            made.get(first).is_some_and(|each| step.span.holds(each.span.start))
        };
        let steps = events.iter().filter(|event| event.name.starts_with(STEP)).filter(is_used).count();
        if steps > 1 {
            trace.assume(&format!(
                "the trace holds {steps} of the profiler's steps, which are replayed as one"
            ));
        }
        let waits = waits::place(&made, &waits, &events, activity.as_ref(), &mut trace);
        timeline::write(made, waits, &events, activity.as_ref(), &mut trace)?;
        Ok(trace)
    }
}

/// A process group that the rank belongs to.
#[derive(Default, Deserialize)]
#[serde(default)]
struct GroupConfig {
    pg_name: Value,
    #[serde(alias = "group_size")]
    pg_size: Option<usize>,
    /// Empty for the whole world.
    ranks: Value,
}

impl GroupConfig {
    fn add_all(list: &Value, trace: &mut Trace) {
        for Self { pg_name, pg_size, ranks } in Vec::deserialize(list).unwrap_or_default() {
            let members: Vec<usize> = json::loose(&ranks).unwrap_or_default();
            let name = json::name(&pg_name).unwrap_or_default();
            if name == "0" {
                trace.world_size = trace.world_size.or(pg_size);
            }
            if members.is_empty() && pg_size.zip(trace.world_size).is_some_and(|(size, world)| size != world)
            {
                trace.has_unlisted_group = true;
                continue;
            }
            let is_world = members.iter().copied().eq(0..trace.world_size.unwrap_or(0));
            trace.groups.insert(name, if is_world { Vec::new() } else { members });
        }
    }
}
