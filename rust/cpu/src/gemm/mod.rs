//! The matrix product, and the pieces of it that other kernels build on.

mod dot;
mod matrix;
mod prefetch;
mod product;
mod tile;

pub(crate) use dot::{DOT_LENGTH, Dots};
pub(crate) use matrix::{Matrix, add_parts};
pub(crate) use prefetch::{Region, prefetch};
pub(crate) use product::{Product, TASK_COST};
pub(crate) use tile::{DEPTH, Panel, Rows, Step, Tiles, chain_length};

use crate::simd::Real;
use crate::threads::parallel_for;
use rushlight_base::{Buffer, Buffers, DType, Result, bail};

/// Runs `Primitive::MatMul`.
pub(crate) unsafe fn matmul(inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
    // SAFETY: the caller promises the primitive's description.
    unsafe {
        match outputs[0].dtype {
            DType::F32 => floats::<f32>(inputs, &outputs[0]),
            DType::F64 => floats::<f64>(inputs, &outputs[0]),
            DType::I64 => integers(inputs, &outputs[0]),
            other => bail!(NotImplemented, "there is no matrix product for {other}"),
        }
    }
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

fn describe<T: Copy>(inputs: Buffers<'_>, y: &Buffer<'_>) -> (Product<T>, usize) {
    let rank = y.shape.len();
    let (m, k, n) = (y.shape[rank - 2], inputs[0].shape[rank - 1], y.shape[rank - 1]);
    let (a, b, addend) = (last_matrix(&inputs[0]), last_matrix(&inputs[1]), inputs.optional(2).map(last_matrix));
    (Product { m, k, n, a, b, addend, c: Matrix::by_rows(y.ptr(), n) }, y.shape[..rank - 2].iter().product())
}

fn offsets(inputs: Buffers<'_>, batch: usize) -> [usize; 3] {
    [0, 1, 2].map(|input| inputs.optional(input).map_or(0, |buffer| batch_offset(buffer, batch)))
}

unsafe fn floats<T: Real>(inputs: Buffers<'_>, y: &Buffer<'_>) -> Result<()> {
    let (product, count) = describe::<T>(inputs, y);
    // SAFETY: the buffers hold `count` matrices at these offsets.
    unsafe { if count == 1 { product.run() } else { product.run_batch(count, &|batch| offsets(inputs, batch)) } }
}

unsafe fn integers(inputs: Buffers<'_>, y: &Buffer<'_>) -> Result<()> {
    let (Product { m, k, n, a, b, addend, c }, count) = describe::<i64>(inputs, y);
    parallel_for(count * m, TASK_COST / (k * n), |rows| {
        for index in rows {
            let ([a_offset, b_offset, addend_offset], row) = (offsets(inputs, index / m), index % m);
            let out = c.from(index, 0).start.cast_mut();
            // SAFETY: all places lie within the matrices, and this row of the output is this task's alone.
            unsafe {
                for column in 0..n {
                    *out.add(column) =
                        addend.map_or(0, |addend| *addend.shifted(addend_offset).from(row, column).start);
                }
                for term in 0..k {
                    let (factor, b) = (*a.shifted(a_offset).from(row, term).start, b.shifted(b_offset).from(term, 0));
                    for column in 0..n {
                        *out.add(column) =
                            (*out.add(column)).wrapping_add(factor.wrapping_mul(*b.from(0, column).start));
                    }
                }
            }
        }
    });
    Ok(())
}
