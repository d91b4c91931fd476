//! The element-wise operations on floats.

use super::map::{Kernel, numbers, vectors};
use crate::math::{self, copy_sign, sigmoid};
use crate::simd::{Real, Vector};
use rushlight_base::primitive::{BinaryOp, UnaryOp};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

/// The cost of a call into the mathematics library.
const CALL: usize = 64;

pub(super) fn unary<T: Real>(op: UnaryOp) -> Option<Kernel> {
    use UnaryOp::*;
    Some(match op {
        Neg => vectors!(T, 1, |x| -x),
        Abs => vectors!(T, 1, |x| x.abs()),
        Sign => vectors!(T, 1, |x| sign(x)),
        Floor => vectors!(T, 1, |x| x.floor()),
        Ceil => vectors!(T, 1, |x| -(-x).floor()),
        Round => vectors!(T, 1, |x| x.round()),
        Trunc => vectors!(T, 1, |x| trunc(x)),
        Reciprocal => vectors!(T, 1, |x| reciprocal(x)),
        Sqrt => vectors!(T, 2, |x| x.sqrt()),
        Rsqrt => vectors!(T, 2, |x| reciprocal(x.sqrt())),
        Exp => vectors!(T, 2, |x| math::exp(x)),
        Exp2 => vectors!(T, 2, |x| math::exp2(x)),
        Expm1 => vectors!(T, 2, |x| math::expm1(x)),
        Log => vectors!(T, 4, |x| math::log(x)),
        Log2 => vectors!(T, 4, |x| math::log2(x)),
        Log10 => vectors!(T, 4, |x| math::log10(x)),
        Log1p => vectors!(T, 4, |x| math::log1p(x)),
        Sin => vectors!(T, 4, |x| math::sin_cos(x).0),
        Cos => vectors!(T, 4, |x| math::sin_cos(x).1),
        Tan => vectors!(T, 4, |x| tan(x)),
        Asin => vectors!(T, 8, |x| math::asin(x)),
        Acos => vectors!(T, 8, |x| math::acos(x)),
        Atan => vectors!(T, 8, |x| math::atan2(x, Vector::of(1.0))),
        Sinh => vectors!(T, 8, |x| math::sinh(x)),
        Cosh => vectors!(T, 4, |x| math::cosh(x)),
        Tanh => vectors!(T, 2, |x| math::tanh(x)),
        Asinh => vectors!(T, 8, |x| math::asinh(x)),
        Acosh => vectors!(T, 8, |x| math::acosh(x)),
        Atanh => vectors!(T, 8, |x| math::atanh(x)),
        Erf => vectors!(T, 8, |x| math::erf(x)),
        Erfc => vectors!(T, 8, |x| math::erfc(x)),
        Erfinv => vectors!(T, 32, |x| math::erfinv(x)),
        Lgamma => numbers!(T, CALL, |x| T::of(libm::lgamma(x.to_f64()))),
        Sigmoid => vectors!(T, 4, |x| sigmoid(x)),
        Silu => vectors!(T, 4, |x| x * sigmoid(x)),
        Gelu => vectors!(T, 4, |x| x * math::normal_cdf(x)),
        GeluTanh => vectors!(T, 4, |x| x * gelu_tanh_gate(x)),
        Polygamma(_) | BitwiseNot => return None,
    })
}

/// Of `x` and the order, in float64.
pub(super) fn polygamma() -> Kernel {
    numbers!(f64, CALL, |x, order| math::polygamma(order as u32, x))
}

