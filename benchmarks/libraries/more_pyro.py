"""Pyro: Bayesian regression by variational inference, a mixture by enumeration, and predictive draws."""

import json

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import SVI, Predictive, Trace_ELBO, TraceEnum_ELBO, autoguide, config_enumerate

pyro.set_rng_seed(0)
x = torch.randn(40, 2)
y = x @ torch.tensor([1.0, -2.0]) + 0.5 + 0.3 * torch.randn(40)


def regression(x, y=None):
    weight = pyro.sample("weight", dist.Normal(0.0, 3.0).expand([2]).to_event(1))
    bias, noise = pyro.sample("bias", dist.StudentT(4.0, 0.0, 2.0)), pyro.sample("noise", dist.HalfCauchy(1.0))
    with pyro.plate("rows", len(x)):
        return pyro.sample("y", dist.Normal(x @ weight + bias, noise), obs=y)


@config_enumerate
def mixture(data):
    shares = pyro.sample("shares", dist.Dirichlet(torch.ones(2)))
    with pyro.plate("components", 2):
        means = pyro.sample("means", dist.Normal(0.0, 3.0))
    with pyro.plate("rows", len(data)):
        pyro.sample("seen", dist.Normal(means[pyro.sample("component", dist.Categorical(shares))], 1.0), obs=data)


def losses(model, guide, objective, *data):
    inference = SVI(model, guide, pyro.optim.Adam({"lr": 0.05}), objective)
    return [inference.step(*data) for _ in range(30)][::10]


posterior = autoguide.AutoMultivariateNormal(regression)
modes = autoguide.AutoDelta(pyro.poutine.block(mixture, hide=["component"]))
result = {
    "regression": losses(regression, posterior, Trace_ELBO(), x, y),
    "predicted": Predictive(regression, guide=posterior, num_samples=5)(x)["y"].mean().item(),
    "mixture": losses(mixture, modes, TraceEnum_ELBO(max_plate_nesting=1), y),
}
print(json.dumps(result))
