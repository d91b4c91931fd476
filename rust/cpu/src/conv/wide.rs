//! Convolution with channels in the lanes, which keeps vectors full however small the planes are.

use super::geometry::Pass;
use super::parts::WeightParts;
use super::patch::{Patch, PatchLayout};
use super::transposer::Transposer;
use super::{Operands, Widened};
use crate::gemm::{Matrix, Panel, Region, Rows, Step, Steps, TASK_COST, Tiles, chain_length};
use crate::memory::Workspace;
use crate::simd::{MAX_LANES, Real, Stored};
use crate::threads::{Shared, num_threads, parallel_for, parallel_with, share};
use rushlight_base::Result;
use std::ops::Range;

/// The most bytes that a block's copy should take: a part of the L2 cache.
const COPY_BYTES: usize = 256 << 10;

/// The cost of one row of a GEMM's step. A tile that is one vector wide loads more than it multiplies.
pub(super) fn row_cost<T: Real>(tiles: &Tiles<T>, columns: usize) -> f64 {
    (tiles.vectors(columns) as f64).max(1.3)
}

/// The tiles of a forward pass, and the terms that a tap adds to each sum. With pairs, each input of the first half
/// goes with its like in the second.
fn forward_tiles<T: Stored>(pass: &Pass) -> (Tiles<T::Wide>, usize) {
    let tiles = if pass.inputs.is_multiple_of(2) { Tiles::best_for::<T>() } else { Tiles::current() };
    (tiles, pass.inputs >> u32::from(tiles.takes_pairs))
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
    pub unsafe fn pack<T: Stored>(
        &self,
        weight: *const T,
        partner: Option<usize>,
        outputs: usize,
        packed: *mut T::Wide,
    ) {
        let (output_stride, input_stride) = self.pass.weight_strides();
        // SAFETY: the caller's promise.
        unsafe {
            match output_stride {
                1 => Matrix::by_rows(weight, input_stride).pack_with(partner, self.inputs, outputs, packed, self.width),
                _ => self.transposer.to_rows(weight, partner, output_stride, outputs, packed, self.width),
            }
        }
    }
}

/// All weights, as `[groups, panels, kernel, inputs, width]`. The phases of an input gradient share them.
pub(super) unsafe fn pack_weights<T: Stored>(pass: &Pass, weight: Shared<T>) -> Result<Workspace<T::Wide>> {
    let (tiles, inputs) = forward_tiles::<T>(pass);
    let (width, partner) =
        (tiles.panel_width(pass.outputs), tiles.takes_pairs.then(|| inputs * pass.weight_strides().1));
    let (panels, size) = (pass.outputs.div_ceil(width), pass.kernel * inputs * width);
    let packed = Workspace::<T::Wide>::new(pass.groups * panels * size)?;
    let packer = WeightPacker::new(pass, inputs, width, tiles.lanes);
    parallel_for(pass.groups * panels, TASK_COST / size, |range| {
        for index in range {
            let (group, first) = (index / panels, index % panels * width);
            let source = weight.at(group * pass.group_weights() + first * pass.weight_strides().0);
            // SAFETY: the caller promises the pass's weights, and each panel has its own part of the workspace.
            unsafe { packer.pack(source, partner, width.min(pass.outputs - first), packed.ptr().add(index * size)) };
        }
    });
    Ok(packed)
}

pub(super) struct Wide<'a, T: Stored> {
    tiles: Tiles<T::Wide>,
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

impl<'a, T: Stored> Wide<'a, T> {
    pub fn new(pass: &'a Pass) -> Self {
        let spread: usize = pass.axes[1..].iter().map(|axis| axis.stride.min(axis.taps.len())).product();
        let (tiles, inputs) = forward_tiles::<T>(pass);
        let per_pixel = inputs * spread * pass.axes[0].taps.len() * size_of::<T::Wide>();
        let pixels = (COPY_BYTES / per_pixel).clamp(128, 256);
        Wide { tiles, pixels, layout: PatchLayout::new(pass, pixels, inputs) }
    }

    /// For one group, in the time of a vector multiply-add.
    pub fn cost(&self) -> usize {
        let (pass, layout) = (self.layout.pass, &self.layout);
        let terms = layout.pitch * pass.tap_count();
        let pixel = row_cost(&self.tiles, pass.outputs) * (terms + 10 * pass.axes[2].step) as f64;
        let packing = 12 * terms * self.tiles.vectors(pass.outputs);
        (pixel * (pass.images * pass.pixels()) as f64) as usize
            + layout.count() * layout.cost(self.tiles.lanes)
            + packing
    }

