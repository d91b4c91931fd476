//! What the rows for integers are made of, and the kernels for bools and bytes. Integers wrap.

use super::map::{Kernel, numbers};
use rushlight_base::primitive::BinaryOp;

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
pub(super) fn divide(a: i64, b: i64) -> (i64, i64) {
    let quotient = if b == 0 { 0 } else { a.wrapping_div(b) };
    (quotient, a.wrapping_sub(quotient.wrapping_mul(b)))
}

#[inline(always)]
pub(super) fn floor_divide(a: i64, b: i64) -> (i64, i64) {
    let (quotient, rest) = divide(a, b);
    let overshot = i64::from((rest != 0) & ((rest ^ b) < 0));
    (quotient - overshot, rest + overshot * b)
}

pub(super) fn power(mut base: i64, exponent: i64) -> i64 {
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

/// Stein's method, which needs no division.
pub(super) fn gcd(a: i64, b: i64) -> i64 {
    let (mut a, mut b) = (a.unsigned_abs(), b.unsigned_abs());
    if a == 0 || b == 0 {
        return (a | b) as i64;
    }
    let twos = (a | b).trailing_zeros();
    a >>= a.trailing_zeros();
    while b != 0 {
        b >>= b.trailing_zeros();
        (a, b) = (a.min(b), a.abs_diff(b));
    }
    (a << twos) as i64
}
