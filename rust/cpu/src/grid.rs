//! Sampling images and volumes at the points of a grid.
//!
//! All functions here require what their primitive's description says.
//!
//! The taps of a block of points are found once, with a point in each lane, and then serve all channels.

use crate::math::{copy_sign, fmod};
use crate::number::{for_vectors, with_real};
use crate::simd::{Real, Vector, with_simd};
use crate::strided::GRAIN;
use crate::threads::parallel_for;
use rushlight_base::primitive::{GridSpec, Interpolation, Outside};
use rushlight_base::{Buffer, Buffers, Layout};
use std::ops::Range;

const BLOCK: usize = 64;
/// Of a bicubic point. A trilinear one has 8.
const MOST_TAPS: usize = 16;
/// How many channels' gradients a task adds up, with one finding of the taps.
const CHANNELS: usize = 8;

/// A value for each point of a block.
type Points<T> = [T; BLOCK];

#[inline(always)]
fn get<V: Vector>(points: &Points<V::Elem>, at: usize) -> V {
    // SAFETY: the slice has a vector's length.
    unsafe { V::load(points[at..at + V::LANES].as_ptr()) }
}

#[inline(always)]
fn put<V: Vector>(points: &mut Points<V::Elem>, at: usize, value: V) {
    // SAFETY: the slice has a vector's length.
    unsafe { value.store(points[at..at + V::LANES].as_mut_ptr()) }
}

/// The taps along one dimension.
#[derive(Clone, Copy)]
struct Axis<T> {
    /// In range, even for a tap that is not inside.
    pixels: [Points<u32>; 4],
    /// All bits set, or none.
    inside: [Points<T>; 4],
    weights: [Points<T>; 4],
    /// The weights' derivatives by the position, and the position's by the coordinate.
    slopes: [Points<T>; 4],
    factors: Points<T>,
}

/// A position that is moved into the image if the spec says so, and its derivative.
#[inline(always)]
fn brought_inside<V: Vector>(spec: GridSpec, size: usize, mut position: V) -> (V, V) {
    let (mut slope, last) = (V::of(1.0), V::of((size - 1) as f64));
    if spec.outside == Outside::Zeros {
        return (position, slope);
    }
    if spec.outside == Outside::Reflection {
        let [edge, span] = spec.mirrors(size);
        let (edge, span, period) = (V::of(edge), V::of(span), V::of(2.0 * span));
        let (phase, direction) = (fmod((position - edge).abs(), period), copy_sign(slope, position - edge));
        position = V::select(phase.gt(span), period - phase, phase) + edge;
        slope = V::select(phase.gt(span), -direction, direction);
    }
    // NaN goes to the first pixel.
    let is_free = position.gt(V::zero()) & position.lt(last);
    (position.max(V::zero()).min(last), V::select(is_free, slope, V::zero()))
}

/// The cubic kernel and its derivative, at a distance up to 1, or with `is_far` from 1 to 2.
#[inline(always)]
fn cubic<V: Vector>(distance: V, is_far: bool) -> (V, V) {
    let [a, b, c, d] = if is_far { [-0.75, 3.75, -6.0, 3.0] } else { [1.25, -2.25, 0.0, 1.0] };
    let value = V::of(a).mul_add(distance, V::of(b)).mul_add(distance, V::of(c)).mul_add(distance, V::of(d));
    (value, V::of(3.0 * a).mul_add(distance, V::of(2.0 * b)).mul_add(distance, V::of(c)))
}

