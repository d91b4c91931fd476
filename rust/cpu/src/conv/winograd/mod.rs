//! Winograd's method for 3×3 kernels at stride 1: 16 products for a square of 2×2 outputs, in place of 36.
//!
//! With `d` a square's 4×4 inputs and `g` a kernel, the outputs are `Aᵀ (G g Gᵀ ⊙ Bᵀ d B) A`, and the sum over channels
//! makes a GEMM of each of the 16 points. The transforms only add and halve, so it is about as accurate as
//! the direct method, but its terms cancel only to rounding: `guard.rs` keeps it from the cases where that
//! would show. Larger squares would save more, but lose a digit.

mod guard;
mod transforms;
mod weights;

pub(super) use guard::{convolve, try_weight_grad};

use super::geometry::{Pass, Tap};
use super::parts::WeightParts;
use super::patch::{Patch, PatchLayout};
use super::transposer::Transposer;
use super::wide::{row_cost, store_kernels};
use super::{Operands, Widened};
use crate::gemm::{Matrix, Panel, Region, Rows, Step, Steps, TASK_COST, Tiles};
use crate::memory::Workspace;
use crate::simd::{Real, Stored};
use crate::threads::{parallel_with, share};
use rushlight_base::Result;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use transforms::{Inputs, OutputGradients, Outputs, Squares, WeightGradients, point_stride, transform};
use weights::WeightTransform;

/// The most channels of one GEMM's operand.
const SLICE: usize = 64;

/// A patch, and where its squares lie.
struct SquarePatch<T: Copy> {
    patch: Patch<T>,
    corners: Vec<usize>,
    elements: Vec<usize>,
}

impl<T: Real> SquarePatch<T> {
    fn new(layout: &PatchLayout<'_>, lanes: usize) -> Result<Self> {
        let elements = layout.taps().into_iter().map(|(_, offset)| offset).collect();
        Ok(SquarePatch { patch: Patch::new(layout, lanes)?, corners: Vec::new(), elements })
    }

    /// As [`Patch::fill`].
    unsafe fn fill<S: Stored<Wide = T>>(
        &mut self,
        layout: &PatchLayout<'_>,
        index: usize,
        source: *const S,
        group: usize,
        channels: Range<usize>,
    ) -> Squares<'_, T> {
        // SAFETY: the caller's promise.
        if unsafe { self.patch.fill(layout, index, source, group, channels) } {
            self.corners.clear();
            self.patch.each_output(layout, |_, _, corner| self.corners.push(corner));
        }
        Squares { start: self.patch.copy.ptr(), squares: Rows::At(&self.corners), elements: Rows::At(&self.elements) }
    }
}

/// What a pass leaves for its caller to do.
struct Outcome {
    /// False if a result may not be finite.
    is_finite: bool,
    /// The rising offsets of the masked kernels, which were left out of the sums.
    masked: Vec<usize>,
}

pub(super) struct Winograd<'a, T: Stored> {
    pass: &'a Pass,
    tiles: Tiles<T::Wide>,
    /// A pass with one output for each square, whose taps are the square's inputs.
    squares: Pass,
}

/// A pass over squares of 2×2 outputs, whose taps are `side` inputs along rows and columns, from the first tap's on.
fn by_squares(pass: &Pass, side: isize) -> Pass {
    let mut squares = pass.clone();
    for axis in &mut squares.axes[1..] {
        let first = axis.taps[0].shift;
        axis.taps = (first..first + side).map(|shift| Tap { weight: 0, shift }).collect();
        (axis.stride, axis.outputs) = (2, axis.outputs.div_ceil(2));
    }
    squares
}

impl<'a, T: Stored> Winograd<'a, T> {
    /// None if the method does not apply.
    pub fn new(pass: &'a Pass) -> Option<Self> {
        let applies = pass.kernel == 9
            && pass.inputs.min(pass.outputs) >= 8
            && pass.axes[1..].iter().all(|axis| {
                let is_dense = matches!(axis.taps[..], [first, _, last] if last.shift == first.shift + 2);
                is_dense && axis.stride == 1 && axis.step == 1
            });
        applies.then(|| Winograd { pass, tiles: Tiles::current(), squares: by_squares(pass, 4) })
    }

