//! Eigenvalues and eigenvectors of any square matrix, in double precision.

use crate::batch::Entry;
use crate::dense::{Matrix, column, column_mut, is_finite, length, normalise, power_of_two, with_stack};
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
            let whole = length(&moved);
            moved.iter_mut().for_each(|x| *x /= whole);
            let top = (0..side).fold(0, |top, i| if moved[i].norm_sqr() > moved[top].norm_sqr() { i } else { top });
            let turn = moved[top].conj() / moved[top].norm();
            vector.iter_mut().zip(&*moved).for_each(|(x, own)| *x = own * turn + 0.0);
            vector[top].im = 0.0;
        }
        if is_finite(vectors.rb()) { Ok(()) } else { Err(entry.not_converged()) }
    }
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
