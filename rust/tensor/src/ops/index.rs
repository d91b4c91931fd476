//! Square brackets.

use super::copy::MemoryFormat;
use super::gather::whole_entries;
use crate::autograd::{Call, without_derivative};
use crate::promotion::checked_scalar;
use crate::registry::TensorOrNumber;
use crate::{DType, Result, Scalar, Tensor, is_grad_enabled};
use rushlight_base::layout::{broadcast_shapes, broadcasts_to};
use rushlight_base::primitive::Combine;
use rushlight_base::{Dims, Layout, Primitive};

operations! {
    /// Integers, slices, `None` and `...` give a view. Masks, lists and tensors of indices give a copy.
    [METHOD | VIEW; shape_from(["indices"])] __getitem__(input: &Tensor, indices: &[Index]) => input.get(indices);
    /// Writes `value`, broadcast, to the places that `indices` picks.
    [METHOD | ANY_DEVICE; writes(["input"], [])] __setitem__(input: &Tensor, indices: &[Index], value: TensorOrNumber) => input.set(indices, value.0, false);
    /// `input[indices] = values`, or with `accumulate`, adds each value, also where indices repeat.
    [BOTH | ANY_DEVICE | IN_PLACE] index_put_(input: &Tensor, indices: &[Index], values: &Tensor, accumulate: bool = False) => input.set(indices, values, accumulate);
    /// `index_put_` on a copy.
    [BOTH | ANY_DEVICE] index_put(input: &Tensor, indices: &[Index], values: &Tensor, accumulate: bool = False)
        => input.on_copy(|copy| copy.set(indices, values, accumulate));
}

/// One entry between square brackets.
#[derive(Clone)]
pub enum Index {
    /// One position.
    Int(i64),
    /// `start:stop:step`.
    Slice(Option<i64>, Option<i64>, i64),
    /// `None`.
    NewAxis,
    /// `...`.
    Ellipsis,
    /// `True` or `False`: a new dimension of size 1 or 0.
    Bool(bool),
    /// Positions, or a mask.
    Tensor(Tensor),
}

fn is_mask(tensor: &Tensor) -> bool {
    matches!(tensor.dtype(), DType::Bool | DType::U8)
}

impl Index {
    fn dimensions_used(&self) -> usize {
        match self {
            Index::NewAxis | Index::Ellipsis | Index::Bool(_) => 0,
            Index::Tensor(mask) if is_mask(mask) => mask.dim(),
            _ => 1,
        }
    }
}

/// Tensors of indices, each with the first dimension of the view that it applies to.
type Pending = Vec<(usize, Tensor)>;

/// The tensor indices of one subscript, merged into one.
struct Merged {
    /// A view in which the indexed dimensions are neighbours.
    source: Tensor,
    dims: std::ops::Range<usize>,
    /// Row-major positions within those dimensions.
    positions: Tensor,
    result: Dims,
}

impl Merged {
    fn new(view: &Tensor, pending: &Pending) -> Result<Merged> {
        let (mut dims, mut positions) = (Vec::new(), None::<Tensor>);
        for (dim, index) in pending {
            let _constant = without_derivative();
            let placed =
                |index: Tensor| if index.device().is_host() { index.to_device(view.device()) } else { Ok(index) };
            let (own, size) = if is_mask(index) {
                dims.extend(*dim..dim + index.dim());
                (placed(index.nonzero_positions()?)?, index.numel())
            } else {
                dims.push(*dim);
                let would_wrap =
                    index.dtype() == DType::U64 && index.device().holds_values() && index.gt(i64::MAX)?.any_true()?;
                ensure!(!would_wrap, Index, "an index of 2**63 or more is out of range");
                let index = placed(index.clone())?;
                let (size, wrapped) = (view.shape()[*dim], index.empty_as(index.shape(), DType::I64)?);
                launch!(Primitive::WrapIndex { dim: *dim, size }, [&index.to_dtype(DType::I64)?.contiguous()?] => [&wrapped])?;
                (wrapped, size)
            };
            positions = Some(match positions {
                None => own,
                Some(outer) => {
                    let (ours, theirs) = (outer.shape(), own.shape());
                    let together = broadcast_shapes(ours, theirs).is_ok();
                    ensure!(together, Index, "indices of shapes {ours:?} and {theirs:?} do not broadcast together");
                    outer.mul(size as i64)?.add(own)?
                }
            });
        }
        let positions = positions.ok_or_else(|| error!(Index, "there is no tensor among the indices"))?;
        // Indices that stand apart put their dimensions first.
        let (source, first) = if dims.windows(2).all(|pair| pair[1] == pair[0] + 1) {
            (view.clone(), dims[0])
        } else {
            let order = dims.iter().copied().chain((0..view.dim()).filter(|dim| !dims.contains(dim)));
            (view.permute(&order.map(|dim| dim as i64).collect::<Vec<_>>())?, 0)
        };
        let dims = first..first + dims.len();
        let result = [&source.shape()[..dims.start], positions.shape(), &source.shape()[dims.end..]].concat().into();
        Ok(Merged { source, dims, positions: positions.reshape_to(&[positions.numel()])?, result })
    }

