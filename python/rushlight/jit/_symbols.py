"""The numbers that `size()` and `item()` give in a trace. Arithmetic on them is recorded.

They are not subclasses of `int` and `float`, since `range` and the like would then read them unnoticed. Whatever needs
a plain number leaves a guard in the graph. After the trace they behave as the plain numbers that they were.
"""

from __future__ import annotations

import math
import numbers
import operator
import sys
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from rushlight import _C

if TYPE_CHECKING:
    from rushlight.jit._recorder import Recorder
    from rushlight.jit._values import Value


class Symbol:
    """A number that the traced model computes anew in each call."""

    __slots__ = ("_from_values", "_number", "_recorder", "_value")

    def __init__(self, recorder: Recorder, value: Value, number: Any, from_values: bool) -> None:
        # Weak: a symbol that the model keeps must not keep the trace's tensors.
        self._recorder, self._value = weakref.ref(recorder), value
        self._number, self._from_values = number, from_values

    # So that `isinstance(size, int)` takes the branch that it takes outside a trace.
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._number)

    def _active(self) -> Recorder | None:
        recorder = self._recorder()
        return recorder if recorder is not None and recorder.is_listening() else None

    def _fixed(self) -> Any:
        """The plain number, which the trace is from now on true for alone."""
        if recorder := self._active():
            recorder.fix(self)
        return self._number

    def _extreme(self, function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
        """`min(a, b)` or `max(a, b)`, of which this is one."""
        recorder = self._active()
        if recorder is None or not (_is_recordable(a) and _is_recordable(b)):
            return function(a, b)
        result = function(plain(a), plain(b))
        is_float = isinstance(a, float) or isinstance(b, float)
        return recorder.arithmetic(function.__name__, float(result) if is_float else int(result), a, b)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._number, name):
            raise AttributeError(f"{type(self._number).__name__!r} object has no attribute {name!r}")
        return getattr(self._fixed(), name)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __int__(self) -> int:
        return int(self._fixed())

    def __float__(self) -> float:
        return float(self._fixed())

    def __hash__(self) -> int:
        # einops keeps its plans by shape, and does without them for sizes that have no hash.
        if self._active() and sys._getframe(1).f_globals.get("__name__") == "einops.einops":
            raise TypeError("a traced size has no hash")
        return hash(self._fixed())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        import numpy

        return numpy.array(self._fixed(), dtype)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return type(self._number), (self._fixed(),)

    def __copy__(self) -> Symbol:
        return self

    def __deepcopy__(self, memo: object) -> Symbol:
        return self

    # Text is for people: printing a size must not fix it.
    def __repr__(self) -> str:
        return repr(self._number)

    def __format__(self, spec: str) -> str:
        return format(self._number, spec)

    def __pos__(self) -> Symbol:
        return self

    def __round__(self, digits: int | None = None) -> Any:
        return _unary("round", round)(self) if digits is None else round(self._fixed(), digits)

    def __divmod__(self: Any, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self: Any, other: Any) -> tuple[Any, Any]:
        return other // self, other % self


_C.set_symbol_class(Symbol)


class IntegerSymbol(Symbol):
    __slots__ = ()

    def __invert__(self: Any) -> Any:
        return -self - 1

    def __index__(self) -> int:
        return int(self._fixed())


def symbol(recorder: Recorder, value: Value, number: Any, from_values: bool) -> Symbol:
    return (Symbol if isinstance(number, float) else IntegerSymbol)(recorder, value, number, from_values)


def plain(number: Any) -> Any:
    """The number as it is in this call, with no guard."""
    return number._number if isinstance(number, Symbol) else number


def _is_recordable(number: Any) -> bool:
    if isinstance(number, Symbol):
        return True
    return type(number) in (float, bool) or (type(number) is int and abs(number) < 1 << 63)


def _unary(name: str, function: Callable[[Any], Any]) -> Callable[[Symbol], Any]:
    def method(self: Symbol) -> Any:
        result, recorder = function(self._number), self._active()
        if recorder is None or not _is_recordable(result):
            return function(self._fixed())
        return recorder.arithmetic(name, result, self)

    return method


def _binary(name: str | None, function: Callable[[Any, Any], Any], reflected: bool) -> Callable[[Symbol, Any], Any]:
    """With no `name`, the graph has no such operator."""

    def method(self: Symbol, other: Any) -> Any:
        if not isinstance(other, numbers.Number):
            return NotImplemented
        operands = (other, self) if reflected else (self, other)
        result, recorder = function(*map(plain, operands)), self._active()
        if recorder is not None and name is not None and _is_recordable(other):
            if name in _RELATIONS:
                recorder.require(self, name, other, result)
                return result
            # Graphs do not round the quotients of floats.
            if _is_recordable(result) and not (name in ("//", "%") and isinstance(result, float)):
                return recorder.arithmetic(name, result, *operands)
        return function(*(operand._fixed() if isinstance(operand, Symbol) else operand for operand in operands))

    return method


def _differs(self: Symbol, other: Any) -> Any:
    equal = self.__eq__(other)
    return equal if equal is NotImplemented else not equal


_RELATIONS = {"==": "eq", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**"}

for _sign, _name in _RELATIONS.items():
    setattr(Symbol, f"__{_name}__", _binary(_sign, getattr(operator, _name), False))
Symbol.__ne__ = _differs  # type: ignore[method-assign, assignment]
for _name in (*_OPERATORS, "and", "or", "xor", "lshift", "rshift"):
    for _prefix in ("", "r"):
        _method = _binary(_OPERATORS.get(_name), getattr(operator, f"__{_name}__"), bool(_prefix))
        setattr(Symbol, f"__{_prefix}{_name}__", _method)
for _module, _names in ((operator, ("neg", "abs")), (math, ("floor", "ceil", "trunc"))):
    for _name in _names:
        setattr(Symbol, f"__{_name}__", _unary(_name, getattr(_module, _name)))
