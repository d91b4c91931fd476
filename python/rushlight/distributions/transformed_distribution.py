"""A base distribution followed by transforms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from rushlight._C import Tensor
from rushlight.autograd import no_grad

from . import constraints
from .distribution import Distribution
from .independent import Independent
from .transforms import ComposeTransform, Transform
from .transforms._base import widened
from .utils import _sum_rightmost

__all__ = ["TransformedDistribution"]


class TransformedDistribution(Distribution):
    """The distribution of `y = f(x)`, for `x` from the base and `f` the transforms in order.

    `log_prob(y) = base.log_prob(x) - log|det f'(x)|`.
    """

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | list[Any],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else transforms
        if not isinstance(self.transforms, list) or not all(isinstance(each, Transform) for each in self.transforms):
            raise ValueError(f"TransformedDistribution takes a Transform or a list of them, not {transforms!r}")
        base, whole = base_distribution, self._whole
        base_shape, base_events, needed = base._extended_shape(), len(base.event_shape), whole.domain.event_dim
        if len(base_shape) < needed:
            raise ValueError(f"the transforms need {needed} dimensions, but the base has the shape {list(base_shape)}")
        # A transform's own parameters may broadcast the base, and join its batch dimensions into an event.
        shape = whole.forward_shape(base_shape)
        if (broadcast := tuple(whole.inverse_shape(shape))) != tuple(base_shape):
            base = base.expand(broadcast[: len(broadcast) - base_events])
        self.base_dist = Independent(base, needed - base_events) if needed > base_events else base
        batches = len(shape) - whole.codomain.event_dim - max(0, base_events - needed)
        super().__init__(shape[:batches], shape[batches:], validate_args)

    @property
    def _whole(self) -> ComposeTransform:
        return ComposeTransform(self.transforms)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        new = self._expanded(TransformedDistribution, batch_shape, _instance)
        shape = self._whole.inverse_shape(new._extended_shape())
        new.base_dist = self.base_dist.expand(shape[: len(shape) - len(self.base_dist.event_shape)])
        new.transforms = self.transforms
        return new

    @property
    def has_rsample(self) -> Any:
        return self.base_dist.has_rsample

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        if not self.transforms:
            return self.base_dist.support
        return widened(self.transforms[-1].codomain, len(self._event_shape))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with no_grad():
            return self._whole(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._whole(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._check(value)
        events, stretches = len(self._event_shape), []
        for transform in reversed(self.transforms):
            source = transform.inv(value)
            spare = events - transform.codomain.event_dim
            stretches.append(_sum_rightmost(transform.log_abs_det_jacobian(source, value), spare))
            value, events = source, spare + transform.domain.event_dim
        return _sum_rightmost(self.base_dist.log_prob(value), events - len(self.base_dist.event_shape)) - sum(stretches)

    def _oriented(self, probability: Tensor) -> Tensor:
        """The probability, or its complement where the transforms decrease."""
        sign = self._whole.sign
        return probability if isinstance(sign, int) and sign == 1 else sign * (probability - 0.5) + 0.5

    def cdf(self, value: Tensor) -> Tensor:
        return self._oriented(self.base_dist.cdf(self._whole.inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return self._whole(self.base_dist.icdf(self._oriented(value)))
