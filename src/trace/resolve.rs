//! Turns the calls of one rank's file into actions, or says why it cannot.

use std::collections::HashMap;
use std::rc::Rc;

use super::call::{self, Call, Content, Group, Kind, Trace, total};
use super::groups::Groups;
use super::record::{Action, Communicator, Message, Recording, Shape, Shares, TraceEntry};
use crate::model::{Collective, DType, MOST_ELEMENTS};

pub const NO_DATA: &str = "it carries no data";
pub const NO_TYPE: &str = "the trace lacks its data type";

enum Unusable {
    /// It is valid, but cannot be replayed.
    Omitted(String),
    Malformed(String),
}

fn omitted<T>(reason: impl Into<String>) -> Result<T, Unusable> {
    Err(Unusable::Omitted(reason.into()))
}

fn malformed<T>(cause: impl Into<String>) -> Result<T, Unusable> {
    Err(Unusable::Malformed(cause.into()))
}

/// A group's number in the recording, and its world ranks in its own order.
type ResolvedGroup = (usize, Rc<[usize]>);

struct Resolver<'a> {
    recording: &'a mut Recording,
    groups: &'a Groups,
    trace: &'a Trace,
    rank: usize,
    known: HashMap<(Group, bool), Result<ResolvedGroup, &'static str>>,
    /// The names that this rank has used for each group, by the number of its first twin.
    twins: HashMap<usize, Vec<String>>,
}

pub fn add(recording: &mut Recording, groups: &Groups, trace: &Trace, rank: usize) -> Result<(), String> {
    let mut resolver =
        Resolver { recording, groups, trace, rank, known: HashMap::new(), twins: HashMap::new() };
    let outcomes: Vec<_> = trace.calls.items.iter().map(|call| resolver.action(call)).collect();
    for item in &trace.items {
        let (mut bytes, number) = (0, item.number);
        let action = match item.content {
            Content::Call(index, sequence) => {
                let call = &trace.calls.items[index];
                bytes = outcomes[index].as_ref().map_or_else(|_| stated_bytes(call), |&(_, bytes)| bytes);
                let counts = &mut recording.recorded;
                (counts.calls, counts.bytes) =
                    (counts.calls.saturating_add(1), counts.bytes.saturating_add(bytes));
                match &outcomes[index] {
                    &Ok((action, _)) => {
                        counts.replayed_calls += 1;
                        counts.replayed_bytes = counts.replayed_bytes.saturating_add(bytes);
                        match action {
                            Action::Collective { shape, group, .. } => {
                                Action::Collective { shape, group, sequence }
                            }
                            other => other,
                        }
                    }
                    Err(Unusable::Omitted(reason)) => {
                        recording.note(&call.operation, reason, 1, rank, Some(number));
                        Action::Nothing
                    }
                    Err(Unusable::Malformed(cause)) => {
                        return Err(format!("rank {rank} entry {number}: {cause}"));
                    }
                }
            }
            Content::Wait(position) => Action::Wait(position),
            Content::Multiply(matmul, count) => Action::Multiply(matmul, count),
            Content::Delay(nanoseconds) => Action::Delay(nanoseconds),
            Content::Skipped(ref what) => {
                recording.note(&what.0, &what.1, 1, rank, Some(number));
                Action::Nothing
            }
        };
        recording.ranks[rank].push(TraceEntry { number, action, blocks: item.blocks, bytes });
    }
    for (operation, reason, count) in &trace.unrecorded {
        recording.recorded.calls = recording.recorded.calls.saturating_add(*count);
        recording.note(operation, reason, *count, rank, None);
    }
    recording.assumptions.extend(trace.assumptions.iter().cloned());
    Ok(())
}

/// The largest buffer of a call that is not replayed, as far as the trace tells.
fn stated_bytes(call: &Call) -> u64 {
    let dtype = call.dtype.as_deref().and_then(|name| call::dtype(name).ok());
    let elements = call.share.max(call.input).max(call.output).unwrap_or(0);
    // An element of an unknown type has at least a byte.
    bytes(elements, dtype.or(Some(DType::UInt8)))
}

