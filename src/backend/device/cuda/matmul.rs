//! Matmuls on the GPU: their operands, and the cuBLAS handles that multiply them.

use half::{bf16, f16};

use crate::model::{Error, KernelId, Matmul, MatmulType, Result};
use crate::sys::cuda::cublas::Blas;
use crate::sys::cuda::{Buffer, Gpu, Stream};

/// The operands repeat this many random values: a prime, so that their columns differ. Constant
/// operands would draw less power, and so run at a higher clock than real ones.
const PERIOD: usize = 65_521;
const AMPERE: u32 = 8;

/// Must be dropped before the streams that it was prepared with.
#[derive(Default)]
pub struct Matmuls {
    /// There is one for each stream. They are made with the first matmul, as collectives need no cuBLAS.
    handles: Vec<Blas>,
    prepared: Vec<Matrices>,
}

impl Matmuls {
    /// Makes the operands, and checks one product on each stream. Every call takes the same streams.
    pub fn prepare(&mut self, gpu: Gpu, shape: &Matmul, streams: &[&Stream]) -> Result<KernelId> {
        if self.handles.is_empty() {
            self.handles = streams.iter().map(|stream| Blas::new(gpu, stream)).collect::<Result<_>>()?;
        }
        let matrices = Matrices::new(gpu, shape, streams[0])?;
        self.handles.iter().zip(streams).try_for_each(|(blas, stream)| matrices.check(blas, stream))?;
        self.prepared.push(matrices);
        Ok(self.prepared.len() - 1)
    }

    /// Enqueues one product on the stream with this index, and returns its floating-point operations.
    pub fn enqueue(&self, matmul: KernelId, stream: usize) -> Result<f64> {
        let Matrices { shape, buffers, .. } = &self.prepared[matmul];
        self.handles[stream].multiply(shape, buffers).map(|()| shape.flops())
    }

    /// Frees the operands and keeps the handles.
    pub fn clear(&mut self) {
        self.prepared.clear();
    }
}

struct Matrices {
    shape: Matmul,
    /// Left, right and product.
    buffers: [Buffer; 3],
    /// What the product's last element must be.
    corner: f64,
}

impl Matrices {
    fn new(gpu: Gpu, shape: &Matmul, stream: &Stream) -> Result<Self> {
        let Matmul { m, n, k, dtype } = *shape;
        // cuBLAS would fall back to float32 arithmetic in silence.
        if matches!(dtype, MatmulType::Tf32 | MatmulType::BFloat16) && gpu.compute_major()? < AMPERE {
            return Err(Error::failure(format!("{dtype} matmuls need compute capability 8.0; use float16")));
        }
        let mut random = fastrand::Rng::with_seed(0);
        let tile: Vec<u8> = (0..PERIOD).flat_map(|_| encode(dtype, random.f32() * 2.0 - 1.0)).collect();
        let element = tile.len() / PERIOD;
        let matrix = |elements: usize| {
            let buffer = Buffer::zeroed(gpu, elements * element, stream)?;
            buffer.fill(0..buffer.size(), &tile, stream).map(|()| buffer)
        };
        let buffers = [matrix(m * k)?, matrix(k * n)?, matrix(m * n)?];
        let value = |index: usize| decode(dtype, &tile[index % PERIOD * element..][..element]);
        let corner = (0..k).map(|i| value(i * m + m - 1) * value((n - 1) * k + i)).sum();
        Ok(Self { shape: *shape, buffers, corner })
    }

    /// Runs one product on the handle's stream, which loads its kernel, and checks an element.
    fn check(&self, blas: &Blas, stream: &Stream) -> Result<()> {
        let (Matmul { k, dtype, .. }, [.., product]) = (self.shape, &self.buffers);
        let mut corner = encode(dtype, f32::NAN);
        let offset = product.size() - corner.len();
        product.write(offset, &corner, stream)?;
        blas.multiply(&self.shape, &self.buffers)?;
        product.read(offset, &mut corner, stream)?;
        let (found, expected) = (decode(dtype, &corner), self.corner);
        if (found - expected).abs() <= 0.01 * (expected.abs() + (k as f64).sqrt()) {
            return Ok(());
        }
        Err(Error::wrong_data(format!("a {dtype} matmul on the GPU gave {found} in place of {expected}")))
    }
}

fn encode(dtype: MatmulType, value: f32) -> Vec<u8> {
    match dtype {
        MatmulType::Float32 | MatmulType::Tf32 => value.to_ne_bytes().to_vec(),
        MatmulType::Float16 => f16::from_f32(value).to_ne_bytes().to_vec(),
        MatmulType::BFloat16 => bf16::from_f32(value).to_ne_bytes().to_vec(),
    }
}

fn decode(dtype: MatmulType, bytes: &[u8]) -> f64 {
    match dtype {
        MatmulType::Float32 | MatmulType::Tf32 => bytemuck::pod_read_unaligned::<f32>(bytes).into(),
        MatmulType::Float16 => bytemuck::pod_read_unaligned::<f16>(bytes).into(),
        MatmulType::BFloat16 => bytemuck::pod_read_unaligned::<bf16>(bytes).into(),
    }
}
