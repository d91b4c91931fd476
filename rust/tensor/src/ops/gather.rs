//! Reading and writing at positions that a tensor of indices gives.

use super::compare::select;
use super::copy::MemoryFormat;
use super::slice::resized;
use crate::autograd::{Backward, Call, Grads, named};
use crate::promotion::checked_scalar;
use crate::registry::TensorOrNumber;
use crate::{DType, Error, ErrorKind, Result, Tensor};
use rushlight_base::primitive::Combine;
use rushlight_base::{Dims, Layout, Primitive};

operations! {
    /// Picks along `dim`: for `dim` 1, `result[i][j] = input[i][index[i][j]]`.
    [BOTH | OUT] gather(input: &Tensor, dim: i64, index: &Tensor; _sparse_grad: bool = False) => input.gather(dim, index);
    /// The entries of dimension `dim` that the vector `index` lists.
    [BOTH | OUT] index_select(input: &Tensor, dim: i64, index: &Tensor) => input.index_select(dim, index);
    /// Writes along `dim`: for `dim` 1, `input[i][index[i][j]] = src[i][j]`. `reduce` may be `"add"` or `"multiply"`.
    [METHOD | IN_PLACE] scatter_(input: &Tensor, dim: i64, index: &Tensor, src: TensorOrNumber; reduce: Option<&str> = None)
        => scatter(input, dim, index, src.0, old_style(reduce)?);
    [METHOD | IN_PLACE] scatter_(input: &Tensor, dim: i64, index: &Tensor, value: TensorOrNumber; reduce: Option<&str> = None)
        => scatter(input, dim, index, value.0, old_style(reduce)?);
    /// `scatter_` on a copy.
    [BOTH | OUT] scatter(input: &Tensor, dim: i64, index: &Tensor, src: TensorOrNumber; reduce: Option<&str> = None)
        => input.contiguous()?.on_copy(|copy| scatter(copy, dim, index, src.0, old_style(reduce)?));
    [BOTH | OUT] scatter(input: &Tensor, dim: i64, index: &Tensor, value: TensorOrNumber; reduce: Option<&str> = None)
        => input.contiguous()?.on_copy(|copy| scatter(copy, dim, index, value.0, old_style(reduce)?));
    /// As `scatter_`, adding to what is there, always in the same order.
    [METHOD | IN_PLACE] scatter_add_(input: &Tensor, dim: i64, index: &Tensor, src: &Tensor) => scatter(input, dim, index, src, Some(Combine::Sum));
    /// `scatter_add_` on a copy.
    [BOTH | OUT] scatter_add(input: &Tensor, dim: i64, index: &Tensor, src: &Tensor)
        => named("ScatterAddBackward0", || input.contiguous()?.on_copy(|copy| scatter(copy, dim, index, src, Some(Combine::Sum))));
    /// `scatter` that merges with what is there, by `"sum"`, `"prod"`, `"amax"` or `"amin"`.
    [INTERNAL] scatter_combine(input: &Tensor, dim: i64, index: &Tensor, src: &Tensor, reduce: &str)
        => input.contiguous()?.on_copy(|copy| scatter(copy, dim, index, src, Some(combine_named(reduce)?)));
    /// The rows of `weight` that `input` lists. Row `padding_idx` gets no gradient; a `sparse` gradient holds only the rows used.
    [INTERNAL] embedding(input: &Tensor, weight: &Tensor, padding_idx: Option<i64> = None, scale_grad_by_freq: bool = False, sparse: bool = False)
        => embedding(input, weight, padding_idx, scale_grad_by_freq, sparse);
}

fn old_style(reduce: Option<&str>) -> Result<Option<Combine>> {
    match reduce {
        None => Ok(None),
        Some("add") => Ok(Some(Combine::Sum)),
        Some("multiply") => Ok(Some(Combine::Product)),
        Some(other) => bail!(Runtime, "reduce must be \"add\" or \"multiply\", not {other:?}"),
    }
}

fn combine_named(name: &str) -> Result<Combine> {
    match name {
        "sum" => Ok(Combine::Sum),
        "prod" => Ok(Combine::Product),
        "amax" => Ok(Combine::Max),
        "amin" => Ok(Combine::Min),
        _ => bail!(Runtime, "reduce must be \"sum\", \"prod\", \"mean\", \"amax\" or \"amin\", not {name:?}"),
    }
}

/// PyTorch's `gather` and `scatter` report a bad index as a plain runtime error.
fn as_runtime_error(error: Error) -> Error {
    if error.kind() == ErrorKind::Index { error.with_kind(ErrorKind::Runtime) } else { error }
}