    fn flattened(&self, tensor: &Tensor) -> Result<Tensor> {
        tensor.flatten(self.dims.start as i64, self.dims.end as i64 - 1)
    }

    /// Where flattening would copy a large view for the sake of a few places: a stretch of its memory in place of the
    /// indexed dimensions, and the positions in that. It is outside the graph.
    fn by_offsets(&self) -> Result<Option<(Tensor, Tensor)>> {
        let (shape, strides) = (self.source.shape(), self.source.strides());
        let merges = self.dims.clone().skip(1).all(|dim| strides[dim - 1] == strides[dim] * shape[dim]);
        let is_few = self.positions.numel() < shape[self.dims.clone()].iter().product::<usize>() / 16;
        if merges || !is_few || self.source.numel() == 0 || (is_grad_enabled() && self.source.requires_grad()) {
            return Ok(None);
        }
        let (mut rest, mut offsets, mut span) = (self.positions.clone(), Tensor::number(0.into()), 1);
        for dim in self.dims.clone().rev() {
            offsets = rest.remainder(shape[dim] as i64)?.mul(strides[dim] as i64)?.add(offsets)?;
            rest = rest.floor_divide(shape[dim] as i64)?;
            span += (shape[dim] - 1) * strides[dim];
        }
        let merged = |all: &[usize], one| [&all[..self.dims.start], &[one], &all[self.dims.end..]].concat().into();
        let layout =
            Layout { shape: merged(shape, span), strides: merged(strides, 1), offset: self.source.storage_offset() };
        Ok(Some((self.source.with_layout(layout)?, offsets)))
    }

    fn write(&self, values: &Tensor, combine: Option<Combine>) -> Result<()> {
        let (from, to) = (values.shape(), &self.result);
        ensure!(
            broadcasts_to(from, to),
            Runtime,
            "values of shape {from:?} do not broadcast to the indexed shape {to:?}"
        );
        let (shape, dim) = (self.source.shape(), self.dims.start);
        let entries = [&shape[..dim], &[self.positions.numel()], &shape[self.dims.end..]].concat();
        let values = values.expand_to(to)?.reshape_to(&entries)?;
        // A sum of 16-bit floats would go through a copy of the stretch, which holds some elements twice.
        let widens = combine.is_some() && values.dtype().is_half();
        let recorded = is_grad_enabled() && values.requires_grad();
        if !widens
            && !recorded
            && let Some((stretch, offsets)) = self.by_offsets()?
        {
            let call = Call::begin_in_place(&[&self.source])?;
            let (index, values) =
                (whole_entries(&offsets, &entries, dim)?, values.duplicate(MemoryFormat::Contiguous)?);
            if values.numel() > 0 {
                launch!(Primitive::Scatter { dim, combine }, [&index, &values] => [&stretch])?;
            }
            return call.finish_many("IndexPutBackward0", &[&self.source], |b| grads![b; b.grad_at(0)]);
        }
        let flat = self.flattened(&self.source)?;
        if flat.shares_storage(&self.source) {
            return flat.scatter_entries_(self.dims.start, &self.positions, &values, combine);
        }
        let copy = self.source.duplicate(MemoryFormat::Contiguous)?;
        self.flattened(&copy)?.scatter_entries_(self.dims.start, &self.positions, &values, combine)?;
        self.source.copy_(copy)
    }
}

