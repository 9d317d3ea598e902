//! Works out every argument of a case's MPI calls, so that nothing is left for the timed part.

use std::ffi::c_int;

use super::table::{Address, Count, Handle, Table, Transfers};
use crate::model::Collective::*;
use crate::model::{Case, Error, Exchange, Layout, Part, Pattern, Result};
use crate::sys::vendor::Buffers;

/// Makes the calls and returns MPI's code. It holds addresses inside the case's `Buffers`.
pub type Invoke = Box<dyn FnMut() -> c_int>;

const TAG: c_int = 0;

/// Wraps one MPI call, or several that yield one code.
macro_rules! invoke {
    ($call:expr) => {
        // SAFETY: the handles are live, and the counts describe ranges inside the buffers. `BoundCase` keeps
        // this closure and those buffers together, and only `Mpi::run` invokes it.
        Box::new(move || unsafe { $call }) as Invoke
    };
}

/// Wraps one MPI call, and names its function.
macro_rules! named {
    ($table:ident.$function:ident $arguments:tt) => {
        (invoke!(($table.$function)$arguments), &[stringify!($function)])
    };
}

/// An in-place reduce_scatter leaves each rank's result at the start of its buffer.
pub fn layout(case: &Case, rank: usize) -> Layout {
    let usual = case.layout(rank);
    match case.collective {
        ReduceScatter if case.in_place() => Layout { output: 0..usual.output.len(), ..usual },
        _ => usual,
    }
}

/// Whether a count or displacement is beyond an `int`. Every rank gives the same answer.
pub fn needs_large_counts(case: &Case) -> bool {
    let elements = match case.collective {
        // Libraries reduce the whole input through an `int` count of their own.
        ReduceScatter | AllToAllV => case.bytes() as usize / case.dtype.size(),
        _ => case.count,
    };
    c_int::try_from(elements).is_err()
}

/// Runs the steps in order until one fails.
fn in_turn(mut steps: Vec<Invoke>) -> Invoke {
    match steps.len() {
        1 => steps.remove(0),
        _ => Box::new(move || steps.iter_mut().map(|step| step()).find(|&code| code != 0).unwrap_or(0)),
    }
}

pub struct Binder<'a, H> {
    pub table: &'a Table<H>,
    pub case: &'a Case,
    pub buffers: &'a mut Buffers,
    /// The rank within the communicator.
    pub rank: usize,
    pub comm: H,
    pub datatype: H,
    pub operator: H,
}

/// A [`Part`] as MPI takes it: address, count and peer.
type Message<C> = (Address, C, c_int);