pub(super) fn as_indices(index: &Tensor) -> Result<Tensor> {
    let usable = matches!(index.dtype(), DType::I64 | DType::I32) || index.numel() == 0;
    ensure!(usable, Runtime, "indices must be int64 or int32, not {}", index.describe());
    index.detach().to_dtype(DType::I64)
}

fn at_least_1d(tensor: &Tensor) -> Result<Tensor> {
    if tensor.dim() == 0 { tensor.unsqueeze(0) } else { Ok(tensor.clone()) }
}

/// Checks that `index` is no larger than `tensor`, except perhaps along `free`.
fn check_covers(tensor: &Tensor, name: &str, index: &Tensor, free: Option<usize>) -> Result<()> {
    let rank = tensor.dim().max(1);
    let fits = index.dim().max(1) == rank
        && (0..rank).all(|dim| Some(dim) == free || index.size_at(dim) <= tensor.size_at(dim));
    ensure!(fits, Runtime, "an index of shape {:?} does not fit {name} of shape {:?}", index.shape(), tensor.shape());
    Ok(())
}

/// The part of `tensor` that lines up with `index` outside `dim`.
fn aligned_with(tensor: &Tensor, index: &Tensor, dim: usize) -> Result<Tensor> {
    let tensor = at_least_1d(tensor)?;
    tensor.with_layout(Layout { shape: resized(index.shape(), dim, tensor.shape()[dim]), ..tensor.layout().clone() })
}

/// A vector of entries of `dim`, repeated along the other dimensions of `shape`.
pub(super) fn whole_entries(index: &Tensor, shape: &[usize], dim: usize) -> Result<Tensor> {
    let zeros: Dims = shape.iter().map(|_| 0).collect();
    let strides = resized(&zeros, dim, index.strides().first().copied().unwrap_or(0));
    index.with_layout(Layout { shape: resized(shape, dim, index.numel()), strides, offset: index.storage_offset() })
}

fn scatter(target: &Tensor, dim: i64, index: &Tensor, source: &Tensor, combine: Option<Combine>) -> Result<()> {
    let (dim, index) = (target.wrap_dim(dim)?, as_indices(index)?);
    let mut source = source.clone();
    if source.is_number() {
        checked_scalar(source.item()?, target.dtype())?;
        source = source.to(target.device(), target.dtype())?.expand_to(index.shape())?;
    }
    target.require_same_dtype("the input", &source, "the source")?;
    if index.numel() == 0 {
        return scatter_nothing(target, &source);
    }
    check_covers(target, "an input", &index, Some(dim))?;
    check_covers(&source, "a source", &index, None)?;
    let (index, mut source) = (at_least_1d(&index)?, at_least_1d(&source)?);
    for (dim, &size) in index.shape().iter().enumerate() {
        if source.shape()[dim] != size {
            source = source.slice(dim, 0, size, 1)?;
        }
    }
    at_least_1d(target)?.scatter_(dim, &index, &source, combine).map_err(as_runtime_error)
}

/// A write to no place still joins the source to the graph, with a gradient of 0.
fn scatter_nothing(target: &Tensor, source: &Tensor) -> Result<()> {
    Call::begin_in_place(&[target, source])?.finish_many("ScatterBackward0", &[target], |b| {
        let grad = b.grad()?;
        grads![b; grad.clone(), grad.new_zeros(b.input_shape(1))?]
    })
}

/// Scatters through a copy of only the places that `index` names.
fn scatter_compactly(
    target: &Tensor,
    dim: usize,
    index: &Tensor,
    source: &Tensor,
    combine: Option<Combine>,
) -> Result<()> {
    let mut distinct = index.clone();
    for repeated in (0..index.dim()).filter(|&other| other != dim && index.strides()[other] == 0) {
        distinct = distinct.slice(repeated, 0, 1, 1)?;
    }
    let (last, lanes) = (index.dim() - 1, distinct.move_dimension(dim, index.dim() - 1)?);
    let restored = |lanes: &Tensor| lanes.move_dimension(last, dim)?.expand_to(index.shape());
    let ordered = lanes.sorted("", None, -1, false)?.0;
    let slots = restored(&ordered.searchsorted(&lanes, false)?)?;
    let compact = target.gather_as("", dim, &restored(&ordered)?, index.shape())?;
    launch!(Primitive::Scatter { dim, combine }, [&slots, source] => [&compact])?;
    let merged = compact.gather_as("", dim, &slots, index.shape())?;
    launch!(Primitive::Scatter { dim, combine: None }, [index, &merged] => [target])
}