impl Tensor {
    /// Applies all that gives a view, and answers the rest.
    fn apply_basic(&self, indices: &[Index]) -> Result<(Tensor, Pending)> {
        let used: usize = indices.iter().map(Index::dimensions_used).sum();
        ensure!(used <= self.dim(), Index, "too many indices: {used}, for a tensor of shape {:?}", self.shape());
        let (mut view, mut pending, mut dim, mut skipped) = (self.clone(), Pending::new(), 0, self.dim() - used);
        for index in indices {
            let plain;
            let index = match index {
                Index::Tensor(tensor) if tensor.dtype().is_inexact() => {
                    bail!(Index, "indices must be integers or bools, not {}", tensor.describe())
                }
                Index::Tensor(single) if single.dim() == 0 => {
                    let value = single.item()?;
                    ensure!(!matches!(value, Scalar::UInt(_)), Index, "index {value} is out of range");
                    plain = if is_mask(single) { Index::Bool(value.to_bool()) } else { Index::Int(value.to_i64()) };
                    &plain
                }
                _ => index,
            };
            match index {
                &Index::Int(position) => view = view.select(dim as i64, position)?,
                &Index::Slice(start, stop, step) => {
                    ensure!(step > 0, Value, "a slice's step must be positive, not {step}: use flip() to reverse");
                    let size = view.shape()[dim] as i64;
                    let clip = |bound: i64| if bound < 0 { (bound + size).max(0) } else { bound.min(size) } as usize;
                    let (start, stop) = (start.map_or(0, clip), stop.map_or(size as usize, clip));
                    let length = stop.saturating_sub(start).div_ceil(step as usize);
                    if length != size as usize || indices.len() == 1 {
                        view = view.slice(dim, start, length, step as usize)?;
                    }
                    dim += 1;
                }
                Index::Ellipsis => dim += std::mem::take(&mut skipped),
                Index::NewAxis | Index::Bool(_) => {
                    view = view.unsqueeze(dim as i64)?;
                    if let &Index::Bool(taken) = index {
                        pending.push((dim, Tensor::zeros(&[taken.into()], DType::I64, self.device())?));
                    }
                    dim += 1;
                }
                Index::Tensor(tensor) => {
                    let covered = &view.shape()[dim..dim + index.dimensions_used()];
                    let fits = !is_mask(tensor) || tensor.shape() == covered;
                    ensure!(
                        fits,
                        Index,
                        "a mask of shape {:?} does not match the indexed sizes {covered:?}",
                        tensor.shape()
                    );
                    pending.push((dim, tensor.clone()));
                    dim += covered.len();
                }
            }
        }
        Ok((view, pending))
    }

    fn get(&self, indices: &[Index]) -> Result<Tensor> {
        let (view, pending) = self.apply_basic(indices)?;
        if pending.is_empty() {
            return if std::sync::Arc::ptr_eq(&view.identity, &self.identity) { self.alias() } else { Ok(view) };
        }
        let merged = Merged::new(&view, &pending)?;
        let (flat, positions) = match merged.by_offsets()? {
            Some(parts) => parts,
            None => (merged.flattened(&merged.source)?, merged.positions),
        };
        flat.select_entries("IndexBackward0", merged.dims.start, &positions, &merged.result)
    }

    fn set(&self, indices: &[Index], value: &Tensor, accumulate: bool) -> Result<()> {
        let (view, pending) = self.apply_basic(indices)?;
        let mut value = value.clone();
        if value.is_number() && self.dtype().is_half() {
            value = value.to_dtype(self.dtype())?;
        } else if value.is_number() {
            checked_scalar(value.item()?, self.dtype())?;
        }
        if let [(dim, mask)] = &pending[..]
            && is_mask(mask)
            && value.numel() == 1
            && !accumulate
        {
            let shape: Dims = mask.shape().iter().copied().chain((dim + mask.dim()..view.dim()).map(|_| 1)).collect();
            let mask = mask.to(view.device(), DType::Bool)?.reshape_to(&shape)?;
            let value = if value.dim() == 0 { value } else { value.reshape_to(&[])? };
            return view.masked_fill_(&mask, &value);
        }
        if !self.device().holds_values()
            && pending.iter().any(|(_, index)| is_mask(index) && !index.device().holds_values())
        {
            // Nobody can count the places, but the write changes no shape. The value only has to join the graph.
            return view.update_by_copy(false, |view| view.add(value.sum_all()?.to_dtype(view.dtype())?));
        }
        let merged = (!pending.is_empty()).then(|| Merged::new(&view, &pending)).transpose()?;
        let rank = merged.as_ref().map_or(view.dim(), |merged| merged.result.len());
        while value.dim() > rank && value.shape()[0] == 1 {
            value = value.select(0, 0)?;
        }
        match merged {
            None if accumulate => view.add_(value),
            None if value.dim() == 0 => view.fill_with(&value),
            None => view.copy_(value),
            Some(merged) => {
                if value.dim() == 0 {
                    value = value.to(self.device(), self.dtype())?;
                }
                self.require_same_dtype("the destination", &value, "the values")?;
                merged.write(&value, accumulate.then_some(Combine::Sum))
            }
        }
    }
}
