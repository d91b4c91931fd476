//! Real square matrices of up to four rows, for which a call of faer would cost more than the arithmetic.
//!
//! Several matrices are worked on at once, each in one lane of the vectors, in double precision and on the stack.

mod kernels;
mod lanes;

use crate::Routine;
use crate::batch::{Batch, Operands};
use crate::lu::order_rows;
use kernels::{IDENTITY, Square, Vector, exchange_rows, solve_triangular};
use lanes::{LANES, Lanes, ZERO};
use rushlight_base::{DType, Result};
use std::array::from_fn;

const SIDE: usize = 4;
/// With more right-hand sides, it is better to vectorise over those.
const MOST_COLUMNS: usize = 16;

pub(crate) fn takes(routine: Routine, inputs: &[Batch], outputs: &[Batch]) -> bool {
    use Routine::*;
    let a = &inputs[0];
    matches!(
        routine,
        Lu { .. } | LuSolve { .. } | LuInverse | SolveTriangular { .. } | Cholesky | Qr | Eigh { .. } | Svd
    ) && a.dtype.is_float()
        && (1..=SIDE).contains(&a.rows)
        && a.rows == a.columns
        && outputs[0].columns <= MOST_COLUMNS
}

pub(crate) fn run(routine: Routine, all: &Operands) -> Result<()> {
    let cost = if matches!(routine, Routine::Eigh { .. } | Routine::Svd) { 8000 } else { 1000 };
    all.for_each_run(LANES, cost, &|run| {
        run.clone().step_by(LANES).try_for_each(|first| {
            let group = Group { all, entries: from_fn(|lane| (first + lane).min(run.end - 1)) };
            match all.inputs[0].rows {
                1 => group.run::<1>(routine),
                2 => group.run::<2>(routine),
                3 => group.run::<3>(routine),
                _ => group.run::<4>(routine),
            }
        })
    })
}

struct Group<'a> {
    all: &'a Operands<'a>,
    /// This task's. Spare lanes repeat the last one, and so store the same results again.
    entries: [usize; LANES],
}

#[inline]
fn transposed(a: &Square) -> Square {
    from_fn(|j| from_fn(|i| a[i][j]))
}

