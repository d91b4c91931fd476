//! Softmax and log-softmax. All functions here require what their primitive's description says.

use crate::kernel::{FLOATS, c_type};
use crate::teams::{Teams, columns};
use crate::{Gpu, Kernel};
use rushlight_base::{Buffer, Result};

pub static ROWS: Kernel = Kernel::new(source!("softmax"), "softmax_rows", &[&[FLOATS]]);
pub static COLUMNS: Kernel = Kernel::new(source!("softmax"), "softmax_columns", &[&[FLOATS]]);
pub static ROWS_BACKWARD: Kernel = Kernel::new(source!("softmax"), "softmax_rows_backward", &[&[FLOATS]]);
pub static COLUMNS_BACKWARD: Kernel = Kernel::new(source!("softmax"), "softmax_columns_backward", &[&[FLOATS]]);
pub static KERNELS: &[&Kernel] = &[&ROWS, &COLUMNS, &ROWS_BACKWARD, &COLUMNS_BACKWARD];

pub unsafe fn softmax(gpu: &Gpu, log: bool, x: &Buffer, y: &Buffer) -> Result<()> {
    let (lines, n, inner, log) = (x.shape[0] * x.shape[2], x.shape[1], x.shape[2], i32::from(log));
    let (name, Teams { grid, threads }) = (c_type(x.dtype), Teams::for_rows(lines, n, x.dtype));
    // SAFETY: the buffers hold these lines.
    unsafe {
        match inner {
            1 => launch!(gpu, ROWS[name], grid, [y.address, x.address, lines, n, threads, log]),
            _ => launch!(gpu, COLUMNS[name], columns(lines, n, 1), [y.address, x.address, lines, n, inner, log]),
        }
    }
}

pub unsafe fn softmax_backward(gpu: &Gpu, log: bool, dy: &Buffer, y: &Buffer, dx: &Buffer) -> Result<()> {
    let (lines, n, inner, log) = (y.shape[0] * y.shape[2], y.shape[1], y.shape[2], i32::from(log));
    let (name, Teams { grid, threads }) = (c_type(y.dtype), Teams::for_rows(lines, n, y.dtype));
    let arrays = [dx.address, dy.address, y.address];
    // SAFETY: the buffers hold these lines. A thread writes only what it has itself read, so `dx` may be `dy`.
    unsafe {
        match inner {
            1 => launch!(gpu, ROWS_BACKWARD[name], grid, [arrays, lines, n, threads, log]),
            _ => launch!(gpu, COLUMNS_BACKWARD[name], columns(lines, n, 1), [arrays, lines, n, inner, log]),
        }
    }
}
