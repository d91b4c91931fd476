//! Convolution. It is bilinear, so it and its two gradients are each other's derivatives, to any order.

use super::copy::MemoryFormat;
use crate::autograd::{Call, named};
use crate::dispatch::Argument;
use crate::registry::{Operation, Sizes};
use crate::{DType, Result, Tensor};
use rushlight_base::primitive::{CHANNELS_LAST, ConvSpec};
use rushlight_base::{Dims, Primitive};

macro_rules! for_each_rank {
    ($($rank:literal),*) => {
        pub(crate) static TABLE: &[Operation] = &[$(
            operation!(concat!("conv", $rank, "d"),
                "Slides each filter of `weight`, shaped `(out, in / groups, *kernel)`, over `input`, shaped `([batch,] in, *size)`, \
                 and adds `bias`. `padding` may also be `\"valid\"` or `\"same\"`.",
                FUNCTION | CAST_DOWN,
                (input: &Tensor, weight: &Tensor, bias: Option<&Tensor> = None, stride: &[i64] = 1, padding: &[i64] = 0, dilation: &[i64] = 1, groups: i64 = 1)
                => convolve(input, weight, bias, Settings::new($rank, stride, padding, dilation, groups)?)),
            operation!(concat!("conv", $rank, "d"), "", FUNCTION | CAST_DOWN,
                (input: &Tensor, weight: &Tensor, bias: Option<&Tensor> = None, stride: &[i64] = 1, padding: &str = "valid", dilation: &[i64] = 1, groups: i64 = 1)
                => convolve_padded(input, weight, bias, padding, Settings::new($rank, stride, &[0], dilation, groups)?)),
            operation!(concat!("conv_transpose", $rank, "d"),
                "The transpose of a convolution, with `weight` shaped `(in, out / groups, *kernel)`. `output_padding` lengthens the far end.",
                FUNCTION | CAST_DOWN,
                (input: &Tensor, weight: &Tensor, bias: Option<&Tensor> = None, stride: &[i64] = 1, padding: &[i64] = 0, output_padding: &[i64] = 0, groups: i64 = 1, dilation: &[i64] = 1)
                => convolve_transposed(input, weight, bias, output_padding, Settings::new($rank, stride, padding, dilation, groups)?)),
        )*];
    };
}

for_each_rank!(1, 2, 3);

operations! {
    /// The gradient of a convolution with respect to its input.
    [INTERNAL] conv_input_grad(input_size: &[i64], weight: &Tensor, grad_output: &Tensor, stride: &[i64] = 1, padding: &[i64] = 0, dilation: &[i64] = 1, groups: i64 = 1) => {
        let (shape, settings) = (Sizes(input_size).to_shape()?, Settings::new(weight.dim().saturating_sub(2), stride, padding, dilation, groups)?);
        settings.check_gradient(&shape, weight.shape(), grad_output, weight)?;
        settings.input_grad(grad_output, weight, &shape)
    };
    /// The gradient of a convolution with respect to its weight.
    [INTERNAL] conv_weight_grad(input: &Tensor, weight_size: &[i64], grad_output: &Tensor, stride: &[i64] = 1, padding: &[i64] = 0, dilation: &[i64] = 1, groups: i64 = 1) => {
        let (shape, settings) = (Sizes(weight_size).to_shape()?, Settings::new(weight_size.len().saturating_sub(2), stride, padding, dilation, groups)?);
        settings.check_gradient(input.shape(), &shape, grad_output, input)?;
        settings.weight_grad(grad_output, input, &shape)
    };
}

/// The settings of [`Tensor::conv2d`], by height and width.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ConvOptions {
    /// How far the filter moves at each step.
    pub stride: [i64; 2],
    /// Zeros added on both sides.
    pub padding: [i64; 2],
    /// The distance between a filter's taps.
    pub dilation: [i64; 2],
    /// Into how many independent parts the channels are divided.
    pub groups: i64,
}

impl Default for ConvOptions {
    fn default() -> Self {
        ConvOptions { stride: [1; 2], padding: [0; 2], dilation: [1; 2], groups: 1 }
    }
}

impl Tensor {
    /// Slides filters shaped `[out, in / groups, height, width]` over images shaped `[batch, in, height, width]`.
    pub fn conv2d(&self, weight: &Tensor, bias: Option<&Tensor>, options: ConvOptions) -> Result<Tensor> {
        convolve(
            self,
            weight,
            bias,
            Settings::new(2, &options.stride, &options.padding, &options.dilation, options.groups)?,
        )
    }
}

