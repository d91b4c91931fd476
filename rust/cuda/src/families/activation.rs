//! The activations that have settings.

use crate::kernel::{FLOATS, c_type};
use crate::walk::{Rows, vector_length};
use crate::{Gpu, Kernel};
use rushlight_base::primitive::Activation;
use rushlight_base::{Buffer, Result};

pub static ACTIVATE: Kernel = Kernel::new(source!("activation"), "activate", &[&[FLOATS]]);
pub static KERNELS: &[&Kernel] = &[&ACTIVATE];

/// Runs `Primitive::Activate`, or with `dy` its backward form.
pub unsafe fn activate(gpu: &Gpu, activation: Activation, dy: Option<&Buffer>, x: &Buffer, y: &Buffer) -> Result<()> {
    let kind: i32 = match activation {
        Activation::Hardsigmoid => 0,
        Activation::Hardswish => 1,
        Activation::Elu { .. } => 2,
        Activation::Softplus { .. } => 3,
        Activation::Mish => 4,
        Activation::Huber { .. } => 5,
        Activation::Threshold { .. } => 6,
        Activation::Shrink { .. } => 7,
        Activation::NanToNum { .. } => 8,
        Activation::Fraction => 9,
    };
    let rows = Rows::over(gpu, [Some(y), Some(x), dy], vector_length(y.dtype))?;
    let ([a, b, c], dy) = (activation.settings(), dy.map_or(std::ptr::null_mut(), |dy| dy.address));
    let grid = rows.value.grid();
    // SAFETY: the rows are those of the arrays.
    unsafe { launch!(gpu, ACTIVATE[c_type(y.dtype)], grid, [y.address, x.address, dy, kind, a, b, c, rows.value]) }
}
