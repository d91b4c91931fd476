"""The settings of a chunked `linear_cross_entropy`, loaded on first use since `dataclasses` is slow to import."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

from rushlight import _C
from rushlight._support.missing import explain_missing_names

__all__ = ["LinearCrossEntropyOptions"]


@dataclass(frozen=True, slots=True)
class LinearCrossEntropyOptions:
    """How `linear_cross_entropy` splits its batch into chunks, and in which dtype it works.

    A chunk has `batch_chunk_size` rows. Without that, the `chunking_method` "auto" gives it about as many logits as
    the weight has elements, "aspect_ratio" as many as the input has, "aspect_ratio:N" an Nth of that, and None all.

    The loss is computed in `acc_dtype`, which is at least float32 by default. The `acc_policy` "accurate" does the
    matrix multiplications in it too, and "compact" leaves them in the input's dtype. "auto" is "accurate" on the CPU
    only.

    `allow_retain_graph` has no effect, since a graph can always be retained.
    """

    allow_retain_graph: bool = False
    batch_chunk_size: int | None = None
    chunking_method: str | None = "auto"
    acc_policy: Literal["accurate", "compact", "auto"] = "auto"
    acc_dtype: _C.dtype | None = None

    def __post_init__(self) -> None:
        size, method = self.batch_chunk_size, self.chunking_method
        if size is not None and not (isinstance(size, int) and size > 0):
            raise ValueError(f"batch_chunk_size must be a positive integer or None, not {size!r}")
        if method is not None and not re.fullmatch(r"auto|aspect_ratio(:0*[1-9]\d*)?", method):
            raise ValueError(
                f"chunking_method must be 'auto', 'aspect_ratio', 'aspect_ratio:N' or None, not {method!r}"
            )
        if self.acc_policy not in ("accurate", "compact", "auto"):
            raise ValueError(f"acc_policy must be 'accurate', 'compact' or 'auto', not {self.acc_policy!r}")


explain_missing_names(__name__)