/// A setting given once or for each of `rank` dimensions, as the last of three whose others are `least`.
pub(super) fn per_dimension(name: &str, values: &[i64], rank: usize, least: i64) -> Result<[usize; 3]> {
    ensure!(values.len() == 1 || values.len() == rank, Runtime, "{name} must be one number or {rank}, not {values:?}");
    let in_range = values.iter().all(|value| (least..=i32::MAX.into()).contains(value));
    ensure!(in_range, Runtime, "{name} must be from {least} to {}, not {values:?}", i32::MAX);
    Ok(std::array::from_fn(|dim| (dim + rank).checked_sub(3).map_or(least, |dim| values[dim % values.len()]) as usize))
}

/// A shape that ends in `rank` spatial sizes, as `[batch, channels, depth, height, width]`.
pub(super) fn as_volumes(shape: &[usize], rank: usize) -> [usize; 5] {
    let (outer, spatial) = shape.split_at(shape.len() - rank);
    let mut volumes = [1; 5];
    volumes[2 - outer.len()..2].copy_from_slice(outer);
    volumes[5 - rank..].copy_from_slice(spatial);
    volumes
}

/// Elements that lie as `format` stores them, seen as volumes of `shape`.
fn volumes<'a>(stored: &'a Tensor, shape: &'a [usize; 5], format: MemoryFormat) -> Option<Argument<'a>> {
    if format.order().is_some() { stored.shaped_in_order(shape, &CHANNELS_LAST) } else { stored.shaped(shape) }
}

#[derive(Clone, Copy)]
pub(super) struct Settings {
    rank: usize,
    pub spec: ConvSpec,
    /// Of the result and the input's gradient.
    format: MemoryFormat,
    weight_format: MemoryFormat,
}

impl Settings {
    pub fn new(rank: usize, stride: &[i64], padding: &[i64], dilation: &[i64], groups: i64) -> Result<Settings> {
        ensure!((1..=3).contains(&rank), Runtime, "the weight must have 3 to 5 dimensions");
        ensure!(groups > 0, Runtime, "groups must be positive, not {groups}");
        let spec = ConvSpec {
            stride: per_dimension("stride", stride, rank, 1)?,
            padding: per_dimension("padding", padding, rank, 0)?,
            dilation: per_dimension("dilation", dilation, rank, 1)?,
            groups: groups as usize,
        };
        Ok(Settings { rank, spec, format: MemoryFormat::Contiguous, weight_format: MemoryFormat::Contiguous })
    }

    /// The channels of a batch go last if they are so in either operand.
    fn following(self, x: &Tensor, weight: &Tensor) -> Settings {
        let weight_format = weight.suggested_format();
        let format = match weight_format {
            _ if x.dim() != weight.dim() => MemoryFormat::Contiguous,
            MemoryFormat::Contiguous => x.suggested_format(),
            format => format,
        };
        Settings { format, weight_format, ..self }
    }

    /// Checks the ranks and the channels. `taken` is how many channels the weight takes.
    fn check(&self, input: &[usize], weight: &[usize], taken: impl Fn() -> usize) -> Result<()> {
        let (rank, groups) = (self.rank, self.spec.groups);
        let ranks_fit = (rank + 1..=rank + 2).contains(&input.len());
        ensure!(
            ranks_fit,
            Runtime,
            "expected an input of {} (unbatched) or {} dimensions, not shape {input:?}",
            rank + 1,
            rank + 2
        );
        ensure!(
            weight.len() == rank + 2,
            Runtime,
            "expected a weight of {} dimensions, not shape {weight:?}",
            rank + 2
        );
        ensure!(!weight[2..].contains(&0), Runtime, "the weight of shape {weight:?} has an empty kernel");
        let divisible = weight[0] >= groups && weight[0].is_multiple_of(groups);
        ensure!(
            divisible,
            Runtime,
            "the first size of the weight's shape {weight:?} must be a positive multiple of groups={groups}"
        );
        let (wanted, channels) = (taken(), as_volumes(input, rank)[1]);
        ensure!(
            channels == wanted,
            Runtime,
            "a weight of shape {weight:?} with groups={groups} expects {wanted} channels, but the input of shape {input:?} has {channels}"
        );
        Ok(())
    }

