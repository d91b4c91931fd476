"""What the tests of pickled objects save besides the plain layers, and how they use it once loaded."""

from importlib import import_module

import numpy as np

from tests.parity.nn_helpers import plain

MORE_LAYERS = {
    "DataParallel(Linear(3, 2))": "x(4, 3)",
    "SyncBatchNorm(3)": "x(4, 3)",
    "utils.spectral_norm(Conv2d(3, 2, 1))": "x(2, 3, 2, 2)",
    "utils.spectral_norm(ConvTranspose1d(3, 2, 2), n_power_iterations=2)": "x(2, 3, 2)",
    "utils.weight_norm(Conv1d(3, 2, 2))": "x(2, 3, 4)",
    "utils.weight_norm(Linear(3, 2), dim=None)": "x(2, 3)",
    "utils.weight_norm(GRU(3, 2), 'weight_hh_l0')": "x(4, 2, 3)",
    "Sequential(modules.linear.NonDynamicallyQuantizableLinear(3, 2))": "x(2, 3)",
    "TransformerEncoderLayer(8, 2, 6, 0.0, functional.silu)": "x(4, 2, 8)",
}

DATA = """BatchSampler(RandomSampler(d), 2, False); ConcatDataset([d, d]); DistributedSampler(d, 2, 1)
DataLoader(d, 2, True); DataLoader(d, None); RandomSampler(d, True, 3, torch.Generator().manual_seed(1))
SequentialSampler(d); Subset(d, [3, 1]); SubsetRandomSampler([4, 2, 0]); TensorDataset(torch.ones(2)); ChainDataset([])
WeightedRandomSampler([0.0, 1.0], 3); StackDataset(a=d); StackDataset(d, d)"""
DATA = DATA.replace("\n", "; ").split("; ")


def classes_in(name):
    ours = import_module(f"rushlight.{name}")
    theirs = import_module(f"torch{name}" if name.startswith("vision") else f"torch.{name}")
    return {name for name in dir(ours) if name[0].isupper() and isinstance(getattr(theirs, name, None), type)}


def train(lib, model, optimizer, after=lambda: None, steps=4):
    def loss():
        optimizer.zero_grad()
        (value := (model(lib.tensor([0, 2, 2])) - 1).square().mean()).backward()
        return value

    record = []
    for _ in range(steps):
        optimizer.step(loss)
        after()
        record.append([plain(model.weight), np.array([group["lr"] for group in optimizer.param_groups])])
    return record
