//! A quantised linear layer with its epilogue. Its weight is read in its stored form, so there is nothing to pack.

use super::epilogue::Epilogue;
use super::{Arguments, Constants, Layer, float_bias, is_packable, laid_out_as};
use crate::Step;
use crate::calls::call;
use crate::plan::{self, Kernel, buffer};
use rushlight_base::primitive::{GROUP, PANEL};
use rushlight_base::{Buffers, Layout};
use rushlight_cpu::packed::{self, Activation};
use rushlight_cpu::quantized;
use rushlight_tensor::internal::{Operation, Value};
use rushlight_tensor::{DType, Device, Result, Scalar, Tensor, operation};
use std::sync::Arc;

pub static OPERATION: Operation = operation!("graph.quantized_linear", "", INTERNAL,
    (input: &Tensor, weight: &Tensor, multipliers: Option<&Tensor>, scales: &Tensor, in_features: i64, bias: Option<&Tensor> = None, residual: Option<&Tensor> = None,
     activation: &str = "none", alpha: f64 = 0.0, beta: f64 = 0.0) => {
    let [input, values, multipliers, scales, bias] = [Some(input), Some(weight), multipliers, Some(scales), bias].map(|own| own.cloned().map_or(Value::None, Value::Tensor));
    let arguments = [("input", input), ("values", values), ("multipliers", multipliers), ("scales", scales), ("in_features", Value::Scalar(Scalar::Int(in_features))), ("bias", bias)];
    Epilogue { residual, activation, alpha, beta }.apply(call("quantized_linear", &arguments)?)
});

/// The parts are contiguous, and fit each other.
struct Linear {
    values: Tensor,
    multipliers: Option<Tensor>,
    scales: Tensor,
    bias: Option<Tensor>,
    inputs: usize,
}

pub fn pack(step: &Step, constants: Constants) -> Result<Option<Arc<dyn Layer>>> {
    let checked = || {
        let inputs = usize::try_from(*step.argument("in_features")?.integers()?.first()?).ok()?;
        let (outputs, bits) = (constants("scales")?.numel(), *constants("weight")?.shape().get(2)?);
        let (panels, blocks) = (outputs.div_ceil(PANEL), inputs.div_ceil(GROUP));
        let part = |name: &str, dtype: DType, shape: &[usize]| {
            let fits = |own: &Tensor| own.dtype() == dtype && own.shape() == shape && own.device().is_host();
            constants(name).filter(|own| fits(own) && own.is_contiguous() && own.numel() > 0)
        };
        Some(Linear {
            values: part("weight", DType::U8, &[panels, blocks, bits, PANEL, 4]).filter(|_| matches!(bits, 4 | 8))?,
            multipliers: match step.argument("multipliers") {
                Some(_) => Some(part("multipliers", DType::I8, &[panels, blocks, PANEL])?),
                None => None,
            },
            scales: part("scales", DType::F32, &[outputs])?,
            bias: None,
            inputs,
        })
    };
    let Some(layer) = checked() else { return Ok(None) };
    Ok(float_bias(step, constants, layer.scales.numel())?.map(|bias| Arc::new(Linear { bias, ..layer }) as _))
}

impl Layer for Linear {
    fn run(self: Arc<Self>, arguments: Arguments) -> Result<Option<Tensor>> {
        let (x, outputs): (&Tensor, _) = (arguments.get("input")?, self.scales.numel());
        let [outer @ .., inputs] = x.shape() else { return Ok(None) };
        if *inputs != self.inputs || !is_packable(x.dtype()) || x.numel() == 0 || x.is_sparse() {
            return Ok(None);
        }
        let as_rows = |tensor: &Tensor, width: usize| tensor.reshape(&[-1, width as i64]);
        let rows = as_rows(&laid_out_as(x, &Layout::contiguous(x.shape()))?, self.inputs)?;
        let y = Tensor::empty(&[outer, &[outputs]].concat(), x.dtype(), Device::Cpu)?;
        let launch = |y: &Tensor, residual: Option<&Tensor>, activation| {
            let (y, residual) = (as_rows(y, outputs)?, residual.map(|own| as_rows(own, outputs)).transpose()?);
            let product = Arc::new(Product(self.clone(), activation));
            // SAFETY: the rows are as wide as the weight. They, the new result and the residual are contiguous.
            unsafe { plan::launch(product, &[Some(&rows), residual.as_ref()], &[Some(&y)]) }
        };
        Epilogue::of(arguments)?.run(y, launch).map(Some)
    }

    fn unpack(&self) -> Result<Tensor> {
        Ok(self.values.detach())
    }
}

/// `x, residual? → y`.
struct Product(Arc<Linear>, Option<Activation>);

impl Kernel for Product {
    unsafe fn run(&self, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
        let Linear { values, multipliers, scales, bias, .. } = &*self.0;
        let (multipliers, bias) =
            (multipliers.as_ref().map(buffer).transpose()?, bias.as_ref().map(buffer).transpose()?);
        let operands = [Some(inputs[0]), Some(buffer(values)?), multipliers, Some(buffer(scales)?), bias];
        let epilogue = packed::Epilogue { residual: inputs.optional(1).copied(), activation: self.1 };
        // SAFETY: the caller's promise, and `pack` has checked the weight.
        unsafe { quantized::linear(Buffers(&operands), &outputs[0], &epilogue) }
    }
}
