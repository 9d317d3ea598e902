//! Makes the calls of [`crate::sys::legal`] in MPI.

use std::collections::HashMap;
use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::table::{Address, Datatypes, UserFunction};
use super::{Handle, Installation, Mpi};
use crate::model::Collective::*;
use crate::model::Result;
use crate::sys::legal::{Buffer, Buffers, Call, Caller, Data, Element, Ignored, Share};

/// How many of our elements MPI counts as one in the reduction that is under way.
static ELEMENTS_IN_ONE: AtomicU32 = AtomicU32::new(1);

/// Starts MPI. All ranks call this together.
pub fn caller(installation: Installation) -> Result<Box<dyn Caller>> {
    fn start<H: Handle>(installation: Installation) -> Result<Box<dyn Caller>> {
        let mpi = Mpi::<H>::start(installation)?;
        let types = Datatypes::bind(|name| mpi.table.symbol(name))?;
        Ok(Box::new(MpiCaller { mpi, types, communicators: HashMap::new(), operators: HashMap::new() }))
    }
    if installation.has_int_handles() { start::<i32>(installation) } else { start::<isize>(installation) }
}

/// It makes a few thousand handles at most, and leaves them to `MPI_Finalize`.
struct MpiCaller<H> {
    mpi: Mpi<H>,
    types: Datatypes<H>,
    /// Each by its size and order, with this rank's number in it.
    communicators: HashMap<(usize, bool), (H, usize)>,
    operators: HashMap<Data, H>,
}

impl<H: Handle> Caller for MpiCaller<H> {
    fn make(&mut self, call: &Call) -> Result<bool> {
        let (comm, rank) = self.communicator(call)?;
        if self.mpi.rank >= call.ranks {
            return Ok(true);
        }
        let (mut buffers, shares) = (Buffers::new(call, rank, 0), call.shares(rank));
        let (count, root, operator) = (call.count as c_int, call.root as c_int, self.operator(call.data)?);
        let marker =
            if call.is_in_place_on(rank) { self.mpi.table.pointer("MPI_IN_PLACE")? } else { null_mut() };
        let side = |buffer: &mut Option<Buffer>, share: Share| -> Result<(Address, c_int, H)> {
            let (count, datatype) = (if share.is_lumped { 1 } else { count }, self.datatype(share, count)?);
            Ok(match (buffer, call.ignored) {
                (Some(buffer), _) => (buffer.address(), count, datatype),
                (None, Ignored::NullType) => (marker, 0, self.mpi.table.constant("MPI_DATATYPE_NULL")?),
                (None, Ignored::Zeros) => (marker, 0, H::default()),
                (None, Ignored::ZeroOnOddRanks) if rank % 2 == 1 => (marker, 0, datatype),
                (None, _) => (marker, count, datatype),
            })
        };
        let (from, sent, send_type) = side(&mut buffers.send, shares[0])?;
        let (to, received, receive_type) = side(&mut buffers.receive, shares[1])?;
        let (count, datatype) =
            if buffers.send.is_some() { (sent, send_type) } else { (received, receive_type) };
        ELEMENTS_IN_ONE.store(if shares[0].is_lumped { call.count } else { 1 }, Relaxed);
        let mpi = self.mpi.table.transfers;
        // SAFETY: the handles are live, and each buffer that the call may touch holds all its shares, of the
        // elements that the datatypes describe. MPI has finished with them when it returns.
        let code = unsafe {
            match call.collective {
                AllReduce => (mpi.MPI_Allreduce)(from, to, count, datatype, operator, comm),
                Reduce => (mpi.MPI_Reduce)(from, to, count, datatype, operator, root, comm),
                ReduceScatter => (mpi.MPI_Reduce_scatter_block)(from, to, count, datatype, operator, comm),
                Broadcast => (mpi.MPI_Bcast)(to, received, receive_type, root, comm),
                AllGather => (mpi.MPI_Allgather)(from, sent, send_type, to, received, receive_type, comm),
                Gather => (mpi.MPI_Gather)(from, sent, send_type, to, received, receive_type, root, comm),
                Scatter => (mpi.MPI_Scatter)(from, sent, send_type, to, received, receive_type, root, comm),
                AllToAll => (mpi.MPI_Alltoall)(from, sent, send_type, to, received, receive_type, comm),
                _ => (self.mpi.table.basics.MPI_Barrier)(comm),
            }
        };
        self.mpi.check("the call", code).map(|()| buffers.are_right())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.mpi.finalize()
    }
}

