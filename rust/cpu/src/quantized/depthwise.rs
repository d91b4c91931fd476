//! A depthwise convolution of bytes. No two of its products share an input, so byte instructions gain nothing. A patch
//! of a panel of channels is widened once, and summed in float32, which is exact for so few terms.

use super::conv::{Geometry, Job};
use super::dot::Bytes;
use crate::memory::Workspace;
use crate::simd::{Vector, with_simd};
use crate::threads::{num_threads, parallel_with};
use rushlight_base::Result;
use rushlight_base::primitive::PANEL;

/// How many pixels of a row are summed at once.
const PIXELS: usize = 7;
/// The most results of a patch, by height and width.
const PATCH: [usize; 2] = [14, 2 * PIXELS];

/// The weight as `[panels, taps, PANEL]`.
pub(super) struct Depthwise(Workspace<f32>);

/// The inputs along one dimension that `results` read.
fn reach(geometry: &Geometry, dim: usize, results: usize) -> usize {
    (results - 1) * geometry.stride[dim] + (geometry.kernel[dim] - 1) * geometry.dilation[dim] + 1
}

impl Depthwise {
    /// Whether sums stay below 2²⁴, and patches in the cache.
    pub fn takes(geometry: &Geometry) -> bool {
        let Geometry { kernel: [height, width], groups, channels, outputs, .. } = *geometry;
        let patch = reach(geometry, 0, PATCH[0]).saturating_mul(reach(geometry, 1, PATCH[1]));
        groups > 1 && (channels, outputs) == (1, 1) && height * width <= 512 && patch <= 1 << 14
    }

    pub fn new(weight: &[i8], geometry: &Geometry) -> Result<Depthwise> {
        let taps = geometry.kernel[0] * geometry.kernel[1];
        let mut values = Workspace::filled(geometry.groups.next_multiple_of(PANEL) * taps, 0.0)?;
        for (channel, filter) in weight.chunks_exact(taps).enumerate() {
            for (tap, &value) in filter.iter().enumerate() {
                values[(channel / PANEL * taps + tap) * PANEL + channel % PANEL] = value.into();
            }
        }
        Ok(Depthwise(values))
    }

    pub fn weight(&self, channel: usize, tap: usize, taps: usize) -> i8 {
        self.0[(channel / PANEL * taps + tap) * PANEL + channel % PANEL] as i8
    }

    /// # Safety
    /// As for `Convolution::run`.
    pub unsafe fn run(&self, job: &Job<'_>) -> Result<()> {
        let Job { geometry, finish, residual, y, .. } = *job;
        let [images, rows, columns, channels] = [0, 1, 2, 3].map(|dim| y.shape[dim]);
        // A task has a band of rows, and as many panels as share a cache line.
        // Threads take the rows that they had in the layer before, if there are enough.
        let bands = rows.div_ceil((PATCH[0] / geometry.stride[0]).max(1));
        let sharing = if images == 1 && rows >= PIXELS * num_threads() { num_threads() } else { 1 };
        let height = rows.div_ceil(bands.next_multiple_of(sharing));
        let (bands, strips) = (rows.div_ceil(height), channels.div_ceil(4 * PANEL));
        let width = PATCH[1].min(columns.next_multiple_of(PIXELS));
        let patch = reach(geometry, 0, height) * reach(geometry, 1, width) * PANEL;
        let pitch = channels.min(4 * PANEL).next_multiple_of(PANEL);
        let grain = (1usize << 13).div_ceil(height.min(rows) * columns * pitch);
        let make = || Workspace::<f32>::new(patch + height * width * PANEL);
        parallel_with(images * bands * strips, grain, &make, &|memory, item| {
            let (image, top, first) =
                (item / strips / bands, item / strips % bands * height, item % strips * 4 * PANEL);
            for left in (0..columns).step_by(width) {
                let size = [height.min(rows - top), width.min(columns - left)];
                for channel in (first..channels.min(first + 4 * PANEL)).step_by(PANEL) {
                    // SAFETY: the memory holds a patch and its sums, and those results are this task's.
                    unsafe {
                        let (inputs, sums) = (memory.ptr(), memory.ptr().add(patch));
                        with_simd!(S => {
                            widen::<S>(job, [image, top, left, channel], [size[0], width], inputs);
                            self.sum::<S>(geometry, channel, inputs, [size[0], width], sums);
                        });
                        // Whole rows of the image follow each other.
                        let (runs, length) = if width == columns { (1, size[0] * width) } else { (size[0], size[1]) };
                        for row in 0..runs {
                            let start = [(image * rows + top + row) * columns + left, channel];
                            let size = [length, PANEL.min(channels - channel)];
                            finish.run((sums.add(row * width * PANEL), PANEL), start, size, residual, y);
                        }
                    }
                }
            }
        })
    }

