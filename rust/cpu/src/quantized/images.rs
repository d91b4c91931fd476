//! Images of bytes, with their channels last: making them from floats, and pooling them.

use super::dot::{Bytes, ROUNDER};
use crate::number::with_stored;
use crate::simd::{Simd, Stored, Vector, with_simd};
use crate::threads::{Shared, parallel_for};
use rushlight_base::Buffer;
use rushlight_base::primitive::{PANEL, Sliding};
use std::ops::Range;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// The elements that are worth a task.
const GRAIN: usize = 1 << 14;

/// A byte `q` stands for `(q - zero_point) * scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantizer {
    pub scale: f32,
    pub zero_point: u8,
}

impl Quantizer {
    /// The nearest bytes, as floats. `check` becomes NaN if an element is not finite.
    #[inline(always)]
    fn round<V: Vector<Elem = f32>>(self, x: V, check: &std::cell::Cell<V>) -> V {
        check.set(check.get() | (x * V::zero()));
        let shifted = (x / V::splat(self.scale)).round() + V::splat(self.zero_point.into());
        shifted.max(V::zero()).min(V::splat(255.0))
    }
}

/// Rounds `x[n, c, h, w]` to the bytes `y[n, h, w, pitch]`. Bytes have no NaN, so `spoilt[n]` tells which images held
/// an element that is not finite.
///
/// # Safety
/// `x` holds float32, bfloat16 or float16, and is contiguous or has its channels last. `y` is contiguous, and `pitch`
/// is at least `c`. No buffer is empty, and none overlaps another.
pub unsafe fn quantize_images(x: &Buffer<'_>, quantizer: Quantizer, y: &Buffer<'_>, spoilt: *mut u8) {
    let (images, channels, pixels, pitch) = (x.shape[0], x.shape[1], x.shape[2] * x.shape[3], y.shape[3]);
    let (spoilt, is_planar) = (Shared(spoilt), x.is_contiguous() && pixels > 1);
    // SAFETY: the caller's promise.
    unsafe { spoilt.0.write_bytes(0, images) };
    parallel_for(images * pixels, GRAIN.div_ceil(channels).next_multiple_of(PANEL), |all| {
        for image in all.start / pixels..all.end.div_ceil(pixels) {
            let own = all.start.max(image * pixels) - image * pixels..(all.end - image * pixels).min(pixels);
            // SAFETY: these pixels lie in both images, and are this task's. Tasks may share a flag.
            unsafe {
                let target = y.address.add(image * pixels * pitch);
                let is_finite = with_stored!(x.dtype, T => with_simd!(S => {
                    let source = x.ptr::<T>().add(image * pixels * channels);
                    if is_planar {
                        from_planes::<<S as Simd>::F32, T>(source, [channels, pixels, pitch], own, quantizer, target)
                    } else {
                        from_pixels::<S, T>(source, [channels, pitch], own, quantizer, target)
                    }
                }));
                if !is_finite {
                    AtomicU8::from_ptr(spoilt.at(image)).store(1, Relaxed);
                }
            }
        }
    });
}

#[inline(always)]
unsafe fn from_pixels<S: Bytes, T: Stored<Wide = f32>>(
    x: *const T,
    [channels, pitch]: [usize; 2],
    pixels: Range<usize>,
    quantizer: Quantizer,
    y: *mut u8,
) -> bool {
    let check = std::cell::Cell::new(S::F32::zero());
    let (runs, length) = if channels == pitch { (1, pixels.len() * channels) } else { (pixels.len(), channels) };
    for pixel in pixels.start..pixels.start + runs {
        // SAFETY: the run lies in both images.
        unsafe {
            let (from, to) = (x.add(pixel * channels), y.add(pixel * pitch));
            to.add(length).write_bytes(0, pitch - channels);
            for at in (0..length).step_by(PANEL) {
                let (left, mut last) = (length - at, [0; PANEL]);
                S::store_panel(
                    if left < PANEL { last.as_mut_ptr() } else { to.add(at) },
                    #[inline(always)]
                    |lane| {
                        quantizer.round(T::load_first(from.wrapping_add(at + lane), left.saturating_sub(lane)), &check)
                    },
                );
                if left < PANEL {
                    last.as_ptr().copy_to_nonoverlapping(to.add(at), left);
                }
            }
        }
    }
    S::F32::mask_to_bits(check.get().is_nan()) == 0
}

