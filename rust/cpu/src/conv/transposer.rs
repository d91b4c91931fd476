//! Moves chosen pixels between planes, one for each channel, and rows of channels, one for each pixel.

use crate::number::for_vectors;
use crate::simd::{MAX_LANES, Real, Vector, with_simd};

/// Up to a vector of neighbouring pixels.
struct Span {
    start: usize,
    /// Which of them take part.
    bits: u32,
    rows: [usize; MAX_LANES],
}

pub(super) struct Transposer {
    lanes: usize,
    spans: Vec<Span>,
}

impl Transposer {
    /// `lanes` is that of the vectors it will be used with.
    pub fn new(lanes: usize) -> Self {
        Transposer { lanes, spans: Vec::new() }
    }

    pub fn clear(&mut self) {
        self.spans.clear();
    }

    /// Pairs the pixel at `place` in a plane with the row at offset `row`. Places must rise.
    #[inline]
    pub fn push(&mut self, place: usize, row: usize) {
        match self.spans.last_mut() {
            Some(span) if place - span.start < self.lanes => {
                span.bits |= 1 << (place - span.start);
                span.rows[place - span.start] = row;
            }
            _ => self.spans.push(Span { start: place, bits: 1, rows: [row; MAX_LANES] }),
        }
    }

    /// Fills `width` elements of each row: the `channels`, and then zeros to the end of their last vector at most.
    ///
    /// # Safety
    /// The pixels are readable in each of the planes, which are `stride` apart, and the rows are writable.
    pub unsafe fn to_rows<T: Real>(
        &self,
        planes: *const T,
        stride: usize,
        channels: usize,
        rows: *mut T,
        width: usize,
    ) {
        with_simd!(S => for first in (0..channels).step_by(self.lanes) {
            for span in &self.spans {
                // SAFETY: the caller's promise.
                unsafe {
                    let (from, to) = (planes.add(first * stride + span.start), rows.add(first));
                    match span.is_whole::<T::Vec<S>>(channels - first) {
                        true => span.to_rows::<T::Vec<S>, true>(from, stride, 0, to, 0),
                        false => span.to_rows::<T::Vec<S>, false>(from, stride, channels - first, to, width - first),
                    }
                }
            }
        })
    }

    /// # Safety
    /// The rows are readable in whole vectors, and the pixels are writable in each of the planes.
    pub unsafe fn to_planes<T: Real>(&self, rows: *const T, planes: *mut T, stride: usize, channels: usize) {
        with_simd!(S => for first in (0..channels).step_by(self.lanes) {
            for span in &self.spans {
                // SAFETY: the caller's promise.
                unsafe {
                    let (from, to) = (rows.add(first), planes.add(first * stride + span.start));
                    match span.is_whole::<T::Vec<S>>(channels - first) {
                        true => span.to_planes::<T::Vec<S>, true>(from, to, stride, 0),
                        false => span.to_planes::<T::Vec<S>, false>(from, to, stride, channels - first),
                    }
                }
            }
        })
    }

    /// As [`Transposer::to_rows`], from pixels that are rows of channels already, and lie `stride` apart.
    pub unsafe fn copy_to_rows<T: Real>(&self, pixels: *const T, stride: usize, channels: usize, rows: *mut T) {
        // SAFETY: the caller's promise.
        unsafe { self.copy(channels, |place, row| (pixels.wrapping_add(place * stride), rows.wrapping_add(row))) }
    }

    /// As [`Transposer::to_planes`], to such pixels.
    pub unsafe fn copy_from_rows<T: Real>(&self, rows: *const T, pixels: *mut T, stride: usize, channels: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.copy(channels, |place, row| (rows.wrapping_add(row), pixels.wrapping_add(place * stride))) }
    }

    /// Copies `channels` elements for each pixel, between the two addresses that `ends(place, row)` gives.
    #[inline(always)]
    unsafe fn copy<T: Real>(&self, channels: usize, ends: impl Fn(usize, usize) -> (*const T, *mut T)) {
        with_simd!(S => for span in &self.spans {
            for pixel in (0..self.lanes).filter(|pixel| (span.bits >> pixel) & 1 != 0) {
                let (from, to) = ends(span.start + pixel, span.rows[pixel]);
                for_vectors!(T::Vec<S>, channels, |at, count| {
                    // SAFETY: the caller promises the channels at both addresses.
                    unsafe { T::Vec::<S>::load_first(from.add(at), count).store_first(to.add(at), count) }
                });
            }
        })
    }
}

#[allow(clippy::needless_range_loop)]
impl Span {
    #[inline(always)]
    fn is_whole<V: Vector>(&self, channels: usize) -> bool {
        self.bits == (1 << V::LANES) - 1 && channels >= V::LANES
    }

    #[inline(always)]
    unsafe fn to_rows<V: Vector, const WHOLE: bool>(
        &self,
        planes: *const V::Elem,
        stride: usize,
        channels: usize,
        rows: *mut V::Elem,
        width: usize,
    ) {
        let (mut square, mask) = ([V::zero(); MAX_LANES], V::mask_from_bits(self.bits));
        // SAFETY: only this span's pixels and rows are touched, in the channels that there are.
        unsafe {
            for channel in 0..V::LANES {
                if WHOLE {
                    square[channel] = V::load(planes.add(channel * stride));
                } else if channel < channels {
                    square[channel] = V::load_masked(planes.add(channel * stride), mask);
                }
            }
            V::transpose(&mut square);
            for pixel in 0..V::LANES {
                if WHOLE || (self.bits >> pixel) & 1 != 0 {
                    square[pixel].store_first(rows.add(self.rows[pixel]), if WHOLE { V::LANES } else { width });
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn to_planes<V: Vector, const WHOLE: bool>(
        &self,
        rows: *const V::Elem,
        planes: *mut V::Elem,
        stride: usize,
        channels: usize,
    ) {
        let (mut square, mask) = ([V::zero(); MAX_LANES], V::mask_from_bits(self.bits));
        // SAFETY: as for `to_rows`. A pixel that takes no part has the row of the span's first.
        unsafe {
            for pixel in 0..V::LANES {
                square[pixel] = V::load(rows.add(self.rows[pixel]));
            }
            V::transpose(&mut square);
            for channel in 0..V::LANES {
                if WHOLE {
                    square[channel].store(planes.add(channel * stride));
                } else if channel < channels {
                    square[channel].store_masked(planes.add(channel * stride), mask);
                }
            }
        }
    }
}
