//! Views of all of a tensor's elements, in another shape or order.

use super::copy::MemoryFormat;
use crate::autograd::Call;
use crate::registry::Sizes;
use crate::{DType, Result, Tensor};
use rushlight_base::layout::{checked_numel, wrap_dim};
use rushlight_base::{Dims, Layout};

operations! {
    /// The same memory with another shape, in which one size may be -1, or read as another dtype.
    [METHOD | VIEW] view(input: &Tensor, size: Sizes) => input.view(size.0);
    [METHOD | VIEW | NO_DERIVATIVE | READS_LAYOUT] view(input: &Tensor, dtype: DType) => input.reinterpret(dtype);
    /// A view of everything.
    [INTERNAL | VIEW | PASSES_THROUGH | SPARSE] alias(input: &Tensor) => input.alias();
    /// The same memory with the shape of `other`.
    [METHOD | VIEW | ANY_DEVICE] view_as(input: &Tensor, other: &Tensor) => input.view(&signed(other.shape()));
    /// The same elements with another shape, in which one size may be -1. It is a view if strides allow, else a copy.
    [BOTH | VIEW] reshape(input: &Tensor, shape: Sizes) => input.reshape(shape.0);
    /// The same elements with the shape of `other`.
    [METHOD | VIEW | ANY_DEVICE] reshape_as(input: &Tensor, other: &Tensor) => input.reshape_to(other.shape());
    /// Merges the dimensions from `start_dim` to `end_dim`, both included.
    [BOTH | VIEW] flatten(input: &Tensor, start_dim: i64 = 0, end_dim: i64 = -1) => input.flatten(start_dim, end_dim);
    /// Splits one dimension into several, of which one size may be -1.
    [BOTH | VIEW] unflatten(input: &Tensor, dim: i64, sizes: &[i64]) => input.unflatten(dim, sizes);
    /// Drops the dimensions of size 1: all of them, or those among `dim`.
    [BOTH | VIEW | RANK_FROM_SIZES] squeeze(input: &Tensor) => input.squeeze(None);
    [BOTH | VIEW | RANK_FROM_SIZES] squeeze(input: &Tensor, dim: Sizes) => input.squeeze(Some(dim.0));
    /// In-place `squeeze`.
    [METHOD | VIEW | IN_PLACE | CHANGES_LAYOUT | RANK_FROM_SIZES] squeeze_(input: &Tensor, dim: Option<&[i64]> = None) => input.become_view(&input.squeeze(dim)?);
    /// Inserts a dimension of size 1.
    [BOTH | VIEW] unsqueeze(input: &Tensor, dim: i64) => input.unsqueeze(dim);
    /// In-place `unsqueeze`.
    [METHOD | VIEW | IN_PLACE | CHANGES_LAYOUT] unsqueeze_(input: &Tensor, dim: i64) => input.become_view(&input.unsqueeze(dim)?);
    /// Swaps two dimensions.
    [BOTH | VIEW | SPARSE] transpose(input: &Tensor, dim0: i64, dim1: i64) => input.transpose(dim0, dim1);
    /// In-place `transpose`.
    [METHOD | VIEW | IN_PLACE | CHANGES_LAYOUT] transpose_(input: &Tensor, dim0: i64, dim1: i64) => input.become_view(&input.transpose(dim0, dim1)?);
    /// The transpose of a matrix. A vector or a number stays as it is.
    [BOTH | VIEW | SPARSE] t(input: &Tensor) => input.t();
    /// In-place `t`.
    [METHOD | VIEW | IN_PLACE | CHANGES_LAYOUT] t_(input: &Tensor) => input.become_view(&input.t()?);
    /// Reorders the dimensions: the result's dimension `i` is the input's `dims[i]`.
    [BOTH | VIEW] permute(input: &Tensor, dims: Sizes) => input.permute(dims.0);
    /// Repeats dimensions of size 1, and adds leading ones, without copying. A size of -1 stays as it is.
    [METHOD | VIEW] expand(input: &Tensor, size: Sizes) => input.expand(size.0);
    /// `expand` to the shape of `other`.
    [METHOD | VIEW | ANY_DEVICE] expand_as(input: &Tensor, other: &Tensor) => input.expand_to(other.shape());
}

pub(super) fn signed(shape: &[usize]) -> smallvec::SmallVec<[i64; 5]> {
    shape.iter().map(|&size| size as i64).collect()
}

/// A bit for each of the listed dimensions.
pub(super) fn dimension_set(dims: &[i64], rank: usize) -> Result<u64> {
    dims.iter().try_fold(0, |set, &dim| {
        let bit = 1 << wrap_dim(dim, rank)?;
        ensure!(set & bit == 0, Runtime, "dimension {dim} appears more than once in {dims:?}");
        Ok(set | bit)
    })
}

