//! Convolution with channels in the lanes, which keeps vectors full however small the planes are.

use super::geometry::Pass;
use super::patch::{Patch, PatchLayout};
use super::transposer::Transposer;
use super::{Operands, WeightParts};
use crate::gemm::{Matrix, Panel, Region, Rows, Step, Steps, TASK_COST, Tiles, chain_length};
use crate::memory::Workspace;
use crate::simd::{MAX_LANES, Real};
use crate::threads::{Shared, num_threads, parallel_for, parallel_with, share};
use rushlight_base::Result;
use std::ops::Range;

/// The most bytes that a block's copy should take: a part of the L2 cache.
const COPY_BYTES: usize = 256 << 10;

/// The cost of one row of a GEMM's step. A tile that is one vector wide loads more than it multiplies.
pub(super) fn row_cost<T: Real>(tiles: &Tiles<T>, columns: usize) -> f64 {
    (tiles.vectors(columns) as f64).max(1.3)
}

/// Copies the weights of some outputs of a group, for some inputs, to `[kernel, inputs, width]`.
pub(super) struct WeightPacker<'a> {
    pass: &'a Pass,
    inputs: usize,
    width: usize,
    transposer: Transposer,
}

impl<'a> WeightPacker<'a> {
    pub fn new(pass: &'a Pass, inputs: usize, width: usize, lanes: usize) -> Self {
        let mut transposer = Transposer::new(lanes);
        for input in 0..inputs {
            for tap in 0..pass.kernel {
                transposer.push(input * pass.weight_strides().1 + tap, (tap * inputs + input) * width);
            }
        }
        WeightPacker { pass, inputs, width, transposer }
    }

    /// # Safety
    /// `weight` is that of the first output and input, and `packed` has room.
    pub unsafe fn pack<T: Real>(&self, weight: *const T, outputs: usize, packed: *mut T) {
        let (output_stride, input_stride) = self.pass.weight_strides();
        // SAFETY: the caller's promise.
        unsafe {
            match output_stride {
                1 => Matrix::by_rows(weight, input_stride).pack(self.inputs, outputs, packed, self.width),
                _ => self.transposer.to_rows(weight, output_stride, outputs, packed, self.width),
            }
        }
    }
}

/// All weights, as `[groups, panels, kernel, inputs, width]`. The phases of an input gradient share them.
pub(super) unsafe fn pack_weights<T: Real>(pass: &Pass, weight: Shared<T>) -> Result<Workspace<T>> {
    let tiles = Tiles::<T>::current();
    let width = tiles.panel_width(pass.outputs);
    let (panels, size) = (pass.outputs.div_ceil(width), pass.kernel * pass.inputs * width);
    let packed = Workspace::<T>::new(pass.groups * panels * size)?;
    let packer = WeightPacker::new(pass, pass.inputs, width, tiles.lanes);
    parallel_for(pass.groups * panels, TASK_COST / size, |range| {
        for index in range {
            let (group, first) = (index / panels, index % panels * width);
            let source = weight.at(group * pass.group_weights() + first * pass.weight_strides().0);
            // SAFETY: the caller promises the pass's weights, and each panel has its own part of the workspace.
            unsafe { packer.pack(source, width.min(pass.outputs - first), packed.ptr().add(index * size)) };
        }
    });
    Ok(packed)
}

pub(super) struct Wide<'a, T: 'static> {
    tiles: Tiles<T>,
    /// The most outputs of a block.
    pixels: usize,
    layout: PatchLayout<'a>,
}

struct Worker<T: Copy> {
    patch: Patch<T>,
    /// The block and group that the patch holds.
    held: Option<usize>,
    corners: Vec<usize>,
    results: Workspace<T>,
    output: Transposer,
}

impl<'a, T: Real> Wide<'a, T> {
    pub fn new(pass: &'a Pass) -> Self {
        let spread: usize = pass.axes[1..].iter().map(|axis| axis.stride.min(axis.taps.len())).product();
        let per_pixel = pass.inputs * spread * pass.axes[0].taps.len() * size_of::<T>();
        let pixels = (COPY_BYTES / per_pixel).clamp(128, 256);
        Wide { tiles: Tiles::current(), pixels, layout: PatchLayout::new(pass, pixels, pass.inputs) }
    }

    /// For one group, in the time of a vector multiply-add.
    pub fn cost(&self) -> usize {
        let (pass, layout) = (self.layout.pass, &self.layout);
        let terms = pass.inputs * pass.tap_count();
        let pixel = row_cost(&self.tiles, pass.outputs) * (terms + 10 * pass.axes[2].step) as f64;
        let packing = 12 * terms * self.tiles.vectors(pass.outputs);
        (pixel * (pass.images * pass.pixels()) as f64) as usize
            + layout.count() * layout.cost(self.tiles.lanes)
            + packing
    }

