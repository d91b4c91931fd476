"""Rules for new tensors and random numbers."""

from __future__ import annotations

from functools import partial
from typing import Any

from rushlight.onnx._builder import RULES, TYPES, Builder, Term, Unsupported, dtype_of, rule, with_sizes
from rushlight.onnx._numbers import unary_number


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
    count = unary_number(g, "ceil", g.number("/", g.number("-", end, start), step))
    return g("Add", g("Mul", g.cast(g.count_to(count), "float64"), g.cast(step, "float64")), g.cast(start, "float64"))


def _random(op: str, g: Builder, size: Any = None, input: Any = None, **_: Any) -> Term:
    blank = _filled(0, g, size, input)
    return with_sizes(g(op, blank, dtype=TYPES[g.dtype]), blank.shape)


for _name, _op in {"rand": "RandomUniformLike", "randn": "RandomNormalLike"}.items():
    RULES[_name] = RULES[_name + "_like"] = partial(_random, _op)


@rule("dropout", "feature_dropout")
def _dropout(g: Builder, input: Term, p: float, train: bool) -> Term:
    if train and p:
        raise Unsupported("dropout in training mode")
    return input
