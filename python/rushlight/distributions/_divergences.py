"""The pairs of distributions whose Kullback-Leibler divergence has a closed form."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rushlight import _C, _ops
from rushlight._C import Tensor
from rushlight._ops._common import any_invalid

from ._discrete import Binary
from .bernoulli import Bernoulli
from .beta import Beta
from .binomial import Binomial
from .categorical import Categorical
from .cauchy import Cauchy
from .continuous_bernoulli import ContinuousBernoulli
from .dirichlet import Dirichlet
from .distribution import Distribution
from .exp_family import ExponentialFamily
from .exponential import Exponential
from .gamma import Gamma
from .geometric import Geometric
from .gumbel import Gumbel
from .half_normal import HalfNormal
from .independent import Independent
from .kl import _Rule, kl_divergence, register_kl
from .laplace import Laplace
from .lowrank_multivariate_normal import LowRankMultivariateNormal
from .multivariate_normal import MultivariateNormal
from .normal import Normal
from .one_hot_categorical import OneHotCategorical
from .pareto import Pareto
from .poisson import Poisson
from .transformed_distribution import TransformedDistribution
from .uniform import Uniform
from .utils import _softplus, _sum_rightmost, _times

_NormalVectors = LowRankMultivariateNormal | MultivariateNormal


def _weighted(p_probs: Tensor, q_probs: Tensor, log_ratio: Tensor) -> Tensor:
    """`p * log(p / q)`: 0 where `p` is 0, and otherwise infinite where `q` is."""
    terms = p_probs * log_ratio.masked_fill(p_probs == 0, 0)
    return terms.masked_fill((q_probs == 0) & (p_probs != 0), math.inf)


@register_kl(Bernoulli, Bernoulli)
def _bernoulli(p: Binary, q: Binary) -> Tensor:
    ones = _weighted(p.probs, q.probs, _softplus(-q.logits) - _softplus(-p.logits))
    return ones + _weighted(1 - p.probs, 1 - q.probs, _softplus(q.logits) - _softplus(p.logits))


@register_kl(Categorical, Categorical)
def _categorical(p: Categorical, q: Categorical) -> Tensor:
    return _weighted(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(Normal, Normal)
def _normal(p: Normal, q: Normal) -> Tensor:
    ratio = p.scale / q.scale
    return (ratio**2 - 1 + ((p.loc - q.loc) / q.scale) ** 2) / 2 - ratio.log()


@register_kl(LowRankMultivariateNormal, LowRankMultivariateNormal)
@register_kl(LowRankMultivariateNormal, MultivariateNormal)
@register_kl(MultivariateNormal, LowRankMultivariateNormal)
@register_kl(MultivariateNormal, MultivariateNormal)
def _normal_vectors(p: _NormalVectors, q: _NormalVectors) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError(f"kl_divergence: the event shapes {list(p.event_shape)} and {list(q.event_shape)} differ")
    factor, diagonal = p._parts if isinstance(p, LowRankMultivariateNormal) else (p._unbroadcasted_scale_tril, None)
    spread = q._precision_trace(factor, diagonal) + q._squared_distance(p.loc)
    return (spread - p.event_shape[0]) / 2 + (q._log_normalizer() - p._log_normalizer())


@register_kl(HalfNormal, HalfNormal)
def _half_normal(p: HalfNormal, q: HalfNormal) -> Tensor:
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(Cauchy, Cauchy)
def _cauchy(p: Cauchy, q: Cauchy) -> Tensor:
    return (((p.scale - q.scale) ** 2 + (p.loc - q.loc) ** 2) / (4 * p.scale * q.scale)).log1p()


@register_kl(Binomial, Binomial)
def _binomial(p: Binomial, q: Binomial) -> Tensor:
    if any_invalid(p.total_count < q.total_count):
        raise NotImplementedError("kl_divergence: there is no closed form where the second Binomial has more trials")
    return _C.where(p.total_count > q.total_count, math.inf, _times(p.total_count, _bernoulli(p, q)))


@register_kl(Geometric, Geometric)
def _geometric(p: Geometric, q: Geometric) -> Tensor:
    return _bernoulli(p, q) / p.probs  # each trial's, times their mean number


@register_kl(ExponentialFamily, ExponentialFamily)
def _exponential_family(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    if type(p) is not type(q):
        names = f"{type(p).__name__} and {type(q).__name__}"
        raise NotImplementedError(f"no KL divergence is registered for {names}: add one with register_kl")
    point = q._natural_params
    return q._log_normalizer(*point) - p._tangent(point)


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
        raise NotImplementedError(
            "kl_divergence: the two Independent distributions have different reinterpreted_batch_ndims"
        )
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise NotImplementedError("kl_divergence: transformed distributions need the same transforms and event shape")
    return kl_divergence(p.base_dist, q.base_dist)


# The other pairs are minus p's entropy, minus the mean of q's log-density, which needs only a few of p's means.


def _from(kinds: tuple[type, ...], type_q: type) -> Callable[[_Rule], _Rule]:
    """`register_kl` for several kinds of `p`."""

    def register(rule: _Rule) -> _Rule:
        for kind in kinds:
            register_kl(kind, type_q)(rule)
        return rule

    return register


def _mean_log_between(low: Tensor, high: Tensor) -> Tensor:
    return (_ops.xlogy(high, high) - _ops.xlogy(low, low)) / (high - low) - 1


def _mean_log(p: Any) -> Tensor:
    return _mean_log_between(p.low, p.high) if isinstance(p, Uniform) else p._mean_log()


def _log_mean_decay(p: Any, length: Tensor) -> Tensor:
    """`log E[exp(-x / length)]`."""
    if isinstance(p, Normal):
        return (p.variance / (2 * length) - p.loc) / length
    if isinstance(p, Gumbel):
        return (1 + p.scale / length).lgamma() - p.loc / length
    if isinstance(p, Uniform):
        width = (p.high - p.low) / length
        return (-(-width).expm1() / width).log() - p.low / length
    return -getattr(p, "concentration", 1) * (1 / (p.rate * length)).log1p()


def _unless_wider(p: Distribution, q: Distribution, cross_entropy: Tensor) -> Tensor:
    """The divergence, which is infinite where `p` reaches beyond the values of `q`."""
    (start, end), (low, high) = (
        (getattr(each.support, "lower_bound", -math.inf), getattr(each.support, "upper_bound", math.inf))
        for each in (p, q)
    )
    wider = _C.as_tensor((start < low) | (end > high), device=cross_entropy.device)
    return _C.where(wider, math.inf, cross_entropy - p.entropy())


@_from((Beta, ContinuousBernoulli, Exponential, Gamma, Gumbel, Laplace, Pareto, Uniform), Normal)
def _to_normal(p: Distribution, q: Normal) -> Tensor:
    return q.entropy() - p.entropy() + ((p.variance + (p.mean - q.loc) ** 2) / q.variance - 1) / 2


@_from((Beta, ContinuousBernoulli, Gamma, Pareto, Uniform), Exponential)
def _to_exponential(p: Distribution, q: Exponential) -> Tensor:
    return _unless_wider(p, q, q.rate * p.mean - q.rate.log())


@_from((Beta, Exponential, Gamma, Pareto, Uniform), Gamma)
def _to_gamma(p: Distribution, q: Gamma) -> Tensor:
    shape = q.concentration
    return _unless_wider(p, q, shape.lgamma() - shape * q.rate.log() - (shape - 1) * _mean_log(p) + q.rate * p.mean)


@_from((Beta, Uniform), Beta)
def _to_beta(p: Beta | Uniform, q: Beta) -> Tensor:
    complement = _mean_log_between(1 - p.high, 1 - p.low) if isinstance(p, Uniform) else p._mean_log_complement()
    return _unless_wider(p, q, -q._mean_log_prob(_mean_log(p), complement))


@_from((Beta, ContinuousBernoulli, Uniform), ContinuousBernoulli)
def _to_continuous_bernoulli(p: Distribution, q: ContinuousBernoulli) -> Tensor:
    return _unless_wider(p, q, q._log_normalizer(q.logits) - q.logits * p.mean)


@_from((Beta, ContinuousBernoulli, Uniform), Uniform)
def _to_uniform(p: Distribution, q: Uniform) -> Tensor:
    return _unless_wider(p, q, q.entropy())


@_from((Pareto, Uniform), Pareto)
def _to_pareto(p: Distribution, q: Pareto) -> Tensor:
    return _unless_wider(p, q, (q.alpha + 1) * _mean_log(p) - q.alpha * q.scale.log() - q.alpha.log())


@_from((Exponential, Gamma, Gumbel, Normal, Uniform), Gumbel)
def _to_gumbel(p: Distribution, q: Gumbel) -> Tensor:
    decay = (q.loc / q.scale + _log_mean_decay(p, q.scale)).exp()
    return q.scale.log() + (p.mean - q.loc) / q.scale + decay - p.entropy()


@register_kl(Normal, Laplace)
def _normal_to_laplace(p: Normal, q: Laplace) -> Tensor:
    gap = (p.loc - q.loc) / (p.scale * math.sqrt(2))
    mean_distance = p.scale * math.sqrt(2) * ((-(gap**2)).exp() / math.sqrt(math.pi) + gap * gap.erf())
    return (2 * q.scale).log() + mean_distance / q.scale - p.entropy()


@register_kl(Bernoulli, Poisson)
def _bernoulli_to_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - _ops.xlogy(p.probs, q.rate) - p.entropy()


_ON_THE_LINE = (Gumbel, Laplace, Normal)
_UNBOUNDED = (*_ON_THE_LINE, Exponential, Gamma, Pareto)


@_from(_UNBOUNDED, Beta)
@_from(_UNBOUNDED, ContinuousBernoulli)
@_from(_UNBOUNDED, Uniform)
@_from(_ON_THE_LINE, Exponential)
@_from(_ON_THE_LINE, Gamma)
@_from((*_ON_THE_LINE, Beta, ContinuousBernoulli, Exponential, Gamma), Pareto)
@register_kl(Poisson, Bernoulli)
@register_kl(Poisson, Binomial)
def _to_narrower(p: Distribution, q: Distribution) -> Tensor:
    return p.mean.new_full(_ops.broadcast_shapes(p.batch_shape, q.batch_shape), math.inf)
