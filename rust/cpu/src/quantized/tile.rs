//! The tiles of a quantised linear layer: a few rows of the input by a few panels of the weight.
//!
//! A tile sums each block in integers, and adds that, times the block's two scales, to a total in float32. The sums
//! fill the registers, so the totals stay in the first-level cache. A row's bits do not depend on its tile.

use super::blocks::Block;
use super::dot::{Dot, MAX_WIDTH};
use super::matrix::LINE;
use crate::gemm::{prefetch, prefetch_near};
use crate::number::inlined;
use rushlight_base::primitive::PANEL;

/// The rows of the tile that does most of a large product.
pub(super) const TALL: usize = 6;

/// Copies a panel of 4 bits, giving each weight a byte. A tall tile has no registers for taking nibbles apart.
///
/// # Safety
/// `source` has a panel of `bytes`, and `target` has room for twice as many.
#[inline(always)]
pub(super) unsafe fn spread_nibbles<D: Dot>(source: *const u8, bytes: usize, target: *mut u8) {
    for line in 0..bytes / LINE {
        for at in (0..LINE).step_by(4 * D::LANES) {
            // SAFETY: the caller's promise.
            unsafe {
                let both = D::load(source.add(line * LINE + at));
                both.low_nibbles().store(target.add(2 * line * LINE + at).cast());
                both.high_nibbles().store(target.add((2 * line + 1) * LINE + at).cast());
            }
        }
    }
}

/// A panel of the weight. The vectors have an element for each of its outputs.
#[derive(Clone, Copy)]
pub(super) struct Panel {
    pub values: *const u8,
    pub multipliers: *const i8,
    pub scales: *const f32,
    pub bias: *const f32,
}

/// The part of the weight that a tile multiplies by.
///
/// Each tile requires the blocks of its rows, by block and then by row. It stores its results in an aligned stage, row
/// by row, for as many panels as a row of registers holds. Those of the next panels lie `stage_pitch` further on.
pub(super) struct Strip<'a> {
    /// A multiple of those that a row of registers holds.
    pub panels: &'a [Panel],
    pub multiplier_pitch: usize,
    pub blocks: usize,
    pub stage_pitch: usize,
}

impl Strip<'_> {
    /// Reads all the panels side by side.
    #[inline(always)]
    pub unsafe fn short_tile<D: Dot, const ROWS: usize, const BITS: usize>(&self, rows: *const Block, stage: *mut f32) {
        let Strip { panels, multiplier_pitch, blocks, stage_pitch } = *self;
        let each = || {
            panels
                .chunks_exact(D::WIDTH * D::LANES / PANEL)
                .zip((0..).map(|index| stage.wrapping_add(index * stage_pitch)))
        };
        // SAFETY: the caller's promise.
        unsafe {
            for (_, totals) in each() {
                clear::<D, ROWS>(totals);
            }
            for block in 0..blocks {
                let offsets = [block * BITS * LINE, block * multiplier_pitch];
                for (panels, totals) in each() {
                    // The processor foresees the values, and asking for them too would only slow it.
                    for panel in panels {
                        prefetch_near(panel.multipliers.wrapping_add(offsets[1] + LINE));
                    }
                    add_block::<D, ROWS, BITS, true>(panels, offsets, rows.add(block * ROWS), totals);
                }
            }
            for (panels, totals) in each() {
                scale::<D, ROWS>(panels, totals);
            }
        }
    }

    /// Reads one row of registers from `panels`, with a byte for each weight. Meanwhile it asks for the lines from
    /// `wanted` on, and answers how far it got.
    #[inline(always)]
    pub unsafe fn tall_tile<D: Dot, const BITS: usize>(
        &self,
        &panels: &[Panel; MAX_WIDTH],
        (mut wanted, stride): (*const u8, usize),
        rows: *const Block,
        stage: *mut f32,
    ) -> *const u8 {
        let Strip { multiplier_pitch, blocks, .. } = *self;
        let panels = &panels[..D::WIDTH * D::LANES / PANEL];
        // SAFETY: the caller's promise.
        unsafe {
            clear::<D, TALL>(stage);
            for block in 0..blocks {
                for _ in 0..2 * panels.len() {
                    prefetch(wanted);
                    wanted = wanted.wrapping_add(stride);
                }
                let (rows, multiplier) = (rows.add(block * TALL), block * multiplier_pitch);
                add_block::<D, TALL, BITS, false>(panels, [block * 8 * LINE, multiplier], rows, stage);
            }
            scale::<D, TALL>(panels, stage);
        }
        wanted
    }
}

