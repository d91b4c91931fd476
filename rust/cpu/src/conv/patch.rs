//! The input of a block of outputs, copied with its padding so that each pixel's channels are consecutive.

use super::geometry::{Block, Grid, Pass, Strips, Tap};
use super::transposer::Transposer;
use crate::gemm::{Matrix, Region};
use crate::memory::Workspace;
use crate::simd::{MAX_LANES, Real, Stored};
use rushlight_base::Result;
use std::ops::Range;

/// The shape of the copies: `[images, depth slots, row slots, column slots, pitch]`.
pub(super) struct PatchLayout<'a> {
    pub pass: &'a Pass,
    pub grid: Grid,
    pub images: usize,
    /// The room for one pixel's channels.
    pub pitch: usize,
    /// If the copies hold pairs of bfloat16: how far after each element of the source its partner lies.
    pub partner: Option<usize>,
    strips: [Strips; 3],
}

impl<'a> PatchLayout<'a> {
    /// Blocks of about `pixels` outputs, taken from several images if one has too few.
    pub fn new(pass: &'a Pass, pixels: usize, pitch: usize) -> Self {
        let grid = Grid::new(pass, pixels);
        let images = pass.images.div_ceil(pass.images.div_ceil((pixels / grid.pixels()).max(1)));
        let strips =
            [(0, 1), (1, grid.rows), (2, grid.columns)].map(|(dim, count)| Strips::new(&pass.axes[dim], count));
        PatchLayout { pass, grid, images, pitch, partner: None, strips }
    }

    pub fn paired(self, partner: Option<usize>) -> Self {
        PatchLayout { partner, ..self }
    }

    /// How many blocks cover all images. Those at one place are numbered together.
    pub fn count(&self) -> usize {
        self.grid.count() * self.pass.images.div_ceil(self.images)
    }

    pub fn pixels(&self) -> usize {
        self.images * self.grid.pixels()
    }

    /// The number on the grid, and the images, of block number `index`.
    fn locate(&self, index: usize) -> (usize, Range<usize>) {
        let batches = self.pass.images.div_ceil(self.images);
        let first = index % batches * self.images;
        (index / batches, first..self.pass.images.min(first + self.images))
    }

    /// How many outputs block number `index` really has.
    pub fn block_pixels(&self, index: usize) -> usize {
        let (place, images) = self.locate(index);
        images.len() * self.grid.block(place).pixels()
    }

    /// What a block reads of some channels, for fetching it ahead. The block may be one past the last. With the channels
    /// last it reads long runs, which the processor fetches by itself.
    pub fn source_region<T: Copy>(
        &self,
        index: usize,
        source: *const T,
        group: usize,
        channels: Range<usize>,
    ) -> Region {
        if index >= self.count() || self.pass.channels_last {
            return Region::NONE;
        }
        let (pass, (place, images)) = (self.pass, self.locate(index));
        let Block { origin, rows, columns } = self.grid.block(place);
        let (mut first, mut last) = (0, 0);
        for ((axis, start), count) in pass.axes.iter().zip(origin).zip([1, rows, columns]) {
            let nearest =
                |output: usize, tap: &Tap| (output * axis.stride).saturating_add_signed(tap.shift).min(axis.inputs - 1);
            first = first * axis.inputs + nearest(start, &axis.taps[0]);
            last = last * axis.inputs + nearest(start + count - 1, &axis.taps[axis.taps.len() - 1]);
        }
        let start =
            source.wrapping_add(pass.source_offset(images.start, group) + channels.start * pass.source_plane() + first);
        self.region(
            start,
            [images.len(), channels.len(), last + 1 - first],
            [pass.source_offset(1, 0), pass.source_plane()],
        )
    }

