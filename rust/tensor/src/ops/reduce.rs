//! Sums, extremes and other reductions over dimensions.

use super::copy::MemoryFormat;
use super::reshape::dimension_set;
use super::slice::resized;
use crate::autograd::{Call, named, without_derivative};
use crate::promotion::accumulation_type;
use crate::registry::{Named, Sizes};
use crate::{DType, Result, Scalar, Tensor};
use rushlight_base::layout::broadcasts_to;
use rushlight_base::primitive::{Combine, Summand};
use rushlight_base::{Dims, Primitive};

operations! {
    /// The sum over `dim`, or over everything. Integers and bools add up in int64.
    [BOTH | OUT | SPARSE] sum(input: &Tensor, dim: Option<&[i64]> = None, keepdim: bool = False; dtype: Option<DType> = None)
        => in_dtype(input, dtype, |input| input.sum(dim.unwrap_or_default(), keepdim));
    /// The sum of the squares of floats.
    [INTERNAL] sum_of_squares(input: &Tensor, dim: Option<&[i64]> = None, keepdim: bool = False)
        => input.sum_of(Summand::Square, dim.unwrap_or_default(), keepdim);
    /// The sum of the floats that are not NaN.
    [INTERNAL] nansum(input: &Tensor, dim: Option<&[i64]> = None, keepdim: bool = False)
        => input.sum_of(Summand::UnlessNan, dim.unwrap_or_default(), keepdim);
    /// The mean over `dim`, or over everything.
    [BOTH | OUT] mean(input: &Tensor, dim: Option<&[i64]> = None, keepdim: bool = False; dtype: Option<DType> = None)
        => in_dtype(input, dtype, |input| input.mean(dim.unwrap_or_default(), keepdim));
    /// The product over `dim`, or over everything. Integers and bools multiply in int64.
    [BOTH | OUT | CAST_UP] prod(input: &Tensor, dim: Option<i64> = None, keepdim: bool = False; dtype: Option<DType> = None)
        => in_dtype(input, dtype, |input| input.prod(dim, keepdim));
    /// Sums over the dimensions along which `size` would broadcast to this tensor's shape.
    [METHOD | PASSES_THROUGH] sum_to_size(input: &Tensor, size: Sizes)
        => if size.0.is_empty() { input.sum_all() } else { input.sum_to(&size.to_shape()?) };
    /// The variance over `dim`: `sum((x - mean)²) / (n - correction)`, where `correction` is 1 by default.
    [BOTH | OUT_CAST] var(input: &Tensor, dim: Option<&[i64]> = None; correction: Option<f64> = None, keepdim: bool = False)
        => input.spread_about_mean(dim, correction.unwrap_or(1.0), keepdim, false);
    [BOTH | OUT_CAST] var(input: &Tensor, unbiased: bool) => input.spread_about_mean(None, unbiased.into(), false, false);
    [BOTH | OUT_CAST] var(input: &Tensor, dim: Option<&[i64]> = None, unbiased: bool = True, keepdim: bool = False)
        => input.spread_about_mean(dim, unbiased.into(), keepdim, false);
    /// The square root of `var`.
    [BOTH | OUT_CAST] std(input: &Tensor, dim: Option<&[i64]> = None; correction: Option<f64> = None, keepdim: bool = False)
        => input.spread_about_mean(dim, correction.unwrap_or(1.0), keepdim, true);
    [BOTH | OUT_CAST] std(input: &Tensor, unbiased: bool) => input.spread_about_mean(None, unbiased.into(), false, true);
    [BOTH | OUT_CAST] std(input: &Tensor, dim: Option<&[i64]> = None, unbiased: bool = True, keepdim: bool = False)
        => input.spread_about_mean(dim, unbiased.into(), keepdim, true);
    /// The largest value over `dim`, or over everything. Ties share the gradient.
    [BOTH | OUT] amax(input: &Tensor, dim: Option<&[i64]> = None, keepdim: bool = False)
        => input.extreme(Combine::Max, dim.unwrap_or_default(), keepdim);
    /// The smallest value over `dim`, or over everything. Ties share the gradient.
    [BOTH | OUT] amin(input: &Tensor, dim: Option<&[i64]> = None, keepdim: bool = False)
        => input.extreme(Combine::Min, dim.unwrap_or_default(), keepdim);
    /// The largest element; or the `maximum` with `other`; or the largest `values` along `dim`, with their `indices`.
    [BOTH | OUT] max(input: &Tensor) => input.find_value(Combine::Max, &[], false, true);
    [BOTH | OUT] max(input: &Tensor, other: &Tensor) => input.maximum(other);
    [BOTH | OUT] max(input: &Tensor, dim: i64, keepdim: bool = False) => input.extreme_along(true, dim, keepdim);
    /// The smallest element; or the `minimum` with `other`; or the smallest `values` along `dim`, with their `indices`.
    [BOTH | OUT] min(input: &Tensor) => input.find_value(Combine::Min, &[], false, true);
    [BOTH | OUT] min(input: &Tensor, other: &Tensor) => input.minimum(other);
    [BOTH | OUT] min(input: &Tensor, dim: i64, keepdim: bool = False) => input.extreme_along(false, dim, keepdim);
    /// The index of the first largest value along `dim`, or in the flattened tensor.
    [BOTH | OUT] argmax(input: &Tensor, dim: Option<i64> = None, keepdim: bool = False) => input.position_of_extreme(true, dim, keepdim);
    /// The index of the first smallest value along `dim`, or in the flattened tensor.
    [BOTH | OUT] argmin(input: &Tensor, dim: Option<i64> = None, keepdim: bool = False) => input.position_of_extreme(false, dim, keepdim);
    /// Whether any element is non-zero, over `dim` or over everything.
    [BOTH | OUT] any(input: &Tensor, dim: Option<&[i64]> = None, keepdim: bool = False) => input.truth(Combine::Max, dim, keepdim);
    /// Whether every element is non-zero, over `dim` or over everything.
    [BOTH | OUT] all(input: &Tensor, dim: Option<&[i64]> = None, keepdim: bool = False) => input.truth(Combine::Min, dim, keepdim);
}