impl Tensor {
    pub(super) fn on_copy(&self, change: impl FnOnce(&Tensor) -> Result<()>) -> Result<Tensor> {
        let copy = self.duplicate(MemoryFormat::Preserve)?;
        change(&copy).map(|()| copy)
    }

    pub(super) fn gather(&self, dim: i64, index: &Tensor) -> Result<Tensor> {
        let (dim, index) = (self.wrap_dim(dim)?, as_indices(index)?);
        if index.numel() > 0 {
            check_covers(self, "an input", &index, Some(dim))?;
        }
        self.gather_as("GatherBackward0", dim, &index, index.shape()).map_err(as_runtime_error)
    }

    /// Gathers by an int64 index that fits, into a result of `shape`.
    pub(super) fn gather_as(&self, node: &'static str, dim: usize, index: &Tensor, shape: &[usize]) -> Result<Tensor> {
        let mut call = Call::begin(&[self]);
        let (index, y) = (at_least_1d(index)?, self.new_empty(shape)?);
        call.save(&index)?;
        if y.numel() > 0 {
            launch!(Primitive::Gather { dim }, [&aligned_with(self, &index, dim)?, &index] => [y.shaped(index.shape())])?;
        }
        call.finish(node, y, move |b| {
            let (grad, index) = (b.grad()?, b.saved(0)?);
            let total = grad.new_zeros(b.input_shape(0))?;
            at_least_1d(&total)?.scatter_(dim, &index, &grad.reshape_to(index.shape())?, Some(Combine::Sum))?;
            grads![b; total]
        })
    }

    /// A copy of the entries of dimension `dim` that the vector `index` lists.
    pub fn index_select(&self, dim: i64, index: &Tensor) -> Result<Tensor> {
        let (dim, index) = (self.wrap_dim(dim)?, as_indices(index)?);
        ensure!(index.dim() <= 1, Index, "the index must be a vector, not of shape {:?}", index.shape());
        ensure!(self.dim() > 0 || index.numel() == 1, Runtime, "a 0-dim tensor takes one index, not {}", index.numel());
        self.select_entries("IndexSelectBackward0", dim, &index, &resized(self.shape(), dim, index.numel()))
    }

    /// As `index_select`, into a result of `shape`.
    pub(super) fn select_entries(
        &self,
        node: &'static str,
        dim: usize,
        index: &Tensor,
        shape: &[usize],
    ) -> Result<Tensor> {
        self.gather_as(node, dim, &whole_entries(index, if self.dim() == 0 { &[1] } else { self.shape() }, dim)?, shape)
    }

    /// Writes `source`'s entries of `dim` to those that the int64 vector `index` lists.
    pub(super) fn scatter_entries_(
        &self,
        dim: usize,
        index: &Tensor,
        source: &Tensor,
        combine: Option<Combine>,
    ) -> Result<()> {
        self.scatter_(dim, &whole_entries(index, self.shape(), dim)?, source, combine)
    }

    /// Scatters by an int64 index that fits, and that has the shape of `source`.
    pub(crate) fn scatter_(&self, dim: usize, index: &Tensor, source: &Tensor, combine: Option<Combine>) -> Result<()> {
        if index.numel() == 0 {
            return scatter_nothing(self, source);
        }
        ensure!(
            source.shape() == index.shape(),
            Runtime,
            "{source:?} does not match an index of shape {:?}",
            index.shape()
        );
        ensure!(self.numel() > 0, Index, "no index is in bounds for dimension {dim} with size 0");
        self.require_same_dtype("the input", source, "the source")?;
        let mut call = Call::begin_in_place(&[self, source])?;
        call.save(index)?;
        if !matches!(combine, None | Some(Combine::Sum)) {
            call.save(self)?;
            call.save(source)?;
        }
        let apart = |tensor: &Tensor| {
            if tensor.may_overlap(self) { tensor.duplicate(MemoryFormat::Contiguous) } else { Ok(tensor.clone()) }
        };
        let (index, source, target) = (apart(index)?, apart(source)?, aligned_with(self, index, dim)?);
        // Sums and products of 16-bit floats work on a float32 copy, which is not to be one of the whole tensor.
        let widens = self.dtype().is_half() && matches!(combine, Some(Combine::Sum | Combine::Product));
        if widens && index.numel() < target.numel() / 16 {
            scatter_compactly(&target, dim, &index, &source, combine)?;
        } else {
            launch!(Primitive::Scatter { dim, combine }, [&index, &source] => [&target])?;
        }
        call.finish_many("ScatterBackward0", &[self], move |b| scatter_gradients(b, dim, combine))
    }
}

