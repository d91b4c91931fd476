//! A convolution of bytes as a matrix multiplication.
//!
//! The patch of each pixel of a chunk is copied into a row, and tiles multiply those rows by panels of the weight. A
//! pointwise layer reads its rows in place. Without VNNI, the tile depends on how many of the weight's products are
//! sure to fit 16 bits together.

use super::conv::{Geometry, Job};
use super::dot::{Dot, MAX_WIDTH, STRIP};
use super::matrix::LINE;
use super::schedule::Schedule;
use crate::gemm::prefetch;
use crate::memory::Workspace;
use crate::threads::{Shared, parallel_for};
use rushlight_base::Result;
use rushlight_base::primitive::PANEL;
use std::ops::Range;

/// The weight as `[groups, panels, terms / 4, PANEL, 4]`. The terms go by row, column and channel.
pub(super) struct Panels {
    values: Workspace<i8>,
    /// Of each output's weights, as `[groups, panels, PANEL]`.
    sums: Workspace<i32>,
    /// The terms of a tap: its channels, made even.
    slot: usize,
    /// A multiple of 8.
    terms: usize,
    /// Whether 4, 2 or only 1 of the products that meet in half a lane are sure to fit.
    run: usize,
}

impl Panels {
    pub fn new(weight: &[i8], geometry: &Geometry) -> Result<Panels> {
        let Geometry { kernel: [height, width], groups, channels, outputs, .. } = *geometry;
        let (taps, slot, panels) = (height * width, channels.next_multiple_of(2), outputs.div_ceil(PANEL));
        let terms = (taps * slot).next_multiple_of(8);
        let (values, sums) =
            (Workspace::<i8>::new(groups * panels * PANEL * terms)?, Workspace::<i32>::new(groups * panels * PANEL)?);
        let (all_values, all_sums, run) = (Shared(values.ptr()), Shared(sums.ptr()), parking_lot::Mutex::new(4));
        parallel_for(groups * panels, (1usize << 11).div_ceil(terms), |range| {
            let mut row = vec![0i8; terms];
            for panel in range {
                // SAFETY: this panel is this task's.
                let (values, sums) = unsafe {
                    let values = all_values.at(panel * PANEL * terms).cast::<[[i8; 4]; PANEL]>();
                    (
                        std::slice::from_raw_parts_mut(values, terms / 4),
                        &mut *all_sums.at(panel * PANEL).cast::<[i32; PANEL]>(),
                    )
                };
                for (lane, output) in (panel % panels * PANEL..).take(PANEL).enumerate() {
                    let first = (panel / panels * outputs + output) * channels * taps;
                    match taps {
                        _ if output >= outputs => row.fill(0),
                        1 => row[..channels].copy_from_slice(&weight[first..][..channels]),
                        _ => {
                            for (tap, slot) in row.chunks_mut(slot).take(taps).enumerate() {
                                let filters = weight[first..][..channels * taps].chunks_exact(taps);
                                slot.iter_mut().zip(filters).for_each(|(term, filter)| *term = filter[tap]);
                            }
                        }
                    }
                    sums[lane] = row.iter().map(|&term| i32::from(term)).sum();
                    values.iter_mut().zip(row.as_chunks().0).for_each(|(line, four)| line[lane] = *four);
                }
                let (own, mut run) = (longest_run(values), run.lock());
                *run = own.min(*run);
            }
        });
        Ok(Panels { values, sums, slot, terms, run: run.into_inner() })
    }

    pub fn weight(&self, geometry: &Geometry, output: usize, channel: usize, tap: usize) -> i8 {
        let (own, term) = (output % geometry.outputs, tap * self.slot + channel);
        let panel = output / geometry.outputs * geometry.outputs.div_ceil(PANEL) + own / PANEL;
        self.values[panel * PANEL * self.terms + term / 4 * LINE + own % PANEL * 4 + term % 4]
    }

