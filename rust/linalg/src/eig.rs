//! Eigenvalues and eigenvectors of any square matrix, in double precision.

use crate::batch::Entry;
use crate::dense::{
    Matrix, column, column_mut, is_finite, length, normalise, plain, power_of_two, set_product, with_stack,
};
use crate::lu::factorise_in_place;
use crate::number::{C64, Number, zero};
use rushlight_base::Result;
use rushlight_cpu::Workspace;
use rushlight_faer::{MatMut, MatRef, Reborrow, ReborrowMut, complex_eigen, general_eigen_scratch, real_eigen};
use std::ops::Range;

/// Balancing need not be finished to help.
const MOST_SWEEPS: usize = 64;

/// A matrix with the same eigenvalues but for `scale`, which loses fewer digits.
struct Balanced<T: Number> {
    matrix: Matrix<T>,
    scale: f64,
    /// For each row, which one it was, and what an eigenvector's element there is to be multiplied by.
    rows: Workspace<(usize, f64)>,
}

impl<T: Number<Real = f64>> Balanced<T> {
    fn of(entry: &Entry) -> Result<Self> {
        let source = entry.input::<T>(0);
        let side = source.nrows();
        let (mut matrix, mut rows) = (Matrix::new(side, side)?, Workspace::filled(side, (0, 1.0))?);
        let coupled = isolate(source, &mut rows)?;
        for j in 0..side {
            column_mut(matrix.as_mut(), j).iter_mut().zip(&*rows).for_each(|(x, row)| *x = source[(row.0, rows[j].0)]);
        }
        if !is_finite(matrix.as_ref()) {
            return Err(entry.not_finite());
        }
        equalise(matrix.as_mut(), coupled, &mut rows);
        let scale = normalise(matrix.as_mut()).ok_or_else(|| entry.not_converged())?;
        Ok(Balanced { matrix, scale, rows })
    }

    /// Turns this matrix's results into the original's: vectors of length 1, whose largest element is real.
    fn restore(&self, entry: &Entry, mut values: MatMut<C64>, vectors: Option<MatMut<C64>>) -> Result<()> {
        // faer does not say when it gives up, so the values are held to the trace.
        let (a, side) = (self.matrix.as_ref(), self.rows.len());
        let gap: C64 = (0..side).map(|j| values[(j, 0)] - a[(j, j)].widen()).sum();
        if gap.is_nan() || gap.size() > 1e-8 * side as f64 {
            return Err(entry.not_converged());
        }
        column_mut(values.rb_mut(), 0).iter_mut().for_each(|value| *value *= self.scale);
        let Some(mut vectors) = vectors else { return Ok(()) };
        let mut moved = Workspace::<C64>::new(side)?;
        for j in 0..side {
            let vector = column_mut(vectors.rb_mut(), j);
            vector.iter().zip(&*self.rows).for_each(|(x, &(row, factor))| moved[row] = x * factor);
            vector.copy_from_slice(&moved);
            standardise(vector);
        }
        repair(entry.input::<T>(0), column(values.rb(), 0), vectors.rb_mut())?;
        if is_finite(vectors.rb()) { Ok(()) } else { Err(entry.not_converged()) }
    }
}

/// Gives a vector the length 1, and makes its largest element real.
fn standardise(vector: &mut [C64]) {
    let whole = length(vector);
    vector.iter_mut().for_each(|x| *x /= whole);
    let top = (0..vector.len()).fold(0, |top, i| if vector[i].norm_sqr() > vector[top].norm_sqr() { i } else { top });
    let turn = vector[top].conj() / vector[top].norm();
    vector.iter_mut().for_each(|x| *x = *x * turn + C64::from(0.0));
    vector[top].im = 0.0;
}

/// Finds again the vectors that do not belong to their values. faer's overflow for a defective matrix, and undoing the
/// balance can magnify their errors.
fn repair<T: Number>(source: MatRef<T>, values: &[C64], mut vectors: MatMut<C64>) -> Result<()> {
    let side = values.len();
    let (mut a, mut residuals) = (Matrix::<C64>::new(side, side)?, Matrix::new(side, side)?);
    (0..side).for_each(|j| (0..side).for_each(|i| a.as_mut()[(i, j)] = source[(i, j)].widen()));
    let scale = normalise(a.as_mut()).unwrap_or(1.0);
    let size = (0..side).map(|j| length(column(a.as_ref(), j)).powi(2)).sum::<f64>().sqrt();
    let limit = (64.0 + 8.0 * (side as f64).sqrt()) * f64::EPSILON * size.max(1.0);
    set_product(residuals.as_mut(), plain(a.as_ref()), plain(vectors.rb()));
    for (j, value) in values.iter().map(|value| value / scale).enumerate() {
        let residual = column_mut(residuals.as_mut(), j);
        residual.iter_mut().zip(column(vectors.rb(), j)).for_each(|(x, own)| *x -= value * own);
        let error = length(residual);
        if error <= limit {
            continue;
        }
        // A defective eigenvalue has fewer vectors than repeats.
        match (0..j).rfind(|&i| !error.is_finite() && (values[i] / scale - value).size() <= f64::EPSILON) {
            Some(twin) => (0..side).for_each(|i| vectors[(i, j)] = vectors[(i, twin)]),
            None => inverse_iteration(a.as_ref(), value, column_mut(vectors.rb_mut(), j))?,
        }
    }
    Ok(())
}

