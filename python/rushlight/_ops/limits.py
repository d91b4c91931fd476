"""What each dtype can hold."""

import math

from rushlight import _C

from ._common import value_range

__all__ = ["finfo", "iinfo"]

# Bits of the fraction, and the largest exponent.
_FLOAT_FORMATS = {_C.float64: (52, 1023), _C.float32: (23, 127), _C.float16: (10, 15), _C.bfloat16: (7, 127)}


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
    """The range and precision of a floating-point dtype, by default of the default one."""

    _shown = ("resolution", "min", "max", "eps", "smallest_normal", "tiny")

    def __init__(self, type: _C.dtype | type[float] | None = None) -> None:
        dtype = _C.get_default_dtype() if type is None else _C.float64 if type is float else type
        if not isinstance(dtype, _C.dtype) or not dtype.is_floating_point:
            raise TypeError(f"finfo: expected a floating-point dtype, not {dtype}; for integers use iinfo")
        super().__init__(dtype)
        fraction, exponent = _FLOAT_FORMATS[dtype]
        self.eps: float = 2.0**-fraction
        self.max: float = (2 - self.eps) * 2.0**exponent
        self.min = -self.max
        self.tiny = self.smallest_normal = math.ldexp(1, 1 - exponent)
        self.resolution: float = 10.0 ** -int(fraction * math.log10(2))


class iinfo(_Limits):
    """The range of an integer dtype."""

    _shown = ("min", "max")

    def __init__(self, type: _C.dtype | type[int]) -> None:
        dtype = _C.int64 if type is int else type
        if not isinstance(dtype, _C.dtype) or dtype.is_floating_point or dtype == _C.bool:
            raise TypeError(f"iinfo: expected an integer dtype, not {dtype}; for floats use finfo")
        super().__init__(dtype)
        self.min, self.max = map(int, value_range(dtype))
