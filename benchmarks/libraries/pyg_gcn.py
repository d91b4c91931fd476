"""A two-layer GCN from torch_geometric on a random graph."""

import json
import sys
import time

import torch
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv
from torch_geometric.utils import to_undirected

torch.manual_seed(0)
graph = Data(
    x=torch.randn(5000, 64),
    edge_index=to_undirected(torch.randint(0, 5000, (2, 25000))),
    y=torch.randint(0, 5, (5000,)),
)
layers = torch.nn.ModuleList([GCNConv(64, 64), GCNConv(64, 5)])
optimizer, losses, start = torch.optim.Adam(layers.parameters(), lr=0.01), [], time.perf_counter()
for _ in range(20):
    loss = torch.nn.functional.cross_entropy(
        layers[1](layers[0](graph.x, graph.edge_index).relu(), graph.edge_index), graph.y
    )
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print(f"seconds {time.perf_counter() - start:.3f}", file=sys.stderr)
print(json.dumps({"edges": graph.num_edges, "losses": losses[::4]}))
