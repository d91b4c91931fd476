//! Fetching what the next panel needs while this one is computed.
//!
//! A tile reads short runs from many places, which the processor's own prefetcher does not foresee.
//!
//! A tile asks for those cache lines between its own steps, since a burst of requests would stall it.

use super::{DEPTH, Matrix};
use std::mem::MaybeUninit;

const LINE: usize = 64;

/// Any address in a cache line.
pub(super) type Line = *const u8;

/// Asks for a cache line. Any address will do.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast())
    };
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// As [`prefetch`], for a line that is needed within a few dozen cycles.
#[inline(always)]
pub(crate) fn prefetch_near<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as above.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast())
    };
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Evenly spaced runs of cache lines.
#[derive(Clone, Copy)]
pub(crate) struct Region {
    run: *const u8,
    stride: usize,
    runs: usize,
    lines: usize,
    /// How many lines of the first run have been fetched.
    fetched: usize,
    /// Over how many more panels the rest is spread.
    panels: usize,
}

impl Region {
    pub const NONE: Region = Region { run: std::ptr::null(), stride: 0, runs: 0, lines: 0, fetched: 0, panels: 1 };

    /// A part of a matrix, if that has a stride of 1.
    #[inline]
    pub fn of<T>(matrix: Matrix<T>, rows: usize, columns: usize) -> Region {
        let (runs, stride, length) = match (matrix.row, matrix.column) {
            (row, 1) if row == columns => (1, 0, rows * columns),
            (row, 1) => (rows, row, columns),
            (1, column) => (columns, column, rows),
            _ => return Region::NONE,
        };
        let (run, stride) = (matrix.start.cast::<u8>(), stride * size_of::<T>());
        let lines = ((run.addr() | stride) % LINE + length * size_of::<T>()).div_ceil(LINE);
        Region { run, stride, runs, lines, fetched: 0, panels: 1 }
    }

    #[inline]
    pub fn run<T: Copy>(start: *const T, length: usize) -> Region {
        Region::of(Matrix::by_rows(start, length), 1, length)
    }

    /// The same region, to be fetched during several panels.
    #[inline]
    pub fn spread_over(self, panels: usize) -> Region {
        Region { panels, ..self }
    }

    /// How many lines to fetch during each of the next panel's tiles.
    #[inline]
    pub(super) fn next_share(&mut self, tiles: usize) -> usize {
        if self.runs == 0 {
            return 0;
        }
        let panels = self.panels.max(1);
        self.panels = panels - 1;
        self.lines().div_ceil(panels * tiles)
    }

    /// How many lines are left.
    #[inline]
    pub(super) fn lines(&self) -> usize {
        self.runs * self.lines - self.fetched
    }

    /// Asks for the next `count` lines.
    #[inline(always)]
    pub(super) fn fetch(&mut self, mut count: usize) {
        while count > 0 && self.runs > 0 {
            prefetch(self.run.wrapping_add(self.fetched * LINE));
            (count, self.fetched) = (count - 1, self.fetched + 1);
            if self.fetched >= self.lines {
                (self.run, self.runs, self.fetched) = (self.run.wrapping_add(self.stride), self.runs - 1, 0);
            }
        }
    }

    /// Adds a new region's lines to a list.
    #[inline(always)]
    pub(super) fn take_all(self, list: &mut Lines) {
        let runs = (0..self.runs).map(|run| self.run.wrapping_add(run * self.stride));
        if self.lines > 1 || self.runs > list.room - list.count {
            return runs.for_each(|first| list.push(first, self.lines));
        }
        // Rows of a single line belong to a small tile, beside which a batch of stores for each would show.
        for (slot, line) in list.lines[list.count..][..self.runs].iter_mut().zip(runs) {
            slot.write(line);
        }
        list.count += self.runs;
    }

    /// Moves the next `count` lines to a list.
    #[inline(always)]
    pub(super) fn take(&mut self, mut count: usize, list: &mut Lines) {
        while count > 0 && self.runs > 0 {
            let end = self.lines.min(self.fetched + count);
            list.push(self.run.wrapping_add(self.fetched * LINE), end - self.fetched);
            (count, self.fetched) = (count - (end - self.fetched), end);
            if end == self.lines {
                (self.run, self.runs, self.fetched) = (self.run.wrapping_add(self.stride), self.runs - 1, 0);
            }
        }
    }
}

/// The lines that one tile will fetch.
pub(super) struct Lines {
    lines: [MaybeUninit<Line>; DEPTH + Lines::BATCH],
    count: usize,
    room: usize,
}

impl Lines {
    /// Addresses are written this many at a time, which is a few instructions.
    const BATCH: usize = 4;

    #[inline(always)]
    pub fn new() -> Self {
        Lines { lines: [MaybeUninit::uninit(); _], count: 0, room: 0 }
    }

    /// Empties the list, for a tile that can fetch `room` lines.
    #[inline(always)]
    pub fn start(&mut self, room: usize) {
        (self.count, self.room) = (0, room.min(DEPTH));
    }

    /// Adds consecutive lines. Those that find no room are fetched at once.
    #[inline(always)]
    fn push(&mut self, first: Line, count: usize) {
        let kept = count.min(self.room - self.count);
        for done in super::starts(kept, Self::BATCH) {
            for (line, slot) in self.lines[self.count + done..][..Self::BATCH].iter_mut().enumerate() {
                slot.write(first.wrapping_add((done + line) * LINE));
            }
        }
        self.count += kept;
        (kept..count).for_each(|line| prefetch(first.wrapping_add(line * LINE)));
    }

    #[inline(always)]
    pub fn as_slice(&self) -> &[Line] {
        // SAFETY: `count` only grows over lines that have been written.
        unsafe { std::slice::from_raw_parts(self.lines.as_ptr().cast(), self.count) }
    }
}
