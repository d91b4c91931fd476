//! Convolution with pixels in the lanes, which keeps vectors full however few the channels are.
//!
//! A block of the input is copied once for each tap along the width, in rows as long as the output's. Every tap is then
//! a contiguous run of that copy, and the weights are used where they lie, unless they must be widened.

use super::geometry::{Block, Grid, Pass, Strips};
use super::parts::WeightParts;
use super::{Operands, Widened};
use crate::gemm::{Dots, Matrix, Panel, Rows, Step, Steps, TASK_COST, Tiles};
use crate::memory::Workspace;
use crate::number::inlined;
use crate::simd::{MAX_LANES, Real, Stored, Vector, with_simd};
use crate::threads::{parallel_with, share};
use rushlight_base::Result;

/// The most bytes that a block's copy should take: a part of the L2 cache.
const COPY_BYTES: usize = 160 << 10;

pub(super) struct Planar<'a, T: Stored> {
    pass: &'a Pass,
    tiles: Tiles<T::Wide>,
    grid: Grid,
    depths: Strips,
    rows: Strips,
    /// The size of the copy for one channel, depth and tap along the width.
    sheet: usize,
    /// The size of the copy for one channel.
    channel: usize,
}

/// Fills one vector of a channel's copy.
#[derive(Clone, Copy)]
struct Move {
    source: isize,
    target: usize,
    /// The elements to read: of the lanes, or at stride 2 of twice as many inputs.
    bits: u32,
}

/// A worker's copy of a block, and the moves that make it.
struct Stage<T: Copy> {
    copy: Workspace<T>,
    moves: Workspace<Move>,
    block: Option<(usize, Block)>,
}

impl<'a, T: Stored> Planar<'a, T> {
    pub fn new(pass: &'a Pass) -> Self {
        let [depth, row, column] = &pass.axes;
        let copies = depth.taps.len() * row.stride.min(row.taps.len()) * column.taps.len();
        let grid = Grid::new(pass, (COPY_BYTES / size_of::<T::Wide>() / (pass.inputs * copies)).clamp(128, 640));
        let (tiles, depths, rows) = (Tiles::current(), Strips::new(depth, 1), Strips::new(row, grid.rows));
        let sheet = tiles.padded(rows.len() * grid.columns);
        // An odd number of cache lines spreads the channels over the cache's sets.
        let channel = ((column.taps.len() * depths.len() * sheet).div_ceil(16) | 1) * 16;
        Planar { pass, tiles, grid, depths, rows, sheet, channel }
    }

    fn move_count(&self) -> usize {
        self.pass.axes[2].taps.len() * self.depths.len() * self.rows.len() * self.tiles.vectors(self.grid.columns)
    }

    fn copy_cost(&self) -> usize {
        self.pass.inputs * self.move_count() * [4, 7, 2 * self.tiles.lanes][self.pass.axes[2].stride.min(3) - 1]
    }

    /// Whether a block's outputs are not consecutive in the target.
    fn scatters(&self) -> bool {
        let [_, row, column] = &self.pass.axes;
        column.step > 1 || (self.grid.rows > 1 && (row.step > 1 || column.outputs != column.extent))
    }

    fn block_cost(&self) -> usize {
        let (pass, vectors) = (self.pass, self.tiles.vectors(self.grid.pixels()));
        let products = pass.outputs.max(2) * pass.inputs * pass.tap_count() * vectors;
        // Weights that do not stay in cache are fetched again for each panel of pixels.
        let penalty = if pass.group_weights() * size_of::<T::Wide>() > 1 << 18 { products / 4 } else { products / 16 };
        products + penalty + self.copy_cost() + if self.scatters() { 2 * pass.outputs * self.grid.pixels() } else { 0 }
    }

    /// For one group, in the time of a vector multiply-add.
    pub fn cost(&self) -> usize {
        self.pass.images * self.grid.count() * self.block_cost()
    }

    pub fn weight_grad_cost(&self) -> usize {
        let dot = self.tiles.vectors(self.grid.pixels()) * 5 / 4 + 7;
        let block = self.pass.outputs * self.pass.inputs * self.pass.tap_count() * dot + self.copy_cost();
        self.pass.images * self.grid.count() * block
    }

    /// Each tap of each input channel: its offset among an output's weights, and in the copy.
    fn steps(&self) -> Vec<Step> {
        let taps = self.pass.taps(|dim, tap| match dim {
            0 => self.depths.places[tap] * self.sheet,
            1 => self.rows.places[tap] * self.grid.columns,
            _ => tap * self.depths.len() * self.sheet,
        });
        let (_, input_stride) = self.pass.weight_strides();
        let mut steps = Vec::with_capacity(self.pass.inputs * taps.len());
        for input in 0..self.pass.inputs {
            steps.extend(taps.iter().map(|&(a, b)| Step { a: input * input_stride + a, b: input * self.channel + b }));
        }
        steps
    }

