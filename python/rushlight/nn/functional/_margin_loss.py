"""Hinge losses over many classes."""

from math import inf

from rushlight import _C
from rushlight._C import Tensor, where
from rushlight._ops._common import (
    any_invalid_async,
    arange_like,
    can_branch_on_values,
    require_float,
    require_same_dtype,
    upcast,
)
from rushlight._ops._define import operation

from ._shared import reduced

__all__ = ["multi_margin_loss", "multilabel_margin_loss"]


def _as_rows(input: Tensor) -> Tensor:
    return input if input.ndim == 2 else input.reshape(1, -1)


def _scores(input: Tensor, target: Tensor) -> Tensor:
    """The input as a matrix with a row for each sample."""
    require_float(input)
    if input.ndim > 2 or (input.ndim and input.shape[-1] == 0):
        raise RuntimeError(f"expected a vector or matrix with at least one class, not shape {list(input.shape)}")
    if target.dtype != _C.int64:
        raise RuntimeError(f"the target must be int64, not {target.dtype}")
    return _as_rows(input)


def _check_classes(name: str, target: Tensor, least: int, classes: int) -> None:
    wrong = (target < least) | (target >= classes)
    if any_invalid_async(wrong, f"{name}: a target is out of range"):
        raise RuntimeError(f"the target {target[wrong][0].item()} is out of range for {classes} classes")


@operation(autocast="up", node="MultiMarginLossBackward0")
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`weight[target] * max(margin - input[target] + input[i], 0) ** p`, summed over the other classes `i`.

    The sum is divided by the number of classes. `p` is 1 or 2.
    """
    if p not in (1, 2):
        raise ValueError(f"p must be 1 or 2, not {p}")
    if weight is not None and weight.ndim != 1:
        raise ValueError(f"the weight must be a vector, not of shape {list(weight.shape)}")
    scores = upcast(_scores(input, target))
    samples, classes = scores.shape
    if target.ndim > 1 or target.numel() != samples:
        raise RuntimeError(f"expected a target for each of {samples} samples, not shape {list(target.shape)}")
    _check_classes("multi_margin_loss", target, 0, classes)
    right = target.reshape(samples, 1)
    shortfall = margin - scores.gather(1, right) + scores
    shortfall = where((shortfall <= 0) | (arange_like(classes, input) == right), 0, shortfall)
    losses = (shortfall if p == 1 else shortfall * shortfall).sum(1) / classes
    if weight is not None:
        require_same_dtype(input, weight)
        if weight.shape[0] != classes:
            raise RuntimeError(f"expected a weight for each of {classes} classes, not {weight.shape[0]}")
        losses = losses * weight.index_select(0, right[:, 0])
    return reduced(losses.view(target.shape), reduction, size_average, reduce).to(input.dtype)


@operation(autocast="up", node="MultilabelMarginLossBackward0")
def multilabel_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """`max(1 - input[j] + input[i], 0)`, summed over a sample's classes `j` and the others `i`.

    The sum is divided by the number of classes. A row of the target lists the sample's classes, up to the first -1.
    """
    scores = _scores(input, target).double()
    if (target.ndim == 2) != (input.ndim == 2) or target.ndim > 2 or _as_rows(target).shape != scores.shape:
        raise RuntimeError(f"the target must have the input's shape {list(input.shape)}, not {list(target.shape)}")
    classes, labels = scores.shape[1], _as_rows(target)
    _check_classes("multilabel_margin_loss", target, -1, classes)
    is_listed = (labels < 0).cumsum(1) == 0
    counts = is_listed.sum(1, True)
    # Leaving out the columns that no sample uses changes no bit.
    width = max(int(counts.max()), 1) if can_branch_on_values(counts) and counts.numel() else classes
    is_listed, labels = is_listed[:, :width], labels[:, :width].clamp(min=0)
    is_other = _C.zeros_like(scores, dtype=_C.bool).scatter_add(1, labels, is_listed).logical_not()

    # A score costs its distance from each bar `input[j] - 1` below it. With the bars in order, those are the first
    # few, so the pairs themselves are never formed. A bar that is NaN lies below every score, to spoil the sum.
    bars = where(is_listed, scores.gather(1, labels) - 1, inf)
    keys, order = where(bars != bars, -inf, bars.detach()).sort(dim=1)
    below = _C.searchsorted(keys, scores.detach()).minimum(counts)
    totals = _C.constant_pad_nd(bars.gather(1, order).cumsum(1), (1, 0)).gather(1, below)
    losses = where(is_other & (below > 0), scores * below - totals, 0).sum(1) / classes
    return reduced(losses.view(input.shape[:-1]), reduction, size_average, reduce).to(input.dtype)
