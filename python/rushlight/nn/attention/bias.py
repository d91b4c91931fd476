"""Causal masks that `scaled_dot_product_attention` takes as its `attn_mask`, and builds only if it has to."""

from __future__ import annotations

import warnings
from enum import IntEnum

from rushlight._support import missing as _missing
from rushlight.nn.functional._attention import CausalBias

__all__ = ["CausalBias", "CausalVariant", "causal_lower_right", "causal_upper_left"]


class CausalVariant(IntEnum):
    """The corner of the scores at which the diagonal is anchored."""

    UPPER_LEFT = 1
    LOWER_RIGHT = 2


def _bias(name: str, variant: CausalVariant, size: tuple[int, ...]) -> CausalBias:
    if len(size) != 2:
        raise AssertionError(f"{name} takes the numbers of queries and of keys, not {size}")
    if variant is CausalVariant.LOWER_RIGHT and size[0] > size[1]:
        warnings.warn(f"{name}: with more queries than keys, the first queries see no key", stacklevel=3)
    return CausalBias(variant, *size)


def causal_upper_left(*size: int) -> CausalBias:
    """For `(queries, keys)`: query i sees the keys up to i, as with `is_causal=True`."""
    return _bias("causal_upper_left", CausalVariant.UPPER_LEFT, size)


def causal_lower_right(*size: int) -> CausalBias:
    """For `(queries, keys)`: the last query sees every key, as new queries after a cache do."""
    return _bias("causal_lower_right", CausalVariant.LOWER_RIGHT, size)


_missing.explain_missing_names(__name__)
