"""Samplers and formulas of distributions against the mathematics, where PyTorch's numbers cannot be the judge."""

import math

import pytest

import rushlight as rl
from rushlight import distributions as d

pytestmark = pytest.mark.any_device

DRAWS = 20_000
# By Dvoretzky, Kiefer and Wolfowitz, a sample's distribution function strays this far once in 10⁵ times.
STRAY = math.sqrt(math.log(2e5) / (2 * DRAWS))


def wide(value):
    return rl.tensor(value, dtype=rl.float64)


def assert_fits(draws, points, chances):
    """`chances` are those of a draw of at most each of the `points`."""
    found = rl.searchsorted(draws.sort()[0], points, right=True) / len(draws)
    assert (found - chances).abs().max().item() < STRAY


def assert_normal(scores):
    points = rl.linspace(-3, 3, 25, dtype=rl.float64)
    assert_fits(scores, points, d.Normal(0.0, 1.0).cdf(points))


@pytest.mark.parametrize(("count", "chance"), [(1, 0.3), (2, 0.5), (7, 0.9), (60, 0.04), (1000, 0.47), (10**9, 3e-9)])
def test_binomial_draws(count, chance):
    law, points = d.Binomial(count, wide(chance)), rl.arange(min(count, 1000) + 1, dtype=rl.float64)
    assert_fits(law.sample((DRAWS,)), points, law.log_prob(points).exp().cumsum(0))


@pytest.mark.parametrize(("count", "chance"), [(1e8, 0.5), (1e15, 0.999), (1e300, 1e-290)])
def test_binomial_draws_of_many_trials(count, chance):
    law = d.Binomial(count, wide(chance))
    assert_normal((law.sample((DRAWS,)) - law.mean) / law.stddev)


def test_binomial_ends_whatever_it_is_given():
    counts = wide([0, 5, 5, 5, -1, 1e308, math.inf, math.nan, 5])
    drawn = rl.binomial(counts, wide([0.5, 0, 1, 1.5, 0.5, 0.25, 0.5, 0.5, math.nan]))
    assert drawn.tolist() == pytest.approx([0, 0, 5, 5, 0, 2.5e307, math.inf, math.nan, math.nan], nan_ok=True)
    with pytest.raises(ValueError, match="floating"):
        rl.binomial(rl.tensor([1]), rl.tensor([0.5]))


def test_binomial_follows_its_generator(device):
    def drawn():
        return rl.binomial(rl.full((50,), 99.0), rl.tensor(0.4), rl.Generator(device).manual_seed(1))

    assert rl.equal(drawn(), drawn())


def test_multinomial_draws_of_many_trials_and_of_none():
    law = d.Multinomial(10**12, wide([0.1, 0, 0.2, 0.3, 0.4]))
    draws = law.sample((DRAWS,))
    assert (draws.sum(-1) == 10**12).all() and not draws[:, 1].any()
    for column in (0, 2, 3, 4):
        assert_normal((draws[:, column] - law.mean[column]) / law.stddev[column])
    assert d.Multinomial(0, wide([1, 1])).sample().tolist() == [0, 0]


@pytest.mark.parametrize("concentration", [1e-300, 1e-4, 0.7, 4, 90])
def test_von_mises_draws(concentration):
    law, edges = d.VonMises(2.5, wide(concentration)), rl.linspace(-math.pi, math.pi, 2001, dtype=rl.float64)
    masses = law.log_prob((edges[1:] + edges[:-1]) / 2).exp() * math.tau / 2000
    assert_fits(law.sample((DRAWS,)), edges[1:], masses.cumsum(0))


def test_von_mises_draws_that_hardly_spread():
    assert_normal(d.VonMises(0, wide(1e40)).sample((DRAWS,)) * 1e20)
    assert d.VonMises(1, wide([1e308, math.inf])).sample().tolist() == [1, 1]


