"""Distributions, transforms and divergences against PyTorch, values and gradients."""

import itertools
import math
import pickle

import numpy as np
import pytest

import rushlight as rl
from parity.optim_helpers import assert_agree, assert_both_raise, assert_same, convert, torch
from rushlight.distributions._standard_gamma import draw_slope


class Leaves:
    """Makes the same float64 leaves for either library, and differentiates with respect to them all."""

    def __init__(self, library, seed=0):
        self.library, self.rng, self.made = library, np.random.default_rng(seed), []

    def __call__(self, low, high, *shape):
        self.made.append(self.library.tensor(np.array(self.rng.uniform(low, high, shape)), requires_grad=True))
        return self.made[-1]

    def spread(self, *batch):
        root = self(-1, 1, *batch, 3, 3)
        return root @ root.transpose(-1, -2) + self.library.eye(3, dtype=root.dtype)

    def observe(self, function):
        try:
            result = function()
        except NotImplementedError:
            return "not implemented"
        total = result[result.isfinite()].sin().sum() if result.is_floating_point() else result
        if not total.requires_grad or not result.isfinite().all():
            return result
        return result, self.library.autograd.grad(
            total + sum(0 * leaf.sum() for leaf in self.made), self.made, retain_graph=True
        )


def normal(d, x):
    return d.Normal(x(-1, 1, 2, 3), x(0.5, 2, 3))


def transformed(transforms):
    return lambda d, x: d.TransformedDistribution(normal(d, x), transforms(d, x))


CASES = {
    "normal": normal,
    "normal of a number": lambda d, x: d.Normal(x(-1, 1, 2, 3), 2),
    "uniform": lambda d, x: d.Uniform(x(0.1, 0.3, 3), x(0.6, 0.9, 2, 1)),
    "wide uniform": lambda d, x: d.Uniform(x(-1, 0, 2, 3), x(1, 2, 3)),
    "gamma": lambda d, x: d.Gamma(x(0.3, 6, 2, 3), x(0.5, 2, 3)),
    "beta": lambda d, x: d.Beta(x(0.3, 2, 2, 3), x(0.3, 2, 3)),
    "bernoulli": lambda d, x: d.Bernoulli(x(0, 1, 2, 3)),
    "bernoulli of logits": lambda d, x: d.Bernoulli(logits=x(-3, 3, 3)),
    "categorical": lambda d, x: d.Categorical(x(0, 3, 2, 3, 4)),
    "categorical of logits": lambda d, x: d.Categorical(logits=x(-3, 3, 4)),
    "exponential": lambda d, x: d.Exponential(x(0.5, 2, 2, 3)),
    "laplace": lambda d, x: d.Laplace(x(-1, 1, 2, 3), x(0.5, 2, 3)),
    "named log-normal": lambda d, x: d.LogNormal(x(-1, 1, 2, 3), x(0.5, 1, 3)),
    "poisson": lambda d, x: d.Poisson(x(0.5, 20, 2, 3)),
    "dirichlet": lambda d, x: d.Dirichlet(x(1.1, 4, 2, 3)),
    "one-hot": lambda d, x: d.OneHotCategorical(x(0, 3, 2, 3, 4)),
    "straight through": lambda d, x: d.OneHotCategoricalStraightThrough(logits=x(-3, 3, 4)),
    "mixture": lambda d, x: d.MixtureSameFamily(d.Categorical(x(0, 1, 2, 3)), normal(d, x)),
    "mixture of vectors": lambda d, x: d.MixtureSameFamily(d.Categorical(x(0, 1, 2)), d.Independent(normal(d, x), 1)),
    "by covariance": lambda d, x: d.MultivariateNormal(x(-1, 1, 2, 3, 3), x.spread(2, 1)),
    "by precision": lambda d, x: d.MultivariateNormal(x(-1, 1, 3), precision_matrix=x.spread(3)),
    "by factor": lambda d, x: d.MultivariateNormal(x(-1, 1, 3), scale_tril=x(0.5, 1, 3, 3).tril()),
    "independent": lambda d, x: d.Independent(d.Normal(x(-1, 1, 3, 2, 2), 1.5), 2),
    "independent bernoulli": lambda d, x: d.Independent(d.Bernoulli(x(0, 1, 3, 2)), 1),
    "log-normal": transformed(lambda d, x: d.ExpTransform()),
    "squashed": transformed(lambda d, x: [d.TanhTransform(cache_size=1), d.AffineTransform(x(0, 1, 3), -2.0)]),
    "joined": transformed(lambda d, x: [d.AffineTransform(0.0, x(1, 2, 2, 1, 3), event_dim=1), d.SigmoidTransform()]),
    "on the simplex": lambda d, x: d.TransformedDistribution(d.Normal(x(-1, 1, 3, 2), 1), d.StickBreakingTransform()),
    "reshaped": transformed(lambda d, x: d.ReshapeTransform((2, 3), (6,))),
}


