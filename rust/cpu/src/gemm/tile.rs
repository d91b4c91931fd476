//! The register tile that products, convolutions, recurrent layers and attention all run on.
//!
//! It broadcasts elements of `a` against rows of `b`. Tables say where each lies, so an operand can be a strided matrix
//! or the shifted pixels of an image, without a copy. Each output is one chain of multiply-adds in the order of the
//! table, so its bits do not depend on the tile's shape or on its place in the tile.

use super::{Matrix, Product, Region, prefetch, starts};
use crate::number::inlined;
use crate::simd::{Real, Simd, Vector, at_level};
use std::mem::MaybeUninit;

/// The most steps that are summed in one chain. Longer sums add up such chains.
pub(crate) const DEPTH: usize = 256;
const MAX_ROWS: usize = 8;

/// One term of the sum: an offset within every row of `a`, and the offset of a row of `b`.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    pub a: usize,
    pub b: usize,
}

/// Where an operand's rows start.
#[derive(Clone, Copy)]
pub(crate) enum Rows<'a> {
    Every(usize),
    At(&'a [usize]),
}

impl Rows<'_> {
    #[inline(always)]
    pub fn offset(self, row: usize) -> usize {
        match self {
            Rows::Every(stride) => row * stride,
            Rows::At(offsets) => offsets[row],
        }
    }
}

/// `c = a @ b + addend` for at most one tile's width of columns.
#[derive(Clone, Copy)]
pub(crate) struct Panel<'a, T> {
    pub rows: usize,
    pub columns: usize,
    pub steps: &'a [Step],
    pub a: *const T,
    pub a_rows: Rows<'a>,
    /// Its rows are read in whole vectors.
    pub b: *const T,
    /// Its column stride is 0 or 1. It may be `c`.
    pub addend: Option<Matrix<T>>,
    pub c: *mut T,
    pub c_stride: usize,
}

