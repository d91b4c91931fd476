//! Scratch matrices, and the plain loops over them.

use crate::blocks::{BLOCK, for_blocks};
use crate::number::{Number, one, real, zero};
use rushlight_base::Result;
use rushlight_cpu::Workspace;
use rushlight_faer::{Accum, Conj, Factor, Float, MatMut, MatRef, MemStack, Reborrow, ReborrowMut};
use std::mem::MaybeUninit;

/// The side of the tiles in which a matrix is transposed.
const TILE: usize = 16;

/// A matrix with contiguous columns, in counted memory.
pub(crate) struct Matrix<T: Copy> {
    elements: Workspace<T>,
    rows: usize,
    columns: usize,
    stride: usize,
}

impl<T: Copy> Matrix<T> {
    /// It holds whatever the memory held before.
    pub fn new(rows: usize, columns: usize) -> Result<Self> {
        // Columns start on cache lines, and not all in the same few sets of the cache.
        let line = 64 / size_of::<T>();
        let stride = if rows < 4 * line { rows } else { (rows.div_ceil(line) | 1) * line };
        Ok(Matrix { elements: Workspace::new(stride.saturating_mul(columns).max(1))?, rows, columns, stride })
    }

    pub fn as_ref(&self) -> MatRef<'_, T> {
        // SAFETY: `new` made room for these columns.
        unsafe { MatRef::from_raw_parts(self.elements.ptr(), self.rows, self.columns, 1, self.stride as isize) }
    }

    pub fn as_mut(&mut self) -> MatMut<'_, T> {
        // SAFETY: `self` is borrowed exclusively.
        unsafe { self.as_ref().const_cast() }
    }
}

impl<T: Number> Matrix<T> {
    pub fn copy_of(source: MatRef<T>) -> Result<Self> {
        let mut matrix = Matrix::new(source.nrows(), source.ncols())?;
        for_blocks(matrix.as_mut(), BLOCK, 8, &|first, block| {
            let part = source.subcols(first, block.ncols());
            copy(block, part);
            Ok(())
        })?;
        Ok(matrix)
    }

    pub fn zeros(rows: usize, columns: usize) -> Result<Self> {
        let mut matrix = Matrix::new(rows, columns)?;
        matrix.elements.fill(zero());
        Ok(matrix)
    }

    pub fn identity(side: usize) -> Result<Self> {
        let mut matrix = Matrix::new(side, side)?;
        set_identity(matrix.as_mut(), 0);
        Ok(matrix)
    }

    /// The lower triangle of a matrix that is taken to be Hermitian, so that its diagonal is real.
    pub fn hermitian_from(source: MatRef<T>) -> Result<Self> {
        let mut matrix = Matrix::new(source.nrows(), source.ncols())?;
        copy_lower(matrix.as_mut(), source)?;
        matrix.as_mut().diagonal_mut().column_vector_mut().iter_mut().for_each(|x| *x = T::from_real(x.re()));
        Ok(matrix)
    }
}

/// Calls `body` with scratch memory for faer.
pub(crate) fn with_stack<R>(bytes: usize, body: impl FnOnce(&mut MemStack) -> R) -> Result<R> {
    Ok(body(MemStack::new(&mut Workspace::<MaybeUninit<u8>>::new(bytes.max(1))?)))
}

#[inline]
pub(crate) fn column<T>(a: MatRef<'_, T>, index: usize) -> &[T] {
    a.col(index).try_as_col_major().expect("columns are contiguous").as_slice()
}

#[inline]
pub(crate) fn column_mut<T>(a: MatMut<'_, T>, index: usize) -> &mut [T] {
    a.col_mut(index).try_as_col_major_mut().expect("columns are contiguous").as_slice_mut()
}

