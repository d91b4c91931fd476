//! New tensors with regular contents.

use super::copy::MemoryFormat;
use crate::promotion::{checked_scalar, default_dtype, dtype_of};
use crate::registry::Sizes;
use crate::{DType, Device, Result, Scalar, Tensor};
use rushlight_base::{Layout, Primitive};

operations! {
    /// A tensor whose elements are whatever its memory held.
    [FUNCTION | FACTORY | OUT] empty(size: Sizes; dtype: Option<DType> = None, device: Option<Device> = None, memory_format: Option<MemoryFormat> = None)
        => Tensor::allocate(memory_format.unwrap_or(MemoryFormat::Contiguous).layout(&size.to_shape()?)?, dtype.unwrap_or_else(default_dtype), device.unwrap_or_default());
    /// An uninitialised tensor with the given strides.
    [FUNCTION | FACTORY] empty_strided(size: &[i64], stride: &[i64]; dtype: Option<DType> = None, device: Option<Device> = None)
        => Tensor::allocate(super::slice::strided_layout(size, stride, 0)?, dtype.unwrap_or_else(default_dtype), device.unwrap_or_default());
    /// A tensor of zeros.
    [FUNCTION | FACTORY | OUT] zeros(size: Sizes; dtype: Option<DType> = None, device: Option<Device> = None)
        => blank(size, dtype, device)?.filled(0);
    /// A tensor of ones.
    [FUNCTION | FACTORY | OUT] ones(size: Sizes; dtype: Option<DType> = None, device: Option<Device> = None)
        => blank(size, dtype, device)?.filled(1);
    /// A tensor with `fill_value` everywhere, whose kind gives the dtype by default.
    [FUNCTION | FACTORY | OUT] full(size: &[i64], fill_value: Scalar; dtype: Option<DType> = None, device: Option<Device> = None)
        => blank(Sizes(size), dtype.or(Some(dtype_of(fill_value))), device)?.filled(fill_value);
    /// An uninitialised tensor shaped and laid out as `input`.
    [FUNCTION | FACTORY | NO_DERIVATIVE] empty_like(input: &Tensor; dtype: Option<DType> = None, device: Option<Device> = None, memory_format: Option<MemoryFormat> = None)
        => blank_like(input, dtype, device, memory_format);
    /// Zeros, shaped and laid out as `input`.
    [FUNCTION | FACTORY | SPARSE | NO_DERIVATIVE] zeros_like(input: &Tensor; dtype: Option<DType> = None, device: Option<Device> = None, memory_format: Option<MemoryFormat> = None)
        => if input.is_sparse() {
            input.sparse_zeros()?.to(device.unwrap_or(input.device()), dtype.unwrap_or(input.dtype()))
        } else {
            blank_like(input, dtype, device, memory_format)?.filled(0)
        };
    /// Ones, shaped and laid out as `input`.
    [FUNCTION | FACTORY | NO_DERIVATIVE] ones_like(input: &Tensor; dtype: Option<DType> = None, device: Option<Device> = None, memory_format: Option<MemoryFormat> = None)
        => blank_like(input, dtype, device, memory_format)?.filled(1);
    /// `fill_value` everywhere, shaped and laid out as `input`.
    [FUNCTION | FACTORY | NO_DERIVATIVE] full_like(input: &Tensor, fill_value: Scalar; dtype: Option<DType> = None, device: Option<Device> = None, memory_format: Option<MemoryFormat> = None)
        => blank_like(input, dtype, device, memory_format)?.filled(fill_value);
    /// `start, start + step, ...`, stopping before `end`. The dtype is int64 by default if all three are integers.
    [FUNCTION | FACTORY | OUT | KEEPS_OUT_SHAPE] arange(start: Scalar, end: Scalar, step: Scalar = 1; dtype: Option<DType> = None, device: Option<Device> = None)
        => arange(start, end, step, dtype, device);
    [FUNCTION | FACTORY | OUT | KEEPS_OUT_SHAPE] arange(end: Scalar; step: Scalar = 1, dtype: Option<DType> = None, device: Option<Device> = None)
        => arange(Scalar::Int(0), end, step, dtype, device);
}

