"""Arithmetic on sizes that leaves no guard in a trace.

In a trace a size is a symbol, and comparing it ties the model to the outcome. That is right for a check whose other
branch raises an error. Any other choice by size is written with these functions, or made in a native operation.
"""

from collections.abc import Callable, Sequence
from math import trunc
from typing import Any, TypeVar

from rushlight._C import Tensor, recorder

__all__ = ["sym_float", "sym_int", "sym_ite", "sym_max", "sym_min", "sym_not", "sym_sum"]

N = TypeVar("N", bound=float)
T = TypeVar("T")


def is_symbol(number: object) -> bool:
    """Whether the number is a symbolic size or value in a trace. A symbol only pretends to be an int or a float."""
    return type(number) is not number.__class__


def _extreme(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    if is_symbol(a):
        return a._extreme(function, a, b)
    return b._extreme(function, a, b) if is_symbol(b) else function(a, b)


def sym_max(a: N, b: N) -> N:
    """The larger of two numbers. Unlike `max`, it keeps shapes dynamic in a trace."""
    return (b if b > a else a) if type(a) is type(b) is int else _extreme(max, a, b)


def sym_min(a: N, b: N) -> N:
    """The smaller of two numbers. Unlike `min`, it keeps shapes dynamic in a trace."""
    return (b if b < a else a) if type(a) is type(b) is int else _extreme(min, a, b)


def sym_int(a: Any) -> int:
    """`int(a)`, except that it keeps shapes dynamic in a trace."""
    return trunc(a) if is_symbol(a) else int(a)


def sym_float(a: Any) -> float:
    """`float(a)`, except that it keeps shapes dynamic in a trace."""
    return a * 1.0 if is_symbol(a) else float(a)


def sym_sum(*args: Any) -> Any:
    """The sum of several numbers, or of a list of them."""
    return sum(args[0] if len(args) == 1 and isinstance(args[0], Sequence) else args)


def sym_not(a: object) -> bool:
    """`not a`."""
    return not a


def sym_ite(b: bool, t: T, f: T) -> T:
    """`t if b else f`."""
    return t if b else f


def one_if_positive(number: int) -> int:
    """`int(number > 0)`."""
    return int(number > 0) if type(number) is int else sym_min(sym_max(number, 0), 1)


def one_if_equal(a: int, b: int) -> int:
    """`int(a == b)`."""
    return int(a == b) if type(a) is type(b) is int else 1 - sym_min(abs(a - b), 1)


def always_equal(a: float, b: float) -> bool:
    """`a == b`, but in a trace only if no input can change that. It suits a shortcut that the general way covers."""
    return a is b or (type(a) is a.__class__ and type(b) is b.__class__ and a == b)


def needs_empty_case(count: int) -> bool:
    """`count == 0`, where the general way gives the same for 0 or raises. Only an empty example leaves a guard."""
    return example_size(count) == 0 and count == 0


def example_size(size: Any) -> Any:
    """The size in this very call. It may decide a warning, or among ways that give the same result for all sizes."""
    return size if type(size) is size.__class__ else size._number


def shapes_differ(a: Tensor, b: Tensor) -> bool:
    """Whether they do in this very call, for a warning."""
    if recorder() is None:
        return a.shape != b.shape
    return [*map(example_size, a.shape)] != [*map(example_size, b.shape)]
