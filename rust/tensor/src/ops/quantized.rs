//! Layers whose weights are integers with scales. `docs/quantization.md` describes the stored form.
//!
//! The weights are frozen. A gradient reaches the input as if that had not been rounded.

use super::conv::Settings;
use super::copy::MemoryFormat;
use super::gather::as_indices;
use super::slice::resized;
use crate::autograd::Call;
use crate::{DType, Result, Tensor};
use rushlight_base::primitive::{GROUP, MAX_QUANTIZED_TERMS, PANEL};
use rushlight_base::{Dims, Primitive};
use std::borrow::Cow;

operations! {
    /// The stored `values` of a quantised matrix, from its int8 `integers`, which are held to the range of `bits`.
    [INTERNAL | NO_DERIVATIVE] pack_quantized(integers: &Tensor, bits: i64) => pack_values(integers, bits);
    /// The stored `multipliers` of a quantised matrix, from an int8 one for each group of 32 in each row.
    [INTERNAL | NO_DERIVATIVE] pack_multipliers(multipliers: &Tensor) => {
        let padded = in_panels(multipliers, "multipliers", 1)?;
        padded.transpose(1, 2)?.duplicate(MemoryFormat::Contiguous)
    };
    /// A quantised matrix with `in_features` columns, as floats.
    [INTERNAL | NO_DERIVATIVE] dequantize_weight(values: &Tensor, multipliers: Option<&Tensor>, scales: &Tensor, in_features: i64, dtype: Option<DType> = None)
        => Matrix::new(values, multipliers, scales, in_features)?.rows(None, dtype.unwrap_or(DType::F32));
    /// The rows of a quantised matrix at `indices`, as floats.
    [INTERNAL | NO_DERIVATIVE] quantized_embedding(indices: &Tensor, values: &Tensor, multipliers: Option<&Tensor>, scales: &Tensor, in_features: i64, dtype: Option<DType> = None)
        => Matrix::new(values, multipliers, scales, in_features)?.rows(Some(indices), dtype.unwrap_or(DType::F32));
    /// `input @ weight.T + bias` for a quantised matrix. On the CPU, the input is rounded to 8 bits in blocks of 32.
    [INTERNAL] quantized_linear(input: &Tensor, values: &Tensor, multipliers: Option<&Tensor>, scales: &Tensor, in_features: i64, bias: Option<&Tensor> = None)
        => Matrix::new(values, multipliers, scales, in_features)?.linear(input, bias);
    /// `conv2d` with an int8 `weight` that has a scale for each output. The input is rounded to bytes `q`, which stand for
    /// `(q - input_zero_point) * input_scale`.
    [INTERNAL] quantized_conv2d(input: &Tensor, weight: &Tensor, scales: &Tensor, input_scale: &Tensor, input_zero_point: &Tensor, bias: Option<&Tensor> = None,
                                stride: &[i64] = 1, padding: &[i64] = 0, dilation: &[i64] = 1, groups: i64 = 1)
        => convolve(input, [weight, scales, input_scale, input_zero_point], bias, Settings::new(2, stride, padding, dilation, groups)?);
}

/// With more rows than this, a GPU is faster with a widened copy of the weight.
const FEW_ROWS: usize = 16;
/// The most elements of a weight that are widened at once.
const WIDENED: usize = 1 << 22;

fn check_dtype(dtype: DType, name: &str) -> Result<()> {
    let fits = matches!(dtype, DType::F32 | DType::BF16 | DType::F16);
    ensure!(fits, Runtime, "{name} must be float32, bfloat16 or float16, not {dtype}");
    Ok(())
}

/// A part of a quantised weight, checked and contiguous.
fn frozen<'a>(tensor: &'a Tensor, name: &str, dtype: DType, shape: &[usize]) -> Result<Cow<'a, Tensor>> {
    let fits = tensor.dtype() == dtype && tensor.shape() == shape;
    ensure!(fits, Runtime, "{name} must be {dtype} of shape {shape:?}, not {}", tensor.describe());
    ensure!(!tensor.requires_grad(), Runtime, "a quantised weight is frozen, so {name} cannot require grad");
    contiguous(tensor)
}

fn contiguous(tensor: &Tensor) -> Result<Cow<'_, Tensor>> {
    if tensor.is_contiguous() { Ok(Cow::Borrowed(tensor)) } else { tensor.contiguous().map(Cow::Owned) }
}

fn check_bias(bias: Option<&Tensor>, outputs: usize) -> Result<()> {
    let Some(bias) = bias else { return Ok(()) };
    ensure!(bias.shape() == [outputs], Runtime, "expected a bias of shape [{outputs}], not {:?}", bias.shape());
    check_dtype(bias.dtype(), "the bias")
}

fn in_float32(bias: Option<&Tensor>) -> Result<Option<Tensor>> {
    bias.map(|bias| bias.to_dtype(DType::F32)?.contiguous()).transpose()
}