/// Four planes make a word of each pixel.
#[inline(always)]
unsafe fn from_planes<V: Vector<Elem = f32>, T: Stored<Wide = f32>>(
    x: *const T,
    [channels, plane, pitch]: [usize; 3],
    pixels: Range<usize>,
    quantizer: Quantizer,
    y: *mut u8,
) -> bool {
    let check = std::cell::Cell::new(V::zero());
    for first in pixels.clone().step_by(V::LANES) {
        let count = V::LANES.min(pixels.end - first);
        for channel in (0..pitch).step_by(4) {
            // SAFETY: these pixels and channels lie in both images.
            unsafe {
                let mut words = V::zero();
                for own in (channel..channels.min(channel + 4)).rev() {
                    let rounded = quantizer.round(T::load_first(x.add(own * plane + first), count), &check);
                    words = words.shift_left(8) | ((rounded + V::splat(ROUNDER)) & V::from_bits(0xff));
                }
                let target = y.add(first * pitch + channel);
                for (pixel, word) in words.to_array()[..count].iter().enumerate() {
                    let (bytes, to) = (word.to_bits().to_le_bytes(), target.add(pixel * pitch));
                    if channel + 4 <= pitch {
                        *to.cast() = bytes;
                    } else {
                        bytes.as_ptr().copy_to_nonoverlapping(to, pitch - channel);
                    }
                }
            }
        }
    }
    V::mask_to_bits(check.get().is_nan()) == 0
}

/// The largest byte in each window of `x[n, h, w, c]`. The window's depth is ignored.
///
/// # Safety
/// Both buffers are contiguous bytes with elements, agree in `n` and `c`, and do not overlap.
pub unsafe fn max_pool(x: &Buffer<'_>, window: &Sliding, y: &Buffer<'_>) {
    let (channels, (rows, columns)) = (x.shape[3], (y.shape[1], y.shape[2]));
    let taps = |dim: usize, place: usize| {
        let Sliding { kernel, stride, padding, dilation } = *window;
        let (first, size) = (place * stride[dim], x.shape[dim]);
        let inside = padding[dim].saturating_sub(first).div_ceil(dilation[dim])
            ..kernel[dim].min((size + padding[dim]).saturating_sub(first).div_ceil(dilation[dim]));
        inside.map(move |tap| first + tap * dilation[dim] - padding[dim])
    };
    let across: Vec<_> = (0..columns).map(|column| taps(2, column)).collect();
    parallel_for(y.shape[0] * rows, GRAIN.div_ceil(columns * channels), |lines| {
        // SAFETY: the taps lie in the image, and these lines of the result are this task's.
        with_simd!(_S => unsafe {
            for line in lines {
                let results = y.address.add(line * columns * channels);
                results.write_bytes(0, columns * channels);
                for row in taps(1, line % rows) {
                    let source = x.address.add((line / rows * x.shape[1] + row) * x.shape[2] * channels);
                    for (column, taps) in across.iter().enumerate() {
                        let best = std::slice::from_raw_parts_mut(results.add(column * channels), channels);
                        for tap in taps.clone() {
                            keep_largest(best, std::slice::from_raw_parts(source.add(tap * channels), channels));
                        }
                    }
                }
            }
        })
    });
}

#[inline(always)]
fn keep_largest(best: &mut [u8], others: &[u8]) {
    best.iter_mut().zip(others).for_each(|(best, other)| *best = (*best).max(*other));
}
