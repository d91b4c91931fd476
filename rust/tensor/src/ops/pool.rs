//! Pooling over one to three spatial dimensions.

use super::conv::{as_volumes, per_dimension};
use super::copy::MemoryFormat;
use crate::autograd::Call;
use crate::registry::{Operation, Sizes, Value};
use crate::{DType, Device, Result, Tensor, is_grad_enabled};
use rushlight_base::primitive::{AvgPoolSpec, Combine, Sliding, Window};
use rushlight_base::{Dims, Primitive};

macro_rules! for_each_rank {
    ($($rank:literal: $flags:expr),*) => {
        pub(crate) static TABLE: &[Operation] = &[$(
            operation!(concat!("max_pool", $rank, "d"),
                "The largest value in each window, and with `return_indices` its position in the flattened plane. \
                 The stride is the kernel's size by default.",
                $flags,
                (input: &Tensor, kernel_size: &[i64], stride: Option<&[i64]> = None, padding: &[i64] = 0, dilation: &[i64] = 1, ceil_mode: bool = False, return_indices: bool = False)
                => Pooling::sliding(input, $rank, kernel_size, stride, padding, dilation, ceil_mode)?.max_value(input, return_indices)),
            operation!(concat!("adaptive_max_pool", $rank, "d"), "The largest value in each of `output_size` windows that cover the input.", $flags,
                (input: &Tensor, output_size: &[i64], return_indices: bool = False)
                => Pooling::adaptive(input, $rank, output_size)?.max_value(input, return_indices)),
            operation!(concat!("avg_pool", $rank, "d"), "The mean of each window. The stride is the kernel's size by default.", $flags | OUT,
                (input: &Tensor, kernel_size: &[i64], stride: Option<&[i64]> = None, padding: &[i64] = 0, ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: Option<i64> = None)
                => Pooling::sliding(input, $rank, kernel_size, stride, padding, &[1], ceil_mode)?.average(input, count_include_pad, divisor_override)),
            operation!(concat!("adaptive_avg_pool", $rank, "d"), "The mean of each of `output_size` windows that cover the input.", $flags,
                (input: &Tensor, output_size: &[i64]) => Pooling::adaptive(input, $rank, output_size)?.average(input, false, None)),
        )*];
    };
}

for_each_rank!(1: INTERNAL, 2: INTERNAL, 3: CAST_UP);

impl Tensor {
    /// The largest value in each `size` by `size` tile of images shaped `[batch, channels, height, width]`.
    pub fn max_pool2d(&self, size: i64) -> Result<Tensor> {
        Ok(Pooling::sliding(self, 2, &[size], None, &[0], &[1], false)?.max(self, false)?.0)
    }
}

#[derive(Clone)]
struct Pooling {
    rank: usize,
    window: Window,
    input: Dims,
    output: Dims,
    /// Of the results and the gradient.
    format: MemoryFormat,
}

impl Pooling {
    fn new(x: &Tensor, rank: usize, window: Window) -> Result<Pooling> {
        let shape = x.shape();
        ensure!(
            (rank + 1..=rank + 2).contains(&shape.len()) && !shape[shape.len() - rank - 1..].contains(&0),
            Runtime,
            "expected {} (unbatched) or {} dimensions, with only the batch possibly empty, not shape {shape:?}",
            rank + 1,
            rank + 2
        );
        x.require("numbers", |dtype| dtype != DType::Bool)?;
        let format = if shape.len() == rank + 2 { x.suggested_format() } else { MemoryFormat::Contiguous };
        Ok(Pooling { rank, window, input: shape.into(), output: shape.into(), format })
    }

    fn sliding(
        x: &Tensor,
        rank: usize,
        kernel: &[i64],
        stride: Option<&[i64]>,
        padding: &[i64],
        dilation: &[i64],
        ceil: bool,
    ) -> Result<Pooling> {
        let sliding = Sliding {
            kernel: per_dimension("kernel_size", kernel, rank, 1)?,
            stride: per_dimension("stride", stride.filter(|stride| !stride.is_empty()).unwrap_or(kernel), rank, 1)?,
            padding: per_dimension("padding", padding, rank, 0)?,
            dilation: per_dimension("dilation", dilation, rank, 1)?,
        };
        let mut pooling = Pooling::new(x, rank, Window::Sliding(sliding))?;
        for (size, dim) in pooling.output.iter_mut().rev().zip((3 - rank..3).rev()) {
            let (step, pad) = (sliding.stride[dim], sliding.padding[dim]);
            ensure!(
                pad <= sliding.kernel[dim] / 2,
                Runtime,
                "padding {padding:?} must be at most half of kernel_size {kernel:?}"
            );
            let reach = (sliding.kernel[dim] - 1) * sliding.dilation[dim] + 1;
            let Some(travel) = (*size + 2 * pad + if ceil { step - 1 } else { 0 }).checked_sub(reach) else {
                bail!(
                    Runtime,
                    "an input of shape {:?} is too small for kernel_size {kernel:?} with padding {padding:?}",
                    x.shape()
                );
            };
            // The last window must start before the far padding.
            *size = (travel / step).min((*size + pad - 1) / step) + 1;
        }
        Ok(pooling)
    }

