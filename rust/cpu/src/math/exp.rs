//! The exponential and its kin.

use super::{constant, copy_sign, fit, is_single, mantissa_bits, rounder, taylor};
use crate::simd::Vector;
use std::f64::consts::{LN_2, LOG2_E};

/// `ln 2` in two parts, the first so short that its product with an exponent is exact.
#[inline(always)]
pub(super) fn ln_2<V: Vector>() -> (V, V) {
    let high = constant(0.693359375, 0.693_147_180_369_123_8);
    (high, constant(LN_2 - 0.693359375, 1.908_214_929_270_587_7e-10))
}

/// `eʳ - 1` for `|r| <= ln 2 / 2`.
#[inline(always)]
fn near_zero<V: Vector>(r: V) -> V {
    let tail = fit(
        r,
        [0.49999997, 0.16666546, 0.041667435, 0.008366272, 0.0013870696],
        const { taylor::<12>(2, 1, 1.0, 1.0) },
    );
    (r * r).mul_add(tail, r)
}

/// Writes `x` as `n * ln 2 + r`. Answers `n + rounder`, and `r`.
#[inline(always)]
fn reduce<V: Vector>(x: V) -> (V, V) {
    let shifted = x.mul_add(V::of(LOG2_E), rounder());
    let (minus_n, (high, low)) = (rounder::<V>() - shifted, ln_2());
    (shifted, minus_n.mul_add(low, minus_n.mul_add(high, x)))
}

/// `base * 2ⁿ` for a normal result, where `n` is in the low bits of `shifted`.
#[inline(always)]
fn power_of_two<V: Vector>(base: f64, shifted: V) -> V {
    shifted.shift_left(mantissa_bits::<V>()).add_bits(V::of(base))
}

/// `eʳ * 2ⁿ`, which overflows and underflows as it should.
#[inline(always)]
fn assemble<V: Vector>(shifted: V, r: V, vanishes: V::Mask) -> V {
    // Masked scores are common, and some processors take a hundred cycles for a product that underflows.
    let unscaled = V::select(vanishes, V::zero(), near_zero(r) + V::of(1.0));
    if let Some(result) = unscaled.scaled(shifted - rounder()) {
        return result;
    }
    let half = shifted.mul_add(V::of(0.5), rounder::<V>() * V::of(0.5));
    unscaled * power_of_two(1.0, half) * power_of_two(1.0, shifted.sub_bits(half))
}

#[inline(always)]
pub(crate) fn exp<V: Vector>(x: V) -> V {
    let lowest = constant::<V>(-104.0, -746.0);
    let (shifted, r) = reduce(constant::<V>(89.0, 710.0).min(lowest.max(x)));
    assemble(shifted, r, x.lt(lowest))
}

/// For an `x` that is at most 0, or NaN. In float32, what would be far below the least normal number is 0.
#[inline(always)]
pub(crate) fn exp_of_negative<V: Vector>(x: V) -> V {
    if !is_single::<V>() {
        return exp(x);
    }
    // The lowest `x` gets an exponent field of 0, and so a power of 0.
    let (shifted, r) = reduce(V::of(-88.0).max(x));
    let power = power_of_two(1.0, shifted);
    near_zero(r).mul_add(power, power)
}

#[inline(always)]
pub(crate) fn exp2<V: Vector>(x: V) -> V {
    let lowest = constant::<V>(-151.0, -1076.0);
    let clamped = constant::<V>(129.0, 1025.0).min(lowest.max(x));
    let shifted = clamped + rounder();
    assemble(shifted, (clamped - (shifted - rounder())) * V::of(LN_2), x.lt(lowest))
}

/// For an `x` whose power is a normal number.
#[inline(always)]
pub(super) fn exp2_in_range<V: Vector>(x: V) -> V {
    let shifted = x + rounder();
    let power = power_of_two(1.0, shifted);
    near_zero((x - (shifted - rounder())) * V::of(LN_2)).mul_add(power, power)
}

#[inline(always)]
pub(crate) fn expm1<V: Vector>(x: V) -> V {
    let (shifted, r) = reduce(constant::<V>(88.8, 709.9).min(V::of(-40.0).max(x)));
    // Half the power stays finite for every finite result.
    let (fraction, half_power) = (near_zero(r), power_of_two(0.5, shifted));
    let half = fraction.mul_add(half_power, half_power - V::of(0.5));
    copy_sign(V::select(shifted.eq(rounder()), fraction, half + half), x)
}

#[inline(always)]
pub(crate) fn sigmoid<V: Vector>(x: V) -> V {
    V::of(1.0) / (V::of(1.0) + exp(-x))
}

#[inline(always)]
pub(crate) fn tanh<V: Vector>(x: V) -> V {
    let (shifted, r) = reduce(V::of(40.0).min((x + x).abs()));
    let power = power_of_two(1.0, shifted);
    let grown = near_zero(r).mul_add(power, power - V::of(1.0));
    copy_sign(grown / (grown + V::of(2.0)), x)
}

/// `e^|x| / 2`, which is finite a little longer than `e^|x|`.
#[inline(always)]
fn half_exp<V: Vector>(x: V) -> V {
    let root = exp(x.abs() * V::of(0.5));
    root * V::of(0.5) * root
}

#[inline(always)]
pub(crate) fn sinh<V: Vector>(x: V) -> V {
    let grown = expm1(x.abs());
    let moderate = (grown + grown / (grown + V::of(1.0))) * V::of(0.5);
    copy_sign(V::select(x.abs().gt(V::of(80.0)), half_exp(x), moderate), x)
}

#[inline(always)]
pub(crate) fn cosh<V: Vector>(x: V) -> V {
    let half = half_exp(x);
    half + V::of(0.25) / half
}
