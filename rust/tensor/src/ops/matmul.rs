//! Matrix products.

use super::reshape::signed;
use crate::autograd::{Call, named};
use crate::{DType, Result, Tensor};
use rushlight_base::layout::{broadcast_shapes, dims};
use rushlight_base::{Dims, Primitive};

operations! {
    /// The matrix product. Leading dimensions are batches and broadcast; a vector counts as a row on the left, and a
    /// column on the right.
    [BOTH | OUT | CAST_DOWN | SPARSE] matmul(input: &Tensor, other: &Tensor) => input.matmul(other);
    /// The product of two matrices, which may be sparse.
    [BOTH | OUT | CAST_DOWN | SPARSE] mm(input: &Tensor, mat2: &Tensor) => strict_product(input, mat2, 2);
    /// The products of two equally long batches of matrices.
    [BOTH | OUT | CAST_DOWN | SPARSE] bmm(input: &Tensor, mat2: &Tensor) => strict_product(input, mat2, 3);
    /// `input @ weight.T + bias`, over the last dimension of `input`.
    [INTERNAL | OUT | CAST_DOWN | SPARSE] linear(input: &Tensor, weight: &Tensor, bias: Option<&Tensor> = None) => input.linear(weight, bias);
}

fn strict_product(a: &Tensor, b: &Tensor, rank: usize) -> Result<Tensor> {
    let fits = a.dim() == rank && b.dim() == rank && a.shape()[..rank - 2] == b.shape()[..rank - 2];
    let wanted = if rank == 2 { "two matrices" } else { "two equally long batches of matrices" };
    ensure!(fits, Runtime, "expected {wanted}, not shapes {:?} and {:?}", a.shape(), b.shape());
    a.matmul(b)
}

/// The shape of a batch of matrices.
#[inline]
fn batched(batch: &[usize], matrix: [usize; 2]) -> Dims {
    if batch.is_empty() { dims(&matrix) } else { batch.iter().copied().chain(matrix).collect() }
}

/// `a @ b + addend` for operands whose sizes fit, into a new tensor of `shape`.
fn multiply(a: &Tensor, b: &Tensor, addend: Option<&Tensor>, batch: &[usize], shape: &[usize]) -> Result<Tensor> {
    let dtype = a.require("numbers", |dtype| dtype != DType::Bool)?;
    let is_narrow = !dtype.is_inexact() && dtype != DType::I64;
    if is_narrow && (matches!(a.device(), crate::Device::Cuda(_)) || !dtype.has_kernels()) {
        let addend = addend.map(|addend| addend.to_dtype(DType::I64)).transpose()?;
        return multiply(&a.to_dtype(DType::I64)?, &b.to_dtype(DType::I64)?, addend.as_ref(), batch, shape)?
            .to_dtype(dtype);
    }
    let (m, k, n) = (a.shape()[a.dim() - 2], a.shape()[a.dim() - 1], b.shape()[b.dim() - 1]);
    let (left, right, result) = (batched(batch, [m, k]), batched(batch, [k, n]), batched(batch, [m, n]));
    let (y, addend) = (a.new_empty(shape)?, addend.and_then(|addend| addend.spread(&result)));
    match addend {
        _ if k > 0 => launch!(Primitive::MatMul, [a.spread(&left), b.spread(&right), addend] => [y.shaped(&result)])?,
        Some(_) => launch!(Primitive::Copy, [addend] => [y.shaped(&result)])?,
        None => return y.filled(0),
    }
    Ok(y)
}

/// The batch dimensions of a result of shape `batch` along which an operand of `shape` is repeated, and the others.
pub(super) fn repeated_and_own(shape: &[usize], batch: &[usize]) -> (Vec<usize>, Vec<usize>) {
    let missing = batch.len() + 2 - shape.len();
    (0..batch.len()).partition(|&dim| batch[dim] > 1 && (dim < missing || shape[dim - missing] == 1))
}

/// `a @ b`, as the gradient of an operand of `shape`. Where that operand was broadcast, the sum over the batch becomes
/// part of the product, unless a matrix for each entry of the batch takes less memory than copies of `a` and `b`.
pub(super) fn product_for(shape: &[usize], a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let (&[ref ours @ .., m, k], &[ref theirs @ .., _, n]) = (a.shape(), b.shape()) else { return a.matmul(b) };
    if (ours.is_empty() && theirs.is_empty()) || k * (m + n) >= m * n {
        return a.matmul(b);
    }
    let batch = broadcast_shapes(ours, theirs)?;
    let (summed, kept) = repeated_and_own(shape, &batch);
    if summed.is_empty() {
        return a.matmul(b);
    }
    // The rows of all the matrices that are summed, one under the other.
    let stacked = |x: &Tensor| {
        let mut sizes = [&vec![1; batch.len() + 2 - x.dim()], x.shape()].concat();
        summed.iter().for_each(|&dim| sizes[dim] = batch[dim]);
        let order = [&kept[..], &summed, &[batch.len(), batch.len() + 1]].concat();
        x.expand_to(&sizes)?.permute(&signed(&order))?.flatten(kept.len() as i64, -2)
    };
    let mut sizes = [&batch[..], &[m, n]].concat();
    summed.iter().for_each(|&dim| sizes[dim] = 1);
    stacked(&a.mt()?)?.mt()?.matmul(&stacked(b)?)?.reshape_to(&sizes)
}

