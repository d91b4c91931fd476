//! A layer's input, and the copy that is made of it when tiles cannot read it in place.

use crate::gemm::TASK_COST;
use crate::memory::Workspace;
use crate::number::{for_vectors, with_stored};
use crate::simd::{MAX_LANES, Simd, Stored, Vector, with_simd};
use crate::threads::{Shared, parallel_for};
use rushlight_base::{Buffer, DType, Result};
use std::ops::Range;

/// About how many bytes are copied at a time, unless one image has more.
const SLAB: usize = 4 << 20;

/// How a kernel moves along the rows or the columns of an image.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub taps: usize,
    pub stride: usize,
    pub padding: usize,
    pub dilation: usize,
    pub inputs: usize,
    pub outputs: usize,
}

impl Axis {
    /// The input that a tap of an output reads, unless that is padding.
    #[inline(always)]
    pub fn input(&self, output: usize, tap: usize) -> Option<usize> {
        Some((output * self.stride + tap * self.dilation).wrapping_sub(self.padding)).filter(|&at| at < self.inputs)
    }

    /// From the first input that so many neighbouring outputs read to the last, with the padding.
    #[inline]
    pub fn span(&self, outputs: usize) -> usize {
        (outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1
    }

    #[inline]
    pub fn is_padded(&self) -> bool {
        self.padding > 0 || self.span(self.outputs) > self.inputs
    }

    /// The inputs that some outputs reach, and the axis that has only those. The padding is less than one output's span.
    pub fn part(&self, outputs: Range<usize>) -> (Range<usize>, Axis) {
        let first = outputs.start * self.stride;
        let read = first.saturating_sub(self.padding)..self.inputs.min(first + self.span(outputs.len()) - self.padding);
        let padding = self.padding.saturating_sub(first);
        (read.clone(), Axis { padding, inputs: read.len(), outputs: outputs.len(), ..*self })
    }

    /// The outputs for which a tap reads no padding.
    #[inline]
    pub fn inside(&self, tap: usize) -> Range<usize> {
        let before = |end: usize| end.saturating_sub(tap * self.dilation).div_ceil(self.stride).min(self.outputs);
        before(self.padding)..before(self.padding + self.inputs)
    }
}

/// Images whose channels are neighbours within each group. Distances are in bytes.
#[derive(Clone, Copy)]
pub(super) struct Images {
    pub start: *const u8,
    pub count: usize,
    pub rows: Axis,
    pub columns: Axis,
    pub image_step: usize,
    pub row_step: usize,
    pub pixel_step: usize,
    pub group_step: usize,
}

// SAFETY: only the address is shared, and what it points to is only read.
unsafe impl Sync for Images {}

/// What a method needs its input to be like.
#[derive(Clone, Copy)]
pub(super) struct Form {
    /// Float32, or the input's own.
    pub dtype: DType,
    pub groups: usize,
    /// Whether each group has an even number of channels, with a zero if need be.
    pub has_pairs: bool,
    /// Whether a group's pixels are neighbours along a row, and the row holds its padding.
    pub joins_pixels: bool,
}

impl Images {
    #[inline(always)]
    pub fn row(&self, image: usize, row: usize, group: usize) -> *const u8 {
        self.start.wrapping_add(image * self.image_step + row * self.row_step + group * self.group_step)
    }

    /// The outputs of all images.
    #[inline]
    pub fn pixels(&self) -> usize {
        self.count * self.rows.outputs * self.columns.outputs
    }

