//! Elementary functions of vectors, within a few units in the last place, and right at zeros, denormals, infinities
//! and NaN. A lane's result never depends on the other lanes.
//!
//! Float32 polynomials are minimax fits. Float64 ones are Taylor series or Chebyshev interpolants that reach the
//! rounding error.

mod erf;
mod exp;
mod gamma;
mod gates;
mod log;
mod trig;

pub(crate) use erf::{erf, erfc, erfinv, normal_cdf, normal_cdf_and_density};
pub(crate) use exp::{cosh, exp, exp_of_negative, exp2, expm1, sigmoid, sinh, tanh};
pub(crate) use gamma::{lgamma, polygamma};
pub(crate) use gates::{gelu_tanh_gate, gelu_tanh_inner_slope, quick_gelu, ramp};
pub(crate) use log::{acosh, asinh, atanh, log, log1p, log2, log10, pow};
pub(crate) use trig::{acos, asin, atan2, sin_cos};

use crate::simd::{MAX_LANES, Real, Vector};

#[inline(always)]
const fn is_single<V: Vector>() -> bool {
    size_of::<V::Elem>() == 4
}

/// The constant that suits `V`'s precision.
#[inline(always)]
fn constant<V: Vector>(single: f64, double: f64) -> V {
    V::of(if is_single::<V>() { single } else { double })
}

#[inline(always)]
const fn mantissa_bits<V: Vector>() -> u32 {
    if is_single::<V>() { 23 } else { 52 }
}

/// Adding this rounds a small number to a whole one, and leaves that in the sum's low bits.
#[inline(always)]
fn rounder<V: Vector>() -> V {
    V::of((3u64 << (mantissa_bits::<V>() - 1)) as f64)
}

/// `Σ coefficients[i] * xⁱ`.
#[inline(always)]
fn polynomial<V: Vector, const N: usize>(x: V, coefficients: [f64; N]) -> V {
    if N < 7 {
        return horner(x, &coefficients, 0, 1);
    }
    // Odd and even terms apart halve the chain of products that wait for each other.
    let (odd, even) = (horner(x * x, &coefficients, 1, 2), horner(x * x, &coefficients, 2, 2));
    even.mul_add(x, odd).mul_add(x, V::of(coefficients[0]))
}

/// The polynomial of every `step`-th coefficient from the `first` on.
#[inline(always)]
fn horner<V: Vector, const N: usize>(x: V, coefficients: &[f64; N], first: usize, step: usize) -> V {
    let mut degree = N - 1 - (N - 1 - first) % step;
    let mut sum = V::of(coefficients[degree]);
    while degree > first {
        degree -= step;
        sum = sum.mul_add(x, V::of(coefficients[degree]));
    }
    sum
}

/// The polynomial that suits `V`'s precision.
#[inline(always)]
fn fit<V: Vector, const SINGLE: usize, const DOUBLE: usize>(x: V, single: [f64; SINGLE], double: [f64; DOUBLE]) -> V {
    if is_single::<V>() { polynomial(x, single) } else { polynomial(x, double) }
}

/// `scale * ratioⁱ / (first + step * i)!`.
const fn taylor<const N: usize>(first: usize, step: usize, scale: f64, ratio: f64) -> [f64; N] {
    let (mut terms, mut term, mut factor, mut i) = ([0.0; N], scale, 1, 0);
    while i < N {
        while factor < first + step * i {
            factor += 1;
            term /= factor as f64;
        }
        terms[i] = term;
        term *= ratio;
        i += 1;
    }
    terms
}

/// Applies a scalar function to each pair of lanes.
#[inline(always)]
fn by_lane<V: Vector>(a: V, b: V, function: fn(f64, f64) -> f64) -> V {
    #[inline(never)]
    fn apply<T: Real>(a: &mut [T], b: &[T; MAX_LANES], function: fn(f64, f64) -> f64) {
        a.iter_mut().zip(b).for_each(|(a, b)| *a = T::of(function(a.to_f64(), b.to_f64())));
    }
    let mut lanes = a.to_array();
    apply(&mut lanes[..V::LANES], &b.to_array(), function);
    // SAFETY: no vector is longer than the array.
    unsafe { V::load(lanes.as_ptr()) }
}

#[inline(always)]
fn sign_bit<V: Vector>(x: V) -> V {
    x & V::of(-0.0)
}

#[inline(always)]
pub(crate) fn copy_sign<V: Vector>(magnitude: V, sign: V) -> V {
    magnitude.abs() | sign_bit(sign)
}

#[inline(always)]
pub(crate) fn any<V: Vector>(mask: V::Mask) -> bool {
    V::mask_to_bits(mask) != 0
}

/// The larger, or NaN if either is.
#[inline(always)]
pub(crate) fn maximum<V: Vector>(a: V, b: V) -> V {
    V::select(a.is_nan(), a, a.max(b))
}

/// The smaller, or NaN if either is.
#[inline(always)]
pub(crate) fn minimum<V: Vector>(a: V, b: V) -> V {
    V::select(a.is_nan(), a, a.min(b))
}

/// The exact remainder of the truncated division, with `a`'s sign.
#[inline(always)]
pub(crate) fn fmod<V: Vector>(a: V, b: V) -> V {
    let (size, divisor) = (a.abs(), b.abs());
    let quotient = (size / divisor).floor();
    // With a fused multiply-add both steps are exact, although the rounded quotient may be one too large.
    let rest = quotient.mul_add(-divisor, size);
    let rest = copy_sign(V::select(rest.lt(V::zero()), rest + divisor, rest), a);
    let hard = !(quotient.lt(rounder::<V>() * V::of(0.25)) & divisor.lt(V::of(f64::INFINITY)));
    if V::LANES == 1 {
        by_lane(a, b, libm::fmod)
    } else if any::<V>(hard) {
        V::select(hard, by_lane(a, b, libm::fmod), rest)
    } else {
        rest
    }
}