    /// The input's shape with other channels, and each spatial size mapped from `(size, reach, dimension of three)`.
    fn result_shape(
        &self,
        input: &[usize],
        weight: &[usize],
        channels: usize,
        size: impl Fn(i128, i128, usize) -> i128,
    ) -> Result<Dims> {
        let (mut shape, first) = (Dims::from_slice(input), input.len() - self.rank);
        shape[first - 1] = channels;
        for dim in 0..self.rank {
            let of_three = dim + 3 - self.rank;
            let reach = (weight[2 + dim] as i128 - 1) * self.spec.dilation[of_three] as i128 + 1;
            let size = size(input[first + dim] as i128, reach, of_three);
            ensure!(
                (1..1 << 62).contains(&size),
                Runtime,
                "an input of shape {input:?} with padding {:?} leaves no output for a kernel of size {:?}",
                &self.spec.padding[3 - self.rank..],
                &weight[2..]
            );
            shape[first + dim] = size as usize;
        }
        Ok(shape)
    }

    pub fn output_shape(&self, input: &[usize], weight: &[usize]) -> Result<Dims> {
        let ConvSpec { stride, padding, groups, .. } = self.spec;
        self.check(input, weight, || weight[1].saturating_mul(groups))?;
        self.result_shape(input, weight, weight[0], |size, reach, dim| {
            (size + 2 * padding[dim] as i128 - reach).div_euclid(stride[dim] as i128) + 1
        })
    }

    fn check_gradient(&self, input: &[usize], weight: &[usize], grad: &Tensor, operand: &Tensor) -> Result<()> {
        let expected = self.output_shape(input, weight)?;
        ensure!(
            grad.shape() == &expected[..],
            Runtime,
            "expected a gradient of shape {expected:?}, not {:?}",
            grad.shape()
        );
        grad.require_same_dtype("the gradient", operand, "the other operand")
    }

    /// Runs one of the three primitives into a new tensor of `shape`.
    fn run(
        &self,
        primitive: Primitive,
        a: &Tensor,
        b: &Tensor,
        bias: Option<&Tensor>,
        shape: &[usize],
    ) -> Result<Tensor> {
        let dtype = a.require("numbers", |dtype| dtype != DType::Bool)?;
        let working = if dtype.is_inexact() { dtype } else { DType::I64 };
        // The kernels take images of floats in either format, and contiguous weights.
        let (images, weights) =
            (if dtype.is_float() { self.format } else { MemoryFormat::Contiguous }, MemoryFormat::Contiguous);
        let (b_format, y_format, wanted) = match primitive {
            Primitive::ConvWeightGrad(_) => (images, weights, self.weight_format),
            _ => (weights, images, self.format),
        };
        let bias = bias.map(|bias| bias.to_dtype(working)?.contiguous()).transpose()?;
        let y = Tensor::allocate(y_format.layout(shape)?, working, a.device())?;
        if a.numel() == 0 || b.numel() == 0 {
            y.fill_(0)?;
            bias.map_or(Ok(()), |bias| y.add_(self.per_channel(&bias)?))?;
        } else {
            let [left, right, result] = [a, b, &y].map(|tensor| as_volumes(tensor.shape(), self.rank));
            let prepare = |tensor: &Tensor, format| tensor.to_dtype(working)?.into_stored(format);
            let (a, b, y) = (prepare(a, images)?, prepare(b, b_format)?, y.as_stored(y_format)?);
            launch!(primitive, [volumes(&a, &left, images), volumes(&b, &right, b_format), &bias] => [volumes(&y, &result, y_format)])?;
        }
        if y_format == wanted { y.to_dtype(dtype) } else { y.to_dtype(dtype)?.into_format(wanted) }
    }

    fn per_channel(&self, bias: &Tensor) -> Result<Tensor> {
        bias.reshape_to(&[bias.numel(), 1, 1, 1][..=self.rank])
    }

    fn forward(self, x: &Tensor, weight: &Tensor, bias: Option<&Tensor>, shape: &[usize]) -> Result<Tensor> {
        let mut call = Call::begin_with([Some(x), Some(weight), bias]);
        call.save_for(1, x)?;
        call.save_for(0, weight)?;
        let y = self.run(Primitive::Conv(self.spec), x, weight, bias, shape)?;
        call.finish("ConvolutionBackward0", y, move |b| {
            let grad = b.grad()?.in_format(self.format)?;
            grads![b;
                self.input_grad(&grad, &b.saved(1)?, b.input_shape(0))?,
                self.weight_grad(&grad, &b.saved(0)?, b.input_shape(1))?,
                grad.sum_to(&[b.input_shape(2)[0], 1, 1, 1][..=self.rank])?.reshape_to(b.input_shape(2))?
            ]
        })
    }

