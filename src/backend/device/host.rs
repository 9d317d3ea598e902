//! The host as a device.

use super::{Device, Memory, Multiplier};
use crate::model::{DeviceKind, Error, Matmul, MatmulType, Pages, Progress, Result};
use crate::sys::buffer::HostBuffer;
use crate::sys::gemm;

/// A few seconds of one core. A larger product is done in panels of columns, to show progress.
const FLOPS_PER_PANEL: f64 = (1u64 << 37) as f64;

pub struct Host {
    pub pages: Pages,
    /// The bytes between the start of a page and each buffer.
    pub offset: usize,
}

impl Device for Host {
    fn kind(&self) -> DeviceKind {
        DeviceKind::Cpu
    }

    fn allocate(&self, bytes: usize) -> Result<Box<dyn Memory>> {
        Ok(Box::new(HostBuffer::with_pages(self.offset + bytes, self.pages)?.without_first(self.offset)))
    }

    fn multiplier(&self, matmul: &Matmul) -> Result<Box<dyn Multiplier>> {
        if matmul.dtype != MatmulType::Float32 {
            return Err(Error::usage(format!("{} matmuls need a GPU; use float32", matmul.dtype)));
        }
        let mut random = fastrand::Rng::with_seed(0);
        let mut matrix = |elements: usize| {
            let mut buffer = HostBuffer::with_pages(elements * size_of::<f32>(), self.pages)?;
            bytemuck::cast_slice_mut(&mut buffer).fill_with(|| random.f32() + 0.5);
            Ok(buffer)
        };
        Ok(Box::new(HostMultiplier {
            shape: *matmul,
            panel_columns: panel_columns(matmul),
            left: matrix(matmul.m * matmul.k)?,
            right: matrix(matmul.k * matmul.n)?,
            product: matrix(matmul.m * matmul.n)?,
        }))
    }
}

fn panel_columns(shape: &Matmul) -> usize {
    shape.n.div_ceil((shape.flops() / FLOPS_PER_PANEL).ceil() as usize)
}

struct HostMultiplier {
    shape: Matmul,
    panel_columns: usize,
    left: HostBuffer,
    right: HostBuffer,
    product: HostBuffer,
}

impl Multiplier for HostMultiplier {
    fn multiply(&mut self, count: usize, progress: &Progress) -> Result<()> {
        let (Matmul { m, k, .. }, columns) = (self.shape, self.panel_columns);
        let (left, right): (&[f32], &[f32]) =
            (bytemuck::cast_slice(&self.left), bytemuck::cast_slice(&self.right));
        for _ in 0..count {
            let product: &mut [f32] = bytemuck::cast_slice_mut(&mut self.product);
            for (right, product) in right.chunks(k * columns).zip(product.chunks_mut(m * columns)) {
                let panel = Matmul { n: right.len() / k, ..self.shape };
                gemm::multiply(&panel, left, right, std::hint::black_box(product));
                progress.tick();
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_large_products_are_split() {
        let square = |side| Matmul { m: side, n: side, k: side, dtype: MatmulType::Float32 };
        assert_eq!([1, 4096, 16384].map(|side| panel_columns(&square(side))), [1, 4096, 256]);
    }

    #[test]
    fn panels_make_the_whole_product_and_each_ticks() {
        let matrix = |values: &[f32]| {
            let mut buffer = HostBuffer::new(size_of_val(values)).unwrap();
            buffer.copy_from_slice(bytemuck::cast_slice(values));
            buffer
        };
        let mut multiplier = HostMultiplier {
            shape: Matmul { m: 2, n: 3, k: 1, dtype: MatmulType::Float32 },
            panel_columns: 2,
            left: matrix(&[1.0, 2.0]),
            right: matrix(&[1.0, 10.0, 100.0]),
            product: matrix(&[0.0; 6]),
        };
        let progress = Progress::default();
        multiplier.multiply(1, &progress).unwrap();
        assert_eq!(
            bytemuck::cast_slice::<u8, f32>(&multiplier.product),
            [1.0, 2.0, 10.0, 20.0, 100.0, 200.0]
        );
        assert_eq!(progress.snapshot().ticks, 2);
    }
}
