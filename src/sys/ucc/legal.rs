//! Makes the calls of [`crate::sys::legal`] in UCC, on host memory.

use std::ptr::null_mut;

use super::Ucc;
use super::ffi::{self, BufferInfo, CollArgs, GenericOps, Pointer, ReduceParams, Status};
use crate::model::Collective::*;
use crate::model::{Error, Grouping, Result};
use crate::sys::legal::{Buffer, Buffers, Call, Caller, Data, Ignored, Share};

/// Whether UCC has such a call. It has no pairs and no gaps, and promises no order of an operator's operands.
pub fn has_call(call: &Call) -> bool {
    matches!(call.data, Data::Bytes | Data::Integers | Data::Doubles | Data::OwnOperator | Data::BlockAtRoot)
        && matches!(call.ignored, Ignored::Usual | Ignored::Zeros)
        && !call.reordered
        && call.collective != Scatter
        && !(call.collective == AllToAll && call.in_place)
}

impl Caller for Ucc {
    fn make(&mut self, call: &Call) -> Result<bool> {
        assert!(has_call(call));
        let grouping = Grouping::of(vec![Vec::from_iter(0..call.ranks)], self.place.world_size);
        let (team, rank) = (self.team(grouping.map_err(Error::failure)?, call.ranks)?, self.place.rank);
        if rank >= call.ranks {
            return Ok(true);
        }
        let (coll_type, [sent, received]) = match call.collective {
            AllReduce => (ffi::COLL_TYPE_ALLREDUCE, [1, 1]),
            Reduce => (ffi::COLL_TYPE_REDUCE, [1, 1]),
            ReduceScatter if call.in_place => (ffi::COLL_TYPE_REDUCE_SCATTER, [call.ranks; 2]),
            ReduceScatter => (ffi::COLL_TYPE_REDUCE_SCATTER, [call.ranks, 1]),
            Broadcast => (ffi::COLL_TYPE_BCAST, [1, 1]),
            AllGather => (ffi::COLL_TYPE_ALLGATHER, [1, call.ranks]),
            Gather => (ffi::COLL_TYPE_GATHER, [1, call.ranks]),
            AllToAll => (ffi::COLL_TYPE_ALLTOALL, [call.ranks; 2]),
            _ => (ffi::COLL_TYPE_BARRIER, [0, 0]),
        };
        let datatype = match call.data {
            Data::Bytes => ffi::DT_INT8,
            Data::Doubles => ffi::DT_FLOAT64,
            Data::OwnOperator => self.own_datatype()?,
            _ => ffi::DT_INT32,
        };
        let side = |buffer: &mut Option<Buffer>, share: Share, shares: usize| {
            // A lumped share is described as its bytes.
            let (datatype, each) =
                if share.is_lumped { (ffi::DT_INT8, share.element.bytes()) } else { (datatype, 1) };
            let (count, mut side) = (u64::from(call.count) * (each * shares) as u64, ffi::Buffer::default());
            if buffer.is_some() || call.ignored == Ignored::Usual {
                let buffer = buffer.as_mut().map_or(null_mut(), Buffer::address);
                side.info = BufferInfo { buffer, count, datatype, mem_type: ffi::MEMORY_TYPE_HOST };
            }
            side
        };
        let (mut buffers, shares) = (Buffers::new(call, rank, rank), call.shares(rank));
        let (src, dst) =
            (side(&mut buffers.send, shares[0], sent), side(&mut buffers.receive, shares[1], received));
        let [src, dst] =
            if call.collective == Broadcast { [dst, ffi::Buffer::default()] } else { [src, dst] };
        let args = CollArgs {
            mask: ffi::COLL_ARGS_FIELD_FLAGS,
            coll_type,
            src,
            dst,
            op: if call.data == Data::Bytes { ffi::OP_MAX } else { ffi::OP_SUM },
            flags: if call.is_in_place_on(rank) { ffi::COLL_ARGS_FLAG_IN_PLACE } else { 0 },
            root: call.root as u64,
            ..CollArgs::default()
        };
        let request = self.request(args, team)?;
        // After an error UCC may still be writing to the buffers, so they are never freed.
        let buffers = std::mem::ManuallyDrop::new(buffers);
        self.complete("the call", &[request])?;
        self.free(request)?;
        Ok(std::mem::ManuallyDrop::into_inner(buffers).are_right())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.finalize()
    }
}

impl Ucc {
    /// An integer that a function of ours reduces. It is a few bytes, which are never freed.
    fn own_datatype(&self) -> Result<u64> {
        let operations = GenericOps {
            mask: ffi::GENERIC_DT_OPS_FIELD_FLAGS,
            flags: ffi::GENERIC_DT_OPS_FLAG_CONTIG | ffi::GENERIC_DT_OPS_FLAG_REDUCE,
            contig_size: Data::OwnOperator.element().bytes(),
            reduce: ffi::Reduce { cb: Some(reduce), cb_ctx: null_mut() },
            ..GenericOps::default()
        };
        let mut datatype = 0;
        // SAFETY: UCC copies the operations, and a contiguous type needs none for packing.
        let status = unsafe {
            (self.installation.generic_types()?.ucc_dt_create_generic)(&operations, null_mut(), &mut datatype)
        };
        self.installation.check("ucc_dt_create_generic", status).map(|()| datatype)
    }
}

unsafe extern "C" fn reduce(parameters: *const ReduceParams) -> Status {
    // SAFETY: UCC passes valid parameters, and each address that they lead to has `count` elements.
    unsafe {
        let ReduceParams { src1, src2, dst, n_vectors, count, stride, .. } = *parameters;
        // The header describes the second form. UCC 1.8 also passes a list of all the inputs.
        let inputs = match src2.is_null() {
            true => std::slice::from_raw_parts(src1.cast::<Pointer>(), n_vectors).to_vec(),
            false => [src1]
                .into_iter()
                .chain((0..n_vectors).map(|vector| src2.byte_add(vector * stride)))
                .collect(),
        };
        // Any of the inputs may be the destination.
        let mut total = std::slice::from_raw_parts(inputs[0].cast::<u8>(), count * size_of::<u32>()).to_vec();
        for input in &inputs[1..] {
            let so_far = total.as_mut_ptr();
            Data::OwnOperator.combine_at(so_far, input.cast(), so_far, count);
        }
        dst.cast::<u8>().copy_from(total.as_ptr(), total.len());
    }
    ffi::OK
}