/// `AddScaled` takes its factor as a third input.
pub(super) fn binary<T: Real>(op: BinaryOp) -> Option<Kernel> {
    use BinaryOp::*;
    Some(match op {
        Add => vectors!(T, 1, |a, b| a + b),
        Sub => vectors!(T, 1, |a, b| a - b),
        AddScaled(_) => vectors!(T, 1, |a, b, alpha| b.mul_add(alpha, a)),
        Mul => vectors!(T, 1, |a, b| a * b),
        Div => vectors!(T, 1, |a, b| a / b),
        FloorDivide => vectors!(T, 4, |a, b| floor_divide(a, b)),
        TruncDivide => vectors!(T, 1, |a, b| trunc(a / b)),
        Remainder => vectors!(T, 4, |a, b| remainder(a, b)),
        Fmod => vectors!(T, 4, |a, b| math::fmod(a, b)),
        Pow => numbers!(T, CALL, |a, b| T::of(libm::pow(a.to_f64(), b.to_f64()))),
        Maximum => vectors!(T, 1, |a, b| math::maximum(a, b)),
        Minimum => vectors!(T, 1, |a, b| math::minimum(a, b)),
        Atan2 => vectors!(T, 8, |a, b| math::atan2(a, b)),
        Hypot => numbers!(T, CALL, |a, b| T::of(libm::hypot(a.to_f64(), b.to_f64()))),
        CopySign => vectors!(T, 1, |a, b| copy_sign(a, b)),
        TanhBackward => vectors!(T, 1, |dy, y| dy * y.mul_add(-y, Vector::of(1.0))),
        SigmoidBackward => vectors!(T, 1, |dy, y| dy * complement(y) * y),
        SiluBackward => vectors!(T, 4, |dy, x| dy * gated_slope(x, sigmoid(x), Vector::of(1.0))),
        GeluBackward => vectors!(T, 4, |dy, x| dy * gelu_slope(x)),
        GeluTanhBackward => vectors!(T, 4, |dy, x| dy * gelu_tanh_slope(x)),
        BitwiseAnd | BitwiseOr | BitwiseXor | ShiftLeft | ShiftRight => return None,
    })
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
fn reciprocal<V: Vector>(x: V) -> V {
    V::of(1.0) / x
}

#[inline(always)]
fn complement<V: Vector>(x: V) -> V {
    V::of(1.0) - x
}

#[inline(always)]
fn sign<V: Vector>(x: V) -> V {
    V::select(x.abs().gt(V::zero()), copy_sign(V::of(1.0), x), V::zero())
}

#[inline(always)]
fn trunc<V: Vector>(x: V) -> V {
    copy_sign(x.abs().floor(), x)
}

#[inline(always)]
fn tan<V: Vector>(x: V) -> V {
    let (sin, cos) = math::sin_cos(x);
    sin / cos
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
fn remainder<V: Vector>(a: V, b: V) -> V {
    let rest = math::fmod(a, b);
    V::select(overshoots(rest, b), rest + b, rest)
}

/// The floor of the exact quotient, which the rounded quotient may have passed.
#[inline(always)]
fn floor_divide<V: Vector>(a: V, b: V) -> V {
    let rest = math::fmod(a, b);
    let quotient = (a - rest) / b - V::select(overshoots(rest, b), V::of(1.0), V::zero());
    let below = quotient.floor();
    let whole = V::select((quotient - below).gt(V::of(0.5)), below + V::of(1.0), below);
    V::select(b.eq(V::zero()), a / b, copy_sign(whole, a ^ b))
}

/// The derivative of `x * sigmoid(u)`, given that sigmoid and `du/dx`.
#[inline(always)]
fn gated_slope<V: Vector>(x: V, gate: V, inner_slope: V) -> V {
    (gate * complement(gate) * x).mul_add(inner_slope, gate)
}

#[inline(always)]
fn gelu_slope<V: Vector>(x: V) -> V {
    let (cdf, density) = math::normal_cdf_and_density(x);
    x.mul_add(density, cdf)
}

// The approximation's gate `(1 + tanh(u)) / 2` is `sigmoid(2u)`, where `2u = LINEAR * x + CUBIC * x³`.
const LINEAR: f64 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
const CUBIC: f64 = 0.044715 * LINEAR;

#[inline(always)]
fn gelu_tanh_gate<V: Vector>(x: V) -> V {
    sigmoid(x * (x * x).mul_add(V::of(CUBIC), V::of(LINEAR)))
}

#[inline(always)]
fn gelu_tanh_slope<V: Vector>(x: V) -> V {
    gated_slope(x, gelu_tanh_gate(x), (x * x).mul_add(V::of(3.0 * CUBIC), V::of(LINEAR)))
}
