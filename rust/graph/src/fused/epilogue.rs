//! What a fused step does after its product: `activation(product + residual)`.

use super::Arguments;
use crate::Step;
use crate::calls::call;
use crate::operand::Operand;
use rushlight_base::layout::broadcasts_to;
use rushlight_cpu::packed::Activation;
use rushlight_tensor::internal::Value;
use rushlight_tensor::{Result, Scalar, Tensor};

/// The stored form of the activation that a step computes: its name, `alpha` and `beta`.
pub fn activation_of(step: &Step) -> Option<(&'static str, f64, f64)> {
    let bound = |name: &str, open: f64| step.argument(name).map_or(Some(open), Operand::number);
    Some(match step.name() {
        name @ ("relu" | "silu" | "sigmoid" | "tanh" | "hardswish" | "hardsigmoid") => (name, 0.0, 0.0),
        "leaky_relu" => {
            ("leaky_relu", step.argument("negative_slope")?.number().filter(|slope| slope.is_normal())?, 0.0)
        }
        "clamp" => {
            let (low, high) = (bound("min", f64::NEG_INFINITY)?, bound("max", f64::INFINITY)?);
            (low <= high).then_some(("clamp", low, high))?
        }
        "gelu" => match step.argument("approximate")?.text()? {
            "none" => ("gelu", 0.0, 0.0),
            "tanh" => ("gelu_tanh", 0.0, 0.0),
            _ => return None,
        },
        _ => return None,
    })
}

#[derive(Clone, Copy)]
pub struct Epilogue<'a> {
    pub residual: Option<&'a Tensor>,
    pub activation: &'a str,
    pub alpha: f64,
    pub beta: f64,
}

impl<'a> Epilogue<'a> {
    pub fn of(arguments: Arguments<'a>) -> Result<Epilogue<'a>> {
        let (alpha, beta) = (arguments.get("alpha")?, arguments.get("beta")?);
        Ok(Epilogue { residual: arguments.get("residual")?, activation: arguments.get("activation")?, alpha, beta })
    }

    /// The activation as kernels take it.
    pub fn kernel_activation(self) -> Result<Option<Activation>> {
        Ok(Some(match self.activation {
            "none" => return Ok(None),
            "relu" => Activation::Relu,
            "clamp" => Activation::Clamp { low: self.alpha as f32, high: self.beta as f32 },
            "leaky_relu" => Activation::LeakyRelu { slope: self.alpha as f32 },
            "gelu" => Activation::Gelu,
            "gelu_tanh" => Activation::GeluTanh,
            "silu" => Activation::Silu,
            "sigmoid" => Activation::Sigmoid,
            "tanh" => Activation::Tanh,
            "hardswish" => Activation::Hardswish,
            "hardsigmoid" => Activation::Hardsigmoid,
            other => bail!(NotImplemented, "there is no activation {other:?}"),
        }))
    }

    /// Does it in separate operations.
    pub fn apply(self, product: Tensor) -> Result<Tensor> {
        self.kernel_activation()?;
        let input = ("input", self.residual.map_or(Ok(product.clone()), |residual| product.add(residual))?.into());
        let bound =
            |value: f64| if value.is_infinite() { Value::None } else { Tensor::number(Scalar::Float(value)).into() };
        match self.activation {
            "none" => Ok(Value::tensors(&input.1)[0].clone()),
            "clamp" => call("clamp", &[input, ("min", bound(self.alpha)), ("max", bound(self.beta))]),
            "leaky_relu" => call("leaky_relu", &[input, ("negative_slope", Value::Scalar(Scalar::Float(self.alpha)))]),
            "gelu_tanh" => call("gelu", &[input, ("approximate", Value::Text("tanh".into()))]),
            name => call(name, &[input]),
        }
    }

    /// Has `launch` fill the new, dense tensor `y`, given a residual that is laid out like it, and the activation.
    pub fn run(
        self,
        y: Tensor,
        launch: impl FnOnce(&Tensor, Option<&Tensor>, Option<Activation>) -> Result<()>,
    ) -> Result<Tensor> {
        let residual = match self.residual {
            // At other sizes than the traced ones, the sum may be larger than the product.
            Some(given)
                if given.dtype() != y.dtype() || !broadcasts_to(given.shape(), y.shape()) || given.is_sparse() =>
            {
                launch(&y, None, None)?;
                return self.apply(y);
            }
            Some(given) => Some(super::laid_out_as(given, y.layout())?),
            None => None,
        };
        launch(&y, residual.as_ref(), self.kernel_activation()?).map(|()| y)
    }
}
