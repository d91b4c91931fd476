//! The error function and its kin.

use super::exp::exp2_in_range;
use super::{constant, copy_sign, exp, fit, is_single, log, mantissa_bits, polynomial};
use crate::simd::Vector;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, PI};

/// `erfc(x) * exp(x²)` for `x >= 0`.
#[inline(always)]
fn scaled_erfc<V: Vector>(x: V) -> V {
    const SINGLE: [f64; 9] =
        [0.51079136, 0.6871609, 0.55893993, 0.1457436, -0.17188144, -0.103032, 0.09543193, 0.048433345, -0.059382796];
    const DOUBLE: [f64; 25] = [
        0.5107913526210115,
        0.6871606844138107,
        0.5589441851120948,
        0.14576892602743483,
        -0.17208529511239237,
        -0.10366696107169865,
        0.09889958556868021,
        0.05358694717287577,
        -0.08487339291095043,
        -0.008799056572002825,
        0.0739685660861522,
        -0.03496917993940665,
        -0.044425257104217915,
        0.06604152332118429,
        -0.009330933327559352,
        -0.059793342586349864,
        0.06658655354722096,
        0.00037508648580946905,
        -0.08102878340092395,
        0.08374792476410926,
        0.024334817287484347,
        -0.1172200346976607,
        0.05028829418904288,
        0.062486123124623524,
        -0.04917087410199445,
    ];
    let t = V::of(2.0) / (x + V::of(2.0));
    t * fit(t - V::of(0.5), SINGLE, DOUBLE)
}

#[inline(always)]
pub(crate) fn erf<V: Vector>(x: V) -> V {
    const SINGLE: [f64; 7] =
        [0.12837917, -0.3761263, 0.11283618, -0.026855126, 0.005190734, -0.00080307614, 7.920368e-05];
    const DOUBLE: [f64; 12] = [
        0.12837916709551256,
        -0.37612638903183543,
        0.11283791670945006,
        -0.02686617064323777,
        0.0052239776071164225,
        -0.0008548325975389692,
        0.00012055294904839707,
        -1.492473690741966e-05,
        1.6447424703317362e-06,
        -1.6208483801871705e-07,
        1.3720064546777686e-08,
        -7.795898827002142e-10,
    ];
    let near = x.mul_add(fit(x * x, SINGLE, DOUBLE), x);
    let size = V::of(6.5).min(x.abs());
    let far = scaled_erfc(size).mul_add(-exp(-size * size), V::of(1.0));
    V::select(x.abs().lt(V::of(1.0)), near, copy_sign(far, x))
}

#[inline(always)]
pub(crate) fn erfc<V: Vector>(x: V) -> V {
    // The exponential would magnify the rounding of x², so square the leading bits exactly, and the rest apart.
    let size = constant::<V>(11.0, 27.5).min(x.abs());
    let leading = size & V::from_bits(u64::MAX << (mantissa_bits::<V>() / 2 + 1));
    let tail = scaled_erfc(size) * exp((leading - size) * (leading + size)) * exp(-leading * leading);
    V::select(x.lt(V::zero()), V::of(2.0) - tail, tail)
}

/// The standard normal distribution function. In float32 it is good to 1e-7, but not to many digits of a far tail,
/// which saves a division and half of the products.
#[inline(always)]
pub(crate) fn normal_cdf<V: Vector>(x: V) -> V {
    if !is_single::<V>() {
        return normal_cdf_and_density(x).0;
    }
    const LOG2_OF_TAIL: [f64; 9] = [
        -0.9999999,
        -1.1511126,
        -0.459141,
        -0.052715883,
        0.0073976805,
        -0.00040044304,
        -7.585643e-05,
        1.6247483e-05,
        -9.365183e-07,
    ];
    let end = V::of(6.5);
    let tail = V::select(x.abs().lt(end), exp2_in_range(polynomial(end.min(x.abs()), LOG2_OF_TAIL)), V::zero());
    V::select(x.lt(V::zero()), tail, V::of(1.0) - tail)
}

/// The standard normal distribution function and its derivative.
#[inline(always)]
pub(crate) fn normal_cdf_and_density<V: Vector>(x: V) -> (V, V) {
    let (half_bell, z) = (exp(x * x * V::of(-0.5)) * V::of(0.5), x * V::of(FRAC_1_SQRT_2));
    let density = half_bell * V::of(FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
    let tail = scaled_erfc(z.abs()) * half_bell;
    (V::select(x.lt(V::zero()), tail, V::of(1.0) - tail), density)
}

#[inline(always)]
pub(crate) fn erfinv<V: Vector>(y: V) -> V {
    if is_single::<V>() {
        // As Giles proposed, `erfinv(y) / y` is fitted in `w = -ln(1 - y²)`, and further out in its root.
        const NEAR: [f64; 10] = [
            1.5014094,
            0.24664028,
            -0.0041773883,
            -0.0012527253,
            0.00021834589,
            -4.9730697e-06,
            -3.463093e-06,
            4.6826696e-07,
            2.32648e-08,
            -8.941414e-09,
        ];
        const FAR: [f64; 10] = [
            2.8329768,
            1.0016751,
            0.009445795,
            -0.00763923,
            0.0056823394,
            -0.0035875468,
            0.0014979233,
            -7.6367694e-05,
            -0.00032037002,
            0.00012938981,
        ];
        let w = -log((V::of(1.0) - y) * (V::of(1.0) + y));
        let ratio =
            V::select(w.lt(V::of(5.0)), polynomial(w - V::of(2.5), NEAR), polynomial(w.sqrt() - V::of(3.0), FAR));
        return y * V::select(y.abs().eq(V::of(1.0)), w, ratio);
    }
    // Winitzki's closed form is good to three digits, and each of Halley's steps triples that.
    const SHAPE: f64 = 0.147;
    let (size, one, inverse_slope) = (y.abs(), V::of(1.0), V::of(1.0 / FRAC_2_SQRT_PI));
    let logarithm = log((one - size) * (one + size));
    let middle = logarithm.mul_add(V::of(0.5), V::of(2.0 / (PI * SHAPE)));
    let guess = ((middle * middle - logarithm * V::of(1.0 / SHAPE)).sqrt() - middle).sqrt();
    let mut x = V::select(size.lt(V::of(0.1)), size * inverse_slope, guess);
    for _ in 0..2 {
        let excess = V::select(size.lt(V::of(0.5)), erf(x) - size, one - size - erfc(x));
        let step = excess * exp(x * x) * inverse_slope;
        x = x - step / x.mul_add(step, one);
    }
    copy_sign(V::select(size.eq(one), V::of(f64::INFINITY), x), y)
}
