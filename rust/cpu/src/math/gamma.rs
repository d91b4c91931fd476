//! `ln Γ` and its derivatives.

use super::{any, by_lane, log, polynomial};
use crate::simd::{Real, Vector};
use std::f64::consts::PI;

/// The Bernoulli numbers B₂, B₄, …
const BERNOULLI: [f64; 8] =
    [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0, 7.0 / 6.0, -3617.0 / 510.0];

/// Its error near its zeros is absolute, so it is run in float64 to give float32.
#[inline(always)]
pub(crate) fn lgamma<V: Vector>(x: V) -> V {
    const SHIFT: u8 = 10;
    const HALF_LN_TAU: f64 = 0.918_938_533_204_672_8;
    // Stirling's series, at an argument that Γ(x + 1) = x Γ(x) has made large enough.
    let (one, small, mut skipped) = (V::of(1.0), x.lt(V::of(SHIFT.into())), x);
    for step in 1..SHIFT {
        skipped = skipped * (x + V::of(step.into()));
    }
    let large = V::select(small, x + V::of(SHIFT.into()), x);
    let (inverse, terms) =
        (one / large, std::array::from_fn::<_, 8, _>(|k| BERNOULLI[k] / ((2 * k + 2) * (2 * k + 1)) as f64));
    let series = polynomial(inverse * inverse, terms).mul_add(inverse, V::of(HALF_LN_TAU));
    let result = (large - V::of(0.5)).mul_add(log(large), series - large) - log(V::select(small, skipped.abs(), one));
    let result = V::select(x.eq(one) | x.eq(V::of(2.0)), V::zero(), result);
    let hard = !(x.gt(V::of(-4.0)) & x.lt(V::of(f64::INFINITY)));
    if any::<V>(hard) { V::select(hard, by_lane(x, x, |x, _| libm::lgamma(x)), result) } else { result }
}

/// The highest order whose powers are taken by multiplication, which loses a rounding for each.
const HIGHEST_MULTIPLIED: u32 = 8;

/// The `order`-th derivative of digamma, in float64. The order is the same in all lanes.
#[inline(always)]
pub(crate) fn polygamma<V: Vector>(x: V, order: V) -> V {
    let (n, one) = (order.to_array()[0].to_f64() as u32, V::of(1.0));
    let is_usual = x.gt(V::of(1e-30)) & x.lt(V::of(1e30)) & order.le(V::of(HIGHEST_MULTIPLIED.into()));
    let mut result = V::zero();
    if any::<V>(is_usual) {
        // The first terms of the sum of `(x + k)^-power`, and then Euler and Maclaurin's estimate of the rest.
        let (power, mut skipped, steps) = (f64::from(n) + 1.0, V::zero(), if n == 0 { 10 } else { 11 + n });
        for step in (0..steps).rev() {
            skipped = skipped + whole_power(one / (x + V::of(step.into())), n + 1);
        }
        let large = x + V::of(steps.into());
        let (inverse, mut series) = (one / large, V::zero());
        for (k, number) in BERNOULLI.iter().enumerate().rev() {
            let k = 2.0 * k as f64;
            let rise =
                if k == 0.0 { power / 2.0 } else { (power + k - 1.0) * (power + k) * (1.0 / ((k + 1.0) * (k + 2.0))) };
            series = (series + V::of(*number)) * (inverse * inverse * V::of(rise));
        }
        let rest = inverse.mul_add(V::of(0.5), series);
        result = if n == 0 {
            log(large) - rest - skipped
        } else {
            let signed_factorial = -(1..=n).map(|factor| -f64::from(factor)).product::<f64>();
            (rest + V::of(1.0 / f64::from(n))).mul_add(whole_power(inverse, n), skipped) * V::of(signed_factorial)
        };
    }
    if any::<V>(!is_usual) {
        result = V::select(is_usual, result, by_lane(x, order, |x, order| polygamma_of_any(order as u32, x)));
    }
    result
}

#[inline(always)]
fn whole_power<V: Vector>(base: V, exponent: u32) -> V {
    let mut power = base;
    for _ in 1..exponent {
        power = power * base;
    }
    power
}

fn polygamma_of_any(order: u32, x: f64) -> f64 {
    if order == 0 {
        return digamma(x);
    }
    let power = f64::from(order) + 1.0;
    let sign = if order % 2 == 1 { 1.0 } else { -1.0 };
    let sum = match x - x.floor() {
        _ if x > 0.0 || x.is_nan() => hurwitz_zeta(power, x),
        0.0 => f64::INFINITY,
        // The terms left of zero are the difference of two series, however many they are.
        above => hurwitz_zeta(power, above) + sign * (hurwitz_zeta(power, x.ceil() - x) - hurwitz_zeta(power, 1.0 - x)),
    };
    sign * libm::tgamma(power) * sum
}

fn digamma(mut x: f64) -> f64 {
    if x == 0.0 {
        return -1.0 / x;
    }
    if x < 0.0 {
        let offset = x - x.round();
        return if offset == 0.0 { f64::NAN } else { digamma(1.0 - x) - PI / libm::tan(PI * offset) };
    }
    let mut skipped = 0.0;
    while x < 10.0 {
        skipped += 1.0 / x;
        x += 1.0;
    }
    let terms = BERNOULLI.iter().enumerate().rev();
    let inverse_square = 1.0 / (x * x);
    let series = terms.fold(0.0, |sum, (k, number)| (sum + number / (2 * k + 2) as f64) * inverse_square);
    libm::log(x) - 0.5 / x - series - skipped
}

/// `Σ (x + k)^-power` over `k >= 0`, for a positive `x`: the first terms, then Euler and Maclaurin's estimate.
fn hurwitz_zeta(power: f64, mut x: f64) -> f64 {
    let mut sum = 0.0;
    while x < 12.0 + power.min(200.0) {
        sum += x.powf(-power);
        x += 1.0;
    }
    let next = libm::pow(x, -power);
    let mut derivative = next * power / (2.0 * x);
    for (number, k) in BERNOULLI.iter().zip((2..).step_by(2).map(f64::from)) {
        sum += number * derivative;
        derivative *= (power + k - 1.0) * (power + k) / ((k + 1.0) * (k + 2.0) * x * x);
    }
    sum + libm::pow(x, 1.0 - power) / (power - 1.0) + 0.5 * next
}
