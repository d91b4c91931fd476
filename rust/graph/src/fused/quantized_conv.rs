//! A quantised convolution with its epilogue. Its input, its residual and its result may each be bytes that stand for
//! `(byte - zero_point) * scale`, and on packed weights they have their channels last.
//!
//! Bytes have no NaN. So a step that turns them back into floats takes `totals`, which has a sum for each image of the
//! floats that they came from. An image whose total is not finite becomes NaN.

use super::conv::{channels_last, output_shape, spec_of};
use super::epilogue::Epilogue;
use super::{Arguments, Constants, Layer, float_bias, is_packable, laid_out_as};
use crate::Step;
use crate::calls::call;
use crate::plan::{self, Kernel, buffer};
use rushlight_base::layout::broadcasts_to;
use rushlight_base::primitive::{ConvSpec, MAX_QUANTIZED_TERMS};
use rushlight_base::{Buffers, Layout};
use rushlight_cpu::quantized::{Convolution, Finish, Fusion, Quantizer, quantize_images};
use rushlight_tensor::internal::{Operation, Value};
use rushlight_tensor::{DType, Device, Result, Scalar, Tensor, operation};
use std::sync::Arc;

pub static OPERATION: Operation = operation!("graph.quantized_conv", "", INTERNAL,
    (input: &Tensor, weight: &Tensor, scales: &Tensor, input_scale: f64, input_zero_point: i64, dtype: DType, bias: Option<&Tensor> = None,
     stride: &[i64] = 1, padding: &[i64] = 0, dilation: &[i64] = 1, groups: i64 = 1,
     residual: Option<&Tensor> = None, residual_scale: f64 = 1.0, residual_zero_point: i64 = 0, activation: &str = "none", alpha: f64 = 0.0, beta: f64 = 0.0,
     output_scale: f64 = 1.0, output_zero_point: i64 = 0, totals: Option<&Tensor> = None) => {
    let given = quantizer(input_scale, input_zero_point)?;
    let number = |value: f64, dtype| Tensor::full(&[], value, dtype, input.device()).map(Value::Tensor);
    let [stride, padding, dilation] = [stride, padding, dilation].map(|values| Value::Ints(values.into()));
    let product = call("quantized_conv2d", &[
        ("input", as_floats(input, given)?.into()), ("weight", weight.clone().into()), ("scales", scales.clone().into()),
        ("input_scale", number(given.scale.into(), DType::F32)?), ("input_zero_point", number(given.zero_point.into(), DType::U8)?),
        ("bias", bias.cloned().map_or(Value::None, Value::Tensor)), ("stride", stride), ("padding", padding), ("dilation", dilation),
        ("groups", Value::Scalar(Scalar::Int(groups)))])?;
    let residual = residual.map(|own| as_floats(own, quantizer(residual_scale, residual_zero_point)?)).transpose()?;
    let y = Epilogue { residual: residual.as_ref(), activation, alpha, beta }.apply(product)?;
    match totals {
        _ if dtype == DType::U8 => as_bytes(&y, quantizer(output_scale, output_zero_point)?),
        Some(totals) => y.add(totals.mul(0)?.reshape(&[-1, 1, 1, 1])?)?.to_dtype(dtype),
        None => y.to_dtype(dtype),
    }
});

pub fn quantizer(scale: f64, zero_point: i64) -> Result<Quantizer> {
    let is_usable = (scale as f32).is_normal() && scale > 0.0 && (0..=255).contains(&zero_point);
    ensure!(is_usable, Runtime, "bytes cannot have the scale {scale} and the zero point {zero_point}");
    Ok(Quantizer { scale: scale as f32, zero_point: zero_point as u8 })
}

/// That of a step's `input`, `residual` or `output`.
pub fn quantizer_of(step: &Step, role: &str) -> Option<Quantizer> {
    let zero_point = step.argument(&format!("{role}_zero_point"))?.integers()?;
    quantizer(step.argument(&format!("{role}_scale"))?.number()?, *zero_point.first()?).ok()
}

fn as_floats(x: &Tensor, Quantizer { scale, zero_point }: Quantizer) -> Result<Tensor> {
    let wide = x.to_dtype(DType::F32)?;
    if x.dtype() == DType::U8 { wide.sub(i64::from(zero_point))?.mul(f64::from(scale)) } else { Ok(wide) }
}

fn as_bytes(x: &Tensor, Quantizer { scale, zero_point }: Quantizer) -> Result<Tensor> {
    let rounded = call("round", &[("input", x.div(f64::from(scale))?.into())])?;
    rounded.add(i64::from(zero_point))?.maximum(0)?.minimum(255)?.to_dtype(DType::U8)
}

/// Images as the kernels take them: contiguous, with the channels as their last dimension.
pub(super) fn by_pixels(images: &Tensor, shape: &[usize]) -> Result<Tensor> {
    laid_out_as(images, &channels_last(shape))?.permute(&[0, 2, 3, 1])
}

struct Conv {
    packed: Convolution,
    spec: ConvSpec,
    input: Quantizer,
    /// The weight's.
    shape: Vec<usize>,
}

