//! The steps that the optimiser makes of several operations.
//!
//! Each is an operation whose body calls its parts, and so runs anywhere. On the CPU, a [`Layer`] with packed weights
//! takes the body's place.

mod byte_pool;
mod conv;
pub mod epilogue;
mod linear;
pub mod quantized_conv;
mod quantized_linear;

use crate::{Step, plan};
use rushlight_base::Layout;
use rushlight_tensor::internal::{Extras, FromValue, Operation, Value, mismatch};
use rushlight_tensor::{DType, Result, Tensor};
use std::sync::Arc;

/// A layer holds all other arguments of its step.
pub const GIVEN_AT_RUN_TIME: &[&str] = &[
    "input",
    "residual",
    "activation",
    "alpha",
    "beta",
    "dtype",
    "residual_scale",
    "residual_zero_point",
    "output_scale",
    "output_zero_point",
    "totals",
];

pub fn operations() -> impl Iterator<Item = &'static Operation> {
    [
        &linear::OPERATION,
        &conv::OPERATION,
        &quantized_linear::OPERATION,
        &quantized_conv::OPERATION,
        &byte_pool::OPERATION,
    ]
    .into_iter()
}

/// Gives the argument for a parameter, if it is a weight that nothing writes to.
pub type Constants<'a> = &'a dyn Fn(&str) -> Option<Tensor>;

/// Packs a step's weights, unless they are unusual. It checks all that the kernel assumes, since a file may say anything.
pub type Packer = fn(&Step, Constants) -> Result<Option<Arc<dyn Layer>>>;

pub fn packer(operation: &str) -> Option<Packer> {
    match operation {
        "graph.linear" => Some(linear::pack),
        "graph.conv" => Some(conv::pack),
        "graph.quantized_linear" => Some(quantized_linear::pack),
        "graph.quantized_conv" => Some(quantized_conv::pack),
        _ => None,
    }
}

/// A fused step's weights, in the order in which its kernel reads them.
pub trait Layer: Send + Sync {
    /// `None` leaves unusual arguments to the operation's body.
    fn run(self: Arc<Self>, arguments: Arguments) -> Result<Option<Tensor>>;

    /// The argument `weight`, as it was before it was packed.
    fn unpack(&self) -> Result<Tensor>;
}

/// A call's arguments.
#[derive(Clone, Copy)]
pub struct Arguments<'a>(&'static Operation, &'a [Value]);

impl<'a> Arguments<'a> {
    pub fn get<T: FromValue<'a>>(self, parameter: &str) -> Result<T> {
        let place = self.0.parameters.iter().position(|own| own.name == parameter);
        place.and_then(|place| T::from_value(&self.1[place])).ok_or_else(mismatch)
    }
}

pub fn run(layer: &Arc<dyn Layer>, operation: &'static Operation, arguments: &mut [Value]) -> Result<Value> {
    if let Some(result) = layer.clone().run(Arguments(operation, arguments))? {
        return Ok(result.into());
    }
    // A plan would keep the unpacked weight.
    plan::give_up();
    let place = operation.parameters.iter().position(|own| own.name == "weight").ok_or_else(mismatch)?;
    arguments[place] = layer.unpack()?.into();
    operation.call(arguments, &Extras::default())
}

/// Whether the packed kernels take this dtype.
pub fn is_packable(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::BF16 | DType::F16)
}

/// A step's weight and its float32 bias, if both are constants that fit together.
fn weight_and_bias(step: &Step, constants: Constants) -> Result<Option<(Tensor, Option<Tensor>)>> {
    let usable = |weight: &Tensor| {
        is_packable(weight.dtype()) && weight.dim() >= 2 && weight.numel() > 0 && weight.device().is_host()
    };
    let Some(weight) = constants("weight").filter(usable) else { return Ok(None) };
    Ok(float_bias(step, constants, weight.shape()[0])?.map(|bias| (weight, bias)))
}

/// A step's bias in float32, or the lack of one, unless it is no constant for that many outputs.
fn float_bias(step: &Step, constants: Constants, outputs: usize) -> Result<Option<Option<Tensor>>> {
    Ok(match constants("bias") {
        Some(bias) if bias.shape() == [outputs] && is_packable(bias.dtype()) && bias.device().is_host() => {
            Some(Some(bias.to_dtype(DType::F32)?.contiguous()?))
        }
        None if step.argument("bias").is_none() => Some(None),
        _ => None,
    })
}

/// Whether a tensor's elements lie as this dense layout has them. The stride of a single element means nothing.
fn lies_as(tensor: &Tensor, layout: &Layout) -> bool {
    let mut dims = tensor.shape().iter().zip(tensor.strides()).zip(&layout.strides);
    tensor.shape() == &layout.shape[..] && dims.all(|((&size, own), wanted)| size == 1 || own == wanted)
}

/// The tensor with exactly the shape and strides of this dense layout, into which it broadcasts. It is copied if need be.
fn laid_out_as(tensor: &Tensor, layout: &Layout) -> Result<Tensor> {
    if lies_as(tensor, layout) {
        return tensor.with_layout(Layout { offset: tensor.storage_offset(), ..layout.clone() });
    }
    let copy = Tensor::allocate(layout.clone(), tensor.dtype(), tensor.device())?;
    copy.copy_(tensor).map(|()| copy)
}
