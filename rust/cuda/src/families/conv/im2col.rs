//! Convolution as GEMMs, over chunks of the unfolded input that fit the limit on scratch memory.
//!
//! Results stay in the wide type until they are complete. A 1×1 layer on large images needs no unfolding.

use super::{Layer, Pass, direct};
use crate::gemm::{Gemm, Matrices};
use crate::kernel::{FLOATS, c_size, c_type};
use crate::settings::scratch_limit;
use crate::spatial::{Geometry, POINTWISE, volume};
use crate::teams::{FULL_DEVICE, Size, add_parts, wide};
use crate::walk::thread_each;
use crate::{Gpu, Grid, Kernel, Workspace};
use rushlight_base::{Buffer, DType, Result};

pub static UNFOLD: Kernel = Kernel::new(source!("conv_im2col"), "unfold", &[&[&["u16", "u32", "u64"]]]);
pub static FOLD: Kernel = Kernel::new(source!("conv_im2col"), "fold", &[&[FLOATS]]);
pub static PLACE: Kernel = Kernel::new(source!("conv_im2col"), "place", &[&[FLOATS]]);

/// A run of the output pixels of all images.
#[derive(Clone, Copy)]
struct Chunk {
    first: usize,
    count: usize,
    /// The length of its rows: a multiple of 8, with zeros after `count`.
    pitch: usize,
}

impl Chunk {
    /// Chunks of `length` pixels that cover the layer, with rows that are a multiple of `unit`.
    fn all(layer: &Layer, length: usize, unit: usize) -> impl Iterator<Item = Chunk> {
        let pixels = layer.images() * volume(layer.y.shape);
        (0..pixels).step_by(length).map(move |first| {
            let count = length.min(pixels - first);
            Chunk { first, count, pitch: count.next_multiple_of(unit) }
        })
    }

    /// The pixels in a chunk if each takes `bytes`: whole images if one fits, and about as many in every chunk.
    fn length(layer: &Layer, bytes: usize) -> usize {
        let (fit, image, images) = ((scratch_limit() / bytes).max(8), volume(layer.y.shape), layer.images());
        if fit < image { fit / 8 * 8 } else { images.div_ceil(images.div_ceil(fit / image)) * image }
    }

    /// This chunk's matrices in `room`, with `rows` rows for each group.
    fn matrices(self, room: &Workspace, dtype: DType, rows: usize) -> Matrices {
        Matrices::by_rows(room.address(), dtype, self.pitch, rows * self.pitch)
    }

    /// The image of `array` in which this chunk starts, and the kernels' `channels, start, count, pitch`.
    fn locate(self, layer: &Layer, array: &Buffer) -> (*mut u8, [i32; 4]) {
        let (image, start) = (self.first / volume(layer.y.shape), self.first % volume(layer.y.shape));
        let numbers = [array.shape[1], start, self.count, self.pitch].map(|number| number as i32);
        (images(array).at(image, 0, 0).address, numbers)
    }

    /// Fills `room` with a row for each tap of each channel of `x`.
    unsafe fn unfold_input(self, gpu: &Gpu, layer: &Layer, room: &Workspace) -> Result<Matrices> {
        // SAFETY: the caller promises the room.
        unsafe { self.unfold(gpu, layer, &layer.x, layer.geometry, room) }?;
        Ok(self.matrices(room, layer.dtype(), layer.group().0 * layer.taps()))
    }

    /// Fills `room` with a row for each channel of `y`.
    unsafe fn gather_output(self, gpu: &Gpu, layer: &Layer, room: &Workspace) -> Result<Matrices> {
        // SAFETY: the caller promises the room.
        unsafe { self.unfold(gpu, layer, &layer.y, Geometry::new(&POINTWISE, layer.y.shape, layer.y.shape)?, room) }?;
        Ok(self.matrices(room, layer.dtype(), layer.group().1))
    }

    unsafe fn unfold(
        self,
        gpu: &Gpu,
        layer: &Layer,
        array: &Buffer,
        geometry: Geometry,
        room: &Workspace,
    ) -> Result<()> {
        let ((image, numbers), grid) = (self.locate(layer, array), spread(self.pitch / 4, array.shape[1]));
        // SAFETY: the caller promises the room, and the geometry is the array's.
        unsafe { launch!(gpu, UNFOLD[c_size(array.dtype)], grid, [room.address(), image, geometry, numbers]) }
    }
}

