//! The register tile that GEMMs, convolutions, recurrent layers and attention all run on.
//!
//! It broadcasts elements of `a` against rows of `b`. Strides or tables say where each lies, so an operand can be a
//! strided matrix or the shifted pixels of an image, without a copy. Each output is one chain of multiply-adds in the
//! order of the steps, so its bits do not depend on the tile's shape or on its place in the tile.

use super::kernel::{Kernel, MAX_ROWS, kernel, max_rows};
use super::prefetch::Lines;
use super::sweep::{Ahead, Sweep, Sweeper, sweeper};
use super::{Gemm, Matrix, Panel, Region, Rows, Step, Steps, starts};
use crate::simd::{Real, Simd, Vector, at_level};

/// The most steps that are summed in one chain. Longer sums add up such chains.
pub(crate) const DEPTH: usize = 256;

/// The current level's tiles.
#[derive(Clone, Copy)]
pub(crate) struct Tiles<T: 'static> {
    pub lanes: usize,
    /// Whether an element of `a` or `b` is two bfloat16 terms.
    pub takes_pairs: bool,
    registers: usize,
    kernels: &'static [[Kernel<T>; MAX_ROWS]; 4],
    sweeper: Sweeper<T>,
}

/// Every size of a kernel, by vectors and rows.
macro_rules! table {
    ($kernel:ident $($argument:ident)*) => { [table!(1, $kernel $($argument)*), table!(2, $kernel $($argument)*),
        table!(3, $kernel $($argument)*), table!(4, $kernel $($argument)*)] };
    ($vectors:literal, $kernel:ident $($argument:ident)*) => {
        [$kernel::<$($argument,)* 1, $vectors>, $kernel::<$($argument,)* 2, $vectors>, $kernel::<$($argument,)* 3, $vectors>,
         $kernel::<$($argument,)* 4, $vectors>, $kernel::<$($argument,)* 5, $vectors>, $kernel::<$($argument,)* 6, $vectors>,
         $kernel::<$($argument,)* 7, $vectors>, $kernel::<$($argument,)* 8, $vectors>]
    };
}

#[cfg(any(test, target_arch = "x86_64"))]
pub(super) use table;

impl<T: Real> Tiles<T> {
    #[inline]
    pub fn current() -> Self {
        at_level!(S => Self::at::<S>())
    }

    fn at<S: Simd>() -> Self {
        Tiles {
            lanes: T::Vec::<S>::LANES,
            takes_pairs: false,
            registers: S::REGISTERS,
            kernels: const { &table!(kernel S T) },
            sweeper: sweeper::<S, T>,
        }
    }

    /// The same shapes of tiles, with kernels for pairs.
    #[cfg(any(test, target_arch = "x86_64"))]
    pub(super) fn with_pairs(self, kernels: &'static [[Kernel<T>; MAX_ROWS]; 4], sweeper: Sweeper<T>) -> Self {
        Tiles { takes_pairs: true, kernels, sweeper, ..self }
    }

    /// The most columns that a panel has.
    #[inline]
    pub fn widest(&self) -> usize {
        self.registers / 8 * self.lanes
    }

    /// # Safety
    /// As for [`Tiles::run`], with the widest panels.
    #[inline]
    pub(super) unsafe fn sweep(&self, sweep: &Sweep<T>, ahead: &mut Ahead) {
        // SAFETY: the caller's promise.
        unsafe { (self.sweeper)(sweep, ahead) }
    }

    /// How many vectors hold `count` elements.
    #[inline]
    pub fn vectors(&self, count: usize) -> usize {
        (count + self.lanes - 1) >> self.lanes.trailing_zeros()
    }

    /// `count` rounded up to whole vectors.
    #[inline]
    pub fn padded(&self, count: usize) -> usize {
        self.vectors(count) * self.lanes
    }

    /// The width, in whole vectors, that splits `columns` most evenly into the fewest panels.
    #[inline]
    pub fn panel_width(&self, columns: usize) -> usize {
        let (vectors, most) = (self.vectors(columns), self.registers / 8);
        self.lanes * if vectors <= most { vectors } else { vectors.div_ceil(vectors.div_ceil(most)) }
    }

    /// Computes a panel, in chains of at most [`DEPTH`] steps. There is at least one step.
    ///
    /// # Safety
    /// All that the panel describes is readable, and `c` is writable.
    pub unsafe fn run(&self, panel: Panel<'_, T>) {
        // SAFETY: the caller's promise.
        unsafe { self.run_fetching(panel, &mut []) }
    }

