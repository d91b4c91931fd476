//! LDL factors of symmetric and Hermitian matrices. As in PyTorch, they have no derivative.

use super::matrices::{Matrices, check_info, require_system, run_solver};
use crate::autograd::Call;
use crate::{DType, Result, Tensor};
use rushlight_linalg::Routine;

pub(super) fn ldl_factor(a: &Tensor, hermitian: bool, check_errors: bool) -> Result<Vec<Tensor>> {
    let (all, call) = (Matrices::square(a)?, Call::begin(&[a]));
    let outputs = [all.each_by_columns(all.rows, all.rows), all.pivots(), all.info()];
    let results = all.run(Routine::Ldl { hermitian }, &[a], &outputs)?;
    if check_errors {
        check_info(&results[2], |place| format!("is singular: its pivot number {place} is 0 or NaN"))?;
    }
    call.finish_many("LinalgLdlFactorExBackward0", &[&results[0]], |_| {
        bail!(NotImplemented, "ldl_factor has no derivative, but lu_factor has")
    })?;
    Ok(results)
}

pub(super) fn ldl_solve(ld: &Tensor, pivots: &Tensor, b: &Tensor, hermitian: bool) -> Result<Tensor> {
    require_system(ld, b, true)?;
    let is_integer = !pivots.dtype().is_inexact() && pivots.dtype() != DType::Bool;
    ensure!(is_integer, Runtime, "expected integer pivots, not {}", pivots.dtype());
    let pivots = match pivots.dtype() {
        DType::I32 => pivots.clone(),
        // Wrapping could turn a bad pivot into a good one.
        _ => pivots
            .to_dtype(DType::F64)?
            .maximum(f64::from(i32::MIN))?
            .minimum(f64::from(i32::MAX))?
            .to_dtype(DType::I32)?,
    };
    let call = Call::begin(&[ld, b]);
    Matrices::of(ld)?.require_pivots(&pivots)?;
    let x = run_solver(Routine::LdlSolve { hermitian }, &[ld, &pivots], b)?;
    call.finish("LinalgLdlSolveBackward0", x, |_| bail!(NotImplemented, "ldl_solve has no derivative, but solve has"))
}
