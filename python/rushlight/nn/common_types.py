"""Types of the layers' arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from rushlight import _C

__all__: list[str] = []

_Device: TypeAlias = _C.device | str | int | None
_DType: TypeAlias = _C.dtype | None
# One number for every dimension, or one each.
_size_any_t: TypeAlias = int | Sequence[int]
_size_1_t: TypeAlias = _size_any_t
_size_2_t: TypeAlias = _size_any_t
_size_3_t: TypeAlias = _size_any_t
_size_any_opt_t: TypeAlias = int | Sequence[int | None] | None
_ratio_any_t: TypeAlias = float | Sequence[float]
