//! Eigenvalues and eigenvectors.

use super::matrices::{Matrices, adjoint, diagonal_mask, gaps, require_free_phase};
use super::solve::solve;
use crate::autograd::Call;
use crate::ops::compare::select;
use crate::{Result, Tensor};
use rushlight_linalg::Routine;

/// The values, followed by the vectors if they are wanted or a gradient will need them.
pub(super) fn eigh(a: &Tensor, triangle: &str, wants_vectors: bool) -> Result<Vec<Tensor>> {
    ensure!(["L", "U", "l", "u"].contains(&triangle), Runtime, "UPLO must be \"L\" or \"U\", not {triangle:?}");
    let (all, upper) = (Matrices::square(a)?, triangle.eq_ignore_ascii_case("U"));
    let mut call = Call::begin(&[a]);
    let outputs = [all.with_dtype(all.dtype.to_real()).each(&[all.rows]), all.each_by_columns(all.rows, all.rows)];
    let count = if wants_vectors || call.is_recording() { 2 } else { 1 };
    let results = all.run(Routine::Eigh { upper }, &[a], &outputs[..count])?;
    (0..2).for_each(|output| call.save_output(output));
    call.finish_many("LinalgEighBackward0", &results.iter().collect::<Vec<_>>(), |b| {
        let (vectors, of_values) = (b.saved_unconjugated(1)?, b.grad_or_zeros(0)?.unsqueeze(-2)?);
        let back = adjoint(&vectors)?;
        let Some(of_vectors) = b.grad_at(1) else { return grads![b; vectors.mul(of_values)?.matmul(&back)?] };
        let turn = back.matmul(&of_vectors)?;
        require_free_phase(&turn, "eigenvectors")?;
        let across = turn.sub(adjoint(&turn)?)?.div(gaps(&b.saved(0)?)?.mul(2)?)?;
        grads![b; vectors.matmul(&select(&diagonal_mask(&turn)?, of_values, across)?)?.matmul(&back)?]
    })?;
    Ok(results)
}

/// As `eigh`, for any square matrix.
pub(super) fn eig(a: &Tensor, wants_vectors: bool) -> Result<Vec<Tensor>> {
    let (all, is_real) = (Matrices::square(a)?.with_dtype(a.dtype().to_complex()), !a.dtype().is_complex());
    let mut call = Call::begin(&[a]);
    let outputs = [all.each(&[all.rows]), all.each_by_columns(all.rows, all.rows)];
    let count = if wants_vectors || call.is_recording() { 2 } else { 1 };
    let results = all.run(Routine::Eig, &[a], &outputs[..count])?;
    (0..2).for_each(|output| call.save_output(output));
    call.finish_many("LinalgEigBackward0", &results.iter().collect::<Vec<_>>(), move |b| {
        let (vectors, of_values) = (b.saved_unconjugated(1)?, b.grad_or_zeros(0)?);
        let back = adjoint(&vectors)?;
        let inner = match b.grad_at(1) {
            None => of_values.unsqueeze(-1)?.mul(&back)?,
            Some(of_vectors) => {
                let turn = back.matmul(&of_vectors)?;
                require_free_phase(&turn, "eigenvectors")?;
                // The vectors keep their lengths.
                let stretch = back.matmul(&vectors.mul(turn.diagonal(0, -2, -1)?.real()?.unsqueeze(-2)?)?)?;
                let across = turn.sub(stretch)?.div(gaps(&b.saved(0)?)?)?;
                select(&diagonal_mask(&turn)?, of_values.unsqueeze(-2)?, across)?.matmul(&back)?
            }
        };
        let grad = solve(&back, &inner, true, true)?.swap_remove(0);
        grads![b; if is_real { grad.real()? } else { grad }]
    })?;
    Ok(results)
}
