//! Max pooling over 2×2 windows that lie side by side, which is the commonest kind. Pixels are in the lanes, and nothing
//! is copied or scattered.

use super::reduce::Lanes;
use super::store_positions;
use crate::memory::Workspace;
use crate::number::for_vectors;
use crate::simd::{MAX_LANES, Real, Vector, with_simd};
use crate::strided::GRAIN;
use crate::threads::parallel_with;
use rushlight_base::primitive::{Sliding, Window};
use rushlight_base::{Buffer, DType, Result};
use std::ops::Range;

/// About how many outputs a band has.
const BAND: usize = 1024;

/// The outputs' rows, through all planes, are cut into bands.
#[derive(Clone, Copy)]
pub(super) struct MaxPool2x2 {
    planes: usize,
    height: usize,
    width: usize,
}

impl MaxPool2x2 {
    /// None for other windows, or positions that count through the plane.
    pub fn new(window: &Window, x: &Buffer<'_>, y: &Buffer<'_>, position: Option<&Buffer<'_>>) -> Option<Self> {
        let (&[images, channels, depth, height, width], &Window::Sliding(sliding)) = (x.shape, window) else {
            return None;
        };
        let halves = matches!(
            sliding,
            Sliding { kernel: [1, 2, 2], stride: [_, 2, 2], padding: [0, 0, 0], dilation: [_, 1, 1], .. }
        );
        let fits = y.shape[2..] == [depth, height / 2, width / 2] && (depth == 1 || sliding.stride[0] == 1);
        let counts_taps = position.is_none_or(|position| position.dtype == DType::U8);
        // Narrower rows would leave too many lanes empty.
        (halves && fits && counts_taps && x.dtype.is_float() && width >= 8).then_some(MaxPool2x2 {
            planes: images * channels * depth,
            height,
            width,
        })
    }

    /// Calls `visit(rows, scratch)` for each band. The scratch memory has room for its outputs, and a vector more.
    fn for_bands<T: Real>(self, visit: &(dyn Fn(Range<usize>, *mut T) + Sync)) -> Result<()> {
        let (rows, band) = (self.planes * (self.height / 2), BAND.div_ceil(self.width / 2));
        let make = || Workspace::<T>::new(band * (self.width / 2) + MAX_LANES);
        parallel_with(rows.div_ceil(band), GRAIN / 4 / BAND, &make, &|scratch, index| {
            visit(index * band..rows.min((index + 1) * band), scratch.ptr())
        })
    }

    /// Calls `visit(input, output, ends_plane)` with the offsets at which each of the rows starts.
    #[inline(always)]
    fn each_row(self, rows: Range<usize>, mut visit: impl FnMut(usize, usize, bool)) {
        let MaxPool2x2 { height, width, .. } = self;
        let (mut plane, mut own) = (rows.start / (height / 2), rows.start % (height / 2));
        for row in rows {
            let ends_plane = own + 1 == height / 2;
            visit((plane * height + 2 * own) * width, row * (width / 2), ends_plane);
            (plane, own) = if ends_plane { (plane + 1, 0) } else { (plane, own + 1) };
        }
    }

    /// # Safety
    /// The buffers are those given to `new`, and hold `T`.
    pub unsafe fn forward<T: Real>(self, x: &Buffer<'_>, y: &Buffer<'_>, position: Option<&Buffer<'_>>) -> Result<()> {
        self.for_bands::<T>(&|rows, winners| {
            let (first, count) = (rows.start * (self.width / 2), rows.len() * (self.width / 2));
            // SAFETY: the rows lie in the buffers, and are this task's alone.
            with_simd!(S => unsafe {
                self.maxima::<T::Vec<S>>(rows, x.ptr(), y.ptr(), winners.wrapping_sub(first));
                if let Some(position) = position {
                    store_positions(winners, count, position, first);
                }
            })
        })
    }

    #[inline(always)]
    unsafe fn maxima<V: Vector>(self, rows: Range<usize>, x: *const V::Elem, y: *mut V::Elem, winners: *mut V::Elem) {
        self.each_row(
            rows,
            #[inline(always)]
            |input, output, _| {
                for_vectors!(V, self.width / 2, |at, count| {
                    // SAFETY: the counts keep every access within the rows, and `winners` has a vector to spare.
                    unsafe {
                        let (first, second) = pairs::<V>(x.add(input + 2 * at), count);
                        let (third, fourth) = pairs::<V>(x.add(input + self.width + 2 * at), count);
                        let upper = V::challenge((first, V::from_bits(0)), (second, V::from_bits(1)));
                        let lower = V::challenge((third, V::from_bits(2)), (fourth, V::from_bits(3)));
                        let (best, tap) = V::challenge(upper, lower);
                        best.store_first(y.add(output + at), count);
                        tap.store(winners.wrapping_add(output + at));
                    }
                })
            },
        )
    }

    /// # Safety
    /// As for [`MaxPool2x2::forward`].
    pub unsafe fn backward<T: Real>(self, dy: &Buffer<'_>, position: &Buffer<'_>, dx: &Buffer<'_>) -> Result<()> {
        self.for_bands::<T>(&|rows, winners| {
            let (first, count) = (rows.start * (self.width / 2), rows.len() * (self.width / 2));
            // SAFETY: the rows lie in the buffers, and are this task's alone.
            with_simd!(S => unsafe {
                let (taps, numbers) = (position.ptr::<u8>().add(first), winners);
                for at in 0..count {
                    *numbers.add(at) = T::of((*taps.add(at)).into());
                }
                self.route::<T::Vec<S>>(rows, dy.ptr(), winners.wrapping_sub(first), dx.ptr());
            })
        })
    }

    #[inline(always)]
    unsafe fn route<V: Vector>(
        self,
        rows: Range<usize>,
        dy: *const V::Elem,
        winners: *const V::Elem,
        dx: *mut V::Elem,
    ) {
        let MaxPool2x2 { height, width, .. } = self;
        self.each_row(
            rows,
            #[inline(always)]
            // SAFETY: the counts keep every access within the rows, and the odd row and column belong to their neighbours.
            |input, output, ends_plane| unsafe {
                for_vectors!(V, width / 2, |at, count| {
                    let gradient = V::load_first(dy.add(output + at), count);
                    let tap = V::load_first(winners.wrapping_add(output + at), count);
                    for (row, first) in [(0, 0.0), (width, 2.0)] {
                        let left = V::select(tap.eq(V::of(first)), gradient, V::zero());
                        let (low, high) = left.interleave(V::select(tap.eq(V::of(first + 1.0)), gradient, V::zero()));
                        let target = dx.add(input + row + 2 * at);
                        low.store_first(target, 2 * count);
                        if 2 * count > V::LANES {
                            high.store_first(target.add(V::LANES), 2 * count - V::LANES);
                        }
                    }
                });
                if width % 2 == 1 {
                    (*dx.add(input + width - 1), *dx.add(input + 2 * width - 1)) = (Real::ZERO, Real::ZERO);
                }
                if ends_plane && height % 2 == 1 {
                    dx.add(input + 2 * width).write_bytes(0, width);
                }
            },
        )
    }
}

/// The left and the right elements of `count` pairs.
#[inline(always)]
unsafe fn pairs<V: Vector>(source: *const V::Elem, count: usize) -> (V, V) {
    // SAFETY: the caller promises those pairs.
    unsafe {
        let high =
            if 2 * count > V::LANES { V::load_first(source.add(V::LANES), 2 * count - V::LANES) } else { V::zero() };
        V::load_first(source, 2 * count).deinterleave(high)
    }
}
