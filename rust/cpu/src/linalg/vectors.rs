//! Operations on contiguous float64 vectors, which is all that the factorisations need.

use crate::number::{for_vectors, inlined};
use crate::simd::{Vector, with_simd};
use crate::sums::sum_rows;

/// Evaluates `$body` under the current level's target features, with `$vector` naming its float64 vector.
macro_rules! with_doubles {
    ($vector:ident => $body:expr) => {
        with_simd!(S => {
            type $vector = <S as crate::simd::Simd>::F64;
            $body
        })
    };
}

pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    let (len, a, b) = (a.len().min(b.len()), a.as_ptr(), b.as_ptr());
    // SAFETY: the counts keep every access within both slices.
    with_doubles!(V => sum_rows(1, len, inlined!(|_, at, count| unsafe {
        [V::load_first(a.add(at), count) * V::load_first(b.add(at), count)]
    })))[0]
}

/// The Euclidean length, also where its square would overflow or vanish.
pub(super) fn length(x: &[f64]) -> f64 {
    match dot(x, x) {
        square @ 1e-280..1e300 => square.sqrt(),
        _ => x.iter().copied().fold(0.0, libm::hypot),
    }
}

/// `y += factor * x`.
pub(super) fn add_scaled(y: &mut [f64], factor: f64, x: &[f64]) {
    let (len, y, x) = (y.len().min(x.len()), y.as_mut_ptr(), x.as_ptr());
    with_doubles!(V => for_vectors!(V, len, |at, count| {
        // SAFETY: the counts keep every access within both slices.
        unsafe {
            let sum = V::load_first(x.add(at), count).mul_add(V::of(factor), V::load_first(y.add(at), count));
            sum.store_first(y.add(at), count);
        }
    }))
}

/// `a, b = cos * a - sin * b, sin * a + cos * b`.
pub(super) fn rotate(a: &mut [f64], b: &mut [f64], cos: f64, sin: f64) {
    let (len, a, b) = (a.len().min(b.len()), a.as_mut_ptr(), b.as_mut_ptr());
    with_doubles!(V => for_vectors!(V, len, |at, count| {
        // SAFETY: the counts keep every access within both slices.
        unsafe {
            let (first, second) = (V::load_first(a.add(at), count), V::load_first(b.add(at), count));
            second.mul_add(V::of(-sin), first * V::of(cos)).store_first(a.add(at), count);
            first.mul_add(V::of(sin), second * V::of(cos)).store_first(b.add(at), count);
        }
    }))
}