    fn stage(&self) -> Result<Stage<T::Wide>> {
        let copy = Workspace::new(self.pass.inputs * self.channel + MAX_LANES)?;
        Ok(Stage { copy, moves: Workspace::new(self.move_count())?, block: None })
    }

    /// The moves rise through the copy, so each overwrites what the one before spilled past its row.
    fn plan(&self, block: &Block, moves: &mut [Move]) {
        let ([depth, row, column], lanes) = (&self.pass.axes, self.tiles.lanes);
        let [z, y, x] = block.origin;
        let (mut moves, mut sheet) = (moves.iter_mut(), 0);
        for tap in &column.taps {
            let reach = column.reach(tap.shift);
            for &depth_shift in &self.depths.shifts {
                for (slot, &row_shift) in self.rows.shifts.iter().enumerate() {
                    let line = depth.input(z, depth_shift).zip(row.input(y, row_shift));
                    for (left, entry) in (0..self.grid.columns).step_by(lanes).zip(&mut moves) {
                        let [low, high] = [reach.start, reach.end].map(|end| end.saturating_sub(x + left).min(lanes));
                        *entry = Move { source: 0, target: sheet + slot * self.grid.columns + left, bits: 0 };
                        if let Some((z, y)) = line.filter(|_| low < high) {
                            let first = (z * row.inputs + y) * column.inputs + (x + left) * column.stride;
                            let (low, high) = if column.stride == 2 { (2 * low, 2 * high - 1) } else { (low, high) };
                            (entry.source, entry.bits) = (first as isize + tap.shift, (1 << high) - (1 << low));
                        }
                    }
                }
                sheet += self.sheet;
            }
        }
    }

    /// Copies block number `index` of the channels at `source`.
    ///
    /// # Safety
    /// `source` has the planes of one group.
    unsafe fn fill(&self, stage: &mut Stage<T::Wide>, index: usize, source: *const T) -> Block {
        let block = match stage.block {
            Some((planned, block)) if planned == index => block,
            _ => {
                let block = self.grid.block(index);
                self.plan(&block, &mut stage.moves);
                stage.block = Some((index, block));
                block
            }
        };
        let (channels, plane, stride) = (self.pass.inputs, self.pass.source_plane(), self.pass.axes[2].stride);
        let (moves, copy, channel_size) = (&stage.moves[..], stage.copy.ptr(), self.channel);
        with_simd!(S => for channel in 0..channels {
            // SAFETY: the moves read inside a plane, and write at most a vector past a channel's copy.
            unsafe {
                let (from, to) = (source.add(channel * plane), copy.add(channel * channel_size));
                apply::<<T::Wide as Real>::Vec<S>, T>(moves, stride, from, plane, to)
            }
        });
        block
    }

    /// # Safety
    /// The operands are those of the pass.
    pub unsafe fn run(&self, operands: &Operands<T>) -> Result<()> {
        let (pass, steps, scatters) = (self.pass, self.steps(), self.scatters());
        let (plane, pitch, per_block) = (pass.target_plane(), self.grid.pixels(), pass.images * pass.groups);
        let collects = scatters || T::IS_NARROW;
        // SAFETY: the caller's promise.
        let (weights, bias) = unsafe {
            (Widened::new(operands.weight, pass.groups * pass.group_weights())?, Widened::bias(pass, operands)?)
        };
        let make = || Ok((self.stage()?, Workspace::<T::Wide>::new(if collects { pass.outputs * pitch } else { 0 })?));
        parallel_with(self.grid.count() * per_block, TASK_COST / self.block_cost(), &make, &|(stage, results), item| {
            let (image, group) = (item % per_block / pass.groups, item % pass.groups);
            // SAFETY: each item writes its own block of its own planes, and the steps stay within the copy.
            unsafe {
                let block = self.fill(stage, item / per_block, operands.source.at(pass.source_offset(image, group)));
                let target = operands.target.at(pass.target_offset(image, group));
                let first = target.add(block.place(pass, 0, 0));
                let (c, c_stride) = if collects { (results.ptr(), pitch) } else { (first.cast(), plane) };
                let width = self.tiles.panel_width(block.pixels());
                for left in (0..block.pixels()).step_by(width) {
                    self.tiles.run(Panel {
                        rows: pass.outputs,
                        columns: width.min(block.pixels() - left),
                        steps: Steps::At(&steps),
                        a: weights.start.at(group * pass.group_weights()),
                        a_rows: Rows::Every(pass.weight_strides().0),
                        b: stage.copy.ptr().add(left),
                        addend: bias.as_ref().map(|bias| bias.row(group * pass.outputs).transposed()),
                        c: c.add(left),
                        c_stride,
                    });
                }
                if scatters {
                    scatter(pass, &block, results, pitch, target);
                } else if collects {
                    Matrix::by_rows(c, pitch).copy_to(pass.outputs, block.pixels(), first, plane);
                }
            }
        })
    }

