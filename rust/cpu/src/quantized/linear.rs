//! A linear layer on a quantised matrix, which is read where it lies.
//!
//! With few rows, the memory sets the speed, and a tile takes panels that lie far apart: see `read_ahead`. With many,
//! a chunk of rows stays in the second-level cache while the panels pass by.

use super::blocks::{Block, Summation, round_rows};
use super::dot::{Dot, STRIP, at_dot_level};
use super::matrix::{LINE, Matrix};
use super::schedule::Schedule;
use super::tile::{Panel, Strip, TALL, spread_nibbles};
use crate::gemm::prefetch;
use crate::memory::Workspace;
use crate::packed::{Epilogue, Output};
use crate::read_ahead::{SLABS, note_weights};
use crate::threads::{Shared, num_threads, parallel_tasks, share};
use rushlight_base::primitive::{GROUP, PANEL};
use rushlight_base::{Buffer, Buffers, Result};
use std::mem::MaybeUninit;
use std::ops::Range;

/// The most panels in a tile.
const PANELS: usize = STRIP / PANEL;
/// Up to this many rows, the weight is streamed.
const FEW_ROWS: usize = 8;
/// The blocks of few rows that fit on the stack.
const FEW_BLOCKS: usize = 256;
/// The bytes of a streamed weight that are worth a thread.
const STREAM_GRAIN: usize = 32 << 10;

/// Runs `Primitive::QuantizedLinear`, and then the epilogue.
///
/// # Safety
/// The buffers are as that primitive describes them, and the residual as [`Epilogue`] does.
pub unsafe fn linear(inputs: Buffers<'_>, y: &Buffer<'_>, epilogue: &Epilogue<'_>) -> Result<()> {
    // SAFETY: the caller's promise.
    at_dot_level!(D => unsafe { linear_with::<D>(inputs, y, epilogue) })
}

pub(super) unsafe fn linear_with<D: Dot>(inputs: Buffers<'_>, y: &Buffer<'_>, epilogue: &Epilogue<'_>) -> Result<()> {
    let (x, weight) = (&inputs[0], Matrix::of(inputs, 1));
    let layer = Layer { x, weight, bias: inputs.optional(4), output: Output::new(y, weight.outputs, epilogue) };
    // SAFETY: the caller's promise.
    unsafe { if x.shape[0] <= FEW_ROWS { layer.stream::<D>() } else { layer.by_chunks::<D>() } }
}

/// The first row and the height of each tile.
fn tiles(rows: usize, is_streamed: bool) -> impl Iterator<Item = (usize, usize)> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let height = match rows - next {
            0 => return None,
            TALL.. if !is_streamed => TALL,
            left => 1 << left.min(4).ilog2(),
        };
        next += height;
        Some((next - height, height))
    })
}

/// Entry `index` of an order of all panels that takes one from each slab in turn.
fn across_slabs(panels: usize, index: usize) -> usize {
    let (each, start) = (panels / SLABS, |slab: usize| slab * panels / SLABS);
    let Some(extra) = index.checked_sub(each * SLABS) else { return start(index % SLABS) + index / SLABS };
    // The slab in which the remainders have added up to one more panel ends with that panel.
    start(((extra + 1) * SLABS).div_ceil(panels % SLABS)) - 1
}

struct Layer<'a> {
    x: &'a Buffer<'a>,
    weight: Matrix,
    bias: Option<&'a Buffer<'a>>,
    output: Output,
}

