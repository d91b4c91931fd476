"""Loading one batch, in whichever process."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from rushlight.utils.data._utils.collate import default_collate, has_usual_rules
from rushlight.utils.data._workers import Offer
from rushlight.utils.data.dataset import Subset


@dataclass(frozen=True)
class Recipe:
    """All that decides how a task becomes a batch."""

    dataset: Any
    collate: Callable[[Any], Any]
    batched: bool
    is_stream: bool
    drop_last: bool

    def offer(self, name: str) -> Offer | None:
        is_usual = self.batched and self.collate is default_collate and has_usual_rules()
        return Offer.find(self.dataset, name) if is_usual else None


class Finished(BaseException):
    """The stream has no more batches, or nobody wants them. Unlike `StopIteration`, no dataset raises it."""


def _reads_whole_batches(dataset: Any) -> bool:
    while type(dataset) is Subset:
        dataset = dataset.dataset
    return callable(getattr(dataset, "__getitems__", None))


class Fetcher:
    """Loads the batches of one epoch. It asks `stopping` between samples."""

    def __init__(self, recipe: Recipe, stopping: Callable[[], bool] = bool) -> None:
        self._recipe, self._stopping = recipe, stopping
        self._is_stream = recipe.is_stream
        self._offer = None if self._is_stream else recipe.offer("_native_batch")
        self._whole_batches = _reads_whole_batches(recipe.dataset)
        self._stream: Iterator[Any] | None = None
        self._streamed = 0
        self._step: tuple[str, Any] = ("", None)

    def doing(self) -> str:
        """What the last fetch was at when it failed."""
        words, subject = self._step
        return words.format(reprlib.repr(subject))

    def start(self) -> None:
        if self._is_stream and self._stream is None:
            self._step, self._stream = ("starting the dataset's stream", None), iter(())
            self._stream = iter(self._recipe.dataset)

    def fetch(self, indices: Any) -> Any:
        try:
            if self._is_stream:
                return self._from_stream(len(indices) if self._recipe.batched else 1)
            return self._batch(indices) if self._recipe.batched else self._recipe.collate(self._sample(indices))
        except StopIteration as error:
            raise RuntimeError("the dataset or collate_fn raised StopIteration, which would cut the epoch") from error

    def _sample(self, index: Any) -> Any:
        if self._stopping():
            raise Finished
        self._step = "loading the sample at index {}", index
        return self._recipe.dataset[index]

    def _batch(self, indices: Any) -> Any:
        self._step = "loading the samples at indices {}", indices
        if (batch := self._native_batch(indices)) is not None:
            return batch
        if self._whole_batches:
            samples = self._recipe.dataset.__getitems__(indices)
        else:
            samples = [self._sample(index) for index in indices]
        self._step = "collating the samples at indices {}", indices
        return self._recipe.collate(samples)

    def _native_batch(self, indices: Any) -> Any:
        if self._offer is None or not isinstance(indices, list):
            return None
        try:
            positions = self._offer.positions(indices)
        except (IndexError, TypeError, ValueError):
            return None  # The dataset may know what to do with such indices, or else has its own error.
        return self._offer.method(positions)

    def _from_stream(self, wanted: int) -> Any:
        self.start()
        assert self._stream is not None
        recipe, samples = self._recipe, []
        self._step = "reading sample {} of the stream", self._streamed
        for sample in self._stream:
            samples.append(sample)
            self._streamed += 1
            if len(samples) == wanted or self._stopping():
                break
            self._step = self._step[0], self._streamed
        else:
            self._stream = iter(())
        if not samples or self._stopping() or (recipe.drop_last and len(samples) < wanted):
            raise Finished
        self._step = "collating the stream's samples up to {}", self._streamed - 1
        return recipe.collate(samples if recipe.batched else samples[0])
