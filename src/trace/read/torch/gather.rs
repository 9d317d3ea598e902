//! Finds a rank's calls among its events, and joins to each what was recorded of it elsewhere.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use super::arguments::{Layers, complete, of_work};
use super::event::{Event, Role};
use super::profiler::{self, Kernel};
use crate::model::Collective;
use crate::trace::call::{Call, Kind, Trace};
use crate::trace::read::{flight, json};
use crate::trace::span::Span;

/// How many calls ahead a record is looked for.
const REACH: usize = 4096;

/// A call that the rank made.
pub struct TimedCall {
    pub number: usize,
    pub call: Call,
    /// Of the host's part in starting it.
    pub span: Span,
    pub is_synchronous: bool,
    pub is_functional: bool,
    /// The number by which NCCL's waits name it.
    pub ticket: Option<u64>,
    /// Its place among its group's calls, from a flight record.
    pub sequence: Option<u64>,
    /// When it began and when it was done, on Gloo's thread or on the GPU.
    began: Option<f64>,
    pub finished: Option<f64>,
    /// When it began on the GPU, if the trace has only its kernel.
    pub device_start: Option<f64>,
    /// Whether the trace lacks even the launch of that kernel.
    pub is_leftover: bool,
}

impl TimedCall {
    pub fn ran(&self) -> Option<Span> {
        self.began.zip(self.finished).map(|(start, end)| Span { start, end })
    }

    fn extend(&mut self, ran: Span) {
        self.began = Some(self.began.map_or(ran.start, |start| start.min(ran.start)));
        self.finished = Some(self.finished.map_or(ran.end, |end| end.max(ran.end)));
    }
}

/// Returns the calls in order, and the events that are waits.
pub fn calls<'a>(events: &'a [Event], trace: &mut Trace) -> (Vec<TimedCall>, Vec<&'a Event>) {
    let (mut all, mut waits, mut gloo) = (Vec::<Layers>::new(), Vec::<&Event>::new(), Vec::new());
    // Each thread's latest call.
    let mut open: HashMap<usize, usize> = HashMap::new();
    for event in events {
        let around = open.get(&event.thread).map(|&index| &mut all[index]);
        let around = around.filter(|layers| layers.outermost().is_some_and(|outer| outer.holds(event)));
        let level = event.role as usize;
        let mut layers = match (event.role, around) {
            (Role::Boundary | Role::Matmul, _) => continue,
            (Role::Wait, _) => {
                waits.push(event);
                continue;
            }
            (Role::Work, _) if event.name.starts_with("gloo:") => {
                gloo.push(event);
                continue;
            }
            (Role::Details, _) if event.args.collective == "wait" => {
                // Inside the wait for a functional collective, it is that same wait.
                if !waits.last().is_some_and(|outer| outer.holds(event)) {
                    waits.push(event);
                }
                continue;
            }
            // A wrapper inside another has the local sizes.
            (_, Some(layers)) if layers.0[level.max(1)..].iter().all(Option::is_none) => {
                layers.0[level] = Some(event);
                continue;
            }
            // It is a part of how the call is carried out.
            (_, Some(layers))
                if layers.0[1..].iter().flatten().next().is_some_and(|call| call.holds(event)) =>
            {
                continue;
            }
            // A wrapper may make several calls.
            (Role::Call, Some(layers)) => Layers([layers.0[0], None, None, None]),
            _ => Layers::default(),
        };
        layers.0[level] = Some(event);
        open.insert(event.thread, all.len());
        all.push(layers);
    }
    let mut made = Vec::new();
    for layers in all {
        match layers.0 {
            // Older traces do not name what such a record is, but only a wait has nothing inside it.
            [None, None, Some(details), None]
                if details.args.collective.is_null() && details.elements(0).is_none() =>
            {
                waits.push(details)
            }
            // These only set up a group or close a batch.
            [None, None, Some(details), _]
                if details.args.collective == "init" || details.args.collective == "coalesced" => {}
            [None, None, _, Some(work)] if work.operator() == "coalesced" => {}
            _ => made.extend(made_of(layers, trace)),
        }
    }
    add_gloo(&mut made, &gloo, trace);
    waits.sort_by(|a, b| a.span.start.total_cmp(&b.span.start));
    (made, waits)
}

