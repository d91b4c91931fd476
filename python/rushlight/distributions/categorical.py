"""The categorical distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar, Self

from rushlight import _C, _ops
from rushlight._C import Size, Tensor

from . import constraints
from ._discrete import Discrete
from .distribution import Distribution

__all__ = ["Categorical"]


class Categorical(Discrete):
    """An index into the last dimension of `probs` or `logits`, which are normalized along it."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {
        "probs": constraints.simplex,
        "logits": constraints.real_vector,
    }
    has_enumerate_support = True
    _is_binary = False

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        given = self._given(probs, logits)
        if not isinstance(given, Tensor) or given.ndim == 0:
            raise ValueError(f"Categorical needs a tensor with a last dimension of categories, not {given!r}")
        if probs is None:
            self.logits = self._param = (given if given.is_floating_point() else given * 1.0).log_softmax(-1)
        else:
            self.probs = self._param = given / given.sum(-1, keepdim=True)
        super().__init__(given.shape[:-1], validate_args=validate_args)

    @property
    def _num_events(self) -> int:
        return self._param.shape[-1]

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        return self._expanded(Categorical, batch_shape, _instance)

    @property
    def mean(self) -> Tensor:
        return _C.full(self._batch_shape, math.nan, dtype=self._param.dtype, device=self._param.device)

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    @property
    def variance(self) -> Tensor:
        return self.mean

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        rows, count = self.probs.detach().reshape(-1, self._num_events), math.prod(sample_shape)
        return _ops.multinomial(rows, count, True).t().reshape(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._check(value)
        index, logits = value.to(_C.int64).unsqueeze(-1), self.logits
        if value.shape != self._batch_shape:
            index, logits = _ops.broadcast_tensors(index, logits)
        return logits.gather(-1, index.narrow(-1, 0, 1)).squeeze(-1)

    def entropy(self) -> Tensor:
        # An impossible category would give 0 times infinity.
        return -(self.probs * self.logits.clamp(min=_ops.finfo(self.logits.dtype).min)).sum(-1)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(_C.arange(self._num_events, device=self._param.device), expand)


class _OverCategorical(Distribution):
    """A distribution of vectors with an entry for each category, whose parameters are a `Categorical`'s."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = Categorical.arg_constraints

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        self._categorical = Categorical(probs, logits, validate_args)
        super().__init__(self._categorical.batch_shape, self.param_shape[-1:], False)
        self._validate_args = self._categorical._validate_args

    def _expanded(self, cls: type, batch_shape: Sequence[int], instance: Self | None, *names: str) -> Self:
        new = super()._expanded(cls, batch_shape, instance, *names)
        new._categorical = self._categorical.expand(batch_shape)
        return new

    @property
    def _param(self) -> Tensor:
        return self._categorical._param

    @property
    def probs(self) -> Tensor:
        return self._categorical.probs

    @property
    def logits(self) -> Tensor:
        return self._categorical.logits

    @property
    def param_shape(self) -> Size:
        return self._categorical.param_shape
