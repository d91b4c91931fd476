"""Finds where an operation is written, at every level, by reading the code itself."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from rushlight._source import _kernels, _operations, _python
from rushlight._source._text import Place


class Line(NamedTuple):
    """One line of the listing: what a place is, and to which operation or primitive it belongs."""

    role: str
    subject: str
    place: Place


def lines_for(name: str) -> list[Line]:
    """Raises `LookupError` for a name that is not a function or class of rushlight."""
    walk = _python.Walk(_python.resolve(name))
    lines = [Line("python", place.symbol, place) for place in walk.definitions]
    lines += [Line("derivative", subject, place) for subject, place in walk.derivatives]
    for native in walk.natives:
        lines += _native_lines(native)
    return list(dict.fromkeys(lines))


def _native_lines(name: str) -> Iterator[Line]:
    operation = _operations.find(name)
    yield from (Line("rust", name, place) for place in operation.definitions)
    yield from (Line("derivative", name, place) for place in operation.derivatives)
    for role, kernels in (("cpu", _kernels.on_cpu), ("cuda", _kernels.on_cuda)):
        for primitive in operation.primitives:
            yield from (Line(role, "::".join(primitive), place) for place in kernels(*primitive))
