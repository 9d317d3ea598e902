//! The computation that runs between or beside collectives.

use serde::{Deserialize, Serialize};

use super::named_enum;

/// A piece of local computation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    Matmul(Matmul),
}

impl Kernel {
    /// The memory that it works on.
    pub fn bytes(&self) -> usize {
        let Self::Matmul(matmul) = self;
        matmul.bytes()
    }
}

named_enum! {
    /// The number format of the matmuls.
    MatmulType as "matmul type" {
        Float32 = "float32",
        Tf32 = "tf32",
        Float16 = "float16",
        BFloat16 = "bfloat16",
    }
}

/// The product of an `m` × `k` and a `k` × `n` matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Matmul {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub dtype: MatmulType,
}

impl Matmul {
    pub fn square(side: usize, dtype: MatmulType) -> Self {
        Self { m: side, n: side, k: side, dtype }
    }

    /// M, K and N, unless they are equal.
    pub fn shape(&self) -> Option<[usize; 3]> {
        Some([self.m, self.k, self.n]).filter(|_| self.m != self.k || self.k != self.n)
    }

    pub fn flops(&self) -> f64 {
        2.0 * self.m as f64 * self.n as f64 * self.k as f64
    }

    /// The memory of the three matrices.
    pub fn bytes(&self) -> usize {
        let element = match self.dtype {
            MatmulType::Float32 | MatmulType::Tf32 => 4,
            MatmulType::Float16 | MatmulType::BFloat16 => 2,
        };
        (self.m * self.k + self.k * self.n + self.m * self.n) * element
    }
}

const LONGEST_MATRIX_SIDE: usize = 1 << 26;
const MOST_MATMULS_IN_A_ROW: usize = 1_000_000;

/// Checks `count` products of an `m` × `k` and a `k` × `n` matrix.
pub fn checked_matmul([m, k, n]: [usize; 3], dtype: MatmulType, count: usize) -> Result<Matmul, String> {
    if [m, k, n].iter().any(|side| !(1..=LONGEST_MATRIX_SIDE).contains(side)) {
        Err(format!("the sides of a matmul must be from 1 to {LONGEST_MATRIX_SIDE}"))
    } else if !(1..=MOST_MATMULS_IN_A_ROW).contains(&count) {
        Err(format!("the count of a matmul must be from 1 to {MOST_MATMULS_IN_A_ROW}"))
    } else {
        Ok(Matmul { m, n, k, dtype })
    }
}
