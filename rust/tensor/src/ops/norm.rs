//! Batch, group, layer and RMS normalisation. Statistics of 16-bit floats are kept in float32.

use super::copy::MemoryFormat;
use crate::autograd::{Backward, Call, without_derivative};
use crate::promotion::accumulation_type;
use crate::registry::Sizes;
use crate::{DType, Result, Tensor, is_grad_enabled};
use rushlight_base::Primitive;

operations! {
    /// `(input - mean) / sqrt(variance + eps) * weight + bias` for each index of dimension 1. In training, the statistics
    /// are the batch's own, and the running ones move towards them by `momentum`.
    [INTERNAL; writes(["running_mean", "running_var"], ["training"])] batch_norm(input: &Tensor, running_mean: Option<&Tensor>, running_var: Option<&Tensor>, weight: Option<&Tensor> = None, bias: Option<&Tensor> = None, training: bool = False, momentum: f64 = 0.1, eps: f64 = 1e-5)
        => batch_norm(input, [running_mean, running_var], weight, bias, training, momentum, eps);
    /// `batch_norm` with statistics of each sample's own, each over one of `num_groups` runs of channels.
    [INTERNAL] group_norm(input: &Tensor, num_groups: i64, weight: Option<&Tensor> = None, bias: Option<&Tensor> = None, eps: f64 = 1e-5)
        => group_norm(input, num_groups, weight, bias, eps);
    /// `(input - mean) / sqrt(variance + eps) * weight + bias` over the last dimensions, whose sizes are `normalized_shape`.
    [FUNCTION] layer_norm(input: &Tensor, normalized_shape: &[i64], weight: Option<&Tensor> = None, bias: Option<&Tensor> = None, eps: f64 = 1e-5)
        => row_norm(input, &Sizes(normalized_shape).to_shape()?, weight, bias, eps, true);
    /// `input / sqrt(mean(input²) + eps) * weight` over the last dimensions, whose sizes are `normalized_shape`.
    [FUNCTION] rms_norm(input: &Tensor, normalized_shape: &[i64], weight: Option<&Tensor> = None, eps: Option<f64> = None) => {
        let smallest = if input.dtype().to_real() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        row_norm(input, &Sizes(normalized_shape).to_shape()?, weight, None, eps.unwrap_or(smallest), false)
    };
}

/// A parameter as the kernels take it. A 16-bit input may have float32 parameters.
fn parameter(x: &Tensor, name: &str, tensor: Option<&Tensor>, shape: &[usize]) -> Result<Option<Tensor>> {
    let Some(tensor) = tensor else { return Ok(None) };
    let (own, input) = (tensor.shape(), x.shape());
    ensure!(own == shape, Runtime, "an input of shape {input:?} needs a {name} of shape {shape:?}, not {own:?}");
    let dtype = accumulation_type(x.dtype());
    if tensor.dtype() != dtype {
        x.require_same_dtype("the input", tensor, &format!("the {name}"))?;
    }
    let wide = tensor.to_dtype(dtype)?;
    Ok(Some(if shape.len() == 1 { wide } else { wide.flatten(0, -1)? }.contiguous()?))
}

/// The composite form of both kernels. `shape` is that of `x`, with the parameters along its dimension 1.
fn normalize(
    inputs: &[Option<Tensor>],
    shape: &[usize],
    statistics: impl FnOnce(&Tensor) -> Result<[Tensor; 2]>,
    eps: f64,
) -> Result<Vec<Tensor>> {
    let [Some(input), weight, bias] = inputs else { bail!(Runtime, "the input of a norm was not saved") };
    let x = input.to_dtype(accumulation_type(input.dtype()))?.reshape_to(shape)?;
    let [mean, variance] = statistics(&x)?;
    let mut y = x.sub(mean)?.mul(variance.add(eps)?.rsqrt()?)?;
    if let Some(weight) = weight {
        y = y.mul(weight.unsqueeze(1)?)?;
    }
    if let Some(bias) = bias {
        y = y.add(bias.unsqueeze(1)?)?;
    }
    Ok(vec![y.reshape_to(input.shape())?.to_dtype(input.dtype())?])
}

