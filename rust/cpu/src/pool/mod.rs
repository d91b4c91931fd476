//! Pooling. Bands of several planes are transposed so that each lane pools one plane: vectors are then full for any
//! window, stride and width.

mod max_2x2;
mod reduce;
mod rows;
mod windows;

use crate::gemm::{Matrix, TASK_COST};
use crate::memory::Workspace;
use crate::number::with_real;
use crate::simd::scalar::Portable;
use crate::simd::{Real, Vector, at_level, with_simd};
use crate::threads::{parallel_for, parallel_with};
use max_2x2::MaxPool2x2;
use reduce::{Band, Integer, Kernel, Lanes, Pooling};
use rushlight_base::primitive::{AvgPoolSpec, Window};
use rushlight_base::{Buffer, Buffers, DType, Result, bail, ensure};
use std::sync::atomic::{AtomicBool, Ordering};
use windows::{TapOffsets, Windows};

/// How many pixels a band should have, so that its vectors stay in the L1 cache.
const BAND_PIXELS: usize = 512;
/// Bands that need more pixels than this are read in place, one plane at a time.
const MAX_BAND_PIXELS: usize = 1 << 16;

/// Runs `Primitive::MaxPool`.
pub(crate) unsafe fn max_pool(window: &Window, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
    let (x, y, position) = (&inputs[0], &outputs[0], outputs.optional(1));
    if let Some(pool) = MaxPool2x2::new(window, x, y, position) {
        // SAFETY: the caller promises the primitive's description.
        return with_real!(x.dtype, T => unsafe { pool.forward::<T>(x, y, position) });
    }
    let kernel = match (window, position) {
        (Window::Sliding(sliding), Some(Buffer { dtype: DType::U8, .. })) => Some(sliding.kernel),
        _ => None,
    };
    let fits = position.is_none() || kernel.is_some() || x.dtype != DType::F32 || volume(x) as u64 <= 1 << 32;
    ensure!(fits, NotImplemented, "float32 planes of more than 2^32 elements cannot be pooled with indices");
    // SAFETY: the windows were made for these buffers.
    unsafe { pool(&Windows::new(window, x.shape, y.shape, false)?, Pooling::Max { kernel }, x, y, position) }
}

/// Runs `Primitive::AvgPool`.
pub(crate) unsafe fn avg_pool(spec: &AvgPoolSpec, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
    let (x, y) = (&inputs[0], &outputs[0]);
    let windows = Windows::new(&spec.window, x.shape, y.shape, spec.count_padding)?;
    // SAFETY: the windows were made for these buffers.
    unsafe { pool(&windows, Pooling::Mean { divisor: spec.divisor }, x, y, None) }
}

/// Runs `Primitive::AvgPoolBackward`.
pub(crate) unsafe fn avg_pool_backward(spec: &AvgPoolSpec, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
    let (dy, dx) = (&inputs[0], &outputs[0]);
    let forward = &Windows::new(&spec.window, dx.shape, dy.shape, spec.count_padding)?;
    // SAFETY: the windows were made for these buffers.
    unsafe { pool(&forward.transposed()?, Pooling::MeanBackward { forward, divisor: spec.divisor }, dy, dx, None) }
}

fn volume(buffer: &Buffer<'_>) -> usize {
    buffer.shape[2..].iter().product()
}

unsafe fn pool(
    windows: &Windows,
    pooling: Pooling<'_>,
    x: &Buffer<'_>,
    y: &Buffer<'_>,
    position: Option<&Buffer<'_>>,
) -> Result<()> {
    fn kernels<T: Real>() -> (usize, [Kernel<T>; 2]) {
        let single = reduce::kernel::<Portable, T::Vec<Portable>>;
        at_level!(S => (T::Vec::<S>::LANES, [single, reduce::kernel::<S, T::Vec<S>>]))
    }
    // SAFETY: the caller's promise. Integers are only moved as floats, which keeps their bits.
    unsafe {
        let is_forward = !matches!(pooling, Pooling::MeanBackward { .. });
        match x.dtype {
            DType::F32 | DType::F64 if is_forward && position.is_none() && rows::applies(windows) => {
                rows::pool(windows, pooling, x, y);
                Ok(())
            }
            DType::F32 => pool_bands::<f32>(windows, pooling, kernels(), x, y, position),
            DType::F64 => pool_bands::<f64>(windows, pooling, kernels(), x, y, position),
            DType::I64 => {
                pool_bands::<f64>(windows, pooling, (1, [reduce::kernel::<Portable, Integer>; 2]), x, y, position)
            }
            other => bail!(NotImplemented, "there is no pooling for {other}"),
        }
    }
}

