//! The direct method: each output pixel's inputs, read where they lie, times the panels.
//!
//! A task is some pixels by some columns. A slice of its weights stays in the L2 cache while the pixels pass through
//! it, and meanwhile the next is fetched. Tasks are ordered by pixels, so that consecutive layers give each thread the
//! same part of an image.

use super::epilogue::Output;
use super::images::Images;
use super::panels::Panels;
use super::tile::{Block, Row, Tiles};
use crate::gemm::TASK_COST;
use crate::memory::Workspace;
use crate::number::{for_vectors, with_stored};
use crate::simd::{Simd, Stored, Vector, with_simd};
use crate::threads::{free_threads, parallel_tasks, share};
use rushlight_base::{DType, Result};
use std::ops::Range;
use std::ptr::null;

/// The most bytes of weights that a task uses at a time. The L2 cache also holds the next ones, and the pixels.
const WEIGHT_BYTES: usize = 128 << 10;
/// The most pixels of a task.
const MOST_PIXELS: usize = 256;
/// The fewest pixels for which a thread should read all of the weights.
const FEW_PIXELS: usize = 96;
/// For so few tiles of pixels, 16-bit weights are not worth a widened copy.
const FEW_TILES: usize = 2;
/// A thread that is held up should leave tasks for the others to take.
const TASKS_EACH: usize = 4;
/// About how many sums wait for the epilogue, so that they are still in the L1 cache.
const STRIP_SUMS: usize = 2048;

struct Product<'a> {
    panels: &'a Panels,
    bias: &'a [f32],
    images: &'a Images,
    output: &'a Output,
    tiles: Tiles,
    /// Whether 16-bit weights are widened before the tiles read them.
    widens: bool,
    pixel_blocks: usize,
    column_blocks: usize,
    /// What a tap in the padding reads.
    zeros: Workspace<f32>,
}

/// One thread's memory.
struct Scratch {
    table: *mut Row,
    sums: *mut f32,
    widened: *mut f32,
}

struct Task {
    group: usize,
    pixels: Range<usize>,
    /// In whole vectors.
    columns: Range<usize>,
}

/// # Safety
/// The images have the form that the panels need, the bias has each group's padded columns, and the output has a row
/// for each output pixel.
pub(super) unsafe fn run(panels: &Panels, bias: &[f32], images: &Images, output: &Output) -> Result<()> {
    let pixels = images.pixels();
    let own = Tiles::of_pairs().filter(|_| panels.has_pairs).unwrap_or_else(|| Tiles::of(panels.dtype));
    let widens = panels.term_size() == 2 && own.count(pixels) > FEW_TILES;
    let tiles = if widens { Tiles::of(DType::F32) } else { own };
    // Reading a vector of weights from memory takes as long as several rows of sums.
    let cost = panels.groups * (pixels + 8) * (panels.runs * panels.length + 8) * (panels.padded / tiles.lanes);
    let workers = free_threads().min(cost / TASK_COST).max(1);
    let [pixel_blocks, column_blocks] = plan(panels, pixels, &tiles, workers);
    let is_padded = images.rows.is_padded() || images.columns.is_padded();
    let zeros = Workspace::filled(if is_padded { panels.length } else { 0 }, 0.0)?;
    let product = Product { panels, bias, images, output, tiles, widens, pixel_blocks, column_blocks, zeros };
    let most_pixels = tiles.count(pixels).div_ceil(pixel_blocks) * tiles.most_rows;
    let most_columns = panels.padded.div_ceil(panels.width).div_ceil(column_blocks) * panels.width;
    let [table, sums, widened] = [
        panels.runs * most_pixels * (size_of::<Row>() / size_of::<f32>()),
        if output.dtype == DType::F32 && panels.padded == panels.columns { 0 } else { most_pixels * most_columns },
        if widens { panels.runs * (panels.slice + panels.gap) * most_columns } else { 0 },
    ]
    .map(|floats| floats.next_multiple_of(32));
    let memory = Workspace::<f32>::new(workers * (table + sums + widened))?;
    parallel_tasks(workers, product.tasks(), &|worker, index| {
        // SAFETY: the caller's promise. Each worker has its own scratch memory, and each task its own outputs.
        unsafe {
            let start = memory.ptr().add(worker * (table + sums + widened));
            let scratch = Scratch { table: start.cast(), sums: start.add(table), widened: start.add(table + sums) };
            product.compute(index, &scratch)
        }
    });
    Ok(())
}

