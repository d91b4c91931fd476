"""Sharing a dataset among the ranks of a job."""

from __future__ import annotations

from collections.abc import Iterator
from importlib import import_module
from itertools import cycle, islice
from typing import Any

from rushlight import _C
from rushlight.utils.data.sampler import Sampler, _count_batches, _positive

__all__ = ["DistributedSampler"]


class DistributedSampler(Sampler[int]):
    """One rank's share of the indices. Call `set_epoch` before each epoch, or every epoch has the same order.

    All shares have the same length: the first few samples come twice, or with `drop_last` the last few not at all.
    `num_replicas` and `rank` default to those of the process group.
    """

    def __init__(
        self,
        dataset: Any,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        if num_replicas is None:
            num_replicas = import_module("rushlight.distributed").get_world_size()
        if rank is None:
            rank = import_module("rushlight.distributed").get_rank()
        self.num_replicas = _positive("num_replicas", num_replicas)
        if not 0 <= rank < self.num_replicas:
            raise ValueError(f"rank {rank} is not one of the {num_replicas} replicas, which count from 0")
        self.dataset, self.rank, self.shuffle, self.seed, self.drop_last = dataset, rank, shuffle, seed, drop_last
        self.epoch = 0
        self.num_samples = _count_batches(len(dataset), self.num_replicas, drop_last)
        self.total_size = self.num_samples * self.num_replicas

    def set_epoch(self, epoch: int) -> None:
        """Chooses the permutation, which is the same on all ranks."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        order = range(len(self.dataset))
        if self.shuffle:
            generator = _C.Generator().manual_seed(self.seed + self.epoch)
            order = _C.randperm(len(order), generator=generator, device="cpu").tolist()
        return islice(cycle(order), self.rank, self.total_size, self.num_replicas)

    def __len__(self) -> int:
        return self.num_samples
