//! Attention in blocks, with a softmax that is corrected as each block of keys arrives.
//!
//! Scores are held transposed, with one query in each lane. The softmax then needs no sum across lanes, and keys and
//! values are read where they lie.

mod decode;
mod softmax;

use crate::gemm::{Gemm, Matrix, TASK_COST, Tiles, add_parts, batch_offset, last_matrix};
use crate::memory::Workspace;
use crate::number::{with_copies, with_real};
use crate::simd::{Real, with_simd};
use crate::threads::{Shared, parallel_with};
use rushlight_base::primitive::AttentionSpec;
use rushlight_base::{Buffer, Buffers, DType, Result};
use softmax::Tile;
use std::ops::Range;

/// The keys of one block.
const KEYS: usize = 96;

/// Runs `Primitive::Attention`.
pub(crate) unsafe fn attention(spec: &AttentionSpec, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
    // SAFETY: the caller promises the primitive's description.
    with_real!(outputs[0].dtype, T => unsafe { Heads::<T>::new(spec, inputs).forward(outputs) })
}

/// Runs `Primitive::AttentionBackward`.
pub(crate) unsafe fn attention_backward(spec: &AttentionSpec, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
    let forward_inputs = Buffers(&inputs.0[1..]);
    // SAFETY: the caller promises the primitive's description.
    with_real!(outputs[0].dtype, T => unsafe { Heads::<T>::new(spec, forward_inputs).backward(inputs, outputs) })
}

struct Heads<'a, T: 'static> {
    spec: &'a AttentionSpec,
    tiles: Tiles<T>,
    q: &'a Buffer<'a>,
    k: &'a Buffer<'a>,
    v: &'a Buffer<'a>,
    mask: Option<&'a Buffer<'a>>,
    count: usize,
    queries: usize,
    keys: usize,
    key_size: usize,
    value_size: usize,
    /// The room for one block of queries.
    width: usize,
}

/// One block of one head's queries.
struct Block {
    head: usize,
    queries: Range<usize>,
}

fn head_matrix<T: Copy>(buffer: &Buffer<'_>, head: usize) -> Matrix<T> {
    last_matrix(buffer).shifted(batch_offset(buffer, head))
}

/// Cuts scratch memory into arrays of these sizes.
fn carve<T: Copy, const N: usize>(scratch: &Workspace<T>, sizes: [usize; N]) -> [*mut T; N] {
    let mut next = scratch.ptr();
    sizes.map(|size| {
        next = next.wrapping_add(size);
        next.wrapping_sub(size)
    })
}

impl<'a, T: Real> Heads<'a, T> {
    fn new(spec: &'a AttentionSpec, inputs: Buffers<'a>) -> Self {
        let [q, k, v] = [0, 1, 2].map(|input| inputs.optional(input).expect("the description requires q, k and v"));
        let (tiles, count, queries, keys) = (Tiles::current(), q.shape[0] * q.shape[1], q.shape[2], k.shape[2]);
        let (key_size, value_size, width) = (q.shape[3], v.shape[3], tiles.panel_width(queries));
        Heads { spec, tiles, q, k, v, mask: inputs.optional(3), count, queries, keys, key_size, value_size, width }
    }

    fn blocks(&self) -> usize {
        self.queries.div_ceil(self.width)
    }

    fn block(&self, head: usize, index: usize) -> Block {
        Block { head, queries: index * self.width..self.queries.min((index + 1) * self.width) }
    }

    /// The forward pass of one block, in the time of a vector multiply-add.
    fn block_cost(&self) -> usize {
        self.keys * self.tiles.vectors(self.width) * (self.key_size + self.value_size + 20)
    }

    /// The blocks of the keys that any of these queries may see.
    fn key_blocks(&self, block: &Block) -> impl Iterator<Item = Range<usize>> {
        let end = if self.spec.causal { self.keys.min(block.queries.end) } else { self.keys };
        (0..end).step_by(KEYS).map(move |first| first..end.min(first + KEYS))
    }

    fn tile(&self, block: &Block, start: *mut T, rows: usize) -> Tile<T> {
        Tile { start, rows, width: self.tiles.padded(block.queries.len()) }
    }

    /// Copies a buffer's rows for these queries, transposed.
    unsafe fn gather(&self, buffer: &Buffer<'_>, block: &Block, target: *mut T) -> Tile<T> {
        let (tile, rows) = (self.tile(block, target, buffer.shape[3]), head_matrix::<T>(buffer, block.head));
        // SAFETY: the caller promises room for the tile.
        unsafe {
            rows.from(block.queries.start, 0).transposed().pack(tile.rows, block.queries.len(), target, tile.width)
        };
        tile
    }

    /// Copies a tile to a contiguous buffer's rows for these queries.
    unsafe fn scatter(&self, tile: Tile<T>, block: &Block, buffer: &Buffer<'_>) {
        let target = buffer.ptr::<T>().wrapping_add((block.head * self.queries + block.queries.start) * tile.rows);
        // SAFETY: the caller promises that the buffer's rows are as long as the tile is high.
        unsafe { matrix(tile).transposed().copy_to(block.queries.len(), tile.rows, target, tile.rows) }
    }

