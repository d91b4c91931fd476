"""What a loader needs of its workers, and how a dataset offers to do their work natively.

A dataset may define two methods, which return `None` to decline:

- `_native_batch(indices)` gives what `default_collate` would make of those samples.
- `_native_workers(seeds, drop_last)` gives `Workers` for one epoch, with one worker for each seed. Their
  batches must equal those of worker processes that start with `manual_seed(seed)`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from rushlight.utils.data.dataset import Subset

_WAYS_TO_READ = ("__getitem__", "__getitems__", "__iter__")


class Workers(Protocol):
    """Numbered workers, each of which does its tasks in order."""

    def submit(self, worker: int, indices: Any) -> None:
        """Adds a task, without waiting. For a stream, `indices` has a `None` for each sample of its next batch."""

    def receive(self, worker: int, timeout: float) -> Any:
        """The result of the worker's oldest task, or `None` if it is not ready in time.

        A task that failed raises its error, and one past the end of a stream raises `StopIteration`.
        """

    def close(self) -> None:
        """Stops the workers, and waits for them. It may be called again."""


class Offer:
    """One of those methods, found under any number of subsets."""

    def __init__(self, method: Callable[..., Any], subsets: list[Subset[Any]], dataset: Any) -> None:
        self.method, self._subsets, self._dataset = method, subsets, dataset

    @staticmethod
    def find(dataset: Any, name: str) -> Offer | None:
        subsets = []
        while type(dataset) is Subset:
            subsets.append(dataset)
            dataset = dataset.dataset
        if type(dataset).__module__.startswith("torchvision.datasets."):
            from rushlight._as_torch.vision.datasets import native_view

            if (view := native_view(dataset)) is not None:
                return Offer(getattr(view, name), subsets, dataset)
        for kind in type(dataset).__mro__:
            if name in vars(kind):
                return Offer(getattr(dataset, name), subsets, dataset)
            if any(way in vars(kind) for way in _WAYS_TO_READ):
                break  # A subclass reads its samples in a way of its own.
        return None

    def positions(self, indices: Iterable[Any]) -> list[int]:
        """The indices as plain positions in the dataset that made the offer."""
        for subset in self._subsets:
            indices = [subset.indices[index] for index in indices]
        positions, size = list(map(operator.index, indices)), len(self._dataset)
        lowest, highest = min(positions), max(positions)
        if lowest < -size or highest >= size:
            raise IndexError(f"index {highest if highest >= size else lowest} is out of range for {size} samples")
        return positions if lowest >= 0 else [position % size for position in positions]
