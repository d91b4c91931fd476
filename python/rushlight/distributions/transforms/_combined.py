"""Transforms that are made of others."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight.distributions import constraints
from rushlight.distributions.constraints import Constraint
from rushlight.distributions.utils import (
    _sum_rightmost,
)

from ._base import Transform, widened


class ComposeTransform(Transform):
    """`parts`, applied in order."""

    _settings = ("parts",)

    def __init__(self, parts: list[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache(cache_size) for part in parts] if cache_size else parts

    def __repr__(self) -> str:
        return f"{type(self).__name__}(\n    " + ",\n    ".join(map(repr, self.parts)) + "\n)"

    def _event_dims(self) -> tuple[int, int]:
        """The fewest event dimensions of the input, and so of the output, that satisfy every part."""
        needed = gained = 0
        for part in self.parts:
            needed = max(needed, part.domain.event_dim - gained)
            gained += part.codomain.event_dim - part.domain.event_dim
        return needed, needed + gained

    @property
    def domain(self) -> Constraint:
        return widened(self.parts[0].domain, self._event_dims()[0]) if self.parts else constraints.real

    @property
    def codomain(self) -> Constraint:
        return widened(self.parts[-1].codomain, self._event_dims()[1]) if self.parts else constraints.real

    @property
    def bijective(self) -> bool:
        return all(part.bijective for part in self.parts)

    @property
    def sign(self) -> Any:
        return math.prod(part.sign for part in self.parts)

    @property
    def inv(self) -> Transform:
        return ComposeTransform([part.inv for part in reversed(self.parts)])

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self if cache_size == self._cache_size else ComposeTransform(self.parts, cache_size)

    def __call__(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        events, terms = self.domain.event_dim, []
        for remaining, part in zip(range(len(self.parts), 0, -1), self.parts, strict=True):
            image, spare = y if remaining == 1 else part(x), events - part.domain.event_dim
            terms.append(_sum_rightmost(part.log_abs_det_jacobian(x, image), spare))
            x, events = image, spare + part.codomain.event_dim
        return sum(terms[1:], terms[0]) if terms else _C.zeros_like(x)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self.inv.forward_shape(shape)


identity_transform = ComposeTransform([])


class IndependentTransform(ComposeTransform):
    """`base_transform`, with `reinterpreted_batch_ndims` more dimensions in each event."""

    _settings = ("parts", "reinterpreted_batch_ndims")  # type: ignore[assignment]

    def __init__(self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0) -> None:
        super().__init__([base_transform], cache_size)
        self.base_transform, self.reinterpreted_batch_ndims = self.parts[0], reinterpreted_batch_ndims

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_transform}, {self.reinterpreted_batch_ndims})"

    def _event_dims(self) -> tuple[int, int]:
        before, after = super()._event_dims()
        return before + self.reinterpreted_batch_ndims, after + self.reinterpreted_batch_ndims

    @property
    def inv(self) -> Transform:
        return IndependentTransform(self.base_transform.inv, self.reinterpreted_batch_ndims)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return IndependentTransform(self.base_transform.with_cache(cache_size), self.reinterpreted_batch_ndims)


class _SideBySide(Transform):
    """A transform for each piece of the input along `dim`."""

    def __init__(self, tseq: Iterable[Transform], dim: int, cache_size: int) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim = list(tseq), dim
        if not self.transforms or not all(isinstance(part, Transform) for part in self.transforms):
            raise AssertionError(f"{type(self).__name__} takes one transform or more, not {self.transforms}")
        if cache_size:
            self.transforms = [part.with_cache(cache_size) for part in self.transforms]

    def _pieces(self, whole: Tensor) -> Sequence[Tensor]:
        raise NotImplementedError

    def _joined(self, pieces: list[Tensor]) -> Tensor:
        raise NotImplementedError

    def _check_size(self, whole: Tensor, size: int) -> None:
        if not -whole.ndim <= self.dim < whole.ndim or whole.shape[self.dim] != size:
            raise AssertionError(
                f"{type(self).__name__} needs size {size} in dimension {self.dim}, not shape {list(whole.shape)}"
            )

    @property
    def bijective(self) -> bool:
        return all(part.bijective for part in self.transforms)

    def _call(self, x: Tensor) -> Tensor:
        return self._joined([part(piece) for part, piece in zip(self.transforms, self._pieces(x), strict=True)])

    def _inverse(self, y: Tensor) -> Tensor:
        return self._joined([part.inv(piece) for part, piece in zip(self.transforms, self._pieces(y), strict=True)])

    def _log_determinants(self, x: Tensor, y: Tensor) -> list[Tensor]:
        triples = zip(self.transforms, self._pieces(x), self._pieces(y), strict=True)
        return [part.log_abs_det_jacobian(before, after) for part, before, after in triples]


class CatTransform(_SideBySide):
    """Applies one transform of `tseq` to each segment along `dim`. The `lengths` are 1 by default."""

    def __init__(
        self, tseq: Iterable[Transform], dim: int = 0, lengths: Iterable[int] | None = None, cache_size: int = 0
    ) -> None:
        super().__init__(tseq, dim, cache_size)
        self.lengths = [1] * len(self.transforms) if lengths is None else list(lengths)
        if len(self.lengths) != len(self.transforms):
            raise AssertionError(f"{len(self.transforms)} transforms need as many lengths, not {self.lengths}")

    @property
    def length(self) -> int:
        """The input's size along `dim`."""
        return sum(self.lengths)

    @property
    def domain(self) -> Constraint:
        return constraints.cat([part.domain for part in self.transforms], self.dim, self.lengths)

    @property
    def codomain(self) -> Constraint:
        return constraints.cat([part.codomain for part in self.transforms], self.dim, self.lengths)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return (
            self
            if cache_size == self._cache_size
            else CatTransform(self.transforms, self.dim, self.lengths, cache_size)
        )

    def _pieces(self, whole: Tensor) -> Sequence[Tensor]:
        self._check_size(whole, self.length)
        return whole.split(self.lengths, self.dim)

    def _joined(self, pieces: list[Tensor]) -> Tensor:
        return _C.cat(pieces, self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        events, pairs = self.event_dim, zip(self.transforms, self._log_determinants(x, y), strict=True)
        terms = [_sum_rightmost(term, events - part.event_dim) for part, term in pairs]
        dim = self.dim % x.ndim
        return _C.cat(terms, dim) if dim < x.ndim - events else sum(terms[1:], terms[0])


class StackTransform(_SideBySide):
    """Applies one transform of `tseq` to each slice along `dim`."""

    def __init__(self, tseq: Iterable[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(tseq, dim, cache_size)

    @property
    def domain(self) -> Constraint:
        return constraints.stack([part.domain for part in self.transforms], self.dim)

    @property
    def codomain(self) -> Constraint:
        return constraints.stack([part.codomain for part in self.transforms], self.dim)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self if cache_size == self._cache_size else StackTransform(self.transforms, self.dim, cache_size)

    def _pieces(self, whole: Tensor) -> Sequence[Tensor]:
        self._check_size(whole, len(self.transforms))
        return whole.unbind(self.dim)

    def _joined(self, pieces: list[Tensor]) -> Tensor:
        return _C.stack(pieces, self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self._joined(self._log_determinants(x, y))
