//! Checking batches of matrices, and handing them to the host's routines.

use crate::ops::compare::select;
use crate::ops::matmul::repeated_and_own;
use crate::ops::reshape::signed;
use crate::through_host::through_host;
use crate::{DType, Result, Tensor, is_grad_enabled};
use rushlight_base::layout::{broadcast_shapes, checked_numel};
use rushlight_base::{Dims, Layout};
use rushlight_linalg::{Batch, Routine};
use smallvec::SmallVec;

pub(super) type Output = (Layout, DType);

/// The sizes of a batch of matrices.
#[derive(Clone, Copy)]
pub(super) struct Matrices<'a> {
    pub batch: &'a [usize],
    pub rows: usize,
    pub columns: usize,
    pub dtype: DType,
}

impl Matrices<'_> {
    pub fn of(source: &Tensor) -> Result<Matrices<'_>> {
        let (&[ref batch @ .., rows, columns], dtype) = (source.shape(), source.dtype()) else {
            bail!(Runtime, "expected matrices, not shape {:?}", source.shape())
        };
        ensure!(dtype.is_inexact(), Runtime, "expected a floating-point or complex tensor, not {}", source.describe());
        ensure!(dtype.to_real().has_kernels(), NotImplemented, "there is no arithmetic in {dtype}");
        Ok(Matrices { batch, rows, columns, dtype })
    }

    pub fn square(source: &Tensor) -> Result<Matrices<'_>> {
        let matrices = Matrices::of(source)?;
        ensure!(matrices.rows == matrices.columns, Runtime, "expected square matrices, not shape {:?}", source.shape());
        Ok(matrices)
    }

    /// The smaller of the two sides.
    pub fn rank(&self) -> usize {
        self.rows.min(self.columns)
    }

    pub fn with_dtype(self, dtype: DType) -> Self {
        Matrices { dtype, ..self }
    }

    fn shape_with(&self, own: &[usize]) -> Dims {
        self.batch.iter().chain(own).copied().collect()
    }

    /// A contiguous result for each matrix.
    pub fn each(&self, shape: &[usize]) -> Output {
        (Layout::contiguous(&self.shape_with(shape)), self.dtype)
    }

    /// A result with contiguous columns for each matrix.
    pub fn each_by_columns(&self, rows: usize, columns: usize) -> Output {
        let (mut layout, dtype) = self.each(&[columns, rows]);
        layout.shape.swap(self.batch.len(), self.batch.len() + 1);
        layout.strides.swap(self.batch.len(), self.batch.len() + 1);
        (layout, dtype)
    }

    pub fn pivots(&self) -> Output {
        self.with_dtype(DType::I32).each(&[self.rank()])
    }

    pub fn info(&self) -> Output {
        self.with_dtype(DType::I32).each(&[])
    }

    pub fn require_pivots(&self, pivots: &Tensor) -> Result<()> {
        let (own, factors) = (pivots.shape(), self.shape_with(&[self.rows, self.columns]));
        let fits = own == &self.shape_with(&[self.rank()])[..];
        ensure!(fits, Runtime, "pivots of shape {own:?} do not belong to factors of shape {factors:?}");
        ensure!(pivots.dtype() == DType::I32, Runtime, "expected int32 pivots, not {}", pivots.dtype());
        Ok(())
    }

    /// Runs a routine on operands that all have these batch dimensions. Recording is off.
    pub fn run(&self, routine: Routine, inputs: &[&Tensor], outputs: &[Output]) -> Result<Vec<Tensor>> {
        let dtype = inputs[0].dtype();
        let is_double = dtype.to_real() == DType::F64 || routine.needs_double(dtype.is_complex());
        let precision = if is_double { DType::F64 } else { DType::F32 };
        let working = |dtype: DType| match dtype.is_complex() {
            true => precision.to_complex(),
            false if dtype.is_float() => precision,
            false => dtype,
        };
        let wide: SmallVec<[_; 3]> = outputs.iter().map(|(layout, dtype)| (layout.clone(), working(*dtype))).collect();
        let results = through_host(inputs, &wide, &mut |inputs, results| {
            let count = checked_numel(self.batch)?;
            let (mut copies, mut batches) = (Vec::new(), SmallVec::<[Batch; 5]>::new());
            for tensor in inputs.iter().chain(results) {
                let mut batch =
                    if tensor.dtype() == working(tensor.dtype()) { self.stacked(tensor, count)? } else { None };
                if batch.is_none() {
                    let layout = Layout::contiguous(tensor.shape());
                    let copy = tensor.copy_to_layout(layout, working(tensor.dtype()), tensor.device())?;
                    batch = self.stacked(&copy, count)?;
                    copies.push(copy);
                }
                batches.push(batch.expect("a contiguous tensor can be stacked"));
            }
            let (inputs, results) = batches.split_at(inputs.len());
            // SAFETY: the tensors live on, and the caller has checked their shapes. The results are new and dense.
            unsafe { rushlight_linalg::run(routine, count, inputs, results) }
        })?;
        results.iter().zip(outputs).map(|(result, (_, dtype))| result.to_dtype(*dtype)).collect()
    }

    /// The tensor as `count` matrices that each have contiguous rows or columns, if its strides allow.
    fn stacked(&self, tensor: &Tensor, count: usize) -> Result<Option<Batch>> {
        let own = |dim: usize| tensor.shape().get(self.batch.len() + dim).copied().unwrap_or(1);
        let (rows, columns, address, dtype) = (own(0), own(1), tensor.address()?, tensor.dtype());
        if tensor.numel() == 0 {
            return Ok(Some(Batch { address, dtype, rows, columns, strides: [0; 3] }));
        }
        let Some(layout) = tensor.layout().reshaped(&[count, rows, columns]) else { return Ok(None) };
        let strides = [layout.strides[0], layout.strides[1], layout.strides[2]];
        let is_plain = |[inner, outer]: [usize; 2], [along, across]: [usize; 2]| {
            (inner == 1 || along == 1) && (outer == 1 || across >= inner)
        };
        let is_fit =
            is_plain([rows, columns], [strides[1], strides[2]]) || is_plain([columns, rows], [strides[2], strides[1]]);
        Ok(is_fit.then_some(Batch { address, dtype, rows, columns, strides }))
    }
}

