//! Eigenvalues and eigenvectors of Hermitian matrices.

use crate::batch::Entry;
use crate::blocks::{BLOCK, for_blocks};
use crate::dense::{Matrix, column_mut, conjugate, is_finite, normalise, set_identity, with_stack};
use crate::number::Number;
use rushlight_base::Result;
use rushlight_faer::{Reborrow, ReborrowMut, Spectral};

/// The side up to which a tridiagonal matrix is not divided.
const LEAF: usize = 24;

pub(crate) fn eigh<T: Number + Spectral>(entry: &Entry, upper: bool) -> Result<()> {
    let (source, mut vectors) = (entry.input::<T>(0), entry.optional_output::<T>(1));
    let side = source.nrows();
    let mut a = Matrix::hermitian_from(if upper { source.transpose() } else { source })?;
    if upper {
        conjugate(a.as_mut());
    }
    let scale = normalise(a.as_mut()).ok_or_else(|| entry.not_finite())?;
    let mut values = Matrix::copy_of(a.as_ref().subcols(0, 1))?;
    if side == 1 {
        vectors.into_iter().for_each(|vectors| set_identity(vectors, 0));
    } else {
        let width = if side > 512 { 48 } else { (side / 8).clamp(1, 4) * 8 }.min(side - 1);
        let mut blocks = Matrix::zeros(width, side - 1)?;
        let has_converged = with_stack(T::eigen_scratch(side, vectors.is_some(), leaf()), |stack| {
            T::tridiagonalise(a.as_mut(), blocks.as_mut(), stack);
            T::tridiagonal_eigen(a.as_ref(), column_mut(values.as_mut(), 0), vectors.rb_mut(), leaf(), stack)
        })?;
        if !has_converged || !is_finite(values.as_ref()) || vectors.rb().is_some_and(|vectors| !is_finite(vectors)) {
            return Err(entry.not_converged());
        }
        if let Some(vectors) = vectors {
            for_blocks(vectors, BLOCK, side, &|_, block| {
                let bytes = T::reflect_scratch(side, width, block.ncols());
                with_stack(bytes, |stack| T::reflect_back(a.as_ref(), blocks.as_ref(), block, stack))
            })?;
        }
    }
    let results = column_mut(entry.output::<T::Real>(0), 0);
    results.iter_mut().zip(values.as_ref().col(0).iter()).for_each(|(result, value)| *result = value.re() * scale);
    Ok(())
}

pub(crate) fn leaf() -> usize {
    std::env::var("LEAF").map_or(LEAF, |v| v.parse().unwrap())
} // TUNING
