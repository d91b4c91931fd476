"""A graph convolution and a graph attention layer label the nodes of a graph. Written for PyTorch."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.parameter import Parameter

torch.manual_seed(42)
generator = np.random.default_rng(42)

NODES, CLASSES = 60, 3
labels = torch.LongTensor(generator.integers(0, CLASSES, NODES))
features = torch.FloatTensor(generator.normal(size=(NODES, 8))) + torch.eye(8)[labels]
linked = torch.rand(NODES, NODES) < torch.where(labels[:, None] == labels, 0.15, 0.02)
edges = torch.nonzero(linked | linked.T | torch.eye(NODES, dtype=torch.bool)).T
adjacency = torch.sparse_coo_tensor(edges, torch.ones(edges.shape[1]), (NODES, NODES), dtype=torch.float32)
scale = torch.diag(torch.sqrt(1 / torch.sum(adjacency.to_dense(), dim=1)))
normalised = (scale @ adjacency.to_dense() @ scale).to_sparse()
train, test = torch.randperm(NODES).split([40, 20])


class Convolution(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight = Parameter(torch.FloatTensor(inputs, outputs))
        self.bias = Parameter(torch.Tensor(outputs))
        nn.init.xavier_normal_(self.weight)
        self.bias.data.uniform_(-0.1, 0.1)

    def forward(self, x):
        return torch.spmm(normalised, torch.mm(x, self.weight)) + self.bias


class Attention(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.project = nn.Linear(inputs, outputs, bias=False)
        self.score = Parameter(torch.empty(size=(2 * outputs, 1)))
        nn.init.xavier_uniform_(self.score.data, gain=1.414)

    def forward(self, x):
        x, (source, target) = self.project(x), edges
        weights = F.leaky_relu(torch.matmul(torch.cat((x[source], x[target]), dim=1), self.score), 0.2).exp()
        totals = x.new_zeros(NODES, 1).scatter_add_(0, target.unsqueeze(1), weights)
        return torch.zeros_like(x).index_add_(0, target, x[source] * weights / totals[target])


model = nn.Sequential(Convolution(8, 16), nn.ELU(), Attention(16, CLASSES), nn.LogSoftmax(dim=1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.02, weight_decay=5e-4)
for _ in range(20):
    optimizer.zero_grad()
    output = model(features)
    loss = F.nll_loss(output[train], labels[train])
    loss.backward()
    optimizer.step()
    print(f"loss {loss.item():.6f}")

print("right", int(output[test].max(1)[1].type_as(labels).eq(labels[test]).double().sum()))
