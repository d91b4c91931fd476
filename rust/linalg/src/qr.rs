//! QR factorisation by Householder reflectors, with LAPACK's signs.
//!
//! The reflectors of a panel are applied together, as `I - v @ t @ v.H`. So that `v` is a plain matrix, its corner holds
//! its ones and zeros, and the corner of `r` waits in the panel's notes, under `t`.

use crate::batch::Entry;
use crate::blocks::{BLOCK, by_panels, for_blocks};
use crate::dense::{
    Matrix, adjoint, clear, column_mut, copy, copy_lower, length, plain, set_identity, set_product, subtract_product,
};
use crate::number::{Number, one, zero};
use rushlight_base::Result;
use rushlight_faer::{Accum, Factor, Float, MatMut, MatRef, Reborrow, ReborrowMut};

/// A panel is halved until it is this narrow.
const LEAF: usize = 8;

pub(crate) struct Qr<T: Number> {
    packed: Matrix<T>,
    notes: Matrix<T>,
    width: usize,
}

impl<T: Number> Qr<T> {
    pub fn of(mut packed: Matrix<T>) -> Result<Self> {
        let count = packed.as_ref().nrows().min(packed.as_ref().ncols());
        let width = match count {
            ..=96 => count.clamp(1, 16),
            97..=512 => 32,
            _ => 64,
        };
        let mut notes = Matrix::zeros(2 * width, count)?;
        by_panels(
            packed.as_mut(),
            notes.as_mut(),
            width,
            &|panel, notes| {
                let (own, (t, r)) = (panel.ncols(), notes.split_at_row_mut(width));
                factorise_panel(panel, t.get_mut(..own, ..), r.get_mut(..own, ..))
            },
            &|v, notes, _, block| reflect(v, adjoint(notes.get(..v.ncols(), ..)), block),
        )?;
        Ok(Qr { packed, notes, width })
    }

