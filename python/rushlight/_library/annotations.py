"""A schema from a function's type annotations."""

import inspect
import typing
from collections import abc
from collections.abc import Callable, Iterable
from types import NoneType, UnionType
from typing import Any

from rushlight import _C

_NAMES: dict[Any, str] = {
    _C.Tensor: "Tensor",
    int: "SymInt",
    float: "float",
    bool: "bool",
    str: "str",
    _C.dtype: "ScalarType",
    _C.device: "Device",
}


def _type_name(annotation: Any) -> str:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (list, abc.Sequence) and parts:
        return f"{_type_name(parts[0])}[]"
    if origin in (typing.Union, UnionType):
        others = [part for part in parts if part is not NoneType]
        if len(others) == 1 or {int, float} <= set(others) <= {int, float, bool}:
            return (_type_name(others[0]) if len(others) == 1 else "Scalar") + "?" * (NoneType in parts)
    if annotation not in _NAMES:
        raise ValueError(
            f"a schema cannot hold {annotation}: use tensors, numbers, str, dtype, device, or lists of them"
        )
    return _NAMES[annotation]


def _default_text(value: Any) -> str:
    if isinstance(value, _C.dtype):
        return str(value).rpartition(".")[2]
    return repr(str(value) if isinstance(value, _C.device) else value)


def infer_schema(
    prototype_function: Callable[..., Any], /, *, mutates_args: str | Iterable[str], op_name: str | None = None
) -> str:
    """Infer the schema of an annotated function. `mutates_args` names the mutated arguments, or is "unknown"."""
    if isinstance(mutates_args, str) and mutates_args != "unknown":
        raise ValueError(f"mutates_args must be a list of names or 'unknown', not {mutates_args!r}")
    hints, title = typing.get_type_hints(prototype_function), prototype_function.__name__
    written, items = set() if mutates_args == "unknown" else set(mutates_args), []
    for place, (name, parameter) in enumerate(inspect.signature(prototype_function).parameters.items()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise ValueError(f"{title} cannot have *args or **kwargs in a schema")
        if name not in hints:
            raise ValueError(f"the parameter {name!r} of {title} needs a type annotation")
        if parameter.kind == parameter.KEYWORD_ONLY and "*" not in items:
            items.append("*")
        kind = _type_name(hints[name])
        if kind.startswith("Tensor") and (mutates_args == "unknown" or name in written):
            kind = kind.replace("Tensor", f"Tensor(a{place}!)")
            written.discard(name)
        default = "" if parameter.default is parameter.empty else f"={_default_text(parameter.default)}"
        items.append(f"{kind} {name}{default}")
    if written:
        raise ValueError(f"mutates_args names {sorted(written)}, which are not tensor parameters of {title}")
    if "return" not in hints:
        raise ValueError(f"{title} needs a return annotation, even if it is None")
    if (result := hints["return"]) is NoneType or typing.get_origin(result) is tuple:
        results = f"({', '.join(map(_type_name, typing.get_args(result)))})"
    else:
        results = _type_name(result)
    return f"{op_name or ''}({', '.join(items)}) -> {results}"
