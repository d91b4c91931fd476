"""Losses for classes and probabilities."""

from typing import Any

from rushlight import _C
from rushlight._C import Tensor, where
from rushlight._ops._common import any_invalid_async, is_recorded, require_float, require_same_dtype, upcast
from rushlight._ops._define import operation
from rushlight._support.frames import warn
from rushlight.autograd import Function

from ._activation import log_one_plus_exp
from ._shared import reduced, resolve_reduction, rounded_like, upcast_float

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "kl_div",
    "multilabel_soft_margin_loss",
    "nll_loss",
    "soft_margin_loss",
]


@operation()
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The negative log-likelihood loss, `-weight[target] * input[target]`, for log-probabilities along dimension 1.

    Targets equal to `ignore_index` are left out, and the mean is over the total weight of the others.
    """
    if size_average is not None or reduce is not None:
        reduction = resolve_reduction(size_average, reduce, reduction)
    return _C.nll_loss(input, target, weight, ignore_index, reduction)


@operation()
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`nll_loss` of `log_softmax(input)`. The target holds classes, or their probabilities in the input's shape.

    `label_smoothing` is the weight of the uniform distribution that is mixed into the target.
    """
    if size_average is not None or reduce is not None:
        reduction = resolve_reduction(size_average, reduce, reduction)
    return _C.cross_entropy(input, target, weight, ignore_index, reduction, label_smoothing)


def _floored_logs(chance: Tensor) -> tuple[Tensor, Tensor]:
    """The logarithms of a chance and of its complement, held above -100."""
    return chance.log().clamp(min=-100), (-chance).log1p().clamp(min=-100)


class _BinaryCrossEntropy(Function):
    """The floors would stop the gradient of a prediction that is wholly wrong, so it has a formula of its own."""

    @staticmethod
    def forward(ctx: Any, chance: Tensor, target: Tensor) -> Tensor:
        ctx.save_for_backward(chance, target)
        yes, no = _floored_logs(chance)
        return (target - 1) * no - target * yes

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        chance, target = ctx.saved_tensors
        by_chance = by_target = None
        if ctx.needs_input_grad[0]:
            by_chance = grad * (chance - target) / (chance * (1 - chance)).clamp(min=1e-12)
        if ctx.needs_input_grad[1]:
            by_target = -grad * chance.logit()
        return by_chance, by_target


def _require_same_shape(input: Tensor, target: Tensor) -> None:
    if input.shape != target.shape:
        raise ValueError(f"the target must have the input's shape {list(input.shape)}, not {list(target.shape)}")


def _scaled(losses: Tensor, name: str, factors: Tensor | None) -> Tensor:
    if factors is None:
        return losses
    scaled = losses * factors
    if scaled.shape != losses.shape:
        raise RuntimeError(f"a {name} of shape {list(factors.shape)} does not broadcast to {list(losses.shape)}")
    return scaled


@operation(autocast="up", node="BinaryCrossEntropyBackward0")
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`-weight * (target * log(input) + (1 - target) * log(1 - input))`, with each logarithm clamped at -100."""
    _require_same_shape(input, target)
    require_same_dtype(input, target)
    for name, chances in (("input", input.detach()), ("target", target.detach())):
        wrong = chances.clamp(0, 1) != chances
        if any_invalid_async(wrong, f"binary_cross_entropy: the {name} must lie from 0 to 1"):
            raise RuntimeError(f"the {name} must lie from 0 to 1, but holds {chances[wrong][0].item()}")
    losses = _BinaryCrossEntropy.apply(upcast_float(input), upcast(target))
    return reduced(_scaled(losses, "weight", weight), reduction, size_average, reduce).to(input.dtype)


def _logistic_losses(logits: Tensor, target: Tensor, pos_weight: Tensor | None) -> Tensor:
    # Both answers cost the same small tail, and the wrong one costs the logit's size on top of it.
    positive = logits > 0
    tail = where(positive, -logits, logits).exp().log1p()
    if pos_weight is None:
        return tail + logits * where(positive, 1 - target, -target)
    if_yes, if_no = tail - where(positive, 0, logits), tail + where(positive, logits, 0)
    return _scaled(target * if_yes, "pos_weight", pos_weight) + (1 - target) * if_no


@operation(autocast="up", node="BinaryCrossEntropyWithLogitsBackward0")
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, exact for any logit. `pos_weight` scales the positive term."""
    _require_same_shape(input, target)
    require_float(target, RuntimeError)
    losses = _logistic_losses(upcast_float(input), upcast(target), pos_weight)
    return reduced(_scaled(losses, "weight", weight), reduction, size_average, reduce).to(target.dtype)


@operation()
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The mean of `binary_cross_entropy_with_logits` over the classes, which lie along the last dimension."""
    losses, operands = _logistic_losses(upcast_float(input), upcast(target), None), [input, target]
    if weight is not None:
        losses, operands = losses * weight, [*operands, weight]
    return rounded_like(reduced(losses.mean(-1), reduction, size_average, reduce), *operands)


@operation(autocast="up")
def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """`log(1 + exp(-target * input))`, where the target is 1 or -1."""
    losses = log_one_plus_exp(_scaled(-upcast_float(input), "target", target))
    return reduced(losses, reduction, size_average, reduce).to(input.dtype)


@operation(autocast="up")
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """`target * (log(target) - input)`, where the input holds log-probabilities, as the target does with `log_target`.

    The reduction `"batchmean"`, the sum over the batch size, gives the Kullback-Leibler divergence itself.
    """
    require_float(input, RuntimeError)
    require_float(target, RuntimeError)
    reduction = resolve_reduction(size_average, reduce, reduction)
    if reduction == "mean":
        warn(
            'kl_div with reduction="mean" also divides by the number of classes: use "batchmean" for the KL divergence'
        )
    x, wanted = upcast(input), upcast(target)
    if log_target:
        losses = wanted.exp() * (wanted - x)
    elif is_recorded(wanted):
        # Only this slower form gives the target's gradient at 0, which is not finite.
        losses = wanted.xlogy(wanted) - wanted * x
    else:
        losses = wanted * (where(wanted == 0, 1, wanted).log() - x)
    loss = (
        losses.sum() / (input.shape[0] if input.ndim else 1) if reduction == "batchmean" else reduced(losses, reduction)
    )
    return rounded_like(loss, input, target)
