"""Random numbers. `options` are those of `empty`."""

import math
from collections.abc import Sequence
from typing import Any

from rushlight import _C
from rushlight._C import Generator, Tensor

from ._common import Operand, any_invalid, any_invalid_async, is_recorded, require_float, upcast
from ._define import in_place_method, operation
from .shapes import broadcast_shapes

__all__ = ["bernoulli", "multinomial", "normal", "randint", "randint_like"]

_MOST_CATEGORIES = 1 << 24


def _with_zero_gradient(sample: Tensor, *parameters: Operand) -> Tensor:
    """Keeps a draw in the graph of its parameters, which it tells nothing."""
    for parameter in parameters:
        if isinstance(parameter, Tensor) and is_recorded(parameter):
            sample = _C.where(sample.new_ones((), dtype=_C.bool), sample, parameter.to(sample.dtype))
    return sample


def _fill_with_integers(blank: Tensor, low: int | None, high: int | None, generator: Generator | None) -> Tensor:
    if high is None:
        low, high = 0, low
    if high is None:
        raise TypeError("the upper bound is missing")
    blank.detach().random_(low or 0, high, generator=generator)
    return blank


@operation(out="dtype", draws=True)
def randint(
    low: int | None = None,
    high: int | Sequence[int] | None = None,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    dtype: _C.dtype | None = None,
    **options: Any,
) -> Tensor:
    """Random integers, uniform in `[low, high)`, as int64 by default. `low` may be omitted, and is then 0."""
    if size is None and isinstance(high, Sequence):
        high, size = None, high
    if not isinstance(size, Sequence) or isinstance(high, Sequence):
        raise TypeError("expected the bounds, followed by the size as a tuple")
    return _fill_with_integers(_C.empty(size, dtype=dtype or _C.int64, **options), low, high, generator)


@operation(draws=True)
def randint_like(
    input: Tensor,
    low: int | None = None,
    high: int | None = None,
    *,
    generator: Generator | None = None,
    **options: Any,
) -> Tensor:
    """`randint`, in the shape and dtype of `input`."""
    return _fill_with_integers(_C.empty_like(input, **options), low, high, generator)


@operation(out=True, draws=True)
def normal(
    mean: Operand,
    std: Operand = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    **options: Any,
) -> Tensor:
    """Samples normal distributions: one for each element of `mean` and `std`, or `size` samples for two numbers."""
    tensors = [parameter for parameter in (mean, std) if isinstance(parameter, Tensor)]
    if isinstance(size, Sequence):
        sample = _C.empty(size, **options)
        sample.detach().normal_(float(mean), float(std), generator=generator)
        return sample
    if options or size is not None or not tensors:
        raise TypeError("expected a tensor for mean or std and no options, or else a size")
    sample = tensors[0].new_empty(broadcast_shapes(*(tensor.shape for tensor in tensors)))
    if not isinstance(std, Tensor):
        sample.normal_(0, std, generator=generator)
    elif not any_invalid_async(~(std >= 0), "normal: std cannot be negative or NaN"):
        sample.normal_(generator=generator).mul_(std.detach())
    else:
        raise RuntimeError("std cannot be negative or NaN")
    return _with_zero_gradient(sample.add_(mean.detach() if isinstance(mean, Tensor) else mean), mean, std)


def _coin_flips(like: Tensor, p: Operand, generator: Generator | None) -> Tensor:
    if isinstance(p, Tensor):
        require_float(p)
        # On a GPU, the kernel reports a bad chance.
        chances = upcast(p.detach()).to(like.device)
        valid = like.is_cuda or not any_invalid(~((p >= 0) & (p <= 1)))
    else:
        chances, valid = like.new_full((), p, dtype=_C.float64), 0 <= p <= 1
    if not valid:
        raise RuntimeError("probabilities must be from 0 to 1")
    return _with_zero_gradient(_C.bernoulli(chances.expand(like.shape), generator=generator), p)


@operation(method=True, out=True, draws=True)
def bernoulli(input: Tensor, p: float | None = None, *, generator: Generator | None = None) -> Tensor:
    """Samples 0 or 1 for each element, with the probabilities in `input`, or with the probability `p`."""
    return _with_zero_gradient(_coin_flips(input, input if p is None else p, generator).to(input.dtype), input)


@in_place_method(draws=True)
def bernoulli_(input: Tensor, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Sets each element to 1 with probability `p`, and otherwise to 0."""
    return input.copy_(_coin_flips(input, p, generator))


def _uniform_like(input: Tensor, generator: Generator | None) -> Tensor:
    return _C.rand_like(input, dtype=_C.float64, generator=generator)


@in_place_method(draws=True)
def cauchy_(input: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fills the tensor from the density `sigma / (pi * ((x - median)² + sigma²))`."""
    require_float(input, RuntimeError)
    if not sigma > 0:
        raise RuntimeError(f"sigma must be positive, not {sigma}")
    return input.copy_(((_uniform_like(input, generator) - 0.5) * math.pi).tan() * sigma + median)


@in_place_method(draws=True)
def log_normal_(input: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Generator | None = None) -> Tensor:
    """Fills the tensor with numbers whose logarithm is normal, with this `mean` and `std`."""
    require_float(input)
    if not std > 0:
        raise RuntimeError(f"std must be positive, not {std}")
    # Gaps between the elements have them drawn one at a time, which is PyTorch's order.
    draws = input.new_empty((*input.shape, 2), dtype=_C.float64)[..., 0]
    return input.copy_(draws.normal_(mean, std, generator=generator).exp_())


@in_place_method(draws=True)
def geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fills the tensor with the number of trials up to the first success, where each succeeds with probability `p`."""
    if not 0 < p < 1:
        raise RuntimeError(f"p must be strictly between 0 and 1, not {p}")
    return input.copy_((_uniform_like(input, generator).clamp(min=2.0**-53).log() / math.log1p(-p)).ceil())


@operation(method=True, out="exact", draws=True)
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Samples `num_samples` indices for each row, with probabilities proportional to the row's weights."""
    require_float(input, RuntimeError)
    if input.ndim not in (1, 2) or not 0 < input.shape[-1] <= _MOST_CATEGORIES:
        raise RuntimeError(
            f"expected a vector or matrix with 1 to 2**24 weights per row, not shape {list(input.shape)}"
        )
    if num_samples <= 0 or (num_samples > input.shape[-1] and not replacement):
        raise RuntimeError(f"cannot draw {num_samples} of {input.shape[-1]} indices with replacement={replacement}")
    weights = upcast(input.detach())
    rule = "the weights must be finite and non-negative, and each row needs at least one positive weight"
    if any_invalid_async(
        ~(((weights >= 0) & (weights < math.inf)).all() & (weights > 0).any(-1)), f"multinomial: {rule}"
    ):
        raise RuntimeError(rule)
    if replacement and num_samples > 1:
        bounds = weights.to(_C.float64).cumsum(-1)
        points = _C.rand((*input.shape[:-1], num_samples), dtype=_C.float64, device=input.device, generator=generator)
        return _C.searchsorted(bounds / bounds[..., -1:], points, True)
    # A race: each index arrives after an exponential wait whose rate is its weight.
    waits = _C.empty_like(weights).exponential_(generator=generator)
    speeds = (weights / waits).masked_fill(weights == 0, -1)
    return speeds.argmax(-1, True) if num_samples == 1 else speeds.topk(num_samples)[1]
