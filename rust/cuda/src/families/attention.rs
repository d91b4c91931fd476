//! Attention, one block of queries at a time: cuBLAS makes the GEMMs, and one kernel does all that lies between.
//!
//! A block has the scores of its queries for all the keys that they may see, within the limit on scratch memory, so
//! memory grows with the length, not with its square. `statistics` and a float mask have the wide type.
//!
//! The backward pass computes the weights again. Large heads that lie between each other, as those split off the features
//! do, are read and written where they are. Small ones go through contiguous copies, and shared heads are repeated in one.

use super::copy::fill;
use crate::gemm::{Addresses, Gemm, Matrices, copy};
use crate::kernel::{FLOATS, c_type};
use crate::settings::scratch_limit;
use crate::teams::{Teams, wide};
use crate::{Gpu, Kernel, Workspace};
use rushlight_base::primitive::{AttentionSpec, Combine, MaskSpec};
use rushlight_base::{Backend, Buffer, Buffers, DType, Layout, Primitive, Result};
use std::ptr::null_mut;

pub static WEIGHTS: Kernel = Kernel::new(source!("attention"), "attention_weights", &[&[FLOATS]]);
pub static WEIGHTS_BACKWARD: Kernel = Kernel::new(source!("attention"), "attention_weights_backward", &[&[FLOATS]]);
pub static KERNELS: &[&Kernel] = &[&WEIGHTS, &WEIGHTS_BACKWARD];

/// Shorter causal blocks skip more of the hidden keys, but make poor GEMMs.
const CAUSAL_QUERIES: usize = 256;

/// `Block` in `attention.cu`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Block {
    mask: *mut u8,
    mask_strides: [usize; 4],
    heads_per_sample: usize,
    all_queries: usize,
    all_keys: usize,
    first_head: usize,
    first_query: usize,
    rows: usize,
    queries: usize,
    keys: usize,
    pitch: usize,
    seed: u64,
    factor: f64,
    threshold: u32,
    has_dropout: i32,
    mask_is_bool: i32,
    causal: i32,
}

impl Block {
    /// The largest block, whose scores take `bytes` each. It has as many queries of one head as fit, then more heads.
    fn largest(spec: &AttentionSpec, q: &Buffer, k: &Buffer, mask: Option<&Buffer>, bytes: usize) -> Block {
        let (all_queries, all_keys, pitch) = (q.shape[2], k.shape[2], k.shape[2].next_multiple_of(8));
        let rows = (scratch_limit() / (pitch * bytes)).max(1);
        let most = if spec.causal { rows.min(CAUSAL_QUERIES.max(all_queries / 8)) } else { rows };
        let queries = all_queries.min(if most > 8 { most / 8 * 8 } else { most });
        let (MaskSpec { seed, threshold }, factor) = spec.dropout.unwrap_or((MaskSpec::new(0, 1.0), 1.0));
        Block {
            mask: mask.map_or(null_mut(), |mask| mask.address),
            mask_strides: mask.map_or([0; 4], |mask| [0, 1, 2, 3].map(|dim| mask.strides[dim])),
            heads_per_sample: q.shape[1],
            all_queries,
            all_keys,
            first_head: 0,
            first_query: 0,
            rows: (rows / queries).min(q.shape[0] * q.shape[1]) * queries,
            queries,
            keys: all_keys,
            pitch,
            seed,
            factor,
            threshold,
            has_dropout: spec.dropout.is_some().into(),
            mask_is_bool: mask.is_some_and(|mask| mask.dtype == DType::Bool).into(),
            causal: spec.causal.into(),
        }
    }

    fn heads(&self) -> usize {
        self.rows / self.queries
    }

