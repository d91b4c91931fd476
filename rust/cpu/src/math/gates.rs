//! The gates that activations multiply their input by.

use super::sigmoid;
use crate::simd::Vector;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

// The approximate GELU's gate `(1 + tanh(u)) / 2` is `sigmoid(2u)`, where `2u = LINEAR * x + CUBIC * x³`.
const LINEAR: f64 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
const CUBIC: f64 = 0.044715 * LINEAR;

#[inline(always)]
pub(crate) fn gelu_tanh_gate<V: Vector>(x: V) -> V {
    sigmoid(x * (x * x).mul_add(V::of(CUBIC), V::of(LINEAR)))
}

/// The derivative of what [`gelu_tanh_gate`] takes the sigmoid of.
#[inline(always)]
pub(crate) fn gelu_tanh_inner_slope<V: Vector>(x: V) -> V {
    (x * x).mul_add(V::of(3.0 * CUBIC), V::of(LINEAR))
}

/// The hard sigmoid. The operands' order lets NaN through.
#[inline(always)]
pub(crate) fn ramp<V: Vector>(x: V) -> V {
    (V::of(3.0).min(V::of(-3.0).max(x)) + V::of(3.0)) / V::of(6.0)
}
