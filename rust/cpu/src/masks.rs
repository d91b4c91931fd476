//! Bit masks, which is all that ReLU, `clamp` and dropout keep for their backward pass.
//!
//! All functions here require what their primitive's description says.

use crate::number::{inlined, with_copies, with_vectors, working};
use crate::simd::Vector;
use crate::strided::{Block, GRAIN, STAGE_BYTES, Stage, convert};
use crate::threads::parallel_for;
use rushlight_base::Buffer;
use rushlight_base::primitive::MaskSpec;

/// Eight bytes of a mask. A buffer of bytes need not be aligned for more.
type Word = [u8; 8];

/// Calls `kernel(y, x, words, count)` on runs that begin at a word of the mask, with 16-bit floats widened.
unsafe fn for_runs(
    x: &Buffer<'_>,
    y: &Buffer<'_>,
    mask: &Buffer<'_>,
    kernel: &(dyn Fn(*mut u8, *mut u8, *mut Word, usize) + Sync),
) {
    let dtype = working(x.dtype);
    let from = |buffer: &Buffer<'_>, first| Block::row_of(buffer).advanced(first);
    let words = |first: usize| mask.ptr::<Word>().wrapping_add(first / 64);
    parallel_for(x.numel(), GRAIN, |range| {
        if dtype == x.dtype {
            return kernel(from(y, range.start).address, from(x, range.start).address, words(range.start), range.len());
        }
        let (mut stage, capacity) = (Stage::new(), STAGE_BYTES / dtype.size());
        for first in range.clone().step_by(capacity) {
            let count = capacity.min(range.end - first);
            // SAFETY: the run lies in both buffers, and fits on the stage.
            unsafe {
                let staged = stage.load(from(x, first), dtype, 1, count);
                kernel(staged.address, staged.address, words(first), count);
                convert(from(y, first), staged, 1, count);
            }
        }
    });
}

/// Calls `visit(position, count)` for the vectors under one word of the mask, which covers `first..len` at most.
#[inline(always)]
fn for_word<V: Vector>(first: usize, len: usize, mut visit: impl FnMut(usize, usize)) {
    if first + 64 <= len {
        for vector in 0..64 / V::LANES {
            visit(vector * V::LANES, V::LANES);
        }
    } else {
        for bit in (0..len - first).step_by(V::LANES) {
            visit(bit, len - first - bit);
        }
    }
}

/// Stores what `function` makes of each vector, and the bits of the mask that it gives.
#[inline(always)]
unsafe fn mark<V: Vector>(
    y: *mut u8,
    x: *const u8,
    words: *mut Word,
    len: usize,
    function: impl Fn(V) -> (V, V::Mask),
) {
    let (y, x) = (y.cast::<V::Elem>(), x.cast::<V::Elem>());
    for first in (0..len).step_by(64) {
        let mut word = 0;
        // SAFETY: the counts keep every access within the run.
        unsafe {
            for_word::<V>(
                first,
                len,
                #[inline(always)]
                |bit, count| {
                    let (result, passes) = function(V::load_first(x.add(first + bit), count));
                    result.store_first(y.add(first + bit), count);
                    word |= u64::from(V::mask_to_bits(passes & V::first(count))) << bit;
                },
            );
            *words.add(first / 64) = word.to_le_bytes();
        }
    }
}

pub(crate) unsafe fn rectify(slope: f64, x: &Buffer<'_>, y: &Buffer<'_>, mask: &Buffer<'_>) {
    // SAFETY: the caller's promise.
    unsafe {
        for_runs(x, y, mask, &|y, from, words, len| {
            with_vectors!(working(x.dtype), V => {
                let (factor, leaks) = (V::of(slope), V::mask_from_bits(if slope == 0.0 { 0 } else { u32::MAX }));
                mark::<V>(y, from, words, len, inlined!(|value: V| {
                    let passes = value.gt(V::zero()) | (value.is_nan() & !leaks);
                    (V::select(passes, value, V::select(leaks, value * factor, V::zero())), passes)
                }))
            })
        })
    }
}

pub(crate) unsafe fn bound([low, high]: [f64; 2], x: &Buffer<'_>, y: &Buffer<'_>, mask: &Buffer<'_>) {
    // SAFETY: the caller's promise.
    unsafe {
        for_runs(x, y, mask, &|y, from, words, len| {
            with_vectors!(working(x.dtype), V => {
                let (low, high) = (V::of(low), V::of(high));
                // The operands' order lets NaN through.
                mark::<V>(y, from, words, len, inlined!(|value: V| (high.min(low.max(value)), low.lt(value) & value.lt(high))))
            })
        })
    }
}

pub(crate) unsafe fn apply_mask(set: f64, clear: Option<f64>, x: &Buffer<'_>, mask: &Buffer<'_>, y: &Buffer<'_>) {
    #[inline(always)]
    unsafe fn run<V: Vector>(
        set: f64,
        clear: Option<f64>,
        y: *mut V::Elem,
        x: *const V::Elem,
        words: *mut Word,
        len: usize,
    ) {
        let (scales_all, clear) = (V::mask_from_bits(if clear.is_some() { u32::MAX } else { 0 }), clear.unwrap_or(0.0));
        for first in (0..len).step_by(64) {
            // SAFETY: the counts keep every access within the run.
            unsafe {
                let word = u64::from_le_bytes(*words.add(first / 64));
                for_word::<V>(
                    first,
                    len,
                    #[inline(always)]
                    |bit, count| {
                        let is_set = V::mask_from_bits((word >> bit) as u32);
                        let product =
                            V::load_first(x.add(first + bit), count) * V::select(is_set, V::of(set), V::of(clear));
                        V::select(is_set | scales_all, product, V::zero()).store_first(y.add(first + bit), count);
                    },
                );
            }
        }
    }
    // SAFETY: the caller's promise.
    unsafe {
        for_runs(
            x,
            y,
            mask,
            &|y, from, words, len| with_vectors!(working(x.dtype), V => run::<V>(set, clear, y.cast(), from.cast(), words, len)),
        )
    }
}

pub(crate) unsafe fn random_mask(spec: MaskSpec, mask: &Buffer<'_>) {
    parallel_for(mask.numel() / size_of::<Word>(), GRAIN / 64, |range| {
        with_copies!(|spec, range| for word in range {
            let mut kept = [[0u8; 8]; 8];
            for (bit, keeps) in kept.as_flattened_mut().iter_mut().enumerate() {
                *keeps = spec.keeps(((word as u64) << 6) | bit as u64).into();
            }
            // The product gathers the low bits of eight bytes in its top byte.
            let packed = kept.map(|bytes| (u64::from_le_bytes(bytes).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8);
            // SAFETY: the word lies in the mask.
            unsafe { *mask.ptr::<Word>().add(word) = packed };
        })
    });
}
