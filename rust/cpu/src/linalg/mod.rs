//! Matrix factorisations, computed in float64. All functions here require what their primitive's description says.
//!
//! They are written here because `faer` would add 142 CPU-seconds to every clean build, nearly as much as all the rest,
//! and `nalgebra`'s SVD was wrong on some low-rank matrices.

mod householder;
mod matrix;
mod svd;
mod vectors;

use crate::strided::GRAIN;
use crate::threads::parallel_for;
use householder::Reflections;
use matrix::Matrix;
use matrix::Vectors::{Columns, Rows};
use parking_lot::Mutex;
use rushlight_base::{Buffer, Buffers, Result, ensure};
use vectors::dot;

/// Calls `work` for each matrix of `a`, and answers the first one's error.
fn for_matrices(a: &Buffer<'_>, work: &(dyn Fn(usize) -> Result<()> + Sync)) -> Result<()> {
    let failures = Mutex::new(Vec::new());
    parallel_for(a.shape[0], (GRAIN / 16).div_ceil(a.shape[1] * a.shape[2] + 16), |mut range| {
        let failure = range.find_map(|index| Some((index, work(index).err()?)));
        failures.lock().extend(failure);
    });
    failures.into_inner().into_iter().min_by_key(|failure| failure.0).map_or(Ok(()), |failure| Err(failure.1))
}

pub(crate) unsafe fn qr(a: &Buffer<'_>, q: &Buffer<'_>, r: &Buffer<'_>) -> Result<()> {
    // SAFETY: each task has its matrices to itself.
    for_matrices(a, &|index| unsafe {
        let mut qr = Reflections::new(Matrix::load(a, index, Columns)?)?;
        qr.q(q.shape[2])?.store(q, index, Columns);
        (0..qr.columns.count).for_each(|j| qr.columns[j].iter_mut().skip(j + 1).for_each(|x| *x = 0.0));
        qr.columns.store(r, index, Columns);
        Ok(())
    })
}

pub(crate) unsafe fn cholesky(a: &Buffer<'_>, l: &Buffer<'_>) -> Result<()> {
    /// Finds element `j` of a later row.
    fn eliminate(j: usize, done: &[f64], row: &mut [f64]) {
        row[j] = (row[j] - dot(&done[..j], row)) / done[j];
    }
    const PANEL: usize = 32;
    // SAFETY: each task has its matrices to itself.
    for_matrices(a, &|index| unsafe {
        let mut rows = Matrix::load(a, index, Rows)?;
        for first in (0..rows.count).step_by(PANEL) {
            let end = rows.count.min(first + PANEL);
            for i in first..end {
                for j in first..i {
                    let (done, row) = rows.pair(j, i);
                    eliminate(j, done, row);
                }
                let square = rows[i][i] - dot(&rows[i][..i], &rows[i]);
                let place =
                    || if a.shape[0] > 1 { format!("matrix {index} of the batch") } else { "the matrix".into() };
                ensure!(
                    square > 0.0,
                    LinAlg,
                    "{} is not positive-definite, from its leading {1} by {1} block on",
                    place(),
                    i + 1
                );
                rows[i][i] = square.sqrt();
                rows[i][i + 1..].fill(0.0);
            }
            rows.change_each(end..rows.count, PANEL, |earlier, row| {
                (first..end).for_each(|j| eliminate(j, earlier.vector(j), row))
            });
        }
        rows.store(l, index, Rows);
        Ok(())
    })
}

pub(crate) unsafe fn solve_triangular(
    upper: bool,
    unit_diagonal: bool,
    inputs: Buffers<'_>,
    x: &Buffer<'_>,
) -> Result<()> {
    // SAFETY: each task has its matrices to itself.
    for_matrices(x, &|index| unsafe {
        let (a, mut columns) = (Matrix::load(&inputs[0], index, Rows)?, Matrix::load(&inputs[1], index, Columns)?);
        let n = a.count;
        columns.change_each(0..columns.count, n, |_, x| {
            for step in 0..n {
                let (i, known) = if upper { (n - 1 - step, n - step..n) } else { (step, 0..step) };
                x[i] = (x[i] - dot(&a[i][known.clone()], &x[known])) / if unit_diagonal { 1.0 } else { a[i][i] };
            }
        });
        columns.store(x, index, Columns);
        Ok(())
    })
}

pub(crate) unsafe fn svd(a: &Buffer<'_>, outputs: Buffers<'_>) -> Result<()> {
    let (tall, s, u, vh) = (a.shape[1] >= a.shape[2], &outputs[0], outputs.optional(1), outputs.optional(2));
    let s = Buffer { shape: &[s.shape[0], 1, s.shape[1]], ..*s };
    // SAFETY: each task has its matrices to itself.
    for_matrices(a, &|index| unsafe {
        // A wide matrix is decomposed as its transpose, which swaps `U` and `V`.
        let (values, vectors) =
            svd::decompose(Matrix::load(a, index, if tall { Columns } else { Rows })?, u.or(vh).is_some())?;
        values.store(&s, index, Rows);
        if let Some([long, short]) = vectors {
            let (left, right) = if tall { (long, short) } else { (short, long) };
            u.inspect(|u| left.store(u, index, Columns));
            vh.inspect(|vh| right.store(vh, index, Rows));
        }
        Ok(())
    })
}
