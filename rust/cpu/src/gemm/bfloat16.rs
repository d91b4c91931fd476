//! GEMMs of bfloat16 matrices on AVX-512's dot product of pairs, which does twice a multiply-add's work.
//!
//! Two neighbouring terms of the sum have the size of one float32. So once the operands hold such pairs, the float32
//! GEMM runs as it is, with that one instruction exchanged. It accumulates in float32, and reads denormals as zero.
//!
//! So results can differ in rounding from those of an AVX-512 processor that lacks the instruction.

use super::{Gemm, Matrix, Tiles, batch_offset, last_matrix};
use crate::elementwise::copy;
use crate::memory::Workspace;
use crate::number::with_copies;
use crate::strided::GRAIN;
use crate::threads::{Shared, parallel_for};
use rushlight_base::{Buffer, Buffers, DType, Layout, Result};

/// A stack of matrices whose elements are pairs along the sum.
struct Paired {
    _memory: Workspace<f32>,
    /// Its rows are the lines, and its columns the pairs.
    first: Matrix<f32>,
    /// Zero if one matrix serves the whole batch.
    step: usize,
}

/// Pairs up `lines` by `k` matrices along `k`, keeping whichever direction is contiguous. An odd `k` gains a zero.
unsafe fn pair_up(buffer: &Buffer<'_>, source: Matrix<u16>, lines: usize, k: usize, batch: usize) -> Result<Paired> {
    let repeats =
        buffer.shape.iter().zip(buffer.strides).rev().skip(2).all(|(&size, &stride)| size == 1 || stride == 0);
    let (count, pairs) = (if repeats { 1 } else { batch }, k.div_ceil(2));
    let memory = Workspace::<f32>::new(count * lines * pairs)?;
    let (target, across) = (Shared(memory.ptr().cast::<u32>()), source.row == 1 && source.column != 1);
    let (runs, length) = if across { (pairs, lines) } else { (lines, pairs) };
    parallel_for(count * runs, GRAIN / length, |range| {
        for index in range {
            let offset = if count == 1 { 0 } else { batch_offset(buffer, index / runs) };
            let (from, run, to) = (source.shifted(offset), index % runs, target.at(index * length));
            // SAFETY: every place lies in the caller's matrices, and this run of the workspace is this task's alone.
            unsafe {
                if across {
                    let low = from.from(0, 2 * run).start;
                    let (high, kept) = if 2 * run + 1 < k { (low.add(from.column), !0) } else { (low, 0) };
                    with_copies!(|to, low, high, kept, lines| for line in 0..lines {
                        *to.add(line) = u32::from(*low.add(line)) | u32::from(*high.add(line) & kept) << 16;
                    })
                } else {
                    *to.add(pairs - 1) = 0;
                    match from.column {
                        1 => to.cast::<u16>().copy_from_nonoverlapping(from.from(run, 0).start, k),
                        _ => (0..k).for_each(|term| *to.cast::<u16>().add(term) = *from.from(run, term).start),
                    }
                }
            }
        }
    });
    let first = Matrix::by_rows(memory.ptr().cast_const(), length);
    let step = if repeats { 0 } else { lines * pairs };
    Ok(Paired { _memory: memory, first: if across { first.transposed() } else { first }, step })
}

/// Runs `Primitive::MatMul` on bfloat16.
pub(super) unsafe fn matmul(tiles: Tiles<f32>, inputs: Buffers<'_>, y: &Buffer<'_>) -> Result<()> {
    let rank = y.shape.len();
    let (m, k, n) = (y.shape[rank - 2], inputs[0].shape[rank - 1], y.shape[rank - 1]);
    let (batch, sums, layout) = (y.numel() / (m * n), Workspace::<f32>::new(y.numel())?, Layout::contiguous(y.shape));
    let wide = Buffer { address: sums.ptr().cast(), dtype: DType::F32, shape: y.shape, strides: &layout.strides };
    // SAFETY: the caller promises the primitive's description, and each workspace has the size that it is used at.
    unsafe {
        let a = pair_up(&inputs[0], last_matrix(&inputs[0]), m, k, batch)?;
        let b = pair_up(&inputs[1], last_matrix(&inputs[1]).transposed(), n, k, batch)?;
        let c = Matrix::by_rows(sums.ptr().cast_const(), n);
        let addend = inputs.optional(2).map(|addend| copy(addend, &wide)).map(|()| c);
        let gemm = Gemm { m, k: k.div_ceil(2), n, a: a.first, b: b.first.transposed(), addend, c };
        gemm.run_batch_on(tiles, batch, &|index| [index * a.step, index * b.step, index * m * n])?;
        copy(&wide, y);
    }
    Ok(())
}