    /// The blocks, none larger than this one, that cover the queries of all heads.
    fn all(self, samples: usize) -> impl Iterator<Item = Block> {
        let all_heads = samples * self.heads_per_sample;
        (0..all_heads).step_by(self.heads()).flat_map(move |first_head| {
            (0..self.all_queries).step_by(self.queries).map(move |first_query| {
                let queries = self.queries.min(self.all_queries - first_query);
                let keys = if self.causal == 1 { self.keys.min(first_query + queries) } else { self.keys };
                let rows = self.heads().min(all_heads - first_head) * queries;
                Block { first_head, first_query, rows, queries, keys, pitch: keys.next_multiple_of(8), ..self }
            })
        })
    }

    fn own_queries(&self, all: Matrices) -> Matrices {
        all.at(self.first_head, self.first_query, 0)
    }

    fn own_keys(&self, all: Matrices) -> Matrices {
        all.at(self.first_head, 0, 0)
    }

    /// The dot products of this block's rows of `left` with those of `right`, which has a row for each key.
    fn dots(&self, left: Matrices, right: Matrices, features: usize, dots: Matrices) -> Gemm {
        let (left, right) = (self.own_queries(left), self.own_keys(right).transposed());
        Gemm::new(self.heads(), [self.queries, features, self.keys], left, right, dots)
    }

    /// For each query, the weighted sum of the keys' `rows`.
    fn sum_over_keys(&self, weights: Matrices, rows: Matrices, features: usize, sums: Matrices) -> Gemm {
        let (rows, sums) = (self.own_keys(rows), self.own_queries(sums));
        Gemm::new(self.heads(), [self.queries, self.keys, features], weights, rows, sums)
    }

    /// For each key, the weighted sum of the queries' `rows`.
    fn sum_over_queries(&self, weights: Matrices, rows: Matrices, features: usize, sums: Matrices) -> Gemm {
        let (rows, sums) = (self.own_queries(rows), self.own_keys(sums));
        Gemm::new(self.heads(), [self.keys, self.queries, features], weights.transposed(), rows, sums)
    }
}

/// Room for a block of numbers in the wide type, and for their rounded form, which replaces them if it is as large.
struct Tile<'a> {
    room: Workspace<'a>,
    dtype: DType,
    rounded_start: usize,
}

impl<'a> Tile<'a> {
    fn bytes_per_score(dtype: DType) -> usize {
        if dtype.is_half() { 6 } else { dtype.size() }
    }

    fn new(gpu: &'a Gpu, largest: &Block, dtype: DType) -> Result<Tile<'a>> {
        let scores = largest.rows * largest.pitch;
        let room = gpu.workspace(scores * Tile::bytes_per_score(dtype))?;
        Ok(Tile { room, dtype, rounded_start: if dtype.is_half() { 4 * scores } else { 0 } })
    }

    fn wide_and_rounded(&self, block: &Block) -> [Matrices; 2] {
        [(0, wide(self.dtype)), (self.rounded_start, self.dtype)].map(|(start, dtype)| {
            Matrices::by_rows(self.room.address().wrapping_add(start), dtype, block.pitch, block.queries * block.pitch)
        })
    }
}

fn contiguous(buffer: &Buffer) -> Matrices {
    Matrices::by_rows(buffer.address, buffer.dtype, buffer.shape[3], buffer.shape[2] * buffer.shape[3])
}

/// A buffer with a head for each query head: itself, or a contiguous stand-in.
struct StandIn<'a> {
    given: Buffer<'a>,
    copy: Option<(Workspace<'a>, Layout)>,
}

impl<'a> StandIn<'a> {
    fn new(gpu: &'a Gpu, given: &Buffer<'a>, heads: usize, takes_strides: bool) -> Result<StandIn<'a>> {
        if given.shape[1] == heads && (takes_strides || given.is_contiguous()) {
            return Ok(StandIn { given: *given, copy: None });
        }
        let layout = Layout::contiguous(&[given.shape[0], heads, given.shape[2], given.shape[3]]);
        Ok(StandIn { given: *given, copy: Some((gpu.workspace(layout.numel() * given.dtype.size())?, layout)) })
    }

