//! The element-wise steps of attention.

use crate::gemm::Matrix;
use crate::math::exp_of_negative;
use crate::number::{for_vectors, inlined};
use crate::simd::{Real, Vector, with_simd};
use crate::sums::fold_row;
use rushlight_base::primitive::MaskSpec;

/// A row-major array whose rows are whole vectors. Scores have a row for each key, and a lane for each query.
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

    pub fn matrix(self) -> Matrix<T> {
        Matrix::by_rows(self.start, self.width)
    }

    /// # Safety
    /// The tile is valid. So are, in the other methods, the arrays of its size and the rows of its width.
    #[inline(never)]
    pub unsafe fn scale(self, factor: T) {
        with_simd!(S => {
            let (start, factor) = (self.start, T::Vec::<S>::splat(factor));
            for at in (0..self.rows * self.width).step_by(T::Vec::<S>::LANES) {
                // SAFETY: the caller's promise.
                unsafe { (T::Vec::<S>::load(start.add(at)) * factor).store(start.add(at)) }
            }
        })
    }

    /// Multiplies each row by its own factor.
    #[inline(never)]
    pub unsafe fn scale_rows(self, factors: *const T) {
        // SAFETY: the caller's promise.
        with_simd!(S => unsafe {
            let Tile { start, rows, width } = self;
            for row in 0..rows {
                let (start, factor) = (start.add(row * width), T::Vec::<S>::splat(*factors.add(row)));
                for at in (0..width).step_by(T::Vec::<S>::LANES) {
                    (T::Vec::<S>::load(start.add(at)) * factor).store(start.add(at));
                }
            }
        })
    }

    /// Hides each key from the queries before it. `lead` is the first key's number less the first query's.
    #[inline(never)]
    pub unsafe fn hide_later_keys(self, lead: isize) {
        for row in (1 - lead).max(0) as usize..self.rows {
            let hidden = row.wrapping_add_signed(lead).min(self.width);
            // SAFETY: the caller's promise.
            unsafe { std::slice::from_raw_parts_mut(self.start.add(row * self.width), hidden) }.fill(-T::INFINITY);
        }
    }

    /// Turns scores into exponentials, less the highest score so far. `shrinks` gets the factors that bring earlier sums
    /// to that scale.
    #[inline(never)]
    pub unsafe fn exponentiate(self, highest: *mut T, totals: *mut T, shrinks: *mut T) {
        // SAFETY: the caller's promise.
        with_simd!(S => unsafe { self.exponentiate_in::<T::Vec<S>>(highest, totals, shrinks) })
    }

    #[inline(always)]
    unsafe fn exponentiate_in<V: Vector<Elem = T>>(self, highest: *mut T, totals: *mut T, shrinks: *mut T) {
        for at in (0..self.width).step_by(V::LANES) {
            // SAFETY: the caller's promise.
            unsafe {
                let before = V::load(highest.add(at));
                // Taking turns hides a comparison's latency.
                let mut parts = [before; 4];
                for score in self.column(at) {
                    parts = [parts[1], parts[2], parts[3], V::load(score).max(parts[0])];
                }
                let now = parts[0].max(parts[1]).max(parts[2].max(parts[3]));
                let (shift, mut total) = (V::select(now.eq(V::splat(-T::INFINITY)), V::zero(), now), V::zero());
                // One exponential is a long chain of dependent steps, so several run side by side.
                let (mut score, step) = (self.start.add(at), self.width);
                for _ in 0..self.rows / 4 {
                    let weight = inlined!(|row: usize| exp_of_negative(V::load(score.add(row * step)) - shift));
                    let weights = [weight(0), weight(1), weight(2), weight(3)];
                    for (row, weight) in weights.into_iter().enumerate() {
                        weight.store(score.add(row * step));
                    }
                    total = total + ((weights[0] + weights[1]) + (weights[2] + weights[3]));
                    score = score.wrapping_add(4 * step);
                }
                for row in 0..self.rows % 4 {
                    let weight = exp_of_negative(V::load(score.add(row * step)) - shift);
                    weight.store(score.add(row * step));
                    total = total + weight;
                }
                let shrink = exp_of_negative(before - shift);
                now.store(highest.add(at));
                shrink.store(shrinks.add(at));
                V::load(totals.add(at)).mul_add(shrink, total).store(totals.add(at));
            }
        }
    }

    /// Each query's sum of products with another array, in the order of a GEMM's. If one key has all the weight, its
    /// score's gradient then cancels exactly.
    #[inline(never)]
    pub unsafe fn dot(self, other: *mut T, totals: *mut T) {
        // SAFETY: the caller's promise.
        with_simd!(S => unsafe {
            for at in (0..self.width).step_by(T::Vec::<S>::LANES) {
                let mut total = T::Vec::<S>::zero();
                for (left, right) in self.column(at).zip(Tile { start: other, ..self }.column(at)) {
                    total = T::Vec::<S>::load(left).mul_add(Vector::load(right), total);
                }
                total.store(totals.add(at));
            }
        })
    }

    /// Turns scores into weights, and the weights' gradients in `gradients` into those of the scores.
    #[inline(never)]
    pub unsafe fn differentiate(self, gradients: *mut T, statistics: *const T, means: *const T) {
        // SAFETY: the caller's promise.
        with_simd!(S => unsafe {
            let (this, load) = (self, T::Vec::<S>::load);
            for at in (0..this.width).step_by(T::Vec::<S>::LANES) {
                let (shift, factor, mean) = (load(statistics.add(at)), load(statistics.add(this.width + at)), load(means.add(at)));
                for (score, gradient) in this.column(at).zip(Tile { start: gradients, ..this }.column(at)) {
                    // The forward pass may have rounded a score otherwise, but no weight is above its query's highest.
                    let weight = exp_of_negative(T::Vec::<S>::zero().min(load(score) - shift)) * factor;
                    weight.store(score);
                    (weight * (load(gradient) - mean)).store(gradient);
                }
            }
        })
    }

    /// Applies dropout. The first element is at `position` of the mask, whose rows are `keys` long.
    #[inline(never)]
    pub unsafe fn drop_out(self, (mask, factor): (MaskSpec, f64), position: u64, keys: u64) {
        with_simd!(_S => {
            let (this, mask, factor, position, keys) = (self, mask, T::of(factor), position, keys);
            for row in 0..this.rows {
                // SAFETY: the caller's promise.
                let values = unsafe { std::slice::from_raw_parts_mut(this.start.add(row * this.width), this.width) };
                for (query, value) in values.iter_mut().enumerate() {
                    *value *= if mask.keeps(position + query as u64 * keys + row as u64) { factor } else { T::ZERO };
                }
            }
        })
    }
}

