//! Comparisons, and choices between values.

use super::binary::{is_portable, launch_pair, result_for, shares_of_extreme};
use super::copy::result_layout;
use crate::autograd::{Call, named, without_derivative};
use crate::promotion::{checked_scalar, result_type};
use crate::registry::TensorOrNumber;
use crate::{DType, Operand, Result, Tensor};
use rushlight_base::Primitive;
use rushlight_base::layout::broadcast_shapes;
use rushlight_base::primitive::{BinaryOp, Comparison};

operations! {
    /// `input == other`, element by element.
    [BOTH | OUT_CAST | COPIES_BACK | NO_IN_PLACE_FUNCTION] eq(input: &Tensor, other: TensorOrNumber) => input.eq(other.0);
    /// `input != other`, element by element.
    [BOTH | OUT_CAST | COPIES_BACK | NO_IN_PLACE_FUNCTION] ne(input: &Tensor, other: TensorOrNumber) => input.ne(other.0);
    /// `input < other`, element by element.
    [BOTH | OUT_CAST | COPIES_BACK | NO_IN_PLACE_FUNCTION] lt(input: &Tensor, other: TensorOrNumber) => input.lt(other.0);
    /// `input <= other`, element by element.
    [BOTH | OUT_CAST | COPIES_BACK | NO_IN_PLACE_FUNCTION] le(input: &Tensor, other: TensorOrNumber) => input.le(other.0);
    /// `input > other`, element by element.
    [BOTH | OUT_CAST | COPIES_BACK | NO_IN_PLACE_FUNCTION] gt(input: &Tensor, other: TensorOrNumber) => input.gt(other.0);
    /// `input >= other`, element by element.
    [BOTH | OUT_CAST | COPIES_BACK | NO_IN_PLACE_FUNCTION] ge(input: &Tensor, other: TensorOrNumber) => input.ge(other.0);
    /// `input` where `condition` holds, else `other`. With the condition alone, the indices at which it holds.
    [FUNCTION | OUT] where(condition: &Tensor, input: TensorOrNumber, other: TensorOrNumber) => select(condition, input.0, other.0);
    [FUNCTION; shape_from(["condition"])] where(condition: &Tensor) => condition.nonzero_by_dimension();
    /// This tensor where `condition` holds, else `other`.
    [METHOD] where(input: &Tensor, condition: &Tensor, other: TensorOrNumber) => select(condition, input, other.0);
    /// `value` where `mask` is true, else `input`.
    [BOTH | COPIES_BACK | NO_IN_PLACE_FUNCTION] masked_fill(input: &Tensor, mask: &Tensor, value: TensorOrNumber) => input.masked_fill(mask, value.0);
    /// In-place `masked_fill`. It replaces the method that copies back, which stored traces still name.
    [METHOD | IN_PLACE] masked_fill_(input: &Tensor, mask: &Tensor, value: TensorOrNumber) => input.masked_fill_(mask, value.0);
    /// `minimum(maximum(input, min), max)`, where either bound may be left out.
    [BOTH | OUT_CAST | COPIES_BACK] clamp(input: &Tensor, min: Option<TensorOrNumber> = None, max: Option<TensorOrNumber> = None)
        => clamp(input, min.map(|min| min.0), max.map(|max| max.0));
}

fn compare(comparison: Comparison, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let _constant = without_derivative();
    let truth = result_for(a, b, DType::Bool)?;
    launch_pair(|immediate| Primitive::Compare(comparison, immediate), a, b, result_type(&[a, b])?, &truth)?;
    Ok(truth)
}

impl Tensor {
    /// `self == other`, element by element.
    pub fn eq(&self, other: impl Operand) -> Result<Tensor> {
        compare(Comparison::Eq, self, &other.as_tensor())
    }

    /// `self != other`, element by element.
    pub fn ne(&self, other: impl Operand) -> Result<Tensor> {
        compare(Comparison::Ne, self, &other.as_tensor())
    }

    /// `self < other`, element by element.
    pub fn lt(&self, other: impl Operand) -> Result<Tensor> {
        compare(Comparison::Lt, self, &other.as_tensor())
    }

    /// `self <= other`, element by element.
    pub fn le(&self, other: impl Operand) -> Result<Tensor> {
        compare(Comparison::Le, self, &other.as_tensor())
    }

    /// `self > other`, element by element.
    pub fn gt(&self, other: impl Operand) -> Result<Tensor> {
        other.as_tensor().lt(self)
    }

    /// `self >= other`, element by element.
    pub fn ge(&self, other: impl Operand) -> Result<Tensor> {
        other.as_tensor().le(self)
    }

    pub(super) fn masked_fill(&self, mask: &Tensor, value: &Tensor) -> Result<Tensor> {
        named("MaskedFillBackward0", || select(mask, self.filling(mask, value)?, self)?.contiguous())
    }

    pub(super) fn masked_fill_(&self, mask: &Tensor, value: &Tensor) -> Result<()> {
        let value = self.filling(mask, value)?.to_device(self.device())?;
        mask.check_fits_into(self)?;
        let mut call = Call::begin_in_place(&[self, &value])?;
        call.save(mask)?;
        let (shape, mask, value) =
            (self.shape(), mask.to_device(self.device())?.safe_from(self)?, value.safe_from(self)?);
        launch!(Primitive::Where, [mask.spread(shape), value.spread(shape), self] => [self])?;
        call.finish_many("MaskedFillBackward0", &[self], |b| {
            let (grad, mask) = (b.grad()?, b.saved(0)?);
            grads![b; select(&mask, 0, &grad)?, select(&mask, &grad, 0)?]
        })
    }

