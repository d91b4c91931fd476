"""Rules for numbers, element-wise operations, reductions and new tensors."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

from rushlight import _C
from rushlight.onnx._builder import RULES, TYPES, Builder, Term, Unsupported, dtype_of, known, rule, with_sizes

# Numbers


@rule("graph.size")
def _size(g: Builder, input: Term, dim: int) -> Any:
    return g.size(input, dim)


@rule("graph.item")
def _item(g: Builder, input: Term) -> Term:
    dtype = "float64" if input.is_float else "bool" if input.dtype == "bool" else "int64"
    return replace(g.cast(g.reshape(input, []), dtype), is_number=True)


@rule("graph.unary")
def _unary_number(g: Builder, operator: str, a: Any) -> Any:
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
    g.require(_all(g, same, None, False), f"{what} has the values that Python read")


RULES["graph.binary"] = lambda g, operator, a, b: g.number(operator, a, b)
RULES["graph.dim"] = lambda g, input: input.rank
RULES["graph.numel"] = lambda g, input: g.product(g.sizes(input))

# One operand


def _unary(body: Any, g: Builder, input: Term) -> Term:
    x = g.cast(input, g.dtype)
    return g(body, x) if isinstance(body, str) else body(g, x)


def _rounding(op: str, g: Builder, x: Term) -> Term:
    if not x.is_float:
        return x
    return g("Where", g("Less", x, 0), g("Ceil", x), g("Floor", x)) if op == "Trunc" else g(op, x)


def _log1p(g: Builder, x: Term) -> Term:
    # Dividing by what was really added cancels the rounding of 1 + x.
    total = g("Add", x, 1)
    added = g("Sub", total, 1)
    corrected = g("Where", g("Equal", added, 0), x, g("Mul", g("Log", total), g("Div", x, added)))
    return g("Where", g("Less", g("Abs", x), 0.5), corrected, g("Log", total))


def _expm1(g: Builder, x: Term) -> Term:
    return g("Mul", g("Tanh", g("Mul", x, 0.5)), g("Add", g("Exp", x), 1))


_UNARY: dict[str, Any] = {
    **{
        name: name.title()
        for name in """neg abs sign reciprocal sqrt exp log sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh
        erf sigmoid""".split()
    },
    **{name: partial(_rounding, name.title()) for name in ("floor", "ceil", "trunc")},
    "relu": lambda g, x: g("Relu", x) if x.is_float else g("Max", x, 0),
    "rsqrt": lambda g, x: g("Reciprocal", g("Sqrt", x)),
    "exp2": lambda g, x: g("Pow", 2, x),
    "log2": lambda g, x: g("Div", g("Log", x), math.log(2)),
    "log10": lambda g, x: g("Div", g("Log", x), math.log(10)),
    "log1p": _log1p,
    "expm1": _expm1,
    "erfc": lambda g, x: g("Sub", 1, g("Erf", x)),
    "frac": lambda g, x: g("Sub", x, _rounding("Trunc", g, x)),
    "silu": lambda g, x: g("Mul", x, g("Sigmoid", x)),
    "bitwise_not": lambda g, x: g("Not", x) if x.dtype == "bool" else g("Sub", -1, x),
}
RULES.update({name: partial(_unary, body) for name, body in _UNARY.items()})
RULES["leaky_relu"] = lambda g, input, negative_slope: g(
    "LeakyRelu", input, alpha=float(known(negative_slope, "slope"))
)


@rule("round")
def _round(g: Builder, input: Term, decimals: int = 0) -> Term:
    if not decimals:
        return _rounding("Round", g, input)
    there, back = ("Mul", "Div") if decimals > 0 else ("Div", "Mul")
    return g(back, g("Round", g(there, input, 10.0 ** abs(decimals))), 10.0 ** abs(decimals))


@rule("gelu")
def _gelu(g: Builder, input: Term, approximate: str) -> Term:
    if g.opset >= 20:
        return g("Gelu", input, approximate=approximate)
    if approximate == "tanh":
        inner = g("Add", input, g("Mul", g("Pow", input, 3), 0.044715))
        step = g("Tanh", g("Mul", inner, math.sqrt(2 / math.pi)))
    else:
        step = g("Erf", g("Div", input, math.sqrt(2)))
    return g("Mul", g("Mul", input, g("Add", step, 1)), 0.5)


# Two operands


def _common_type(*operands: Any) -> str:
    def stand_in(operand: Any) -> Any:
        if isinstance(operand, Term) and not operand.is_number:
            return _C.empty([0] * min(operand.rank, 1), dtype=getattr(_C, operand.dtype), device="cpu")
        return {"bool": True, "int64": 1, "float64": 1.0}[dtype_of(operand)]

    return repr(_C.result_type(*map(stand_in, operands))).removeprefix("torch.")


def _remainder(g: Builder, a: Term, b: Term) -> Term:
    if not a.is_float:
        return g("Mod", a, b)
    rest = g("Mod", a, b, fmod=1)
    return g("Where", g("Less", g("Mul", g("Sign", rest), g("Sign", b)), 0), g("Add", rest, b), rest)


def _floor_divide(g: Builder, a: Term, b: Term) -> Term:
    return _rounding("Round", g, g("Div", g("Sub", a, _remainder(g, a, b)), b))


def _atan2(g: Builder, y: Term, x: Term) -> Term:
    angle = g("Where", g("Equal", y, 0), 0, g("Atan", g("Div", y, x)))
    half_turn = g("Where", g("Less", y, 0), -math.pi, g.constant(math.pi, y.dtype))
    return g("Where", g("Less", x, 0), g("Add", angle, half_turn), angle)


def _hypot(g: Builder, a: Term, b: Term) -> Term:
    # The squares themselves could overflow.
    large, small = (g(op, g("Abs", a), g("Abs", b)) for op in ("Max", "Min"))
    ratio = g("Where", g("Equal", large, small), 1, g("Div", small, large))
    length = g("Mul", large, g("Sqrt", g("Add", g("Mul", ratio, ratio), 1)))
    is_infinite = g("Or", *(g("Equal", g("Abs", side), math.inf) for side in (a, b)))
    return g("Where", is_infinite, math.inf, length)


def _gcd(g: Builder, a: Term, b: Term) -> Term:
    # Euclid's method takes under 1.5 steps for each bit.
    steps = 12 * getattr(_C, a.dtype).itemsize + 3
    a, b = g.cast(a, "int64"), g.cast(b, "int64")
    for _ in range(steps):
        is_done = g("Equal", b, 0)
        a, b = g("Where", is_done, a, b), g("Mod", a, g("Where", is_done, 1, b))
    return g("Abs", a)


def _binary(body: Any, on_bools: str | None, g: Builder, input: Any, other: Any, alpha: Any = None) -> Term:
    a, b = g.cast(input, g.dtype), g.cast(other, g.dtype)
    if alpha is not None:
        b = g("Mul", b, g.cast(alpha, g.dtype))
    if g.dtype == "bool" and on_bools:
        return g(on_bools, a, b)
    return g(body, a, b) if isinstance(body, str) else body(g, a, b)


_BINARY: dict[str, tuple[Any, str | None]] = {
    "add": ("Add", "Or"),
    "sub": ("Sub", None),
    "mul": ("Mul", "And"),
    "maximum": ("Max", "Or"),
    "minimum": ("Min", "And"),
    "bitwise_and": ("BitwiseAnd", "And"),
    "bitwise_or": ("BitwiseOr", "Or"),
    "bitwise_xor": ("BitwiseXor", "Xor"),
    "remainder": (_remainder, None),
    "floor_divide": (_floor_divide, None),
    "atan2": (_atan2, None),
    "fmod": (lambda g, a, b: g("Mod", a, b, fmod=1), None),
    "hypot": (_hypot, None),
    "gcd": (_gcd, None),
    "prelu": (lambda g, a, b: g("Where", g("Greater", a, 0), a, g("Mul", a, b)), None),
}
RULES.update({name: partial(_binary, *row) for name, row in _BINARY.items()})
RULES["pow"] = lambda g, input, **exponent: _binary("Pow", None, g, input, *exponent.values())


@rule("lerp")
def _lerp(g: Builder, input: Term, other: Term, weight: Any) -> Term:
    start, end, share = (g.cast(value, g.dtype) for value in (input, other, weight))
    is_near = g("Less", g("Abs", share), 0.5)
    step = g("Mul", g("Sub", end, start), g("Where", is_near, share, g("Sub", share, 1)))
    return g("Add", g("Where", is_near, start, end), step)


@rule("nan_to_num")
def _nan_to_num(g: Builder, input: Term, nan: Any, posinf: Any, neginf: Any) -> Term:
    result = g("Where", g("IsNaN", input), g.cast(nan, input.dtype), input)
    for infinity, value in ((math.inf, posinf), (-math.inf, neginf)):
        result = g("Where", g("Equal", input, infinity), g.cast(value, input.dtype), result)
    return result


@rule("polynomial")
def _polynomial(g: Builder, input: Term, coefficients: Term, center: Any) -> Term:
    distance = g("Sub", input, g.cast(center, input.dtype))
    total, *others = _entries(g, coefficients)
    for coefficient in others:
        total = g("Add", g("Mul", total, distance), coefficient)
    return total if others else g.expand(total, g.sizes(input))


@rule("three_terms")
def _three_terms(g: Builder, input: Term, steps: Term, degrees: Term | None) -> Term:
    before, now = g.constant(0, input.dtype), g.constant(1, input.dtype)
    for k, step in enumerate(_entries(g, steps)):
        a, b, c, d = _entries(g, step)
        after = g("Div", g("Sub", g("Mul", g("Add", g("Mul", input, a), b), now), g("Mul", before, c)), d)
        before, now = now, after if degrees is None else g("Where", g("Greater", degrees, k), after, now)
    return now


def _entries(g: Builder, table: Term) -> list[Term]:
    return [g("Gather", table, g.constant(n, "int64")) for n in range(known(g.size(table, 0), "number of terms"))]


@rule("div")
def _div(g: Builder, input: Any, other: Any, rounding_mode: str | None = None) -> Term:
    quotient = _binary(_floor_divide if rounding_mode == "floor" else "Div", None, g, input, other)
    return _rounding("Trunc", g, quotient) if rounding_mode == "trunc" else quotient


def _compare(op: str, g: Builder, input: Term, other: Any) -> Term:
    dtype = _common_type(input, other)
    a, b = (g.cast(side, "int32" if dtype in ("bool", "uint8", "int8", "int16") else dtype) for side in (input, other))
    return g("Not", g("Equal", a, b)) if op == "Differs" else g(op, a, b)


_RELATIONS = {
    "eq": "Equal",
    "ne": "Differs",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}
RULES.update({name: partial(_compare, op) for name, op in _RELATIONS.items()})


@rule("masked_fill")
def _masked_fill(g: Builder, input: Term, mask: Term, value: Any) -> Term:
    return g.where(g.cast(mask, "bool"), g.cast(value, input.dtype), input)


@rule("where")
def _where(g: Builder, condition: Term, input: Any = None, other: Any = None) -> Any:
    if input is None:
        return RULES["nonzero"](g, condition, True)
    return g.where(g.cast(condition, "bool"), g.cast(input, g.dtype), g.cast(other, g.dtype))


@rule("clamp")
def _clamp(g: Builder, input: Term, min: Any, max: Any) -> Term:
    result = g.cast(input, g.dtype)
    if result.is_float and not isinstance(min, Term) and not isinstance(max, Term):
        return g("Clip", result, -math.inf if min is None else min, math.inf if max is None else max)
    for op, bound in (("Max", min), ("Min", max)):
        result = result if bound is None else g(op, result, g.cast(bound, g.dtype))
    return result


# Reductions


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
def _all(g: Builder, input: Term, dim: list[int] | None, keepdim: bool) -> Term:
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
    before = _compare("LessOrEqual" if right else "Less", g, edges, g("Unsqueeze", values, [-1]))
    return g.reduce("ReduceSum", g.cast(before, "int64"), [-1], False)


# New tensors


def _filled(value: Any, g: Builder, size: Any = None, input: Any = None, fill_value: Any = None, **_: Any) -> Term:
    return g.expand(
        g.cast(value if fill_value is None else fill_value, g.dtype), g.sizes(input) if size is None else size
    )


for _name, _value in {"empty": 0, "zeros": 0, "ones": 1, "full": None}.items():
    RULES[_name] = RULES[_name + "_like"] = partial(_filled, _value)
RULES["zero"] = partial(_filled, 0)
RULES["fill"] = lambda g, input, value: _filled(value, g, input=input)
RULES["copy"] = lambda g, input, other, non_blocking: _filled(other, g, input=input)
RULES["write_back"] = lambda g, input, result: result


@rule("arange")
def _arange(g: Builder, end: Any, step: Any, start: Any = 0, **_: Any) -> Term:
    if "float64" not in map(dtype_of, (start, end, step)):
        return g("Range", *(g.cast(number, "int64") for number in (start, end, step)))
    # Adding up the step would gather rounding errors.
    count = _unary_number(g, "ceil", g.number("/", g.number("-", end, start), step))
    return g("Add", g("Mul", g.cast(g.count_to(count), "float64"), g.cast(step, "float64")), g.cast(start, "float64"))


def _drawn(op: str, g: Builder, size: Any = None, input: Any = None, **_: Any) -> Term:
    blank = _filled(0, g, size, input)
    return with_sizes(g(op, blank, dtype=TYPES[g.dtype]), blank.shape)


for _name, _op in {"rand": "RandomUniformLike", "randn": "RandomNormalLike"}.items():
    RULES[_name] = RULES[_name + "_like"] = partial(_drawn, _op)


@rule("dropout", "feature_dropout")
def _dropout(g: Builder, input: Term, p: float, train: bool) -> Term:
    if train and p:
        raise Unsupported("dropout in training mode")
    return input
