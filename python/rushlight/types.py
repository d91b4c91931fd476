"""Aliases for type annotations."""

from typing import TypeAlias

from rushlight import _C
from rushlight._support import missing as _missing

__all__ = ["Device", "Number"]

Device: TypeAlias = _C.device | str | int | None
Number: TypeAlias = int | float | bool


_missing.explain_missing_names(__name__)
