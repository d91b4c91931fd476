"""Arithmetic on sizes that leaves no guard in a trace.

In a trace a size is a symbol, and comparing it ties the model to the outcome. That is right for a check whose other
branch raises an error. Any other choice by size is written with these functions, or made in a native operation.
"""

from collections.abc import Iterable
from typing import Any, TypeVar

from rushlight._C import Tensor, recorder
from rushlight._tuples import as_integer

N = TypeVar("N", bound=float)


def is_symbol(number: object) -> bool:
    """Whether a traced model computes the number anew in each call. Such a one only claims to be an int or a float."""
    return type(number) is not number.__class__


def _extreme(name: str, a: Any, b: Any) -> Any:
    return (a if is_symbol(a) else b)._extreme(name, a, b)


def sym_max(a: N, b: N) -> N:
    """The larger of two numbers. Unlike `max`, it leaves sizes free in a trace."""
    return _extreme("max", a, b) if is_symbol(a) or is_symbol(b) else max(a, b)


def sym_min(a: N, b: N) -> N:
    """The smaller of two numbers. Unlike `min`, it leaves sizes free in a trace."""
    return _extreme("min", a, b) if is_symbol(a) or is_symbol(b) else min(a, b)


def one_if_positive(number: int) -> int:
    """`int(number > 0)`."""
    return sym_min(sym_max(number, 0), 1)


def one_if_equal(a: int, b: int) -> int:
    """`int(a == b)`."""
    return 1 - sym_min(abs(a - b), 1)


def always_equal(a: float, b: float) -> bool:
    """`a == b`, but in a trace only if no input can change that. It suits a shortcut that the general way covers."""
    return a is b or (not is_symbol(a) and not is_symbol(b) and a == b)


def needs_empty_case(count: int) -> bool:
    """`count == 0`, where the general way gives the same for 0 or raises. Only an empty example leaves a guard."""
    return example_sizes([count]) == [0] and count == 0


def example_sizes(sizes: Iterable[Any]) -> list[int]:
    """The sizes in this very call. They may decide a warning, or among ways that give the same result for all sizes."""
    return [size._number if is_symbol(size) else as_integer(size) for size in sizes]


def shapes_differ(a: Tensor, b: Tensor) -> bool:
    """Whether they do in this very call, for a warning."""
    return a.shape != b.shape if recorder() is None else example_sizes(a.shape) != example_sizes(b.shape)
