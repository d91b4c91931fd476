"""Truth values: logical operators, tests of single elements, and comparisons of whole tensors."""

import math

from rushlight import _C
from rushlight._C import Tensor

from ._common import FLOAT8_TYPES, floating, require_real, require_same_dtype, returned_bool, upcast
from ._define import operation

__all__ = [
    "allclose",
    "equal",
    "is_nonzero",
    "isclose",
    "isfinite",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "signbit",
]

logical = operation(method=True, in_place=True, out=True)


@logical
def logical_not(input: Tensor) -> Tensor:
    """True where `input` is 0."""
    return ~input if input.dtype == _C.bool else input.eq(False)


@logical
def logical_and(input: Tensor, other: Tensor) -> Tensor:
    """True where neither is 0."""
    return input.to(_C.bool) & other.to(_C.bool)


@logical
def logical_or(input: Tensor, other: Tensor) -> Tensor:
    """True where either is not 0."""
    return input.to(_C.bool) | other.to(_C.bool)


@logical
def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    """True where exactly one is not 0."""
    return input.to(_C.bool) ^ other.to(_C.bool)


@operation(method=True, keeps_zero=True)
def isnan(input: Tensor) -> Tensor:
    """True at each NaN."""
    return input.ne(input)


@operation(method=True, keeps_zero=True)
def isinf(input: Tensor) -> Tensor:
    """True at each infinity."""
    if input.dtype.is_complex:
        return isinf(_C.view_as_real(input)).any(-1)
    return input.detach().abs() == math.inf if input.is_floating_point() else input.ne(input)


@operation(method=True)
def isfinite(input: Tensor) -> Tensor:
    """True where there is neither an infinity nor a NaN."""
    if input.dtype.is_complex:
        return isfinite(_C.view_as_real(input)).all(-1)
    return input.detach().abs() < math.inf if input.is_floating_point() else input.eq(input)


@operation(method=True, out="exact", keeps_zero=True)
def isposinf(input: Tensor) -> Tensor:
    """True at each positive infinity."""
    require_real(input)
    return input == math.inf if input.is_floating_point() else input.ne(input)


@operation(method=True, out="exact", keeps_zero=True)
def isneginf(input: Tensor) -> Tensor:
    """True at each negative infinity."""
    require_real(input)
    return input == -math.inf if input.is_floating_point() else input.ne(input)


@operation(method=True, out="exact", keeps_zero=True)
def signbit(input: Tensor) -> Tensor:
    """True where the sign bit is set, as it is in -0.0."""
    if input.dtype in FLOAT8_TYPES:
        return signbit(input.float())
    if input.is_floating_point():
        return input.detach().view({2: _C.int16, 4: _C.int32, 8: _C.int64}[input.element_size()]) < 0
    return input < 0


@operation(method=True)
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> Tensor:
    """True where `|input - other| <= atol + rtol * |other|`. An infinity is close only to itself."""
    require_same_dtype(input, other)
    if not (rtol >= 0 and atol >= 0):
        raise RuntimeError(f"the tolerances cannot be negative, but rtol is {rtol} and atol is {atol}")
    close = input == other
    if equal_nan:
        close |= isnan(input) & isnan(other)
    if rtol or atol:
        actual, wanted = (upcast(side.detach().to(floating(side.dtype))) for side in (input, other))
        error = (actual - wanted).abs()
        close |= (error < math.inf) & (error <= wanted.abs() * rtol + atol)
    return close


@operation(method=True)
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere."""
    return returned_bool(isclose(input, other, rtol, atol, equal_nan).all())


@operation(method=True)
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the shapes and all values are equal. NaN is not equal to itself."""
    if input.is_meta or other.is_meta:
        raise NotImplementedError("a tensor on the meta device has no values to compare")
    return input.size() == other.size() and returned_bool(input.eq(other).all())


@operation(method=True)
def is_nonzero(input: Tensor) -> bool:
    """Whether the only element is not 0."""
    return returned_bool(input.detach() != 0) if input.numel() == 1 else bool(input.detach())
