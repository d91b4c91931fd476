//! The factorisations of tiny matrices. No lane's result depends on another's. `n` is the side.
#![allow(clippy::needless_range_loop, reason = "the formulas are in terms of indices")]

use super::SIDE;
use super::lanes::{Lanes, Mask, ONE, ZERO};
use crate::dense::power_of_two;

pub(super) type Vector = [Lanes; SIDE];
/// By columns.
pub(super) type Square = [Vector; SIDE];

pub(super) const IDENTITY: Square =
    [[ONE, ZERO, ZERO, ZERO], [ZERO, ONE, ZERO, ZERO], [ZERO, ZERO, ONE, ZERO], [ZERO, ZERO, ZERO, ONE]];
/// Jacobi's method doubles its digits with each sweep, so it never comes near this.
const MOST_SWEEPS: usize = 30;

/// Notes `place`, counted from 1, where nothing has failed before.
#[inline]
fn note(info: Lanes, fails: Mask, place: usize) -> Lanes {
    (fails & info.is_zero()).select(Lanes::all(place as f64 + 1.0), info)
}

/// Exchanges row `j` with the row that `pivot` counts from 1, which is not above `top`.
#[inline(always)]
pub(super) fn exchange_rows<const N: usize>(columns: &mut [Vector], j: usize, pivot: Lanes, top: usize) {
    for i in (top..N).filter(|&i| i != j) {
        let is_chosen = (pivot - Lanes::all(i as f64 + 1.0)).is_zero();
        if i > j || is_chosen.any() {
            columns.iter_mut().for_each(|own| (own[j], own[i]) = is_chosen.exchange(own[j], own[i]));
        }
    }
}

/// Returns the pivots and `info`. A pivot no larger than `vanishing` will be stored as 0, so `info` counts it as that.
/// A difference below `noise` times its terms is 0, so that the extra precision does not hide a singular float32 matrix.
pub(super) fn lu<const N: usize>(a: &mut Square, pivot: bool, vanishing: Lanes, noise: Lanes) -> (Vector, Lanes) {
    let (mut pivots, mut info) = ([ZERO; SIDE], ZERO);
    for j in 0..N {
        let mut most = a[j][j].abs();
        pivots[j] = Lanes::all(j as f64 + 1.0);
        if pivot {
            for i in j + 1..N {
                pivots[j] = a[j][i].abs().above(most).select(Lanes::all(i as f64 + 1.0), pivots[j]);
                most = most.max(a[j][i].abs());
            }
            exchange_rows::<N>(&mut a[..N], j, pivots[j], j + 1);
        }
        info = note(info, (most.max(vanishing) - vanishing).is_zero(), j);
        let head = most.is_zero().select(ONE, a[j][j]);
        for i in j + 1..N {
            a[j][i] = a[j][i] / head;
            for k in j + 1..N {
                let term = a[j][i] * a[k][j];
                let rest = a[k][i] - term;
                a[k][i] = (term.abs() * noise).above(rest.abs()).select(ZERO, rest);
            }
        }
    }
    (pivots, info)
}

#[inline(always)]
pub(super) fn solve_triangular<const N: usize>(a: &Square, upper: bool, unit_diagonal: bool, columns: &mut [Vector]) {
    for x in columns {
        for step in 0..N {
            let j = if upper { N - 1 - step } else { step };
            if !unit_diagonal {
                x[j] = x[j] / a[j][j];
            }
            (if upper { 0..j } else { j + 1..N }).for_each(|i| x[i] = x[i] - a[j][i] * x[j]);
        }
    }
}

/// Returns `info`.
pub(super) fn cholesky(a: &mut Square, n: usize) -> Lanes {
    let mut info = ZERO;
    for j in 0..n {
        let is_positive = a[j][j].above(ZERO);
        let root = is_positive.select(a[j][j], ONE).sqrt();
        (a[j][j], info) = (is_positive.select(root, a[j][j]), note(info, is_positive.select(ONE, ZERO).is_zero(), j));
        a[j][..j].fill(ZERO);
        for i in j + 1..n {
            a[j][i] = a[j][i] / root;
            (j + 1..=i).for_each(|k| a[k][i] = a[k][i] - a[j][i] * a[j][k]);
        }
    }
    info
}

#[inline]
fn dot(a: &[Lanes], b: &[Lanes]) -> Lanes {
    a.iter().zip(b).fold(ZERO, |sum, (&a, &b)| sum + a * b)
}

#[inline]
fn largest(values: &[Lanes]) -> Lanes {
    values.iter().fold(ZERO, |most, value| most.max(value.abs()))
}

/// Divides by a power of 2 that brings the largest value near 1, and returns that.
#[inline]
fn normalise(values: &mut [Lanes]) -> Lanes {
    let scale = largest(values).map(|most| power_of_two(most, f64::MIN_POSITIVE));
    let factor = ONE / scale;
    values.iter_mut().for_each(|value| *value = *value * factor);
    scale
}

/// Turns `a` into `r`, and returns `q`, with LAPACK's signs.
pub(super) fn qr(a: &mut Square, n: usize) -> Square {
    let mut q = IDENTITY;
    for j in 0..n - 1 {
        let mut v = a[j];
        let scale = normalise(&mut v[j..n]);
        let is_done = (largest(&v[j + 1..n]) + dot(&v[j + 1..n], &v[j + 1..n])).is_zero();
        let beta = -dot(&v[j..n], &v[j..n]).sqrt().with_sign_of(v[j]);
        v[j] = v[j] - beta;
        let weight = is_done.select(ZERO, ONE / (beta * v[j]));
        a[j][j] = is_done.select(a[j][j], beta * scale);
        a[j][j + 1..n].fill(ZERO);
        for k in j + 1..n {
            let along = dot(&v[j..n], &a[k][j..n]) * weight;
            (j..n).for_each(|i| a[k][i] = a[k][i] + along * v[i]);
        }
        for i in 0..n {
            let along = (j..n).fold(ZERO, |sum, k| sum + q[k][i] * v[k]) * weight;
            (j..n).for_each(|k| q[k][i] = q[k][i] + along * v[k]);
        }
    }
    q
}