    unsafe fn scale(&self, tile: Tile<T>) {
        // SAFETY: the caller's promise.
        with_simd!(S => unsafe { tile.scale::<T::Vec<S>>(T::of(self.spec.scale)) })
    }

    /// `c = a @ b + addend`.
    unsafe fn multiply(&self, a: Matrix<T>, b: Tile<T>, addend: Option<Matrix<T>>, c: Tile<T>) {
        // SAFETY: the caller's promise.
        unsafe {
            self.tiles.multiply(&Gemm { m: c.rows, k: b.rows, n: c.width, a, b: matrix(b), addend, c: matrix(c) })
        }
    }

    /// Fills `scores` from the scaled queries and the masks. `spare` has as much room.
    unsafe fn score(&self, block: &Block, keys: &Range<usize>, queries: Tile<T>, scores: Tile<T>, spare: *mut T) {
        // SAFETY: the caller promises the tiles, and the block and keys lie within the buffers.
        unsafe {
            let addend = self.mask_numbers(block.head, block.queries.clone(), keys.clone(), spare).map(|numbers| {
                if numbers.row == 0 {
                    return numbers.transposed();
                }
                numbers.transposed().pack(keys.len(), block.queries.len(), scores.start, scores.width);
                matrix(scores)
            });
            self.multiply(head_matrix(self.k, block.head).from(keys.start, 0), queries, addend, scores);
            if self.spec.causal {
                let lead = keys.start as isize - block.queries.start as isize;
                with_simd!(S => scores.hide_later_keys::<T::Vec<S>>(lead));
            }
        }
    }

    /// A part of the mask, as numbers to add. Those of a bool mask are written to `spare`.
    unsafe fn mask_numbers(
        &self,
        head: usize,
        queries: Range<usize>,
        keys: Range<usize>,
        spare: *mut T,
    ) -> Option<Matrix<T>> {
        let mask = self.mask?;
        if mask.dtype != DType::Bool {
            return Some(head_matrix(mask, head).from(queries.start, keys.start));
        }
        let (truths, length) = (head_matrix::<u8>(mask, head).from(queries.start, keys.start), keys.len());
        let (rows, stride) = if truths.row == 0 { (1, 0) } else { (queries.len(), length) };
        with_copies!(|truths, spare, length| for query in 0..rows {
            for key in 0..length {
                // SAFETY: the part lies within the mask, and the caller promises room for it.
                unsafe {
                    *spare.add(query * length + key) =
                        if *truths.from(query, key).start == 0 { -T::INFINITY } else { T::ZERO }
                }
            }
        });
        Some(Matrix::by_rows(spare, stride))
    }

    unsafe fn drop_out(&self, block: &Block, keys: &Range<usize>, tile: Tile<T>) {
        if let Some(dropout) = self.spec.dropout {
            let position =
                (block.head * self.queries + block.queries.start) as u64 * self.keys as u64 + keys.start as u64;
            // SAFETY: the caller's promise.
            with_simd!(_S => unsafe { tile.drop_out(dropout, position, self.keys as u64) })
        }
    }

    unsafe fn forward(&self, outputs: Buffers<'_>) -> Result<()> {
        if self.has_few_queries() {
            // SAFETY: the caller's promise.
            return unsafe { self.decode(outputs) };
        }
        let sizes = [self.key_size, self.value_size, KEYS, KEYS, 2].map(|rows| rows * self.width);
        let (blocks, make) = (self.blocks(), || Workspace::<T>::new(sizes.iter().sum()));
        parallel_with(self.count * blocks, TASK_COST / self.block_cost(), &make, &|scratch, item| {
            let [queries, sums, scores, spare, statistics] = carve(scratch, sizes);
            let block = &self.block(item / blocks, item % blocks);
            // SAFETY: the scratch arrays have the sizes of their tiles, and each item writes its own queries' rows.
            unsafe {
                let (queries, sums) = (self.gather(self.q, block, queries), self.tile(block, sums, self.value_size));
                self.scale(queries);
                let (highest, totals) = (statistics, statistics.add(sums.width));
                std::slice::from_raw_parts_mut(highest, sums.width).fill(-T::INFINITY);
                totals.write_bytes(0, sums.width);
                for keys in self.key_blocks(block) {
                    let (scores, is_first) = (self.tile(block, scores, keys.len()), keys.start == 0);
                    self.score(block, &keys, queries, scores, spare);
                    let summed = Tile { rows: if is_first { 0 } else { sums.rows }, ..sums };
                    with_simd!(S => scores.exponentiate::<T::Vec<S>>(highest, totals, summed));
                    self.drop_out(block, &keys, scores);
                    let values = head_matrix(self.v, block.head).from(keys.start, 0);
                    self.multiply(values.transposed(), scores, (!is_first).then_some(matrix(sums)), sums);
                }
                with_simd!(S => sums.normalize::<T::Vec<S>>(highest, totals));
                self.scatter(sums, block, &outputs[0]);
                self.scatter(self.tile(block, statistics, 2), block, &outputs[1]);
            }
        })
    }

