//! Random numbers. The generator's words are used in the number and order that give PyTorch's values for a seed.

mod variates;

use crate::math::{log, log1p, sin_cos};
use crate::number::{self, for_vectors, rounded, with_copies, with_real, with_vectors, working};
use crate::simd::{Real, Vector, with_simd};
use crate::strided::{Block, Stage, convert};
use rushlight_base::primitive::Distribution;
use rushlight_base::{Buffer, DType, GeneratorState, Result, Scalar, ensure};
use std::f64::consts::TAU;
use std::ops::Range;

/// How many numbers are made at a time.
const RUN: usize = 512;
/// Normal numbers are made in groups, in which each of the first half is paired with one of the second.
const GROUP: usize = 16;

/// # Safety
/// The buffers are as `Primitive::Random` describes.
pub(crate) unsafe fn random(
    distribution: Distribution,
    state: &mut GeneratorState,
    parameter: Option<&Buffer<'_>>,
    y: &Buffer<'_>,
) -> Result<()> {
    let (n, dtype) = (y.numel(), working(y.dtype));
    let parameter = || parameter.expect("this distribution has a parameter");
    // SAFETY: the caller's promise, and each closure fills a run of the dtype that it is given with.
    unsafe {
        let parameter_at = |i: usize| number::read(parameter().address.add(i * y.dtype.size()), y.dtype).to_f64();
        match distribution {
            Distribution::Uniform { low, high } => with_real!(dtype, T => {
                let (start, width) = (T::of(low), T::of(high) - T::of(low));
                // What would round up to `high` in the output starts again at `low`.
                let (end, limit) = (T::of(high), T::of(rounded(Scalar::Float(high), y.dtype).to_f64()));
                in_runs(y, 0..n, |_, run: &mut [T]| {
                    fill_uniform(state, run);
                    with_copies!(|start, width, end| for value in &mut *run {
                        let scaled = *value * width + start;
                        *value = if scaled == end { start } else { scaled };
                    });
                    if y.dtype.is_half() {
                        let reaches = |value: T| rounded(Scalar::Float(value.to_f64()), y.dtype).to_f64() == limit.to_f64();
                        run.iter_mut().filter(|value| reaches(**value)).for_each(|value| *value = start);
                    }
                })
            }),
            Distribution::Normal { mean, std } if n >= GROUP => {
                with_real!(dtype, T => normal_groups::<T>(mean, std, state, y))
            }
            Distribution::Normal { mean, std } | Distribution::SerialNormal { mean, std } => {
                singly(y, |_| variates::normal(state) * std + mean)
            }
            Distribution::Exponential { rate } => in_runs(y, 0..n, |_, run: &mut [f64]| {
                fill_uniform(state, run);
                with_simd!(S => exponential::<<f64 as Real>::Vec<S>>(rate, run));
            }),
            Distribution::Integers { low, count } => {
                in_runs(y, 0..n, |_, run: &mut [i64]| run.fill_with(|| low.wrapping_add(below(state, count) as i64)))
            }
            Distribution::Permutation => permutation(state, std::slice::from_raw_parts_mut(y.ptr(), n)),
            Distribution::Bernoulli => with_real!(dtype, T => bernoulli::<T>(state, parameter(), y)?),
            Distribution::Gamma => {
                // A variate that underflows to 0 would have no logarithm.
                let least = if dtype == DType::F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
                singly(y, |i| variates::gamma(state, parameter_at(i)).clamp(least, f64::INFINITY))
            }
            Distribution::Poisson => {
                for rate in (0..n).map(parameter_at) {
                    ensure!(rate >= 0.0, Runtime, "a Poisson rate must not be negative or NaN, but one is {rate}");
                }
                singly(y, |i| variates::poisson(state, parameter_at(i)))
            }
        }
    }
    Ok(())
}

/// A contiguous buffer, from `first` on.
fn row_from(buffer: &Buffer<'_>, first: usize) -> Block {
    Block::row_of(buffer).advanced(first)
}

/// Fills `range` of `y` with what `make(first, run)` leaves in runs of a working dtype.
unsafe fn in_runs<T: rushlight_base::Element>(
    y: &Buffer<'_>,
    range: Range<usize>,
    mut make: impl FnMut(usize, &mut [T]),
) {
    let mut stage = Stage::new();
    for first in range.clone().step_by(RUN) {
        let count = RUN.min(range.end - first);
        let run = stage.block(T::DTYPE, count);
        // SAFETY: the run fits on the stage, and lies in `y`.
        unsafe {
            make(first, std::slice::from_raw_parts_mut(run.at(0, 0), count));
            convert(row_from(y, first), run, 1, count);
        }
    }
}

unsafe fn singly(y: &Buffer<'_>, mut make: impl FnMut(usize) -> f64) {
    // SAFETY: the caller's promise.
    unsafe { in_runs(y, 0..y.numel(), |first, run| (first..).zip(run).for_each(|(i, value)| *value = make(i))) }
}

