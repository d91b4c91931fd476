"""Exact Gaussian-process regression with GPyTorch."""

import json

import gpytorch
import torch


class Model(gpytorch.models.ExactGP):
    def __init__(self, x, y):
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        self.level, self.kernel = (
            gpytorch.means.ConstantMean(),
            gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel()),
        )

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.level(x), self.kernel(x))


torch.manual_seed(0)
x = torch.rand(200)
y = torch.sin(6 * x) + 0.1 * torch.randn(200)
model = Model(x, y)
likelihood, optimizer, losses = (
    gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model),
    torch.optim.Adam(model.parameters(), lr=0.1),
    [],
)
for _ in range(10):
    loss = -likelihood(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
with torch.no_grad():
    posterior = model.eval()(torch.tensor([0.25, 0.75]))
print(json.dumps({"losses": losses[::3], "mean": posterior.mean.tolist(), "variance": posterior.variance.tolist()}))
