//! LU factorisation with row exchanges, and what is computed from it.

use crate::batch::Entry;
use crate::blocks::{BLOCK, by_panels, for_blocks, solve_columns};
use crate::dense::{Matrix, adjoint, column, column_mut, copy, largest, plain, set_identity, subtract_product};
use crate::number::{C64, Number, real, zero};
use rushlight_base::{Result, ensure};
use rushlight_cpu::Workspace;
use rushlight_faer::{MatMut, MatRef, Reborrow, ReborrowMut};

const PANEL: usize = 64;
/// A panel is halved until it is this narrow.
const LEAF: usize = 8;

pub(crate) fn factorise<T: Number>(entry: &Entry, pivot: bool) -> Result<()> {
    let (source, mut a) = (entry.input::<T>(0), entry.output::<T>(0));
    for_blocks(a.rb_mut(), BLOCK, 8, &|first, block| {
        let part = source.subcols(first, block.ncols());
        copy(block, part);
        Ok(())
    })?;
    let steps = column_mut(entry.output::<i32>(1), 0);
    factorise_in_place(a.rb_mut(), steps, pivot)?;
    steps.iter_mut().zip(1..).for_each(|(step, row)| *step += row);
    entry.output::<i32>(2)[(0, 0)] = (0..steps.len()).find(|&j| a[(j, j)] == zero()).map_or(0, |j| j as i32 + 1);
    Ok(())
}

/// Each of `steps` comes to say how far below its own row the pivot was.
pub(crate) fn factorise_in_place<T: Number>(mut a: MatMut<T>, steps: &mut [i32], pivot: bool) -> Result<()> {
    let count = steps.len();
    by_panels(
        a.rb_mut(),
        MatMut::from_column_major_slice_mut(steps, 1, count),
        PANEL,
        &|panel, steps| {
            factorise_panel(panel, column_mut(steps.transpose_mut(), 0), pivot);
            Ok(())
        },
        &|panel, steps, _, block| {
            eliminate(panel, column(steps.transpose(), 0), block);
            Ok(())
        },
    )?;
    for_blocks(a.rb_mut().subcols_mut(0, count), PANEL, 16, &|first, block| {
        let end = first + block.ncols();
        exchange(block.get_mut(end.., ..), &steps[end..]);
        Ok(())
    })
}

fn exchange<T: Number>(mut a: MatMut<T>, steps: &[i32]) {
    for j in 0..a.ncols() {
        let values = column_mut(a.rb_mut(), j);
        steps.iter().enumerate().for_each(|(row, &step)| values.swap(row, row + step as usize));
    }
}

/// Does to `block` what has been done to `panel`.
fn eliminate<T: Number>(panel: MatRef<T>, steps: &[i32], mut block: MatMut<T>) {
    exchange(block.rb_mut(), steps);
    let ((corner, lower), (mut top, rest)) = (panel.split_at_row(steps.len()), block.split_at_row_mut(steps.len()));
    T::solve_triangular(plain(corner), false, true, top.rb_mut());
    subtract_product(rest, plain(lower), plain(top.rb()));
}

fn factorise_panel<T: Number>(mut panel: MatMut<T>, steps: &mut [i32], pivot: bool) {
    let width = steps.len();
    if width > LEAF {
        let half = (width / 2).next_multiple_of(LEAF);
        let ((mut left, mut right), (early, late)) = (panel.split_at_col_mut(half), steps.split_at_mut(half));
        factorise_panel(left.rb_mut(), early, pivot);
        eliminate(left.rb(), early, right.rb_mut());
        factorise_panel(right.get_mut(half.., ..), late, pivot);
        return exchange(left.get_mut(half.., ..), late);
    }
    for (j, noted) in steps.iter_mut().enumerate() {
        let step = if pivot { largest(&column(panel.rb(), j)[j..]).0 } else { 0 };
        *noted = step as i32;
        (0..width).for_each(|other| column_mut(panel.rb_mut(), other).swap(j, j + step));
        let (left, mut right) = panel.rb_mut().get_mut(j.., j..).split_at_col_mut(1);
        let (&mut head, below) = column_mut(left, 0).split_first_mut().expect("a panel is no wider than tall");
        // A quotient, unlike a product with the reciprocal, lets equal rows cancel exactly.
        if head != zero() {
            below.iter_mut().for_each(|x| *x = x.over(head));
        }
        for other in 0..right.ncols() {
            let (&mut top, rest) = column_mut(right.rb_mut(), other).split_first_mut().expect("as above");
            rest.iter_mut().zip(&*below).for_each(|(x, &factor)| *x -= factor * top);
        }
    }
}

/// Fills `order` with the row of the matrix that each row of the factors' product is.
pub(crate) fn order_rows(pivots: MatRef<i32>, order: &mut [usize]) -> Result<()> {
    let rows = order.len();
    order.iter_mut().enumerate().for_each(|(row, own)| *own = row);
    for (row, &pivot) in pivots.col(0).iter().enumerate() {
        ensure!((1..=rows).contains(&(pivot as usize)), Runtime, "pivots must be between 1 and {rows}, not {pivot}");
        order.swap(row, pivot as usize - 1);
    }
    Ok(())
}

