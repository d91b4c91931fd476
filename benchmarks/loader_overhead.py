"""What the DataLoader itself costs, beside PyTorch's: samples a second from datasets that do next to no work."""

import statistics
import time
from types import ModuleType

import torch

import rushlight

ROUNDS = 3


class Same:
    def __init__(self, sample: object, size: int) -> None:
        self.sample, self.size = sample, size

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> tuple[object, int]:
        return self.sample, index


def loaders(library: ModuleType) -> dict[str, object]:
    data, options = library.utils.data, {"batch_size": 64, "shuffle": True}
    table = data.TensorDataset(library.rand(30_000, 784), library.arange(30_000))
    return {
        "TensorDataset, no workers": data.DataLoader(table, **options),
        "1x28x28, 2 processes": data.DataLoader(Same(library.rand(1, 28, 28), 30_000), num_workers=2, **options),
        "3x224x224, 2 processes": data.DataLoader(Same(library.rand(3, 224, 224), 2560), num_workers=2, **options),
    }


def speed(loader) -> float:
    start = time.perf_counter()
    return sum(len(labels) for _, labels in loader) / (time.perf_counter() - start)


def main() -> None:
    ours, theirs = loaders(rushlight), loaders(torch)
    for name in ours:
        rounds = [(speed(ours[name]), speed(theirs[name])) for _ in range(ROUNDS)]
        mine, other = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name}: {mine:.0f} samples/s, PyTorch {other:.0f}, ratio {mine / other:.1f}")


if __name__ == "__main__":
    main()
