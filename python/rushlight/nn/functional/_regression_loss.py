"""Losses for real-valued and counted targets."""

from math import log, tau

from rushlight import _C
from rushlight._C import Tensor, where
from rushlight._ops._common import any_invalid_async, floating, upcast
from rushlight._ops._define import operation
from rushlight._ops._sizes import shapes_differ
from rushlight._support.frames import warn

from ._shared import reduced, resolve_reduction, rounded_like, upcast_float

__all__ = ["gaussian_nll_loss", "huber_loss", "l1_loss", "mse_loss", "poisson_nll_loss", "smooth_l1_loss"]


def _warn_of_broadcast(input: Tensor, target: Tensor) -> None:
    warn(
        f"the input's shape {list(input.shape)} differs from the target's {list(target.shape)}: "
        "they are broadcast, which is rarely what is meant"
    )


def _errors(input: Tensor, target: Tensor) -> Tensor:
    if input.dtype != target.dtype:
        # A 0-dim operand counts as if it had been broadcast.
        input = input.to(_C.promote_types(input.dtype, target.dtype))
        target = target.to(input.dtype)
    errors = upcast(input) - upcast(target)
    if shapes_differ(input, target):
        _warn_of_broadcast(input, target)
    return errors


def _weighted(name: str, losses: Tensor, input: Tensor, weight: Tensor) -> Tensor:
    if weight.shape != input.shape:
        raise ValueError(
            f"{name}: the weight must have the input's shape {list(input.shape)}, not {list(weight.shape)}"
        )
    return losses * weight


def _weighted_loss(name: str, losses: Tensor, input: Tensor, target: Tensor, weight: Tensor, reduction: str) -> Tensor:
    """Reduces weighted losses. Their mean is over the total weight."""
    losses = _weighted(name, losses, input, weight)
    loss = losses.sum() / upcast(weight).sum() if reduction == "mean" else reduced(losses, reduction)
    return rounded_like(loss, input, target, weight)


@operation()
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The mean squared error, `(input - target)²`. With a `weight` for each element, the mean is a weighted one."""
    if size_average is not None or reduce is not None:
        reduction = resolve_reduction(size_average, reduce, reduction)
    if weight is not None:
        return _weighted_loss("mse_loss", _errors(input, target).pow(2), input, target, weight, reduction)
    loss = _C.mse_loss(input, target, reduction)
    if shapes_differ(input, target):
        _warn_of_broadcast(input, target)
    return loss


@operation(autocast="up")
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The mean absolute error, `|input - target|`. With a `weight` for each element, the mean is a weighted one."""
    losses, reduction = _errors(input, target).abs(), resolve_reduction(size_average, reduce, reduction)
    if weight is not None:
        return _weighted_loss("l1_loss", losses, input, target, weight, reduction)
    loss = reduced(losses, reduction)
    return loss.to(_C.promote_types(input.dtype, target.dtype).to_real()) if loss.is_floating_point() else loss


@operation(autocast="up", node="SmoothL1LossBackward0")
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """For the error `e`: `e² / (2 * beta)` where `|e| < beta`, else `|e| - beta / 2`."""
    if not beta >= 0:
        raise RuntimeError(f"beta must be at least 0, not {beta}")
    errors = _errors(input, target)
    losses = _C.huber(upcast_float(errors), beta, 1 / beta) if beta else errors.abs()
    return reduced(losses, reduction, size_average, reduce).to(floating(_C.promote_types(input.dtype, target.dtype)))


@operation(autocast="up", node="HuberLossBackward0")
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """For the error `e`: `e² / 2` where `|e| < delta`, else `delta * (|e| - delta / 2)`; times `weight`."""
    if not delta > 0:
        raise RuntimeError(f"delta must be positive, not {delta}")
    losses = _C.huber(upcast_float(_errors(input, target)), delta, 1)
    if weight is not None:
        losses = _weighted("huber_loss", losses, input, weight)
    return rounded_like(reduced(losses, reduction), input)


@operation(autocast="up")
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`rate - target * log(rate)`, given the rate or its logarithm. `full` adds Stirling's form of `log(target!)`."""
    x, counts = upcast(input), upcast(target)
    losses = x.exp() - counts * x if log_input else x - counts * (x + float(eps)).log()
    if full:
        losses = losses + ((counts + 0.5) * counts.log() - counts + log(tau) / 2).masked_fill(counts <= 1, 0)
    return rounded_like(reduced(losses, reduction, size_average, reduce), input, target)


def _variance_for(input: Tensor, var: Tensor) -> Tensor:
    if var.shape == input.shape[:-1] and input.ndim:
        return var.unsqueeze(-1)
    shared = [own for own, size in zip(var.shape, input.shape, strict=False) if own != size]
    if var.ndim != input.ndim or shared not in ([], [1]):
        raise ValueError(
            f"var must have the input's shape {list(input.shape)}, except that one size may be 1 or the last may be "
            f"omitted, not {list(var.shape)}"
        )
    return var


@operation()
def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Tensor | float, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """`(log(v) + (input - target)² / v) / 2` with `v = max(var, eps)`. `full` adds the constant `log(2π) / 2`."""
    var = _variance_for(input, var) if isinstance(var, Tensor) else _C.full_like(input, var)
    variance = upcast(var)
    fixed = variance.detach()
    if any_invalid_async(fixed < 0, "gaussian_nll_loss: var cannot be negative"):
        raise ValueError(f"var cannot be negative, but holds {fixed.min().item()}")
    # The gradient ignores the floor, so that a variance below it can rise again.
    variance = where(fixed < eps, variance - fixed + eps, variance)
    losses = (variance.log() + (upcast(input) - upcast(target)).pow(2) / variance) * 0.5
    return rounded_like(reduced(losses + log(tau) / 2 if full else losses, reduction), input, target, var)
