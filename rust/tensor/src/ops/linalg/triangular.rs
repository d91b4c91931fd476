//! Cholesky factors, and solving with triangular matrices.

use super::matrices::{Matrices, adjoint, check_info, mirrored, require_system, run_solver};
use crate::autograd::Call;
use crate::ops::matmul::product_for;
use crate::{Result, Tensor};
use rushlight_linalg::Routine;

pub(super) fn solve_right(a: &Tensor, rhs: &Tensor, upper: bool, unit_diagonal: bool) -> Result<Tensor> {
    require_system(a, rhs, false)?;
    solve_left(&a.mt()?, &rhs.mt()?, !upper, unit_diagonal)?.mt()
}

pub(super) fn solve_left(a: &Tensor, rhs: &Tensor, upper: bool, unit_diagonal: bool) -> Result<Tensor> {
    require_system(a, rhs, true)?;
    let mut call = Call::begin(&[a, rhs]);
    call.save(a)?;
    if call.needs(0) {
        call.save_output(0);
    }
    let x = run_solver(Routine::SolveTriangular { upper, unit_diagonal }, &[a], rhs)?;
    call.finish("LinalgSolveTriangularBackward0", x, move |b| {
        let a = b.saved_unconjugated(0)?;
        let for_rhs = solve_left(&adjoint(&a)?, &b.grad()?, !upper, unit_diagonal)?;
        let diagonal = i64::from(unit_diagonal) * if upper { 1 } else { -1 };
        let for_a = |x: &Tensor| product_for(a.shape(), &for_rhs.neg()?, &adjoint(x)?)?.triangle(upper, diagonal);
        grads![b; for_a(&b.saved_unconjugated(1)?)?, for_rhs]
    })
}

/// The factors and `info`.
pub(super) fn cholesky(a: &Tensor, upper: bool, check_errors: bool) -> Result<Vec<Tensor>> {
    let all = Matrices::square(a)?;
    let mut call = Call::begin(&[a]);
    call.save_output(0);
    let source = if upper { a.mt()? } else { a.clone() };
    let mut results = all.run(Routine::Cholesky, &[&source], &[all.each(&[all.rows; 2]), all.info()])?;
    if check_errors {
        check_info(&results[1], |order| {
            format!("is not positive-definite: its leading minor of order {order} is not positive")
        })?;
    }
    if upper {
        results[0] = results[0].with_layout(all.each_by_columns(all.rows, all.rows).0)?;
    }
    call.finish_many("LinalgCholeskyExBackward0", &[&results[0]], move |b| {
        let (factor, grad) = (b.saved_unconjugated(0)?, b.grad()?);
        let (lower, grad) = if upper { (adjoint(&factor)?, adjoint(&grad)?) } else { (factor, grad) };
        let turned = adjoint(&lower)?;
        let middle = mirrored(&turned.matmul(&grad)?)?.mul(0.5)?;
        grads![b; solve_right(&lower, &solve_left(&turned, &middle, true, false)?, false, false)?]
    })?;
    Ok(results)
}
