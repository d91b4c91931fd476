"""Keeping Ctrl-C from coming between a native `__enter__` and its `with` block."""

import functools
import sys
from collections.abc import Callable
from typing import Any


def protect_entry(*classes: Any) -> None:
    """Python 3.14 handles signals after a native `__enter__` returns, when the block would not yet call `__exit__`.

    That is CPython's bug gh-148874. It does not handle them after a Python function returns, so one is put in between.
    """
    if sys.version_info[:2] == (3, 14):
        for cls in classes:
            cls.__enter__ = _in_python(cls.__enter__)


def _in_python(enter: Callable[[object], object]) -> Callable[[object], object]:
    @functools.wraps(enter)
    def protected(self: object) -> object:
        # Signals are handled after a call, but not after an unpacking.
        (answer,) = map(enter, (self,))
        return answer

    return protected
