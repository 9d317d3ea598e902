//! cuBLAS's functions.

use std::ffi::c_char;

use super::driver::export;
use super::gpu::Work;
use super::memory::Memory;
use super::number::{self, Float};
use super::{Outcome, on_gpu, require};

#[derive(Clone)]
pub struct Gemm {
    format: Float,
    sides: [usize; 3],
    addresses: [usize; 3],
}

impl Gemm {
    pub fn run(&self, memory: &mut Memory) -> Outcome {
        let ([m, n, k], [left, right, product], size) = (self.sides, self.addresses, self.format.size());
        let mut load = |address, elements| -> Outcome<Vec<f64>> {
            Ok(memory.at(address, elements * size)?.chunks(size).map(|each| self.format.load(each)).collect())
        };
        let (left, right) = (load(left, m * k)?, load(right, k * n)?);
        for (index, element) in memory.at(product, m * n * size)?.chunks_mut(size).enumerate() {
            let (row, column) = (index % m, index / m);
            self.format.store((0..k).map(|i| left[i * m + row] * right[column * k + i]).sum(), element);
        }
        Ok(())
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn cublasGetStatusString(_status: i32) -> *const c_char {
    c"the double's error".as_ptr()
}

export! {
    fn cublasCreate_v2(handle: &mut usize) {
        on_gpu(|gpu| {
            *handle = gpu.blas.add(0);
            Ok(())
        })
    }
    fn cublasDestroy_v2(handle: usize) { on_gpu(|gpu| gpu.blas.take(handle).map(drop)) }
    fn cublasSetStream_v2(handle: usize, stream: usize) {
        on_gpu(|gpu| gpu.blas.get(handle).map(|chosen| *chosen = stream))
    }
    fn cublasGemmEx(
        handle: usize, transpose_left: i32, transpose_right: i32, m: i32, n: i32, k: i32,
        alpha: &f32, left: usize, left_type: i32, left_stride: i32, right: usize, right_type: i32,
        right_stride: i32, beta: &f32, product: usize, product_type: i32, product_stride: i32,
        compute_type: i32, _algorithm: i32
    ) {
        on_gpu(|gpu| {
            require((transpose_left, transpose_right, *alpha, *beta) == (0, 0, 1.0, 0.0), "not a plain product")?;
            require([left_stride, right_stride, product_stride] == [m, k, m], "the matrices are not packed")?;
            let format = match (left_type, right_type, product_type, compute_type) {
                (0, 0, 0, 68 | 77) => number::FLOAT32,
                (2, 2, 2, 68) => number::FLOAT16,
                (14, 14, 14, 68) => number::BFLOAT16,
                types => return Err(format!("cuBLAS has no product of {types:?}")),
            };
            let gemm = Gemm { format, sides: [m, n, k].map(|side| side as usize), addresses: [left, right, product] };
            let stream = *gpu.blas.get(handle)?;
            gpu.enqueue(stream, Work::Gemm(gemm))
        })
    }
}