/// Resolves a -1 so that the sizes hold `count` elements.
fn infer_shape(sizes: &[i64], count: usize) -> Result<Dims> {
    let mut shape: Dims = sizes.iter().map(|size| size.unsigned_abs() as usize).collect();
    let mut free = sizes.iter().enumerate().filter(|(_, size)| **size < 0);
    let known = checked_numel(&shape)?;
    match (free.next(), free.next()) {
        (None, _) if known == count => {}
        (Some((dim, -1)), None) if known > 0 && count.is_multiple_of(known) => shape[dim] = count / known,
        (Some((_, -1)), None) if known == 0 && count == 0 => {
            bail!(Runtime, "the -1 in shape {sizes:?} could be any size")
        }
        (Some(_), Some(_)) | (Some((_, ..-1)), _) => {
            bail!(Runtime, "shape {sizes:?} may hold one -1 and no other negative size")
        }
        _ => bail!(Runtime, "shape {sizes:?} is invalid for {count} elements"),
    }
    Ok(shape)
}

impl Tensor {
    /// A view whose derivative maps its gradient, given the input's shape.
    #[track_caller]
    pub(super) fn derive_view<F>(&self, node: &'static str, layout: Layout, derivative: F) -> Result<Tensor>
    where
        F: Fn(Tensor, &[usize]) -> Result<Tensor> + Send + Sync + 'static,
    {
        let call = Call::begin(&[self]);
        let view = call.view_of(self, layout)?;
        call.finish(node, view, move |b| grads![b; derivative(b.grad()?, b.input_shape(0))?])
    }

    fn same_order(&self, node: &'static str, layout: Layout) -> Result<Tensor> {
        self.derive_view(node, layout, |grad, shape| grad.reshape_to(shape))
    }

    /// A view of everything, with an identity of its own.
    #[doc(hidden)]
    pub fn alias(&self) -> Result<Tensor> {
        if self.is_sparse() {
            return Call::begin(&[self]).finish("AliasBackward0", self.detach(), |b| grads![b; b.grad_at(0)]);
        }
        self.derive_view("AliasBackward0", self.layout().clone(), |grad, _| Ok(grad))
    }

    fn view(&self, sizes: &[i64]) -> Result<Tensor> {
        let Some(layout) = self.layout().reshaped(&infer_shape(sizes, self.numel())?) else {
            let (shape, strides) = (self.shape(), self.strides());
            bail!(
                Runtime,
                "shape {shape:?} with strides {strides:?} cannot be viewed as {sizes:?}: use reshape(), which copies"
            );
        };
        self.same_order("ViewBackward0", layout)
    }

    /// The same elements with another shape, in which one size may be -1. It is a view if strides allow, else a copy.
    pub fn reshape(&self, shape: &[i64]) -> Result<Tensor> {
        self.reshape_to(&infer_shape(shape, self.numel())?)
    }

    pub(crate) fn reshape_to(&self, shape: &[usize]) -> Result<Tensor> {
        ensure!(
            checked_numel(shape)? == self.numel(),
            Runtime,
            "shape {shape:?} is invalid for {} elements",
            self.numel()
        );
        if let Some(layout) = self.layout().reshaped(shape) {
            return self.same_order("ViewBackward0", layout);
        }
        let call = Call::begin(&[self]);
        let copy = self.duplicate(MemoryFormat::Contiguous)?.with_layout(Layout::contiguous(shape))?;
        call.finish("UnsafeViewBackward0", copy, |b| grads![b; b.grad()?.reshape_to(b.input_shape(0))?])
    }

    /// Merges the dimensions from `first` to `last`, both included.
    pub fn flatten(&self, first: i64, last: i64) -> Result<Tensor> {
        let (first, last) = (self.wrap_dim(first)?, self.wrap_dim(last)?);
        ensure!(first <= last, Runtime, "start_dim {first} comes after end_dim {last}");
        match self.shape() {
            [] => self.reshape_to(&[1]),
            _ if first == last => Ok(self.clone()),
            shape => self
                .reshape_to(&[&shape[..first], &[shape[first..=last].iter().product()], &shape[last + 1..]].concat()),
        }
    }

    pub(super) fn unflatten(&self, dim: i64, sizes: &[i64]) -> Result<Tensor> {
        ensure!(self.dim() > 0, Index, "a 0-dim tensor has no dimension to split");
        ensure!(!sizes.is_empty(), Runtime, "the sizes cannot be empty");
        let (dim, shape) = (self.wrap_dim(dim)?, self.shape());
        self.reshape_to(&[&shape[..dim], &infer_shape(sizes, shape[dim])?, &shape[dim + 1..]].concat())
    }

    pub(super) fn squeeze(&self, dims: Option<&[i64]>) -> Result<Tensor> {
        let chosen = dims.map_or(Ok(u64::MAX), |dims| dimension_set(dims, self.dim()))?;
        let kept = (0..self.dim()).filter(|&dim| self.shape()[dim] != 1 || chosen >> dim & 1 == 0);
        let (shape, strides) = kept.map(|dim| (self.shape()[dim], self.strides()[dim])).unzip();
        let node = match dims {
            None => "SqueezeBackward0",
            Some([_]) => "SqueezeBackward1",
            Some(_) => "SqueezeBackward2",
        };
        self.same_order(node, Layout { shape, strides, offset: self.storage_offset() })
    }

    /// A view with a new dimension of size 1.
    pub fn unsqueeze(&self, dim: i64) -> Result<Tensor> {
        let (dim, mut layout) = (wrap_dim(dim, self.dim() + 1)?, self.layout().clone());
        layout
            .strides
            .insert(dim, if dim < self.dim() { self.shape()[dim].wrapping_mul(self.strides()[dim]) } else { 1 });
        layout.shape.insert(dim, 1);
        checked_numel(&layout.shape)?;
        self.same_order("UnsqueezeBackward0", layout)
    }

    /// A view with two dimensions swapped.
    pub fn transpose(&self, dim0: i64, dim1: i64) -> Result<Tensor> {
        self.swap_dimensions("TransposeBackward0", dim0, dim1)
    }

    pub(super) fn t(&self) -> Result<Tensor> {
        ensure!(
            self.dim() <= 2,
            Runtime,
            "expected at most 2 dimensions, not shape {:?}: use transpose()",
            self.shape()
        );
        self.swap_dimensions("TBackward0", 0, -1)
    }

    /// The transpose of each matrix in a batch.
    pub(super) fn mt(&self) -> Result<Tensor> {
        self.transpose(-2, -1)
    }

    fn swap_dimensions(&self, node: &'static str, dim0: i64, dim1: i64) -> Result<Tensor> {
        let (first, second, mut layout) = (self.wrap_dim(dim0)?, self.wrap_dim(dim1)?, self.layout().clone());
        if self.is_sparse() {
            return self.transpose_sparse(node, first, second);
        }
        if first != second {
            layout.shape.swap(first, second);
            layout.strides.swap(first, second);
        }
        self.derive_view(node, layout, move |grad, _| grad.transpose(dim0, dim1))
    }

    /// A view whose dimension `i` is this tensor's `dims[i]`.
    pub fn permute(&self, dims: &[i64]) -> Result<Tensor> {
        ensure!(
            dims.len() == self.dim(),
            Runtime,
            "{dims:?} is no order for the dimensions of shape {:?}",
            self.shape()
        );
        dimension_set(dims, self.dim())?;
        let (mut layout, mut inverse) = (self.layout().clone(), signed(self.shape()));
        for (to, &from) in dims.iter().enumerate() {
            let from = self.wrap_dim(from)?;
            (layout.shape[to], layout.strides[to], inverse[from]) =
                (self.shape()[from], self.strides()[from], to as i64);
        }
        self.derive_view("PermuteBackward0", layout, move |grad, _| grad.permute(&inverse))
    }

    /// A view with one dimension moved, and the others in their order.
    pub(super) fn move_dimension(&self, from: usize, to: usize) -> Result<Tensor> {
        if from == to {
            return Ok(self.clone());
        }
        let mut order: Vec<i64> = (0..self.dim() as i64).filter(|&dim| dim != from as i64).collect();
        order.insert(to, from as i64);
        self.permute(&order)
    }

    fn expand(&self, sizes: &[i64]) -> Result<Tensor> {
        let added = sizes.len().saturating_sub(self.dim());
        let resolve = |(dim, &size): (usize, &i64)| match size {
            -1 if dim >= added => Ok(self.shape()[dim - added]),
            ..0 => Err(error!(Runtime, "shape {:?} cannot be expanded to {sizes:?}", self.shape())),
            _ => Ok(size as usize),
        };
        self.expand_to(&sizes.iter().enumerate().map(resolve).collect::<Result<Dims>>()?)
    }

    pub(crate) fn expand_to(&self, shape: &[usize]) -> Result<Tensor> {
        let fits = rushlight_base::layout::broadcasts_to(self.shape(), shape);
        ensure!(fits, Runtime, "shape {:?} cannot be expanded to {shape:?}", self.shape());
        checked_numel(shape)?;
        let strides = self.layout().broadcast_strides(shape);
        let layout = Layout { shape: Dims::from_slice(shape), strides, offset: self.storage_offset() };
        self.derive_view("ExpandBackward0", layout, |grad, _| Ok(grad))
    }

    /// The same bytes as another dtype. The last dimension absorbs a change of element size.
    pub(crate) fn reinterpret(&self, dtype: DType) -> Result<Tensor> {
        let (from, to, mut layout) = (self.dtype().size(), dtype.size(), self.layout().clone());
        if from != to {
            let rescale = |count: &mut usize| {
                let bytes = count.checked_mul(from).filter(|bytes| bytes.is_multiple_of(to));
                bytes.map(|bytes| *count = bytes / to).is_some()
            };
            let fits = match (layout.shape.last_mut(), layout.strides.split_last_mut()) {
                (Some(last), Some((1, outer))) => {
                    rescale(last) && outer.iter_mut().all(rescale) && rescale(&mut layout.offset)
                }
                _ => false,
            };
            let (tensor, strides) = (self.describe(), self.strides());
            ensure!(
                fits && self.make_aligned(to)?,
                Runtime,
                "the rows of {tensor} with strides {strides:?} do not hold whole {dtype} elements"
            );
            checked_numel(&layout.shape)?;
        }
        Ok(Tensor::from_storage(self.strided_storage()?.clone(), layout, dtype, self.device()))
    }
}
