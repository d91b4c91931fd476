//! Sparse tensors in coordinate form: columns of indices, each with a value or a dense block of them.

use super::binary::{sum_gradients, summand_factor};
use super::compare::select;
use super::copy::MemoryFormat;
use super::join::{cat, stack};
use crate::autograd::{Call, without_derivative};
use crate::registry::Sizes;
use crate::tensor::{Body, Data};
use crate::{DType, Device, Result, Scalar, Tensor, is_grad_enabled};
use rushlight_base::Layout;
use rushlight_base::layout::checked_numel;
use rushlight_base::primitive::{BinaryOp, Combine};
use std::sync::Arc;

operations! {
    /// A sparse tensor of `size` with `values[i]` at the column `indices[:, i]`. Values at one place add up.
    [INTERNAL; aliases(["indices", "values"])] sparse_from_parts(indices: &Tensor, values: &Tensor, size: &[i64], is_coalesced: bool = False)
        => checked_sparse_coo(indices, values, &Sizes(size).to_shape()?, is_coalesced);
    /// The non-zero entries over the first `sparse_dim` dimensions, all by default, as a sparse tensor.
    [METHOD | SPARSE | PASSES_THROUGH; shape_from(["input"])] to_sparse(input: &Tensor, sparse_dim: Option<i64> = None) => input.to_sparse(sparse_dim);
    /// The tensor with every element stored.
    [METHOD | SPARSE | PASSES_THROUGH] to_dense(input: &Tensor) => input.to_dense();
    /// The same sparse tensor with sorted indices, none of them twice.
    [METHOD | SPARSE | PASSES_THROUGH; shape_from(["input"])] coalesce(input: &Tensor) => {
        if !input.coo()?.coalesced {
            input.require_values_for_shape()?;
        }
        input.coalesce()
    };
    /// Whether a sparse tensor is known to have sorted indices, none of them twice.
    [METHOD | SPARSE | QUERY] is_coalesced(input: &Tensor) => Ok(input.coo()?.coalesced);
    /// The indices of a coalesced sparse tensor, one column for each value.
    [METHOD | SPARSE | VIEW] indices(input: &Tensor) => Ok(input.coalesced_coo()?.indices);
    /// The values of a coalesced sparse tensor.
    [METHOD | SPARSE | VIEW] values(input: &Tensor) => input.sparse_values();
    /// The indices of a sparse tensor as they are stored, perhaps with repeats.
    [METHOD | SPARSE | VIEW] _indices(input: &Tensor) => Ok(input.coo()?.indices);
    /// The values of a sparse tensor as they are stored, outside the graph.
    [METHOD | SPARSE | VIEW | NO_DERIVATIVE] _values(input: &Tensor) => Ok(input.coo()?.values);
    /// How many values a sparse tensor stores.
    [METHOD | SPARSE | QUERY] _nnz(input: &Tensor) => Ok(input.coo()?.values.shape()[0]);
    /// How many dimensions the indices cover.
    [METHOD | SPARSE | QUERY] sparse_dim(input: &Tensor) => Ok(input.coo().map_or(0, |coo| coo.sparse_dim()));
    /// How many dimensions are stored in full.
    [METHOD | SPARSE | QUERY] dense_dim(input: &Tensor) => Ok(input.dim() - input.coo().map_or(0, |coo| coo.sparse_dim()));
    /// This dense tensor's values at the places where the sparse `mask` has any.
    [METHOD | SPARSE] sparse_mask(input: &Tensor, mask: &Tensor) => input.sparse_mask(mask);
}

/// A sparse tensor's parts, outside the graph.
pub(crate) struct Coo {
    indices: Tensor,
    pub values: Tensor,
    coalesced: bool,
}

impl Coo {
    fn sparse_dim(&self) -> usize {
        self.indices.shape()[0]
    }

