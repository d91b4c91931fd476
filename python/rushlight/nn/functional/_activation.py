"""Activation functions."""

from math import inf

from rushlight import _C
from rushlight._C import Tensor, gelu, leaky_relu_, relu_, sigmoid, tanh
from rushlight._ops._common import require_float, require_inexact, require_same_dtype, upcast, wrap_dim
from rushlight._ops._define import in_place_form, operation
from rushlight._support.frames import warn

from ._shared import along, rounded_like, upcast_float

__all__ = [
    "celu",
    "celu_",
    "elu",
    "elu_",
    "gelu",
    "glu",
    "gumbel_softmax",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "hardtanh_",
    "leaky_relu",
    "leaky_relu_",
    "log_softmax",
    "logsigmoid",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "relu_",
    "rrelu",
    "rrelu_",
    "selu",
    "selu_",
    "sigmoid",
    "silu",
    "softmax",
    "softmin",
    "softplus",
    "softshrink",
    "softsign",
    "tanh",
    "tanhshrink",
    "threshold",
    "threshold_",
]
TOP_LEVEL = ["celu", "celu_", "hardshrink", "prelu", "rrelu", "rrelu_", "selu", "selu_", "threshold", "threshold_"]
TOP_LEVEL += ["_log_softmax_backward_data", "_softmax_backward_data"]

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805

in_place_on_request = operation(writes="input", writes_when="inplace", aliases="input")


@in_place_on_request
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(x, 0)`."""
    return relu_(input) if inplace else _C.relu(input)


@in_place_on_request
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`x` where it is positive, else `negative_slope * x`."""
    return leaky_relu_(input, negative_slope) if inplace else _C.leaky_relu(input, negative_slope)


@in_place_on_request
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * sigmoid(x)`."""
    require_inexact(input)
    return _C.silu_(input) if inplace else _C.silu(input)


@operation(method=True, autocast="down", node="PreluKernelBackward0")
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`x` where it is positive, else `weight * x`, with one weight in all or one for each index of dimension 1."""
    require_float(input)
    require_same_dtype(input, weight)
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        raise RuntimeError(
            f"an input of shape {list(input.shape)} takes a vector of 1 or {channels} weights, "
            f"not shape {list(weight.shape)}"
        )
    return _C.prelu(input, along(weight, 1, input.ndim) if input.ndim > 1 else weight.reshape(()))


@operation(writes="input", writes_when="inplace", aliases="input", draws="training")
def rrelu(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False
) -> Tensor:
    """`leaky_relu` whose slopes are drawn from `[lower, upper]` in training, and are their mean otherwise."""
    if not lower <= upper:
        raise RuntimeError(f"lower ({lower}) cannot be above upper ({upper})")
    if not training:
        return leaky_relu(input, (lower + upper) / 2, inplace)
    if inplace:
        return rrelu_(input, lower, upper, True)
    x = upcast_float(input)
    slopes, drawn = x.new_ones(x.shape), x <= 0
    if x.is_cpu and _C.recorder() is None:
        # PyTorch's numbers: one float64 draw for each element that needs a slope.
        slopes[drawn] = x.new_empty(int(drawn.sum()), dtype=_C.float64).uniform_(lower, upper).to(x.dtype)
    else:
        slopes.uniform_(lower, upper)
    return _C.prelu(x, slopes).to(input.dtype)


@in_place_on_request
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`x` where it is above `threshold`, else `value`."""
    if inplace:
        return threshold_(input, threshold, value)
    if input.is_floating_point():
        return _C.threshold(input, threshold, value)
    return input.masked_fill(input <= int(threshold), value)


def _held(input: Tensor, min_val: float, max_val: float, inplace: bool) -> Tensor:
    if input.is_floating_point():
        return _C.hardtanh_(input, min_val, max_val) if inplace else input.clamp(min_val, max_val)
    if input.dtype == _C.bool or (min_val <= -1 and not input.dtype.is_signed):
        raise RuntimeError(f"cannot clamp {input.dtype} between {min_val} and {max_val}")
    return (_C.clamp_ if inplace else _C.clamp)(input, int(min_val), int(max_val))


@operation(writes="input", writes_when="inplace", aliases="input", node="HardtanhBackward0")
def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """`x`, clamped between `min_val` and `max_val`."""
    if min_val > max_val:
        raise ValueError(f"min_val ({min_val}) cannot be above max_val ({max_val})")
    return _held(input, min_val, max_val, inplace)


@operation(writes="input", writes_when="inplace", aliases="input", node="HardtanhBackward0")
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`min(max(x, 0), 6)`."""
    return _held(input, 0, 6, inplace)


@in_place_on_request
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`relu6(x + 3) / 6`."""
    require_float(input)
    return _hardsigmoid_(input) if inplace else _C.hardsigmoid(input)


@in_place_on_request
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * relu6(x + 3) / 6`."""
    require_float(input)
    return _hardswish_(input) if inplace else _C.hardswish(input)