impl Group<'_> {
    /// Calls `visit` with the column, the row and each lane's address, for up to `SIDE` columns from `left` on.
    #[inline(always)]
    fn walk<T>(&self, batch: &Batch, left: usize, mut visit: impl FnMut(usize, usize, [*mut T; LANES])) {
        let [matrix, row, column] = batch.strides;
        let starts = self.entries.map(|entry| batch.address.cast::<T>().wrapping_add(entry * matrix));
        for j in 0..SIDE.min(batch.columns - left) {
            for i in 0..SIDE.min(batch.rows) {
                visit(j, i, from_fn(|lane| starts[lane].wrapping_add(i * row + (left + j) * column)));
            }
        }
    }

    /// An input's columns from `left` on, with zeros around them.
    #[inline(never)]
    fn load(&self, position: usize, left: usize) -> Square {
        let (batch, mut a) = (&self.all.inputs[position], [[ZERO; SIDE]; SIDE]);
        macro_rules! load {
            ($T:ty) => {
                // SAFETY: `Operands::new` was promised these elements, of this type.
                self.walk::<$T>(batch, left, |j, i, at| a[j][i] = Lanes(from_fn(|lane| unsafe { *at[lane] }.into())))
            };
        }
        match batch.dtype {
            DType::F32 => load!(f32),
            DType::F64 => load!(f64),
            _ => load!(i32),
        }
        a
    }

    #[inline(never)]
    fn store(&self, position: usize, left: usize, columns: &[Vector]) {
        let Some(batch) = self.all.outputs.get(position) else { return };
        macro_rules! store {
            ($T:ty) => {
                self.walk::<$T>(batch, left, |j, i, at| {
                    // SAFETY: as in `load`, and these entries are this task's.
                    (0..LANES).for_each(|lane| unsafe { *at[lane] = columns[j][i].0[lane] as $T })
                })
            };
        }
        match batch.dtype {
            DType::F32 => store!(f32),
            DType::F64 => store!(f64),
            _ => store!(i32),
        }
    }

    fn require_finite(&self, a: &Square) -> Result<()> {
        let test = a.as_flattened().iter().fold(ZERO, |sum, &x| sum + x * ZERO);
        let lane = test.0.iter().position(|sum| sum.is_nan());
        lane.map_or(Ok(()), |lane| Err(self.all.entry(self.entries[lane]).not_finite()))
    }

    fn pivots(&self, side: usize) -> Result<Vector> {
        let [pivots, ..] = self.load(1, 0);
        if pivots[..side]
            .iter()
            .any(|own| Lanes::all(1.0).above(*own).any() || own.above(Lanes::all(side as f64)).any())
        {
            // This has the words for what is wrong.
            self.entries
                .iter()
                .try_for_each(|&index| order_rows(self.all.entry(index).input(1), &mut [0; SIDE][..side]))?;
        }
        Ok(pivots)
    }

    /// Stores what `solve` makes of the last input, some columns at a time.
    #[inline(always)]
    fn solve(&self, solve: impl Fn(&mut [Vector])) {
        let columns = self.all.outputs[0].columns;
        for left in (0..columns).step_by(SIDE) {
            let mut x = self.load(self.all.inputs.len() - 1, left);
            solve(&mut x[..SIDE.min(columns - left)]);
            self.store(0, left, &x);
        }
    }

    #[inline(never)]
    fn run<const N: usize>(&self, routine: Routine) -> Result<()> {
        let (mut a, is_double) = (self.load(0, 0), self.all.inputs[0].dtype == DType::F64);
        // A few roundings of a dot product, or well below the rounding of the result.
        let tolerance = if is_double { 4.0 * f64::EPSILON } else { 1e-9 };
        let solve_lu = |a: &Square, pivots: &Vector, x: &mut [Vector]| {
            (0..N).for_each(|j| exchange_rows::<N>(x, j, pivots[j], 0));
            solve_triangular::<N>(a, false, true, x);
            solve_triangular::<N>(a, true, false, x);
        };
        match routine {
            Routine::Lu { pivot } => {
                let vanishing = if is_double { 0.0 } else { f64::from(f32::from_bits(1)) / 2.0 };
                let noise = if is_double { 0.0 } else { 64.0 * f64::EPSILON };
                let (pivots, info) = kernels::lu::<N>(&mut a, pivot, Lanes::all(vanishing), Lanes::all(noise));
                self.store(0, 0, &a);
                self.store(1, 0, &[pivots]);
                self.store(2, 0, &[[info; SIDE]]);
            }
            Routine::LuSolve { adjoint: false } => {
                let pivots = self.pivots(N)?;
                self.solve(|x| solve_lu(&a, &pivots, x));
            }
            Routine::LuSolve { adjoint: true } => {
                let (a, pivots) = (transposed(&a), self.pivots(N)?);
                self.solve(|x| {
                    solve_triangular::<N>(&a, false, false, x);
                    solve_triangular::<N>(&a, true, true, x);
                    (0..N).rev().for_each(|j| exchange_rows::<N>(x, j, pivots[j], 0));
                });
            }
            Routine::LuInverse => {
                let mut x = IDENTITY;
                solve_lu(&a, &self.pivots(N)?, &mut x[..N]);
                self.store(0, 0, &x);
            }
            Routine::SolveTriangular { upper, unit_diagonal } => {
                self.solve(|x| solve_triangular::<N>(&a, upper, unit_diagonal, x));
            }
            Routine::Cholesky => {
                let info = kernels::cholesky(&mut a, N);
                self.store(0, 0, &a);
                self.store(1, 0, &[[info; SIDE]]);
            }
            Routine::Qr => {
                let q = kernels::qr(&mut a, N);
                self.store(0, 0, &a);
                self.store(1, 0, &q);
            }
            Routine::Eigh { upper } => {
                a = from_fn(|j| from_fn(|i| if (i < j) == upper { a[j][i] } else { a[i][j] }));
                self.require_finite(&a)?;
                let (values, vectors) = kernels::eigh(&mut a, N, tolerance);
                self.store(0, 0, &[values]);
                self.store(1, 0, &vectors);
            }
            Routine::Svd => {
                self.require_finite(&a)?;
                let (values, u, v) = kernels::svd(&mut a, N, tolerance);
                self.store(0, 0, &[values]);
                self.store(1, 0, &u);
                self.store(2, 0, &transposed(&v));
            }
            _ => unreachable!("`takes` lists the routines"),
        }
        Ok(())
    }
}
