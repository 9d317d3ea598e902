//! A communicator, and the calls that it enqueues.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use super::{Nccl, api};
use crate::model::{Collective, DType, Error, Exchange, Part, ReduceOp, Register, Result};
use crate::sys::cuda::{Buffer, Stream};

/// Calls a function of a table and turns its status into an error that names it.
macro_rules! call {
    ($nccl:expr, $table:expr, $function:ident($($argument:expr),*)) => {
        $nccl.check(stringify!($function), ($table.$function)($($argument),*))
    };
}

/// The arguments of a collective that NCCL has a function for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CollectiveArguments {
    pub collective: Collective,
    pub dtype: DType,
    pub op: ReduceOp,
    /// Replaces `op` with a sum that first multiplies each input by one.
    pub premultiplied: bool,
    pub root: usize,
    /// Elements in one rank's share.
    pub count: usize,
    /// Offsets in the buffer.
    pub input: usize,
    pub output: usize,
}

/// An error that arose after a call had returned, such as a broken connection.
pub struct AsyncError {
    pub error: Error,
    /// NCCL puts it down to another rank or the network, without saying which.
    pub is_remote: bool,
}

/// Dropping one leaks it, since freeing it may wait for a rank that is gone.
pub struct Communicator {
    nccl: Arc<Nccl>,
    handle: api::ncclComm_t,
    rank: usize,
    ranks: usize,
    /// Each buffer is kept for as long as NCCL has it registered.
    registered: Vec<(Buffer, Register, *mut c_void)>,
}

// SAFETY: any thread may use a communicator, one at a time, and this type is not `Sync`.
unsafe impl Send for Communicator {}

impl Communicator {
    /// Joins on the current GPU, and returns once every rank has.
    pub fn join(nccl: &Arc<Nccl>, id: &[u8], rank: usize, ranks: usize) -> Result<Self> {
        let id = id.try_into().map_err(|_| Error::failure("NCCL's unique id has the wrong length"))?;
        let (id, mut handle) = (api::ncclUniqueId(id), null_mut());
        // SAFETY: the call writes one handle.
        unsafe { call!(nccl, nccl.api, ncclCommInitRank(&mut handle, ranks as c_int, id, rank as c_int)) }?;
        Ok(Self { nccl: Arc::clone(nccl), handle, rank, ranks, registered: Vec::new() })
    }

    /// Every rank calls this, and becomes member `rank` of the `ranks` that name the same group.
    pub fn split(&self, group: usize, rank: usize, ranks: usize) -> Result<Self> {
        let (nccl, color, key, mut handle) = (&self.nccl, group as c_int, rank as c_int, null_mut());
        // SAFETY: the parent is alive, and a null configuration inherits the parent's.
        unsafe { call!(nccl, nccl.api, ncclCommSplit(self.handle, color, key, &mut handle, null_mut())) }?;
        Ok(Self { nccl: Arc::clone(nccl), handle, rank, ranks, registered: Vec::new() })
    }

    /// Registers a whole allocation, unless that has been done. Every rank calls this together. The
    /// result is false if NCCL has declined, which it does in silence.
    pub fn register(&mut self, buffer: &Buffer, register: Register) -> Result<bool> {
        if let Some((.., known)) =
            self.registered.iter().find(|(each, ..)| each.shares_allocation_with(buffer))
        {
            return Ok(!known.is_null());
        }
        let (nccl, comm, size, mut handle) = (&self.nccl, self.handle, buffer.size(), null_mut());
        let start = buffer.pointer(0, size)?;
        // SAFETY: the communicator is alive, the range is the buffer's, and the call writes one handle.
        unsafe {
            match (register, &nccl.memory_api, &nccl.window_api) {
                (Register::Local, Some(api), _) => {
                    call!(nccl, api, ncclCommRegister(comm, start, size, &mut handle))
                }
                (Register::Symmetric, _, Some(windows)) => {
                    call!(
                        nccl,
                        windows,
                        ncclCommWindowRegister(comm, start, size, &mut handle, api::SYMMETRIC_WINDOW)
                    )
                }
                _ => Ok(()),
            }
        }?;
        self.registered.push((buffer.clone(), register, handle));
        Ok(!handle.is_null())
    }

    pub fn enqueue(&self, arguments: &CollectiveArguments, buffer: &Buffer, stream: &Stream) -> Result<()> {
        if !arguments.premultiplied {
            return self.enqueue_with(api::operator(arguments.op), arguments, buffer, stream);
        }
        let (nccl, dtype) = (&self.nccl, api::data_type(arguments.dtype));
        let (mut op, mut scalar) = (0, api::one(arguments.dtype).to_le_bytes());
        let (scalar, residence) = (scalar.as_mut_ptr().cast(), api::SCALAR_HOST_IMMEDIATE);
        // SAFETY: the handle is alive. The call copies one element from `scalar`, and writes one operator.
        unsafe {
            call!(nccl, nccl.api, ncclRedOpCreatePreMulSum(&mut op, scalar, dtype, residence, self.handle))
        }?;
        let enqueued = self.enqueue_with(op, arguments, buffer, stream);
        // SAFETY: the operator is this communicator's, and NCCL needs it only until the call has returned.
        enqueued.and(unsafe { call!(nccl, nccl.api, ncclRedOpDestroy(op, self.handle)) })
    }