    fn adaptive(x: &Tensor, rank: usize, output: &[i64]) -> Result<Pooling> {
        ensure!(
            output.len() == 1 || output.len() == rank,
            Runtime,
            "output_size must be one number or {rank}, not {output:?}"
        );
        let (mut pooling, sizes) = (Pooling::new(x, rank, Window::Adaptive)?, Sizes(output).to_shape()?);
        pooling.output[x.dim() - rank..]
            .iter_mut()
            .zip(sizes.iter().cycle())
            .for_each(|(size, wanted)| *size = *wanted);
        Ok(pooling)
    }

    /// Runs a primitive from one side of the pooling to the other. `positions` has the output's shape.
    fn run(&self, primitive: Primitive, from: &Tensor, to: &[usize], positions: Option<&Tensor>) -> Result<Tensor> {
        let dtype = from.require_kernels()?;
        if positions.is_none()
            && let Some(primitive) = self.with_channels_as_columns(primitive, from)
        {
            let (from, result) = (from.clone().into_stored(self.format)?, from.new_empty_in(to, self.format)?);
            let stored = result.clone().into_stored(self.format)?;
            let [source, target] = [&from, &stored].map(|side| {
                let shape = side.shape();
                [shape[0], 1, shape[1], shape[2], shape[3]]
            });
            launch!(primitive, [from.shaped(&source)] => [stored.shaped(&target)])?;
            return Ok(result);
        }
        let from = from.to_dtype(if dtype.is_float() { dtype } else { DType::I64 })?.contiguous()?;
        let result = from.new_empty(to)?;
        if from.numel() == 0 {
            return result.filled(0)?.to_dtype(dtype);
        }
        let [source, target, output] = [from.shape(), to, &self.output].map(|shape| as_volumes(shape, self.rank));
        let positions = positions.and_then(|positions| positions.shaped(&output));
        match primitive {
            Primitive::MaxPool(_) => launch!(primitive, [from.shaped(&source)] => [result.shaped(&target), positions])?,
            _ => launch!(primitive, [from.shaped(&source), positions] => [result.shaped(&target)])?,
        }
        result.to_dtype(dtype)?.into_format(self.format)
    }

