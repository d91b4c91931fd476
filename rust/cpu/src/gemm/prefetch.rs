//! Fetching what the next panel needs while this one is computed.
//!
//! A tile reads short runs from many places, which the processor's own prefetcher does not foresee.

use super::Matrix;

const LINE: usize = 64;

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

    /// How many lines to fetch before each of the next panel's tiles.
    #[inline]
    pub(super) fn next_share(&mut self, tiles: usize) -> usize {
        if self.runs == 0 {
            return 0;
        }
        let panels = self.panels.max(1);
        self.panels = panels - 1;
        (self.runs * self.lines - self.fetched).div_ceil(panels * tiles)
    }

    /// Fetches the next `count` lines.
    #[inline]
    pub(super) fn fetch(&mut self, mut count: usize) {
        while count > 0 && self.runs > 0 {
            let end = self.lines.min(self.fetched + count);
            (self.fetched..end).for_each(|line| prefetch(self.run.wrapping_add(line * LINE)));
            (count, self.fetched) = (count - (end - self.fetched), end);
            if end == self.lines {
                (self.run, self.runs, self.fetched) = (self.run.wrapping_add(self.stride), self.runs - 1, 0);
            }
        }
    }
}
