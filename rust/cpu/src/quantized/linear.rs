//! A linear layer on a quantised matrix, which is read where it lies.
//!
//! A tile is a few rows of the input by a strip of outputs. It sums each block in integers, and adds that, times the
//! block's two scales, to a total in float32. A tall tile has no registers left for the totals, and keeps them in the
//! first-level cache.

use super::blocks::{Block, Summation, round_rows};
use super::dot::{Dot, MAX_WIDTH, STRIP, at_dot_level};
use super::matrix::{LINE, Matrix};
use super::prefetch;
use super::schedule::Schedule;
use crate::packed::{Epilogue, Output};
use rushlight_base::primitive::{GROUP, PANEL};
use rushlight_base::{Buffer, Buffers, Result};
use std::ops::Range;

/// How far a tile that is alone on its strip asks for weights before it reads them.
const AHEAD: usize = 2048;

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
    let (row_bytes, width) = (weight.blocks * size_of::<Block>(), D::WIDTH * D::LANES);
    let schedule = Schedule::new(x.shape[0], row_bytes, weight.outputs * weight.blocks * GROUP, 2);
    let stage_bytes = schedule.chunk_rows() * width * size_of::<f32>();
    let bytes = stage_bytes + schedule.chunk_rows() * row_bytes;
    schedule.run([1, weight.outputs.div_ceil(width)], bytes, &|memory, is_prepared, _, rows, strips| {
        // SAFETY: the memory is this worker's, and has room for both parts. The buffers are the caller's promise.
        unsafe {
            let blocks = memory.add(stage_bytes).cast();
            if !is_prepared {
                layer.prepare::<D>(&rows, blocks);
            }
            strips.for_each(|strip| layer.multiply::<D>(&rows, blocks, strip * width, memory.cast()));
        }
    })
}

/// The first row and the height of each tile.
fn tiles(rows: usize) -> impl Iterator<Item = (usize, usize)> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let height = match rows - next {
            0 => return None,
            1 => 1,
            2 | 3 => 2,
            4 | 5 | 8 => 4,
            _ => 6,
        };
        next += height;
        Some((next - height, height))
    })
}

struct Layer<'a> {
    x: &'a Buffer<'a>,
    weight: Matrix,
    bias: Option<&'a Buffer<'a>>,
    output: Output,
}

/// What a tile needs of the weight.
struct Strip {
    /// For each vector of a tile's row.
    values: [*const u8; MAX_WIDTH],
    multipliers: [*const i8; MAX_WIDTH],
    multiplier_pitch: usize,
    blocks: usize,
    scales: *const f32,
    bias: *const f32,
    /// Where a tall tile asks for the next strip, and how far it moves on with each request.
    wanted: (*const u8, usize),
}

impl Layer<'_> {
    unsafe fn prepare<D: Dot>(&self, rows: &Range<usize>, blocks: *mut Block) {
        let (length, is_wide) = (self.x.shape[1], self.weight.bits == 8);
        let offset = if is_wide { 128 - D::BIAS as u32 } else { 8 };
        let summation = Summation { offset, halves: D::HALVES, twice: D::HALVES && is_wide };
        for (first, height) in tiles(rows.len()) {
            // SAFETY: the rows lie in the input, and the caller has room for their blocks.
            unsafe {
                let source = self.x.address.add((rows.start + first) * length * self.x.dtype.size());
                round_rows(source, self.x.dtype, [height, length], summation, blocks.add(first * self.weight.blocks));
            }
        }
    }

    /// Computes the strip of outputs that starts at `column`.
    unsafe fn multiply<D: Dot>(&self, rows: &Range<usize>, blocks: *const Block, column: usize, stage: *mut f32) {
        static ZEROS: [f32; STRIP] = [0.0; STRIP];
        let (weight, width) = (&self.weight, D::WIDTH * D::LANES);
        let columns = width.min(weight.outputs - column);
        // Vectors past the last panel repeat its last one, and their results are dropped.
        let last = weight.outputs.next_multiple_of(PANEL) - D::LANES;
        let outputs: [usize; MAX_WIDTH] = std::array::from_fn(|vector| last.min(column + vector * D::LANES));
        let mut strip = Strip {
            values: outputs.map(|output| weight.values(output)),
            multipliers: outputs.map(|output| weight.multipliers(output).0),
            multiplier_pitch: weight.multipliers(0).1,
            blocks: weight.blocks,
            scales: weight.scales.wrapping_add(column),
            bias: self.bias.map_or(ZEROS.as_ptr(), |bias| bias.ptr::<f32>().wrapping_add(column)),
            wanted: (weight.values(column + width), 0),
        };
        // The tiles share the requests for the next strip, of which each makes two in a block for each panel.
        strip.wanted.1 = (weight.bits * LINE).div_ceil(2 * rows.len().div_ceil(6)).min(LINE);
        let mut padded;
        // SAFETY: the columns lie in the weight and the result, and the caller promises the blocks and the stage.
        unsafe {
            if columns < width {
                padded = [ZEROS; 2];
                strip.scales.copy_to_nonoverlapping(padded[0].as_mut_ptr(), columns);
                strip.bias.copy_to_nonoverlapping(padded[1].as_mut_ptr(), columns);
                (strip.scales, strip.bias) = (padded[0].as_ptr(), padded[1].as_ptr());
            }
            let output = self.output.from(rows.start, column);
            for (first, height) in tiles(rows.len()) {
                for row in first..first + height {
                    let Output { start, residual, .. } = output.from(row, 0);
                    for offset in (0..width * output.dtype.size()).step_by(LINE) {
                        prefetch(start.wrapping_add(offset));
                        residual.inspect(|residual| prefetch(residual.wrapping_add(offset)));
                    }
                }
                let (blocks, totals) = (blocks.add(first * weight.blocks), stage.add(first * width));
                macro_rules! choose {
                    ($($height:literal $bits:literal),*) => {
                        match (height, weight.bits) {
                            $(($height, $bits) => {
                                D::enter(#[inline(always)] || tile::<D, $height, $bits>(&strip, blocks, totals))
                            })*
                            _ => unreachable!("no tile has {height} rows of {} bits", weight.bits),
                        }
                    };
                }
                choose!(1 8, 2 8, 4 8, 6 8, 1 4, 2 4, 4 4, 6 4);
                strip.wanted.0 = strip.wanted.0.wrapping_add(strip.wanted.1 * 2 * weight.blocks * (width / PANEL));
            }
            output.finish(stage, width, [rows.len(), columns]);
        }
    }
}

