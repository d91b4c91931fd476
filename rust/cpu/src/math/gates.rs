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

/// GELU to within 2e-7, or a rounding of its result, in a third of the steps that the normal distribution takes. Several
/// vectors go through each step together, since the steps wait for each other.
#[inline(always)]
pub(crate) fn quick_gelu<V: Vector<Elem = f32>, const N: usize>(mut x: [V; N]) -> [V; N] {
    // With `h = |x| / 2`, GELU is `max(x, 0) - h * erfc(h * √2)`. This is a fit of the 16th root of that `erfc`.
    const ROOT: [f64; 8] =
        [1.0, -0.0997367, -0.0745812, -0.010546236, 0.009833169, -0.00012026858, -0.00055639993, 8.457579e-05];
    const END: f64 = 2.9;
    macro_rules! each {
        ($values:ident[$at:ident] = $value:expr) => {
            #[allow(clippy::needless_range_loop)]
            for $at in 0..N {
                $values[$at] = $value;
            }
        };
    }
    let (mut size, mut tail) = (x, [V::of(ROOT[7]); N]);
    each!(x[at] = x[at] * V::of(0.5));
    each!(size[at] = V::of(END).min(x[at].abs()));
    for degree in (0..7).rev() {
        each!(tail[at] = tail[at].mul_add(size[at], V::of(ROOT[degree])));
    }
    for _ in 0..4 {
        each!(tail[at] = tail[at] * tail[at]);
    }
    // Negative infinity gives NaN, as its product with the distribution does.
    each!(x[at] = (-size[at]).mul_add(tail[at], x[at] + x[at].abs()));
    x
}
