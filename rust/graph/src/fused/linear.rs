//! A linear layer with its epilogue.

use super::epilogue::Epilogue;
use super::{Arguments, Constants, Layer, weight_and_bias};
use crate::Step;
use crate::plan::{self, Kernel, buffer};
use rushlight_base::{Buffers, Layout};
use rushlight_cpu::packed::{self, Activation};
use rushlight_tensor::internal::Operation;
use rushlight_tensor::{DType, Device, Result, Tensor, operation};
use std::sync::Arc;

pub static OPERATION: Operation = operation!("graph.linear", "", INTERNAL,
    (input: &Tensor, weight: &Tensor, bias: Option<&Tensor> = None, residual: Option<&Tensor> = None, activation: &str = "none", alpha: f64 = 0.0, beta: f64 = 0.0) => {
    let bias = bias.map(|bias| bias.to_dtype(weight.dtype())).transpose()?;
    Epilogue { residual, activation, alpha, beta }.apply(input.linear(weight, bias.as_ref())?)
});

struct Linear {
    packed: packed::Linear,
    dtype: DType,
    outputs: usize,
    inputs: usize,
}

pub fn pack(step: &Step, constants: Constants) -> Result<Option<Arc<dyn Layer>>> {
    let Some((weight, bias)) = weight_and_bias(step, constants)? else { return Ok(None) };
    let &[outputs, inputs] = weight.shape() else { return Ok(None) };
    // SAFETY: the weight is a matrix of a packable dtype with elements, and the bias a float32 for each of its rows.
    let packed = unsafe { packed::Linear::pack(&buffer(&weight)?, bias.as_ref().map(buffer).transpose()?.as_ref())? };
    Ok(Some(Arc::new(Linear { packed, dtype: weight.dtype(), outputs, inputs })))
}

impl Layer for Linear {
    fn run(self: Arc<Self>, arguments: Arguments) -> Result<Option<Tensor>> {
        let x: &Tensor = arguments.get("input")?;
        let [outer @ .., inputs] = x.shape() else { return Ok(None) };
        if *inputs != self.inputs || x.dtype() != self.dtype || x.numel() == 0 || x.is_sparse() {
            return Ok(None);
        }
        let as_rows = |tensor: &Tensor, width: usize| tensor.reshape(&[-1, width as i64]);
        let rows = as_rows(x, self.inputs)?;
        let rows =
            if rows.strides()[1] == 1 { rows } else { super::laid_out_as(&rows, &Layout::contiguous(rows.shape()))? };
        let y = Tensor::empty(&[outer, &[self.outputs]].concat(), self.dtype, Device::Cpu)?;
        let launch = |y: &Tensor, residual: Option<&Tensor>, activation| {
            let (y, residual) =
                (as_rows(y, self.outputs)?, residual.map(|own| as_rows(own, self.outputs)).transpose()?);
            // SAFETY: the rows are as wide as the weight, and the new result and the residual are contiguous.
            unsafe {
                plan::launch(
                    Arc::new(Product(self.clone(), activation)),
                    &[Some(&rows), residual.as_ref()],
                    &[Some(&y)],
                )
            }
        };
        Epilogue::of(arguments)?.run(y, launch).map(Some)
    }

    fn unpack(&self) -> Result<Tensor> {
        let weight = Tensor::empty(&[self.outputs, self.inputs], self.dtype, Device::Cpu)?;
        // SAFETY: the new tensor has the shape and the dtype that were packed.
        unsafe { self.packed.unpack(&buffer(&weight)?) };
        Ok(weight)
    }
}

/// `x, residual? → y`.
struct Product(Arc<Linear>, Option<Activation>);

impl Kernel for Product {
    unsafe fn run(&self, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
        let epilogue = packed::Epilogue { residual: inputs.optional(1).copied(), activation: self.1 };
        // SAFETY: the caller's promise.
        unsafe { self.0.packed.run(&inputs[0], &epilogue, &outputs[0]) }
    }
}
