"""Complex numbers from their parts, and the parts of complex numbers."""

import math

from rushlight import _C
from rushlight._C import Tensor

from ._common import floating, require_same_dtype
from ._define import operation, view_property
from .shapes import broadcast_tensors

__all__ = ["angle", "complex", "conj", "imag", "is_conj", "is_neg", "isreal", "polar", "real", "resolve_conj", "sgn"]


@operation(aliases="input")
def real(input: Tensor) -> Tensor:
    """A view of the real part. A real tensor is returned as it is."""
    return _C.view_as_real(input).select(-1, 0) if input.dtype.is_complex else input


@operation(aliases="input")
def imag(input: Tensor) -> Tensor:
    """A view of a complex tensor's imaginary part."""
    return _C.view_as_real(input).select(-1, 1)


@operation(method=True, aliases="input")
def conj(input: Tensor) -> Tensor:
    """The complex conjugate, as a new tensor. A real tensor is returned unchanged."""
    return input.conj_physical() if input.dtype.is_complex else input


@operation(method=True, aliases="input")
def resolve_conj(input: Tensor) -> Tensor:
    """Returns the tensor itself, since conjugation and negation are never lazy."""
    return input


@operation(method=True)
def is_conj(input: Tensor) -> bool:
    """Always False, since `conj` is computed immediately."""
    return False


@operation(method=True)
def is_neg(input: Tensor) -> bool:
    """Always False, since negation is never lazy."""
    return False


def _require_parts(first: Tensor, second: Tensor) -> None:
    require_same_dtype(first, second)
    if first.dtype not in (_C.float16, _C.float32, _C.float64):
        raise RuntimeError(f"expected float16, float32 or float64, not {first.dtype}")


@operation(out="exact", autocast="off", node="ComplexBackward0")
def complex(real: Tensor, imag: Tensor) -> Tensor:
    """`real + 1j * imag`."""
    _require_parts(real, imag)
    return _C.view_as_complex(_C.stack(broadcast_tensors(real, imag), -1).contiguous())


@operation(out="exact", autocast="up", node="PolarBackward0")
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """The complex numbers with this magnitude, at this angle in radians."""
    _require_parts(abs, angle)
    return _C.view_as_complex(_C.stack([abs * angle.cos(), abs * angle.sin()], -1).contiguous())


@operation(method=True, out=True, node="AngleBackward0", keeps_zero=True)
def angle(input: Tensor) -> Tensor:
    """The angle from the positive real axis, in radians. That of a negative real number is π."""
    if input.dtype.is_complex:
        return imag(input).atan2(real(input))
    sign = input.to(floating(input.dtype)).sign()
    return _C.where(input != input, math.nan, (sign.abs() - sign) * (math.pi / 2))


@operation(method=True, in_place=True, out=True, node="SgnBackward0", keeps_zero=True)
def sgn(input: Tensor) -> Tensor:
    """`input / abs(input)`, and 0 at 0."""
    if not input.dtype.is_complex:
        return input.sign()
    size = input.abs()
    return input / size.masked_fill(size == 0, math.inf)


@operation(method=True)
def isreal(input: Tensor) -> Tensor:
    """Whether each element's imaginary part is 0."""
    return imag(input) == 0 if input.dtype.is_complex else _C.ones_like(input, dtype=_C.bool)


view_property("real", real, is_writable=True)
view_property("imag", imag, is_writable=True)
