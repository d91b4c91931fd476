//! Distances between all pairs of rows. All functions here require what their primitive's description says.

use crate::kernel::{REALS, c_type};
use crate::{Gpu, Grid, Kernel};
use rushlight_base::primitive::Metric;
use rushlight_base::{Buffer, Buffers, Result};

pub static FORWARD: Kernel = Kernel::new(source!("distance"), "distances", &[&[REALS]]);
pub static BACKWARD: Kernel = Kernel::new(source!("distance"), "distances_backward", &[&[REALS]]);
pub static KERNELS: &[&Kernel] = &[&FORWARD, &BACKWARD];

const SIDE: usize = 16;

#[derive(Clone, Copy)]
#[repr(C)]
struct Sizes {
    m: usize,
    n: usize,
    k: usize,
    metric: i32,
    is_own: i32,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Pairs {
    start: *mut u8,
    strides: [usize; 3],
}

/// The addresses of the result and of both operands, and their sizes.
fn describe(metric: Metric, result: &Buffer, a: &Buffer, b: Option<&Buffer>) -> ([*mut u8; 3], Sizes) {
    let (is_own, b) = (b.is_none().into(), b.unwrap_or(a));
    let sizes = Sizes { m: a.shape[1], n: b.shape[1], k: a.shape[2], metric: metric as i32, is_own };
    ([result.address, a.address, b.address], sizes)
}

pub unsafe fn distances(gpu: &Gpu, metric: Metric, inputs: Buffers, y: &Buffer) -> Result<()> {
    let (arrays, sizes) = describe(metric, y, &inputs[0], inputs.optional(1));
    let tiles = y.shape[0] * sizes.m.div_ceil(SIDE) * sizes.n.div_ceil(SIDE);
    // SAFETY: the caller's promise.
    unsafe {
        launch!(gpu, FORWARD[c_type(y.dtype)], Grid::new(tiles.min(1 << 20), SIDE * SIDE), [arrays, tiles, sizes])
    }
}

pub unsafe fn distances_backward(gpu: &Gpu, metric: Metric, inputs: Buffers, da: &Buffer) -> Result<()> {
    let (arrays, sizes) = describe(metric, da, &inputs[2], inputs.optional(3));
    let pairs = [&inputs[0], &inputs[1]].map(|buffer| Pairs {
        start: buffer.address,
        strides: std::array::from_fn(|dim| buffer.strides.get(dim).copied().unwrap_or(0)),
    });
    // SAFETY: the caller's promise.
    unsafe { launch!(gpu, BACKWARD[c_type(da.dtype)], Grid::over(da.numel()), [arrays, pairs, da.numel(), sizes]) }
}
