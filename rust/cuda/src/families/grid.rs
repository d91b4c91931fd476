//! Sampling at the points of a grid. All functions here require what their primitive's description says.

use super::scatter::scatter;
use crate::kernel::{REALS, c_type};
use crate::{Gpu, Grid, Kernel};
use rushlight_base::primitive::{Combine, GridSpec};
use rushlight_base::{Buffer, Buffers, DType, Layout, Result};

pub static SAMPLE: Kernel = Kernel::new(source!("grid"), "grid_sample", &[&[REALS]]);
pub static GRADIENT: Kernel = Kernel::new(source!("grid"), "grid_gradient", &[&[REALS]]);
pub static TERMS: Kernel = Kernel::new(source!("grid"), "grid_terms", &[&[REALS]]);
pub static KERNELS: &[&Kernel] = &[&SAMPLE, &GRADIENT, &TERMS];

/// About how many terms of the input's gradient exist at a time.
const TERMS_IN_A_BLOCK: usize = 1 << 24;

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Axis {
    size: usize,
    stride: usize,
    to_pixels: [f64; 2],
    mirrors: [f64; 2],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Images {
    axes: [Axis; 3],
    strides: [usize; 2],
    channels: usize,
    points: usize,
    rank: i32,
    interpolation: i32,
    outside: i32,
    taps: i32,
}

fn describe(spec: GridSpec, x: &Buffer, grid: &Buffer) -> Images {
    let (mut axes, rank) = ([Axis::default(); 3], grid.shape[2]);
    for (axis, (&size, &stride)) in axes.iter_mut().zip(x.shape[2..].iter().zip(&x.strides[2..]).rev()) {
        *axis = Axis { size, stride, to_pixels: spec.to_pixels(size), mirrors: spec.mirrors(size) };
    }
    Images {
        axes,
        strides: [x.strides[0], x.strides[1]],
        channels: x.shape[1],
        points: grid.shape[1],
        rank: rank as i32,
        interpolation: spec.interpolation as i32,
        outside: spec.outside as i32,
        taps: spec.taps().pow(rank as u32) as i32,
    }
}

pub unsafe fn sample(gpu: &Gpu, spec: GridSpec, x: &Buffer, grid: &Buffer, y: &Buffer) -> Result<()> {
    let (arrays, total) = ([y.address, x.address, grid.address], y.numel());
    // SAFETY: the caller's promise, and the kernel keeps every tap in range.
    unsafe { launch!(gpu, SAMPLE[c_type(y.dtype)], Grid::over(total), [arrays, total, describe(spec, x, grid)]) }
}

pub unsafe fn sample_backward(gpu: &Gpu, spec: GridSpec, inputs: Buffers, outputs: Buffers) -> Result<()> {
    let (dy, x, grid, name) = (&inputs[0], &inputs[1], &inputs[2], c_type(inputs[0].dtype));
    let (n, c, points) = (dy.shape[0], dy.shape[1], dy.shape[2]);
    if let Some(dgrid) = outputs.optional(1).filter(|dgrid| dgrid.numel() > 0) {
        let (arrays, total) = ([dgrid.address, dy.address, x.address, grid.address], n * points);
        // SAFETY: as for `sample`.
        unsafe { launch!(gpu, GRADIENT[name], Grid::over(total), [arrays, total, describe(spec, x, grid)])? };
    }
    let Some(dx) = outputs.optional(0).filter(|dx| dx.numel() > 0) else { return Ok(()) };
    let images = describe(spec, &Buffer { strides: &Layout::contiguous(dx.shape).strides, ..*dx }, grid);
    let (taps, volume, size) = (images.taps as usize, dx.numel() / (n * c), dx.dtype.size());
    let block = (TERMS_IN_A_BLOCK / (n * (c + 2) * taps)).min(points).max(1);
    let (places, terms) = (gpu.workspace(n * taps * block * 8)?, gpu.workspace(n * c * taps * block * size)?);
    let (places, terms) = (places.address(), terms.address());
    // SAFETY: the workspaces hold a block's terms, which the buffers below describe.
    unsafe {
        gpu.zero(dx.address, dx.numel() * size)?;
        for first in (0..points).step_by(block) {
            let (count, arrays) = (block.min(points - first), [places, terms, dy.address, grid.address]);
            let (total, length) = (n * taps * count, taps * count);
            launch!(gpu, TERMS[name], Grid::over(total), [arrays, total, first, count, volume, images])?;
            let source = Buffer { address: terms, shape: &[n, c, length], strides: &[c * length, length, 1], ..*dx };
            let index = Buffer { address: places, dtype: DType::I64, strides: &[length, 0, 1], ..source };
            let planes = Buffer { shape: &[n, c, volume], strides: &[c * volume, volume, 1], ..*dx };
            scatter(gpu, 2, Some(Combine::Sum), &index, &source, &planes)?;
        }
    }
    Ok(())
}
