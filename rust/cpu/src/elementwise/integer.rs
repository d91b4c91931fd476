//! The element-wise operations on integers, which wrap, and on bools.

use super::map::{Kernel, numbers};
use rushlight_base::primitive::{BinaryOp, UnaryOp};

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
                    FloorDivide => numbers!($T, DIVISION, |a, b| floor_divide(a.into(), b.into()).0 as $T),
                    Remainder => numbers!($T, DIVISION, |a, b| floor_divide(a.into(), b.into()).1 as $T),
                    TruncDivide => numbers!($T, DIVISION, |a, b| divide(a.into(), b.into()).0 as $T),
                    Fmod => numbers!($T, DIVISION, |a, b| divide(a.into(), b.into()).1 as $T),
                    Pow => numbers!($T, DIVISION, |a, b| power(a.into(), b.into()) as $T),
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

pub(super) fn not() -> Kernel {
    numbers!(u8, |x| x == 0)
}

/// The operations that are logic on bools, and so need no widening.
pub(super) fn logic(op: BinaryOp) -> Option<Kernel> {
    use BinaryOp::*;
    match op {
        BitwiseAnd | Mul | Minimum => Some(numbers!(u8, |a, b| (a != 0) & (b != 0))),
        BitwiseOr | Add | Maximum => Some(numbers!(u8, |a, b| (a | b) != 0)),
        BitwiseXor => Some(numbers!(u8, |a, b| (a != 0) ^ (b != 0))),
        _ => None,
    }
}

/// The operations in which a byte's sign plays no part, and which are too quick to be worth widening for.
pub(super) fn bytes(op: BinaryOp) -> Option<Kernel> {
    use BinaryOp::*;
    match op {
        Add => Some(numbers!(u8, |a, b| a.wrapping_add(b))),
        Sub => Some(numbers!(u8, |a, b| a.wrapping_sub(b))),
        Mul => Some(numbers!(u8, |a, b| a.wrapping_mul(b))),
        BitwiseAnd => Some(numbers!(u8, |a, b| a & b)),
        BitwiseOr => Some(numbers!(u8, |a, b| a | b)),
        BitwiseXor => Some(numbers!(u8, |a, b| a ^ b)),
        _ => None,
    }
}

/// The quotient, truncated, and the remainder. Zero divisors were ruled out, but another thread may have written one.
#[inline(always)]
fn divide(a: i64, b: i64) -> (i64, i64) {
    let quotient = if b == 0 { 0 } else { a.wrapping_div(b) };
    (quotient, a.wrapping_sub(quotient.wrapping_mul(b)))
}

#[inline(always)]
fn floor_divide(a: i64, b: i64) -> (i64, i64) {
    let (quotient, rest) = divide(a, b);
    let overshot = i64::from((rest != 0) & ((rest ^ b) < 0));
    (quotient - overshot, rest + overshot * b)
}

fn power(mut base: i64, exponent: i64) -> i64 {
    if exponent < 0 && base.unsigned_abs() != 1 {
        return 0;
    }
    let (mut result, mut bits) = (1i64, exponent.unsigned_abs());
    while bits != 0 {
        if bits & 1 == 1 {
            result = result.wrapping_mul(base);
        }
        (base, bits) = (base.wrapping_mul(base), bits >> 1);
    }
    result
}
