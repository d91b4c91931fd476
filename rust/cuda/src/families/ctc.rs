//! The sums over alignments of connectionist temporal classification.

use crate::kernel::{REALS, c_type};
use crate::{Gpu, Grid, Kernel};
use rushlight_base::primitive::IMPOSSIBLE;
use rushlight_base::{Buffer, Buffers, Result};

pub static PATHS: Kernel = Kernel::new(source!("ctc"), "ctc_paths", &[&[REALS]]);
pub static KERNELS: &[&Kernel] = &[&PATHS];

/// Runs `Primitive::CtcPaths`.
pub unsafe fn paths(gpu: &Gpu, backwards: bool, inputs: Buffers, y: &Buffer) -> Result<()> {
    let (arrays, x) = ([0, 1, 2, 3].map(|input| inputs[input].address), &inputs[0]);
    let sizes = [x.shape[0], x.shape[1], x.shape[2], y.shape[2]];
    let grid = Grid::new(y.shape[1].min(1 << 20), y.shape[2].next_multiple_of(32).min(256));
    // SAFETY: the caller promises contiguous buffers, and the kernel checks the states and lengths.
    unsafe { launch!(gpu, PATHS[c_type(y.dtype)], grid, [y.address, arrays, sizes, IMPOSSIBLE, i64::from(backwards)]) }
}
