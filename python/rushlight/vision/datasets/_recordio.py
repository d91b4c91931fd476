"""RecordIO shards."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

from rushlight import _C
from rushlight._C import RecordStream, scan_shard
from rushlight.vision.datasets._base import Function, Location
from rushlight.vision.datasets._stream import ImageStream, in_random_order

# Beside the shards, it says how many records each has. Other tools' sets lack it.
COUNTS_FILE = "recordio-counts.json"


def shard_name(number: int) -> str:
    return f"data-{number:05}"


def shards_in(folder: Location) -> set[str]:
    return {name for name in os.listdir(folder) if re.fullmatch(r"data-[0-9]{5,}", name)}


def counts_text(counts: Sequence[int]) -> bytes:
    return json.dumps({"records_in_shards": list(counts)}).encode() + b"\n"


def _read_counts(folder: Location) -> list[int] | None:
    path = Path(folder, COUNTS_FILE)
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except (ValueError, RecursionError):
        content = None
    match content:
        case {"records_in_shards": list(counts)} if counts and all(type(count) is int for count in counts):
            return counts
    raise OSError(f"{path} is damaged: restore it, or remove it to read the shards without checking their counts")


def _scan_set(folder: Location) -> dict[str, list[tuple[int, int]]]:
    """The offset and the number of records of each chunk, by its shard's path."""
    present, counts, shards = shards_in(folder), _read_counts(folder), {}
    names = [shard_name(number) for number in range(len(counts) if counts else max(len(present), 1))]
    if missing := [name for name in names if name not in present]:
        raise FileNotFoundError(f"{folder} is not a complete set of RecordIO shards: it has no {missing[0]}")
    if extra := present.difference(names):
        raise OSError(f"{folder} has {min(extra)}, but its {COUNTS_FILE} says that the set ends with {names[-1]}")
    for number, name in enumerate(names):
        path = os.path.abspath(os.path.join(folder, name))
        shards[path] = scan_shard(path)
        found = sum(count for _, count in shards[path])
        if counts and found != counts[number]:
            raise OSError(f"{path} holds {found} records, but {COUNTS_FILE} says that it had {counts[number]}")
        # Only a set's last shard is ever written short.
        if found == 0 and (number == 0 or name != names[-1]):
            raise OSError(f"{path} is empty")
    return shards


class RecordIO(ImageStream):
    """The `(image, label)` pairs in the shards `data-00000`, `data-00001`, ... that `rushlight recordio` writes.

    Each rank and worker reads its own range of records. With `shuffle`, it takes its chunks in random order, and
    shuffles them in a buffer of `buffer_size` files. `rank` and `world_size` are by default the process group's.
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
        # Path, offset, the records before it in its shard and in the set, and its own.
        self._chunks: list[tuple[str, int, int, int, int]] = []
        self._total = 0
        for path, chunks in _scan_set(self.root).items():
            shard_start = self._total
            for offset, count in chunks:
                self._chunks.append((path, offset, self._total - shard_start, self._total, count))
                self._total += count

    def _records(self, worker: int, workers: int, generator: _C.Generator | None) -> RecordStream:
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
