//! The forward pass with keys in the lanes, for so few queries that they would not fill them, as in generating text.

use super::{Heads, carve, head_matrix};
use crate::gemm::{Dots, Gemm, Matrix, Rows, TASK_COST, last_matrix};
use crate::math::exp;
use crate::memory::Workspace;
use crate::number::for_vectors;
use crate::simd::{Real, Vector, with_simd};
use crate::threads::parallel_with;
use rushlight_base::{Buffers, Result};

impl<T: Real> Heads<'_, T> {
    pub(super) fn has_few_queries(&self) -> bool {
        let reads_in_place = last_matrix::<T>(self.k).column == 1
            && last_matrix::<T>(self.v).column == 1
            && self.tiles.padded(self.value_size) == self.value_size;
        4 * self.queries <= self.tiles.lanes && reads_in_place && !self.spec.causal && self.spec.dropout.is_none()
    }

    pub(super) unsafe fn decode(&self, outputs: Buffers<'_>) -> Result<()> {
        let Heads { queries, keys, key_size, value_size, .. } = *self;
        let (sizes, zero) = ([queries * keys, queries * key_size], T::ZERO);
        let make = || Workspace::<T>::new(sizes.iter().sum());
        let grain = TASK_COST / (4 * keys * self.tiles.vectors(key_size + value_size));
        parallel_with(self.count, grain, &make, &|scratch, head| {
            let ([scores, scaled], k) = (carve(scratch, sizes), head_matrix::<T>(self.k, head));
            // SAFETY: the scratch arrays have those sizes, and each item writes its own head's rows.
            unsafe {
                head_matrix::<T>(self.q, head).copy_to(queries, key_size, scaled, key_size);
                scratch[sizes[0]..].iter_mut().for_each(|value| *value *= T::of(self.spec.scale));
                let nothing = Matrix { start: &zero, row: 0, column: 0 };
                let mask = self.mask_numbers(head, 0..queries, 0..keys, scores).unwrap_or(nothing);
                // Numbers made from a bool mask are in place already, or are one row that repeats.
                for query in (0..queries).filter(|&query| mask.from(query, 0).start != scores.add(query * keys)) {
                    mask.from(query, 0).copy_to(1, keys, scores.add(query * keys), keys);
                }
                let (b, b_rows, c) = (k.start, Rows::Every(k.row), scores);
                Dots {
                    rows: queries,
                    columns: keys,
                    length: key_size,
                    a: scaled,
                    a_stride: key_size,
                    b,
                    b_rows,
                    c,
                    c_stride: keys,
                }
                .run();
                for query in 0..queries {
                    let statistics = with_simd!(S => softmax::<T::Vec<S>>(scores.add(query * keys), keys));
                    *outputs[1].ptr::<[T; 2]>().add(head * queries + query) = statistics;
                }
                let c = Matrix::by_rows(outputs[0].ptr::<T>(), value_size).from(head * queries, 0);
                let (a, b) = (Matrix::by_rows(scores, keys), head_matrix(self.v, head));
                self.tiles.multiply(&Gemm { m: queries, k: keys, n: value_size, a, b, addend: None, c });
            }
        })
    }
}

/// Turns a row of scores into weights, and returns their shift and factor, as `Tile::normalize` does.
#[inline(always)]
unsafe fn softmax<V: Vector>(scores: *mut V::Elem, keys: usize) -> [V::Elem; 2] {
    let hidden = V::splat(-V::Elem::INFINITY);
    let (mut highest, mut total) = (hidden, 0.0);
    // SAFETY: the caller promises the row.
    unsafe {
        for_vectors!(V, keys, |at, count| {
            highest = V::select(V::first(count), V::load_first(scores.add(at), count), hidden).max(highest);
        });
        let highest = highest.reduce(V::max);
        let shift = if highest == -V::Elem::INFINITY { V::Elem::ZERO } else { highest };
        for_vectors!(V, keys, |at, count| {
            let weights =
                V::select(V::first(count), exp(V::load_first(scores.add(at), count) - V::splat(shift)), V::zero());
            weights.store_first(scores.add(at), count);
            total += weights.sum().to_f64();
        });
        if total == 0.0 {
            return [V::Elem::ZERO; 2];
        }
        for_vectors!(V, keys, |at, count| {
            (V::load_first(scores.add(at), count) * V::of(1.0 / total)).store_first(scores.add(at), count);
        });
        [shift, Real::of(1.0 / total)]
    }
}
