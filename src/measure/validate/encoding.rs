//! Whole numbers to and from the bytes of each element type.

use crate::model::DType;

/// Every whole number from minus this to this is exact in the type, or wraps without loss.
pub fn exact_limit(dtype: DType) -> i64 {
    match (dtype.float_bits(), dtype.size()) {
        (Some((_, mantissa)), _) => 2 << mantissa,
        (None, 8) => 1 << 62,
        (None, size) => (1 << (8 * size - 1)) - 1,
    }
}

/// Fills `bytes` with `value(0)`, `value(1)` and so on, which must be within the exact limit.
#[inline(always)]
pub fn encode(dtype: DType, bytes: &mut [u8], value: impl Fn(usize) -> i64) {
    #[inline(always)]
    fn fill<const SIZE: usize>(bytes: &mut [u8], element: impl Fn(usize) -> [u8; SIZE]) {
        bytes.as_chunks_mut().0.iter_mut().enumerate().for_each(|(index, slot)| *slot = element(index));
    }
    match (dtype.float_bits(), dtype.size()) {
        (Some(format), 1) => fill(bytes, |index| [narrow_float(format, value(index) as f32) as u8]),
        (Some(format), 2) => fill(bytes, |index| narrow_float(format, value(index) as f32).to_ne_bytes()),
        (Some(_), 4) => fill(bytes, |index| (value(index) as f32).to_ne_bytes()),
        (Some(_), _) => fill(bytes, |index| (value(index) as f64).to_ne_bytes()),
        (None, 1) => fill(bytes, |index| [value(index) as u8]),
        (None, 4) => fill(bytes, |index| (value(index) as u32).to_ne_bytes()),
        (None, _) => fill(bytes, |index| value(index).to_ne_bytes()),
    }
}

/// Multiplies each floating-point element by `factor` of its index. The products must be exact and normal.
pub fn scale(dtype: DType, bytes: &mut [u8], factor: impl Fn(usize) -> f64) {
    let Some(format) = dtype.float_bits() else { return };
    for (index, element) in bytes.chunks_exact_mut(dtype.size()).enumerate() {
        let value = decode_float(dtype, element) * factor(index);
        match element.len() {
            1 => element[0] = narrow_float(format, value as f32) as u8,
            2 => element.copy_from_slice(&narrow_float(format, value as f32).to_ne_bytes()),
            4 => element.copy_from_slice(&(value as f32).to_ne_bytes()),
            _ => element.copy_from_slice(&value.to_ne_bytes()),
        }
    }
}

fn narrow_float((exponent_bits, mantissa_bits): (u32, u32), value: f32) -> u16 {
    if value == 0.0 {
        return 0;
    }
    let rebias = (127 - bias(exponent_bits)) << mantissa_bits;
    let magnitude = (value.abs().to_bits() >> (23 - mantissa_bits)) - rebias;
    (u32::from(value < 0.0) << (exponent_bits + mantissa_bits) | magnitude) as u16
}

pub fn bias(exponent_bits: u32) -> u32 {
    (1 << (exponent_bits - 1)) - 1
}

/// The value of one floating-point element.
pub fn decode_float(dtype: DType, element: &[u8]) -> f64 {
    use bytemuck::pod_read_unaligned as read;
    match dtype {
        DType::Float16 => read::<half::f16>(element).to_f64(),
        DType::BFloat16 => read::<half::bf16>(element).to_f64(),
        DType::Float32 => f64::from(read::<f32>(element)),
        // E5M2 is the top half of a float16.
        DType::Float8E5M2 => half::f16::from_bits(u16::from(element[0]) << 8).to_f64(),
        DType::Float8E4M3 if element[0] & 0x7f == 0x7f => f64::NAN,
        // E4M3 moved into a float16 is off by the difference of their biases.
        DType::Float8E4M3 => {
            let bits = u16::from(element[0] & 0x80) << 8 | u16::from(element[0] & 0x7f) << 7;
            half::f16::from_bits(bits).to_f64() * 256.0
        }
        _ => read(element),
    }
}

/// One element, for a message.
pub fn show(dtype: DType, element: &[u8]) -> String {
    use bytemuck::pod_read_unaligned as read;
    match dtype {
        DType::Int8 => read::<i8>(element).to_string(),
        DType::UInt8 => read::<u8>(element).to_string(),
        DType::Int32 => read::<i32>(element).to_string(),
        DType::UInt32 => read::<u32>(element).to_string(),
        DType::Int64 => read::<i64>(element).to_string(),
        DType::UInt64 => read::<u64>(element).to_string(),
        _ => format!("{:?}", decode_float(dtype, element)),
    }
}
