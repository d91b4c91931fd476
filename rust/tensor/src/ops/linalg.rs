//! Matrix decompositions.

#![allow(non_snake_case, reason = "PyTorch names matrix arguments in capitals")]

use super::compare::select;
use super::join::cat;
use super::matmul::repeated_and_own;
use super::reshape::signed;
use crate::autograd::Call;
use crate::registry::Named;
use crate::{Result, Tensor};
use rushlight_base::Primitive;
use rushlight_base::layout::broadcast_shapes;

operations! {
    /// `Q` with orthonormal columns and upper triangular `R`, whose product is `A`. `mode` is `"reduced"`, `"complete"` or `"r"`.
    [INTERNAL | OUT | CAST_UP] linalg_qr(A: &Tensor, mode: &str = "reduced") => qr(A, mode);
    /// The lower triangular `L` with `L @ L.T` equal to the positive definite `input`, or with `upper`, its transpose.
    [INTERNAL | OUT | CAST_UP] linalg_cholesky(input: &Tensor; upper: bool = False)
        => if upper { Matrices::square(input).and_then(|_| cholesky(&input.mt()?)?.mt()) } else { cholesky(input) };
    /// Solves `input @ X = B`, or without `left`, `X @ input = B`, reading one triangle of `input`.
    [INTERNAL | OUT | CAST_UP] linalg_solve_triangular(input: &Tensor, B: &Tensor; upper: bool, left: bool = True, unitriangular: bool = False)
        => if left { solve(input, B, upper, unitriangular) } else { Matrices::of(B).and_then(|_| solve_right(input, B, upper, unitriangular)) };
    /// The singular values, from the largest down.
    [INTERNAL | OUT | CAST_UP] linalg_svdvals(A: &Tensor; _driver: Option<&str> = None) => Ok(svd(A)?.swap_remove(0));
}

/// A batch of matrices, as the primitives see it.
struct Matrices<'a> {
    source: &'a Tensor,
    batch: &'a [usize],
    rows: usize,
    columns: usize,
}

impl Matrices<'_> {
    fn of(source: &Tensor) -> Result<Matrices<'_>> {
        let [batch @ .., rows, columns] = source.shape() else {
            bail!(Runtime, "expected matrices, not shape {:?}", source.shape())
        };
        ensure!(source.dtype().is_float(), Runtime, "expected a floating-point tensor, not {}", source.describe());
        Ok(Matrices { source, batch, rows: *rows, columns: *columns })
    }

    fn square(source: &Tensor) -> Result<Matrices<'_>> {
        let matrices = Matrices::of(source)?;
        ensure!(matrices.rows == matrices.columns, Runtime, "expected square matrices, not shape {:?}", source.shape());
        Ok(matrices)
    }

    /// An uninitialised result for each matrix.
    fn each(&self, shape: &[usize]) -> Result<Tensor> {
        self.source.new_empty(&[self.batch, shape].concat())
    }

    /// `tensor`, which has these batch dimensions, with one in their place.
    fn stacked(&self, tensor: &Tensor) -> Result<Tensor> {
        tensor.contiguous()?.reshape_to(&[&[self.batch.iter().product()], &tensor.shape()[self.batch.len()..]].concat())
    }
}

/// The symmetric matrices with these lower triangles.
fn mirrored(x: &Tensor) -> Result<Tensor> {
    x.triangle(false, 0)?.add(x.triangle(false, -1)?.mt()?)
}

fn solve_right(a: &Tensor, rhs: &Tensor, upper: bool, unit_diagonal: bool) -> Result<Tensor> {
    Matrices::square(a)?;
    solve(&a.mt()?, &rhs.mt()?, !upper, unit_diagonal)?.mt()
}

fn solve(a: &Tensor, rhs: &Tensor, upper: bool, unit_diagonal: bool) -> Result<Tensor> {
    let (left, right) = (Matrices::square(a)?, Matrices::of(rhs)?);
    ensure!(
        left.rows == right.rows,
        Runtime,
        "matrices of shape {:?} do not fit right-hand sides of shape {:?}",
        a.shape(),
        rhs.shape()
    );
    a.require_same_dtype("the matrix", rhs, "the right-hand side")?;
    let batch = broadcast_shapes(left.batch, right.batch)?;
    let (repeated, own) = repeated_and_own(a.shape(), &batch);
    if !repeated.is_empty() {
        // The right-hand sides that share a matrix become further columns of one.
        let order = [&own[..], &[batch.len()], &repeated, &[batch.len() + 1]].concat();
        let sides = rhs.expand_to(&[&batch[..], &[right.rows, right.columns]].concat())?.permute(&signed(&order))?;
        let sizes = [&vec![1; batch.len() + 2 - a.dim()], a.shape()].concat();
        let matrices: Vec<_> = own.iter().map(|&dim| sizes[dim]).chain([left.rows; 2]).collect();
        let x = solve(&a.reshape_to(&matrices)?, &sides.flatten(own.len() as i64 + 1, -1)?, upper, unit_diagonal)?;
        let mut back = signed(&order);
        order.iter().enumerate().for_each(|(place, &dim)| back[dim] = place as i64);
        return x.reshape_to(sides.shape())?.permute(&back)?.contiguous();
    }
    let mut call = Call::begin(&[a, rhs]);
    call.save(a)?;
    call.save_output(0);
    let all = Matrices { batch: &batch, ..right };
    let spread =
        |tensor: &Tensor| all.stacked(&tensor.expand_to(&[&batch[..], &tensor.shape()[tensor.dim() - 2..]].concat())?);
    let x = all.each(&[all.rows, all.columns])?;
    launch!(Primitive::SolveTriangular { upper, unit_diagonal }, [&spread(a)?, &spread(rhs)?] => [&all.stacked(&x)?])?;
    call.finish("LinalgSolveTriangularBackward0", x, move |b| {
        let for_rhs = solve(&b.saved(0)?.mt()?, &b.grad()?, !upper, unit_diagonal)?;
        let diagonal = i64::from(unit_diagonal) * if upper { 1 } else { -1 };
        grads![b; for_rhs.matmul(&b.saved(1)?.mt()?)?.neg()?.triangle(upper, diagonal)?, for_rhs]
    })
}

