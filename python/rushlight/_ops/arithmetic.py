"""Element-wise arithmetic and mathematical functions."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support.tuples import NamedResult, named_result

from ._common import (
    FLOAT8_TYPES,
    Number,
    Operand,
    accumulation_type,
    as_tensors,
    can_branch_on_values,
    common_type,
    floating,
    is_inexact,
    is_recorded,
    require_float,
    require_inexact,
    require_real,
    require_same_dtype,
)
from ._define import in_place_form, in_place_method, operation
from ._derivatives import with_derivatives
from .limits import finfo

__all__ = [
    "addcdiv",
    "addcmul",
    "clamp_max",
    "clamp_max_",
    "clamp_min",
    "clamp_min_",
    "deg2rad",
    "deg2rad_",
    "fill",
    "float_power",
    "fmax",
    "fmin",
    "frac",
    "frac_",
    "frexp",
    "gcd",
    "gcd_",
    "heaviside",
    "lcm",
    "lcm_",
    "ldexp",
    "ldexp_",
    "lerp",
    "logaddexp",
    "logaddexp2",
    "logit",
    "logit_",
    "mvlgamma",
    "nan_to_num",
    "nan_to_num_",
    "positive",
    "rad2deg",
    "rad2deg_",
    "rsub",
    "sinc",
    "sinc_",
    "square",
    "square_",
    "true_divide",
    "xlogy",
    "xlogy_",
]

elementwise = operation(method=True, in_place=True, out=True)


def in_floats(formula: Callable[..., Tensor], *operands: Operand) -> Tensor:
    """Evaluates a formula whose result is floating-point, rounding to a 16-bit type only at the end."""
    dtype = floating(common_type(*operands))
    return formula(*as_tensors(accumulation_type(dtype), *operands)).to(dtype)


@operation(method=True, aliases="input")
def positive(input: Tensor) -> Tensor:
    """`+input`."""
    if input.dtype == _C.bool:
        raise RuntimeError("bool tensors have no sign")
    return input


setattr(Tensor, "__pos__", Tensor.positive)  # noqa: B010


@operation()
def rsub(input: Tensor, other: Operand, alpha: Number = 1) -> Tensor:
    """`other - alpha * input`."""
    if not isinstance(input, Tensor):
        raise TypeError(f"expected a tensor, not {type(input).__name__}")
    return _C.sub(other, input, alpha=alpha)


@elementwise
def true_divide(input: Operand, other: Operand) -> Tensor:
    """`input / other`, in floating point."""
    return _C.div(input, other)


@elementwise
def square(input: Tensor) -> Tensor:
    """`input ** 2`."""
    return input.pow(2)


def _widest(*operands: Operand) -> _C.dtype:
    return _C.promote_types(floating(common_type(*operands)), _C.float64)


@operation(method=True, out="exact")
def float_power(input: Operand, exponent: Operand) -> Tensor:
    """`input ** exponent`, in float64 or complex128."""
    return _C.pow(*as_tensors(_widest(input, exponent), input, exponent))


@in_place_method()
def float_power_(input: Tensor, exponent: Operand) -> Tensor:
    """`float_power`, in place on a float64 or complex128 tensor."""
    if input.dtype != _widest(input, exponent):
        raise RuntimeError(f"the result is {_widest(input, exponent)}, but the tensor is {input.dtype}")
    return input.pow_(exponent)


@elementwise
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """`input * 2 ** other`."""
    # Neither half of the exponent overflows unless the result does.
    return in_floats(
        lambda x, n: x * (half := (n.real / 2).trunc().nan_to_num(0, 0, 0)).exp2() * (n - half).exp2(), input, other
    )


@operation(method=True, out="exact")
def frexp(input: Tensor) -> NamedResult:
    """Splits `input` into a `mantissa` of magnitude in [0.5, 1) and an int32 `exponent`. `ldexp` is the inverse."""
    require_float(input, RuntimeError)
    x = input.to(accumulation_type(input.dtype))
    if can_branch_on_values(x) and x.numel() and not is_recorded(x):
        integer, shift, bias = (_C.int32, 23, 126) if x.dtype == _C.float32 else (_C.int64, 52, 1022)
        bits = x.detach().view(integer)
        exponent = (bits >> shift).bitwise_and_(2 * bias + 3).sub_(bias).masked_fill_(x == 0, 0)
        # Without denormals, infinities and NaN, the exponent's field says all.
        if exponent.min() > -bias and exponent.max() < bias + 3:
            parts = (bits - (exponent << shift)).view(x.dtype).to(input.dtype), exponent.to(_C.int32)
            return named_result("frexp", ("mantissa", "exponent"), parts)
    guess = _C.nan_to_num(x.detach().abs().log2(), -1, -1, -1).floor() + 1
    # Neither half of the power overflows.
    half = (guess * -0.5).trunc()
    scaled = x * half.exp2() * (-guess - half).exp2()
    # Next to a power of two, the rounded logarithm is off by one. This is -1, 0 or 1, and 0 at 0, infinity and NaN.
    size = _C.threshold(_C.nan_to_num(scaled.detach().abs(), 0.5, 0.5, 0.5), 0, 0.5)
    error = (size * 2).floor().clamp(0, 2) - 1
    results = (scaled * (-error).exp2()).to(input.dtype), (guess + error).to(_C.int32)
    return named_result("frexp", ("mantissa", "exponent"), results)


@operation(method=True, in_place=True, out=True, keeps_zero=True)
def frac(input: Tensor) -> Tensor:
    """`input - trunc(input)`."""
    require_float(input)
    return _C.frac(input)


@elementwise
def deg2rad(input: Tensor) -> Tensor:
    """Converts degrees to radians."""
    require_real(input)
    return input.mul(math.pi / 180)


@elementwise
def rad2deg(input: Tensor) -> Tensor:
    """Converts radians to degrees."""
    require_real(input)
    return input.mul(180 / math.pi)


@operation(method=True, in_place=True, out=True, node="ClampMinBackward0")
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """`maximum(input, min)`."""
    return input.clamp(min=min)


@operation(method=True, in_place=True, out=True, node="ClampMaxBackward0")
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """`minimum(input, max)`."""
    return input.clamp(max=max)


def _unless_nan(choose: Callable[[Tensor, Tensor], Tensor], input: Tensor, other: Tensor) -> Tensor:
    def formula(x: Tensor, y: Tensor) -> Tensor:
        return _C.where(y.ne(y), x, _C.where(x.ne(x), y, choose(x, y)))

    def share(grad: Tensor, own: Tensor, rival: Tensor) -> Tensor:
        # As in `maximum`, a NaN is no loser, and so takes a gradient too.
        loses = (choose(own, rival) != own) & (own == own) & (rival == rival)
        return _C.where(own == rival, grad / 2, grad).masked_fill(loses, 0)

    return with_derivatives(formula, [share, lambda grad, x, y: share(grad, y, x)], input, other)


@operation(method=True, out=True)
def fmax(input: Tensor, other: Tensor) -> Tensor:
    """The element-wise maximum, which ignores a NaN unless both operands are NaN."""
    return _unless_nan(_C.maximum, input, other)


@operation(method=True, out=True)
def fmin(input: Tensor, other: Tensor) -> Tensor:
    """The element-wise minimum, which ignores a NaN unless both operands are NaN."""
    return _unless_nan(_C.minimum, input, other)


@elementwise
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """0 where `input` is negative, `values` where it is 0, and 1 where it is positive."""
    require_same_dtype(input, values)
    return _C.where(input == 0, values, (input > 0).to(input.dtype))


@operation(method=True, in_place=True, out=True, node="NanToNumBackward0", keeps_zero=True)
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replaces NaN and the infinities: by default with 0 and the largest finite values."""
    if input.dtype.is_complex:
        return _C.view_as_complex(nan_to_num(_C.view_as_real(input), nan, posinf, neginf).contiguous())
    if not input.is_floating_point():
        return input.clone()
    largest, x = finfo(input.dtype).max, input.float() if input.dtype in FLOAT8_TYPES else input
    limits = largest if posinf is None else posinf, -largest if neginf is None else neginf
    return _C.nan_to_num(x, 0.0 if nan is None else nan, *limits).to(input.dtype)


