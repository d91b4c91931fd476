//! The QR factorisation.

use super::matrices::{Matrices, adjoint, mirrored};
use super::triangular::solve_right;
use crate::autograd::Call;
use crate::ops::join::cat;
use crate::{Result, Tensor};
use rushlight_linalg::Routine;

pub(super) fn qr(a: &Tensor, mode: &str) -> Result<Vec<Tensor>> {
    let is_known = ["reduced", "complete", "r"].contains(&mode);
    ensure!(is_known, Runtime, "mode must be \"reduced\", \"complete\" or \"r\", not {mode:?}");
    let all @ Matrices { rows, columns, .. } = Matrices::of(a)?;
    let rank = if mode == "complete" { rows } else { all.rank() };
    let mut call = Call::begin(&[a]);
    let outputs = [all.each(&[rank, columns]), all.each(&[rows, rank])];
    if mode == "r" && !call.is_recording() {
        return Ok(vec![a.new_empty(&[0])?, all.run(Routine::Qr, &[a], &outputs[..1])?.swap_remove(0)]);
    }
    let mut results = all.run(Routine::Qr, &[a], &outputs)?;
    results.reverse();
    (0..2).for_each(|output| call.save_output(output));
    call.finish_many("LinalgQrBackward0", &[&results[0], &results[1]], move |b| {
        ensure!(rank <= columns, Runtime, "the complete QR decomposition of a tall matrix has no derivative");
        let (q, r) = (b.saved_unconjugated(0)?, b.saved_unconjugated(1)?);
        let (dq, dr) = (b.grad_or_zeros(0)?, b.grad_or_zeros(1)?);
        // Columns beyond the leading square are only rotated by Q.
        let (r, dr) = (r.split(&[rank, columns - rank], -1)?, dr.split(&[rank, columns - rank], -1)?);
        let dq = dq.add(q.matmul(&r[1])?.matmul(&adjoint(&dr[1])?)?)?;
        let mut middle = mirrored(&r[0].matmul(&adjoint(&dr[0])?)?.sub(adjoint(&dq)?.matmul(&q)?)?)?;
        if middle.dtype().is_complex() {
            // The diagonal of R stays real.
            middle = middle.add(adjoint(&middle)?)?.mul(0.5)?;
        }
        let leading = solve_right(&adjoint(&r[0])?, &dq.add(q.matmul(&middle)?)?, false, false)?;
        grads![b; cat(&[leading, q.matmul(&dr[1])?], -1)?]
    })?;
    if mode == "r" {
        results[0] = a.new_empty(&[0])?;
    }
    Ok(results)
}

pub(super) fn geqrf(a: &Tensor) -> Result<Vec<Tensor>> {
    let (all, call) = (Matrices::of(a)?, Call::begin(&[a]));
    let outputs = [all.each_by_columns(all.rows, all.columns), all.each(&[all.rank()])];
    let results = all.run(Routine::Reflectors, &[a], &outputs)?;
    call.finish_many("GeqrfBackward0", &[&results[0], &results[1]], |_| {
        bail!(NotImplemented, "geqrf has no derivative, but linalg.qr has")
    })?;
    Ok(results)
}