/// An int8 matrix as `[panels, PANEL, columns]`, padded with zeros to a multiple of `unit` columns.
fn in_panels(matrix: &Tensor, name: &str, unit: usize) -> Result<Tensor> {
    let fits = matrix.dtype() == DType::I8 && matrix.dim() == 2;
    ensure!(fits, Runtime, "the {name} must be a matrix of int8, not {}", matrix.describe());
    let (rows, columns) = (matrix.shape()[0], matrix.shape()[1]);
    let missing = |size: usize, unit| (size.next_multiple_of(unit) - size) as i64;
    let padded = matrix.pad(&[0, missing(columns, unit), 0, missing(rows, PANEL)], 0.into())?;
    padded.reshape_to(&[rows.div_ceil(PANEL), PANEL, columns.next_multiple_of(unit)])
}

fn pack_values(integers: &Tensor, bits: i64) -> Result<Tensor> {
    ensure!(matches!(bits, 4 | 8), Runtime, "the bits must be 4 or 8, not {bits}");
    let padded = in_panels(integers, "integers", GROUP)?;
    let (panels, blocks) = (padded.shape()[0], padded.shape()[2] / GROUP);
    let by_steps = |bytes: Tensor| {
        let steps = bytes.reshape_to(&[panels, PANEL, blocks, GROUP / 4, 4])?;
        steps.permute(&[0, 2, 3, 1, 4])?.duplicate(MemoryFormat::Contiguous)
    };
    if bits == 8 {
        // Bytes wrap.
        return by_steps(padded.to_dtype(DType::U8)?.add(128)?);
    }
    let nibbles = by_steps(padded.maximum(-8)?.minimum(7)?.add(8)?.to_dtype(DType::U8)?)?;
    let pairs = nibbles.reshape_to(&[panels, blocks, 4, 2, PANEL, 4])?;
    pairs.select(3, 1)?.mul(16)?.add(pairs.select(3, 0)?)?.contiguous()
}

/// A quantised matrix whose parts fit each other.
struct Matrix<'a> {
    values: Cow<'a, Tensor>,
    multipliers: Option<Cow<'a, Tensor>>,
    scales: Cow<'a, Tensor>,
    columns: usize,
}

impl<'a> Matrix<'a> {
    fn new(values: &'a Tensor, multipliers: Option<&'a Tensor>, scales: &'a Tensor, columns: i64) -> Result<Self> {
        ensure!(columns >= 0, Runtime, "in_features cannot be {columns}");
        let (outputs, columns) = (scales.numel(), columns as usize);
        let (panels, blocks) = (outputs.div_ceil(PANEL), columns.div_ceil(GROUP));
        let bits = if values.shape().get(2) == Some(&4) { 4 } else { 8 };
        Ok(Matrix {
            scales: frozen(scales, "the scales", DType::F32, &[outputs])?,
            values: frozen(values, "the values", DType::U8, &[panels, blocks, bits, PANEL, 4])?,
            multipliers: multipliers
                .map(|given| frozen(given, "the multipliers", DType::I8, &[panels, blocks, PANEL]))
                .transpose()?,
            columns,
        })
    }

    fn outputs(&self) -> usize {
        self.scales.numel()
    }

    /// The rows at `indices`, or all.
    fn rows(&self, indices: Option<&Tensor>, dtype: DType) -> Result<Tensor> {
        check_dtype(dtype, "the dtype")?;
        let count = [indices.map_or(self.outputs(), Tensor::numel)];
        let shape: Dims = indices.map_or(&count[..], Tensor::shape).iter().copied().chain([self.columns]).collect();
        let (y, as_matrix) = (self.values.empty_as(&shape, dtype)?, [count[0], self.columns]);
        let indices = indices.map(|indices| as_indices(indices)?.contiguous()).transpose()?;
        let index = indices.as_ref().and_then(|indices| indices.shaped(&count));
        launch!(Primitive::Dequantize, [&*self.values, self.multipliers.as_deref(), &*self.scales, index] => [y.shaped(&as_matrix)])?;
        Ok(y)
    }

    /// Runs of rows as floats, each with its first row, so that a large weight is never widened whole.
    fn widened(&self, dtype: DType) -> impl Iterator<Item = Result<(i64, Tensor)>> {
        let each = (WIDENED / self.columns.max(1)).max(1).next_multiple_of(PANEL);
        (0..self.outputs()).step_by(each).map(move |first| {
            let count = each.min(self.outputs() - first);
            let panels =
                |all: &Tensor| all.narrow(0, (first / PANEL) as i64, count.div_ceil(PANEL) as i64).map(Cow::Owned);
            let part = Matrix {
                values: panels(&self.values)?,
                multipliers: self.multipliers.as_deref().map(panels).transpose()?,
                scales: Cow::Owned(self.scales.narrow(0, first as i64, count as i64)?),
                columns: self.columns,
            };
            Ok((first as i64, part.rows(None, dtype)?))
        })
    }

