"""Finds the names of PyTorch and torchvision in a syntax tree, through imports and plain assignments."""

import ast
from collections import ChainMap, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rushlight._as_torch.importer import PACKAGES
from rushlight._ops._unsupported import MISSING_METHODS

# How a use of a device starts. The device follows.
DEVICE = "torch.device:"

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
# The dotted name of the import that each variable stands for, or None for any other value.
_Scope = ChainMap[str, str | None]


class Use(NamedTuple):
    line: int
    name: str
    # In an import statement, where only a module will do.
    is_module: bool = False
    # False for a method, whose object may be no tensor.
    is_certain: bool = True
    # Only named, as in an import, an annotation, a base class or `isinstance`.
    is_passive: bool = False
    # A variable that an import made. If the name is missing, that import has been reported.
    is_variable: bool = False


class _Binding(NamedTuple):
    variable: str
    meaning: str | None


def _dotted(node: ast.AST, scope: _Scope) -> str | None:
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    start = scope.get(node.id) if isinstance(node, ast.Name) else None
    return start and ".".join([start, *reversed(parts)])


def _passive_parts(node: ast.AST) -> Sequence[ast.AST | None]:
    if isinstance(node, ast.ClassDef):
        return node.bases
    if isinstance(node, ast.Call) and getattr(node.func, "id", None) in ("isinstance", "issubclass"):
        return node.args[1:]
    if isinstance(node, ast.Compare):
        return [node.left, *node.comparators]
    if isinstance(node, ast.ExceptHandler):
        return [node.type]
    return [getattr(node, "annotation", None), getattr(node, "returns", None)]


def _named_only(tree: ast.Module) -> set[ast.AST]:
    """The nodes whose value is compared or declared, and never used."""
    found: set[ast.AST] = set()
    pending = [part for node in ast.walk(tree) for part in _passive_parts(node) if part is not None]
    while pending:
        if (node := pending.pop()) not in found and not isinstance(node, ast.Call):
            found.add(node)
            pending += ast.iter_child_nodes(node)
    return found


def _devices_in(call: ast.Call, function: str | None) -> Iterator[ast.Constant]:
    """The text that a call gives as a device."""
    values = [
        word.value for word in call.keywords if word.arg in ("device", "map_location", "device_type") and function
    ]
    if function in ("torch.device", "torch.set_default_device") or getattr(call.func, "attr", None) == "to":
        values += call.args[:1]
    return (value for value in values if isinstance(value, ast.Constant) and isinstance(value.value, str))


