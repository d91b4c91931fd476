"""The tuples that native operations return. The native module imports this one, so it imports nothing of ours."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, SupportsIndex, overload

if TYPE_CHECKING:
    from rushlight._C import Tensor


def as_integer(number: SupportsIndex) -> int:
    """`operator.index`, except that a size stays free in a trace, where it only claims to be an `int`."""
    return number if number.__class__ is int else operator.index(number)


class Size(tuple[int, ...]):
    """A tensor's shape."""

    __slots__ = ()
    __module__ = "rushlight"

    def __new__(cls, sizes: Iterable[SupportsIndex] = ()) -> Size:
        return tuple.__new__(cls, map(as_integer, sizes))

    def numel(self) -> int:
        """The number of elements in a tensor of this shape."""
        return math.prod(self)

    # The native module supplies this method.
    if TYPE_CHECKING:

        @overload
        def __getitem__(self, key: SupportsIndex) -> int: ...
        @overload
        def __getitem__(self, key: slice) -> Size: ...
        def __getitem__(self, key: SupportsIndex | slice) -> int | Size: ...

    def __add__(self, other: tuple[int, ...]) -> Size:  # type: ignore[override]
        return Size((*self, *other)) if isinstance(other, tuple) else NotImplemented

    def __radd__(self, other: tuple[int, ...]) -> Size:
        return Size((*other, *self)) if isinstance(other, tuple) else NotImplemented

    def __mul__(self, times: SupportsIndex) -> Size:
        return Size(tuple(self) * times)

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"


class NamedResult(tuple["Tensor", ...]):
    """Several results of one operation, which also have names such as `values` and `indices`."""

    __slots__ = ()
    _fields: ClassVar[tuple[str, ...]] = ()

    if TYPE_CHECKING:

        def __getattr__(self, field: str) -> Tensor: ...

    def __repr__(self) -> str:
        fields = ",\n".join(f"{field}={value!r}" for field, value in zip(self._fields, self, strict=True))
        return f"torch.return_types.{type(self).__name__}(\n{fields})"

    def __reduce__(self) -> tuple[Any, ...]:
        return named_result, (type(self).__name__, self._fields, tuple(self))


# The classes of `torch.return_types`, which pickles name.
PYTORCH_RESULT_FIELDS = {
    **dict.fromkeys("cummax cummin kthvalue max median min mode nanmedian sort topk".split(), ("values", "indices")),
    **dict.fromkeys(("slogdet", "linalg_slogdet"), ("sign", "logabsdet")),
    "aminmax": ("min", "max"),
    "frexp": ("mantissa", "exponent"),
    **dict.fromkeys(("histogram", "histogramdd"), ("hist", "bin_edges")),
    **dict.fromkeys(("linalg_lu", "lu_unpack"), ("P", "L", "U")),
    "linalg_inv_ex": ("inverse", "info"),
    "linalg_lstsq": ("solution", "residuals", "rank", "singular_values"),
    "linalg_polar": ("U", "H"),
    "svd": ("U", "S", "V"),
    "linalg_lu_factor": ("LU", "pivots"),
    "linalg_lu_factor_ex": ("LU", "pivots", "info"),
    "linalg_solve_ex": ("result", "info"),
    "triangular_solve": ("solution", "cloned_coefficient"),
    "linalg_qr": ("Q", "R"),
    "geqrf": ("a", "tau"),
    "linalg_cholesky_ex": ("L", "info"),
    **dict.fromkeys(("linalg_eig", "linalg_eigh"), ("eigenvalues", "eigenvectors")),
    "linalg_ldl_factor": ("LD", "pivots"),
    "linalg_ldl_factor_ex": ("LD", "pivots", "info"),
    "linalg_svd": ("U", "S", "Vh"),
}
_result_types: dict[tuple[str, ...], type[NamedResult]] = {}


def named_result(operation: str, fields: Sequence[str], tensors: Iterable[Tensor]) -> NamedResult:
    key = (operation, *fields)
    if key not in _result_types:
        getters = {field: property(operator.itemgetter(place)) for place, field in enumerate(fields)}
        _result_types[key] = type(operation, (NamedResult,), {"__slots__": (), "_fields": tuple(fields), **getters})
    return _result_types[key](tensors)


# Pickles name it.
named_result.__module__ = "rushlight._tuples"
