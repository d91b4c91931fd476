"""What a name means, and where Python code is written."""

from __future__ import annotations

import ast
import inspect
from difflib import get_close_matches
from functools import cache, reduce
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import rushlight
from rushlight import _C, Tensor, nn
from rushlight._source._place import Place

_PACKAGE = Path(rushlight.__file__).parent


def resolve(name: str) -> Any:
    """What a dotted name means, with or without `torch.` in front, or a bare one in the usual namespaces."""
    parts = name.split(".")
    parts = {"torch": [], "rushlight": [], "torchvision": ["vision"], "F": ["nn", "functional"]}.get(
        parts[0], parts[:1]
    ) + parts[1:]
    spaces = (rushlight, nn.functional, nn, Tensor, rushlight.optim, rushlight.linalg, rushlight.special, rushlight.fft)
    for space in spaces if parts else ():
        try:
            found: Any = reduce(getattr, parts, space)
        except AttributeError:
            continue
        if is_native(inspect.unwrap(found)) or place_of(found):
            return found
    known = [own for space in spaces for own in dir(space) if not own.startswith("_")]
    nearest = get_close_matches(name.rpartition(".")[2], dict.fromkeys(known), 3)
    hint = f" The nearest names are: {', '.join(nearest)}." if nearest else ""
    raise LookupError(f"{name!r} is not a function, method or class of rushlight.{hint}")


def is_native(value: Any) -> bool:
    name = getattr(value, "__name__", "")
    return (
        not isinstance(value, FunctionType | type)
        and any(getattr(space, name, None) is value for space in (_C, Tensor))
        and callable(value)
    ) or (inspect.isbuiltin(value) and value.__module__ == _C.__name__)


@cache
def _definitions(file: str) -> dict[int | str, Place]:
    """Functions by the line that Python gives for them, which is their first decorator's, and classes by name."""
    found: dict[int | str, Place] = {}
    path = Path(file)
    if path.suffix != ".py" or not path.is_relative_to(_PACKAGE):
        return found
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            first = min(own.lineno for own in (node, *node.decorator_list))
            place = Place(path, node.lineno, node.end_lineno or node.lineno, node.name)
            found[node.name if isinstance(node, ast.ClassDef) else first] = place
    return found


def place_of(value: Any) -> Place | None:
    """For one of rushlight's classes, functions or code objects."""
    if isinstance(value, type):
        return _definitions(getattr(inspect.getmodule(value), "__file__", "")).get(value.__name__)
    code = getattr(inspect.unwrap(value), "__code__", value)
    return _definitions(code.co_filename).get(code.co_firstlineno) if isinstance(code, CodeType) else None
