//! The singular value decomposition.

use crate::batch::Entry;
use crate::dense::{Matrix, column_mut, conjugate, is_finite, normalise, set_identity, with_stack};
use crate::eigh::leaf;
use crate::number::Number;
use crate::qr::Qr;
use rushlight_base::Result;
use rushlight_faer::{MatMut, Reborrow, ReborrowMut, Spectral}; // TUNING

pub(crate) fn svd<T: Number + Spectral>(entry: &Entry) -> Result<()> {
    let source = entry.input::<T>(0);
    let (mut u, mut v) = (entry.optional_output::<T>(1), entry.optional_output::<T>(2).map(MatMut::transpose_mut));
    let is_wide = source.nrows() < source.ncols();
    let mut a = Matrix::copy_of(if is_wide { source.transpose() } else { source })?;
    if is_wide {
        conjugate(a.as_mut());
    }
    let scale = normalise(a.as_mut()).ok_or_else(|| entry.not_finite())?;
    let mut values = Matrix::new(a.as_ref().ncols(), 1)?;
    let vectors = u.rb_mut().zip(v.rb_mut()).map(|(u, v)| if is_wide { [v, u] } else { [u, v] });
    if !of_tall(a, values.as_mut(), vectors)? {
        return Err(entry.not_converged());
    }
    v.into_iter().for_each(conjugate);
    let results = column_mut(entry.output::<T::Real>(0), 0);
    results.iter_mut().zip(values.as_ref().col(0).iter()).for_each(|(result, value)| *result = value.re() * scale);
    Ok(())
}

/// For a matrix with at least as many rows as columns. It says whether the iteration converged.
fn of_tall<T: Number + Spectral>(
    a: Matrix<T>,
    mut values: MatMut<T>,
    mut vectors: Option<[MatMut<T>; 2]>,
) -> Result<bool> {
    let (rows, columns) = a.as_ref().shape();
    if columns == 0 {
        vectors.into_iter().for_each(|[u, _]| set_identity(u, 0));
        return Ok(true);
    }
    if 2 * rows > 3 * columns {
        // The triangular factor has the same values, and is smaller.
        let (factors, mut r) = (Qr::of(a)?, Matrix::new(columns, columns)?);
        factors.write_r(r.as_mut())?;
        let Some([mut u, v]) = vectors else { return of_tall(r, values, None) };
        set_identity(u.rb_mut(), 0);
        let has_converged = of_tall(r, values, Some([u.rb_mut().get_mut(..columns, ..columns), v]))?;
        factors.apply(u)?;
        return Ok(has_converged);
    }
    // Without vectors, dividing saves nothing.
    let leaf = if vectors.is_some() { leaf() } else { usize::MAX };
    let has_converged = with_stack(T::svd_scratch(rows, columns, vectors.is_some(), leaf), |stack| {
        let vectors = vectors.as_mut().map(|[u, v]| [u.rb_mut(), v.rb_mut()]);
        T::svd(a.as_ref(), column_mut(values.rb_mut(), 0), vectors, leaf, stack)
    })?;
    Ok(has_converged && is_finite(values.rb()) && vectors.iter().flatten().all(|own| is_finite(own.rb())))
}