    fn into_tensor(self, shape: &[usize]) -> Tensor {
        let (dtype, device) = (self.values.dtype(), self.values.device());
        let body = Body::Sparse { indices: self.indices.data, values: self.values.data, coalesced: self.coalesced };
        Tensor::from_data(Arc::new(Data { layout: Layout::contiguous(shape), dtype, device, body }))
    }
}

/// The row-major position of each column of indices.
fn positions(indices: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let mut rows = (0..indices.shape()[0]).map(|dim| Ok((indices.select(0, dim as i64)?, shape[dim] as i64)));
    let Some(first) = rows.next() else { return indices.new_zeros(&indices.shape()[1..]) };
    rows.try_fold(first?.0, |outer, row: Result<_>| row.and_then(|(row, size)| outer.mul(size)?.add(row)))
}

/// A dense tensor with its first `sparse_dim` dimensions merged.
fn by_position(dense: &Tensor, sparse_dim: usize) -> Result<Tensor> {
    if sparse_dim == 0 { dense.unsqueeze(0) } else { dense.flatten(0, sparse_dim as i64 - 1) }
}

/// A dense or sparse tensor's entries at the columns of `indices`.
fn entries_at(tensor: &Tensor, indices: &Tensor) -> Result<Tensor> {
    let wanted = positions(indices, tensor.shape())?;
    if tensor.coo().is_ok_and(|coo| coo.sparse_dim() == indices.shape()[0] && coo.indices.shape()[1] > 0) {
        let tensor = tensor.coalesce()?;
        let stored = positions(&tensor.coo()?.indices, tensor.shape())?;
        let nearest = stored.searchsorted(&wanted, false)?.minimum(stored.numel() as i64 - 1)?;
        let values = tensor.sparse_values()?.index_select(0, &nearest)?;
        let each: Vec<_> = (0..values.dim()).map(|dim| if dim == 0 { wanted.numel() } else { 1 }).collect();
        return select(&stored.index_select(0, &nearest)?.eq(wanted)?.reshape_to(&each)?, values, false);
    }
    by_position(&tensor.to_dense()?, indices.shape()[0])?.index_select(0, &wanted)
}

fn checked_sparse_coo(indices: &Tensor, values: &Tensor, shape: &[usize], coalesced: bool) -> Result<Tensor> {
    checked_numel(shape)?;
    let fits = match (indices.shape(), values.shape()) {
        (&[sparse_dim, count], [stored, block @ ..]) => count == *stored && shape.get(sparse_dim..) == Some(block),
        _ => false,
    };
    ensure!(
        fits,
        Runtime,
        "indices of shape {:?} and values of shape {:?} do not make a tensor of size {shape:?}",
        indices.shape(),
        values.shape()
    );
    ensure!(indices.dtype() == DType::I64, Runtime, "the indices must be int64, not {}", indices.dtype());
    for (dim, &size) in shape.iter().enumerate().take(indices.shape()[0]) {
        let row = indices.select(0, dim as i64)?;
        let outside = row.lt(0)?.bitwise_or(row.ge(size as i64)?)?.any_true()?;
        ensure!(!outside, Runtime, "an index is out of bounds for dimension {dim} with size {size}");
    }
    Tensor::sparse_coo(indices, values, shape, coalesced || values.shape()[0] < 2)
}

impl Tensor {
    pub(crate) fn coo(&self) -> Result<Coo> {
        let Body::Sparse { indices, values, coalesced } = &self.data.body else {
            bail!(Runtime, "expected a sparse tensor, not a dense {}", self.describe());
        };
        Ok(Coo {
            indices: Tensor::from_data(indices.clone()),
            values: Tensor::from_data(values.clone()),
            coalesced: *coalesced,
        })
    }

    fn coalesced_coo(&self) -> Result<Coo> {
        Some(self.coo()?)
            .filter(|coo| coo.coalesced)
            .ok_or_else(|| error!(Runtime, "the tensor is not coalesced: call coalesce() first"))
    }

