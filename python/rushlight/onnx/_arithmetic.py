"""Rules for element-wise operations."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from rushlight import _C
from rushlight.onnx._builder import RULES, Builder, Term, dtype_of, known, rule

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


def compare(op: str, g: Builder, input: Term, other: Any) -> Term:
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
RULES.update({name: partial(compare, op) for name, op in _RELATIONS.items()})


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