    unsafe fn of_input(gpu: &'a Gpu, given: &Buffer<'a>, heads: usize) -> Result<StandIn<'a>> {
        let stand_in = StandIn::new(gpu, given, heads, true)?;
        if let Some((room, _)) = &stand_in.copy {
            let (shape, steps) = (stand_in.by_groups(), given.strides);
            let repeated = Buffer { shape: &shape, strides: &[steps[0], steps[1], 0, steps[2], steps[3]], ..*given };
            // SAFETY: the caller promises the buffer, and the workspace has room for its repeats.
            unsafe { copy(gpu, &repeated, room.address(), given.dtype) }?;
        }
        Ok(stand_in)
    }

    fn buffer(&self) -> Buffer<'_> {
        let Some((room, Layout { shape, strides, .. })) = &self.copy else { return self.given };
        Buffer { address: room.address(), dtype: self.given.dtype, shape, strides }
    }

    /// The shape, with a dimension for the query heads that share a head.
    fn by_groups(&self) -> [usize; 5] {
        let shape = self.given.shape;
        [shape[0], shape[1], self.buffer().shape[1] / shape[1], shape[2], shape[3]]
    }

    /// Brings a result to its buffer, and adds up the heads that share one.
    unsafe fn deliver(&self, gpu: &Gpu) -> Result<()> {
        // SAFETY: the caller promises the buffer, and each stand-in has the elements that it is seen with.
        let run =
            |primitive, x: Buffer, y: Buffer| unsafe { gpu.run(&primitive, Buffers(&[Some(x)]), Buffers(&[Some(y)])) };
        let shape @ [batch, heads, group, rows, size] = self.by_groups();
        if group == 1 {
            return if self.copy.is_some() { run(Primitive::Copy, self.buffer(), self.given) } else { Ok(()) };
        }
        let sum = StandIn::new(gpu, &self.given, heads, false)?;
        let [each, one] = [shape, [batch, heads, 1, rows, size]].map(|shape| Layout::contiguous(&shape));
        run(
            Primitive::Reduce { op: Combine::Sum, divisor: 1.0 },
            Buffer { shape: &each.shape, strides: &each.strides, ..self.buffer() },
            Buffer { shape: &one.shape, strides: &one.strides, ..sum.buffer() },
        )?;
        // SAFETY: the caller's promise.
        unsafe { sum.deliver(gpu) }
    }
}

/// Whether the GEMMs take `arrays`, of which the queries are the first, through their addresses and without copies.
fn works_in_place(gpu: &Gpu, largest: &Block, arrays: &[&Buffer]) -> bool {
    /// A smaller head is copied in less time than the host takes to list it.
    const LEAST_BYTES: usize = 16 << 10;
    /// The table for more heads of blocks would be too large to upload without a wait.
    const MOST_HEADS: usize = 8 << 10;
    let (q, size) = (arrays[0], arrays[0].dtype.size());
    let suits = |array: &&Buffer| {
        let steps = array.strides[..3].iter().chain([&array.shape[3]]).map(|step| step * size);
        let is_aligned = steps.chain([array.address.addr()]).all(|bytes| bytes.is_multiple_of(Addresses::ALIGNMENT));
        is_aligned && array.strides[3] == 1 && Matrices::in_groups(array).is_some()
    };
    largest.all_queries.max(largest.all_keys) * q.shape[3] * size >= LEAST_BYTES
        && q.shape[0] * q.shape[1] * largest.all_queries.div_ceil(largest.queries) <= MOST_HEADS
        && (q.dtype != DType::BF16 || gpu.widens_bfloat16())
        && arrays.iter().all(suits)
}

/// The heads of an array that is contiguous, or that `works_in_place` has passed.
fn in_place(array: &Buffer) -> Matrices {
    if array.is_contiguous() {
        return contiguous(array);
    }
    Matrices::within(array).or_else(|| Matrices::in_groups(array)).expect("a GEMM can take each sample")
}

