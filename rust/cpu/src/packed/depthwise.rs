//! Convolutions in which each channel has a kernel of its own. A lane is a channel.

use super::epilogue::{Output, clamp};
use super::images::{Axis, Images};
use super::tile::advanced;
use crate::gemm::TASK_COST;
use crate::memory::Workspace;
use crate::number::with_stored;
use crate::simd::{Simd, Stored, Vector, at_level};
use crate::threads::{free_threads, parallel_tasks, share};
use rushlight_base::{Buffer, DType, Result};
use std::ops::Range;
use std::ptr::null_mut;

/// The neighbouring outputs that are summed at once. Their sums and the widest row of taps fit in 16 registers.
const PIXELS: usize = 7;
/// About how many outputs of a row are computed before the epilogue sees them.
const PIECE: usize = 8192;

/// Weights as `[rows, columns, channels]`.
pub(super) struct Depthwise {
    memory: Workspace<u8>,
    dtype: DType,
}

/// A row of inputs, and the weights of the row of taps that reads it.
type RowOfTaps = [*const u8; 2];

/// Some outputs of one row.
struct Piece<'a> {
    rows: &'a [RowOfTaps],
    columns: &'a Axis,
    outputs: Range<usize>,
    /// The distance between input pixels, in elements.
    step: usize,
    bias: &'a [f32],
    bounds: [f32; 2],
    /// Where the first output goes as float32. If that is null, it goes to `results` in the weights' dtype.
    sums: *mut f32,
    results: *mut u8,
}