@pytest.mark.parametrize("concentration", [0.3, 1, 6])
def test_each_lkj_correlation_has_a_beta_distribution(concentration):
    factors = d.LKJCholesky(4, wide(concentration)).sample((DRAWS,))
    shape, edges = wide(concentration + 1), rl.linspace(0, 1, 2001, dtype=rl.float64)
    chances = d.Beta(shape, shape).log_prob((edges[1:] + edges[:-1]) / 2).exp().cumsum(0) / 2000
    for correlations in d.utils.tril_matrix_to_vec(factors @ factors.mT, -1).unbind(-1):
        assert_fits((correlations + 1) / 2, edges[1:], chances)


def test_wishart_draws_their_gradient_and_their_divergence():
    df, covariance = wide(3.5).requires_grad_(), wide([[2, 0.6], [0.6, 1]])
    law, other, direction = d.Wishart(df, covariance), d.Wishart(wide(5), covariance.flip(0, 1)), wide([1, -2])
    draws, points = law.rsample((DRAWS,)), rl.linspace(0.1, 15, 50, dtype=rl.float64)
    scaled = draws.detach() @ direction @ direction / (direction @ covariance @ direction)
    assert_fits(scaled, points, d.Chi2(wide(3.5)).cdf(points))
    assert rl.autograd.grad(draws.mean(0).sum(), df)[0].item() == pytest.approx(covariance.sum().item(), rel=0.03)
    estimate = (law.log_prob(draws) - other.log_prob(draws)).mean()
    assert d.kl_divergence(law, other).item() == pytest.approx(estimate.item(), rel=0.05)


def test_a_wishart_that_is_all_but_singular_warns():
    with pytest.warns(UserWarning, match="singular"):
        d.Wishart(1 + 1e-6, rl.eye(2)).rsample((200,), max_try_correction=1)


EXTREMES = """Binomial(x.floor(), logits=x); NegativeBinomial(x, logits=-x); Geometric(x.clamp(max=1)); VonMises(0, x)
Chi2(x); StudentT(x); FisherSnedecor(x, x.flip(0)); InverseGamma(x, 1); Kumaraswamy(x, x.flip(0)); LKJCholesky(3, x)
ContinuousBernoulli(logits=x); ContinuousBernoulli(logits=-x); GeneralizedPareto(0, 1, -x); Pareto(1, x); Poisson(x)"""


@pytest.mark.parametrize("source", EXTREMES.replace("\n", "; ").split("; "))
def test_extreme_parameters_give_draws(source):
    draws = eval(source, vars(d) | {"x": rl.tensor([1e-30, 1e-8, 1, 1e8, 1e30])}).sample((50,))
    assert not draws.isnan().any()


@pytest.mark.parametrize("logit", [0, 1e-9, -1e-3, 0.017, 0.02, 0.24, -0.26, 3, -40])
def test_a_continuous_bernoulli_is_precise_near_even_odds(logit):
    x = (rl.arange(20_000, dtype=rl.float64) + 0.5) / 20_000
    masses = (logit * x).softmax(0)
    mean, below = masses @ x, masses[:1000].sum()
    law = d.ContinuousBernoulli(logits=rl.tensor(float(logit), requires_grad=True))
    found = law.mean, law.variance, law.cdf(rl.tensor(0.05)), law.icdf(below.float())
    expected = mean, masses @ (x - mean) ** 2, below, wide(0.05)
    assert rl.stack(found).tolist() == pytest.approx(rl.stack(expected).tolist(), rel=5e-5)
    assert rl.autograd.grad(law.mean, law.logits)[0].item() == pytest.approx(law.variance.item(), rel=1e-3)


@pytest.mark.parametrize(
    ("law", "end"),
    [
        (lambda: d.Kumaraswamy(wide(2), 3), 1),
        (lambda: d.Weibull(wide(2), 0.5), 1),
        (lambda: d.GeneralizedPareto(wide(0), 1, -2), 0.5),
    ],
)
def test_the_mode_has_the_greatest_density(law, end):
    points = rl.linspace(1e-4, end - 1e-4, 1000, dtype=rl.float64)
    assert law().mode.item() == pytest.approx(points[law().log_prob(points).argmax()].item(), abs=2e-3)