fn cholesky(a: &Tensor) -> Result<Tensor> {
    let all = Matrices::square(a)?;
    let mut call = Call::begin(&[a]);
    call.save_output(0);
    let factor = a.new_empty(a.shape())?;
    launch!(Primitive::Cholesky, [&all.stacked(a)?] => [&all.stacked(&factor)?])?;
    call.finish("LinalgCholeskyExBackward0", factor, |b| {
        let factor = b.saved(0)?;
        let middle = mirrored(&factor.mt()?.matmul(&b.grad()?)?)?.mul(0.5)?;
        grads![b; solve_right(&factor, &solve(&factor.mt()?, &middle, true, false)?, false, false)?]
    })
}

fn qr(a: &Tensor, mode: &str) -> Result<Named> {
    ensure!(
        ["reduced", "complete", "r"].contains(&mode),
        Runtime,
        "mode must be \"reduced\", \"complete\" or \"r\", not {mode:?}"
    );
    let all @ Matrices { rows, columns, .. } = Matrices::of(a)?;
    let rank = if mode == "complete" { rows } else { rows.min(columns) };
    let mut call = Call::begin(&[a]);
    call.save_output(0);
    call.save_output(1);
    let (q, r) = (all.each(&[rows, rank])?, all.each(&[rank, columns])?);
    if columns == 0 {
        q.fill_(0)?;
        q.diagonal(0, -2, -1)?.fill_(1)?;
    } else {
        launch!(Primitive::Qr, [&all.stacked(a)?] => [&all.stacked(&q)?, &all.stacked(&r)?])?;
    }
    call.finish_many("LinalgQrBackward0", &[&q, &r], move |b| {
        ensure!(rank <= columns, Runtime, "the complete QR decomposition of a tall matrix has no derivative");
        let (q, r, dq, dr) = (b.saved(0)?, b.saved(1)?, b.grad_or_zeros(0)?, b.grad_or_zeros(1)?);
        // Columns beyond the leading square are only rotated by Q.
        let (r, dr) = (r.split(&[rank, columns - rank], -1)?, dr.split(&[rank, columns - rank], -1)?);
        let dq = dq.add(q.matmul(&r[1])?.matmul(&dr[1].mt()?)?)?;
        let middle = mirrored(&r[0].matmul(&dr[0].mt()?)?.sub(dq.mt()?.matmul(&q)?)?)?;
        let leading = solve_right(&r[0].mt()?, &dq.add(q.matmul(&middle)?)?, false, false)?;
        grads![b; cat(&[leading, q.matmul(&dr[1])?], -1)?]
    })?;
    Ok(Named(&["Q", "R"], vec![if mode == "r" { a.new_empty(&[0])? } else { q }, r]))
}

/// The singular values, followed by the vectors if a gradient will need them.
fn svd(a: &Tensor) -> Result<Vec<Tensor>> {
    let all @ Matrices { rows, columns, .. } = Matrices::of(a)?;
    let rank = rows.min(columns);
    let mut call = Call::begin(&[a]);
    let mut results = vec![all.each(&[rank])?];
    if call.is_recording() {
        results.extend([all.each(&[rows, rank])?, all.each(&[rank, columns])?]);
    }
    let stacked = results.iter().map(|result| all.stacked(result)).collect::<Result<Vec<_>>>()?;
    launch!(Primitive::Svd, [&all.stacked(a)?] => [&stacked[0], stacked.get(1), stacked.get(2)])?;
    (0..3).for_each(|output| call.save_output(output));
    call.finish_many("LinalgSvdBackward0", &results.iter().collect::<Vec<_>>(), move |b| {
        let (s, u, vh) = (b.saved(0)?.unsqueeze(-2)?, b.saved(1)?, b.saved(2)?);
        let mut total = u.mul(b.grad_or_zeros(0)?.unsqueeze(-2)?)?.matmul(&vh)?;
        // The vectors get gradients only in a second derivative.
        let from_vectors = |own: &Tensor, grad: &Tensor| {
            let position = Tensor::positions(rank, s.device())?;
            let gaps = select(&position.unsqueeze(1)?.eq(&position)?, 1, s.pow(2)?.sub(s.mt()?.pow(2)?)?)?;
            let turn = own.mt()?.matmul(grad)?;
            let within = own.matmul(&turn.sub(turn.mt()?)?.div(gaps)?.mul(&s)?)?;
            if own.shape()[own.dim() - 2] == rank {
                Ok(within)
            } else {
                within.add(grad.sub(own.matmul(&turn)?)?.div(&s)?)
            }
        };
        if let Some(du) = b.grad_at(1) {
            total = total.add(from_vectors(&u, &du)?.matmul(&vh)?)?;
        }
        if let Some(dvh) = b.grad_at(2) {
            total = total.add(u.matmul(&from_vectors(&vh.mt()?, &dvh.mt()?)?.mt()?)?)?;
        }
        grads![b; total]
    })?;
    Ok(results)
}