impl Tensor {
    /// A matrix with this tensor's last dimension as its columns.
    pub(super) fn as_rows(&self) -> Result<Tensor> {
        match self.shape() {
            [_, _] => Ok(self.clone()),
            [outer @ .., width] => self.reshape_to(&[outer.iter().product(), *width]),
            [] => self.reshape_to(&[1, 1]),
        }
    }

    /// The matrix product. Leading dimensions are batches and broadcast; a vector counts as a row on the left, and a
    /// column on the right.
    pub fn matmul(&self, other: &Tensor) -> Result<Tensor> {
        let (ours, theirs) = (self.shape(), other.shape());
        let inner = theirs.get(theirs.len().saturating_sub(2));
        ensure!(
            inner.is_some() && ours.last() == inner,
            Runtime,
            "shapes {ours:?} and {theirs:?} cannot be multiplied"
        );
        self.require_same_dtype("the left operand", other, "the right")?;
        if self.is_sparse() || other.is_sparse() {
            return super::sparse::product::matmul(self, other);
        }
        match (self.dim(), other.dim()) {
            (rank, 1) => {
                let node = if rank == 1 { "DotBackward0" } else { "MvBackward0" };
                return named(node, || self.matmul(&other.unsqueeze(1)?)?.squeeze(Some(&[-1])));
            }
            (1, _) => return named("SqueezeBackward4", || self.unsqueeze(0)?.matmul(other)?.squeeze(Some(&[-2]))),
            _ => {}
        }
        let batch = broadcast_shapes(&ours[..ours.len() - 2], &theirs[..theirs.len() - 2])?;
        let shape = batched(&batch, [ours[ours.len() - 2], theirs[theirs.len() - 1]]);
        let mut call = Call::begin(&[self, other]);
        call.save_for(1, self)?;
        call.save_for(0, other)?;
        // A batch times one matrix is one tall product, and so is that matrix's gradient.
        let shared = other.dim() == 2;
        let by_columns = shared && other.strides()[0] < other.strides()[1];
        let y = if shared {
            multiply(&self.as_rows()?, other, None, &[], &shape)?
        } else {
            multiply(self, other, None, &batch, &shape)?
        };
        call.finish(if batch.is_empty() { "MmBackward0" } else { "BmmBackward0" }, y, move |b| {
            let grad = b.grad()?;
            let for_right = |left: Tensor| match (shared, by_columns) {
                (true, true) => grad.as_rows()?.mt()?.matmul(&left.as_rows()?)?.mt(),
                (true, false) => left.as_rows()?.mt()?.matmul(&grad.as_rows()?),
                _ => product_for(b.input_shape(1), &left.mt()?, &grad),
            };
            grads![b; product_for(b.input_shape(0), &grad, &b.saved(1)?.mt()?)?, for_right(b.saved(0)?)?]
        })
    }

    /// `self @ weight.T + bias`, over the last dimension.
    pub fn linear(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let (shape, weights) = (self.shape(), weight.shape());
        let fits = matches!(weights.len(), 1 | 2) && shape.last() == weights.last();
        ensure!(
            fits,
            Runtime,
            "an input of shape {shape:?} cannot be multiplied by a weight of shape {weights:?}: their last sizes must agree"
        );
        self.require_same_dtype("the input", weight, "the weight")?;
        bias.map_or(Ok(()), |bias| self.require_same_dtype("the input", bias, "the bias"))?;
        let usual = weight.dim() == 2 && bias.is_none_or(|bias| bias.shape() == &weights[..1]);
        if !usual || self.is_sparse() || weight.is_sparse() {
            let product = self.matmul(&weight.t()?)?;
            return bias.map_or(Ok(()), |bias| product.add_(bias)).map(|()| product);
        }
        let mut call = Call::begin_with([Some(self), Some(weight), bias]);
        call.save_for(1, self)?;
        call.save_for(0, weight)?;
        let (k, n) = (weights[1], weights[0]);
        let result = super::slice::resized(shape, shape.len() - 1, n);
        // A layer's usual operands need no views, which would cost as much as a small product.
        let y = if k > 0 && self.dtype().is_float() && self.is_contiguous() {
            let (y, m) = (self.new_empty(&result)?, self.numel() / k);
            let (left, right, product) = ([m, k], [k, n], [m, n]);
            let addend = bias.and_then(|bias| bias.spread(&product));
            launch!(Primitive::MatMul, [self.shaped(&left), weight.turned(&right), addend] => [y.shaped(&product)])?;
            y
        } else {
            multiply(&self.as_rows()?, &weight.mt()?, bias, &[], &result)?
        };
        call.finish(if bias.is_some() { "AddmmBackward0" } else { "MmBackward0" }, y, |b| {
            let grad = b.grad()?;
            let rows = grad.as_rows()?;
            grads![b; grad.matmul(&b.saved(1)?)?, rows.mt()?.matmul(&b.saved(0)?.as_rows()?)?, rows.sum(&[0], false)?]
        })
    }
}
