//! The Chrome-format files of the PyTorch profiler.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::event::{self, Arguments, Event, Role, STEP, Span};
use super::{File, GroupConfig};
use crate::model::Catalogue;
use crate::trace::read::json;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document {
    #[serde(deserialize_with = "events")]
    trace_events: File,
    #[serde(default)]
    distributed_info: Distributed,
    /// The time that the events count from. Older traces count from 1970.
    #[serde(default)]
    base_time_nanoseconds: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Distributed {
    rank: Option<usize>,
    world_size: Option<usize>,
    pg_config: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Raw<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    cat: Cow<'a, str>,
    tid: Value,
    ts: Value,
    dur: Value,
    args: Option<Arguments>,
}

/// Work on a GPU: a kernel, a copy or a fill.
pub struct Kernel {
    pub span: Span,
    pub stream: usize,
    /// When the host launched it, if the trace has that.
    pub launched: Option<f64>,
    /// Set for a kernel that communicates.
    pub event: Option<Box<Event>>,
}

/// How the rank spent its time.
#[derive(Default)]
pub struct Activity {
    pub span: Span,
    /// The operators that compute, each with its thread.
    pub operators: Vec<(usize, Span)>,
    pub kernels: Vec<Kernel>,
    pub base_ns: i64,
}

pub fn read(text: &str) -> Result<File, String> {
    let refuse = |error| json::refusal("a PyTorch profiler trace", &error);
    if text.trim_start().starts_with('[') {
        return events(&mut serde_json::Deserializer::from_str(text)).map_err(refuse);
    }
    let Document { trace_events: mut file, distributed_info: job, base_time_nanoseconds } =
        serde_json::from_str(text).map_err(refuse)?;
    (file.trace.rank, file.trace.world_size) = (job.rank, job.world_size);
    file.activity
        .iter_mut()
        .for_each(|activity| activity.base_ns = json::loose(&base_time_nanoseconds).unwrap_or(0));
    GroupConfig::add_all(&job.pg_config, &mut file.trace);
    Ok(file)
}

fn communicates(kernel: &str) -> bool {
    const WORDS: [&str; 7] =
        ["nccl", "rccl", "nvshmem", "multimem", "cross_device_reduce", "deep_ep", "two_shot"];
    // The rest of the name is its parameters.
    let name = kernel.split(['(', '<']).find(|part| part.len() > "void ".len()).unwrap_or(kernel);
    // A compiled kernel is named after the operators near it, collectives included.
    let is_compiled = name.starts_with("triton_");
    WORDS.iter().any(|word| name.contains(word)) || event::names_a_collective(name) && !is_compiled
}

/// Keeps little of most events, since they are most of a file.
fn events<'de, D: Deserializer<'de>>(list: D) -> Result<File, D::Error> {
    let (mut events, mut activity, mut threads) = (Vec::new(), Activity::default(), Catalogue::default());
    let (mut launches, mut correlations) = (HashMap::new(), Vec::new());
    let (mut first, mut last_start, mut last_end) = (f64::INFINITY, f64::NEG_INFINITY, f64::NEG_INFINITY);
    json::each_element(list, |number, Raw { name, cat, tid, ts, dur, args }: Raw| {
        let time = |value: &Value| json::loose::<f64>(value).filter(|time| time.abs() < 1e18);
        let (start, args) = (time(&ts).unwrap_or(0.0), args.unwrap_or_default());
        let span = Span { start, end: start + time(&dur).unwrap_or(0.0).max(0.0) };
        let (thread, correlation) = (threads.number(tid), args.correlation.as_u64());
        match cat.to_ascii_lowercase().as_str() {
            "kernel" | "gpu_memcpy" | "gpu_memset" | "memcpy" | "memset" => {
                let is_collective = communicates(&name) || args.collective.is_string();
                let event =
                    || Event { number, role: Role::Details, name: name.to_string(), thread, span, args };
                let event = is_collective.then(|| Box::new(event()));
                activity.kernels.push(Kernel { span, stream: thread, launched: None, event });
                correlations.push(correlation);
            }
            "cuda_runtime" | "cuda_driver" | "runtime" => launches.extend(correlation.map(|id| (id, start))),
            "" | "cpu_op" | "operator" | "user_annotation"
                if !dur.is_null() || event::role(&name).is_some() =>
            {
                match event::role(&name) {
                    // The profiler's step counts only if something happens in it.
                    Some(role) if name.starts_with(STEP) => {
                        events.push(Event { number, role, name: name.into_owned(), thread, span, args });
                        first = first.min(start);
                        return event::check_count(&events);
                    }
                    role if computes(&name, role) => activity.operators.push((thread, span)),
                    _ => {}
                }
                events.extend(event::role(&name).map(|role| Event {
                    number,
                    role,
                    name: name.into_owned(),
                    thread,
                    span,
                    args,
                }));
            }
            // The GPU's timeline repeats some of the host's names.
            _ => return Ok(()),
        }
        (first, last_start, last_end) = (first.min(start), last_start.max(start), last_end.max(span.end));
        event::check_count(&events)
    })?;
    for (kernel, correlation) in activity.kernels.iter_mut().zip(correlations) {
        kernel.launched = correlation.and_then(|id| launches.get(&id).copied());
    }
    let steps = events.iter().filter(|event| event.name.starts_with(STEP) && event.span.start <= last_start);
    let end = steps.map(|step| step.span.end).fold(last_end, f64::max);
    activity.span = if first <= end { Span { start: first, end } } else { Span::default() };
    activity.kernels.sort_by(|a, b| a.span.start.total_cmp(&b.span.start));
    Ok(File { events, activity: Some(activity), ..File::default() })
}

/// Whether an operator is busy for as long as it lasts, unlike the scopes that a wait may lie in.
fn computes(name: &str, role: Option<Role>) -> bool {
    let is_scope = ["autograd::", "torch::autograd", "FSDP::"].iter().any(|prefix| name.starts_with(prefix));
    name.contains("::") && !is_scope && role != Some(Role::Wait)
}