/// Runs an accumulating operation with its input and result in `dtype`, if one is given.
pub(super) fn in_dtype(
    x: &Tensor,
    dtype: Option<DType>,
    operation: impl FnOnce(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    match dtype {
        Some(dtype) => operation(&x.convertible_to(dtype)?.to_dtype(dtype)?)?.to_dtype(dtype),
        None => operation(x),
    }
}

/// The shapes of one reduction.
struct Plan {
    /// The input's shape with 1 in the reduced dimensions.
    kept: Dims,
    result: Dims,
    /// How many inputs each result covers.
    count: usize,
}

impl Plan {
    /// An empty list of dimensions means all of them.
    fn new(shape: &[usize], dims: &[i64], keepdim: bool) -> Result<Plan> {
        let chosen = if dims.is_empty() { u64::MAX } else { dimension_set(dims, shape.len())? };
        let mut plan = Plan { kept: Dims::new(), result: Dims::new(), count: 1 };
        for (dim, &size) in shape.iter().enumerate() {
            let reduced = chosen >> dim & 1 == 1;
            plan.kept.push(if reduced { 1 } else { size });
            plan.count *= if reduced { size } else { 1 };
            if keepdim || !reduced {
                plan.result.push(plan.kept[dim]);
            }
        }
        Ok(plan)
    }

    fn run(&self, x: &Tensor, op: Combine, divisor: f64) -> Result<Tensor> {
        let widens = matches!(op, Combine::Sum | Combine::Product) && !x.dtype().is_inexact();
        let y = x.empty_as(&self.result, if widens { DType::I64 } else { x.dtype() })?;
        if x.numel() == 0 {
            let value = if matches!(op, Combine::Sum | Combine::Max) { 0.0 / divisor } else { 1.0 };
            return y.filled(if value.is_nan() && x.dtype().is_complex() {
                Scalar::Complex(value, value)
            } else {
                value.into()
            });
        }
        launch!(Primitive::Reduce { op, divisor }, [x] => [y.shaped(&self.kept)])?;
        Ok(y)
    }

    fn add_up(self, x: &Tensor, node: &'static str, divisor: f64) -> Result<Tensor> {
        let call = Call::begin(&[x]);
        let y = self.run(x, Combine::Sum, divisor)?;
        call.finish(node, y, move |b| {
            let grad = if divisor == 1.0 { b.grad()? } else { b.grad()?.div(divisor)? };
            grads![b; grad.reshape_to(&self.kept)?.expand_to(b.input_shape(0))?]
        })
    }
}

impl Tensor {
    /// The sum over `dims`, or over everything if there are none. Integers and bools add up in int64.
    pub fn sum(&self, dims: &[i64], keepdim: bool) -> Result<Tensor> {
        if self.is_sparse() {
            return self.sum_sparse(dims, keepdim);
        }
        Plan::new(self.shape(), dims, keepdim)?.add_up(
            self,
            if dims.is_empty() { "SumBackward0" } else { "SumBackward1" },
            1.0,
        )
    }

    fn sum_of(&self, summand: Summand, dims: &[i64], keepdim: bool) -> Result<Tensor> {
        self.require_float()?;
        let (plan, mut call) = (Plan::new(self.shape(), dims, keepdim)?, Call::begin(&[self]));
        call.save(self)?;
        let y = if self.numel() == 0 { self.new_zeros(&plan.result)? } else { self.new_empty(&plan.result)? };
        if self.numel() > 0 {
            launch!(Primitive::SumOf(summand), [self] => [y.shaped(&plan.kept)])?;
        }
        call.finish(if summand == Summand::Square { "SumOfSquaresBackward0" } else { "NansumBackward0" }, y, move |b| {
            let (grad, x) = (b.grad()?.reshape_to(&plan.kept)?, b.saved(0)?);
            grads![b; if summand == Summand::Square { x.mul(grad.mul(2)?)? } else { grad.mul(x.eq(&x)?)? }]
        })
    }

    /// The sum of all elements.
    pub fn sum_all(&self) -> Result<Tensor> {
        self.sum(&[], false)
    }

    /// The mean over `dims`, or over everything if there are none.
    pub fn mean(&self, dims: &[i64], keepdim: bool) -> Result<Tensor> {
        ensure!(
            self.dtype().is_inexact(),
            Runtime,
            "expected a floating-point or complex tensor, not {}",
            self.describe()
        );
        let plan = Plan::new(self.shape(), dims, keepdim)?;
        let count = plan.count as f64;
        plan.add_up(self, if dims.is_empty() { "MeanBackward0" } else { "MeanBackward1" }, count)
    }

    pub(crate) fn sum_to(&self, shape: &[usize]) -> Result<Tensor> {
        if self.shape() == shape {
            return Ok(self.clone());
        }
        ensure!(
            broadcasts_to(shape, self.shape()),
            Runtime,
            "shape {shape:?} does not broadcast to {:?}",
            self.shape()
        );
        let kept = std::iter::repeat_n(1, self.dim() - shape.len()).chain(shape.iter().copied()).collect();
        Plan { kept, result: Dims::from_slice(shape), count: 0 }.add_up(self, "SumBackward1", 1.0)
    }

    fn prod(&self, dim: Option<i64>, keepdim: bool) -> Result<Tensor> {
        let plan = Plan::new(self.shape(), dim.as_slice(), keepdim)?;
        let mut call = Call::begin(&[self]);
        call.save(self)?;
        let y = plan.run(self, Combine::Product, 1.0)?;
        call.finish(if dim.is_some() { "ProdBackward1" } else { "ProdBackward0" }, y, move |b| {
            // The product of the others, taken without division so that zeros do no harm.
            let x = b.saved(0)?;
            let (rows, dim) = match dim {
                Some(dim) if x.dim() > 0 => (x.clone(), dim),
                _ => (x.reshape_to(&[x.numel()])?, 0),
            };
            let others = rows.products_before(dim)?.mul(rows.flip(&[dim])?.products_before(dim)?.flip(&[dim])?)?;
            grads![b; b.grad()?.reshape_to(&plan.kept)?.mul(others.reshape_to(x.shape())?)?]
        })
    }

    fn spread_about_mean(&self, dims: Option<&[i64]>, correction: f64, keepdim: bool, root: bool) -> Result<Tensor> {
        // A deviation that float32 holds may have a square that it does not.
        let (result, dims) = (self.dtype().to_real(), dims.unwrap_or_default());
        let dtype = if root && result.is_float() { DType::F64 } else { accumulation_type(result) };
        let squared_deviation = |part: Tensor| {
            let x = part.to_dtype(dtype)?;
            x.sub(x.mean(dims, true)?)?.pow(2)
        };
        let mut squares = squared_deviation(self.real()?)?;
        if self.dtype().is_complex() {
            squares = squares.add(squared_deviation(self.imag()?)?)?;
        }
        let plan = Plan::new(self.shape(), dims, keepdim)?;
        let freedom = (plan.count as f64 - correction).max(0.0);
        let variance = plan.add_up(&squares, "VarBackward0", freedom)?;
        if !root {
            return variance.to_dtype(result);
        }
        // The root has no slope at 0, where equal values should get a gradient of 0.
        let flat = variance.eq(0)?;
        let root = super::compare::select(&flat, 1, variance)?.sqrt()?;
        named("StdBackward0", || super::compare::select(&flat, 0, root)?.to_dtype(result))
    }

    pub(super) fn extreme(&self, op: Combine, dims: &[i64], keepdim: bool) -> Result<Tensor> {
        self.find_value(op, dims, keepdim, false)
    }

    /// Where the result is NaN, so is the gradient, unless `nan_wins` has the NaNs share it as equal values do.
    fn find_value(&self, op: Combine, dims: &[i64], keepdim: bool, nan_wins: bool) -> Result<Tensor> {
        let plan = Plan::new(self.shape(), dims, keepdim)?;
        ensure!(plan.count > 0 || !dims.is_empty(), Runtime, "shape {:?} has no elements to choose from", self.shape());
        ensure!(
            plan.count > 0,
            Index,
            "dimensions {dims:?} of shape {:?} have no elements to choose from",
            self.shape()
        );
        let mut call = Call::begin(&[self]);
        call.save(self)?;
        call.save_output(0);
        let y = plan.run(self, op, 1.0)?;
        let node = match (op, nan_wins) {
            (Combine::Max, true) => "MaxBackward1",
            (Combine::Max, false) => "AmaxBackward0",
            (_, true) => "MinBackward1",
            (_, false) => "AminBackward0",
        };
        call.finish(node, y, move |b| {
            let x = b.saved(0)?;
            let equal = x.eq(b.saved(1)?.reshape_to(&plan.kept)?)?;
            let winners = if nan_wins { equal.bitwise_or(x.ne(&x)?)? } else { equal };
            let share = b.grad()?.reshape_to(&plan.kept)?.shared_among(&winners.sum_to(&plan.kept)?)?;
            grads![b; if nan_wins { super::compare::select(&winners, share, 0)? } else { share.mul(&winners)? }]
        })
    }

    /// Divides by counts, which may be more than a 16-bit float can hold.
    pub(super) fn shared_among(&self, counts: &Tensor) -> Result<Tensor> {
        self.to_dtype(accumulation_type(self.dtype()))?.div(counts)?.to_dtype(self.dtype())
    }

    /// The index of the first largest value along `dim`, which is dropped.
    pub fn argmax(&self, dim: i64) -> Result<Tensor> {
        self.position_of_extreme(true, Some(dim), false)
    }

    fn position_of_extreme(&self, largest: bool, dim: Option<i64>, keepdim: bool) -> Result<Tensor> {
        ensure!(self.dtype() != DType::Bool, Runtime, "bool tensors are not supported: convert to an integer type");
        self.find_extreme(largest, dim, keepdim)
    }

    fn find_extreme(&self, largest: bool, dim: Option<i64>, keepdim: bool) -> Result<Tensor> {
        let _constant = without_derivative();
        let plan = Plan::new(self.shape(), dim.as_slice(), keepdim)?;
        ensure!(
            plan.count > 0,
            Index,
            "the reduced dimension of shape {:?} has no elements to choose from",
            self.shape()
        );
        let (x, dim) = match dim {
            Some(dim) if self.dim() > 0 => (self.clone(), self.wrap_dim(dim)?),
            _ => (self.reshape(&[-1])?, 0),
        };
        let index = self.empty_as(&plan.result, DType::I64)?;
        launch!(Primitive::ArgReduce { dim, largest }, [&x] => [index.shaped(&resized(x.shape(), dim, 1))])?;
        Ok(index)
    }

    fn extreme_along(&self, largest: bool, dim: i64, keepdim: bool) -> Result<Named> {
        let plan = Plan::new(self.shape(), &[dim], keepdim)?;
        let index = self.find_extreme(largest, Some(dim), keepdim)?;
        let node = if largest { "MaxBackward0" } else { "MinBackward0" };
        let values = self.gather_as(node, self.wrap_dim(dim)?, &index.reshape_to(&plan.kept)?, &plan.result)?;
        Ok(Named::values_and_indices((values, index)))
    }

    fn truth(&self, op: Combine, dims: Option<&[i64]>, keepdim: bool) -> Result<Tensor> {
        let _constant = without_derivative();
        let mask = self.to_dtype(DType::Bool)?;
        let answer = match dims {
            Some([]) => mask.duplicate(MemoryFormat::Preserve)?,
            _ => Plan::new(self.shape(), dims.unwrap_or_default(), keepdim)?.run(&mask, op, 1.0)?,
        };
        if self.dtype() == DType::U8 { answer.to_dtype(DType::U8) } else { Ok(answer) }
    }

    /// For checks, which pass where there are no values.
    pub(crate) fn any_true(&self) -> Result<bool> {
        Ok(self.device().holds_values() && self.truth(Combine::Max, None, false)?.item()?.to_bool())
    }
}
