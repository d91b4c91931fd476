"""A tensor as text, in the form that PyTorch gives it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support.aliases import own_module
from rushlight._tensor.sparse_parts import sparse_parts

_DEFAULTS: dict[str, Any] = {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80, "sci_mode": None}
_PROFILES = {
    "default": _DEFAULTS,
    "short": _DEFAULTS | {"precision": 2, "edgeitems": 2},
    "full": _DEFAULTS | {"threshold": math.inf},
}
_options = dict(_DEFAULTS)


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Set how tensors print.

    Floats get `precision` decimals. A tensor of more than `threshold` elements shows only `edgeitems` at each end of
    each dimension. `profile` is "default", "short" or "full", and the other arguments override it. `sci_mode` turns
    scientific notation on or off. If it is omitted, the values decide.
    """
    if profile is not None and profile not in _PROFILES:
        raise ValueError(f"set_printoptions: profile must be one of {list(_PROFILES)}, not {profile!r}")
    given = {"precision": precision, "threshold": threshold, "edgeitems": edgeitems, "linewidth": linewidth}
    given = {name: value for name, value in given.items() if value is not None}
    for name in ("precision", "edgeitems"):
        if name in given and (not isinstance(given[name], int) or given[name] < 0):  # type: ignore[operator]
            raise ValueError(f"set_printoptions: {name} must be a non-negative integer, not {given[name]!r}")
    _options.update(_PROFILES[profile] if profile else {})
    _options.update(given, sci_mode=sci_mode)


def _shown(tensor: Tensor, edge: int | None) -> Any:
    """The values as nested lists, with `...` in place of all but `edge` entries at each end of each dimension."""
    if edge is None or tensor.ndim == 0 or max(tensor.shape) <= 2 * edge:
        return tensor.tolist()
    count = len(tensor)
    places: Any = range(count) if count <= 2 * edge else [*range(edge), ..., *range(count - edge, count)]
    return [place if place is ... else _shown(tensor[place], edge) for place in places]


def _numbers(nested: Any) -> Iterator[Any]:
    if isinstance(nested, list):
        for item in nested:
            yield from _numbers(item)
    elif nested is not ...:
        yield nested


class _Column:
    """The one notation and width in which all of a tensor's values print."""

    def __init__(self, values: list[Any], floats: bool) -> None:
        self.notation = ""
        if floats:
            values = [value for value in values if value and math.isfinite(value)]
            self.notation = self._float_notation([abs(value) for value in values])
        self.width = max((len(self._bare(value)) for value in values), default=1)

    @staticmethod
    def _float_notation(sizes: list[float]) -> str:
        if not sizes:
            return "#.0f"
        scientific, least, most = _options["sci_mode"], min(sizes), max(sizes)
        if scientific is None:
            scientific = most / least > 1000 or most > 1e8 or least < 1e-4
        if scientific:
            return f".{_options['precision']}e"
        return "#.0f" if all(size.is_integer() for size in sizes) else f".{_options['precision']}f"

    def _bare(self, value: Any) -> str:
        return format(value, self.notation)

    def cell(self, value: Any) -> str:
        return " ..." if value is ... else self._bare(value).rjust(self.width)


class _ComplexColumn:
    """A column for the real parts, followed by one for the imaginary parts."""

    def __init__(self, values: list[complex]) -> None:
        self.real = _Column([value.real for value in values], True)
        self.imag = _Column([value.imag for value in values], True)
        self.width = self.real.width + self.imag.width + 1

    def cell(self, value: Any) -> str:
        if value is ...:
            return " ..."
        imag = self.imag.cell(value.imag).lstrip()
        return f"{self.real.cell(value.real)}{'' if imag[0] == '-' else '+'}{imag}j"


def _bracketed(nested: Any, depth: int, indent: int, column: _Column | _ComplexColumn) -> str:
    """Nested lists, `depth` deep, whose opening bracket stands `indent` characters into its line."""
    if depth == 0:
        return column.cell(nested)
    if depth == 1:
        cells = [column.cell(value) for value in nested]
        count = max(1, int((_options["linewidth"] - indent) // (column.width + 2)))
        parts = [", ".join(cells[first : first + count]) for first in range(0, len(cells), count)]
    else:
        parts = ["..." if item is ... else _bracketed(item, depth - 1, indent + 1, column) for item in nested]
    return "[" + ("," + "\n" * max(1, depth - 1) + " " * (indent + 1)).join(parts) + "]"


def _values_text(tensor: Tensor, indent: int) -> str:
    if tensor.is_meta:
        return "..."
    if tensor.numel() == 0:
        return "[]"
    nested = _shown(tensor, _options["edgeitems"] if tensor.numel() > _options["threshold"] else None)
    if nested == [...]:
        return "[...]"
    values = list(_numbers(nested))
    column = _ComplexColumn(values) if tensor.dtype.is_complex else _Column(values, tensor.is_floating_point())
    return _bracketed(nested, tensor.ndim, indent, column)


def _sparse_part(name: str, part: Tensor, indent: int) -> str:
    opening = f"{name}=tensor("
    text = _values_text(part, indent + len(opening))
    return opening + text + (f", size={tuple(part.shape)})" if text in ("[]", "[...]", "...") else ")")


def _notes(tensor: Tensor, text: str) -> Iterator[str]:
    """What the printed values do not tell."""
    if not tensor.is_cpu:
        yield f"device='{tensor.device}'"
    if tensor.layout != _C.strided or text in ("[...]", "...") or (text == "[]" and tensor.ndim != 1):
        yield f"size={tuple(tensor.shape)}"
    if tensor.layout != _C.strided and not tensor.is_meta:
        yield f"nnz={tensor._nnz()}"
    shows_kind = (
        tensor.dtype in (_C.int64, _C.bool, _C.get_default_dtype().to_complex()) and text != "[]" and not tensor.is_meta
    )
    if tensor.dtype != _C.get_default_dtype() and not shows_kind:
        yield f"dtype={tensor.dtype}"
    if tensor.layout != _C.strided:
        yield f"layout={tensor.layout}"
    if tensor.grad_fn is not None:
        yield f"grad_fn=<{tensor.grad_fn.name().rpartition('::')[2]}>"
    elif tensor.requires_grad:
        yield "requires_grad=True"


def format_tensor(tensor: Tensor) -> str:
    """The tensor's repr. A subclass of the user's shows its own name in place of "tensor"."""
    ours = type(tensor) is Tensor or own_module(type(tensor)).startswith("rushlight.")
    opening = "tensor(" if ours else f"{type(tensor).__name__}("
    indent, data = len(opening), tensor.detach()
    new_line = ",\n" + " " * indent
    if tensor.layout != _C.strided:
        body = new_line.join(_sparse_part(name, part, indent) for name, part in sparse_parts(data).items())
    else:
        body = _values_text(data, indent)

    text = opening + body
    # The values' last line counts as two characters longer than it is.
    used = math.inf if tensor.is_sparse else len(text.rpartition("\n")[2]) + 2
    for note in _notes(tensor, body):
        fits = used + len(note) + 2 <= _options["linewidth"]
        text += (", " if fits else new_line) + note
        used = (used + 2 if fits else indent) + len(note)
    return text + ")"