    fn linear(&self, x: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let (outputs, columns) = (self.outputs(), self.columns);
        let fits = x.shape().last() == Some(&columns);
        ensure!(
            fits,
            Runtime,
            "an input of shape {:?} cannot be multiplied by a weight of shape [{outputs}, {columns}]",
            x.shape()
        );
        check_dtype(x.dtype(), "the input")?;
        check_bias(bias, outputs)?;
        let mut call = Call::begin_with([Some(x), bias]);
        [Some(&*self.values), self.multipliers.as_deref(), Some(&*self.scales)]
            .into_iter()
            .try_for_each(|part| call.save(part))?;
        let y = x.new_empty(&resized(x.shape(), x.dim() - 1, outputs))?;
        let rows = y.numel() / outputs.max(1);
        if columns == 0 || (x.device().is_async() && rows > FEW_ROWS) {
            let bias = bias.map(|bias| bias.to_dtype(x.dtype())).transpose()?;
            for part in self.widened(x.dtype()) {
                let (first, weight) = part?;
                let count = weight.shape()[0] as i64;
                let bias = bias.as_ref().map(|bias| bias.narrow(0, first, count)).transpose()?;
                y.narrow(-1, first, count)?.copy_(x.linear(&weight, bias.as_ref())?)?;
            }
        } else if rows > 0 {
            let (x, bias, [left, result]) = (contiguous(x)?, in_float32(bias)?, [[rows, columns], [rows, outputs]]);
            let (values, multipliers) = (&*self.values, self.multipliers.as_deref());
            launch!(Primitive::QuantizedLinear, [x.shaped(&left), values, multipliers, &*self.scales, &bias] => [y.shaped(&result)])?;
        }
        call.finish("QuantizedLinearBackward0", y, move |b| {
            let (grad, values, multipliers, scales) = (b.grad()?, b.saved(0)?, b.saved_optional(1)?, b.saved(2)?);
            let for_input = |shape: &[usize]| {
                let mut total = None;
                for part in Matrix::new(&values, multipliers.as_ref(), &scales, columns as i64)?.widened(grad.dtype()) {
                    let (first, weight) = part?;
                    let term =
                        grad.narrow(-1, first, weight.shape()[0] as i64)?.matmul(&weight)?.to_dtype(DType::F32)?;
                    total = Some(total.map_or_else(|| Ok(term.clone()), |total: Tensor| total.add(&term))?);
                }
                total.map_or_else(|| grad.new_zeros(shape), Ok)
            };
            grads![b; for_input(b.input_shape(0))?, grad.as_rows()?.sum(&[0], false)?]
        })
    }
}

fn convolve(x: &Tensor, parts: [&Tensor; 4], bias: Option<&Tensor>, settings: Settings) -> Result<Tensor> {
    let [weight, scales, input_scale, zero_point] = parts;
    let shape = settings.output_shape(x.shape(), weight.shape())?;
    if x.dim() == 3 {
        return convolve(&x.unsqueeze(0)?, parts, bias, settings)?.select(0, 0);
    }
    let (outputs, terms) = (shape[1], weight.numel() / shape[1]);
    let fits = (1..=MAX_QUANTIZED_TERMS).contains(&terms);
    ensure!(fits, Runtime, "a quantised filter must have from 1 to {MAX_QUANTIZED_TERMS} weights, not {terms}");
    ensure!(x.numel() > 0 || shape[0] == 0, Runtime, "the images of shape {:?} have no pixels", x.shape());
    check_dtype(x.dtype(), "the input")?;
    check_bias(bias, outputs)?;
    let weight = frozen(weight, "the weight", DType::I8, weight.shape())?;
    let scales = frozen(scales, "the scales", DType::F32, &[outputs])?;
    let input_scale = frozen(input_scale, "the input's scale", DType::F32, &[])?;
    let zero_point = frozen(zero_point, "the input's zero point", DType::U8, &[])?;
    let mut call = Call::begin_with([Some(x), bias]);
    [&*weight, &*scales].into_iter().try_for_each(|part| call.save(part))?;
    let format = x.suggested_format();
    let (x, bias, y) =
        (x.clone().in_format(format)?, in_float32(bias)?, x.new_empty_in(&shape, MemoryFormat::ChannelsLast)?);
    launch!(Primitive::QuantizedConv(settings.spec), [&x, &*weight, &*scales, &*input_scale, &*zero_point, &bias] => [&y])?;
    let y = if format == MemoryFormat::ChannelsLast { y } else { y.duplicate(format)? };
    call.finish("QuantizedConvBackward0", y, move |b| {
        let grad = b.grad()?;
        let weight = b.saved(0)?.mul(b.saved(1)?.reshape_to(&[outputs, 1, 1, 1])?)?.to_dtype(grad.dtype())?;
        grads![b; settings.input_grad(&grad, &weight, b.input_shape(0))?, grad.sum(&[0, 2, 3], false)?]
    })
}