    fn square_count(&self) -> usize {
        self.pass.images * self.squares.pixels()
    }

    /// For one group, in the time of a vector multiply-add.
    pub fn cost(&self) -> usize {
        let Pass { inputs, outputs, .. } = *self.pass;
        let products = (18.0 * inputs as f64 * row_cost(&self.tiles, outputs)) as usize;
        let transforms = 110 * self.tiles.vectors(inputs) + 80 * self.tiles.vectors(outputs);
        self.square_count() * (products + transforms) + 200 * inputs * self.tiles.vectors(outputs)
    }

    pub fn weight_grad_cost(&self) -> usize {
        let Pass { inputs, outputs, .. } = *self.pass;
        let products = (18.0 * outputs as f64 * row_cost(&self.tiles, inputs)) as usize;
        let [input_slices, output_slices] = [inputs, outputs].map(|channels| channels.div_ceil(SLICE));
        let transforms =
            110 * self.tiles.vectors(inputs) * output_slices + 80 * self.tiles.vectors(outputs) * input_slices;
        self.square_count() * (products + transforms) + 200 * outputs * self.tiles.vectors(inputs)
    }

    /// The size of the fewest even slices that cover `channels`, in whole vectors.
    fn slice(&self, channels: usize) -> usize {
        self.tiles.padded(channels.div_ceil(channels.div_ceil(SLICE)))
    }

    /// The kernel's offsets, row by row.
    fn taps(&self) -> Vec<usize> {
        self.pass.taps(|_, _| 0).into_iter().map(|(weight, _)| weight).collect()
    }

