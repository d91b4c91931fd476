//! Rounding a linear layer's input to bytes, with a scale for each block of a row.
//!
//! AVX2 is fastest if it can add eight products in 16 bits. So a block's scale follows from the sums of the magnitudes
//! that meet there, and not from the largest alone. That costs nothing where an outlier sets the scale, and under a bit
//! elsewhere. Every level rounds in this way, and so has the same integers.

use super::dot::ROUNDER;
use crate::number::with_stored;
use crate::simd::{MAX_LANES, Simd, Stored, Vector, with_simd};
use rushlight_base::DType;
use rushlight_base::primitive::GROUP;

/// The largest sums of magnitudes, before rounding adds half a step to each term: of a pair, which meets unsigned
/// weights up to 255, and of a run of eight, which meets weights up to 128 once their offset is taken off.
const PAIR_LIMIT: f32 = 127.0;
const RUN_LIMIT: f32 = 251.0;

/// `GROUP` elements of a row.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Block {
    /// Four signed bytes for each step.
    pub words: [u32; GROUP / 4],
    /// What a sum starts from, to undo the weights' offset.
    pub starts: [u32; 2],
    /// NaN if an element is not finite.
    pub scale: f32,
}

const WORDS: usize = size_of::<Block>() / 4;

/// How a tile adds up a block.
#[derive(Clone, Copy)]
pub(super) struct Summation {
    /// What each weight is too large by.
    pub offset: u32,
    /// Whether each half of a lane has a sum of its own.
    pub halves: bool,
    /// Whether each half of the block has.
    pub twice: bool,
}

/// Rounds `rows` of `length` elements, and stores them by block and then by row.
///
/// # Safety
/// `x` has those rows, one after the other, and `target` has room for their blocks.
pub(super) unsafe fn round_rows(
    x: *const u8,
    dtype: DType,
    [rows, length]: [usize; 2],
    summation: Summation,
    target: *mut Block,
) {
    // SAFETY: the caller's promise.
    with_simd!(S => unsafe {
        type V = <S as Simd>::F32;
        let (count, mut row, mut first) = (rows * length.div_ceil(GROUP), 0, 0);
        let mut staged = [[0f32; GROUP]; V::LANES];
        // Borrowed once, since another borrow would invalidate the pointers that `sources` keeps.
        let staged = staged.as_mut_ptr();
        let mut sources = [staged.cast_const().cast::<f32>(); V::LANES];
        for done in (0..count).step_by(V::LANES) {
            let lanes = V::LANES.min(count - done);
            for (lane, source) in sources.iter_mut().enumerate().take(lanes) {
                let (start, left) = (row * length + first, length - first);
                *source = if dtype == DType::F32 && left >= GROUP {
                    x.cast::<f32>().add(start)
                } else {
                    let stage = staged.add(lane).cast::<f32>();
                    with_stored!(dtype, T => for at in (0..GROUP).step_by(V::LANES) {
                        T::load_first::<V>(x.cast::<T>().wrapping_add(start + at), left.saturating_sub(at)).store(stage.add(at));
                    });
                    stage
                };
                (row, first) = if row + 1 == rows { (0, first + GROUP) } else { (row + 1, first) };
            }
            let words = round_blocks::<V>(&sources, summation);
            for lane in 0..lanes {
                for (index, word) in words.iter().enumerate() {
                    // Reading one at a time is faster than the shuffles that the compiler would make of this.
                    let bits = std::ptr::from_ref(word).cast::<u32>().add(lane).read_volatile();
                    *target.add(done + lane).cast::<u32>().add(index) = bits;
                }
            }
        }
    })
}

/// The words of a [`Block`], with one block in each lane.
#[inline(always)]
unsafe fn round_blocks<V: Vector<Elem = f32>>(sources: &[*const f32], summation: Summation) -> [V; WORDS] {
    let mut x = [V::zero(); GROUP];
    for first in (0..GROUP).step_by(V::LANES) {
        let mut square = [V::zero(); MAX_LANES];
        for lane in 0..V::LANES {
            // SAFETY: each source has a block.
            square[lane] = unsafe { V::load(sources[lane].add(first)) };
        }
        V::transpose(&mut square);
        x[first..first + V::LANES].copy_from_slice(&square[..V::LANES]);
    }
    // Pair `p` of each step goes to half `p` of a lane, and four steps make a run.
    let (mut largest_pair, mut runs) = (V::zero(), [V::zero(); 4]);
    for (run, total) in runs.iter_mut().enumerate() {
        let mut pairs = [V::zero(); 4];
        for (step, pair) in pairs.iter_mut().enumerate() {
            let at = run / 2 * 16 + step * 4 + run % 2 * 2;
            *pair = x[at].abs() + x[at + 1].abs();
        }
        let [a, b, c, d] = pairs;
        (largest_pair, *total) = (largest_pair.max(a.max(b).max(c.max(d))), (a + b) + (c + d));
    }
    let [a, b, c, d] = runs;
    let scale = (largest_pair * V::splat(1.0 / PAIR_LIMIT)).max(a.max(b).max(c.max(d)) * V::splat(1.0 / RUN_LIMIT));
    let scale = scale.max(V::splat(f32::MIN_POSITIVE));
    let (inverse, rounder, byte) = (V::splat(1.0) / scale, V::splat(ROUNDER), V::from_bits(0xff));

    let (mut words, mut sums) = ([V::zero(); WORDS], [V::zero(); 4]);
    for step in 0..GROUP / 4 {
        let mut q = [V::zero(); 4];
        for term in 0..4 {
            q[term] = x[4 * step + term] * inverse + rounder;
            let run = step / 4 * 2 + term / 2;
            sums[run] = sums[run].add_bits(q[term]);
        }
        words[step] = (q[0] & byte) | (q[1] & byte).shift_left(8) | (q[2] & byte).shift_left(16) | q[3].shift_left(24);
    }
    let Summation { offset, halves, twice } = summation;
    for sum in &mut sums {
        let negated = rounder.shift_left(3).sub_bits(*sum);
        *sum = if offset == 0 { V::zero() } else { negated.shift_left(offset.ilog2()) };
    }
    if !twice {
        (sums[0], sums[1]) = (sums[0].add_bits(sums[2]), sums[1].add_bits(sums[3]));
    }
    for half in 0..2 {
        let (low, high) = (sums[2 * half], sums[2 * half + 1]);
        words[GROUP / 4 + half] =
            if halves { (low & V::from_bits(0xffff)) | high.shift_left(16) } else { low.add_bits(high) };
    }
    let zero = V::zero();
    words[WORDS - 1] = scale + ((a * zero + b * zero) + (c * zero + d * zero));
    words
}