impl<H: Handle> Binder<'_, H> {
    /// Returns the calls, and the names of their functions. The safety of each call rests on the
    /// counts and addresses chosen here, which is why a backend does not choose them.
    pub fn bind<C: Count>(&mut self, mpi: Transfers<H, C>) -> Result<(Invoke, &'static [&'static str])> {
        let Self { table: &Table { basics, .. }, case, comm, datatype, operator, .. } = *self;
        let (input, output) = (self.buffers.input(), self.buffers.output());
        let (root, is_root) = (case.root as c_int, self.rank == case.root);
        let count = self.count::<C>(case.share_bytes())?;
        let marker = self.table.pointer("MPI_IN_PLACE")?;
        let in_place = |applies: bool, buffer| if case.in_place() && applies { marker } else { buffer };
        let (from, root_from) = (in_place(true, input), in_place(is_root, input));
        let root_output = if is_root { output } else { std::ptr::null_mut() };
        // Programs pass these where MPI ignores a count and a type, and a library's rules may go by them.
        let ignored = (self.count::<C>(0)?, self.table.constant("MPI_DATATYPE_NULL")?);
        let used = |is_used: bool| if is_used { (count, datatype) } else { ignored };
        let (own, own_type) =
            used(!case.in_place() || !is_root && matches!(case.collective, Gather | Scatter));
        let (all, all_type) = used(is_root);
        Ok(match case.collective {
            AllReduce => {
                named!(mpi.MPI_Allreduce(from, output, count, datatype, operator, comm))
            }
            Reduce => named!(mpi.MPI_Reduce(root_from, root_output, count, datatype, operator, root, comm)),
            ReduceScatter => {
                named!(mpi.MPI_Reduce_scatter_block(from, output, count, datatype, operator, comm))
            }
            Broadcast => {
                let buffer = if is_root { input } else { output };
                let mut steps = vec![invoke!((mpi.MPI_Bcast)(buffer, count, datatype, root, comm))];
                if is_root && !case.in_place() {
                    steps.push(self.send_and_receive(mpi, (input, count, root), (output, count, root))?);
                }
                (in_turn(steps), &["MPI_Bcast"])
            }
            AllGather => named!(mpi.MPI_Allgather(from, own, own_type, output, count, datatype, comm)),
            Gather => {
                named!(mpi.MPI_Gather(root_from, own, own_type, root_output, all, all_type, root, comm))
            }
            Scatter => {
                let (from, to) =
                    (if is_root { input } else { std::ptr::null_mut() }, in_place(is_root, output));
                named!(mpi.MPI_Scatter(from, all, all_type, to, own, own_type, root, comm))
            }
            AllToAll => named!(mpi.MPI_Alltoall(from, own, own_type, output, count, datatype, comm)),
            AllToAllV => (self.all_to_allv(mpi)?, &["MPI_Alltoallv"]),
            Barrier => named!(basics.MPI_Barrier(comm)),
            PingPong => (self.rounds(mpi, Self::blocking)?, &["MPI_Send", "MPI_Recv"]),
            SendRecv if case.pattern == Pattern::Standard => {
                (self.rounds(mpi, Self::blocking)?, &["MPI_Sendrecv"])
            }
            SendRecv | Incast | Multicast | Stream => {
                (self.rounds(mpi, Self::concurrent)?, &["MPI_Isend", "MPI_Irecv"])
            }
        })
    }

    fn count<C: Count>(&self, bytes: usize) -> Result<C> {
        let elements = bytes / self.case.dtype.size();
        C::try_from(elements).map_err(|_| Error::failure(format!("MPI cannot count {elements} elements")))
    }

    fn all_to_allv<C: Count>(&mut self, mpi: Transfers<H, C>) -> Result<Invoke> {
        let Self { comm, datatype, .. } = *self;
        let Exchange { sends, receives } = self.case.exchanges(self.rank).remove(0);
        let arrays = |parts: &[Part], start: usize| -> Result<(Vec<C>, Vec<C>)> {
            let entry = |part: &Part| {
                Ok((self.count::<C>(part.range.len())?, self.count::<C>(part.range.start - start)?))
            };
            parts.iter().map(entry).collect()
        };
        let (send_counts, send_offsets) = arrays(&sends, self.buffers.layout.input.start)?;
        let (receive_counts, receive_offsets) = arrays(&receives, self.buffers.layout.output.start)?;
        // With nothing to send, the two sides would start at one address, which MPI takes for aliasing.
        let input =
            if self.buffers.layout.input.is_empty() { std::ptr::null_mut() } else { self.buffers.input() };
        let output = self.buffers.output();
        Ok(invoke!((mpi.MPI_Alltoallv)(
            input,
            send_counts.as_ptr(),
            send_offsets.as_ptr(),
            datatype,
            output,
            receive_counts.as_ptr(),
            receive_offsets.as_ptr(),
            datatype,
            comm
        )))
    }

    fn rounds<C: Count>(
        &mut self,
        mpi: Transfers<H, C>,
        bind: impl Fn(&Self, Transfers<H, C>, Vec<Message<C>>, Vec<Message<C>>) -> Result<Invoke>,
    ) -> Result<Invoke> {
        let mut steps = Vec::new();
        for round in self.case.exchanges(self.rank) {
            let (sends, receives) = (self.messages(&round.sends)?, self.messages(&round.receives)?);
            steps.push(bind(self, mpi, sends, receives)?);
        }
        Ok(in_turn(steps))
    }

    fn messages<C: Count>(&mut self, parts: &[Part]) -> Result<Vec<Message<C>>> {
        let message = |part: &Part| {
            Ok((self.buffers.start_of(&part.range), self.count(part.range.len())?, part.peer as c_int))
        };
        parts.iter().map(message).collect()
    }

    fn blocking<C: Count>(
        &self,
        mpi: Transfers<H, C>,
        sends: Vec<Message<C>>,
        receives: Vec<Message<C>>,
    ) -> Result<Invoke> {
        let Self { comm, datatype, .. } = *self;
        let status = self.table.pointer("MPI_STATUS_IGNORE")?;
        match (&sends[..], &receives[..]) {
            (&[(from, count, peer)], []) => {
                Ok(invoke!((mpi.MPI_Send)(from, count, datatype, peer, TAG, comm)))
            }
            ([], &[(to, count, peer)]) => {
                Ok(invoke!((mpi.MPI_Recv)(to, count, datatype, peer, TAG, comm, status)))
            }
            (&[send], &[receive]) => self.send_and_receive(mpi, send, receive),
            _ => Err(Error::failure("a blocking exchange takes at most one message each way")),
        }
    }

    fn send_and_receive<C: Count>(
        &self,
        mpi: Transfers<H, C>,
        (from, sent, destination): Message<C>,
        (to, received, source): Message<C>,
    ) -> Result<Invoke> {
        let Self { comm, datatype, .. } = *self;
        let status = self.table.pointer("MPI_STATUS_IGNORE")?;
        Ok(invoke!((mpi.MPI_Sendrecv)(
            from,
            sent,
            datatype,
            destination,
            TAG,
            to,
            received,
            datatype,
            source,
            TAG,
            comm,
            status
        )))
    }

    fn concurrent<C: Count>(
        &self,
        mpi: Transfers<H, C>,
        sends: Vec<Message<C>>,
        receives: Vec<Message<C>>,
    ) -> Result<Invoke> {
        let Self { comm, datatype, .. } = *self;
        let (waitall, statuses) = (self.table.basics.MPI_Waitall, self.table.pointer("MPI_STATUSES_IGNORE")?);
        let receives = receives.into_iter().map(|message| (mpi.MPI_Irecv, message));
        let posts: Vec<_> =
            receives.chain(sends.into_iter().map(|message| (mpi.MPI_Isend, message))).collect();
        let mut requests = vec![H::default(); posts.len()];
        Ok(invoke!({
            for (&(post, (buffer, count, peer)), request) in posts.iter().zip(&mut requests) {
                let code = post(buffer, count, datatype, peer, TAG, comm, request);
                if code != 0 {
                    return code;
                }
            }
            waitall(requests.len() as c_int, requests.as_mut_ptr(), statuses)
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_counts_start_where_an_int_ends() {
        let needs = |collective, count| needs_large_counts(&Case::new(collective, 4, count));
        assert!(!needs(AllReduce, (1 << 31) - 1) && needs(AllReduce, 1 << 31));
        assert!(!needs(AllToAllV, (1 << 29) - 1) && needs(AllToAllV, 1 << 29));
        assert!(!needs(AllToAll, 1 << 29) && needs(ReduceScatter, 1 << 29));
    }
}