fn own_statistics(x: &Tensor, dims: &[i64], centered: bool) -> Result<[Tensor; 2]> {
    let mean = if centered { x.mean(dims, true)? } else { x.new_zeros(&[])? };
    let variance = x.sub(&mean)?.pow(2)?.mean(dims, true)?;
    Ok([mean, variance])
}

/// Runs a backward kernel, which sees the input as `format` stores it, with `shape`. Slots 0 to 4 hold the input, the
/// weight, the bias and the two statistics.
fn fused_backward(
    b: &mut Backward,
    primitive: Primitive,
    shape: &[usize],
    format: MemoryFormat,
    reuses_grad: bool,
) -> Result<[Option<Tensor>; 3]> {
    let (x, weight, first, second) = (b.saved(0)?.into_stored(format)?, b.saved_optional(1)?, b.saved(3)?, b.saved(4)?);
    let (grad, dx) = match b.grad()?.into_stored(format)? {
        grad if reuses_grad && b.needs(0) => grad.reused_or_new().map(|(grad, dx)| (grad, Some(dx)))?,
        grad => (grad, b.needs(0).then(|| x.new_empty(x.shape())).transpose()?),
    };
    let [dweight, dbias] = [1, 2].map(|input| b.needs(input).then(|| first.new_empty(&shape[1..2])).transpose());
    let (dweight, dbias, dx_shaped) = (dweight?, dbias?, dx.as_ref().and_then(|dx| dx.shaped(shape)));
    launch!(primitive, [grad.shaped(shape), x.shaped(shape), &first, &second, &weight] => [dx_shaped, &dweight, &dbias])?;
    Ok([dx.map(|dx| dx.into_logical(b.input_shape(0), format)).transpose()?, dweight, dbias])
}

fn batch_norm(
    x: &Tensor,
    running: [Option<&Tensor>; 2],
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
    training: bool,
    momentum: f64,
    eps: f64,
) -> Result<Tensor> {
    ensure!(x.dim() >= 2, Runtime, "expected a batch and a channel dimension, not shape {:?}", x.shape());
    let dtype = accumulation_type(x.require_float()?);
    let shape @ [batch, channels, length] = x.shape_around(1);
    let (weight, bias) = (parameter(x, "weight", weight, &[channels])?, parameter(x, "bias", bias, &[channels])?);
    let inputs = [Some(x), weight.as_ref(), bias.as_ref()];
    let recorded = is_grad_enabled() && running.iter().flatten().any(|tensor| tensor.requires_grad());
    ensure!(!recorded, Runtime, "the running statistics take no gradient");
    let mut call = Call::begin_with(inputs);
    let known =
        (parameter(x, "running_mean", running[0], &[channels])?, parameter(x, "running_var", running[1], &[channels])?);
    ensure!(known.0.is_some() == known.1.is_some(), Value, "running_mean and running_var go together");
    ensure!(
        !training || batch * length != 1,
        Value,
        "training needs more than 1 value per channel, not shape {:?}",
        x.shape()
    );
    // With the channels last, each pixel is a sample to the kernels.
    let format = x.suggested_format();
    let stored = if format.order().is_some() { [batch * length, channels, 1] } else { shape };
    let dense = x.clone().into_stored(format)?;
    let y = x.new_empty(dense.shape())?;
    let mut moving = None;
    let (mean, variance) = match known {
        (running_mean, running_var) if training => {
            moving = running_mean.zip(running_var).filter(|_| x.numel() > 0);
            (x.empty_as(&[channels], dtype)?, x.empty_as(&[channels], dtype)?)
        }
        // Later training steps move the running statistics, perhaps before this call's backward pass.
        (Some(mean), Some(variance)) if call.is_recording() => {
            (mean.duplicate(MemoryFormat::Contiguous)?, variance.duplicate(MemoryFormat::Contiguous)?)
        }
        (Some(mean), Some(variance)) => (mean, variance),
        _ => bail!(Runtime, "running_mean and running_var are needed outside training"),
    };
    if x.numel() > 0 {
        if let Some((running_mean, running_var)) = &mut moving {
            running.iter().flatten().try_for_each(|tensor| tensor.check_writable(false, false))?;
            if running_mean.may_overlap(running_var)
                || inputs
                    .iter()
                    .flatten()
                    .any(|input| input.may_overlap(running_mean) || input.may_overlap(running_var))
            {
                *running_mean = running_mean.duplicate(MemoryFormat::Contiguous)?;
                *running_var = running_var.duplicate(MemoryFormat::Contiguous)?;
            }
            launch!(Primitive::RunningStats { momentum }, [dense.shaped(&stored)] => [&mean, &variance, &*running_mean, &*running_var])?;
        } else if training {
            launch!(Primitive::ChannelStats, [dense.shaped(&stored)] => [&mean, &variance])?;
        }
        launch!(Primitive::ChannelNorm { eps }, [dense.shaped(&stored), &mean, &variance, &weight, &bias] => [y.shaped(&stored)])?;
        if let (Some(moved), [Some(running_mean), Some(running_var)]) = (&moving, running) {
            write_back(running_mean, &moved.0)?;
            write_back(running_var, &moved.1)?;
        }
    }
    inputs.into_iter().chain([Some(&mean), Some(&variance)]).try_for_each(|tensor| call.save(tensor))?;
    call.finish("NativeBatchNormBackward0", y.into_logical(x.shape(), format)?, move |b| {
        if shape.contains(&0) {
            return empty_gradients(b);
        }
        if !is_grad_enabled() {
            let primitive = Primitive::ChannelNormBackward { eps, own_stats: training.then_some(1) };
            let [dx, dweight, dbias] = fused_backward(b, primitive, &stored, format, true)?;
            return grads![b; dx, dweight, dbias];
        }
        let fixed = [b.saved(3)?.unsqueeze(1)?, b.saved(4)?.unsqueeze(1)?];
        b.through_fallback(|inputs| {
            normalize(inputs, &shape, |x| if training { own_statistics(x, &[0, 2], true) } else { Ok(fixed) }, eps)
        })
    })
}

