//! Real square matrices of up to four rows, for which a call of faer would cost more than the arithmetic.
//!
//! Several matrices are worked on at once, each in one lane of the vectors, in double precision and on the stack.

mod kernels;
mod lanes;

use crate::Routine;
use crate::batch::{Batch, Entry, Operands};
use crate::lu::order_rows;
use crate::number::{Number, real};
use kernels::{Square, Vector, solve_triangular};
use lanes::{LANES, Lanes, ZERO};
use rushlight_base::{DType, Result};
use rushlight_faer::{MatMut, MatRef};
use std::array::from_fn;

const SIDE: usize = 4;
/// With more right-hand sides, it is better to vectorise over those.
const MOST_COLUMNS: usize = 16;

pub(super) fn takes(routine: Routine, inputs: &[Batch], outputs: &[Batch]) -> bool {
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

pub(super) fn run(routine: Routine, all: &Operands) -> Result<()> {
    let cost = if matches!(routine, Routine::Eigh { .. } | Routine::Svd) { 8000 } else { 1000 };
    all.for_each_run(LANES, cost, &|run| {
        run.clone().step_by(LANES).try_for_each(|first| {
            // Spare lanes repeat the last entry, and are not stored.
            let entries = from_fn(|lane| all.entry((first + lane).min(run.end - 1)));
            let group = Group { entries, count: LANES.min(run.end - first), side: all.inputs[0].rows };
            match all.inputs[0].dtype {
                DType::F32 => group.run::<f32>(routine, all),
                _ => group.run::<f64>(routine, all),
            }
        })
    })
}

struct Group<'a> {
    entries: [Entry<'a>; LANES],
    count: usize,
    side: usize,
}

#[inline]
fn transposed(a: &Square) -> Square {
    from_fn(|j| from_fn(|i| a[i][j]))
}

impl Group<'_> {
    /// The first input, with zeros around it.
    #[inline(never)]
    fn load<T: Number>(&self) -> Square {
        let mut a = [[ZERO; SIDE]; SIDE];
        for (lane, entry) in self.entries.iter().enumerate() {
            let source = entry.input::<T>(0);
            for (j, column) in a.iter_mut().enumerate().take(source.ncols()) {
                column.iter_mut().zip(0..source.nrows()).for_each(|(x, i)| x.0[lane] = source[(i, j)].widen().re);
            }
        }
        a
    }

    #[inline]
    fn store_as<T>(&self, position: usize, columns: &[Vector], convert: impl Fn(f64) -> T) {
        for (lane, entry) in self.entries[..self.count].iter().enumerate() {
            let mut target = entry.output::<T>(position);
            for (j, column) in columns.iter().enumerate().take(target.ncols()) {
                column.iter().zip(0..target.nrows()).for_each(|(x, i)| target[(i, j)] = convert(x.0[lane]));
            }
        }
    }

    #[inline(never)]
    fn store<T: Number>(&self, position: usize, columns: &[Vector]) {
        self.store_as(position, columns, real::<T>);
    }

    fn store_integers(&self, position: usize, values: Vector) {
        self.store_as(position, &[values], |value| value as i32);
    }

    fn require_finite(&self, a: &Square) -> Result<()> {
        let test = a.as_flattened().iter().fold(ZERO, |sum, &x| sum + x * ZERO);
        test.0.iter().position(|sum| sum.is_nan()).map_or(Ok(()), |lane| Err(self.entries[lane].not_finite()))
    }

    fn orders(&self) -> Result<[[usize; SIDE]; LANES]> {
        let mut orders = [[0; SIDE]; LANES];
        for (order, entry) in orders.iter_mut().zip(&self.entries) {
            order_rows(entry.input(1), &mut order[..self.side])?;
        }
        Ok(orders)
    }

    /// Solves for each column of the input at `position`, or of the identity. Each lane's rows are read in the order
    /// `from`, and written in the order `to`.
    #[inline]
    fn solve<T: Number>(
        &self,
        position: Option<usize>,
        [from, to]: [&[[usize; SIDE]; LANES]; 2],
        solve: impl Fn(&mut Vector),
    ) {
        let sides: Option<[MatRef<T>; LANES]> =
            position.map(|position| from_fn(|lane| self.entries[lane].input(position)));
        let mut results: [MatMut<T>; LANES] = from_fn(|lane| match lane < self.count {
            true => self.entries[lane].output(0),
            false => MatMut::from_column_major_slice_mut(&mut [], 0, 0),
        });
        for j in 0..results[0].ncols() {
            let element = |lane: usize, row: usize| match &sides {
                Some(sides) => sides[lane][(row, j)].widen().re,
                None => f64::from(row == j),
            };
            let mut x = [ZERO; SIDE];
            (0..self.side).for_each(|i| x[i] = Lanes(from_fn(|lane| element(lane, from[lane][i]))));
            solve(&mut x);
            for (lane, result) in results[..self.count].iter_mut().enumerate() {
                (0..self.side).for_each(|i| result[(to[lane][i], j)] = real(x[i].0[lane]));
            }
        }
    }

    fn run<T: Number>(&self, routine: Routine, all: &Operands) -> Result<()> {
        const IN_ORDER: [[usize; SIDE]; LANES] = [[0, 1, 2, 3]; LANES];
        let (mut a, n) = (self.load::<T>(), self.side.min(SIDE));
        // A few roundings of a dot product, or well below the rounding of the result.
        let tolerance = if size_of::<T>() == 8 { 4.0 * f64::EPSILON } else { 1e-9 };
        match routine {
            Routine::Lu { pivot } => {
                let (pivots, info) = kernels::lu(&mut a, n, pivot);
                self.store::<T>(0, &a);
                self.store_integers(1, pivots);
                self.store_integers(2, [info; SIDE]);
            }
            Routine::LuSolve { .. } | Routine::LuInverse | Routine::SolveTriangular { .. } => {
                let orders =
                    if all.inputs.len() == 2 && routine != Routine::LuInverse { IN_ORDER } else { self.orders()? };
                // Whether each triangle in turn is the upper one, and has ones on its diagonal.
                let (triangles, orders): (&[_], _) = match routine {
                    Routine::SolveTriangular { upper, unit_diagonal } => (&[(upper, unit_diagonal)], [&orders; 2]),
                    Routine::LuSolve { adjoint: true } => {
                        a = transposed(&a);
                        (&[(false, false), (true, true)], [&IN_ORDER, &orders])
                    }
                    _ => (&[(false, true), (true, false)], [&orders, &IN_ORDER]),
                };
                self.solve::<T>((routine != Routine::LuInverse).then(|| all.inputs.len() - 1), orders, |x| {
                    triangles
                        .iter()
                        .for_each(|&(upper, unit_diagonal)| solve_triangular(&a, n, upper, unit_diagonal, x));
                });
            }
            Routine::Cholesky => {
                let info = kernels::cholesky(&mut a, n);
                self.store::<T>(0, &a);
                self.store_integers(1, [info; SIDE]);
            }
            Routine::Qr => {
                let q = kernels::qr(&mut a, n);
                [&a, &q].into_iter().take(all.outputs.len()).enumerate().for_each(|(at, own)| self.store::<T>(at, own));
            }
            Routine::Eigh { upper } => {
                a = from_fn(|j| from_fn(|i| if (i < j) == upper { a[j][i] } else { a[i][j] }));
                self.require_finite(&a)?;
                let (values, vectors) = kernels::eigh(&mut a, n, tolerance);
                self.store::<T>(0, &[values]);
                if all.outputs.len() > 1 {
                    self.store::<T>(1, &vectors);
                }
            }
            Routine::Svd => {
                self.require_finite(&a)?;
                let (values, u, v) = kernels::svd(&mut a, n, tolerance);
                self.store::<T>(0, &[values]);
                if all.outputs.len() > 1 {
                    self.store::<T>(1, &u);
                    self.store::<T>(2, &transposed(&v));
                }
            }
            _ => unreachable!("`takes` lists the routines"),
        }
        Ok(())
    }
}
