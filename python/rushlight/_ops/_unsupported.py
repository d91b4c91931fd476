"""Tells a name that is not implemented yet from a misspelt one."""

from typing import NoReturn

from rushlight._C import Tensor

_COMPLEX = (
    """angle cdouble cfloat chalf complex complex32 complex64 complex128 imag polar view_as_complex view_as_real"""
)
_FOURIER = "fft istft stft"
_DECOMPOSITIONS = """cholesky_ex cholesky_inverse cond det eig eigh eigvals eigvalsh geqrf householder_product inv
    inv_ex inverse ldl_factor ldl_factor_ex ldl_solve lobpcg logdet lstsq lu lu_factor lu_factor_ex lu_solve lu_unpack
    matrix_exp matrix_rank orgqr ormqr pca_lowrank pinv pinverse slogdet solve solve_ex svd svd_lowrank tensorinv
    tensorsolve cholesky_solve triangular_solve"""
_REASONS = (
    (_COMPLEX, "complex numbers are"),
    (_FOURIER, "Fourier transforms are"),
    (_DECOMPOSITIONS, "decompositions other than linalg.qr, cholesky, solve_triangular and svdvals are"),
)


class NotImplementedYet(NotImplementedError, AttributeError):
    """A name that PyTorch has and rushlight lacks. `hasattr` answers False for it."""


def missing_attribute(module: str, name: str) -> AttributeError:
    """The error for a module's `__getattr__` to raise."""
    for names, subject in _REASONS:
        if name in names.split():
            return NotImplementedYet(f"{module}.{name}: {subject} not implemented yet")
    return AttributeError(f"module {module!r} has no attribute {name!r}")


class _MissingMethod:
    """Stands on `Tensor` in place of a `__getattr__`, which would slow every attribute down."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __get__(self, instance: object, owner: type | None = None) -> NoReturn:
        raise missing_attribute("Tensor", self.__name__)


for _name in ("angle", "cdouble", "cfloat", "det", "imag", "inverse", "logdet", "pinverse", "slogdet", "stft", "svd"):
    setattr(Tensor, _name, _MissingMethod(_name))