/// The tangent, cosine and sine of the rotation that makes `[[first, off], [off, second]]` diagonal, where it `is_due`.
#[inline]
fn rotation(first: Lanes, off: Lanes, second: Lanes, is_due: Mask) -> (Lanes, Lanes, Lanes) {
    let half = (second - first) * Lanes::all(0.5);
    let tangent = is_due.select(off / (half + (half * half + off * off).sqrt().with_sign_of(half)), ZERO);
    let cosine = ONE / (ONE + tangent * tangent).sqrt();
    (tangent, cosine, tangent * cosine)
}

#[inline]
fn rotate_columns(a: &mut Square, p: usize, q: usize, (_, cosine, sine): (Lanes, Lanes, Lanes), is_due: Mask) {
    for i in 0..SIDE {
        let (x, y) = (a[p][i], a[q][i]);
        (a[p][i], a[q][i]) = (is_due.select(cosine * x - sine * y, x), is_due.select(sine * x + cosine * y, y));
    }
}

/// Calls `turn` on each pair of columns, until it has found nothing to do in a whole sweep.
#[inline]
fn sweep(n: usize, mut turn: impl FnMut(usize, usize) -> bool) {
    // Neighbours share no column, so the processor can overlap them.
    const PAIRS: [(usize, usize); 6] = [(0, 1), (2, 3), (0, 2), (1, 3), (0, 3), (1, 2)];
    for _ in 0..MOST_SWEEPS {
        if !PAIRS.into_iter().filter(|&(_, q)| q < n).fold(false, |has_turned, (p, q)| turn(p, q) | has_turned) {
            return;
        }
    }
}

/// Sorts `keys` into rising order, and the columns of `matrices` with them.
fn sort(keys: &mut Vector, n: usize, matrices: &mut [&mut Square]) {
    for j in (1..n).flat_map(|end| (1..=end).rev()) {
        let is_out_of_order = keys[j - 1].above(keys[j]);
        (keys[j - 1], keys[j]) = is_out_of_order.exchange(keys[j - 1], keys[j]);
        for a in &mut *matrices {
            (0..n).for_each(|i| (a[j - 1][i], a[j][i]) = is_out_of_order.exchange(a[j - 1][i], a[j][i]));
        }
    }
}

/// Far below the rounding of a normalised matrix, and far above where its square would underflow.
const NEGLIGIBLE: Lanes = Lanes::all(1e-140);

/// Jacobi's method, on a whole symmetric matrix with zeros around it. `tolerance` is relative to the diagonal.
pub(super) fn eigh(a: &mut Square, n: usize, tolerance: f64) -> (Vector, Square) {
    let (scale, mut vectors) = (normalise(a.as_flattened_mut()), IDENTITY);
    sweep(n, |p, q| {
        let (first, off, second) = (a[p][p], a[p][q], a[q][q]);
        let is_due =
            (off * off).above((first * second).abs() * Lanes::all(tolerance * tolerance)) & off.abs().above(NEGLIGIBLE);
        if !is_due.any() {
            return false;
        }
        let turn = rotation(first, off, second, is_due);
        rotate_columns(a, p, q, turn, is_due);
        rotate_columns(&mut vectors, p, q, turn, is_due);
        (a[p][p], a[q][q]) = (is_due.select(first - turn.0 * off, first), is_due.select(second + turn.0 * off, second));
        (a[p][q], a[q][p]) = (is_due.select(ZERO, off), is_due.select(ZERO, off));
        (0..n).for_each(|k| (a[k][p], a[k][q]) = (a[p][k], a[q][k]));
        true
    });
    let mut values = std::array::from_fn(|j| a[j][j] * scale);
    sort(&mut values, n, &mut [&mut vectors]);
    (values, vectors)
}

/// Rotates the columns of a matrix with zeros around it until they are orthogonal. Returns the values, `u` and `v`.
pub(super) fn svd(a: &mut Square, n: usize, tolerance: f64) -> (Vector, Square, Square) {
    let (scale, mut v) = (normalise(a.as_flattened_mut()), IDENTITY);
    sweep(n, |p, q| {
        let (first, off, second) = (dot(&a[p], &a[p]), dot(&a[p], &a[q]), dot(&a[q], &a[q]));
        let is_due =
            (off * off).above(first * second * Lanes::all(tolerance * tolerance)) & off.abs().above(NEGLIGIBLE);
        if !is_due.any() {
            return false;
        }
        let turn = rotation(first, off, second, is_due);
        rotate_columns(a, p, q, turn, is_due);
        rotate_columns(&mut v, p, q, turn, is_due);
        true
    });
    let mut values = a.map(|mut own| -(normalise(&mut own) * dot(&own, &own).sqrt()));
    sort(&mut values, n, &mut [a, &mut v]);
    // Dividing by the values would give no direction where one is 0.
    let mut u = qr(a, n);
    (0..n).for_each(|j| u[j] = u[j].map(|x| x * ONE.with_sign_of(a[j][j])));
    (values.map(|value| -value * scale), u, v)
}
