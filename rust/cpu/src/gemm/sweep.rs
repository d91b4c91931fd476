//! The inner loops of a large GEMM. `b` is packed and the rows of `a` are contiguous, so every step is a constant.
//!
//! A tile's rows of `a` stay in the L1 cache while they sweep over all panels of `b`, which come from the L2 cache. The
//! sums are those of `kernel.rs`, in the same order.

use super::kernel::{opaque, store_sums};
use super::prefetch::prefetch_near;
use super::{DEPTH, Matrix, Region};
use crate::number::inlined;
use crate::simd::{Real, Simd, Vector};
use std::array::from_fn;

/// The height of a tile.
pub(super) const ROWS: usize = 6;
/// The distance between packed rows of `a`. The extra keeps them in different sets of the cache.
pub(super) const PITCH: usize = DEPTH + 16;
/// The steps in one turn of the loop, and the turns between two rounds of fetching ahead.
const TURN: usize = 4;
const TURNS: usize = 16;
/// How many steps ahead a row of `b` is called to the L1 cache.
const LEAD: usize = 8;

/// `c = a @ b + addend` for whole tiles.
pub(super) struct Sweep<T> {
    pub tiles: usize,
    /// They follow each other in `b`, each with a row for every step.
    pub panels: usize,
    pub steps: usize,
    /// Its column stride is 1.
    pub a: Matrix<T>,
    pub b: *const T,
    /// Its column stride is 0 or 1. It may be `c`.
    pub addend: Option<Matrix<T>>,
    pub c: Matrix<T>,
}

/// Regions to fetch meanwhile, each with its number of lines for a round.
pub(super) type Ahead = [(Region, usize); 2];

pub(super) type Sweeper<T> = unsafe fn(&Sweep<T>, &mut Ahead);

/// How many rounds of fetching a tile has.
pub(super) fn rounds(steps: usize) -> usize {
    (steps / TURN).div_ceil(TURNS)
}

pub(super) unsafe fn sweeper<S: Simd, T: Real>(sweep: &Sweep<T>, ahead: &mut Ahead) {
    // SAFETY: the caller's promise.
    S::enter(
        #[inline(always)]
        || unsafe { at_width::<S, T::Vec<S>>(sweep, ahead, inlined!(|a: T::Vec<S>, b, sum| a.mul_add(b, sum))) },
    )
}

/// # Safety
/// All that the sweep describes is readable, and `c` is writable. The panels are as wide as the level's widest tile.
#[inline(always)]
pub(super) unsafe fn at_width<S: Simd, V: Vector>(
    sweep: &Sweep<V::Elem>,
    ahead: &mut Ahead,
    accumulate: impl Fn(V, V, V) -> V,
) {
    // SAFETY: the caller's promise.
    unsafe {
        if const { S::REGISTERS == 32 } {
            run::<V, 4>(sweep, ahead, accumulate)
        } else {
            run::<V, 2>(sweep, ahead, accumulate)
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn run<V: Vector, const VECTORS: usize>(
    sweep: &Sweep<V::Elem>,
    ahead: &mut Ahead,
    accumulate: impl Fn(V, V, V) -> V,
) {
    let width = VECTORS * V::LANES;
    // Wider panels are left to the processor, since a request for each line would cost as much as it saves.
    let fetches_b = const { VECTORS * size_of::<V>() == 64 };
    for top in (0..sweep.tiles).map(|tile| tile * ROWS) {
        let (mut b, a) = (sweep.b, from_fn::<_, ROWS, _>(|row| sweep.a.from(top + row, 0).start));
        for left in (0..sweep.panels).map(|panel| panel * width) {
            let (mut at, c) = (0, sweep.c.from(top, left));
            for row in 0..ROWS {
                for line in 0..(VECTORS * size_of::<V>()).div_ceil(64) {
                    prefetch_near(c.from(row, width - 1).start.wrapping_byte_sub(64 * line));
                }
            }
            let mut sums = [[V::zero(); VECTORS]; ROWS];
            // SAFETY: the caller promises the operands, and there are as many steps as they have.
            let mut step = inlined!(|at: usize| unsafe {
                if fetches_b {
                    prefetch_near(b.wrapping_add(LEAD * width));
                }
                let mut factors = [V::zero(); VECTORS];
                for vector in 0..VECTORS {
                    factors[vector] = V::load(b.add(vector * V::LANES));
                }
                for row in 0..ROWS {
                    let factor = V::splat(*a[row].add(at));
                    for vector in 0..VECTORS {
                        sums[row][vector] = accumulate(factor, factors[vector], sums[row][vector]);
                    }
                }
                b = b.add(width);
            });
            let mut turns = sweep.steps / TURN;
            while turns > 0 {
                ahead.iter_mut().for_each(|(region, lines)| region.fetch(*lines));
                for _ in 0..turns.min(TURNS) {
                    step(at);
                    step(at + 1);
                    step(at + 2);
                    step(at + 3);
                    at = opaque(at + TURN);
                }
                turns = turns.saturating_sub(TURNS);
            }
            for at in at..sweep.steps {
                step(at);
            }
            let addend = sweep.addend.map(|addend| addend.from(top, left));
            // SAFETY: the caller promises the tile's place in `c` and in the addend.
            unsafe { store_sums(&sums, V::LANES, addend, c.start.cast_mut(), c.row) };
        }
    }
}
