"""Exact Gaussian-process regression by hand, on 800 points: marginal likelihood, then a prediction."""

import json
import sys
import time

import torch

torch.manual_seed(0)
x = torch.rand(800, 2, dtype=torch.float64)
y = torch.sin(6 * x[:, :1]) * x[:, 1:] + 0.1 * torch.randn(800, 1, dtype=torch.float64)
raw = torch.tensor([-1.0, 0.0, -2.0], dtype=torch.float64, requires_grad=True)


def kernel(a, b):
    return (raw[1] - 0.5 * ((a[:, None] - b) / raw[0].exp()).square().sum(-1)).exp()


optimizer, losses, start = torch.optim.Adam([raw], lr=0.1), [], time.perf_counter()
for _ in range(5):
    factor = torch.linalg.cholesky(kernel(x, x) + raw[2].exp() * torch.eye(800, dtype=torch.float64))
    alpha = torch.cholesky_solve(y, factor)
    loss = (0.5 * (y * alpha).sum() + factor.diagonal().log().sum()) / 800
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print(f"seconds {time.perf_counter() - start:.3f}", file=sys.stderr)
print(json.dumps({"losses": losses, "mean": (kernel(x[:2] * 0.9, x) @ alpha)[:, 0].tolist()}))
