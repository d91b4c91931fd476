//! Attention, one block of queries at a time: cuBLAS makes the GEMMs, and one kernel does all that lies between.
//!
//! A block has the scores of its queries for all the keys that they may see, within the limit on scratch memory, so
//! memory grows with the length, not with its square. `statistics` and a float mask have the wide type.
//!
//! The backward pass computes the weights again. A batch of GEMMs takes evenly spaced matrices, so shared heads are
//! repeated in a copy, and results that are not contiguous are made in one.

use crate::gemm::{Gemm, Matrices, copy};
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

    unsafe fn of_input(gpu: &'a Gpu, given: &Buffer<'a>, heads: usize, takes_strides: bool) -> Result<StandIn<'a>> {
        let stand_in = StandIn::new(gpu, given, heads, takes_strides)?;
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

pub unsafe fn attention(gpu: &Gpu, spec: &AttentionSpec, inputs: Buffers, outputs: Buffers) -> Result<()> {
    let heads = inputs[0].shape[1];
    // SAFETY: the caller promises the primitive's description, which the stand-ins keep.
    unsafe {
        let (k, v) =
            (StandIn::of_input(gpu, &inputs[1], heads, true)?, StandIn::of_input(gpu, &inputs[2], heads, true)?);
        let y = StandIn::new(gpu, &outputs[0], heads, false)?;
        let inputs = [Some(inputs[0]), Some(k.buffer()), Some(v.buffer()), inputs.optional(3).copied()];
        forward(gpu, spec, Buffers(&inputs), Buffers(&[y.buffer(), outputs[1]].map(Some)))?;
        y.deliver(gpu)
    }
}

pub unsafe fn attention_backward(gpu: &Gpu, spec: &AttentionSpec, inputs: Buffers, outputs: Buffers) -> Result<()> {
    let heads = inputs[0].shape[1];
    // SAFETY: the caller promises the primitive's description, which the stand-ins keep.
    unsafe {
        let read = |position: usize, takes_strides| StandIn::of_input(gpu, &inputs[position], heads, takes_strides);
        let (k, v, y) = (read(2, true)?, read(3, true)?, read(5, false)?);
        let write = |position: usize| StandIn::new(gpu, &outputs[position], heads, false);
        let gradients = [write(0)?, write(1)?, write(2)?];
        let mut seen = [inputs[0], inputs[1], k.buffer(), v.buffer(), inputs[0], y.buffer(), inputs[6]].map(Some);
        seen[4] = inputs.optional(4).copied();
        backward(gpu, spec, Buffers(&seen), Buffers(&gradients.each_ref().map(|gradient| Some(gradient.buffer()))))?;
        gradients.iter().try_for_each(|gradient| gradient.deliver(gpu))
    }
}

unsafe fn forward(gpu: &Gpu, spec: &AttentionSpec, inputs: Buffers, outputs: Buffers) -> Result<()> {
    let (y, statistics, dtype) = (&outputs[0], outputs[1].address, outputs[0].dtype);
    let (key_size, value_size) = (inputs[0].shape[3], y.shape[3]);
    let largest = Block::largest(spec, &inputs[0], &inputs[1], inputs.optional(3), Tile::bytes_per_score(dtype));
    // SAFETY: the caller promises the primitive's description, and the tile has room for every block.
    unsafe {
        let read = |position: usize| Matrices::of(gpu, &inputs[position]);
        let [(q, _q_copy), (k, _k_copy), (v, _v_copy)] = [read(0)?, read(1)?, read(2)?];
        let tile = Tile::new(gpu, &largest, dtype)?;
        for block in largest.all(y.shape[0]) {
            let [scores, weights] = tile.wide_and_rounded(&block);
            let Teams { grid, threads } = Teams::for_rows(block.rows, block.keys, wide(dtype));
            block.dots(q, k, key_size, scores).scaled(spec.scale).run(gpu)?;
            launch!(gpu, WEIGHTS[c_type(dtype)], grid, [weights.address, statistics, scores.address, block, threads])?;
            block.sum_over_keys(weights, v, value_size, contiguous(y)).run(gpu)?;
        }
    }
    Ok(())
}

unsafe fn backward(gpu: &Gpu, spec: &AttentionSpec, inputs: Buffers, outputs: Buffers) -> Result<()> {
    let (dq, saved, dtype) = (&outputs[0], [inputs[6].address, inputs[5].address], outputs[0].dtype);
    let (key_size, value_size) = (dq.shape[3], outputs[2].shape[3]);
    let largest = Block::largest(spec, &inputs[1], &inputs[2], inputs.optional(4), 2 * Tile::bytes_per_score(dtype));
    // Unless one block covers all of a head's keys and queries, `dk` and `dv` are sums from zero, in the wide type.
    let adds = largest.queries < largest.all_queries || (spec.causal && largest.all_queries < largest.all_keys);
    // SAFETY: the caller promises the primitive's description, and the tiles have room for every block.
    unsafe {
        let read = |position: usize| Matrices::of(gpu, &inputs[position]);
        let [(dy, _dy_copy), (q, _q_copy), (k, _k_copy), (v, _v_copy)] = [read(0)?, read(1)?, read(2)?, read(3)?];
        let start_sum = |output: &Buffer| {
            let bytes = if adds { output.numel() * wide(dtype).size() } else { 0 };
            let room = (adds && dtype.is_half()).then(|| gpu.workspace(bytes)).transpose()?;
            let (address, dtype) = room.as_ref().map_or((output.address, dtype), |room| (room.address(), wide(dtype)));
            gpu.zero(address, bytes).map(|()| (Matrices { address, dtype, ..contiguous(output) }, room))
        };
        let [(dk, _dk_room), (dv, _dv_room)] = [start_sum(&outputs[1])?, start_sum(&outputs[2])?];
        let tiles = [Tile::new(gpu, &largest, dtype)?, Tile::new(gpu, &largest, dtype)?];
        for block in largest.all(dq.shape[0]) {
            let [[scores, weights], [dweights, dscores]] = tiles.each_ref().map(|tile| tile.wide_and_rounded(&block));
            block.dots(q, k, key_size, scores).scaled(spec.scale).run(gpu)?;
            block.dots(dy, v, value_size, dweights).run(gpu)?;
            let Teams { grid, threads } = Teams::for_rows(block.rows, block.keys, wide(dtype));
            let arrays = [weights, dscores, scores, dweights].map(|tile| tile.address);
            let (dy_start, dy_layout) = (block.own_queries(dy).address, [dy.batch, dy.row, dy.column, value_size]);
            launch!(gpu, WEIGHTS_BACKWARD[c_type(dtype)], grid, [arrays, saved, dy_start, dy_layout, block, threads])?;
            block.sum_over_keys(dscores, k, key_size, contiguous(dq)).scaled(spec.scale).run(gpu)?;
            block.sum_over_queries(dscores, q, key_size, dk).scaled(spec.scale).adding(adds).run(gpu)?;
            block.sum_over_queries(weights, dy, value_size, dv).adding(adds).run(gpu)?;
        }
        for (sum, output) in [(dk, &outputs[1]), (dv, &outputs[2])].into_iter().filter(|(sum, _)| sum.dtype != dtype) {
            copy(gpu, &Buffer { address: sum.address, dtype: sum.dtype, ..*output }, output.address, dtype)?;
        }
    }
    Ok(())
}
