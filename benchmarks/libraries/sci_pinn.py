"""A physics-informed network for u'' = -pi^2 sin(pi x), with torch.func.

The argument `autograd` uses autograd.grad instead.
"""

import json
import math
import sys
import time

import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1))
points = torch.rand(256, 1)


def curvature(x):
    if sys.argv[1:] == ["autograd"]:
        x = x.clone().requires_grad_()
        (slope,) = torch.autograd.grad(net(x).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.sum(), x, create_graph=True)[0]
    from torch.func import functional_call, jacrev, vmap

    weights = dict(net.named_parameters())
    return vmap(jacrev(jacrev(lambda point: functional_call(net, weights, (point,))[0])))(x).reshape(-1, 1)


optimizer, losses = torch.optim.Adam(net.parameters(), lr=5e-3), []
for step in range(41):
    if step == 1:
        start = time.perf_counter()
    loss = (curvature(points) + math.pi**2 * torch.sin(math.pi * points)).square().mean() + net(
        torch.tensor([[0.0], [1.0]])
    ).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print(f"seconds {time.perf_counter() - start:.3f}", file=sys.stderr)
print(json.dumps({"losses": losses[::10]}))