pub(super) fn blank(size: Sizes, dtype: Option<DType>, device: Option<Device>) -> Result<Tensor> {
    Tensor::empty(&size.to_shape()?, dtype.unwrap_or_else(default_dtype), device.unwrap_or_default())
}

pub(super) fn blank_like(
    like: &Tensor,
    dtype: Option<DType>,
    device: Option<Device>,
    format: Option<MemoryFormat>,
) -> Result<Tensor> {
    let layout = format.unwrap_or(MemoryFormat::Preserve).layout_for(like)?;
    Tensor::allocate(layout, dtype.unwrap_or(like.dtype()), device.unwrap_or(like.device()))
}

fn arange(start: Scalar, end: Scalar, step: Scalar, dtype: Option<DType>, device: Option<Device>) -> Result<Tensor> {
    if let Some(large) = [start, end, step].iter().find(|value| matches!(value, Scalar::UInt(_))) {
        bail!(Runtime, "{large} cannot be converted to int64 without overflow");
    }
    let is_real = |value: &Scalar| !matches!(value, Scalar::Complex(..));
    ensure!([start, end, step].iter().all(is_real), NotImplemented, "a range cannot be of complex numbers");
    let whole = [start, end, step].iter().all(|value| !matches!(value, Scalar::Float(_)));
    let dtype = dtype.unwrap_or(if whole { DType::I64 } else { default_dtype() });
    ensure!(dtype != DType::Bool, NotImplemented, "a range cannot have dtype bool");
    let (first, last, stride) = (start.to_f64(), end.to_f64(), step.to_f64());
    ensure!(stride != 0.0 && !stride.is_nan(), Runtime, "the step cannot be {step}");
    ensure!(first.is_finite() && last.is_finite(), Runtime, "the range from {start} to {end} is not finite");
    ensure!((last - first) * stride.signum() >= 0.0, Runtime, "steps of {step} never lead from {start} to {end}");
    let count = if whole {
        end.to_i64().abs_diff(start.to_i64()).div_ceil(step.to_i64().unsigned_abs())
    } else {
        ((last - first) / stride).ceil() as u64
    };
    let range = Tensor::empty(&[count as usize], dtype, device.unwrap_or_default())?;
    let convert =
        |value: Scalar| if whole || !dtype.is_float() { value.to_i64().into() } else { value.to_f64().into() };
    launch!(Primitive::Arange { start: convert(start), step: convert(step) }, [] => [&range])?;
    Ok(range)
}

impl Tensor {
    #[doc(hidden)]
    pub fn empty(shape: &[usize], dtype: DType, device: Device) -> Result<Tensor> {
        Tensor::allocate(Layout::contiguous(shape), dtype, device)
    }

    /// A tensor with `value` everywhere.
    pub fn full(shape: &[usize], value: impl Into<Scalar>, dtype: DType, device: Device) -> Result<Tensor> {
        Tensor::empty(shape, dtype, device)?.filled(value)
    }

    /// A tensor of zeros.
    pub fn zeros(shape: &[usize], dtype: DType, device: Device) -> Result<Tensor> {
        Tensor::full(shape, 0, dtype, device)
    }

    pub(crate) fn new_zeros(&self, shape: &[usize]) -> Result<Tensor> {
        Tensor::zeros(shape, self.dtype(), self.device())
    }

    /// `0..count`, in int64.
    pub(crate) fn positions(count: usize, device: Device) -> Result<Tensor> {
        arange(0.into(), (count as i64).into(), 1.into(), None, Some(device))
    }

    /// Fills a tensor that was just allocated.
    pub(super) fn filled(self, value: impl Into<Scalar>) -> Result<Tensor> {
        launch!(Primitive::Fill(checked_scalar(value.into(), self.dtype())?), [] => [&self])?;
        Ok(self)
    }
}
