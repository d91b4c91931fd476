"""The releases whose interface rushlight follows, as scripts see them."""

import operator
import re
from collections.abc import Callable
from typing import Any

from rushlight._C import __version__


def _numbers(version: object) -> tuple[int, ...] | None:
    text = ".".join(map(str, version)) if isinstance(version, tuple) else str(version)
    found = re.match(r"\d+(\.\d+)*", text)
    return found and (*map(int, found[0].split(".")), 0, 0)[:3]


def _ordering(compare: Callable[[Any, Any], bool]) -> Callable[[str, object], bool]:
    def method(self: str, other: object) -> bool:
        theirs = _numbers(other)
        return compare(str(self), other) if theirs is None else compare(_numbers(self), theirs)

    return method


class _Version(str):
    """Text that is ordered by its numbers, against text or a tuple, so that 2.14 comes after 2.2."""

    __lt__, __le__, __gt__, __ge__ = map(_ordering, (operator.lt, operator.le, operator.gt, operator.ge))

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)


TORCH_VERSION = _Version(f"2.14.1+rushlight.{__version__}")
TORCHVISION_VERSION = _Version(f"0.29.1+rushlight.{__version__}")
