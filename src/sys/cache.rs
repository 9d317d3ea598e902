//! Copies that bypass the cache.

const UNKNOWN_CACHE_BYTES: usize = 64 << 20;
const LINE: usize = 64;
/// A stage this short lets the reads that fill it overlap the stores that empty it.
const STAGE_BYTES: usize = 256;

pub fn last_level_cache_bytes() -> usize {
    let size = |index| {
        let text =
            std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/size")).ok()?;
        crate::model::parse_bytes(&text).ok()
    };
    (0..8).filter_map(size).max().map_or(UNKNOWN_CACHE_BYTES, |bytes| bytes as usize)
}

/// Copies with streaming stores where the CPU has them. They save reading the target first, which
/// is a third of the traffic of a copy too large for the cache.
pub fn copy_past_cache(target: &mut [u8], source: &[u8]) {
    // SAFETY: the fence follows at once.
    unsafe { stream(target, source) };
    fence();
}

/// Fills `target` with streaming stores, from pieces that `make` writes into a small stage. It gets each
/// piece's offset, which is a multiple of 8 if the target's address is.
#[inline]
pub fn make_past_cache(target: &mut [u8], mut make: impl FnMut(usize, &mut [u8])) {
    #[repr(align(64))]
    struct Stage([u8; STAGE_BYTES]);

    let mut stage = Stage([0; STAGE_BYTES]);
    // Pieces end on cache lines, since a line that is streamed in two parts is very slow.
    let (head, rest) = target.split_at_mut(target.as_ptr().align_offset(LINE).min(target.len()));
    make(0, head);
    for (offset, piece) in (head.len()..).step_by(STAGE_BYTES).zip(rest.chunks_mut(STAGE_BYTES)) {
        let stage = &mut stage.0[..piece.len()];
        make(offset, stage);
        // SAFETY: nothing else touches the piece until the fence below.
        unsafe { stream(piece, stage) };
    }
    fence();
}

/// # Safety
/// This thread must call [`fence`] before anything else reads or writes `target`.
#[inline]
unsafe fn stream(target: &mut [u8], source: &[u8]) {
    assert_eq!(target.len(), source.len());
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx") {
        // SAFETY: the CPU has AVX, and the lengths are equal.
        return unsafe { copy_with_avx(target, source) };
    }
    target.copy_from_slice(source);
}

#[inline]
fn fence() {
    // SAFETY: every x86-64 CPU has the instruction. Only older compilers ask for the block.
    #[cfg(target_arch = "x86_64")]
    #[allow(unused_unsafe)]
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

/// # Safety
/// The slices must be equally long.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn copy_with_avx(target: &mut [u8], source: &[u8]) {
    use std::arch::x86_64::{__m256i, _mm256_loadu_si256, _mm256_stream_si256};

    let head = target.as_ptr().align_offset(LINE).min(target.len());
    let tail = head + (target.len() - head) / LINE * LINE;
    target[..head].copy_from_slice(&source[..head]);
    target[tail..].copy_from_slice(&source[tail..]);
    for offset in (head..tail).step_by(LINE) {
        // SAFETY: a whole line lies at `offset` in both slices, and is aligned in the target.
        unsafe {
            let from = source.as_ptr().add(offset).cast::<__m256i>();
            let to = target.as_mut_ptr().add(offset).cast::<__m256i>();
            _mm256_stream_si256(to, _mm256_loadu_si256(from));
            _mm256_stream_si256(to.add(1), _mm256_loadu_si256(from.add(1)));
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn copies_exactly_its_range_at_any_alignment() {
        let source: Vec<u8> = (0..2400).map(|index| (index % 251 + 1) as u8).collect();
        for start in 0..70 {
            for len in [0, 1, 63, 64, 129, 2300] {
                let (mut streamed, mut plain) = (vec![0; 2400], vec![0; 2400]);
                super::copy_past_cache(&mut streamed[start..][..len], &source[3..][..len]);
                plain[start..][..len].copy_from_slice(&source[3..][..len]);
                assert_eq!(streamed, plain);
                streamed.fill(0);
                super::make_past_cache(&mut streamed[start..][..len], |offset, piece| {
                    piece.copy_from_slice(&source[3 + offset..][..piece.len()]);
                });
                assert_eq!(streamed, plain);
            }
        }
    }
}
