//! Copies: to another layout, dtype or device, or into an existing tensor.

use super::transfer::copy_elements;
use crate::autograd::Call;
use crate::promotion::{check_cast, checked_scalar};
use crate::registry::{Sizes, TensorOrNumber};
use crate::{DType, Device, Operand, Result, Scalar, Tensor, is_grad_enabled};
use rushlight_base::layout::{broadcasts_to, same_dims};
use rushlight_base::{Dims, Layout, Primitive};

operations! {
    /// A copy in new memory, through which gradients flow.
    [BOTH | SPARSE] clone(input: &Tensor; memory_format: Option<MemoryFormat> = None)
        => input.duplicate(memory_format.unwrap_or(MemoryFormat::Preserve));
    /// The tensor itself if its elements already lie in this order without gaps, else such a copy.
    [METHOD | PASSES_THROUGH] contiguous(input: &Tensor, memory_format: Option<MemoryFormat> = None)
        => match memory_format.unwrap_or(MemoryFormat::Contiguous) {
            format if format.describes(input) => Ok(input.clone()),
            MemoryFormat::Preserve => Err(error!(Runtime, "preserve_format names no order to copy into")),
            format => input.duplicate(format),
        };
    /// Whether the elements lie in this order without gaps.
    [METHOD | QUERY | READS_LAYOUT] is_contiguous(input: &Tensor, memory_format: Option<MemoryFormat> = None)
        => Ok(memory_format.unwrap_or(MemoryFormat::Contiguous).describes(input));
    /// The tensor with another dtype, device or both. Nothing is copied if nothing changes, unless `copy` is set.
    [METHOD | SPARSE | ANY_DEVICE | PASSES_THROUGH] to(input: &Tensor, dtype: DType, non_blocking: bool = False, copy: bool = False; memory_format: Option<MemoryFormat> = None)
        => input.convertible_to(dtype)?.convert(input.device(), dtype, copy, memory_format, non_blocking);
    [METHOD | SPARSE | ANY_DEVICE | PASSES_THROUGH] to(input: &Tensor, other: &Tensor, non_blocking: bool = False, copy: bool = False; memory_format: Option<MemoryFormat> = None)
        => input.convertible_to(other.dtype())?.convert(other.device(), other.dtype(), copy, memory_format, non_blocking);
    [METHOD | SPARSE | ANY_DEVICE | PASSES_THROUGH] to(input: &Tensor, device: Option<Device> = None, dtype: Option<DType> = None, non_blocking: bool = False, copy: bool = False; memory_format: Option<MemoryFormat> = None)
        => {
        let dtype = dtype.unwrap_or(input.dtype());
        input.convertible_to(dtype)?.convert(device.unwrap_or(input.device()), dtype, copy, memory_format, non_blocking)
    };
    /// Overwrites the elements with those of `other`, broadcast and converted.
    [METHOD | SPARSE | ANY_DEVICE | IN_PLACE] copy_(input: &Tensor, other: TensorOrNumber, non_blocking: bool = False)
        => if input.is_sparse() { input.replace_sparse(other.0) } else { input.copy_from(&*other.0.convertible_to(input.dtype())?, non_blocking) };
    /// Sets every element to `value`, a number or a 0-dim tensor.
    [BOTH | IN_PLACE] fill_(input: &Tensor, value: TensorOrNumber) => input.fill_with(value.0);
    /// Sets every element to 0.
    [BOTH | SPARSE | IN_PLACE] zero_(input: &Tensor)
        => if input.is_sparse() { input.set_data(&input.sparse_zeros()?) } else { input.fill_(0) };
    /// Gives the tensor a new shape and contiguous strides, keeping what its memory holds as far as that reaches.
    [METHOD | IN_PLACE | CHANGES_LAYOUT | READS_LAYOUT] resize_(input: &Tensor, size: Sizes; memory_format: Option<MemoryFormat> = None)
        => input.resize_(&size.to_shape()?, memory_format.unwrap_or(MemoryFormat::Preserve)).map(drop);
    /// The same elements, outside the graph.
    [BOTH | VIEW | PASSES_THROUGH | SPARSE | NO_DERIVATIVE] detach(input: &Tensor) => Ok(input.detach());
    /// Takes this very tensor out of the graph.
    [BOTH | VIEW | SPARSE | NO_DERIVATIVE | IN_PLACE] detach_(input: &Tensor) => input.detach_in_place();
    /// Copies results into the tensors of an `out=` argument, resizing those of another shape.
    [INTERNAL; writes(["outs"], [])] write_out(results: &[Tensor], outs: &[Tensor]) => crate::registry::write_out(results, outs);
    /// Copies the result of an out-of-place operation into `input`, whose shape and kind it must have.
    [INTERNAL; writes(["input"], [])] write_back(input: &Tensor, result: &Tensor) => input.update_by_copy(false, |_| Ok(result.clone()));
}

