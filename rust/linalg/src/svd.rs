//! The singular value decomposition.

use crate::banded::{bidiagonal, gather, polar, rising};
use crate::batch::Entry;
use crate::blocks::{BLOCK, for_blocks};
use crate::dense::{Matrix, column_mut, conjugate, is_finite, normalise, set_identity, with_stack};
use crate::eigh::{reflect, reflector_blocks};
use crate::number::{Number, one, real};
use crate::qr::Qr;
use rushlight_base::Result;
use rushlight_cpu::Workspace;
use rushlight_faer::{Conj, Float, MatMut, Reborrow, ReborrowMut, Spectral};

/// Up to this many columns, faer's QR iteration finds the vectors sooner than divide and conquer.
const FEW_COLUMNS: usize = 80;

pub(crate) fn svd<T: Number + Spectral>(entry: &Entry) -> Result<()> {
    let source = entry.input::<T>(0);
    let (mut u, mut v) = (entry.optional_output::<T>(1), entry.optional_output::<T>(2).map(MatMut::transpose_mut));
    let (is_wide, values) = (source.nrows() < source.ncols(), column_mut(entry.output::<T::Real>(0), 0));
    for is_second_try in [false, true] {
        let mut a = Matrix::copy_of(if is_wide { source.transpose() } else { source })?;
        if is_wide {
            conjugate(a.as_mut());
        }
        let scale = normalise(a.as_mut()).ok_or_else(|| entry.not_finite())?;
        if is_second_try {
            dither(a.as_mut());
        }
        if of_tall(a, values, u.rb_mut().zip(v.rb_mut()).map(|(u, v)| if is_wide { [v, u] } else { [u, v] }))? {
            values.iter_mut().for_each(|value| *value *= scale);
            v.into_iter().for_each(conjugate);
            return Ok(());
        }
    }
    Err(entry.not_converged())
}

/// Moves each element by about one rounding.
///
/// What is left of a matrix with exactly dependent rows can shrink at each step, until faer divides by a subnormal number.
fn dither<T: Number>(mut a: MatMut<T>) {
    let (epsilon, mut state) = (T::Real::epsilon(), 1u64);
    for j in 0..a.ncols() {
        for x in column_mut(a.rb_mut(), j) {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let noise = real::<T::Real>(state as i64 as f64 / i64::MAX as f64) * epsilon;
            *x += (*x + T::from_real(epsilon)).scaled(noise);
        }
    }
}

/// For a matrix with at least as many rows as columns. It says whether it succeeded.
fn of_tall<T: Number + Spectral>(
    a: Matrix<T>,
    values: &mut [T::Real],
    vectors: Option<[MatMut<T>; 2]>,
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
        let has_succeeded = of_tall(r, values, Some([u.rb_mut().get_mut(..columns, ..columns), v]))?;
        factors.apply(u)?;
        return Ok(has_succeeded);
    }
    let mut vectors = match vectors {
        Some(vectors) if columns > FEW_COLUMNS => return by_division(a, values, vectors),
        _ => vectors,
    };
    let mut found = Matrix::new(columns, 1)?;
    let has_converged = with_stack(T::svd_scratch(rows, columns, vectors.is_some()), |stack| {
        let vectors = vectors.as_mut().map(|[u, v]| [u.rb_mut(), v.rb_mut()]);
        T::svd(a.as_ref(), column_mut(found.as_mut(), 0), vectors, stack)
    })?;
    values.iter_mut().zip(found.as_ref().col(0).iter()).for_each(|(value, own)| *value = own.re());
    Ok(has_converged && is_finite(found.as_ref()) && vectors.iter().flatten().all(|own| is_finite(own.rb())))
}

fn by_division<T: Number + Spectral>(mut a: Matrix<T>, values: &mut [T::Real], [u, v]: [MatMut<T>; 2]) -> Result<bool> {
    let (rows, side) = a.as_ref().shape();
    let (mut left_blocks, mut right_blocks) = (reflector_blocks(side)?, reflector_blocks(side - 1)?);
    with_stack(T::reduction_scratch(rows, side), |stack| {
        T::bidiagonalise(a.as_mut(), [left_blocks.as_mut(), right_blocks.as_mut()], stack);
    })?;
    let a = a.as_ref();
    if !is_finite(a) {
        return Ok(false);
    }

    // A phase for each row and column makes both diagonals real and positive.
    let (mut band, mut phases) = (Workspace::filled(2 * side, 0.0)?, Workspace::filled(2 * side, one::<T>())?);
    let ((diagonal, beside), (of_rows, of_columns)) = (band.split_at_mut(side), phases.split_at_mut(side));
    for i in 0..side {
        let (size, phase) = polar(a[(i, i)]);
        (diagonal[i], of_rows[i]) = (size, polar(phase * of_columns[i]).1);
        if i + 1 < side {
            let (size, phase) = polar(a[(i, i + 1)]);
            (beside[i], of_columns[i + 1]) = (size, phase.conjugate() * of_rows[i]);
        }
    }

    let (mut left, mut right) = (Matrix::<T::Real>::identity(side)?, Matrix::identity(side)?);
    bidiagonal::divide(diagonal, beside, left.as_mut(), right.as_mut())?;
    diagonal.iter_mut().for_each(|value| *value = -*value);
    let order = rising(diagonal)?;
    values.iter_mut().zip(&*order).for_each(|(value, &j)| *value = real(-diagonal[j]));
    for_blocks(u, BLOCK, side, &|first, mut block| {
        set_identity(block.rb_mut(), first);
        gather(block.rb_mut(), left.as_ref(), &order[first.min(side)..], of_rows);
        reflect((a, Conj::No), left_blocks.as_ref(), block)
    })?;
    for_blocks(v, BLOCK, side, &|first, mut block| {
        gather(block.rb_mut(), right.as_ref(), &order[first..], of_columns);
        reflect((a.get(..side - 1, 1..).transpose(), Conj::Yes), right_blocks.as_ref(), block.get_mut(1.., ..))
    })?;
    Ok(true)
}
