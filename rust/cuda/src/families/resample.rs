//! Weighted sums of a few entries along one dimension.

use crate::kernel::{FLOATS, c_type};
use crate::{Gpu, Grid, Kernel};
use rushlight_base::{Buffer, Buffers, Result};

pub static RESAMPLE: Kernel = Kernel::new(source!("resample"), "resample", &[&[FLOATS]]);
pub static KERNELS: &[&Kernel] = &[&RESAMPLE];

/// Runs `Primitive::Resample`.
pub unsafe fn resample(gpu: &Gpu, inputs: Buffers, y: &Buffer) -> Result<()> {
    let [x, starts, taps, weights] = [0, 1, 2, 3].map(|input| inputs[input].address);
    let (total, m, n, inner) = (y.numel(), y.shape[1], inputs[0].shape[1], y.shape[2]);
    let grid = Grid::over(total);
    // SAFETY: the caller promises contiguous buffers, and tables that stay in range.
    unsafe { launch!(gpu, RESAMPLE[c_type(y.dtype)], grid, [y.address, x, starts, taps, weights, total, m, n, inner]) }
}
