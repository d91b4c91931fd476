//! Weights in the order that tiles read them.
//!
//! An output's sum has runs of terms that are neighbours in the input: one run for each tap, or with few channels one
//! for each row of taps. A slice is the same stretch of every run, and is summed in registers. The order in memory is
//! `[group, slice, panel, run, term, column]`, so that neighbouring panels of a slice are one stream.

use super::tile::Tiles;
use crate::gemm::TASK_COST;
use crate::memory::Workspace;
use crate::threads::{Shared, parallel_for};
use rushlight_base::{Buffer, DType, Result};
use std::ops::Range;

/// The most terms of a slice, unless there are very many runs.
const DEPTH: usize = 768;
/// Slices are multiples of a cache line of terms.
const LINE_TERMS: usize = 16;

pub(super) struct Panels {
    memory: Workspace<u8>,
    pub dtype: DType,
    /// Whether a term is a pair of bfloat16 channels. An odd number of channels gains a zero.
    pub has_pairs: bool,
    /// Whether a run is a whole row of taps.
    pub joins_taps: bool,
    pub groups: usize,
    /// A group's output channels, and as many rounded up to whole vectors.
    pub columns: usize,
    pub padded: usize,
    /// The columns of a panel. The last may have half as many.
    pub width: usize,
    pub runs: usize,
    /// The terms of a run, and those of them that a slice takes.
    pub length: usize,
    pub slice: usize,
    /// Unused terms behind each run of a panel.
    pub gap: usize,
}

impl Panels {
    /// # Safety
    /// `weight` is a valid `[outputs, inputs / groups, rows, columns]`.
    pub unsafe fn pack(weight: &Buffer<'_>, groups: usize, suits_winograd: bool, joins_taps: bool) -> Result<Panels> {
        // Winograd's method widens the weights, and reads all runs at once, which must not share a set of the cache.
        let has_pairs = weight.dtype == DType::BF16 && !suits_winograd && Tiles::of_pairs().is_some();
        let gap = usize::from(suits_winograd);
        let (lanes, columns) = (Tiles::of(DType::F32).lanes, weight.shape[0] / groups);
        let (terms, joined) = (weight.shape[1].div_ceil(1 + usize::from(has_pairs)), weight.shape[3]);
        let taps = weight.shape[2] * weight.shape[3];
        let (runs, length) = if joins_taps { (taps / joined, joined * terms) } else { (taps, terms) };
        let most = if runs == 1 { DEPTH } else { 1 << (DEPTH / runs).max(LINE_TERMS).ilog2() };
        let slice = length.div_ceil(length.div_ceil(most)).next_multiple_of(LINE_TERMS).min(length);
        let (padded, term_size) = (columns.next_multiple_of(lanes), if has_pairs { 4 } else { weight.dtype.size() });
        let memory = Workspace::new(groups * padded * runs * (length + length.div_ceil(slice) * gap) * term_size)?;
        let (dtype, width) = (weight.dtype, 2 * lanes);
        let mut panels =
            Panels { memory, dtype, has_pairs, joins_taps, groups, columns, padded, width, runs, length, slice, gap };
        if panels.bytes() > weight.numel() * dtype.size() {
            panels.memory.fill(0);
        }
        // SAFETY: the caller's promise.
        unsafe { panels.exchange(weight, true) };
        Ok(panels)
    }

    /// # Safety
    /// `weight` is writable, and has the shape and dtype of what was packed.
    pub unsafe fn unpack(&self, weight: &Buffer<'_>) {
        // SAFETY: the caller's promise.
        unsafe { self.exchange(weight, false) }
    }

    pub fn bytes(&self) -> usize {
        self.memory.len()
    }

    /// The bytes of one term of one column.
    #[inline]
    pub fn term_size(&self) -> usize {
        if self.has_pairs { 4 } else { self.dtype.size() }
    }

    #[inline]
    pub fn slices(&self) -> usize {
        self.length.div_ceil(self.slice)
    }

    /// The terms of each run that a slice takes.
    #[inline]
    pub fn terms(&self, slice: usize) -> Range<usize> {
        slice * self.slice..self.length.min((slice + 1) * self.slice)
    }

    /// Where a slice's panels start for these columns, and how many bytes they have.
    #[inline]
    pub fn part(&self, group: usize, slice: usize, columns: &Range<usize>) -> (*const u8, usize) {
        let (terms, column_size) = (self.terms(slice), self.runs * self.term_size());
        let (before, held) =
            (group * self.length + terms.start + (group * self.slices() + slice) * self.gap, terms.len() + self.gap);
        let offset = before * self.padded + columns.start * held;
        (self.memory.ptr().wrapping_add(offset * column_size), columns.len() * held * column_size)
    }

    /// Copies every weight to its place in the panels, or back.
    unsafe fn exchange(&self, weight: &Buffer<'_>, packs: bool) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.dtype.size() {
                2 => self.exchange_as::<u16>(weight, packs),
                _ => self.exchange_as::<u32>(weight, packs),
            }
        }
    }

    unsafe fn exchange_as<T: Copy>(&self, weight: &Buffer<'_>, packs: bool) {
        let (shape, strides, plain) = (weight.shape, weight.strides, Shared(weight.ptr::<T>()));
        let (panels, packing) = (self.padded.div_ceil(self.width), 1 + usize::from(self.has_pairs));
        let (terms, cost) = (shape[1].div_ceil(packing), 4 * self.width * self.runs * self.length);
        parallel_for(self.groups * panels, TASK_COST / cost, |range| {
            for (group, left) in range.map(|index| (index / panels, index % panels * self.width)) {
                let columns = left..self.padded.min(left + self.width);
                let filters = plain.at((group * self.columns + left) * strides[0]);
                for (channel, y) in (0..shape[1]).flat_map(|channel| (0..shape[2]).map(move |y| (channel, y))) {
                    for x in 0..shape[3] {
                        let term = channel / packing;
                        let (run, term) =
                            if self.joins_taps { (y, x * terms + term) } else { (y * shape[3] + x, term) };
                        let slice = term / self.slice;
                        let row = run * (self.terms(slice).len() + self.gap) + term % self.slice;
                        let packed = self.part(group, slice, &columns).0.cast::<T>().cast_mut();
                        // SAFETY: the indices lie within both arrays, and each task has panels of its own.
                        unsafe {
                            let packed = packed.add(row * columns.len() * packing + channel % packing);
                            let plain = filters.add(channel * strides[1] + y * strides[2] + x * strides[3]);
                            for column in 0..self.width.min(self.columns - left) {
                                let (packed, plain) = (packed.add(column * packing), plain.add(column * strides[0]));
                                if packs { *packed = *plain } else { *plain = *packed }
                            }
                        }
                    }
                }
            }
        });
    }
}
