"""The Kullback-Leibler divergence between two distributions."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

from rushlight import _C, _ops
from rushlight._C import Tensor

from .bernoulli import Bernoulli
from .beta import Beta
from .categorical import Categorical
from .dirichlet import Dirichlet
from .distribution import Distribution
from .exponential import Exponential
from .gamma import Gamma
from .independent import Independent
from .laplace import Laplace
from .multivariate_normal import MultivariateNormal, _solve_lower
from .normal import Normal
from .one_hot_categorical import OneHotCategorical
from .poisson import Poisson
from .transformed_distribution import TransformedDistribution
from .transforms import _softplus
from .uniform import Uniform
from .utils import _sum_rightmost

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
        raise NotImplementedError(f"no divergence is registered for {names}: add one with register_kl")
    rule = _rules[fitting[0]]
    if rule is not _rules[min(fitting, key=lambda pair: type_q.__mro__.index(pair[1]))]:
        warnings.warn(f"two divergences fit {names} equally well: register one for them", RuntimeWarning, stacklevel=3)
    return rule


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """`KL(p || q) = E_p[log p - log q]`, for each distribution in the batch."""
    return _closest_rule(type(p), type(q))(p, q)  # type: ignore[arg-type]


def _weighted(p_probs: Tensor, q_probs: Tensor, log_ratio: Tensor) -> Tensor:
    """`p * log(p / q)`: 0 where `p` is 0, and otherwise infinite where `q` is."""
    terms = p_probs * log_ratio.masked_fill(p_probs == 0, 0)
    return terms.masked_fill((q_probs == 0) & (p_probs != 0), math.inf)


@register_kl(Bernoulli, Bernoulli)
def _bernoulli(p: Bernoulli, q: Bernoulli) -> Tensor:
    ones = _weighted(p.probs, q.probs, _softplus(-q.logits) - _softplus(-p.logits))
    return ones + _weighted(1 - p.probs, 1 - q.probs, _softplus(q.logits) - _softplus(p.logits))


@register_kl(Categorical, Categorical)
def _categorical(p: Categorical, q: Categorical) -> Tensor:
    return _weighted(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(Normal, Normal)
def _normal(p: Normal, q: Normal) -> Tensor:
    ratio = p.scale / q.scale
    return (ratio**2 - 1 + ((p.loc - q.loc) / q.scale) ** 2) / 2 - ratio.log()


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normal(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError(f"kl_divergence: the event shapes {list(p.event_shape)} and {list(q.event_shape)} differ")
    trace = (_solve_lower(q._unbroadcasted_scale_tril, p._unbroadcasted_scale_tril) ** 2).sum((-2, -1))
    return (trace + q._squared_distance(p.loc) - p.event_shape[0]) / 2 + (q._log_normalizer() - p._log_normalizer())


@register_kl(OneHotCategorical, OneHotCategorical)
def _one_hot(p: OneHotCategorical, q: OneHotCategorical) -> Tensor:
    return _categorical(p._categorical, q._categorical)


@register_kl(Dirichlet, Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    return p._cross_entropy(q) - p.entropy()


@register_kl(Exponential, Exponential)
def _exponential(p: Exponential, q: Exponential) -> Tensor:
    ratio = q.rate / p.rate
    return ratio - 1 - ratio.log()


@register_kl(Laplace, Laplace)
def _laplace(p: Laplace, q: Laplace) -> Tensor:
    gap = (p.loc - q.loc).abs()
    return (gap + p.scale * (-gap / p.scale).exp()) / q.scale - 1 + (q.scale / p.scale).log()


@register_kl(Poisson, Poisson)
def _poisson(p: Poisson, q: Poisson) -> Tensor:
    return _ops.xlogy(p.rate, p.rate) - _ops.xlogy(p.rate, q.rate) + q.rate - p.rate


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("kl_divergence: the two Independent distributions join different dimensions")
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise NotImplementedError("kl_divergence: transformed distributions need the same transforms and event shape")
    return kl_divergence(p.base_dist, q.base_dist)


# The other pairs are minus p's entropy, minus the mean of q's log-density, which needs only a few of p's means.


def _mean_log_between(low: Tensor, high: Tensor) -> Tensor:
    return (_ops.xlogy(high, high) - _ops.xlogy(low, low)) / (high - low) - 1


def _mean_log(p: Beta | Gamma | Uniform) -> Tensor:
    return _mean_log_between(p.low, p.high) if isinstance(p, Uniform) else p._mean_log()


def _infinite_outside(p: Beta | Gamma | Uniform, low: Any, high: Any, cross_entropy: Tensor) -> Tensor:
    """The divergence from a `q` that lives between `low` and `high`."""
    start, end = (p.low, p.high) if isinstance(p, Uniform) else (0, 1 if isinstance(p, Beta) else math.inf)
    return _C.where(
        _C.as_tensor((start < low) | (end > high), device=cross_entropy.device), math.inf, cross_entropy - p.entropy()
    )


@register_kl(Beta, Normal)
@register_kl(Gamma, Normal)
@register_kl(Uniform, Normal)
def _to_normal(p: Beta | Gamma | Uniform, q: Normal) -> Tensor:
    return q.entropy() - p.entropy() + ((p.variance + (p.mean - q.loc) ** 2) / q.variance - 1) / 2


@register_kl(Beta, Gamma)
@register_kl(Gamma, Gamma)
@register_kl(Uniform, Gamma)
def _to_gamma(p: Beta | Gamma | Uniform, q: Gamma) -> Tensor:
    shape = q.concentration
    cross_entropy = shape.lgamma() - shape * q.rate.log() - (shape - 1) * _mean_log(p) + q.rate * p.mean
    return _infinite_outside(p, 0, math.inf, cross_entropy)


@register_kl(Beta, Beta)
@register_kl(Uniform, Beta)
def _to_beta(p: Beta | Uniform, q: Beta) -> Tensor:
    complement = _mean_log_between(1 - p.high, 1 - p.low) if isinstance(p, Uniform) else p._mean_log_complement()
    return _infinite_outside(p, 0, 1, -q._mean_log_prob(_mean_log(p), complement))


@register_kl(Beta, Uniform)
@register_kl(Uniform, Uniform)
def _to_uniform(p: Beta | Uniform, q: Uniform) -> Tensor:
    return _infinite_outside(p, q.low, q.high, q.entropy())


@register_kl(Gamma, Beta)
@register_kl(Gamma, Uniform)
@register_kl(Normal, Beta)
@register_kl(Normal, Gamma)
@register_kl(Normal, Uniform)
def _to_narrower(p: Gamma | Normal, q: Distribution) -> Tensor:
    return p.mean.new_full(_ops.broadcast_shapes(p.batch_shape, q.batch_shape), math.inf)
