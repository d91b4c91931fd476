"""Windows of `M` points. Each also takes the options of `empty`, such as `dtype` and `device`.

A window is symmetric, as filter design needs. With `sym=False` it is periodic, as spectra need: the next longer
symmetric one without its last point.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops._define import operation
from rushlight._ops._sizes import one_if_equal
from rushlight._ops.windows import bartlett_window, blackman_window, hamming_window, hann_window, kaiser_window
from rushlight._support.tuples import as_integer

__all__ = [
    "bartlett",
    "blackman",
    "cosine",
    "exponential",
    "gaussian",
    "general_cosine",
    "general_hamming",
    "hamming",
    "hann",
    "kaiser",
    "nuttall",
]


def _checked(M: int, options: dict[str, Any]) -> int:
    if as_integer(M) < 0:
        raise ValueError(f"the length cannot be negative, but is {M}")
    dtype = options.get("dtype") or _C.get_default_dtype()
    if dtype not in (_C.float32, _C.float64):
        raise ValueError(f"dtype must be float32 or float64, not {dtype}")
    if options.get("layout") not in (None, _C.strided):
        raise ValueError(f"layout must be strided, not {options['layout']}")
    return as_integer(M)


def _window(M: int, sym: bool, shape: Callable[[Tensor, int], Tensor], options: dict[str, Any]) -> Tensor:
    """`shape` takes the positions, and the last position of the symmetric window."""
    M = _checked(M, options)
    needs_grad, window = options.pop("requires_grad", False), _C.empty(M, **options)
    # A window of one point is its own middle.
    last = M - (1 if sym else one_if_equal(M, 1))
    window.copy_(shape(_C.arange(M, dtype=_C.float64, device=window.device), last))
    return window.requires_grad_(needs_grad)


@operation(shape_from="M")
def exponential(M: int, *, center: float | None = None, tau: float = 1.0, sym: bool = True, **options: Any) -> Tensor:
    """`exp(-|n - center| / tau)`. Only with `sym=False` may the centre be other than the middle."""
    if tau <= 0:
        raise ValueError(f"tau must be positive, not {tau}")
    if sym and center is not None:
        raise ValueError("a symmetric window takes no center")
    return _window(M, sym, lambda n, last: ((n - (last / 2 if center is None else center)).abs() / -tau).exp(), options)


@operation(shape_from="M")
def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Any) -> Tensor:
    """A Gaussian window, with a standard deviation of `std` points."""
    if std <= 0:
        raise ValueError(f"std must be positive, not {std}")
    return _window(M, sym, lambda n, last: (((n - last / 2) / std).square() / -2).exp(), options)


@operation(shape_from="M")
def cosine(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """`sin(pi (n + 0.5) / M)`."""
    return _window(M, sym, lambda n, last: ((n + 0.5) * math.pi / (last + 1)).sin(), options)


@operation(shape_from="M")
def general_cosine(M: int, *, a: Iterable[float], sym: bool = True, **options: Any) -> Tensor:
    """`a[0] - a[1] cos(t) + a[2] cos(2 t) - ...` for `t` from 0 to 2 pi. A window of one point is 1."""
    if not isinstance(a, Iterable):
        raise TypeError(f"a must be a sequence of coefficients, not {type(a).__name__}")
    if not (weights := list(a)):
        raise ValueError("a must hold at least one coefficient")

    def shape(n: Tensor, last: int) -> Tensor:
        angles = n * math.tau / last - math.pi
        values = sum((weight * (order * angles).cos() for order, weight in enumerate(weights)), _C.zeros_like(n))
        values[: one_if_equal(last, 0)] = 1
        return values

    return _window(M, sym, shape, options)


@operation(shape_from="M")
def nuttall(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """Nuttall's sum of four cosines, whose highest side lobe is the lowest."""
    return general_cosine(M, a=(0.3635819, 0.4891775, 0.1365995, 0.0106411), sym=sym, **options)


@operation(shape_from="M")
def general_hamming(M: int, *, alpha: float = 0.54, sym: bool = True, **options: Any) -> Tensor:
    """`alpha - (1 - alpha) cos(t)`."""
    return hamming_window(_checked(M, options), not sym, alpha, 1 - alpha, **options)


@operation(shape_from="M")
def hamming(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """`0.54 - 0.46 cos(t)`."""
    return hamming_window(_checked(M, options), not sym, **options)


@operation(shape_from="M")
def hann(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """`0.5 - 0.5 cos(t)`."""
    return hann_window(_checked(M, options), not sym, **options)


@operation(shape_from="M")
def blackman(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """`0.42 - 0.5 cos(t) + 0.08 cos(2 t)`."""
    return blackman_window(_checked(M, options), not sym, **options)


@operation(shape_from="M")
def bartlett(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """The Bartlett (triangular) window."""
    return bartlett_window(_checked(M, options), not sym, **options)


@operation(shape_from="M")
def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: Any) -> Tensor:
    """`I0(beta * sqrt(1 - u²)) / I0(beta)` for `u` from -1 to 1."""
    if beta < 0:
        raise ValueError(f"beta cannot be negative, but is {beta}")
    return kaiser_window(_checked(M, options), not sym, beta, **options)