/// One step, which is enough for a value that is already accurate.
fn inverse_iteration(a: MatRef<C64>, value: C64, vector: &mut [C64]) -> Result<()> {
    let (mut shifted, side) = (Matrix::copy_of(a)?, vector.len());
    (0..side).for_each(|i| shifted.as_mut()[(i, i)] -= value);
    factorise_in_place(shifted.as_mut(), &mut Workspace::new(side)?, true)?;
    // Any start will do that has no pattern in common with the matrix.
    vector.iter_mut().enumerate().for_each(|(i, x)| *x = (1.0 + (i as f64 * 0.618_034).fract()).into());
    for j in (0..side).rev() {
        let upper = column(shifted.as_ref(), j);
        let own = vector[j].over(if upper[j].size() < f64::EPSILON { f64::EPSILON.into() } else { upper[j] });
        vector[..j].iter_mut().zip(upper).for_each(|(x, factor)| *x -= factor * own);
        vector[j] = own;
        if own.size() > 1e100 {
            vector.iter_mut().for_each(|x| *x *= 1e-100);
        }
    }
    standardise(vector);
    Ok(())
}

/// Orders the rows so that the matrix is upper triangular but for one block, whose range it returns. The eigenvalues
/// outside that are then exact.
fn isolate<T: Number>(a: MatRef<T>, rows: &mut [(usize, f64)]) -> Result<Range<usize>> {
    rows.iter_mut().enumerate().for_each(|(place, row)| row.0 = place);
    let (mut coupled, mut others) = (0..rows.len(), Workspace::filled(rows.len(), 0)?);
    for (a, is_to_end) in [(a, true), (a.transpose(), false)] {
        let links = |i: usize, j: usize| usize::from(i != j && a[(i, j)] != zero());
        for &(i, _) in &rows[coupled.clone()] {
            others[i] = rows[coupled.clone()].iter().map(|&(j, _)| links(i, j)).sum();
        }
        while let Some(place) = coupled.clone().rfind(|&place| others[rows[place].0] == 0) {
            let alone = rows[place].0;
            let edge = if is_to_end { coupled.next_back() } else { coupled.next() };
            rows.swap(place, edge.unwrap_or(place));
            rows[coupled.clone()].iter().for_each(|&(i, _)| others[i] -= links(i, alone));
        }
    }
    Ok(coupled)
}

/// Scales rows and columns by powers of 2, until each row of the coupled block is about as large as its column.
fn equalise<T: Number<Real = f64>>(mut a: MatMut<T>, coupled: Range<usize>, rows: &mut [(usize, f64)]) {
    for _ in 0..MOST_SWEEPS {
        let mut has_changed = false;
        for i in coupled.clone() {
            let size = |a: MatRef<T>| coupled.clone().map(|j| a[(i, j)].size()).sum::<f64>();
            let (row, column) = (size(a.rb()), size(a.rb().transpose()));
            let factor = power_of_two((2.0 * row / column).sqrt().min(1e30), 2f64.powi(-64));
            let is_in_range = (1e-150..1e150).contains(&(rows[i].1 * factor));
            if is_in_range && column * factor + row / factor < 0.95 * (column + row) {
                (rows[i].1, has_changed) = (rows[i].1 * factor, true);
                for j in (0..rows.len()).filter(|&j| j != i) {
                    (a[(j, i)], a[(i, j)]) = (a[(j, i)].scaled(factor), a[(i, j)].scaled(1.0 / factor));
                }
            }
        }
        if !has_changed {
            return;
        }
    }
}

pub(crate) fn of_complex(entry: &Entry) -> Result<()> {
    let (a, mut values, mut vectors) = (Balanced::<C64>::of(entry)?, entry.output(0), entry.optional_output(1));
    let bytes = general_eigen_scratch(values.nrows(), true, vectors.is_some());
    let solve =
        |stack: &mut _| complex_eigen(a.matrix.as_ref(), column_mut(values.rb_mut(), 0), vectors.rb_mut(), stack);
    if with_stack(bytes, solve)? { a.restore(entry, values, vectors) } else { Err(entry.not_converged()) }
}

pub(crate) fn of_real(entry: &Entry) -> Result<()> {
    let (a, mut values, mut vectors) = (Balanced::<f64>::of(entry)?, entry.output(0), entry.optional_output(1));
    let side = values.nrows();
    let (mut parts, mut packed) =
        (Matrix::zeros(side, 2)?, vectors.as_ref().map(|_| Matrix::new(side, side)).transpose()?);
    let has_converged = with_stack(general_eigen_scratch(side, false, vectors.is_some()), |stack| {
        let (real, imaginary) = parts.as_mut().split_at_col_mut(1);
        let parts = [column_mut(real, 0), column_mut(imaginary, 0)];
        real_eigen(a.matrix.as_ref(), parts, packed.as_mut().map(Matrix::as_mut), stack)
    })?;
    if !has_converged {
        return Err(entry.not_converged());
    }
    let mut j = 0;
    while j < side {
        let value = C64::new(parts.as_ref()[(j, 0)], parts.as_ref()[(j, 1)]);
        let members = if value.im == 0.0 || j + 1 == side { 1 } else { 2 };
        for member in 0..members {
            // Of a pair, the one with the positive imaginary part comes first.
            let sign = if members == 1 { 0.0 } else { value.im.signum() * [1.0, -1.0][member] };
            values[(j + member, 0)] = C64::new(value.re, value.im * sign + 0.0);
            if let (Some(vectors), Some(packed)) = (vectors.rb_mut(), &packed) {
                let parts = column(packed.as_ref(), j).iter().zip(column(packed.as_ref(), j + members - 1));
                let vector = column_mut(vectors, j + member);
                vector.iter_mut().zip(parts).for_each(|(x, (&real, &imaginary))| *x = C64::new(real, imaginary * sign));
            }
        }
        j += members;
    }
    a.restore(entry, values, vectors)
}
