//! Solutions and inverses, through LU factors.

use super::lu::{Factors, row_orders, take_rows};
use super::matrices::{Matrices, adjoint, require_system, run_solver};
use crate::autograd::Call;
use crate::ops::matmul::product_for;
use crate::{Result, Tensor};
use rushlight_linalg::Routine;

/// `x @ a = b` is `a.H @ x.H = b.H`. `solve` is told whether to take the adjoint.
fn from_side(b: &Tensor, left: bool, solve: impl FnOnce(&Tensor, bool) -> Result<Tensor>) -> Result<Tensor> {
    if left { solve(b, false) } else { adjoint(&solve(&adjoint(b)?, true)?) }
}

pub(super) fn solve(a: &Tensor, b: &Tensor, left: bool, check_errors: bool) -> Result<Vec<Tensor>> {
    require_system(a, b, left)?;
    let factors = Factors::of(a, true)?;
    if check_errors {
        factors.require_regular()?;
    }
    let x = from_side(b, left, |b, is_adjoint| solve_factored(a, &factors.lu, &factors.pivots, b, is_adjoint))?;
    Ok(vec![x, factors.info])
}

/// A function of `a` and `rhs`. The factors of `a` only save work, in derivatives of every order too.
fn solve_factored(a: &Tensor, lu: &Tensor, pivots: &Tensor, rhs: &Tensor, is_adjoint: bool) -> Result<Tensor> {
    let mut call = Call::begin(&[a, rhs]);
    [a, lu, pivots].into_iter().try_for_each(|tensor| call.save(tensor))?;
    if call.needs(0) {
        call.save_output(0);
    }
    let x = run_solver(Routine::LuSolve { adjoint: is_adjoint }, &[lu, pivots], rhs)?;
    call.finish("LinalgSolveExBackward0", x, move |b| {
        let (a, lu) = (b.saved_unconjugated(0)?, b.saved_unconjugated(1)?);
        let for_rhs = solve_factored(&a, &lu, &b.saved(2)?, &b.grad()?, !is_adjoint)?;
        let for_a = |x: &Tensor| {
            let (left, right) = if is_adjoint { (x, &for_rhs) } else { (&for_rhs, x) };
            product_for(a.shape(), &left.neg()?, &adjoint(right)?)
        };
        grads![b; for_a(&b.saved_unconjugated(3)?)?, for_rhs]
    })
}

pub(super) fn lu_solve(lu: &Tensor, pivots: &Tensor, b: &Tensor, left: bool, is_adjoint: bool) -> Result<Tensor> {
    require_system(lu, b, left)?;
    Matrices::of(lu)?.require_pivots(pivots)?;
    from_side(b, left, |b, is_turned| solve_with_factors(lu, pivots, b, is_adjoint != is_turned))
}

/// A function of `lu` and `rhs`.
fn solve_with_factors(lu: &Tensor, pivots: &Tensor, rhs: &Tensor, is_adjoint: bool) -> Result<Tensor> {
    let mut call = Call::begin(&[lu, rhs]);
    [lu, pivots].into_iter().try_for_each(|tensor| call.save(tensor))?;
    if call.needs(0) {
        call.save_output(0);
    }
    let x = run_solver(Routine::LuSolve { adjoint: is_adjoint }, &[lu, pivots], rhs)?;
    call.finish("LinalgLuSolveBackward0", x, move |b| {
        let (lu, pivots) = (b.saved_unconjugated(0)?, b.saved(1)?);
        let for_rhs = solve_with_factors(&lu, &pivots, &b.grad()?, !is_adjoint)?;
        // The gradient of `l @ u` is `left @ right.H`.
        let for_lu = |x: &Tensor| {
            let (left, right) = if is_adjoint { (x, &for_rhs) } else { (&for_rhs, x) };
            let left = take_rows(left, &row_orders(&lu, &pivots)?[0])?.neg()?;
            let for_l = product_for(lu.shape(), &left, &adjoint(&lu.triangle(true, 0)?.matmul(right)?)?)?;
            let through_l = left.add(adjoint(&lu.triangle(false, -1)?)?.matmul(&left)?)?;
            let for_u = product_for(lu.shape(), &through_l, &adjoint(right)?)?;
            for_l.triangle(false, -1)?.add(for_u.triangle(true, 0)?)
        };
        grads![b; for_lu(&b.saved_unconjugated(2)?)?, for_rhs]
    })
}

/// The inverses and `info`.
pub(super) fn inverse(a: &Tensor, check_errors: bool) -> Result<Vec<Tensor>> {
    let (all, factors) = (Matrices::square(a)?, Factors::of(a, true)?);
    if check_errors {
        factors.require_regular()?;
    }
    let mut call = Call::begin(&[a]);
    call.save_output(0);
    let outputs = [all.each_by_columns(all.rows, all.rows)];
    let inverse = all.run(Routine::LuInverse, &[&factors.lu, &factors.pivots], &outputs)?.swap_remove(0);
    let inverse = call.finish("LinalgInvExBackward0", inverse, |b| {
        let turned = adjoint(&b.saved_unconjugated(0)?)?;
        grads![b; turned.matmul(&b.grad()?.matmul(&turned)?)?.neg()?]
    })?;
    Ok(vec![inverse, factors.info])
}
