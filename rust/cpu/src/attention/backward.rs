//! The backward pass, which computes the weights again.

use super::softmax::Tile;
use super::{Block, Heads, carve, head_matrix, scratch};
use crate::gemm::{TASK_COST, add_parts};
use crate::memory::Workspace;
use crate::simd::Stored;
use crate::threads::{parallel_for, parallel_with};
use rushlight_base::{Buffer, Buffers, Result};

/// The most queries of one block. They are the terms of the products for `dk` and `dv`, which a short sum would slow down.
const QUERIES: usize = 64;

impl<T: Stored> Heads<'_, T> {
    /// Few key heads would leave threads idle, so each one's queries are then dealt into parts, whose gradients of the keys
    /// and values are added in order.
    pub(super) unsafe fn backward(&self, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
        // A block computes half a square of hidden scores on the diagonal.
        let most = if self.spec.causal && self.queries < 8 * QUERIES { QUERIES / 2 } else { QUERIES };
        let width = self.tiles.padded(self.queries.div_ceil(self.queries.div_ceil(most)));
        let (blocks, keys) = (self.blocks(width), self.keys_per_block());
        let parts = (8 / self.key_heads).clamp(1, (self.group * self.queries).div_ceil(128).min(blocks));
        let [key_pitch, value_pitch] = [self.key_size, self.value_size].map(|size| self.tiles.padded(size));
        let head_size = self.keys * (key_pitch + value_pitch);
        let gradients = |start: *mut T::Wide| {
            let dv = start.wrapping_add(self.keys * key_pitch);
            [self.by_rows(start, self.keys, self.key_size), self.by_rows(dv, self.keys, self.value_size)]
        };
        // SAFETY: each key head is stored once, from tiles of its size.
        let store = |key_head, [dk, dv]: [Tile<T::Wide>; 2]| unsafe {
            self.store_rows(dk, &outputs[1], key_head, 0);
            self.store_rows(dv, &outputs[2], key_head, 0);
        };
        let partial = Workspace::<T::Wide>::new(if parts > 1 { parts * self.key_heads * head_size } else { 0 })?;
        let [like_q, like_y, like_scores] = [key_pitch, value_pitch, keys].map(|size| size * width);
        let own = if parts > 1 { 0 } else { head_size };
        let (like_k, like_v) = (keys * key_pitch, keys * value_pitch);
        let sizes =
            [own, like_q, like_q, like_q, like_y, like_y, like_k, like_v, like_scores, like_scores, 2 * width, width];
        let grain = TASK_COST * parts / (blocks * self.block_cost(width));
        parallel_with(self.key_heads * parts, grain, &|| scratch::<T::Wide>(&sizes), &|scratch, item| {
            let ([own, arrays @ ..], key_head, part) = (carve(scratch, sizes), item / parts, item % parts);
            // SAFETY: each item has its own sums, and its own queries.
            unsafe {
                let sums =
                    if parts > 1 { partial.ptr().add((part * self.key_heads + key_head) * head_size) } else { own };
                sums.write_bytes(0, head_size);
                for index in (part..blocks).step_by(parts) {
                    self.backward_block(
                        &self.block(key_head, index, width),
                        inputs,
                        &outputs[0],
                        gradients(sums),
                        arrays,
                    );
                }
                if parts == 1 {
                    store(key_head, gradients(sums));
                }
            }
        })?;
        if parts > 1 {
            let part_size = self.key_heads * head_size;
            // SAFETY: every part has been written.
            unsafe { add_parts(partial.ptr(), partial.ptr().add(part_size), parts - 1, part_size) };
            parallel_for(self.key_heads, TASK_COST / head_size, |heads| {
                heads.for_each(|head| store(head, gradients(partial.ptr().wrapping_add(head * head_size))))
            });
        }
        Ok(())
    }

    /// Writes a block's rows of `dq`, and adds its share to `dk` and `dv`.
    unsafe fn backward_block(
        &self,
        block: &Block,
        inputs: Buffers<'_>,
        dq: &Buffer<'_>,
        [dk, dv]: [Tile<T::Wide>; 2],
        scratch: [*mut T::Wide; 11],
    ) {
        let [queries, query_rows, dqueries, dy, dy_rows, key_rows, value_rows, scores, gradients, statistics, means] =
            scratch;
        let (head, count, width) = (block.head, block.queries.len(), self.tiles.padded(block.queries.len()));
        // SAFETY: the scratch arrays have the sizes of their tiles, and the block lies within the buffers.
        unsafe {
            let (queries, dy) = (self.load_lanes(self.q, block, queries), self.load_lanes(&inputs[0], block, dy));
            dy.dot(self.load_lanes(&inputs[5], block, dy_rows).start, means);
            let dy_rows = self.load_rows(&inputs[0], head, &block.queries, dy_rows);
            let query_rows = self.load_rows(self.q, head, &block.queries, query_rows);
            queries.scale(self.scale());
            query_rows.scale(self.scale());
            let saved = head_matrix::<T::Wide>(&inputs[6], head).from(block.queries.start, 0);
            saved.transposed().pack(2, count, statistics, width);
            let dqueries = self.by_rows(dqueries, count, self.key_size);
            for keys in self.key_blocks(block.keys_end) {
                let [key_rows, value_rows] = [(self.k, key_rows), (self.v, value_rows)]
                    .map(|(buffer, target)| self.load_rows(buffer, head / self.group, &keys, target));
                let [scores, gradients] = [scores, gradients].map(|start| self.by_lanes(block, start, keys.len()));
                self.score(block, keys.start, [key_rows, queries, scores], gradients.start);
                self.multiply(value_rows.matrix(), dy, None, gradients);
                self.drop_out(block, keys.start, gradients);
                scores.differentiate(gradients.start, statistics, means);
                self.drop_out(block, keys.start, scores);
                for (weights, rows, all) in [(scores, dy_rows, dv), (gradients, query_rows, dk)] {
                    let sums = Tile { start: all.start.add(keys.start * all.width), rows: keys.len(), ..all };
                    self.multiply(weights.matrix(), rows, Some(sums.matrix()), sums);
                }
                let addend = (keys.start > 0).then_some(dqueries.matrix());
                self.multiply(gradients.matrix().transposed(), key_rows, addend, dqueries);
            }
            dqueries.scale(self.scale());
            self.store_rows(dqueries, dq, head, block.queries.start);
        }
    }
}
