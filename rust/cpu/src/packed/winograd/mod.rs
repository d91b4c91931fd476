//! Winograd's method for 3×3 kernels at stride 1: 36 products for a square of 4×4 outputs, in place of 144.
//!
//! Transformed weights are four times as large as the weights, so none are kept. Each task makes those of one row of
//! points at a time in the L1 cache, which takes less time than fetching them from memory would.
//!
//! An infinite input would give NaN all over its square. So a result that is not finite is summed again, directly.

mod guard;
mod transforms;

pub(super) use guard::{pays, suits};

use super::epilogue::{Output, clamp};
use super::images::Images;
use super::panels::Panels;
use super::tile::{Block, Row, Tiles};
use crate::gemm::{TASK_COST, prefetch};
use crate::memory::Workspace;
use crate::number::{for_vectors, inlined, with_stored};
use crate::simd::{MAX_LANES, Simd, Stored, Vector, with_simd};
use crate::threads::{free_threads, parallel_with, share};
use rushlight_base::{DType, Result};
use std::ops::Range;
use std::ptr::null;
use transforms::{OUTPUTS, SIDE};

const POINTS: usize = SIDE * SIDE;
/// The most squares of a block. Each block transforms the weights anew.
const MOST_SQUARES: usize = 54;
/// The fewest squares for which a thread should transform all of the weights.
const FEW_SQUARES: usize = 24;

struct Winograd<'a> {
    panels: &'a Panels,
    bias: &'a [f32],
    images: &'a Images,
    output: &'a Output,
    tiles: Tiles,
    /// An image's squares, down and across.
    grid: [usize; 2],
    /// The channels of a slice, in whole vectors.
    depth: usize,
    /// What a pixel in the padding holds.
    zeros: Workspace<f32>,
}

/// One thread's memory.
struct Scratch {
    /// `[slice, row of points, square, point, channel]`, and the block and group that it holds.
    inputs: Workspace<f32>,
    held: Option<usize>,
    /// `[point, channel, column]`, for one row of points.
    weights: Workspace<f32>,
    /// `[square, point, column]`.
    sums: Workspace<f32>,
    /// The addresses of the squares in `inputs`.
    table: Workspace<usize>,
}

/// # Safety
/// As for `product::run`. The weights suit the method, and the images are float32.
pub(super) unsafe fn run(panels: &Panels, bias: &[f32], images: &Images, output: &Output) -> Result<()> {
    let (tiles, grid) =
        (Tiles::of(DType::F32), [images.rows, images.columns].map(|axis| axis.outputs.div_ceil(OUTPUTS)));
    let (depth, zeros) = (panels.slice.next_multiple_of(tiles.lanes), Workspace::filled(panels.length, 0.0)?);
    let method = Winograd { panels, bias, images, output, tiles, grid, depth, zeros };
    let (squares, count) = (images.count * grid[0] * grid[1], panels.padded.div_ceil(panels.width));
    let mut blocks = squares.div_ceil(MOST_SQUARES);
    if squares >= free_threads() * FEW_SQUARES {
        blocks = blocks.next_multiple_of(free_threads());
    }
    let most = squares.div_ceil(blocks);
    let make = || {
        let sizes = [
            panels.slices() * POINTS * most * depth,
            SIDE * (depth + panels.gap) * panels.width,
            most * POINTS * panels.width,
        ];
        let [inputs, weights, sums] = sizes.map(Workspace::new);
        Ok(Scratch { inputs: inputs?, held: None, weights: weights?, sums: sums?, table: Workspace::new(most)? })
    };
    let grain = TASK_COST / (2 * POINTS * most * panels.length);
    parallel_with(blocks * panels.groups * count, grain, &make, &|scratch, item| {
        let (part, panel) = (item / count, item % count);
        let (squares, group) = (share(squares, blocks, part / panels.groups), part % panels.groups);
        // SAFETY: the caller's promise. The scratch memory fits the largest block, and each item has its own outputs.
        unsafe {
            if scratch.held.replace(part) != Some(part) {
                method.transform_inputs(squares.clone(), group, scratch);
            }
            method.multiply(squares.len(), group, panel, scratch);
            method.transform_outputs(squares, group, method.columns(panel), scratch.sums.ptr());
        }
    })
}

