"""Discrete Fourier transforms.

`n`, or `s` for several dimensions, is the length of the signal. The input is truncated or zero-padded to fit it, and -1
in `s` means the default. `norm` says which direction divides by the length: `"backward"` (the default) or `"forward"`.
With `"ortho"`, both divide by its square root.
"""

from collections.abc import Sequence
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops._common import Dims, as_tuple, wrap_dims
from rushlight._ops._define import operation
from rushlight._ops._sizes import always_equal
from rushlight._ops.shapes import roll
from rushlight._support import missing as _missing
from rushlight._support.tuples import as_integer

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "hfft2",
    "hfftn",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "ihfft2",
    "ihfftn",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

_c2c, _r2c, _c2r = _C.fft_c2c, _C.fft_r2c, _C.fft_c2r


def _passes(input: Tensor, s: Dims | None, dim: Dims | None) -> list[tuple[int | None, int]]:
    """The length and the dimension of each one-dimensional transform."""
    rank = input.ndim
    lengths = None if s is None else [None if always_equal(n, -1) else as_integer(n) for n in as_tuple(s)]
    if dim is None:
        count = rank if lengths is None else len(lengths)
        if count > rank:
            raise RuntimeError(f"s has {count} lengths, but the input has only {rank} dimensions")
        dims: Sequence[int] = range(rank - count, rank)
    else:
        dims = wrap_dims(dim, rank)
    if lengths is not None and len(lengths) != len(dims):
        raise RuntimeError(f"s has {len(lengths)} lengths, but dim has {len(dims)} dimensions")
    return [(None, own) for own in dims] if lengths is None else list(zip(lengths, dims, strict=True))


def _whole(input: Tensor, s: Dims | None, dim: Dims | None, norm: str | None, inverse: bool) -> Tensor:
    passes = _passes(input, s, dim)
    if not passes:
        # A transform of one point only makes a complex copy, and checks `norm`.
        return _c2c(input.unsqueeze(-1), 1, -1, norm, inverse).squeeze(-1)
    for n, own in reversed(passes):
        input = _c2c(input, n, own, norm, inverse)
    return input


def _halving_passes(input: Tensor, s: Dims | None, dim: Dims | None) -> list[tuple[int | None, int]]:
    """As `_passes`, where the last has a half spectrum on one side."""
    passes = _passes(input, s, dim)
    if not passes:
        raise RuntimeError("at least one dimension must be transformed")
    return passes


def _to_half(input: Tensor, s: Dims | None, dim: Dims | None, norm: str | None, inverse: bool) -> Tensor:
    *others, last = _halving_passes(input, s, dim)
    input = _r2c(input, *last, norm, inverse)
    for n, own in reversed(others):
        input = _c2c(input, n, own, norm, inverse)
    return input


def _from_half(input: Tensor, s: Dims | None, dim: Dims | None, norm: str | None, inverse: bool) -> Tensor:
    *others, last = _halving_passes(input, s, dim)
    for n, own in others:
        input = _c2c(input, n, own, norm, inverse)
    return _c2r(input, *last, norm, inverse)


@operation(out=True)
def fft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The discrete Fourier transform of a real or complex signal."""
    return _c2c(input, n, dim, norm, False)


@operation(out=True)
def fft2(input: Tensor, s: Dims | None = None, dim: Dims = (-2, -1), norm: str | None = None) -> Tensor:
    """`fftn`, by default over the last two dimensions."""
    return _whole(input, s, dim, norm, inverse=False)


@operation(out=True)
def fftn(input: Tensor, s: Dims | None = None, dim: Dims | None = None, norm: str | None = None) -> Tensor:
    """`fft` over several dimensions: by default the last `len(s)`, or all."""
    return _whole(input, s, dim, norm, inverse=False)


@operation(out=True)
def ifft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `fft`."""
    return _c2c(input, n, dim, norm, True)


@operation(out=True)
def ifft2(input: Tensor, s: Dims | None = None, dim: Dims = (-2, -1), norm: str | None = None) -> Tensor:
    """`ifftn`, by default over the last two dimensions."""
    return _whole(input, s, dim, norm, inverse=True)


@operation(out=True)
def ifftn(input: Tensor, s: Dims | None = None, dim: Dims | None = None, norm: str | None = None) -> Tensor:
    """`ifft` over several dimensions: by default the last `len(s)`, or all."""
    return _whole(input, s, dim, norm, inverse=True)


@operation(out=True)
def rfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The first `n // 2 + 1` bins of a real signal's spectrum. The others are their conjugates."""
    return _r2c(input, n, dim, norm, False)