    /// The first column and the width of each panel.
    fn panels(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> + use<T> {
        let (count, width) = (self.notes.as_ref().ncols(), self.width);
        (0..count).step_by(width).map(move |start| (start, width.min(count - start)))
    }

    /// Puts the triangles of `r` that wait in the notes into their places in `target`.
    fn restore_corners(&self, mut target: MatMut<T>) {
        let notes = self.notes.as_ref();
        for (start, width) in self.panels() {
            for j in start..start + width {
                (start..=j).for_each(|i| target[(i, j)] = notes[(self.width + i - start, j)]);
            }
        }
    }

    pub fn write_r(&self, mut r: MatMut<T>) -> Result<()> {
        let top = self.packed.as_ref().get(..r.nrows(), ..);
        copy_lower(r.rb_mut().transpose_mut(), top.transpose())?;
        self.restore_corners(r);
        Ok(())
    }

    /// Multiplies `block` by `q`, leaving out the reflectors from number `end` on.
    fn apply_to(&self, mut block: MatMut<T>, end: usize) -> Result<()> {
        self.panels().rev().filter(|&(start, _)| start < end).try_for_each(|(start, width)| {
            let v = self.packed.as_ref().get(start.., start..start + width);
            let t = self.notes.as_ref().get(..width, start..start + width);
            reflect(v, plain(t), block.rb_mut().get_mut(start.., ..))
        })
    }

    /// Replaces `b` with `q @ b`.
    pub fn apply(&self, b: MatMut<T>) -> Result<()> {
        for_blocks(b, BLOCK, self.notes.as_ref().ncols(), &|_, block| self.apply_to(block, usize::MAX))
    }

    fn write_q(&self, q: MatMut<T>) -> Result<()> {
        let width = if q.ncols() > 4 * BLOCK { BLOCK } else { BLOCK / 4 };
        for_blocks(q, width, self.notes.as_ref().ncols(), &|first, target| {
            let mut block = Matrix::new(target.nrows(), target.ncols())?;
            set_identity(block.as_mut(), first);
            // Later reflectors would meet only zeros.
            self.apply_to(block.as_mut(), first + target.ncols())?;
            copy(target, block.as_ref());
            Ok(())
        })
    }
}

/// Subtracts `v @ t @ v.H @ block`.
fn reflect<T: Number>(v: MatRef<T>, t: Factor<T>, block: MatMut<T>) -> Result<()> {
    let mut scratch = Matrix::new(v.ncols(), 2 * block.ncols())?;
    let (mut along, mut weights) = scratch.as_mut().split_at_col_mut(block.ncols());
    set_product(along.rb_mut(), adjoint(v), plain(block.rb()));
    set_product(weights.rb_mut(), t, plain(along.rb()));
    subtract_product(block, plain(v), plain(weights.rb()));
    Ok(())
}

/// Turns `panel` into `v`, and fills the upper triangles of `t` and `r`.
fn factorise_panel<T: Number>(mut panel: MatMut<T>, mut t: MatMut<T>, mut r: MatMut<T>) -> Result<()> {
    let width = panel.ncols();
    if width <= LEAF {
        let mut along = [zero::<T>(); LEAF];
        for j in 0..width {
            let values = column_mut(panel.rb_mut(), j);
            (0..j).for_each(|i| r[(i, j)] = std::mem::replace(&mut values[i], zero()));
            let tau;
            (r[(j, j)], tau) = make_reflector(&mut values[j..]);
            t[(j, j)] = tau;
            if tau == zero() {
                continue;
            }
            // One product serves the earlier columns, which `t` needs, and the later ones, which are reflected.
            let rest = panel.rb_mut().get_mut(j.., ..);
            let row = MatMut::from_column_major_slice_mut(&mut along[..width], 1, width);
            set_product(row, adjoint(rest.rb().subcols(j, 1)), plain(rest.rb()));
            for i in 0..j {
                t[(i, j)] = -tau * (i..j).fold(zero::<T>(), |sum, k| sum + t[(i, k)] * along[k].conjugate());
            }
            let (done, later) = rest.split_at_col_mut(j + 1);
            let row = MatRef::from_column_major_slice(&along[j + 1..width], 1, width - j - 1);
            T::multiply(later, Accum::Add, -tau.conjugate(), plain(done.rb().subcols(j, 1)), plain(row));
        }
        return Ok(());
    }
    let half = (width / 2).next_multiple_of(LEAF);
    let (mut left, mut right) = panel.split_at_col_mut(half);
    let (mut t_left, mut t_between, _, mut t_right) = t.split_at_mut(half, half);
    let (r_left, r_between, _, r_right) = r.split_at_mut(half, half);
    factorise_panel(left.rb_mut(), t_left.rb_mut(), r_left)?;
    reflect(left.rb(), adjoint(t_left.rb()), right.rb_mut())?;
    let (top, mut rest) = right.split_at_row_mut(half);
    copy(r_between, top.rb());
    clear(top);
    factorise_panel(rest.rb_mut(), t_right.rb_mut(), r_right)?;
    let mut partial = Matrix::new(half, width - half)?;
    set_product(t_between.rb_mut(), adjoint(left.rb().get(half.., ..)), plain(rest.rb()));
    set_product(partial.as_mut(), plain(t_left.rb()), plain(t_between.rb()));
    T::multiply(t_between, Accum::Replace, -one::<T>(), plain(partial.as_ref()), plain(t_right.rb()));
    Ok(())
}

/// Replaces `x` with the `v` that starts with 1, and returns the real `beta` and the `tau`, for which
/// `(I - tau * v @ v.H).H @ x` is `beta` followed by zeros.
fn make_reflector<T: Number>(x: &mut [T]) -> (T, T) {
    let head = x[0];
    if head.im() == zero() && x[1..].iter().all(|&value| value == zero()) {
        x[0] = one();
        return (head, zero());
    }
    let (whole, small) = (length(x), T::Real::min_positive_value() / T::Real::epsilon());
    if whole < small {
        // Subnormal numbers have too few digits for the reflector to be unitary.
        x.iter_mut().for_each(|value| *value = value.scaled(small.recip()));
        let (beta, tau) = make_reflector(x);
        return (beta.scaled(small), tau);
    }
    let beta = T::from_real(-whole.copysign(head.re()));
    let tau = one::<T>() - head.over(beta);
    let factor = -one::<T>().over(tau).over(beta);
    x.iter_mut().for_each(|value| *value *= factor);
    x[0] = one();
    (beta, tau)
}

pub(crate) fn qr<T: Number>(entry: &Entry) -> Result<()> {
    let factors = Qr::of(Matrix::<T>::copy_of(entry.input(0))?)?;
    factors.write_r(entry.output(0))?;
    entry.optional_output(1).map_or(Ok(()), |q| factors.write_q(q))
}

pub(crate) fn reflectors<T: Number>(entry: &Entry) -> Result<()> {
    let (factors, mut packed) = (Qr::of(Matrix::<T>::copy_of(entry.input(0))?)?, entry.output::<T>(0));
    copy(packed.rb_mut(), factors.packed.as_ref());
    factors.restore_corners(packed);
    for (j, tau) in column_mut(entry.output::<T>(1), 0).iter_mut().enumerate() {
        *tau = factors.notes.as_ref()[(j % factors.width, j)];
    }
    Ok(())
}
