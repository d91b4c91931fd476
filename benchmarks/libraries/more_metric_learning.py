"""pytorch-metric-learning: training an embedding with a miner and five losses."""

import json

import torch
from pytorch_metric_learning import losses, miners

torch.manual_seed(0)
labels = torch.arange(24) % 4
x = torch.randn(4, 10)[labels] + torch.randn(24, 10)
net, miner = torch.nn.Linear(10, 6), miners.MultiSimilarityMiner()
optimizer, history = torch.optim.SGD(net.parameters(), lr=0.05), {}
for criterion in [
    losses.TripletMarginLoss(),
    losses.NTXentLoss(),
    losses.ArcFaceLoss(4, 6),
    losses.SupConLoss(),
    losses.MultiSimilarityLoss(),
]:
    embeddings = net(x)
    loss = criterion(embeddings, labels, miner(embeddings, labels))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    history[type(criterion).__name__] = loss.item()
print(json.dumps({**history, "bias": net.bias.tolist()}))
