//! Primitives on complex tensors, as primitives on their real and imaginary parts.
//!
//! So every back end has complex numbers without a kernel for them. A primitive that is linear over the reals sees the
//! pairs of floats, the others have a formula, and whatever has no complex form is refused here.

mod functions;
mod products;

use crate::autograd::without_derivative;
use crate::dispatch::{IntoArgument, launch};
use crate::{DType, Error, Result, Scalar, Tensor};
use functions::Parts;
use rushlight_base::primitive::{BinaryOp, Combine, Comparison, Distribution, Immediate, ScanOp, UnaryOp};
use rushlight_base::{Layout, Primitive};

pub(crate) fn unsupported(dtype: DType) -> Error {
    error!(NotImplemented, "it is not implemented for {dtype}: take real, imag or abs() first")
}

/// The layout of the floats in a complex tensor, whose last dimension holds the two parts.
pub(crate) fn layout_of_pairs(layout: &Layout) -> Layout {
    let shape = layout.shape.iter().copied().chain([2]).collect();
    let strides = layout.strides.iter().map(|stride| stride.wrapping_mul(2)).chain([1]).collect();
    Layout { shape, strides, offset: layout.offset.wrapping_mul(2) }
}

impl Tensor {
    /// The floats in a complex tensor, with no history. A tensor of another dtype has each element twice.
    pub(crate) fn pairs(&self) -> Result<Tensor> {
        if !self.dtype().is_complex() {
            return self.detach().unsqueeze(-1)?.expand_to(&[self.shape(), &[2]].concat());
        }
        let layout = layout_of_pairs(self.layout());
        rushlight_base::layout::checked_numel(&layout.shape)?;
        Ok(Tensor::from_storage(self.strided_storage()?.clone(), layout, self.dtype().to_real(), self.device()))
    }
}

