"""A one-dimensional Fourier neural operator, with complex weights trained by Adam."""

import json

import torch
from torch import nn


class Spectral(nn.Module):
    def __init__(self, width, modes):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(width, width, modes, dtype=torch.cfloat) / width)
        self.local = nn.Conv1d(width, width, 1)

    def forward(self, x):
        low = torch.fft.rfft(x)[..., : self.weight.shape[-1]]
        mixed = torch.einsum("bik,iok->bok", low, self.weight)
        return nn.functional.gelu(torch.fft.irfft(mixed, n=x.shape[-1]) + self.local(x))


torch.manual_seed(0)
model = nn.Sequential(nn.Conv1d(1, 16, 1), Spectral(16, 12), Spectral(16, 12), nn.Conv1d(16, 1, 1))
u = torch.randn(32, 1, 128).cumsum(-1) / 10
target = torch.fft.irfft(torch.fft.rfft(u) * torch.exp(-40 * torch.fft.rfftfreq(128)), n=128)
optimizer, losses = torch.optim.Adam(model.parameters(), lr=1e-2), []
for _ in range(20):
    loss = nn.functional.mse_loss(model(u), target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print(json.dumps({"losses": losses[::4]}))
