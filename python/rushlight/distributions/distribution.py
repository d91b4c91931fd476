"""The base class of distributions."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from rushlight._C import Size, Tensor
from rushlight._ops._common import any_invalid
from rushlight.autograd import no_grad

from . import constraints
from .utils import lazy_property

__all__ = ["Distribution"]


class Distribution:
    """The base class of distributions. An instance is a batch, of `batch_shape`, over values of `event_shape`.

    Parameters and values are checked against `arg_constraints` and `support` unless `validate_args` is False.
    """

    has_rsample: Any = False
    has_enumerate_support: Any = False
    arg_constraints: ClassVar[Any] = {}
    support: Any = None
    _validate_args = __debug__

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Set whether distributions validate their parameters and values when `validate_args` is not given."""
        if value not in (True, False):
            raise ValueError(f"set_default_validate_args takes True or False, not {value!r}")
        Distribution._validate_args = value

    def __init__(
        self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            for name, constraint in self.arg_constraints.items():
                deferred = name not in vars(self) and isinstance(getattr(type(self), name, None), lazy_property)
                if not deferred and not constraints.is_dependent(constraint):
                    self._require(name, getattr(self, name), constraint)
        super().__init__()

    def _require(self, name: str, value: Tensor, constraint: constraints.Constraint) -> None:
        if any_invalid(~constraint.check(value)):
            raise ValueError(f"{type(self).__name__}: {name} must satisfy {constraint}, but is\n{value}")

    def _validate_sample(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise ValueError(f"{type(self).__name__}: the value must be a tensor, not {type(value).__name__}")
        events, wanted = len(self._event_shape), (*self._batch_shape, *self._event_shape)
        sizes = zip(reversed(value.shape), reversed(wanted), strict=False)
        if (events and value.shape[-events:] != self._event_shape) or any(a != b and 1 not in (a, b) for a, b in sizes):
            raise ValueError(
                f"{type(self).__name__}: a value of shape {list(value.shape)} does not fit "
                f"the batch shape {list(self._batch_shape)} and the event shape {list(self._event_shape)}"
            )
        if (support := self.support) is not None:
            self._require("the value", value, support)

    def _check(self, value: Tensor) -> None:
        if self._validate_args:
            self._validate_sample(value)

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _get_checked_instance(self, cls: type, _instance: Self | None = None) -> Self:
        """The object for `cls.expand` to fill. A subclass with its own `__init__` has to bring one."""
        if _instance is not None:
            return _instance
        if type(self).__init__ is not cls.__init__:  # type: ignore[misc]
            raise NotImplementedError(f"{type(self).__name__} has its own __init__, so it needs its own expand()")
        return object.__new__(type(self))

    def _expanded(self, cls: type, batch_shape: Sequence[int], instance: Self | None, *names: str) -> Self:
        """A distribution of `batch_shape`, with those of the tensors in `names` that are set expanded to it."""
        new = self._get_checked_instance(cls, instance)
        for name in names:
            if (tensor := vars(self).get(name)) is not None:
                setattr(new, name, tensor.expand((*batch_shape, *tensor.shape[len(self._batch_shape) :])))
        Distribution.__init__(new, batch_shape, self._event_shape, validate_args=False)
        new._validate_args = self._validate_args
        return new

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not define {name}")

    def __repr__(self) -> str:
        given = {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}
        shown = ", ".join(f"{name}: {value if value.numel() == 1 else value.shape}" for name, value in given.items())
        return f"{type(self).__name__}({shown})"

    @property
    def batch_shape(self) -> Size:
        """The shape over which the parameters vary."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """The shape of one sample from one distribution."""
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        """The most likely value."""
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        """Each element's variance."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """Each element's standard deviation."""
        return self.variance.sqrt()

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        """The same distributions, broadcast to `batch_shape` without a copy."""
        raise self._lacks("expand")

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Samples of shape `sample_shape + batch_shape + event_shape`, without gradients."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Reparameterised samples, which can be differentiated with respect to the parameters."""
        raise self._lacks("rsample")

    def sample_n(self, n: int) -> Tensor:
        """A deprecated form of `sample((n,))`."""
        warnings.warn("sample_n(n) is deprecated: use sample((n,))", FutureWarning, stacklevel=2)
        return self.sample((n,))

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density, or of the mass, at `value`."""
        raise self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """The cumulative distribution function at `value`."""
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf` at `value`."""
        raise self._lacks("icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along a new first dimension. With `expand=False` the batch's sizes are 1."""
        raise self._lacks("enumerate_support")

    def _enumerated(self, values: Tensor, expand: bool) -> Tensor:
        values = values.view(-1, *[1] * len(self._batch_shape))
        return values.expand(-1, *self._batch_shape) if expand else values

    def entropy(self) -> Tensor:
        """`-E[log_prob]`, in nats."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """`exp(entropy)`."""
        return self.entropy().exp()
