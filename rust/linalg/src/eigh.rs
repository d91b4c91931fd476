//! Eigenvalues and eigenvectors of Hermitian matrices.

use crate::banded::{gather, polar, rising, tridiagonal};
use crate::batch::Entry;
use crate::blocks::{BLOCK, for_blocks};
use crate::dense::{Matrix, column_mut, conjugate, normalise, with_stack};
use crate::number::{Number, one, real};
use rushlight_base::Result;
use rushlight_cpu::Workspace;
use rushlight_faer::{Conj, Factor, MatMut, MatRef, ReborrowMut, Spectral};

/// Room for the weights of `count` reflectors, which are applied in blocks.
pub(crate) fn reflector_blocks<T: Number>(count: usize) -> Result<Matrix<T>> {
    Matrix::zeros(if count > 512 { 48 } else { (count / 32).clamp(1, 4) * 8 }.min(count), count)
}

pub(crate) fn reflect<T: Number + Spectral>(basis: Factor<T>, blocks: MatRef<T>, target: MatMut<T>) -> Result<()> {
    let bytes = T::reflect_scratch(target.nrows(), blocks.nrows(), target.ncols());
    with_stack(bytes, |stack| T::reflect(basis, blocks, target, stack))
}

pub(crate) fn eigh<T: Number + Spectral>(entry: &Entry, upper: bool) -> Result<()> {
    let source = entry.input::<T>(0);
    let side = source.nrows();
    let mut a = Matrix::hermitian_from(if upper { source.transpose() } else { source })?;
    if upper {
        conjugate(a.as_mut());
    }
    let scale = normalise(a.as_mut()).ok_or_else(|| entry.not_finite())?;
    let mut blocks = reflector_blocks(side - 1)?;
    if side > 1 {
        with_stack(T::reduction_scratch(side, side), |stack| T::tridiagonalise(a.as_mut(), blocks.as_mut(), stack))?;
    }

    // A phase for each row makes the subdiagonal real and positive.
    let (a, mut band, mut phases) =
        (a.as_ref(), Workspace::filled(2 * side, 0.0)?, Workspace::filled(side, one::<T>())?);
    let (values, beside) = band.split_at_mut(side);
    (0..side).for_each(|i| values[i] = a[(i, i)].widen().re);
    (1..side).for_each(|i| {
        (beside[i - 1], phases[i]) = (polar(a[(i, i - 1)]).0, polar(polar(a[(i, i - 1)]).1 * phases[i - 1]).1)
    });

    let mut vectors =
        entry.optional_output::<T>(1).map(|target| Matrix::identity(side).map(|own| (own, target))).transpose()?;
    let has_converged = match &mut vectors {
        Some((own, _)) => tridiagonal::divide::<T::Real>(values, beside, own.as_mut())?,
        None => tridiagonal::iterate::<T::Real>(values, beside, None),
    };
    if !has_converged {
        return Err(entry.not_converged());
    }
    let order = rising(values)?;
    let results = column_mut(entry.output::<T::Real>(0), 0);
    results.iter_mut().zip(&*order).for_each(|(result, &j)| *result = real::<T::Real>(values[j]) * scale);
    let Some((own, target)) = vectors else { return Ok(()) };
    for_blocks(target, BLOCK, side, &|first, mut block| {
        gather(block.rb_mut(), own.as_ref(), &order[first..], &phases);
        if side == 1 {
            return Ok(());
        }
        reflect((a.get(1.., ..side - 1), Conj::No), blocks.as_ref(), block.get_mut(1.., ..))
    })
}