class _Reader:
    """Reads statements in the order in which they run, with a stack of its own, since trees may be deep."""

    def __init__(self) -> None:
        self.found: list[Use] = []
        self.passive: set[ast.AST] = set()
        # A function's body waits until the names around it are all bound.
        self.bodies: deque[tuple[list[ast.AST], _Scope, list[Use]]] = deque()

    def read(self, nodes: Sequence[ast.AST], scope: _Scope) -> None:
        pending: list[tuple[ast.AST | _Binding, _Scope]] = [(node, scope) for node in reversed(nodes)]
        while pending:
            node, scope = pending.pop()
            if isinstance(node, _Binding):
                scope[node.variable] = node.meaning
            else:
                pending += reversed(list(self.steps(node, scope)))

    def note(self, use: Use) -> None:
        if use.name.partition(".")[0] in PACKAGES:
            self.found.append(use)

    def steps(self, node: ast.AST, scope: _Scope) -> Iterator[tuple[ast.AST | _Binding, _Scope]]:
        """Note what the node itself uses, and give what to read next."""
        parts: list[ast.AST | _Binding] = []
        if isinstance(node, ast.Import | ast.ImportFrom):
            self.read_import(node, scope)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load) and (name := _dotted(node, scope)):
            self.note(Use(node.lineno, name, is_passive=node in self.passive))
        elif isinstance(node, ast.Name):
            if isinstance(node.ctx, ast.Load) and (name := scope.get(node.id)) and node not in self.passive:
                self.note(Use(node.lineno, name, is_variable=True))
            parts = [] if isinstance(node.ctx, ast.Load) else [_Binding(node.id, None)]
        elif isinstance(node, ast.Assign):
            parts = [node.value]
            # `torch = None` is what a script does when the import fails.
            if not (isinstance(node.value, ast.Constant) and node.value.value is None):
                meaning = _dotted(node.value, scope)
                parts += [_Binding(to.id, meaning) if isinstance(to, ast.Name) else to for to in node.targets]
        elif isinstance(node, ast.For | ast.AsyncFor):
            parts = [node.iter, node.target, *node.body, *node.orelse]
        elif isinstance(node, ast.comprehension):
            parts = [node.iter, node.target, *node.ifs]
        elif isinstance(node, _Comprehension):
            scope = scope.new_child()
            parts = [*node.generators, *([node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt])]
        elif isinstance(node, _Function):
            parts = self.put_off(node, scope)
        elif isinstance(node, ast.ClassDef):
            yield from ((part, scope) for part in (*node.decorator_list, *node.bases, *node.keywords))
            inner = scope.new_child({"": None})  # the empty name marks a class, whose names its methods do not see
            yield from ((part, inner) for part in node.body)
            parts = [_Binding(node.name, None)]
        else:
            method = node.func if isinstance(node, ast.Call) else None
            if isinstance(method, ast.Attribute) and method.attr in MISSING_METHODS and not _dotted(method, scope):
                self.note(Use(method.end_lineno or method.lineno, f"torch.Tensor.{method.attr}", is_certain=False))
            if isinstance(node, ast.Call):
                function = _dotted(node.func, scope)
                function = function if function and function.partition(".")[0] in PACKAGES else None
                for text in _devices_in(node, function):
                    self.note(Use(text.lineno, f"{DEVICE}{text.value!s}", is_certain=function is not None))
            parts = list(ast.iter_child_nodes(node))
        yield from ((part, scope) for part in parts)

    def read_import(self, node: ast.Import | ast.ImportFrom, scope: _Scope) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                package = alias.name.partition(".")[0]
                scope[alias.asname or package] = alias.name if alias.asname else package
                self.note(Use(alias.lineno, alias.name, is_module=True))
                continue
            module = "." * node.level + (node.module or "")
            if alias.name == "*":
                self.note(Use(node.lineno, module, is_module=True))
            else:
                scope[alias.asname or alias.name] = f"{module}.{alias.name}"
                self.note(Use(alias.lineno, f"{module}.{alias.name}", is_passive=True))

    def put_off(self, node: _Function, scope: _Scope) -> list[ast.AST | _Binding]:
        """Keep the body for later, and return what runs where the function is defined."""
        arguments = {child.arg: None for child in ast.iter_child_nodes(node.args) if isinstance(child, ast.arg)}
        inner = _Scope(dict(arguments), *(names for names in scope.maps if "" not in names))
        if isinstance(node, ast.Lambda):
            self.bodies.append(([node.body], inner, self.found))
            return [node.args]
        self.bodies.append((list(node.body), inner, self.found))
        return [*node.decorator_list, node.args, *filter(None, [node.returns]), _Binding(node.name, None)]


def uses_in(trees: Sequence[ast.Module]) -> list[list[Use]]:
    """The uses in each tree. The trees share their variables, as a notebook's cells do."""
    reader, scope = _Reader(), _Scope()
    reader.passive = {node for tree in trees for node in _named_only(tree)}
    found: list[list[Use]] = [[] for _ in trees]
    for tree, reader.found in zip(trees, found, strict=True):
        reader.read(tree.body, scope)
    while reader.bodies:
        body, inner, reader.found = reader.bodies.popleft()
        reader.read(body, inner)
    uses_torch = any(use.is_certain for uses in found for use in uses)
    return found if uses_torch else [[] for _ in trees]