@pytest.mark.parametrize("expanded", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_everything_that_a_distribution_tells(name, expanded):
    def build(library):
        leaves = Leaves(library)
        made = CASES[name](library.distributions, leaves)
        return made.expand((4, *made.batch_shape)) if expanded else made, leaves

    torch.manual_seed(0)
    draws = build(torch)[0].sample((5,))

    def run(library):
        made, leaves = build(library)
        value = convert(draws, library)
        told = {"shapes": [tuple(each) for each in (made.batch_shape, made.event_shape, made.sample((2, 1)).shape)]}
        told["traits"] = made.has_rsample, made.has_enumerate_support, made.support.event_dim, made.support.is_discrete
        told["own draws fit"] = bool(made.support.check(made.sample()).all())
        for attribute in ("mean", "mode", "variance", "stddev", *made.arg_constraints):
            told[attribute] = leaves.observe(lambda attribute=attribute: getattr(made, attribute))
        for method in ("entropy", "perplexity", "enumerate_support"):
            told[method] = leaves.observe(getattr(made, method))
        told["log_prob"] = leaves.observe(lambda: made.log_prob(value))
        told["log_prob of one"] = leaves.observe(lambda: made.log_prob(value[0]))
        if name == "gamma":
            told["cdf"] = made.cdf(value)
        elif not made.event_shape:
            told["cdf"] = leaves.observe(lambda: made.cdf(value))
            told["icdf"] = leaves.observe(lambda: made.icdf(library.tensor(0.3, dtype=library.float64)))
        return told

    assert_agree(run)


@pytest.mark.parametrize("name", [name for name in CASES if name not in ("gamma", "beta", "dirichlet")])
def test_a_seed_gives_pytorchs_draws(name):
    def run(library):
        leaves = Leaves(library)
        made = CASES[name](library.distributions, leaves)
        library.manual_seed(3)
        return made.sample(), made.sample((4, 5)), leaves.observe(lambda: made.rsample((2,)))

    assert_agree(run)


def test_divergences_of_all_pairs():
    def run(library):
        found = {}
        for first, second in itertools.product(CASES, repeat=2):
            leaves = Leaves(library)
            p, q = (CASES[name](library.distributions, leaves) for name in (first, second))
            kinds = {type(p).__name__, type(q).__name__}
            if "reshaped" in (first, second):
                continue
            if first == second or (len(kinds) == 1 and "Transformed" not in str(kinds)) or kinds <= scalar_kinds:
                if library is torch and not p.event_shape:
                    # Some of PyTorch's formulas do not broadcast by themselves.
                    p, q = (each.expand(torch.broadcast_shapes(p.batch_shape, q.batch_shape)) for each in (p, q))
                found[first, second] = leaves.observe(lambda p=p, q=q: library.distributions.kl_divergence(p, q))
        return found

    scalar_kinds = {"Normal", "Uniform", "Gamma", "Beta"}
    assert_agree(run)


def test_certain_and_impossible_outcomes():
    def run(library):
        d, t = library.distributions, library.tensor
        masked, even = d.Categorical(logits=t([0.0, -math.inf, 1.0])), d.Categorical(t([1.0, 1.0, 1.0]))
        sure, other = d.Bernoulli(t([0.0, 1.0, 0.5, 0.5, 0.0])), d.Bernoulli(t([0.0, 1.0, 0.0, 1.0, 1.0]))
        divergences = [
            d.kl_divergence(*pair) for pair in ((masked, even), (even, masked), (masked, masked), (sure, other))
        ]
        edges = (
            d.Beta(t([1.0, 2.0, 0.5]), 1.0).log_prob(t([[0.0], [1.0]])),
            d.Gamma(t([1.0, 2.0]), 2.0).cdf(t([[0.0], [math.inf]])),
        )
        modes = d.Beta(t([[0.3], [0.6], [1.0], [2.0]]), t([0.3, 0.6, 1.0, 2.0])).mode
        shown = [repr(each) for each in (masked, sure, d.Normal(0, 1), d.Independent(sure, 1), d.Uniform(0, 1).support)]
        return masked.entropy(), masked.log_prob(t([0, 1])), sure.mode, sure.entropy(), divergences, edges, modes, shown

    assert_agree(run, rtol=1e-5, atol=1e-6)


def test_the_gamma_draws_slope_keeps_its_quantile():
    shapes = torch.tensor([0.01, 0.1, 0.7, 1, 1.9, 2.1, 3, 8, 19], dtype=torch.float64).unsqueeze(1)
    torch.manual_seed(0)
    x = torch.cat([torch.distributions.Gamma(shapes, 1).sample((40,))[..., 0].T, shapes * 0 + 2, shapes * 0 + 2.01], 1)
    a, step = shapes.expand_as(x), shapes * 1e-5
    lower, upper = (function(a + step, x) - function(a - step, x) for function in (torch.igamma, torch.igammac))
    expected = torch.where(x < a, -lower, upper) / (2 * step) / torch.distributions.Gamma(a, 1).log_prob(x).exp()
    assert_same(draw_slope(*convert((a, x), rl)), expected, atol=0)
    assert_same(rl.distributions.Gamma(convert(a, rl), 1).cdf(convert(x, rl)), torch.igamma(a, x), rtol=1e-9)


def test_the_gamma_distribution_function_has_gradients():
    a, x = (rl.tensor(each, dtype=rl.float64, requires_grad=True) for each in ([0.3, 2, 9, 9], [0.1, 2, 4, 15]))
    assert rl.autograd.gradcheck(lambda a, x: rl.distributions.Gamma(a, 1.0).cdf(x), (a, x))


@pytest.mark.parametrize("shape", [50.0, 1e4, 1e8])
def test_the_gamma_draws_slope_for_large_concentrations(shape):
    # By Wilson and Hilferty, x = a * (1 - 1 / 9a + z / sqrt(9a))³ for a normal z.
    a = torch.full((9,), shape, dtype=torch.float64, requires_grad=True)
    x = a * (1 - 1 / (9 * a) + torch.linspace(-4, 4, 9) / (9 * a).sqrt()) ** 3
    assert_same(draw_slope(*convert((a, x), rl)), torch.autograd.grad(x.sum(), a)[0], rtol=shape**-1.5 + 1e-9)


@pytest.mark.parametrize("name", ["Gamma", "Beta"])
def test_draws_and_their_gradients_average_to_the_moments(name):
    rl.manual_seed(0)
    params = [rl.tensor(each, requires_grad=True) for each in ([0.2, 1.0, 3.0, 40.0], [0.5, 2.0, 1.0, 30.0])]
    made = getattr(rl.distributions, name)(*params)
    sampled, exact = (made.rsample((10_000,)) ** 2).mean(0), made.variance + made.mean**2
    assert_same(sampled, exact, rtol=0.15)
    assert_same(*(rl.autograd.grad(each.sum(), params) for each in (sampled, exact)), rtol=0.15)


def test_beta_with_tiny_concentrations_keeps_to_the_ends():
    rl.manual_seed(0)
    draws = rl.distributions.Beta(1e-4, 3e-4).sample((4000,))
    assert ((draws > 0) & (draws < 1)).all() and ((draws - 0.5).abs() < 0.4).sum() < 10
    assert draws.mean().item() == pytest.approx(0.25, abs=0.03)


TRANSFORMS = {
    "abs": lambda d, x: d.AbsTransform(),
    "affine": lambda d, x: d.AffineTransform(x(0, 1, 3), x(-2, -1, 3, 3), event_dim=2),
    "power": lambda d, x: d.PowerTransform(x(-2, 2, 3)),
    "softplus": lambda d, x: d.SoftplusTransform(),
    "softmax": lambda d, x: d.SoftmaxTransform(),
    "sticks": lambda d, x: d.StickBreakingTransform(),
    "cholesky": lambda d, x: d.LowerCholeskyTransform(),
    "logit": lambda d, x: d.SigmoidTransform().inv,
    "cdf": lambda d, x: d.CumulativeDistributionTransform(d.Normal(x(0, 1, 3), 1)),
    "independent": lambda d, x: d.IndependentTransform(d.TanhTransform(), 2),
    "identity": lambda d, x: d.identity_transform,
    "composed": lambda d, x: d.ComposeTransform(
        [d.ExpTransform(), d.ReshapeTransform((3, 3), (9,)), d.StickBreakingTransform()], 1
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(name):
    def run(library):
        leaves = Leaves(library)
        x, transform = leaves(0.1, 0.9, 2, 3, 3), TRANSFORMS[name](library.distributions, leaves)
        y, inverse = transform(x), transform.inv
        calls = [lambda: y, lambda: inverse(y + 0), lambda: inverse.inv(x), lambda: transform.with_cache()(x)]
        calls += [lambda: transform.log_abs_det_jacobian(x, y), lambda: inverse.log_abs_det_jacobian(y, x)]
        shapes = tuple(transform.forward_shape(x.shape)), tuple(transform.inverse_shape(y.shape))
        traits = transform.bijective, repr(transform.domain), repr(transform.codomain), inverse.inv == transform
        return [leaves.observe(call) for call in calls], shapes, traits

    assert_agree(run)


def test_an_affine_scale_counts_once_for_each_element_that_it_stretches():
    transform, x = rl.distributions.AffineTransform(0, rl.tensor([2.0]), event_dim=2), rl.ones(4, 2, 3)
    assert transform.log_abs_det_jacobian(x, transform(x)).tolist() == pytest.approx([6 * math.log(2)] * 4)


def test_a_cache_inverts_what_rounding_has_lost():
    transform, x = rl.distributions.TanhTransform(cache_size=1), rl.tensor([30.0])
    assert transform.inv(transform(x)) is x


def test_constraints():
    def run(library):
        c = library.distributions.constraints
        matrices = [
            [[2, 1], [1, 2]],
            [[1, 2], [2, 1]],
            [[1, 0], [0.5, 0.5]],
            [[0, 0], [1, -1]],
            [[math.nan, 0], [0, 1]],
        ]
        made = [c.less_than(1), c.half_open_interval(0, 1), c.integer_interval(0, 1), c.independent(c.positive, 2)]
        names = [name for name in rl.distributions.constraints.__all__ if name != "dependent"]
        made += [getattr(c, name) for name in names if isinstance(getattr(c, name), c.Constraint)]
        value = library.tensor(matrices)
        return [
            (
                repr(each),
                each.event_dim,
                each.is_discrete,
                each.check(value[:2] if each is c.positive_definite else value),
            )
            for each in made
        ]

    assert_agree(run)


def test_a_users_distribution_and_divergence():
    def run(library):
        d = library.distributions

        class Shifted(d.normal.Normal):
            def __init__(self, loc):
                super().__init__(loc + 1, 1.0)

        p, q = Shifted(library.zeros(2)), d.Normal(0.0, 2.0)
        inherited = d.kl_divergence(p, q)
        d.register_kl(Shifted, d.Normal)(lambda p, q: p.loc * 7)
        with pytest.raises(NotImplementedError):
            p.expand((3, 2))
        unchecked = d.Uniform(0.0, 1.0, validate_args=False).expand((2,)).log_prob(library.tensor([0.5, 2.0]))
        return inherited, d.kl.kl_divergence(p, q), unchecked, pickle.loads(pickle.dumps(q)).scale

    assert_agree(run)


MISTAKES = {
    "scale of 0": lambda d, t: d.Normal(0.0, 0.0),
    "NaN mean": lambda d, t: d.Normal(math.nan, 1.0),
    "a list": lambda d, t: d.Normal([0.0], 1.0),
    "shapes": lambda d, t: d.Normal(t([0.0, 1.0]), t([1.0, 1.0, 1.0])),
    "a number for the value": lambda d, t: d.Normal(0.0, 1.0).log_prob(0.5),
    "value's shape": lambda d, t: d.Normal(t([0.0, 1.0]), 1.0).log_prob(t([1.0, 1.0, 1.0])),
    "empty interval": lambda d, t: d.Uniform(1.0, 1.0),
    "outside the support": lambda d, t: d.Gamma(1.0, 1.0).log_prob(t(-1.0)),
    "negative concentration": lambda d, t: d.Beta(-1.0, 1.0),
    "both forms": lambda d, t: d.Bernoulli(0.5, 0.0),
    "probability above 1": lambda d, t: d.Bernoulli(1.5),
    "negative weight": lambda d, t: d.Categorical(t([2.0, -1.0])),
    "NaN logits": lambda d, t: d.Categorical(logits=t([0.0, math.nan])),
    "no categories": lambda d, t: d.Categorical(t(1.0)),
    "no such category": lambda d, t: d.Categorical(t([1.0, 1.0])).log_prob(t(2)),
    "not definite": lambda d, t: d.MultivariateNormal(t([0.0, 0.0]), t([[1.0, 2.0], [2.0, 1.0]])),
    "not triangular": lambda d, t: d.MultivariateNormal(t([0.0, 0.0]), scale_tril=t([[1.0, 2.0], [2.0, 1.0]])),
    "no matrix": lambda d, t: d.MultivariateNormal(t([0.0])),
    "event's shape": lambda d, t: d.MultivariateNormal(t([0.0]), t([[1.0]])).log_prob(t([0.0, 0.0])),
    "too many dimensions": lambda d, t: d.Independent(d.Normal(0.0, 1.0), 1),
    "no transform": lambda d, t: d.TransformedDistribution(d.Normal(0.0, 1.0), [abs]),
    "unknown pair": lambda d, t: d.kl_divergence(d.Normal(0.0, 1.0), d.Categorical(t([1.0]))),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistakes_raise_pytorchs_exception(mistake):
    assert_both_raise(lambda library: MISTAKES[mistake](library.distributions, library.tensor))
