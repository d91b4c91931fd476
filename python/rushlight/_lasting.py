"""Lasting state: the tensors that outlive a scope, and that are no leak, because a long-lived object holds them."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator
from typing import Any, Self

from rushlight._C import Tensor

CONTAINERS = (tuple, list, dict, set, frozenset)

# By id, since subclasses may define equality.
_holders: dict[int, weakref.ref[HoldsState]] = {}


def tensors_in(values: Iterable[object], containers: tuple[type, ...] = CONTAINERS) -> Iterator[Tensor]:
    """The tensors among `values`, and at any depth within those of them that are `containers`."""
    pending, seen = list(values), set()
    while pending:
        value: Any = pending.pop()
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, containers) and id(value) not in seen:
            seen.add(id(value))
            container: Any = value
            pending += [*container, *container.values()] if isinstance(container, dict) else container


class HoldsState:
    """A base for objects whose tensors are lasting state. Copies and unpickled objects count too."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        holder = super().__new__(cls)
        key = id(holder)
        _holders[key] = weakref.ref(holder, lambda _, forget=_holders.pop: forget(key, None))  # type: ignore[misc]
        return holder

    def _lasting_tensors(self) -> Iterable[Tensor]:
        return tensors_in(vars(self).values())


def lasting_tensors() -> Iterator[Tensor]:
    for reference in list(_holders.values()):
        holder = reference()
        if holder is not None:
            yield from holder._lasting_tensors()