unsafe fn read<'g>(gpu: &'g Gpu, array: &Buffer, is_in_place: bool) -> Result<(Matrices, Option<Workspace<'g>>)> {
    // SAFETY: the caller promises the array.
    if is_in_place { Ok((in_place(array), None)) } else { unsafe { Matrices::of(gpu, array) } }
}

pub unsafe fn attention(gpu: &Gpu, spec: &AttentionSpec, inputs: Buffers, outputs: Buffers) -> Result<()> {
    let (statistics, dtype) = (outputs[1].address, outputs[0].dtype);
    let ([samples, heads, key_size], value_size) = ([0, 1, 3].map(|dim| inputs[0].shape[dim]), outputs[0].shape[3]);
    let largest = Block::largest(spec, &inputs[0], &inputs[1], inputs.optional(3), Tile::bytes_per_score(dtype));
    let is_in_place = works_in_place(gpu, &largest, &[&inputs[0], &inputs[1], &inputs[2], &outputs[0]]);
    // SAFETY: the caller promises the primitive's description, which the stand-ins keep. The tile has room for every block.
    unsafe {
        let [k, v] = [1, 2].map(|position| StandIn::of_input(gpu, &inputs[position], heads));
        let (k, v, result) = (k?, v?, StandIn::new(gpu, &outputs[0], heads, is_in_place)?);
        let [q, k, v] = [inputs[0], k.buffer(), v.buffer()].map(|array| read(gpu, &array, is_in_place));
        let [(q, _q_copy), (k, _k_copy), (v, _v_copy)] = [q?, k?, v?];
        let (y, tile) = (in_place(&result.buffer()), Tile::new(gpu, &largest, dtype)?);
        let gemms = |block: Block| {
            let [scores, weights] = tile.wide_and_rounded(&block);
            [block.dots(q, k, key_size, scores).scaled(spec.scale), block.sum_over_keys(weights, v, value_size, y)]
        };
        let mut addresses = Addresses::of(gpu, largest.all(if is_in_place { samples } else { 0 }).flat_map(gemms))?;
        for block in largest.all(samples) {
            let ([scores, weights], [before, after]) = (tile.wide_and_rounded(&block), gemms(block));
            let Teams { grid, threads } = Teams::for_rows(block.rows, block.keys, wide(dtype));
            addresses.run(gpu, before)?;
            launch!(gpu, WEIGHTS[c_type(dtype)], grid, [weights.address, statistics, scores.address, block, threads])?;
            addresses.run(gpu, after)?;
        }
        result.deliver(gpu)
    }
}

pub unsafe fn attention_backward(gpu: &Gpu, spec: &AttentionSpec, inputs: Buffers, outputs: Buffers) -> Result<()> {
    let (dy, q, dtype) = (inputs[0], inputs[1], inputs[0].dtype);
    let largest = Block::largest(spec, &q, &inputs[2], inputs.optional(4), 2 * Tile::bytes_per_score(dtype));
    let arrays = [&q, &inputs[2], &inputs[3], &dy, &outputs[0], &outputs[1], &outputs[2]];
    let is_in_place = works_in_place(gpu, &largest, &arrays);
    // SAFETY: the caller promises the primitive's description, which the stand-ins keep.
    unsafe {
        let [k, v] = [2, 3].map(|position| StandIn::of_input(gpu, &inputs[position], q.shape[1]));
        let [dq, dk, dv] = [0, 1, 2].map(|position| StandIn::new(gpu, &outputs[position], q.shape[1], is_in_place));
        let (k, v, gradients) = (k?, v?, [dq?, dk?, dv?]);
        let (given, wanted) = ([dy, q, k.buffer(), v.buffer()], gradients.each_ref().map(StandIn::buffer));
        backward(gpu, spec, largest, given, [inputs[5], inputs[6]], wanted, is_in_place)?;
        gradients.iter().try_for_each(|gradient| gradient.deliver(gpu))
    }
}

