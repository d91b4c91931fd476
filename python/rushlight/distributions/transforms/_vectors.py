"""Transforms of whole vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rushlight import _C, _ops
from rushlight._C import Size, Tensor
from rushlight.distributions import constraints
from rushlight.distributions.utils import (
    _softplus,
)

from ._base import Transform
from ._elementwise import inside_unit_interval


def _with_tail(shape: Sequence[int], old: Size, new: Size) -> Size:
    kept = len(shape) - len(old)
    if kept < 0 or tuple(shape[kept:]) != tuple(old):
        raise ValueError(f"ReshapeTransform: the shape {list(shape)} does not end in {list(old)}")
    return Size((*shape[:kept], *new))


class ReshapeTransform(Transform):
    """Reshapes the last dimensions from `in_shape` to `out_shape`."""

    bijective, _settings = True, ("in_shape", "out_shape")

    def __init__(self, in_shape: Sequence[int], out_shape: Sequence[int], cache_size: int = 0) -> None:
        if math.prod(in_shape) != math.prod(out_shape):
            raise ValueError(f"ReshapeTransform: {list(in_shape)} and {list(out_shape)} differ in size")
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        self.domain, self.codomain = (
            constraints.independent(constraints.real, len(each)) for each in (in_shape, out_shape)
        )

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(x.shape[: x.ndim - len(self.in_shape)])

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return _with_tail(shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return _with_tail(shape, self.out_shape, self.in_shape)


class SoftmaxTransform(Transform):
    """`y = softmax(x)` over the last dimension, which is not one-to-one."""

    domain, codomain, _settings = constraints.real_vector, constraints.simplex, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


class StickBreakingTransform(Transform):
    """Maps `n` real numbers to `n + 1` probabilities. Each number is the log-odds of taking the remaining mass.

    The odds are offset so that zeros give equal probabilities.
    """

    bijective, domain, codomain, _settings = True, constraints.real_vector, constraints.simplex, ()

    @staticmethod
    def _offsets(like: Tensor) -> Tensor:
        return _C.arange(like.shape[-1], 0, -1, dtype=like.dtype, device=like.device).log()

    def _call(self, x: Tensor) -> Tensor:
        taken = inside_unit_interval((x - self._offsets(x)).sigmoid())
        return _C.constant_pad_nd(taken, (0, 1), 1) * _C.constant_pad_nd((1 - taken).cumprod(-1), (1, 0), 1)

    def _inverse(self, y: Tensor) -> Tensor:
        shares = y[..., :-1]
        left = (1 - shares.cumsum(-1)).clamp(min=_ops.finfo(y.dtype).tiny)
        return shares.log() - left.log() + self._offsets(shares)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (y[..., :-1].log() - _softplus(x - self._offsets(x))).sum(-1)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return Size((*shape[:-1], shape[-1] + 1))

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return Size((*shape[:-1], shape[-1] - 1))
