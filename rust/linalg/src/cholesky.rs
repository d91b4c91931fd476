//! Cholesky factorisation.

use crate::batch::Entry;
use crate::blocks::by_panels;
use crate::dense::{Matrix, adjoint, copy_lower, plain, subtract_product, with_stack};
use crate::number::{Number, one};
use rushlight_base::Result;
use rushlight_cpu::Workspace;
use rushlight_faer::{Conj, MatMut, Reborrow, ReborrowMut};

const PANEL: usize = 64;

pub(crate) fn cholesky<T: Number>(entry: &Entry) -> Result<()> {
    let mut a = Matrix::<T>::hermitian_from(entry.input(0))?;
    let side = a.as_ref().nrows();
    let mut has_failed = Workspace::filled(side, false)?;
    by_panels(
        a.as_mut(),
        MatMut::from_column_major_slice_mut(&mut has_failed, 1, side),
        if side <= 2 * PANEL { 2 * PANEL } else { PANEL },
        &|panel, mut has_failed| {
            let width = panel.ncols();
            let (mut corner, below) = panel.split_at_row_mut(width);
            match with_stack(T::cholesky_scratch(width), |stack| T::cholesky(corner.rb_mut(), stack))? {
                Ok(()) => T::solve_triangular((corner.rb(), Conj::Yes), false, false, below.transpose_mut()),
                Err(place) => has_failed[(0, place)] = true,
            }
            Ok(())
        },
        &|panel, _, offset, block| {
            let width = block.ncols();
            let (level, lower) = panel.get(offset.., ..).split_at_row(width);
            let (corner, below) = block.get_mut(offset.., ..).split_at_row_mut(width);
            T::add_to_lower(corner, -one::<T>(), plain(level), adjoint(level));
            subtract_product(below, plain(lower), adjoint(level));
            Ok(())
        },
    )?;
    // Rounding leaves imaginary parts there.
    a.as_mut().diagonal_mut().column_vector_mut().iter_mut().for_each(|x| *x = T::from_real(x.re()));
    entry.output::<i32>(1)[(0, 0)] = has_failed.iter().position(|&failed| failed).map_or(0, |place| place as i32 + 1);
    copy_lower(entry.output(0), a.as_ref())
}
