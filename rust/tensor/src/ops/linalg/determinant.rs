//! Determinants, through LU factors.

use super::lu::Factors;
use super::matrices::{Matrices, adjoint, diagonal_mask};
use super::solve::inverse;
use super::svd::svd;
use crate::autograd::Call;
use crate::ops::compare::select;
use crate::ops::join::stack;
use crate::{Result, Tensor};
use rushlight_linalg::Routine;

/// The derivatives of a determinant up to this order are exact at any rank. Higher ones may be taken for 0
/// where a matrix lacks more than this of its full rank.
const MOST_NUDGES: usize = 3;

/// One number for each matrix, ready to multiply it.
fn per_matrix(x: &Tensor) -> Result<Tensor> {
    x.unsqueeze(-1)?.unsqueeze(-1)
}

pub(super) fn det(a: &Tensor) -> Result<Tensor> {
    let (all, Factors { lu, pivots, .. }) = (Matrices::square(a)?, Factors::of(a, true)?);
    let mut call = Call::begin(&[a]);
    call.save(a)?;
    call.save_output(0);
    let determinant = all.run(Routine::Determinant, &[&lu, &pivots], &[all.each(&[])])?.swap_remove(0);
    call.finish("LinalgDetBackward0", determinant, |b| {
        let adjugate = adjugate(&b.saved_unconjugated(0)?, &b.saved_unconjugated(1)?, MOST_NUDGES)?;
        grads![b; per_matrix(&b.grad()?)?.mul(adjoint(&adjugate)?)?]
    })
}

/// The determinant times the inverse, which exists for singular matrices too.
fn adjugate(a: &Tensor, determinant: &Tensor, nudges: usize) -> Result<Tensor> {
    let found = inverse(a, false)?;
    if !found[1].any_true()? {
        return per_matrix(determinant)?.mul(&found[0]);
    }
    let is_finite = a.mul(0)?.sum(&[-2, -1], false)?.eq(0)?;
    let is_singular = per_matrix(&select(&is_finite, found[1].ne(0)?, false)?)?;
    // Each formula gets the identity in place of the matrices that are the other's.
    let identity = diagonal_mask(a)?.to_dtype(a.dtype())?;
    let regular = per_matrix(determinant)?.mul(&inverse(&select(&is_singular, &identity, a)?, false)?[0])?;
    if nudges == 0 {
        return select(&is_singular, 0, regular);
    }
    // An adjugate is affine along any matrix of rank one. So it is the mean of those of two neighbours of higher rank.
    let singular = select(&is_singular, a, &identity)?;
    let parts = svd(&singular.detach(), false)?;
    let largest = per_matrix(&parts[1].select(-1, 0)?)?;
    let direction = parts[0].narrow(-1, -1, 1)?.mul(parts[2].narrow(-2, -1, 1)?)?;
    let nudge = direction.mul(select(&largest.eq(0)?, 1, largest.mul(0.5)?)?)?;
    let pair = stack(&[singular.add(&nudge)?, singular.sub(&nudge)?], 0)?;
    select(&is_singular, adjugate(&pair, &det(&pair)?, nudges - 1)?.sum(&[0], false)?.mul(0.5)?, regular)
}

pub(super) fn slogdet(a: &Tensor) -> Result<Vec<Tensor>> {
    let (all, Factors { lu, pivots, .. }) = (Matrices::square(a)?, Factors::of(a, true)?);
    let mut call = Call::begin(&[a]);
    call.save(a)?;
    if all.dtype.is_complex() {
        call.save_output(0);
    }
    let outputs = [all.each(&[]), all.with_dtype(all.dtype.to_real()).each(&[])];
    let results = all.run(Routine::LogDeterminant, &[&lu, &pivots], &outputs)?;
    call.finish_many("LinalgSlogdetBackward0", &[&results[0], &results[1]], |b| {
        let a = b.saved_unconjugated(0)?;
        let weight = match (b.grad_at(0).filter(|_| a.dtype().is_complex()), b.grad_at(1)) {
            (None, None) => return grads![b; a.new_zeros(a.shape())?],
            (None, Some(of_logarithm)) => of_logarithm,
            // A complex sign can only turn, so only the imaginary part of this product counts.
            (Some(of_sign), of_logarithm) => {
                let turn = of_sign.mul(b.saved(1)?)?;
                let turn = turn.sub(turn.conj()?)?.mul(0.5)?;
                of_logarithm.map_or_else(|| Ok(turn.clone()), |grad| turn.add(grad))?
            }
        };
        grads![b; per_matrix(&weight)?.mul(adjoint(&inverse(&a, false)?[0])?)?]
    })?;
    Ok(results)
}