    /// The parts must fit each other and `shape`.
    pub(super) fn sparse_coo(indices: &Tensor, values: &Tensor, shape: &[usize], coalesced: bool) -> Result<Tensor> {
        let mut call = Call::begin(&[values]);
        call.save(indices)?;
        let sparse = Coo { indices: indices.clone(), values: values.clone(), coalesced }.into_tensor(shape);
        call.finish("SparseCooTensorBackward0", sparse, |b| grads![b; entries_at(&b.grad_or_zeros(0)?, &b.saved(0)?)?])
    }

    pub(super) fn sparse_zeros(&self) -> Result<Tensor> {
        let Coo { indices, values, .. } = self.coo()?;
        let (indices, values) = (
            indices.new_empty(&[indices.shape()[0], 0])?,
            values.new_empty(&super::slice::resized(values.shape(), 0, 0))?,
        );
        Ok(Coo { indices, values, coalesced: true }.into_tensor(self.shape()))
    }

    pub(super) fn copy_sparse(&self, dtype: DType, device: Device) -> Result<Tensor> {
        let Coo { indices, values, coalesced } = self.coo()?;
        let copy = |part: Tensor, dtype| part.copy_to_layout(Layout::contiguous(part.shape()), dtype, device);
        Ok(Coo { indices: copy(indices, DType::I64)?, values: copy(values, dtype)?, coalesced }
            .into_tensor(self.shape()))
    }

    /// `copy_` between sparse tensors, which replaces the indices too.
    pub(super) fn replace_sparse(&self, source: &Tensor) -> Result<()> {
        check_same_shape(self, source)?;
        let recorded = is_grad_enabled() && (self.requires_grad() || source.requires_grad());
        ensure!(!recorded, Runtime, "a copy into a sparse tensor cannot record gradients");
        self.set_data(&source.copy_sparse(self.dtype(), self.device())?)
    }

    pub(super) fn sparse_values(&self) -> Result<Tensor> {
        let Coo { indices, values, .. } = self.coalesced_coo()?;
        let mut call = Call::begin(&[self]);
        call.save(&indices)?;
        call.finish(
            "ValuesBackward0",
            values,
            |b| grads![b; Tensor::sparse_coo(&b.saved(0)?, &b.grad()?, b.input_shape(0), true)?],
        )
    }

    pub(super) fn coalesce(&self) -> Result<Tensor> {
        let Coo { indices, values, coalesced } = self.coo()?;
        if coalesced {
            return Ok(self.clone());
        }
        let call = Call::begin(&[self]);
        let (sorted, order) = positions(&indices, self.shape())?.sorted("", None, 0, false)?;
        let starts_run = sorted.ne(sorted.pad(&[1, 0], (-1).into())?.slice(0, 0, sorted.numel(), 1)?)?;
        // Without values every entry counts as distinct, which the dense shape of no result depends on.
        let firsts = match order.device().holds_values() {
            true => order.index_select(0, &starts_run.nonzero_positions()?)?,
            false => order.clone(),
        };
        let sums = values.new_zeros(&super::slice::resized(values.shape(), 0, firsts.numel()))?;
        sums.scatter_entries_(0, &starts_run.cumsum(0)?.sub(1)?, &values.index_select(0, &order)?, Some(Combine::Sum))?;
        let merged =
            Coo { indices: indices.index_select(1, &firsts)?, values: sums, coalesced: true }.into_tensor(self.shape());
        call.finish("CoalesceBackward0", merged, |b| grads![b; b.grad_at(0)])
    }

    pub(crate) fn to_dense(&self) -> Result<Tensor> {
        if !self.is_sparse() {
            return Ok(self.clone());
        }
        let mut call = Call::begin(&[self]);
        call.save(self)?;
        let dense = self.new_zeros(self.shape())?;
        dense.add_sparse(self, 1.into())?;
        call.finish("ToDenseBackward0", dense, |b| grads![b; b.grad()?.sparse_mask(&b.saved(0)?)?])
    }

