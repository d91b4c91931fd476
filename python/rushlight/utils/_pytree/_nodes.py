"""The kinds of container that a tree is made of, and the keys that lead into them."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from rushlight._support.tuples import NamedResult

Context = Any
FlattenFunc = Callable[[Any], tuple[list[Any], Context]]
UnflattenFunc = Callable[[Iterable[Any], Context], Any]
FlattenWithKeysFunc = Callable[[Any], tuple[list[tuple[Any, Any]], Context]]


@dataclasses.dataclass(frozen=True)
class SequenceKey:
    """A place in a sequence."""

    idx: int

    def __str__(self) -> str:
        return f"[{self.idx!r}]"

    def get(self, parent: Any) -> Any:
        return parent[self.idx]


@dataclasses.dataclass(frozen=True)
class MappingKey:
    """A key of a mapping."""

    key: Hashable

    def __str__(self) -> str:
        return f"[{self.key!r}]"

    def get(self, parent: Any) -> Any:
        return parent[self.key]


@dataclasses.dataclass(frozen=True)
class GetAttrKey:
    """An attribute's name."""

    name: str

    def __str__(self) -> str:
        return f".{self.name}"

    def get(self, parent: Any) -> Any:
        return getattr(parent, self.name)


KeyEntry = SequenceKey | MappingKey | GetAttrKey
KeyPath = tuple[KeyEntry, ...]


class NodeDef(NamedTuple):
    """How to take one kind of container apart into children and a context, and to put it together again."""

    type: Any
    flatten_fn: FlattenFunc
    unflatten_fn: UnflattenFunc
    flatten_with_keys_fn: FlattenWithKeysFunc | None


class Serialization(NamedTuple):
    """How a kind of container is written as JSON."""

    name: str | None
    to_dumpable_context: Callable[[Context], Any] | None
    from_dumpable_context: Callable[[Any], Context] | None


# All named tuples stand under `namedtuple`, and all named results under `NamedResult`. Their class is their context.
SUPPORTED_NODES: dict[Any, NodeDef] = {}
SUPPORTED_SERIALIZED_TYPES: dict[Any, Serialization] = {}
SERIALIZED_TYPE_TO_PYTHON_TYPE: dict[str, Any] = {}


def _register_pytree_node(
    cls: Any,
    flatten_fn: FlattenFunc,
    unflatten_fn: UnflattenFunc,
    to_str_fn: Any = None,
    maybe_from_str_fn: Any = None,
    *,
    serialized_type_name: str | None = None,
    to_dumpable_context: Callable[[Context], Any] | None = None,
    from_dumpable_context: Callable[[Any], Context] | None = None,
    flatten_with_keys_fn: FlattenWithKeysFunc | None = None,
) -> None:
    """`register_pytree_node`, which may also replace an earlier registration."""
    if (to_dumpable_context is None) != (from_dumpable_context is None):
        raise ValueError(f"{cls} needs both to_dumpable_context and from_dumpable_context, or neither")
    SUPPORTED_NODES[cls] = NodeDef(cls, flatten_fn, unflatten_fn, flatten_with_keys_fn)
    SUPPORTED_SERIALIZED_TYPES[cls] = Serialization(serialized_type_name, to_dumpable_context, from_dumpable_context)
    if serialized_type_name is not None:
        SERIALIZED_TYPE_TO_PYTHON_TYPE[serialized_type_name] = cls


def register_pytree_node(cls: Any, flatten_fn: FlattenFunc, unflatten_fn: UnflattenFunc, **options: Any) -> None:
    """Makes `cls`, but not its subclasses, a container.

    `flatten_fn(node)` gives `(children, context)`, and `unflatten_fn(children, context)` gives the node back. The
    options are `flatten_with_keys_fn`, for paths, and `serialized_type_name`, `to_dumpable_context` and
    `from_dumpable_context`, for `treespec_dumps` and saved models.
    """
    if cls in SUPPORTED_NODES:
        raise ValueError(f"{cls} is already registered as a pytree node")
    _register_pytree_node(cls, flatten_fn, unflatten_fn, **options)


def _deregister_pytree_node(cls: Any) -> None:
    del SUPPORTED_NODES[cls]
    if (name := SUPPORTED_SERIALIZED_TYPES.pop(cls).name) is not None:
        SERIALIZED_TYPE_TO_PYTHON_TYPE.pop(name, None)


