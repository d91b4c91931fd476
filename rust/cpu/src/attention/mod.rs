//! Attention in blocks, with a softmax that is corrected as each block of keys arrives.
//!
//! Scores are held transposed, with one query in each lane, so the softmax needs no sum across lanes. A block of keys and
//! values is copied to scratch memory, where it is contiguous and widened, and then serves many queries of all the heads
//! that share it.

mod backward;
mod decode;
mod forward;
mod mask;
mod softmax;

use crate::gemm::{Gemm, Matrix, Tiles, last_matrix};
use crate::memory::Workspace;
use crate::number::with_float;
use crate::simd::{Real, Stored};
use mask::Mask;
use rushlight_base::primitive::AttentionSpec;
use rushlight_base::{Buffer, Buffers, Result};
use softmax::Tile;
use std::ops::Range;

/// The most keys of one block.
const KEYS: usize = 128;

/// Runs `Primitive::Attention`.
pub(crate) unsafe fn attention(spec: &AttentionSpec, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
    // SAFETY: the caller promises the primitive's description.
    with_float!(outputs[0].dtype, T => unsafe {
        let heads = Heads::<T>::new(spec, inputs);
        if heads.has_few_queries() { heads.decode(outputs) } else { heads.forward(outputs) }
    })
}

/// Runs `Primitive::AttentionBackward`.
pub(crate) unsafe fn attention_backward(spec: &AttentionSpec, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
    // SAFETY: the caller promises the primitive's description.
    with_float!(outputs[0].dtype, T => unsafe {
        Heads::<T>::new(spec, Buffers(&inputs.0[1..])).backward(inputs, outputs)
    })
}

/// The heads of all samples are numbered through, so query head `h` reads key head `h / group`.
struct Heads<'a, T: Stored> {
    spec: &'a AttentionSpec,
    tiles: Tiles<T::Wide>,
    q: &'a Buffer<'a>,
    k: &'a Buffer<'a>,
    v: &'a Buffer<'a>,
    mask: Option<Mask<'a>>,
    key_heads: usize,
    group: usize,
    queries: usize,
    keys: usize,
    key_size: usize,
    value_size: usize,
}

/// One block of one head's queries.
#[derive(Clone)]
struct Block {
    head: usize,
    queries: Range<usize>,
    /// None of them sees a key from this one on. It is at least 1.
    keys_end: usize,
}

impl Block {
    fn visible(&self, keys: &Range<usize>) -> Range<usize> {
        keys.start..keys.end.min(self.keys_end)
    }
}

fn head_matrix<T: Copy>(buffer: &Buffer<'_>, head: usize) -> Matrix<T> {
    let heads = buffer.shape[1];
    last_matrix(buffer).shifted(head / heads * buffer.strides[0] + head % heads * buffer.strides[1])
}

/// Scratch memory for arrays of these sizes.
fn scratch<T: Copy>(sizes: &[usize]) -> Result<Workspace<T>> {
    Workspace::new(sizes.iter().map(|size| size.next_multiple_of(16)).sum())
}

/// The arrays that [`scratch`] made room for.
fn carve<T: Copy, const N: usize>(scratch: &Workspace<T>, sizes: [usize; N]) -> [*mut T; N] {
    let mut next = scratch.ptr();
    sizes.map(|size| {
        let start = next;
        next = next.wrapping_add(size.next_multiple_of(16));
        start
    })
}

impl<'a, T: Stored> Heads<'a, T> {
    fn new(spec: &'a AttentionSpec, inputs: Buffers<'a>) -> Self {
        let [q, k, v] = [0, 1, 2].map(|input| inputs.optional(input).expect("the description requires q, k and v"));
        let (tiles, mask) = (Tiles::current(), inputs.optional(3).map(Mask));
        let (key_heads, group) = (k.shape[0] * k.shape[1], q.shape[1] / k.shape[1]);
        let (queries, keys, key_size, value_size) = (q.shape[2], k.shape[2], q.shape[3], v.shape[3]);
        Heads { spec, tiles, q, k, v, mask, key_heads, group, queries, keys, key_size, value_size }
    }

    /// How many blocks of `width` queries read one key head.
    fn blocks(&self, width: usize) -> usize {
        self.queries.div_ceil(width) * self.group
    }

    /// Blocks with neighbouring numbers have the same or neighbouring queries, and so see about the same keys.
    unsafe fn block(&self, key_head: usize, index: usize, width: usize) -> Block {
        let (head, first) = (key_head * self.group + index % self.group, index / self.group * width);
        let queries = first..self.queries.min(first + width);
        let end = if self.spec.causal { self.keys.min(queries.end) } else { self.keys };
        // SAFETY: the caller promises the mask, in which those places lie.
        let keys_end = self.mask.map_or(end, |mask| unsafe { mask.keys_end(head, queries.clone(), 0..end) });
        Block { head, queries, keys_end }
    }

