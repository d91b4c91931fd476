//! Primitives on the dtypes that have no kernels: the unsigned integers above 8 bits, and the 8-bit floats.
//!
//! Kernels for them would cost build time and size. So a primitive that only moves elements sees the signed integer of
//! the same size, the few that compute get converted copies, and the rest are refused.

use crate::autograd::without_derivative;
use crate::dispatch::{IntoArgument, launch};
use crate::ops::compare::select;
use crate::{DType, Element, Result, Scalar, Tensor};
use rushlight_base::primitive::{BinaryOp, Combine, Comparison, Distribution, Immediate, UnaryOp};
use rushlight_base::{Error, Layout, Primitive};

/// Conversions work on at most this many elements at a time, which bounds their working memory.
const PIECE: usize = 1 << 20;
const TWO_TO_THE_63: f64 = (1u64 << 63) as f64;

/// What a kernel gets in place of a tensor without kernels.
#[derive(Clone, Copy, PartialEq)]
enum StandIn {
    /// The same memory as signed integers. Sums, products and equality of unsigned integers work on these too.
    Bits,
    /// Signed integers that order as the unsigned ones do. Only for inputs.
    Keys,
    /// A copy in float32 or int64.
    Wide,
}

pub(crate) fn unsupported(dtype: DType) -> Error {
    let wider = if dtype.is_float() { "float()" } else { "long() or double()" };
    error!(NotImplemented, "it is not implemented for {dtype}, which is for storage: convert with {wider} first")
}

fn stand_in_for(primitive: &Primitive, dtype: DType) -> Option<StandIn> {
    use {BinaryOp::*, Primitive::*, StandIn::*};
    let is_float = dtype.is_float();
    Some(match primitive {
        Fill(_) | Copy | Where | Gather { .. } | Scatter { combine: None, .. } => Bits,
        Binary(Mul, None) | Compare(..) | Scatter { combine: Some(Combine::Sum), .. } if is_float => Wide,
        Unary(UnaryOp::Abs) | MatMul if is_float => Wide,
        _ if is_float => return None,
        Binary(Mul | BitwiseAnd | BitwiseOr | BitwiseXor, _) | Compare(Comparison::Eq | Comparison::Ne, _) => Bits,
        Scatter { combine: Some(Combine::Sum | Combine::Product), .. } => Bits,
        Compare(..) | Sort { .. } => Keys,
        Reduce { op: Combine::Sum | Combine::Product, .. } | Random(Distribution::Integers { .. }, _) => Wide,
        _ => return None,
    })
}

fn signed_type(dtype: DType) -> DType {
    match dtype.size() {
        1 => DType::I8,
        2 => DType::I16,
        4 => DType::I32,
        _ => DType::I64,
    }
}

fn sign_bit(dtype: DType) -> i64 {
    -1 << (8 * dtype.size() - 1)
}

fn bits(tensor: &Tensor) -> Result<Tensor> {
    tensor.reinterpret(signed_type(tensor.dtype()))
}

/// The number that goes with a stand-in for `dtype`. The kernel wraps an integer to the size of its buffer.
fn number_for(value: Scalar, dtype: DType, stand_in: StandIn) -> Scalar {
    match (dtype.float8_format(), stand_in) {
        (Some(format), StandIn::Bits) => Scalar::Int(format.encode(f32::from_scalar(value)).into()),
        // Rounding a number that is out of range would make 448 equal to infinity, or a power of two to its negative.
        (Some(format), _) if value.to_f64().abs() > format.max() || (!dtype.is_signed() && value.to_f64() <= 0.0) => {
            value
        }
        (Some(format), _) => format.decode(format.encode(f32::from_scalar(value))).into(),
        (None, StandIn::Keys) => Scalar::Int(u64::from_scalar(value) as i64 ^ sign_bit(dtype)),
        (None, _) => Scalar::Int(u64::from_scalar(value) as i64),
    }
}

