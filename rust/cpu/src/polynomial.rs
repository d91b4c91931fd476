//! Polynomials, in one pass over memory. All functions here require what their primitive's description says.

use crate::number::with_real;
use crate::simd::{Real, Vector, with_simd};
use crate::strided::GRAIN;
use crate::threads::parallel_for;
use rushlight_base::{Buffer, Buffers};
use std::ops::Range;
use std::slice::from_raw_parts;

/// How many vectors go through the steps together, since each step of one waits for the step before.
const CHAINS: usize = 4;

/// The first vectors of a range of a buffer's elements, followed by zeros.
#[inline(always)]
unsafe fn load<V: Vector>(x: &Buffer<'_>, range: Range<usize>) -> [V; CHAINS] {
    let mut values = [V::zero(); CHAINS];
    for (chain, value) in values.iter_mut().enumerate().filter(|(chain, _)| chain * V::LANES < range.len()) {
        let at = range.start + chain * V::LANES;
        // SAFETY: the count keeps the access within the range.
        *value = unsafe { V::load_first(x.ptr::<V::Elem>().add(at), range.end - at) };
    }
    values
}

#[inline(always)]
unsafe fn store<V: Vector>(values: [V; CHAINS], y: &Buffer<'_>, range: Range<usize>) {
    for (chain, value) in values.into_iter().enumerate().filter(|(chain, _)| chain * V::LANES < range.len()) {
        let at = range.start + chain * V::LANES;
        // SAFETY: the count keeps the access within the range.
        unsafe { value.store_first(y.ptr::<V::Elem>().add(at), range.end - at) };
    }
}

/// Runs `Primitive::Polynomial`.
pub(crate) unsafe fn horner(center: f64, x: &Buffer<'_>, table: &Buffer<'_>, y: &Buffer<'_>) {
    parallel_for(y.numel(), 4 * GRAIN / (table.numel() + 4), |range| {
        // SAFETY: the caller's promise, and the range is this task's alone.
        with_real!(y.dtype, T => with_simd!(S => unsafe {
            type V = <T as Real>::Vec<S>;
            let coefficients = from_raw_parts(table.ptr::<T>(), table.numel());
            for first in range.clone().step_by(CHAINS * V::LANES) {
                let (mut distances, mut sums) = (load::<V>(x, first..range.end), [V::splat(coefficients[0]); CHAINS]);
                for distance in &mut distances {
                    *distance = *distance - V::of(center);
                }
                for &coefficient in &coefficients[1..] {
                    for (sum, &distance) in sums.iter_mut().zip(&distances) {
                        *sum = sum.mul_add(distance, V::splat(coefficient));
                    }
                }
                store(sums, y, first..range.end);
            }
        }))
    })
}

/// Runs `Primitive::ThreeTerms`.
pub(crate) unsafe fn three_terms(inputs: Buffers<'_>, y: &Buffer<'_>) {
    let (x, table) = (&inputs[0], &inputs[1]);
    parallel_for(y.numel(), 2 * GRAIN / (table.numel() + 2), |range| {
        // SAFETY: the caller's promise, and the range is this task's alone.
        with_simd!(S => unsafe {
            type V = <f64 as Real>::Vec<S>;
            let steps = from_raw_parts(table.ptr::<[f64; 4]>(), table.shape[0]);
            for first in range.clone().step_by(CHAINS * V::LANES) {
                let (x, mut before, mut now) = (load::<V>(x, first..range.end), [V::zero(); CHAINS], [V::of(1.0); CHAINS]);
                let degrees = match inputs.optional(2) {
                    Some(degrees) => load(degrees, first..range.end),
                    None => [V::of(f64::INFINITY); CHAINS],
                };
                for (k, &[a, b, c, d]) in steps.iter().enumerate() {
                    for chain in 0..CHAINS {
                        let next = before[chain].mul_add(V::of(-c), x[chain].mul_add(V::of(a), V::of(b)) * now[chain]);
                        let next = if d == 1.0 { next } else { next / V::of(d) };
                        before[chain] = now[chain];
                        now[chain] = V::select(V::of(k as f64).lt(degrees[chain]), next, now[chain]);
                    }
                }
                store(now, y, first..range.end);
            }
        })
    })
}