/// `given` are `dy`, `q`, `k` and `v`. They and the gradients have a head for each query head.
unsafe fn backward(
    gpu: &Gpu,
    spec: &AttentionSpec,
    largest: Block,
    given: [Buffer; 4],
    [y, statistics]: [Buffer; 2],
    gradients: [Buffer; 3],
    is_in_place: bool,
) -> Result<()> {
    let (samples, key_size, value_size, dtype) = (y.shape[0], given[1].shape[3], y.shape[3], y.dtype);
    // For each row's dot product of the two, the kernel takes them as they are.
    let [y_rows, dy_rows] =
        [y, given[0]].map(|own| [own.address.addr(), own.strides[0], own.strides[1], own.strides[2], own.strides[3]]);
    // Unless one block covers all of a head's keys and queries, `dk` and `dv` are sums from zero, in the wide type.
    let adds = largest.queries < largest.all_queries || (spec.causal && largest.all_queries < largest.all_keys);
    // SAFETY: the caller promises the arrays, and the tiles have room for every block.
    unsafe {
        let [dy, q, k, v] = given.map(|array| read(gpu, &array, is_in_place));
        let [(dy, _dy_copy), (q, _q_copy), (k, _k_copy), (v, _v_copy)] = [dy?, q?, k?, v?];
        let start_sum = |output: &Buffer| {
            if !(adds && dtype.is_half()) {
                return if adds { fill(gpu, 0.into(), output) } else { Ok(()) }.map(|()| (in_place(output), None));
            }
            let (room, dtype) = (gpu.workspace(4 * output.numel())?, DType::F32);
            let sum = Matrices { address: room.address(), dtype, ..contiguous(output) };
            gpu.zero(sum.address, 4 * output.numel()).map(|()| (sum, Some(room)))
        };
        let (dq, [(dk, dk_room), (dv, dv_room)]) =
            (in_place(&gradients[0]), [start_sum(&gradients[1])?, start_sum(&gradients[2])?]);
        let tiles = [Tile::new(gpu, &largest, dtype)?, Tile::new(gpu, &largest, dtype)?];
        let in_tiles = |block: &Block| tiles.each_ref().map(|tile| tile.wide_and_rounded(block));
        let gemms = |block: Block| {
            let [[scores, weights], [dweights, dscores]] = in_tiles(&block);
            [
                block.dots(q, k, key_size, scores).scaled(spec.scale),
                block.dots(dy, v, value_size, dweights),
                block.sum_over_keys(dscores, k, key_size, dq).scaled(spec.scale),
                block.sum_over_queries(dscores, q, key_size, dk).scaled(spec.scale).adding(adds),
                block.sum_over_queries(weights, dy, value_size, dv).adding(adds),
            ]
        };
        let mut addresses = Addresses::of(gpu, largest.all(if is_in_place { samples } else { 0 }).flat_map(gemms))?;
        for block in largest.all(samples) {
            let ([[scores, weights], [dweights, dscores]], gemms) = (in_tiles(&block), gemms(block));
            gemms[..2].iter().try_for_each(|&gemm| addresses.run(gpu, gemm))?;
            let Teams { grid, threads } = Teams::for_rows(block.rows, block.keys, wide(dtype));
            let arrays = [weights.address, dscores.address, scores.address, dweights.address, statistics.address];
            launch!(gpu, WEIGHTS_BACKWARD[c_type(dtype)], grid, [arrays, y_rows, dy_rows, value_size, block, threads])?;
            gemms[2..].iter().try_for_each(|&gemm| addresses.run(gpu, gemm))?;
        }
        for (room, output) in [dk_room, dv_room].iter().zip(&gradients[1..]) {
            let Some(room) = room else { continue };
            let strides = &Layout::contiguous(output.shape).strides;
            super::copy::copy(gpu, &Buffer { address: room.address(), dtype: DType::F32, strides, ..*output }, output)?;
        }
    }
    Ok(())
}
