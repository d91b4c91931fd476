//! The forward pass with queries in the lanes.

use super::softmax::{Tile, statistics};
use super::{Block, Heads, carve, scratch};
use crate::gemm::TASK_COST;
use crate::simd::{Real, Stored};
use crate::threads::{num_threads, parallel_with, share};
use rushlight_base::{Buffers, Result};
use smallvec::SmallVec;
use std::ops::Range;

/// The most queries that go over one copy of a block of keys. Their state stays in the second-level cache.
const RUN: usize = 256;

/// What a block of queries has gathered from the keys so far.
struct Progress<T> {
    block: Block,
    queries: Tile<T>,
    /// A row of weighted values for each query.
    sums: Tile<T>,
    highest: *mut T,
    totals: *mut T,
}

impl<T: Stored> Heads<'_, T> {
    /// An item is a run of the blocks that read one key head. A block's bits do not depend on the others in its run.
    pub(super) unsafe fn forward(&self, outputs: Buffers<'_>) -> Result<()> {
        let width = self.tiles.panel_width(self.queries);
        let (blocks, threads) = (self.blocks(width), num_threads());
        let for_balance = if threads == 1 { 1 } else { (4 * threads).div_ceil(self.key_heads).min(blocks.div_ceil(2)) };
        let runs = blocks.div_ceil(RUN.div_ceil(width)).max(for_balance);
        let (longest, keys) = (blocks.div_ceil(runs), self.keys_per_block());
        let [key_pitch, value_pitch] = [self.key_size, self.value_size].map(|size| self.tiles.padded(size));
        let state_size = (self.key_size + value_pitch + 2) * width;
        let sizes = [longest * state_size, keys * key_pitch, keys * value_pitch, keys * width, keys * width];
        let grain = TASK_COST / (longest * self.block_cost(width));
        parallel_with(self.key_heads * runs, grain, &|| scratch::<T::Wide>(&sizes), &|scratch, item| {
            let ([states, key_rows, value_rows, scores, spare], key_head) = (carve(scratch, sizes), item / runs);
            // SAFETY: the scratch arrays have the sizes of their tiles, and each item writes its own queries' rows.
            unsafe {
                let start =
                    |(place, index)| self.start(self.block(key_head, index, width), states.add(place * state_size));
                let run: SmallVec<[_; 16]> = share(blocks, runs, item % runs).enumerate().map(start).collect();
                for keys in self.key_blocks(run.iter().fold(0, |end, one| one.block.keys_end.max(end))) {
                    let rows = [(self.k, key_rows), (self.v, value_rows)]
                        .map(|(buffer, target)| self.load_rows(buffer, key_head, &keys, target));
                    for progress in run.iter().filter(|progress| keys.start < progress.block.keys_end) {
                        self.take_in(progress, progress.block.visible(&keys), rows, scores, spare);
                        if progress.block.keys_end <= keys.end {
                            self.finish(progress, outputs);
                        }
                    }
                }
            }
        })
    }

    unsafe fn start(&self, block: Block, room: *mut T::Wide) -> Progress<T::Wide> {
        // SAFETY: the caller promises room for the two tiles and the two rows.
        unsafe {
            let queries = self.load_lanes(self.q, &block, room);
            queries.scale(self.scale());
            let highest = room.add(queries.rows * queries.width);
            let totals = highest.add(queries.width);
            std::slice::from_raw_parts_mut(highest, queries.width).fill(-T::Wide::INFINITY);
            totals.write_bytes(0, queries.width);
            let sums = self.by_rows(totals.add(queries.width), block.queries.len(), self.value_size);
            Progress { block, queries, sums, highest, totals }
        }
    }

    unsafe fn take_in(
        &self,
        &Progress { ref block, queries, sums, highest, totals }: &Progress<T::Wide>,
        keys: Range<usize>,
        [key_rows, value_rows]: [Tile<T::Wide>; 2],
        scores: *mut T::Wide,
        spare: *mut T::Wide,
    ) {
        let (scores, is_first) = (self.by_lanes(block, scores, keys.len()), keys.start == 0);
        // SAFETY: the caller promises the tiles, and `spare` is as large as `scores`.
        unsafe {
            self.score(block, keys.start, [key_rows, queries, scores], spare);
            scores.exponentiate(highest, totals, spare);
            if !is_first {
                sums.scale_rows(spare);
            }
            self.drop_out(block, keys.start, scores);
            let values = Tile { rows: keys.len(), ..value_rows };
            self.multiply(scores.matrix().transposed(), values, (!is_first).then_some(sums.matrix()), sums);
        }
    }

    unsafe fn finish(
        &self,
        &Progress { ref block, sums, highest, totals, .. }: &Progress<T::Wide>,
        outputs: Buffers<'_>,
    ) {
        // SAFETY: the caller promises the tiles, and these queries' rows of the outputs.
        unsafe {
            let saved = outputs[1].ptr::<[T::Wide; 2]>().add(block.head * self.queries + block.queries.start);
            for query in 0..sums.rows {
                let [shift, factor] = statistics(*highest.add(query), *totals.add(query));
                (*saved.add(query), *totals.add(query)) = ([shift, factor], factor);
            }
            sums.scale_rows(totals);
            self.store_rows(sums, &outputs[0], block.head, block.queries.start);
        }
    }
}