impl Winograd<'_> {
    fn columns(&self, panel: usize) -> Range<usize> {
        panel * self.panels.width..self.panels.padded.min((panel + 1) * self.panels.width)
    }

    /// A square's image, and the row and column of its first output.
    #[inline(always)]
    fn corner(&self, square: usize) -> [usize; 3] {
        let line = square / self.grid[1];
        [line / self.grid[0], line % self.grid[0] * OUTPUTS, square % self.grid[1] * OUTPUTS]
    }

    /// The input that lies so many rows and columns from the first one that an output reads.
    #[inline(always)]
    fn input(&self, [image, top, left]: [usize; 3], row: usize, column: usize, group: usize) -> *const f32 {
        match (self.images.rows.input(top, row), self.images.columns.input(left, column)) {
            (Some(y), Some(x)) => self.images.row(image, y, group).wrapping_add(x * self.images.pixel_step).cast(),
            _ => self.zeros.ptr(),
        }
    }

    #[inline(never)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn transform_inputs(&self, squares: Range<usize>, group: usize, scratch: &mut Scratch) {
        let (depth, target) = (self.depth, scratch.inputs.ptr());
        let row_size = squares.len() * SIDE * depth;
        for (index, entry) in scratch.table.iter_mut().enumerate() {
            *entry = target.wrapping_add(index * SIDE * depth).expose_provenance();
        }
        // SAFETY: the caller promises the images, and room for these squares in whole vectors.
        with_simd!(S => unsafe {
            type V = <S as Simd>::F32;
            let (depth, row_size) = (depth, row_size);
            for (index, square) in squares.clone().enumerate() {
                let (corner, mut pixels) = (self.corner(square), [[null::<f32>(); SIDE]; SIDE]);
                for column in 0..SIDE {
                    for row in 0..SIDE {
                        pixels[column][row] = self.input(corner, row, column, group);
                    }
                }
                for slice in 0..self.panels.slices() {
                    let (channels, start) = (self.panels.terms(slice), target.add((slice * row_size + index * depth) * SIDE));
                    for_vectors!(V, channels.len(), |offset, count| {
                        let (mut halfway, at) = ([[V::zero(); SIDE]; SIDE], channels.start + offset);
                        for column in 0..SIDE {
                            let mut values = [V::zero(); SIDE];
                            for row in 0..SIDE {
                                values[row] = V::load_first(pixels[column][row].add(at), count);
                            }
                            let values = transforms::inputs(values);
                            for row in 0..SIDE {
                                halfway[row][column] = values[row];
                            }
                        }
                        for row in 0..SIDE {
                            let (values, to) = (transforms::inputs(halfway[row]), start.add(row * row_size + offset));
                            for column in 0..SIDE {
                                values[column].store(to.add(column * depth));
                            }
                        }
                    });
                }
            }
        })
    }

    /// Sums over the channels, for each point of each square and one panel.
    unsafe fn multiply(&self, squares: usize, group: usize, panel: usize, scratch: &Scratch) {
        let (panels, columns) = (self.panels, self.columns(panel));
        let (width, weights) = (columns.len(), scratch.weights.ptr());
        let mut block = Block { table: scratch.table.ptr().cast::<Row>(), panel_skip: self.depth, ..Block::EMPTY };
        (block.weights, block.gap, block.pitch) = (weights.cast(), panels.gap, POINTS * width);
        for slice in 0..panels.slices() {
            let (next, bytes) = match (slice + 1 < panels.slices(), columns.end < panels.padded) {
                (true, _) => panels.part(group, slice + 1, &columns),
                (_, true) => panels.part(group, 0, &self.columns(panel + 1)),
                _ => panels.part((group + 1) % panels.groups, 0, &self.columns(0)),
            };
            block.length = panels.terms(slice).len();
            block.fetch(next, bytes, POINTS * self.tiles.count(squares));
            for row in 0..SIDE {
                // SAFETY: the caller promises that the scratch memory holds these squares, and has room.
                unsafe {
                    let kernels = panels.part(group, slice, &columns).0;
                    with_stored!(panels.dtype, T => transform_weights::<T>(kernels.cast(), row, (block.length + block.gap) * width, weights));
                    block.skip = (slice * SIDE + row) * squares * SIDE * self.depth;
                    block.sums = scratch.sums.ptr().add(row * SIDE * width);
                    block.addend = if slice == 0 { null() } else { block.sums };
                    self.tiles.run_panels(&mut block, 0, squares, width / self.tiles.lanes, SIDE);
                }
            }
        }
    }

    #[inline(never)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn transform_outputs(&self, squares: Range<usize>, group: usize, columns: Range<usize>, sums: *const f32) {
        let (width, kept) = (columns.len(), columns.len().min(self.panels.columns - columns.start));
        let (lines, pixels) = (self.images.rows.outputs, self.images.columns.outputs);
        let bias = &self.bias[group * self.panels.padded + columns.start..][..width];
        let output = self.output.from(0, group * self.panels.columns + columns.start);
        let bounds =
            output.activation.map_or(Some([f32::NEG_INFINITY, f32::INFINITY]), |activation| activation.bounds());
        let bounds = bounds.filter(|_| output.dtype == DType::F32 && kept == width);
        let mut results = [0.0; OUTPUTS * OUTPUTS * 2 * MAX_LANES];
        let results = results.as_mut_ptr();
        // SAFETY: the caller promises the sums of these squares, and their outputs are this task's alone.
        with_simd!(S => unsafe {
            type V = <S as Simd>::F32;
            let (width, output, results) = (width, output, results);
            for (index, square) in squares.clone().enumerate() {
                let corner @ [image, top, left] = self.corner(square);
                let (height, breadth) = (OUTPUTS.min(lines - top), OUTPUTS.min(pixels - left));
                let first = ((image * lines + top) * pixels + left) * output.pitch;
                for row in 0..OUTPUTS {
                    for column in OUTPUTS..2 * OUTPUTS {
                        prefetch(output.start.cast::<f32>().wrapping_add(first + (row * pixels + column) * output.pitch));
                    }
                }
                let mut total = V::zero();
                for at in (0..width).step_by(V::LANES) {
                    let (sums, mut halfway) = (sums.add(index * POINTS * width + at), [[V::zero(); SIDE]; OUTPUTS]);
                    for column in 0..SIDE {
                        let mut values = [V::zero(); SIDE];
                        for row in 0..SIDE {
                            values[row] = V::load(sums.add((row * SIDE + column) * width));
                        }
                        let values = transforms::outputs(values);
                        for row in 0..OUTPUTS {
                            halfway[row][column] = values[row];
                        }
                    }
                    let bias = V::load(bias.as_ptr().add(at));
                    for row in 0..OUTPUTS {
                        let values = transforms::outputs(halfway[row]);
                        total = total + ((values[0] + values[1]) + (values[2] + values[3]));
                        for column in 0..OUTPUTS {
                            (values[column] + bias).store(results.add((row * OUTPUTS + column) * width + at));
                        }
                    }
                }
                if V::mask_to_bits((total * V::zero()).is_nan()) != 0 {
                    with_stored!(self.panels.dtype, T => self.repair::<T>(corner, group, &columns, results));
                }
                for row in 0..height {
                    let (first, results) = (first + row * pixels * output.pitch, results.add(row * OUTPUTS * width));
                    let Some([low, high]) = bounds else {
                        output.from(0, first).finish(results, width, [breadth, kept]);
                        continue;
                    };
                    let store = inlined!(|offset: usize, from: *const f32| {
                        let value = match output.residual {
                            Some(residual) => V::load(from) + V::load(residual.cast::<f32>().add(offset)),
                            None => V::load(from),
                        };
                        clamp(value, [V::splat(low), V::splat(high)]).store(output.start.cast::<f32>().add(offset));
                    });
                    for column in 0..breadth {
                        let (offset, from) = (first + column * output.pitch, results.add(column * width));
                        store(offset, from);
                        if width > V::LANES {
                            store(offset + V::LANES, from.add(V::LANES));
                        }
                    }
                }
            }
        })
    }

    /// Replaces those of a square's results that are not finite by the direct method's.
    #[cold]
    unsafe fn repair<T: Stored<Wide = f32>>(
        &self,
        corner: [usize; 3],
        group: usize,
        columns: &Range<usize>,
        results: *mut f32,
    ) {
        let (panels, width) = (self.panels, columns.len());
        // SAFETY: the caller promises the images, the panel and the results.
        with_simd!(S => unsafe {
            type V = <S as Simd>::F32;
            for (pixel, at) in (0..OUTPUTS * OUTPUTS).flat_map(|pixel| (0..width).step_by(V::LANES).map(move |at| (pixel, at))) {
                let (result, place) = (V::load(results.add(pixel * width + at)), results.add(pixel * width + at));
                let is_spoilt = (result * V::zero()).is_nan();
                if V::mask_to_bits(is_spoilt) == 0 {
                    continue;
                }
                let mut sum = V::load(self.bias.as_ptr().add(group * panels.padded + columns.start + at));
                for slice in 0..panels.slices() {
                    let mut weight = panels.part(group, slice, columns).0.cast::<T>().add(at);
                    for tap in 0..9 {
                        let input = self.input(corner, pixel / OUTPUTS + tap / 3, pixel % OUTPUTS + tap % 3, group);
                        for channel in panels.terms(slice) {
                            sum = V::splat(*input.add(channel)).mul_add(T::load(weight), sum);
                            weight = weight.wrapping_add(width);
                        }
                        weight = weight.wrapping_add(panels.gap * width);
                    }
                }
                V::select(is_spoilt, sum, result).store(place);
            }
        })
    }
}