fn made_of(layers: Layers, trace: &mut Trace) -> Option<TimedCall> {
    let own = layers.get(Role::Call).or(layers.outermost())?;
    Some(TimedCall {
        number: own.number,
        call: layers.call(trace),
        span: own.span,
        is_synchronous: layers.is_synchronous(),
        is_functional: layers.get(Role::Wrapper).is_some(),
        ticket: layers.get(Role::Details).and_then(|details| json::loose(&details.args.sequence)),
        sequence: None,
        began: None,
        finished: None,
        device_start: None,
        is_leftover: false,
    })
}

fn sort(made: &mut [TimedCall]) {
    made.sort_by(|a, b| a.span.start.total_cmp(&b.span.start));
}

/// Gloo runs calls on threads of its own, so its records are found by their kind and size.
fn add_gloo(made: &mut Vec<TimedCall>, records: &[&Event], trace: &mut Trace) {
    let mut free: HashMap<_, VecDeque<&Event>> = HashMap::new();
    for &record in records {
        let Call { kind, input, .. } = of_work(record);
        free.entry((kind.map(Kind::family), input)).or_default().push_back(record);
    }
    let mut families = HashSet::new();
    for each in made.iter_mut() {
        let family = each.call.kind.map(Kind::family);
        families.insert(family);
        let mut claim = |size: Option<usize>| {
            let records = free.get_mut(&(family, size))?;
            std::iter::from_fn(|| records.pop_front()).find(|record| record.span.start >= each.span.start)
        };
        let ranks = each.call.group.size.or(trace.world_size).unwrap_or(1);
        let (input, output) = (each.call.input, each.call.output);
        // The root of a scatter records all the shares.
        let sizes = [input.or(output), output, output.map(|share| share.saturating_mul(ranks)), None];
        let Some(record) = sizes.into_iter().find_map(&mut claim) else { continue };
        // A reduce_scatter of a list has a record for each rank.
        let others = if each.call.operation == "c10d::reduce_scatter_" { ranks } else { 1 };
        let spans = Vec::from_iter((1..others).map_while(|_| claim(output)).map(|other| other.span));
        spans.into_iter().chain([record.span]).for_each(|span| each.extend(span));
        each.call.dtype = each.call.dtype.take().or(of_work(record).dtype);
        if input.or(output).is_none() && each.call.kind != Some(Kind::Collective(Collective::Barrier)) {
            each.call = complete(each.call.clone(), of_work(record));
        }
    }
    // Older versions, and callers in C++, leave only Gloo's record.
    for &record in records.iter().filter(|record| !families.contains(&of_work(record).kind.map(Kind::family)))
    {
        let alone = made_of(Layers([None, None, None, Some(record)]), trace);
        let span = Span { end: record.span.start, ..record.span };
        made.extend(alone.map(|each| TimedCall {
            span,
            began: Some(span.start),
            finished: Some(record.span.end),
            ..each
        }));
    }
    sort(made);
}

/// An entry of a flight record is made during its call. Without `base_ns`, or where the two clocks do not
/// meet, the calls are matched by their order from the last one back.
pub fn add_flight(made: &mut [TimedCall], record: &flight::Record, base_ns: Option<i64>, trace: &mut Trace) {
    /// The profiler converts its own clock to the time of day, with some error.
    const SLACK_US: f64 = 2000.0;
    let time = |entry: &flight::FlightEntry| Some(entry.time_created_ns?.checked_sub(base_ns?)? as f64 / 1e3);
    let mut entries: Vec<_> =
        record.entries.iter().map(|entry| (time(entry), entry.call(), entry.collective_seq_id)).collect();
    let fits = |call: &Call, entry: &Call| {
        let sizes = [call.input, call.output];
        let shared = sizes.iter().flatten().any(|&size| [entry.input, entry.output].contains(&Some(size)));
        call.kind.map(Kind::family) == entry.kind.map(Kind::family) && (shared || sizes == [None; 2])
    };
    let distance = |each: &TimedCall, time: f64| (each.span.start - time).max(time - each.span.end).max(0.0);
    let whole = made
        .first()
        .zip(made.last())
        .map(|(first, last)| first.span.start - SLACK_US..last.span.end + SLACK_US);
    let is_timed = entries
        .iter()
        .any(|(time, ..)| time.zip(whole.as_ref()).is_some_and(|(time, whole)| whole.contains(&time)));
    if is_timed {
        entries.sort_by(|a, b| a.0.unwrap_or(f64::MIN).total_cmp(&b.0.unwrap_or(f64::MIN)));
    }
    let (mut taken, mut end) = (vec![false; entries.len()], entries.len());
    // A monitored barrier has no entry, and would take that of an earlier barrier.
    for each in made.iter_mut().rev().filter(|each| !each.call.operation.contains("monitored")) {
        let is_free = |&index: &usize| !taken[index] && fits(&each.call, &entries[index].1);
        let found = if is_timed {
            let first =
                entries.partition_point(|entry| entry.0.is_none_or(|time| time < each.span.start - SLACK_US));
            let away = |index: usize| entries[index].0.map_or(f64::MAX, |time| distance(each, time));
            let near = (first..entries.len()).take(REACH).take_while(|&index| away(index) <= SLACK_US);
            near.filter(is_free).min_by(|&a, &b| away(a).total_cmp(&away(b)))
        } else {
            (0..end).rev().take(REACH).find(is_free)
        };
        let Some(index) = found else { continue };
        (taken[index], end) = (true, index);
        let (_, entry, sequence) = &entries[index];
        if each.call.group.name.is_none() {
            (each.call.group.name, each.sequence) = (entry.group.name.clone(), sequence.filter(|_| is_timed));
            if !is_timed {
                trace.assume("the flight record's times do not fall within the trace, so its groups are matched to the calls by their order");
            }
        }
        if each.call.kind != Some(Kind::Collective(Collective::Barrier)) {
            each.call = complete(each.call.clone(), entry.clone());
        }
    }
}

