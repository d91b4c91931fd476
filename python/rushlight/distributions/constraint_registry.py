"""Transforms from unconstrained numbers to the set that a constraint describes.

`biject_to(constraint)` is one-to-one and has a Jacobian, as samplers need. `transform_to(constraint)` may take more
numbers than the set has dimensions, and is often the cheaper and the better one to optimize through.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from . import constraints, transforms
from .constraints import Constraint
from .transforms import AffineTransform, ComposeTransform, ExpTransform, SigmoidTransform, Transform

__all__ = ["ConstraintRegistry", "biject_to", "transform_to"]

_Factory: TypeAlias = Callable[[Any], Transform]


class ConstraintRegistry:
    """Called with a constraint, it gives the transform that was registered for its class."""

    def __init__(self) -> None:
        self._registry: dict[type, _Factory] = {}

    def register(self, constraint: Constraint | type[Constraint], factory: _Factory | None = None) -> Any:
        """Use `factory(constraint)` for this class of constraints. Without a `factory`, it is a decorator."""
        if factory is None:
            return lambda factory: self.register(constraint, factory)
        kind = type(constraint) if isinstance(constraint, Constraint) else constraint
        if not (isinstance(kind, type) and issubclass(kind, Constraint)):
            raise TypeError(f"register takes a constraint or its class, not {constraint!r}")
        self._registry[kind] = factory
        return factory

    def __call__(self, constraint: Constraint) -> Transform:
        if type(constraint) not in self._registry:
            raise NotImplementedError(f"no transform is registered for {type(constraint).__name__} constraints")
        return self._registry[type(constraint)](constraint)


def _above(bound: Any) -> Transform:
    return ComposeTransform([ExpTransform(), AffineTransform(bound.lower_bound, 1)])


def _below(bound: Any) -> Transform:
    return ComposeTransform([ExpTransform(), AffineTransform(bound.upper_bound, -1)])


def _between(bounds: Any) -> Transform:
    low, high = bounds.lower_bound, bounds.upper_bound
    if isinstance(low, int | float) and isinstance(high, int | float) and (low, high) == (0, 1):
        return SigmoidTransform()
    return ComposeTransform([SigmoidTransform(), AffineTransform(low, high - low)])


def _with_common_transforms() -> ConstraintRegistry:
    registry = ConstraintRegistry()

    def parts(whole: Any) -> list[Transform]:
        return [registry(part) for part in whole.cseq]

    def independent(whole: Any) -> Transform:
        return transforms.IndependentTransform(registry(whole.base_constraint), whole.reinterpreted_batch_ndims)

    registry.register(constraints.real, lambda _: transforms.identity_transform)
    registry.register(constraints.greater_than, _above)
    registry.register(constraints.greater_than_eq, _above)
    registry.register(constraints.less_than, _below)
    registry.register(constraints.interval, _between)
    registry.register(constraints.half_open_interval, _between)
    registry.register(constraints.corr_cholesky, lambda _: transforms.CorrCholeskyTransform())
    registry.register(constraints.independent, independent)
    registry.register(constraints.cat, lambda whole: transforms.CatTransform(parts(whole), whole.dim, whole.lengths))
    registry.register(constraints.stack, lambda whole: transforms.StackTransform(parts(whole), whole.dim))
    return registry


biject_to, transform_to = _with_common_transforms(), _with_common_transforms()
biject_to.register(constraints.simplex, lambda _: transforms.StickBreakingTransform())
transform_to.register(constraints.simplex, lambda _: transforms.SoftmaxTransform())
transform_to.register(constraints.lower_cholesky, lambda _: transforms.LowerCholeskyTransform())
transform_to.register(constraints.positive_definite, lambda _: transforms.PositiveDefiniteTransform())
transform_to.register(constraints.positive_semidefinite, lambda _: transforms.PositiveDefiniteTransform())