/// Runs a primitive on `operands`, of which the first `inputs` are its inputs, and some are of the complex `dtype`.
pub(crate) fn run(primitive: &Primitive, dtype: DType, operands: &[Option<Tensor>], inputs: usize) -> Result<()> {
    use {BinaryOp::*, Primitive::*};
    let _constant = without_derivative();
    let seen_as = |primitive: &Primitive, view: &dyn Fn(&Tensor) -> Result<Tensor>| {
        let views = operands.iter().map(|operand| operand.as_ref().map(view).transpose());
        let views = views.collect::<Result<Vec<_>>>()?;
        let arguments: Vec<_> = views.iter().map(IntoArgument::into_argument).collect();
        launch(primitive, &arguments[..inputs], &arguments[inputs..])
    };
    let on_pairs = |primitive: &Primitive| seen_as(primitive, &Tensor::pairs);
    let is_real = |number: Scalar| !matches!(number, Scalar::Complex(..));
    match (*primitive, operands) {
        (Fill(value), [Some(y)]) if value.to_complex() == (0.0, 0.0) => {
            launch!(Fill(value.to_f64().into()), [] => [&y.pairs()?])
        }
        (Fill(value), [Some(y)]) => {
            let (Parts(real, imaginary), (x, y)) = (Parts::of(y)?, value.to_complex());
            launch!(Fill(x.into()), [] => [&real]).and(launch!(Fill(y.into()), [] => [&imaginary]))
        }
        (Copy, [Some(x), Some(y)]) if !x.dtype().is_complex() => {
            let Parts(real, imaginary) = Parts::of(y)?;
            launch!(Copy, [x] => [&real]).and(launch!(Fill(0.into()), [] => [&imaginary]))
        }
        (Copy, [Some(x), Some(y)]) if y.dtype() == DType::Bool => launch!(Copy, [&x.ne(0)?] => [y]),
        (Copy, [_, Some(y)]) if !y.dtype().is_complex() => Err(unsupported(dtype)),
        (Where | Gather { .. } | Scatter { combine: None, .. }, _) if dtype == DType::C64 => {
            seen_as(primitive, &|x| if x.dtype() == dtype { x.reinterpret(DType::I64) } else { Ok(x.clone()) })
        }
        (Copy | Where | Gather { .. } | Scatter { combine: None | Some(Combine::Sum), .. }, _)
        | (Unary(UnaryOp::Neg) | Binary(Add | Sub, None) | Reduce { op: Combine::Sum, .. }, _) => on_pairs(primitive),
        (Binary(AddScaled(number), None) | Binary(Mul | Div, Some(Immediate::Right(number))), _) if is_real(number) => {
            on_pairs(primitive)
        }
        (Binary(Mul, Some(Immediate::Left(number))), _) if is_real(number) => on_pairs(primitive),
        (Scan(ScanOp::Sum), _) => seen_as(primitive, &|x| x.pairs()?.flatten(-2, -1)),
        (Random(kind, state), [None, Some(_)]) => {
            let kind = match kind {
                Distribution::Uniform { .. } => kind,
                // The two parts share the variance.
                Distribution::Normal { mean, std } => Distribution::Normal { mean, std: std / 2f64.sqrt() },
                Distribution::SerialNormal { mean, std } => Distribution::SerialNormal { mean, std: std / 2f64.sqrt() },
                _ => return Err(unsupported(dtype)),
            };
            seen_as(&Random(kind, state), &|y| y.pairs()?.flatten(0, -1))
        }
        (Binary(Pow, Some(Immediate::Right(exponent))), [Some(x), Some(y)]) if is_real(exponent) => {
            launch!(Copy, [&functions::real_power(&widened(x)?, exponent.to_f64())?] => [y])
        }
        (Binary(op, Some(number)), [Some(x), Some(y)]) => {
            let [a, b] = with_number(x, number)?;
            launch!(Binary(op, None), [&a, &b] => [y])
        }
        (Compare(how, Some(number)), [Some(x), Some(y)]) => {
            let [a, b] = with_number(x, number)?;
            launch!(Compare(how, None), [&a, &b] => [y])
        }
        (Compare(how @ (Comparison::Eq | Comparison::Ne), None), [Some(a), Some(b), Some(y)]) => {
            let (a, b) = (Parts::of(a)?, Parts::of(b)?);
            let differ = a.0.ne(&b.0)?.bitwise_or(a.1.ne(&b.1)?)?;
            launch!(if how == Comparison::Eq { Unary(UnaryOp::BitwiseNot) } else { Copy }, [&differ] => [y])
        }
        (Unary(op), [Some(x), Some(y)]) => {
            functions::unary(op, Parts::of(&widened(x)?)?)?.ok_or_else(|| unsupported(dtype))?.store(y)
        }
        (Binary(op, None), [Some(a), Some(b), Some(y)]) => {
            functions::binary(op, &widened(a)?, &widened(b)?)?.ok_or_else(|| unsupported(dtype))?.store(y)
        }
        (Reduce { op: Combine::Product, .. }, [Some(x), Some(y)]) => products::reduce(x, y),
        (Scan(ScanOp::Product), [Some(x), Some(y)]) => products::scan(x, y, |a, b| a.mul(b)),
        (Scan(ScanOp::LogSumExp), [Some(x), Some(y)]) => products::log_cumsum_exp(x, y),
        (MatMul, [Some(a), Some(b), addend, Some(y)]) => products::matmul(a, b, addend.as_ref(), y),
        (Conv(_) | ConvInputGrad(_) | ConvWeightGrad(_), [Some(a), Some(b), bias, Some(y)]) => {
            products::convolve(primitive, a, b, bias.as_ref(), y)
        }
        _ => Err(unsupported(dtype)),
    }
}

/// complex32 is computed with in complex64.
fn widened(x: &Tensor) -> Result<Tensor> {
    if x.dtype() == DType::C32 { x.to_dtype(DType::C64) } else { Ok(x.clone()) }
}

/// The two operands of a primitive that was given one as a number.
fn with_number(x: &Tensor, number: Immediate) -> Result<[Tensor; 2]> {
    let (Immediate::Left(value) | Immediate::Right(value)) = number;
    let other = x.new_empty(&[])?;
    launch!(Primitive::Fill(value), [] => [&other])?;
    let other = other.expand_to(x.shape())?;
    Ok(if let Immediate::Left(_) = number { [other, x.clone()] } else { [x.clone(), other] })
}
