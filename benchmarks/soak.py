"""Many small training steps of varying shapes, with injected exceptions and the collector off.

It fails if resident memory grows by 1% or more after the warm-up, or if the number of threads changes. Linux only.
"""

import argparse
import contextlib
import gc
import os
import random
import sys
from pathlib import Path

import rushlight as rl
from rushlight import nn

LARGEST_BATCH, LONGEST = 24, 12


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(50, 8)
        self.features = nn.Sequential(nn.Conv1d(8, 16, 3, padding=1), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1))
        self.lstm = nn.LSTM(16, 16)
        self.head = nn.Linear(16, 4)

    def forward(self, tokens: rl.Tensor) -> rl.Tensor:
        features = self.features(self.embedding(tokens).transpose(1, 2))
        return self.head(self.lstm(features.permute(2, 0, 1))[0][-1])


class Injected(Exception):
    pass


def interrupt(grad: rl.Tensor) -> None:
    raise Injected


def step(model: Model, optimizer: rl.optim.Optimizer, rng: random.Random) -> None:
    """One step, which about one time in six fails: in forward, in the loss, in backward or for lack of memory."""
    batch, fault = rng.randint(2, LARGEST_BATCH), rng.randrange(25)
    optimizer.zero_grad()
    scores = model(rl.randint(50, (batch, rng.randint(1, LONGEST))) + 50 * (fault == 0))
    if fault == 1:
        scores.register_hook(interrupt)
    loss = nn.functional.cross_entropy(scores, rl.randint(4, (batch + (fault == 2),)))
    if fault == 3:
        loss = loss.exp().add_(1)
    if fault == 4 and rng.random() < 0.01:
        rl.empty(2**50)
    loss.backward()
    optimizer.step()


def resident_and_threads() -> tuple[int, int]:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE"), len(os.listdir("/proc/self/task"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200_000)
    parser.add_argument("--warm-up", type=int, default=5_000)
    args = parser.parse_args()

    gc.disable()
    rl.manual_seed(0)
    model, rng = Model(), random.Random(0)
    optimizer = rl.optim.Adam(model.parameters())
    failures = 0

    def run(steps: int) -> tuple[int, int]:
        nonlocal failures
        for number in range(steps):
            try:
                with rl.scope() if number % 8 == 0 else contextlib.nullcontext():
                    step(model, optimizer, rng)
            except (Injected, IndexError, RuntimeError, ValueError):
                failures += 1
        return resident_and_threads()

    # What loads on first use belongs to the warm-up: the thread pool, and the report on a failed allocation.
    rl.ones(512, 512) @ rl.ones(512, 512)
    with contextlib.suppress(rl.OutOfMemoryError):
        rl.empty(2**50)
    (before, threads_before), (after, threads_after) = run(args.warm_up), run(args.steps)
    growth = after / before - 1
    print(f"{args.steps} steps after {args.warm_up} of warm-up, with {failures} exceptions")
    print(f"resident memory: {before / 2**20:.2f} MiB, then {after / 2**20:.2f} MiB ({growth:+.2%})")
    print(f"threads: {threads_before}, then {threads_after}")
    return int(growth >= 0.01 or threads_after != threads_before)


if __name__ == "__main__":
    sys.exit(main())
