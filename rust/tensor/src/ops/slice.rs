//! Views of a part of a tensor.

use super::join::cat;
use crate::autograd::{Call, strided_gradient};
use crate::registry::Sizes;
use crate::{Result, Tensor};
use rushlight_base::layout::{checked_numel, dims};
use rushlight_base::primitive::Combine;
use rushlight_base::{Dims, Layout};

operations! {
    /// `length` entries of dimension `dim`, from `start`.
    [BOTH | VIEW] narrow(input: &Tensor, dim: i64, start: i64, length: i64) => input.narrow(dim, start, length);
    /// One entry of dimension `dim`, which is dropped.
    [BOTH | VIEW] select(input: &Tensor, dim: i64, index: i64) => input.select(dim, index);
    /// The elements whose index in `dim2` is that in `dim1` plus `offset`, as a new last dimension.
    [BOTH | VIEW] diagonal(input: &Tensor, offset: i64 = 0, dim1: i64 = 0, dim2: i64 = 1) => input.diagonal(offset, dim1, dim2);
    /// Windows of `size` entries along `dimension`, `step` apart. A new last dimension runs through each window.
    [METHOD | VIEW] unfold(input: &Tensor, dimension: i64, size: i64, step: i64) => input.unfold(dimension, size, step);
    /// Any view of the tensor's storage, given by sizes, strides and an offset in elements.
    [BOTH | VIEW | READS_LAYOUT] as_strided(input: &Tensor, size: &[i64], stride: &[i64], storage_offset: Option<i64> = None)
        => input.as_strided(strided_layout(size, stride, storage_offset.unwrap_or(input.storage_offset() as i64))?);
    /// In-place `as_strided`.
    [BOTH | VIEW | IN_PLACE | CHANGES_LAYOUT | READS_LAYOUT] as_strided_(input: &Tensor, size: &[i64], stride: &[i64], storage_offset: Option<i64> = None)
        => input.become_view(&input.as_strided(strided_layout(size, stride, storage_offset.unwrap_or(input.storage_offset() as i64))?)?);
    /// Consecutive parts along `dim`: all of one size but perhaps the last, or of the listed sizes.
    [FUNCTION | VIEW | COUNT_FROM_SIZES] split(tensor: &Tensor, split_size_or_sections: i64, dim: i64 = 0) => tensor.split_evenly(split_size_or_sections, dim);
    [FUNCTION | VIEW | COUNT_FROM_SIZES] split(tensor: &Tensor, split_size_or_sections: &[i64], dim: i64 = 0) => tensor.split(&Sizes(split_size_or_sections).to_shape()?, dim);
    /// Consecutive parts along `dim`: all of one size but perhaps the last, or of the listed sizes.
    [METHOD | VIEW | COUNT_FROM_SIZES] split(input: &Tensor, split_size: i64, dim: i64 = 0) => input.split_evenly(split_size, dim);
    [METHOD | VIEW | COUNT_FROM_SIZES] split(input: &Tensor, split_size: &[i64], dim: i64 = 0) => input.split(&Sizes(split_size).to_shape()?, dim);
    /// Consecutive parts of the listed sizes along `dim`.
    [BOTH | VIEW] split_with_sizes(input: &Tensor, split_sizes: &[i64], dim: i64 = 0) => input.split(&Sizes(split_sizes).to_shape()?, dim);
    /// At most `chunks` consecutive parts along `dim`, all of one size but perhaps the last.
    [BOTH | VIEW | COUNT_FROM_SIZES] chunk(input: &Tensor, chunks: i64, dim: i64 = 0) => input.chunk(chunks, dim);
    /// Every entry of dimension `dim`, which is dropped.
    [BOTH | VIEW | COUNT_FROM_SIZES] unbind(input: &Tensor, dim: i64 = 0) => input.unbind(dim);
}

pub(super) fn strided_layout(size: &[i64], stride: &[i64], offset: i64) -> Result<Layout> {
    ensure!(size.len() == stride.len(), Runtime, "sizes {size:?} and strides {stride:?} differ in length");
    let backwards = stride.iter().any(|&stride| stride < 0) || offset < 0;
    ensure!(!backwards, Runtime, "strides {stride:?} and offset {offset} cannot be negative");
    Ok(Layout { shape: Sizes(size).to_shape()?, strides: Sizes(stride).to_shape()?, offset: offset as usize })
}

/// Zeros of `shape`, with `grad` in the part that `part` picks.
fn placed(grad: &Tensor, shape: &[usize], part: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let whole = grad.new_zeros(shape)?;
    part(&whole)?.copy_(grad)?;
    Ok(whole)
}

/// A list of `count` equal sizes, unless it is too long to hold.
fn repeated(size: usize, count: usize) -> Result<Vec<usize>> {
    const MOST_PARTS: usize = 1 << 24;
    ensure!(count <= MOST_PARTS, Runtime, "a tensor can be cut into at most {MOST_PARTS} parts, not {count}");
    // A part's tensor, its place in the node, and its Python object.
    const BYTES_PER_PART: usize = 768;
    crate::memory::ensure_room(count, BYTES_PER_PART)?;
    Ok(vec![size; count])
}

