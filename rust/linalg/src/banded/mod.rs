//! The eigenvalues of tridiagonal matrices and the singular values of bidiagonal ones, with vectors, by divide and conquer.
//!
//! faer has these too, but runs them on one thread, and its singular vectors come out as NaN for a large matrix with
//! repeated rows. The method is Cuppen's, with Gu and Eisenstat's vectors. The matrices are real and have a norm near 1.
//! Values are always float64, and only the vectors have the caller's precision.

pub(crate) mod bidiagonal;
mod merge;
mod secular;
pub(crate) mod tridiagonal;

use crate::dense::{column, column_mut};
use crate::number::{Number, one, real, zero};
use rushlight_base::Result;
use rushlight_cpu::Workspace;
use rushlight_faer::{Float, MatMut, MatRef, ReborrowMut};

/// From this side on, the two halves are worth a task each.
const WORTH_SHARING: usize = 96;

fn epsilon<R: Number + Float>() -> f64 {
    R::epsilon().widen().re
}

/// Replaces columns `x` and `y` with `cosine * x + sine * y` and `cosine * y - sine * x`.
#[inline]
fn rotate<R: Number>(a: MatMut<R>, x: usize, y: usize, cosine: f64, sine: f64) {
    let ((x, y), cosine, sine) = (a.two_cols_mut(x, y), real::<R>(cosine), real::<R>(sine));
    for (x, y) in column_mut(x.as_mat_mut(), 0).iter_mut().zip(column_mut(y.as_mat_mut(), 0)) {
        (*x, *y) = (cosine * *x + sine * *y, cosine * *y - sine * *x);
    }
}

/// The places of the values, from the smallest up.
pub(crate) fn rising(values: &[f64]) -> Result<Workspace<usize>> {
    let mut order = Workspace::new(values.len())?;
    order.iter_mut().enumerate().for_each(|(place, own)| *own = place);
    order.sort_unstable_by(|&a, &b| values[a].total_cmp(&values[b]).then(a.cmp(&b)));
    Ok(order)
}

/// A number as its size, and a factor of size 1.
pub(crate) fn polar<T: Number>(value: T) -> (f64, T) {
    let wide = value.widen();
    let largest = wide.re.abs().max(wide.im.abs());
    if value == zero() {
        return (0.0, one());
    }
    let size = (wide / largest).norm_sqr().sqrt();
    (size * largest, T::narrow(wide / largest / size))
}

/// Fills the top of `target` with the columns of `vectors` that `order` names, each row multiplied by its phase.
pub(crate) fn gather<T: Number>(mut target: MatMut<T>, vectors: MatRef<T::Real>, order: &[usize], phases: &[T]) {
    for (j, &source) in order.iter().enumerate().take(target.ncols()) {
        let parts = column(vectors, source).iter().zip(phases);
        column_mut(target.rb_mut(), j).iter_mut().zip(parts).for_each(|(x, (&size, phase))| *x = phase.scaled(size));
    }
}