    /// Few heads would leave threads idle, so each one's queries are then dealt into parts, whose gradients of the keys
    /// and values are added in order.
    unsafe fn backward(&self, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
        let parts = (8 / self.count).clamp(1, self.queries.div_ceil(128).min(self.blocks()));
        let [key_part, value_part] = [&outputs[1], &outputs[2]].map(Buffer::numel);
        let others = [Workspace::<T>::new((parts - 1) * key_part)?, Workspace::new((parts - 1) * value_part)?];
        let (key_size, value_size) = (self.tiles.padded(self.key_size), self.tiles.padded(self.value_size));
        let sizes =
            [key_size, key_size, key_size, value_size, value_size, KEYS, KEYS, 2, 1].map(|rows| rows * self.width);
        let grain = TASK_COST * parts / (self.blocks() * self.block_cost());
        parallel_with(self.count * parts, grain, &|| Workspace::<T>::new(sizes.iter().sum()), &|scratch, item| {
            let (head, part) = (item / parts, item % parts);
            // SAFETY: each item has its own head of its own part, and its own queries.
            unsafe {
                let sums = [(0, self.key_size), (1, self.value_size)].map(|(which, size)| {
                    let (first, other) = (Shared(outputs[which + 1].ptr::<T>()), Shared(others[which].ptr()));
                    let (all, index) = if part == 0 { (first, head) } else { (other, (part - 1) * self.count + head) };
                    all.at(index * self.keys * size).write_bytes(0, self.keys * size);
                    Matrix::by_rows(all.at(index * self.keys * size), size)
                });
                for index in (part..self.blocks()).step_by(parts) {
                    self.backward_block(&self.block(head, index), inputs, &outputs[0], sums, carve(scratch, sizes));
                }
            }
        })?;
        if parts > 1 {
            // SAFETY: every part has been written.
            unsafe {
                add_parts(outputs[1].ptr(), others[0].ptr(), parts - 1, key_part);
                add_parts(outputs[2].ptr(), others[1].ptr(), parts - 1, value_part);
            }
        }
        Ok(())
    }

    /// Writes a block's rows of `dq`, and adds its share to `dk` and `dv`.
    unsafe fn backward_block(
        &self,
        block: &Block,
        inputs: Buffers<'_>,
        dq: &Buffer<'_>,
        [dk, dv]: [Matrix<T>; 2],
        scratch: [*mut T; 9],
    ) {
        let [queries, query_rows, dqueries, dy, dy_rows, scores, gradients, statistics, means] = scratch;
        let count = block.queries.len();
        // SAFETY: the scratch arrays have the sizes of their tiles, and the block lies within the buffers.
        unsafe {
            let (queries, dy) = (self.gather(self.q, block, queries), self.gather(&inputs[0], block, dy));
            let y = self.gather(&inputs[5], block, dy_rows);
            with_simd!(S => dy.dot::<T::Vec<S>>(y.start, means));
            self.gather(&inputs[6], block, statistics);
            let [query_rows, dy_rows] = [(self.q, query_rows), (&inputs[0], dy_rows)].map(|(buffer, start)| {
                let tile = Tile { start, rows: count, width: self.tiles.padded(buffer.shape[3]) };
                head_matrix::<T>(buffer, block.head).from(block.queries.start, 0).pack(
                    count,
                    buffer.shape[3],
                    start,
                    tile.width,
                );
                tile
            });
            self.scale(queries);
            self.scale(query_rows);
            let dqueries = self.tile(block, dqueries, self.key_size);
            for keys in self.key_blocks(block) {
                let [scores, gradients] = [scores, gradients].map(|start| self.tile(block, start, keys.len()));
                self.score(block, &keys, queries, scores, gradients.start);
                self.multiply(head_matrix(self.v, block.head).from(keys.start, 0), dy, None, gradients);
                self.drop_out(block, &keys, gradients);
                with_simd!(S => scores.differentiate::<T::Vec<S>>(gradients.start, statistics, means));
                self.drop_out(block, &keys, scores);
                for (weights, rows, sums) in [(scores, dy_rows, dv), (gradients, query_rows, dk)] {
                    let (a, b, c) = (matrix(weights), matrix(rows), sums.from(keys.start, 0));
                    self.tiles.multiply(&Gemm { m: keys.len(), k: count, n: c.row, a, b, addend: Some(c), c });
                }
                let addend = (keys.start > 0).then_some(matrix(dqueries));
                self.multiply(
                    head_matrix(self.k, block.head).from(keys.start, 0).transposed(),
                    gradients,
                    addend,
                    dqueries,
                );
            }
            self.scale(dqueries);
            self.scatter(dqueries, block, dq);
        }
    }
}

fn matrix<T: Copy>(tile: Tile<T>) -> Matrix<T> {
    Matrix::by_rows(tile.start, tile.width)
}