impl<T: Real> Axis<T> {
    #[inline(always)]
    fn find<V: Vector<Elem = T>>(&mut self, spec: GridSpec, size: usize, coordinates: &Points<T>, count: usize) {
        let ([scale, shift], one, mut pixels) = (spec.to_pixels(size), V::of(1.0), [[T::ZERO; BLOCK]; 4]);
        for at in (0..count).step_by(V::LANES) {
            let free = (get::<V>(coordinates, at) + one) * V::of(scale) + V::of(shift);
            let is_cubic = spec.interpolation == Interpolation::Cubic;
            let (position, slope) = if is_cubic { (free, one) } else { brought_inside(spec, size, free) };
            let (low, past) = (position.floor(), position - position.floor());
            put(&mut self.factors, at, slope * V::of(scale));
            for (tap, pixels) in pixels.iter_mut().enumerate().take(spec.taps()) {
                let (pixel, (weight, slope)) = match spec.interpolation {
                    Interpolation::Nearest => (position.round(), (one, V::zero())),
                    Interpolation::Linear if tap == 0 => (low, (one - past, -one)),
                    Interpolation::Linear => (low + one, (past, one)),
                    Interpolation::Cubic => {
                        let step = V::of(tap as f64 - 1.0);
                        let (weight, slope) = cubic((past - step).abs(), tap == 0 || tap == 3);
                        (brought_inside(spec, size, low + step).0, (weight, if tap < 2 { slope } else { -slope }))
                    }
                };
                let is_inside = V::zero().le(pixel) & pixel.lt(V::of(size as f64));
                put(pixels, at, V::select(is_inside, pixel, V::zero()));
                put(&mut self.inside[tap], at, V::select(is_inside, !V::zero(), V::zero()));
                put(&mut self.weights[tap], at, weight);
                put(&mut self.slopes[tap], at, slope);
            }
        }
        for (whole, pixels) in self.pixels.iter_mut().zip(&pixels).take(spec.taps()) {
            for (whole, pixel) in whole.iter_mut().zip(pixels) {
                // SAFETY: the pixel is from 0 to about the size, which is far below the limit of int32.
                *whole = (unsafe { pixel.to_f64().to_int_unchecked::<i32>() } as u32).min(size as u32 - 1);
            }
        }
    }
}

/// The taps of a block of points: each way to take one from every axis.
struct Taps<'a, T> {
    spec: GridSpec,
    grid: &'a Buffer<'a>,
    /// Of the planes that are read or written.
    sizes: &'a [usize],
    strides: &'a [usize],
    /// How many taps a point has, and how many points the block.
    len: usize,
    count: usize,
    axes: [Axis<T>; 3],
    offsets: [Points<usize>; MOST_TAPS],
    inside: [Points<T>; MOST_TAPS],
    weights: [Points<T>; MOST_TAPS],
}

impl<'a, T: Real> Taps<'a, T> {
    fn new(spec: GridSpec, grid: &'a Buffer<'a>, images: &'a Buffer<'a>) -> Self {
        let (sizes, strides, zeros) = (&images.shape[2..], &images.strides[2..], [T::ZERO; BLOCK]);
        let (inside, weights, slopes) = ([zeros; 4], [zeros; 4], [zeros; 4]);
        let axes = [Axis { pixels: [[0; BLOCK]; 4], inside, weights, slopes, factors: zeros }; 3];
        let (offsets, inside, weights) = ([[0; BLOCK]; MOST_TAPS], [zeros; MOST_TAPS], [zeros; MOST_TAPS]);
        Taps { spec, grid, sizes, strides, len: taps_of(spec, grid), count: 0, axes, offsets, inside, weights }
    }

    /// Which tap of an axis goes into `tap`. The first axis is the last dimension.
    #[inline(always)]
    fn part(&self, tap: usize, axis: usize) -> usize {
        (tap >> (self.spec.taps().ilog2() as usize * axis)) & (self.spec.taps() - 1)
    }

    /// # Safety
    /// The grid has this sample, and its point `first`.
    #[inline(always)]
    unsafe fn find<V: Vector<Elem = T>>(&mut self, sample: usize, first: usize) {
        let (points, rank, mut coordinates) = (self.grid.shape[1], self.sizes.len(), [T::ZERO; BLOCK]);
        let (count, start) = (BLOCK.min(points - first), (sample * points + first) * rank);
        self.count = count;
        for axis in 0..rank {
            let source = self.grid.ptr::<T>().wrapping_add(start + axis);
            for (point, coordinate) in coordinates[..count].iter_mut().enumerate() {
                // SAFETY: the caller's promise.
                *coordinate = unsafe { *source.add(point * rank) };
            }
            self.axes[axis].find::<V>(self.spec, self.sizes[rank - 1 - axis], &coordinates, count);
        }
        for tap in 0..self.len {
            (self.offsets[tap], self.weights[tap]) = ([0; BLOCK], [T::ONE; BLOCK]);
            for axis in (0..rank).rev() {
                let (own, part, stride) = (&self.axes[axis], self.part(tap, axis), self.strides[rank - 1 - axis]);
                for (offset, &pixel) in self.offsets[tap].iter_mut().zip(&own.pixels[part]) {
                    *offset += pixel as usize * stride;
                }
                for at in (0..BLOCK).step_by(V::LANES) {
                    let so_far = if axis + 1 == rank { !V::zero() } else { get(&self.inside[tap], at) };
                    let weight = get::<V>(&self.weights[tap], at) * get(&own.weights[part], at);
                    put(&mut self.inside[tap], at, so_far & get(&own.inside[part], at));
                    put(&mut self.weights[tap], at, weight);
                }
            }
        }
    }

