//! The activations that have settings, each in one pass. `nn.functional` checks the settings.

use super::binary::result_for;
use super::compare::select;
use super::rectify::rounded_to;
use crate::autograd::Call;
use crate::promotion::accumulation_type;
use crate::{Result, Tensor, is_grad_enabled};
use rushlight_base::Primitive;
use rushlight_base::primitive::Activation;

operations! {
    /// `clamp(x + 3, 0, 6) / 6`.
    [INTERNAL] hardsigmoid(input: &Tensor) => activate("HardsigmoidBackward0", Activation::Hardsigmoid, input);
    /// `x * hardsigmoid(x)`.
    [INTERNAL] hardswish(input: &Tensor) => activate("HardswishBackward0", Activation::Hardswish, input);
    /// `scale * x` where `x` is positive, else `scale * alpha * (exp(rate * x) - 1)`.
    [INTERNAL] elu(input: &Tensor, alpha: f64, scale: f64, rate: f64)
        => activate("EluBackward0", Activation::Elu { up: scale, down: scale * alpha, rate }, input);
    /// `log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is above `threshold`.
    [INTERNAL] softplus(input: &Tensor, beta: f64, threshold: f64)
        => activate("SoftplusBackward0", Activation::Softplus { beta, threshold }, input);
    /// `x * tanh(softplus(x))`.
    [INTERNAL] mish(input: &Tensor) => activate("MishBackward0", Activation::Mish, input);
    /// `scale` times: `x² / 2` where `|x| < delta`, else `delta * (|x| - delta / 2)`.
    [INTERNAL] huber(input: &Tensor, delta: f64, scale: f64) => {
        ensure!(delta > 0.0, Runtime, "delta must be positive, not {delta}");
        activate("HuberLossBackward0", Activation::Huber { delta, scale }, input)
    };
    /// `value` where `x` is at most `threshold`, else `x`.
    [INTERNAL] threshold(input: &Tensor, threshold: f64, value: f64)
        => activate("ThresholdBackward0", Activation::Threshold { threshold, value }, input);
    /// 0 where `|x|` is at most `limit`, else `x`, moved towards 0 by `limit` if it is `soft`.
    [INTERNAL] shrink(input: &Tensor, limit: f64, soft: bool) => match soft {
        true => activate("SoftshrinkBackward0", Activation::Shrink { limit, by: limit }, input),
        false => activate("HardshrinkBackward0", Activation::Shrink { limit: rounded_to(input.dtype(), limit), by: 0.0 }, input),
    };
    /// `x`, with these numbers in place of NaN and the infinities.
    [INTERNAL] nan_to_num(input: &Tensor, nan: f64, posinf: f64, neginf: f64)
        => activate("NanToNumBackward0", Activation::NanToNum { nan, positive: posinf, negative: neginf }, input);
    /// `x - trunc(x)`.
    [INTERNAL] frac(input: &Tensor) => {
        let (y, call) = (result_for(input, input, input.require_float()?)?, Call::begin(&[input]));
        launch!(Primitive::Activate(Activation::Fraction), [input] => [&y])?;
        call.finish("FracBackward0", y, |b| grads![b; b.grad()?])
    };
}

fn activate(node: &'static str, activation: Activation, x: &Tensor) -> Result<Tensor> {
    let y = result_for(x, x, x.require_float()?)?;
    let mut call = Call::begin(&[x]);
    call.save(x)?;
    launch!(Primitive::Activate(activation), [x] => [&y])?;
    call.finish(node, y, move |b| {
        let (grad, x) = (b.grad()?, b.saved(0)?);
        if is_grad_enabled() {
            return grads![b; grad.mul(slope(activation, &x)?)?];
        }
        let dx = if grad.is_sole_owner() { grad.clone() } else { result_for(&x, &grad, grad.dtype())? };
        launch!(Primitive::ActivateBackward(activation), [&grad, &x] => [&dx])?;
        grads![b; dx]
    })
}

/// The derivative in tensor operations, for a backward pass that is itself recorded.
fn slope(activation: Activation, x: &Tensor) -> Result<Tensor> {
    let on_ramp = |value: Tensor| select(&x.abs()?.lt(3)?, value, 0);
    match activation {
        Activation::Hardsigmoid => on_ramp(Tensor::full(&[], 1.0 / 6.0, x.dtype(), x.device())?),
        Activation::Hardswish => activate("HardsigmoidBackward0", Activation::Hardsigmoid, x)?.add(on_ramp(x.div(6)?)?),
        Activation::Elu { up, down, rate } => {
            // Large values must not reach the exponential, whose infinite slope would turn their gradient into NaN.
            let positive = x.gt(0)?;
            select(&positive, up, select(&positive, 0, x)?.mul(rate)?.exp()?.mul(down * rate)?)
        }
        Activation::Softplus { beta, threshold } => select(&x.mul(beta)?.gt(threshold)?, 1, x.mul(beta)?.sigmoid()?),
        Activation::Mish => {
            let gate = activate("SoftplusBackward0", Activation::Softplus { beta: 1.0, threshold: 40.0 }, x)?.tanh()?;
            x.mul(x.sigmoid()?)?.mul(gate.mul(&gate)?.rsub(1)?)?.add(gate)
        }
        Activation::Huber { delta, scale } => super::rectify::bound(x, -delta, delta)?.mul(scale),
        Activation::Threshold { threshold, .. } => {
            x.to_dtype(accumulation_type(x.dtype()))?.le(threshold)?.bitwise_not()
        }
        Activation::Shrink { limit, .. } => x.to_dtype(accumulation_type(x.dtype()))?.abs()?.le(limit)?.bitwise_not(),
        Activation::NanToNum { .. } => x.abs()?.lt(f64::INFINITY),
        Activation::Fraction => Tensor::full(&[], 1.0, x.dtype(), x.device()),
    }
}