    pub fn input_grad(self, dy: &Tensor, weight: &Tensor, shape: &[usize]) -> Result<Tensor> {
        let mut call = Call::begin(&[dy, weight]);
        call.save_for(1, dy)?;
        call.save_for(0, weight)?;
        let dx = self.run(Primitive::ConvInputGrad(self.spec), dy, weight, None, shape)?;
        call.finish("ConvolutionBackward0", dx, move |b| {
            let grad = b.grad()?.in_format(self.format)?;
            grads![b; self.forward(&grad, &b.saved(1)?, None, b.input_shape(0))?, self.weight_grad(&b.saved(0)?, &grad, b.input_shape(1))?]
        })
    }

    fn weight_grad(self, dy: &Tensor, x: &Tensor, shape: &[usize]) -> Result<Tensor> {
        let mut call = Call::begin(&[dy, x]);
        call.save_for(1, dy)?;
        call.save_for(0, x)?;
        let dweight = self.run(Primitive::ConvWeightGrad(self.spec), dy, x, None, shape)?;
        call.finish("ConvolutionBackward0", dweight, move |b| {
            let grad = b.grad()?;
            grads![b; self.forward(&b.saved(1)?, &grad, None, b.input_shape(0))?, self.input_grad(&b.saved(0)?, &grad, b.input_shape(1))?]
        })
    }
}

fn check_parameters(x: &Tensor, weight: &Tensor, bias: Option<&Tensor>, channels: usize) -> Result<()> {
    x.require_same_dtype("the input", weight, "the weight")?;
    let Some(bias) = bias else { return Ok(()) };
    ensure!(bias.shape() == [channels], Runtime, "expected a bias of shape [{channels}], not {:?}", bias.shape());
    x.require_same_dtype("the input", bias, "the bias")
}

fn convolve(x: &Tensor, weight: &Tensor, bias: Option<&Tensor>, settings: Settings) -> Result<Tensor> {
    let shape = settings.output_shape(x.shape(), weight.shape())?;
    check_parameters(x, weight, bias, weight.shape()[0])?;
    settings.following(x, weight).forward(x, weight, bias, &shape)
}

fn convolve_padded(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    padding: &str,
    mut settings: Settings,
) -> Result<Tensor> {
    if padding == "valid" {
        return convolve(x, weight, bias, settings);
    }
    ensure!(padding == "same", Runtime, "padding must be numbers, \"valid\" or \"same\", not {padding:?}");
    ensure!(settings.spec.stride == [1; 3], Runtime, "padding=\"same\" needs a stride of 1");
    settings.check(x.shape(), weight.shape(), || weight.shape()[1].saturating_mul(settings.spec.groups))?;
    let mut uneven = Vec::new();
    for (dim, &taps) in (0..3).rev().zip(weight.shape()[2..].iter().rev()) {
        let total = (taps - 1).saturating_mul(settings.spec.dilation[dim]);
        settings.spec.padding[dim] = total / 2;
        uneven.extend([0, (total % 2) as i64]);
    }
    convolve(&if uneven.contains(&1) { x.pad(&uneven, 0.into())? } else { x.clone() }, weight, bias, settings)
}

fn convolve_transposed(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    output_padding: &[i64],
    settings: Settings,
) -> Result<Tensor> {
    let ConvSpec { stride, padding, dilation, groups } = settings.spec;
    let extra = per_dimension("output_padding", output_padding, settings.rank, 0)?;
    let small = (0..3).all(|dim| extra[dim] < stride[dim].max(dilation[dim]));
    ensure!(small, Runtime, "output_padding {output_padding:?} must be smaller than the stride or the dilation");
    settings.check(x.shape(), weight.shape(), || weight.shape()[0])?;
    let channels = weight.shape()[1].saturating_mul(groups);
    check_parameters(x, weight, bias, channels)?;
    let shape = settings.result_shape(x.shape(), weight.shape(), channels, |size, reach, dim| {
        (size - 1) * stride[dim] as i128 - 2 * padding[dim] as i128 + reach + extra[dim] as i128
    })?;
    let y = settings.following(x, weight).input_grad(x, weight, &shape)?;
    named("ConvolutionBackward0", || bias.map_or(Ok(()), |bias| y.add_(settings.per_channel(bias)?)).map(|()| y))
}
