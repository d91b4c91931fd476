//! Determinants, through LU factors.

use super::lu::Factors;
use super::matrices::{Matrices, adjoint, diagonal_mask};
use super::solve::inverse;
use super::svd::svd;
use crate::autograd::Call;
use crate::ops::compare::select;
use crate::{Result, Tensor};
use rushlight_linalg::Routine;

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
        let adjugate = adjugate(&b.saved_unconjugated(0)?, &b.saved_unconjugated(1)?)?;
        grads![b; per_matrix(&b.grad()?)?.mul(adjoint(&adjugate)?)?]
    })
}

/// The determinant times the inverse, which exists for singular matrices too.
fn adjugate(a: &Tensor, determinant: &Tensor) -> Result<Tensor> {
    let found = inverse(a, false)?;
    let is_singular = found[1].ne(0)?;
    if !a.device().holds_values() || !is_singular.any_true()? {
        return per_matrix(determinant)?.mul(&found[0]);
    }
    // Each formula gets a harmless matrix in place of those that are the other's: regular, with distinct singular values.
    let steps = Tensor::positions(Matrices::of(a)?.rows, a.device())?.add(1)?.to_dtype(a.dtype())?;
    let harmless = select(&diagonal_mask(a)?, steps, 0)?;
    let is_finite = a.mul(0)?.sum(&[-2, -1], false)?.eq(0)?;
    let is_singular = per_matrix(&select(&is_finite, is_singular, false)?)?;
    let regular = per_matrix(determinant)?.mul(&inverse(&select(&is_singular, &harmless, a)?, false)?[0])?;
    let parts = svd(&select(&is_singular, a, &harmless)?, false)?;
    let (u, values, vh) = (&parts[0], &parts[1], &parts[2]);
    let others = values.products_before(-1)?.mul(values.flip(&[-1])?.products_before(-1)?.flip(&[-1])?)?;
    let singular = adjoint(&u.mul(others.unsqueeze(-2)?)?.matmul(vh)?)?.mul(per_matrix(&det(&u.matmul(vh)?)?)?)?;
    select(&is_singular, singular, regular)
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
