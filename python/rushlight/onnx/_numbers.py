"""Rules for a graph's numbers: sizes, arithmetic on them, and guards."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from rushlight.onnx._builder import RULES, Builder, Term, rule
from rushlight.onnx._reductions import all_true


@rule("graph.size")
def _size(g: Builder, input: Term, dim: int) -> Any:
    return g.size(input, dim)


@rule("graph.item")
def _item(g: Builder, input: Term) -> Term:
    dtype = "float64" if input.is_float else "bool" if input.dtype == "bool" else "int64"
    return replace(g.cast(g.reshape(input, []), dtype), is_number=True)


@rule("graph.unary")
def unary_number(g: Builder, operator: str, a: Any) -> Any:
    if not isinstance(a, Term):
        return {"neg": lambda x: -x, "abs": abs, "round": round}.get(operator, getattr(math, operator, None))(a)  # type: ignore[misc, operator]
    if operator in ("neg", "abs"):
        return replace(g(operator.title(), a if a.is_float else g.cast(a, "int64")), is_number=True)
    return replace(g.cast(g(operator.title(), a) if a.is_float and operator != "trunc" else a, "int64"), is_number=True)


@rule("graph.require")
def _require(g: Builder, a: Any, relation: str, b: Any, holds: bool, what: str) -> None:
    found = g.number(relation, a, b)
    g.require(found if holds else g("Not", found) if isinstance(found, Term) else not found, what)


@rule("graph.require_values")
def _require_values(g: Builder, input: Term, expected: Term, what: str) -> None:
    for size, traced in zip(g.sizes(input), expected.shape, strict=True):
        g.require(g.number("==", size, traced), f"{what} has the shape that Python read")
    same = g("Equal", input, expected)
    if input.is_float:
        same = g("Or", same, g("And", g("IsNaN", input), g("IsNaN", expected)))
    g.require(all_true(g, same, None, False), f"{what} has the values that Python read")


RULES["graph.binary"] = lambda g, operator, a, b: g.number(operator, a, b)
RULES["graph.dim"] = lambda g, input: input.rank
RULES["graph.numel"] = lambda g, input: g.product(g.sizes(input))