impl Layer<'_> {
    unsafe fn stream<D: Dot>(&self) -> Result<()> {
        #[repr(align(64))]
        struct Stage([f32; FEW_ROWS * STRIP]);

        let (rows, panels) = (0..self.x.shape[0], self.weight.outputs.div_ceil(PANEL));
        let (count, bytes) = (rows.len() * self.weight.blocks, panels * self.weight.panel_bytes());
        note_weights(self.weight.values(0), bytes);
        let mut few = MaybeUninit::<[Block; FEW_BLOCKS]>::uninit();
        let many = (count > FEW_BLOCKS).then(|| Workspace::new(count)).transpose()?;
        let blocks = Shared(many.as_ref().map_or(few.as_mut_ptr().cast(), Workspace::ptr));
        // SAFETY: there is room for the blocks.
        unsafe { self.prepare::<D>(&rows, true, blocks.0) };
        let workers = num_threads().min(bytes * rows.len() / STREAM_GRAIN).max(1);
        let tasks = panels.div_ceil(PANELS).next_multiple_of(workers).min(panels);
        parallel_tasks(workers, tasks, &|_, task| {
            let (own, mut stage) = (share(panels, tasks, task), MaybeUninit::<Stage>::uninit());
            let chosen = own.map(|index| across_slabs(panels, index));
            // SAFETY: the blocks are ready, and the stage holds a strip of few rows.
            unsafe { self.multiply::<D>(&rows, blocks.at(0), chosen, None, (&raw mut (*stage.as_mut_ptr()).0).cast()) }
        });
        Ok(())
    }

    unsafe fn by_chunks<D: Dot>(&self) -> Result<()> {
        let Layer { x, weight, .. } = self;
        let (row_bytes, width) = (weight.blocks * size_of::<Block>(), D::WIDTH * D::LANES);
        let schedule = Schedule::new(x.shape[0], row_bytes, weight.outputs * weight.blocks * GROUP, 2);
        let stage_bytes = schedule.chunk_rows() * width * size_of::<f32>();
        let spread_bytes = if weight.bits == 4 { 2 * weight.panel_bytes() * width / PANEL } else { 0 };
        let bytes = stage_bytes + spread_bytes + schedule.chunk_rows() * row_bytes;
        schedule.run([1, weight.outputs.div_ceil(width)], bytes, &|memory, is_prepared, _, rows, strips| {
            // SAFETY: the memory is this worker's, and has room for all parts. The buffers are the caller's promise.
            unsafe {
                let (spread, blocks) = (memory.add(stage_bytes), memory.add(stage_bytes + spread_bytes).cast());
                if !is_prepared {
                    self.prepare::<D>(&rows, false, blocks);
                }
                for column in strips.map(|strip| strip * width) {
                    let panels = column / PANEL..weight.outputs.min(column + width).div_ceil(PANEL);
                    self.multiply::<D>(&rows, blocks, panels, Some(spread), memory.cast());
                }
            }
        })
    }

    unsafe fn prepare<D: Dot>(&self, rows: &Range<usize>, is_streamed: bool, blocks: *mut Block) {
        let (length, is_wide) = (self.x.shape[1], self.weight.bits == 8);
        let offset = if is_wide { 128 - D::BIAS as u32 } else { 8 };
        let summation = Summation { offset, halves: D::HALVES, twice: D::HALVES && is_wide };
        for (first, height) in tiles(rows.len(), is_streamed) {
            // SAFETY: the rows lie in the input, and the caller has room for their blocks.
            unsafe {
                let source = self.x.address.add((rows.start + first) * length * self.x.dtype.size());
                round_rows(source, self.x.dtype, [height, length], summation, blocks.add(first * self.weight.blocks));
            }
        }
    }

    /// Computes the outputs of the `chosen` panels, of which there are from 1 to `PANELS`. Unless the weight is
    /// streamed, they are neighbours that fill one row of registers at most, and there is room to `spread` them.
    unsafe fn multiply<D: Dot>(
        &self,
        rows: &Range<usize>,
        blocks: *const Block,
        chosen: impl ExactSizeIterator<Item = usize>,
        spread: Option<*mut u8>,
        stage: *mut f32,
    ) {
        static ZEROS: [f32; PANEL] = [0.0; PANEL];
        let (weight, count, mut padded) = (&self.weight, chosen.len(), [ZEROS; 2]);
        let padded = padded.as_mut_ptr().cast::<f32>();
        let mut columns = [0; PANELS];
        for (index, panel) in chosen.enumerate() {
            // Spare registers repeat the last panel, and their results are dropped.
            columns[index..].fill(panel * PANEL);
        }
        let width = |column: usize| PANEL.min(weight.outputs - column);
        // SAFETY: the columns lie in the weight and the result, and the caller promises the blocks and the stage.
        unsafe {
            let panels = columns.map(|column| {
                let bias = self.bias.map_or(ZEROS.as_ptr(), |bias| bias.ptr::<f32>().add(column));
                let mut vectors = [weight.scales.add(column), bias];
                if width(column) < PANEL {
                    for (vector, copy) in vectors.iter_mut().zip([padded, padded.add(PANEL)]) {
                        vector.copy_to_nonoverlapping(copy, width(column));
                        *vector = copy;
                    }
                }
                let [scales, bias] = vectors;
                Panel { values: weight.values(column), multipliers: weight.multipliers(column).0, scales, bias }
            });
            let (abreast, output) = (D::WIDTH * D::LANES / PANEL, self.output.from(rows.start, 0));
            let strip = Strip {
                panels: &panels[..count.next_multiple_of(abreast)],
                multiplier_pitch: weight.multipliers(0).1,
                blocks: weight.blocks,
                stage_pitch: rows.len() * abreast * PANEL,
            };
            // The tall tiles share the requests for the next strip, of which each makes two in a block for each panel.
            let stride = (weight.bits * LINE).div_ceil(2 * (rows.len() / TALL).max(1)).min(LINE);
            let (mut wanted, mut tall) = (weight.values(columns[0] + abreast * PANEL), panels);
            if let Some(spread) = spread.filter(|_| weight.bits == 4) {
                for (index, panel) in tall[..abreast].iter_mut().enumerate() {
                    let (bytes, copy) = (weight.panel_bytes(), spread.add(2 * index * weight.panel_bytes()));
                    D::enter(
                        #[inline(always)]
                        || spread_nibbles::<D>(panel.values, bytes, copy),
                    );
                    panel.values = copy;
                }
            }
            for (first, height) in tiles(rows.len(), spread.is_none()) {
                for (panel, &column) in panels.iter().zip(&columns[..count]) {
                    prefetch(panel.scales);
                    for Output { start, residual, .. } in (first..first + height).map(|row| output.from(row, column)) {
                        prefetch(start);
                        residual.inspect(|&residual| prefetch(residual));
                    }
                }
                let (blocks, totals) = (blocks.add(first * weight.blocks), stage.add(first * abreast * PANEL));
                macro_rules! run {
                    ($tile:expr) => {
                        D::enter(
                            #[inline(always)]
                            || $tile,
                        )
                    };
                }
                match (height, weight.bits) {
                    (1, 8) => run!(strip.short_tile::<D, 1, 8>(blocks, totals)),
                    (1, _) => run!(strip.short_tile::<D, 1, 4>(blocks, totals)),
                    (2, 8) => run!(strip.short_tile::<D, 2, 8>(blocks, totals)),
                    (2, _) => run!(strip.short_tile::<D, 2, 4>(blocks, totals)),
                    (4, 8) => run!(strip.short_tile::<D, 4, 8>(blocks, totals)),
                    (4, _) => run!(strip.short_tile::<D, 4, 4>(blocks, totals)),
                    (_, 8) => wanted = run!(strip.tall_tile::<D, 8>(&tall, (wanted, stride), blocks, totals)),
                    _ => wanted = run!(strip.tall_tile::<D, 4>(&tall, (wanted, stride), blocks, totals)),
                }
            }
            if spread.is_some() {
                let size = [rows.len(), (count * PANEL).min(weight.outputs - columns[0])];
                return output.from(0, columns[0]).finish(stage, abreast * PANEL, size);
            }
            for (index, &column) in columns[..count].iter().enumerate() {
                let totals = stage.add(index / abreast * strip.stage_pitch + index % abreast * PANEL);
                output.from(0, column).finish(totals, abreast * PANEL, [rows.len(), width(column)]);
            }
        }
    }
}