/// An order of dimensions in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryFormat {
    /// Row-major.
    Contiguous,
    /// That of the source.
    Preserve,
    /// NHWC.
    ChannelsLast,
    /// NDHWC.
    ChannelsLast3d,
}

impl MemoryFormat {
    pub(crate) fn layout(self, shape: &[usize]) -> Result<Layout> {
        let Some(order) = self.order() else { return Ok(Layout::contiguous(shape)) };
        ensure!(
            shape.len() == order.len(),
            Runtime,
            "this memory format needs {} dimensions, not shape {shape:?}",
            order.len()
        );
        Ok(Layout::in_order(shape, order))
    }

    pub(crate) fn layout_for(self, source: &Tensor) -> Result<Layout> {
        match self {
            MemoryFormat::Preserve => Ok(result_layout(source.shape(), &[source])),
            format => format.layout(source.shape()),
        }
    }

    pub(super) fn describes(self, tensor: &Tensor) -> bool {
        let agrees = |layout: Layout| {
            (0..tensor.dim()).all(|d| tensor.shape()[d] == 1 || tensor.strides()[d] == layout.strides[d])
        };
        match self {
            MemoryFormat::Contiguous | MemoryFormat::Preserve => tensor.is_contiguous(),
            format => format.layout(tensor.shape()).is_ok_and(agrees),
        }
    }
}

/// An element-wise result follows the first operand whose dimensions have an order in memory, as in PyTorch.
#[inline]
pub(super) fn result_layout(shape: &[usize], operands: &[&Tensor]) -> Layout {
    let has_order = |tensor: &Tensor| {
        tensor.shape().iter().zip(tensor.strides()).filter(|(size, stride)| **size > 1 && **stride > 0).count() > 1
    };
    match operands.iter().find(|operand| has_order(operand)) {
        Some(model) if model.layout().is_column_major() && same_dims(model.shape(), shape) => {
            Layout { offset: 0, ..model.layout().clone() }
        }
        Some(model) if !model.is_contiguous() && model.shape() == shape && !model.layout().is_broadcast() => {
            Layout::in_order(shape, &model.layout().memory_order())
        }
        _ => Layout::contiguous(shape),
    }
}

impl Tensor {
    /// The tensor on `device` with `dtype`. Nothing is copied if it is so already.
    #[inline]
    pub fn to(&self, device: Device, dtype: DType) -> Result<Tensor> {
        self.convert(device, dtype, false, None, false)
    }

    /// The tensor with `dtype`. Nothing is copied if it has that already.
    #[inline]
    pub fn to_dtype(&self, dtype: DType) -> Result<Tensor> {
        self.to(self.device(), dtype)
    }

    #[doc(hidden)]
    pub fn to_device(&self, device: Device) -> Result<Tensor> {
        self.to(device, self.dtype())
    }

    /// The tensor in row-major order without gaps. Nothing is copied if it is so already.
    #[inline]
    pub fn contiguous(&self) -> Result<Tensor> {
        if self.is_contiguous() { Ok(self.clone()) } else { self.duplicate(MemoryFormat::Contiguous) }
    }

    #[doc(hidden)]
    pub fn duplicate(&self, format: MemoryFormat) -> Result<Tensor> {
        self.convert(self.device(), self.dtype(), true, Some(format), false)
    }

    #[inline]
    fn convert(
        &self,
        device: Device,
        dtype: DType,
        copy: bool,
        format: Option<MemoryFormat>,
        non_blocking: bool,
    ) -> Result<Tensor> {
        let format = format.unwrap_or(MemoryFormat::Preserve);
        let in_order = format == MemoryFormat::Preserve || format.describes(self);
        if !copy && in_order && dtype == self.dtype() && device == self.device() {
            return Ok(self.clone());
        }
        self.new_copy(format.layout_for(self)?, dtype, device, non_blocking)
    }

    pub(crate) fn copy_to_layout(&self, layout: Layout, dtype: DType, device: Device) -> Result<Tensor> {
        self.new_copy(layout, dtype, device, false)
    }

    fn new_copy(&self, layout: Layout, dtype: DType, device: Device, non_blocking: bool) -> Result<Tensor> {
        self.require_values_for_copy(device)?;
        let call = Call::begin(&[self]);
        let copy = if self.is_sparse() {
            self.copy_sparse(dtype, device)?
        } else {
            let copy = Tensor::allocate(layout, dtype, device)?;
            copy_elements(self, &copy, non_blocking)?;
            copy
        };
        let name = if dtype == self.dtype() && device == self.device() { "CloneBackward0" } else { "ToCopyBackward0" };
        call.finish(name, copy, |b| grads![b; b.grad_at(0)])
    }