fn scatter_gradients(b: &mut Backward, dim: usize, combine: Option<Combine>) -> Result<Grads> {
    let (grad, index) = (b.grad()?, b.saved(0)?);
    let pick = |from: &Tensor| from.gather_as("GatherBackward0", dim, &index, index.shape());
    let merge =
        |into: &Tensor, source: &Tensor, combine| into.on_copy(|copy| copy.scatter_(dim, &index, source, combine));
    let count = |ours: &Tensor, theirs: &Tensor| {
        merge(&ours.to_dtype(DType::I64)?, &theirs.to_dtype(DType::I64)?, Some(Combine::Sum))
    };
    match combine {
        None => grads![b; merge(&grad, &grad.new_zeros(&[])?.expand_to(index.shape())?, None)?, pick(&grad)?],
        Some(Combine::Sum) => grads![b; grad.clone(), pick(&grad)?],
        Some(Combine::Product) => {
            // Each factor's gradient is the product of the others: of those that are not zero, times the zeros.
            let (old, source) = (b.saved(1)?, b.saved(2)?);
            let (old_zero, source_zero) = (old.eq(0)?, source.eq(0)?);
            let (old_safe, source_safe) = (select(&old_zero, 1, &old)?, select(&source_zero, 1, &source)?);
            let nonzero = grad.mul(merge(&old_safe, &source_safe, combine)?)?;
            let zeros = count(&old_zero, &source_zero)?;
            // With one zero among the others, their sum stands for it: worth 0, but with that zero's derivative.
            let (old_rest, source_rest) = (select(&old_zero, &old, 0)?, select(&source_zero, &source, 0)?);
            let rest = merge(&old_rest, &source_rest, Some(Combine::Sum))?;
            let share = |nonzero: Tensor, safe: &Tensor, others: Tensor, rest: Tensor| {
                nonzero.div(safe)?.mul(select(&others.eq(0)?, 1, select(&others.eq(1)?, rest, 0)?)?)
            };
            let without = |zeros: Tensor, own: &Tensor| zeros.sub(own.to_dtype(DType::I64)?);
            grads![b;
                share(nonzero.clone(), &old_safe, without(zeros.clone(), &old_zero)?, rest.sub(&old_rest)?)?,
                share(pick(&nonzero)?, &source_safe, without(pick(&zeros)?, &source_zero)?, pick(&rest)?.sub(&source_rest)?)?
            ]
        }
        Some(Combine::Max | Combine::Min) => {
            let (old, source) = (b.saved(1)?, b.saved(2)?);
            let result = merge(&old.detach(), &source.detach(), combine)?;
            let (old_wins, source_wins) = (old.eq(&result)?, source.eq(pick(&result)?)?);
            let share = grad.shared_among(&count(&old_wins, &source_wins)?)?;
            grads![b; share.mul(&old_wins)?, pick(&share)?.mul(&source_wins)?]
        }
    }
}

fn embedding(ids: &Tensor, table: &Tensor, padding: Option<i64>, by_frequency: bool, sparse: bool) -> Result<Tensor> {
    let &[rows, width] = table.shape() else {
        bail!(Runtime, "the weight must be a matrix, not of shape {:?}", table.shape())
    };
    let mut call = Call::begin(&[table]);
    let flat = as_indices(ids)?.reshape_to(&[ids.numel()])?;
    call.save(&flat)?;
    let y = table.select_entries("", 0, &flat, &[ids.shape(), &[width]].concat())?;
    call.finish("EmbeddingBackward0", y, move |b| {
        let mut ids = b.saved(0)?;
        let mut grad = b.grad()?.reshape_to(&[ids.numel(), width])?;
        if by_frequency {
            let ordered = ids.sorted("", None, 0, false)?.0;
            let counts = ordered.searchsorted(&ids, true)?.sub(ordered.searchsorted(&ids, false)?)?;
            grad = grad.shared_among(&counts.unsqueeze(1)?)?;
        }
        if let Some(padding) = padding.filter(|_| ids.device().holds_values()) {
            let used = ids.ne(if padding < 0 { padding + rows as i64 } else { padding })?.nonzero_positions()?;
            (ids, grad) = (ids.index_select(0, &used)?, grad.index_select(0, &used)?);
        }
        if sparse {
            return grads![b; Tensor::sparse_coo(&ids.unsqueeze(0)?, &grad, &[rows, width], false)?];
        }
        let total = grad.new_zeros(&[rows, width])?;
        total.scatter_entries_(0, &ids, &grad, Some(Combine::Sum))?;
        grads![b; total]
    })
}
