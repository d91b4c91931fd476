"""Arguments and results as flat lists of tensors, and JSON that says how they were nested."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Iterator, Mapping, MutableMapping
from copy import copy
from functools import cache
from typing import Any

from rushlight._C import Tensor
from rushlight.jit._symbols import Symbol

# "tensor", "number" (a 0-dim tensor that Python gets as a number), or an object with one of the keys below.
Tree = Any

_DEEPEST = 24


def flatten(value: Any, name: str, leaves: dict[str, Any], depth: int = 0) -> Tree:
    """Adds the tensors and symbols in `value` to `leaves`, under names that start with `name`."""
    if isinstance(value, Tensor | Symbol):
        while name in leaves:
            name += "_"
        leaves[name] = value
        return "tensor" if isinstance(value, Tensor) else "number"
    if value is None or isinstance(value, int | float | str):
        return {"float": repr(float(value))} if isinstance(value, float) else {"value": value}
    if depth == _DEEPEST:
        raise ValueError(f"jit.trace: the inputs and outputs may be nested {_DEEPEST} deep at most")
    if isinstance(value, Mapping) and all(type(key) in (str, int) for key in value):
        keys, items = list(value), list(value.values())
        tree: Tree = {"keys": keys}
    elif isinstance(value, tuple | list):
        keys, items = list(getattr(value, "_fields", range(len(value)))), list(value)
        tree = {"fields": keys, "class": type(value).__name__} if hasattr(value, "_fields") else {}
        tree |= {"list": True} if isinstance(value, list) else {}
    else:
        raise TypeError(
            f"jit.trace: {name} is a {type(value).__name__}. Inputs and outputs are tensors, numbers, text and None, "
            "in tuples, lists and dictionaries"
        )
    parts = [flatten(item, f"{name}.{key}", leaves, depth + 1) for key, item in zip(keys, items, strict=True)]
    return {**tree, "items": parts}


@cache
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    return namedtuple(name if name.isidentifier() else "Result", fields, rename=True)


def build(tree: Tree, tensors: Iterator[Any]) -> Any:
    """The opposite of `flatten`."""
    if isinstance(tree, str):
        return next(tensors) if tree == "tensor" else next(tensors).item()
    if "items" not in tree:
        return float(tree["float"]) if "float" in tree else tree["value"]
    items = [build(item, tensors) for item in tree["items"]]
    if "keys" in tree:
        return dict(zip(tree["keys"], items, strict=True))
    if "fields" in tree:
        return _named_tuple(tree["class"], tuple(tree["fields"]))(*items)
    return items if "list" in tree else tuple(items)


def with_tensors(value: Any, tensors: Iterator[Tensor]) -> Any:
    """An example with other tensors, in containers of its own classes."""
    if isinstance(value, Mapping):
        result = copy(value) if isinstance(value, MutableMapping) else {}
        result.update({key: with_tensors(item, tensors) for key, item in value.items()})
        return result
    if isinstance(value, tuple | list):
        items = [with_tensors(item, tensors) for item in value]
        return getattr(value, "_make", type(value))(items)
    return next(tensors) if isinstance(value, Tensor) else value


def match(tree: Tree, value: Any, name: str, tensors: list[Tensor]) -> None:
    """Appends the tensors of an argument, which must be nested as the traced one was and have its other parts."""
    if isinstance(tree, str):
        if not isinstance(value, Tensor):
            raise TypeError(f"the input '{name}' must be a tensor, not {type(value).__name__}")
        tensors.append(value)
    elif "items" not in tree:
        traced = build(tree, iter(()))
        if not isinstance(value, type(traced)) or (value != traced and repr(value) != repr(traced)):
            found = "a tensor" if isinstance(value, Tensor) else repr(value)
            raise RuntimeError(f"the trace fixed the input '{name}' at {traced!r}, and it is {found}")
    else:
        keys = tree.get("keys", range(len(tree["items"])))
        if "keys" in tree and not (isinstance(value, Mapping) and set(value) == set(keys)):
            raise TypeError(f"the input '{name}' must be a dictionary with the keys {keys}")
        if "keys" not in tree and not (isinstance(value, tuple | list) and len(value) == len(keys)):
            raise TypeError(f"the input '{name}' must be a tuple or list of {len(keys)} items")
        for key, item in zip(keys, tree["items"], strict=True):
            match(item, value[key], f"{name}.{key}", tensors)
