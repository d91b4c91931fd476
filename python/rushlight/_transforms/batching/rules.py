"""The tables of batching rules, and what a rule is given.

A rule takes the `Call` and then the operation's arguments by name, and returns physical tensors. A decomposition takes
the same arguments, but computes with the stand-ins themselves. Either may raise any ordinary error, such as
`RuleNotApplicable`, before it writes. The operation then runs once for each sample, which also reports bad input in the
user's own shapes.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops._common import wrap_dim

from .level import Level

Rule = Callable[..., Any]
_Rule = TypeVar("_Rule", bound=Rule)

# For native operations by name, without the underscore of an in-place form, or else by family.
NATIVE: dict[str, Rule] = {}
FAMILIES: dict[str | None, Rule] = {}
# For composed operations by function. These take the level and the arguments as given, and answer stand-ins.
COMPOSED: dict[Any, Rule] = {}


class RuleNotApplicable(RuntimeError):
    """The rule does not cover these arguments."""


def require(condition: object) -> None:
    if not condition:
        raise RuleNotApplicable


class Signature:
    """What is looked up once for each overload of a native operation."""

    def __init__(self, record: _C.Operation) -> None:
        self.record, self.name, self.flags = record, record.name, frozenset(record.flags)
        self.function = record.function
        if self.function.__name__.startswith("__") and not self.name.startswith("__"):
            # A reflected operator would swap its arguments again.
            self.function = getattr(_C, self.name, None) or getattr(Tensor, self.name)
        self.first = record.parameters[0][0] if record.parameters else ""
        self.keywords = [name for name, *_, is_keyword_only in record.parameters if is_keyword_only]
        self.is_in_place = record.copies_back or "IN_PLACE" in self.flags
        self.may_write, self.may_draw = bool(record.writes()), record.draws()
        self.rule = NATIVE.get(self.name) or NATIVE.get(self.name.removesuffix("_")) or FAMILIES.get(record.family)

    def call(self, arguments: dict[str, Any]) -> Any:
        """It takes the keywords out of `arguments`."""
        keywords = {name: arguments.pop(name) for name in self.keywords}
        return self.function(*arguments.values(), **keywords)


_signatures: dict[tuple[Any, ...], Signature] = {}


def signature_of(record: _C.Operation, arguments: dict[str, Any]) -> Signature:
    key = (record.function, *arguments)
    if (signature := _signatures.get(key)) is None:
        signature = _signatures[key] = Signature(record)
    return signature


class Call:
    """A call of a native operation with stand-ins. Calling it calls the operation with some arguments changed."""

    __slots__ = ("arguments", "level", "signature")

    def __init__(self, level: Level, signature: Signature, arguments: dict[str, Any]) -> None:
        self.level, self.signature, self.arguments = level, signature, arguments

    @property
    def first(self) -> Tensor:
        return self.arguments[self.signature.first]

    def __call__(self, first: Any, /, **changes: Any) -> Any:
        return self.signature.call({**self.arguments, self.signature.first: first, **changes})

    def on_batch(self, **changes: Any) -> Any:
        """The call with the physical tensor of its first argument."""
        return self(self.level.physical(self.first), **changes)


def rule(names: str = "", *, family: str | None = None) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        NATIVE.update(dict.fromkeys(names.split(), function))
        if family:
            FAMILIES[family] = function
        return function

    return register


class Logical:
    """A result of a rule that is already what the mapped function should get."""

    def __init__(self, value: Any) -> None:
        self.value = value


def decomposition(function: Rule) -> Rule:
    @wraps(function)
    def decomposed(call: Call, *args: Any, **arguments: Any) -> Logical:
        with call.level.active():
            return Logical(function(call, *args, **arguments))

    return decomposed


def composed_rule(*operations: Any) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        COMPOSED.update(dict.fromkeys(operations, function))
        return function

    return register


def physical_dim(dim: Any, rank: int) -> Any:
    """The physical place of a logical dimension, or of several."""
    if isinstance(dim, (tuple, list)):
        return [wrap_dim(own, rank) + 1 for own in dim]
    return wrap_dim(dim, rank) + 1


def rows(physical: Tensor) -> Tensor:
    """A matrix with each sample as a row."""
    return physical.flatten(1) if physical.ndim > 1 else physical.unsqueeze(1)
