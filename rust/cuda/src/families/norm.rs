//! Batch, layer and RMS norm. All functions here require what their primitive's description says.

use crate::kernel::{FLOATS, c_type};
use crate::teams::{FULL_DEVICE, Size, Teams, add_parts, address, bands, columns, wide};
use crate::walk::thread_each;
use crate::{Gpu, Kernel, Workspace};
use rushlight_base::{Buffer, Buffers, Result};
use std::ptr::null_mut;

pub static ROW: Kernel = Kernel::new(source!("row_norm"), "row_norm", &[&[FLOATS]]);
pub static ROW_BACKWARD: Kernel = Kernel::new(source!("row_norm"), "row_norm_backward", &[&[FLOATS]]);
pub static ROW_PARAMETERS: Kernel = Kernel::new(source!("row_norm"), "row_norm_parameter_sums", &[&[FLOATS]]);
pub static SUMS: Kernel = Kernel::new(source!("channel_norm"), "channel_sums", &[&[FLOATS]]);
pub static COLUMN_SUMS: Kernel = Kernel::new(source!("channel_norm"), "channel_column_sums", &[&[FLOATS]]);
pub static STATS: Kernel = Kernel::new(source!("channel_norm"), "channel_stats", &[&[FLOATS]]);
pub static GRADIENTS: Kernel = Kernel::new(source!("channel_norm"), "channel_gradients", &[&[&["float", "double"]]]);
pub static CHANNEL: Kernel = Kernel::new(source!("channel_norm"), "channel_norm", &[&[FLOATS]]);
pub static CHANNEL_BACKWARD: Kernel = Kernel::new(source!("channel_norm"), "channel_norm_backward", &[&[FLOATS]]);
pub static KERNELS: &[&Kernel] =
    &[&ROW, &ROW_BACKWARD, &ROW_PARAMETERS, &SUMS, &COLUMN_SUMS, &STATS, &GRADIENTS, &CHANNEL, &CHANNEL_BACKWARD];

/// The most loads in one thread's running sum.
const LONGEST_RUN: usize = 64;

pub unsafe fn row_norm(gpu: &Gpu, eps: f64, centered: bool, inputs: Buffers, outputs: Buffers) -> Result<()> {
    let (x, centered) = (&inputs[0], i32::from(centered));
    let (rows, n) = (x.shape[0], x.shape[1]);
    let Teams { grid, threads } = Teams::for_rows(rows, n, x.dtype);
    let [results, given] = [outputs, inputs].map(|buffers| [0, 1, 2].map(|position| address(buffers, position)));
    // SAFETY: the buffers hold these rows.
    unsafe { launch!(gpu, ROW[c_type(x.dtype)], grid, [results, given, rows, n, eps, threads, centered]) }
}

pub unsafe fn row_norm_backward(gpu: &Gpu, centered: bool, inputs: Buffers, outputs: Buffers) -> Result<()> {
    let (x, saved) = (&inputs[1], [0, 1, 2, 3].map(|position| inputs[position].address));
    let (name, rows, n) = (c_type(x.dtype), x.shape[0], x.shape[1]);
    let gradients = [outputs.optional(1), outputs.optional(2)];
    if gradients.iter().any(Option::is_some) {
        let (band, count) = bands(rows, FULL_DEVICE.div_ceil(16 * n).max(rows / (16 * LONGEST_RUN)), 128);
        let bytes = if count > 1 { count * n * wide(x.dtype).size() } else { 0 };
        let parts = gpu.workspace(2 * bytes)?;
        let sums = [0, 1].map(|which| match gradients[which] {
            Some(_) if count > 1 => parts.address().wrapping_add(which * bytes),
            _ => address(outputs, which + 1),
        });
        // SAFETY: each sum that is wanted has a row for each band.
        unsafe {
            launch!(gpu, ROW_PARAMETERS[name], columns(n, band, count), [sums, saved, rows, n, band])?;
            for (gradient, sums) in gradients.into_iter().zip(sums).filter(|_| count > 1) {
                gradient.map_or(Ok(()), |gradient| add_parts(gpu, sums, count, gradient))?;
            }
        }
    }
    let Some(dx) = outputs.optional(0) else { return Ok(()) };
    let (Teams { grid, threads }, weight) = (Teams::for_rows(rows, n, x.dtype), address(inputs, 4));
    // SAFETY: the buffers hold these rows.
    unsafe {
        launch!(gpu, ROW_BACKWARD[name], grid, [dx.address, saved, weight, rows, n, threads, i32::from(centered)])
    }
}

/// `Statistics` in `channel_norm.cu`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Statistics {
    arrays: [*mut u8; 4],
    momentum: f64,
}

const NO_STATISTICS: Statistics = Statistics { arrays: [null_mut(); 4], momentum: 0.0 };