    fn to_sparse(&self, sparse_dim: Option<i64>) -> Result<Tensor> {
        if self.is_sparse() {
            return Ok(self.clone());
        }
        let rank = self.dim() as i64;
        let sparse_dim = sparse_dim.unwrap_or(rank);
        ensure!(
            (rank.min(1)..=rank).contains(&sparse_dim),
            Runtime,
            "sparse_dim must be from 1 to {rank}, not {sparse_dim}"
        );
        let call = Call::begin(&[self]);
        let blocks: Vec<_> = (sparse_dim..rank).collect();
        let occupied = if blocks.is_empty() { self.ne(0)? } else { self.ne(0)?.sum(&blocks, false)? };
        let indices = stack(&occupied.nonzero_by_dimension()?, 0)?.narrow(0, 0, sparse_dim)?;
        let sparse = Coo { values: entries_at(self, &indices)?, indices, coalesced: true }.into_tensor(self.shape());
        call.finish("ToSparseBackward0", sparse, |b| grads![b; b.grad()?])
    }

    fn sparse_mask(&self, mask: &Tensor) -> Result<Tensor> {
        ensure!(self.shape() == mask.shape(), Runtime, "the shapes {:?} and {:?} differ", self.shape(), mask.shape());
        let indices = mask.detach().coalesce()?.coo()?.indices;
        Tensor::sparse_coo(&indices, &entries_at(self, &indices)?, self.shape(), true)
    }

    pub(super) fn transpose_sparse(&self, first: usize, second: usize) -> Result<Tensor> {
        let coo = self.coo()?;
        if first == second {
            return Ok(self.clone());
        }
        ensure!(
            first.max(second) < coo.sparse_dim(),
            Runtime,
            "only the {} sparse dimensions can be swapped",
            coo.sparse_dim()
        );
        let call = Call::begin(&[self]);
        let (mut rows, mut shape) = (coo.indices.chunk(coo.sparse_dim() as i64, 0)?, self.shape().to_vec());
        rows.swap(first, second);
        shape.swap(first, second);
        let swapped =
            Coo { indices: cat(&rows, 0)?, values: coo.values.duplicate(MemoryFormat::Preserve)?, coalesced: false };
        call.finish(
            "TransposeBackward0",
            swapped.into_tensor(&shape),
            move |b| grads![b; b.grad_or_zeros(0)?.transpose(first as i64, second as i64)?],
        )
    }

