"""Lasting state: the tensors that outlive a scope, and that are no leak, because a long-lived object holds them."""

from __future__ import annotations

import gc
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from types import FunctionType, ModuleType
from typing import Any, Self

from rushlight._C import Tensor

# By id, since subclasses may define equality.
_holders: weakref.WeakValueDictionary[int, HoldsState] = weakref.WeakValueDictionary()


class HoldsState:
    """A base for objects whose tensors are lasting state. Copies and unpickled objects count too."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        holder = super().__new__(cls)
        _holders[id(holder)] = holder
        return holder

    def _lasting_tensors(self) -> Iterable[Tensor]:
        return reachable_tensors(vars(self).values())


def _contents(value: object) -> Iterable[object]:
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, tuple | list | set | frozenset | deque):
        return value
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, FunctionType):
        return gc.get_referents(*value.__closure__ or ())
    if isinstance(value, HoldsState | type | ModuleType) or not type(value).__dictoffset__:
        return ()
    return vars(value).values()


def reachable_tensors(values: Iterable[object], within: type = object) -> Iterator[Tensor]:
    """The tensors among `values`, and at any depth in the containers, closures and plain objects of type `within`."""
    pending, seen = list(values), set()
    while pending:
        value = pending.pop()
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, within) and id(value) not in seen:
            seen.add(id(value))
            pending += _contents(value)


def lasting_tensors() -> Iterator[Tensor]:
    for reference in _holders.valuerefs():
        holder = reference()
        if holder is not None:
            yield from holder._lasting_tensors()
