//! GEMMs whose vectors run along the sum. They keep every lane busy however few the outputs are.

use super::Rows;
use crate::simd::{Real, Simd, Vector, at_level};

/// The longest rows that callers should pass at once, so that they stay in cache and their sums stay accurate.
pub(crate) const DOT_LENGTH: usize = 1024;

/// `c[i, j] += a[i] · b[j]`, for contiguous rows of `length` elements.
pub(crate) struct Dots<'a, T> {
    pub rows: usize,
    pub columns: usize,
    pub length: usize,
    pub a: *const T,
    pub a_stride: usize,
    pub b: *const T,
    pub b_rows: Rows<'a>,
    pub c: *mut T,
    pub c_stride: usize,
}

/// Computes a number of tiles, side by side, from a first row and column.
type Kernel<T> = unsafe fn(&Dots<'_, T>, usize, usize, usize);

impl<T: Real> Dots<'_, T> {
    /// # Safety
    /// The rows are readable, and `c` is writable.
    pub unsafe fn run(&self) {
        macro_rules! table {
            ($simd:ident) => { [table!($simd 1), table!($simd 2), table!($simd 3), table!($simd 4)] };
            ($simd:ident $rows:literal) => {
                [kernel::<$simd, T, $rows, 1> as Kernel<T>, kernel::<$simd, T, $rows, 4>]
            };
        }
        let (kernels, height) = at_level!(S => (const { &table!(S) }, max_rows(S::REGISTERS)));
        let (wide, narrow) = (self.columns / 4, self.columns % 4);
        for top in (0..self.rows).step_by(height) {
            let [single, quadruple] = kernels[height.min(self.rows - top) - 1];
            // SAFETY: the tiles cover these rows exactly.
            unsafe {
                quadruple(self, top, 0, wide);
                single(self, top, 4 * wide, narrow);
            }
        }
    }
}

const fn max_rows(registers: usize) -> usize {
    if registers == 32 { 4 } else { 3 }
}

unsafe fn kernel<S: Simd, T: Real, const ROWS: usize, const COLUMNS: usize>(
    dots: &Dots<'_, T>,
    top: usize,
    left: usize,
    tiles: usize,
) {
    if const { ROWS <= max_rows(S::REGISTERS) } {
        S::enter(
            #[inline(always)]
            move || {
                for index in 0..tiles {
                    // SAFETY: the caller's promise.
                    unsafe { tile::<T::Vec<S>, ROWS, COLUMNS>(dots, top, left + index * COLUMNS) }
                }
            },
        )
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn tile<V: Vector, const ROWS: usize, const COLUMNS: usize>(dots: &Dots<'_, V::Elem>, top: usize, left: usize) {
    // SAFETY: the caller promises the memory, and that it has these rows and columns.
    unsafe {
        let (a, mut b) = (dots.a.add(top * dots.a_stride), [dots.b; COLUMNS]);
        for column in 0..COLUMNS {
            b[column] = dots.b.add(dots.b_rows.offset(left + column));
        }
        let mut sums = [V::zero(); 16];
        let whole = dots.length / V::LANES * V::LANES;
        for at in (0..whole).step_by(V::LANES) {
            accumulate::<V, ROWS, COLUMNS>(&mut sums, a, dots.a_stride, &b, at, V::LANES);
        }
        if whole < dots.length {
            accumulate::<V, ROWS, COLUMNS>(&mut sums, a, dots.a_stride, &b, whole, dots.length - whole);
        }
        // Each round adds neighbouring lanes and packs two vectors into one, which is the order of `Vector::sum`.
        for _ in 0..V::LANES.ilog2() {
            for pair in 0..8 {
                let (even, odd) = sums[2 * pair].deinterleave(sums[2 * pair + 1]);
                sums[pair] = even + odd;
            }
        }
        let mut totals = [V::Elem::ZERO; 16];
        for vector in 0..(ROWS * COLUMNS).div_ceil(V::LANES) {
            sums[vector].store(totals.as_mut_ptr().add(vector * V::LANES));
        }
        let (c, c_stride) = (dots.c, dots.c_stride);
        for row in 0..ROWS {
            for column in 0..COLUMNS {
                *c.add((top + row) * c_stride + left + column) += totals[row * COLUMNS + column];
            }
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn accumulate<V: Vector, const ROWS: usize, const COLUMNS: usize>(
    sums: &mut [V; 16],
    a: *const V::Elem,
    a_stride: usize,
    b: &[*const V::Elem; COLUMNS],
    at: usize,
    count: usize,
) {
    let mut left = [V::zero(); ROWS];
    // SAFETY: every row has `count` elements from `at`.
    unsafe {
        for row in 0..ROWS {
            left[row] = V::load_first(a.add(row * a_stride + at), count);
        }
        for column in 0..COLUMNS {
            let right = V::load_first(b[column].add(at), count);
            for row in 0..ROWS {
                sums[row * COLUMNS + column] = left[row].mul_add(right, sums[row * COLUMNS + column]);
            }
        }
    }
}