    /// # Safety
    /// The operands are those of the pass.
    unsafe fn run(&self, operands: &Operands<T>) -> Result<Outcome> {
        let (pass, lanes, is_finite) = (self.pass, self.tiles.lanes, AtomicBool::new(true));
        let (width, depth) = (self.tiles.panel_width(pass.outputs), self.slice(pass.inputs));
        let (panels, slices) = (pass.outputs.div_ceil(width), pass.inputs.div_ceil(depth));
        // Transformed weights are larger than the weights. With few squares, fetching them costs more than making them.
        let is_shared = self.square_count() > 128;
        let most = if pass.group_weights() * size_of::<T::Wide>() > 1 << 18 { 64 } else { 40 };
        let layout = &PatchLayout::new(&self.squares, if is_shared { most } else { 128 }, depth);
        let [input_point, weight_point, sum_point] =
            [layout.pixels() * depth, depth * width, layout.pixels() * width].map(point_stride);
        // SAFETY: the caller's promise.
        let bias = unsafe { Widened::bias(pass, operands) }?;
        let weights = WeightTransform::new(self, operands, depth, width);
        let shared = if is_shared { Some(weights.all(panels, slices)?) } else { None };
        let make = || {
            let own = if is_shared { 0 } else { weights.scratch_size() + 16 * weight_point };
            let arrays = [slices * 16 * input_point, 16 * sum_point, 4 * layout.pixels() * width, own];
            let [inputs, sums, results, own] = arrays.map(Workspace::<T::Wide>::new);
            Ok((SquarePatch::new(layout, lanes)?, [inputs?, sums?, results?, own?], Transposer::new(lanes), None))
        };
        let grain = TASK_COST * layout.count() * panels / self.cost();
        parallel_with(layout.count() * pass.groups * panels, grain, &make, &|(source, arrays, output, held), item| {
            let [inputs, sums, results, own] = arrays.each_ref().map(Workspace::ptr);
            let (input, first) = (item / panels, item % panels * width);
            let (group, columns) = (input % pass.groups, width.min(pass.outputs - first));
            let is_new = held.replace(input) != Some(input);
            let mut ahead = [Region::NONE; 3];
            ahead[1] = layout
                .target_region(input / pass.groups, operands.target.0, group, first..first + columns, 2)
                .spread_over(16 * slices);
            if item % panels + 1 == panels {
                let (block, group) = ((input + 1) / pass.groups, (input + 1) % pass.groups);
                ahead[2] =
                    layout.source_region(block, operands.source.0, group, 0..pass.inputs).spread_over(16 * slices);
            }
            // SAFETY: the arrays have room for the largest block, and each item writes its own block of its own planes.
            unsafe {
                for slice in 0..slices {
                    let (channels, a) =
                        (slice * depth..pass.inputs.min((slice + 1) * depth), inputs.add(slice * 16 * input_point));
                    if is_new {
                        let squares =
                            source.fill(layout, input / pass.groups, operands.source.0, group, channels.clone());
                        let target = Squares::by_element(a, input_point, depth);
                        transform(
                            Inputs,
                            squares,
                            target,
                            [layout.block_pixels(input / pass.groups), channels.len()],
                            None,
                        );
                    }
                    let index = (group * panels + item % panels) * slices + slice;
                    let b = shared.as_ref().map_or(own, |shared| shared.ptr().add(index * 16 * weight_point));
                    if !is_shared {
                        weights.one(group, first, slice, own.add(16 * weight_point), own);
                    }
                    for point in 0..16 {
                        let (b, c) = (b.add(point * weight_point), sums.add(point * sum_point));
                        ahead[0] = match is_shared {
                            true if pass.group_weights() * size_of::<T::Wide>() <= 1 << 18 => Region::NONE,
                            true => Region::run(b.wrapping_add(weight_point), weight_point),
                            false if slice + 1 < slices => weights.sixteenth(group, first, slice + 1, point),
                            false => weights.sixteenth(group, first + width, 0, point),
                        };
                        let panel = Panel {
                            rows: source.patch.pixels(),
                            columns: self.tiles.padded(columns),
                            steps: Steps::Every(channels.len(), Step { a: 1, b: width }),
                            a: a.add(point * input_point),
                            a_rows: Rows::Every(depth),
                            b,
                            addend: (slice > 0).then_some(Matrix::by_rows(c, width)),
                            c,
                            c_stride: width,
                        };
                        self.tiles.run_fetching(panel, &mut ahead);
                    }
                }
                let patch = &source.patch;
                let target = Squares { start: results, squares: Rows::Every(4 * width), elements: Rows::Every(width) };
                let bias = bias.as_ref().map(|bias| bias.row(group * pass.outputs + first).start);
                let source = Squares::by_element(sums, sum_point, width);
                if !transform(Outputs, source, target, [patch.pixels(), columns], bias) {
                    is_finite.store(false, Relaxed);
                }
                if is_new {
                    self.plan_output(patch, width, output);
                }
                patch.store(layout, output, results, 4 * width, operands.target.0, group, first..first + columns);
            }
        })?;
        let mut masked = weights.masked.into_inner();
        masked.sort_unstable();
        masked.dedup();
        Ok(Outcome { is_finite: is_finite.into_inner(), masked })
    }

    /// Pairs the outputs of one image's squares with their results, which are `[squares, 4, width]`.
    fn plan_output(&self, patch: &Patch<T::Wide>, width: usize, output: &mut Transposer) {
        let (block, [_, rows, columns]) = (&patch.block, &self.pass.axes);
        let [depth, top, left] = block.origin;
        output.clear();
        for y in 0..(2 * block.rows).min(rows.outputs - 2 * top) {
            let line = self.pass.place([depth, 2 * top + y, 2 * left]);
            for x in 0..(2 * block.columns).min(columns.outputs - 2 * left) {
                output.push(line + x, (4 * (y / 2 * block.columns + x / 2) + y % 2 * 2 + x % 2) * width);
            }
        }
    }

