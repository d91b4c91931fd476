"""Arguments and results as flat lists of tensors, and JSON that says how they were nested."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import suppress
from copy import copy
from functools import cache
from typing import Any

from rushlight._C import Tensor
from rushlight.jit._symbols import Symbol
from rushlight.utils import _pytree
from rushlight.utils._pytree._spec import dumped_node, loaded_node

# "tensor", "number" (a 0-dim tensor that Python gets as a number), or an object with one of the keys below.
Tree = Any

_DEEPEST = 24


def _like_mapping(items: Any, model: Any) -> Any:
    result = copy(model) if isinstance(model, MutableMapping) else {}
    result.update(zip(model, items, strict=True))
    return result


# Tracing also opens the mappings and sequences that nobody registered.
_MAPPING = _pytree.NodeDef(Mapping, lambda node: (list(node.values()), node), _like_mapping, None)
_SEQUENCE = _pytree.NodeDef(tuple, lambda node: (list(node), type(node)), lambda items, cls: cls(items), None)


def _node_of(value: Any) -> _pytree.NodeDef | None:
    other = _MAPPING if isinstance(value, Mapping) else _SEQUENCE if isinstance(value, tuple | list) else None
    return _pytree.SUPPORTED_NODES.get(_pytree._get_node_type(value), other)


def _opened(value: Any, node: _pytree.NodeDef) -> tuple[dict[str, Any], list[Any], list[Any]]:
    """What a tree says of a container, its children's names, and its children."""
    items, context = node.flatten_fn(value)
    keys: list[Any] = list(range(len(items)))
    tree: dict[str, Any]
    if isinstance(value, Mapping) and len(value) == len(items) and all(type(key) in (str, int) for key in value):
        keys = list(value)
        tree = {"keys": keys}
    elif isinstance(value, tuple | list) and not hasattr(value, "_fields"):
        tree = {"list": True} if isinstance(value, list) else {}
    else:
        if node.flatten_with_keys_fn is not None:
            keys = [str(key).strip(".[]'") for key, _ in node.flatten_with_keys_fn(value)[0]]
        tree = {"fields": [str(key) for key in keys], "class": type(value).__name__}
        if not isinstance(value, tuple):
            tree["fixed"] = repr(context)
    if node.type is type(value) and node.type not in (tuple, list, dict):
        # A class that cannot be stored comes back as a dictionary or a named tuple.
        with suppress(NotImplementedError, TypeError):
            tree["node"] = dumped_node(node.type, context)
    return tree, keys, items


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
        raise ValueError(f"jit.trace: the inputs and outputs may be nested at most {_DEEPEST} levels deep")
    node = _node_of(value)
    if node is None or (isinstance(value, Mapping) and not all(type(key) in (str, int) for key in value)):
        raise TypeError(
            f"jit.trace: {name} is a {type(value).__name__}. Inputs and outputs must be tensors, numbers, strings or "
            "None, in tuples, lists, dictionaries or classes registered with utils._pytree"
        )
    tree, keys, items = _opened(value, node)
    parts = [flatten(item, f"{name}.{key}", leaves, depth + 1) for key, item in zip(keys, items, strict=True)]
    return {**tree, "items": parts}


@cache
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    return namedtuple(name if name.isidentifier() else "Result", fields, rename=True)


def build(tree: Tree, tensors: Iterator[Any], registered: bool = True) -> Any:
    """The opposite of `flatten`. Without `registered`, it makes only Python's own containers."""
    if isinstance(tree, str):
        return next(tensors) if tree == "tensor" else next(tensors).item()
    if "items" not in tree:
        return float(tree["float"]) if "float" in tree else tree["value"]
    items = [build(item, tensors, registered) for item in tree["items"]]
    if registered and "node" in tree and tree["node"]["type"] in _pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
        kind, context = loaded_node(tree["node"])
        return _pytree.SUPPORTED_NODES[kind].unflatten_fn(items, context)
    if "keys" in tree:
        return dict(zip(tree["keys"], items, strict=True))
    if "fields" in tree:
        return _named_tuple(tree["class"], tuple(tree["fields"]))(*items)
    return items if "list" in tree else tuple(items)


def with_tensors(value: Any, tensors: Iterator[Tensor]) -> Any:
    """An example with other tensors, in containers of its own classes."""
    if (node := _node_of(value)) is None:
        return next(tensors) if isinstance(value, Tensor) else value
    items, context = node.flatten_fn(value)
    return node.unflatten_fn([with_tensors(item, tensors) for item in items], context)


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
            raise RuntimeError(f"the trace fixed the input '{name}' at {traced!r}, but it is now {found}")
    elif "fixed" in tree:
        node = _node_of(value)
        items, context = ([], None) if node is None else node.flatten_fn(value)
        if (type(value).__name__, repr(context), len(items)) != (tree["class"], tree["fixed"], len(tree["items"])):
            raise TypeError(f"the input '{name}' must be a {tree['class']} of {tree['fields']}, like the example")
        for key, part, item in zip(tree["fields"], tree["items"], items, strict=True):
            match(part, item, f"{name}.{key}", tensors)
    else:
        keys = tree.get("keys", range(len(tree["items"])))
        if "keys" in tree and not (isinstance(value, Mapping) and set(value) == set(keys)):
            raise TypeError(f"the input '{name}' must be a dictionary with the keys {keys}")
        if "keys" not in tree and not (isinstance(value, tuple | list) and len(value) == len(keys)):
            raise TypeError(f"the input '{name}' must be a tuple or list of {len(keys)} items")
        for key, item in zip(keys, tree["items"], strict=True):
            match(item, value[key], f"{name}.{key}", tensors)
