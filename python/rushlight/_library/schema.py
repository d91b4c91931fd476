"""An operator's signature in PyTorch's notation, such as `scale(Tensor(a!) x, float by=2.) -> ()`."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rushlight import _C
from rushlight._C import Tensor

_SCHEMA = re.compile(r"\s*(?:(\w+)::)?(\w+)(?:\.(\w+))?\s*\((.*)\)\s*->(.+)", re.DOTALL)
_TYPE = r"([\w.]+)(?:\(([^()]*)\))?((?:\?|\[\d*\](?:\([^()]*\))?)*)"
_ARGUMENT = re.compile(rf"{_TYPE}(?:\s+(\w+))?\s*(?:=\s*(.+))?", re.DOTALL)
_ITEM = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\([^()]*\)|\[[^\[\]]*\]|[^,])+""")
_TYPES = """Any Device DeviceIndex Dimname Generator Layout MemoryFormat Scalar ScalarType Storage Stream SymBool
    SymFloat SymInt Tensor bool complex float int str""".split()
_NAMED_DEFAULTS = {"Mean": 1, "long": _C.int64, "float": _C.float32, "contiguous_format": _C.contiguous_format}


@dataclass(frozen=True)
class Argument:
    """A parameter or a result. `marks` are the `?` and `[]` after its type, and `alias` is as in `Tensor(a!)`."""

    name: str
    base: str
    marks: tuple[str, ...]
    alias: str
    kwarg_only: bool = False
    has_default: bool = False
    default_value: Any = None

    @property
    def type(self) -> str:
        return self.base + "".join(self.marks)

    @property
    def is_write(self) -> bool:
        return "!" in self.alias

    def converted(self, value: Any, depth: int = 1) -> Any:
        """The value as a kernel gets it: a list for any sequence, and a float for an int where one is declared."""
        if depth <= len(self.marks):
            mark = self.marks[-depth]
            if mark == "?":
                return None if value is None else self.converted(value, depth + 1)
            if isinstance(value, list | tuple):
                return [self.converted(item, depth + 1) for item in value]
            if mark != "[]":
                return [self.converted(value, depth + 1)] * int(mark[1:-1])
        elif self.base == "Tensor":
            if isinstance(value, Tensor):
                return value
        elif self.base in ("float", "SymFloat"):
            if hasattr(value, "__float__"):
                return value if isinstance(value, float) else float(value)
        elif self.base in ("int", "SymInt"):
            if hasattr(value, "__index__"):
                return value if isinstance(value, int) else value.__index__()
        elif self.base == "Device":
            return _C.device(value)
        elif self.base != "str" or isinstance(value, str):
            return value
        raise TypeError(f"the argument {self.name!r} must be {self.type}, and got {type(value).__name__}")


def _default(text: str) -> Any:
    if text in _NAMED_DEFAULTS:
        return _NAMED_DEFAULTS[text]
    if isinstance(dtype := getattr(_C, text, None), _C.dtype):
        return dtype
    try:
        return float(text) if text.lstrip("-") in ("inf", "nan") else ast.literal_eval(text)
    except (ValueError, SyntaxError):
        raise ValueError(f"{text!r} is not a valid default value") from None


def _arguments(text: str) -> tuple[Argument, ...]:
    found, kwarg_only = [], False
    for item in map(str.strip, _ITEM.findall(text.strip())):
        if item == "*":
            kwarg_only = True
            continue
        match = _ARGUMENT.fullmatch(re.sub(r"^Tensor!", "Tensor(!)", item))
        if not match or match[1] not in _TYPES:
            raise ValueError(f"{item!r} does not start with a known type")
        base, alias, marks, name, default = match.groups("")
        alias += "".join(re.findall(r"\((.*?)\)", marks))
        value = _default(default) if default else None
        found.append(
            Argument(name, base, tuple(re.findall(r"\?|\[\d*\]", marks)), alias, kwarg_only, bool(default), value)
        )
    return tuple(found)


class Schema:
    """A parsed signature. `name` has the namespace, and `overload_name` is empty for the default overload."""

    def __init__(self, namespace: str, text: str) -> None:
        try:
            if not (match := _SCHEMA.fullmatch(text)):
                raise ValueError("it must look like 'name(Tensor x) -> Tensor'")
            if match[1] not in (None, namespace):
                raise ValueError(f"the library's namespace is {namespace!r}")
            results = match[5].strip()
            self.arguments = _arguments(match[4])
            self.returns = _arguments(results[1:-1] if results.startswith("(") else results)
            names = [argument.name for argument in self.arguments]
            if not all(names) or len(set(names)) < len(names):
                raise ValueError("parameter names must be unique")
        except ValueError as error:
            raise RuntimeError(f"the schema {text!r} cannot be read: {error}") from None
        self.name, self.overload_name = f"{namespace}::{match[2]}", match[3] or ""
        self.positional = sum(not argument.kwarg_only for argument in self.arguments)
        self.is_mutable = any(argument.is_write for argument in self.arguments)
        self._signature = f"({match[4]}) -> {results}"

    @property
    def full_name(self) -> str:
        return f"{self.name}.{self.overload_name}".rstrip(".")

    def __str__(self) -> str:
        return self.full_name + self._signature

    __repr__ = __str__

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """A value for each parameter, in order."""
        try:
            if len(args) > self.positional:
                raise TypeError(f"expected {self.positional} positional arguments, and got {len(args)}")
            values, unused = list(args), dict(kwargs)
            for argument in self.arguments[len(args) :]:
                if not argument.has_default and argument.name not in unused:
                    raise TypeError(f"the argument {argument.name!r} is missing")
                values.append(unused.pop(argument.name, argument.default_value))
            if unused:
                raise TypeError(f"the argument {next(iter(unused))!r} is unknown, or given twice")
            return [argument.converted(value) for argument, value in zip(self.arguments, values, strict=True)]
        except TypeError as error:
            raise RuntimeError(f"{self.full_name}: {error}. Its schema is {self}") from None

    def split(self, values: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """What `bind` gave, as positional and keyword-only arguments."""
        names = [argument.name for argument in self.arguments[self.positional :]]
        return tuple(values[: self.positional]), dict(zip(names, values[self.positional :], strict=True))