    /// Answers false if a result may not be finite.
    ///
    /// # Safety
    /// The operands are those of the pass, whose target holds the output's gradient. It writes the weights.
    unsafe fn weight_grad(&self, operands: &Operands<T>) -> Result<bool> {
        let (pass, lanes, is_finite) = (self.pass, self.tiles.lanes, AtomicBool::new(true));
        let (width, height, gradient_squares) =
            (self.slice(pass.inputs), self.slice(pass.outputs), by_squares(&pass.over_target(), 2));
        let layouts = [(&self.squares, width), (&gradient_squares, height)]
            .map(|(pass, pitch)| PatchLayout::new(pass, 48, pitch));
        let (blocks, squares) = (layouts[0].count(), layouts[0].pixels());
        let (slices, bands) = (pass.groups * pass.inputs.div_ceil(width), pass.outputs.div_ceil(height));
        let wanted = 16usize.div_ceil(slices * bands).next_power_of_two().min(self.square_count() / 256).min(blocks);
        let parts = WeightParts::written_once(pass, operands.weight, wanted)?;
        let points @ [input_point, gradient_point, sum_point] =
            [squares * width, squares * height, height * width].map(point_stride);
        let (panel_width, mut output) = (self.tiles.panel_width(width), Transposer::new(lanes));
        (0..9).for_each(|tap| output.push(tap, tap * width));
        let make = || {
            let [inputs, gradients, sums] = points.map(|point| Workspace::<T::Wide>::new(16 * point));
            let patches = [SquarePatch::new(&layouts[0], lanes)?, SquarePatch::new(&layouts[1], lanes)?];
            Ok((patches, [inputs?, gradients?, sums?, Workspace::new(9 * width)?]))
        };
        let tasks = parts.count * slices * bands;
        parallel_with(
            tasks,
            TASK_COST * tasks / (self.weight_grad_cost() * pass.groups),
            &make,
            &|([x, dy], arrays), task| {
                let [inputs, gradients, sums, kernels] = arrays.each_ref().map(Workspace::ptr);
                let (part, slice, top) = (task / bands / slices, task / bands % slices, task % bands * height);
                let (group, first) = (slice % pass.groups, slice / pass.groups * width);
                let (columns, rows, blocks) =
                    (width.min(pass.inputs - first), height.min(pass.outputs - top), share(blocks, parts.count, part));
                let stride = 9 * pass.inputs;
                let offset = group * pass.group_weights() + top * stride + 9 * first;
                // SAFETY: the arrays have room for the largest block, and each task writes weights of its own.
                unsafe {
                    for block in blocks.clone() {
                        let count = layouts[0].block_pixels(block);
                        let source = x.fill(&layouts[0], block, operands.source.0, group, first..first + columns);
                        transform(
                            Inputs,
                            source,
                            Squares::by_element(inputs, input_point, width),
                            [count, columns],
                            None,
                        );
                        let source = dy.fill(&layouts[1], block, operands.target.0, group, top..top + rows);
                        transform(
                            OutputGradients,
                            source,
                            Squares::by_element(gradients, gradient_point, height),
                            [count, rows],
                            None,
                        );
                        let mut ahead = [
                            layouts[0].source_region(block + 1, operands.source.0, group, first..first + columns),
                            layouts[1].source_region(block + 1, operands.target.0, group, top..top + rows),
                        ]
                        .map(|region| region.spread_over(16 * columns.div_ceil(panel_width)));
                        for (point, left) in
                            (0..16).flat_map(|point| (0..columns).step_by(panel_width).map(move |left| (point, left)))
                        {
                            let c = sums.add(point * sum_point + left);
                            let panel = Panel {
                                rows,
                                columns: self.tiles.padded(panel_width.min(columns - left)),
                                steps: Steps::Every(count, Step { a: height, b: width }),
                                a: gradients.add(point * gradient_point),
                                a_rows: Rows::Every(1),
                                b: inputs.add(point * input_point + left),
                                addend: (block > blocks.start).then_some(Matrix::by_rows(c, width)),
                                c,
                                c_stride: width,
                            };
                            self.tiles.run_fetching(panel, &mut ahead);
                        }
                    }
                    for row in 0..rows {
                        let source = Squares::by_element(sums.add(row * width), sum_point, 0);
                        let target = Squares::by_element(kernels, width, 0);
                        if !transform(WeightGradients, source, target, [1, columns], None) {
                            is_finite.store(false, Relaxed);
                        }
                        let (kernels, offset) = (Matrix::by_rows(kernels, 0), offset + row * stride);
                        match parts.rounded() {
                            Some(weights) => store_kernels(pass, &output, kernels, [1, columns], weights.at(offset)),
                            None => store_kernels(pass, &output, kernels, [1, columns], parts.part(part).add(offset)),
                        }
                    }
                }
            },
        )?;
        // SAFETY: every part has been written.
        unsafe { parts.add_up() };
        Ok(is_finite.into_inner())
    }
}
