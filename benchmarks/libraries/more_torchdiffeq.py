"""torchdiffeq: a neural ODE fitted to a spiral, with an adaptive solver and the adjoint method."""

import json

import torch
from torchdiffeq import odeint, odeint_adjoint


class Field(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(2, 16), torch.nn.Tanh(), torch.nn.Linear(16, 2))

    def forward(self, t, y):
        return self.net(y)


torch.manual_seed(0)
start, times, spiral = torch.tensor([[2.0, 0.0]]), torch.linspace(0, 1, 6), torch.tensor([[-0.1, 2.0], [-2.0, -0.1]])
path = odeint(lambda t, y: y @ spiral, start, times)
field = Field()
optimizer, losses = torch.optim.RMSprop(field.parameters(), lr=0.01), []
for solve, method in [(odeint, "rk4"), (odeint, "dopri5"), (odeint_adjoint, "dopri5"), (odeint_adjoint, "midpoint")]:
    loss = (solve(field, start, times, method=method, rtol=1e-5, atol=1e-6) - path).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print(json.dumps({"end": path[-1, 0].tolist(), "losses": losses, "bias": field.net[2].bias.tolist()}))
