//! The logarithm and its kin.

use super::exp::ln_2;
use super::{by_lane, constant, copy_sign, exp, fit, is_single, mantissa_bits, polynomial, rounder, sign_bit};
use crate::simd::Vector;
use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, LOG10_E};

/// Writes a positive, finite `x` as `2ⁿ * (1 + f)` with a small `f`. Answers `n` and `f`.
#[inline(always)]
fn normalise<V: Vector>(x: V) -> (V, V) {
    let (one, bits) = (V::of(1.0), mantissa_bits::<V>());
    let denormal = x.lt(constant(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE));
    let normal = V::select(denormal, x * V::of((1u64 << 60) as f64), x);
    // This moves the step of the exponent from 2 to √2.
    let moved = normal.add_bits(one.sub_bits(V::of(FRAC_1_SQRT_2)));
    let bias = rounder::<V>() + constant(127.0, 1023.0);
    let n = (moved.shift_right(bits) | rounder()) - V::select(denormal, bias + V::of(60.0), bias);
    (n, (moved & V::from_bits((1 << bits) - 1)).add_bits(V::of(FRAC_1_SQRT_2)) - one)
}

/// Answers `s` and `tail`, where `ln(1 + f) = 2 atanh(s) = s * (2 + tail)`.
#[inline(always)]
fn atanh_series<V: Vector>(f: V) -> (V, V) {
    let (s, term) = (f / (f + V::of(2.0)), |i| 2.0 / (2 * i + 3) as f64);
    (s, s * s * fit::<V, 5, 11>(s * s, std::array::from_fn(term), std::array::from_fn(term)))
}

/// Writes the logarithm of a positive, finite `x` as `n * ln 2 + rest`.
#[inline(always)]
fn split<V: Vector>(x: V) -> (V, V) {
    let (n, f) = normalise(x);
    if is_single::<V>() {
        const TAIL: [f64; 9] = [
            -0.49999988,
            0.33333325,
            -0.250016,
            0.20002002,
            -0.16608764,
            0.14181177,
            -0.13244627,
            0.12908787,
            -0.076233976,
        ];
        return (n, (f * f).mul_add(polynomial(f, TAIL), f));
    }
    // The exact `f` leads, since 2s = f - s * f.
    let (s, tail) = atanh_series(f);
    (n, s.mul_add(tail - f, f))
}

/// Mends a logarithm where `x` is not positive and finite.
#[inline(always)]
fn with_limits<V: Vector>(x: V, logarithm: V) -> V {
    let outside = V::select(x.eq(V::zero()), V::of(f64::NEG_INFINITY), V::of(f64::NAN));
    V::select(x.gt(V::zero()), V::select(x.lt(V::of(f64::INFINITY)), logarithm, x), outside)
}

#[inline(always)]
pub(crate) fn log<V: Vector>(x: V) -> V {
    let ((n, rest), (high, low)) = (split(x), ln_2());
    with_limits(x, n.mul_add(high, n.mul_add(low, rest)))
}

#[inline(always)]
pub(crate) fn log2<V: Vector>(x: V) -> V {
    let (n, rest) = split(x);
    with_limits(x, rest.mul_add(V::of(LOG2_E), n))
}

#[inline(always)]
pub(crate) fn log10<V: Vector>(x: V) -> V {
    // `log10(2)` in two parts, as for `ln 2`, which makes the powers of ten exact.
    let ((n, rest), high, low) = (split(x), V::of(0.301025390625), V::of(4.605_038_981_195_214e-6));
    with_limits(x, n.mul_add(high, rest.mul_add(V::of(LOG10_E), n * low)))
}

#[inline(always)]
pub(crate) fn log1p<V: Vector>(x: V) -> V {
    let sum = x + V::of(1.0);
    // What rounding took from the sum, times the logarithm's slope.
    let lost = (x - (sum - V::of(1.0))) / sum;
    copy_sign(log(sum) + V::select(lost.is_nan(), V::zero(), lost), x)
}

/// `ln(1 + moderate)`, or `ln 2x` where `x` is so large that its square might overflow.
#[inline(always)]
fn inverse_hyperbolic<V: Vector>(x: V, moderate: V) -> V {
    let large = x.gt(V::of(1e17));
    log1p(V::select(large, x, moderate)) + V::select(large, V::of(LN_2), V::zero())
}

#[inline(always)]
pub(crate) fn asinh<V: Vector>(x: V) -> V {
    let one = V::of(1.0);
    copy_sign(inverse_hyperbolic(x.abs(), x.abs() + x * x / (one + x.mul_add(x, one).sqrt())), x)
}

#[inline(always)]
pub(crate) fn acosh<V: Vector>(x: V) -> V {
    let excess = x - V::of(1.0);
    inverse_hyperbolic(x, excess + excess.sqrt() * (excess + V::of(2.0)).sqrt())
}

#[inline(always)]
pub(crate) fn atanh<V: Vector>(x: V) -> V {
    copy_sign(log1p((x + x).abs() / (V::of(1.0) - x.abs())) * V::of(0.5), x)
}

/// The logarithm of a positive, finite `x`, and what rounding took from it. It needs fused multiply-adds.
#[inline(always)]
fn precise_log<V: Vector>(x: V) -> (V, V) {
    let ((n, f), (high, low)) = (normalise(x), ln_2::<V>());
    let (s, tail) = atanh_series(f);
    // The division's remainder, times the slope that it has in the result.
    let lost = s.mul_add(-f, f - (s + s)) * s.mul_add(s.mul_add(V::of(1.0) - s, V::of(-1.0)), V::of(1.0));
    let leading = n.mul_add(high, s + s);
    let rest = n.mul_add(low, s.mul_add(tail, lost + (n.mul_add(high, -leading) + (s + s))));
    let sum = leading + rest;
    (sum, rest - (sum - leading))
}

#[inline(always)]
pub(crate) fn pow<V: Vector>(base: V, exponent: V) -> V {
    if V::LANES == 1 {
        return by_lane(base, exponent, libm::pow);
    }
    let (one, half, (logarithm, lost)) = (V::of(1.0), exponent * V::of(0.5), precise_log(base.abs()));
    // The exponential magnifies the rounding of its argument, so that is carried along.
    let product = exponent * with_limits(base.abs(), logarithm);
    let correction = exponent.mul_add(lost, exponent.mul_add(logarithm, -product));
    let magnitude = exp(product) * V::select(product.abs().lt(V::of(1e3)), one + correction, one);
    // Zero times infinity stands for 1 here, as does a NaN beside a base of 1 or an exponent of 0.
    let is_one = exponent.eq(V::zero()) | base.eq(one) | (base.eq(-one) & !exponent.is_nan());
    let magnitude = V::select(is_one, one, magnitude);
    let whole = exponent.round().eq(exponent);
    let signed = V::select(whole & !half.round().eq(half), magnitude | sign_bit(base), magnitude);
    V::select(base.lt(V::zero()) & base.gt(V::of(f64::NEG_INFINITY)) & !whole, V::of(f64::NAN), signed)
}
