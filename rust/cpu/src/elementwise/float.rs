//! What the rows for floats are made of, and the kernels for special cases.

use super::map::{Kernel, vectors};
use super::rows::unary;
use crate::math::{self, copy_sign};
use crate::simd::{Real, Vector};
use rushlight_base::primitive::UnaryOp;

/// Of `x` and the order, in float64.
pub(super) fn polygamma() -> Kernel {
    vectors!(f64, 32, |x, order| math::polygamma(x, order))
}

/// Of the two ends and the weight.
pub(super) fn lerp<T: Real>() -> Kernel {
    vectors!(T, 1, |a, b, weight| between(a, b, weight))
}

/// A float64 kernel that is quick where the result needs no more than float32's range and precision.
pub(super) fn lgamma_widened() -> Kernel {
    vectors!(f64, 16, |x| math::lgamma(x))
}

/// As [`lgamma_widened`].
pub(super) fn hypot_widened() -> Kernel {
    vectors!(f64, 4, |a, b| hypot(a, b))
}

/// As [`lgamma_widened`]. It is a few ulps off, so whole powers such as 10² come out exact only once narrowed.
pub(super) fn pow_widened() -> Kernel {
    vectors!(f64, 16, |a, b| math::pow(a, b))
}

/// The powers that need no logarithm.
pub(super) fn simple_power<T: Real>(exponent: f64) -> Option<Kernel> {
    match exponent {
        1.0 => Some(vectors!(T, 1, |x| x)),
        2.0 => Some(vectors!(T, 1, |x| x * x)),
        3.0 => Some(vectors!(T, 1, |x| x * x * x)),
        -2.0 => Some(vectors!(T, 1, |x| reciprocal(x * x))),
        -1.0 => unary::<T>(UnaryOp::Reciprocal),
        0.5 => unary::<T>(UnaryOp::Sqrt),
        -0.5 => unary::<T>(UnaryOp::Rsqrt),
        _ => None,
    }
}

#[inline(always)]
pub(super) fn reciprocal<V: Vector>(x: V) -> V {
    V::of(1.0) / x
}

#[inline(always)]
pub(super) fn complement<V: Vector>(x: V) -> V {
    V::of(1.0) - x
}

#[inline(always)]
pub(super) fn sign<V: Vector>(x: V) -> V {
    V::select(x.abs().gt(V::zero()), copy_sign(V::of(1.0), x), V::zero())
}

#[inline(always)]
pub(super) fn trunc<V: Vector>(x: V) -> V {
    copy_sign(x.abs().floor(), x)
}

#[inline(always)]
pub(super) fn tan<V: Vector>(x: V) -> V {
    let (sin, cos) = math::sin_cos(x);
    sin / cos
}

#[inline(always)]
fn between<V: Vector>(a: V, b: V, weight: V) -> V {
    let is_near_a = weight.abs().lt(V::of(0.5));
    (b - a).mul_add(V::select(is_near_a, weight, weight - V::of(1.0)), V::select(is_near_a, a, b))
}

/// Floats of one sign are in the order of their bits.
#[inline(always)]
pub(super) fn next_after<V: Vector>(a: V, b: V) -> V {
    let (least, outwards) = (V::from_bits(1), a.abs().lt(b ^ (a & V::of(-0.0))));
    let moved =
        V::select(a.eq(V::zero()), copy_sign(least, b), V::select(outwards, a.add_bits(least), a.sub_bits(least)));
    V::select(a.is_nan() | b.is_nan(), a + b, V::select(a.eq(b), b, moved))
}

#[inline(always)]
fn hypot<V: Vector>(a: V, b: V) -> V {
    let infinity = V::of(f64::INFINITY);
    V::select(a.abs().eq(infinity) | b.abs().eq(infinity), infinity, a.mul_add(a, b * b).sqrt())
}

/// Where a truncated division's remainder is on the other side of zero than the divisor.
#[inline(always)]
fn overshoots<V: Vector>(rest: V, divisor: V) -> V::Mask {
    (rest ^ (divisor & V::of(-0.0))).lt(V::zero())
}

#[inline(always)]
pub(super) fn remainder<V: Vector>(a: V, b: V) -> V {
    let rest = math::fmod(a, b);
    V::select(overshoots(rest, b), rest + b, rest)
}

/// The floor of the exact quotient, which the rounded quotient may have passed.
#[inline(always)]
pub(super) fn floor_divide<V: Vector>(a: V, b: V) -> V {
    let rest = math::fmod(a, b);
    let quotient = (a - rest) / b - V::select(overshoots(rest, b), V::of(1.0), V::zero());
    let below = quotient.floor();
    let whole = V::select((quotient - below).gt(V::of(0.5)), below + V::of(1.0), below);
    V::select(b.eq(V::zero()), a / b, copy_sign(whole, a ^ b))
}

/// The derivative of `x * sigmoid(u)`, given that sigmoid and `du/dx`.
#[inline(always)]
pub(super) fn gated_slope<V: Vector>(x: V, gate: V, inner_slope: V) -> V {
    (gate * complement(gate) * x).mul_add(inner_slope, gate)
}

#[inline(always)]
pub(super) fn gelu_slope<V: Vector>(x: V) -> V {
    let (cdf, density) = math::normal_cdf_and_density(x);
    x.mul_add(density, cdf)
}

#[inline(always)]
pub(super) fn gelu_tanh_slope<V: Vector>(x: V) -> V {
    gated_slope(x, math::gelu_tanh_gate(x), math::gelu_tanh_inner_slope(x))
}
