"""Finding and replacing the tensors in an operation's arguments and results."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rushlight._C import Tensor
from rushlight._support.tuples import NamedResult


def tensors_in(values: Iterable[Any]) -> Iterator[Tensor]:
    """The tensors among the values, and in any nested lists and tuples."""
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from tensors_in(value)


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """An argument or a result, with `function` applied to the tensors in it."""
    if isinstance(value, Tensor):
        return function(value)
    kind = type(value)
    if kind is dict:
        return {key: map_tensors(function, item) for key, item in value.items()}
    if kind is tuple or kind is list or isinstance(value, NamedResult):
        return kind([map_tensors(function, item) for item in value])
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make([map_tensors(function, item) for item in value])
    return value


def tensor_leaves(value: Any) -> list[Tensor]:
    """The tensors that `map_tensors` visits."""
    found: list[Tensor] = []
    map_tensors(found.append, value)
    return found
