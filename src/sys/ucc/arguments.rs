//! A case as the arguments of UCC collectives. The safety of each call rests on the counts and
//! addresses chosen here, which is why a backend does not choose them.

use std::ffi::c_uint;

use super::ffi::{self, ActiveSet, Buffer, BufferInfo, BufferInfoV, CollArgs, Pointer};
use crate::model::Collective::*;
use crate::model::{Case, Part, ReduceOp};
use crate::sys::vendor::Buffers;

/// Whether an average is a sum that we then divide. UCC averages only floating-point types, and its
/// UCX transport not even those in a reduce_scatter.
pub fn divides_on_host(case: &Case) -> bool {
    case.reduction() == Some(ReduceOp::Avg)
        && (case.dtype.float_bits().is_none() || case.collective == ReduceScatter)
}

pub struct Binder<'a> {
    pub case: &'a Case,
    /// The rank within the team.
    pub rank: usize,
    pub memory_type: c_uint,
    pub buffers: &'a mut Buffers,
    /// Counts and displacements, which UCC reads on every post.
    pub arrays: &'a mut Vec<Vec<u64>>,
}

impl Binder<'_> {
    /// The collectives of one round run together.
    pub fn rounds(&mut self) -> Vec<Vec<CollArgs>> {
        let (case, is_root) = (self.case, self.rank == self.case.root);
        let (input, output) = (self.buffers.input(), self.buffers.output());
        let (share, whole) = (case.count, case.count * case.ranks);
        let plain = |buffer, count| self.plain(buffer, count);
        let (coll_type, src, dst) = match case.collective {
            AllReduce => (ffi::COLL_TYPE_ALLREDUCE, plain(input, share), plain(output, share)),
            Reduce => (ffi::COLL_TYPE_REDUCE, plain(input, share), plain(output, share)),
            // In place, the destination describes the whole input, and the result lands in the rank's share.
            ReduceScatter if case.in_place() => {
                (ffi::COLL_TYPE_REDUCE_SCATTER, plain(input, whole), plain(input, whole))
            }
            ReduceScatter => (ffi::COLL_TYPE_REDUCE_SCATTER, plain(input, whole), plain(output, share)),
            Broadcast => {
                (ffi::COLL_TYPE_BCAST, plain(if is_root { input } else { output }, share), Buffer::default())
            }
            AllGather => (ffi::COLL_TYPE_ALLGATHER, plain(input, share), plain(output, whole)),
            Gather => (ffi::COLL_TYPE_GATHER, plain(input, share), plain(output, whole)),
            AllToAll => (ffi::COLL_TYPE_ALLTOALL, plain(input, whole), plain(output, whole)),
            Barrier => (ffi::COLL_TYPE_BARRIER, Buffer::default(), Buffer::default()),
            Scatter => (ffi::COLL_TYPE_SCATTERV, self.uneven(input, |_| share), self.plain(output, share)),
            AllToAllV => {
                let rank = self.rank;
                let sent = self.uneven(input, |to| case.split(rank, to));
                (ffi::COLL_TYPE_ALLTOALLV, sent, self.uneven(output, |from| case.split(from, rank)))
            }
            SendRecv | PingPong | Incast | Multicast | Stream => return self.messages(),
        };
        let in_place = case.in_place()
            && match case.collective {
                Broadcast => false,
                Reduce | Gather | Scatter => is_root,
                _ => true,
            };
        let mut args = CollArgs { coll_type, src, dst, root: case.root as u64, ..persistent() };
        args.op = if divides_on_host(case) { ffi::OP_SUM } else { ffi::operator(case.op) };
        args.flags |= if in_place { ffi::COLL_ARGS_FLAG_IN_PLACE } else { 0 };
        vec![vec![args]]
    }

    fn plain(&self, buffer: Pointer, count: usize) -> Buffer {
        let (datatype, mem_type) = (ffi::datatype(self.case.dtype), self.memory_type);
        let mut plain = Buffer::default();
        plain.info = BufferInfo { buffer, count: count as u64, datatype, mem_type };
        plain
    }

    /// One part for each rank, end to end.
    fn uneven(&mut self, buffer: Pointer, count: impl Fn(usize) -> usize) -> Buffer {
        let counts: Vec<u64> = (0..self.case.ranks).map(|peer| count(peer) as u64).collect();
        let starts: Vec<u64> =
            counts.iter().scan(0, |end, count| Some(std::mem::replace(end, *end + count))).collect();
        let info_v = BufferInfoV {
            buffer,
            counts: counts.as_ptr(),
            displacements: starts.as_ptr(),
            datatype: ffi::datatype(self.case.dtype),
            mem_type: self.memory_type,
        };
        self.arrays.extend([counts, starts]);
        Buffer { info_v }
    }

    fn messages(&mut self) -> Vec<Vec<CollArgs>> {
        let mut rounds = Vec::new();
        for round in self.case.exchanges(self.rank) {
            let mut posts = Vec::new();
            posts.extend(round.receives.iter().map(|part| self.message(part, part.peer, self.rank)));
            posts.extend(round.sends.iter().map(|part| self.message(part, self.rank, part.peer)));
            rounds.push(posts);
        }
        rounds
    }

    /// UCC has no send or receive. Its stand-in is a broadcast over an active set of two ranks.
    fn message(&mut self, part: &Part, from: usize, to: usize) -> CollArgs {
        let buffer = self.buffers.start_of(&part.range);
        CollArgs {
            mask: ffi::COLL_ARGS_FIELD_FLAGS | ffi::COLL_ARGS_FIELD_TAG | ffi::COLL_ARGS_FIELD_ACTIVE_SET,
            coll_type: ffi::COLL_TYPE_BCAST,
            src: self.plain(buffer, part.range.len() / self.case.dtype.size()),
            root: from as u64,
            active_set: ActiveSet { start: from as u64, stride: to as i64 - from as i64, size: 2 },
            ..persistent()
        }
    }
}

pub fn barrier() -> CollArgs {
    CollArgs { coll_type: ffi::COLL_TYPE_BARRIER, ..persistent() }
}

fn persistent() -> CollArgs {
    let wide = ffi::COLL_ARGS_FLAG_COUNT_64BIT | ffi::COLL_ARGS_FLAG_DISPLACEMENTS_64BIT;
    CollArgs {
        mask: ffi::COLL_ARGS_FIELD_FLAGS,
        flags: ffi::COLL_ARGS_FLAG_PERSISTENT | wide,
        ..CollArgs::default()
    }
}