/// To the kernels, the input is one sample that has all samples' channels.
fn group_norm(x: &Tensor, groups: i64, weight: Option<&Tensor>, bias: Option<&Tensor>, eps: f64) -> Result<Tensor> {
    ensure!(x.dim() >= 2, Runtime, "expected a batch and a channel dimension, not shape {:?}", x.shape());
    let dtype = accumulation_type(x.require_float()?);
    let [batch, channels, length] = x.shape_around(1);
    let Some(groups) = usize::try_from(groups).ok().filter(|&groups| groups > 0 && channels % groups == 0) else {
        bail!(Runtime, "{channels} channels do not divide into {groups} groups")
    };
    ensure!(channels * length > 0, Runtime, "only the batch may be empty, not shape {:?}", x.shape());
    let (sharing, planes) = (channels / groups, [1, batch * channels, length]);
    let for_each_sample = |name, vector| {
        let repeat = |vector: Tensor| vector.expand_to(&[batch, channels])?.contiguous()?.flatten(0, -1);
        parameter(x, name, vector, &[channels])?.map(repeat).transpose()
    };
    let for_each_channel = move |statistic: Tensor| {
        statistic.reshape_to(&[batch * groups, 1])?.expand_to(&[batch * groups, sharing])?.contiguous()?.flatten(0, -1)
    };
    let (weight, bias) = (for_each_sample("weight", weight)?, for_each_sample("bias", bias)?);
    let (inputs, by_group) = ([Some(x), weight.as_ref(), bias.as_ref()], [1, batch * groups, sharing * length]);
    let mut call = Call::begin_with(inputs);
    let (dense, y) = (x.contiguous()?, x.new_empty(x.shape())?);
    let (mean, variance) = (x.empty_as(&[batch * groups], dtype)?, x.empty_as(&[batch * groups], dtype)?);
    launch!(Primitive::ChannelStats, [dense.shaped(&by_group)] => [&mean, &variance])?;
    let (mean, variance) = (for_each_channel(mean)?, for_each_channel(variance)?);
    launch!(Primitive::ChannelNorm { eps }, [dense.shaped(&planes), &mean, &variance, &weight, &bias] => [y.shaped(&planes)])?;
    inputs.into_iter().chain([Some(&mean), Some(&variance)]).try_for_each(|tensor| call.save(tensor))?;
    let format = x.suggested_format();
    call.finish("NativeGroupNormBackward0", y.into_format(format)?, move |b| {
        if batch == 0 {
            return empty_gradients(b);
        }
        if !is_grad_enabled() {
            let primitive = Primitive::ChannelNormBackward { eps, own_stats: Some(sharing) };
            let [dx, dweight, dbias] = fused_backward(b, primitive, &planes, MemoryFormat::Contiguous, true)?;
            return grads![b; dx.map(|dx| dx.into_format(format)).transpose()?, dweight, dbias];
        }
        let statistics = |x: &Tensor| {
            let [mean, variance] = own_statistics(&x.reshape_to(&by_group)?, &[2], true)?;
            Ok([for_each_channel(mean)?.unsqueeze(1)?, for_each_channel(variance)?.unsqueeze(1)?])
        };
        b.through_fallback(|inputs| normalize(inputs, &planes, statistics, eps))
    })
}