    /// As [`PatchLayout::source_region`], for what a block writes. `scale` is how many places an output has along a row
    /// and along a column.
    pub fn target_region<T: Copy>(
        &self,
        index: usize,
        target: *const T,
        group: usize,
        channels: Range<usize>,
        scale: usize,
    ) -> Region {
        if index >= self.count() || self.pass.channels_last {
            return Region::NONE;
        }
        let (pass, (place, images)) = (self.pass, self.locate(index));
        let Block { origin: [z, y, x], rows, columns } = self.grid.block(place);
        let first = pass.place([z, scale * y, scale * x]);
        let end = pass.target_plane().min(pass.place([z, scale * (y + rows) - 1, scale * (x + columns) - 1]) + 1);
        let start =
            target.wrapping_add(pass.target_offset(images.start, group) + channels.start * pass.target_plane() + first);
        self.region(start, [images.len(), channels.len(), end - first], [pass.target_offset(1, 0), pass.target_plane()])
    }

    fn region<T: Copy>(
        &self,
        start: *const T,
        [images, channels, length]: [usize; 3],
        [image, plane]: [usize; 2],
    ) -> Region {
        let is_dense = |length| length <= 16 * self.grid.pixels();
        match images {
            1 if is_dense(length) => Region::of(Matrix::by_rows(start, plane), channels, length),
            _ if is_dense(plane) => Region::of(Matrix::by_rows(start, image), images, channels * plane),
            _ => Region::NONE,
        }
    }

    /// The distance between slots along the depth, the rows and the columns.
    pub fn strides(&self) -> [usize; 3] {
        let row = self.strips[2].len() * self.pitch;
        [self.strips[1].len() * row, row, self.pitch]
    }

    pub fn image_size(&self) -> usize {
        self.strips[0].len() * self.strides()[0]
    }

    /// Each tap's weight offset, and its offset in the copy from an output's corner.
    pub fn taps(&self) -> Vec<(usize, usize)> {
        let strides = self.strides();
        self.pass.taps(|dim, tap| self.strips[dim].places[tap] * strides[dim])
    }

    /// The cost of copying one block, in the time of a vector multiply-add.
    pub fn cost(&self, lanes: usize) -> usize {
        let skipped = self.pass.axes[2].stride.div_ceil(self.pass.axes[2].taps.len()).min(lanes);
        self.images * self.image_size() / self.pitch * self.pitch.div_ceil(lanes) * (4 + 6 * skipped)
    }
}

/// A worker's copy of one block.
pub(super) struct Patch<T: Copy> {
    pub copy: Workspace<T>,
    pub block: Block,
    pub images: Range<usize>,
    transposer: Transposer,
    /// The block of the grid that the transposer and the padding are set for.
    place: Option<usize>,
}

impl<T: Real> Patch<T> {
    pub fn new(layout: &PatchLayout<'_>, lanes: usize) -> Result<Self> {
        let copy = Workspace::new(layout.images * layout.image_size() + MAX_LANES)?;
        Ok(Patch { copy, block: layout.grid.block(0), images: 0..0, transposer: Transposer::new(lanes), place: None })
    }

    /// Copies some of a group's `channels` for block number `index`. True if its place differs from the last one's.
    ///
    /// # Safety
    /// `source` is that of the layout's pass, and the channels fit the pitch.
    pub unsafe fn fill<S: Stored<Wide = T>>(
        &mut self,
        layout: &PatchLayout<'_>,
        index: usize,
        source: *const S,
        group: usize,
        channels: Range<usize>,
    ) -> bool {
        let (pass, (place, images)) = (layout.pass, layout.locate(index));
        let moved = self.place.replace(place) != Some(place);
        if moved {
            self.block = layout.grid.block(place);
            self.plan(layout);
        }
        self.images = images;
        for (slot, image) in self.images.clone().enumerate() {
            // SAFETY: the plan pairs pixels of a plane with slots of one image's copy.
            unsafe {
                let (plane, pixel) = pass.source_strides();
                let first = source.add(pass.source_offset(image, group) + channels.start * plane);
                let rows = self.copy.ptr().add(slot * layout.image_size());
                match pass.channels_last {
                    true => self.transposer.copy_to_rows(first, layout.partner, pixel, channels.len(), rows),
                    false => {
                        self.transposer.to_rows(first, layout.partner, plane, channels.len(), rows, channels.len())
                    }
                }
            }
        }
        moved
    }