pub fn pack(step: &Step, constants: Constants) -> Result<Option<Arc<dyn Layer>>> {
    let checked = || {
        let on_host = |name: &str, dtype| constants(name).filter(|own| own.dtype() == dtype && own.device().is_host());
        let (weight, scales, spec) = (on_host("weight", DType::I8)?, on_host("scales", DType::F32)?, spec_of(step, 2)?);
        let &outputs = weight.shape().first().filter(|&&outputs| outputs > 0 && weight.dim() == 4)?;
        let fits =
            (1..=MAX_QUANTIZED_TERMS).contains(&(weight.numel() / outputs)) && outputs.is_multiple_of(spec.groups);
        (fits && scales.shape() == [outputs]).then_some((weight, scales, spec, quantizer_of(step, "input")?))
    };
    let Some((weight, scales, spec, input)) = checked() else { return Ok(None) };
    let Some(bias) = float_bias(step, constants, scales.numel())? else { return Ok(None) };
    let (weight, scales, bias) = (weight.contiguous()?, scales.to_vec()?, bias.map(|bias| bias.to_vec()).transpose()?);
    // SAFETY: the weight is contiguous int8 with whole groups and few enough terms, and the vectors fit it.
    let packed = unsafe { Convolution::new(&buffer(&weight)?, &scales, bias.as_deref(), &spec, input)? };
    Ok(Some(Arc::new(Conv { packed, spec, input, shape: weight.shape().to_vec() })))
}

impl Conv {
    /// The bytes of an input of floats, and a flag for each image that was not finite.
    fn round(&self, x: &Tensor) -> Result<[Tensor; 2]> {
        let &[n, _, h, w] = x.shape() else { return Err(rushlight_tensor::internal::mismatch()) };
        let x =
            laid_out_as(x, &if x.is_contiguous() { Layout::contiguous(x.shape()) } else { channels_last(x.shape()) })?;
        let bytes = Tensor::empty(&[n, h, w, self.packed.input_pitch()], DType::U8, Device::Cpu)?;
        let spoilt = Tensor::empty(&[n], DType::U8, Device::Cpu)?;
        // SAFETY: the input is dense, and the new tensors have room for it.
        unsafe { plan::launch(Arc::new(Round(self.input)), &[Some(&x)], &[Some(&bytes), Some(&spoilt)])? };
        Ok([bytes, spoilt])
    }
}

impl Layer for Conv {
    fn run(self: Arc<Self>, arguments: Arguments) -> Result<Option<Tensor>> {
        let (x, dtype, epilogue): (&Tensor, DType, _) =
            (arguments.get("input")?, arguments.get("dtype")?, Epilogue::of(arguments)?);
        let totals: Option<&Tensor> = arguments.get("totals")?;
        let Some(shape) = output_shape(&self.spec, &self.shape, x.shape()) else { return Ok(None) };
        let takes = |dtype| dtype == DType::U8 || is_packable(dtype);
        let fits =
            |own: &Tensor, shape: &[usize]| takes(own.dtype()) && !own.is_sparse() && broadcasts_to(own.shape(), shape);
        let is_usual = takes(dtype)
            && fits(x, x.shape())
            && epilogue.residual.is_none_or(|own| fits(own, &shape))
            && totals.is_none_or(|own| fits(own, &shape[..1]) && own.dtype() == DType::F32);
        if !is_usual {
            return Ok(None);
        }
        let if_bytes = |dtype, [scale, zero_point]: [&str; 2]| {
            (dtype == Some(DType::U8)).then(|| quantizer(arguments.get(scale)?, arguments.get(zero_point)?)).transpose()
        };
        let fusion = Fusion {
            residual: if_bytes(epilogue.residual.map(Tensor::dtype), ["residual_scale", "residual_zero_point"])?,
            activation: epilogue.kernel_activation()?,
            output: if_bytes(Some(dtype), ["output_scale", "output_zero_point"])?,
        };
        let (bytes, spoilt) = match x.dtype() {
            DType::U8 => (by_pixels(x, x.shape())?, None),
            _ => self.round(x).map(|[bytes, spoilt]| (bytes, Some(spoilt)))?,
        };
        let stored = if fusion.residual.is_some() { DType::U8 } else { DType::F32 };
        let residual = epilogue.residual.map(|own| by_pixels(&own.to_dtype(stored)?, &shape)).transpose()?;
        let totals = totals.map(|own| laid_out_as(own, &Layout::contiguous(&shape[..1]))).transpose()?;
        let y = Tensor::allocate(channels_last(&shape), dtype, Device::Cpu)?;
        let inputs = [Some(&bytes), residual.as_ref(), spoilt.as_ref(), totals.as_ref()];
        let kernel = Convolve { finish: self.packed.finish(fusion), layer: self };
        // SAFETY: all are contiguous. The bytes have the weight's channels, and the others have the shapes that follow,
        // and the dtypes that the fusion says.
        unsafe { plan::launch(Arc::new(kernel), &inputs, &[Some(&by_pixels(&y, &shape)?)])? };
        Ok(Some(y))
    }

    fn unpack(&self) -> Result<Tensor> {
        Tensor::from_slice(&self.packed.unpack(), &self.shape)
    }
}

/// `x → bytes, spoilt`.
struct Round(Quantizer);

impl Kernel for Round {
    unsafe fn run(&self, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { quantize_images(&inputs[0], self.0, &outputs[0], outputs[1].address) };
        Ok(())
    }

    fn bytes_read_for_each_sample(&self) -> Option<usize> {
        Some(0)
    }
}

/// `bytes, residual?, spoilt?, totals? → y`.
struct Convolve {
    layer: Arc<Conv>,
    finish: Finish,
}

impl Kernel for Convolve {
    unsafe fn run(&self, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
        // SAFETY: the caller's promise, by which the flags and the totals have an entry for each image.
        unsafe {
            let is_spoilt = |image: usize| {
                inputs.optional(2).is_some_and(|spoilt| *spoilt.address.add(image) != 0)
                    || inputs.optional(3).is_some_and(|totals| !(*totals.ptr::<f32>().add(image)).is_finite())
            };
            self.layer.packed.run(&inputs[0], inputs.optional(1), &self.finish, &is_spoilt, &outputs[0])
        }
    }

    fn bytes_read_for_each_sample(&self) -> Option<usize> {
        Some(self.layer.shape.iter().product())
    }
}
