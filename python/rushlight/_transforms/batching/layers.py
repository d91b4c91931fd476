"""Rules for pooling, normalisation, resampling, losses and attention."""

from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops._common import as_tuple
from rushlight._ops._nested import map_tensors

from .level import UnbatchedWrite, padded
from .pointwise import pointwise
from .rules import Call, decomposition, physical_dim, require, rows, rule


def _folded(call: Call, **changes: Any) -> Any:
    """The call with the batch merged into the first dimension, whose entries the operation treats alike."""
    physical = call.level.physical(call.first)
    return map_tensors(lambda own: own.unflatten(0, physical.shape[:2]), call(physical.flatten(0, 1), **changes))


@rule(family="pool")
def _pool(call: Call, input: Tensor, **_: Any) -> Any:
    spatial = int(call.signature.name[-2])
    require(input.ndim in (spatial + 1, spatial + 2))
    return call.on_batch() if input.ndim == spatial + 1 else _folded(call)


@rule("resample resample_dims")
def _resample(call: Call, input: Tensor, taps: Any, weights: Any, **arguments: Any) -> Any:
    require(not call.level.has_any((taps, weights)))
    name = "dim" if "dim" in arguments else "dims"
    return call.on_batch(**{name: physical_dim(arguments[name], input.ndim)})


@rule("grid_sample distances")
def _with_second_batch(call: Call, **arguments: Any) -> Any:
    name = "grid" if "grid" in arguments else "other"
    if (second := arguments[name]) is None:
        return _folded(call)
    require(call.first.ndim and second.ndim and call.first.shape[0] == second.shape[0])
    return _folded(call, **{name: call.level.physical(second).flatten(0, 1)})


@rule(family="polynomial")
def _polynomial(call: Call, input: Tensor, degrees: Tensor | None = None, **tables: Any) -> Any:
    require(not call.level.has_any(tables.values()) and (degrees is None or degrees.ndim <= input.ndim))
    return call.on_batch() if degrees is None else call.on_batch(degrees=call.level.aligned(degrees, input.ndim))


@decomposition
def _with_affine_after(call: Call, shape: tuple[int, ...], trailing: int) -> Tensor:
    """A norm whose weight and bias, which must have `shape`, are applied in steps of their own."""
    affine = {name: call.arguments[name] for name in ("weight", "bias") if call.arguments.get(name) is not None}
    require(all(own.shape == shape for own in affine.values()))
    result = normalised = call(call.first, **dict.fromkeys(affine))
    for name, own in affine.items():
        spread = own[(..., *[None] * trailing)] if trailing else own
        result = result * spread if name == "weight" else result + spread
    return result.to(normalised.dtype)


@rule("layer_norm rms_norm")
def _layer_norm(call: Call, input: Tensor, normalized_shape: Any, **arguments: Any) -> Any:
    shape = as_tuple(normalized_shape)
    require(len(shape) <= input.ndim)
    return _with_affine_after(call, shape, 0) if call.level.has_any(arguments.values()) else call.on_batch()


@rule("group_norm")
def _group_norm(call: Call, input: Tensor, weight: Tensor | None, bias: Tensor | None, **_: Any) -> Any:
    require(input.ndim >= 2)
    if call.level.has_any((weight, bias)):
        return _with_affine_after(call, (input.shape[1],), input.ndim - 2)
    return _folded(call)


@rule("batch_norm")
def _batch_norm(call: Call, input: Tensor, training: bool, **arguments: Any) -> Any:
    level = call.level
    vectors = {name: own for name, own in arguments.items() if isinstance(own, Tensor)}
    running = {name: own for name, own in vectors.items() if name.startswith("running")}
    require(input.ndim >= 2 and all(own.shape == input.shape[1:2] for own in vectors.values()))
    if not level.has_any((input, *running.values())):
        return _with_affine_after(call, (input.shape[1],), input.ndim - 2)
    if not training and not level.has_any(vectors.values()):
        return _folded(call)
    if training and level.has(input) and not all(map(level.has, running.values())):
        raise UnbatchedWrite.of("batch_norm")
    # Each sample's channels become channels of their own.
    flat = {name: level.physical(own).flatten() for name, own in vectors.items()}
    flat |= {name: flat[name].clone() for name in running if training}
    result = call(level.physical(input).transpose(0, 1).flatten(1, 2), **flat)
    for name, own in running.items() if training else ():
        moved = flat[name].view(level.batch_size, input.shape[1])
        level.unwrap(own).detach().copy_(moved if level.has(own) else moved[0])
    return result.unflatten(1, (level.batch_size, input.shape[1])).transpose(0, 1)


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    require(reduction in ("none", "mean", "sum"))
    return losses if reduction == "none" else rows(losses).mean(1) if reduction == "mean" else rows(losses).sum(1)


@rule("mse_loss")
def _mse_loss(call: Call, reduction: str, **arguments: Any) -> Any:
    return _reduced(pointwise(call, **arguments, reduction="none"), reduction)


@rule("nll_loss cross_entropy")
def _class_loss(
    call: Call, input: Tensor, target: Tensor, weight: Tensor | None, reduction: str, **options: Any
) -> Any:
    level, has_classes = call.level, not target.dtype.is_floating_point
    require(input.ndim and not level.has(weight) and target.ndim == input.ndim - has_classes)
    scores, wanted = level.physical(input), level.physical(target)
    if input.ndim == 1:
        losses = call(scores, target=wanted, reduction="none")
    else:
        require(input.shape[0] == target.shape[0])
        losses = call(scores.flatten(0, 1), target=wanted.flatten(0, 1), reduction="none").unflatten(
            0, scores.shape[:2]
        )
    if reduction != "mean" or not has_classes:
        return _reduced(losses, reduction)
    classes = rows(wanted).long()
    counts = classes != options["ignore_index"]
    if weight is not None:
        counts = weight[classes * counts] * counts
    # Where all targets are ignored the loss is NaN, and the gradient 0.
    total = counts.sum(1)
    return _C.where(total == 0, float("nan"), rows(losses).sum(1) / total.masked_fill(total == 0, 1)).to(losses.dtype)


@rule("scaled_dot_product_attention")
def _attention(call: Call, query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None, **options: Any) -> Any:
    level, ranks = call.level, (query.ndim, key.ndim, value.ndim)
    rank = max(ranks)
    require(min(ranks) >= 2 + options["enable_gqa"] and (attn_mask is None or attn_mask.ndim <= rank))
    others = {"key": key, "value": value, "attn_mask": attn_mask}
    return call(padded(level.physical(query), rank), **{name: level.aligned(own, rank) for name, own in others.items()})
