//! Element-wise functions of one tensor.

use super::binary::fused_gradient;
use super::copy::result_layout;
use crate::autograd::Call;
use crate::promotion::{check_cast, float_or_default};
use crate::registry::Operation;
use crate::{DType, Result, Tensor};
use rushlight_base::Primitive;
use rushlight_base::primitive::{BinaryOp, UnaryOp};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LN_10};

/// What happens to integers and bools.
#[derive(Clone, Copy, PartialEq)]
enum Domain {
    /// They become the default float type.
    Float,
    /// Integers stay integers.
    Number,
    /// Integers are their own result.
    Rounding,
    /// Nothing else is allowed.
    Bits,
}

/// What the derivative needs.
#[derive(Clone, Copy)]
enum Keeps {
    Input,
    Output,
    Nothing,
}

/// Each row is `name: primitive, domain, what is kept, |gradient, kept| the input's gradient`.
macro_rules! table {
    ($($(#[doc = $doc:literal])* [$flags:expr] $name:ident: $op:ident $(($order:expr))?, $domain:ident, $keeps:ident, $derivative:expr;)*) => {
        impl Tensor {$(
            $(#[doc = $doc])*
            pub fn $name(&self) -> Result<Tensor> {
                rows::$name(self, false)
            }
        )*}

        mod rows {
            use super::*;
            $(pub fn $name(x: &Tensor, in_place: bool) -> Result<Tensor> {
                let derivative: fn(Tensor, &Tensor) -> Result<Tensor> = $derivative;
                let node = const { node_name(UnaryOp::$op$(($order))?, concat!(stringify!($op), "Backward0")) };
                apply(UnaryOp::$op$(($order))?, node, Domain::$domain, Keeps::$keeps, derivative, x, in_place)
            })*
        }

        pub(crate) static TABLE: &[Operation] = &[$(
            operation!(stringify!($name), concat!($($doc),*), $flags, (input: &Tensor) => input.$name()),
            operation!(concat!(stringify!($name), "_"), concat!("In place:", $($doc),*), $flags & !OUT_CAST | IN_PLACE,
                (input: &Tensor) => rows::$name(input, true).map(drop)),
        )*];
    };
}

table! {
    /// `-x`.
    [BOTH | OUT_CAST | SPARSE] neg: Neg, Number, Nothing, |g, _| g.neg();
    /// `|x|`.
    [BOTH | OUT_CAST | KEEPS_ZERO] abs: Abs, Number, Input, |g, x| g.mul(x.sign()?);
    /// -1, 0 or 1, by the sign of `x`.
    [BOTH | OUT_CAST | NO_IN_PLACE_FUNCTION | KEEPS_ZERO] sign: Sign, Number, Nothing, flat;
    /// Every bit of an integer or bool flipped.
    [BOTH | OUT_CAST | NO_IN_PLACE_FUNCTION] bitwise_not: BitwiseNot, Bits, Nothing, flat;
    /// The greatest whole number not above `x`.
    [BOTH | OUT_CAST | KEEPS_ZERO] floor: Floor, Rounding, Nothing, flat;
    /// The least whole number not below `x`.
    [BOTH | OUT_CAST | KEEPS_ZERO] ceil: Ceil, Rounding, Nothing, flat;
    /// The nearest whole number; halves go to the even one.
    [BOTH | OUT_CAST | KEEPS_ZERO] round: Round, Rounding, Nothing, flat;
    /// `x` without its fraction.
    [BOTH | OUT_CAST | KEEPS_ZERO] trunc: Trunc, Rounding, Nothing, flat;
    /// `1 / x`.
    [BOTH | OUT_CAST] reciprocal: Reciprocal, Float, Output, |g, y| g.neg()?.mul(y.mul(y)?);
    /// The square root.
    [BOTH | OUT_CAST | KEEPS_ZERO] sqrt: Sqrt, Float, Output, |g, y| g.div(y.mul(2)?);
    /// `1 / sqrt(x)`.
    [BOTH | OUT_CAST] rsqrt: Rsqrt, Float, Output, |g, y| g.mul(-0.5)?.mul(y.pow(3)?);
    /// `e ** x`.
    [BOTH | OUT_CAST] exp: Exp, Float, Output, |g, y| g.mul(y);
    /// `2 ** x`.
    [BOTH | OUT_CAST] exp2: Exp2, Float, Output, |g, y| g.mul(y)?.mul(LN_2);
    /// `exp(x) - 1`, accurate near 0.
    [BOTH | OUT_CAST | KEEPS_ZERO] expm1: Expm1, Float, Output, |g, y| g.mul(y.add(1)?);
    /// The natural logarithm.
    [BOTH | OUT_CAST] log: Log, Float, Input, |g, x| g.div(x);
    /// The logarithm to base 2.
    [BOTH | OUT_CAST] log2: Log2, Float, Input, |g, x| g.div(x.mul(LN_2)?);
    /// The logarithm to base 10.
    [BOTH | OUT_CAST] log10: Log10, Float, Input, |g, x| g.div(x.mul(LN_10)?);
    /// `log(1 + x)`, accurate near 0.
    [BOTH | OUT_CAST | KEEPS_ZERO] log1p: Log1p, Float, Input, |g, x| g.div(x.add(1)?);
    /// The sine of `x` radians.
    [BOTH | OUT_CAST | KEEPS_ZERO] sin: Sin, Float, Input, |g, x| g.mul(x.cos()?);
    /// The cosine of `x` radians.
    [BOTH | OUT_CAST] cos: Cos, Float, Input, |g, x| g.mul(x.sin()?.neg()?);
    /// The tangent of `x` radians.
    [BOTH | OUT_CAST | KEEPS_ZERO] tan: Tan, Float, Output, |g, y| g.mul(y.mul(y)?.add(1)?);
    /// The inverse sine.
    [BOTH | OUT_CAST | KEEPS_ZERO] asin: Asin, Float, Input, |g, x| g.mul(x.mul(x)?.rsub(1)?.rsqrt()?);
    /// The inverse cosine.
    [BOTH | OUT_CAST] acos: Acos, Float, Input, |g, x| g.mul(x.mul(x)?.rsub(1)?.rsqrt()?.neg()?);
    /// The inverse tangent.
    [BOTH | OUT_CAST | KEEPS_ZERO] atan: Atan, Float, Input, |g, x| g.div(x.mul(x)?.add(1)?);
    /// The hyperbolic sine.
    [BOTH | OUT_CAST | KEEPS_ZERO] sinh: Sinh, Float, Input, |g, x| g.mul(x.cosh()?);
    /// The hyperbolic cosine.
    [BOTH | OUT_CAST] cosh: Cosh, Float, Input, |g, x| g.mul(x.sinh()?);
    /// The hyperbolic tangent.
    [BOTH | OUT_CAST | KEEPS_ZERO] tanh: Tanh, Float, Output, |g, y| fused_gradient(BinaryOp::TanhBackward, g, y, |y| y.mul(y)?.rsub(1));
    /// The inverse hyperbolic sine.
    [BOTH | OUT_CAST | KEEPS_ZERO] asinh: Asinh, Float, Input, |g, x| g.mul(x.mul(x)?.add(1)?.rsqrt()?);
    /// The inverse hyperbolic cosine.
    [BOTH | OUT_CAST] acosh: Acosh, Float, Input, |g, x| g.mul(acosh_slope(x)?);
    /// The inverse hyperbolic tangent.
    [BOTH | OUT_CAST | KEEPS_ZERO] atanh: Atanh, Float, Input, |g, x| g.div(x.mul(x)?.rsub(1)?);
    /// The error function.
    [BOTH | OUT_CAST | KEEPS_ZERO] erf: Erf, Float, Input, |g, x| g.mul(bell(x)?);
    /// `1 - erf(x)`, accurate for large `x`.
    [BOTH | OUT_CAST] erfc: Erfc, Float, Input, |g, x| g.mul(bell(x)?.neg()?);
    /// The inverse of the error function.
    [BOTH | OUT_CAST | NO_IN_PLACE_FUNCTION | KEEPS_ZERO] erfinv: Erfinv, Float, Output, |g, y| g.div(bell(y)?);
    /// The logarithm of the gamma function's magnitude.
    [BOTH | OUT_CAST | NO_IN_PLACE_FUNCTION] lgamma: Lgamma, Float, Input, |g, x| g.mul(x.digamma()?);
    /// The derivative of `lgamma`.
    [BOTH | OUT_CAST | NO_IN_PLACE_FUNCTION] digamma: Polygamma(0), Float, Input, |g, x| g.mul(polygamma(1, x)?);
    /// `1 / (1 + exp(-x))`.
    [BOTH | OUT_CAST] sigmoid: Sigmoid, Float, Output, |g, y| fused_gradient(BinaryOp::SigmoidBackward, g, y, |y| y.mul(y.rsub(1)?));
    /// `x * sigmoid(x)`.
    [INTERNAL] silu: Silu, Float, Input, |g, x| fused_gradient(BinaryOp::SiluBackward, g, x, silu_slope);
}

operations! {
    [BOTH | OUT_CAST] round(input: &Tensor; decimals: i64) => round_to(input, decimals);
    [BOTH | IN_PLACE] round_(input: &Tensor; decimals: i64) => input.update_by_copy(false, |input| round_to(input, decimals));
    /// The `n`-th derivative of `digamma`.
    [FUNCTION | OUT_CAST] polygamma(n: i64, input: &Tensor) => polygamma(n, input);
    /// The `n`-th derivative of `digamma`.
    [METHOD | COPIES_BACK] polygamma(input: &Tensor, n: i64) => polygamma(n, input);
    /// `x` times the standard normal distribution function of `x`, exact or with the `"tanh"` approximation.
    [INTERNAL | OUT] gelu(input: &Tensor, approximate: &str = "none") => gelu(input, approximate);
}

/// PyTorch's name for a row's node.
const fn node_name(op: UnaryOp, usual: &'static str) -> &'static str {
    match op {
        UnaryOp::Log1p => "Log1PBackward0",
        UnaryOp::Polygamma(0) => "DigammaBackward0",
        _ => usual,
    }
}

fn apply<D>(
    op: UnaryOp,
    node: &'static str,
    domain: Domain,
    keeps: Keeps,
    derivative: D,
    x: &Tensor,
    in_place: bool,
) -> Result<Tensor>
where
    D: Fn(Tensor, &Tensor) -> Result<Tensor> + Send + Sync + 'static,
{
    if x.is_sparse() && op == UnaryOp::Neg {
        return if in_place { x.mul_(-1).map(|()| x.clone()) } else { x.mul(-1) };
    }
    let dtype = match domain {
        Domain::Float => float_or_default(x.dtype()),
        Domain::Bits => x.require("integers or bools", |dtype| !dtype.is_inexact())?,
        _ if op == UnaryOp::Abs && x.dtype().is_complex() && !in_place => return x.magnitude(),
        _ if op == UnaryOp::Sign => x.dtype(),
        _ => x.require("numbers (to invert a mask, use ~)", |dtype| dtype != DType::Bool)?,
    };
    let mut call = if in_place {
        check_cast(dtype, x.dtype()).and_then(|()| Call::begin_in_place(&[x]))?
    } else {
        Call::begin(&[x])
    };
    match keeps {
        Keeps::Input => call.save(x)?,
        Keeps::Output => call.save_output(0),
        Keeps::Nothing => {}
    }
    let y = if in_place { x.clone() } else { Tensor::allocate(result_layout(x.shape(), &[x]), dtype, x.device())? };
    let unchanged =
        (domain == Domain::Rounding && !dtype.is_inexact()) || (op == UnaryOp::Sign && dtype == DType::Bool);
    launch!(if unchanged { Primitive::Copy } else { Primitive::Unary(op) }, [&x.to_dtype(dtype)?] => [&y])?;
    call.finish(node, y, move |b| {
        let grad = b.grad()?;
        let kept = if let Keeps::Nothing = keeps { grad.clone() } else { b.saved(0)? };
        grads![b; derivative(grad, &kept)?]
    })
}

/// The gradient of a step function.
fn flat(grad: Tensor, _: &Tensor) -> Result<Tensor> {
    grad.new_zeros(grad.shape())
}

/// The derivative of `erf`.
fn bell(x: &Tensor) -> Result<Tensor> {
    x.mul(x)?.neg()?.exp()?.mul(FRAC_2_SQRT_PI)
}

/// The square would leave the branch of a complex number's root.
fn acosh_slope(x: &Tensor) -> Result<Tensor> {
    if x.dtype().is_complex() { x.add(1)?.rsqrt()?.mul(x.sub(1)?.rsqrt()?) } else { x.mul(x)?.sub(1)?.rsqrt() }
}

fn silu_slope(x: &Tensor) -> Result<Tensor> {
    let gate = x.sigmoid()?;
    gate.mul(x.mul(gate.rsub(1)?)?.add(1)?)
}

fn polygamma(order: i64, x: &Tensor) -> Result<Tensor> {
    let Ok(n) = u32::try_from(order) else { bail!(Runtime, "the order must be from 0 to {}, not {order}", u32::MAX) };
    let derivative = move |g: Tensor, x: &Tensor| g.mul(polygamma(order + 1, x)?);
    apply(UnaryOp::Polygamma(n), "PolygammaBackward0", Domain::Float, Keeps::Input, derivative, x, false)
}

fn round_to(x: &Tensor, decimals: i64) -> Result<Tensor> {
    if decimals == 0 {
        return x.round();
    }
    let dtype = x.require_float()?;
    let wide = x.to_dtype(crate::promotion::accumulation_type(dtype))?;
    let scale = 10f64.powf(decimals.unsigned_abs() as f64);
    let rounded =
        if decimals > 0 { wide.mul(scale)?.round()?.div(scale)? } else { wide.div(scale)?.round()?.mul(scale)? };
    rounded.to_dtype(dtype)
}

fn gelu(x: &Tensor, approximate: &str) -> Result<Tensor> {
    const CUBIC: f64 = 0.044715;
    const STEEPNESS: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    type Slope = fn(&Tensor) -> Result<Tensor>;
    let exact: Slope = |x| {
        let scaled = x.mul(FRAC_1_SQRT_2)?;
        scaled.erf()?.add(1)?.add(scaled.mul(bell(&scaled)?)?)?.mul(0.5)
    };
    let with_tanh: Slope = |x| {
        let square = x.mul(x)?;
        let gate = x.mul(square.mul(CUBIC)?.add(1)?)?.mul(STEEPNESS)?.tanh()?;
        let inner_slope = square.mul(3.0 * CUBIC)?.add(1)?.mul(STEEPNESS)?;
        gate.add(1)?.add(x.mul(gate.mul(&gate)?.rsub(1)?)?.mul(inner_slope)?)?.mul(0.5)
    };
    let (op, gradient, slope) = match approximate {
        "none" => (UnaryOp::Gelu, BinaryOp::GeluBackward, exact),
        "tanh" => (UnaryOp::GeluTanh, BinaryOp::GeluTanhBackward, with_tanh),
        _ => bail!(Runtime, "approximate must be \"none\" or \"tanh\", not {approximate:?}"),
    };
    x.require_float()?;
    apply(op, "GeluBackward0", Domain::Float, Keeps::Input, move |g, x| fused_gradient(gradient, g, x, slope), x, false)
}
