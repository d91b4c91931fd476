"""The tangents of softmax, pooling, norms and attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops._common import as_tuple, upcast
from rushlight._transforms.forward.calls import DualCall, total
from rushlight._transforms.forward.from_backward import through_backward

# How many attention scores are held at once.
_MOST_SCORES = 1 << 22


def _softmax_tangent(weights: Tensor, tangent: Tensor, dim: int) -> Tensor:
    return weights * (tangent - (weights * tangent).sum(dim, True))


def softmax(call: DualCall) -> Tensor:
    weights = upcast(call.result)
    return _softmax_tangent(weights, call.tangents["input"].to(weights.dtype), call["dim"])


def log_softmax(call: DualCall) -> Tensor:
    weights = upcast(call.result).exp()
    tangent: Tensor = call.tangents["input"].to(weights.dtype)
    return tangent - (weights * tangent).sum(call["dim"], True)


def max_pool(call: DualCall) -> Any:
    has_indices, rank = call["return_indices"], int(call.name[-2])
    _, indices = call.result if has_indices else call.again(return_indices=True)
    tangent = call.tangents["input"].flatten(-rank).gather(-1, indices.flatten(-rank)).reshape_as(indices)
    return [tangent, None] if has_indices else tangent


def _standardized(
    x: Tensor, tangent: Tensor | None, dims: Sequence[int], eps: float, is_centered: bool = True
) -> tuple[Tensor, Tensor | None]:
    """`x` with a mean square of 1 over `dims`, and its tangent."""
    x = x - x.mean(dims, True) if is_centered else x
    scale = ((x * x).mean(dims, True) + eps).rsqrt()
    x = x * scale
    if tangent is None:
        return x, None
    tangent = upcast(tangent)
    tangent = tangent - tangent.mean(dims, True) if is_centered else tangent
    return x, (tangent - x * (x * tangent).mean(dims, True)) * scale


def _affine(call: DualCall, x: Tensor, tangent: Tensor | None, shape: Sequence[int]) -> Tensor | None:
    """The tangent of `x * weight + bias`, whose parameters broadcast once they have `shape`."""
    weight, of_weight, of_bias = (
        None if own is None else own.reshape(shape)
        for own in (call["weight"], call.tangents.get("weight"), call.tangents.get("bias"))
    )
    scaled = tangent if tangent is None or weight is None else tangent * weight
    return total([scaled, None if of_weight is None else x * of_weight, of_bias])


def row_norm(call: DualCall) -> Tensor | None:
    x, shape, eps = upcast(call["input"]), as_tuple(call["normalized_shape"]), call["eps"]
    if eps is None:
        eps = 2.0**-52 if x.dtype == _C.float64 else 2.0**-23
    dims = range(-len(shape), 0)
    return _affine(call, *_standardized(x, call.tangents.get("input"), [*dims], eps, call.name == "layer_norm"), shape)


def _along_channels(x: Tensor) -> list[int]:
    return [x.shape[1], *[1] * (x.ndim - 2)]


def group_norm(call: DualCall) -> Tensor | None:
    x, tangent, groups = upcast(call["input"]), call.tangents.get("input"), call["num_groups"]
    rows = (x.shape[0], groups, math.prod(x.shape[1:]) // groups)
    unit, tangent = _standardized(x.reshape(rows), None if tangent is None else tangent.reshape(rows), [2], call["eps"])
    return _affine(call, unit.reshape_as(x), None if tangent is None else tangent.reshape_as(x), _along_channels(x))


def batch_norm(call: DualCall) -> Tensor | None:
    if "running_mean" in call.tangents or "running_var" in call.tangents:
        raise RuntimeError("batch_norm: the running statistics cannot have a tangent")
    x, tangent = upcast(call["input"]), call.tangents.get("input")
    shape = _along_channels(x)
    if call["training"]:
        return _affine(call, *_standardized(x, tangent, [0, *range(2, x.ndim)], call["eps"]), shape)
    scale = (upcast(call["running_var"]) + call["eps"]).rsqrt().reshape(shape)
    unit = (x - call["running_mean"].reshape(shape)) * scale
    return _affine(call, unit, None if tangent is None else tangent * scale, shape)


def attention(call: DualCall) -> Any:
    if call.draws:
        return through_backward(call)
    found = [call.again(value=call.tangents["value"])] if "value" in call.tangents else []
    if call.tangents.keys() == {"value"}:
        return found[0]
    query, length = upcast(call["query"]), call["query"].shape[-2]

    def prepared(tensor: Tensor | None, is_shared: bool = True) -> Any:
        if tensor is not None and is_shared and call["enable_gqa"]:
            tensor = tensor.repeat_interleave(query.shape[-3] // tensor.shape[-3], -3)
        return None if tensor is None else tensor.to(query.dtype)

    key, value, of_key = prepared(call["key"]), prepared(call["value"]), prepared(call.tangents.get("key"))
    of_query, of_mask = prepared(call.tangents.get("query"), False), prepared(call.tangents.get("attn_mask"), False)
    scale = call["scale"] if call["scale"] is not None else max(query.shape[-1], 1) ** -0.5

    def block(start: int, count: int) -> Tensor:
        def rows(tensor: Tensor) -> Tensor:
            return tensor.expand(*tensor.shape[:-2], length, tensor.shape[-1] if tensor.ndim else 1).narrow(
                -2, start, count
            )

        scores, mask = rows(query) @ key.mT * scale, call["attn_mask"]
        if mask is not None:
            scores = _C.where(rows(mask), scores, -math.inf) if mask.dtype == _C.bool else scores + rows(mask)
        if call["is_causal"]:
            places = _C.arange(start, start + count, device=query.device).unsqueeze(1)
            scores = scores.masked_fill(_C.arange(key.shape[-2], device=query.device) > places, -math.inf)
        blind = (scores == -math.inf).all(-1, True)
        weights = scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)
        of_scores = total(
            [
                None if of_query is None else rows(of_query) @ key.mT * scale,
                None if of_key is None else rows(query) @ of_key.mT * scale,
                None if of_mask is None else rows(of_mask),
            ]
        )
        assert of_scores is not None
        return _softmax_tangent(weights, of_scores, -1).to(query.dtype) @ value

    if _C.recorder() is not None or not length:
        return total([*found, block(0, length)])
    step = max(_MOST_SCORES // max(math.prod(call.result.shape[:-2]) * key.shape[-2], 1), 1)
    return total([*found, _C.cat([block(start, min(step, length - start)) for start in range(0, length, step)], -2)])
