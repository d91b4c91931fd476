//! The maximum or the mean of each window of a band, with one plane in each lane.

use super::windows::{Span, Windows};
use crate::simd::{Real, Simd, Vector};
use std::ops::Range;

/// The most terms in one running sum of a row.
pub(super) const RUN: usize = 256;

/// Some outputs of a few planes. Inputs and results hold one vector for each pixel.
pub(super) struct Band<'a, T> {
    pub windows: &'a Windows,
    pub outputs: [Range<usize>; 3],
    /// Where the plane's first pixel would be. Only those that the outputs read are there.
    pub inputs: *const T,
    pub values: *mut T,
    /// Integers, in the bits of `T`.
    pub positions: *mut T,
}

/// What to make of a window.
#[derive(Clone, Copy)]
pub(super) enum Pooling<'a> {
    /// Positions count through a kernel of this size, or else through the plane.
    Max {
        kernel: Option<[usize; 3]>,
    },
    Mean {
        divisor: Option<i64>,
    },
    /// The windows are the transpose of `forward`, whose divisors apply to the terms.
    MeanBackward {
        forward: &'a Windows,
        divisor: Option<i64>,
    },
}

pub(super) type Kernel<T> = unsafe fn(&Band<'_, T>, Pooling<'_>);

/// The arithmetic of pooling, on float vectors or on one integer.
pub(super) trait Lanes: Copy {
    type Elem;
    const COUNT: usize;

    fn lowest() -> Self;
    fn with_bits(bits: usize) -> Self;
    unsafe fn read(source: *const Self::Elem) -> Self;
    unsafe fn write(self, target: *mut Self::Elem);
    fn plus(self, other: Self) -> Self;
    fn divided(self, divisor: i64) -> Self;
    /// The candidate if its value is larger or NaN, else the best so far. Each is a value and its position.
    fn challenge(best: (Self, Self), candidate: (Self, Self)) -> (Self, Self);
}

impl<V: Vector> Lanes for V {
    type Elem = V::Elem;
    const COUNT: usize = V::LANES;

    #[inline(always)]
    fn lowest() -> V {
        V::splat(-V::Elem::INFINITY)
    }

    #[inline(always)]
    fn with_bits(bits: usize) -> V {
        V::from_bits(bits as u64)
    }

    #[inline(always)]
    unsafe fn read(source: *const V::Elem) -> V {
        // SAFETY: the caller's promise.
        unsafe { V::load(source) }
    }

    #[inline(always)]
    unsafe fn write(self, target: *mut V::Elem) {
        // SAFETY: the caller's promise.
        unsafe { self.store(target) }
    }

    #[inline(always)]
    fn plus(self, other: V) -> V {
        self + other
    }

    #[inline(always)]
    fn divided(self, divisor: i64) -> V {
        self / V::of(divisor as f64)
    }

    #[inline(always)]
    fn challenge(best: (V, V), candidate: (V, V)) -> (V, V) {
        let wins = candidate.0.gt(best.0) | candidate.0.is_nan();
        (V::select(wins, candidate.0, best.0), V::select(wins, candidate.1, best.1))
    }
}

/// An int64 that is moved about as a float64.
#[derive(Clone, Copy)]
pub(super) struct Integer(i64);

impl Lanes for Integer {
    type Elem = f64;
    const COUNT: usize = 1;

    fn lowest() -> Self {
        Integer(i64::MIN)
    }

    fn with_bits(bits: usize) -> Self {
        Integer(bits as i64)
    }

    unsafe fn read(source: *const f64) -> Self {
        // SAFETY: the caller's promise.
        Integer(unsafe { *source.cast() })
    }

    unsafe fn write(self, target: *mut f64) {
        // SAFETY: the caller's promise.
        unsafe { *target.cast() = self.0 }
    }

    fn plus(self, other: Self) -> Self {
        Integer(self.0.wrapping_add(other.0))
    }

    fn divided(self, divisor: i64) -> Self {
        Integer(if divisor == 0 { 0 } else { self.0.wrapping_div(divisor) })
    }

    fn challenge(best: (Self, Self), candidate: (Self, Self)) -> (Self, Self) {
        if candidate.0.0 > best.0.0 { candidate } else { best }
    }
}

