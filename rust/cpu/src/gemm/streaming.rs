//! The inner loops of products with so few rows that each weight is loaded, widened and used at once, in place.

use super::{prefetch_near, starts};
use crate::read_ahead::SLABS;
use crate::simd::{Real, Stored, Vector, with_simd};
use rushlight_base::DType;
use std::ops::Range;

const LINE: usize = 64;
/// How many bytes ahead of its loads each stream is prefetched.
const AHEAD: usize = 512;
/// The most terms of a dot product that are summed in one set of lanes.
const CHAIN: usize = 2048;

/// `x[rows, depth]` times a weight, into `c[rows, columns]`. Each of the three has contiguous rows.
#[derive(Clone, Copy)]
pub(crate) struct Streaming<T: Stored> {
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    pub x: *const T::Wide,
    pub x_stride: usize,
    pub weight: *const T,
    pub weight_stride: usize,
    pub c: *mut T::Wide,
    pub c_stride: usize,
}

// SAFETY: it only describes memory. Every access through it is unsafe, and answers for races itself.
unsafe impl<T: Stored> Sync for Streaming<T> {}

/// Evaluates `$body` for groups of two or three rows, which cover at least two.
macro_rules! for_row_groups {
    ($rows:expr, |$top:ident, $count:ident| $body:expr) => {{
        let mut $top = 0;
        while $top < $rows {
            if matches!($rows - $top, 2 | 4) {
                const $count: usize = 2;
                $body;
                $top += 2;
            } else {
                const $count: usize = 3;
                $body;
                $top += 3;
            }
        }
    }};
}

impl<T: Stored> Streaming<T> {
    /// Sets `c = x @ weightᵀ`, for a weight of `[columns, depth]`. Its rows are cut into [`SLABS`] of
    /// `columns.div_ceil(SLABS)`, and only those at `places` within each slab are computed.
    ///
    /// # Safety
    /// The matrices are valid, and no other thread writes those columns of `c`.
    #[inline(never)]
    pub unsafe fn dots(self, places: Range<usize>) {
        let slab = self.columns.div_ceil(SLABS);
        with_simd!(S => for place in places {
            type V<T> = <<T as Stored>::Wide as Real>::Vec<S>;
            let this = self;
            // SAFETY: the caller's promise.
            unsafe {
                if this.rows == 1 {
                    this.dot_tile::<V<T>, 1, SLABS>(0, place, slab);
                    continue;
                }
                for left in starts(this.columns - place, 4 * slab) {
                    for_row_groups!(this.rows, |top, ROWS| this.dot_tile::<V<T>, ROWS, 4>(top, place + left, slab));
                }
            }
        })
    }

    /// Sets `c` to a part of `x @ weight`, for a weight of `[depth, columns]`. Its rows are cut into [`SLABS`] of
    /// `depth.div_ceil(SLABS)`, and only the terms at `places` within each slab are summed.
    ///
    /// # Safety
    /// The matrices are valid, and no other thread uses `c`.
    #[inline(never)]
    pub unsafe fn sums(self, places: Range<usize>) {
        let slab = self.depth.div_ceil(SLABS);
        // SAFETY: the caller's promise, and the counts keep every access within the rows.
        with_simd!(S => unsafe {
            type V<T> = <<T as Stored>::Wide as Real>::Vec<S>;
            let (this, lanes) = (self, V::<T>::LANES);
            (0..this.rows).for_each(|row| this.c.add(row * this.c_stride).write_bytes(0, this.columns));
            for place in places {
                let (terms, mut left) = ([place, slab, (this.depth - place).div_ceil(slab)], 0);
                macro_rules! strip {
                    ($vectors:literal, $count:expr) => {{
                        if this.rows == 1 {
                            this.sum_tile::<V<T>, 1, $vectors>(0, left, $count, terms);
                        } else {
                            for_row_groups!(this.rows, |top, ROWS| {
                                this.sum_tile::<V<T>, ROWS, $vectors>(top, left, $count, terms)
                            });
                        }
                        left += $vectors * lanes;
                    }};
                }
                while left + 4 * lanes <= this.columns {
                    strip!(4, lanes);
                }
                while left < this.columns {
                    strip!(1, this.columns - left);
                }
            }
        })
    }

