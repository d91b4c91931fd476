"""Checks and small steps that the composed parts of `linalg` share."""

from rushlight import _C
from rushlight._C import Tensor

from .creation import eye

_FACTORISED_TYPES = (_C.float32, _C.float64, _C.complex64, _C.complex128)


def require_matrices(input: Tensor) -> None:
    """Refuses all but a batch of matrices, in a dtype that has factorisations."""
    if input.ndim < 2:
        raise RuntimeError(f"expected matrices, not shape {list(input.shape)}")
    if input.dtype not in _FACTORISED_TYPES:
        raise RuntimeError(f"expected float32, float64, complex64 or complex128, not {input.dtype}")


def require_square(input: Tensor) -> None:
    """Refuses all but a batch of square matrices, of any dtype."""
    if input.ndim < 2 or input.shape[-1] != input.shape[-2]:
        raise RuntimeError(f"expected square matrices, not shape {list(input.shape)}")


def epsilon(dtype: _C.dtype) -> float:
    """The gap above 1 in a dtype that has factorisations."""
    return 2.0**-23 if dtype.to_real() == _C.float32 else 2.0**-52


def identity(rows: int, columns: int, like: Tensor) -> Tensor:
    """One matrix with ones on its diagonal, in the dtype and on the device of `like`."""
    return eye(rows, columns, dtype=like.dtype, device=like.device)


def hermitian_part(matrices: Tensor) -> Tensor:
    """The nearest Hermitian matrices, which are so to the last bit."""
    return (matrices + matrices.mH) * 0.5


def squared_magnitudes(input: Tensor) -> Tensor:
    """`abs(input) ** 2`, which stays smooth at 0."""
    return (input * input.conj()).real if input.dtype.is_complex else input * input