    /// The value of a masked fill in this tensor's dtype, having checked it and the mask.
    fn filling(&self, mask: &Tensor, value: &Tensor) -> Result<Tensor> {
        ensure!(mask.dtype() == DType::Bool, Runtime, "the mask must be bool, not {}", mask.describe());
        ensure!(
            value.dim() == 0,
            Runtime,
            "the value must be a number or a 0-dim tensor, not of shape {:?}",
            value.shape()
        );
        if value.is_number() {
            checked_scalar(value.item()?, self.dtype())?;
        }
        value.to_dtype(self.dtype())
    }
}

/// `a` where `condition` holds, else `b`.
pub(crate) fn select(condition: &Tensor, a: impl Operand, b: impl Operand) -> Result<Tensor> {
    select_tensors(condition, &a.as_tensor(), &b.as_tensor())
}

fn select_tensors(condition: &Tensor, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let is_mask = matches!(condition.dtype(), DType::Bool | DType::U8);
    ensure!(is_mask, Runtime, "the condition must be bool, not {}", condition.describe());
    let shape = broadcast_shapes(condition.shape(), &broadcast_shapes(a.shape(), b.shape())?)?;
    let device = [condition, a, b].into_iter().find(|tensor| !is_portable(tensor)).unwrap_or(a).device();
    let dtype = result_type(&[a, b])?;
    let mut call = Call::begin(&[a, b]);
    call.save(condition)?;
    let y = Tensor::allocate(result_layout(&shape, &[condition, a, b]), dtype, device)?;
    let place = |tensor: &Tensor, dtype| tensor.to(if is_portable(tensor) { device } else { tensor.device() }, dtype);
    let (condition, a, b) = (place(condition, DType::Bool)?, place(a, dtype)?, place(b, dtype)?);
    launch!(Primitive::Where, [condition.spread(&shape), a.spread(&shape), b.spread(&shape)] => [&y])?;
    call.finish("WhereBackward0", y, |b| {
        let (grad, condition) = (b.grad()?, b.saved(0)?);
        grads![b; select(&condition, &grad, 0)?, select(&condition, 0, &grad)?]
    })
}

fn clamp(x: &Tensor, low: Option<&Tensor>, high: Option<&Tensor>) -> Result<Tensor> {
    ensure!(low.is_some() || high.is_some(), Runtime, "at least one of min and max must be given");
    let operands: Vec<_> = [Some(x), low, high].into_iter().flatten().collect();
    let dtype = result_type(&operands)?;
    for bound in operands.iter().filter(|bound| bound.is_number() && !dtype.is_float()) {
        checked_scalar(bound.item()?, dtype)?;
    }
    if let Some((low, high)) =
        low.zip(high).filter(|(low, high)| x.dtype().is_float() && low.is_number() && high.is_number())
    {
        let (low, high) = (low.item()?.to_f64(), high.item()?.to_f64());
        if !low.is_nan() && !high.is_nan() {
            return named("ClampBackward1", || super::rectify::bound(x, low, high));
        }
    }
    let mut call = Call::begin_with([Some(x), low, high]);
    [Some(x), low, high].into_iter().try_for_each(|operand| call.save(operand))?;
    let mut y = x.to_dtype(dtype)?;
    if let Some(low) = low {
        y = y.maximum(low)?;
    }
    if let Some(high) = high {
        y = y.minimum(high)?;
    }
    let by_numbers = operands[1..].iter().all(|bound| bound.is_number());
    call.finish(if by_numbers { "ClampBackward1" } else { "ClampBackward0" }, y, |b| {
        let (grad, x) = (b.grad()?, b.saved(0)?);
        let (low, high) = (b.saved_optional(1)?, b.saved_optional(2)?);
        let (low, high) = match (low, high) {
            (Some(low), Some(high)) => (low, high),
            (Some(low), None) if low.is_number() => return grads![b; select(&x.gt(low)?, &grad, 0)?],
            (None, Some(high)) if high.is_number() => return grads![b; select(&x.lt(high)?, &grad, 0)?],
            (low, high) => {
                let op = if low.is_some() { BinaryOp::Maximum } else { BinaryOp::Minimum };
                let (share, loses) = shares_of_extreme(op, &grad, &x, low.as_ref().or(high.as_ref()).unwrap_or(&x))?;
                let for_bound = || select(&loses[1], 0, &share);
                return grads![b; select(&loses[0], 0, &share)?, for_bound()?, for_bound()?];
            }
        };
        let (below, above, at_low, at_high) = (x.lt(&low)?, x.gt(&high)?, x.eq(&low)?, x.eq(&high)?);
        let outside = below.bitwise_or(&above)?;
        // At a bound that is a tensor, the input and that bound share the gradient.
        let (crossed, ordered) = (low.gt(&high)?, low.le(&high)?);
        let half = select(&low.lt(&high)?, grad.mul(0.5)?, 0)?;
        let (low_share, high_share) = (select(&at_low, &half, 0)?, select(&at_high, &half, 0)?);
        grads![b;
            select(&outside, 0, select(&at_low.bitwise_or(&at_high)?, grad.sub(&half)?, &grad)?)?,
            select(&below.bitwise_and(&ordered)?, &grad, low_share)?,
            select(&above.bitwise_and(&ordered)?.bitwise_or(&crossed)?, &grad, high_share)?
        ]
    })
}
