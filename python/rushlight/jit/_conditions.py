"""Conditions that a traced model checks, in the author's own words."""

from __future__ import annotations

import operator
from typing import Any

from rushlight import _C
from rushlight.jit._symbols import Symbol, plain

_RELATIONS = {"==": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_MIRRORED = {"==": "==", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


def require(a: Any, relation: str, b: Any, what: str) -> None:
    """Raises RuntimeError unless `a relation b` holds, where `relation` is "==", "<", "<=", ">" or ">=".

    A traced model checks it in each call, also without Python. `what` is a clause that says what must be true, such as
    "the tokens fit in the cache", and is part of the error.
    """
    if relation not in _RELATIONS:
        raise ValueError(f"jit.require: the relation must be one of {', '.join(_RELATIONS)}, not {relation!r}")
    if not (isinstance(a, int | float) and isinstance(b, int | float) and isinstance(what, str)):
        raise TypeError("jit.require takes two numbers, such as sizes or a tensor's item(), and text")
    if not isinstance(a, Symbol) and isinstance(b, Symbol):
        a, relation, b = b, _MIRRORED[relation], a
    if not _RELATIONS[relation](plain(a), plain(b)):
        raise RuntimeError(f"it is required that {what}, but the two sides are {a} and {b}")
    if isinstance(a, Symbol) and (recorder := _C.recorder()) is not None:
        recorder.require(a, relation, b, True, warn=False, what=what)