/// Checks that the square `a` and `b` make systems `a @ x = b`, or if not `left`, `x @ a = b`.
pub(super) fn require_system(a: &Tensor, b: &Tensor, left: bool) -> Result<()> {
    let (matrices, sides) = (Matrices::square(a)?, Matrices::of(b)?);
    let fits = matrices.rows == if left { sides.rows } else { sides.columns };
    ensure!(fits, Runtime, "matrices of shape {:?} do not fit right-hand sides of shape {:?}", a.shape(), b.shape());
    broadcast_shapes(matrices.batch, sides.batch)?;
    a.require_same_dtype("the matrix", b, "the right-hand side")
}

/// Runs a routine that takes `factors` and then `b`, and gives a solution. The first factor's batch and that of `b` broadcast.
pub(super) fn run_solver(routine: Routine, factors: &[&Tensor], b: &Tensor) -> Result<Tensor> {
    let (matrices, sides) = (Matrices::of(factors[0])?, Matrices::of(b)?);
    let run = |all: Matrices, factors: &[&Tensor], b: &Tensor| {
        let inputs: SmallVec<[_; 3]> = factors.iter().copied().chain([b]).collect();
        Ok(all.run(routine, &inputs, &[all.each(&[all.rows, all.columns])])?.swap_remove(0))
    };
    if matrices.batch == sides.batch {
        return run(sides, factors, b);
    }
    // The right-hand sides that share a matrix become further columns of one.
    let batch = broadcast_shapes(matrices.batch, sides.batch)?;
    let (repeated, own) = repeated_and_own(factors[0].shape(), &batch);
    let order = [&own[..], &[batch.len()], &repeated, &[batch.len() + 1]].concat();
    let spread = b.expand_to(&[&batch[..], &[sides.rows, sides.columns]].concat())?;
    if spread.numel() == 0 {
        return b.new_empty(spread.shape());
    }
    let spread = spread.permute(&signed(&order))?;
    let wide = spread.flatten(own.len() as i64 + 1, -1)?;
    let all = Matrices::of(&wide)?;
    let fitted = factors.iter().map(|own| own.reshape_to(&all.shape_with(&own.shape()[matrices.batch.len()..])));
    let fitted = fitted.collect::<Result<Vec<_>>>()?;
    let mut back = signed(&order);
    order.iter().enumerate().for_each(|(place, &dim)| back[dim] = place as i64);
    run(all, &fitted.iter().collect::<Vec<_>>(), &wide)?.reshape_to(spread.shape())?.permute(&back)?.contiguous()
}

/// Fails for the first matrix whose `info` is not 0. `fault` says what that number means.
pub(super) fn check_info(info: &Tensor, fault: fn(i32) -> String) -> Result<()> {
    if !info.device().holds_values() {
        return Ok(());
    }
    let Some((index, code)) = info.to_vec::<i32>()?.into_iter().enumerate().find(|&(_, code)| code != 0) else {
        return Ok(());
    };
    // Samplers such as Pyro's recover from "input is not positive-definite", which they find in the text.
    let matrix = if info.dim() == 0 { "the input".into() } else { format!("matrix {index} of the batch") };
    bail!(LinAlg, "{matrix} {}", fault(code))
}

/// The conjugate transposes.
pub(super) fn adjoint(x: &Tensor) -> Result<Tensor> {
    x.conj()?.mt()
}

/// The lower triangles, with the adjoints of what is below the diagonal above it.
pub(super) fn mirrored(x: &Tensor) -> Result<Tensor> {
    x.triangle(false, 0)?.add(adjoint(&x.triangle(false, -1)?)?)
}

/// True on the diagonal of one matrix of the shape of those in `like`.
pub(super) fn diagonal_mask(like: &Tensor) -> Result<Tensor> {
    let Matrices { rows, columns, .. } = Matrices::of(like)?;
    Tensor::positions(rows, like.device())?.unsqueeze(1)?.eq(Tensor::positions(columns, like.device())?)
}

/// For each pair of `values`, the column's less the row's. The diagonal holds 1, so that one can divide by it.
pub(super) fn gaps(values: &Tensor) -> Result<Tensor> {
    let gaps = values.unsqueeze(-2)?.sub(values.unsqueeze(-1)?)?;
    select(&diagonal_mask(&gaps)?, 1, gaps)
}

/// Refuses a loss that depends on the phases of complex vectors, which are arbitrary. The imaginary part of the diagonal
/// of `turn` is the gradient for those.
pub(super) fn require_free_phase(turn: &Tensor, vectors: &str) -> Result<()> {
    // A recorded pass may be on stand-ins for gradients, which belong to no loss.
    if !turn.dtype().is_complex() || is_grad_enabled() || !turn.device().holds_values() {
        return Ok(());
    }
    // Rounding grows with the gradient.
    let limit = turn.abs()?.sum(&[-2, -1], true)?.select(-1, 0)?.mul(1e-4)?.add(1e-2)?;
    let depends = turn.diagonal(0, -2, -1)?.imag()?.abs()?.gt(limit)?.any_true()?;
    ensure!(
        !depends,
        Runtime,
        "the loss depends on the phase of complex {vectors}, which is arbitrary, so it has no derivative"
    );
    Ok(())
}