/// Computes a number of tiles, one below the other, from a first row.
type Kernel<T> = unsafe fn(&Panel<'_, T>, usize, usize);

const fn max_rows(registers: usize, vectors: usize) -> usize {
    match (registers, vectors) {
        (32, 4) | (16, 2) => 6,
        (32, _) | (16, 1) => MAX_ROWS,
        _ => 0,
    }
}

/// The current level's tiles.
#[derive(Clone, Copy)]
pub(crate) struct Tiles<T: 'static> {
    pub lanes: usize,
    /// Whether an element of `a` or `b` is two bfloat16 terms.
    pub takes_pairs: bool,
    registers: usize,
    kernels: &'static [[Kernel<T>; MAX_ROWS]; 4],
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

impl Tiles<f32> {
    /// The tiles for pairs of bfloat16, if the processor has their dot product and the level allows it.
    #[inline]
    pub fn of_pairs() -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        if crate::simd::level() == crate::simd::Level::Avx512 && is_x86_feature_detected!("avx512bf16") {
            return Some(Tiles { takes_pairs: true, kernels: const { &table!(pair_kernel) }, ..Tiles::current() });
        }
        None
    }
}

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
        }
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

    /// As [`Tiles::run`], and fetches a share of each of up to three regions before each tile.
    pub unsafe fn run_fetching(&self, mut panel: Panel<'_, T>, ahead: &mut [Region]) {
        let vectors = self.vectors(panel.columns);
        let kernels = &self.kernels[vectors - 1];
        // Two neighbouring heights cover the rows, so that no short tile is left to wait on its own latency.
        let tiles =
            if max_rows(self.registers, vectors) == 6 { panel.rows.div_ceil(6) } else { panel.rows.div_ceil(8) };
        let (height, taller) = (panel.rows / tiles, panel.rows % tiles);
        let steps = panel.steps;
        let length = chain_length(steps.len());
        let mut shares = [0; 3];
        for (share, region) in shares.iter_mut().zip(&mut *ahead) {
            *share =
                region.next_share(if length == steps.len() { tiles } else { tiles * steps.len().div_ceil(length) });
        }
        for chain in steps.chunks(length) {
            panel.steps = chain;
            // SAFETY: the tiles cover the panel's rows exactly.
            unsafe {
                if shares == [0; 3] {
                    if taller > 0 {
                        kernels[height](&panel, 0, taller);
                    }
                    kernels[height - 1](&panel, taller * (height + 1), tiles - taller);
                } else {
                    for tile in 0..tiles {
                        ahead.iter_mut().zip(shares).for_each(|(region, share)| region.fetch(share));
                        kernels[height - usize::from(tile >= taller)](&panel, tile * height + tile.min(taller), 1);
                    }
                }
            }
            panel.addend = Some(Matrix::by_rows(panel.c, panel.c_stride));
        }
    }

    /// Computes a product on this thread, with no copies.
    ///
    /// # Safety
    /// The matrices are valid. `b` and `c` are row-major, `b` can be read in whole vectors, and the addend's column
    /// stride is 0 or 1.
    pub unsafe fn multiply(&self, product: &Product<T>) {
        // SAFETY: the caller's promise.
        unsafe { self.multiply_fetching(product, &mut [], &mut |_, _| ()) }
    }

    /// As [`Tiles::multiply`]. It fetches `ahead`, which `before_chain` may change, given a chain's first term.
    pub unsafe fn multiply_fetching(
        &self,
        product: &Product<T>,
        ahead: &mut [Region],
        before_chain: &mut dyn FnMut(usize, &mut [Region]),
    ) {
        let &Product { m, k, n, a, b, mut addend, c } = product;
        let (depth, width) = (chain_length(k), self.panel_width(n));
        let mut table = [const { MaybeUninit::uninit() }; DEPTH];
        for (term, step) in table[..depth].iter_mut().enumerate() {
            step.write(Step { a: term * a.column, b: term * b.row });
        }
        let a_rows = Rows::Every(a.row);
        for first in starts(k, depth) {
            // SAFETY: `depth` steps were written.
            let steps = unsafe { std::slice::from_raw_parts(table.as_ptr().cast(), depth.min(k - first)) };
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

unsafe fn kernel<S: Simd, T: Real, const ROWS: usize, const VECTORS: usize>(
    panel: &Panel<'_, T>,
    first_row: usize,
    tiles: usize,
) {
    if const { ROWS <= max_rows(S::REGISTERS, VECTORS) } {
        S::enter(
            #[inline(always)]
            move || {
                for index in 0..tiles {
                    // SAFETY: the caller's promise.
                    unsafe {
                        tile::<T::Vec<S>, ROWS, VECTORS>(
                            panel,
                            first_row + index * ROWS,
                            inlined!(|a: T::Vec<S>, b, sum| a.mul_add(b, sum)),
                        )
                    }
                }
            },
        )
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512bf16,bmi1,bmi2")]
unsafe fn pair_kernel<const ROWS: usize, const VECTORS: usize>(panel: &Panel<'_, f32>, first_row: usize, tiles: usize) {
    use crate::simd::avx512::F32x16;
    if const { ROWS <= max_rows(32, VECTORS) } {
        for top in (0..tiles).map(|index| first_row + index * ROWS) {
            // SAFETY: the caller's promise, and `of_pairs` has detected the instruction.
            unsafe { tile::<F32x16, ROWS, VECTORS>(panel, top, |a, b, sum| a.dot_pairs(b, sum)) }
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn tile<V: Vector, const ROWS: usize, const VECTORS: usize>(
    panel: &Panel<'_, V::Elem>,
    top: usize,
    accumulate: impl Fn(V, V, V) -> V,
) {
    // SAFETY: the caller promises the panel's memory, and that it has these rows. Only `b` is read past `columns`.
    unsafe {
        let mut a = [panel.a; ROWS];
        for row in 0..ROWS {
            a[row] = panel.a.add(panel.a_rows.offset(top + row));
        }
        // Rows that lie far apart belong to an output, and not to scratch memory that is in cache already.
        if panel.c_stride > 64 {
            for row in 0..ROWS {
                for line in 0..(VECTORS * size_of::<V>()).div_ceil(64) {
                    prefetch(panel.c.add((top + row) * panel.c_stride).wrapping_byte_add(64 * line));
                }
            }
        }
        let mut sums = [[V::zero(); VECTORS]; ROWS];
        for step in panel.steps {
            let mut b = [V::zero(); VECTORS];
            for vector in 0..VECTORS {
                b[vector] = V::load(panel.b.add(step.b + vector * V::LANES));
            }
            for row in 0..ROWS {
                let factor = V::splat(*a[row].add(step.a));
                for vector in 0..VECTORS {
                    sums[row][vector] = accumulate(factor, b[vector], sums[row][vector]);
                }
            }
        }
        let tail = panel.columns - (VECTORS - 1) * V::LANES;
        let count = |vector| if vector + 1 < VECTORS { V::LANES } else { tail };
        if let Some(addend) = panel.addend {
            for row in 0..ROWS {
                let source = addend.start.add((top + row) * addend.row);
                for vector in 0..VECTORS {
                    let term = match addend.column {
                        0 => V::splat(*source),
                        _ => V::load_first(source.add(vector * V::LANES), count(vector)),
                    };
                    sums[row][vector] = sums[row][vector] + term;
                }
            }
        }
        let (c, c_stride) = (panel.c, panel.c_stride);
        for row in 0..ROWS {
            for vector in 0..VECTORS {
                sums[row][vector].store_first(c.add((top + row) * c_stride + vector * V::LANES), count(vector));
            }
        }
    }
}
