//! Max and average pooling. All functions here require what their primitive's description says.

use crate::kernel::c_type;
use crate::spatial::{Geometry, POINTWISE, volume};
use crate::teams::{NUMBERS, Teams};
use crate::walk::thread_each;
use crate::{Gpu, Kernel};
use rushlight_base::primitive::{AvgPoolSpec, Combine, Window};
use rushlight_base::{Backend, Buffer, Buffers, DType, Primitive, Result};
use std::ptr::null_mut;

pub static MAX: Kernel = Kernel::new(source!("pool"), "max_pool", NUMBERS);
pub static MAX_BACKWARD: Kernel = Kernel::new(source!("pool"), "max_pool_backward", NUMBERS);
pub static AVG: Kernel = Kernel::new(source!("pool"), "avg_pool", NUMBERS);
pub static AVG_BACKWARD: Kernel = Kernel::new(source!("pool"), "avg_pool_backward", NUMBERS);
pub static KERNELS: &[&Kernel] = &[&MAX, &MAX_BACKWARD, &AVG, &AVG_BACKWARD];

/// The geometry, and the kernels' `Windows`.
fn describe(window: &Window, count_padding: bool, x: &Buffer, y: &Buffer) -> Result<(Geometry, i32)> {
    Ok(match window {
        Window::Sliding(sliding) => (Geometry::new(sliding, x.shape, y.shape)?, i32::from(count_padding)),
        Window::Adaptive => (Geometry::new(&POINTWISE, x.shape, y.shape)?, 2),
    })
}

/// A thread for each window, unless neighbouring threads would then read far apart.
fn teams(window: &Window, x: &Buffer, y: &Buffer, most: usize) -> Teams {
    let taps = match window {
        Window::Sliding(sliding) => sliding.kernel.iter().product::<usize>().min(volume(x.shape)),
        Window::Adaptive => volume(x.shape) / volume(y.shape),
    };
    let apart = volume(x.shape) / volume(y.shape) >= 16;
    Teams::new(y.numel(), if apart && taps >= 32 { (taps / 8).clamp(8, most) } else { 1 })
}

pub unsafe fn max_pool(gpu: &Gpu, window: &Window, x: &Buffer, outputs: Buffers) -> Result<()> {
    let y = &outputs[0];
    let ((geometry, windows), Teams { grid, threads }) = (describe(window, false, x, y)?, teams(window, x, y, 32));
    let of_type = |dtype| outputs.optional(1).filter(|it| it.dtype == dtype).map_or(null_mut(), |it| it.address);
    let arrays = [y.address, of_type(DType::U8), of_type(DType::I64), x.address];
    // SAFETY: the geometry is that of these buffers.
    unsafe { launch!(gpu, MAX[c_type(x.dtype)], grid, [arrays, geometry, y.numel(), windows, threads]) }
}

pub unsafe fn max_pool_backward(gpu: &Gpu, window: &Window, inputs: Buffers, dx: &Buffer) -> Result<()> {
    let (dy, position, count) = (&inputs[0], &inputs[1], dx.numel());
    if position.dtype == DType::U8 {
        let (arrays, (geometry, _)) = ([dx.address, dy.address, position.address], describe(window, false, dx, dy)?);
        // SAFETY: the geometry is that of these buffers, and a position is only compared.
        return unsafe { launch!(gpu, MAX_BACKWARD[c_type(dx.dtype)], thread_each(count), [arrays, geometry, count]) };
    }
    // An offset may name any place in its plane, so this is a scatter.
    let [from, to] =
        [dy, dx].map(|buffer| [[dx.shape[0] * dx.shape[1], volume(buffer.shape)], [volume(buffer.shape), 1]]);
    let [index, source, target] = [(position, &from), (dy, &from), (dx, &to)]
        .map(|(buffer, [shape, strides])| Some(Buffer { shape, strides, ..*buffer }));
    let scatter = Primitive::Scatter { dim: 1, combine: Some(Combine::Sum) };
    // SAFETY: these are the same contiguous arrays, with a row for each plane.
    unsafe {
        gpu.zero(dx.address, count * dx.dtype.size())?;
        gpu.run(&scatter, Buffers(&[index, source]), Buffers(&[target]))
    }
}

pub unsafe fn avg_pool(gpu: &Gpu, spec: &AvgPoolSpec, x: &Buffer, y: &Buffer) -> Result<()> {
    let (geometry, windows) = describe(&spec.window, spec.count_padding, x, y)?;
    let (Teams { grid, threads }, arrays) = (teams(&spec.window, x, y, 256), [y.address, x.address]);
    let (divisor, given) = (spec.divisor.unwrap_or(0), i32::from(spec.divisor.is_some()));
    // SAFETY: the geometry is that of these buffers.
    unsafe { launch!(gpu, AVG[c_type(x.dtype)], grid, [arrays, geometry, y.numel(), divisor, given, windows, threads]) }
}

pub unsafe fn avg_pool_backward(gpu: &Gpu, spec: &AvgPoolSpec, dy: &Buffer, dx: &Buffer) -> Result<()> {
    let (geometry, windows) = describe(&spec.window, spec.count_padding, dx, dy)?;
    let (name, count, arrays) = (c_type(dx.dtype), dx.numel(), [dx.address, dy.address]);
    let (divisor, given) = (spec.divisor.unwrap_or(0), i32::from(spec.divisor.is_some()));
    // SAFETY: the geometry is that of these buffers.
    unsafe { launch!(gpu, AVG_BACKWARD[name], thread_each(count), [arrays, geometry, count, divisor, given, windows]) }
}
