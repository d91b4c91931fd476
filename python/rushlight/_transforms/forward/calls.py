"""A call of a native operation, as a rule sees it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._transforms.batching.level import Batched


def can_have_tangent(value: object) -> bool:
    """Whether it is a tensor that can have a tangent."""
    return isinstance(value, Tensor) and (value.is_floating_point() or value.dtype.is_complex)


def require_dense(tensors: Iterable[Tensor]) -> None:
    if any(tensor.layout != _C.strided for tensor in tensors):
        raise NotImplementedError(
            "a sparse tensor cannot be a dual tensor: use a dense one, or detach() the tensors that it is built from"
        )


def results_of(result: Any) -> Sequence[Any]:
    return result if isinstance(result, (tuple, list)) else (result,)


@functools.cache
def _functions() -> dict[tuple[str, ...], Callable[..., Any]]:
    """By name and parameters. A function comes before a method, since it may take a number first."""
    found: dict[tuple[str, ...], Callable[..., Any]] = {}
    for operation in sorted(_C.operations(), key=lambda operation: operation.is_method):
        if operation.body is None and operation.function is not None:
            name = operation.name + "_" * operation.copies_back
            if getattr(operation.function, "__name__", None) == name:
                found.setdefault((name, *(own[0] for own in operation.parameters)), operation.function)
    return found


def invoke(name: str, arguments: dict[str, Any]) -> Any:
    """Calls the native operation that has this name and these parameters."""
    if name in ("__getitem__", "__setitem__"):
        return getattr(Tensor, name)(*arguments.values())
    (_, first), *rest = arguments.items()
    function = _functions().get((name, *arguments))
    if function is None:
        # It exists only in place.
        function, first = _functions()[f"{name}_", *arguments], first.clone()
    return function(first, **{key: value for key, value in rest if value is not None or key in _REQUIRED})


# Parameters that take `None` and have no default. Other operations tell their overloads apart by what is left out.
_REQUIRED = frozenset(
    name
    for operation in _C.stored_operations()
    for name, _, is_optional, default, _ in operation.parameters
    if is_optional and not default
)


class DualCall:
    """An in-place call appears as the call that gives a new tensor, with the values from before the write.

    `tangents` has the parameters that got a dual tensor. For a list, it has a list with `None` in the gaps.
    """

    __slots__ = ("arguments", "draws", "name", "result", "tangents")

    def __init__(self, name: str, arguments: dict[str, Any], tangents: dict[str, Any], draws: bool) -> None:
        self.name, self.arguments, self.tangents, self.draws = name, arguments, tangents, draws
        # A call that draws random numbers has not run yet, and its rule sets this.
        self.result: Any = None

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def again(self, **changes: Any) -> Any:
        """The same operation with some other arguments."""
        return invoke(self.name, {**self.arguments, **changes})

    def tangent_or_zeros(self, name: str) -> Any:
        value, tangent = self.arguments[name], self.tangents.get(name)
        if isinstance(value, (list, tuple)):
            pairs = zip(value, tangent or [None] * len(value), strict=True)
            return [_zeros(own) if known is None else known for own, known in pairs]
        return _zeros(value) if tangent is None else tangent


def _zeros(value: Any) -> Any:
    return _C.zeros_like(value) if isinstance(value, Tensor) else None if value is None else type(value)(0)


def total(terms: Iterable[Tensor | None]) -> Tensor | None:
    """The sum of the terms that are there."""
    present = [term for term in terms if term is not None]
    return functools.reduce(_C.add, present) if present else None


def conform_tangent(tangent: Tensor | None, result: Any, given: Iterable[Tensor | None]) -> Tensor | None:
    """A rule's answer in the result's shape, dtype and device, and in other memory than the tangents it was `given`."""
    if tangent is None or not can_have_tangent(result):
        return None
    require_dense([result])
    if tangent.dtype != result.dtype or tangent.device != result.device:
        tangent = (tangent if result.is_complex() else tangent.real).to(result.device, result.dtype)
    if tangent.shape != result.shape:
        return tangent.expand_as(result).clone(memory_format=_C.contiguous_format)
    return tangent.clone() if any(tangent is own for own in given) else tangent


def shares_memory(first: Tensor, second: Tensor) -> bool:
    first, second = (own._whole_batch() if isinstance(own, Batched) else own for own in (first, second))
    return _C.strided == first.layout == second.layout and _C.storage_state(first)[0] == _C.storage_state(second)[0]