    /// # Safety
    /// The operands are those of the pass, and `packed` comes from [`pack_weights`].
    pub unsafe fn run(&self, operands: &Operands<T>, packed: &[T::Wide]) -> Result<()> {
        let (pass, lanes, inputs) = (self.layout.pass, self.tiles.lanes, self.layout.pitch);
        // SAFETY: the caller's promise.
        let bias = unsafe { Widened::bias(pass, operands) }?;
        let width = self.tiles.panel_width(pass.outputs);
        let (panels, panel_size) = (pass.outputs.div_ceil(width), pass.kernel * inputs * width);
        // Smaller blocks give the same bits, and let threads finish together.
        let fair = pass.images * pass.pixels() * pass.groups * panels / (6 * num_threads());
        let partner = self.tiles.takes_pairs.then(|| inputs * pass.source_strides().0);
        let layout = &PatchLayout::new(pass, self.pixels.min(fair.max(48)), inputs).paired(partner);
        let (mut steps, mut taps) = (Vec::with_capacity(pass.tap_count() * inputs), layout.taps());
        // The packed weights are then read from first to last.
        taps.sort_unstable();
        for (tap, offset) in taps {
            steps.extend((0..inputs).map(|input| Step { a: offset + input, b: (tap * inputs + input) * width }));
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
                    && patch.fill(layout, input / pass.groups, operands.source.0, group, 0..inputs)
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
                    addend: bias.as_ref().map(|bias| bias.row(group * pass.outputs + first)),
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
pub(super) struct WideWeightGrad<'a, T: Stored> {
    tiles: Tiles<T::Wide>,
    layout: PatchLayout<'a>,
    /// The weight offsets of the taps, in the order that their sums have.
    taps: Vec<usize>,
    /// Taps that are neighbours in the patch make one longer row: its offset there, and its columns among the sums.
    runs: Vec<(usize, Range<usize>)>,
}

impl<'a, T: Stored> WideWeightGrad<'a, T> {
    /// The pass over the first half of the images, if each can be paired with its like in the second half.
    pub fn of_image_pairs(pass: &Pass) -> Option<Pass> {
        (pass.images.is_multiple_of(2) && Tiles::best_for::<T>().takes_pairs)
            .then(|| Pass { images: pass.images / 2, ..pass.clone() })
    }

    pub fn new(pass: &'a Pass, paired: Option<&'a Pass>) -> Self {
        let (tiles, pass) = paired.map_or_else(|| (Tiles::current(), pass), |paired| (Tiles::best_for::<T>(), paired));
        let most = if pass.kernel < 4 { 128 } else { 64 };
        let pitch = tiles.padded(pass.inputs.div_ceil(pass.inputs.div_ceil(most))).min(pass.inputs);
        let layout = PatchLayout::new(pass, 256, pitch).paired(paired.map(|_| pass.source_offset(pass.images, 0)));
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
        let parts = WeightParts::written_once(pass, operands.weight, layout.sum_parts(slices))?;
        // A block of a 16-bit gradient is copied to rows of this size, one for each output.
        let copy_size = if T::IS_NARROW { self.tiles.padded(layout.pixels()) + MAX_LANES } else { 0 };
        let partner = layout.partner.map(|_| pass.target_offset(pass.images, 0));
        let height = band_height(pass.outputs, (row_size + copy_size) * size_of::<T::Wide>(), parts.count * slices);
        let (bands, (plane, pixel)) = (pass.outputs.div_ceil(height), pass.target_strides());
        let mut order: Vec<_> = self.taps.iter().zip(0..).collect();
        order.sort_unstable();
        let mut output = Transposer::new(lanes);
        order.into_iter().for_each(|(&tap, rank): (_, usize)| output.push(tap, rank * pitch));
        let make = || {
            let [sums, copy] = [height * row_size + MAX_LANES, height * copy_size].map(Workspace::<T::Wide>::new);
            Ok((Patch::new(layout, lanes)?, Vec::new(), sums?, copy?))
        };
        let tasks = parts.count * slices * bands;
        let panels =
            self.runs.iter().map(|(_, columns)| columns.len().div_ceil(self.tiles.panel_width(columns.len()))).sum();
        parallel_with(
            tasks,
            TASK_COST * tasks / (self.cost() * pass.groups),
            &make,
            &|(patch, steps, sums, copy), task| {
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
                                let a = if T::IS_NARROW {
                                    steps.len()
                                } else {
                                    pass.target_offset(image, 0) + place * pixel
                                };
                                steps.push(Step { a, b });
                            });
                        }
                        let start = operands.target.at(pass.target_offset(patch.images.start, group));
                        let dy = Matrix { start, row: plane, column: pixel }.from(top, 0);
                        let a = dy.as_wide().unwrap_or_else(|| {
                            let (dy, pixels) = (dy.from(0, patch.block.place(pass, 0, 0)), patch.block.pixels());
                            for image in 0..patch.images.len() {
                                let to = copy.ptr().add(image * pixels);
                                dy.shifted(pass.target_offset(image, 0))
                                    .pack_with(partner, rows, pixels, to, copy_size);
                            }
                            Matrix::by_rows(copy.ptr(), copy_size)
                        });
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
                                    a: a.start,
                                    a_rows: Rows::Every(a.row),
                                    b: patch.copy.ptr().add(offset + left),
                                    addend: (block > blocks.start).then_some(Matrix::by_rows(c, row_size)),
                                    c,
                                    c_stride: row_size,
                                };
                                self.tiles.run_fetching(panel, &mut ahead);
                            }
                        }
                    }
                    let offset = group * pass.group_weights() + (top * pass.inputs + first) * pass.kernel;
                    let (sums, counts) = (Matrix::by_rows(sums.ptr(), row_size), [rows, inputs.len()]);
                    match parts.rounded() {
                        Some(weights) => store_kernels(pass, &output, sums, counts, weights.at(offset)),
                        None => store_kernels(pass, &output, sums, counts, parts.part(part).add(offset)),
                    }
                }
            },
        )?;
        // SAFETY: every part has been written.
        unsafe { parts.add_up() };
        Ok(())
    }
}

/// Stores the kernels of some outputs and inputs. Each output has a row of sums, which `taps` knows its way in.
///
/// # Safety
/// `weights` is that of the first output and input, and the rows are readable in whole vectors.
pub(super) unsafe fn store_kernels<T: Stored>(
    pass: &Pass,
    taps: &Transposer,
    sums: Matrix<T::Wide>,
    [outputs, inputs]: [usize; 2],
    weights: *mut T,
) {
    let stride = pass.inputs * pass.kernel;
    // SAFETY: the caller's promise.
    unsafe {
        if pass.kernel == 1 {
            return sums.copy_to(outputs, inputs, weights, stride);
        }
        for output in 0..outputs {
            taps.to_planes(sums.from(output, 0).start, weights.add(output * stride), pass.kernel, inputs);
        }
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