/// Turns one query's scores into exponentials, less the highest. Answers that score, and their total.
///
/// # Safety
/// The row is valid.
#[inline(never)]
pub(super) unsafe fn exponentiate_row<T: Real>(scores: *mut T, keys: usize) -> [T; 2] {
    // SAFETY: the caller's promise.
    with_simd!(S => unsafe {
        let (scores, zero) = (scores, T::Vec::<S>::zero());
        let highest = fold_row(scores, keys, T::Vec::<S>::splat(-T::INFINITY), inlined!(|most, score: T::Vec<S>| score.max(most)));
        let (shift, mut total) = (if highest == -T::INFINITY { zero } else { Vector::splat(highest) }, zero);
        for_vectors!(T::Vec<S>, keys, |at, count| {
            let weights = exp_of_negative(T::Vec::<S>::load_first(scores.add(at), count) - shift);
            weights.store_first(scores.add(at), count);
            total = total + Vector::select(T::Vec::<S>::first(count), weights, zero);
        });
        [highest, total.sum()]
    })
}

/// A query's shift and factor. Both are 0 if it has no keys.
pub(super) fn statistics<T: Real>(highest: T, total: T) -> [T; 2] {
    if total == T::ZERO { [T::ZERO; 2] } else { [highest, T::ONE / total] }
}
