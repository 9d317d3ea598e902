//! The Chrome-format files of the PyTorch profiler.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::Read;

use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::event::{self, Arguments, Event, Role, STEP};
use super::{File, GroupConfig};
use crate::model::Catalogue;
use crate::trace::read::json;
use crate::trace::read::stream::{self, Stream};
use crate::trace::span::Span;

/// Of those that are kept from one file as a span and a name.
const MOST_SPANS: usize = 50_000_000;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Distributed {
    backend: Value,
    rank: Option<usize>,
    world_size: Option<usize>,
    pg_config: Value,
}

/// What is needed of every event. The few whose other arguments matter are read again as [`Whole`].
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
    args: Option<FewArguments>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FewArguments {
    /// Ties a kernel to its launch.
    correlation: Value,
    #[serde(rename = "Collective name")]
    collective: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Whole {
    args: Option<Arguments>,
}

/// Work on a GPU: a kernel, a copy or a fill.
pub struct Kernel {
    pub span: Span,
    pub stream: usize,
    /// Indexes [`Activity::names`].
    pub name: u32,
    pub is_copy: bool,
    /// When the host launched it, if the trace has that.
    pub launched: Option<f64>,
    /// Set for a kernel that communicates.
    pub event: Option<Box<Event>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScopeKind {
    /// It is busy for as long as it lasts.
    Operator,
    /// An operator that starts a call.
    Call,
    Loader,
    /// An annotation, a Python function or a call to CUDA, in which a wait may lie.
    Other,
}

/// Anything that a thread of the host was in.
pub struct Scope {
    pub span: Span,
    pub thread: u32,
    pub name: u32,
    pub kind: ScopeKind,
}

/// What follows from an event's name, which is worked out once for each.
#[derive(Clone, Copy)]
pub struct Meaning {
    role: Option<Role>,
    kind: ScopeKind,
    communicates: bool,
}

/// How the rank spent its time.
#[derive(Default)]
pub struct Activity {
    pub span: Span,
    pub scopes: Vec<Scope>,
    pub kernels: Vec<Kernel>,
    pub names: IndexMap<Box<str>, Meaning>,
    /// When the profiler began, which may be well before the first event.
    pub began: Option<f64>,
    /// The time that the events count from. Older traces count from 1970.
    pub base_ns: i64,
    pub host: Option<String>,
    pub backend: Option<String>,
}

pub fn read(source: impl Read, with_matmuls: bool) -> Result<File, String> {
    let (mut stream, mut reader) =
        (Stream::new(source, "a PyTorch profiler trace"), Reader::new(with_matmuls));
    let (mut job, mut has_events) = (Distributed::default(), false);
    if stream.peek()? == Some(b'[') {
        reader.list(&mut stream)?;
        has_events = true;
    } else {
        stream.object(|stream, key| {
            match key {
                "traceEvents" => has_events = reader.list(stream).map(|()| true)?,
                "distributedInfo" => job = stream.value()?,
                "baseTimeNanoseconds" => reader.activity.base_ns = json::loose(&stream.value()?).unwrap_or(0),
                "host_name" => reader.activity.host = json::name(&stream.value()?),
                _ => _ = stream.value::<IgnoredAny>()?,
            }
            Ok(())
        })?;
    }
    stream.end()?;
    if !has_events {
        return Err("it cannot be read as a PyTorch profiler trace: it has no traceEvents".to_owned());
    }
    reader.activity.backend = json::name(&job.backend);
    let mut file = reader.finish();
    (file.trace.rank, file.trace.world_size) = (job.rank, job.world_size);
    GroupConfig::add_all(&job.pg_config, &mut file.trace);
    Ok(file)
}

/// A kernel's name without its type and parameters.
pub fn bare(kernel: &str) -> &str {
    let name = kernel.trim_start_matches("void ").trim_start_matches("(anonymous namespace)::");
    name.split(['(', '<']).find(|part| !part.is_empty()).unwrap_or(name).trim_end_matches([':', ' '])
}

fn communicates(kernel: &str) -> bool {
    const WORDS: [&str; 7] =
        ["nccl", "rccl", "nvshmem", "multimem", "cross_device_reduce", "deep_ep", "two_shot"];
    /// The kernels that carry tokens to experts and back are copied between projects under these namespaces.
    const SPACES: [&str; 5] = ["ep", "internode", "internode_ll", "intranode", "hybrid_ep"];
    let name = bare(kernel);
    let (spaces, own) = name.rsplit_once("::").unwrap_or_default();
    let carries_tokens = spaces.split("::").any(|space| SPACES.contains(&space))
        && ["dispatch", "combine", "notify"].iter().any(|word| own.contains(word));
    // A compiled kernel is named after the operators near it, collectives included.
    let is_compiled = name.starts_with("triton_");
    carries_tokens
        || WORDS.iter().any(|word| name.contains(word))
        || event::names_a_collective(name) && !is_compiled
}

impl Meaning {
    fn of(name: &str) -> Self {
        let role = event::role(name);
        let is_scope =
            ["autograd::", "torch::autograd", "FSDP::"].iter().any(|prefix| name.starts_with(prefix));
        let kind = match role {
            _ if name.starts_with("enumerate(Data") => ScopeKind::Loader,
            _ if is_scope || !name.contains("::") => ScopeKind::Other,
            Some(Role::Wait) => ScopeKind::Other,
            Some(Role::Call | Role::Wrapper) => ScopeKind::Call,
            _ => ScopeKind::Operator,
        };
        Self { role, kind, communicates: communicates(name) }
    }
}

/// Keeps little of most events, since they are most of a file.
#[derive(Default)]
struct Reader {
    with_matmuls: bool,
    events: Vec<Event>,
    activity: Activity,
    threads: Catalogue<Value>,
    launches: HashMap<u64, f64>,
    /// Of each kernel.
    correlations: Vec<Option<u64>>,
    first: f64,
    last_start: f64,
    last_end: f64,
}

impl Reader {
    fn new(with_matmuls: bool) -> Self {
        Self { with_matmuls, first: f64::MAX, last_start: f64::MIN, last_end: f64::MIN, ..Self::default() }
    }

    fn list(&mut self, stream: &mut Stream<impl Read>) -> Result<(), String> {
        stream.list(|stream, number| {
            stream.next(|text| {
                let (raw, length) = stream::first(text)?;
                self.add(number, raw, &text[..length]).map(|()| ((), length))
            })?;
            if self.activity.scopes.len() + self.activity.kernels.len() > MOST_SPANS {
                return Err(format!(
                    "over {MOST_SPANS} events, which is the limit for one file; record fewer steps"
                ));
            }
            event::check_count(&self.events)
        })
    }

    fn name(&mut self, name: &str) -> (u32, Meaning) {
        let names = &mut self.activity.names;
        let number =
            names.get_index_of(name).unwrap_or_else(|| names.insert_full(name.into(), Meaning::of(name)).0);
        (number as u32, names[number])
    }

    /// `text` is the event as it was written.
    fn add(&mut self, number: usize, raw: Raw, text: &str) -> serde_json::Result<()> {
        let Raw { name, cat, tid, ts, dur, args } = raw;
        let is = |categories: &[&str]| categories.iter().any(|each| each.eq_ignore_ascii_case(&cat));
        let is_operator = is(&["cpu_op", "user_annotation", "operator", ""]);
        if dur.is_null() && !is_operator && !is(&["kernel", "cuda_runtime"]) {
            return Ok(());
        }
        let time = |value: &Value| {
            value.as_f64().or_else(|| json::loose(value)).filter(|time: &f64| time.abs() < 1e18)
        };
        let (start, args) = (time(&ts).unwrap_or(0.0), args.unwrap_or_default());
        let span = Span { start, end: start + time(&dur).unwrap_or(0.0).max(0.0) };
        let (thread, correlation) = (self.threads.number(tid), args.correlation.as_u64());
        let (known, meaning) = self.name(&name);
        let event = |role| -> serde_json::Result<Event> {
            let args = serde_json::from_str::<Whole>(text)?.args.unwrap_or_default();
            Ok(Event { number, role, name: name.to_string(), thread, span, args })
        };
        let scope = |kind| Scope { span, thread: thread as u32, name: known, kind };
        if is_operator {
            if dur.is_null() && meaning.role.is_none() {
                return Ok(());
            }
            let role = meaning.role.filter(|&role| self.with_matmuls || role != Role::Matmul);
            self.events.extend(role.map(event).transpose()?);
            // The backend's record of a call lasts while the thread goes on.
            self.activity.scopes.extend((role != Some(Role::Work)).then(|| scope(meaning.kind)));
            // The profiler's step counts only if something happens in it.
            if name.starts_with(STEP) {
                self.first = self.first.min(start);
                return Ok(());
            }
        } else if is(&["kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset"]) {
            let is_collective = meaning.communicates || args.collective.is_string();
            let event = is_collective.then(|| event(Role::Details).map(Box::new)).transpose()?;
            let is_copy = !is(&["kernel"]);
            self.activity.kernels.push(Kernel {
                span,
                stream: thread,
                name: known,
                is_copy,
                launched: None,
                event,
            });
            self.correlations.push(correlation);
        } else if is(&["cuda_runtime", "cuda_driver", "runtime"]) {
            self.launches.extend(correlation.map(|id| (id, start)));
            self.activity.scopes.push(scope(ScopeKind::Other));
        } else {
            // The GPU's timeline repeats some of the host's names, so no other category counts.
            self.activity.scopes.extend(is(&["python_function"]).then(|| scope(ScopeKind::Other)));
            self.activity.began = self.activity.began.or(is(&["trace"]).then_some(start));
            return Ok(());
        }
        self.first = self.first.min(start);
        (self.last_start, self.last_end) = (self.last_start.max(start), self.last_end.max(span.end));
        Ok(())
    }

    fn finish(self) -> File {
        let Self { events, mut activity, launches, correlations, first, last_start, last_end, .. } = self;
        for (kernel, correlation) in activity.kernels.iter_mut().zip(correlations) {
            kernel.launched = correlation.and_then(|id| launches.get(&id).copied());
        }
        let steps =
            events.iter().filter(|event| event.name.starts_with(STEP) && event.span.start <= last_start);
        let end = steps.map(|step| step.span.end).fold(last_end, f64::max);
        activity.span = if first <= end { Span { start: first, end } } else { Span::default() };
        activity.kernels.sort_by(|a, b| a.span.start.total_cmp(&b.span.start));
        File { events, activity: Some(activity), ..File::default() }
    }
}
