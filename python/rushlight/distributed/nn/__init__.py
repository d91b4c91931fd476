"""Collectives that gradients flow through."""

from rushlight._support import missing as _missing
from rushlight.distributed.nn import functional
from rushlight.distributed.nn.functional import all_gather, all_reduce, broadcast

__all__ = ["all_gather", "all_reduce", "broadcast", "functional"]


_missing.explain_missing_names(__name__)
