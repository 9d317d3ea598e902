//! What NCCL itself writes. It knows processes and communicators, and not the ranks of the job.

mod inspector;
mod log;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use indexmap::IndexMap;

use super::Format;
use crate::trace::call::{Group, MOST_ENTRIES, Trace, too_many_entries};

/// A process's part in one communicator.
#[derive(Clone, Debug)]
struct Membership {
    /// The same in all its members, if `is_shared`.
    id: String,
    is_shared: bool,
    place: Option<usize>,
    size: usize,
}

impl Membership {
    fn group(&self) -> Group {
        Group { name: self.is_shared.then(|| self.id.clone()), size: Some(self.size), place: self.place }
    }
}

/// Its host, its GPU and its process id. One process may drive several GPUs, each as a rank.
type Identity = (String, usize, String);

#[derive(Default)]
struct Process {
    trace: Trace,
    memberships: IndexMap<String, Membership>,
}

#[derive(Default)]
pub struct Processes {
    all: BTreeMap<Identity, Process>,
    entries: usize,
    inspected: inspector::Calls,
}

impl Processes {
    pub fn read(&mut self, format: Format, file: &str, text: &str) -> Result<(), String> {
        if format == Format::Inspector {
            inspector::read(self, file, text)
        } else {
            log::read(self, file, text)
        }
    }

    fn process(&mut self, identity: Identity, file: &str) -> Result<&mut Process, String> {
        self.entries += 1;
        if self.entries > MOST_ENTRIES {
            return Err(too_many_entries());
        }
        let trace = || Trace { file: file.to_owned(), ..Trace::default() };
        let process =
            self.all.entry(identity).or_insert_with(|| Process { trace: trace(), ..Process::default() });
        if process.trace.file != file {
            process.trace.assume(
                "one process appears in several files, which are read in the order of their names; if one is a \
                 copy, remove it, or its calls may count twice",
            );
        }
        Ok(process)
    }

    pub fn into_traces(mut self, format: Format) -> Result<Vec<Trace>, String> {
        if format == Format::Inspector {
            self.inspected.deal_out(&mut self.all)?;
        }
        let mut processes: Vec<Process> = self.all.into_values().collect();
        if processes.iter().all(|process| process.trace.items.is_empty()) {
            return Err(
                "the log has no collective; run the job with NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,COLL"
                    .to_owned(),
            );
        }
        let (world_size, ranks) = number(&mut processes);
        let mut places: HashMap<&str, BTreeMap<usize, usize>> = HashMap::new();
        for (process, &rank) in processes.iter().zip(&ranks) {
            for each in process.memberships.values().filter(|each| each.is_shared) {
                places.entry(&each.id).or_default().extend(each.place.map(|place| (place, rank)));
            }
        }
        let members = |each: &Membership| {
            let places = places.get(each.id.as_str()).filter(|places| places.len() == each.size)?;
            let members: Vec<usize> = places.values().copied().collect();
            let is_world = members.iter().copied().eq(0..world_size);
            Some((each.id.clone(), if is_world { Vec::new() } else { members }))
        };
        let groups: Vec<_> = processes
            .iter()
            .map(|process| process.memberships.values().filter_map(members).collect())
            .collect();
        let traces = processes.into_iter().zip(ranks).zip(groups).map(|((Process { mut trace, .. }, rank), groups)| {
            (trace.rank, trace.world_size, trace.groups) = (Some(rank), Some(world_size), groups);
            trace.assume("NCCL's logs have no computation and mark no steps, so their calls are replayed one after another as one step");
            trace
        });
        Ok(traces.collect())
    }
}

/// The size of the job and each process's rank, which is its place in the largest communicator.
fn number(processes: &mut [Process]) -> (usize, Vec<usize>) {
    let sizes = processes.iter().flat_map(|process| process.memberships.values().map(|each| each.size));
    let largest = sizes.max().unwrap_or(1);
    let place = |process: &Process| process.memberships.values().find(|each| each.size == largest)?.place;
    match processes.iter().map(place).collect::<Option<Vec<usize>>>() {
        Some(ranks) if BTreeSet::from_iter(&ranks).len() == ranks.len() => (largest, ranks),
        _ => {
            processes[0].trace.assume(
                "the log shows no communicator of all ranks being set up, so they are numbered by host and GPU",
            );
            (largest.max(processes.len()), (0..processes.len()).collect())
        }
    }
}
