"""Reductions, differences and counts."""

import math

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support.tuples import NamedResult, as_integer, named_result

from ._common import (
    Dims,
    Number,
    any_invalid,
    int_item,
    is_inexact,
    require_float,
    require_inexact,
    require_real,
    require_values,
    upcast,
    wrap_dim,
)
from ._define import operation
from ._derivatives import with_derivatives
from ._sizes import is_symbol, needs_empty_case, one_if_positive, sym_max
from .arithmetic import in_floats
from .shapes import with_rank

__all__ = [
    "aminmax",
    "bincount",
    "corrcoef",
    "count_nonzero",
    "cov",
    "cumulative_trapezoid",
    "diff",
    "histc",
    "logsumexp",
    "nanmean",
    "nansum",
    "std_mean",
    "trapezoid",
    "var_mean",
]


@operation(method=True)
def count_nonzero(input: Tensor, dim: Dims | None = None) -> Tensor:
    """How many elements are not 0, over `dim` or over everything."""
    return input.to(_C.bool).sum(dim)


@operation(method=True, out="dtype")
def nansum(input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: _C.dtype | None = None) -> Tensor:
    """`sum` that counts NaN as 0."""
    if input.is_floating_point() and dtype in (None, input.dtype):
        return _C.nansum(input, dim, keepdim)
    numbers = with_derivatives(lambda x: x.masked_fill(x != x, 0), [lambda grad, x: grad * (x == x)], input)
    return numbers.sum(dim, keepdim, dtype=dtype)


@operation(method=True, out="dtype")
def nanmean(input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: _C.dtype | None = None) -> Tensor:
    """The mean of the elements that are not NaN."""
    require_inexact(input)
    dtype = dtype or input.dtype
    if not is_inexact(dtype):
        raise RuntimeError(f"dtype must be a floating-point type, not {dtype}")
    return (nansum(upcast(input.to(dtype)), dim, keepdim) / (input == input).sum(dim, keepdim)).to(dtype)


