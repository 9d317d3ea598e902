//! Checks that the ranks of each group call the same collectives in the same order.

use std::collections::HashMap;
use std::sync::Arc;

use super::record::{Action, Recording, Shape};
use crate::experiment::replay::Script;
use crate::model::{Case, Collective, Error, Grouping, Pattern, Result, Splits};

/// For each way of grouping that is replayed, the script's cases in the order of their calls.
pub type Sequences = HashMap<Grouping, Vec<usize>>;

/// One rank's call: the entry's number, and its shape.
type Call = (usize, usize);

pub fn check(recording: &mut Recording, script: &mut Script) -> Result<Sequences> {
    let mut sequences = Sequences::new();
    for (grouping, calls) in calls_by_grouping(recording) {
        let size = grouping.ranks_per_group(calls.len()).map_err(Error::usage)?;
        let shapes = &recording.shapes.items;
        let group = |index| Group { shapes, calls: &calls, grouping, index, size };
        (0..calls.len() / size).try_for_each(|index| group(index).check())?;

        let shapes_of = |rank: usize| calls[rank].iter().map(|&(_, shape)| shape);
        let twin = |rank| grouping.world_rank(0, grouping.rank_in_group(rank));
        if (0..calls.len()).all(|rank| shapes_of(rank).eq(shapes_of(twin(rank)))) {
            let case = |position| {
                let case = script.cases.number((None, group(0).case(position)));
                script.check_size().map(|()| case)
            };
            sequences.insert(grouping, (0..calls[0].len()).map(case).collect::<Result<_>>()?);
            continue;
        }
        for (rank, calls) in calls.iter().enumerate() {
            for &(number, shape) in calls {
                let operation = recording.shapes.items[shape].collective.name();
                let reason =
                    format!("groups of {grouping} can only run side by side, and these do unlike work");
                recording.leave_out(rank, number, operation, reason);
            }
        }
    }
    Ok(sequences)
}

fn calls_by_grouping(recording: &Recording) -> Vec<(Grouping, Vec<Vec<Call>>)> {
    let mut groupings: Vec<(Grouping, Vec<Vec<Call>>)> = Vec::new();
    for (rank, entries) in recording.ranks.iter().enumerate() {
        for entry in entries {
            let Action::Collective(shape) = entry.action else { continue };
            let grouping = recording.shapes.items[shape].grouping;
            let index = groupings.iter().position(|(known, _)| *known == grouping).unwrap_or_else(|| {
                groupings.push((grouping, vec![Vec::new(); recording.ranks.len()]));
                groupings.len() - 1
            });
            groupings[index].1[rank].push((entry.number, shape));
        }
    }
    groupings
}

struct Group<'a> {
    shapes: &'a [Shape],
    /// By world rank.
    calls: &'a [Vec<Call>],
    grouping: Grouping,
    index: usize,
    size: usize,
}

impl Group<'_> {
    fn rank(&self, member: usize) -> usize {
        self.grouping.world_rank(self.index, member)
    }

    fn shape(&self, member: usize, position: usize) -> Option<&Shape> {
        self.calls[self.rank(member)].get(position).map(|&(_, shape)| &self.shapes[shape])
    }

    /// Where a member's call is in its file.
    fn place(&self, member: usize, position: usize) -> String {
        let rank = self.rank(member);
        let entry = self.calls[rank].get(position).map(|(number, _)| format!(" entry {number}"));
        format!("rank {rank}{}", entry.unwrap_or_default())
    }

    fn check(&self) -> Result<()> {
        let longest = (0..self.size).map(|member| self.calls[self.rank(member)].len()).max().unwrap_or(0);
        for position in 0..longest {
            let shape = |member| self.shape(member, position);
            let agree = |a, b| match (shape(a), shape(b)) {
                (Some(a), Some(b)) if a.splits.is_some() || b.splits.is_some() => {
                    (a.collective, a.dtype) == (b.collective, b.dtype)
                }
                (a, b) => a == b,
            };
            if let Some(other) = (1..self.size).find(|&member| !agree(0, member)) {
                // The one that has less company is named first.
                let company = |of| (0..self.size).filter(|&member| agree(of, member)).count();
                let [odd, usual] = if company(0) < company(other) { [0, other] } else { [other, 0] };
                let [odd, usual] = [odd, usual].map(|member| match shape(member) {
                    Some(shape) => format!("{} is {}", self.place(member, position), describe(shape)),
                    None => format!("{} has no further collective", self.place(member, position)),
                });
                return Err(Error::usage(format!("the ranks would deadlock: {odd}, where {usual}")));
            }
            if self.is_uneven(position) {
                self.check_splits(position)?;
            }
        }
        Ok(())
    }

    fn is_uneven(&self, position: usize) -> bool {
        (0..self.size).any(|member| self.shape(member, position).is_some_and(|shape| shape.splits.is_some()))
    }

    /// What `member` sends to `peer` (side 0) or expects from it (side 1).
    fn share(&self, position: usize, member: usize, side: usize, peer: usize) -> usize {
        let share = |shape: &Shape| shape.splits.as_ref().map_or(shape.count, |splits| splits[side][peer]);
        self.shape(member, position).map_or(0, share)
    }

    fn check_splits(&self, position: usize) -> Result<()> {
        for (from, to) in (0..self.size * self.size).map(|cell| (cell / self.size, cell % self.size)) {
            let (sent, expected) = (self.share(position, from, 0, to), self.share(position, to, 1, from));
            if sent != expected {
                return Err(Error::usage(format!(
                    "the ranks would deadlock: the all_to_allv of {} sends {sent} elements, where {} \
                     expects {expected} from it",
                    self.place(from, position),
                    self.place(to, position)
                )));
            }
        }
        Ok(())
    }

    /// Only for a group that has passed its check.
    fn case(&self, position: usize) -> Case {
        let Shape { collective, dtype, count, root, grouping, .. } =
            self.shapes[self.calls[self.rank(0)][position].1];
        let base = if self.is_uneven(position) {
            let splits = Splits::from_fn(self.size, "as recorded".to_owned(), |from, to| {
                self.share(position, from, 0, to)
            });
            Case {
                pattern: Pattern::Splits(Arc::new(splits)),
                ..Case::new(Collective::AllToAllV, self.size, 0)
            }
        } else {
            Case::new(collective, self.size, count)
        };
        Case { dtype, root, grouping, ..base }
    }
}

pub fn describe(Shape { collective, dtype, count, root, splits, .. }: &Shape) -> String {
    let each = if collective.divides_size() { " per rank" } else { "" };
    match collective {
        Collective::Barrier => "a barrier".to_owned(),
        _ if splits.is_some() => format!("all_to_allv of {dtype}"),
        _ if collective.has_root() => format!("{collective} of {count} {dtype}{each} with root {root}"),
        _ => format!("{collective} of {count} {dtype}{each}"),
    }
}
