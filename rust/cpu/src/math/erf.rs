//! The error function and its kin.

use super::{by_lane, copy_sign, exp, is_single, log, polynomial};
use crate::simd::Vector;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, PI};

/// `erfc(x) * exp(x²)` for `x >= 0`, at float32's precision.
#[inline(always)]
fn scaled_erfc<V: Vector>(x: V) -> V {
    const FIT: [f64; 9] =
        [0.51079136, 0.6871609, 0.55893993, 0.1457436, -0.17188144, -0.103032, 0.09543193, 0.048433345, -0.059382796];
    let t = V::of(2.0) / (x + V::of(2.0));
    t * polynomial(t - V::of(0.5), FIT)
}

#[inline(always)]
pub(crate) fn erf<V: Vector>(x: V) -> V {
    if !is_single::<V>() {
        return by_lane(x, x, |x, _| libm::erf(x));
    }
    const FIT: [f64; 7] = [0.12837917, -0.3761263, 0.11283618, -0.026855126, 0.005190734, -0.00080307614, 7.920368e-05];
    let near = x.mul_add(polynomial(x * x, FIT), x);
    let far = scaled_erfc(x.abs()).mul_add(-exp(V::of(-20.0).max(-x * x)), V::of(1.0));
    V::select(x.abs().lt(V::of(1.0)), near, copy_sign(far, x))
}

#[inline(always)]
pub(crate) fn erfc<V: Vector>(x: V) -> V {
    if !is_single::<V>() {
        return by_lane(x, x, |x, _| libm::erfc(x));
    }
    // The exponential would magnify the rounding of x², so square the leading bits exactly, and the rest apart.
    let size = V::of(11.0).min(x.abs());
    let leading = size & V::from_bits(0xffff_f000);
    let tail = scaled_erfc(size) * exp((leading - size) * (leading + size)) * exp(-leading * leading);
    V::select(x.lt(V::zero()), V::of(2.0) - tail, tail)
}

/// The standard normal distribution function and its derivative.
#[inline(always)]
pub(crate) fn normal_cdf_and_density<V: Vector>(x: V) -> (V, V) {
    let (half_bell, z) = (exp(x * x * V::of(-0.5)) * V::of(0.5), x * V::of(FRAC_1_SQRT_2));
    let density = half_bell * V::of(FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
    if !is_single::<V>() {
        return (erfc(-z) * V::of(0.5), density);
    }
    let tail = scaled_erfc(z.abs()) * half_bell;
    (V::select(x.lt(V::zero()), tail, V::of(1.0) - tail), density)
}

#[inline(always)]
pub(crate) fn erfinv<V: Vector>(y: V) -> V {
    // Winitzki's closed form is good to three digits, and each of Halley's steps triples that.
    const SHAPE: f64 = 0.147;
    let (size, one, inverse_slope) = (y.abs(), V::of(1.0), V::of(1.0 / FRAC_2_SQRT_PI));
    let logarithm = log((one - size) * (one + size));
    let middle = logarithm.mul_add(V::of(0.5), V::of(2.0 / (PI * SHAPE)));
    let guess = ((middle * middle - logarithm * V::of(1.0 / SHAPE)).sqrt() - middle).sqrt();
    let mut x = V::select(size.lt(V::of(0.1)), size * inverse_slope, guess);
    for _ in 0..if is_single::<V>() { 2 } else { 3 } {
        let excess = V::select(size.lt(V::of(0.5)), erf(x) - size, one - size - erfc(x));
        let step = excess * exp(x * x) * inverse_slope;
        x = x - step / x.mul_add(step, one);
    }
    copy_sign(V::select(size.eq(one), V::of(f64::INFINITY), x), y)
}