@operation(method=True, out=True, node="LogsumexpBackward0")
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))` over `dim`, without overflow."""

    def formula(x: Tensor) -> Tensor:
        if needs_empty_case(x.numel()):
            return x.sum(dim, keepdim).log()
        peak = x.detach().real.amax(dim, True)
        peak = peak.masked_fill(peak.abs() == math.inf, 0)
        total = (x - peak).exp().sum(dim, keepdim)
        return total.log() + peak.reshape(total.shape)

    return in_floats(formula, input)


@operation(method=True, out="exact")
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> NamedResult:
    """The `min` and the `max` along `dim`, or over everything."""
    return named_result("aminmax", ("min", "max"), (input.amin(dim, keepdim), input.amax(dim, keepdim)))


def _spread_and_mean(
    root: bool, input: Tensor, dim: Dims | None, unbiased: bool | None, keepdim: bool, correction: float | None
) -> tuple[Tensor, Tensor]:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    if unbiased is not None and correction is not None:
        raise TypeError("unbiased and correction cannot both be given")
    correction = correction if unbiased is None else unbiased * 1
    spread = (input.std if root else input.var)(dim, correction=correction, keepdim=keepdim)
    return spread, input.mean(dim, keepdim)


@operation()
def var_mean(
    input: Tensor,
    dim: Dims | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`var` and `mean` together."""
    return _spread_and_mean(False, input, dim, unbiased, keepdim, correction)


@operation()
def std_mean(
    input: Tensor,
    dim: Dims | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`std` and `mean` together."""
    return _spread_and_mean(True, input, dim, unbiased, keepdim, correction)


@operation(method=True, autocast="off")
def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """The covariance matrix of the rows. `fweights` are the columns' frequencies, and `aweights` their weights."""
    if input.ndim > 2 or input.dtype == _C.bool:
        raise RuntimeError(f"expected a matrix of numbers, not {input.dtype} of shape {list(input.shape)}")
    count = with_rank(input, 2).shape[1]
    for name, given, fractional in (("fweights", fweights, False), ("aweights", aweights, True)):
        if given is not None and (
            given.ndim > 1
            or given.numel() != count
            or given.is_floating_point() != fractional
            or any_invalid(given < 0)
        ):
            raise RuntimeError(
                f"{name} must be {count} {'floats' if fractional else 'integers'}, none of them negative"
            )

    def formula(rows: Tensor, importance: Tensor) -> Tensor:
        importance = importance.real
        weights = importance if fweights is None else importance * fweights
        total = weights.sum()
        if count and any_invalid(total == 0):
            raise RuntimeError("the weights add up to 0")
        deviations = rows - (rows * weights).sum(1, True) / total
        freedom = total - correction * (1 if aweights is None else (weights * importance).sum() / total)
        return ((deviations * weights) @ deviations.mH / freedom.clamp(min=0)).squeeze()

    return in_floats(formula, with_rank(input, 2), input.new_ones(count) if aweights is None else aweights.reshape(-1))


@operation(method=True)
def corrcoef(input: Tensor) -> Tensor:
    """The correlation coefficients of the rows."""

    def formula(covariances: Tensor) -> Tensor:
        if not covariances.ndim:
            return covariances / covariances
        deviations = covariances.diagonal().real.sqrt()
        ratios = covariances / deviations / deviations.unsqueeze(1)
        return _C.view_as_complex(_C.view_as_real(ratios).clamp(-1, 1)) if ratios.is_complex() else ratios.clamp(-1, 1)

    return in_floats(formula, cov(input))


def _neighbours(input: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """All entries of `dim` but the last, and all but the first."""
    size = input.size(dim)
    count = sym_max(size - 1, 0)
    return input.narrow(dim, 0, count), input.narrow(dim, size - count, count)


@operation(method=True, out=True)
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """The `n`-th order forward difference along `dim`, after concatenating `prepend` and `append` to the input."""
    if not input.ndim or n < 0:
        raise RuntimeError(f"cannot take differences of order {n} of a tensor of shape {list(input.shape)}")
    dim = wrap_dim(dim, input.ndim)
    if n == 0:
        return input.clone()
    if prepend is not None or append is not None:
        input = _C.cat([part for part in (prepend, input, append) if part is not None], dim)
    for _ in range(n if is_symbol(input.shape[dim]) else min(n, input.shape[dim] + 1)):
        earlier, later = _neighbours(input, dim)
        input = later ^ earlier if input.dtype == _C.bool else later - earlier
    return input


def _trapezoids(y: Tensor, x: Tensor | None, dx: Number | None, dim: int) -> Tensor:
    if x is not None and dx is not None:
        raise TypeError("x and dx cannot both be given")
    if y.dtype == _C.bool:
        raise RuntimeError("bool tensors are not supported")
    dim = wrap_dim(dim, y.ndim) - y.ndim
    heights = _C.add(*_neighbours(y, dim)) / 2
    if x is None:
        return heights if dx is None else heights * dx
    if x.ndim == 1:
        if x.shape[0] != y.shape[dim]:
            raise RuntimeError(f"there are {len(x)} points for {y.shape[dim]} values")
        x = x.reshape(x.shape[0], *[1] * (-dim - 1))
    return heights * diff(x.reshape(*[1] * (y.ndim - x.ndim), *x.shape), dim=dim)


@operation()
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Number | None = None, dim: int = -1) -> Tensor:
    """The integral along `dim` by the trapezoidal rule, over the points `x` or with steps of `dx`, by default 1."""
    dim = wrap_dim(dim, y.ndim) - y.ndim
    if x is not None or not y.is_floating_point() or not y.ndim:
        return _trapezoids(y, x, dx, dim).sum(dim)
    # With equal steps each value counts once, and the two at the ends half.
    size, wide = y.shape[dim], upcast(y)
    ends = one_if_positive(size - 1)
    total = wide.narrow(dim, ends, sym_max(size - 2, 0)).sum(dim)
    total = total.add((wide.narrow(dim, 0, ends) + wide.narrow(dim, size - ends, ends)).sum(dim), alpha=0.5)
    return (total if dx is None else total * dx).to(y.dtype)


@operation()
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Number | None = None, dim: int = -1) -> Tensor:
    """`trapezoid` up to each point after the first."""
    return _trapezoids(y, x, dx, dim).cumsum(wrap_dim(dim, y.ndim) - y.ndim)


@operation(method=True, shape_from="input")
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2... occurs in a vector, or the sum of its `weights`."""
    if is_inexact(input.dtype) or input.dtype == _C.bool:
        raise NotImplementedError(f"expected integers, not {input.dtype}")
    require_values(input)
    if input.ndim != 1 or (input < 0).any():
        raise RuntimeError("expected a vector with no negative element")
    if minlength < 0:
        raise RuntimeError(f"minlength cannot be negative, but is {minlength}")
    if not input.shape[0]:
        return input.new_zeros(minlength, dtype=_C.int64)
    if weights is None:
        weights = input.new_ones((), dtype=_C.int64).expand(input.shape)
    elif weights.shape != input.shape:
        raise RuntimeError(f"the weights must have shape {list(input.shape)}, not {list(weights.shape)}")
    elif weights.dtype != _C.float32:
        require_real(weights)
        weights = weights.to(_C.float64)
    return weights.new_zeros(sym_max(int_item(input.max()) + 1, minlength)).scatter_add_(0, input.to(_C.int64), weights)


@operation(method=True, out="exact")
def histc(input: Tensor, bins: int = 100, min: Number = 0, max: Number = 0) -> Tensor:
    """A histogram with `bins` equal bins from `min` to `max`. If those are equal, the range of the data is used."""
    require_float(input)
    if as_integer(bins) <= 0:
        raise RuntimeError(f"bins must be positive, not {bins}")
    if input.is_meta:
        return input.new_empty(bins)
    values, low, high = upcast(input.detach()).reshape(-1), float(min), float(max)
    if low == high and values.shape[0]:
        low, high = values.min().item(), values.max().item()
    if low == high:
        low, high = low - 1, high + 1
    if not -math.inf < low <= high < math.inf:
        raise RuntimeError(f"[{low}, {high}] is not a finite range")
    values = values[(values >= low) & (values <= high)]
    if (high - low) * bins > 1e38:
        values = values.to(_C.float64)
    places = ((values - low) * bins / (high - low)).to(_C.int64).clamp(0, bins - 1)
    return bincount(places, minlength=bins).to(input.dtype)
