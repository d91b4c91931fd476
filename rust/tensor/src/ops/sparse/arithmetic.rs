//! Element-wise arithmetic in which an operand is sparse, and sums over dimensions.

use super::coo::{Coo, by_position, positions};
use super::{NO_RECORDED_WRITE, check_same_shape, compressed};
use crate::autograd::{Call, named, without_derivative};
use crate::ops::binary::{sum_gradients, summand_factor};
use crate::ops::join::{cat, stack};
use crate::{DType, Result, Scalar, Tensor, is_grad_enabled};
use rushlight_base::primitive::{BinaryOp, Combine};

fn scaled(values: &Tensor, factor: Scalar, dtype: DType) -> Result<Tensor> {
    let values = values.to_dtype(dtype)?;
    if factor.to_complex() == (1.0, 0.0) { Ok(values) } else { values.mul(factor)?.to_dtype(dtype) }
}

fn is_compressed(tensor: &Tensor) -> bool {
    tensor.places().is_ok_and(|places| places.format.is_compressed())
}

fn is_scalar(tensor: &Tensor) -> bool {
    tensor.dim() == 0 && !tensor.is_sparse()
}

pub(crate) fn apply(op: BinaryOp, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    if let Some(factor) = summand_factor(op) {
        check_same_shape(a, b)?;
        let add = if is_compressed(a) || is_compressed(b) { add_compressed } else { add_coo };
        return named("AddBackward0", || add(op, factor, a, b));
    }
    match op {
        BinaryOp::Mul if !a.is_sparse() => apply(op, b, a),
        BinaryOp::Mul => named("MulBackward0", || {
            let sparse = a.coalesce()?;
            let factors = match b.is_sparse() {
                _ if is_scalar(b) => b.clone(),
                true => check_same_shape(a, b).and_then(|()| sparse.places()?.pick_from(b))?,
                false => sparse.places()?.pick_from(&b.expand_to(a.shape())?)?,
            };
            sparse.map_values(|values| values.mul(factors))
        }),
        BinaryOp::Div if is_scalar(b) => named("DivBackward0", || a.map_values(|values| values.div(b))),
        BinaryOp::Pow if b.is_number() => {
            ensure!(b.item()?.to_bool(), Runtime, "the power 0 of a sparse tensor would be dense");
            let keeps_zero = !b.dtype().is_complex() || b.item()?.to_f64() > 0.0;
            ensure!(
                keeps_zero,
                Runtime,
                "a complex power of a sparse tensor is dense, unless its real part is positive"
            );
            named("PowBackward0", || a.map_values(|values| values.pow(b)))
        }
        _ => bail!(
            NotImplemented,
            "sparse tensors can only be added, subtracted, multiplied, divided by a number and raised to one"
        ),
    }
}

/// A sparse sum has the form of `a`.
fn add_compressed(op: BinaryOp, factor: Scalar, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let as_coo = |operand: &Tensor| if operand.is_sparse() { operand.to_coo(None) } else { Ok(operand.clone()) };
    if !(is_compressed(a) && b.is_sparse()) {
        return add_coo(op, factor, &as_coo(a)?, &as_coo(b)?);
    }
    let places = a.places()?;
    if places.matches(&b.places()?)? {
        let dtype = a.dtype().promote(b.dtype())?;
        return a.map_values(|values| values.add(scaled(&b.sparse_values()?, factor, dtype)?));
    }
    let sum = add_coo(op, factor, &as_coo(a)?, &as_coo(b)?)?;
    compressed::compress(&sum, places.format, places.indices()[0].dtype())
}

fn add_coo(op: BinaryOp, factor: Scalar, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let (dtype, call) = (a.dtype().promote(b.dtype())?, Call::begin(&[a, b]));
    let sum = match (a.coo(), b.coo()) {
        (Ok(left), Ok(right)) => {
            ensure!(left.sparse_dim() == right.sparse_dim(), Runtime, "the numbers of sparse dimensions differ");
            let values = cat(&[left.values.to_dtype(dtype)?, scaled(&right.values, factor, dtype)?], 0)?;
            let indices = cat(&[left.indices, right.indices], 1)?;
            // Merging keeps a running sum, such as a momentum buffer, from growing with every step.
            Coo { indices, values, coalesced: false }.into_tensor(a.shape()).coalesce()?
        }
        (Ok(_), _) => scaled(b, factor, dtype)?.on_copy(|sum| sum.add_sparse(a, 1.into()))?,
        _ => a.to_dtype(dtype)?.on_copy(|sum| sum.add_sparse(b, factor))?,
    };
    call.finish("AddBackward0", sum, move |b| sum_gradients(b, op))
}

