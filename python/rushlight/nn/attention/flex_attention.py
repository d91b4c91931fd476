"""Attention whose scores and mask are changed by Python functions of the batch, head, query and key.

It is composed of ordinary operations, so it computes the masked scores too, and training stores them all.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support import missing as _missing
from rushlight.nn.attention._block_mask import (
    _DEFAULT_SPARSE_BLOCK_SIZE,  # noqa: F401
    BlockMask,
    MaskMod,
    create_block_mask,
    default_device,
    noop_mask,
)
from rushlight.nn.attention._indexed import over_indices
from rushlight.nn.common_types import _Device

__all__ = [
    "AuxOutput",
    "AuxRequest",
    "BlockMask",
    "and_masks",
    "create_block_mask",
    "create_mask",
    "flex_attention",
    "noop_mask",
    "or_masks",
]

_mask_mod_signature = MaskMod
_score_mod_signature = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]

# Queries are taken in runs with about this many scores, which bounds the memory of inference.
_SCORES_AT_ONCE = 1 << 22


class AuxRequest(NamedTuple):
    """Which statistics of each query's scores `flex_attention` should also return."""

    lse: bool = False
    max_scores: bool = False


class AuxOutput(NamedTuple):
    """The log-sum-exp and the maximum of each query's scores. Each is None unless it was requested."""

    lse: Tensor | None = None
    max_scores: Tensor | None = None


def _combined(mask_mods: tuple[MaskMod, ...], start: bool, join: Callable[[Tensor, Tensor], Tensor]) -> MaskMod:
    if not all(map(callable, mask_mods)):
        raise RuntimeError(f"each mask_mod must be callable, and one of {mask_mods} is not")

    def combined(b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
        result = _C.full((), start, dtype=_C.bool, device=b.device)
        for mask_mod in mask_mods:
            result = join(result, mask_mod(b, h, q_idx, kv_idx))
        return result

    return combined


def and_masks(*mask_mods: MaskMod) -> MaskMod:
    """The `mask_mod` that allows what all of these allow."""
    return _combined(mask_mods, True, lambda left, right: left & right)


def or_masks(*mask_mods: MaskMod) -> MaskMod:
    """The `mask_mod` that allows what any of these allows."""
    return _combined(mask_mods, False, lambda left, right: left | right)


def create_mask(
    mod_fn: Callable[..., Tensor], B: int | None, H: int | None, Q_LEN: int, KV_LEN: int, device: _Device = None
) -> Tensor:
    """The bools `(B, H, Q_LEN, KV_LEN)` that a `mask_mod` gives, or where a `score_mod` does not give -inf."""
    shape = (1 if B is None else B, 1 if H is None else H, Q_LEN, KV_LEN)
    spans, device = [range(size) for size in shape], default_device(device)
    required = sum(each.default is each.empty for each in inspect.signature(mod_fn).parameters.values())
    if required == 5:
        mask = over_indices(mod_fn, spans, device, _C.zeros((), device=device).expand(shape)) != -math.inf
    else:
        mask = over_indices(mod_fn, spans, device)
    return mask.expand(shape)


def _check(query: Tensor, key: Tensor, value: Tensor, block_mask: BlockMask | None, enable_gqa: bool) -> None:
    shapes = f"query {list(query.shape)}, key {list(key.shape)} and value {list(value.shape)}"
    if not query.dim() == key.dim() == value.dim() == 4:
        raise NotImplementedError(f"flex_attention: {shapes} must be (batch, heads, length, features)")
    if not query.dtype == key.dtype == value.dtype:
        raise ValueError(f"flex_attention: the dtypes {query.dtype}, {key.dtype} and {value.dtype} must be the same")
    if query.shape[3] != key.shape[3] or key.shape[:3] != value.shape[:3] or key.shape[0] not in (1, query.shape[0]):
        raise ValueError(f"flex_attention: {shapes} do not fit together")
    if query.shape[1] % key.shape[1] if enable_gqa else query.shape[1] != key.shape[1]:
        raise ValueError(f"flex_attention: the heads of {shapes} must be equal in number, or divisible with enable_gqa")
    if block_mask is not None and tuple(block_mask.seq_lengths) != (query.shape[2], key.shape[2]):
        raise ValueError(f"flex_attention: a block_mask for lengths {block_mask.seq_lengths} does not fit {shapes}")


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: _score_mod_signature | None = None,
    block_mask: BlockMask | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: dict[str, Any] | None = None,
    *,
    return_aux: AuxRequest | None = None,
) -> Any:
    """softmax(score_mod(Q Kᵀ * scale, batch, head, query, key)) V over the keys that `block_mask` allows.

    A query that may see no key gives zeros. `return_lse` or `return_aux` make the result a pair. `kernel_options` have
    no effect.
    """
    _check(query, key, value, block_mask, enable_gqa)
    if return_lse and return_aux is not None:
        raise ValueError("flex_attention takes return_lse or return_aux, not both")
    wanted = return_aux or AuxRequest(lse=return_lse)
    (batch, heads, queries, width), keys = query.shape, key.shape[2]
    scale = 1 / math.sqrt(width) if scale is None else scale
    wide = _C.promote_types(query.dtype, _C.float32)
    if (group := heads // key.shape[1]) > 1:
        key, value = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
    key, value = key.to(wide).transpose(2, 3), value.to(wide)

    outputs, sums, peaks, start = [], [], [], 0
    for run in query.split(max(_SCORES_AT_ONCE // max(batch * heads * keys, 1), 1), 2):
        spans = [range(batch), range(heads), range(start, start := min(start + run.shape[2], queries)), range(keys)]
        scores = (run.to(wide) @ key).to(wide) * scale
        if score_mod is not None:
            scores = over_indices(score_mod, spans, query.device, scores).to(wide).expand(scores.shape)
        if block_mask is not None:
            scores = _C.where(block_mask._allowed(spans, query.device), scores, -math.inf)
        peak = scores.detach().amax(3, keepdim=True)
        blind = peak == -math.inf
        scores = scores.masked_fill(blind, 0)  # which keeps NaN out of the gradient
        outputs.append((scores.softmax(3) @ value).masked_fill(blind, 0))
        peaks.append(peak.squeeze(3))
        if wanted.lse:
            sums.append(scores.logsumexp(3).masked_fill(blind.squeeze(3), -math.inf))
    output = _C.cat(outputs, 2).to(query.dtype)
    extras = AuxOutput(_C.cat(sums, 2) if wanted.lse else None, _C.cat(peaks, 2) if wanted.max_scores else None)
    return (output, extras) if return_aux is not None else (output, extras.lse) if return_lse else output


_missing.explain_missing_names(__name__)