    /// Pairs pixels with their slots, and clears the slots that are padding.
    fn plan(&mut self, layout: &PatchLayout<'_>) {
        let (axes, strides) = (&layout.pass.axes, layout.strides());
        // Padding sorts first, and the pixels follow in the order of their plane.
        let [depths, rows, columns] = [0, 1, 2].map(|dim| {
            let input = |&shift| axes[dim].input(self.block.origin[dim], shift);
            let mut slots: Vec<_> = layout.strips[dim].shifts.iter().map(input).zip(0..).collect();
            slots.sort_unstable();
            slots
        });
        self.transposer.clear();
        for &(z, depth) in &depths {
            for &(y, row) in &rows {
                let line = z.zip(y).map(|(z, y)| (z * axes[1].inputs + y) * axes[2].inputs);
                for &(x, column) in &columns {
                    let slot: usize = depth * strides[0] + row * strides[1] + column * strides[2];
                    match line.zip(x) {
                        Some((line, x)) => self.transposer.push(line + x, slot),
                        None => (0..layout.images).for_each(|image| {
                            self.copy[image * layout.image_size() + slot..][..layout.pitch].fill(T::ZERO);
                        }),
                    }
                }
            }
        }
    }

    /// Calls `visit(image, place, corner)` for the block's outputs in as many images as a copy has room for: the
    /// image's number in the block, the output's place in a target plane, and the offset that taps count from.
    pub fn each_output(&self, layout: &PatchLayout<'_>, mut visit: impl FnMut(usize, usize, usize)) {
        let ([_, row_stride, pitch], step) = (layout.strides(), layout.pass.axes[2].step);
        for image in 0..layout.images {
            for row in 0..self.block.rows {
                let (place, corner) =
                    (self.block.place(layout.pass, row, 0), image * layout.image_size() + row * row_stride);
                (0..self.block.columns).for_each(|column| visit(image, place + column * step, corner + column * pitch));
            }
        }
    }

    /// Lists each output's corner, and pairs one image's outputs with rows of results that are `width` long.
    pub fn plan_output(
        &self,
        layout: &PatchLayout<'_>,
        width: usize,
        corners: &mut Vec<usize>,
        output: &mut Transposer,
    ) {
        corners.clear();
        output.clear();
        self.each_output(layout, |image, place, corner| {
            if image == 0 {
                output.push(place, corners.len() * width);
            }
            corners.push(corner);
        });
    }

    /// Stores the block's results, `width` for each output, in some of a group's channels.
    ///
    /// # Safety
    /// `target` is that of the layout's pass, and `output` was planned for this block.
    pub unsafe fn store<S: Stored<Wide = T>>(
        &self,
        layout: &PatchLayout<'_>,
        output: &Transposer,
        results: *const T,
        width: usize,
        target: *mut S,
        group: usize,
        channels: Range<usize>,
    ) {
        let (pass, (plane, pixel)) = (layout.pass, layout.pass.target_strides());
        for (slot, image) in self.images.clone().enumerate() {
            // SAFETY: the caller's promise.
            unsafe {
                let first = target.add(pass.target_offset(image, group) + channels.start * plane);
                let rows = results.add(slot * self.block.pixels() * width);
                match pass.channels_last {
                    true => output.copy_from_rows(rows, first, pixel, channels.len()),
                    false => output.to_planes(rows, first, plane, channels.len()),
                }
            }
        }
    }

    pub fn pixels(&self) -> usize {
        self.images.len() * self.block.pixels()
    }
}
