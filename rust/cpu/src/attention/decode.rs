//! The forward pass for so few queries that they would not fill the lanes, as in generating text.
//!
//! Keys and values are read once, in place, for all the heads that share them. Each block of keys has a softmax of its
//! own, so that threads can share one head, and the blocks are merged afterwards.

use super::softmax::{exponentiate_row, statistics};
use super::{Heads, carve, head_matrix, scratch};
use crate::gemm::{Matrix, Streaming, TASK_COST, last_matrix};
use crate::memory::Workspace;
use crate::number::with_copies;
use crate::read_ahead::SLABS;
use crate::simd::{Real, Stored};
use crate::threads::{parallel_for, parallel_with};
use rushlight_base::{Buffers, Result};
use std::ops::Range;

impl<T: Stored> Heads<'_, T> {
    pub(super) fn has_few_queries(&self) -> bool {
        let reads_in_place = last_matrix::<T>(self.k).column == 1 && last_matrix::<T>(self.v).column == 1;
        let is_few = self.queries <= (self.tiles.lanes / 2).max(1);
        is_few && reads_in_place && !self.spec.causal && self.spec.dropout.is_none()
    }

    pub(super) unsafe fn decode(&self, outputs: Buffers<'_>) -> Result<()> {
        let (rows, length) = (self.group * self.queries, self.keys_per_block());
        // For each block and query: the weighted values, the highest score, and the total of the weights.
        let (blocks, pitch) = (self.keys.div_ceil(length), self.value_size + 2);
        let block_size = (rows * pitch).next_multiple_of(16);
        let partial = Workspace::<T::Wide>::new(self.key_heads * blocks * block_size)?;
        let sizes = [rows * self.key_size, rows * length, self.queries * length];
        let cost = (rows + 8) * length * self.tiles.vectors(self.key_size + self.value_size);
        parallel_with(
            self.key_heads * blocks,
            TASK_COST / 2 / cost,
            &|| scratch::<T::Wide>(&sizes),
            &|scratch, item| {
                let (first, sums) = (item % blocks * length, partial.ptr().wrapping_add(item * block_size));
                // SAFETY: the scratch arrays have those sizes, and each item has its own sums.
                unsafe {
                    self.decode_block(item / blocks, first..self.keys.min(first + length), carve(scratch, sizes), sums)
                }
            },
        )?;
        parallel_for(self.key_heads * rows, TASK_COST / (blocks * (pitch + 64)), |range| {
            for row in range {
                let first = partial.ptr().wrapping_add(row / rows * blocks * block_size + row % rows * pitch);
                let y = head_matrix::<T>(&outputs[0], row / self.queries).from(row % self.queries, 0);
                // SAFETY: every block has been written, and this query's sums and outputs are this task's alone.
                unsafe {
                    *outputs[1].ptr::<[T::Wide; 2]>().add(row) = merge(first, self.value_size, blocks, block_size);
                    Matrix::by_rows(first, pitch).copy_to(1, self.value_size, y.start.cast_mut(), y.row);
                }
            }
        });
        Ok(())
    }

    unsafe fn decode_block(
        &self,
        key_head: usize,
        mut keys: Range<usize>,
        scratch: [*mut T::Wide; 3],
        sums: *mut T::Wide,
    ) {
        let (&Heads { queries, key_size, value_size, .. }, [scaled, scores, spare]) = (self, scratch);
        let (heads, rows) = (key_head * self.group..(key_head + 1) * self.group, self.group * queries);
        // SAFETY: the caller promises the arrays, and the keys lie within the buffers.
        unsafe {
            if let Some(mask) = self.mask {
                keys.end = heads.clone().fold(0, |end, head| mask.keys_end(head, 0..queries, keys.clone()).max(end));
            }
            for (member, head) in heads.clone().enumerate() {
                head_matrix::<T>(self.q, head).copy_to(
                    queries,
                    key_size,
                    scaled.add(member * queries * key_size),
                    key_size,
                );
            }
            let (length, scale) = (keys.len(), self.scale());
            std::slice::from_raw_parts_mut(scaled, rows * key_size).iter_mut().for_each(|value| *value *= scale);
            let product = |buffer, x: *mut T::Wide, depth, columns, c, c_stride| {
                let Matrix { start: weight, row: weight_stride, .. } =
                    head_matrix::<T>(buffer, key_head).from(keys.start, 0);
                Streaming { rows, depth, columns, x, x_stride: depth, weight, weight_stride, c, c_stride }
            };
            product(self.k, scaled, key_size, length, scores, length).dots(0..length.div_ceil(SLABS));
            for (member, head) in heads.enumerate() {
                let Some(numbers) = self.mask.and_then(|mask| mask.numbers(head, 0..queries, keys.clone(), spare))
                else {
                    continue;
                };
                for query in 0..queries {
                    let row = scores.add((member * queries + query) * length);
                    (0..length).for_each(|key| *row.add(key) += *numbers.from(query, key).start);
                }
            }
            for row in 0..rows {
                *sums.add(row * (value_size + 2) + value_size).cast() =
                    exponentiate_row(scores.add(row * length), length);
            }
            product(self.v, scores, length, value_size, sums, value_size + 2).sums(0..length.div_ceil(SLABS));
        }
    }
}

/// Leaves one query's result in place of its first block's `size` sums, and answers its statistics.
unsafe fn merge<T: Real>(first: *mut T, size: usize, blocks: usize, step: usize) -> [T; 2] {
    // SAFETY: the caller promises the blocks, which are `step` apart.
    unsafe {
        let tail = |block: usize| first.add(block * step + size).cast::<[T; 2]>();
        let higher = |a: T, b: T| if b > a { b } else { a };
        let highest = (0..blocks).map(|block| (*tail(block))[0]).fold(-T::INFINITY, higher);
        let mut total = 0.0;
        for block in 0..blocks {
            let [own_highest, own_total] = &mut *tail(block);
            let shrink = if *own_highest == highest { 1.0 } else { libm::exp((*own_highest - highest).to_f64()) };
            total += shrink * own_total.to_f64();
            *own_highest = T::of(shrink);
        }
        let [shift, factor] = statistics(highest, T::of(total));
        with_copies!(|first, size, factor| for block in 0..blocks {
            let (sums, weight) = (first.add(block * step), (*tail(block))[0] * factor);
            if block == 0 {
                for at in 0..size {
                    *first.add(at) *= weight;
                }
            } else {
                for at in 0..size {
                    *first.add(at) += *sums.add(at) * weight;
                }
            }
        });
        [shift, factor]
    }
}
