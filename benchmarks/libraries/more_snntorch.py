"""snnTorch: training a spiking network on rate-coded input, with surrogate gradients."""

import json

import snntorch
import torch
from snntorch import functional, spikegen, surrogate, utils

torch.manual_seed(0)
x = torch.rand(16, 8)
labels, spikes = x[:, :3].argmax(1), spikegen.rate(x, num_steps=10)
net = torch.nn.Sequential(
    torch.nn.Linear(8, 16),
    snntorch.Leaky(0.9, threshold=0.5, spike_grad=surrogate.fast_sigmoid(), init_hidden=True, learn_beta=True),
    torch.nn.Linear(16, 3),
    snntorch.Synaptic(0.8, 0.9, threshold=0.5, init_hidden=True, output=True),
)
optimizer, criterion, losses = torch.optim.SGD(net.parameters(), lr=0.1), functional.ce_count_loss(), []
for _ in range(4):
    utils.reset(net)
    out = torch.stack([net(step)[0] for step in spikes])
    loss = criterion(out, labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print(json.dumps({"losses": losses, "spikes": out.sum().item(), "accuracy": functional.accuracy_rate(out, labels)}))