    /// This tensor, or a copy if writing `target` element by element could change it before it is read.
    pub(super) fn safe_from(&self, target: &Tensor) -> Result<Tensor> {
        let same_array = || {
            self.location().ok() == target.location().ok()
                && self.dtype() == target.dtype()
                && (self.shape(), self.strides()) == (target.shape(), target.strides())
        };
        if self.may_overlap(target) && !same_array() {
            self.duplicate(MemoryFormat::Preserve)
        } else {
            Ok(self.clone())
        }
    }

    pub(super) fn check_fits_into(&self, target: &Tensor) -> Result<()> {
        let (from, to) = (self.shape(), target.shape());
        ensure!(
            broadcasts_to(from, to),
            Runtime,
            "shape {from:?} does not broadcast to the destination's shape {to:?}"
        );
        Ok(())
    }

    /// Overwrites the elements with those of `source`, broadcast and converted.
    pub fn copy_(&self, source: impl Operand) -> Result<()> {
        self.copy_from(&source.as_tensor(), false)
    }

    fn copy_from(&self, source: &Tensor, non_blocking: bool) -> Result<()> {
        source.check_fits_into(self)?;
        let call = Call::begin_in_place(&[self, source])?;
        let source = source.safe_from(self)?;
        copy_elements(&source, self, non_blocking)?;
        // The rest of a view's base gets its gradient anyway, so the view's own zeros would only be extra work.
        let is_view = call.is_recording() && self.base().is_some();
        call.finish_many("CopyBackwards", &[self], move |b| {
            let grad = b.grad()?;
            grads![b; if is_view { None } else { Some(grad.new_zeros(&[])?.expand_to(grad.shape())?) }, grad]
        })
    }

    #[doc(hidden)]
    pub fn fill_(&self, value: impl Into<Scalar>) -> Result<()> {
        self.fill_with(&Tensor::number(value.into()))
    }

    pub(super) fn fill_with(&self, value: &Tensor) -> Result<()> {
        ensure!(
            value.dim() == 0,
            Runtime,
            "the value must be a number or a 0-dim tensor, not of shape {:?}",
            value.shape()
        );
        if self.layout().is_broadcast() {
            // One value can be written to a repeated element without doubt about the outcome.
            let mut once = self.clone();
            for dim in (0..self.dim()).filter(|&dim| self.strides()[dim] == 0) {
                once = once.narrow(dim as i64, 0, 1)?;
            }
            return once.fill_with(value);
        }
        if !value.is_number() {
            return self.copy_(value);
        }
        let value = checked_scalar(value.item()?, self.dtype())?;
        let call = Call::begin_in_place(&[self])?;
        launch!(Primitive::Fill(value), [] => [self])?;
        call.finish_many(
            "FillBackward2",
            &[self],
            |b| grads![b; b.grad()?.new_zeros(&[])?.expand_to(b.input_shape(0))?],
        )
    }

    /// The in-place form of any operation. If it is `recorded`, it works on a copy, which its derivative may save.
    pub(crate) fn update_by_copy(
        &self,
        recorded: bool,
        operation: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<()> {
        let source = if recorded && is_grad_enabled() { self.duplicate(MemoryFormat::Preserve)? } else { self.clone() };
        let result = operation(&source)?;
        let (from, to) = (result.shape(), self.shape());
        ensure!(
            from == to,
            Runtime,
            "a result of shape {from:?} cannot be written in place to a tensor of shape {to:?}"
        );
        check_cast(result.dtype(), self.dtype())?;
        self.copy_(result)
    }

    /// Answers the tensor as it is afterwards.
    pub(crate) fn resize_(&self, shape: &[usize], format: MemoryFormat) -> Result<Tensor> {
        if self.shape() == shape && format == MemoryFormat::Preserve {
            return Ok(self.clone());
        }
        ensure!(!self.requires_grad(), Runtime, "a tensor that requires grad cannot be resized");
        let wanted = rushlight_base::layout::checked_numel(shape)?;
        let (offset, layout) = (self.storage_offset(), format.layout(shape)?);
        let room = (self.strided_storage()?.bytes() / self.dtype().size()).saturating_sub(offset);
        let resized = if wanted <= room {
            self.with_layout(Layout { offset, ..layout })?
        } else if self.is_resizable() && !self.is_only_user_of_storage() {
            self.resize_storage(offset.saturating_add(wanted).saturating_mul(self.dtype().size()))?;
            self.with_layout(Layout { offset, ..layout })?
        } else {
            let larger = Tensor::allocate(layout, self.dtype(), self.device())?;
            let flat = |tensor: &Tensor, offset| {
                tensor.with_layout(Layout { shape: Dims::from_slice(&[room]), strides: Dims::from_slice(&[1]), offset })
            };
            launch!(Primitive::Copy, [&flat(self, offset)?] => [&flat(&larger, 0)?])?;
            larger
        };
        self.set_data(&resized)?;
        Ok(crate::tensor::Handle::from(self.clone()).load())
    }
}
