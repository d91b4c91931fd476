"""Rules for complex tensors and Fourier transforms. ONNX computes only on real numbers, so each part is a value."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

from rushlight.onnx._builder import RULES, Builder, Rule, Term, Unsupported, known, rule, with_sizes

PARTS = {"complex64": "float32", "complex128": "float64"}
_WHOLES = {part: whole for whole, part in PARTS.items()}
_FIRST_OPSET_WITH_DFT = 17

# These treat the two parts alike and apart. Their parameters with such names hold values, and the others settings.
_LINEAR = frozenset(
    """alias clone contiguous to detach reshape view view_as reshape_as expand expand_as squeeze unsqueeze transpose t
    permute select flatten unflatten repeat flip narrow split split_with_sizes chunk unbind unfold diagonal triu tril
    cat stack constant_pad_nd index_select gather scatter_add index_put __getitem__ __setitem__ where masked_fill add
    sub neg sum mean cumsum empty empty_like zeros zeros_like full full_like zero fill copy write_back""".split()
)
_VALUES = ("input", "tensor", "tensors", "other", "value", "values", "fill_value", "src", "result")


@dataclass(frozen=True, eq=False)
class Pair(Term):
    """A complex tensor. Its `name` is that of the real part."""

    imaginary: str = ""


def pair(real: Term, imaginary: Term) -> Pair:
    if real.dtype not in _WHOLES:
        raise Unsupported(f"complex numbers with parts of {real.dtype}")
    return Pair(real.name, _WHOLES[real.dtype], real.dims, imaginary=imaginary.name)


def _parts(g: Builder, value: Any) -> tuple[Any, Any]:
    """The imaginary part of a real value is None."""
    if isinstance(value, dict):
        return float(value["real"]), float(value["imag"])
    if not isinstance(value, Pair):
        return value, None
    if value.name in g.example_shapes:
        g.example_shapes[value.imaginary] = g.example_shapes[value.name]
    return Term(value.name, PARTS[value.dtype], value.dims), Term(value.imaginary, PARTS[value.dtype], value.dims)


def _part(g: Builder, value: Any, which: int) -> Any:
    if isinstance(value, list) or value is None:
        return value and [_part(g, item, which) for item in value]
    found = _parts(g, value)[which]
    if found is not None:
        return found
    if not isinstance(value, Term):
        return 0
    zeros = g.expand(g.constant(0, value.dtype), g.sizes(value))
    g.example_shapes[zeros.name] = g.example_shapes.get(value.name, [])
    return zeros


def _in_parts(g: Builder, *values: Any) -> list[tuple[Any, Any]]:
    """The values' parts in the precision of the step's result, which becomes the dtype that other rules see."""
    g.dtype = PARTS.get(g.dtype, g.dtype)
    both = [_parts(g, value) for value in values]
    return [(g.cast(real, g.dtype), None if other is None else g.cast(other, g.dtype)) for real, other in both]


def _on_part(which: int, name: str, g: Builder, **arguments: Any) -> Any:
    return RULES[name](g, **{key: _part(g, item, which) if key in _VALUES else item for key, item in arguments.items()})


def _linear(name: str, g: Builder, **arguments: Any) -> Any:
    if g.dtype == "bool" or any(isinstance(item, dict) and key not in _VALUES for key, item in arguments.items()):
        raise Unsupported("this use of complex numbers")
    if g.dtype not in PARTS:
        return _on_part(0, name, g, **arguments)
    g.dtype = PARTS[g.dtype]
    sides = [_on_part(which, name, g, **arguments) for which in (0, 1)]
    listed = [side if isinstance(side, list) else [side] for side in sides]
    return [pair(g.cast(real, g.dtype), g.cast(other, g.dtype)) for real, other in zip(*listed, strict=True)]


def _product(g: Builder, op: str, left: tuple[Any, Any], right: tuple[Any, Any]) -> tuple[Term, Term]:
    (a, b), (c, d) = left, right
    if b is None or d is None:
        return g(op, a, c), g(op, b, c) if d is None else g(op, a, d)
    return g("Sub", g(op, a, c), g(op, b, d)), g("Add", g(op, a, d), g(op, b, c))


def _multiply(op: str, g: Builder, input: Any, **other: Any) -> Pair:
    return pair(*_product(g, op, *_in_parts(g, input, *other.values())))


def _divide(g: Builder, input: Any, other: Any, rounding_mode: None = None) -> Pair:
    parts, (divisor, imaginary) = _in_parts(g, input, other)
    if imaginary is not None:
        size = RULES["hypot"](g, divisor, imaginary)
        parts, divisor = _product(g, "Mul", parts, (g("Div", divisor, size), g("Div", g("Neg", imaginary), size))), size
    return pair(g("Div", parts[0], divisor), g("Div", parts[1], divisor))


def _power(g: Builder, input: Any, **exponent: Any) -> Pair:
    if [*exponent.values()] != [2]:
        raise Unsupported("a complex power other than a square")
    return _multiply("Mul", g, input, other=input)


def _exp(g: Builder, input: Pair) -> Pair:
    real, imaginary = _parts(g, input)
    size = g("Exp", real)
    return pair(g("Mul", size, g("Cos", imaginary)), g("Mul", size, g("Sin", imaginary)))


_RULES: dict[str, Rule] = {
    **{name: partial(_linear, name) for name in _LINEAR},
    **{name: partial(_on_part, 0, name) for name in ("graph.size", "graph.dim", "graph.numel")},
    **dict.fromkeys(("matmul", "mm", "bmm"), partial(_multiply, "MatMul")),
    "mul": partial(_multiply, "Mul"),
    "div": _divide,
    "pow": _power,
    "exp": _exp,
    "abs": lambda g, input: RULES["hypot"](g, *_parts(g, input)),
}


def _is_complex(item: Any) -> bool:
    return any(map(_is_complex, item)) if isinstance(item, list) else isinstance(item, (Pair, dict))


def rule_for(name: str, arguments: dict[str, Any], traced: list[Any]) -> Rule:
    """The usual rule, unless a step with these arguments and results has to do with complex numbers."""
    has_complex = _is_complex([*arguments.values()]) or any(result and result[0] in PARTS for result in traced)
    if not has_complex or getattr(RULES[name], "func", RULES[name]).__module__ == __name__:
        return RULES[name]
    if name not in _RULES:
        raise Unsupported("this operation on complex numbers")
    return _RULES[name]


@rule("view_as_real")
def _view_as_real(g: Builder, input: Term) -> Term:
    return _joined(g, [*_parts(g, input)])


def _joined(g: Builder, parts: list[Term]) -> Term:
    return g("Concat", *(g("Unsqueeze", part, [-1]) for part in parts), axis=-1)


@rule("view_as_complex")
def _view_as_complex(g: Builder, input: Term) -> Pair:
    return pair(*(g("Gather", input, g.constant(which, "int64"), axis=-1) for which in (0, 1)))


@rule("conj_physical")
def _conjugate(g: Builder, input: Term) -> Term:
    real, imaginary = _parts(g, input)
    return input if imaginary is None else pair(real, g("Neg", imaginary))


def _fourier(name: str, g: Builder, input: Term, n: Any, dim: int, norm: str | None, inverse: bool) -> Term:
    if g.opset < _FIRST_OPSET_WITH_DFT:
        raise Unsupported(f"a Fourier transform below opset {_FIRST_OPSET_WITH_DFT}")
    dim = known(dim, "dimension")
    parts = [g.transpose(part, dim, -1) for part in _in_parts(g, input)[0] if part is not None]
    *batch, size = g.sizes(parts[0])
    if n is None:
        n = g.number("*", g.number("-", size, 1), 2) if name == "fft_c2r" else size
    bins = g.number("+", g.number("//", n, 2), 1)
    if (added := 0 if n is size else g.number("-", bins if name == "fft_c2r" else n, size)) != 0:
        parts = [RULES["constant_pad_nd"](g, part, [0, added], 0) for part in parts]
    if name == "fft_c2r":
        # The second half is the first one's conjugate, backwards.
        places = g.count_to(n)
        mirrored = g("Sub", g.cast(n, "int64"), places)
        parts = [g("Gather", part, g("Min", places, mirrored), axis=-1) for part in parts]
        parts[1:] = [g("Mul", part, g.cast(g("Sign", g("Sub", mirrored, places)), g.dtype)) for part in parts[1:]]
    # ONNX's inverse has a fixed norm, so that way is the conjugate of the conjugate's transform.
    parts[1:] = [g("Neg", part) if inverse else part for part in parts[1:]]
    is_half = name == "fft_r2c"
    signals = g.reshape(_joined(g, parts), [g.product(batch), n, len(parts)])
    # At other lengths, ONNX Runtime's float32 transform is off by 1e-4 for 400 points, and 6e-3 for 16,000.
    is_power_of_two = isinstance(n, int) and n.bit_count() == 1
    spectra = g.cast(
        g("DFT", signals if is_power_of_two else g.cast(signals, "float64"), onesided=int(is_half)), g.dtype
    )
    sizes = [*batch, bins if is_half else n, 2]
    spectra = with_sizes(g.reshape(spectra, sizes), sizes)
    if norm == "ortho" or (norm == "forward") != inverse:
        count = g.cast(n, g.dtype)
        spectra = g("Div", spectra, g("Sqrt", count) if norm == "ortho" else count)
    real, imaginary = (g.transpose(part, dim, -1) for part in _parts(g, _view_as_complex(g, spectra)))
    return real if name == "fft_c2r" else pair(real, g("Neg", imaginary) if inverse else imaginary)


RULES.update({name: partial(_fourier, name) for name in ("fft_c2c", "fft_r2c", "fft_c2r")})