impl<H: Handle> MpiCaller<H> {
    /// The ranks that take no part get a communicator of their own.
    fn communicator(&mut self, call: &Call) -> Result<(H, usize)> {
        let Mpi { world, rank, size, .. } = self.mpi;
        if call.ranks == size && !call.reordered {
            return Ok((world, rank));
        }
        if let Some(&made) = self.communicators.get(&(call.ranks, call.reordered)) {
            return Ok(made);
        }
        let colour = c_int::from(rank >= call.ranks);
        let key = if call.reordered && rank % 2 == 0 { size + rank } else { rank } as c_int;
        let (basics, mut comm, mut own) = (self.mpi.table.basics, H::default(), 0);
        // SAFETY: MPI is initialised, and the second call gets the handle that the first one made.
        unsafe {
            self.mpi.check("MPI_Comm_split", (basics.MPI_Comm_split)(world, colour, key, &mut comm))?;
            self.mpi.check("MPI_Comm_rank", (basics.MPI_Comm_rank)(comm, &mut own))?;
        }
        Ok(*self.communicators.entry((call.ranks, call.reordered)).or_insert((comm, own as usize)))
    }

    fn datatype(&self, Share { element, is_lumped }: Share, count: c_int) -> Result<H> {
        let basic = self.mpi.table.constant(match element {
            Element::Byte => "MPI_INT8_T",
            Element::Integer | Element::Spaced => "MPI_INT32_T",
            Element::Double => "MPI_DOUBLE",
            Element::DoubleAndIndex => "MPI_DOUBLE_INT",
            Element::IntegerAndIndex => "MPI_2INT",
            Element::Holed => "MPI_UINT16_T",
        })?;
        let (types, check) = (self.types, |code| self.mpi.check("making a datatype", code));
        let (mut data, mut padded) = (basic, H::default());
        let (elements, stride) = (if is_lumped { count } else { 1 }, element.extent() as c_int / 4);
        // SAFETY: MPI is initialised, each call gets the handle that the one before it made, and there are as
        // many displacements as blocks.
        unsafe {
            match element {
                Element::Holed => {
                    check((types.MPI_Type_create_indexed_block)(2, 1, [1, 3].as_ptr(), basic, &mut data))?
                }
                _ if is_lumped => check((types.MPI_Type_vector)(count, 1, stride, basic, &mut data))?,
                Element::Spaced => {}
                _ => return Ok(basic),
            }
            let extent = elements as isize * element.extent() as isize;
            check((types.MPI_Type_create_resized)(data, 0, extent, &mut padded))?;
            check((types.MPI_Type_commit)(&mut padded))?;
        }
        Ok(padded)
    }

    fn operator(&mut self, data: Data) -> Result<H> {
        let function: UserFunction = match data {
            Data::OwnOperator | Data::OneElement => combine::<{ Data::OwnOperator as usize }>,
            Data::NonCommutative => combine::<{ Data::NonCommutative as usize }>,
            Data::Spaced => combine::<{ Data::Spaced as usize }>,
            Data::Holed => combine::<{ Data::Holed as usize }>,
            Data::Bytes => return self.mpi.table.constant("MPI_MAX"),
            Data::MaxLoc => return self.mpi.table.constant("MPI_MAXLOC"),
            Data::MinLoc => return self.mpi.table.constant("MPI_MINLOC"),
            _ => return self.mpi.table.constant("MPI_SUM"),
        };
        if let Some(&operator) = self.operators.get(&data) {
            return Ok(operator);
        }
        let (commutes, mut operator) = (c_int::from(data != Data::NonCommutative), H::default());
        // SAFETY: MPI is initialised, and the function has the signature of an `MPI_User_function`.
        let code = unsafe { (self.mpi.table.basics.MPI_Op_create)(function, commutes, &mut operator) };
        self.mpi.check("MPI_Op_create", code)?;
        Ok(*self.operators.entry(data).or_insert(operator))
    }
}

/// MPI passes a user function no context, so each kind of data needs a function of its own.
unsafe extern "C" fn combine<const DATA: usize>(
    left: Address,
    right: Address,
    count: *mut c_int,
    _: Address,
) {
    let each = ELEMENTS_IN_ONE.load(Relaxed) as usize;
    // SAFETY: MPI passes `count` elements of the call's datatype at each address, and waits for the return.
    unsafe { Data::ALL[DATA].combine_at(left.cast(), right.cast(), right.cast(), *count as usize * each) }
}
