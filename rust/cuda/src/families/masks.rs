//! Bit masks. All functions here require what their primitive's description says.

use crate::kernel::{FLOATS, c_type};
use crate::walk::{thread_each, working_bits};
use crate::{Gpu, Kernel};
use rushlight_base::primitive::MaskSpec;
use rushlight_base::{Buffer, Result};

pub static RECTIFY: Kernel = Kernel::new(source!("masks"), "rectify", &[&[FLOATS]]);
pub static BOUND: Kernel = Kernel::new(source!("masks"), "bound", &[&[FLOATS]]);
pub static APPLY_MASK: Kernel = Kernel::new(source!("masks"), "apply_mask", &[&[FLOATS]]);
pub static RANDOM_MASK: Kernel = Kernel::new(source!("masks"), "random_mask", &[&[&["u8"]]]);
pub static KERNELS: &[&Kernel] = &[&RECTIFY, &BOUND, &APPLY_MASK, &RANDOM_MASK];

pub unsafe fn rectify(gpu: &Gpu, slope: f64, x: &Buffer, y: &Buffer, mask: &Buffer) -> Result<()> {
    let (bytes, factor, leaks) = (mask.numel(), working_bits(slope, x.dtype), i32::from(slope != 0.0));
    let grid = thread_each(bytes);
    // SAFETY: the buffers are contiguous, and these are their lengths.
    unsafe {
        launch!(
            gpu,
            RECTIFY[c_type(x.dtype)],
            grid,
            [y.address, mask.address, x.address, x.numel(), bytes, factor, leaks]
        )
    }
}

pub unsafe fn bound(gpu: &Gpu, limits: [f64; 2], x: &Buffer, y: &Buffer, mask: &Buffer) -> Result<()> {
    let ([low, high], n, bytes) = (limits.map(|limit| working_bits(limit, x.dtype)), x.numel(), mask.numel());
    let grid = thread_each(bytes);
    // SAFETY: the buffers are contiguous, and these are their lengths.
    unsafe { launch!(gpu, BOUND[c_type(x.dtype)], grid, [y.address, mask.address, x.address, n, bytes, low, high]) }
}

pub unsafe fn apply_mask(gpu: &Gpu, set: f64, clear: Option<f64>, x: &Buffer, mask: &Buffer, y: &Buffer) -> Result<()> {
    let scales_all = i32::from(clear.is_some());
    let ([set, clear], n) = ([set, clear.unwrap_or(0.0)].map(|factor| working_bits(factor, x.dtype)), x.numel());
    let grid = thread_each(n.div_ceil(8));
    // SAFETY: the buffers are contiguous, and the mask has a bit for each element.
    unsafe {
        launch!(gpu, APPLY_MASK[c_type(x.dtype)], grid, [y.address, x.address, mask.address, n, set, clear, scales_all])
    }
}

pub unsafe fn random_mask(gpu: &Gpu, spec: MaskSpec, mask: &Buffer) -> Result<()> {
    let bytes = mask.numel();
    // SAFETY: the mask is contiguous.
    unsafe { launch!(gpu, RANDOM_MASK["u8"], thread_each(bytes), [mask.address, bytes, spec.seed, spec.threshold]) }
}
