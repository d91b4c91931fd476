"""Distributions, transforms and divergences against PyTorch, values and gradients."""

import functools
import importlib
import inspect
import math
import pickle
import pkgutil

import numpy as np
import pytest

import rushlight as rl
from rushlight.distributions._standard_gamma import draw_slope
from tests.parity.optim_helpers import assert_agree, assert_both_raise, assert_same, convert, torch


@pytest.fixture
def float64():
    """Some of PyTorch's formulas have constants of the default dtype."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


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
    "binomial": lambda d, x: d.Binomial(7, x(0.1, 0.9, 2, 3)),
    "binomial of logits": lambda d, x: d.Binomial(7, logits=x(-3, 3, 3)),
    "negative binomial": lambda d, x: d.NegativeBinomial(x(0.5, 5, 3), x(0.1, 0.9, 2, 3)),
    "geometric": lambda d, x: d.Geometric(x(0.1, 0.9, 2, 3)),
    "geometric of logits": lambda d, x: d.Geometric(logits=x(-2, 2, 3)),
    "multinomial": lambda d, x: d.Multinomial(6, x(0.1, 2, 2, 3)),
    "cauchy": lambda d, x: d.Cauchy(x(-1, 1, 2, 3), x(0.5, 2, 3)),
    "half-cauchy": lambda d, x: d.HalfCauchy(x(0.5, 2, 2, 3)),
    "half-normal": lambda d, x: d.HalfNormal(x(0.5, 2, 2, 3)),
    "chi-squared": lambda d, x: d.Chi2(x(0.5, 8, 2, 3)),
    "continuous bernoulli": lambda d, x: d.ContinuousBernoulli(x(0.05, 0.95, 2, 3)),
    "continuous bernoulli of logits": lambda d, x: d.ContinuousBernoulli(logits=x(0.05, 0.4, 3)),
    "f": lambda d, x: d.FisherSnedecor(x(1, 6, 2, 3), x(4.5, 9, 3)),
    "generalized pareto": lambda d, x: d.GeneralizedPareto(x(-1, 1, 3), x(0.5, 2, 3), x(-0.9, 0.45, 2, 3)),
    "gumbel": lambda d, x: d.Gumbel(x(-1, 1, 2, 3), x(0.5, 2, 3)),
    "inverse gamma": lambda d, x: d.InverseGamma(x(2.1, 6, 2, 3), x(0.5, 2, 3)),
    "kumaraswamy": lambda d, x: d.Kumaraswamy(x(0.5, 3, 2, 3), x(0.5, 3, 3)),
    "lkj": lambda d, x: d.LKJCholesky(4, x(0.5, 3, 2)),
    "logistic normal": lambda d, x: d.LogisticNormal(x(-1, 1, 2, 3), x(0.5, 1, 3)),
    "low rank": lambda d, x: d.LowRankMultivariateNormal(x(-1, 1, 2, 3, 3), x(-1, 1, 3, 2), x(0.5, 2, 3)),
    "low ranks": lambda d, x: d.LowRankMultivariateNormal(x(-1, 1, 3), x(-1, 1, 2, 3, 3, 2), x(0.5, 2, 3, 3)),
    "pareto": lambda d, x: d.Pareto(x(0.5, 2, 3), x(2.1, 6, 2, 3)),
    "small pareto": lambda d, x: d.Pareto(x(0.01, 0.1, 3), x(0.5, 3, 2, 3)),
    "relaxed bernoulli": lambda d, x: d.RelaxedBernoulli(x(0.8, 2), x(0.1, 0.9, 2, 3)),
    "relaxed logit": lambda d, x: d.relaxed_bernoulli.LogitRelaxedBernoulli(x(0.5, 2), logits=x(-2, 2, 3)),
    "relaxed one-hot": lambda d, x: d.RelaxedOneHotCategorical(x(0.8, 2), x(0.1, 2, 2, 3)),
    "relaxed logarithm": lambda d, x: d.relaxed_categorical.ExpRelaxedCategorical(x(0.5, 2), logits=x(-2, 2, 3)),
    "student": lambda d, x: d.StudentT(x(2.1, 9, 2, 3), x(-1, 1, 3), x(0.5, 2, 3)),
    "von mises": lambda d, x: d.VonMises(x(-3, 3, 3), x(0.1, 6, 2, 3)),
    "weibull": lambda d, x: d.Weibull(x(0.5, 2, 3), x(1.1, 3, 2, 3)),
    "wishart": lambda d, x: d.Wishart(x(4.5, 7, 2), x.spread(2)),
    "wishart by precision": lambda d, x: d.Wishart(x(4.5, 7), precision_matrix=x.spread()),
}
# PyTorch's are wrong or missing. `tests/distributions/test_distributions.py` checks these against the mathematics.
NOT_COMPARED = {"kumaraswamy": ["mode"], "relaxed logit": ["traits"]}
NOT_COMPARED["wishart"] = ["perplexity"]  # it is too large for the sine in `observe`
# PyTorch approximates Bessel's functions, and has some constants in float32.
TOLERANCES = {"von mises": {"rtol": 1e-4, "atol": 1e-5}, "lkj": {"atol": 1e-5}}


@pytest.mark.parametrize("expanded", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_everything_that_a_distribution_tells(name, expanded, float64):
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
            if (name, expanded) != ("multinomial", True):  # PyTorch's loses a part of itself
                told[method] = leaves.observe(getattr(made, method))
        told["log_prob"] = leaves.observe(lambda: made.log_prob(value))
        told["log_prob of one"] = leaves.observe(lambda: made.log_prob(value[0]))
        if name in ("gamma", "chi-squared", "inverse gamma"):
            told["cdf"] = made.cdf(value)
        elif not made.event_shape:
            told["cdf"] = leaves.observe(lambda: made.cdf(value))
            told["icdf"] = leaves.observe(lambda: made.icdf(library.tensor(0.3, dtype=library.float64)))
        return {key: answer for key, answer in told.items() if key not in NOT_COMPARED.get(name, ())}

    assert_agree(run, **TOLERANCES.get(name, {}))


OWN_SAMPLERS = ("binomial", "lkj", "von mises", "wishart")
# PyTorch's gradient of a gamma draw is an approximation.
FROM_GAMMA_DRAWS = ("gamma", "beta", "dirichlet", "chi-squared", "f", "inverse gamma", "student")


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith(OWN_SAMPLERS)])
def test_a_seed_gives_pytorchs_draws(name):
    def run(library):
        leaves = Leaves(library)
        made = CASES[name](library.distributions, leaves)
        library.manual_seed(3)
        return (
            made.sample(),
            made.sample((4, 5)),
            name in FROM_GAMMA_DRAWS or leaves.observe(lambda: made.rsample((2,))),
        )

    assert_agree(run)


def test_the_same_pairs_have_a_divergence():
    ours, theirs = rl.distributions.kl._rules, torch.distributions.kl._KL_REGISTRY
    ours, theirs = ({(p.__name__, q.__name__) for p, q in each if p.__module__ != __name__} for each in (ours, theirs))
    assert ours == theirs


@pytest.mark.parametrize("first", [name for name in CASES if not name.startswith(("reshaped", "wishart"))])
def test_divergences_of_all_pairs(first):
    registered = torch.distributions.kl._KL_REGISTRY

    def run(library, second):
        leaves = Leaves(library)
        p, q = (CASES[name](library.distributions, leaves) for name in (first, second))
        if library is torch and not p.event_shape:
            # Some of PyTorch's formulas do not broadcast by themselves.
            p, q = (each.expand(torch.broadcast_shapes(p.batch_shape, q.batch_shape)) for each in (p, q))
        return leaves.observe(lambda: library.distributions.kl_divergence(p, q))

    for second, kind in kinds().items():
        is_left_out = kind is torch.distributions.TransformedDistribution
        # PyTorch cannot broadcast a batch of low-rank factors with a batch of full ones.
        is_left_out |= "low ranks" in (first, second)
        if second == first or ((kinds()[first], kind) in registered and not is_left_out):
            assert_same(run(rl, second), run(torch, second), path=second)


@functools.cache
def kinds():
    return {name: type(make(torch.distributions, Leaves(torch))) for name, make in CASES.items()}


def test_a_users_exponential_family_gets_an_entropy_and_a_divergence():
    d = rl.distributions
    for name in ("normal", "gamma", "exponential", "bernoulli", "continuous bernoulli", "wishart", "beta", "dirichlet"):
        leaves = Leaves(rl)
        p, q = CASES[name](d, leaves), CASES[name](d, leaves)
        if name not in ("beta", "dirichlet"):
            assert_same(leaves.observe(lambda p=p: d.ExponentialFamily.entropy(p)), leaves.observe(p.entropy))
        general = d.kl._rules[d.ExponentialFamily, d.ExponentialFamily]
        assert_same(*(leaves.observe(functools.partial(rule, p, q)) for rule in (general, d.kl_divergence)))


@pytest.mark.parametrize("name", [each.name for each in pkgutil.iter_modules(torch.distributions.__path__)])
def test_no_name_or_member_is_missing(name):
    ours, theirs = (importlib.import_module(f"{each.__name__}.distributions.{name}") for each in (rl, torch))
    assert set(theirs.__all__) <= set(ours.__all__)
    assert set(torch.distributions.__all__) <= set(rl.distributions.__all__)
    for kind in [kind for kind in theirs.__all__ if inspect.isclass(getattr(theirs, kind))]:
        own, other = getattr(ours, kind), getattr(theirs, kind)
        missing = {member for member in set(dir(other)) - set(dir(own)) if member[0] != "_"}
        assert missing <= ON_INSTANCES, kind
        assert {base.__name__ for base in other.__mro__} - {"Generic"} <= {base.__name__ for base in own.__mro__}
        if kind != "dependent_property":
            assert list(inspect.signature(own).parameters) == list(inspect.signature(other).parameters), kind


# Properties in PyTorch, and attributes that `__init__` sets here.
ON_INSTANCES = {
    "concentration0",
    "concentration1",
    "mixture_distribution",
    "component_distribution",
    "domain",
    "codomain",
}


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
    "correlation": lambda d, x: d.CorrCholeskyTransform(),
    "definite": lambda d, x: d.PositiveDefiniteTransform(),
    "cat": lambda d, x: d.CatTransform([d.ExpTransform(), d.AffineTransform(x(0, 1), 2.0)], -1, [1, 2]),
    "cat in an event": lambda d, x: d.CatTransform([d.ExpTransform(), d.AffineTransform(0, 2.0, 1)], -1, [1, 2], 1),
    "stack": lambda d, x: d.StackTransform([d.ExpTransform(), d.TanhTransform()]),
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


CONSTRAINTS = """real; positive; nonnegative; less_than(2); greater_than(t(1.5)); unit_interval; interval(-1, t(3.0))
half_open_interval(0, 2); simplex; real_vector; independent(positive, 2); lower_cholesky; corr_cholesky; boolean
positive_definite; positive_semidefinite; cat([real, positive], -1, [2, 1]); stack([positive, unit_interval])
integer_interval(0, 3); nonnegative_integer"""


@pytest.mark.parametrize("registry", ["biject_to", "transform_to"])
@pytest.mark.parametrize("source", CONSTRAINTS.replace("\n", "; ").split("; "))
def test_transforms_to_constraints(source, registry):
    def run(library):
        constraint = eval(source, vars(library.distributions.constraints) | {"t": library.tensor})
        try:
            transform = getattr(library.distributions, registry)(constraint)
        except NotImplementedError:
            return None
        y = transform(x := Leaves(library)(-1, 1, 2, 3, 3))
        traits = type(transform).__name__, constraint.event_dim, constraint.is_discrete, constraint.check(y)
        return y, transform.inv(y), transform.bijective and transform.log_abs_det_jacobian(x, y), traits

    assert_agree(run)


@pytest.mark.parametrize("diag", [-3, -1, 0, 1, 3])
def test_triangles_as_vectors(diag):
    def run(library):
        utils = library.distributions.utils
        vectors = utils.tril_matrix_to_vec(Leaves(library)(0, 1, 2, 4, 4), diag)
        return vectors, utils.vec_to_tril_matrix(vectors, diag)

    assert_agree(run)


def test_moments_that_do_not_exist_and_the_ends_of_parameters(float64):
    def run(library):
        d, t = library.distributions, functools.partial(library.tensor, dtype=library.float64)
        tails = t([0.5, 1, 1.5, 2, 3, 4, 5])
        made = [d.StudentT(tails), d.InverseGamma(tails, 2), d.Pareto(2, tails), d.FisherSnedecor(tails, tails)]
        made += [d.GeneralizedPareto(0, 1, tails / 2 - 1), d.NegativeBinomial(tails - 0.5, 0.25)]
        made += [d.Geometric(t([1.0, 0.5])), d.Binomial(t([0, 4, 4]), t([0.5, 0, 1])), d.Wishart(tails + 1, t([[2.0]]))]
        moments = [[each.mean, each.variance, each.mode] for each in made]
        at_zero = [each.log_prob(t(0.0)) for each in made[4:8]]
        return moments, at_zero, made[4].log_cdf(t(0.1)), made[4].log_survival_function(t(0.1)), made[4].icdf(t(0.5))

    assert_agree(run, rtol=1e-5, atol=1e-5)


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
        made += [c.multinomial(1), c.stack([c.real, c.positive], -1), c.cat([c.boolean, c.positive], -1)]
        names = [name for name in rl.distributions.constraints.__all__ if name != "dependent"]
        made += [getattr(c, name) for name in names if isinstance(getattr(c, name), c.Constraint)]
        value = library.tensor(matrices)
        return [
            (
                repr(each),
                each.event_dim,
                each.is_discrete,
                each.check(value[:2] if each in (c.positive_definite, c.positive_semidefinite) else value),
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
    "no successes": lambda d, t: d.Geometric(0.0),
    "half a trial": lambda d, t: d.Binomial(1.5, 0.5),
    "too many successes": lambda d, t: d.Binomial(2, 0.5).log_prob(t(3.0)),
    "uneven trials": lambda d, t: d.Binomial(t([1, 2]), 0.5).enumerate_support(),
    "a tensor of trials": lambda d, t: d.Multinomial(t([1, 2]), t([0.5, 0.5])),
    "one correlated variable": lambda d, t: d.LKJCholesky(1),
    "few degrees of freedom": lambda d, t: d.Wishart(0.5, t([[1.0, 0.0], [0.0, 1.0]])),
    "no scale matrix": lambda d, t: d.Wishart(3.0),
    "factor's shape": lambda d, t: d.LowRankMultivariateNormal(t([0.0, 0.0]), t([[1.0]]), t([1.0, 1.0])),
    "negative half scale": lambda d, t: d.HalfNormal(-1.0),
    "no triangle": lambda d, t: d.CorrCholeskyTransform()(t([0.0, 0.0])),
    "stretches": lambda d, t: d.CatTransform([d.ExpTransform()], 0, [3])(t([0.0, 0.0])),
    "no constraint": lambda d, t: d.biject_to.register(int, abs),
    "unknown pair": lambda d, t: d.kl_divergence(d.Normal(0.0, 1.0), d.Categorical(t([1.0]))),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistakes_raise_pytorchs_exception(mistake):
    assert_both_raise(lambda library: MISTAKES[mistake](library.distributions, library.tensor))