fn bytes(elements: usize, dtype: Option<DType>) -> u64 {
    elements.saturating_mul(dtype.map_or(0, DType::size)) as u64
}

impl Resolver<'_> {
    /// With the bytes of the call, as `run` counts them.
    fn action(&mut self, call: &Call) -> Result<(Action, u64), Unusable> {
        if let Some(obstacle) = call.obstacle {
            return omitted(obstacle);
        }
        let Some(kind) = call.kind else { return omitted("there is no such collective here") };
        if kind != Kind::Collective(Collective::Barrier)
            && call.share.or(call.input).or(call.output).is_none()
        {
            return omitted(
                "the trace lacks its size; record with torch.profiler.profile(record_shapes=True) under a recent PyTorch",
            );
        }
        let dtype = call.dtype.as_deref().map(call::dtype).transpose().or_else(omitted)?;
        let (group, members) = self.group(call, kind)?;
        let Kind::Collective(collective) = kind else { return self.transfer(call, dtype, &members) };
        let ranks = members.len();
        let mut shares = shares(call, collective, ranks)?;
        let elements = match &mut shares {
            Shares::Even(count) if collective.divides_size() => *count * ranks,
            Shares::Even(count) => *count,
            Shares::Totals([sent, _]) => *sent,
            Shares::Listed(sides) => {
                // Groups are replayed with their members in ascending order.
                for side in sides.iter_mut().filter(|_| !members.is_sorted()) {
                    let mut by_rank: Vec<_> = members.iter().zip(&*side).collect();
                    by_rank.sort_unstable();
                    *side = by_rank.into_iter().map(|(_, &count)| count).collect();
                }
                total(&sides[0])
            }
        };
        let root = match call.peer {
            _ if !collective.has_root() => 0,
            Some(root) if root >= ranks => {
                return malformed(format!("there is no root {root} among {ranks} ranks"));
            }
            Some(root) => members.iter().filter(|&&member| member < members[root]).count(),
            None => {
                self.recording.assume("rank 0 is the root where an entry names none");
                0
            }
        };
        if collective.reduces() {
            self.recording.assume("every reduction is replayed as a sum, whatever its operator was");
        }
        let dtype = if collective.has_data() { dtype } else { Some(DType::Float32) };
        let shape = self.recording.shapes.number(Shape { collective, dtype, root, shares });
        Ok((Action::Collective { shape, group, sequence: None }, bytes(elements, dtype)))
    }

    fn transfer(
        &self,
        call: &Call,
        dtype: Option<DType>,
        members: &[usize],
    ) -> Result<(Action, u64), Unusable> {
        let Some(dtype) = dtype else { return omitted(NO_TYPE) };
        let Some(peer) = call.peer else { return omitted("the trace lacks its peer") };
        let Some(&peer) = members.get(peer) else {
            return malformed(format!("it names rank {peer} of a group of {}", members.len()));
        };
        if peer == self.rank {
            return omitted("it is a message from a rank to itself");
        }
        let (from, to) = if call.kind == Some(Kind::Send) { (self.rank, peer) } else { (peer, self.rank) };
        let count = with_data(call.share.or(call.input.max(call.output)).unwrap_or(0))?;
        Ok((Action::Transfer(Message { from, to, dtype, count }), bytes(count, Some(dtype))))
    }

    fn group(&mut self, call: &Call, kind: Kind) -> Result<ResolvedGroup, Unusable> {
        let key = (call.group.clone(), kind.is_message());
        if !self.known.contains_key(&key) {
            let found = match self.groups.members(self.trace, &call.group, key.1) {
                Ok((members, _)) if !members.contains(&self.rank) => {
                    Err("the rank is not in the entry's group")
                }
                Ok((_, Some(_))) if self.recording.is_exact() => Err("the ranks of its group are not given"),
                Ok((members, assumed)) => {
                    self.recording.assumptions.extend(assumed);
                    Ok((self.communicator(&members, call.group.name.as_deref())?, members.into()))
                }
                Err(reason) => Err(reason),
            };
            self.known.insert(key.clone(), found);
        }
        self.known[&key].clone().or_else(omitted)
    }

    fn communicator(&mut self, members: &[usize], name: Option<&str>) -> Result<usize, Unusable> {
        let mut members = members.to_vec();
        members.sort_unstable();
        if let Some(pair) = members.windows(2).find(|pair| pair[0] == pair[1]) {
            return malformed(format!("its group names rank {} twice", pair[0]));
        }
        let world_size = self.recording.world_size;
        if let Some(rank) = members.last().filter(|&&rank| rank >= world_size) {
            return malformed(format!("its group has a rank {rank}, but the job had {world_size} ranks"));
        }
        let first =
            self.recording.group(Communicator { members: members.clone(), twin: 0 }).or_else(malformed)?;
        let Some(name) = name.filter(|_| !self.recording.is_exact()) else { return Ok(first) };
        let names = self.twins.entry(first).or_default();
        let twin = names.iter().position(|known| known == name).unwrap_or_else(|| {
            names.push(name.to_owned());
            names.len() - 1
        });
        self.recording.group(Communicator { members, twin }).or_else(malformed)
    }
}