pub(crate) fn apply_in_place(op: BinaryOp, a: &Tensor, b: &Tensor) -> Result<()> {
    let recorded = is_grad_enabled() && (a.requires_grad() || b.requires_grad());
    if !a.is_sparse() {
        let Some(factor) = summand_factor(op).filter(|_| !recorded) else {
            return a.update_by_copy(recorded, |a| apply(op, a, b)?.to_dense());
        };
        return check_same_shape(a, b).and_then(|()| a.add_sparse(b, factor));
    }
    ensure!(!recorded, Runtime, "{NO_RECORDED_WRITE}");
    if let Some(factor) = summand_factor(op)
        && b.is_sparse()
        && a.places()?.matches(&b.places()?)?
    {
        // Unlike new parts, this reaches the tensors that share the values, as a parameter does with its `.data`.
        return a.detached_values()?.add_(scaled(&b.detached_values()?, factor, a.dtype().promote(b.dtype())?)?);
    }
    match op {
        BinaryOp::Mul if is_scalar(b) => a.detached_values()?.mul_(b),
        BinaryOp::Div if is_scalar(b) => a.detached_values()?.div_(b),
        _ => {
            let result = apply(op, a, b)?;
            ensure!(result.is_sparse(), Runtime, "a dense tensor cannot be added to a sparse one in place");
            a.set_data(&result.to_dtype(a.dtype())?)
        }
    }
}

impl Tensor {
    /// Adds to the stored places of this dense tensor only, at a cost that does not depend on its size.
    pub(super) fn add_sparse(&self, sparse: &Tensor, factor: Scalar) -> Result<()> {
        let _constant = without_derivative();
        let (half, sparse) = (self.dtype().is_half(), sparse.to_coo(None)?);
        let coo = if half { sparse.to_dtype(DType::F32)?.coalesce()?.coo()? } else { sparse.coo()? };
        let (flat, places) = (by_position(self, coo.sparse_dim())?, positions(&coo.indices, self.shape())?);
        if half {
            // A scattered sum of 16-bit floats would widen the whole tensor.
            let sums = scaled(&coo.values, factor, DType::F32)?.add(flat.index_select(0, &places)?)?;
            flat.scatter_entries_(0, &places, &sums.to_dtype(self.dtype())?, None)?;
        } else {
            flat.scatter_entries_(0, &places, &scaled(&coo.values, factor, self.dtype())?, Some(Combine::Sum))?;
        }
        if flat.shares_storage(self) { Ok(()) } else { self.copy_(flat.reshape_to(self.shape())?) }
    }

    /// The sum is sparse as long as a sparse dimension is left. It keeps a compressed form only with `keepdim`.
    pub(crate) fn sum_sparse(&self, dims: &[i64], keepdim: bool) -> Result<Tensor> {
        if dims.is_empty() && (!keepdim || self.dim() == 0) {
            return self.coalesce()?.sparse_values()?.sum_all();
        }
        let mut is_summed = vec![dims.is_empty(); self.dim().max(1)];
        for &dim in dims {
            let repeated = std::mem::replace(&mut is_summed[self.wrap_dim(dim)?], true);
            ensure!(!repeated, Runtime, "a dimension is repeated in {dims:?}");
        }
        let merged = self.to_coo(None)?.coalesce()?;
        let (indices, values, rank) = (merged.coo()?.indices, merged.sparse_values()?, merged.places()?.rank());
        let dense: Vec<_> =
            (rank..self.dim()).filter(|&dim| is_summed[dim]).map(|dim| (dim - rank + 1) as i64).collect();
        let is_kept = |dim: &usize| keepdim || !is_summed[*dim];
        let row = |dim: usize| {
            if is_summed[dim] { indices.new_zeros(&indices.shape()[1..]) } else { indices.select(0, dim as i64) }
        };
        let rows = (0..rank).filter(is_kept).map(row).collect::<Result<Vec<_>>>()?;
        if rows.is_empty() {
            return values.sum(&[0], false).and_then(|total| match &dense[..] {
                [] => Ok(total),
                _ => total.sum(&dense.iter().map(|dim| dim - 1).collect::<Vec<_>>(), keepdim),
            });
        }
        let values = match &dense[..] {
            [] if values.dtype().is_inexact() => values,
            [] => values.to_dtype(DType::I64)?,
            dense => values.sum(dense, keepdim)?,
        };
        let shape: Vec<_> =
            (0..self.dim()).filter(is_kept).map(|dim| if is_summed[dim] { 1 } else { self.shape()[dim] }).collect();
        let (sum, places) =
            (Tensor::sparse_coo(&stack(&rows, 0)?, &values, &shape, false)?.coalesce()?, self.places()?);
        if keepdim && places.format.is_compressed() {
            compressed::compress(&sum, places.format, places.indices()[0].dtype())
        } else {
            Ok(sum)
        }
    }
}
