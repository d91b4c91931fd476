//! Products with a sparse matrix whose entries are grouped by row.

use crate::kernel::{FLOATS, c_type};
use crate::{Gpu, Grid, Kernel};
use rushlight_base::{Buffer, Buffers, Result};
use std::ptr::null_mut;

pub static MATMUL: Kernel = Kernel::new(source!("sparse"), "sparse_matmul", &[&[FLOATS]]);
pub static BYTES: Kernel = Kernel::new(source!("sparse"), "sparse_bytes", &[&[&["u8"]]]);
pub static EXTREME: Kernel = Kernel::new(source!("sparse"), "sparse_extreme", &[&[FLOATS]]);
pub static DOTS: Kernel = Kernel::new(source!("sparse"), "sampled_dots", &[&[FLOATS]]);
pub static KERNELS: &[&Kernel] = &[&MATMUL, &BYTES, &EXTREME, &DOTS];

fn addresses(inputs: Buffers) -> [*mut u8; 4] {
    [0, 1, 2, 3].map(|input| inputs[input].address)
}

/// Runs `Primitive::SparseMatMul`.
pub unsafe fn matmul(gpu: &Gpu, inputs: Buffers, y: &Buffer) -> Result<()> {
    let (total, m, n, inner) = (y.numel(), y.shape[1], inputs[0].shape[1], y.shape[2]);
    let (operands, grid) = (addresses(inputs), Grid::over(total));
    let kernel = if y.dtype.is_float() { &MATMUL } else { &BYTES };
    // SAFETY: the caller promises contiguous buffers, and tables that stay in range.
    unsafe { launch!(gpu, kernel[c_type(y.dtype)], grid, [y.address, operands, total, m, n, inner]) }
}

/// Runs `Primitive::SparseExtreme`.
pub unsafe fn extreme(gpu: &Gpu, largest: bool, inputs: Buffers, outputs: Buffers) -> Result<()> {
    let (y, winners) = (&outputs[0], outputs.optional(1).map_or(null_mut(), |winners| winners.address));
    let (total, width, count, sign) = (y.numel(), y.shape[1], inputs[2].numel(), if largest { 1i64 } else { -1 });
    let (operands, grid) = (addresses(inputs), Grid::over(total));
    // SAFETY: the caller promises contiguous buffers, and tables that stay in range.
    unsafe { launch!(gpu, EXTREME[c_type(y.dtype)], grid, [y.address, winners, operands, total, width, count, sign]) }
}

/// Runs `Primitive::SampledDots`.
pub unsafe fn sampled_dots(gpu: &Gpu, inputs: Buffers, y: &Buffer) -> Result<()> {
    let (operands, grid) = (addresses(inputs), Grid::over(32 * y.numel()));
    // SAFETY: the caller promises contiguous buffers, and tables that stay in range. The blocks are whole warps.
    unsafe { launch!(gpu, DOTS[c_type(y.dtype)], grid, [y.address, operands, y.numel(), inputs[0].shape[1]]) }
}
