"""Follows a Python function or layer down to the native operations that it calls."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache, reduce
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import rushlight
from rushlight import _C, Tensor, nn
from rushlight._source._text import Place
from rushlight.autograd import Function

_PACKAGE = Path(rushlight.__file__).parent
# Methods that a list, a string or a number has too say nothing about what they were called on.
_AMBIGUOUS = {name for kind in (list, str, dict, set, int, float) for name in dir(kind)}
# Questions and conversions, which nearly every function has.
_PLUMBING = frozenset(
    """to detach contiguous size dim numel item tolist stride is_floating_point is_contiguous clone view reshape
    unsqueeze squeeze result_type promote_types write_back write_out is_grad_enabled get_default_dtype
    get_autocast recorder""".split()
)
_SHARED_MODULES = ("_common", "_define")
_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.USub: "neg",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
    ast.Invert: "bitwise_not",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}


def resolve(name: str) -> Any:
    """What a dotted name means, with or without `torch.` in front, or a bare one in the usual namespaces."""
    parts = name.split(".")
    parts = {"torch": [], "rushlight": [], "torchvision": ["vision"], "F": ["nn", "functional"]}.get(
        parts[0], parts[:1]
    ) + parts[1:]
    spaces = (rushlight, nn.functional, nn, Tensor, rushlight.optim, rushlight.linalg, rushlight.special)
    for space in spaces if parts else ():
        try:
            found: Any = reduce(getattr, parts, space)
        except AttributeError:
            continue
        if _is_native(found) or _place_of(inspect.unwrap(found)):
            return found
    known = [own for space in spaces for own in dir(space) if not own.startswith("_")]
    nearest = get_close_matches(name.rpartition(".")[2], dict.fromkeys(known), 3)
    hint = f" The nearest names are: {', '.join(nearest)}." if nearest else ""
    raise LookupError(f"{name!r} is no function, method or class of rushlight.{hint}")


def _is_native(value: Any) -> bool:
    name = getattr(value, "__name__", "")
    return (
        not isinstance(value, FunctionType | type)
        and any(getattr(space, name, None) is value for space in (_C, Tensor))
        and callable(value)
    )


@cache
def _tree(path: Path) -> ast.Module:
    return ast.parse(path.read_text(encoding="utf-8"))


@cache
def _definitions(path: Path) -> dict[int | str, ast.FunctionDef | ast.ClassDef]:
    """Functions by the line that Python gives for them, which is their first decorator's, and classes by name."""
    found: dict[int | str, ast.FunctionDef | ast.ClassDef] = {}
    for node in ast.walk(_tree(path)):
        if isinstance(node, ast.FunctionDef):
            found[node.decorator_list[0].lineno if node.decorator_list else node.lineno] = node
        elif isinstance(node, ast.ClassDef):
            found[node.name] = node
    return found


def _node_of(value: Any) -> tuple[Path, ast.FunctionDef | ast.ClassDef] | None:
    try:
        path = Path(inspect.getfile(value))
    except TypeError:
        return None
    if path.suffix != ".py" or not path.is_relative_to(_PACKAGE) or not isinstance(value, FunctionType | type):
        return None
    node = _definitions(path).get(value.__name__ if isinstance(value, type) else value.__code__.co_firstlineno)
    return None if node is None else (path, node)


def _place_of(value: Any) -> Place | None:
    if (found := _node_of(value)) is None:
        return None
    path, node = found
    return Place(path, node.lineno, node.end_lineno or node.lineno, node.name)