    /// Adds to the stored places of this dense tensor only, at a cost that does not depend on its size.
    fn add_sparse(&self, sparse: &Tensor, factor: Scalar) -> Result<()> {
        let _constant = without_derivative();
        let half = self.dtype().is_half();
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
}

fn scaled(values: &Tensor, factor: Scalar, dtype: DType) -> Result<Tensor> {
    if factor.to_f64() == 1.0 { values.to_dtype(dtype) } else { values.to_dtype(dtype)?.mul(factor)?.to_dtype(dtype) }
}

fn check_same_shape(a: &Tensor, b: &Tensor) -> Result<()> {
    ensure!(
        a.shape() == b.shape(),
        Runtime,
        "sparse tensors do not broadcast, and shapes {:?} and {:?} differ",
        a.shape(),
        b.shape()
    );
    Ok(())
}

/// Element-wise arithmetic in which an operand is sparse.
pub(super) fn arithmetic(op: BinaryOp, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    if let Some(factor) = summand_factor(op) {
        check_same_shape(a, b)?;
        let (dtype, call) = (a.dtype().promote(b.dtype())?, Call::begin(&[a, b]));
        let sum = match (a.coo(), b.coo()) {
            (Ok(left), Ok(right)) => {
                ensure!(left.sparse_dim() == right.sparse_dim(), Runtime, "the numbers of sparse dimensions differ");
                let values = cat(&[left.values.to_dtype(dtype)?, scaled(&right.values, factor, dtype)?], 0)?;
                let joined = Coo { indices: cat(&[left.indices, right.indices], 1)?, values, coalesced: false }
                    .into_tensor(a.shape());
                // Merging keeps a running sum, such as a momentum buffer, from growing with every step.
                joined.coalesce()?
            }
            (Ok(_), _) => scaled(b, factor, dtype)?.on_copy(|sum| sum.add_sparse(a, 1.into()))?,
            _ => a.to_dtype(dtype)?.on_copy(|sum| sum.add_sparse(b, factor))?,
        };
        return call.finish("AddBackward0", sum, move |b| sum_gradients(b, op));
    }
    let (sparse, other) = match op {
        BinaryOp::Mul if !a.is_sparse() => (b.coalesce()?, a),
        BinaryOp::Mul => (a.coalesce()?, b),
        BinaryOp::Div if b.dim() == 0 && !b.is_sparse() => (a.coalesce()?, b),
        _ => bail!(NotImplemented, "sparse tensors can only be added, subtracted, multiplied, and divided by a number"),
    };
    let (indices, values) = (sparse.coo()?.indices, sparse.sparse_values()?);
    let other = match other.dim() {
        0 if !other.is_sparse() => other.clone(),
        _ if other.is_sparse() => check_same_shape(&sparse, other).and_then(|()| entries_at(other, &indices))?,
        _ => entries_at(&other.expand_to(sparse.shape())?, &indices)?,
    };
    Tensor::sparse_coo(
        &indices,
        &if op == BinaryOp::Mul { values.mul(other)? } else { values.div(other)? },
        sparse.shape(),
        true,
    )
}

pub(super) fn arithmetic_in_place(op: BinaryOp, a: &Tensor, b: &Tensor) -> Result<()> {
    let recorded = is_grad_enabled() && (a.requires_grad() || b.requires_grad());
    if !a.is_sparse() {
        let Some(factor) = summand_factor(op).filter(|_| !recorded) else {
            return a.update_by_copy(recorded, |a| arithmetic(op, a, b)?.to_dense());
        };
        return check_same_shape(a, b).and_then(|()| a.add_sparse(b, factor));
    }
    ensure!(!recorded, Runtime, "in-place arithmetic on a sparse tensor cannot record gradients");
    match op {
        BinaryOp::Mul if b.dim() == 0 && !b.is_sparse() => a.coo()?.values.mul_(b),
        BinaryOp::Div if b.dim() == 0 && !b.is_sparse() => a.coo()?.values.div_(b),
        _ => {
            let result = arithmetic(op, a, b)?;
            ensure!(result.is_sparse(), Runtime, "a dense tensor cannot be added to a sparse one in place");
            a.set_data(&result.to_dtype(a.dtype())?)
        }
    }
}

/// A sparse matrix times a dense matrix or vector, or the other way round.
pub(super) fn product(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    ensure!(a.is_sparse() != b.is_sparse(), NotImplemented, "one operand must be dense: call to_dense() on it");
    if b.is_sparse() {
        return product(&b.t()?, &a.t()?)?.t();
    }
    let usable = a.dim() == 2 && a.coo()?.sparse_dim() == 2 && b.dim() <= 2;
    ensure!(usable, NotImplemented, "sparse products take a matrix with two sparse dimensions, and no batch");
    let a = a.coalesce()?;
    let (indices, values) = (a.coo()?.indices, a.sparse_values()?);
    let table = if b.dim() == 2 { b.clone() } else { b.unsqueeze(1)? };
    let (rows, columns) = (indices.select(0, 0)?, indices.select(0, 1)?);
    let result = super::rows::sum_rows(&table, &columns, &rows, a.shape()[0], Some(&values), false)?;
    if b.dim() == 2 { Ok(result) } else { result.squeeze(Some(&[1])) }
}
