"""What the streamed datasets share: each rank and worker reads a part of its own."""

import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import partial
from typing import Any

from rushlight import _C, _ops
from rushlight._C import ImageWorkers, RecordStream
from rushlight.utils.data import IterableDataset, get_worker_info
from rushlight.vision import _reading
from rushlight.vision.datasets._base import Function, Location, Threads, VisionDataset, applied, generators, whole_plan
from rushlight.vision.transforms import Compose, _native


class _StreamThreads(Threads):
    def __init__(self, workers: ImageWorkers, drop_last: bool) -> None:
        super().__init__(workers)
        self._drop_last = drop_last
        # For each worker's tasks, the fewest samples that make a batch.
        self._least: defaultdict[int, deque[int]] = defaultdict(deque)

    def submit(self, worker: int, indices: list[None]) -> None:
        self._workers.submit(worker, len(indices))
        self._least[worker].append(len(indices) if self._drop_last else 1)

    def receive(self, worker: int, timeout: float) -> Any:
        least = self._least[worker].popleft()
        if (loaded := self._workers.take(worker, timeout)) is None:
            self._least[worker].appendleft(least)
            return None
        images, labels = loaded
        if len(labels) < least:
            raise StopIteration
        return [images, _C.tensor(labels, device="cpu")]


class ImageStream(IterableDataset[Any], VisionDataset):
    # The samples of all ranks together.
    _total: int

    def __init__(
        self,
        root: Location,
        transform: Function,
        target_transform: Function,
        shuffle: bool,
        buffer_size: int,
        rank: int | None,
        world_size: int | None,
        drop_last: bool,
    ) -> None:
        VisionDataset.__init__(self, root, transform=transform, target_transform=target_transform)
        if buffer_size < 1:
            raise ValueError(f"buffer_size must be positive, not {buffer_size}")
        if (rank is None) != (world_size is None) or not 0 <= (rank or 0) < (1 if world_size is None else world_size):
            raise ValueError(
                f"rank and world_size must be given together, with 0 <= rank < world_size, not {rank} and {world_size}"
            )
        self.shuffle, self.buffer_size, self.drop_last = shuffle, buffer_size, drop_last
        self._follows_group, self._place = rank is None, (rank or 0, world_size or 1)
        self._rank_and_size()

    def _rank_and_size(self) -> tuple[int, int]:
        """The process group may start after the dataset is made. A worker has none, and goes by the last answer."""
        group = sys.modules.get("rushlight.distributed")
        if self._follows_group and group is not None and group.is_initialized():
            self._place = group.get_rank(), group.get_world_size()
        return self._place

    def __getstate__(self) -> dict[str, Any]:
        self._rank_and_size()
        return self.__dict__

    def __len__(self) -> int:
        """The number of samples that this rank reads."""
        rank, ranks = self._rank_and_size()
        return self._total // ranks + (not self.drop_last and rank < self._total % ranks)

    def _records(self, worker: int, workers: int, generator: _C.Generator | None) -> RecordStream:
        """A worker's part of this rank's samples, shuffled if there is a generator."""
        raise NotImplementedError

    def _open(self, worker: int, workers: int, seeding: _C.Generator) -> RecordStream:
        # The order has a generator of its own, so reading ahead does not disturb the transforms' numbers.
        seed = int(_ops.randint(2**62, (1,), generator=seeding, device="cpu")) if self.shuffle else None
        return self._records(worker, workers, None if seed is None else _C.Generator().manual_seed(seed))

    def _sample(self, plan: _native.Plan | None, record: tuple[str, bytes, int]) -> tuple[Any, Any]:
        name, data, label = record
        if plan:
            image = Compose(plan.rest)(plan.pipeline.single((name, data)))
        else:
            image = applied(self.transform, _reading.read(name, data))
        return image, applied(self.target_transform, label)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        worker = get_worker_info()
        records = self._open(*((worker.id, worker.num_workers) if worker else (0, 1)), _C.default_generator)
        return map(partial(self._sample, _native.plan(self.transform, 3)), records)

    def _native_workers(self, seeds: list[int], drop_last: bool) -> Any:
        if (plan := whole_plan(self, 3)) is None:
            return None
        sources = [(own, self._open(worker, len(seeds), own)) for worker, own in enumerate(generators(seeds))]
        return _StreamThreads(plan.pipeline.start(sources), drop_last)


def in_random_order(items: list[Any], generator: _C.Generator) -> list[Any]:
    return [items[place] for place in _C.randperm(len(items), generator=generator, device="cpu").tolist()]
