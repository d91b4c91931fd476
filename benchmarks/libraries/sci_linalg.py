"""PCA by eigh and by svd, their gradients, least squares and a pseudo-inverse."""

import json

import torch

torch.manual_seed(0)
x = (torch.randn(200, 12, dtype=torch.float64) * torch.linspace(0.5, 3, 12)).requires_grad_()
values, vectors = torch.linalg.eigh(torch.cov(x.T))
u, s, vh = torch.linalg.svd(x - x.mean(0), full_matrices=False)
(values[-1] + vectors[:, -1].abs().sum() + (u @ vh)[0].sum()).backward()
y = torch.randn(200, 1, dtype=torch.float64)
print(
    json.dumps(
        {
            "eigenvalues": values[-3:].tolist(),
            "singular": s[:3].tolist(),
            "grad_norm": x.grad.norm().item(),
            "lstsq": torch.linalg.lstsq(x.detach(), y).solution[:2, 0].tolist(),
            "pinv": torch.linalg.pinv(x.detach()).norm().item(),
        }
    )
)
