"""Orders, seeds and batches against PyTorch's."""

import collections
import random

import numpy as np
import pytest

import rushlight as rl

torch = pytest.importorskip("torch")

# Python 3.14 does not fork by default. Then a local class cannot reach a worker, and each one imports PyTorch anew.
FORK = {"multiprocessing_context": "fork"}

Pair = collections.namedtuple("Pair", "left right")


def plain(value):
    if isinstance(value, torch.Tensor | rl.Tensor):
        return str(value.dtype).split(".")[1], tuple(value.shape), value.tolist()
    if isinstance(value, dict):
        return type(value), {key: plain(part) for key, part in value.items()}
    return (type(value), [plain(part) for part in value]) if isinstance(value, list | tuple) else value


def agree(scenario):
    """Also compares the next draw, which shows that both took as much from the default generator."""
    results = []
    for library in (rl, torch):
        library.manual_seed(11)
        results.append(plain([scenario(library, library.utils.data), library.rand(2)]))
    assert results[0] == results[1]


def seeded(library):
    return library.Generator().manual_seed(3)


class EagerBatches:
    def __init__(self, library):
        self.library = library

    def __iter__(self):
        return iter(self.library.randperm(20).view(5, 4).tolist())


ORDERS = {
    "sequential": lambda t, d: dict(batch_size=5),
    "shuffled": lambda t, d: dict(batch_size=5, shuffle=True, drop_last=True),
    "unbatched": lambda t, d: dict(batch_size=None, shuffle=True),
    "own generator": lambda t, d: dict(batch_size=5, shuffle=True, generator=seeded(t)),
    "replacement": lambda t, d: dict(batch_size=9, sampler=d.RandomSampler(range(23), True, 70, seeded(t))),
    "several rounds": lambda t, d: dict(batch_size=9, sampler=d.RandomSampler(range(23), num_samples=50)),
    "subset": lambda t, d: dict(batch_size=2, sampler=d.SubsetRandomSampler([3, 9, 4, 20, 7])),
    "weighted": lambda t, d: dict(batch_size=4, sampler=d.WeightedRandomSampler(range(23), 30)),
    "weighted once": lambda t, d: dict(batch_size=4, sampler=d.WeightedRandomSampler(range(1, 24), 9, False)),
    "eager batch sampler": lambda t, d: dict(batch_sampler=EagerBatches(t)),
}


@pytest.mark.parametrize(
    ("order", "workers"),
    [(order, {}) for order in ORDERS]
    + [
        (order, dict(num_workers=2, persistent_workers=persistent, **FORK))
        for order in ("shuffled", "own generator", "eager batch sampler")
        for persistent in (False, True)
    ],
)
def test_three_epochs_come_in_the_same_order(order, workers):
    def scenario(library, data):
        dataset = data.TensorDataset(library.arange(23), library.arange(46.0).view(23, 2))
        loader = data.DataLoader(dataset, **ORDERS[order](library, data), **workers)
        return [[batch for batch in loader] for _ in range(3)]

    agree(scenario)


def test_workers_draw_the_same_numbers_from_all_three_generators():
    def scenario(library, data):
        class Draws(data.Dataset):
            def __len__(self):
                return 10

            def __getitem__(self, index):
                info = data.get_worker_info()
                return info.id, info.seed, library.rand(2), random.random(), np.random.rand()

        loader = data.DataLoader(Draws(), batch_size=2, num_workers=2, **FORK)
        return [list(loader), list(loader)]

    agree(scenario)


@pytest.mark.parametrize("drop_last", [False, True])
def test_streams_of_unequal_length_interleave_alike(drop_last):
    def scenario(library, data):
        class Stream(data.IterableDataset):
            def __iter__(self):
                worker = data.get_worker_info().id
                return iter(range(100 * worker, 100 * worker + [9, 1, 14][worker]))

        return list(data.DataLoader(Stream(), batch_size=2, num_workers=3, drop_last=drop_last, **FORK))

    agree(scenario)


@pytest.mark.parametrize("lengths", [[3, 0, 20], [0.3, 0.3, 0.4], [0.5, 0.5]])
def test_random_split(lengths):
    agree(lambda library, data: [part.indices for part in data.random_split(range(23), lengths)])


def test_distributed_sampler():
    def scenario(library, data):
        shares = []
        for size, ranks in [(10, 1), (10, 4), (12, 4), (2, 8), (0, 2)]:
            for options in [{}, dict(shuffle=False), dict(drop_last=True, seed=5)]:
                for rank in range(ranks):
                    sampler = data.DistributedSampler(range(size), ranks, rank, **options)
                    sampler.set_epoch(3)
                    shares.append((len(sampler), list(sampler)))
        return shares

    agree(scenario)


def test_collate_and_convert():
    def scenario(library, data):
        def sample(n):
            numbers = n, n / 3, n > 0, np.float32(n), np.float64(n), np.int16(n), np.bool_(n)
            nested = collections.OrderedDict(pair=Pair(n, "text"), rows=[library.full((2,), n), b"bytes"])
            return {"numbers": numbers, "array": np.full((2, 1), n, np.uint8), "name": str(n), "nested": nested}

        return data.default_collate([sample(0), sample(1), sample(2)]), data.default_convert(sample(1))

    agree(scenario)