    fn enqueue_with(
        &self,
        op: api::ncclRedOp_t,
        arguments: &CollectiveArguments,
        buffer: &Buffer,
        stream: &Stream,
    ) -> Result<()> {
        use Collective::*;
        let CollectiveArguments { collective, count, .. } = *arguments;
        let (input_shares, output_shares) = match collective {
            AllToAll => (self.ranks, self.ranks),
            ReduceScatter => (self.ranks, 1),
            AllGather => (1, self.ranks),
            Scatter if self.rank == arguments.root => (self.ranks, 1),
            Gather if self.rank == arguments.root => (1, self.ranks),
            _ => (1, 1),
        };
        let share = count * arguments.dtype.size();
        let from = buffer.pointer(arguments.input, input_shares * share)?;
        let to = buffer.pointer(arguments.output, output_shares * share)?;
        let (dtype, root) = (api::data_type(arguments.dtype), arguments.root as c_int);
        let (nccl, api, comm, stream) = (&self.nccl, &self.nccl.api, self.handle, stream.0);
        // SAFETY: the handles are alive, and both ranges were checked to lie in the buffer.
        unsafe {
            match (collective, &nccl.all_to_all_api) {
                (AllReduce, _) => call!(nccl, api, ncclAllReduce(from, to, count, dtype, op, comm, stream)),
                (Reduce, _) => call!(nccl, api, ncclReduce(from, to, count, dtype, op, root, comm, stream)),
                (Broadcast, _) => call!(nccl, api, ncclBroadcast(from, to, count, dtype, root, comm, stream)),
                (AllGather, _) => call!(nccl, api, ncclAllGather(from, to, count, dtype, comm, stream)),
                (ReduceScatter, _) => {
                    call!(nccl, api, ncclReduceScatter(from, to, count, dtype, op, comm, stream))
                }
                (AllToAll, Some(api)) => call!(nccl, api, ncclAlltoAll(from, to, count, dtype, comm, stream)),
                (Gather, Some(api)) => {
                    call!(nccl, api, ncclGather(from, to, count, dtype, root, comm, stream))
                }
                (Scatter, Some(api)) => {
                    call!(nccl, api, ncclScatter(from, to, count, dtype, root, comm, stream))
                }
                _ => Err(Error::failure(format!("NCCL {} has no {collective}", nccl.version))),
            }
        }
    }

    /// Enqueues the messages as one group, so that they progress together.
    pub fn exchange(
        &self,
        exchange: &Exchange,
        dtype: DType,
        buffer: &Buffer,
        stream: &Stream,
    ) -> Result<()> {
        let (nccl, api, comm, stream) = (&self.nccl, &self.nccl.api, self.handle, stream.0);
        let sends = exchange.sends.iter().map(|part| (true, part));
        let mut messages = sends.chain(exchange.receives.iter().map(|part| (false, part)));
        let post = |(is_send, part): (bool, &Part)| {
            let at = buffer.pointer(part.range.start, part.range.len())?;
            let (count, peer) = (part.range.len() / dtype.size(), part.peer as c_int);
            let dtype = api::data_type(dtype);
            // SAFETY: the handles are alive, and the range was checked to lie in the buffer.
            unsafe {
                match is_send {
                    true => call!(nccl, api, ncclSend(at, count, dtype, peer, comm, stream)),
                    false => call!(nccl, api, ncclRecv(at, count, dtype, peer, comm, stream)),
                }
            }
        };
        nccl.group(|| messages.try_for_each(post))
    }

    pub fn async_error(&self) -> Option<AsyncError> {
        let (nccl, mut state) = (&self.nccl, api::SUCCESS);
        // SAFETY: the handle is alive, and the call writes one status.
        let asked = unsafe { call!(nccl, nccl.api, ncclCommGetAsyncError(self.handle, &mut state)) };
        let error = asked.and_then(|()| nccl.check("an NCCL operation under way", state)).err()?;
        (state != api::IN_PROGRESS).then_some(AsyncError { error, is_remote: state == api::REMOTE_ERROR })
    }

    pub fn destroy(self) -> Result<()> {
        let (nccl, comm) = (&self.nccl, self.handle);
        for &(_, register, handle) in self.registered.iter().filter(|(.., handle)| !handle.is_null()) {
            // SAFETY: the handle came from registering in this way with this communicator.
            unsafe {
                match (register, &nccl.memory_api, &nccl.window_api) {
                    (Register::Local, Some(api), _) => call!(nccl, api, ncclCommDeregister(comm, handle)),
                    (Register::Symmetric, _, Some(api)) => {
                        call!(nccl, api, ncclCommWindowDeregister(comm, handle))
                    }
                    _ => Ok(()),
                }
            }?;
        }
        // SAFETY: the handle is alive, and is consumed.
        unsafe { call!(nccl, nccl.api, ncclCommDestroy(comm)) }
    }

    /// Ends the kernels that wait for other ranks. It can itself block.
    pub fn abort(self) -> Result<()> {
        // SAFETY: the handle is alive, and is consumed.
        unsafe { call!(self.nccl, self.nccl.api, ncclCommAbort(self.handle)) }
    }
}
