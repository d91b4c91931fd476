"""normflows: fitting a density with coupling, autoregressive and spline flows, and sampling it."""

import json

import normflows as nf
import torch

torch.manual_seed(0)
flows = [
    nf.flows.AffineCouplingBlock(nf.nets.MLP([1, 8, 2], init_zeros=True)),
    nf.flows.ActNorm(2),
    nf.flows.InvertibleAffine(2),
    nf.flows.MaskedAffineAutoregressive(2, 8),
    nf.flows.LULinearPermute(2),
    nf.flows.AutoregressiveRationalQuadraticSpline(2, 1, 8),
]
model, x = nf.NormalizingFlow(nf.distributions.DiagGaussian(2), flows), nf.distributions.TwoMoons().sample(64)
optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.02), []
for _ in range(4):
    loss = model.forward_kld(x)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
samples, log_density = model.sample(3)
print(json.dumps({"losses": losses, "samples": samples.tolist(), "log_density": log_density.tolist()}))