impl Tensor {
    /// Resolves a dimension of a tensor that must have one.
    fn existing_dim(&self, dim: i64) -> Result<usize> {
        ensure!(self.dim() > 0, Runtime, "a 0-dim tensor has no dimension {dim} to cut");
        self.wrap_dim(dim)
    }

    #[inline]
    pub(super) fn layout_of_range(&self, dim: usize, start: usize, length: usize) -> Layout {
        let mut layout = self.layout().clone();
        layout.offset = layout.offset.saturating_add(start.saturating_mul(layout.strides[dim]));
        layout.shape[dim] = length;
        layout
    }

    fn layout_of_entry(&self, dim: usize, index: usize) -> Layout {
        let mut layout = self.layout_of_range(dim, index, 1);
        layout.shape.remove(dim);
        layout.strides.remove(dim);
        layout
    }

    /// `length` entries, `step` apart, which the caller has checked to exist.
    pub(super) fn slice(&self, dim: usize, start: usize, length: usize, step: usize) -> Result<Tensor> {
        let mut layout = self.layout_of_range(dim, start, length);
        layout.strides[dim] = layout.strides[dim].checked_mul(step).filter(|&stride| stride < 1 << 59).unwrap_or(1);
        self.derive_view("SliceBackward0", layout, move |grad, shape| {
            if grad.shape() == shape {
                Ok(grad)
            } else {
                placed(&grad, shape, |whole| whole.slice(dim, start, length, step))
            }
        })
    }

    /// A view of `length` entries of dimension `dim`, from `start`.
    pub fn narrow(&self, dim: i64, start: i64, length: i64) -> Result<Tensor> {
        let dim = self.existing_dim(dim)?;
        let size = self.shape()[dim] as i64;
        ensure!(length >= 0, Runtime, "the length cannot be negative, as {length} is");
        ensure!(
            (-size..=size).contains(&start),
            Index,
            "start {start} is out of range for dimension {dim} of size {size}"
        );
        let start = if start < 0 { start + size } else { start };
        ensure!(length <= size - start, Runtime, "{length} entries from {start} exceed dimension {dim} of size {size}");
        self.slice(dim, start as usize, length as usize, 1)
    }

    /// A view of one entry of dimension `dim`, which is dropped.
    pub fn select(&self, dim: i64, index: i64) -> Result<Tensor> {
        ensure!(self.dim() > 0, Index, "a 0-dim tensor cannot be indexed: use item() for its value");
        let axis = self.wrap_dim(dim)?;
        let size = self.shape()[axis] as i64;
        ensure!(
            (-size..size).contains(&index),
            Index,
            "index {index} is out of bounds for dimension {axis} with size {size}"
        );
        let layout = self.layout_of_entry(axis, index.rem_euclid(size) as usize);
        self.derive_view("SelectBackward0", layout, move |grad, shape| {
            placed(&grad, shape, |whole| whole.select(dim, index))
        })
    }

    pub(super) fn diagonal(&self, offset: i64, dim1: i64, dim2: i64) -> Result<Tensor> {
        let (rows, columns) = (self.wrap_dim(dim1)?, self.wrap_dim(dim2)?);
        ensure!(rows != columns, Runtime, "dim1 and dim2 must differ, but both are {rows} in shape {:?}", self.shape());
        let (shifted, other) = if offset >= 0 { (columns, rows) } else { (rows, columns) };
        let shift = offset.unsigned_abs() as usize;
        let length = self.shape()[shifted].saturating_sub(shift).min(self.shape()[other]);
        let kept = (0..self.dim()).filter(|&dim| dim != rows && dim != columns);
        let last = (length, self.strides()[rows].saturating_add(self.strides()[columns]));
        let (shape, strides) = kept.map(|dim| (self.shape()[dim], self.strides()[dim])).chain([last]).unzip();
        let start = self.layout_of_range(shifted, if length > 0 { shift } else { 0 }, 0).offset;
        self.derive_view("DiagonalBackward0", Layout { shape, strides, offset: start }, move |grad, shape| {
            placed(&grad, shape, |whole| whole.diagonal(offset, dim1, dim2))
        })
    }