    /// # Safety
    /// The operands are those of the pass, and `packed` comes from [`pack_weights`].
    pub unsafe fn run(&self, operands: &Operands<T>, packed: &[T]) -> Result<()> {
        let (pass, lanes) = (self.layout.pass, self.tiles.lanes);
        let width = self.tiles.panel_width(pass.outputs);
        let (panels, panel_size) = (pass.outputs.div_ceil(width), pass.kernel * pass.inputs * width);
        // Smaller blocks give the same bits, and let threads finish together.
        let fair = pass.images * pass.pixels() * pass.groups * panels / (6 * num_threads());
        let layout = &PatchLayout::new(pass, self.pixels.min(fair.max(48)), pass.inputs);
        let (mut steps, mut taps) = (Vec::with_capacity(pass.tap_count() * pass.inputs), layout.taps());
        // The packed weights are then read from first to last.
        taps.sort_unstable();
        for (tap, offset) in taps {
            steps.extend(
                (0..pass.inputs).map(|input| Step { a: offset + input, b: (tap * pass.inputs + input) * width }),
            );
        }
        let make = || {
            let (patch, results) = (Patch::new(layout, lanes)?, Workspace::new(layout.pixels() * width)?);
            Ok(Worker { patch, held: None, corners: Vec::new(), results, output: Transposer::new(lanes) })
        };
        let grain = TASK_COST * layout.count() * panels / self.cost();
        parallel_with(layout.count() * pass.groups * panels, grain, &make, &|worker, item| {
            let Worker { patch, held, corners, results, output } = worker;
            let (input, panel) = (item / panels, item % panels);
            let (group, first) = (input % pass.groups, panel * width);
            // SAFETY: each item writes its own block of its own planes, and the steps stay within the patch and panel.
            unsafe {
                if held.replace(input) != Some(input)
                    && patch.fill(layout, input / pass.groups, operands.source.0, group, 0..pass.inputs)
                {
                    patch.plan_output(layout, width, corners, output);
                }
                let columns = width.min(pass.outputs - first);
                let b = packed[(group * panels + panel) * panel_size..].as_ptr();
                let mut ahead = [Region::NONE; 3];
                ahead[0] =
                    layout.target_region(input / pass.groups, operands.target.0, group, first..first + columns, 1);
                if panel + 1 == panels {
                    let (block, group) = ((input + 1) / pass.groups, (input + 1) % pass.groups);
                    ahead[1] = layout.source_region(block, operands.source.0, group, 0..pass.inputs);
                }
                if size_of_val(packed) > COPY_BYTES && steps.len() * width == panel_size {
                    ahead[2] = Region::run(b.wrapping_add(chain_length(steps.len()) * width), panel_size);
                }
                let panel = Panel {
                    rows: patch.pixels(),
                    columns,
                    steps: Steps::At(&steps),
                    a: patch.copy.ptr(),
                    a_rows: Rows::At(corners),
                    b,
                    addend: operands.bias(group * pass.outputs + first),
                    c: results.ptr(),
                    c_stride: width,
                };
                self.tiles.run_fetching(panel, &mut ahead);
                patch.store(layout, output, results.ptr(), width, operands.target.0, group, first..first + columns);
            }
        })
    }
}

/// The weight gradient. A task sums over some blocks, for some outputs and the inputs that fit a patch's pitch.
pub(super) struct WideWeightGrad<'a, T: 'static> {
    tiles: Tiles<T>,
    layout: PatchLayout<'a>,
    /// The weight offsets of the taps, in the order that their sums have.
    taps: Vec<usize>,
    /// Taps that are neighbours in the patch make one longer row: its offset there, and its columns among the sums.
    runs: Vec<(usize, Range<usize>)>,
}

impl<'a, T: Real> WideWeightGrad<'a, T> {
    pub fn new(pass: &'a Pass) -> Self {
        let tiles = Tiles::current();
        let most = if pass.kernel < 4 { 128 } else { 64 };
        let pitch = tiles.padded(pass.inputs.div_ceil(pass.inputs.div_ceil(most))).min(pass.inputs);
        let layout = PatchLayout::new(pass, 256, pitch);
        let mut taps = layout.taps();
        taps.sort_unstable_by_key(|&(_, offset)| offset);
        let mut runs: Vec<(usize, Range<usize>)> = Vec::new();
        for (rank, &(_, offset)) in taps.iter().enumerate() {
            match runs.last_mut() {
                Some((start, columns)) if *start + columns.len() == offset => columns.end += pitch,
                _ => runs.push((offset, rank * pitch..(rank + 1) * pitch)),
            }
        }
        WideWeightGrad { tiles, layout, taps: taps.into_iter().map(|(weight, _)| weight).collect(), runs }
    }

    /// For one group, in the time of a vector multiply-add.
    pub fn cost(&self) -> usize {
        let (pass, layout) = (self.layout.pass, &self.layout);
        let row: f64 = self.runs.iter().map(|(_, columns)| row_cost(&self.tiles, columns.len())).sum();
        let products = row * (pass.outputs.max(2) * (pass.images * pass.pixels() + 20)) as f64;
        pass.inputs.div_ceil(layout.pitch) * (products as usize + layout.count() * layout.cost(self.tiles.lanes))
    }