/// Gives each call the end of its kernel. A kernel that belongs to no call becomes one, as those of a CUDA
/// graph do.
pub fn add_kernels(made: &mut Vec<TimedCall>, kernels: &[Kernel], trace: &mut Trace) {
    let mut strays = Vec::new();
    for (kernel, event) in kernels.iter().filter_map(|kernel| Some((kernel, kernel.event.as_deref()?))) {
        let owner = kernel.launched.and_then(|launched| {
            let last = made.partition_point(|each| each.span.start <= launched).checked_sub(1)?;
            (launched <= made[last].span.end).then_some(last)
        });
        match owner {
            Some(owner) => made[owner].extend(kernel.span),
            None => strays.push((kernel, event)),
        }
    }
    // Some versions do not record NCCL's launches, and a batch is launched after its calls.
    let mut bare: BTreeSet<usize> = (0..made.len()).filter(|&index| made[index].finished.is_none()).collect();
    for (kernel, event) in strays {
        let (launched, name) =
            (kernel.launched.unwrap_or(kernel.span.start), event.name.to_ascii_lowercase());
        let earlier =
            bare.iter().copied().take(REACH).take_while(|&index| made[index].span.start <= launched);
        let mut fitting = earlier.filter(|&index| may_run(&name, made[index].call.kind));
        if let Some(first) = fitting.next() {
            // One kernel carries all the messages of a batch.
            let is_batched = |&index: &usize| {
                kernel.launched.is_some() && made[index].call.kind.is_some_and(Kind::is_message)
            };
            let mut owners = vec![first];
            owners.extend(fitting.take_while(|index| is_batched(&first) && is_batched(index)));
            for owner in owners {
                bare.remove(&owner);
                made[owner].extend(kernel.span);
            }
            continue;
        }
        let Some(mut alone) = made_of(Layers([None, None, Some(event), None]), trace) else { continue };
        if event.args.collective.is_null() {
            let obstacle = "it is a GPU kernel whose call was made before the trace began, in a CUDA graph or outside PyTorch";
            alone.call = Call { obstacle: Some(obstacle), ..Call::new(profiler::bare(&event.name), None) };
        }
        let span = Span { start: launched, end: launched };
        made.push(TimedCall {
            span,
            began: Some(kernel.span.start),
            finished: Some(kernel.span.end),
            device_start: Some(kernel.span.start),
            is_leftover: kernel.launched.is_none(),
            ..alone
        });
    }
    sort(made);
}

/// Whether a kernel of this name, in lower case, can be that of such a call.
fn may_run(kernel: &str, kind: Option<Kind>) -> bool {
    use Collective::*;
    let words = ["sendrecv", "allreduce", "allgather", "reducescatter", "broadcast", "reduce"];
    let Some(word) = words.into_iter().find(|word| kernel.contains(word)) else {
        return kernel.contains("ccl");
    };
    word == match kind {
        Some(Kind::Collective(AllReduce | Barrier)) => "allreduce",
        Some(Kind::Collective(AllGather)) => "allgather",
        Some(Kind::Collective(ReduceScatter)) => "reducescatter",
        Some(Kind::Collective(Broadcast)) => "broadcast",
        Some(Kind::Collective(Reduce)) => "reduce",
        _ => "sendrecv",
    }
}