/// Transforms kernels that lie as `[9, count]` to one row of points, as `[SIDE, count]`.
///
/// # Safety
/// Both arrays have that size, and `count` is whole vectors.
#[inline(never)]
#[allow(clippy::needless_range_loop)]
unsafe fn transform_weights<T: Stored<Wide = f32>>(kernels: *const T, row: usize, count: usize, target: *mut f32) {
    // SAFETY: the caller's promise.
    with_simd!(S => unsafe {
        type V = <S as Simd>::F32;
        let (kernels, count, target) = (kernels, count, target);
        let load = inlined!(|tap: usize, at: usize| T::load::<V>(kernels.add(tap * count + at)));
        let store = inlined!(|taps: [V; 3], at: usize| {
            let values = transforms::weights(taps);
            for point in 0..SIDE {
                values[point].store(target.add(point * count + at));
            }
        });
        let vectors = (0..count / V::LANES).map(|vector| vector * V::LANES);
        if row == 0 || row == SIDE - 1 {
            let first = if row == 0 { 0 } else { 6 };
            for at in vectors {
                store([load(first, at), load(first + 1, at), load(first + 2, at)], at);
            }
        } else {
            let point = V::splat(transforms::point(row));
            let down = inlined!(|tap, at| load(tap + 6, at).mul_add(point, load(tap + 3, at)).mul_add(point, load(tap, at)));
            for at in vectors {
                store([down(0, at), down(1, at), down(2, at)], at);
            }
        }
    })
}
