//! The negative log-likelihood. All functions here require what their primitive's description says.

use crate::kernel::{FLOATS, c_type};
use crate::teams::address;
use crate::{Gpu, Grid, Kernel};
use rushlight_base::primitive::{LossSpec, Reduction};
use rushlight_base::{Buffer, Buffers, Result};

pub static LOSS: Kernel = Kernel::new(source!("loss"), "nll_loss", &[&[FLOATS]]);
pub static TOTAL: Kernel = Kernel::new(source!("loss"), "nll_loss_total", &[&[FLOATS]]);
pub static BACKWARD: Kernel = Kernel::new(source!("loss"), "nll_loss_backward", &[&[FLOATS]]);
pub static KERNELS: &[&Kernel] = &[&LOSS, &TOTAL, &BACKWARD];

#[derive(Clone, Copy)]
#[repr(C)]
struct Targets {
    classes: *mut u8,
    faults: u64,
    samples: usize,
    class_count: usize,
    inner: usize,
    ignored: i64,
}

/// The kernels' `Targets` and `Reduction`, for scores of this shape.
fn describe(gpu: &Gpu, spec: LossSpec, target: &Buffer, shape: &[usize]) -> (Targets, i32) {
    let (classes, faults, ignored) = (target.address, gpu.faults(), spec.ignore_index);
    let reduction = match spec.reduction {
        Reduction::None => 0,
        Reduction::Mean => 1,
        _ => 2,
    };
    let inner = shape[2..].iter().product();
    (Targets { classes, faults, samples: shape[0] * inner, class_count: shape[1], inner, ignored }, reduction)
}

pub unsafe fn nll_loss(gpu: &Gpu, spec: LossSpec, inputs: Buffers, outputs: Buffers) -> Result<()> {
    let (x, results) = (&inputs[0], [outputs[0].address, outputs[1].address]);
    let (name, (targets, reduction)) = (c_type(x.dtype), describe(gpu, spec, &inputs[1], x.shape));
    let blocks = targets.samples.div_ceil(4096).min(512);
    let grid = Grid::new(blocks, targets.samples.next_multiple_of(32).min(512));
    let parts = gpu.workspace(if blocks > 1 { blocks * 16 } else { 0 })?;
    // SAFETY: the kernel checks the targets, and each block has room for its two sums.
    unsafe {
        launch!(gpu, LOSS[name], grid, [results, parts.address(), x.address, address(inputs, 2), targets, reduction])?;
        if blocks > 1 {
            let grid = Grid::new(1, blocks.next_multiple_of(32));
            launch!(gpu, TOTAL[name], grid, [results, parts.address(), blocks as u32, reduction])?;
        }
    }
    Ok(())
}

pub unsafe fn nll_loss_backward(gpu: &Gpu, spec: LossSpec, inputs: Buffers, dx: &Buffer) -> Result<()> {
    let (targets, reduction) = describe(gpu, spec, &inputs[1], dx.shape);
    let arrays = [dx.address, inputs[0].address, address(inputs, 2), inputs[3].address];
    // SAFETY: `dx` is contiguous, and the kernel checks the targets.
    unsafe {
        gpu.zero(dx.address, dx.numel() * dx.dtype.size())?;
        launch!(gpu, BACKWARD[c_type(dx.dtype)], Grid::over(targets.samples), [arrays, targets, reduction])
    }
}
