//! The general matrix multiplication (GEMM), and the pieces of it that other kernels build on.
//!
//! One register tile serves GEMM, convolution, recurrent layers and attention. That reuse is why the `gemm` crate is
//! not used: it is as fast on large matrices, and half as fast on a linear layer's forward pass at a batch size of 64.

mod bfloat16;
mod blocking;
mod dot;
mod few_rows;
mod integer;
mod kernel;
mod matrix;
mod methods;
mod panel;
mod prefetch;
mod streaming;
mod sweep;
mod tile;

pub(crate) use blocking::{Gemm, TASK_COST};
pub(crate) use dot::{DOT_LENGTH, Dots};
pub(crate) use kernel::opaque;
pub(crate) use matrix::{Matrix, Pairing, Reader, Widening, add_parts, with_reader};
pub(crate) use panel::{Panel, Rows, Step, Steps};
pub(crate) use prefetch::{Region, prefetch, prefetch_near};
pub(crate) use streaming::Streaming;
pub(crate) use tile::{DEPTH, Tiles, chain_length};

use crate::number::{with_float, with_real};
use crate::simd::Stored;
use crate::threads::parallel_for;
use rushlight_base::{Buffer, Buffers, Result};
use std::ops::{Add, Mul};

/// GEMMs of up to this many multiply-adds are over before a plan could be made.
const TINY: usize = 64;

/// Runs `Primitive::MatMul`.
pub(crate) unsafe fn matmul(inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
    let y = &outputs[0];
    // SAFETY: the caller's promise.
    if let Some(outcome) = unsafe { few_rows::matmul(inputs, y) } {
        return outcome;
    }
    if y.dtype.is_integer() {
        // SAFETY: the caller promises the primitive's description.
        unsafe { integer::matmul(inputs, y) };
        return Ok(());
    }
    with_float!(y.dtype, T => {
        let (gemm, count) = describe::<T>(inputs, y);
        let is_tiny = (gemm.m * gemm.n).saturating_mul(gemm.k) <= TINY && !T::IS_NARROW;
        // SAFETY: the buffers hold `count` matrices at these offsets.
        unsafe {
            match count {
                _ if is_tiny => with_real!(y.dtype, T => plain::<T>(inputs, y)),
                1 => gemm.run()?,
                _ => gemm.run_batch(count, &|batch| offsets(inputs, batch))?,
            }
        }
    });
    Ok(())
}

/// The multiples of `step` below `end`. Unlike `step_by`, it does not divide, which would show in a small GEMM.
#[inline(always)]
fn starts(end: usize, step: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(0), move |start| Some(start + step)).take_while(move |&start| start < end)
}

/// The matrix in a buffer's last two dimensions.
#[inline]
pub(crate) fn last_matrix<T>(buffer: &Buffer<'_>) -> Matrix<T> {
    let rank = buffer.shape.len();
    // A dimension of size 1 may claim any stride, so let it claim the best.
    let stride = |dim: usize| if buffer.shape[dim] == 1 { 1 } else { buffer.strides[dim] };
    Matrix { start: buffer.ptr(), row: stride(rank - 2), column: stride(rank - 1) }
}

/// The offset of a buffer's matrix number `index`.
#[inline]
pub(crate) fn batch_offset(buffer: &Buffer<'_>, mut index: usize) -> usize {
    let mut offset = 0;
    for dim in (1..buffer.shape.len() - 2).rev() {
        offset += index % buffer.shape[dim] * buffer.strides[dim];
        index /= buffer.shape[dim];
    }
    offset + index * buffer.strides[0]
}

fn describe<T: Copy>(inputs: Buffers<'_>, y: &Buffer<'_>) -> (Gemm<T>, usize) {
    let rank = y.shape.len();
    let (m, k, n) = (y.shape[rank - 2], inputs[0].shape[rank - 1], y.shape[rank - 1]);
    let (a, b, addend) = (last_matrix(&inputs[0]), last_matrix(&inputs[1]), inputs.optional(2).map(last_matrix));
    (Gemm { m, k, n, a, b, addend, c: Matrix::by_rows(y.ptr(), n) }, y.shape[..rank - 2].iter().product())
}

fn offsets(inputs: Buffers<'_>, batch: usize) -> [usize; 3] {
    [0, 1, 2].map(|input| inputs.optional(input).map_or(0, |buffer| batch_offset(buffer, batch)))
}

/// The GEMM in plain loops.
unsafe fn plain<T: Copy + Default + Add<Output = T> + Mul<Output = T>>(inputs: Buffers<'_>, y: &Buffer<'_>) {
    let (gemm, count) = describe::<T>(inputs, y);
    parallel_for(count * gemm.m, TASK_COST / (3 * gemm.k * gemm.n + 20), |rows| {
        let Gemm { m, k, n, a, b, addend, c } = gemm;
        for batch in rows.start / m..rows.end.div_ceil(m) {
            let [a_offset, b_offset, addend_offset] = offsets(inputs, batch);
            let (a, b, addend) =
                (a.shifted(a_offset), b.shifted(b_offset), addend.map(|addend| addend.shifted(addend_offset)));
            for row in rows.start.saturating_sub(batch * m)..m.min(rows.end - batch * m) {
                for column in 0..n {
                    // SAFETY: all places lie within the matrices, and this row of the output is this task's alone.
                    unsafe {
                        let start = addend.map_or(T::default(), |addend| *addend.from(row, column).start);
                        let terms = (0..k).map(|term| *a.from(row, term).start * *b.from(term, column).start);
                        *c.from(batch * m + row, column).start.cast_mut() = terms.fold(T::default(), T::add) + start;
                    }
                }
            }
        }
    });
}
