//! Reading at indices, and finding them. All functions here require what their primitive's description says.

use super::scan::scan;
use crate::kernel::{SIZES, c_size};
use crate::walk::{Rows, thread_each, vector_length};
use crate::{Gpu, Kernel};
use rushlight_base::primitive::ScanOp;
use rushlight_base::{Buffer, Dims, Result};

pub static WRAP_INDEX: Kernel = Kernel::new(source!("indexing"), "wrap_index", &[&[&["i64"]]]);
pub static GATHER: Kernel = Kernel::new(source!("indexing"), "gather", &[&[SIZES]]);
pub static NONZERO: Kernel = Kernel::new(source!("indexing"), "nonzero", &[&[&["i64"]]]);
pub static KERNELS: &[&Kernel] = &[&WRAP_INDEX, &GATHER, &NONZERO];

pub unsafe fn wrap_index(gpu: &Gpu, dim: usize, size: usize, index: &Buffer, y: &Buffer) -> Result<()> {
    let n = y.numel();
    // SAFETY: the buffers are contiguous.
    unsafe { launch!(gpu, WRAP_INDEX["i64"], thread_each(n), [y.address, index.address, n, size, dim, gpu.faults()]) }
}

pub unsafe fn gather(gpu: &Gpu, dim: usize, x: &Buffer, index: &Buffer, y: &Buffer) -> Result<()> {
    let (table, mut strides) = ([x.shape[dim], x.strides[dim], dim], Dims::from_slice(x.strides));
    strides[dim] = 0;
    let rows =
        Rows::over(gpu, [y, index, &Buffer { strides: &strides, ..*x }].map(Some), vector_length(y.dtype).min(8))?;
    let grid = rows.value.grid();
    // SAFETY: the rows are those of the arrays, and the kernel checks each index.
    unsafe {
        launch!(
            gpu,
            GATHER[c_size(y.dtype)],
            grid,
            [y.address, index.address, x.address, gpu.faults(), table, rows.value]
        )
    }
}

pub unsafe fn nonzero(gpu: &Gpu, x: &Buffer, index: &Buffer) -> Result<()> {
    let (n, count) = (x.numel(), index.numel());
    // A lane keeps its elements in the bits of a word.
    let rounds = n.div_ceil(32).clamp(1, 32);
    let warps = n.div_ceil(32 * rounds);
    let workspace = gpu.workspace(2 * 8 * warps)?;
    let counts = Buffer { address: workspace.address(), shape: &[1, warps, 1], strides: &[warps, 1, 1], ..*index };
    let ends = Buffer { address: counts.address.wrapping_add(8 * warps), ..counts };
    // SAFETY: there is a count and an end for each warp, and positions are only written below `count`.
    unsafe {
        let launch = |index: *mut u8, ends: *mut u8| {
            let grid = thread_each(32 * warps);
            launch!(gpu, NONZERO["i64"], grid, [index, ends, x.address, n, rounds as i32, count, gpu.faults()])
        };
        if warps > 1 {
            launch(std::ptr::null_mut(), counts.address)?;
            scan(gpu, ScanOp::Sum, &counts, &ends)?;
        }
        launch(index.address, ends.address)
    }
}