/// Threads for `count` places, each of which takes as many channels as it can while the device stays full.
fn spread(count: usize, channels: usize) -> Grid {
    let mut grid = thread_each(count);
    grid.blocks[1] = (2 * FULL_DEVICE).div_ceil(count).min(channels.div_ceil(2)).min(65_535);
    grid
}

/// A matrix for each image, with a row for each channel.
fn images(array: &Buffer) -> Matrices {
    Matrices::by_rows(array.address, array.dtype, volume(array.shape), array.shape[1] * volume(array.shape))
}

/// A matrix for each group, with a row for each output channel.
fn filters(layer: &Layer) -> Matrices {
    let (terms, outputs) = (layer.group().0 * layer.taps(), layer.group().1);
    Matrices::by_rows(layer.weight.address, layer.dtype(), terms, outputs * terms)
}

/// Whether a GEMM for each image is efficient. Tensor cores want rows that are aligned to 16 bytes.
fn has_large_images(layer: &Layer) -> bool {
    let pixels = volume(layer.y.shape);
    layer.groups == 1 && pixels >= 128 && (pixels * layer.dtype().size()).is_multiple_of(16)
}

pub unsafe fn forward(gpu: &Gpu, layer: &Layer) -> Result<()> {
    let (Layer { x, y, bias, groups, .. }, dtype, pixels) = (*layer, layer.dtype(), volume(layer.y.shape));
    let (terms, outputs, shared) =
        (layer.group().0 * layer.taps(), layer.group().1, Matrices { batch: 0, ..filters(layer) });
    // SAFETY: the caller promises the layer's arrays, and the workspaces have room for the largest chunk.
    unsafe {
        if layer.is_pointwise() && has_large_images(layer) {
            let gemm = Gemm::new(layer.images(), [outputs, terms, pixels], shared, images(&x), images(&y));
            return gemm.adding(layer.start_from_bias(gpu)?).in_layer().run(gpu);
        }
        let (column_bytes, result_bytes) = (groups * terms * dtype.size(), y.shape[1] * wide(dtype).size());
        let length = Chunk::length(layer, column_bytes + result_bytes);
        let writes_images = bias.is_null() && has_large_images(layer) && length >= pixels;
        let columns = gpu.workspace(length.next_multiple_of(8) * column_bytes)?;
        let results = gpu.workspace(if writes_images { 0 } else { length.next_multiple_of(8) * result_bytes })?;
        for chunk in Chunk::all(layer, length, 8) {
            let unfolded = chunk.unfold_input(gpu, layer, &columns)?;
            if writes_images {
                let (b, c) = (Matrices { batch: pixels, ..unfolded }, images(&y).at(chunk.first / pixels, 0, 0));
                Gemm::new(chunk.count / pixels, [outputs, terms, pixels], shared, b, c).in_layer().run(gpu)?;
                continue;
            }
            let c = chunk.matrices(&results, wide(dtype), outputs);
            Gemm::new(groups, [outputs, terms, chunk.pitch], filters(layer), unfolded, c).in_layer().run(gpu)?;
            let ((image, numbers), grid) = (chunk.locate(layer, &y), spread(chunk.count, y.shape[1]));
            launch!(gpu, PLACE[c_type(dtype)], grid, [image, c.address, bias, Size::new(pixels)?, numbers])?;
        }
    }
    Ok(())
}

