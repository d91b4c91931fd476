//! LU factors as tensors. Pivots are LAPACK's: row `i` was exchanged with row `pivots[i] - 1`.

use super::matrices::{Matrices, adjoint, check_info, diagonal_mask};
use super::triangular::{solve_left, solve_right};
use crate::autograd::{Call, named, without_derivative};
use crate::ops::compare::select;
use crate::ops::join::cat;
use crate::{DType, Result, Tensor};
use rushlight_base::layout::broadcast_shapes;
use rushlight_linalg::Routine;

/// Factors with no history, in at least single precision.
pub(super) struct Factors {
    pub lu: Tensor,
    pub pivots: Tensor,
    pub info: Tensor,
}

impl Factors {
    pub fn of(a: &Tensor, pivot: bool) -> Result<Factors> {
        let (all, _guard) = (Matrices::of(a)?, without_derivative());
        let fits = i32::try_from(all.rows).is_ok();
        ensure!(fits, Runtime, "pivots are int32, and cannot count the rows of shape {:?}", a.shape());
        let single = if all.dtype.is_complex() { DType::C64 } else { DType::F32 };
        let dtype = if all.dtype.to_real().is_half() { single } else { all.dtype };
        let outputs = [all.with_dtype(dtype).each_by_columns(all.rows, all.columns), all.pivots(), all.info()];
        let results = all.run(Routine::Lu { pivot }, &[a], &outputs)?;
        let [lu, pivots, info] = results.try_into().expect("there are three outputs");
        Ok(Factors { lu, pivots, info })
    }

    pub fn require_regular(&self) -> Result<()> {
        check_info(&self.info, |place| format!("is singular: its pivot number {place} is 0"))
    }
}

/// For each row of `l @ u` the row of the matrix that it is, and the reverse.
pub(super) fn row_orders(lu: &Tensor, pivots: &Tensor) -> Result<Vec<Tensor>> {
    let all = Matrices::of(lu)?.with_dtype(DType::I64);
    all.run(Routine::RowOrder, &[pivots], &[all.each(&[all.rows]), all.each(&[all.rows])])
}

pub(super) fn take_rows(x: &Tensor, rows: &Tensor) -> Result<Tensor> {
    let rows = rows.unsqueeze(-1)?;
    let shape = broadcast_shapes(x.shape(), rows.shape())?;
    x.expand_to(&shape)?.gather(-2, &rows.expand_to(&shape)?)
}

pub(super) fn lu_factor(a: &Tensor, pivot: bool, check_errors: bool) -> Result<Vec<Tensor>> {
    let mut call = Call::begin(&[a]);
    let Factors { lu, pivots, info } = Factors::of(a, pivot)?;
    if check_errors {
        check_info(&info, |place| {
            format!(
                "cannot be solved with, since a pivot is 0 (number {place}). lu_factor_ex factorises it all the same"
            )
        })?;
    }
    call.save_output(0);
    call.save(&pivots)?;
    let lu = call.finish("LinalgLuFactorExBackward0", lu.to_dtype(a.dtype())?, |b| {
        let lu = b.saved_unconjugated(0)?;
        grads![b; take_rows(&gradient_of_product(&lu, &b.grad()?)?, &row_orders(&lu, &b.saved(1)?)?[1])?]
    })?;
    Ok(vec![lu, pivots, info])
}

/// The gradient of `l @ u`, from that of the packed factors.
fn gradient_of_product(lu: &Tensor, grad: &Tensor) -> Result<Tensor> {
    let all @ Matrices { rows, columns, .. } = Matrices::of(lu)?;
    let rank = all.rank();
    // The square corner, and what lies beside and below it. One of those two is empty.
    let parts = |x: &Tensor| -> Result<[Tensor; 3]> {
        let (upper, lower) = (x.narrow(-2, 0, rank as i64)?, x.narrow(-2, rank as i64, (rows - rank) as i64)?);
        let beside = upper.narrow(-1, rank as i64, (columns - rank) as i64)?;
        Ok([upper.narrow(-1, 0, rank as i64)?, beside, lower.narrow(-1, 0, rank as i64)?])
    };
    let ([corner, beside, below], [of_corner, of_beside, of_below]) = (parts(lu)?, parts(grad)?);
    let corner = adjoint(&corner)?;
    let (of_beside, of_below) =
        (solve_left(&corner, &of_beside, true, true)?, solve_right(&corner, &of_below, false, false)?);
    let of_l = of_corner.sub(of_beside.matmul(&adjoint(&beside)?)?)?.triangle(false, -1)?;
    let of_u = of_corner.sub(adjoint(&below)?.matmul(&of_below)?)?.triangle(true, 0)?;
    let lower = of_l.add(corner.triangle(true, 1)?.matmul(&of_l)?)?.triangle(false, -1)?;
    let middle = lower.add(of_u.matmul(&corner.triangle(false, 0)?)?.triangle(true, 0)?)?;
    let middle = solve_right(&corner, &solve_left(&corner, &middle, true, true)?, false, false)?;
    if rows > rank { cat(&[middle, of_below], -2) } else { cat(&[middle, of_beside], -1) }
}

pub(super) fn lu_unpack(lu: &Tensor, pivots: &Tensor, unpack_data: bool, unpack_pivots: bool) -> Result<Vec<Tensor>> {
    let all = Matrices::of(lu)?;
    let mut results = vec![lu.new_empty(&[0])?, lu.new_empty(&[0])?, lu.new_empty(&[0])?];
    if unpack_pivots {
        all.require_pivots(pivots)?;
        let places = row_orders(lu, pivots)?[1].unsqueeze(-1)?;
        results[0] = places.eq(Tensor::positions(all.rows, lu.device())?)?.to_dtype(lu.dtype())?;
    }
    if unpack_data {
        let (left, top) = (lu.narrow(-1, 0, all.rank() as i64)?, lu.narrow(-2, 0, all.rank() as i64)?);
        results[1] = named("LuUnpackBackward0", || select(&diagonal_mask(&left)?, 1, left.triangle(false, -1)?))?;
        results[2] = named("LuUnpackBackward0", || top.triangle(true, 0))?;
    }
    Ok(results)
}
