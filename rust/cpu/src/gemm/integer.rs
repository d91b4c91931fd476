//! The product of integer matrices. Sums wrap, so their order is free, and 8-bit ones can be kept in 16 bits.

use super::{Gemm, TASK_COST, describe, offsets, plain};
use crate::simd::with_simd;
use crate::threads::parallel_for;
use rushlight_base::{Buffer, Buffers};
use std::num::Wrapping;
use std::ops::{Add, Mul};

/// The rows of a register tile and of a task, and the rows of a panel of `b`.
const TILE: usize = 4;
const BAND: usize = 128;
const DEPTH: usize = 256;

trait Word: Copy + Default + Add<Output = Self> + Mul<Output = Self> {
    /// What products are added up in.
    type Sum: Copy + Default + Add<Output = Self::Sum> + Mul<Output = Self::Sum>;
    fn widen(self) -> Self::Sum;
    fn narrow(sum: Self::Sum) -> Self;
}

macro_rules! words {
    ($($word:ty: $sum:ty),*) => {$(
        impl Word for Wrapping<$word> {
            type Sum = Wrapping<$sum>;

            #[inline(always)]
            fn widen(self) -> Self::Sum {
                Wrapping(self.0.into())
            }

            #[inline(always)]
            fn narrow(sum: Self::Sum) -> Self {
                Wrapping(sum.0 as $word)
            }
        }
    )*};
}

words!(u8: u16, u16: u16, u32: u32, u64: u64);

/// # Safety
/// The buffers are as `Primitive::MatMul` describes, and hold integers.
pub(super) unsafe fn matmul(inputs: Buffers<'_>, y: &Buffer<'_>) {
    // SAFETY: the caller's promise. `Wrapping` is transparent, and signed integers wrap to the same bits.
    unsafe {
        match y.dtype.size() {
            1 => run::<Wrapping<u8>, 32>(inputs, y),
            2 => run::<Wrapping<u16>, 32>(inputs, y),
            4 => run::<Wrapping<u32>, 16>(inputs, y),
            _ => run::<Wrapping<u64>, 8>(inputs, y),
        }
    }
}

/// A panel is `WIDTH` columns wide, which is a cache line of sums.
unsafe fn run<T: Word, const WIDTH: usize>(inputs: Buffers<'_>, y: &Buffer<'_>) {
    let (gemm, count) = describe::<T>(inputs, y);
    if gemm.n < WIDTH / 4 || (gemm.m < TILE && gemm.b.row == 1) {
        // SAFETY: the caller's promise.
        return unsafe { plain::<T>(inputs, y) };
    }
    let (bands, panels) = (gemm.m.div_ceil(BAND), gemm.n.div_ceil(WIDTH));
    parallel_for(count * bands * panels, TASK_COST / (24 * gemm.m.min(BAND) * (gemm.k + 8)), |tasks| {
        let (Gemm { m, k, n, a, b, addend, c }, mut panel) = (gemm, [[T::Sum::default(); WIDTH]; DEPTH]);
        with_simd!(_S => for task in tasks.clone() {
            let (batch, top, left) = (task / panels / bands, task / panels % bands * BAND, task % panels * WIDTH);
            let ([a_offset, b_offset, addend_offset], width) = (offsets(inputs, batch), WIDTH.min(n - left));
            let (a, b, c) = (a.shifted(a_offset), b.shifted(b_offset), c.from(batch * m, 0));
            for done in (0..k).step_by(DEPTH) {
                let panel = &mut panel[..DEPTH.min(k - done)];
                let so_far = if done == 0 { addend.map(|addend| addend.shifted(addend_offset)) } else { Some(c) };
                // SAFETY: all places lie within the matrices, and this part of the output is this task's alone.
                unsafe {
                    for (term, entry) in (done..).zip(panel.iter_mut()) {
                        for (column, value) in (left..).zip(&mut entry[..width]) {
                            *value = (*b.from(term, column).start).widen();
                        }
                    }
                    for first in (top..m.min(top + BAND)).step_by(TILE) {
                        // The last tile repeats its last row.
                        let rows = std::array::from_fn(|row| a.from((first + row).min(m - 1), done).start);
                        for (row, sums) in (first..m).zip(&tile::<T, WIDTH>(rows, a.column, panel)) {
                            let target = c.from(row, left).start.cast_mut();
                            for (column, &sum) in sums[..width].iter().enumerate() {
                                let start = so_far.map_or(T::default(), |so_far| *so_far.from(row, left + column).start);
                                *target.add(column) = T::narrow(sum) + start;
                            }
                        }
                    }
                }
            }
        })
    });
}

/// # Safety
/// Each row has an element for each entry of the panel, `step` apart.
#[inline(always)]
unsafe fn tile<T: Word, const WIDTH: usize>(
    rows: [*const T; TILE],
    step: usize,
    panel: &[[T::Sum; WIDTH]],
) -> [[T::Sum; WIDTH]; TILE] {
    let [mut first, mut second, mut third, mut fourth] = [[T::Sum::default(); WIDTH]; TILE];
    for (term, entry) in panel.iter().enumerate() {
        // SAFETY: the caller's promise.
        let factor = |row: usize| unsafe { *rows[row].add(term * step) }.widen();
        let factors = [factor(0), factor(1), factor(2), factor(3)];
        for column in 0..WIDTH {
            first[column] = first[column] + factors[0] * entry[column];
            second[column] = second[column] + factors[1] * entry[column];
            third[column] = third[column] + factors[2] * entry[column];
            fourth[column] = fourth[column] + factors[3] * entry[column];
        }
    }
    [first, second, third, fourth]
}
