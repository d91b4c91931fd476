//! Moves chosen pixels between planes, one for each channel, and rows of channels, one for each pixel.

use crate::gemm::{Reader, Widening, with_reader};
use crate::number::for_vectors;
use crate::simd::{MAX_LANES, Real, Stored, Vector, with_simd};

/// Up to a vector of neighbouring pixels.
struct Span {
    start: usize,
    /// Which of them take part.
    bits: u32,
    rows: [usize; MAX_LANES],
}

type Lanes<T, S> = <<T as Stored>::Wide as Real>::Vec<S>;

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
    /// A `partner` is as for `Matrix::pack_with`.
    ///
    /// # Safety
    /// The pixels are readable in each of the planes, which are `stride` apart, and the rows are writable.
    pub unsafe fn to_rows<T: Stored>(
        &self,
        planes: *const T,
        partner: Option<usize>,
        stride: usize,
        channels: usize,
        rows: *mut T::Wide,
        width: usize,
    ) {
        with_reader!(T, partner, |reader| with_simd!(S => for first in (0..channels).step_by(self.lanes) {
            for span in &self.spans {
                // SAFETY: the caller's promise.
                unsafe {
                    let (from, to) = (planes.add(first * stride + span.start), rows.add(first));
                    match span.is_whole::<Lanes<T, S>>(channels - first) {
                        true => span.to_rows::<Lanes<T, S>, T, true>(reader, from, stride, [0, 0], to),
                        false => {
                            let counts = [channels - first, width - first];
                            span.to_rows::<Lanes<T, S>, T, false>(reader, from, stride, counts, to)
                        }
                    }
                }
            }
        }))
    }

    /// # Safety
    /// The rows are readable in whole vectors, and the pixels are writable in each of the planes.
    pub unsafe fn to_planes<T: Stored>(&self, rows: *const T::Wide, planes: *mut T, stride: usize, channels: usize) {
        with_simd!(S => for first in (0..channels).step_by(self.lanes) {
            for span in &self.spans {
                // SAFETY: the caller's promise.
                unsafe {
                    let (from, to) = (rows.add(first), planes.add(first * stride + span.start));
                    match span.is_whole::<Lanes<T, S>>(channels - first) {
                        true => span.to_planes::<Lanes<T, S>, T, true>(from, to, stride, 0),
                        false => span.to_planes::<Lanes<T, S>, T, false>(from, to, stride, channels - first),
                    }
                }
            }
        })
    }

    /// As [`Transposer::to_rows`], from pixels that are rows of channels already, and lie `stride` apart.
    pub unsafe fn copy_to_rows<T: Stored>(
        &self,
        pixels: *const T,
        partner: Option<usize>,
        stride: usize,
        channels: usize,
        rows: *mut T::Wide,
    ) {
        let ends = |place: usize, row| (pixels.wrapping_add(place * stride), rows.wrapping_add(row));
        // SAFETY: the caller's promise.
        with_reader!(T, partner, |reader| unsafe { self.copy(reader, channels, ends) })
    }

    /// As [`Transposer::to_planes`], to such pixels.
    pub unsafe fn copy_from_rows<T: Stored>(
        &self,
        rows: *const T::Wide,
        pixels: *mut T,
        stride: usize,
        channels: usize,
    ) {
        let ends = |place: usize, row| (rows.wrapping_add(row), pixels.wrapping_add(place * stride));
        // SAFETY: the caller's promise.
        unsafe { self.copy(Widening, channels, ends) }
    }

    /// Copies `channels` elements for each pixel, between the two addresses that `ends(place, row)` gives.
    #[inline(always)]
    unsafe fn copy<T: Stored, U: Stored<Wide = T::Wide>>(
        &self,
        reader: impl Reader<T>,
        channels: usize,
        ends: impl Fn(usize, usize) -> (*const T, *mut U),
    ) {
        with_simd!(S => for span in &self.spans {
            // A depthwise layer takes one vector of each pixel, beside which the loops below would show.
            if channels == Lanes::<T, S>::LANES {
                for pixel in (0..Lanes::<T, S>::LANES).filter(|pixel| (span.bits >> pixel) & 1 != 0) {
                    let (from, to) = ends(span.start + pixel, span.rows[pixel]);
                    // SAFETY: the caller promises the channels at both addresses.
                    unsafe { U::store(reader.load::<Lanes<T, S>>(from, Lanes::<T, S>::LANES), to) }
                }
                continue;
            }
            for pixel in (0..self.lanes).filter(|pixel| (span.bits >> pixel) & 1 != 0) {
                let (from, to) = ends(span.start + pixel, span.rows[pixel]);
                for_vectors!(Lanes<T, S>, channels, |at, count| {
                    // SAFETY: the caller promises the channels at both addresses.
                    unsafe { U::store_first(reader.load::<Lanes<T, S>>(from.add(at), count), to.add(at), count) }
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

    /// The distance from its first pixel to just past its last.
    #[inline(always)]
    fn len(&self) -> usize {
        (u32::BITS - self.bits.leading_zeros()) as usize
    }

    #[inline(always)]
    unsafe fn to_rows<V: Vector, T: Stored<Wide = V::Elem>, const WHOLE: bool>(
        &self,
        reader: impl Reader<T>,
        planes: *const T,
        stride: usize,
        [channels, width]: [usize; 2],
        rows: *mut V::Elem,
    ) {
        let (mut square, len) = ([V::zero(); MAX_LANES], if WHOLE { V::LANES } else { self.len() });
        // SAFETY: only this span's rows, its pixels and those between them are touched, in the channels that there are.
        unsafe {
            for channel in 0..V::LANES {
                if WHOLE || channel < channels {
                    square[channel] = reader.load(planes.add(channel * stride), len);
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
    unsafe fn to_planes<V: Vector, T: Stored<Wide = V::Elem>, const WHOLE: bool>(
        &self,
        rows: *const V::Elem,
        planes: *mut T,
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
            if !WHOLE && T::IS_NARROW && self.bits & (self.bits + 1) != 0 {
                return self.scatter(&square[..channels.min(V::LANES)], planes, stride);
            }
            for channel in 0..V::LANES {
                let to = planes.wrapping_add(channel * stride);
                if WHOLE {
                    T::store(square[channel], to);
                } else if channel < channels && T::IS_NARROW {
                    T::store_first(square[channel], to, self.len());
                } else if channel < channels {
                    square[channel].store_masked(to.cast(), mask);
                }
            }
        }
    }

    /// Stores pixels that have gaps between them, for which 16-bit floats have no mask.
    #[inline(always)]
    unsafe fn scatter<V: Vector, T: Stored<Wide = V::Elem>>(&self, channels: &[V], planes: *mut T, stride: usize) {
        for (channel, &pixels) in channels.iter().enumerate() {
            let (mut rounded, mut bits) = ([T::default(); MAX_LANES], self.bits);
            // SAFETY: no vector is longer than the array, and the caller promises the pixels.
            unsafe {
                T::store(pixels, rounded.as_mut_ptr());
                while bits != 0 {
                    let pixel = bits.trailing_zeros() as usize;
                    *planes.add(channel * stride + pixel) = rounded[pixel % MAX_LANES];
                    bits &= bits - 1;
                }
            }
        }
    }
}
