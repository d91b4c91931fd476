//! Tensors put together from copies of others.

use super::compare::select;
use super::copy::MemoryFormat;
use super::reshape::dimension_set;
use super::slice::resized;
use crate::autograd::{Call, named};
use crate::registry::Sizes;
use crate::{DType, Result, Scalar, Tensor};
use rushlight_base::layout::{same_dims, wrap_dim};
use rushlight_base::{Dims, Primitive};
use smallvec::SmallVec;

operations! {
    /// Joins tensors along an existing dimension. Their other sizes must agree.
    [FUNCTION | OUT_CAST] cat(tensors: &[Tensor], dim: i64 = 0) => cat(tensors, dim);
    /// Joins tensors of one shape along a new dimension.
    [FUNCTION | OUT_CAST] stack(tensors: &[Tensor], dim: i64 = 0) => stack(tensors, dim);
    /// Tiles the tensor the given number of times along each dimension.
    [METHOD] repeat(input: &Tensor, repeats: Sizes) => input.repeat(&repeats.to_shape()?);
    /// A copy with the listed dimensions reversed.
    [BOTH] flip(input: &Tensor, dims: Sizes) => input.flip(dims.0);
    /// Adds `value` before and after the last dimensions, by pairs of amounts from the last one back. Negative amounts crop.
    [FUNCTION] constant_pad_nd(input: &Tensor, pad: &[i64], value: Scalar = 0) => input.pad(pad, value);
    /// Each matrix with zeros above the given diagonal.
    [BOTH | OUT | COPIES_BACK | NO_IN_PLACE_FUNCTION] tril(input: &Tensor, diagonal: i64 = 0) => input.triangle(false, diagonal);
    /// Each matrix with zeros below the given diagonal.
    [BOTH | OUT | COPIES_BACK | NO_IN_PLACE_FUNCTION] triu(input: &Tensor, diagonal: i64 = 0) => input.triangle(true, diagonal);
}

pub(super) fn cat(tensors: &[Tensor], dim: i64) -> Result<Tensor> {
    ensure!(!tensors.is_empty(), Value, "expected at least one tensor");
    if let Some(place) = tensors.iter().position(|tensor| tensor.dim() == 0) {
        bail!(Runtime, "the 0-dim tensor at position {place} has no dimension to join along: use stack()");
    }
    // An empty vector goes with any shape, since scripts start from one and append.
    let takes_part = |tensor: &Tensor| tensor.shape() != [0];
    let model = tensors.iter().find(|tensor| takes_part(tensor)).unwrap_or(&tensors[0]);
    let dim = if takes_part(model) { model.wrap_dim(dim)? } else { 0 };
    let mut lengths = SmallVec::<[_; 4]>::with_capacity(tensors.len());
    for (place, tensor) in tensors.iter().enumerate() {
        ensure!(
            !takes_part(tensor) || same_dims(&resized(tensor.shape(), dim, 0), &resized(model.shape(), dim, 0)),
            Runtime,
            "shape {:?} at position {place} differs from {:?} outside dimension {dim}",
            tensor.shape(),
            model.shape()
        );
        lengths.push(takes_part(tensor).then(|| tensor.shape()[dim]));
    }
    let dtype = tensors.iter().map(Tensor::dtype).try_fold(model.dtype(), DType::promote)?;
    let total = lengths.iter().flatten().copied().fold(0, usize::saturating_add);
    let call = Call::begin_with(tensors.iter().map(Some));
    let is_shared = |&format: &MemoryFormat| {
        format.order().is_none() || tensors.iter().all(|tensor| tensor.suggested_format() == format)
    };
    let format = Some(model.suggested_format()).filter(is_shared).unwrap_or(MemoryFormat::Contiguous);
    let joined = Tensor::allocate(format.layout(&resized(model.shape(), dim, total))?, dtype, model.device())?;
    let starts: Dims =
        lengths.iter().scan(0, |end, length| Some(std::mem::replace(end, *end + length.unwrap_or(0)))).collect();
    let place =
        |input: usize| joined.with_layout(joined.layout_of_range(dim, starts[input], lengths[input].unwrap_or(0)));
    if !super::foreach::copy_at_once(tensors, place)? {
        for (input, tensor) in tensors.iter().enumerate() {
            launch!(Primitive::Copy, [tensor] => [&place(input)?])?;
        }
    }
    call.finish("CatBackward0", joined, move |b| {
        let grad = b.grad()?;
        let part = |input: usize| {
            lengths[input].map_or_else(|| grad.new_zeros(&[0]), |length| grad.slice(dim, starts[input], length, 1))
        };
        (0..lengths.len()).map(|input| b.needs(input).then(|| part(input)).transpose()).collect()
    })
}