    /// As [`Tiles::run`], and fetches a share of each of up to three regions during each tile.
    pub unsafe fn run_fetching(&self, whole: Panel<'_, T>, ahead: &mut [Region]) {
        let length = chain_length(whole.steps.count());
        let vectors = self.vectors(whole.columns);
        let kernels = &self.kernels[vectors - 1];
        // Two neighbouring heights cover the rows, so that no short tile is left to wait on its own latency.
        let tiles =
            if max_rows(self.registers, vectors) == 6 { whole.rows.div_ceil(6) } else { whole.rows.div_ceil(8) };
        let (height, taller) = (whole.rows / tiles, whole.rows % tiles);
        let terms = whole.steps.count();
        let mut shares = [0; 3];
        for (share, region) in shares.iter_mut().zip(&mut *ahead) {
            *share = region.next_share(if length >= terms { tiles } else { tiles * terms.div_ceil(length) });
        }
        for first in starts(terms, length) {
            let (mut panel, c) = (whole.with_terms(first, length), Matrix::by_rows(whole.c, whole.c_stride));
            if first > 0 {
                panel.addend = Some(c);
            }
            // SAFETY: the tiles cover the panel's rows exactly.
            unsafe {
                if shares == [0; 3] {
                    if taller > 0 {
                        kernels[height](&panel, 0, taller, &[]);
                    }
                    kernels[height - 1](&panel, taller * (height + 1), tiles - taller, &[]);
                    continue;
                }
                let (mut lines, each) = (Lines::new(), shares.iter().sum::<usize>());
                // Short tiles would feel a list and a call for each, so tiles of one height share them where they can.
                if !panel.has_distant_rows() && each <= panel.steps.count() && each * tiles <= DEPTH {
                    lines.start(DEPTH);
                    ahead.iter_mut().zip(shares).for_each(|(region, share)| region.take(share * tiles, &mut lines));
                    let (early, late) = lines.as_slice().split_at(lines.as_slice().len().min(each * taller));
                    if taller > 0 {
                        kernels[height](&panel, 0, taller, early);
                    }
                    kernels[height - 1](&panel, taller * (height + 1), tiles - taller, late);
                    continue;
                }
                for tile in 0..tiles {
                    let (top, rows) = (tile * height + tile.min(taller), height + usize::from(tile < taller));
                    lines.start(panel.steps.count());
                    if panel.has_distant_rows() {
                        Region::of(c.from(top, 0), rows, panel.columns).take_all(&mut lines);
                    }
                    ahead.iter_mut().zip(shares).for_each(|(region, share)| region.take(share, &mut lines));
                    kernels[rows - 1](&panel, top, 1, lines.as_slice());
                }
            }
        }
    }

    /// Computes a GEMM on this thread, with no copies.
    ///
    /// # Safety
    /// The matrices are valid. `b` and `c` are row-major, `b` can be read in whole vectors, and the addend's column
    /// stride is 0 or 1.
    pub unsafe fn multiply(&self, gemm: &Gemm<T>) {
        // SAFETY: the caller's promise.
        unsafe { self.multiply_fetching(gemm, &mut [], &mut |_, _| ()) }
    }

    /// As [`Tiles::multiply`]. It fetches `ahead`, which `before_chain` may change, given a chain's first term.
    pub unsafe fn multiply_fetching(
        &self,
        gemm: &Gemm<T>,
        ahead: &mut [Region],
        before_chain: &mut dyn FnMut(usize, &mut [Region]),
    ) {
        let &Gemm { m, k, n, a, b, mut addend, c } = gemm;
        let (depth, width) = (chain_length(k), self.panel_width(n));
        let a_rows = Rows::Every(a.row);
        for first in starts(k, depth) {
            let steps = Steps::Every(depth.min(k - first), Step { a: a.column, b: b.row });
            before_chain(first, ahead);
            for left in starts(n, width) {
                let (a, b, out) = (a.from(0, first).start, b.from(first, left).start, c.from(0, left).start.cast_mut());
                let (columns, addend) = (width.min(n - left), addend.map(|addend| addend.from(0, left)));
                let panel = Panel { rows: m, columns, steps, a, a_rows, b, addend, c: out, c_stride: c.row };
                // SAFETY: the caller's promise.
                unsafe { self.run_fetching(panel, ahead) };
            }
            addend = Some(c);
        }
    }
}

/// The length that splits a sum of `terms` most evenly into the fewest chains.
#[inline]
pub(crate) fn chain_length(terms: usize) -> usize {
    if terms <= DEPTH { terms } else { terms.div_ceil(terms.div_ceil(DEPTH)).next_multiple_of(16) }
}
