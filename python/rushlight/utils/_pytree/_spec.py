"""A tree's structure without its leaves, and its form as JSON."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from ._nodes import SERIALIZED_TYPE_TO_PYTHON_TYPE, SUPPORTED_NODES, SUPPORTED_SERIALIZED_TYPES, Context, _get_node_type

_DICTS = (dict, OrderedDict, defaultdict)


class TreeSpec:
    """A container's type, its context and its children's structures. A leaf has the type None."""

    def __init__(self, type: Any, context: Context, children_specs: Iterable[TreeSpec]) -> None:
        self.type, self.context, self.children_specs = type, context, list(children_specs)
        self.num_children = len(self.children_specs)
        self.num_nodes: int = 1 + sum(child.num_nodes for child in self.children_specs)
        self.num_leaves: int = 1 if type is None else sum(child.num_leaves for child in self.children_specs)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TreeSpec):
            return NotImplemented
        return (self.type, self.context, self.children_specs) == (other.type, other.context, other.children_specs)

    def __hash__(self) -> int:
        # Contexts are often lists, which have no hash.
        return hash((self.type, *self.children_specs))

    def __repr__(self) -> str:
        return "*" if self.is_leaf() else f"TreeSpec({self.type.__name__}, {self.context}, {self.children_specs})"

    def is_leaf(self) -> bool:
        """Whether it stands for a leaf."""
        return self.type is None

    def children(self) -> list[TreeSpec]:
        """The children's structures."""
        return list(self.children_specs)

    def child(self, index: int) -> TreeSpec:
        """One child's structure."""
        return self.children_specs[index]

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        """The tree of this structure with these leaves."""
        listed = list(leaves)
        if len(listed) != self.num_leaves:
            raise ValueError(f"{self} holds {self.num_leaves} leaves, not {len(listed)}")
        return self._build(iter(listed))

    def _build(self, leaves: Iterator[Any]) -> Any:
        if self.is_leaf():
            return next(leaves)
        children = [child._build(leaves) for child in self.children_specs]
        return SUPPORTED_NODES[self.type].unflatten_fn(children, self.context)

    def flatten_up_to(self, tree: Any) -> list[Any]:
        """The parts of `tree` that stand where this structure has leaves. Dictionaries are matched by key."""
        if self.is_leaf():
            return [tree]
        kind = _get_node_type(tree)
        if self.type in _DICTS and kind in _DICTS:
            keys = self.context[1] if self.type is defaultdict else self.context
            if set(keys) != set(tree):
                raise ValueError(f"the trees differ: expected the keys {keys}, not {list(tree)}")
            children = [tree[key] for key in keys]
        elif kind is not self.type:
            raise ValueError(f"the trees differ: expected a {self.type.__name__}, not a {type(tree).__name__}")
        else:
            children, context = SUPPORTED_NODES[kind].flatten_fn(tree)
            if len(children) != self.num_children:
                raise ValueError(f"the trees differ: expected {self.num_children} items, not {len(children)}")
            if context != self.context and kind.__name__ != "deque":
                raise ValueError(f"the trees differ: expected the context {self.context!r}, not {context!r}")
        pairs = zip(self.children_specs, children, strict=True)
        return [part for spec, child in pairs for part in spec.flatten_up_to(child)]


class LeafSpec(TreeSpec):
    """The structure of a leaf."""

    def __init__(self) -> None:
        super().__init__(None, None, ())


_LEAF = LeafSpec()


def treespec_leaf() -> TreeSpec:
    """The structure of a leaf."""
    return _LEAF


def dumped_node(kind: Any, context: Context) -> dict[str, Any]:
    """A container's registered name and its context, as JSON's types."""
    import json

    name, to_dumpable, _ = SUPPORTED_SERIALIZED_TYPES[kind]
    if name is None:
        raise NotImplementedError(f"{kind} was registered without a serialized_type_name")
    if to_dumpable is not None:
        return {"type": name, "context": to_dumpable(context)}
    text = json.dumps(context)
    if json.loads(text) != context:
        raise TypeError(f"JSON would change the context {context!r} of a {name}")
    return {"type": name, "context": text}


def loaded_node(dumped: dict[str, Any]) -> tuple[Any, Context]:
    """The opposite of `dumped_node`. It imports nothing: the class must be registered."""
    import json

    if (kind := SERIALIZED_TYPE_TO_PYTHON_TYPE.get(dumped["type"])) is None:
        raise NotImplementedError(f"no pytree node is registered as {dumped['type']!r}")
    return kind, (SUPPORTED_SERIALIZED_TYPES[kind].from_dumpable_context or json.loads)(dumped["context"])


def treespec_dumps(treespec: TreeSpec, protocol: int | None = None) -> str:
    """The structure as JSON. Each container needs a `serialized_type_name`, and a context that JSON can hold."""
    import json

    def dumped(spec: TreeSpec) -> dict[str, Any]:
        node = {"type": None, "context": None} if spec.is_leaf() else dumped_node(spec.type, spec.context)
        return {**node, "children_spec": [dumped(child) for child in spec.children_specs]}

    if protocol not in (None, 1):
        raise ValueError(f"there is no protocol {protocol}")
    return json.dumps([1, dumped(treespec)])


def treespec_loads(serialized: str) -> TreeSpec:
    """The structure that `treespec_dumps` wrote."""
    import json

    def loaded(node: dict[str, Any]) -> TreeSpec:
        return _LEAF if node["type"] is None else TreeSpec(*loaded_node(node), map(loaded, node["children_spec"]))

    protocol, root = json.loads(serialized)
    if protocol != 1:
        raise ValueError(f"there is no protocol {protocol}")
    return loaded(root)