    /// # Safety
    /// As for `Convolution::run`.
    pub unsafe fn run<D: Dot>(&self, job: &Job<'_>) -> Result<()> {
        let Job { geometry, finish, x, residual, y } = *job;
        let (pixels, outputs) = (y.numel() / y.shape[3], geometry.outputs);
        let is_pointwise = (geometry.kernel, geometry.stride, geometry.padding) == ([1; 2], [1; 2], [0; 2]);
        let in_place = is_pointwise && geometry.channels == self.terms;
        let weights = geometry.groups * outputs * self.terms;
        let schedule = Schedule::new(pixels, self.terms, weights, tile_rows::<D>());
        let stage_bytes = schedule.chunk_rows() * STRIP * size_of::<f32>();
        // Rows that are a power of two apart would fall into few sets of the cache.
        let patch_pitch = self.terms + if self.terms.is_multiple_of(512) { LINE } else { 0 };
        let bytes = stage_bytes + if in_place { 0 } else { schedule.chunk_rows() * patch_pitch };
        schedule.run([geometry.groups, outputs.div_ceil(STRIP)], bytes, &|memory, is_prepared, group, rows, strips| {
            // SAFETY: the memory is this worker's, and has room for both parts. The buffers are the caller's promise.
            unsafe {
                let (stage, mut patches) = (memory.cast::<f32>(), (memory.add(stage_bytes), patch_pitch));
                if in_place {
                    patches = (x.address.add(rows.start * x.shape[3] + group * geometry.channels), x.shape[3]);
                } else if !is_prepared {
                    self.copy_patches(job, group, rows.clone(), patches);
                }
                for column in strips.map(|strip| strip * STRIP) {
                    let columns = STRIP.min(outputs - column);
                    let (first, panels) = (group * outputs.div_ceil(PANEL) + column / PANEL, columns.div_ceil(PANEL));
                    self.multiply::<D>(first..first + panels, geometry.zero_point, patches, rows.len(), stage);
                    let start = [rows.start, group * outputs + column];
                    finish.run((stage, panels * PANEL), start, [rows.len(), columns], residual, y);
                }
            }
        })
    }

    /// Terms whose weight is only padding get any bytes.
    unsafe fn copy_patches(
        &self,
        job: &Job<'_>,
        group: usize,
        pixels: Range<usize>,
        (mut target, pitch): (*mut u8, usize),
    ) {
        let Geometry { kernel, stride, padding, dilation, channels, zero_point, .. } = *job.geometry;
        let ([height, width, apart], [rows, columns]) =
            ([1, 2, 3].map(|dim| job.x.shape[dim]), [1, 2].map(|dim| job.y.shape[dim]));
        let (line, are_adjacent) =
            (kernel[1] * self.slot, dilation[1] == 1 && apart == self.slot && job.geometry.groups == 1);
        let (mut image, mut row, mut column) =
            (pixels.start / (rows * columns), pixels.start / columns % rows, pixels.start % columns);
        for _ in pixels {
            // Places in the padding before the image wrap around, and so lie past its end too.
            let (top, left) =
                ((row * stride[0]).wrapping_sub(padding[0]), (column * stride[1]).wrapping_sub(padding[1]));
            let is_one_run = are_adjacent && left < width && left + kernel[1] <= width;
            for down in 0..kernel[0] {
                // SAFETY: the taps that are read lie in the image, and the caller has room for the patch.
                unsafe {
                    let (at, to) = (top.wrapping_add(down * dilation[0]), target.add(down * line));
                    if at >= height {
                        to.write_bytes(zero_point, line);
                        continue;
                    }
                    let source = job.x.address.add((image * height + at) * width * apart + group * channels);
                    if is_one_run {
                        copy_run(source.add(left * apart), to, line);
                        continue;
                    }
                    for across in 0..kernel[1] {
                        match (left.wrapping_add(across * dilation[1]), to.add(across * self.slot)) {
                            (at, to) if at < width => copy_run(source.add(at * apart), to, channels),
                            (_, to) => to.write_bytes(zero_point, channels),
                        }
                    }
                }
            }
            (target, column) = (target.wrapping_add(pitch), column + 1);
            if column == columns {
                (image, row, column) = if row + 1 == rows { (image + 1, 0, 0) } else { (image, row + 1, 0) };
            }
        }
    }