def register_dataclass(
    cls: Any,
    *,
    field_names: Sequence[str] | None = None,
    drop_field_names: Sequence[str] | None = None,
    serialized_type_name: str | None = None,
) -> None:
    """Makes a container of a dataclass, or of a class that takes its `field_names` as keywords.

    Fields that are None are no children, and neither are `drop_field_names`, which come back as None.
    """
    dropped = list(drop_field_names or ())
    if field_names is None:
        if not dataclasses.is_dataclass(cls):
            raise ValueError(f"{cls} is not a dataclass, so it needs field_names")
        field_names = [field.name for field in dataclasses.fields(cls) if field.init and field.name not in dropped]
    names = list(field_names)

    def flatten(node: Any) -> tuple[list[Any], Context]:
        present = [name for name in names if getattr(node, name) is not None]
        return [getattr(node, name) for name in present], [present, [name for name in names if name not in present]]

    def unflatten(children: Iterable[Any], context: Context) -> Any:
        return cls(**dict(zip(context[0], children, strict=True)), **dict.fromkeys([*context[1], *dropped]))

    _register_pytree_node(
        cls,
        flatten,
        unflatten,
        serialized_type_name=serialized_type_name,
        flatten_with_keys_fn=_with_keys(flatten, lambda node, context: map(GetAttrKey, context[0])),
    )


def register_constant(cls: Any) -> None:
    """Makes the values of `cls` part of a tree's structure, so that they are no leaves."""
    if cls.__eq__ is object.__eq__ or cls.__hash__ is None:
        raise TypeError(f"a constant must have its own __eq__ and __hash__, unlike {cls}")
    _register_pytree_node(
        cls, lambda node: ([], node), lambda children, node: node, flatten_with_keys_fn=lambda node: ([], node)
    )


def is_namedtuple_class(cls: Any) -> bool:
    """Whether `cls` was made by `collections.namedtuple` or `typing.NamedTuple`."""
    return isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields") and hasattr(cls, "_make")


def is_namedtuple_instance(value: Any) -> bool:
    """Whether `value` is a named tuple."""
    return is_namedtuple_class(type(value))


def is_namedtuple(value: Any) -> bool:
    """Whether `value` is a named tuple, or a class of them."""
    return is_namedtuple_class(value if isinstance(value, type) else type(value))


def _get_node_type(value: Any) -> Any:
    cls = type(value)
    if cls in SUPPORTED_NODES or not issubclass(cls, tuple):
        return cls
    return NamedResult if issubclass(cls, NamedResult) else namedtuple if is_namedtuple_class(cls) else cls


def _with_keys(flatten: FlattenFunc, keys: Callable[[Any, Context], Iterable[Any]]) -> FlattenWithKeysFunc:
    def flatten_with_keys(node: Any) -> tuple[list[tuple[Any, Any]], Context]:
        children, context = flatten(node)
        return list(zip(keys(node, context), children, strict=True)), context

    return flatten_with_keys


def _sequence_flatten(node: Any) -> tuple[list[Any], Context]:
    return list(node), None


def _dict_flatten(node: Any) -> tuple[list[Any], Context]:
    return list(node.values()), list(node.keys())


def _dict_flatten_with_keys(node: Any) -> tuple[list[tuple[Any, Any]], Context]:
    return [(MappingKey(key), value) for key, value in node.items()], list(node.keys())


def _dict_unflatten(children: Iterable[Any], context: Context) -> dict[Any, Any]:
    return dict(zip(context, children, strict=True))


def _register_builtins() -> None:
    def places(node: Any, context: Context) -> Iterable[Any]:
        return map(SequenceKey, range(len(node)))

    def keys(node: Any, context: Context) -> Iterable[Any]:
        return map(MappingKey, node)

    def fields(node: Any, context: Context) -> Iterable[Any]:
        return map(GetAttrKey, node._fields)

    rows: list[tuple[Any, FlattenFunc, UnflattenFunc, Any]] = [
        (tuple, _sequence_flatten, lambda items, _: tuple(items), places),
        (list, _sequence_flatten, lambda items, _: list(items), places),
        (deque, lambda node: (list(node), node.maxlen), deque, places),
        (namedtuple, lambda node: (list(node), type(node)), lambda items, cls: cls(*items), fields),
        (NamedResult, lambda node: (list(node), type(node)), lambda items, cls: cls(items), fields),
        (dict, _dict_flatten, _dict_unflatten, keys),
        (OrderedDict, _dict_flatten, lambda items, names: OrderedDict(_dict_unflatten(items, names)), keys),
        (
            defaultdict,
            lambda node: (list(node.values()), [node.default_factory, list(node)]),
            lambda items, context: defaultdict(context[0], _dict_unflatten(items, context[1])),
            keys,
        ),
    ]
    for cls, flatten, unflatten, key_maker in rows:
        name, with_keys = f"{cls.__module__}.{cls.__name__}", _with_keys(flatten, key_maker)
        register_pytree_node(cls, flatten, unflatten, serialized_type_name=name, flatten_with_keys_fn=with_keys)


_register_builtins()
