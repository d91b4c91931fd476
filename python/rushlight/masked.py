"""Reductions over the elements at which a mask is true. The mask is broadcast to the input."""

from collections.abc import Sequence

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops._common import require_float, upcast
from rushlight._ops._define import operation
from rushlight._support import missing as _missing

__all__ = ["mean", "std", "sum", "var"]

_Dims = int | Sequence[int] | None


def _chosen(input: Tensor, mask: Tensor | None) -> Tensor:
    return input.new_ones((), dtype=_C.bool).expand_as(input) if mask is None else mask.bool().expand_as(input)


@operation()
def sum(
    input: Tensor,
    dim: _Dims = None,
    *,
    keepdim: bool = False,
    dtype: _C.dtype | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The sum of the elements where `mask` is true."""
    return input.masked_fill(~_chosen(input, mask), 0).sum(dim, keepdim=keepdim, dtype=dtype)


@operation(autocast="off")
def mean(
    input: Tensor,
    dim: _Dims = None,
    *,
    keepdim: bool = False,
    dtype: _C.dtype | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The mean of the elements where `mask` is true, or NaN where there are none."""
    require_float(input := input.to(dtype or input.dtype), ValueError)
    count = _chosen(input, mask).sum(dim, keepdim=keepdim)
    return (sum(upcast(input), dim, keepdim=keepdim, mask=mask) / count).to(input.dtype)


@operation(autocast="off")
def var(
    input: Tensor,
    dim: _Dims = None,
    unbiased: bool | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    dtype: _C.dtype | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The variance of the elements where `mask` is true. `correction` is 1 by default, and 0 with `unbiased=False`."""
    if unbiased is not None and correction is not None:
        raise ValueError("pass either unbiased or correction")
    correction = correction if correction is not None else 1 if unbiased is None else int(unbiased)
    result_type = dtype or (input.dtype if input.is_floating_point() else _C.float32)
    wide, chosen = upcast(input.to(result_type)), _chosen(input, mask)
    # Elements that are left out may be NaN, and must not reach the gradient.
    deviations = (wide - mean(wide, dim, keepdim=True, mask=chosen)).masked_fill(~chosen, 0)
    count = (chosen.sum(dim, keepdim=keepdim).to(wide.dtype) - correction).clamp(min=0)
    return (deviations.square().sum(dim, keepdim=keepdim) / count).to(result_type)


@operation(autocast="off")
def std(
    input: Tensor,
    dim: _Dims = None,
    unbiased: bool | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    dtype: _C.dtype | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The square root of `var`."""
    return var(input, dim, unbiased, correction=correction, keepdim=keepdim, dtype=dtype, mask=mask).sqrt()


_missing.explain_missing_names(__name__)