    /// The forward pass of one block, in the time of a vector multiply-add.
    fn block_cost(&self, width: usize) -> usize {
        self.keys * self.tiles.vectors(width) * (self.key_size + self.value_size + 20)
    }

    /// The length that cuts the keys most evenly into the fewest blocks.
    fn keys_per_block(&self) -> usize {
        self.keys.div_ceil(self.keys.div_ceil(KEYS))
    }

    fn key_blocks(&self, end: usize) -> impl Iterator<Item = Range<usize>> {
        let length = self.keys_per_block();
        (0..end).step_by(length).map(move |first| first..end.min(first + length))
    }

    /// An array with a lane for each query.
    fn by_lanes(&self, block: &Block, start: *mut T::Wide, rows: usize) -> Tile<T::Wide> {
        Tile { start, rows, width: self.tiles.padded(block.queries.len()) }
    }

    fn by_rows(&self, start: *mut T::Wide, rows: usize, size: usize) -> Tile<T::Wide> {
        Tile { start, rows, width: self.tiles.padded(size) }
    }

    /// Copies a buffer's rows for these queries, transposed.
    unsafe fn load_lanes(&self, buffer: &Buffer<'_>, block: &Block, target: *mut T::Wide) -> Tile<T::Wide> {
        let tile = self.by_lanes(block, target, buffer.shape[3]);
        let columns = head_matrix::<T>(buffer, block.head).from(block.queries.start, 0).transposed();
        // SAFETY: the caller promises room for the tile.
        unsafe { columns.pack(tile.rows, block.queries.len(), target, tile.width) };
        tile
    }

    unsafe fn load_rows(
        &self,
        buffer: &Buffer<'_>,
        head: usize,
        rows: &Range<usize>,
        target: *mut T::Wide,
    ) -> Tile<T::Wide> {
        let tile = self.by_rows(target, rows.len(), buffer.shape[3]);
        // SAFETY: the caller promises the rows, and room for the tile.
        unsafe {
            head_matrix::<T>(buffer, head).from(rows.start, 0).pack(tile.rows, buffer.shape[3], target, tile.width)
        };
        tile
    }

    /// Copies a tile to a buffer whose rows are contiguous, from row `first` on.
    unsafe fn store_rows(&self, tile: Tile<T::Wide>, buffer: &Buffer<'_>, head: usize, first: usize) {
        let target = head_matrix::<T>(buffer, head).from(first, 0);
        // SAFETY: the caller promises those rows.
        unsafe { tile.matrix().copy_to(tile.rows, buffer.shape[3], target.start.cast_mut(), target.row) }
    }

    fn scale(&self) -> T::Wide {
        Real::of(self.spec.scale)
    }

    /// `c = a @ b + addend`.
    unsafe fn multiply(&self, a: Matrix<T::Wide>, b: Tile<T::Wide>, addend: Option<Matrix<T::Wide>>, c: Tile<T::Wide>) {
        let gemm = Gemm { m: c.rows, k: b.rows, n: c.width, a, b: b.matrix(), addend, c: c.matrix() };
        // SAFETY: the caller's promise.
        unsafe { self.tiles.multiply(&gemm) }
    }

    /// Fills `scores` for the keys from `first` on, from their rows, the scaled queries and the masks. `spare` has as
    /// much room.
    unsafe fn score(
        &self,
        block: &Block,
        first: usize,
        [key_rows, queries, scores]: [Tile<T::Wide>; 3],
        spare: *mut T::Wide,
    ) {
        let keys = first..first + scores.rows;
        // SAFETY: the caller promises the tiles, and the block and keys lie within the buffers.
        unsafe {
            let numbers = self.mask.and_then(|mask| mask.numbers(block.head, block.queries.clone(), keys, spare));
            let addend = numbers.map(|numbers| {
                if numbers.row == 0 {
                    return numbers.transposed();
                }
                numbers.transposed().pack(scores.rows, block.queries.len(), scores.start, scores.width);
                scores.matrix()
            });
            self.multiply(key_rows.matrix(), queries, addend, scores);
            if self.spec.causal {
                scores.hide_later_keys(first as isize - block.queries.start as isize);
            }
        }
    }

    unsafe fn drop_out(&self, block: &Block, first_key: usize, tile: Tile<T::Wide>) {
        if let Some(dropout) = self.spec.dropout {
            let position =
                (block.head * self.queries + block.queries.start) as u64 * self.keys as u64 + first_key as u64;
            // SAFETY: the caller's promise.
            unsafe { tile.drop_out(dropout, position, self.keys as u64) }
        }
    }
}
