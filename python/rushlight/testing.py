"""Assertions for tests of numerical code."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support import missing as _missing

__all__ = ["assert_close"]

_TOLERANCES = {
    _C.float16: (1e-3, 1e-5),
    _C.bfloat16: (1.6e-2, 1e-5),
    _C.float32: (1.3e-6, 1e-5),
    _C.float64: (1e-7, 1e-7),
}


class _Pair(NamedTuple):
    """Two things to compare, and the keys that lead to them."""

    actual: Any
    expected: Any
    path: str


def _leaves(actual: Any, expected: Any, path: str) -> Iterator[_Pair]:
    at = f" at {path}" if path else ""
    keys: Any
    if all(isinstance(each, Sequence) and not isinstance(each, str) for each in (actual, expected)):
        if len(actual) != len(expected):
            raise AssertionError(f"The lengths differ{at}: {len(actual)} and {len(expected)}.")
        keys = range(len(actual))
    elif isinstance(actual, Mapping) and isinstance(expected, Mapping):
        if unmatched := actual.keys() ^ expected.keys():
            raise AssertionError(f"The keys differ{at}: only one side has {sorted(unmatched, key=repr)}.")
        keys = actual
    elif actual is None or expected is None:
        if actual is not expected:
            raise AssertionError(f"Only one side is None{at}.")
        return
    else:
        yield _Pair(actual, expected, at)
        return
    for key in keys:
        yield from _leaves(actual[key], expected[key], f"{path}[{key!r}]")


def _as_tensors(pair: _Pair, allow_subclasses: bool) -> tuple[Tensor, Tensor]:
    import numpy

    actual, expected = sides = pair[:2]
    if all(isinstance(side, int | float | complex | numpy.number | numpy.bool_) for side in sides):
        numbers = [side.item() if isinstance(side, numpy.generic) else side for side in sides]
        if isinstance(numbers[0], bool) == isinstance(numbers[1], bool):
            first, second = (
                _C.tensor(each, dtype={float: _C.float64, complex: _C.complex128}.get(type(each)), device="cpu")
                for each in numbers
            )
            return first, second
    related = isinstance(actual, type(expected)) or isinstance(expected, type(actual))
    if not (related if allow_subclasses else type(actual) is type(expected)) or not all(
        isinstance(side, Tensor | numpy.ndarray) for side in sides
    ):
        raise TypeError(
            f"assert_close cannot compare {type(actual).__name__} with {type(expected).__name__}{pair.path}"
        )
    if isinstance(actual, numpy.ndarray):
        return _C.tensor(actual.copy(), device="cpu"), _C.tensor(expected.copy(), device="cpu")
    return actual.detach(), expected.detach()


def _check_values(actual: Tensor, expected: Tensor, at: str, rtol: float, atol: float, equal_nan: bool) -> None:
    common = _C.promote_types(actual.dtype, expected.dtype)
    actual, expected = actual.to_dense().to(common), expected.to_dense().to(actual.device, common)
    close = actual == expected
    if close.all():
        return
    if equal_nan:
        close |= (actual != actual) & (expected != expected)
    wide = _C.complex128 if common.is_complex else _C.float64
    size, gap = expected.to(wide).abs(), (actual.to(wide) - expected.to(wide)).abs()
    if rtol or atol:
        close |= gap.isfinite() & (gap <= atol + rtol * size)
    if close.all():
        return

    places, differs = (~close).nonzero(), ~close
    lines = [f"The values are not {'close' if rtol or atol else 'equal'}{at}: {len(places)} of {close.numel()} differ."]
    for kind, gaps, allowed in (("absolute", gap[differs], atol), ("relative", (gap / size)[differs], rtol)):
        worst = int(gaps.argmax())
        place = tuple(places[worst].tolist())
        lines.append(
            f"Largest {kind} difference: {gaps[worst].item():.6g} ({allowed} allowed) at {place}, where the value is "
            f"{actual[place].item()} instead of {expected[place].item()}."
        )
    raise AssertionError("\n".join(lines))


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raise an AssertionError unless `|actual - expected| <= atol + rtol * |expected|` everywhere.

    The two are tensors, NumPy arrays or numbers, or sequences or mappings of them. Give both tolerances or neither.
    By default integers must be equal; `rtol` and `atol` are 1e-3 and 1e-5 for float16, 1.6e-2 and 1e-5 for bfloat16,
    1.3e-6 and 1e-5 for float32, and both 1e-7 for float64. A complex dtype has those of its parts.
    `msg` replaces the message, or is a function that edits it.
    """
    __tracebackhide__ = True
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close takes both rtol and atol, or neither")
    checks = {"shape": True, "layout": check_layout, "device": check_device, "dtype": check_dtype}
    try:
        for pair in _leaves(actual, expected, ""):
            sides = _as_tensors(pair, allow_subclasses)
            properties = {name: [getattr(side, name) for side in sides] for name, wanted in checks.items() if wanted}
            if check_stride and not any(side.layout != _C.strided for side in sides):
                properties["stride"] = [side.stride() for side in sides]
            for name, (found, wanted) in properties.items():
                if found != wanted:
                    raise AssertionError(f"The {name}s differ{pair.path}: {found} and {wanted}.")
            loosest = [
                max(each)
                for each in zip(*(_TOLERANCES.get(side.dtype.to_real(), (0, 0)) for side in sides), strict=True)
            ]
            relative, absolute = loosest if rtol is None or atol is None else (rtol, atol)
            if not all(side.is_meta for side in sides):
                _check_values(*sides, pair.path, relative, absolute, equal_nan)
    except AssertionError as failure:
        raise AssertionError(msg(str(failure)) if callable(msg) else msg or str(failure)) from None


_missing.explain_missing_names(__name__)
