"""Ten steps of SGD on the same batches of 64, however they are split."""

import json

import rushlight as rl
from rushlight import nn

STEPS, BATCH = 10, 64


class Recurrent(nn.Module):
    def __init__(self, device):
        super().__init__()
        self.lstm, self.head = nn.LSTM(8, 31, batch_first=True), nn.Linear(31, 1)
        self.to(device)

    def forward(self, x):
        return self.head(self.lstm(x.to(self.head.weight.device))[0][:, -1])

    @staticmethod
    def batch(generator):
        x = rl.randn(BATCH, 8, 8, generator=generator)
        return x, x[:, -3:].sum((1, 2)).tanh().unsqueeze(1)


class Sparse(nn.Module):
    def __init__(self, device):
        super().__init__()
        self.table = nn.Embedding(100, 16, sparse=True)
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(256, 1), nn.Sigmoid())
        self.to(device)

    def forward(self, indices):
        return self.head(self.table(indices.to(self.table.weight.device)).to(self.head[1].weight.device))

    @staticmethod
    def batch(generator):
        indices = rl.randint(100, (BATCH, 16), generator=generator)
        return indices, (indices[:, :1] < 50).float()


class TableOnCpu(Sparse):
    def __init__(self, device):
        super().__init__(device)
        self.table.cpu()


def made(kind, device, seed=0):
    rl.manual_seed(seed)
    return kind(device)


def step(kind, model, optimizer, number, rank=0, size=1):
    x, y = (whole.chunk(size)[rank] for whole in kind.batch(rl.Generator().manual_seed(number)))
    optimizer.zero_grad()
    output = model(x)
    nn.functional.mse_loss(output, y.to(output.device)).backward()
    optimizer.step()


def weights(model):
    return [parameter.detach().cpu().flatten().tolist() for parameter in model.parameters()]


def trained(kind, model, rank=0, size=1):
    optimizer = rl.optim.SGD(model.parameters(), lr=0.5)
    for number in range(STEPS):
        step(kind, model, optimizer, number, rank, size)
    return weights(model)


def distances(ours, theirs):
    return [max(abs(a - b) for a, b in zip(x, y, strict=True)) for x, y in zip(ours, theirs, strict=True)]


def assert_trained_alike(kind, found):
    """As one plain process on the CPU trains it, and every tensor has moved a hundred times the tolerance."""
    assert max(distances(found, trained(kind, made(kind, "cpu")))) <= 1e-5
    assert min(distances(found, weights(made(kind, "cpu")))) >= 1e-3


def results_of(folder, ranks):
    """The weights that `job_train.py` left, which must have the same bits in every rank."""
    texts = [(folder / f"{rank}.json").read_text() for rank in range(ranks)]
    assert len(set(texts)) == 1
    return json.loads(texts[0])
