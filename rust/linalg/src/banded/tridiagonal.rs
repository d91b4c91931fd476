//! Symmetric tridiagonal matrices. `beside[i]`, which is not negative, lies between `diagonal[i]` and the next. The last
//! is scratch. The diagonal becomes the eigenvalues, in no particular order, and the `bool` is whether they converged.

use super::merge::{Coupling, merge};
use super::{WORTH_SHARING, epsilon, rotate};
use crate::blocks::join;
use crate::number::Number;
use rushlight_base::Result;
use rushlight_cpu::Workspace;
use rushlight_faer::{Float, MatMut, ReborrowMut};
use std::f64::consts::FRAC_1_SQRT_2;

/// The side up to which a matrix is not divided.
const LEAF: usize = 20;
/// An eigenvalue takes about two.
const MOST_SWEEPS: usize = 60;

/// `vectors` starts as the identity.
pub(crate) fn divide<R: Number + Float>(
    diagonal: &mut [f64],
    beside: &mut [f64],
    mut vectors: MatMut<R>,
) -> Result<bool> {
    let (side, half) = (diagonal.len(), diagonal.len() / 2);
    if side <= LEAF {
        return Ok(iterate(diagonal, beside, Some(vectors)));
    }
    let link = beside[half - 1];
    diagonal[half - 1..=half].iter_mut().for_each(|value| *value -= link);
    let ((early, late), (early_beside, late_beside)) = (diagonal.split_at_mut(half), beside.split_at_mut(half));
    let (top, _, _, bottom) = vectors.rb_mut().split_at_mut(half, half);
    let halves = [(early, early_beside, top), (late, late_beside, bottom)];
    if join(halves, side >= WORTH_SHARING, &|(diagonal, beside, vectors)| divide(diagonal, beside, vectors))?
        != [true; 2]
    {
        return Ok(false);
    }
    let mut weights = Workspace::new(side)?;
    (0..side)
        .for_each(|j| weights[j] = vectors[(if j < half { half - 1 } else { half }, j)].widen().re * FRAC_1_SQRT_2);
    merge(diagonal, &mut weights, Coupling::Symmetric { rho: 2.0 * link }, half, &mut [vectors])?;
    Ok(true)
}

/// The QL iteration, with Wilkinson's shift.
pub(crate) fn iterate<R: Number + Float>(
    diagonal: &mut [f64],
    beside: &mut [f64],
    mut vectors: Option<MatMut<R>>,
) -> bool {
    let (side, epsilon) = (diagonal.len(), epsilon::<R>() / 2.0);
    for top in 0..side {
        for sweep in 0.. {
            // Small eigenvalues keep their own digits, unless that comes slowly.
            let floor = if sweep < MOST_SWEEPS / 4 { epsilon * epsilon } else { 1.0 };
            let is_cut = |&i: &usize| beside[i].abs() <= epsilon * (diagonal[i].abs() + diagonal[i + 1].abs() + floor);
            let end = (top..side - 1).find(is_cut).unwrap_or(side - 1);
            if end == top {
                break;
            }
            if sweep == MOST_SWEEPS {
                return false;
            }
            let half = (diagonal[top + 1] - diagonal[top]) / (2.0 * beside[top]);
            let shift = diagonal[top] - beside[top] / (half + (half * half + 1.0).sqrt().copysign(half));
            let (mut lead, mut cosine, mut sine, mut moved) = (diagonal[end] - shift, 1.0, 1.0, 0.0);
            let mut row = end;
            while row > top {
                let (bulge, rest) = (sine * beside[row - 1], cosine * beside[row - 1]);
                let size = (bulge * bulge + lead * lead).sqrt();
                // The matrix has come apart here.
                if size < 1e-140 {
                    break;
                }
                (beside[row], cosine, sine) = (size, lead / size, bulge / size);
                let own = diagonal[row] - moved;
                let change = (diagonal[row - 1] - own) * sine + 2.0 * cosine * rest;
                (moved, lead) = (sine * change, cosine * change - rest);
                diagonal[row] = own + moved;
                if let Some(vectors) = vectors.rb_mut() {
                    rotate(vectors, row, row - 1, cosine, sine);
                }
                row -= 1;
            }
            diagonal[row] -= moved;
            beside[row] = if row == top { lead } else { 0.0 };
            beside[end] = 0.0;
        }
    }
    true
}
