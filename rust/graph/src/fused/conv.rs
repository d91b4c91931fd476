//! A convolution of one or two dimensions with its epilogue. On packed weights its result has the channels last, and
//! the steps that follow keep that order.

use super::epilogue::Epilogue;
use super::{Arguments, Constants, Layer, laid_out_as, lies_as, weight_and_bias};
use crate::Step;
use crate::calls::call;
use crate::plan::{self, Kernel, buffer};
use rushlight_base::primitive::ConvSpec;
use rushlight_base::{Buffers, Layout};
use rushlight_cpu::packed::{self, Activation};
use rushlight_tensor::internal::{Operation, Value};
use rushlight_tensor::{DType, Device, Result, Scalar, Tensor, operation};
use std::sync::Arc;

pub static OPERATION: Operation = operation!("graph.conv", "", INTERNAL,
    (input: &Tensor, weight: &Tensor, bias: Option<&Tensor> = None, residual: Option<&Tensor> = None, stride: &[i64] = 1, padding: &[i64] = 0, dilation: &[i64] = 1, groups: i64 = 1,
     activation: &str = "none", alpha: f64 = 0.0, beta: f64 = 0.0) => {
    let bias = bias.map(|bias| bias.to_dtype(weight.dtype())).transpose()?.map_or(Value::None, Value::Tensor);
    let [stride, padding, dilation] = [stride, padding, dilation].map(|values| Value::Ints(values.into()));
    let arguments = [("input", input.clone().into()), ("weight", weight.clone().into()), ("bias", bias), ("stride", stride), ("padding", padding),
        ("dilation", dilation), ("groups", Value::Scalar(Scalar::Int(groups)))];
    Epilogue { residual, activation, alpha, beta }.apply(call(if weight.dim() == 3 { "conv1d" } else { "conv2d" }, &arguments)?)
});

struct Conv {
    packed: packed::Conv,
    spec: ConvSpec,
    dtype: DType,
    /// The weight's.
    shape: Vec<usize>,
}

/// The settings of a convolution of `rank` dimensions, if they are literals that it takes.
pub fn spec_of(step: &Step, rank: usize) -> Option<ConvSpec> {
    let setting = |name: &str, least: i64| {
        let values = step.argument(name)?.integers().filter(|values| values.len() == 1 || values.len() == rank)?;
        values.iter().all(|value| (least..=i32::MAX.into()).contains(value)).then(|| {
            std::array::from_fn(|dim| {
                (dim + rank).checked_sub(3).map_or(least, |dim| values[dim % values.len()]) as usize
            })
        })
    };
    let groups: [usize; 3] = setting("groups", 1)?;
    Some(ConvSpec {
        stride: setting("stride", 1)?,
        padding: setting("padding", 0)?,
        dilation: setting("dilation", 1)?,
        groups: groups[2],
    })
}

/// A batch of sequences as one of images with a height of 1.
fn as_images(tensor: &Tensor) -> Result<Tensor> {
    if tensor.dim() == 3 { tensor.unsqueeze(2) } else { Ok(tensor.clone()) }
}

pub(super) fn channels_last(shape: &[usize]) -> Layout {
    Layout::in_order(shape, if shape.len() == 3 { &[0, 2, 1] } else { &[0, 2, 3, 1] })
}

pub fn pack(step: &Step, constants: Constants) -> Result<Option<Arc<dyn Layer>>> {
    let Some((weight, bias)) = weight_and_bias(step, constants)?.filter(|(weight, _)| matches!(weight.dim(), 3 | 4))
    else {
        return Ok(None);
    };
    let Some(spec) = spec_of(step, weight.dim() - 2).filter(|spec| weight.shape()[0].is_multiple_of(spec.groups))
    else {
        return Ok(None);
    };
    // SAFETY: the weight has a packable dtype, elements and whole groups, and the bias is a float32 for each filter.
    let packed = unsafe {
        packed::Conv::pack(&spec, &buffer(&as_images(&weight)?)?, bias.as_ref().map(buffer).transpose()?.as_ref())?
    };
    Ok(Some(Arc::new(Conv { packed, spec, dtype: weight.dtype(), shape: weight.shape().to_vec() })))
}

pub(super) fn output_shape(spec: &ConvSpec, weight: &[usize], input: &[usize]) -> Option<Vec<usize>> {
    let ConvSpec { stride, padding, dilation, groups } = *spec;
    let fits = input.len() == weight.len() && input[1] == weight[1] * groups && !input.contains(&0);
    let mut shape = fits.then(|| vec![input[0], weight[0]])?;
    for dim in 2..input.len() {
        let of_three = dim + 3 - input.len();
        let reach = (weight[dim] - 1).checked_mul(dilation[of_three])? + 1;
        shape.push((input[dim] + 2 * padding[of_three]).checked_sub(reach)? / stride[of_three] + 1);
    }
    Some(shape)
}

impl Layer for Conv {
    fn run(self: Arc<Self>, arguments: Arguments) -> Result<Option<Tensor>> {
        let x: &Tensor = arguments.get("input")?;
        let Some(shape) =
            output_shape(&self.spec, &self.shape, x.shape()).filter(|_| x.dtype() == self.dtype && !x.is_sparse())
        else {
            return Ok(None);
        };
        let stored =
            |tensor: &Tensor| as_images(tensor).and_then(|images| laid_out_as(&images, &channels_last(images.shape())));
        let x = match as_images(x)? {
            x if x.is_contiguous() && !lies_as(&x, &channels_last(x.shape())) => {
                laid_out_as(&x, &Layout::contiguous(x.shape()))?
            }
            x => stored(&x)?,
        };
        let launch = |y: &Tensor, residual: Option<&Tensor>, activation| {
            let (y, residual) = (stored(y)?, residual.map(stored).transpose()?);
            // SAFETY: `x` is dense, with the weight's channels. The new result has the shape that follows, and lies as the residual does.
            unsafe {
                plan::launch(Arc::new(Convolve(self.clone(), activation)), &[Some(&x), residual.as_ref()], &[Some(&y)])
            }
        };
        Epilogue::of(arguments)?
            .run(Tensor::allocate(channels_last(&shape), self.dtype, Device::Cpu)?, launch)
            .map(Some)
    }

    fn unpack(&self) -> Result<Tensor> {
        let weight = Tensor::empty(&self.shape, self.dtype, Device::Cpu)?;
        // SAFETY: the new tensor has the shape and the dtype that were packed.
        unsafe { self.packed.unpack(&buffer(&as_images(&weight)?)?) };
        Ok(weight)
    }
}

/// `x, residual? → y`.
struct Convolve(Arc<Conv>, Option<Activation>);

impl Kernel for Convolve {
    unsafe fn run(&self, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
        let epilogue = packed::Epilogue { residual: inputs.optional(1).copied(), activation: self.1 };
        // SAFETY: the caller's promise.
        unsafe { self.0.packed.run(&inputs[0], &epilogue, &outputs[0]) }
    }

    fn stage(&self) -> Option<packed::Stage<'_>> {
        Some((&self.0.packed, self.1))
    }

    fn bytes_read_for_each_sample(&self) -> Option<usize> {
        Some(self.0.shape.iter().product::<usize>() * self.0.dtype.size())
    }
}