/// Numbers in `[0, 1)`: 24 bits of one word for float32, and 53 bits of two for float64.
fn fill_uniform<T: Real>(state: &mut GeneratorState, run: &mut [T]) {
    with_copies!(|state, run| {
        let mut words = [0; 2 * RUN];
        state.fill(&mut words[..size_of_val(run) / 4]);
        if size_of::<T>() == 4 {
            for (value, word) in run.iter_mut().zip(&words) {
                *value = T::of(((word & 0xff_ffff) as i32).into()) * T::of(0.5f64.powi(24));
            }
        } else {
            for (value, [high, low]) in run.iter_mut().zip(words.as_chunks().0) {
                *value = T::of(variates::fraction((u64::from(*high) << 32) | u64::from(*low)));
            }
        }
    })
}

/// One of `count` numbers, where 0 stands for 2⁶⁴. From 2²⁸ on, one word would leave too much bias.
#[inline]
fn below(state: &mut GeneratorState, count: u64) -> u64 {
    match count {
        0 => state.next_u64(),
        1..0x1000_0000 => (state.next_u32() % count as u32).into(),
        _ => state.next_u64() % count,
    }
}

fn permutation(state: &mut GeneratorState, order: &mut [i64]) {
    (0..).zip(&mut *order).for_each(|(i, value)| *value = i);
    for i in 0..order.len() - 1 {
        order.swap(i, i + below(state, (order.len() - i) as u64) as usize);
    }
}

#[inline(always)]
fn exponential<V: Vector>(rate: f64, run: &mut [V::Elem]) {
    for_vectors!(V, run.len(), |at, count| {
        // SAFETY: the count keeps the accesses within the run.
        unsafe {
            let place = run.as_mut_ptr().add(at);
            (log1p(-V::load_first(place, count)) * V::of(-1.0 / rate)).store_first(place, count);
        }
    });
}

unsafe fn normal_groups<T: Real>(mean: f64, std: f64, state: &mut GeneratorState, y: &Buffer<'_>) {
    let (n, rest) = (y.numel(), y.numel() % GROUP);
    // SAFETY: the ranges lie in `y`.
    unsafe {
        in_runs::<T>(y, 0..n - rest, |_, run| box_muller(mean, std, state, run));
        if rest > 0 {
            // A last group overlaps the one before. Only the 16-bit floats do not first skip the rest's words.
            if !y.dtype.is_half() {
                fill_uniform(state, &mut [T::ZERO; GROUP][..rest]);
            }
            in_runs::<T>(y, n - GROUP..n, |_, run| box_muller(mean, std, state, run));
        }
    }
}

/// Fills whole groups with normal numbers.
fn box_muller<T: Real>(mean: f64, std: f64, state: &mut GeneratorState, run: &mut [T]) {
    fill_uniform(state, run);
    let halves = run.as_chunks_mut::<{ GROUP / 2 }>().0;
    let mut sorted = [[[T::ZERO; GROUP / 2]; RUN / GROUP]; 2];
    halves.iter().enumerate().for_each(|(i, half)| sorted[i % 2][i / 2] = *half);
    let ([firsts, seconds], pairs) =
        (sorted.each_mut().map(|half| half.as_mut_ptr().cast::<u8>()), halves.len() * GROUP / 4);
    // SAFETY: the arrays' length is a multiple of every vector's.
    unsafe { rotate(T::DTYPE, mean, std, firsts, seconds, pairs) };
    halves.iter_mut().enumerate().for_each(|(i, half)| *half = sorted[i % 2][i / 2]);
}

/// Turns pairs of uniform numbers into pairs of normal ones, in whole vectors.
unsafe fn rotate(dtype: DType, mean: f64, std: f64, firsts: *mut u8, seconds: *mut u8, pairs: usize) {
    with_vectors!(dtype, V => for_vectors!(V, pairs, |at, _count| {
        // SAFETY: the caller's promise.
        unsafe {
            let [first, second] = [firsts, seconds].map(|half| half.cast::<<V as Vector>::Elem>().add(at));
            let radius = (log(V::of(1.0) - V::load(first)) * V::of(-2.0)).sqrt();
            let (sin, cos) = sin_cos(V::load(second) * V::of(TAU));
            (radius * cos).mul_add(V::of(std), V::of(mean)).store(first);
            (radius * sin).mul_add(V::of(std), V::of(mean)).store(second);
        }
    }))
}

unsafe fn bernoulli<T: Real>(state: &mut GeneratorState, chances: &Buffer<'_>, y: &Buffer<'_>) -> Result<()> {
    let (n, mut stage) = (y.numel(), Stage::new());
    // SAFETY: the runs lie in both buffers and fit on the stage, and each is dropped before the next is loaded.
    unsafe {
        let mut load = |first: usize| {
            let count = RUN.min(n - first);
            std::slice::from_raw_parts(stage.load(row_from(chances, first), T::DTYPE, 1, count).at::<T>(0, 0), count)
        };
        for first in (0..n).step_by(RUN) {
            for chance in load(first) {
                ensure!(
                    (T::ZERO..=T::ONE).contains(chance),
                    Runtime,
                    "a chance must lie in [0, 1], but one is {chance:?}"
                );
            }
        }
        in_runs::<T>(y, 0..n, |first, run| {
            fill_uniform(state, run);
            run.iter_mut()
                .zip(load(first))
                .for_each(|(value, chance)| *value = if *value < *chance { T::ONE } else { T::ZERO });
        });
    }
    Ok(())
}