type Kernel = unsafe fn(&Piece<'_>);

impl Depthwise {
    /// # Safety
    /// `weight` is a valid `[channels, 1, rows, columns]`.
    pub unsafe fn pack(weight: &Buffer<'_>) -> Result<Depthwise> {
        let packed = Depthwise { memory: Workspace::new(weight.numel() * weight.dtype.size())?, dtype: weight.dtype };
        // SAFETY: the caller's promise.
        packed.each_weight(weight, |plain, own, size| unsafe { own.copy_from_nonoverlapping(plain, size) });
        Ok(packed)
    }

    /// # Safety
    /// `weight` is writable, and has the shape and dtype of what was packed.
    pub unsafe fn unpack(&self, weight: &Buffer<'_>) {
        // SAFETY: the caller's promise.
        self.each_weight(weight, |plain, own, size| unsafe { plain.copy_from_nonoverlapping(own, size) })
    }

    fn each_weight(&self, weight: &Buffer<'_>, visit: impl Fn(*mut u8, *mut u8, usize)) {
        let (shape, strides, size) = (weight.shape, weight.strides, self.dtype.size());
        for (tap, channel) in (0..shape[2] * shape[3]).flat_map(|tap| (0..shape[0]).map(move |channel| (tap, channel)))
        {
            let plain = channel * strides[0] + tap / shape[3] * strides[2] + tap % shape[3] * strides[3];
            let own = tap * shape[0] + channel;
            visit(weight.address.wrapping_add(plain * size), self.memory.ptr().wrapping_add(own * size), size);
        }
    }

    pub fn bytes(&self) -> usize {
        self.memory.len()
    }

    /// # Safety
    /// The images and the output have the weights' dtype and channels, and the output a row for each output pixel.
    pub unsafe fn run(&self, bias: &[f32], images: &Images, output: &Output) -> Result<()> {
        let (Images { rows, columns, .. }, channels, size) = (images, bias.len(), self.dtype.size());
        let (kernel, lanes) = with_stored!(self.dtype, T => at_level!(S => choose::<S, T>(columns, channels)));
        let mut output = *output;
        let bounds = output.take_bounds().unwrap_or([f32::NEG_INFINITY, f32::INFINITY]);
        let is_finished = output.residual.is_none() && output.activation.is_none();
        let pieces = (columns.outputs / (PIECE / channels).max(4 * PIXELS)).max(1);
        let (items, cost) = (images.count * rows.outputs * pieces, images.pixels() * (rows.taps * columns.taps + 4));
        let workers = free_threads().min(cost * channels.div_ceil(lanes) / TASK_COST).max(1);
        let tasks = if workers == 1 { 1 } else { items.min(4 * workers) };
        let sums = if is_finished { 0 } else { columns.outputs.div_ceil(pieces) * channels };
        let [sums, table] = [sums, rows.taps * size_of::<RowOfTaps>() / 4].map(|floats| floats.next_multiple_of(32));
        let memory = Workspace::<f32>::new(workers * (sums + table))?;
        // SAFETY: the caller's promise. Each worker has its own scratch memory, and each item its own outputs.
        parallel_tasks(workers, tasks, &|worker, task| unsafe {
            let scratch = memory.ptr().add(worker * (sums + table));
            let table = scratch.add(sums).cast::<RowOfTaps>();
            for item in share(items, tasks, task) {
                let (line, outputs, mut count) = (item / pieces, share(columns.outputs, pieces, item % pieces), 0);
                for tap in 0..rows.taps {
                    if let Some(row) = rows.input(line % rows.outputs, tap) {
                        let weights = self.memory.ptr().add(tap * columns.taps * channels * size);
                        *table.add(count) = [images.row(line / rows.outputs, row, 0), weights];
                        count += 1;
                    }
                }
                let (output, pixels) = (output.from(line * columns.outputs + outputs.start, 0), outputs.len());
                let (rows, step) = (std::slice::from_raw_parts(table, count), images.pixel_step / size);
                let sums = if is_finished { null_mut() } else { scratch };
                kernel(&Piece { rows, columns, outputs, step, bias, bounds, sums, results: output.start });
                if !is_finished {
                    output.finish(sums, channels, [pixels, channels]);
                }
            }
        });
        Ok(())
    }
}

/// The kernel for a shape, and the level's lanes.
fn choose<S: Simd, T: Stored<Wide = f32>>(columns: &Axis, channels: usize) -> (Kernel, usize) {
    let (lanes, any_shape) = (S::F32::LANES, any_shape::<S, T>);
    if const { S::F32::LANES == 1 } {
        return (any_shape, lanes);
    }
    let fits = columns.dilation == 1 && columns.padding <= columns.taps / 2 && columns.outputs >= PIXELS;
    let kernel: Kernel = match (columns.taps, columns.stride) {
        _ if !fits || channels < lanes => any_shape,
        (3, 1) => sliding::<S, T, 3, 1>,
        (3, 2) => sliding::<S, T, 3, 2>,
        (5, 1) => sliding::<S, T, 5, 1>,
        (5, 2) => sliding::<S, T, 5, 2>,
        (7, 1) => sliding::<S, T, 7, 1>,
        _ => any_shape,
    };
    (kernel, lanes)
}

/// Loads each input once for all the outputs of a tile that read it. The last tile and the last vector overlap those
/// before them.
///
/// # Safety
/// The piece is valid, and has at least a tile of outputs and a vector of channels. The padding is at most `TAPS / 2`.
#[allow(clippy::needless_range_loop)]
unsafe fn sliding<S: Simd, T: Stored<Wide = f32>, const TAPS: usize, const STRIDE: usize>(piece: &Piece<'_>) {
    // SAFETY: the caller's promise, and inputs in the padding are not read.
    S::enter(
        #[inline(always)]
        move || unsafe {
            let (channels, lanes, span) = (piece.bias.len(), S::F32::LANES, (PIXELS - 1) * STRIDE + TAPS);
            let (step, bounds) = (piece.step, [S::F32::splat(piece.bounds[0]), S::F32::splat(piece.bounds[1])]);
            for left in piece.outputs.clone().step_by(PIXELS).map(|left| left.min(piece.outputs.end - PIXELS)) {
                let first = (left * STRIDE).wrapping_sub(piece.columns.padding);
                let (start, end) =
                    (piece.columns.padding.saturating_sub(left * STRIDE), piece.columns.inputs.wrapping_sub(first));
                let mut next = 0;
                while next < channels {
                    let at = next.min(channels - lanes);
                    let mut sums = [S::F32::load(piece.bias.as_ptr().add(at)); PIXELS];
                    for &[inputs, weights] in piece.rows {
                        let (mut taps, mut weights) = ([S::F32::zero(); TAPS], weights.cast::<T>().add(at));
                        for tap in 0..TAPS {
                            (taps[tap], weights) = (T::load(weights), advanced(weights, channels));
                        }
                        let mut input = inputs.cast::<T>().wrapping_add(first.wrapping_mul(step).wrapping_add(at));
                        macro_rules! columns {
                            ($($column:literal)*) => {$(
                                let column: usize = $column;
                                if column < span {
                                    let is_inside =
                                        (column >= TAPS / 2 || column >= start) && (column < span - TAPS / 2 || column < end);
                                    let value: S::F32 = if is_inside { T::load(input) } else { S::F32::zero() };
                                    for pixel in 0..PIXELS {
                                        if let Some(&tap) = taps.get(column.wrapping_sub(pixel * STRIDE)) {
                                            sums[pixel] = value.mul_add(tap, sums[pixel]);
                                        }
                                    }
                                    input = advanced(input, step);
                                }
                            )*};
                        }
                        columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
                        let _ = input;
                    }
                    let offset = (left - piece.outputs.start) * channels + at;
                    if piece.sums.is_null() {
                        store(piece.results.cast::<T>().add(offset), channels, sums, bounds);
                    } else {
                        store(piece.sums.add(offset), channels, sums, bounds);
                    }
                    next += lanes;
                }
            }
        },
    )
}

#[inline(always)]
unsafe fn store<V: Vector<Elem = f32>, T: Stored<Wide = f32>>(
    to: *mut T,
    step: usize,
    sums: [V; PIXELS],
    bounds: [V; 2],
) {
    let mut to = to.cast_const();
    for sum in sums {
        // SAFETY: the caller promises a vector for each pixel.
        unsafe { T::store(clamp(sum, bounds), to.cast_mut()) };
        to = advanced(to, step);
    }
}

/// # Safety
/// The piece is valid.
unsafe fn any_shape<S: Simd, T: Stored<Wide = f32>>(piece: &Piece<'_>) {
    /// Enough independent sums to hide the latency of each.
    const VECTORS: usize = 4;
    // SAFETY: the caller's promise.
    S::enter(
        #[inline(always)]
        move || unsafe {
            let (channels, lanes) = (piece.bias.len(), S::F32::LANES);
            for output in piece.outputs.clone() {
                let whole = channels - channels % (VECTORS * lanes);
                for at in (0..whole).step_by(VECTORS * lanes) {
                    one_pixel::<S::F32, T, VECTORS>(piece, output, at, lanes);
                }
                for at in (whole..channels).step_by(lanes) {
                    one_pixel::<S::F32, T, 1>(piece, output, at, channels - at);
                }
            }
        },
    )
}

/// Computes `VECTORS` vectors of `count` channels each, from channel `first` on.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn one_pixel<V: Vector<Elem = f32>, T: Stored<Wide = f32>, const VECTORS: usize>(
    piece: &Piece<'_>,
    output: usize,
    first: usize,
    count: usize,
) {
    let (channels, mut sums) = (piece.bias.len(), [V::zero(); VECTORS]);
    // SAFETY: the caller promises the piece, and that it has these channels.
    unsafe {
        for vector in 0..VECTORS {
            sums[vector] = V::load_first(piece.bias.as_ptr().add(first + vector * V::LANES), count);
        }
        for &[inputs, weights] in piece.rows {
            for tap in 0..piece.columns.taps {
                let Some(input) = piece.columns.input(output, tap) else { continue };
                let input = inputs.cast::<T>().add(input * piece.step + first);
                let weight = weights.cast::<T>().add(tap * channels + first);
                for vector in 0..VECTORS {
                    let value: V = T::load_first(input.add(vector * V::LANES), count);
                    sums[vector] = value.mul_add(T::load_first(weight.add(vector * V::LANES), count), sums[vector]);
                }
            }
        }
        for vector in 0..VECTORS {
            let offset = (output - piece.outputs.start) * channels + first + vector * V::LANES;
            let result = clamp(sums[vector], [V::splat(piece.bounds[0]), V::splat(piece.bounds[1])]);
            if piece.sums.is_null() {
                T::store_first(result, piece.results.cast::<T>().add(offset), count);
            } else {
                result.store_first(piece.sums.add(offset), count);
            }
        }
    }
}