    /// Adds to `sums` one tap's values times `factors`. What lies outside is 0.
    ///
    /// # Safety
    /// `plane` has the sizes and strides that the taps were made for.
    #[inline(always)]
    unsafe fn add<V: Vector<Elem = T>>(
        &self,
        (plane, tap): (*const T, usize),
        factors: &Points<T>,
        sums: &mut Points<T>,
        values: &mut Points<T>,
    ) {
        // Whole runs of 8 unroll. The offsets past the count are in range too.
        let runs = values.as_chunks_mut::<8>().0.iter_mut().zip(self.offsets[tap].as_chunks::<8>().0);
        for (values, offsets) in runs.take(self.count.div_ceil(8)) {
            // SAFETY: the caller's promise.
            values.iter_mut().zip(offsets).for_each(|(value, &offset)| *value = unsafe { *plane.add(offset) });
        }
        for at in (0..BLOCK).step_by(V::LANES) {
            let value = get::<V>(values, at) & get(&self.inside[tap], at);
            put(sums, at, value.mul_add(get(factors, at), get(sums, at)));
        }
    }
}

fn taps_of(spec: GridSpec, grid: &Buffer<'_>) -> usize {
    spec.taps().pow(grid.shape[2] as u32)
}

#[inline(always)]
fn plane_of<T>(images: &Buffer<'_>, sample: usize, channel: usize) -> *mut T {
    images.ptr::<T>().wrapping_add(sample * images.strides[0] + channel * images.strides[1])
}

/// Shares the blocks of all samples among the threads.
fn for_blocks(spec: GridSpec, x: &Buffer<'_>, grid: &Buffer<'_>, body: impl Fn(Range<usize>, usize) + Sync) {
    let (blocks, cost) = (grid.shape[1].div_ceil(BLOCK), 2 * BLOCK * taps_of(spec, grid) * (x.shape[1] + 4));
    parallel_for(x.shape[0] * blocks, GRAIN / cost, |tasks| body(tasks, blocks));
}

/// Runs `Primitive::GridSample`.
pub(crate) unsafe fn sample(spec: GridSpec, x: &Buffer<'_>, grid: &Buffer<'_>, y: &Buffer<'_>) {
    let (channels, points) = (y.shape[1], y.shape[2]);
    for_blocks(spec, x, grid, |tasks, blocks| {
        with_real!(y.dtype, T => with_simd!(S => {
            type V = <T as Real>::Vec<S>;
            let (mut taps, mut values) = (Taps::<T>::new(spec, grid, x), [T::ZERO; BLOCK]);
            for task in tasks.clone() {
                let (sample, first) = (task / blocks, task % blocks * BLOCK);
                // SAFETY: the caller's promise, and these points are this task's alone.
                unsafe {
                    taps.find::<V>(sample, first);
                    for channel in 0..channels {
                        let (plane, mut sums) = (plane_of(x, sample, channel), [T::ZERO; BLOCK]);
                        for tap in 0..taps.len {
                            taps.add::<V>((plane, tap), &taps.weights[tap], &mut sums, &mut values);
                        }
                        let target = y.ptr::<T>().add((sample * channels + channel) * points + first);
                        for_vectors!(V, taps.count, |at, count| { get::<V>(&sums, at).store_first(target.add(at), count) });
                    }
                }
            }
        }))
    })
}

/// Runs `Primitive::GridSampleBackward`.
pub(crate) unsafe fn sample_backward(spec: GridSpec, inputs: Buffers<'_>, outputs: Buffers<'_>) {
    // SAFETY: the caller's promise.
    unsafe {
        if let Some(dx) = outputs.optional(0) {
            for_images(spec, &inputs[0], &inputs[2], dx);
        }
        if let Some(dgrid) = outputs.optional(1) {
            for_grid(spec, &inputs[0], &inputs[1], &inputs[2], dgrid);
        }
    }
}

/// A block's part of a channel of `dy`.
#[inline(always)]
unsafe fn incoming<T: Real>(dy: &Buffer<'_>, [sample, channel, first]: [usize; 3], count: usize) -> Points<T> {
    let (mut values, start) = ([T::ZERO; BLOCK], (sample * dy.shape[1] + channel) * dy.shape[2] + first);
    // SAFETY: the caller's points lie in `dy`.
    unsafe { values[..count].as_mut_ptr().copy_from_nonoverlapping(dy.ptr::<T>().add(start), count) };
    values
}