    /// Stores the sums of `rows` patches with these panels in `stage`, as floats.
    unsafe fn multiply<D: Dot>(
        &self,
        panels: Range<usize>,
        zero_point: u8,
        patches: (*mut u8, usize),
        rows: usize,
        stage: *mut f32,
    ) {
        let (pitch, mut panel) = (panels.len() * PANEL, panels.start);
        while panel < panels.end {
            let count = 1 << (D::WIDTH * D::LANES / PANEL).min(panels.end - panel).ilog2();
            let mut starts = [0; STRIP];
            for (start, sum) in starts.iter_mut().zip(&self.sums[panel * PANEL..][..count * PANEL]) {
                *start = sum.wrapping_mul(D::BIAS - i32::from(zero_point));
            }
            let column = Column {
                values: self.values[panel * PANEL * self.terms..].as_ptr().cast(),
                terms: self.terms,
                starts: &starts,
                patches,
                rows,
                stage: (stage.wrapping_add((panel - panels.start) * PANEL), pitch),
            };
            macro_rules! run {
                ($panels:literal, $run:literal) => {
                    D::enter(
                        // SAFETY: the caller promises the patches and the stage, and the panels lie in the weight.
                        #[inline(always)]
                        || unsafe { column.run::<D, $panels, $run>() },
                    )
                };
            }
            match (count, self.run) {
                (4, _) if const { D::WIDTH * D::LANES == STRIP } => run!(4, 4),
                (2, _) if const { D::WIDTH * D::LANES == STRIP } => run!(2, 4),
                (_, 1) if const { D::HALVES } => run!(1, 1),
                (_, 2) if const { D::HALVES } => run!(1, 2),
                _ => run!(1, 4),
            }
            panel += count;
        }
    }
}

/// Bytes up to 255 times weights whose positive ones, and whose negative ones, add up to 128 at most, fit 16 bits.
fn longest_run(panel: &[[[i8; 4]; PANEL]]) -> usize {
    let (mut pairs, mut fours) = ([0i16; 2 * PANEL], [0i16; 2 * PANEL]);
    let sides = |line: &[[i8; 4]; PANEL], half: usize| {
        let [a, b] = line.as_flattened().as_chunks::<2>().0[half].map(i16::from);
        [a.max(0) + b.max(0), -(a.min(0) + b.min(0))]
    };
    for [first, second] in panel.as_chunks().0 {
        for half in 0..2 * PANEL {
            let ([a, b], [c, d]) = (sides(first, half), sides(second, half));
            (pairs[half], fours[half]) = (pairs[half].max(a.max(b).max(c.max(d))), fours[half].max((a + c).max(b + d)));
        }
    }
    let fit = |sums: [i16; 2 * PANEL]| sums.iter().all(|&sum| sum <= 128);
    1 << (usize::from(fit(pairs)) + usize::from(fit(fours)))
}

/// A call costs more than a short run does.
#[inline(always)]
unsafe fn copy_run(source: *const u8, target: *mut u8, length: usize) {
    // SAFETY: the caller promises `length` bytes on both sides, and each pair of copies covers just those.
    unsafe {
        let both_ends = |size: usize| {
            source.copy_to_nonoverlapping(target, size);
            source.add(length - size).copy_to_nonoverlapping(target.add(length - size), size);
        };
        match length {
            4..8 => both_ends(4),
            8..16 => both_ends(8),
            16..=32 => both_ends(16),
            _ => source.copy_to_nonoverlapping(target, length),
        }
    }
}

