"""The Kullback-Leibler divergence between two distributions."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

from rushlight._C import Tensor

from .distribution import Distribution

__all__ = ["kl_divergence", "register_kl"]

_Rule: TypeAlias = Callable[[Any, Any], Tensor]
_rules: dict[tuple[type, type], _Rule] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[_Rule], _Rule]:
    """Decorate a function of `(p, q)` as the divergence for these classes and their subclasses."""
    for kind in (type_p, type_q):
        if not isinstance(kind, type):
            raise TypeError(f"register_kl takes classes of distributions, not {kind!r}")

    def register(rule: _Rule) -> _Rule:
        _rules[type_p, type_q] = rule
        _closest_rule.cache_clear()
        return rule

    return register


@functools.cache
def _closest_rule(type_p: type, type_q: type) -> _Rule:
    fitting = [(p, q) for p in type_p.__mro__ for q in type_q.__mro__ if (p, q) in _rules]
    names = f"{type_p.__name__} and {type_q.__name__}"
    if not fitting:
        raise NotImplementedError(f"no KL divergence is registered for {names}: add one with register_kl")
    rule = _rules[fitting[0]]
    if rule is not _rules[min(fitting, key=lambda pair: type_q.__mro__.index(pair[1]))]:
        warnings.warn(
            f"two registered KL divergences match {names} equally well: register one for this exact pair",
            RuntimeWarning,
            stacklevel=3,
        )
    return rule


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """`KL(p || q) = E_p[log p - log q]`, for each distribution in the batch."""
    return _closest_rule(type(p), type(q))(p, q)  # type: ignore[arg-type]