/// Every input must find all its terms in one chunk. So chunks are whole images, and a large image is done in slices
/// of its channels.
pub unsafe fn input_grad(gpu: &Gpu, layer: &Layer) -> Result<()> {
    let (Layer { x, y, geometry, groups, .. }, dtype, pixels) = (*layer, layer.dtype(), volume(layer.y.shape));
    let ((inputs, outputs), taps, transposed) = (layer.group(), layer.taps(), filters(layer).transposed());
    let (channel_bytes, gradient_bytes) = (groups * taps * wide(dtype).size(), y.shape[1] * dtype.size());
    // SAFETY: the caller promises the layer's arrays, and the workspaces have room for the largest chunk.
    unsafe {
        if layer.is_pointwise() && has_large_images(layer) {
            let (sizes, shared) = ([inputs, outputs, pixels], Matrices { batch: 0, ..transposed });
            return Gemm::new(layer.images(), sizes, shared, images(&y), images(&x)).in_layer().run(gpu);
        }
        let length = Chunk::length(layer, inputs * channel_bytes + gradient_bytes).max(pixels);
        let room = scratch_limit().max((x.numel() + y.numel()) * wide(dtype).size());
        if channel_bytes.saturating_mul(pixels) > room {
            return direct::run(gpu, layer, Pass::InputGrad);
        }
        let slice = (scratch_limit() / (channel_bytes * length)).clamp(1, inputs);
        let columns = gpu.workspace(length.next_multiple_of(8) * slice * channel_bytes)?;
        // One image has a row for each channel as it is.
        let gradients =
            (length > pixels).then(|| gpu.workspace(length.next_multiple_of(8) * gradient_bytes)).transpose()?;
        for chunk in Chunk::all(layer, length, 8) {
            let (image, places) = (chunk.first / pixels, chunk.count / pixels * volume(x.shape));
            let (dy, width) = match &gradients {
                Some(room) => (chunk.gather_output(gpu, layer, room)?, chunk.pitch),
                None => (Matrices { batch: outputs * pixels, ..images(&y).at(image, 0, 0) }, pixels),
            };
            for first in (0..inputs).step_by(slice) {
                let channels = slice.min(inputs - first);
                let (a, c) =
                    (transposed.at(0, first * taps, 0), chunk.matrices(&columns, wide(dtype), channels * taps));
                Gemm::new(groups, [channels * taps, outputs, width], a, dy, c).in_layer().run(gpu)?;
                let (arrays, grid) =
                    ([images(&x).at(image, first, 0).address, c.address], spread(places, groups * channels));
                let (numbers, channels) = ([groups as i32, inputs as i32], Size::new(channels)?);
                launch!(
                    gpu,
                    FOLD[c_type(dtype)],
                    grid,
                    [arrays, geometry, numbers, channels, places, chunk.pitch as i32]
                )?;
            }
        }
    }
    Ok(())
}

/// The sum over pixels is long and its result small, so it is cut into parts that fill the device.
pub unsafe fn weight_grad(gpu: &Gpu, layer: &Layer) -> Result<()> {
    let (Layer { x, weight, y, groups, .. }, dtype, pixels) = (*layer, layer.dtype(), volume(layer.y.shape));
    let (terms, outputs, part_bytes) =
        (layer.group().0 * layer.taps(), layer.group().1, weight.numel() * wide(dtype).size());
    let sums_in = |room: &Workspace| Matrices { address: room.address(), dtype: wide(dtype), ..filters(layer) };
    let arrays_bytes = (x.numel() + y.numel()) * dtype.size();
    // SAFETY: the caller promises the layer's arrays, and the workspaces have room for the largest chunk.
    unsafe {
        let has_small_parts = layer.images() * part_bytes <= arrays_bytes.min(scratch_limit());
        if layer.is_pointwise() && has_large_images(layer) && has_small_parts {
            let (parts, sizes) = (gpu.workspace(layer.images() * part_bytes)?, [outputs, pixels, terms]);
            Gemm::new(layer.images(), sizes, images(&y), images(&x).transposed(), sums_in(&parts))
                .in_layer()
                .run(gpu)?;
            return add_parts(gpu, parts.address(), layer.images(), &weight);
        }
        let (column_bytes, gradient_bytes) = (groups * terms * dtype.size(), y.shape[1] * dtype.size());
        let length = Chunk::length(layer, column_bytes + gradient_bytes);
        let tiles = outputs.div_ceil(128) * terms.div_ceil(128);
        let count = if groups == 1 { (256 / tiles).min(length / 512).max(1) } else { 1 };
        let pitch = length.next_multiple_of(8 * count);
        let (columns, gradients) = (gpu.workspace(pitch * column_bytes)?, gpu.workspace(pitch * gradient_bytes)?);
        let is_one_gemm = count == 1 && length == layer.images() * pixels;
        let parts = (!is_one_gemm).then(|| gpu.workspace(count * part_bytes)).transpose()?;
        let sums = parts.as_ref().map_or(filters(layer), sums_in);
        for chunk in Chunk::all(layer, length, 8 * count) {
            let share = chunk.pitch / count;
            let [dy, unfolded] =
                [chunk.gather_output(gpu, layer, &gradients)?, chunk.unfold_input(gpu, layer, &columns)?]
                    .map(|rows| if count > 1 { Matrices { batch: share, ..rows } } else { rows });
            let gemm = Gemm::new(groups * count, [outputs, share, terms], dy, unfolded.transposed(), sums);
            gemm.adding(chunk.first > 0).in_layer().run(gpu)?;
        }
        parts.map_or(Ok(()), |parts| add_parts(gpu, parts.address(), count, &weight))
    }
}
