//! The float32 matrix product on one CPU core.

use crate::model::Matmul;

/// `product = left × right`, all column-major.
pub fn multiply(shape: &Matmul, left: &[f32], right: &[f32], product: &mut [f32]) {
    let Matmul { m, n, k, .. } = *shape;
    assert!(left.len() == m * k && right.len() == k * n && product.len() == m * n);
    let (product, left, right) = (product.as_mut_ptr(), left.as_ptr(), right.as_ptr());
    let (m_stride, k_stride) = (m as isize, k as isize);
    // SAFETY: the assertion shows that the strides stay within each slice, and `product` is
    // borrowed exclusively.
    unsafe {
        gemm_f32::gemm::f32::get_gemm_fn()(
            m,
            n,
            k,
            product,
            m_stride,
            1,
            false,
            left,
            m_stride,
            1,
            right,
            k_stride,
            1,
            0.0,
            1.0,
            false,
            false,
            false,
            gemm_common::Parallelism::None,
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::MatmulType;

    #[test]
    fn multiplies_rectangular_matrices() {
        let shape = Matmul { m: 2, n: 1, k: 3, dtype: MatmulType::Float32 };
        let mut product = [f32::NAN; 2];
        multiply(&shape, &[1.0, 4.0, 2.0, 5.0, 3.0, 6.0], &[1.0, 10.0, 100.0], &mut product);
        assert_eq!(product, [321.0, 654.0]);
    }
}
