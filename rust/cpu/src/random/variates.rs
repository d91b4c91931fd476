//! Distributions that are drawn one number at a time, in float64.

use libm::{exp, lgamma, log, log1p, pow, sincos};
use rushlight_base::GeneratorState;
use std::f64::consts::TAU;

/// The low 53 bits as a number in `[0, 1)`.
#[inline(always)]
pub(super) fn fraction(bits: u64) -> f64 {
    (bits & ((1 << 53) - 1)) as i64 as f64 / (1u64 << 53) as f64
}

fn uniform(state: &mut GeneratorState) -> f64 {
    fraction(state.next_u64())
}

/// Box and Muller's method.
pub(super) fn normal(state: &mut GeneratorState) -> f64 {
    state.spare_normal.take().unwrap_or_else(|| {
        let (sin, cos) = sincos(TAU * uniform(state));
        let radius = (-2.0 * log1p(-uniform(state))).sqrt();
        state.spare_normal = Some(radius * sin);
        radius * cos
    })
}

/// Marsaglia and Tsang's method.
pub(super) fn gamma(state: &mut GeneratorState, shape: f64) -> f64 {
    match shape {
        0.0 | f64::INFINITY => return shape,
        0.0..1.0 => return pow(1.0 - uniform(state), 1.0 / shape) * gamma(state, shape + 1.0),
        1.0.. => {}
        _ => return f64::NAN,
    }
    let center = shape - 1.0 / 3.0;
    loop {
        let z = normal(state);
        let root = 1.0 + z / (9.0 * center).sqrt();
        if root > 0.0 {
            let (cube, test, square) = (root * root * root, 1.0 - uniform(state), z * z);
            if test < 1.0 - 0.0331 * square * square || log(test) < 0.5 * square + center * (1.0 - cube + log(cube)) {
                return center * cube;
            }
        }
    }
}

/// Counts arrivals for a low rate, and uses Hörmann's transformed rejection for a high one.
pub(super) fn poisson(state: &mut GeneratorState, rate: f64) -> f64 {
    if rate == 0.0 || !rate.is_finite() {
        return rate;
    }
    if rate < 10.0 {
        let (floor, mut product) = (exp(-rate), 1.0);
        let arrives = |_: &u32| {
            product *= uniform(state);
            product > floor
        };
        return (0..).take_while(arrives).count() as f64;
    }
    let b = 0.931 + 2.53 * rate.sqrt();
    let (a, hat, squeeze) = (0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4), 0.9277 - 3.6224 / (b - 2.0));
    loop {
        let (u, v) = (uniform(state) - 0.5, uniform(state));
        let margin = 0.5 - u.abs();
        let count = ((2.0 * a / margin + b) * u + rate + 0.43).floor();
        let under_density =
            || log(v * hat / (a / (margin * margin) + b)) <= count * log(rate) - rate - lgamma(count + 1.0);
        if (margin >= 0.07 && v <= squeeze) || (count >= 0.0 && (margin >= 0.013 || v <= margin) && under_density()) {
            return count;
        }
    }
}
