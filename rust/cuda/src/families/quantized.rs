//! Layers with integer weights, which are widened as they are read. All functions here require what their primitive's
//! description says.

use super::conv::{self, Pass};
use super::copy::copy;
use crate::kernel::c_type;
use crate::{Gpu, Grid, Kernel};
use rushlight_base::primitive::{ConvSpec, PANEL};
use rushlight_base::{Buffer, Buffers, Dims, Layout, Result};
use std::ptr::null_mut;

const INPUTS: &[&str] = &["float", "f16", "bf16"];
/// As in the kernel.
const ROWS: usize = 4;

pub static DEQUANTIZE: Kernel = Kernel::new(source!("quantized"), "dequantize", &[&[INPUTS]]);
pub static LINEAR: Kernel = Kernel::new(source!("quantized"), "quantized_linear", &[&[INPUTS]]);
pub static ROUND: Kernel = Kernel::new(source!("quantized"), "round_input", &[&[INPUTS]]);
pub static WIDEN: Kernel = Kernel::new(source!("quantized"), "widen_filters", &[&[INPUTS]]);
pub static KERNELS: &[&Kernel] = &[&DEQUANTIZE, &LINEAR, &ROUND, &WIDEN];

#[derive(Clone, Copy)]
#[repr(C)]
struct Matrix {
    /// The values, the multipliers and the scales.
    arrays: [*mut u8; 3],
    /// The outputs, the blocks and the bits.
    sizes: [usize; 3],
}

fn address(inputs: Buffers, position: usize) -> *mut u8 {
    inputs.optional(position).map_or(null_mut(), |buffer| buffer.address)
}

fn matrix(inputs: Buffers, first: usize) -> Matrix {
    let sizes = [inputs[first + 2].shape[0], inputs[first].shape[1], inputs[first].shape[2]];
    Matrix { arrays: [0, 1, 2].map(|array| address(inputs, first + array)), sizes }
}

pub unsafe fn dequantize(gpu: &Gpu, inputs: Buffers, y: &Buffer) -> Result<()> {
    let (matrix, index, rows, length) = (matrix(inputs, 0), address(inputs, 3), y.shape[0], y.shape[1]);
    let grid = Grid::over(rows * length.div_ceil(4));
    // SAFETY: the buffers are contiguous, and the kernel checks each index.
    unsafe { launch!(gpu, DEQUANTIZE[c_type(y.dtype)], grid, [y.address, matrix, index, rows, length, gpu.faults()]) }
}

pub unsafe fn linear(gpu: &Gpu, inputs: Buffers, y: &Buffer) -> Result<()> {
    let (x, matrix, bias, rows) = (&inputs[0], matrix(inputs, 1), address(inputs, 4), y.shape[0]);
    let grid = Grid::new(rows.div_ceil(ROWS) * y.shape[1].div_ceil(PANEL), PANEL * PANEL);
    // SAFETY: the buffers are contiguous, and the grid has a block for each panel and run of rows.
    unsafe { launch!(gpu, LINEAR[c_type(y.dtype)], grid, [y.address, x.address, matrix, bias, rows, x.shape[1]]) }
}

/// A convolution of floats, on the values that the integers stand for.
pub unsafe fn conv(gpu: &Gpu, spec: &ConvSpec, inputs: Buffers, y: &Buffer) -> Result<()> {
    let (x, weight, dtype) = (&inputs[0], &inputs[1], y.dtype);
    let (count, outputs) = (weight.numel(), weight.shape[0]);
    let room = |elements: usize| gpu.workspace(elements * dtype.size());
    let (rounded, filters, bias) = (room(x.numel())?, room(count)?, room(outputs)?);
    let [images, wide, results] = [x, weight, y].map(|planar| {
        let deep = |values: &[usize], depth| Dims::from_slice(&[values[0], values[1], depth, values[2], values[3]]);
        Layout { shape: deep(planar.shape, 1), strides: deep(planar.strides, planar.numel()), offset: 0 }
    });
    fn volumes<'a>(like: &Buffer<'a>, address: *mut u8, layout: &'a Layout) -> Buffer<'a> {
        Buffer { address, shape: &layout.shape, strides: &layout.strides, ..*like }
    }
    // SAFETY: the input has no gaps, and each workspace has room for its array.
    unsafe {
        let quantizer = [inputs[3].address, inputs[4].address];
        launch!(
            gpu,
            ROUND[c_type(dtype)],
            Grid::over(x.numel()),
            [rounded.address(), x.address, quantizer, x.numel()]
        )?;
        let stored = [weight.address, inputs[2].address];
        launch!(gpu, WIDEN[c_type(dtype)], Grid::over(count), [filters.address(), stored, count, count / outputs])?;
        let narrowed = inputs.optional(5).map(|given| Buffer { address: bias.address(), dtype, ..*given });
        narrowed.map_or(Ok(()), |narrowed| copy(gpu, &inputs[5], &narrowed))?;
        let operands =
            [Some(volumes(y, rounded.address(), &images)), Some(volumes(y, filters.address(), &wide)), narrowed];
        conv::conv(gpu, Pass::Forward, spec, Buffers(&operands), &volumes(y, y.address, &results))
    }
}
