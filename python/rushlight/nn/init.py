"""In-place weight initialisers. Each returns its tensor, records no gradient, and matches PyTorch for a seed."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable
from typing import ParamSpec

from rushlight import _C, linalg
from rushlight._C import Generator, Tensor
from rushlight._ops._define import operation
from rushlight.autograd import no_grad

__all__ = [
    "calculate_gain",
    "constant",
    "constant_",
    "dirac",
    "dirac_",
    "eye",
    "eye_",
    "kaiming_normal",
    "kaiming_normal_",
    "kaiming_uniform",
    "kaiming_uniform_",
    "normal",
    "normal_",
    "ones_",
    "orthogonal",
    "orthogonal_",
    "sparse",
    "sparse_",
    "trunc_normal_",
    "uniform",
    "uniform_",
    "xavier_normal",
    "xavier_normal_",
    "xavier_uniform",
    "xavier_uniform_",
    "zeros_",
]

_Arguments = ParamSpec("_Arguments")

_LINEAR_MAPS = ("linear", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
_GAINS = {**dict.fromkeys(_LINEAR_MAPS, 1), "sigmoid": 1, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}
# With less of the bell inside the bounds, uniform proposals are accepted more often than normal ones.
_LEAST_MASS_FOR_NORMAL_PROPOSALS = 0.3
_MOST_TRIES = 100_000


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The recommended gain for `nonlinearity`, which preserves the variance. `param` is a leaky ReLU's slope."""
    if nonlinearity == "leaky_relu":
        slope = 0.01 if param is None else param
        if isinstance(slope, bool) or not isinstance(slope, int | float):
            raise ValueError(f"calculate_gain: the slope must be a number, not {slope!r}")
        return math.sqrt(2 / (1 + slope**2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"calculate_gain: {nonlinearity!r} is not one of {', '.join(_GAINS)}, leaky_relu")
    return _GAINS[nonlinearity]


def _require_dims(name: str, tensor: Tensor, least: int, most: float = math.inf) -> None:
    if not least <= tensor.dim() <= most:
        wanted = least if least == most else f"{least} or more" if most == math.inf else f"{least} to {most}"
        raise ValueError(f"{name} needs a tensor of {wanted} dimensions, not one of shape {list(tensor.shape)}")


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """How many inputs reach one output of a weight `(out, in, *kernel)`, and how many outputs one input reaches."""
    _require_dims("an initialiser that uses fan_in and fan_out", tensor, 2)
    outputs, inputs, *kernel = tensor.shape
    return inputs * math.prod(kernel), outputs * math.prod(kernel)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    if mode.lower() not in ("fan_in", "fan_out"):
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return _calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]


# As in PyTorch, four of the initialisers are operations, which a `__torch_function__` can take over whole.
# The public initialisers call these and never each other, so that patching one of them changes only that one.


def _no_grad_uniform_(tensor: Tensor, a: float, b: float, generator: Generator | None = None) -> Tensor:
    with no_grad():
        return tensor.uniform_(a, b, generator=generator)


def _no_grad_normal_(tensor: Tensor, mean: float, std: float, generator: Generator | None = None) -> Tensor:
    with no_grad():
        return tensor.normal_(mean, std, generator=generator)


def _no_grad_fill_(tensor: Tensor, val: float) -> Tensor:
    with no_grad():
        return tensor.fill_(val)


def _no_grad_zero_(tensor: Tensor) -> Tensor:
    return _no_grad_fill_(tensor, 0)


@operation(writes="tensor", aliases="tensor", draws=True)
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draw from U(a, b)."""
    return _no_grad_uniform_(tensor, a, b, generator)


@operation(writes="tensor", aliases="tensor", draws=True)
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draw from N(mean, std²)."""
    return _no_grad_normal_(tensor, mean, std, generator)


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Draw from N(mean, std²) truncated to [a, b], by rejection sampling."""
    return _no_grad_trunc_normal_(tensor, mean, std, a, b, generator)


def _no_grad_trunc_normal_(
    tensor: Tensor, mean: float, std: float, a: float, b: float, generator: Generator | None = None
) -> Tensor:
    if tensor.is_meta:
        return tensor
    if tensor.is_complex():
        raise NotImplementedError("trunc_normal_ does not support complex numbers, which have no order")
    if not (a <= b and 0 < std < math.inf and math.isfinite(mean)):
        raise RuntimeError(
            f"trunc_normal_ needs a <= b, a finite mean and 0 < std < inf, not {a=}, {b=}, {mean=}, {std=}"
        )
    low, high = (a - mean) / std, (b - mean) / std
    mass = (math.erf(high / math.sqrt(2)) - math.erf(low / math.sqrt(2))) / 2
    peak = min(max(0.0, low), high)
    # Nothing this far from the peak is ever accepted, and proposing it would only waste the tries.
    reach = std * 1000 / max(abs(peak), 1)
    start, end = max(a, mean + peak * std - reach), min(b, mean + peak * std + reach)

    def propose() -> tuple[Tensor, Tensor]:
        values = _C.empty_like(tensor)
        if mass > _LEAST_MASS_FOR_NORMAL_PROPOSALS:
            values.normal_(mean, std, generator=generator)
            return values, (values < a) | (values > b)
        values.uniform_(start, end, generator=generator)
        log_chance = (peak**2 - ((values - mean) / std) ** 2) / 2
        return values, _C.empty_like(tensor).uniform_(generator=generator).log_() > log_chance

    values, pending = propose()
    for _ in range(_MOST_TRIES):
        if not pending.any():
            with no_grad():
                return tensor.copy_(values)
        fresh, rejected = propose()
        values, pending = _C.where(pending, fresh, values), pending & rejected
    raise RuntimeError(f"trunc_normal_: {tensor.dtype} is too coarse for {mean=} and {std=} within [{a}, {b}]")


@operation(writes="tensor", aliases="tensor")
def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with `val`."""
    return _no_grad_fill_(tensor, val)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with 1."""
    return _no_grad_fill_(tensor, 1)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with 0."""
    return _no_grad_zero_(tensor)