class _Body:
    """One function's calls. It guesses which expressions are tensors from the annotations."""

    def __init__(self, function: FunctionType, node: ast.FunctionDef, owner: type | None) -> None:
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        self.names = {**function.__globals__, **{name: cell.cell_contents for name, cell in cells}, "self": owner}
        self.node = node
        parameters = (*node.args.args, *node.args.kwonlyargs)
        self.tensors = {own.arg for own in parameters if own.annotation and _says_tensor(own.annotation)}

    def value(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Name):
            return self.names.get(node.id)
        if isinstance(node, ast.Attribute):
            if ast.unparse(node.value) == "super()":
                return getattr(super(self.names["__class__"], self.names["self"]), node.attr, None)
            base = self.value(node.value)
            if isinstance(base, ModuleType | type):
                return getattr(base, node.attr, None)
            if node.attr not in _AMBIGUOUS or self.is_tensor(node.value):
                return inspect.getattr_static(Tensor, node.attr, None)
        return None

    def is_tensor(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Name):
            return node.id in self.tensors
        if isinstance(node, ast.Call):
            callee = self.value(node.func)
            if found := _node_of(inspect.unwrap(callee)):
                return isinstance(found[1], ast.FunctionDef) and bool(
                    found[1].returns and _says_tensor(found[1].returns)
                )
            return _is_native(callee) and not callee.__name__.startswith(
                ("is_", "size", "dim", "numel", "item", "stride")
            )
        if isinstance(node, ast.Compare):
            return type(node.ops[0]) in _OPERATORS and self.is_tensor(node.left)
        parts = (ast.BinOp, ast.UnaryOp, ast.IfExp, ast.Subscript)
        return isinstance(node, parts) and any(map(self.is_tensor, ast.iter_child_nodes(node)))

    def used(self, node: ast.AST | None = None) -> Iterator[Any]:
        """The functions that it calls or hands on, in the order that they run."""
        for child in self.node.body if node is None else ast.iter_child_nodes(node):
            if isinstance(child, ast.Raise):
                continue
            yield from self.used(child)
            if isinstance(child, ast.Assign) and self.is_tensor(child.value):
                self.tensors |= {
                    own.id for target in child.targets for own in ast.walk(target) if isinstance(own, ast.Name)
                }
            elif isinstance(child, ast.BinOp | ast.UnaryOp) and type(child.op) in _OPERATORS and self.is_tensor(child):
                yield getattr(_C, _OPERATORS[type(child.op)])
            elif isinstance(child, ast.Compare) and self.is_tensor(child):
                yield getattr(_C, _OPERATORS[type(child.ops[0])])
            elif isinstance(child, ast.Subscript) and self.is_tensor(child.value) and self.is_tensor(child.slice):
                yield Tensor.__getitem__
            elif isinstance(child, ast.Name | ast.Attribute):
                yield self.value(child)


def _says_tensor(annotation: ast.expr) -> bool:
    return any(isinstance(own, ast.Name) and own.id in ("Tensor", "Operand") for own in ast.walk(annotation))


class Walk:
    """The definitions that a name leads to."""

    def __init__(self, start: Any) -> None:
        self.definitions: list[Place] = []
        self.derivatives: list[tuple[str, Place]] = []
        self.natives: list[str] = []
        self._seen: set[int] = set()
        self._passed_over: list[str] = []
        self._visit(start, None, True)
        # Where reshaping is all that it does, that is the answer.
        self.natives = self.natives or self._passed_over

    def _visit(self, value: Any, owner: type | None, is_start: bool = False) -> None:
        if value is None or id(value) in self._seen:
            return
        self._seen.add(id(value))
        if _is_native(value):
            (self.natives if is_start or value.__name__ not in _PLUMBING else self._passed_over).append(value.__name__)
            return
        value = inspect.unwrap(value) if isinstance(value, FunctionType) else value
        if (found := _node_of(value)) is None or (place := _place_of(value)) is None:
            return
        if isinstance(value, type):
            return self._visit_class(value, place, is_start)
        if not is_start and (found[0].stem in _SHARED_MODULES or value.__name__ in _PLUMBING):
            return
        assert isinstance(found[1], ast.FunctionDef)
        before, self.definitions = len(self.natives), [*self.definitions, place]
        for used in _Body(value, found[1], owner).used():
            self._visit(used, owner)
        # A helper that only checks arguments is not worth a line.
        if not is_start and len(self.natives) == before and self.definitions[-1] == place:
            self.definitions.pop()

    def _visit_class(self, kind: type, place: Place, is_start: bool) -> None:
        if issubclass(kind, Function) and (backward := _place_of(kind.backward)):
            self.derivatives.append((kind.__name__, backward))
        elif not (is_start or issubclass(kind, nn.Module)):
            return
        self.definitions.append(place)
        for name in ("forward", "step"):
            self._visit(getattr(kind, name, None), kind)
        # The layers that it is made of.
        if isinstance(maker := vars(kind).get("__init__"), FunctionType) and (found := _node_of(maker)):
            assert isinstance(found[1], ast.FunctionDef)
            for part in _Body(maker, found[1], kind).used():
                if isinstance(part, type):
                    self._visit(part, None)
