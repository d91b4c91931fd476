//! The kernel of each element-wise function: a row for floats, for integers, or one for each.

use super::float::{complement, gated_slope, gelu_slope, gelu_tanh_slope, reciprocal, sign, tan, trunc};
use super::map::{Kernel, numbers, vectors};
use super::{float, integer};
use crate::math::{self, copy_sign, sigmoid};
use crate::simd::{Real, Vector};
use rushlight_base::primitive::{BinaryOp, UnaryOp};

/// This file, as the compiler names it.
pub const ELEMENTWISE_FILE: &str = file!();

/// The cost of a call into the mathematics library.
pub(super) const CALL: usize = 64;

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
        Erfinv => vectors!(T, 8, |x| math::erfinv(x)),
        Lgamma => numbers!(T, CALL, |x| T::of(libm::lgamma(x.to_f64()))),
        Sigmoid => vectors!(T, 4, twice: true, |x| sigmoid(x)),
        Silu => vectors!(T, 4, twice: true, |x| x * sigmoid(x)),
        Gelu => vectors!(T, 4, twice: true, |x| x * math::normal_cdf(x)),
        GeluTanh => vectors!(T, 4, twice: true, |x| x * math::gelu_tanh_gate(x)),
        _ => return None,
    })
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
        FloorDivide => vectors!(T, 4, |a, b| float::floor_divide(a, b)),
        TruncDivide => vectors!(T, 1, |a, b| trunc(a / b)),
        Remainder => vectors!(T, 4, |a, b| float::remainder(a, b)),
        Fmod => vectors!(T, 4, |a, b| math::fmod(a, b)),
        Pow => numbers!(T, CALL, |a, b| T::of(a.to_f64().powf(b.to_f64()))),
        Maximum => vectors!(T, 1, |a, b| math::maximum(a, b)),
        Minimum => vectors!(T, 1, |a, b| math::minimum(a, b)),
        Atan2 => vectors!(T, 8, |a, b| math::atan2(a, b)),
        Hypot => numbers!(T, CALL, |a, b| T::of(libm::hypot(a.to_f64(), b.to_f64()))),
        CopySign => vectors!(T, 1, |a, b| copy_sign(a, b)),
        Nextafter => vectors!(T, 1, |a, b| float::next_after(a, b)),
        Prelu => vectors!(T, 1, |a, b| Vector::select(a.gt(Vector::zero()), a, a * b)),
        TanhBackward => vectors!(T, 1, |dy, y| dy * y.mul_add(-y, Vector::of(1.0))),
        SigmoidBackward => vectors!(T, 1, |dy, y| dy * complement(y) * y),
        SiluBackward => vectors!(T, 4, twice: true, |dy, x| dy * gated_slope(x, sigmoid(x), Vector::of(1.0))),
        GeluBackward => vectors!(T, 4, twice: true, |dy, x| dy * gelu_slope(x)),
        GeluTanhBackward => vectors!(T, 4, twice: true, |dy, x| dy * gelu_tanh_slope(x)),
        _ => return None,
    })
}

/// The cost of an integer division.
const DIVISION: usize = 16;

/// The tables of int32, in which all narrower integers are computed, and of int64.
pub(super) trait Integer {
    fn unary(op: UnaryOp) -> Option<Kernel>;
    /// `AddScaled` takes its factor as a third input.
    fn binary(op: BinaryOp) -> Option<Kernel>;
}

macro_rules! tables {
    ($($T:ident),*) => {$(
        impl Integer for $T {
            fn unary(op: UnaryOp) -> Option<Kernel> {
                Some(match op {
                    UnaryOp::Neg => numbers!($T, |x| x.wrapping_neg()),
                    UnaryOp::Abs => numbers!($T, |x| x.wrapping_abs()),
                    UnaryOp::Sign => numbers!($T, |x| x.signum()),
                    UnaryOp::BitwiseNot => numbers!($T, |x| !x),
                    _ => return None,
                })
            }

            fn binary(op: BinaryOp) -> Option<Kernel> {
                use BinaryOp::*;
                const TOP: $T = $T::BITS as $T - 1;
                Some(match op {
                    Add => numbers!($T, |a, b| a.wrapping_add(b)),
                    Sub => numbers!($T, |a, b| a.wrapping_sub(b)),
                    AddScaled(_) => numbers!($T, |a, b, alpha| a.wrapping_add(b.wrapping_mul(alpha))),
                    Mul => numbers!($T, |a, b| a.wrapping_mul(b)),
                    FloorDivide => numbers!($T, DIVISION, |a, b| integer::floor_divide(a.into(), b.into()).0 as $T),
                    Remainder => numbers!($T, DIVISION, |a, b| integer::floor_divide(a.into(), b.into()).1 as $T),
                    TruncDivide => numbers!($T, DIVISION, |a, b| integer::divide(a.into(), b.into()).0 as $T),
                    Fmod => numbers!($T, DIVISION, |a, b| integer::divide(a.into(), b.into()).1 as $T),
                    Pow => numbers!($T, DIVISION, |a, b| integer::power(a.into(), b.into()) as $T),
                    Gcd => numbers!($T, CALL, |a, b| integer::gcd(a.into(), b.into()) as $T),
                    Maximum => numbers!($T, |a, b| a.max(b)),
                    Minimum => numbers!($T, |a, b| a.min(b)),
                    BitwiseAnd => numbers!($T, |a, b| a & b),
                    BitwiseOr => numbers!($T, |a, b| a | b),
                    BitwiseXor => numbers!($T, |a, b| a ^ b),
                    ShiftLeft => numbers!($T, |a, b| if (0..=TOP).contains(&b) { a << b } else { 0 }),
                    ShiftRight => numbers!($T, |a, b| a >> if (0..=TOP).contains(&b) { b } else { TOP }),
                    _ => return None,
                })
            }
        }
    )*};
}

tables!(i32, i64);