const fn tile_rows<D: Dot>() -> usize {
    if D::HALVES { 4 } else { 6 }
}

/// The tiles that share some panels.
#[derive(Clone, Copy)]
struct Column<'a> {
    values: *const u8,
    terms: usize,
    /// What the sums start from, to undo the input's zero point.
    starts: &'a [i32; STRIP],
    patches: (*mut u8, usize),
    rows: usize,
    stage: (*mut f32, usize),
}

impl Column<'_> {
    #[inline(always)]
    unsafe fn run<D: Dot, const PANELS: usize, const RUN: usize>(self) {
        // The tiles share the requests for the next panels, of which each makes one for each panel in a step.
        let stride = (2 * LINE).div_ceil(self.rows.div_ceil(tile_rows::<D>())).min(LINE);
        let (mut wanted, mut row) = (self.values.wrapping_add(PANELS * PANEL * self.terms), 0);
        while row < self.rows {
            // SAFETY: the caller's promise, for rows that exist.
            row += unsafe {
                match self.rows - row {
                    6.. if const { !D::HALVES } => self.tile::<D, 6, PANELS, RUN>(row, &mut wanted, stride),
                    4.. if const { D::HALVES } => self.tile::<D, 4, PANELS, RUN>(row, &mut wanted, stride),
                    _ => self.tile::<D, 1, PANELS, RUN>(row, &mut wanted, stride),
                }
            };
        }
    }

    /// Answers `ROWS`.
    #[inline(always)]
    unsafe fn tile<D: Dot, const ROWS: usize, const PANELS: usize, const RUN: usize>(
        self,
        first: usize,
        wanted: &mut *const u8,
        stride: usize,
    ) -> usize {
        let (width, zero) = (PANELS * PANEL / D::LANES, D::splat(0));
        let ((patches, apart), (stage, pitch)) = (self.patches, self.stage);
        // SAFETY: the caller promises these rows of the patches and the stage, and the panels.
        unsafe {
            let mut starts = [zero; MAX_WIDTH];
            for (vector, start) in starts.iter_mut().enumerate().take(width) {
                *start = D::load(self.starts.as_ptr().add(vector * D::LANES).cast());
            }
            let mut sums = [starts; ROWS];
            for step in 0..self.terms / 8 {
                for _ in 0..PANELS {
                    prefetch(*wanted);
                    *wanted = wanted.wrapping_add(stride);
                }
                let line = |vector: usize, line: usize| {
                    let output = vector * D::LANES;
                    self.values.add(output / PANEL * PANEL * self.terms + (2 * step + line) * LINE + output % PANEL * 4)
                };
                let word = |row: usize, line: usize| {
                    patches.add((first + row) * apart + 8 * step + 4 * line).cast::<u32>().read_unaligned()
                };
                // Without halves, one line at a time leaves more registers for the sums.
                for half in 0..if D::HALVES { 1 } else { 2 } {
                    let mut weights = [[zero; 2]; MAX_WIDTH];
                    for (vector, weights) in weights.iter_mut().enumerate().take(width) {
                        *weights = [D::load(line(vector, half)), D::load(line(vector, 1))];
                    }
                    for (row, sums) in sums.iter_mut().enumerate() {
                        let terms = [D::splat(word(row, half)).unsigned(), D::splat(word(row, 1)).unsigned()];
                        for (sum, weights) in sums.iter_mut().zip(weights).take(width) {
                            *sum = if D::HALVES {
                                sum.dot_twice::<RUN>(terms, weights)
                            } else {
                                sum.dot(terms[0], weights[0])
                            };
                        }
                    }
                }
            }
            for (row, sums) in sums.iter().enumerate() {
                for (vector, sum) in sums.iter().enumerate().take(width) {
                    sum.to_float().store(stage.add((first + row) * pitch + vector * D::LANES));
                }
            }
        }
        ROWS
    }
}