fn shares(call: &Call, collective: Collective, ranks: usize) -> Result<Shares, Unusable> {
    use Collective::*;
    let [input, output] = [call.input, call.output].map(|size| size.filter(|&size| size > 0));
    let count = match (collective, call.share) {
        (Barrier, _) => return Ok(Shares::Even(0)),
        (_, Some(share)) => Some(share),
        (AllGather | Gather, _) => input.or(output.map(|whole| whole / ranks)),
        (ReduceScatter | Scatter, _) => output.or(input.map(|whole| whole / ranks)),
        (AllToAll, _) => {
            let totals =
                [call.input.or(call.output), call.output.or(call.input)].map(Option::unwrap_or_default);
            let Some(lists) = &call.splits else {
                return within_limit(totals[0].max(totals[1])).map(|_| Shares::Totals(totals));
            };
            if lists.iter().any(|list| !list.is_empty()) {
                let [sent, received] = [0, 1].map(|side| splits(&lists[side], totals[side], ranks));
                return Ok(Shares::Listed([sent?, received?]));
            }
            Some(even_share(totals[0], ranks)?)
        }
        _ => input.max(output),
    };
    with_data(count.unwrap_or(0)).map(Shares::Even)
}

/// One side of an all_to_all. An empty list stands for even shares of `whole`.
fn splits(list: &[usize], whole: usize, ranks: usize) -> Result<Vec<usize>, Unusable> {
    let counts = match total(list) {
        _ if list.is_empty() => vec![even_share(whole, ranks)?; ranks],
        sum if whole == 0 || sum == whole => list.to_vec(),
        // PyTorch counts rows of the tensor.
        rows if rows > 0 && whole.is_multiple_of(rows) => {
            list.iter().map(|each| each * (whole / rows)).collect()
        }
        sum => return malformed(format!("its splits add up to {sum}, but its size is {whole}")),
    };
    if counts.len() != ranks {
        return malformed(format!("its splits must have one count for each of {ranks} ranks"));
    }
    counts.into_iter().map(within_limit).collect()
}

fn even_share(elements: usize, ranks: usize) -> Result<usize, Unusable> {
    if !elements.is_multiple_of(ranks) {
        return malformed(format!("{elements} elements cannot be split evenly among {ranks} ranks"));
    }
    Ok(elements / ranks)
}

fn within_limit(count: usize) -> Result<usize, Unusable> {
    if count > MOST_ELEMENTS {
        malformed(format!("a size is above {MOST_ELEMENTS} elements"))
    } else {
        Ok(count)
    }
}

fn with_data(count: usize) -> Result<usize, Unusable> {
    if count == 0 { omitted(NO_DATA) } else { within_limit(count) }
}
