"""The tangents of the common operations. A rule answers one for the result, or a list with one for each result.

It may be of any shape and dtype that broadcast and convert to the result's.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._transforms.forward import layers
from rushlight._transforms.forward.calls import DualCall, total
from rushlight._transforms.forward.from_backward import from_partials, through_backward

Rule = Callable[[DualCall], Any]

RULES: dict[str, Rule] = {}
# The operations that are linear in some parameters taken together, and those parameters.
LINEAR: dict[str, tuple[str, ...]] = {}


def _define(names: str, rule: Rule) -> None:
    RULES.update(dict.fromkeys(names.split(), rule))


def _rule(names: str) -> Callable[[Rule], Rule]:
    def define(rule: Rule) -> Rule:
        _define(names, rule)
        return rule

    return define


def _in_each_size(names: str) -> str:
    return " ".join(f"{name}{rank}d" for name in names.split() for rank in (1, 2, 3))


# Linear operations


def linear_parameters(name: str, arguments: dict[str, Any]) -> list[str]:
    """The parameters in which this call is linear, if any."""
    if arguments.get("reduce") not in (None, "add", "sum"):
        return []
    return [own for own in LINEAR.get(name, ()) if own in arguments]


def apply_to_tangents(call: DualCall) -> Any:
    linear = linear_parameters(call.name, call.arguments)
    if any(name not in linear for name in call.tangents):
        return through_backward(call)
    return call.again(**{name: call.tangent_or_zeros(name) for name in linear})


for _parameters, _names in {
    "input": f"""clone contiguous conj_physical cumsum flip gather index_select mean neg nll_loss repeat resample
        resample_dims sum sum_to_size to fft_c2c fft_c2r fft_r2c tril triu __getitem__
        flatten reshape reshape_as unflatten {_in_each_size("avg_pool adaptive_avg_pool")}""",
    "input other": "where copy",
    "input src value": "scatter scatter_add",
    "input value": "constant_pad_nd masked_fill fill __setitem__",
    "input values": "index_put",
    "tensors": "cat stack",
    "weight": "embedding",
}.items():
    LINEAR.update(dict.fromkeys(_names.split(), tuple(_parameters.split())))
    _define(_names, apply_to_tangents)


@_rule("add sub")
def _sum(call: DualCall) -> Any:
    left, right = call.tangents.get("input"), call.tangents.get("other")
    if left is not None and right is not None:
        return call.again(input=left, other=right)
    if right is None:
        return left
    factor = call.arguments.get("alpha", 1) * (-1 if call.name == "sub" else 1)
    return right.to(call.result.dtype) * factor


# Products


@_rule("mul matmul mm bmm conv_input_grad conv_weight_grad")
def _product(call: DualCall) -> Any:
    return total(call.again(**{name: tangent}) for name, tangent in call.tangents.items())


@_rule(f"linear {_in_each_size('conv conv_transpose')}")
def _product_with_bias(call: DualCall) -> Any:
    bias, terms = call.tangents.get("bias"), []
    for name in ("input", "weight"):
        if name in call.tangents:
            terms.append(call.again(**{name: call.tangents[name], "bias": None}))
    if bias is not None:
        terms.append(bias if call.name == "linear" else bias.reshape(-1, *[1] * (call["weight"].ndim - 2)))
    return total(terms)


@_rule("div")
def _quotient(call: DualCall) -> Any:
    if call.arguments.get("rounding_mode") is not None:
        return _flat(call)
    top, bottom = call.tangents.get("input"), call.tangents.get("other")
    if bottom is not None:
        top = -(bottom * call.result) if top is None else top - bottom * call.result
    return top / call["other"]


# Element-wise functions


@_rule("ceil floor floor_divide round sign trunc")
def _flat(call: DualCall) -> Any:
    return _C.zeros_like(call.result)


def _of_one(formula: Callable[[Tensor, Tensor, Tensor], Tensor]) -> Rule:
    return lambda call: formula(call.tangents["input"], call["input"], call.result)


for _name, _formula in dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]](
    abs=lambda t, x, y: (t * x.sgn().conj()).real if x.is_complex() else t * x.sign(),
    cos=lambda t, x, y: t * -x.sin(),
    exp=lambda t, x, y: t * y,
    expm1=lambda t, x, y: t * (y + 1),
    log=lambda t, x, y: t / x,
    log1p=lambda t, x, y: t / (x + 1),
    reciprocal=lambda t, x, y: t * -(y * y),
    relu=lambda t, x, y: _C.where(x <= 0, 0, t),
    rsqrt=lambda t, x, y: t * (y**3 * -0.5),
    sigmoid=lambda t, x, y: t * (y * (1 - y)),
    sin=lambda t, x, y: t * x.cos(),
    sqrt=lambda t, x, y: t / (y * 2),
    tanh=lambda t, x, y: t * (1 - y * y),
).items():
    _define(_name, _of_one(_formula))

_elementwise = from_partials()
_define(
    """acos acosh asin asinh atan atan2 atanh clamp copysign cosh digamma elu erf erfc erfinv exp2 fmod gelu hardsigmoid
    hardswish hardtanh huber hypot leaky_relu lgamma log10 log2 maximum minimum mish polygamma remainder silu sinh
    softplus tan frac lerp nan_to_num prelu shrink threshold""",
    _elementwise,
)


@_rule("pow")
def _power(call: DualCall) -> Any:
    base, exponent = call.arguments.values()
    if isinstance(exponent, Tensor):
        return _elementwise(call)
    return _flat(call) if exponent == 0 else call.tangents["input"] * (base ** (exponent - 1) * exponent)


@_rule("dropout feature_dropout")
def _dropout(call: DualCall) -> Any:
    factors = call.again(input=_C.ones_like(call["input"]))
    dropped = factors == 0
    call.result = (call["input"] * factors).masked_fill(dropped, 0)
    return (call.tangents["input"] * factors).masked_fill(dropped, 0)


# Reductions and selections

_reduction = from_partials(
    lambda call, shares: shares.sum(call.arguments.get("dim"), call.arguments.get("keepdim", False))
)
_define("amax amin nansum prod std sum_of_squares var", _reduction)


@_rule("cummax cummin sort topk")
def _selection(call: DualCall) -> Any:
    return [call.tangents["input"].gather(call["dim"], call.result[1]), None]


@_rule("max min")
def _extreme(call: DualCall) -> Any:
    if "dim" not in call.arguments:
        return _elementwise(call) if "other" in call.arguments else _reduction(call)
    tangent, dim, indices = call.tangents["input"], call["dim"], call.result[1]
    if call["keepdim"] or not tangent.ndim:
        return [tangent.gather(dim, indices), None]
    return [tangent.gather(dim, indices.unsqueeze(dim)).squeeze(dim), None]


@_rule("eq ge gt le lt ne all any argmax argmin argsort nonzero searchsorted")
def constant(call: DualCall) -> Any:
    return None


_define(_in_each_size("max_pool adaptive_max_pool"), layers.max_pool)
RULES.update(
    batch_norm=layers.batch_norm,
    group_norm=layers.group_norm,
    layer_norm=layers.row_norm,
    log_softmax=layers.log_softmax,
    rms_norm=layers.row_norm,
    scaled_dot_product_attention=layers.attention,
    softmax=layers.softmax,
)