#[inline]
pub(crate) fn plain<T>(a: MatRef<'_, T>) -> Factor<'_, T> {
    (a, Conj::No)
}

#[inline]
pub(crate) fn adjoint<T>(a: MatRef<'_, T>) -> Factor<'_, T> {
    (a.transpose(), Conj::Yes)
}

#[inline]
pub(crate) fn set_product<T: Number>(c: MatMut<T>, a: Factor<T>, b: Factor<T>) {
    T::multiply(c, Accum::Replace, one(), a, b);
}

#[inline]
pub(crate) fn subtract_product<T: Number>(c: MatMut<T>, a: Factor<T>, b: Factor<T>) {
    T::multiply(c, Accum::Add, -one::<T>(), a, b);
}

#[inline(never)]
pub(crate) fn copy<T: Number>(mut target: MatMut<T>, mut source: MatRef<T>) {
    assert!(target.shape() == source.shape());
    if target.row_stride() != 1 {
        (target, source) = (target.transpose_mut(), source.transpose());
    }
    let (rows, columns) = source.shape();
    if source.row_stride() == 1 {
        return (0..columns).for_each(|j| column_mut(target.rb_mut(), j).copy_from_slice(column(source, j)));
    }
    for top in (0..rows).step_by(TILE) {
        for j in 0..columns {
            let part = &mut column_mut(target.rb_mut(), j)[top..rows.min(top + TILE)];
            // SAFETY: the source has the target's shape.
            part.iter_mut().zip(top..).for_each(|(x, i)| *x = unsafe { *source.get_unchecked(i, j) });
        }
    }
}

#[inline(never)]
pub(crate) fn clear<T: Number>(a: MatMut<T>) {
    let mut a = if a.row_stride() == 1 { a } else { a.transpose_mut() };
    (0..a.ncols()).for_each(|j| column_mut(a.rb_mut(), j).fill(zero()));
}

/// Sets a matrix to 0, but for ones in a diagonal that starts at row `top`.
pub(crate) fn set_identity<T: Number>(mut a: MatMut<T>, top: usize) {
    clear(a.rb_mut());
    (0..a.ncols().min(a.nrows() - top)).for_each(|j| a[(top + j, j)] = one());
}

/// Copies what is on and below the diagonal, and sets the rest to 0.
pub(crate) fn copy_lower<T: Number>(target: MatMut<T>, source: MatRef<T>) -> Result<()> {
    for_blocks(target, BLOCK, 4, &|first, block| {
        let (top, width) = (first.min(source.nrows()), block.ncols());
        let (above, mut rest) = block.split_at_row_mut(top);
        clear(above);
        copy(rest.rb_mut(), source.get(top.., first..first + width));
        let height = rest.nrows();
        if rest.row_stride() == 1 {
            (1..width).for_each(|j| column_mut(rest.rb_mut(), j)[..j.min(height)].fill(zero()));
        } else {
            (0..width.min(height)).for_each(|i| column_mut(rest.rb_mut().transpose_mut(), i)[i + 1..].fill(zero()));
        }
        Ok(())
    })
}

pub(crate) fn conjugate<T: Number>(mut a: MatMut<T>) {
    if T::IS_COMPLEX {
        (0..a.ncols()).for_each(|j| column_mut(a.rb_mut(), j).iter_mut().for_each(|x| *x = x.conjugate()));
    }
}

/// Eight interleaved folds, which the compiler can vectorise.
#[inline(always)]
fn fold_lanes<T: Number>(values: &[T], step: impl Fn(T::Real, T) -> T::Real) -> [T::Real; 8] {
    let mut lanes = [zero(); 8];
    let (chunks, rest) = values.as_chunks::<8>();
    chunks.iter().for_each(|chunk| (0..8).for_each(|lane| lanes[lane] = step(lanes[lane], chunk[lane])));
    lanes.iter_mut().zip(rest).for_each(|(lane, &value)| *lane = step(*lane, value));
    lanes
}

#[inline(always)]
fn sum_of<T: Number>(values: &[T], term: impl Fn(T) -> T::Real) -> T::Real {
    fold_lanes(values, |sum, value| sum + term(value)).into_iter().fold(zero(), |sum, lane| sum + lane)
}

/// The greatest `measure`, with NaN ignored.
#[inline(always)]
fn greatest<T: Number>(values: &[T], measure: impl Fn(T) -> T::Real) -> T::Real {
    let greater = |a: T::Real, b: T::Real| if b > a { b } else { a };
    fold_lanes(values, |most, value| greater(most, measure(value))).into_iter().fold(zero(), greater)
}

fn largest_part<T: Number>(values: &[T]) -> T::Real {
    greatest(values, |x| if T::IS_COMPLEX { x.re().abs().max(x.im().abs()) } else { x.size() })
}

/// The place and size of the first of the largest values.
pub(crate) fn largest<T: Number>(values: &[T]) -> (usize, T::Real) {
    let most = greatest(values, T::size);
    (values.iter().position(|x| x.size() == most).unwrap_or(0), most)
}

/// The Euclidean length, without overflow or underflow on the way.
pub(crate) fn length<T: Number>(values: &[T]) -> T::Real {
    let squares = sum_of(values, T::squared_length);
    if squares.is_nan() || (squares.is_finite() && squares > T::Real::min_positive_value() / T::Real::epsilon()) {
        return squares.sqrt();
    }
    let most = largest_part(values);
    if most == zero() || most.is_infinite() {
        return most;
    }
    most * sum_of(values, |x| T::from_parts(x.re() / most, x.im() / most).squared_length()).sqrt()
}

pub(crate) fn is_finite<T: Number>(a: MatRef<T>) -> bool {
    (0..a.ncols()).all(|j| sum_of(column(a, j), |x| x.scaled(zero()).size()) == zero())
}

/// The power of 2 at or below a finite `value`, within the range where it and its reciprocal are normal numbers.
#[inline]
pub(crate) fn power_of_two(value: f64, least: f64) -> f64 {
    f64::from_bits(value.to_bits() & 0x7ff << 52).clamp(least, 1.0 / least)
}

/// Divides a matrix by the power of 2 that brings its largest element near 1, and returns that, unless it is not finite.
///
/// The iterations take such a size for granted.
pub(crate) fn normalise<T: Number>(mut a: MatMut<T>) -> Option<T::Real> {
    if !is_finite(a.rb()) {
        return None;
    }
    let most = (0..a.ncols()).map(|j| largest_part(column(a.rb(), j))).fold(zero::<T::Real>(), Float::max);
    let scale = power_of_two(most.widen().re, T::Real::min_positive_value().widen().re);
    let factor = real::<T::Real>(1.0 / scale);
    (0..a.ncols()).for_each(|j| column_mut(a.rb_mut(), j).iter_mut().for_each(|x| *x = x.scaled(factor)));
    Some(real(scale))
}