    /// # Safety
    /// The operands are those of the pass, whose target holds the output's gradient. It writes the weights.
    pub unsafe fn weight_grad(&self, operands: &Operands<T>) -> Result<()> {
        let (pass, items) = (self.pass, self.grid.count() * self.pass.images);
        let offsets: Vec<usize> = self.steps().iter().map(|step| step.b).collect();
        let cost = self.weight_grad_cost();
        let parts =
            WeightParts::new(pass, operands.weight, items.min(32usize.div_ceil(pass.groups)).min(cost / TASK_COST))?;
        let grain = TASK_COST * parts.count / cost;
        let pitch = if T::IS_NARROW { self.tiles.padded(self.grid.pixels()) } else { 0 };
        let make = || Ok((self.stage()?, Workspace::<T::Wide>::new(pass.outputs * pitch)?));
        parallel_with(parts.count * pass.groups, grain, &make, &|(stage, gradients), task| {
            let (part, group) = (task / pass.groups, task % pass.groups);
            let c = parts.part(part).wrapping_add(group * pass.group_weights());
            // SAFETY: each task writes its own group of its own part, and the offsets stay within the copy.
            unsafe {
                c.write_bytes(0, pass.group_weights());
                for item in share(items, parts.count, part) {
                    let image = item % pass.images;
                    let block =
                        self.fill(stage, item / pass.images, operands.source.at(pass.source_offset(image, group)));
                    let start = operands.target.at(pass.target_offset(image, group) + block.place(pass, 0, 0));
                    let dy = Matrix::by_rows(start, pass.target_plane());
                    let a = dy.as_wide().unwrap_or_else(|| {
                        dy.pack(pass.outputs, block.pixels(), gradients.ptr(), pitch);
                        Matrix::by_rows(gradients.ptr(), pitch)
                    });
                    let dots = Dots {
                        rows: pass.outputs,
                        columns: offsets.len(),
                        length: block.pixels(),
                        a: a.start,
                        a_stride: a.row,
                        b: stage.copy.ptr(),
                        b_rows: Rows::At(&offsets),
                        c,
                        c_stride: offsets.len(),
                    };
                    dots.run();
                }
            }
        })?;
        // SAFETY: every part has been written.
        unsafe { parts.add_up() };
        Ok(())
    }
}

#[inline(always)]
unsafe fn apply<V: Vector, T: Stored<Wide = V::Elem>>(
    moves: &[Move],
    stride: usize,
    plane: *const T,
    len: usize,
    copy: *mut V::Elem,
) {
    // SAFETY: the caller promises a plane of `len` that has the elements that the bits name, and room for whole vectors.
    unsafe {
        let load = inlined!(|at: isize, bits: u32| {
            let (source, mask) = (plane.wrapping_offset(at), V::mask_from_bits(bits));
            if !T::IS_NARROW {
                return V::load_masked(source.cast(), mask);
            }
            // 16-bit floats have no masks, so a vector that overhangs the plane is put together from its elements.
            let (mut lanes, mut whole) = ([T::default(); MAX_LANES], source);
            if at < 0 || at as usize + V::LANES > len {
                for lane in (0..V::LANES).filter(|lane| (bits >> lane) & 1 != 0) {
                    lanes[lane] = *source.wrapping_add(lane);
                }
                whole = lanes.as_ptr();
            }
            V::select(mask, T::load(whole), V::zero())
        });
        match stride {
            1 => {
                for entry in moves {
                    load(entry.source, entry.bits).store(copy.add(entry.target));
                }
            }
            2 => {
                for entry in moves {
                    let high = load(entry.source + V::LANES as isize, entry.bits >> V::LANES);
                    load(entry.source, entry.bits).deinterleave(high).0.store(copy.add(entry.target));
                }
            }
            _ => {
                for entry in moves {
                    V::zero().store(copy.add(entry.target));
                    for lane in entry.bits.trailing_zeros() as usize..(u32::BITS - entry.bits.leading_zeros()) as usize
                    {
                        *copy.add(entry.target + lane) =
                            (*plane.offset(entry.source + (lane * stride) as isize)).to_wide();
                    }
                }
            }
        }
    }
}

/// Stores a block's results, which are `pitch` apart for each channel, at their places in the planes at `target`.
unsafe fn scatter<T: Stored>(pass: &Pass, block: &Block, results: &[T::Wide], pitch: usize, target: *mut T) {
    let ([_, row, column], first) = (&pass.axes, block.place(pass, 0, 0));
    for (channel, results) in results.chunks(pitch).enumerate() {
        let mut line = target.wrapping_add(channel * pass.target_plane() + first);
        for values in results.chunks(block.columns).take(block.rows) {
            for (index, &value) in values.iter().enumerate() {
                // SAFETY: the caller promises the planes, in which every output has a place.
                unsafe { *line.add(index * column.step) = T::from_wide(value) };
            }
            line = line.wrapping_add(row.step * column.extent);
        }
    }
}
