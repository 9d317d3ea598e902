//! Finds out how a library reduces, by trying `MPI_Reduce_local` on one element.

use half::{bf16, f16};

use super::{Handle, Mpi};
use crate::model::{DType, ReduceOp, Result};

/// A half type that the library declares beyond the standard, and that it reduces correctly.
#[derive(Clone, Copy)]
pub struct ExtensionType<H> {
    pub name: &'static str,
    pub(super) handle: H,
}

impl<H: Handle> Mpi<H> {
    /// Whether the library takes an unsigned type's largest value for -1, as MPICH 4.0 does.
    pub fn compares_as_signed(&self, dtype: DType) -> Result<bool> {
        let larger = self.reduce_one(self.table.datatype(dtype)?, ReduceOp::Max, [0xff; 8], [0; 8])?;
        Ok(larger == [0; 8])
    }

    /// The library's own type for a half-precision reduction. The result of a trial is checked,
    /// because MPICH 5.0 reports success for bfloat16's prod, min and max without performing them.
    pub fn extension_type(&self, dtype: DType, op: ReduceOp) -> Option<ExtensionType<H>> {
        let (name, handle) = self.declared_half_type(dtype)?;
        let handle = H::try_from(handle).ok()?;
        let element = |value: f32| {
            let is_brain = dtype == DType::BFloat16;
            let bits =
                if is_brain { bf16::from_f32(value).to_bits() } else { f16::from_f32(value).to_bits() };
            bytemuck::cast([bits, 0, 0, 0])
        };
        let expected = element(match op {
            ReduceOp::Sum | ReduceOp::Avg => -1.0,
            ReduceOp::Prod => -6.0,
            ReduceOp::Min => -3.0,
            ReduceOp::Max => 2.0,
        });
        let came_out_right =
            |left, right| self.reduce_one(handle, op, element(left), element(right)) == Ok(expected);
        (came_out_right(-3.0, 2.0) && came_out_right(2.0, -3.0)).then_some(ExtensionType { name, handle })
    }

    /// Only libraries that survive a trial are listed. MPICH 4.0 declares float16, and aborts on it.
    fn declared_half_type(&self, dtype: DType) -> Option<(&'static str, isize)> {
        let has_mpich_handles = size_of::<H>() == size_of::<i32>();
        let is_intel = has_mpich_handles && self.name.starts_with("Intel(R) MPI Library 202");
        let is_mpich = has_mpich_handles && super::describe::mpich_major(&self.name) >= Some(5);
        match dtype {
            DType::Float16 if is_intel || is_mpich => Some(("MPIX_C_FLOAT16", 0x4c00_0246)),
            DType::Float16 => Some(("MPIX_C_FLOAT16", self.table.symbol("ompi_mpi_short_float")? as isize)),
            DType::BFloat16 if is_intel => Some(("MPIX_C_BF16", 0x4c00_0247)),
            DType::BFloat16 if is_mpich => Some(("MPIX_BFLOAT16", 0x4c00_024c)),
            _ => None,
        }
    }

    fn reduce_one(&self, datatype: H, op: ReduceOp, source: [u8; 8], target: [u8; 8]) -> Result<[u8; 8]> {
        let operator = self.table.builtin_operator(op)?;
        let [mut source, mut target] = [source, target].map(u64::from_ne_bytes);
        let (from, to) = ((&raw mut source).cast(), (&raw mut target).cast());
        // SAFETY: MPI is initialised, and each buffer has room for one element of any of these types.
        let code = unsafe { (self.table.basics.MPI_Reduce_local)(from, to, 1, datatype, operator) };
        self.check("MPI_Reduce_local", code).map(|()| target.to_ne_bytes())
    }
}