fn order_of(pivots: MatRef<i32>, rows: usize) -> Result<Workspace<usize>> {
    let mut order = Workspace::new(rows)?;
    order_rows(pivots, &mut order)?;
    Ok(order)
}

pub(crate) fn row_orders(entry: &Entry) -> Result<()> {
    let (order, places) = (column_mut(entry.output::<i64>(0), 0), column_mut(entry.output::<i64>(1), 0));
    for (place, &row) in order_of(entry.input(0), order.len())?.iter().enumerate() {
        (order[place], places[row]) = (row as i64, place as i64);
    }
    Ok(())
}

pub(crate) fn solve<T: Number>(entry: &Entry, is_adjoint: bool) -> Result<()> {
    let (lu, pivots) = (entry.input::<T>(0), entry.input::<i32>(1));
    order_of(pivots, lu.nrows())?;
    let exchanges = || pivots.col(0).iter().map(|&pivot| pivot as usize - 1).enumerate();
    solve_columns(entry.input(2), entry.output(0), &|mut x| {
        if is_adjoint {
            T::solve_triangular(adjoint(lu), false, false, x.rb_mut());
            T::solve_triangular(adjoint(lu), true, true, x.rb_mut());
        }
        for j in 0..x.ncols() {
            let values = column_mut(x.rb_mut(), j);
            let swap = |(row, other)| values.swap(row, other);
            if is_adjoint { exchanges().rev().for_each(swap) } else { exchanges().for_each(swap) }
        }
        if !is_adjoint {
            T::solve_triangular(plain(lu), false, true, x.rb_mut());
            T::solve_triangular(plain(lu), true, false, x);
        }
    })
}

pub(crate) fn invert<T: Number>(entry: &Entry) -> Result<()> {
    let (lu, mut inverse) = (entry.input::<T>(0), entry.output::<T>(0));
    let side = lu.nrows();
    let order = order_of(entry.input(1), side)?;
    // Before the row exchanges, the columns of the identity start with zeros that the first solve can skip.
    for_blocks(inverse.rb_mut(), BLOCK, side, &|first, mut block| {
        set_identity(block.rb_mut(), first);
        T::solve_triangular(plain(lu.get(first.., first..)), false, true, block.rb_mut().get_mut(first.., ..));
        T::solve_triangular(plain(lu), true, false, block);
        Ok(())
    })?;
    // Column `j` belongs at `order[j]`, so each cycle of the order is followed once.
    let (mut order, mut held) = (order, Matrix::<T>::new(side, 1)?);
    let held = column_mut(held.as_mut(), 0);
    for start in 0..side {
        if order[start] != start {
            held.copy_from_slice(column(inverse.rb(), start));
        }
        let mut at = start;
        while order[at] != at {
            at = std::mem::replace(&mut order[at], at);
            held.swap_with_slice(column_mut(inverse.rb_mut(), at));
        }
    }
    Ok(())
}

/// The sign of the row exchanges, and the diagonal in double precision.
fn signed_diagonal<'a, T: Number>(entry: &'a Entry) -> (f64, impl Iterator<Item = C64> + 'a) {
    let exchanges = entry.input::<i32>(1).col(0).iter().zip(1..).filter(|&(&pivot, row)| pivot != row).count();
    let diagonal = entry.input::<T>(0).diagonal().column_vector().iter().map(|x| x.widen());
    (if exchanges % 2 == 0 { 1.0 } else { -1.0 }, diagonal)
}

pub(crate) fn determinant<T: Number>(entry: &Entry) -> Result<()> {
    let (sign, diagonal) = signed_diagonal::<T>(entry);
    let times = |a: C64, b: C64| if T::IS_COMPLEX { a * b } else { C64::from(a.re * b.re) };
    // The sum turns -0 into 0.
    entry.output::<T>(0)[(0, 0)] = T::narrow(diagonal.fold(sign.into(), times)) + zero();
    Ok(())
}

pub(crate) fn log_determinant<T: Number>(entry: &Entry) -> Result<()> {
    let (sign, diagonal) = signed_diagonal::<T>(entry);
    let (mut sign, mut logarithm) = (C64::from(sign), 0.0);
    for x in diagonal {
        let size = if T::IS_COMPLEX { x.norm() } else { x.re.abs() };
        logarithm += size.ln();
        sign *= match T::IS_COMPLEX {
            true if size != 0.0 => x / size,
            _ => f64::from(i8::from(x.re > 0.0) - i8::from(x.re < 0.0)).into(),
        };
    }
    entry.output::<T>(0)[(0, 0)] = T::narrow(sign) + zero();
    entry.output::<T::Real>(1)[(0, 0)] = real(logarithm);
    Ok(())
}