def _add_scaled(input: Tensor, operands: tuple[Any, ...], value: Operand, *, divide: bool, in_place: bool) -> Tensor:
    if len(operands) > 2:
        # Older code gives the value first.
        if len(operands) > 3 or value != 1:
            raise TypeError("expected two tensors and one value")
        value = operands[0]
    first, second = operands[-2:]
    dtype = input.dtype
    if not dtype == first.dtype == second.dtype:
        dtype = common_type(input, first, second)
    if divide and not (is_inexact(first.dtype) or is_inexact(second.dtype)):
        raise RuntimeError(f"{first.dtype} cannot be divided by {second.dtype}: convert one to floating point")
    if dtype == _C.bool:
        raise NotImplementedError("bool tensors are not supported")
    wide = accumulation_type(dtype)
    first, second = first.to(wide), second.to(wide)
    term, scale = first / second if divide else first * second, value if is_inexact(dtype) else int(value)
    if isinstance(scale, Tensor):
        term, scale = term * scale, 1
    return input.add_(term, alpha=scale) if in_place else input.add(term, alpha=scale).to(dtype)


@operation(method=True, out=True, node="AddcmulBackward0")
def addcmul(input: Tensor, tensor1: Operand, tensor2: Tensor, *last: Tensor, value: Operand = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    return _add_scaled(input, (tensor1, tensor2, *last), value, divide=False, in_place=False)


@in_place_method()
def addcmul_(input: Tensor, tensor1: Operand, tensor2: Tensor, *last: Tensor, value: Operand = 1) -> Tensor:
    """`addcmul`, in place."""
    return _add_scaled(input, (tensor1, tensor2, *last), value, divide=False, in_place=True)


@operation(method=True, out=True, node="AddcdivBackward0")
def addcdiv(input: Tensor, tensor1: Operand, tensor2: Tensor, *last: Tensor, value: Operand = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
    return _add_scaled(input, (tensor1, tensor2, *last), value, divide=True, in_place=False)


@in_place_method()
def addcdiv_(input: Tensor, tensor1: Operand, tensor2: Tensor, *last: Tensor, value: Operand = 1) -> Tensor:
    """`addcdiv`, in place."""
    return _add_scaled(input, (tensor1, tensor2, *last), value, divide=True, in_place=True)


@operation(method=True, in_place=True, out=True, node="LerpBackward0")
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """Linear interpolation: `input + weight * (end - input)`, exact at both ends."""
    require_same_dtype(input, end, *([weight] if isinstance(weight, Tensor) and weight.ndim else []))
    dtype = common_type(input, weight) if isinstance(weight, Tensor) else input.dtype
    if not dtype.is_floating_point:
        require_inexact(input)
    if dtype.is_floating_point and isinstance(weight, (int, float)):
        return _C.lerp(input, end, weight)
    start, end = as_tensors(accumulation_type(dtype), input, end)
    span = end - start
    if not isinstance(weight, Tensor):
        result = start.add(span, alpha=weight) if abs(weight) < 0.5 else end.add(span, alpha=weight - 1)
        return result.to(dtype)
    weight = weight.to(span.dtype)
    near_start = weight.abs() < 0.5
    return (_C.where(near_start, start, end) + span * _C.where(near_start, weight, weight - 1)).to(dtype)


@elementwise
def sinc(input: Tensor) -> Tensor:
    """`sin(pi * x) / (pi * x)`, and 1 at 0."""

    def formula(x: Tensor) -> Tensor:
        angle, zero = x * math.pi, x == 0
        away, near = angle.masked_fill(zero, 1), _C.where(zero, angle, 0)
        return _C.where(zero, 1 - near * near / 6, away.sin() / away)

    return in_floats(formula, input)


@elementwise
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """`log(x / (1 - x))`, after clamping `x` to `[eps, 1 - eps]` if `eps` is given."""

    require_real(input)

    def formula(x: Tensor) -> Tensor:
        if eps is not None and eps >= 0:
            x = _C.where(x < eps, eps, _C.where(x > 1 - eps, 1 - eps, x))
        return x.log() - (1 - x).log()

    def derivative(grad: Tensor, x: Tensor) -> Tensor:
        if eps is None or eps < 0:
            return _C.where((x < 0) | (x > 1), math.nan, grad / (x * (1 - x)))
        outside = (x < eps) | (x > 1 - eps)
        return (grad / (x * (1 - x)).masked_fill(outside, 1)).masked_fill(outside, 0)

    return in_floats(partial(with_derivatives, formula, [derivative]), input)


def times_logarithm(input: Operand, other: Operand, logarithm: Callable[[Tensor], Tensor], pole: float) -> Tensor:
    """`input * logarithm(other)`, where 0 times anything but a NaN argument is 0."""

    def formula(x: Tensor, y: Tensor) -> Tensor:
        return x * logarithm(_C.where((x == 0) & ((y <= pole) | (y == math.inf)), pole + 1, y))

    derivatives = [
        lambda grad, x, y: formula(grad, y).masked_fill((x == 0) & (y <= pole), 0),
        lambda grad, x, y: grad * x / (y - pole),
    ]
    return in_floats(partial(with_derivatives, formula, derivatives), input, other)


@elementwise
def xlogy(input: Operand, other: Operand) -> Tensor:
    """`input * log(other)`, and 0 where `input` is 0 unless `other` is NaN."""
    return times_logarithm(input, other, _C.log, 0.0)


def _log_of_sum(input: Tensor, other: Tensor, log_base: float) -> Tensor:
    def formula(x: Tensor, y: Tensor) -> Tensor:
        if not x.is_complex():
            # Equal infinities have no gap, and a NaN comes through the maximum.
            gap = _C.nan_to_num((x - y).abs(), 0, math.inf, -math.inf)
            return _C.maximum(x, y) - _C.softplus(gap, -log_base, math.inf)
        first_leads = x.real >= y.real
        high, low = _C.where(first_leads, x, y), _C.where(first_leads, y, x)
        gap = (low - high).masked_fill((x == y) & (x.real.abs() == math.inf), 0)
        return high + (gap * log_base).exp().log1p() / log_base

    def share(grad: Tensor, own: Tensor, rival: Tensor) -> Tensor:
        return grad * ((own - rival) * log_base).sigmoid().conj()

    if not is_inexact(other.dtype):
        require_inexact(input)
    return in_floats(partial(with_derivatives, formula, [share, lambda grad, x, y: share(grad, y, x)]), input, other)


@operation(method=True, out=True, node="LogaddexpBackward0")
def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """`log(exp(input) + exp(other))`, without overflow."""
    return _log_of_sum(input, other, 1.0)


@operation(method=True, out=True)
def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """`log2(2 ** input + 2 ** other)`, without overflow."""
    return _log_of_sum(input, other, math.log(2))


@elementwise
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the gamma function in `p` dimensions."""
    if p < 1:
        raise RuntimeError(f"p must be at least 1, not {p}")

    def formula(x: Tensor) -> Tensor:
        shifts = _C.arange(p, dtype=x.dtype, device=x.device) / 2
        return (x.unsqueeze(-1) - shifts).lgamma().sum(-1) + p * (p - 1) / 4 * math.log(math.pi)

    return in_floats(formula, input)


@elementwise
def gcd(input: Tensor, other: Tensor) -> Tensor:
    """The greatest common divisor of integers. That of 0 and 0 is 0."""
    dtype = common_type(input, other)
    if is_inexact(dtype) or dtype == _C.bool:
        raise NotImplementedError(f"expected integers, not {dtype}")
    return _C.gcd(input, other)


@elementwise
def lcm(input: Tensor, other: Tensor) -> Tensor:
    """The least common multiple of integers, or 0 if either is 0."""
    divisor = gcd(input, other)
    return (input.to(divisor.dtype) // divisor.masked_fill(divisor == 0, 1) * other).abs()


@operation()
def fill(input: Tensor, value: Operand) -> Tensor:
    """A copy of `input` with `value` everywhere."""
    return (input.clone() if is_recorded(input) else _C.empty_like(input)).fill_(value)


clamp_max_ = in_place_form(clamp_max)
clamp_min_ = in_place_form(clamp_min)
deg2rad_ = in_place_form(deg2rad)
frac_ = in_place_form(frac)
gcd_ = in_place_form(gcd)
lcm_ = in_place_form(lcm)
ldexp_ = in_place_form(ldexp)
logit_ = in_place_form(logit)
nan_to_num_ = in_place_form(nan_to_num)
rad2deg_ = in_place_form(rad2deg)
sinc_ = in_place_form(sinc)
square_ = in_place_form(square)
xlogy_ = in_place_form(xlogy)