/// Into how many blocks the pixels and the columns are cut. The bits do not depend on it.
fn plan(panels: &Panels, pixels: usize, tiles: &Tiles, workers: usize) -> [usize; 2] {
    let (count, panel_bytes) = (panels.padded.div_ceil(panels.width), panels.width * panels.runs * panels.slice * 4);
    let mut column_blocks = count.div_ceil((WEIGHT_BYTES / panel_bytes).max(1));
    let mut pixel_blocks = pixels.div_ceil(MOST_PIXELS);
    let wanted = if workers == 1 { 1 } else { TASKS_EACH * workers };
    if column_blocks * panels.slices() == 1 && tiles.count(pixels) >= wanted {
        pixel_blocks = pixel_blocks.max(wanted.div_ceil(panels.groups)).next_multiple_of(workers);
    } else {
        if pixels >= workers * FEW_PIXELS {
            pixel_blocks = pixel_blocks.next_multiple_of(workers);
        }
        let others = pixel_blocks * panels.groups;
        column_blocks = column_blocks.max(wanted.div_ceil(others).min(count / 2));
        if !others.is_multiple_of(workers) {
            column_blocks = column_blocks.next_multiple_of(workers);
        }
        if count * others < workers {
            pixel_blocks = workers.div_ceil(count);
        }
    }
    [pixel_blocks.min(tiles.count(pixels)), column_blocks.min(count)]
}