/// The kernels are for one lane and for `lanes`.
unsafe fn pool_bands<T: Real>(
    windows: &Windows,
    pooling: Pooling<'_>,
    (lanes, kernels): (usize, [Kernel<T>; 2]),
    x: &Buffer<'_>,
    y: &Buffer<'_>,
    position: Option<&Buffer<'_>>,
) -> Result<()> {
    let (planes, outputs, source_plane, target_plane) =
        (x.shape[0] * x.shape[1], windows.outputs(), volume(x), volume(y));
    // Bands cut the outermost dimension, so each is contiguous in its plane.
    let dim = (0..2).find(|&dim| windows.inputs[dim] > 1 || outputs[dim] > 1).unwrap_or(2);
    let (source_slice, target_slice) = (source_plane / windows.inputs[dim], target_plane / outputs[dim]);
    let thickness = (BAND_PIXELS * outputs[dim] / source_plane.max(target_plane)).clamp(2, 1 << 12).min(outputs[dim]);
    let bands = outputs[dim].div_ceil(thickness);
    let band_range = |band: usize| band * thickness..outputs[dim].min((band + 1) * thickness);
    let most_read = (0..bands).map(|band| windows.reach(dim, band_range(band)).len()).max().unwrap_or(0) * source_slice;
    let most_written = thickness * target_slice;
    let lanes = if planes < 3 || most_read.max(most_written) > MAX_BAND_PIXELS { 1 } else { lanes };
    let make = || Workspace::<T>::new(lanes * (3 * most_written + if lanes > 1 { most_read } else { 0 }));
    let grain = TASK_COST / (12 * (most_read + most_written));
    parallel_with(planes.div_ceil(lanes) * bands, grain, &make, &|scratch, item| {
        let (first, range) = (item / bands * lanes, band_range(item % bands));
        let (count, reach, written) =
            (lanes.min(planes - first), windows.reach(dim, range.clone()), range.len() * target_slice);
        let [values, positions, turned, copy] =
            [0, 1, 2, 3].map(|part| scratch.ptr().wrapping_add(part * lanes * most_written));
        let (skipped, start) = (reach.start * source_slice, first * target_plane + range.start * target_slice);
        let mut band = Band { windows, outputs: outputs.map(|size| 0..size), inputs: x.ptr(), values, positions };
        band.outputs[dim] = range;
        band.inputs = band.inputs.wrapping_add(first * source_plane);
        // SAFETY: the scratch memory fits the largest band, and each item writes its own part of its own planes.
        unsafe {
            if lanes > 1 {
                let planes = Matrix::by_rows(band.inputs.add(skipped), source_plane);
                planes.transposed().pack(reach.len() * source_slice, count, copy, lanes);
                band.inputs = copy.wrapping_sub(skipped * lanes);
            }
            kernels[usize::from(lanes > 1)](&band, pooling);
            Matrix::by_rows(values, lanes).transposed().copy_to(count, written, y.ptr::<T>().add(start), target_plane);
            if let Some(position) = position {
                Matrix::by_rows(positions, lanes).transposed().copy_to(count, written, turned, written);
                with_simd!(_S => for plane in 0..count {
                    store_positions(turned.add(plane * written), written, position, start + plane * target_plane);
                });
            }
        }
    })
}

/// Converts integers that have the size of `T` to the dtype of `target`.
#[inline(always)]
unsafe fn store_positions<T>(source: *const T, count: usize, target: &Buffer<'_>, start: usize) {
    // SAFETY: the caller promises `count` elements on both sides.
    unsafe {
        let read = |at| {
            if size_of::<T>() == 4 { i64::from(*source.cast::<u32>().add(at)) } else { *source.cast::<i64>().add(at) }
        };
        if target.dtype == DType::U8 {
            let target = target.ptr::<u8>().add(start);
            (0..count).for_each(|at| *target.add(at) = read(at) as u8);
        } else {
            let target = target.ptr::<i64>().add(start);
            (0..count).for_each(|at| *target.add(at) = read(at));
        }
    }
}

/// Runs `Primitive::MaxPoolBackward`.
pub(crate) unsafe fn max_pool_backward(window: &Window, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
    let (dy, position, dx) = (&inputs[0], &inputs[1], &outputs[0]);
    // SAFETY: the caller promises the primitive's description.
    unsafe {
        if let Some(pool) = MaxPool2x2::new(window, dx, dy, Some(position)) {
            return with_real!(dx.dtype, T => pool.backward::<T>(dy, position, dx));
        }
        match dx.dtype {
            DType::F32 => route::<<f32 as Real>::Vec<Portable>>(window, dy, position, dx),
            DType::F64 => route::<<f64 as Real>::Vec<Portable>>(window, dy, position, dx),
            DType::I64 => route::<Integer>(window, dy, position, dx),
            other => bail!(NotImplemented, "there is no pooling for {other}"),
        }
    }
}

/// Adds each gradient to the input that won its window.
unsafe fn route<L: Lanes>(window: &Window, dy: &Buffer<'_>, position: &Buffer<'_>, dx: &Buffer<'_>) -> Result<()> {
    let taps = match (window, position.dtype) {
        (Window::Sliding(sliding), DType::U8) => Some(TapOffsets::new(sliding, dx.shape, dy.shape)?),
        _ => None,
    };
    let (inputs, outputs, strayed) = (volume(dx), volume(dy), AtomicBool::new(false));
    parallel_for(dx.shape[0] * dx.shape[1], TASK_COST / (inputs / 4 + 4 * outputs), |planes| {
        // SAFETY: each task has its own planes, and an offset is checked against the plane before it is used.
        planes.for_each(|plane| unsafe {
            let (sums, first) = (dx.ptr::<L::Elem>().add(plane * inputs), plane * outputs);
            let (gradients, inputs, strayed) = (dy.ptr::<L::Elem>().add(first), inputs, &strayed);
            let add = move |output: usize, offset: usize| match offset < inputs {
                true => L::read(sums.add(offset)).plus(L::read(gradients.add(output))).write(sums.add(offset)),
                false => strayed.store(true, Ordering::Relaxed),
            };
            sums.write_bytes(0, inputs);
            if let Some(taps) = &taps {
                return taps.each(std::slice::from_raw_parts(position.ptr::<u8>().add(first), outputs), add);
            }
            let offsets = std::slice::from_raw_parts(position.ptr::<i64>().add(first), outputs);
            offsets.iter().enumerate().for_each(|(output, &offset)| add(output, offset as usize));
        });
    });
    ensure!(!strayed.into_inner(), Index, "a pooling index is out of range for planes of {inputs} elements");
    Ok(())
}
