"""What each dtype can hold."""

import math

from rushlight import _C

__all__ = ["finfo", "iinfo"]


class _Limits:
    _shown: tuple[str, ...]

    def __init__(self, dtype: _C.dtype) -> None:
        self.bits = 8 * dtype.itemsize
        self.dtype = str(dtype).rpartition(".")[2]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Limits) and self.dtype == other.dtype

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __repr__(self) -> str:
        figures = "".join(f"{name}={getattr(self, name):g}, " for name in self._shown)
        return f"{type(self).__name__}({figures}dtype={self.dtype})"


class finfo(_Limits):
    """The range and precision of a floating-point dtype. Without an argument, those of the default dtype."""

    _shown = ("resolution", "min", "max", "eps", "smallest_normal", "tiny")

    def __init__(self, type: _C.dtype | type[float] | None = None) -> None:
        dtype = _C.get_default_dtype() if type is None else _C.float64 if type is float else type
        limits = dtype._float_limits() if isinstance(dtype, _C.dtype) else None
        if not isinstance(dtype, _C.dtype) or limits is None:
            raise TypeError(f"finfo: expected a floating-point dtype, not {dtype}; for integers use iinfo")
        super().__init__(dtype.to_real())
        self.max, self.eps, self.tiny = limits
        self.smallest_normal = self.tiny
        self.min = -self.max if dtype.is_signed else self.tiny
        self.resolution: float = 10.0 ** -int(-math.log10(self.eps))
        if dtype == _C.float8_e5m2fnuz:
            self.eps /= 2  # PyTorch's figure, though the value after 1 is 1.25


class iinfo(_Limits):
    """The range of an integer dtype."""

    _shown = ("min", "max")

    def __init__(self, type: _C.dtype | type[int]) -> None:
        dtype = _C.int64 if type is int else type
        limits = dtype._integer_range() if isinstance(dtype, _C.dtype) else None
        if not isinstance(dtype, _C.dtype) or limits is None:
            raise TypeError(f"iinfo: expected an integer dtype, not {dtype}; for floats use finfo")
        super().__init__(dtype)
        self.min, self.max = limits