/// Runs a primitive on `operands`, of which the first `inputs` are its inputs, and some are of `dtype`.
pub(crate) fn run(primitive: &Primitive, dtype: DType, operands: &[Option<Tensor>], inputs: usize) -> Result<()> {
    let _constant = without_derivative();
    if let (Primitive::Copy, [Some(x), Some(y)]) = (primitive, operands)
        && x.dtype() != y.dtype()
    {
        return convert(x, y);
    }
    let stand_in = stand_in_for(primitive, dtype).ok_or_else(|| unsupported(dtype))?;
    let number = |value| number_for(value, dtype, stand_in);
    let primitive = match *primitive {
        Primitive::Fill(value) => Primitive::Fill(number(value)),
        Primitive::Compare(how, Some(Immediate::Left(x))) => Primitive::Compare(how, Some(Immediate::Left(number(x)))),
        Primitive::Compare(how, Some(Immediate::Right(x))) => {
            Primitive::Compare(how, Some(Immediate::Right(number(x))))
        }
        other => other,
    };
    let replace = |(position, operand): (usize, &Option<Tensor>)| {
        let Some(tensor) = operand.as_ref().filter(|tensor| tensor.dtype() == dtype) else {
            return Ok(operand.clone());
        };
        Ok(Some(match stand_in {
            StandIn::Bits => bits(tensor)?,
            StandIn::Keys => bits(tensor)?.bitwise_xor(sign_bit(dtype))?,
            StandIn::Wide => {
                let wide = if dtype.is_float() { DType::F32 } else { DType::I64 };
                if position < inputs {
                    tensor.without_repeats()?.to_dtype(wide)?.expand_to(tensor.shape())?
                } else if primitive.updates_outputs() {
                    tensor.to_dtype(wide)?
                } else {
                    tensor.empty_as(tensor.shape(), wide)?
                }
            }
        }))
    };
    let replaced: Vec<_> = operands.iter().enumerate().map(replace).collect::<Result<_>>()?;
    let arguments: Vec<_> = replaced.iter().map(IntoArgument::into_argument).collect();
    launch(&primitive, &arguments[..inputs], &arguments[inputs..])?;
    for (original, wide) in operands.iter().zip(&replaced).skip(inputs).filter(|_| stand_in == StandIn::Wide) {
        if original.as_ref().is_some_and(|tensor| tensor.dtype() == dtype) {
            launch!(Primitive::Copy, [wide] => [original])?;
        }
    }
    Ok(())
}

fn copy(x: &Tensor, y: &Tensor) -> Result<()> {
    launch!(Primitive::Copy, [x] => [y])
}

/// `Primitive::Copy` between two dtypes, of which one or both have no kernels.
fn convert(x: &Tensor, y: &Tensor) -> Result<()> {
    if y.numel() > PIECE && y.device().holds_values() {
        let outermost = (0..y.dim()).filter(|&dim| y.shape()[dim] > 1).max_by_key(|&dim| y.strides()[dim]).unwrap_or(0);
        let (dim, size) = (outermost as i64, y.shape()[outermost] as i64);
        return [(0, size / 2), (size / 2, size - size / 2)]
            .into_iter()
            .try_for_each(|(start, length)| convert(&x.narrow(dim, start, length)?, &y.narrow(dim, start, length)?));
    }
    let (from, to) = (x.dtype(), y.dtype());
    if from.float8_format().is_some() {
        let is_direct = to == DType::F32 && y.is_contiguous();
        let wide = if is_direct { y.clone() } else { y.empty_as(y.shape(), DType::F32)? };
        launch!(Primitive::ConvertFloat8, [&x.contiguous()?] => [&wide])?;
        if is_direct { Ok(()) } else { copy(&wide, y) }
    } else if to.float8_format().is_some() {
        let narrow = if y.is_contiguous() { y.clone() } else { y.new_empty(y.shape())? };
        launch!(Primitive::ConvertFloat8, [&x.to_dtype(DType::F32)?.contiguous()?] => [&narrow])?;
        if y.is_contiguous() { Ok(()) } else { copy(&narrow, y) }
    } else if from == DType::U64 && to.is_float() {
        copy(&float_of_uint64(&bits(x)?, if to == DType::F64 { to } else { DType::F32 })?, y)
    } else if to == DType::U64 && from.is_float() {
        copy(&uint64_of_float(x)?, &bits(y)?)
    } else if from.has_kernels() {
        copy(x, &bits(y)?)
    } else if !to.is_float() && to.size() <= from.size() {
        copy(&bits(x)?, y)
    } else {
        let wide = bits(x)?.to_dtype(if from == DType::U16 { DType::I32 } else { DType::I64 })?;
        let mask = Immediate::Right(Scalar::Int((1 << (8 * from.size())) - 1));
        launch!(Primitive::Binary(BinaryOp::BitwiseAnd, Some(mask)), [&wide] => [&wide])?;
        copy(&wide, y)
    }
}

/// Values from 2⁶³ on are halved first. The bit that drops out is kept in the lowest place, so that they round once.
fn float_of_uint64(bits: &Tensor, dtype: DType) -> Result<Tensor> {
    let halved = bits.bitwise_right_shift(1)?.bitwise_and(i64::MAX)?.bitwise_or(bits.bitwise_and(1)?)?;
    select(&bits.lt(0)?, halved.to_dtype(dtype)?.mul(2)?, bits.to_dtype(dtype)?)
}

/// The bits, as int64.
fn uint64_of_float(x: &Tensor) -> Result<Tensor> {
    // Always a copy, since a plain number would be computed with in the default dtype.
    let x = x.copy_to_layout(Layout::contiguous(x.shape()), DType::F64, x.device())?;
    let large = x.sub(TWO_TO_THE_63)?.to_dtype(DType::I64)?.bitwise_xor(i64::MIN)?;
    select(&x.ge(TWO_TO_THE_63)?, large, x.to_dtype(DType::I64)?)
}