    /// The columns `left`, `left + step` and so on, as far as there are any.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn dot_tile<V: Vector<Elem = T::Wide>, const ROWS: usize, const COLUMNS: usize>(
        self,
        top: usize,
        left: usize,
        step: usize,
    ) {
        let per_line = LINE / size_of::<T>();
        // SAFETY: the caller's promise. A column past the last reads the first again, and is not stored.
        unsafe {
            let (x, mut weights) = (self.x.add(top * self.x_stride), [self.weight; COLUMNS]);
            for (index, weight) in weights.iter_mut().enumerate() {
                let column = left + index * step;
                *weight = self.weight.add(if column < self.columns { column } else { left } * self.weight_stride);
            }
            let mut totals = [<T::Wide as Real>::ZERO; 16];
            for first in starts(self.depth, CHAIN) {
                let (end, mut at, mut sums) = (self.depth.min(first + CHAIN), first, [V::zero(); 16]);
                macro_rules! accumulate {
                    ($count:expr) => {{
                        let mut factors = [V::zero(); ROWS];
                        for row in 0..ROWS {
                            factors[row] = V::load_first(x.add(row * self.x_stride + at), $count);
                        }
                        for column in 0..COLUMNS {
                            let weight: V = T::load_first(weights[column].add(at), $count);
                            for row in 0..ROWS {
                                sums[row * COLUMNS + column] =
                                    factors[row].mul_add(weight, sums[row * COLUMNS + column]);
                            }
                        }
                        at += V::LANES;
                    }};
                }
                // Several rows take all the registers, and would spill if a whole line's steps were unrolled.
                let steps = if ROWS == 1 { per_line / V::LANES } else { 1 };
                while at + steps * V::LANES <= end {
                    if at.is_multiple_of(per_line) {
                        for weight in weights {
                            prefetch_near(weight.add(at).wrapping_byte_add(AHEAD));
                        }
                    }
                    if const { ROWS == 1 && V::LANES > 1 && matches!(T::KIND, DType::BF16) } {
                        // A lane holds two weights, which a shift and a mask widen. That halves the loads.
                        for _ in 0..steps / 2 {
                            let (even, odd) = V::load(x.add(at)).deinterleave(V::load(x.add(at + V::LANES)));
                            for column in 0..COLUMNS {
                                let pairs = V::load(weights[column].add(at).cast());
                                let sum = even.mul_add(pairs.shift_left(16), sums[column]);
                                sums[column] = odd.mul_add(pairs & V::from_bits(0xffff_0000), sum);
                            }
                            at += 2 * V::LANES;
                        }
                        continue;
                    }
                    for _ in 0..steps {
                        accumulate!(V::LANES);
                    }
                }
                while at < end {
                    accumulate!(end - at);
                }
                // Each round adds neighbouring lanes, and packs two vectors into one.
                for _ in 0..V::LANES.ilog2() {
                    for pair in 0..8 {
                        let (even, odd) = sums[2 * pair].deinterleave(sums[2 * pair + 1]);
                        sums[pair] = even + odd;
                    }
                }
                for vector in 0..(ROWS * COLUMNS).div_ceil(V::LANES) {
                    let total = totals.as_mut_ptr().add(vector * V::LANES);
                    (V::load(total) + sums[vector]).store(total);
                }
            }
            for index in (0..COLUMNS).filter(|index| left + index * step < self.columns) {
                for row in 0..ROWS {
                    *self.c.add((top + row) * self.c_stride + left + index * step) = totals[row * COLUMNS + index];
                }
            }
        }
    }

    /// `VECTORS` of `count` columns each, from `left` on.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn sum_tile<V: Vector<Elem = T::Wide>, const ROWS: usize, const VECTORS: usize>(
        self,
        top: usize,
        left: usize,
        count: usize,
        [first, step, terms]: [usize; 3],
    ) {
        let mut sums = [[V::zero(); VECTORS]; ROWS];
        // SAFETY: the caller's promise.
        unsafe {
            let (mut x, mut weight) =
                (self.x.add(top * self.x_stride + first), self.weight.add(first * self.weight_stride + left));
            for _ in 0..terms {
                for line in 0..(VECTORS * V::LANES * size_of::<T>()).div_ceil(LINE) {
                    prefetch_near(weight.wrapping_byte_add(AHEAD + line * LINE));
                }
                let mut factors = [V::zero(); ROWS];
                for row in 0..ROWS {
                    factors[row] = V::splat(*x.add(row * self.x_stride));
                }
                for vector in 0..VECTORS {
                    let weight: V = T::load_first(weight.add(vector * V::LANES), count);
                    for row in 0..ROWS {
                        sums[row][vector] = factors[row].mul_add(weight, sums[row][vector]);
                    }
                }
                (x, weight) = (x.wrapping_add(step), weight.wrapping_add(step * self.weight_stride));
            }
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    let c = self.c.add((top + row) * self.c_stride + left + vector * V::LANES);
                    (V::load_first(c, count) + sums[row][vector]).store_first(c, count);
                }
            }
        }
    }
}