/// The kernel has moved either a running statistic itself, or a copy with the dtype and strides that it takes.
fn write_back(running: &Tensor, moved: &Tensor) -> Result<()> {
    if moved.shares_storage(running) {
        running.data.storage().bump_version();
        return Ok(());
    }
    let _constant = without_derivative();
    running.copy_(moved)
}

fn empty_gradients(b: &mut Backward) -> Result<crate::autograd::Grads> {
    let grad = b.grad()?;
    grads![b; grad.clone(), grad.new_zeros(b.input_shape(1))?, grad.new_zeros(b.input_shape(2))?]
}

/// As in PyTorch, the squares are those of the numbers, and not of their magnitudes.
#[cold]
fn complex_rms_norm(x: &Tensor, last: &[usize], weight: Option<&Tensor>, eps: f64) -> Result<Tensor> {
    let dims: Vec<_> = (-(last.len() as i64)..0).collect();
    let y = x.mul(x.mul(x)?.mean(&dims, true)?.add(eps)?.rsqrt()?)?;
    let Some(weight) = weight else { return Ok(y) };
    ensure!(weight.shape() == last, Runtime, "the weight must have shape {last:?}, not {:?}", weight.shape());
    y.mul(weight)
}

fn row_norm(
    x: &Tensor,
    last: &[usize],
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
    eps: f64,
    centered: bool,
) -> Result<Tensor> {
    let fits = !last.is_empty() && x.shape().ends_with(last);
    ensure!(fits, Runtime, "an input of shape {:?} does not end in normalized_shape {last:?}", x.shape());
    if !centered && x.dtype().is_complex() {
        return complex_rms_norm(x, last, weight, eps);
    }
    let dtype = accumulation_type(x.require_float()?);
    let shape @ [rows, width] = [x.shape()[..x.dim() - last.len()].iter().product(), last.iter().product()];
    let (weight, bias) = (parameter(x, "weight", weight, last)?, parameter(x, "bias", bias, last)?);
    let inputs = [Some(x), weight.as_ref(), bias.as_ref()];
    let mut call = Call::begin_with(inputs);
    let (y, mean, inverse_std) = (x.new_empty(x.shape())?, x.empty_as(&[rows], dtype)?, x.empty_as(&[rows], dtype)?);
    if x.numel() > 0 {
        launch!(Primitive::RowNorm { eps, centered }, [x.contiguous()?.shaped(&shape), &weight, &bias] => [y.shaped(&shape), &mean, &inverse_std])?;
    }
    inputs.into_iter().chain([Some(&mean), Some(&inverse_std)]).try_for_each(|tensor| call.save(tensor))?;
    call.finish(if centered { "NativeLayerNormBackward0" } else { "RmsNormBackward0" }, y, move |b| {
        if shape.contains(&0) {
            return empty_gradients(b);
        }
        if !is_grad_enabled() {
            let primitive = Primitive::RowNormBackward { centered };
            let [dx, dweight, dbias] = fused_backward(b, primitive, &shape, MemoryFormat::Contiguous, false)?;
            return grads![b; dx, dweight, dbias];
        }
        b.through_fallback(|inputs| normalize(inputs, &[rows, width, 1], |x| own_statistics(x, &[1], centered), eps))
    })
}