pub(super) fn stack(tensors: &[Tensor], dim: i64) -> Result<Tensor> {
    let Some(first) = tensors.first() else { bail!(Runtime, "expected at least one tensor") };
    if let Some(place) = tensors.iter().position(|tensor| tensor.shape() != first.shape()) {
        bail!(
            Runtime,
            "shape {:?} at position {place} differs from the first, {:?}",
            tensors[place].shape(),
            first.shape()
        );
    }
    let (dim, count) = (wrap_dim(dim, first.dim() + 1)? as i64, tensors.len());
    let call = Call::begin_with(tensors.iter().map(Some));
    let stacked = cat(&tensors.iter().map(|tensor| tensor.unsqueeze(dim)).collect::<Result<Vec<_>>>()?, dim)?;
    call.finish("StackBackward0", stacked, move |b| {
        let grad = b.grad()?;
        (0..count).map(|input| b.needs(input).then(|| grad.select(dim, input as i64)).transpose()).collect()
    })
}

impl Tensor {
    fn repeat(&self, times: &[usize]) -> Result<Tensor> {
        ensure!(times.len() >= self.dim(), Runtime, "{times:?} has fewer entries than shape {:?}", self.shape());
        let sizes = std::iter::repeat_n(1, times.len() - self.dim()).chain(self.shape().iter().copied());
        let (mut single, mut tiled, mut merged) = (Dims::new(), Dims::new(), Dims::new());
        for (&times, size) in times.iter().zip(sizes) {
            if times != 1 {
                single.push(1);
                tiled.push(times);
            }
            single.push(size);
            tiled.push(size);
            merged.push(times.saturating_mul(size));
        }
        let call = Call::begin(&[self]);
        let copies =
            self.reshape_to(&single)?.expand_to(&tiled)?.duplicate(MemoryFormat::Contiguous)?.reshape_to(&merged)?;
        call.finish(
            "RepeatBackward0",
            copies,
            move |b| grads![b; b.grad()?.reshape_to(&tiled)?.sum_to(&single)?.reshape_to(b.input_shape(0))?],
        )
    }

    pub(super) fn flip(&self, dims: &[i64]) -> Result<Tensor> {
        let chosen = dimension_set(dims, self.dim())?;
        let call = Call::begin(&[self]);
        let mut flipped = None;
        for dim in (0..self.dim()).filter(|&dim| chosen >> dim & 1 == 1 && self.shape()[dim] > 1) {
            let backwards = Tensor::positions(self.shape()[dim], self.device())?.rsub(self.shape()[dim] as i64 - 1)?;
            flipped = Some(flipped.as_ref().unwrap_or(self).index_select(dim as i64, &backwards)?);
        }
        let flipped = match flipped {
            Some(flipped) => flipped.into_format(self.suggested_format())?,
            None => self.duplicate(MemoryFormat::Preserve)?,
        };
        let dims = dims.to_vec();
        call.finish("FlipBackward0", flipped, move |b| grads![b; b.grad()?.flip(&dims)?])
    }

    pub(super) fn pad(&self, amounts: &[i64], value: Scalar) -> Result<Tensor> {
        let (pairs, odd) = amounts.as_chunks::<2>();
        let fits = odd.is_empty() && pairs.len() <= self.dim();
        ensure!(
            fits,
            Runtime,
            "the padding {amounts:?} is not a pair for each of the last dimensions of {:?}",
            self.shape()
        );
        let call = Call::begin(&[self]);
        let (mut kept, mut shape) = (self.clone(), Dims::from_slice(self.shape()));
        for (dim, &[before, after]) in (0..self.dim()).rev().zip(pairs) {
            let size = shape[dim] as i64;
            let length = size.saturating_add(before.min(0)).saturating_add(after.min(0));
            ensure!(
                length >= 0,
                Runtime,
                "the padding {amounts:?} crops more than dimension {dim} of size {size} holds"
            );
            kept = kept.narrow(dim as i64, -before.min(0), length)?;
            shape[dim] = size.saturating_add(before).saturating_add(after) as usize;
        }
        let padded = self.new_empty_in(&shape, self.suggested_format())?.filled(value)?;
        let mut middle = padded.clone();
        for (dim, &[before, _]) in (0..self.dim()).rev().zip(pairs) {
            middle = middle.narrow(dim as i64, before.max(0), kept.shape()[dim] as i64)?;
        }
        launch!(Primitive::Copy, [&kept] => [&middle])?;
        let opposite: Vec<_> = amounts.iter().map(|amount| -amount).collect();
        call.finish("ConstantPadNdBackward0", padded, move |b| grads![b; b.grad()?.pad(&opposite, 0.into())?])
    }

    pub(super) fn triangle(&self, upper: bool, diagonal: i64) -> Result<Tensor> {
        let &[.., rows, columns] = self.shape() else {
            bail!(Runtime, "expected matrices, not shape {:?}", self.shape())
        };
        let diagonal = diagonal.clamp(-(rows as i64), columns as i64);
        let edge = Tensor::positions(rows, self.device())?.add(diagonal)?.unsqueeze(1)?;
        let column = Tensor::positions(columns, self.device())?;
        let kept = if upper { column.ge(edge)? } else { column.le(edge)? };
        named(if upper { "TriuBackward0" } else { "TrilBackward0" }, || select(&kept, self, false))
    }
}
