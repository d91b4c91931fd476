"""Rules for operations along dimensions: reductions, scans, softmax and sorting."""

from __future__ import annotations

from functools import partial
from typing import Any

from rushlight.onnx._arithmetic import compare
from rushlight.onnx._builder import RULES, Builder, Term, known, rule


def _reduction(op: str, g: Builder, input: Term, dim: Any, keepdim: bool, dtype: str | None = None) -> Term:
    dims = known([] if dim is None else dim if isinstance(dim, list) else [dim], "dimension")
    return g.reduce(op, g.cast(input, "int32" if g.dtype == "bool" else g.dtype), dims, keepdim)


_REDUCTIONS = {"sum": "Sum", "mean": "Mean", "prod": "Prod", "amax": "Max", "amin": "Min"}
RULES.update({name: partial(_reduction, "Reduce" + op) for name, op in _REDUCTIONS.items()})
RULES["sum_of_squares"] = partial(_reduction, "ReduceSumSquare")
RULES["nansum"] = lambda g, input, **where: _reduction("ReduceSum", g, g("Where", g("IsNaN", input), 0, input), **where)


@rule("any")
def _any(g: Builder, input: Term, dim: list[int] | None, keepdim: bool) -> Term:
    truths = g.cast(input, "bool")
    return truths if dim == [] else g("Greater", g.reduce("ReduceSum", g.cast(truths, "int64"), dim or [], keepdim), 0)


@rule("all")
def all_true(g: Builder, input: Term, dim: list[int] | None, keepdim: bool) -> Term:
    return g("Not", _any(g, g("Not", g.cast(input, "bool")), dim, keepdim))


def _position(op: str, g: Builder, input: Term, dim: int | None, keepdim: bool) -> Term:
    x = g.cast(input, "int32") if input.dtype == "bool" else input
    if dim is not None and x.rank:
        return g(op, x, axis=known(dim, "dimension"), keepdims=int(keepdim))
    return g.reshape(g(op, g.reshape(x, [-1]), axis=0), [1] * x.rank if keepdim else [])


def _extreme(op: str, g: Builder, input: Term, other: Any = None, dim: Any = None, keepdim: bool = False) -> Any:
    if other is not None:
        return RULES[op.lower() + "imum"](g, input, other)
    values = _reduction("Reduce" + op, g, input, dim, keepdim)
    return values if dim is None else [values, _position("Arg" + op, g, input, dim, keepdim)]


for _op in ("Max", "Min"):
    RULES[_op.lower()], RULES["arg" + _op.lower()] = partial(_extreme, _op), partial(_position, "Arg" + _op)


@rule("var")
def variance(
    g: Builder, input: Term, dim: Any = None, keepdim: bool = False, correction: Any = None, unbiased: bool = True
) -> Term:
    dims = dim or list(range(input.rank))
    centred = g("Sub", input, g.reduce("ReduceMean", input, dims, True))
    count = g.number(
        "-", g.product(g.size(input, own) for own in dims), int(unbiased) if correction is None else correction
    )
    return g("Div", g.reduce("ReduceSum", g("Mul", centred, centred), dims, keepdim), g.cast(count, input.dtype))


RULES["std"] = lambda g, **arguments: g("Sqrt", variance(g, **arguments))
RULES["cumsum"] = lambda g, input, dim, dtype: g("CumSum", g.cast(input, g.dtype), g.cast(dim, "int64"))
RULES["softmax"] = lambda g, input, dim, dtype: g("Softmax", g.cast(input, g.dtype), axis=known(dim, "dimension"))
RULES["log_softmax"] = lambda g, input, dim, dtype: g(
    "LogSoftmax", g.cast(input, g.dtype), axis=known(dim, "dimension")
)


@rule("topk")
def _topk(g: Builder, input: Term, k: Any, dim: int, largest: bool, sorted: bool = True) -> list[Term]:
    return g.many("TopK", 2, input, [k], axis=known(dim, "dimension"), largest=int(largest))


@rule("sort")
def _sort(g: Builder, input: Term, dim: int, descending: bool, stable: Any) -> list[Term]:
    return _topk(g, input, g.size(input, dim), dim, descending)


RULES["argsort"] = lambda g, **arguments: _sort(g, **arguments)[1]


@rule("searchsorted")
def _searchsorted(g: Builder, rows: Term, values: Term, right: bool) -> Term:
    edges = rows if rows.rank == 1 else g("Unsqueeze", rows, [-2])
    before = compare("LessOrEqual" if right else "Less", g, edges, g("Unsqueeze", values, [-1]))
    return g.reduce("ReduceSum", g.cast(before, "int64"), [-1], False)