/// One task adds all that goes to a plane, in the order of blocks, taps and points.
unsafe fn for_images(spec: GridSpec, dy: &Buffer<'_>, grid: &Buffer<'_>, dx: &Buffer<'_>) {
    // A dimension of size 1 may claim any stride.
    let dx = &Buffer { strides: &Layout::contiguous(dx.shape).strides, ..*dx };
    let (channels, points, volume) = (dx.shape[1], dy.shape[2], dx.strides[1]);
    let (groups, cost) = (channels.div_ceil(CHANNELS), volume + 8 * points * taps_of(spec, grid));
    parallel_for(dx.shape[0] * groups, GRAIN / cost, |tasks| {
        with_real!(dx.dtype, T => with_simd!(S => {
            type V = <T as Real>::Vec<S>;
            let (mut taps, mut terms) = (Taps::<T>::new(spec, grid, dx), [T::ZERO; BLOCK]);
            for task in tasks.clone() {
                let (sample, own) = (task / groups, task % groups * CHANNELS);
                let own = own..channels.min(own + CHANNELS);
                // SAFETY: the caller's promise, and these planes are this task's alone.
                unsafe {
                    plane_of::<T>(dx, sample, own.start).write_bytes(0, own.len() * volume);
                    for first in (0..points).step_by(BLOCK) {
                        taps.find::<V>(sample, first);
                        for channel in own.clone() {
                            let grads = incoming(dy, [sample, channel, first], taps.count);
                            let plane = plane_of::<T>(dx, sample, channel);
                            for tap in 0..taps.len {
                                for at in (0..BLOCK).step_by(V::LANES) {
                                    let term = get::<V>(&grads, at) * get(&taps.weights[tap], at);
                                    put(&mut terms, at, term & get(&taps.inside[tap], at));
                                }
                                for (&offset, &term) in taps.offsets[tap][..taps.count].iter().zip(&terms) {
                                    *plane.add(offset) += term;
                                }
                            }
                        }
                    }
                }
            }
        }))
    })
}

unsafe fn for_grid(spec: GridSpec, dy: &Buffer<'_>, x: &Buffer<'_>, grid: &Buffer<'_>, dgrid: &Buffer<'_>) {
    let (points, rank) = (grid.shape[1], grid.shape[2]);
    if spec.interpolation == Interpolation::Nearest {
        // SAFETY: the buffer is contiguous.
        return unsafe { dgrid.address.write_bytes(0, dgrid.numel() * dgrid.dtype.size()) };
    }
    for_blocks(spec, x, grid, |tasks, blocks| {
        with_real!(dgrid.dtype, T => with_simd!(S => {
            type V = <T as Real>::Vec<S>;
            let (mut taps, mut values) = (Taps::<T>::new(spec, grid, x), [T::ZERO; BLOCK]);
            for task in tasks.clone() {
                // The gradient of each tap's weight.
                let (sample, first, mut dots) = (task / blocks, task % blocks * BLOCK, [[T::ZERO; BLOCK]; MOST_TAPS]);
                // SAFETY: the caller's promise.
                unsafe {
                    taps.find::<V>(sample, first);
                    for channel in 0..x.shape[1] {
                        let grads = incoming(dy, [sample, channel, first], taps.count);
                        for (tap, dots) in dots[..taps.len].iter_mut().enumerate() {
                            taps.add::<V>((plane_of(x, sample, channel), tap), &grads, dots, &mut values);
                        }
                    }
                }
                for axis in 0..rank {
                    let mut sums = [T::ZERO; BLOCK];
                    for (tap, dots) in dots[..taps.len].iter().enumerate() {
                        let mut terms = *dots;
                        for (other, own) in taps.axes[..rank].iter().enumerate() {
                            let factors = &(if other == axis { &own.slopes } else { &own.weights })[taps.part(tap, other)];
                            terms.iter_mut().zip(factors).for_each(|(term, &factor)| *term *= factor);
                        }
                        sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
                    }
                    for (point, (&sum, &factor)) in sums[..taps.count].iter().zip(&taps.axes[axis].factors).enumerate() {
                        let value = if factor == T::ZERO { T::ZERO } else { sum * factor };
                        // SAFETY: these points are this task's alone.
                        unsafe { *dgrid.ptr::<T>().add((sample * points + first + point) * rank + axis) = value };
                    }
                }
            }
        }))
    })
}
