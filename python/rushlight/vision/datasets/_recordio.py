"""RecordIO shards."""

import os
import re

import rushlight as rl
from rushlight._C import RecordStream, scan_shard
from rushlight.vision.datasets._base import Function, Location
from rushlight.vision.datasets._stream import ImageStream, in_random_order


def shard_name(number: int) -> str:
    return f"data-{number:05}"


def shards_in(folder: Location) -> set[str]:
    return {name for name in os.listdir(folder) if re.fullmatch(r"data-[0-9]{5,}", name)}


class RecordIO(ImageStream):
    """The `(image, label)` pairs in the shards `data-00000`, `data-00001`, ... that `rushlight recordio` writes.

    Each rank and worker reads a run of records of its own. With `shuffle`, it takes its chunks in random order, and
    mixes them in a buffer of `buffer_size` files. `rank` and `world_size` are by default the process group's.
    `drop_last` gives all ranks equally many samples, by leaving out fewer than `world_size`.
    """

    def __init__(
        self,
        folder: Location,
        transform: Function = None,
        target_transform: Function = None,
        *,
        shuffle: bool = False,
        buffer_size: int = 1000,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool = False,
    ) -> None:
        super().__init__(folder, transform, target_transform, shuffle, buffer_size, rank, world_size, drop_last)
        present = shards_in(self.root)
        # Path, offset, the records before it in its shard and in the set, and its own.
        self._chunks: list[tuple[str, int, int, int, int]] = []
        self._total = 0
        for name in map(shard_name, range(max(len(present), 1))):
            if name not in present:
                raise FileNotFoundError(f"{self.root} is not a whole set of RecordIO shards: it has no {name}")
            path, shard_start = os.path.abspath(os.path.join(self.root, name)), self._total
            for offset, count in scan_shard(path):
                self._chunks.append((path, offset, self._total - shard_start, self._total, count))
                self._total += count

    def _records(self, worker: int, workers: int, generator: rl.Generator | None) -> RecordStream:
        (rank, ranks), share = self._rank_and_size(), len(self)
        first = rank * (self._total // ranks) + (0 if self.drop_last else min(rank, self._total % ranks))
        start, end = (first + share * part // workers for part in (worker, worker + 1))
        pieces = [
            (path, offset, in_shard, max(start - before, 0), min(end - before, count))
            for path, offset, in_shard, before, count in self._chunks
            if before < end and start < before + count
        ]
        if generator is None:
            return RecordStream.of_shards(pieces)
        return RecordStream.of_shards(in_random_order(pieces, generator)).shuffled(self.buffer_size, generator)