@operation(out=True)
def rfft2(input: Tensor, s: Dims | None = None, dim: Dims = (-2, -1), norm: str | None = None) -> Tensor:
    """`rfftn`, by default over the last two dimensions."""
    return _to_half(input, s, dim, norm, inverse=False)


@operation(out=True)
def rfftn(input: Tensor, s: Dims | None = None, dim: Dims | None = None, norm: str | None = None) -> Tensor:
    """`rfft` over several dimensions: by default the last `len(s)`, or all. Only the last is halved."""
    return _to_half(input, s, dim, norm, inverse=False)


@operation(out=True)
def irfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `rfft`. By default `n` is even: `2 * (bins - 1)`."""
    return _c2r(input, n, dim, norm, True)


@operation(out=True)
def irfft2(input: Tensor, s: Dims | None = None, dim: Dims = (-2, -1), norm: str | None = None) -> Tensor:
    """`irfftn`, by default over the last two dimensions."""
    return _from_half(input, s, dim, norm, inverse=True)


@operation(out=True)
def irfftn(input: Tensor, s: Dims | None = None, dim: Dims | None = None, norm: str | None = None) -> Tensor:
    """`irfft` over several dimensions: by default the last `len(s)`, or all. Only the last is halved."""
    return _from_half(input, s, dim, norm, inverse=True)


@operation(out=True)
def hfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The real spectrum of a Hermitian signal, from its first half. `n` is as in `irfft`."""
    return _c2r(input, n, dim, norm, False)


@operation(out=True)
def hfft2(input: Tensor, s: Dims | None = None, dim: Dims = (-2, -1), norm: str | None = None) -> Tensor:
    """`hfftn`, by default over the last two dimensions."""
    return _from_half(input, s, dim, norm, inverse=False)


@operation(out=True)
def hfftn(input: Tensor, s: Dims | None = None, dim: Dims | None = None, norm: str | None = None) -> Tensor:
    """`hfft` over several dimensions: by default the last `len(s)`, or all. Only the last is halved."""
    return _from_half(input, s, dim, norm, inverse=False)


@operation(out=True)
def ihfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `hfft`."""
    return _r2c(input, n, dim, norm, True)


@operation(out=True)
def ihfft2(input: Tensor, s: Dims | None = None, dim: Dims = (-2, -1), norm: str | None = None) -> Tensor:
    """`ihfftn`, by default over the last two dimensions."""
    return _to_half(input, s, dim, norm, inverse=True)


@operation(out=True)
def ihfftn(input: Tensor, s: Dims | None = None, dim: Dims | None = None, norm: str | None = None) -> Tensor:
    """`ihfft` over several dimensions: by default the last `len(s)`, or all. Only the last is halved."""
    return _to_half(input, s, dim, norm, inverse=True)


def _frequencies(n: int, d: float, is_half: bool, options: dict[str, Any]) -> Tensor:
    if (n := as_integer(n)) < 0:
        raise RuntimeError(f"n cannot be negative, but is {n}")
    needs_grad, result = options.pop("requires_grad", False), _C.empty(n // 2 + 1 if is_half else n, **options)
    if not (result.is_floating_point() or result.is_complex()):
        raise RuntimeError(f"expected a floating-point or complex dtype, not {result.dtype}")
    cycles = _C.arange(result.shape[0], dtype=_C.float64, device=result.device)
    if not is_half:
        cycles[(n + 1) // 2 :].sub_(n)
    return result.copy_(cycles / (n * d)).requires_grad_(needs_grad)


@operation(out="dtype", shape_from="n")
def fftfreq(n: int, d: float = 1.0, **options: Any) -> Tensor:
    """The frequency of each bin of `fft`, for `n` samples that are `d` apart. The options are those of `empty`."""
    return _frequencies(n, d, False, options)


@operation(out="dtype", shape_from="n")
def rfftfreq(n: int, d: float = 1.0, **options: Any) -> Tensor:
    """As `fftfreq`, for the bins of `rfft`."""
    return _frequencies(n, d, True, options)


def _shifted(input: Tensor, dim: Dims | None, direction: int) -> Tensor:
    dims = list(range(input.ndim)) if dim is None else as_tuple(dim)
    return roll(input, [input.size(own) // 2 * direction for own in dims], dims) if dims else input.clone()


@operation()
def fftshift(input: Tensor, dim: Dims | None = None) -> Tensor:
    """Shifts the zero frequency to the centre, along `dim` or all dimensions."""
    return _shifted(input, dim, 1)


@operation()
def ifftshift(input: Tensor, dim: Dims | None = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted(input, dim, -1)


_missing.explain_missing_names(__name__)