/// Each channel's partial `Sums`, and how many of them it has. `gradient` is `dy` and the mean, or two nulls. Where one
/// team sums a whole channel, it writes any `statistics` itself, and leaves no parts.
unsafe fn channel_sums<'g>(
    gpu: &'g Gpu,
    x: &Buffer,
    gradient: [*mut u8; 2],
    statistics: Option<Statistics>,
) -> Result<(Workspace<'g>, usize)> {
    let (name, shape @ [n, c, l]) = (c_type(x.dtype), [x.shape[0], x.shape[1], x.shape[2]]);
    if l < 16 {
        let (band, count) = bands(n, FULL_DEVICE.div_ceil(16 * c * l).max(n / (16 * LONGEST_RUN)), 128);
        let (parts, grid) = (gpu.workspace(16 * c * l * count)?, columns(c * l, band, count));
        // SAFETY: the caller promises the arrays, and each column of each band has room for its sums.
        unsafe { launch!(gpu, COLUMN_SUMS[name], grid, [parts.address(), x.address, gradient, shape, band]) }?;
        return Ok((parts, l * count));
    }
    let packs = (l * x.dtype.size()).div_ceil(16);
    let (band, count) = bands(n * packs, FULL_DEVICE.div_ceil(256 * c).max(n * packs / (256 * LONGEST_RUN)), 1024);
    let Teams { grid, threads } = Teams::new(c, band.div_ceil(4).min(256)).in_bands(count);
    let (statistics, count) = match statistics {
        Some(statistics) if count == 1 => (statistics, 0),
        _ => (NO_STATISTICS, count),
    };
    let (parts, packs) = (gpu.workspace(16 * c * count)?, Size::new(packs)?);
    // SAFETY: the caller promises the arrays, and each channel of each band has room for its sums.
    unsafe {
        launch!(gpu, SUMS[name], grid, [parts.address(), statistics, x.address, gradient, shape, packs, band, threads])
    }?;
    Ok((parts, count))
}

/// Teams that add `count` parts for each channel.
fn adders(channels: usize, count: usize) -> Teams {
    Teams::new(channels, count.div_ceil(4).min(256))
}

/// `momentum` is for the running statistics, if the outputs have them.
pub unsafe fn channel_stats(gpu: &Gpu, momentum: f64, x: &Buffer, outputs: Buffers) -> Result<()> {
    let statistics = Statistics { arrays: [0, 1, 2, 3].map(|position| address(outputs, position)), momentum };
    // SAFETY: the outputs have a number for each channel.
    unsafe {
        let (parts, count @ 1..) = channel_sums(gpu, x, [null_mut(); 2], Some(statistics))? else { return Ok(()) };
        let (Teams { grid, threads }, shape) = (adders(x.shape[1], count), [x.shape[0], x.shape[1], x.shape[2]]);
        launch!(gpu, STATS[c_type(x.dtype)], grid, [statistics, parts.address(), x.address, count, shape, threads])
    }
}

pub unsafe fn channel_norm(gpu: &Gpu, eps: f64, inputs: Buffers, y: &Buffer) -> Result<()> {
    let (count, sizes) = (y.numel(), [Size::new(y.shape[1])?, Size::new(y.shape[2])?]);
    let (grid, given) =
        (thread_each((count * y.dtype.size()).div_ceil(16)), [0, 1, 2, 3, 4].map(|at| address(inputs, at)));
    // SAFETY: the parameters have a number for each channel.
    unsafe { launch!(gpu, CHANNEL[c_type(y.dtype)], grid, [y.address, given, count, sizes, eps]) }
}

pub unsafe fn channel_norm_backward(
    gpu: &Gpu,
    eps: f64,
    own_stats: Option<usize>,
    inputs: Buffers,
    outputs: Buffers,
) -> Result<()> {
    let (dy, x, given) = (&inputs[0], &inputs[1], [2, 3, 4].map(|position| address(inputs, position)));
    let (c, gradients, wide) = (x.shape[1], [address(outputs, 1), address(outputs, 2)], wide(x.dtype));
    let lines = gpu.workspace(4 * c * wide.size())?;
    // SAFETY: the parameters and `lines` have an entry for each channel. The last kernel alone writes `dx`, and each
    // of its threads only what it has read, so `dx` may be `dy`.
    unsafe {
        let (parts, count) = match own_stats.is_some() || gradients != [null_mut(); 2] {
            true => channel_sums(gpu, x, [dy.address, given[0]], None)?,
            false => (gpu.workspace(0)?, 0),
        };
        let (Teams { grid, threads }, numbers) =
            (adders(c, count * own_stats.unwrap_or(1)), [(x.numel() / c) as f64, eps]);
        let (lines, parts, own) = (lines.address(), parts.address(), own_stats.unwrap_or(0));
        launch!(gpu, GRADIENTS[c_type(wide)], grid, [lines, gradients, parts, given, count, c, numbers, own, threads])?;
        let Some(dx) = outputs.optional(0) else { return Ok(()) };
        // With fixed statistics the gradient is only scaled, and `x` plays no part.
        let terms = if own_stats.is_some() { [x.address, dy.address] } else { [dy.address, null_mut()] };
        let (grid, sizes) =
            (thread_each((x.numel() * x.dtype.size()).div_ceil(16)), [Size::new(c)?, Size::new(x.shape[2])?]);
        launch!(gpu, CHANNEL_BACKWARD[c_type(x.dtype)], grid, [dx.address, terms, lines, x.numel(), sizes])
    }
}