/// Stores `ROWS` rows of the strip's results in `stage`.
#[inline(always)]
unsafe fn tile<D: Dot, const ROWS: usize, const BITS: usize>(strip: &Strip, mut blocks: *const Block, stage: *mut f32) {
    let Strip { values, multipliers, multiplier_pitch, wanted: (mut wanted, stride), .. } = *strip;
    let (zero, is_short, per_panel) = (D::splat(0), ROWS <= 2, PANEL / D::LANES);
    let runs = if D::HALVES && BITS == 8 { 2 } else { 1 };
    let place = |row: usize, vector: usize| stage.wrapping_add((row * D::WIDTH + vector) * D::LANES);
    // The vectors of a panel share a pointer.
    let in_panel = |vector: usize| (vector - vector % per_panel, vector % per_panel * D::LANES);
    let mut totals = [[zero; MAX_WIDTH]; ROWS];
    // SAFETY: the caller promises the strip, the blocks of these rows, and room for their results.
    unsafe {
        if !is_short {
            stage.write_bytes(0, ROWS * D::WIDTH * D::LANES);
        }
        for block in 0..strip.blocks {
            let offset = block * BITS * LINE;
            for panel in (0..D::WIDTH).step_by(per_panel) {
                for line in 0..if is_short { BITS } else { 2 } {
                    prefetch(if is_short { values[panel].wrapping_add(offset + AHEAD + line * LINE) } else { wanted });
                    wanted = wanted.wrapping_add(stride);
                }
            }
            for run in 0..runs {
                let mut sums = [[zero; MAX_WIDTH]; ROWS];
                for (row, sums) in sums.iter_mut().enumerate() {
                    *sums = [D::splat((*blocks.add(row)).starts[run]); MAX_WIDTH];
                }
                for step in 0..GROUP / 4 / runs {
                    let (step, mut weights) = (run * GROUP / 4 / runs + step, [zero; MAX_WIDTH]);
                    for (vector, weight) in weights.iter_mut().enumerate().take(D::WIDTH) {
                        let (panel, lane) = in_panel(vector);
                        let bytes = D::load(values[panel].add(offset + step * BITS / 8 * LINE + 4 * lane));
                        *weight = match (BITS, step % 2) {
                            (8, _) => bytes.unsigned(),
                            (_, 0) => bytes.low_nibbles(),
                            _ => bytes.high_nibbles(),
                        };
                    }
                    for (row, sums) in sums.iter_mut().enumerate() {
                        let terms = D::splat((*blocks.add(row)).words[step]);
                        for vector in 0..D::WIDTH {
                            sums[vector] = sums[vector].dot(weights[vector], terms);
                        }
                    }
                }
                let mut factors = [zero; MAX_WIDTH];
                for (vector, factor) in factors.iter_mut().enumerate().take(D::WIDTH) {
                    let (panel, lane) = in_panel(vector);
                    *factor = D::load_multipliers(multipliers[panel].add(block * multiplier_pitch + lane));
                }
                for row in 0..ROWS {
                    let scale = D::splat((*blocks.add(row)).scale.to_bits());
                    for vector in 0..D::WIDTH {
                        let before = if is_short { totals[row][vector] } else { D::load(place(row, vector).cast()) };
                        let after = before.add_scaled(sums[row][vector], factors[vector], scale);
                        if is_short { totals[row][vector] = after } else { after.store(place(row, vector)) }
                    }
                }
            }
            blocks = blocks.add(ROWS);
        }
        for vector in 0..D::WIDTH {
            let scales = D::load(strip.scales.add(vector * D::LANES).cast());
            let bias = D::load(strip.bias.add(vector * D::LANES).cast());
            for (row, totals) in totals.iter().enumerate() {
                let total = if is_short { totals[vector] } else { D::load(place(row, vector).cast()) };
                total.mul_add(scales, bias).store(place(row, vector));
            }
        }
    }
}