impl Product<'_> {
    fn tasks(&self) -> usize {
        self.pixel_blocks * self.panels.groups * self.column_blocks
    }

    fn task(&self, index: usize) -> Task {
        let (&Panels { groups, padded, width, .. }, pixels) = (self.panels, self.images.pixels());
        let (outer, tiles) = (index / self.column_blocks, self.tiles.count(pixels));
        let own_tiles = share(tiles, self.pixel_blocks, outer / groups);
        let own_panels = share(padded.div_ceil(width), self.column_blocks, index % self.column_blocks);
        Task {
            group: outer % groups,
            pixels: own_tiles.start * pixels / tiles..own_tiles.end * pixels / tiles,
            columns: own_panels.start * width..padded.min(own_panels.end * width),
        }
    }

    unsafe fn compute(&self, index: usize, scratch: &Scratch) {
        let (panels, task) = (self.panels, self.task(index));
        let (rows, columns) = (task.pixels.len(), task.columns.len());
        let kept = columns.min(panels.columns - task.columns.start);
        let mut output = self.output.from(task.pixels.start, task.group * panels.columns + task.columns.start);
        let mut block =
            Block { table: scratch.table, table_pitch: rows, runs: panels.runs, gap: panels.gap, ..Block::EMPTY };
        block.bias = self.bias[task.group * panels.padded + task.columns.start..].as_ptr();
        let is_in_place = output.dtype == DType::F32 && kept == columns;
        (block.sums, block.pitch) =
            if is_in_place { (output.start.cast(), output.pitch) } else { (scratch.sums, columns) };
        if is_in_place {
            block.addend = output.residual.take().map_or(null(), |residual| residual.cast());
        }
        let bounds = output.take_bounds();
        let is_finished = is_in_place && output.activation.is_none();
        // SAFETY: the caller's promise, and the scratch memory has room for the largest task.
        unsafe {
            self.fill_table(&task, scratch.table);
            for slice in 0..panels.slices() {
                let (terms, is_last) = (panels.terms(slice), slice + 1 == panels.slices());
                let (weights, bytes) = panels.part(task.group, slice, &task.columns);
                (block.skip, block.length, block.weights) = (terms.start, terms.len(), weights);
                if self.widens {
                    with_stored!(panels.dtype, T => widen::<T>(weights.cast(), bytes / 2, scratch.widened));
                    block.weights = scratch.widened.cast();
                }
                let (next, bytes) = if is_last {
                    let next = self.task((index + 1) % self.tasks());
                    panels.part(next.group, 0, &next.columns)
                } else {
                    panels.part(task.group, slice + 1, &task.columns)
                };
                let tiles = self.tiles.count(rows);
                let (next, bytes) = match self.even_step() {
                    // The weights stay, so the pixels are what comes from afar.
                    Some(step) if next == weights && tiles > 1 => {
                        ((*scratch.table).cast::<u8>().wrapping_add(2 * self.tiles.most_rows * step), rows * step)
                    }
                    _ => (next, if next != weights && tiles > 1 { bytes } else { 0 }),
                };
                block.fetch(next, bytes, tiles * columns.div_ceil(panels.width));
                block.bounds = bounds.filter(|_| is_last);
                let strip = (STRIP_SUMS / columns).div_ceil(self.tiles.most_rows).max(1);
                let strips = if is_last && !is_finished { tiles.div_ceil(strip) } else { 1 };
                for own in (0..strips).map(|strip| share(tiles, strips, strip)) {
                    let (top, bottom) = (own.start * rows / tiles, own.end * rows / tiles);
                    self.tiles.run(&mut block, top, bottom - top, columns);
                    if is_last && !is_finished {
                        output.from(top, 0).finish(
                            block.sums.add(top * block.pitch),
                            block.pitch,
                            [bottom - top, kept],
                        );
                    }
                }
                (block.bias, block.addend) = (null(), block.sums);
            }
        }
    }

    /// Writes where each run starts for each of the task's pixels.
    unsafe fn fill_table(&self, task: &Task, table: *mut Row) {
        let (images, count) = (self.images, task.pixels.len());
        let (rows, columns, zeros) = (&images.rows, &images.columns, self.zeros.ptr().cast_const());
        // SAFETY: the caller promises room for the table.
        let table = unsafe { std::slice::from_raw_parts_mut(table, self.panels.runs * count) };
        let spread = |entries: &mut [Row], first: *const u8, step: usize| {
            entries.iter_mut().enumerate().for_each(|(index, entry)| *entry = first.wrapping_add(index * step).cast());
        };
        if let Some(step) = self.even_step() {
            return spread(table, images.row(0, 0, task.group).wrapping_add(task.pixels.start * step), step);
        }
        let (taps, step) = (self.panels.runs / rows.taps, columns.stride * images.pixel_step);
        let (line, left) = (task.pixels.start / columns.outputs, task.pixels.start % columns.outputs);
        for (run, entries) in table.chunks_exact_mut(count).enumerate() {
            let (inside, mut entries) = (columns.inside(run % taps), entries);
            let shift = (run % taps * columns.dilation).wrapping_sub(columns.padding).wrapping_mul(images.pixel_step);
            let (mut image, mut y, mut left) = (line / rows.outputs, line % rows.outputs, left);
            while !entries.is_empty() {
                let piece;
                (piece, entries) = entries.split_at_mut(entries.len().min(columns.outputs - left));
                match rows.input(y, run / taps) {
                    Some(row) => {
                        let first = images.row(image, row, task.group).wrapping_add(shift).wrapping_add(left * step);
                        let [start, end] = [inside.start, inside.end].map(|x| x.saturating_sub(left).min(piece.len()));
                        spread(piece, first, step);
                        piece[..start].fill(zeros);
                        piece[end..].fill(zeros);
                    }
                    None => piece.fill(zeros),
                }
                (image, y, left) = if y + 1 == rows.outputs { (image + 1, 0, 0) } else { (image, y + 1, 0) };
            }
        }
    }

    /// The distance between the inputs of all neighbouring outputs, if they are the rows of a matrix.
    fn even_step(&self) -> Option<usize> {
        let Images { rows, columns, image_step, row_step, pixel_step, count, .. } = *self.images;
        let dims = [(columns.outputs, columns.stride * pixel_step), (rows.outputs, rows.stride * row_step)];
        let mut dims = dims.into_iter().chain([(count, image_step)]).filter(|&(size, _)| size > 1);
        let (size, step) = dims.next().unwrap_or((1, 0));
        let is_even = dims.try_fold(size * step, |span, (size, step)| (step == span).then_some(size * span)).is_some();
        (is_even && self.panels.runs == 1 && self.zeros.is_empty()).then_some(step)
    }
}

/// # Safety
/// Both sides have `count` elements.
#[inline(never)]
unsafe fn widen<T: Stored<Wide = f32>>(source: *const T, count: usize, target: *mut f32) {
    // SAFETY: the caller's promise.
    with_simd!(S => unsafe {
        let (source, target) = (source, target);
        for_vectors!(<S as Simd>::F32, count, |at, count| {
            T::load_first::<<S as Simd>::F32>(source.add(at), count).store_first(target.add(at), count);
        })
    })
}