def test_a_generalized_pareto_has_a_gradient_where_it_is_exponential():
    def answers(shape):
        law = d.GeneralizedPareto(0, 2, shape)
        return law.log_prob(wide(1.5)), law.icdf(wide(0.7))

    assert rl.autograd.gradcheck(answers, wide(0).requires_grad_())


def test_a_uniform_that_just_covers_is_a_finite_divergence_away():
    flat, uniform = d.ContinuousBernoulli(0.5), d.Uniform(0, 1)
    assert (d.kl_divergence(flat, uniform).item(), d.kl_divergence(uniform, flat).item()) == (0, 0)


def test_a_mixtures_support_is_the_union_of_its_components():
    mixture = d.MixtureSameFamily(d.Categorical(wide([1, 1])), d.Uniform(wide([0, 2]), wide([1, 3])))
    assert mixture.support.check(wide([0.5, 1.5, 2.5])).tolist() == [True, False, True]


def test_a_transform_can_be_a_module():
    class Shift(d.Transform, rl.nn.Module):
        def __init__(self):
            super().__init__()
            self.amount = rl.nn.Parameter(rl.ones(()))

        def _call(self, x):
            return x + self.amount

    cached = Shift().with_cache()
    assert cached(rl.ones(())).item() == 2 and len(list(cached.parameters())) == 1


@pytest.mark.parametrize("draw", [lambda x: d.Binomial(40, x).sample(), lambda x: d.VonMises(0, x).sample()])
def test_samplers_with_rounds_are_traced_and_run_on_the_meta_device(draw):
    traced, x = rl.jit.trace(draw, rl.full((1,), 0.5), check_trace=False), rl.rand(300) / 2 + 0.1
    results = [(rl.manual_seed(1), function(x))[1] for function in (draw, traced)]
    assert rl.equal(*results) or not x.is_cpu
    assert results[1].shape == draw(x.to("meta")).shape == x.shape


LAWS = """Binomial(5, p); Cauchy(p, p); Chi2(p); ContinuousBernoulli(p); FisherSnedecor(p, p + 4); Geometric(p)
GeneralizedPareto(p, p, p); Gumbel(p, p); HalfCauchy(p); HalfNormal(p); InverseGamma(p + 2, p)
LKJCholesky(3, p + 1); LogisticNormal(p, p); LowRankMultivariateNormal(p, p.unsqueeze(-1), p); Multinomial(3, p)
NegativeBinomial(3, p); Pareto(p, p + 3); RelaxedBernoulli(2.0, p); RelaxedOneHotCategorical(2.0, p); StudentT(p + 3)
VonMises(p, p); Weibull(p, p + 1); Wishart(9.0, p.diag_embed()); Multinomial(10**5, p.double())
Kumaraswamy(p + 1, p + 1)"""


@pytest.mark.parametrize("source", LAWS.replace("\n", "; ").split("; "))
def test_densities_on_each_device_and_in_a_trace(source, device):
    def law(p):
        return eval(source, vars(d) | {"p": p})

    p = rl.rand(4, 3) / 2 + 0.25
    value, blank = law(p).sample((2,)), law(p.to("meta"))
    logs = law(p).log_prob(value)
    assert logs.device == p.device and logs.isfinite().all()
    rl.testing.assert_close(law(p.cpu()).log_prob(value.cpu()), logs.cpu(), rtol=1e-4, atol=1e-4)
    assert blank.log_prob(blank.sample((2,))).shape == logs.shape
    traced = rl.jit.trace(lambda p, value: law(p).log_prob(value), (p[:3], value[:, :3]))
    rl.testing.assert_close(traced(p, value), logs)
