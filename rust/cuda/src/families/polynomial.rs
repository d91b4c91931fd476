//! Polynomials. All functions here require what their primitive's description says.

use crate::kernel::{REALS, c_type};
use crate::teams::address;
use crate::{Gpu, Grid, Kernel};
use rushlight_base::{Buffer, Buffers, Result};

pub static HORNER: Kernel = Kernel::new(source!("polynomial"), "horner", &[&[REALS]]);
pub static THREE_TERMS: Kernel = Kernel::new(source!("polynomial"), "three_terms", &[&[&["double"]]]);
pub static KERNELS: &[&Kernel] = &[&HORNER, &THREE_TERMS];

pub unsafe fn horner(gpu: &Gpu, center: f64, x: &Buffer, table: &Buffer, y: &Buffer) -> Result<()> {
    let (arrays, total) = ([y.address, x.address, table.address], y.numel());
    // SAFETY: the caller's promise.
    unsafe { launch!(gpu, HORNER[c_type(y.dtype)], Grid::over(total), [arrays, total, table.shape[0], center]) }
}

pub unsafe fn three_terms(gpu: &Gpu, inputs: Buffers, y: &Buffer) -> Result<()> {
    let (table, total) = (&inputs[1], y.numel());
    let arrays = [y.address, inputs[0].address, table.address, address(inputs, 2)];
    // SAFETY: the caller's promise.
    unsafe { launch!(gpu, THREE_TERMS[c_type(y.dtype)], Grid::over(total), [arrays, total, table.shape[0]]) }
}