/// # Safety
/// The band has the inputs that its outputs read, and room for its results.
pub(super) unsafe fn kernel<S: Simd, L: Lanes>(band: &Band<'_, L::Elem>, pooling: Pooling<'_>) {
    S::enter(
        #[inline(always)]
        move || {
            let ([depths, rows, columns], mut at) = (&band.windows.spans, 0);
            let columns = &columns[band.outputs[2].clone()];
            for depth in &depths[band.outputs[0].clone()] {
                for row in &rows[band.outputs[1].clone()] {
                    // SAFETY: the caller's promise.
                    unsafe {
                        match pooling {
                            Pooling::Max { kernel } => maxima::<L>(band, [*depth, *row], columns, kernel, at),
                            _ => means::<L>(band, [*depth, *row], columns, pooling, at),
                        }
                    }
                    at += columns.len() * L::COUNT;
                }
            }
        },
    )
}

/// Pools one row of outputs, and stores them from `at` on.
#[inline(always)]
unsafe fn maxima<L: Lanes>(
    band: &Band<'_, L::Elem>,
    [depth, row]: [Span; 2],
    columns: &[Span],
    kernel: Option<[usize; 3]>,
    mut at: usize,
) {
    let ([_, height, width], [dz, dy, dx]) = (band.windows.inputs, band.windows.dilation);
    let (steps, corner) = ([dz * height * width, dy * width, dx], (depth.first * height + row.first) * width);
    let (position_steps, first_position) = match kernel {
        Some([_, rows, taps]) => ([rows * taps, taps, 1], (depth.skipped * rows + row.skipped) * taps),
        None => (steps, corner),
    };
    let (inputs, values, positions) = (band.inputs, band.values, band.positions);
    for column in columns {
        let start = first_position + if kernel.is_some() { column.skipped } else { column.first };
        let is_empty = depth.count == 0 || row.count == 0 || column.count == 0;
        let mut best = (L::lowest(), L::with_bits(if is_empty { 0 } else { start }));
        for z in 0..depth.count {
            for y in 0..row.count {
                let mut source = inputs.wrapping_add((corner + z * steps[0] + y * steps[1] + column.first) * L::COUNT);
                let mut position = start + z * position_steps[0] + y * position_steps[1];
                for _ in 0..column.count {
                    // SAFETY: the span lies inside the input.
                    best = L::challenge(best, (unsafe { L::read(source) }, L::with_bits(position)));
                    (source, position) = (source.wrapping_add(dx * L::COUNT), position + position_steps[2]);
                }
            }
        }
        // SAFETY: the caller promises room for the row.
        unsafe {
            best.0.write(values.add(at));
            best.1.write(positions.add(at));
        }
        at += L::COUNT;
    }
}

/// As [`maxima`], for the mean or its gradient.
#[inline(always)]
unsafe fn means<L: Lanes>(
    band: &Band<'_, L::Elem>,
    [depth, row]: [Span; 2],
    columns: &[Span],
    pooling: Pooling<'_>,
    mut at: usize,
) {
    let ([_, height, width], inputs, values) = (band.windows.inputs, band.inputs, band.values);
    for column in columns {
        let (mut total, end) = (L::with_bits(0), column.first + column.count);
        for z in depth.first..depth.first + depth.count {
            for y in row.first..row.first + row.count {
                let (line, mut left) = (inputs.wrapping_add((z * height + y) * width * L::COUNT), column.first);
                while left < end {
                    let mut sum = L::with_bits(0);
                    for x in left..end.min(left + RUN) {
                        // SAFETY: the span lies inside the input.
                        let mut term = unsafe { L::read(line.wrapping_add(x * L::COUNT)) };
                        if let Pooling::MeanBackward { forward: Windows { spans, .. }, divisor } = pooling {
                            let weight = spans[0][z].weight * spans[1][y].weight * spans[2][x].weight;
                            term = term.divided(divisor.unwrap_or(weight as i64));
                        }
                        sum = sum.plus(term);
                    }
                    (total, left) = (total.plus(sum), left + RUN);
                }
            }
        }
        if let Pooling::Mean { divisor } = pooling {
            total = total.divided(divisor.unwrap_or((depth.weight * row.weight * column.weight).max(1) as i64));
        }
        // SAFETY: the caller promises room for the row.
        unsafe { total.write(values.add(at)) };
        at += L::COUNT;
    }
}
