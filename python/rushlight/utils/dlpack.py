"""Sharing memory with other array libraries."""

from rushlight._support import missing as _missing
from rushlight._tensor.interop import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]


_missing.explain_missing_names(__name__)
