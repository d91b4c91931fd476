//! LDL factorisation of symmetric or Hermitian matrices, by Bunch and Kaufman's method, stored as LAPACK stores it.
//!
//! `d` has blocks of one and of two rows. The pivot of a single row names the row that it was exchanged with. A pair's two
//! pivots are negative, and name the row that its second was exchanged with. An exchange leaves earlier columns alone.

use crate::batch::Entry;
use crate::blocks::{BLOCK, for_blocks, solve_columns};
use crate::dense::{Matrix, column, column_mut, copy_lower, largest, plain, subtract_product};
use crate::number::{Number, one, real, zero};
use rushlight_base::{Result, ensure};
use rushlight_faer::{Conj, Factor, Float, MatMut, MatRef, Reborrow, ReborrowMut};

const PANEL: usize = 32;
/// (1 + √17) / 8, which bounds the growth of the elements best.
const ALPHA: f64 = 0.640_388_203_202_207_6;

/// How the upper triangle follows from the lower one.
#[derive(Clone, Copy)]
struct Symmetry {
    is_hermitian: bool,
}

impl Symmetry {
    fn mirror<T: Number>(self, value: T) -> T {
        if self.is_hermitian { value.conjugate() } else { value }
    }

    fn diagonal<T: Number>(self, value: T) -> T {
        if self.is_hermitian { T::from_real(value.re()) } else { value }
    }

    fn transposed<T>(self, a: MatRef<'_, T>) -> Factor<'_, T> {
        (a.transpose(), if self.is_hermitian { Conj::Yes } else { Conj::No })
    }

    /// Solves for the block whose lower triangle is `a`, `b` and `c`.
    fn pair_solver<T: Number>(self, a: T, b: T, c: T) -> impl Fn(T, T) -> (T, T) {
        let above = self.mirror(b);
        let (a, c) = (a.over(above), c.over(b));
        let determinant = a * c - one();
        move |x, y| {
            let (x, y) = (x.over(above), y.over(b));
            ((c * x - y).over(determinant), (a * y - x).over(determinant))
        }
    }
}

/// The columns whose effect on the rest of the matrix is still owed, which is to subtract `l @ d @ l.T`.
struct Panel<T: Number> {
    l: Matrix<T>,
    /// `l @ d`, followed by the candidates for the next columns.
    ld: Matrix<T>,
    width: usize,
    symmetry: Symmetry,
}

impl<T: Number> Panel<T> {
    /// Brings column `index` up to date from row `top` down, as the candidate in `slot`.
    fn fetch(&mut self, a: MatRef<T>, top: usize, index: usize, slot: usize) -> &[T] {
        let (done, candidates) = self.ld.as_mut().split_at_col_mut(self.width);
        let mut target = candidates.get_mut(top.., slot..slot + 1);
        for (x, i) in column_mut(target.rb_mut(), 0).iter_mut().zip(top..) {
            *x = if i < index { self.symmetry.mirror(a[(index, i)]) } else { a[(i, index)] };
        }
        let row = self.l.as_ref().get(index..index + 1, ..self.width);
        subtract_product(target.rb_mut(), plain(done.rb().get(top.., ..)), self.symmetry.transposed(row));
        let values = column_mut(target, 0);
        values[index - top] = self.symmetry.diagonal(values[index - top]);
        values
    }

    /// The size of the block at `k`, and the row to bring to its last. The candidates are then its columns.
    fn choose(&mut self, a: MatRef<T>, k: usize) -> (usize, usize) {
        let (alpha, own) = (real::<T::Real>(ALPHA), self.fetch(a, k, k, 0));
        let (head, (below, in_column)) = (own[0].size(), largest(&own[1..]));
        if head.is_nan() || head >= alpha * in_column {
            return (1, k);
        }
        let other = k + 1 + below;
        let (before, after) = self.fetch(a, k, other, 1).split_at(other - k);
        let in_row = largest(before).1.max(largest(&after[1..]).1);
        if head >= alpha * in_column * (in_column / in_row) {
            return (1, k);
        }
        if after[0].size() >= alpha * in_row {
            let (first, second) = self.ld.as_mut().get_mut(k.., self.width..).split_at_col_mut(1);
            column_mut(first, 0).copy_from_slice(column(second.rb(), 0));
            return (1, other);
        }
        (2, other)
    }

    /// Exchanges two rows and the same columns. The earlier is among the candidates, so `a` need not keep it.
    fn exchange(&mut self, mut a: MatMut<T>, early: usize, late: usize) {
        a[(late, late)] = a[(early, early)];
        (early + 1..late).for_each(|i| a[(late, i)] = self.symmetry.mirror(a[(i, early)]));
        (late + 1..a.nrows()).for_each(|i| a[(i, late)] = a[(i, early)]);
        for mut own in [self.l.as_mut(), self.ld.as_mut()] {
            (0..self.width + 2).for_each(|j| column_mut(own.rb_mut(), j).swap(early, late));
        }
    }