    /// Calls `body` with the images of `x` in this form, some at a time, and with the number of the first.
    ///
    /// # Safety
    /// `x` is a valid `[images, channels, rows, columns]`, which the axes describe.
    #[inline]
    pub unsafe fn in_form(
        x: &Buffer<'_>,
        [rows, columns]: [Axis; 2],
        form: Form,
        body: &dyn Fn(&Images, usize) -> Result<()>,
    ) -> Result<()> {
        let (count, channels, size) = (x.shape[0], x.shape[1] / form.groups, form.dtype.size());
        let held = if form.has_pairs { channels.next_multiple_of(2) } else { channels };
        let is_joined = columns.padding == 0 && x.strides[3] == channels;
        let are_neighbours = x.strides[1] == 1 || x.shape[1] == 1;
        if are_neighbours && x.dtype == form.dtype && held == channels && (is_joined || !form.joins_pixels) {
            let [image_step, row_step, pixel_step] = [0, 2, 3].map(|dim| x.strides[dim] * size);
            let (start, group_step) = (x.address.cast_const(), channels * size);
            return body(&Images { start, count, rows, columns, image_step, row_step, pixel_step, group_step }, 0);
        }
        let margin = if form.joins_pixels { columns.padding } else { 0 };
        let columns = Axis { inputs: columns.inputs + 2 * margin, padding: columns.padding - margin, ..columns };
        // Whole vectors are stored, so the last of a row needs room.
        let group_step = columns.inputs.saturating_mul(held * size).saturating_add(MAX_LANES * size);
        let (row_step, pixel_step) = (group_step.saturating_mul(form.groups), held * size);
        let image_step = row_step.saturating_mul(rows.inputs);
        let slab = count.div_ceil(count.div_ceil((SLAB / image_step).max(1)));
        let memory = Workspace::<u8>::new(slab * image_step)?;
        let copy = Shared(memory.ptr());
        for first in (0..count).step_by(slab) {
            let (start, count) = (copy.0.cast_const(), slab.min(count - first));
            parallel_for(count * rows.inputs, TASK_COST / row_step, |lines| {
                for (line, group) in lines.flat_map(|line| (0..form.groups).map(move |group| (line, group))) {
                    let (image, row) = (first + line / rows.inputs, line % rows.inputs);
                    let offset = image * x.strides[0] + group * channels * x.strides[1] + row * x.strides[2];
                    let (from, to) =
                        (x.address.wrapping_add(offset * x.dtype.size()), line * row_step + group * group_step);
                    let line = Line { pixels: x.shape[3], channels, held, steps: [x.strides[3], x.strides[1]] };
                    // SAFETY: the row lies in `x`, and its copy is this task's alone.
                    unsafe {
                        let inner = copy.at(to + margin * pixel_step);
                        match (form.dtype, x.dtype) {
                            (DType::F32, dtype) => with_stored!(dtype, T => line.widen::<T>(from.cast(), inner.cast())),
                            _ => line.copy(from.cast(), inner.cast()),
                        }
                        if margin > 0 {
                            copy.at(to).write_bytes(0, margin * pixel_step);
                            inner.add(line.pixels * pixel_step).write_bytes(0, margin * pixel_step);
                        }
                    }
                }
            });
            body(&Images { start, count, rows, columns, image_step, row_step, pixel_step, group_step }, first)?;
        }
        Ok(())
    }
}

/// One group of one row of an image.
#[derive(Clone, Copy)]
struct Line {
    pixels: usize,
    channels: usize,
    /// The channels of a pixel in the copy.
    held: usize,
    /// The distances between the original's pixels, and between its channels.
    steps: [usize; 2],
}

impl Line {
    /// # Safety
    /// The line is readable, and the copy has room for a vector more.
    #[inline(never)]
    unsafe fn widen<T: Stored<Wide = f32>>(self, from: *const T, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe {
            if self.steps[1] != 1 {
                return self.each(from, to, T::to_wide);
            }
            with_simd!(S => {
                let (line, from, to) = (self, from, to);
                for pixel in 0..line.pixels {
                    let (from, to) = (from.add(pixel * line.steps[0]), to.add(pixel * line.held));
                    for_vectors!(<S as Simd>::F32, line.channels, |at, count| {
                        T::load_first::<<S as Simd>::F32>(from.add(at), count).store(to.add(at));
                    });
                }
            })
        }
    }

    /// # Safety
    /// The line is readable, and the copy writable.
    unsafe fn copy(self, from: *const u16, to: *mut u16) {
        // SAFETY: the caller's promise.
        unsafe {
            if self.held > self.channels {
                to.write_bytes(0, self.pixels * self.held);
            }
            self.each(from, to, |value| value)
        }
    }

    #[inline(always)]
    unsafe fn each<T: Copy, U>(self, from: *const T, to: *mut U, convert: impl Fn(T) -> U) {
        // So many pixels' lines stay in cache from one channel to the next.
        const STRETCH: usize = 64;
        for first in (0..self.pixels).step_by(STRETCH) {
            for channel in 0..self.channels {
                for pixel in first..self.pixels.min(first + STRETCH) {
                    // SAFETY: the caller's promise.
                    unsafe {
                        let value = *from.add(pixel * self.steps[0] + channel * self.steps[1]);
                        *to.add(pixel * self.held + channel) = convert(value);
                    }
                }
            }
        }
    }
}
