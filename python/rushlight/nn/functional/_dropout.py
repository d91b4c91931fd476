"""Dropout of elements and of whole channels."""

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops._common import require_float, upcast
from rushlight._ops._define import in_place_form, operation
from rushlight._support.frames import warn

from ._activation import SELU_ALPHA, SELU_SCALE

__all__ = ["alpha_dropout", "dropout", "dropout1d", "dropout2d", "dropout3d", "feature_alpha_dropout"]
TOP_LEVEL = ["alpha_dropout"]

_dropping = operation(writes="input", writes_when="p training inplace", aliases="input", draws="p training")


def _bad_chance(name: str, p: float) -> ValueError:
    return ValueError(f"{name}: the probability must be from 0 to 1, not {p}")


@_dropping
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zeroes each element with probability `p` and scales the rest by `1 / (1 - p)`."""
    if not 0.0 <= p <= 1.0:
        raise _bad_chance("dropout", p)
    return _C.dropout_(input, p, training) if inplace else _C.dropout(input, p, training)


def _drop_channels(name: str, input: Tensor, batched: bool, p: float, training: bool, inplace: bool) -> Tensor:
    if not 0.0 <= p <= 1.0:
        raise _bad_chance(name, p)
    if inplace:
        _C.feature_dropout_(input if batched else input.unsqueeze(0), p, training)
        return input
    if batched:
        return _C.feature_dropout(input, p, training)
    return _C.feature_dropout(input.unsqueeze(0), p, training).squeeze(0)


@_dropping
def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of an input shaped `([batch,] channels, length)`."""
    if input.ndim not in (2, 3):
        raise RuntimeError(f"expected 2 or 3 dimensions, not shape {list(input.shape)}")
    return _drop_channels("dropout1d", input, input.ndim == 3, p, training, inplace)


@_dropping
def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of an input shaped `(batch, channels, ...)`. On a matrix it is plain `dropout`."""
    if input.ndim not in (3, 4):
        warn(f"dropout2d expects 3 or 4 dimensions, and reads shape {list(input.shape)} as (batch, channels, ...)")
    if input.ndim == 3:
        warn("dropout2d reads a 3-d input as (batch, channels, length): use dropout1d, or add a batch dimension")
    return _drop_channels("dropout2d", input, True, p, training, inplace)


@_dropping
def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of an input shaped `([batch,] channels, depth, height, width)`."""
    if input.ndim not in (4, 5):
        warn(f"dropout3d expects 4 or 5 dimensions, and reads shape {list(input.shape)} as (channels, ...)")
    return _drop_channels("dropout3d", input, input.ndim == 5, p, training, inplace)


def _saturate(input: Tensor, name: str, by_channel: bool, p: float, training: bool, inplace: bool) -> Tensor:
    """Sets dropped values to SELU's lower limit, then restores the mean and the variance."""
    if not 0.0 <= p <= 1.0:
        raise _bad_chance(name, p)
    if not training or p == 0:
        return input if inplace else input.to(input.dtype)
    if inplace:
        return _saturate_(input, name, by_channel, p, training, False)
    require_float(input, RuntimeError)
    if by_channel and input.ndim < 2:
        raise RuntimeError(f"expected a batch and a channel dimension, not shape {list(input.shape)}")
    draws = [size if dim < 2 or not by_channel else 1 for dim, size in enumerate(input.shape)]
    limit = -SELU_ALPHA * SELU_SCALE
    scale = ((1 - p) * (1 + p * limit**2)) ** -0.5 if p < 1 else 0.0
    x = upcast(input)
    kept = (_C.rand(draws, dtype=_C.float64, device=input.device) < 1 - p).to(x.dtype) if p < 1 else x.new_zeros(())
    result = x * (kept * scale) + (1 - p - kept) * (limit * scale)
    return result.to(input.dtype)


_saturate_ = in_place_form(_saturate, draws="p training")


@_dropping
def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """Dropout for `selu` networks: it keeps a mean of 0 and a variance of 1."""
    return _saturate(input, "alpha_dropout", False, p, training, inplace)


@_dropping
def feature_alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """`alpha_dropout` of whole channels of an input shaped `(batch, channels, ...)`."""
    return _saturate(input, "feature_alpha_dropout", True, p, training, inplace)
