"""Turns a plain function of tensors into an operation, with all that the native entry gives its own."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Literal, ParamSpec, Protocol, TypeVar, cast, overload

from rushlight import _C
from rushlight._C import Tensor, get_autocast, is_grad_enabled, set_autocast

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)

AutocastRule = Literal["down", "up", "off"]
OutRule = bool | Literal["exact", "dtype", "range"]

_DEVICE_TYPES = ("cpu", "cuda")
_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}
_NAMED_ERRORS = (RuntimeError, IndexError, ValueError, TypeError, AttributeError)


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
    *, method: bool = False, in_place: bool = False, out: OutRule = False, autocast: AutocastRule | None = None
) -> Callable[[Callable[P, R]], Operation[P, R]]:
    """Decorator for an operation composed in Python. Errors raised inside it start with its name.

    `method` and `in_place` add the Tensor methods `name` and `name_`.

    `out` adds that keyword. With `"exact"` its tensor must have the result's dtype, and with `"dtype"` it also gives
    the `dtype` argument its default. `"range"` is that, and an `out` of as many elements keeps its shape.

    Under autocast, a rule casts the arguments `"down"` to the 16-bit type, `"up"` to float32 or (`"off"`) not at all,
    and the body runs with autocast off. With no rule, each inner operation follows its own.
    """

    def define(function: Callable[P, R]) -> Operation[P, R]:
        entry = _entry(function, function.__name__, out, autocast)
        if method:
            setattr(Tensor, function.__name__, entry)
        if in_place:
            setattr(Tensor, function.__name__ + "_", in_place_form(function))
        return cast(Operation[P, R], entry)

    return define


def in_place_form(function: Callable[P, R]) -> Callable[P, Tensor]:
    """The function that writes `function`'s result into its first argument, and returns that."""

    @wraps(function)
    def update(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        # A derivative may save its input, which is about to be overwritten.
        recorded = is_grad_enabled() and any(
            isinstance(value, Tensor) and value.requires_grad for value in (input, *args, *kwargs.values())
        )
        _C.write_back(
            input, cast(Callable[..., Tensor], function)(input.clone() if recorded else input, *args, **kwargs)
        )
        return input

    update.__name__ = update.__qualname__ = function.__name__ + "_"
    update.__doc__ = f"`{function.__name__}`, in place."
    return _entry(update, update.__name__, False, "off")


def _entry(function: Callable[..., R], name: str, out_rule: OutRule, rule: AutocastRule | None) -> Callable[..., R]:
    @wraps(function)
    def enter(*args: Any, **kwargs: Any) -> Any:
        try:
            if kwargs:
                if "axis" in kwargs or "keepdims" in kwargs:
                    kwargs = _respelled(kwargs)
                if out_rule and (out := kwargs.pop("out", None)) is not None:
                    if out_rule in ("dtype", "range") and kwargs.get("dtype") is None:
                        kwargs["dtype"] = out.dtype
                    result: Any = _without_autocast(function, "off", args, kwargs)
                    if out_rule == "range" and result.numel() == out.numel():
                        result = result.view(out.shape)
                    return _written(result, out, out_rule is not True)
            if rule and (get_autocast("cpu") is not None or get_autocast("cuda") is not None):
                return _without_autocast(function, rule, args, kwargs)
            return function(*args, **kwargs)
        except _NAMED_ERRORS as error:
            if not isinstance(error, AttributeError):
                _name_error(error, name)
            elif error.name and hasattr(Tensor, error.name):
                raise TypeError(f"{name}: expected a tensor, not {type(error.obj).__name__}") from None
            raise

    return enter


def _respelled(keywords: dict[str, Any]) -> dict[str, Any]:
    respelled = {_NUMPY_KEYWORDS.get(key, key): value for key, value in keywords.items()}
    if len(respelled) < len(keywords):
        raise TypeError("an argument was given under both its PyTorch and its NumPy name")
    return respelled


def _name_error(error: Exception, name: str) -> None:
    """The outermost name wins, since that is the one the user called."""
    if len(error.args) == 1 and isinstance(message := error.args[0], str) and not message.startswith(name + "("):
        inner, separator, rest = message.partition(": ")
        error.args = (f"{name}: {rest if separator and inner.isidentifier() else message}",)


def _written(result: Any, out: Any, exact: bool) -> Any:
    single = isinstance(result, Tensor)
    if not single and not isinstance(out, (tuple, list)):
        raise TypeError(f"out must be a tuple of {len(result)} tensors, not {type(out).__name__}")
    results, outs = ([result], [out]) if single else (list(result), list(out))
    for value, target in zip(results, outs, strict=False):
        if exact and value.dtype != target.dtype:
            raise RuntimeError(f"the result is {value.dtype}, but out is {target.dtype}")
    _C.write_out(results, outs)
    return out if single else type(result)(outs)


def _without_autocast(function: Callable[..., R], rule: AutocastRule, args: Any, kwargs: dict[str, Any]) -> R:
    low_types = {device_type: get_autocast(device_type) for device_type in _DEVICE_TYPES}

    def converted(value: Any) -> Any:
        if isinstance(value, Tensor) and value.is_floating_point() and value.dtype != _C.float64:
            low = low_types[value.device.type]
            if low is not None and rule != "off":
                return value.to(low if rule == "down" else _C.float32)
        return value

    for device_type in _DEVICE_TYPES:
        set_autocast(device_type, None)
    try:
        return function(*map(converted, args), **{key: converted(value) for key, value in kwargs.items()})
    finally:
        for device_type, low in low_types.items():
            set_autocast(device_type, low)