    fn unfold(&self, dim: i64, size: i64, step: i64) -> Result<Tensor> {
        let dim = self.wrap_dim(dim)?;
        let length = self.size_at(dim);
        ensure!(
            (0..=length as i64).contains(&size),
            Runtime,
            "a window of {size} does not fit dimension {dim} of size {length}"
        );
        ensure!(step > 0, Runtime, "the step must be positive, not {step}");
        let (size, step, mut layout) = (size as usize, (step as usize).min(length.max(1)), self.layout().clone());
        layout.strides.push(self.strides().get(dim).copied().unwrap_or(1));
        layout.shape.push(size);
        if self.dim() > 0 {
            layout.shape[dim] = (length - size) / step + 1;
            layout.strides[dim] = layout.strides[dim].saturating_mul(step);
        }
        checked_numel(&layout.shape)?;
        self.derive_view("UnfoldBackward0", layout, move |grad, shape| {
            if shape.is_empty() {
                return grad.sum_all();
            }
            let covered = Tensor::positions(length, grad.device())?.unfold(0, size as i64, step as i64)?.reshape(&[-1]);
            let windows = grad.move_dimension(shape.len(), dim + 1)?.flatten(dim as i64, dim as i64 + 1)?;
            let whole = grad.new_zeros(shape)?;
            whole.scatter_entries_(dim, &covered?, &windows, Some(Combine::Sum))?;
            Ok(whole)
        })
    }

    pub(crate) fn as_strided(&self, layout: Layout) -> Result<Tensor> {
        let room = self.strided_storage()?.bytes() / self.dtype().size();
        let Layout { shape, strides, offset } = &layout;
        ensure!(
            checked_numel(shape)? == 0 || offset.saturating_add(layout.span()) <= room,
            Runtime,
            "sizes {shape:?}, strides {strides:?} and offset {offset} reach beyond a storage of {room} elements"
        );
        let (view, base) = (layout.clone(), self.layout().clone());
        self.derive_view("AsStridedBackward0", layout, move |grad, _| strided_gradient(&grad, &view, &base))
    }

    fn split_evenly(&self, size: i64, dim: i64) -> Result<Vec<Tensor>> {
        let length = self.shape()[self.existing_dim(dim)?];
        ensure!(
            size > 0 || (size == 0 && length == 0),
            Runtime,
            "parts of size {size} cannot make up a dimension of size {length}"
        );
        let size = (size as usize).max(1);
        let mut sizes = repeated(size, length / size)?;
        if !length.is_multiple_of(size) || length == 0 {
            sizes.push(length % size);
        }
        self.split_as("SplitBackward0", &sizes, dim)
    }

    pub(super) fn chunk(&self, chunks: i64, dim: i64) -> Result<Vec<Tensor>> {
        ensure!(chunks > 0, Runtime, "the number of chunks must be positive, not {chunks}");
        match self.shape()[self.existing_dim(dim)?] {
            0 => self.split(&repeated(0, chunks as usize)?, dim),
            length => self.split_evenly(length.div_ceil(chunks as usize) as i64, dim),
        }
    }

    pub(super) fn split(&self, sizes: &[usize], dim: i64) -> Result<Vec<Tensor>> {
        self.split_as("SplitWithSizesBackward0", sizes, dim)
    }

    fn split_as(&self, node: &'static str, sizes: &[usize], dim: i64) -> Result<Vec<Tensor>> {
        let dim = self.existing_dim(dim)?;
        let (total, length) = (sizes.iter().copied().fold(0, usize::saturating_add), self.shape()[dim]);
        ensure!(total == length, Runtime, "the sizes {sizes:?} do not add up to {length}, the size of dimension {dim}");
        let starts = sizes.iter().scan(0, |end, size| Some(std::mem::replace(end, *end + size)));
        let layouts = starts.zip(sizes).map(|(start, &size)| self.layout_of_range(dim, start, size));
        self.cut(node, layouts, dim, false)
    }

    fn unbind(&self, dim: i64) -> Result<Vec<Tensor>> {
        ensure!(self.dim() > 0, Index, "a 0-dim tensor has no dimension {dim}");
        let dim = self.wrap_dim(dim)?;
        let count = repeated(1, self.shape()[dim])?.len();
        self.cut("UnbindBackward0", (0..count).map(|index| self.layout_of_entry(dim, index)), dim, true)
    }

    /// Parts that share one node, so that backward joins their gradients once and does not pad each with zeros.
    fn cut(
        &self,
        node: &'static str,
        layouts: impl Iterator<Item = Layout>,
        dim: usize,
        dropped: bool,
    ) -> Result<Vec<Tensor>> {
        let call = Call::begin(&[self]);
        let parts = layouts.map(|layout| call.view_of(self, layout)).collect::<Result<Vec<_>>>()?;
        let count = parts.len();
        call.finish_many(node, &parts.iter().collect::<Vec<_>>(), move |b| {
            let part = |part| {
                b.grad_or_zeros(part).and_then(|grad| if dropped { grad.unsqueeze(dim as i64) } else { Ok(grad) })
            };
            let grads = (0..count).map(part).collect::<Result<Vec<_>>>()?;
            grads![b; cat(&grads, dim as i64)?]
        })?;
        Ok(parts)
    }
}

/// `shape` with another size at `dim`.
#[inline]
pub(super) fn resized(shape: &[usize], dim: usize, size: usize) -> Dims {
    let mut shape = dims(shape);
    if let Some(entry) = shape.get_mut(dim) {
        *entry = size;
    }
    shape
}
