//! The three transforms of F(4, 3), each along one side of a square.
//!
//! The points are 0, `±NEAR`, `±FAR` and infinity. With multiply-adds these cost no more than the usual 1 and 2, and
//! lose less than half as much precision. The interpolation's divisors are all in the outputs' transform.

use crate::simd::Vector;

const NEAR: f64 = 0.625;
const FAR: f64 = 1.5;

/// The outputs and the inputs along a square's side. There are as many points as inputs.
pub(super) const OUTPUTS: usize = 4;
pub(super) const SIDE: usize = 6;

/// `even ± point * odd`.
#[inline(always)]
fn both_signs<V: Vector>(even: V, point: f64, odd: V) -> [V; 2] {
    [odd.mul_add(V::of(point), even), odd.mul_add(V::of(-point), even)]
}

#[inline(always)]
pub(super) fn inputs<V: Vector>([a, b, c, d, e, f]: [V; SIDE]) -> [V; SIDE] {
    let (near, far) = (V::of(-NEAR * NEAR), V::of(-FAR * FAR));
    let (even, odd) = (c.mul_add(far, e), b.mul_add(far, d));
    let [first, second] = both_signs(even, NEAR, odd);
    let [third, fourth] = both_signs(c.mul_add(near, e), FAR, b.mul_add(near, d));
    let zero = a.mul_add(far, c).mul_add(near, even);
    [zero, first, second, third, fourth, odd.mul_add(near, d.mul_add(far, f))]
}

#[inline(always)]
pub(super) fn weights<V: Vector>([a, b, c]: [V; 3]) -> [V; SIDE] {
    let [first, second] = both_signs(c.mul_add(V::of(NEAR * NEAR), a), NEAR, b);
    let [third, fourth] = both_signs(c.mul_add(V::of(FAR * FAR), a), FAR, b);
    [a, first, second, third, fourth, c]
}

/// The point with this number, of those between the first and the last.
pub(super) fn point(number: usize) -> f32 {
    [NEAR, -NEAR, FAR, -FAR][number - 1] as f32
}

#[inline(always)]
pub(super) fn outputs<V: Vector>([a, b, c, d, e, f]: [V; SIDE]) -> [V; OUTPUTS] {
    const GAP: f64 = FAR * FAR - NEAR * NEAR;
    const AT_ZERO: f64 = 1.0 / (NEAR * NEAR * FAR * FAR);
    const AT_NEAR: f64 = -0.5 / (NEAR * NEAR * GAP);
    const AT_FAR: f64 = 0.5 / (FAR * FAR * GAP);
    let (near_even, near_odd, far_even, far_odd) = (b + c, b - c, d + e, d - e);
    [
        near_even.mul_add(V::of(AT_NEAR), far_even.mul_add(V::of(AT_FAR), a * V::of(AT_ZERO))),
        near_odd.mul_add(V::of(AT_NEAR * NEAR), far_odd * V::of(AT_FAR * FAR)),
        near_even.mul_add(V::of(AT_NEAR * NEAR * NEAR), far_even * V::of(AT_FAR * FAR * FAR)),
        near_odd.mul_add(V::of(AT_NEAR * NEAR * NEAR * NEAR), far_odd.mul_add(V::of(AT_FAR * FAR * FAR * FAR), f)),
    ]
}