    /// A channels-last image is also a volume of one channel, whose last dimension is not pooled. This is the primitive
    /// for that volume, where it is the faster one.
    fn with_channels_as_columns<'a>(&self, primitive: Primitive<'a>, x: &Tensor) -> Option<Primitive<'a>> {
        let pays = self.format == MemoryFormat::ChannelsLast && x.device() == Device::Cpu && self.input[1] >= 8;
        let window = match self.window {
            _ if !pays || !x.dtype().is_float() || self.output.contains(&0) => return None,
            Window::Adaptive => Window::Adaptive,
            Window::Sliding(Sliding { kernel, stride, padding, dilation }) => {
                let [kernel, stride, padding, dilation] =
                    [kernel, stride, padding, dilation].map(|[trivial, rows, columns]| [rows, columns, trivial]);
                Window::Sliding(Sliding { kernel, stride, padding, dilation })
            }
        };
        match primitive {
            Primitive::MaxPool(_) => Some(Primitive::MaxPool(window)),
            Primitive::AvgPool(spec) => Some(Primitive::AvgPool(AvgPoolSpec { window, ..spec })),
            _ => None,
        }
    }

    fn max_value(self, x: &Tensor, with_indices: bool) -> Result<Value> {
        let format = self.format;
        Ok(match self.max(x, with_indices)? {
            (y, Some(indices)) if with_indices => vec![y, indices.into_format(format)?].into(),
            (y, _) => y.into(),
        })
    }

    fn max(self, x: &Tensor, with_indices: bool) -> Result<(Tensor, Option<Tensor>)> {
        let mut call = Call::begin(&[x]);
        let taps = |sliding: Sliding| sliding.kernel.into_iter().fold(1, usize::saturating_mul);
        let byte_serves = !with_indices && matches!(self.window, Window::Sliding(sliding) if taps(sliding) <= 256);
        let positions = with_indices || call.is_recording();
        let positions = positions
            .then(|| x.empty_as(&self.output, if byte_serves { DType::U8 } else { DType::I64 }))
            .transpose()?;
        let y = self.run(Primitive::MaxPool(self.window), x, &self.output, positions.as_ref())?;
        call.save(&positions)?;
        let nodes = match self.window {
            Window::Adaptive => ["AdaptiveMaxPool2DBackward0", "AdaptiveMaxPool3DBackward0"],
            _ => ["MaxPool2DWithIndicesBackward0", "MaxPool3DWithIndicesBackward0"],
        };
        let y = call.finish(nodes[usize::from(self.rank == 3)], y, move |b| {
            let (grad, positions) = (b.grad()?, b.saved(0)?);
            if !is_grad_enabled() && positions.dtype() == DType::U8 {
                return grads![b; self.run(Primitive::MaxPoolBackward(self.window), &grad, &self.input, Some(&positions))?];
            }
            let first = (self.input.len() - self.rank) as i64;
            let total = grad.new_zeros(&self.input)?;
            let offsets = self.offsets(&positions.flatten(first, -1)?)?;
            total.flatten(first, -1)?.scatter_(first as usize, &offsets, &grad.flatten(first, -1)?, Some(Combine::Sum))?;
            grads![b; total.into_format(self.format)?]
        })?;
        Ok((y, positions))
    }

    /// Turns positions within windows, for each flattened plane, into offsets within the input's.
    fn offsets(&self, positions: &Tensor) -> Result<Tensor> {
        let (Window::Sliding(sliding), DType::U8) = (self.window, positions.dtype()) else {
            return Ok(positions.clone());
        };
        let (input, output) = (as_volumes(&self.input, self.rank), as_volumes(&self.output, self.rank));
        let mut tap = positions.to_dtype(DType::I64)?;
        let mut place = Tensor::positions(output[2..].iter().product(), positions.device())?;
        let (mut offsets, mut step) = (tap.new_zeros(&[])?, 1);
        for dim in (0..3).rev() {
            let [taps, places, size] = [sliding.kernel[dim], output[2 + dim], input[2 + dim]].map(|count| count as i64);
            let start = place.remainder(places)?.mul(sliding.stride[dim] as i64)?.sub(sliding.padding[dim] as i64)?;
            let coordinate = tap.remainder(taps)?.mul(sliding.dilation[dim] as i64)?.add(start)?;
            offsets = offsets.add(coordinate.maximum(0)?.minimum(size - 1)?.mul(step)?)?;
            (tap, place, step) = (tap.floor_divide(taps)?, place.floor_divide(places)?, step * size);
        }
        Ok(offsets)
    }

    fn average(self, x: &Tensor, count_padding: bool, divisor: Option<i64>) -> Result<Tensor> {
        ensure!(divisor != Some(0), Runtime, "divisor_override cannot be 0");
        if self.window == Window::Adaptive && x.dtype().is_float() && self.output.ends_with(&[1, 1, 1][..self.rank]) {
            return x.mean(&[-1, -2, -3][..self.rank], true);
        }
        let spec = AvgPoolSpec { window: self.window, count_padding, divisor };
        self.apply_average(spec, x, true)
    }

    /// Averaging is linear, so it and its transpose are each other's derivatives.
    fn apply_average(self, spec: AvgPoolSpec, x: &Tensor, forward: bool) -> Result<Tensor> {
        let call = Call::begin(&[x]);
        let y = match forward {
            true => self.run(Primitive::AvgPool(spec), x, &self.output, None)?,
            false => self.run(Primitive::AvgPoolBackward(spec), x, &self.input, None)?,
        };
        let nodes = match self.window {
            Window::Adaptive => ["AdaptiveAvgPool2DBackward0", "AdaptiveAvgPool3DBackward0"],
            _ => ["AvgPool2DBackward0", "AvgPool3DBackward0"],
        };
        call.finish(
            nodes[usize::from(self.rank == 3)],
            y,
            move |b| grads![b; self.clone().apply_average(spec, &b.grad()?, !forward)?],
        )
    }
}