/// The panel of a vector in a row of registers, and its first output there.
#[inline(always)]
fn place<D: Dot>(panels: &[Panel], vector: usize) -> (&Panel, usize) {
    (&panels[vector * D::LANES / PANEL], vector * D::LANES % PANEL)
}

#[inline(always)]
unsafe fn clear<D: Dot, const ROWS: usize>(totals: *mut f32) {
    for vector in 0..ROWS * D::WIDTH {
        // SAFETY: the caller promises the totals.
        unsafe { D::splat(0).store(totals.add(vector * D::LANES)) }
    }
}

#[inline(always)]
unsafe fn scale<D: Dot, const ROWS: usize>(panels: &[Panel], totals: *mut f32) {
    let unit = D::splat(D::MULTIPLIER_UNIT.recip().to_bits());
    for vector in 0..D::WIDTH {
        let (panel, lane) = place::<D>(panels, vector);
        // SAFETY: the caller promises the panels and the totals.
        unsafe {
            let (scales, bias) = (D::load(panel.scales.add(lane).cast()), D::load(panel.bias.add(lane).cast()));
            for row in 0..ROWS {
                let total = totals.add((row * D::WIDTH + vector) * D::LANES);
                D::load(total.cast()).mul(unit).mul_add(scales, bias).store(total);
            }
        }
    }
}

/// Adds one block of `ROWS` rows, times that of the panels, to the totals. The offsets are of the block's values and
/// multipliers. Unless they are `PACKED`, weights of 4 bits have a byte each.
#[inline(always)]
unsafe fn add_block<D: Dot, const ROWS: usize, const BITS: usize, const PACKED: bool>(
    panels: &[Panel],
    offsets: [usize; 2],
    rows: *const Block,
    totals: *mut f32,
) {
    let zero = D::splat(0);
    // SAFETY: the caller promises the block in each panel and row, and aligned totals.
    unsafe {
        let start = inlined!(|run: usize| {
            let mut sums = [[zero; MAX_WIDTH]; ROWS];
            for (row, sums) in sums.iter_mut().enumerate() {
                *sums = [D::splat((*rows.add(row)).starts[run]); MAX_WIDTH];
            }
            sums
        });
        let add_step = inlined!(|sums: &mut [[D; MAX_WIDTH]; ROWS], step: usize| {
            let (line, mut weights) = (if PACKED { step * BITS / 8 } else { step }, [zero; MAX_WIDTH]);
            for (vector, weight) in weights.iter_mut().enumerate().take(D::WIDTH) {
                let (panel, lane) = place::<D>(panels, vector);
                let bytes = D::load(panel.values.add(offsets[0] + line * LINE + 4 * lane));
                *weight = match (BITS, step % 2) {
                    (8, _) => bytes.unsigned(),
                    _ if !PACKED => bytes,
                    (_, 0) => bytes.low_nibbles(),
                    _ => bytes.high_nibbles(),
                };
            }
            for (row, sums) in sums.iter_mut().enumerate() {
                let terms = D::splat((*rows.add(row)).words[step]);
                for vector in 0..D::WIDTH {
                    sums[vector] = sums[vector].dot(weights[vector], terms);
                }
            }
        });
        // The compiler would not unroll a loop this long.
        let add_half = inlined!(|sums: &mut [[D; MAX_WIDTH]; ROWS], first: usize| {
            add_step(sums, first);
            add_step(sums, first + 1);
            add_step(sums, first + 2);
            add_step(sums, first + 3);
        });
        let finish = inlined!(|sums: &[[D; MAX_WIDTH]; ROWS]| {
            let mut factors = [zero; MAX_WIDTH];
            for (vector, factor) in factors.iter_mut().enumerate().take(D::WIDTH) {
                let (panel, lane) = place::<D>(panels, vector);
                *factor = D::load_multipliers(panel.multipliers.add(offsets[1] + lane));
            }
            for (row, sums) in sums.iter().enumerate() {
                let scale = D::splat((*rows.add(row)).scale.to_bits());
                for vector in 0..D::WIDTH {
                    // Volatile, or the compiler would give the totals registers, and spill the sums.
                    let total = totals.add((row * D::WIDTH + vector) * D::LANES).cast::<D>();
                    total.write_volatile(total.read_volatile().add_scaled(sums[vector], factors[vector], scale));
                }
            }
        });
        let mut sums = start(0);
        add_half(&mut sums, 0);
        if D::HALVES && BITS == 8 {
            finish(&sums);
            sums = start(1);
        }
        add_half(&mut sums, 4);
        finish(&sums);
    }
}
