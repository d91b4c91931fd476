"""Puts a plain function of tensors into the table of operations, where it is entered as the native ones are."""

from collections.abc import Callable
from functools import update_wrapper
from typing import Any, Literal, ParamSpec, Protocol, TypeVar, cast, overload

from rushlight import _C
from rushlight._C import Tensor

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)

AutocastRule = Literal["down", "up", "off"]
OutRule = bool | Literal["exact", "dtype", "range"]

_OUT_FLAGS: dict[OutRule, list[str]] = {
    False: [],
    True: ["OUT_CAST"],
    "exact": ["OUT"],
    "dtype": ["OUT", "OUT_GIVES_DTYPE"],
    "range": ["OUT", "OUT_GIVES_DTYPE", "KEEPS_OUT_SHAPE"],
}
_AUTOCAST_FLAGS = {None: [], "down": ["CAST_DOWN"], "up": ["CAST_UP"], "off": ["CAST_NONE"]}


class Operation(Protocol[P, R_co]):
    """A function that may also take `out=`, `axis=` and `keepdims=`."""

    __name__: str

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    @overload
    def __call__(self, *args: Any, out: Tensor | tuple[Tensor, ...] | None, **kwargs: Any) -> R_co: ...
    @overload
    def __call__(self, *args: Any, axis: Any, **kwargs: Any) -> R_co: ...
    @overload
    def __call__(self, *args: Any, keepdims: bool, **kwargs: Any) -> R_co: ...


def operation(
    *,
    name: str = "",
    method: bool = False,
    in_place: bool = False,
    out: OutRule = False,
    autocast: AutocastRule | None = None,
    node: str | None = None,
    writes: str = "",
    writes_when: str = "",
    aliases: str = "",
    draws: bool | str = False,
    shape_from: str = "",
    keeps_zero: bool = False,
) -> Callable[[Callable[P, R]], Operation[P, R]]:
    """Decorator for an operation composed in Python. Errors raised inside it start with its name.

    The `name` is the function's own by default. `method` and `in_place` add the Tensor methods `name` and `name_`.

    `out` adds that keyword. With `"exact"` its tensor must have the result's dtype, and with `"dtype"` it also gives
    the `dtype` argument its default. `"range"` is that, and an `out` of as many elements keeps its shape.

    Under autocast, a rule casts the arguments `"down"` to the 16-bit type, `"up"` to float32 or (`"off"`) not at all,
    and the body runs with autocast off. With no rule, each inner operation follows its own.

    `node` is the name that the result's `grad_fn` gets, in place of that of the last part.

    An element-wise function that `keeps_zero` runs on the stored values of a sparse tensor.

    The rest declare its effects, each by names of parameters with spaces between them. It `writes` to some, if all of
    `writes_when` are true. A result `aliases` some if it may share their memory. It `draws` random numbers always, or
    if all of some are true. A result may take its `shape_from` the values of some.
    """
    flags = [*_OUT_FLAGS[out], *_AUTOCAST_FLAGS[autocast], *["RANDOM"] * bool(draws)]
    flags += ["KEEPS_ZERO"] * keeps_zero
    effects = {
        "writes": writes.split(),
        "writes_when": writes_when.split(),
        "aliases": aliases.split(),
        "draws_when": draws.split() if isinstance(draws, str) else [],
        "shape_from": shape_from.split(),
    }

    def define(function: Callable[P, R]) -> Operation[P, R]:
        own = function.__name__ = name or function.__name__
        if method:
            setattr(Tensor, own, _define(function, own, [*flags, "METHOD"], effects, node))
        if in_place:
            setattr(Tensor, f"{own}_", _in_place(function, ["METHOD", *["RANDOM"] * bool(draws)], effects))
        return cast(Operation[P, R], _define(function, own, flags, effects, node))

    return define


def in_place_method(draws: bool = False) -> Callable[[Callable[P, R]], Operation[P, R]]:
    """`operation` for a method that itself writes to its `input`, and returns that."""
    return operation(method=True, writes="input", aliases="input", draws=draws)


def in_place_form(function: Callable[P, Tensor], draws: str = "") -> Callable[P, Tensor]:
    """The operation that writes the result of `function` into its first argument. `draws` is as in `operation`."""
    body = getattr(function, "__wrapped__", function)
    return cast(Callable[P, Tensor], _in_place(body, ["RANDOM"] * bool(draws), {"draws_when": draws.split()}))


class _Property(property):
    """It has a name, as the native attributes do."""

    __name__: str


def view_property(name: str, function: Callable[[Tensor], Tensor], is_writable: bool = False) -> None:
    """Gives `Tensor` an attribute whose value is a view, and whose reading is an operation."""
    view = _define(getattr(function, "__wrapped__", function), name, ["METHOD"], {"aliases": ["input"]})
    attribute = _Property(view, (lambda tensor, value: view(tensor).copy_(value)) if is_writable else None)
    attribute.__name__ = name
    setattr(Tensor, name, attribute)


def reading_data(function: Callable[P, R], aliases: str = "") -> Callable[P, R]:
    """A native function that makes a tensor of Python's `data`, as an operation."""
    made = _C.Composed.define(function.__name__, function, ["data"], ["READS_DATA"], {"aliases": aliases.split()})
    update_wrapper(made, function).__module__ = "rushlight"
    return cast(Callable[P, R], made)


def _in_place(function: Callable[..., Any], flags: list[str], effects: dict[str, list[str]]) -> Any:
    made = _define(function, f"{function.__name__}_", [*flags, "COPIES_BACK"], effects)
    made.__doc__ = f"`{function.__name__}`, in place."
    return made


def _define(
    function: Callable[..., Any], name: str, flags: list[str], effects: dict[str, list[str]], node: str | None = None
) -> Any:
    code = function.__code__
    # The names of `*args` and `**kwargs` follow the others.
    count = code.co_argcount + code.co_kwonlyargcount + (code.co_flags & 0b1100).bit_count()
    made: Any = update_wrapper(
        _C.Composed.define(name, function, code.co_varnames[:count], flags, effects, node), function
    )
    made.__name__ = made.__qualname__ = name
    if "METHOD" in flags:
        made.__module__, made.__qualname__ = "rushlight", f"Tensor.{name}"
    return made