def eye_(tensor: Tensor) -> Tensor:
    """Make a matrix the identity."""
    _require_dims("eye_", tensor, 2, 2)
    _no_grad_zero_(tensor).detach().diagonal().fill_(1)
    return tensor


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Make a convolution's weight pass each group's channels through unchanged."""
    _require_dims("dirac_", tensor, 3, 5)
    outputs, _, *kernel = tensor.shape
    if groups < 1 or outputs % groups:
        raise ValueError(f"dirac_: {outputs} output channels are not divisible by {groups} groups")
    centre = _no_grad_zero_(tensor).detach()[(..., *(size // 2 for size in kernel))]
    centre.unflatten(0, (groups, outputs // groups)).diagonal(0, 1, 2).fill_(1)
    return tensor


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draw from U(-b, b) with b = gain * sqrt(6 / (fan_in + fan_out))."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return _no_grad_uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draw from N(0, std²) with std = gain * sqrt(2 / (fan_in + fan_out))."""
    return _no_grad_normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, a) / math.sqrt(max(_calculate_correct_fan(tensor, mode), 1))


@operation(writes="tensor", aliases="tensor", draws=True)
def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Draw from U(-b, b) with b = gain * sqrt(3 / fan). `a` is a leaky ReLU's slope."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return _no_grad_uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Draw from N(0, std²) with std = gain / sqrt(fan). `a` is a leaky ReLU's slope."""
    return _no_grad_normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Fill with `gain` times a random (semi-)orthogonal matrix. Dimensions after the first count as columns."""
    _require_dims("orthogonal_", tensor, 2)
    if not tensor.numel() or tensor.is_meta:
        return tensor
    noise = _C.randn(tensor.flatten(1).shape, generator=generator, dtype=tensor.dtype, device=tensor.device)
    wide = noise.shape[0] < noise.shape[1]
    q, r = linalg.qr(noise.t() if wide else noise)
    q = q * r.diagonal().sgn() * gain  # the signs make every orthogonal matrix equally likely
    with no_grad():
        return tensor.copy_((q.t() if wide else q).reshape(tensor.shape))


def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None) -> Tensor:
    """Draw a matrix from N(0, std²), then zero the fraction `sparsity` of each column."""
    _require_dims("sparse_", tensor, 2, 2)
    if tensor.is_meta:
        return tensor
    rows = tensor.shape[0]
    for column in _no_grad_normal_(tensor, 0.0, std, generator).detach().unbind(1):
        column[_C.randperm(rows, device="cpu")[: math.ceil(sparsity * rows)].to(tensor.device)] = 0
    return tensor


def _old_spelling(fill: Callable[_Arguments, Tensor]) -> Callable[_Arguments, Tensor]:
    @functools.wraps(fill)
    def warn_and_fill(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Tensor:
        warnings.warn(f"nn.init.{fill.__name__[:-1]} is deprecated: use {fill.__name__}", FutureWarning, stacklevel=2)
        return fill(*args, **kwargs)

    warn_and_fill.__name__ = warn_and_fill.__qualname__ = fill.__name__[:-1]
    return warn_and_fill


constant = _old_spelling(constant_)
dirac = _old_spelling(dirac_)
eye = _old_spelling(eye_)
kaiming_normal = _old_spelling(kaiming_normal_)
kaiming_uniform = _old_spelling(kaiming_uniform_)
normal = _old_spelling(normal_)
orthogonal = _old_spelling(orthogonal_)
sparse = _old_spelling(sparse_)
uniform = _old_spelling(uniform_)
xavier_normal = _old_spelling(xavier_normal_)
xavier_uniform = _old_spelling(xavier_uniform_)
