"""Follows a native operation from its row in the registry to its derivative and the primitives that it launches."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache

from rushlight._source._text import Place, files, functions, items, lines_of

_OPS = "tensor/src/ops/*.rs"
# Nearly every operation converts, allocates or makes views on its way. That is not what a reader is looking for.
_PLUMBING = {"copy", "create", "reshape", "slice", "transfer", "sparse"}
# Nor are these, in an operation that has a kernel of its own.
_SMALL_STEPS = {"binary", "unary", "compare", "reduce", "gather", "join"}
_KINDS = {"UnaryOp": "Unary", "BinaryOp": "Binary"}


@dataclass
class Operation:
    definitions: list[Place] = field(default_factory=list)
    derivatives: list[Place] = field(default_factory=list)
    # A variant of `Primitive`, followed for an element-wise one by its own variant.
    primitives: list[tuple[str, ...]] = field(default_factory=list)


def _rows() -> dict[str, list[Place]]:
    return items(_OPS, r"^    \[[A-Z_| ]+\] (\w+)\(")


@cache
def _rows_for_each_rank() -> dict[str, list[Place]]:
    found: dict[str, list[Place]] = {}
    for row in items(_OPS, r"^ +(operation)!\(concat!")["operation"]:
        if named := re.match(r' +operation!\(concat!\("(\w+)", \$rank', row.text):
            found.setdefault(named[1], []).append(replace(row, symbol=named[1]))
    return found


@cache
def _table_rows() -> dict[str, Place]:
    tables = [table for found in items(_OPS, r"^(table)! \{").values() for table in found]
    return {row.symbol: row for table in tables for row in table.search(r"^    (?:\[[A-Z_| ]+\] )?(\w+): [A-Z]")}


@cache
def operators() -> dict[str, str]:
    """The operation behind each of Python's special methods."""
    (export,) = files("bindings/src/export.rs")
    pairs = re.findall(r'^    \("(\w+)", "(\w+)"\),', export.text, re.MULTILINE)
    return {f"__{form}{special}__": name for special, name in pairs for form in ("", "r", "i")}


def _callees(code: str, caller: Place) -> Iterator[Place]:
    for prefix, name in re.findall(r"(\.|Tensor::|)\b(\w+)\(", code):
        is_method = bool(prefix)
        if is_method and (row := _table_rows().get(name)):
            yield row
            continue
        known = [own for own in functions(_OPS).get(name, []) if own.code.startswith(" ") == is_method]
        if beside := [own for own in known if own.path == caller.path]:
            yield from beside
        else:
            # A free function of another file is named with its module, here or in a `use`.
            file = "\n".join(lines_of(caller.path))
            known = [own for own in known if own.code.lstrip().startswith("pub")]
            yield from (
                own for own in known if is_method or re.search(rf"{own.path.stem}::(\{{[^}}]*\b)?{name}\b", file)
            )


class _Walk:
    def __init__(self, roots: list[Place], left_out: set[str]) -> None:
        self.found, self.homes = Operation(list(roots)), {root.path for root in roots}
        self.seen: set[Place] = set()
        self.left_out = left_out
        for root in roots:
            self.forward(root)

    def forward(self, place: Place) -> None:
        if place in self.seen:
            return
        self.seen.add(place)
        if _table_rows().get(place.symbol) == place:
            return self.table_row(place)
        code, derivatives = place.code, list(place.search(r"\.(finish(?:_many)?)\("))
        for derivative in derivatives:
            code = code.replace(derivative.code, "")
        launches = self.note_primitives(code)
        if launches or derivatives:
            self.found.definitions.append(place)
        self.found.derivatives += derivatives
        for callee in _callees(code, place):
            # What an operation with a kernel and a derivative of its own calls elsewhere is only preparation.
            aside = callee.path.stem in self.left_out or (launches and derivatives)
            if callee.path in self.homes or callee.path == place.path or not aside:
                self.forward(callee)
        for derivative in derivatives:
            self.backward(derivative)

    def backward(self, place: Place) -> None:
        """Only fused kernels count here: the rest of a derivative is ordinary operations."""
        self.note_primitives(place.code)
        for callee in _callees(place.code, place):
            if callee.path == place.path and callee not in self.seen and callee not in _table_rows().values():
                self.seen.add(callee)
                if "launch!" in callee.code or "Backward" in callee.code.partition("{")[0]:
                    self.found.derivatives.append(callee)
                self.backward(callee)

    def table_row(self, row: Place) -> None:
        self.found.derivatives.append(row)
        self.found.primitives.append((row.path.stem.title(), re.findall(r": (\w+)", row.code)[0]))
        self.note_primitives(row.code)
        named = re.findall(r"(\w+)(?:\(b\b.*|);$", row.code)
        self.found.derivatives += [
            own for name in named for own in functions(_OPS).get(name, []) if own.path == row.path
        ]

    def note_primitives(self, code: str) -> bool:
        named = [(name,) for name in re.findall(r"\bPrimitive::(\w+)", code) if name not in _KINDS.values()]
        # A variant that is only compared with is not launched.
        variants = re.findall(r"(?<!== )(?<!\| )\b(UnaryOp|BinaryOp)::(\w+)\b(?!(?:\(\w+\))? (?:=>|\||if))", code)
        self.found.primitives += [*named, *((_KINDS[kind], name) for kind, name in variants)]
        return bool(named or variants)


@cache
def find(name: str) -> Operation:
    """For a function or method of `rushlight._C`."""
    for candidate in (operators().get(name, name), name.removesuffix("_")):
        if row := _table_rows().get(candidate) or _table_rows().get(candidate.removesuffix("_")):
            found = _Walk([row], _PLUMBING).found
            found.definitions += _rows().get(candidate, [])
            return found
        if rows := _rows().get(candidate) or _rows_for_each_rank().get(re.sub(r"[123]d$", "", candidate)):
            at_home = _Walk(rows, {file.symbol for file in files(_OPS)}).found
            if rows[0].path.stem == "copy":
                return _Walk(rows, _PLUMBING - {"transfer"}).found
            is_fused = at_home.primitives and rows[0].path.stem not in _SMALL_STEPS
            return _Walk(rows, _PLUMBING | _SMALL_STEPS if is_fused else _PLUMBING).found
    written = functions("bindings/src/*.rs").get(name, [])
    in_core = [own for own in functions(_OPS).get(name, []) if written]
    found = _Walk(in_core, _PLUMBING).found
    found.definitions[:0] = [own for own in written if own.path.stem == "tensor"] or written
    return found