@in_place_on_request
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` where it is positive, else `alpha * (exp(x) - 1)`."""
    require_float(input)
    return elu_(input, alpha) if inplace else _C.elu(input, alpha, 1, 1)


@in_place_on_request
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` where it is positive, else `alpha * (exp(x / alpha) - 1)`."""
    if alpha == 0:
        raise RuntimeError("alpha cannot be 0")
    require_float(input)
    return celu_(input, alpha) if inplace else _C.elu(input, alpha, 1, 1 / alpha)


@in_place_on_request
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`1.0507 * elu(x, 1.6733)`, which keeps a mean of 0 and a variance of 1."""
    require_float(input)
    return selu_(input) if inplace else _C.elu(input, SELU_ALPHA, SELU_SCALE, 1)


def log_one_plus_exp(x: Tensor) -> Tensor:
    """`log(1 + exp(x))` without overflow."""
    return _C.softplus(x, 1, inf)


@operation(out=True)
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is above `threshold`."""
    require_float(input)
    return _C.softplus(input, beta, threshold)


@operation(out=True, node="LogSigmoidBackward0")
def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(x))`."""
    require_float(input)
    return _C.softplus(input, -1, inf)


@in_place_on_request
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * tanh(softplus(x))`."""
    require_float(input)
    return _mish_(input) if inplace else _C.mish(input)


@operation()
def softsign(input: Tensor) -> Tensor:
    """`x / (1 + |x|)`."""
    x = upcast(input)
    return rounded_like(x / (x.abs() + 1.0), input)


@operation()
def tanhshrink(input: Tensor) -> Tensor:
    """`x - tanh(x)`."""
    x = upcast(input)
    return rounded_like(x - x.tanh(), input)


@operation(method=True, out=True)
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`x` where `|x|` is above `lambd`, else 0."""
    require_float(input)
    return _C.shrink(input, lambd, False)


@operation(out=True)
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`x` moved towards 0 by `lambd`, and no further than 0."""
    if not lambd >= 0:
        raise RuntimeError(f"lambd must be at least 0, not {lambd}")
    require_float(input)
    return _C.shrink(input, lambd, True)


@operation(node="GluBackward0")
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """`a * sigmoid(b)`, where `a` and `b` are the two halves of dimension `dim`."""
    if input.ndim == 0 or input.shape[wrap_dim(dim, input.ndim)] % 2:
        raise RuntimeError(f"dimension {dim} of shape {list(input.shape)} must have an even size")
    values, gates = upcast_float(input).chunk(2, dim)
    return (values * gates.sigmoid()).to(input.dtype)


def _implied_dim(input: Tensor) -> int:
    dim = 0 if input.ndim in (0, 1, 3) else 1
    warn(f"calling softmax without dim is deprecated: pass dim={dim}")
    return dim


@operation()
def softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: _C.dtype | None = None) -> Tensor:
    """`exp(x) / sum(exp(x))` along `dim`, after a cast to `dtype` if that is given."""
    return _C.softmax(input, _implied_dim(input) if dim is None else dim, dtype)


@operation()
def log_softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: _C.dtype | None = None) -> Tensor:
    """`x - log(sum(exp(x)))` along `dim`, after a cast to `dtype` if that is given."""
    return _C.log_softmax(input, _implied_dim(input) if dim is None else dim, dtype)


@operation()
def softmin(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: _C.dtype | None = None) -> Tensor:
    """`softmax(-x)`."""
    return softmax(input.neg(), dim, dtype=dtype)


@operation(autocast="off")
def _softmax_backward_data(grad_output: Tensor, output: Tensor, dim: int, input_dtype: _C.dtype) -> Tensor:
    """The gradient of `softmax`'s input, from its output. Custom functions call it."""
    incoming, output = upcast(grad_output), upcast(output)
    return (output * (incoming - (incoming * output).sum(dim, keepdim=True))).to(input_dtype)


@operation(autocast="off")
def _log_softmax_backward_data(grad_output: Tensor, output: Tensor, dim: int, input_dtype: _C.dtype) -> Tensor:
    """The gradient of `log_softmax`'s input, from its output."""
    incoming = upcast(grad_output)
    return (incoming - upcast(output).exp() * incoming.sum(dim, keepdim=True)).to(input_dtype)


@operation(draws=True)
def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1) -> Tensor:
    """`softmax((logits + Gumbel noise) / tau)`. A `hard` sample is one-hot, with the gradient of the soft one."""
    if eps != 1e-10:
        warn("gumbel_softmax ignores eps")
    x = upcast_float(logits)
    waits = _C.empty(x.shape, dtype=x.dtype, device=x.device).exponential_()
    # A draw of exactly 0 would give an infinite score.
    sample = ((x - waits.clamp(min=1e-37).log()) / tau).softmax(dim)
    if hard:
        fixed = sample.detach()
        sample = _C.zeros_like(fixed).scatter_(dim, fixed.argmax(dim, True), 1) + (sample - fixed)
    return sample.to(logits.dtype)


celu_ = in_place_form(celu)
elu_ = in_place_form(elu)
hardtanh_ = in_place_form(hardtanh)
rrelu_ = in_place_form(rrelu, draws="training")
selu_ = in_place_form(selu)
threshold_ = in_place_form(threshold)
_hardsigmoid_ = in_place_form(hardsigmoid)
_hardswish_ = in_place_form(hardswish)
_mish_ = in_place_form(mish)