    /// # Safety
    /// The operands are those of the pass, whose target holds the output's gradient. It writes the weights.
    pub unsafe fn run(&self, operands: &Operands<T>) -> Result<()> {
        let (pass, layout, lanes) = (self.layout.pass, &self.layout, self.tiles.lanes);
        let (pitch, row_size) = (layout.pitch, self.tiles.padded(pass.kernel * layout.pitch));
        let slices = pass.groups * pass.inputs.div_ceil(pitch);
        let parts = WeightParts::new(pass, operands, layout.sum_parts(slices))?;
        let height = band_height(pass.outputs, row_size * size_of::<T>(), parts.count * slices);
        let (bands, (plane, pixel)) = (pass.outputs.div_ceil(height), pass.target_strides());
        let mut order: Vec<_> = self.taps.iter().zip(0..).collect();
        order.sort_unstable();
        let mut output = Transposer::new(lanes);
        order.into_iter().for_each(|(&tap, rank): (_, usize)| output.push(tap, rank * pitch));
        let make = || Ok((Patch::new(layout, lanes)?, Vec::new(), Workspace::<T>::new(height * row_size + MAX_LANES)?));
        let tasks = parts.count * slices * bands;
        let panels =
            self.runs.iter().map(|(_, columns)| columns.len().div_ceil(self.tiles.panel_width(columns.len()))).sum();
        parallel_with(tasks, TASK_COST * tasks / (self.cost() * pass.groups), &make, &|(patch, steps, sums), task| {
            let (part, slice, top) = (task / bands / slices, task / bands % slices, task % bands * height);
            let (group, first) = (slice % pass.groups, slice / pass.groups * pitch);
            let (inputs, rows) = (first..pass.inputs.min(first + pitch), height.min(pass.outputs - top));
            let blocks = share(layout.count(), parts.count, part);
            // SAFETY: each task writes its own weights of its own part, and the steps stay within the block.
            unsafe {
                for block in blocks.clone() {
                    if patch.fill(layout, block, operands.source.0, group, inputs.clone()) {
                        steps.clear();
                        patch.each_output(layout, |image, place, b| {
                            steps.push(Step { a: pass.target_offset(image, 0) + place * pixel, b });
                        });
                    }
                    let a = operands.target.at(pass.target_offset(patch.images.start, group) + top * plane);
                    let mut ahead = [
                        layout.source_region(block + 1, operands.source.0, group, inputs.clone()),
                        layout.target_region(block + 1, operands.target.0, group, top..top + rows, 1),
                    ]
                    .map(|region| region.spread_over(panels));
                    for (offset, columns) in &self.runs {
                        let width = self.tiles.panel_width(columns.len());
                        for left in (0..columns.len()).step_by(width) {
                            let c = sums.ptr().add(columns.start + left);
                            let panel = Panel {
                                rows,
                                columns: width.min(columns.len() - left),
                                steps: Steps::At(&steps[..patch.pixels()]),
                                a,
                                a_rows: Rows::Every(plane),
                                b: patch.copy.ptr().add(offset + left),
                                addend: (block > blocks.start).then_some(Matrix::by_rows(c, row_size)),
                                c,
                                c_stride: row_size,
                            };
                            self.tiles.run_fetching(panel, &mut ahead);
                        }
                    }
                }
                let stride = pass.inputs * pass.kernel;
                let weights = parts.part(part).add(group * pass.group_weights() + top * stride + first * pass.kernel);
                if pass.kernel == 1 {
                    return Matrix::by_rows(sums.ptr(), row_size).copy_to(rows, inputs.len(), weights, stride);
                }
                for row in 0..rows {
                    output.to_planes(
                        sums.ptr().add(row * row_size),
                        weights.add(row * stride),
                        pass.kernel,
                        inputs.len(),
                    );
                }
            }
        })?;
        // SAFETY: every part has been written.
        unsafe { parts.add_up() };
        Ok(())
    }
}

impl PatchLayout<'_> {
    /// Into how many parts to split a sum over all blocks, when the weights already make `slices` tasks.
    pub fn sum_parts(&self, slices: usize) -> usize {
        let wanted = 16usize.div_ceil(slices * self.pass.outputs.div_ceil(128)).next_power_of_two();
        let most = (self.pass.images * self.pass.pixels() / 1024).clamp(1, self.count());
        wanted.min(1 << most.ilog2())
    }
}

/// How many outputs' sums a task takes: few enough to stay in cache, and to give every thread several tasks.
pub(super) fn band_height(outputs: usize, row_bytes: usize, tasks: usize) -> usize {
    let shared = if num_threads() == 1 { 1 } else { (2 * num_threads()).div_ceil(tasks) };
    let bands = (outputs * row_bytes).div_ceil(320 << 10).max(shared.min(outputs.div_ceil(16)));
    outputs.div_ceil(bands.next_power_of_two())
}
