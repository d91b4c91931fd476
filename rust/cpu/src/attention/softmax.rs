//! The element-wise steps of attention, on arrays with a row of `width` queries for each key or feature.

use crate::math::exp;
use crate::simd::{Real, Vector};
use rushlight_base::primitive::MaskSpec;

/// A row-major array whose rows are whole vectors.
#[derive(Clone, Copy)]
pub(super) struct Tile<T> {
    pub start: *mut T,
    pub rows: usize,
    pub width: usize,
}

impl<T: Real> Tile<T> {
    /// The vectors of the queries from `at` on, one for each row.
    #[inline(always)]
    fn column(self, at: usize) -> impl Iterator<Item = *mut T> {
        (0..self.rows).map(move |row| self.start.wrapping_add(row * self.width + at))
    }

    /// # Safety
    /// The tile is valid. So are, in the other methods, the arrays of its size and the rows of its width.
    #[inline(always)]
    pub unsafe fn scale<V: Vector<Elem = T>>(self, factor: T) {
        for at in 0..self.rows * self.width / V::LANES {
            // SAFETY: the caller's promise.
            unsafe { (V::load(self.start.add(at * V::LANES)) * V::splat(factor)).store(self.start.add(at * V::LANES)) }
        }
    }

    /// Hides each key from the queries before it. `lead` is the first key's number less the first query's.
    #[inline(always)]
    pub unsafe fn hide_later_keys<V: Vector<Elem = T>>(self, lead: isize) {
        for row in (1 - lead).max(0) as usize..self.rows {
            let hidden = row.wrapping_add_signed(lead).min(self.width);
            for vector in 0..hidden.div_ceil(V::LANES) {
                let at = vector * V::LANES;
                // SAFETY: the caller's promise.
                unsafe { V::splat(-T::INFINITY).store_first(self.start.add(row * self.width + at), hidden - at) }
            }
        }
    }

    /// Turns scores into exponentials, less the highest score so far, and brings what has been summed to that scale.
    #[inline(always)]
    pub unsafe fn exponentiate<V: Vector<Elem = T>>(self, highest: *mut T, totals: *mut T, sums: Tile<T>) {
        for at in (0..self.width).step_by(V::LANES) {
            // SAFETY: the caller's promise.
            unsafe {
                let before = V::load(highest.add(at));
                let mut now = before;
                for score in self.column(at) {
                    now = V::load(score).max(now);
                }
                let (shift, mut total) = (V::select(now.eq(V::splat(-T::INFINITY)), V::zero(), now), V::zero());
                for score in self.column(at) {
                    let weight = exp(V::load(score) - shift);
                    weight.store(score);
                    total = total + weight;
                }
                let shrink = exp(before - shift);
                now.store(highest.add(at));
                V::load(totals.add(at)).mul_add(shrink, total).store(totals.add(at));
                for sum in sums.column(at) {
                    (V::load(sum) * shrink).store(sum);
                }
            }
        }
    }

    /// Divides sums by the totals, and turns `highest` and `totals` into each query's shift and factor. Both are 0 for a
    /// query without keys.
    #[inline(always)]
    pub unsafe fn normalize<V: Vector<Elem = T>>(self, highest: *mut T, totals: *mut T) {
        for at in (0..self.width).step_by(V::LANES) {
            // SAFETY: the caller's promise.
            unsafe {
                let total = V::load(totals.add(at));
                let is_empty = total.eq(V::zero());
                V::select(is_empty, V::zero(), V::load(highest.add(at))).store(highest.add(at));
                let factor = V::select(is_empty, V::zero(), V::of(1.0) / total);
                factor.store(totals.add(at));
                for sum in self.column(at) {
                    (V::load(sum) * factor).store(sum);
                }
            }
        }
    }

    /// Each query's sum of products with another array.
    #[inline(always)]
    pub unsafe fn dot<V: Vector<Elem = T>>(self, other: *mut T, totals: *mut T) {
        for at in (0..self.width).step_by(V::LANES) {
            let mut total = V::zero();
            // SAFETY: the caller's promise.
            unsafe {
                for (left, right) in self.column(at).zip(Tile { start: other, ..self }.column(at)) {
                    total = V::load(left).mul_add(V::load(right), total);
                }
                total.store(totals.add(at));
            }
        }
    }

    /// Turns scores into weights, and the weights' gradients in `gradients` into those of the scores.
    #[inline(always)]
    pub unsafe fn differentiate<V: Vector<Elem = T>>(self, gradients: *mut T, statistics: *const T, means: *const T) {
        for at in (0..self.width).step_by(V::LANES) {
            // SAFETY: the caller's promise.
            unsafe {
                let (shift, factor) = (V::load(statistics.add(at)), V::load(statistics.add(self.width + at)));
                let mean = V::load(means.add(at));
                for (score, gradient) in self.column(at).zip(Tile { start: gradients, ..self }.column(at)) {
                    let weight = exp(V::load(score) - shift) * factor;
                    weight.store(score);
                    (weight * (V::load(gradient) - mean)).store(gradient);
                }
            }
        }
    }

    /// Applies dropout. The first element is at `position` of the mask, whose rows are `keys` long.
    #[inline(always)]
    pub unsafe fn drop_out(self, (mask, factor): (MaskSpec, f64), position: u64, keys: u64) {
        for row in 0..self.rows {
            // SAFETY: the caller's promise.
            let values = unsafe { std::slice::from_raw_parts_mut(self.start.add(row * self.width), self.width) };
            for (query, value) in values.iter_mut().enumerate() {
                *value *= if mask.keeps(position + query as u64 * keys + row as u64) { T::of(factor) } else { T::ZERO };
            }
        }
    }
}
