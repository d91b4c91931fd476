//! The singular value decomposition.

use super::matrices::{Matrices, adjoint, diagonal_mask, gaps, require_free_phase};
use crate::autograd::Call;
use crate::ops::compare::select;
use crate::{Result, Tensor, is_grad_enabled};
use rushlight_linalg::Routine;

pub(super) fn svdvals(a: &Tensor) -> Result<Tensor> {
    if is_grad_enabled() && a.requires_grad() {
        return Ok(svd(a, false)?.swap_remove(1));
    }
    let all = Matrices::of(a)?;
    Ok(all.run(Routine::Svd, &[a], &[all.with_dtype(all.dtype.to_real()).each(&[all.rank()])])?.swap_remove(0))
}

pub(super) fn svd(a: &Tensor, full_matrices: bool) -> Result<Vec<Tensor>> {
    let all @ Matrices { rows, columns, .. } = Matrices::of(a)?;
    let rank = all.rank();
    let (left, right) = if full_matrices { (rows, columns) } else { (rank, rank) };
    let mut call = Call::begin(&[a]);
    let values = all.with_dtype(all.dtype.to_real()).each(&[rank]);
    let mut results =
        all.run(Routine::Svd, &[a], &[values, all.each_by_columns(rows, left), all.each(&[right, columns])])?;
    results.swap(0, 1);
    (0..3).for_each(|output| call.save_output(output));
    call.finish_many("LinalgSvdBackward0", &results.iter().collect::<Vec<_>>(), move |b| {
        let paired = |x: Tensor, dim| x.narrow(dim, 0, rank as i64);
        let (u, s, vh) = (paired(b.saved_unconjugated(0)?, -1)?, b.saved(1)?, paired(b.saved_unconjugated(2)?, -2)?);
        let (mut for_u, mut turns) = (u.mul(b.grad_or_zeros(1)?.unsqueeze(-2)?)?, Vec::new());
        if let Some(grad) = b.grad_at(0) {
            for_u = for_u.add(from_vectors(&u, &paired(grad, -1)?, &s, &mut turns)?)?;
        }
        let mut total = for_u.matmul(&vh)?;
        if let Some(grad) = b.grad_at(2) {
            let for_v = from_vectors(&adjoint(&vh)?, &adjoint(&paired(grad, -2)?)?, &s, &mut turns)?;
            total = total.add(u.matmul(&adjoint(&for_v)?)?)?;
        }
        // The two vectors of a pair can only change their phase together.
        match &turns[..] {
            [left, right] if total.dtype().is_complex() => require_free_phase(&left.add(right)?, "singular vectors")?,
            [one] => require_free_phase(one, "singular vectors")?,
            _ => {}
        }
        grads![b; total]
    })?;
    Ok(results)
}

/// What the gradient of one side's vectors adds, before the product with the other side's. It notes `own.H @ grad`.
fn from_vectors(own: &Tensor, grad: &Tensor, values: &Tensor, turns: &mut Vec<Tensor>) -> Result<Tensor> {
    let (turn, row, squares) = (adjoint(own)?.matmul(grad)?, values.unsqueeze(-2)?, values.mul(values)?);
    let mut gaps = gaps(&squares)?;
    if own.dtype().is_complex() {
        // A change of phase is shared equally between the two sides.
        gaps = select(&diagonal_mask(&gaps)?, squares.mul(4)?.unsqueeze(-2)?, &gaps)?;
    }
    let mut total = own.matmul(&turn.sub(adjoint(&turn)?)?.div(gaps)?.mul(&row)?)?;
    let Matrices { rows, columns, .. } = Matrices::of(own)?;
    if rows > columns {
        total = total.add(grad.sub(own.matmul(&turn)?)?.div(&row)?)?;
    }
    turns.push(turn);
    Ok(total)
}
