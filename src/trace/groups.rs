//! Works out which ranks each call was among.

use std::collections::{BTreeSet, HashMap};

use super::call::{Call, Content, Group, Kind, Trace};

const UNNAMED: &str = "the job had sub-groups, and no file says which one it used; save each rank's flight \
                       record in the same folder, straight after the step";

/// A group's world ranks in the group's own order, and what had to be assumed to know them.
pub type Members = (Vec<usize>, Option<String>);

/// What the files say of the job's groups when they are taken together. Every trace has its rank.
pub struct Groups {
    world_size: usize,
    /// The ranks that use each name, if no rank's file is missing.
    users: HashMap<String, BTreeSet<usize>>,
    /// The place, in each rank's list of groups, of the group that carries the messages that name none.
    axis: Option<usize>,
}

impl Groups {
    pub fn of(traces: &[Trace], world_size: usize) -> Self {
        let mut users: HashMap<String, BTreeSet<usize>> = HashMap::new();
        for trace in traces.iter().filter(|_| traces.len() == world_size) {
            for name in trace.calls.items.iter().filter_map(|call| call.group.name.as_ref()) {
                users.entry(name.clone()).or_default().extend(trace.rank);
            }
        }
        Self { world_size, users, axis: axis_of_messages(traces) }
    }

    /// An error is the reason why the call cannot be replayed.
    pub fn members(&self, trace: &Trace, group: &Group, is_message: bool) -> Result<Members, &'static str> {
        let is_world = |members: &[usize]| members.is_empty() || members.len() == self.world_size;
        let world = || (0..self.world_size).collect::<Vec<_>>();
        let known =
            |members: &[usize]| Ok((if members.is_empty() { world() } else { members.to_vec() }, None));
        if let Some(members) = group.name.as_ref().and_then(|name| trace.groups.get(name)) {
            return known(members);
        }
        let users = group.name.as_ref().and_then(|name| self.users.get(name));
        match (group.size, users) {
            (Some(size), _) if size == self.world_size => known(&[]),
            (size, Some(users)) if size.is_none_or(|size| size == users.len()) => {
                known(&Vec::from_iter(users.iter().copied()))
            }
            (Some(size), _) => {
                let mut fitting = trace.groups.values().filter(|members| members.len() == size);
                match fitting.next().filter(|_| group.name.is_none() && group.place.is_none()) {
                    Some(first) if fitting.all(|other| other == first) => known(first),
                    Some(_) => Err(UNNAMED),
                    None => self.guess(trace.rank.unwrap_or(0), size, group.place),
                }
            }
            _ if group.name.is_some() => Err("the ranks of its group are not given; add every rank's file"),
            _ if trace.has_unlisted_group => Err(UNNAMED),
            _ if trace.groups.is_empty() => {
                Ok((world(), Some("calls that name no group are taken to be among all ranks".to_owned())))
            }
            _ if trace.groups.values().all(|members| is_world(members)) => known(&[]),
            // A device mesh makes a group of one rank for each dimension that it does not split.
            _ if trace.groups.values().all(|members| is_world(members) || members.len() == 1) => {
                let assumed =
                    "calls that name no group are taken to be among all ranks, and not in a group of one";
                Ok((world(), Some(assumed.to_owned())))
            }
            _ if is_message => match self.axis.and_then(|axis| trace.groups.get_index(axis)) {
                Some((_, members)) => known(members),
                None => Err("the trace does not name its group, and in no one group do the messages pair up"),
            },
            _ => Err(UNNAMED),
        }
    }

    /// The most compact of the evenly spaced groups in which `rank` has this place.
    fn guess(&self, rank: usize, size: usize, place: Option<usize>) -> Result<Members, &'static str> {
        let fits = |&stride: &usize| {
            self.world_size.is_multiple_of(stride * size)
                && place.is_none_or(|place| rank / stride % size == place)
        };
        let stride = (1..=self.world_size.checked_div(size).unwrap_or(0)).find(fits);
        let stride = stride.ok_or("the ranks of its group are not given")?;
        let spacing = if stride == 1 { "consecutive".to_owned() } else { format!("{stride} apart") };
        let assumed = format!(
            "the trace does not list the ranks of its groups of {size}, so they are taken to be {spacing}"
        );
        Ok((spaced(rank, size, stride), (size > 1).then_some(assumed)))
    }
}

/// The group of `rank`, where the world is cut into groups of `size` whose members lie `stride` apart.
pub fn spaced(rank: usize, size: usize, stride: usize) -> Vec<usize> {
    let first = first_of(rank, size, stride);
    (0..size).map(|place| first + place * stride).collect()
}

pub fn first_of(rank: usize, size: usize, stride: usize) -> usize {
    rank - rank / stride % size * stride
}

/// Gloo numbers a message's peer within a group that nothing records. Every rank lists its groups in
/// one order, so the right place in that list is the one at which each send has its receive.
fn axis_of_messages(traces: &[Trace]) -> Option<usize> {
    const MOST_AXES: usize = 32;
    let pairs_at = |axis: usize| {
        let mut balance: HashMap<_, i64> = HashMap::new();
        for trace in traces {
            for item in &trace.items {
                let Content::Call(call, _) = item.content else { continue };
                let Call { kind, peer, group, input, output, .. } = &trace.calls.items[call];
                if !kind.is_some_and(Kind::is_message) || group.name.is_some() {
                    continue;
                }
                let (own, (_, members)) = (trace.rank?, trace.groups.get_index(axis)?);
                let peer = if members.is_empty() { (*peer)? } else { *members.get((*peer)?)? };
                let (pair, change) =
                    if *kind == Some(Kind::Send) { ((own, peer), 1) } else { ((peer, own), -1) };
                *balance.entry((pair, input.or(*output))).or_default() += change;
            }
        }
        let pairs_up = balance.iter().all(|(((from, to), _), &sum)| sum == 0 && from != to);
        pairs_up.then_some(balance)
    };
    let axes = traces.iter().map(|trace| trace.groups.len()).max()?.min(MOST_AXES);
    let mut fitting = (0..axes).filter_map(|axis| Some((axis, pairs_at(axis)?)));
    let (axis, pairs) = fitting.next()?;
    fitting.all(|(_, other)| other == pairs).then_some(axis)
}