    /// Makes the candidates the `size` columns of the factors at `k`.
    fn eliminate(&mut self, mut a: MatMut<T>, k: usize, size: usize) {
        let (ld, mut l) = (self.ld.as_ref().get(.., self.width..), self.l.as_mut().get_mut(.., self.width..));
        let head = ld[(k, 0)];
        if size == 1 {
            (k + 1..a.nrows())
                .for_each(|i| l[(i, 0)] = if head == zero() { ld[(i, 0)] } else { ld[(i, 0)].over(head) });
        } else {
            // The rows of `l` solve the transposed block.
            let solve = self.symmetry.pair_solver(head, self.symmetry.mirror(ld[(k + 1, 0)]), ld[(k + 1, 1)]);
            (k + 2..a.nrows()).for_each(|i| (l[(i, 0)], l[(i, 1)]) = solve(ld[(i, 0)], ld[(i, 1)]));
        }
        for j in 0..size {
            (k + j..a.nrows()).for_each(|i| a[(i, k + j)] = if i < k + size { ld[(i, j)] } else { l[(i, j)] });
        }
        self.width += size;
    }

    /// Pays what is owed to the matrix from row and column `k` on.
    fn flush(&mut self, a: MatMut<T>, k: usize) -> Result<()> {
        let (width, symmetry) = (std::mem::take(&mut self.width), self.symmetry);
        let (l, ld) = (self.l.as_ref().get(k.., ..width), self.ld.as_ref().get(k.., ..width));
        for_blocks(a.get_mut(k.., k..), BLOCK, width / 2, &|first, block| {
            let end = first + block.ncols();
            let (corner, below) = block.get_mut(first.., ..).split_at_row_mut(end - first);
            let level = symmetry.transposed(l.get(first..end, ..));
            T::add_to_lower(corner, -one::<T>(), plain(ld.get(first..end, ..)), level);
            subtract_product(below, plain(ld.get(end.., ..)), level);
            Ok(())
        })
    }
}

pub(crate) fn factorise<T: Number>(entry: &Entry, is_hermitian: bool) -> Result<()> {
    let (mut a, pivots) = (entry.output::<T>(0), column_mut(entry.output::<i32>(1), 0));
    copy_lower(a.rb_mut(), entry.input(0))?;
    let (side, mut k, mut info) = (a.nrows(), 0, 0);
    let (l, ld) = (Matrix::zeros(side, PANEL.min(side) + 2)?, Matrix::zeros(side, PANEL.min(side) + 2)?);
    let mut panel = Panel { l, ld, width: 0, symmetry: Symmetry { is_hermitian } };
    while k < side {
        let (size, other) = panel.choose(a.rb(), k);
        if other != k + size - 1 {
            panel.exchange(a.rb_mut(), k + size - 1, other);
        }
        panel.eliminate(a.rb_mut(), k, size);
        if info == 0 && size == 1 && (a[(k, k)] == zero() || a[(k, k)].size().is_nan()) {
            info = k as i32 + 1;
        }
        pivots[k..k + size].fill((other as i32 + 1) * if size == 1 { 1 } else { -1 });
        k += size;
        if panel.width >= PANEL {
            panel.flush(a.rb_mut(), k)?;
        }
    }
    entry.output::<i32>(2)[(0, 0)] = info;
    Ok(())
}

pub(crate) fn solve<T: Number>(entry: &Entry, is_hermitian: bool) -> Result<()> {
    let (ld, pivots, symmetry) = (entry.input::<T>(0), entry.input::<i32>(1).col(0), Symmetry { is_hermitian });
    let (side, size_at) = (ld.nrows(), |k: usize| if pivots[k] > 0 { 1 } else { 2 });
    let mut k = 0;
    while k < side {
        let pivot = pivots[k];
        let is_a_row = (1..=side).contains(&(pivot.unsigned_abs() as usize));
        ensure!(is_a_row, Runtime, "pivots must be between 1 and {side} in size, not {pivot}");
        let is_whole = pivot > 0 || (k + 1 < side && pivots[k + 1] == pivot);
        ensure!(is_whole, Runtime, "negative pivots must come in equal pairs, as ldl_factor gives them");
        k += size_at(k);
    }
    let exchange = |mut x: MatMut<T>, row: usize| {
        (0..x.ncols()).for_each(|j| column_mut(x.rb_mut(), j).swap(row, pivots[row].unsigned_abs() as usize - 1));
    };
    solve_columns(entry.input(2), entry.output(0), &|mut x| {
        let mut end = 0;
        while end < side {
            let k = end;
            end += size_at(k);
            exchange(x.rb_mut(), end - 1);
            let (mut own, rest) = x.rb_mut().get_mut(k.., ..).split_at_row_mut(end - k);
            subtract_product(rest, plain(ld.get(end.., k..end)), plain(own.rb()));
            let head = symmetry.diagonal(ld[(k, k)]);
            if end - k == 1 {
                own.row_mut(0).iter_mut().for_each(|value| *value = value.over(head));
            } else {
                let solve = symmetry.pair_solver(head, ld[(k + 1, k)], symmetry.diagonal(ld[(k + 1, k + 1)]));
                (0..own.ncols()).for_each(|j| (own[(0, j)], own[(1, j)]) = solve(own[(0, j)], own[(1, j)]));
            }
        }
        while end > 0 {
            let k = end - size_at(end - 1);
            let (own, rest) = x.rb_mut().get_mut(k.., ..).split_at_row_mut(end - k);
            subtract_product(own, symmetry.transposed(ld.get(end.., k..end)), plain(rest.rb()));
            exchange(x.rb_mut(), end - 1);
            end = k;
        }
    })
}
