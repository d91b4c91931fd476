//! Circular functions and their inverses.

use super::{any, by_lane, copy_sign, fit, is_single, mantissa_bits, rounder, sign_bit, taylor};
use crate::simd::Vector;
use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, PI};

#[inline(always)]
pub(crate) fn sin_cos<V: Vector>(x: V) -> (V, V) {
    let half_pi = match is_single::<V>() {
        true => [1.570_796_370_506_286_6, -4.371_138_828_673_793e-8, -1.715_124_510_005_881_9e-15],
        false => [FRAC_PI_2, 6.123_233_995_736_766e-17, -1.497_384_904_859_169_8e-33],
    };
    // x = n * π/2 + r.
    let shifted = x.mul_add(V::of(FRAC_2_PI), rounder());
    let minus_n = rounder::<V>() - shifted;
    let mut r = x;
    for part in half_pi {
        r = minus_n.mul_add(V::of(part), r);
    }
    let square = r * r;
    let sin_tail = fit(square, [-0.16666654, 0.008332096, -0.00019505629], const { taylor::<8>(3, 2, -1.0, -1.0) });
    let cos_tail =
        fit(square, [-0.5, 0.041666646, -0.0013887289, 2.4428211e-05], const { taylor::<8>(2, 2, -1.0, -1.0) });
    let (sin, cos) = ((square * r).mul_add(sin_tail, r), square.mul_add(cos_tail, V::of(1.0)));

    // The quadrant's low bit swaps the two, and its high bit is the sine's sign.
    let top = 8 * size_of::<V::Elem>() as u32 - 1;
    let odd = (shifted & V::from_bits(1)).shift_left(mantissa_bits::<V>()).gt(V::zero());
    let sin_sign = sign_bit(shifted.shift_left(top - 1));
    let cos_sign = sin_sign ^ shifted.shift_left(top);
    let (sin, cos) = (V::select(odd, cos, sin) ^ sin_sign, V::select(odd, sin, cos) ^ cos_sign);
    let sin = V::select(x.eq(V::zero()), x, sin);

    // The reduction needs a small quotient, and fused multiply-adds, which the one-lane level lacks.
    let far = x.abs().gt(V::of(if V::LANES == 1 { 0.75 } else { 1e5 }));
    if any::<V>(far) {
        let exact = (by_lane(x, x, |x, _| libm::sin(x)), by_lane(x, x, |x, _| libm::cos(x)));
        return (V::select(far, exact.0, sin), V::select(far, exact.1, cos));
    }
    (sin, cos)
}

#[inline(always)]
pub(crate) fn atan2<V: Vector>(y: V, x: V) -> V {
    const DOUBLE: [f64; 20] = [
        -0.3333333333333333,
        0.1999999999999753,
        -0.14285714285384132,
        0.11111111093490827,
        -0.09090908590891934,
        0.07692298971033217,
        -0.06666564699289104,
        0.05881506877793656,
        -0.052579733342841106,
        0.04737749579527779,
        -0.04260356632601652,
        0.03749486812535247,
        -0.031277189066996385,
        0.023696731580048622,
        -0.015535152475414177,
        0.008368931178450162,
        -0.0034958859739163094,
        0.0010496035084968515,
        -0.00019996189377901382,
        1.806195461861215e-05,
    ];
    const SINGLE: [f64; 8] =
        [-0.33333167, 0.19994147, -0.14214285, 0.10679223, -0.07581154, 0.04356009, -0.016585084, 0.002975537];
    let (rise, run) = (y.abs(), x.abs());
    let steep = rise.gt(run);
    let slope = V::select(steep, run, rise) / V::select(steep, rise, run);
    // Two zeros are level, and two infinities diagonal.
    let slope = V::select(rise.eq(run), V::select(rise.eq(V::zero()), V::zero(), V::of(1.0)), slope);
    let angle = (slope * slope * slope).mul_add(fit(slope * slope, SINGLE, DOUBLE), slope);
    let angle = V::select(steep, V::of(FRAC_PI_2) - angle, angle);
    copy_sign(V::select(copy_sign(V::of(1.0), x).lt(V::zero()), V::of(PI) - angle, angle), y)
}

/// `√(1 - x²)`.
#[inline(always)]
fn other_leg<V: Vector>(x: V) -> V {
    ((V::of(1.0) - x) * (V::of(1.0) + x)).sqrt()
}

#[inline(always)]
pub(crate) fn asin<V: Vector>(x: V) -> V {
    atan2(x, other_leg(x))
}

#[inline(always)]
pub(crate) fn acos<V: Vector>(x: V) -> V {
    atan2(other_leg(x), x)
}