    #[inline(always)]
    unsafe fn sum<S: Bytes>(
        &self,
        geometry: &Geometry,
        channel: usize,
        inputs: *const f32,
        [rows, columns]: [usize; 2],
        sums: *mut f32,
    ) {
        let Geometry { kernel, stride, dilation, .. } = *geometry;
        let (pitch, filters) =
            (reach(geometry, 1, columns) * PANEL, self.0[channel * kernel[0] * kernel[1]..].as_ptr());
        for row in 0..rows {
            for column in (0..columns).step_by(PIXELS) {
                for lane in (0..PANEL).step_by(S::F32::LANES) {
                    // SAFETY: the caller promises the patch that these results read, and room for them.
                    unsafe {
                        let corner = inputs.add(row * stride[0] * pitch + column * stride[1] * PANEL + lane);
                        let lines = (corner, dilation[0] * pitch);
                        let totals = match (kernel[1], stride[1], dilation[1]) {
                            (3, 1, 1) => sum_pixels::<S::F32>(lines, filters.add(lane), [kernel[0], 3], 1, 1),
                            (3, 2, 1) => sum_pixels(lines, filters.add(lane), [kernel[0], 3], 2, 1),
                            _ => sum_pixels(lines, filters.add(lane), kernel, stride[1], dilation[1]),
                        };
                        for (pixel, total) in totals.into_iter().enumerate() {
                            total.store(sums.add((row * columns + column + pixel) * PANEL + lane));
                        }
                    }
                }
            }
        }
    }
}

/// With constant settings, the compiler loads each input once for all the taps of a row.
#[inline(always)]
unsafe fn sum_pixels<V: Vector<Elem = f32>>(
    (corner, pitch): (*const f32, usize),
    filter: *const f32,
    [height, width]: [usize; 2],
    stride: usize,
    dilation: usize,
) -> [V; PIXELS] {
    let mut totals = [V::zero(); PIXELS];
    for down in 0..height {
        for across in 0..width {
            // SAFETY: the caller promises the filter and the inputs.
            unsafe {
                let (weight, line) = (V::load(filter.add((down * width + across) * PANEL)), corner.add(down * pitch));
                for (pixel, total) in totals.iter_mut().enumerate() {
                    *total = V::load(line.add((pixel * stride + across * dilation) * PANEL)).mul_add(weight, *total);
                }
            }
        }
    }
    totals
}

/// Stores a panel of the inputs that the results from `[image, top, left, channel]` on read, less the zero point.
#[inline(always)]
unsafe fn widen<S: Bytes>(
    job: &Job<'_>,
    [image, top, left, channel]: [usize; 4],
    results: [usize; 2],
    target: *mut f32,
) {
    let Geometry { stride, padding, groups, zero_point, .. } = *job.geometry;
    let ([height, width, apart], zero) = ([1, 2, 3].map(|dim| job.x.shape[dim]), S::F32::splat(zero_point.into()));
    let (columns, left) = (reach(job.geometry, 1, results[1]), left * stride[1]);
    let inside = padding[1].saturating_sub(left).min(columns)..(width + padding[1]).saturating_sub(left).min(columns);
    for row in 0..reach(job.geometry, 0, results[0]) {
        // A row in the padding before the image wraps around, and so lies past its end too.
        let at = (top * stride[0] + row).wrapping_sub(padding[0]);
        let inside = if at < height { inside.clone() } else { 0..0 };
        // SAFETY: the pixels that are read lie in the image, and the caller has room for the patch.
        unsafe {
            let line = target.add(row * columns * PANEL);
            for outside in [0..inside.start, inside.end..columns] {
                for column in outside {
                    // Volatile, or this would become a call, which costs more than the one pixel that is usual.
                    for lane in (0..PANEL).step_by(S::F32::LANES) {
                        line.add(column * PANEL + lane).cast::<S::F32>().write_volatile(S::F32::zero());
                    }
                }
            }
            if inside.is_empty() {
                continue;
            }
            let first =
                job.x.address.add(((image * height + at) * width + left + inside.start - padding[1]) * apart + channel);
            let convert = crate::number::inlined!(|source: *const u8, column: usize| {
                for lane in (0..PANEL).step_by(S::F32::LANES) {
                    (S::load_bytes(source.add(lane)) - zero).store(line.add(column * PANEL + lane));
                }
            });
            if channel + PANEL <= apart {
                for (pixel, column) in inside.enumerate() {
                    convert(first.add(pixel * apart), column);
                }
            } else {
                let mut last = [0; PANEL];
                for (pixel, column) in inside.enumerate() {
                    first.add(pixel * apart).copy_to_nonoverlapping(last.as_mut_ptr(), groups - channel);
                    convert(last.as_ptr(), column);
                }
            }
        }
    }
}
