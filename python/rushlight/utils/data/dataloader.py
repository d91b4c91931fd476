"""The loader."""

from __future__ import annotations

import multiprocessing
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import repeat
from multiprocessing.context import BaseContext
from typing import Any, Generic, TypeVar

from rushlight._C import Generator
from rushlight.utils.data import _utils
from rushlight.utils.data._epoch import Epoch, InProcess, WithWorkers, close_with
from rushlight.utils.data._fetch import Recipe
from rushlight.utils.data._processes import Processes
from rushlight.utils.data._utils.collate import default_collate, default_convert
from rushlight.utils.data._utils.worker import get_worker_info
from rushlight.utils.data.dataset import Dataset, IterableDataset
from rushlight.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    _count_batches,
    _positive,
)

__all__ = ["DataLoader", "default_collate", "default_convert", "get_worker_info"]

_Sample = TypeVar("_Sample", covariant=True)

# These were built into one another, so a later change would have no effect.
_FIXED = frozenset({"batch_sampler", "batch_size", "dataset", "drop_last", "persistent_workers", "sampler"})
_RUNNING_STATE = ("_kept", "_last_epoch", "_last_seed", "_own_iterator")

# PyTorch's private names, which libraries import.
_BaseDataLoaderIter, _SingleProcessDataLoaderIter, _MultiProcessingDataLoaderIter = Epoch, InProcess, WithWorkers
_collate_fn_t = Callable[[list[_Sample]], Any]
_worker_init_fn_t = Callable[[int], None]


class _DatasetKind:
    Map, Iterable = 0, 1


class _Endless(Sampler[None]):
    """The tasks of a stream, which need no index."""

    def __iter__(self) -> Iterator[None]:
        return repeat(None)


_InfiniteConstantSampler = _Endless


def _context(given: object) -> BaseContext | None:
    if isinstance(given, str):
        return multiprocessing.get_context(given)
    if not isinstance(given, BaseContext | None):
        raise TypeError(f"DataLoader: {given!r} is neither a start method nor a context")
    return given


def _refuse(reason: str, **given: object) -> None:
    if names := [name for name, is_given in given.items() if is_given]:
        raise ValueError(f"DataLoader: {' and '.join(names)} cannot be used {reason}")


class DataLoader(Generic[_Sample]):
    """Iterates over a dataset in batches.

    The order comes from `shuffle`, a `sampler` of indices, or a `batch_sampler` of lists of them. `collate_fn` makes a
    batch of a list of samples; with `batch_size=None` it gets single samples.

    With `num_workers`, that many processes load ahead, each by `prefetch_factor` batches. They start with
    `worker_init_fn(id)`, and last for one epoch, or as long as the loader if they are `persistent_workers`. A batch
    that takes more than `timeout` seconds is an error. With `in_order=False`, batches come as they are ready. The
    datasets and transforms of `rushlight.vision` run on threads instead, with the same results.
    """

    _kept: tuple[int, Processes, Callable[[], None]] | None = None
    _last_epoch: weakref.ref[WithWorkers] | None = None
    _last_seed: int | None = None
    _own_iterator: Epoch | None = None
    __initialized = False

    def __init__(
        self,
        dataset: Dataset[_Sample] | Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Sampler[Any] | Iterable[Any] | None = None,
        batch_sampler: Sampler[list[Any]] | Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: str | BaseContext | None = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        if not hasattr(num_workers, "__index__") or num_workers < 0:
            raise ValueError(f"DataLoader: num_workers should be an integer, 0 or more, not {num_workers!r}")
        if not timeout >= 0:
            raise ValueError(f"DataLoader: timeout should be 0 (none) or a number of seconds, not {timeout!r}")
        if num_workers == 0:
            _refuse(
                "with num_workers=0",
                prefetch_factor=prefetch_factor is not None,
                persistent_workers=persistent_workers,
                multiprocessing_context=multiprocessing_context is not None,
            )
        else:
            prefetch_factor = 2 if prefetch_factor is None else _positive("prefetch_factor", prefetch_factor)

        ordering = {"shuffle": shuffle, "sampler": sampler is not None}
        if isinstance(dataset, IterableDataset):
            _refuse("with an IterableDataset, which has its own order", **ordering, batch_sampler=batch_sampler)
            sampler = _Endless()
        elif batch_sampler is not None:
            _refuse("with a batch_sampler", **ordering, batch_size=batch_size != 1, drop_last=drop_last)
            batch_size = None
        if sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)  # type: ignore[arg-type]
        else:
            _refuse("with a sampler", shuffle=shuffle)
        if batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        else:
            _refuse("with batch_size=None", drop_last=drop_last)

        self.dataset: Any = dataset
        self.batch_size, self.drop_last = batch_size, drop_last
        self.sampler, self.batch_sampler, self.generator = sampler, batch_sampler, generator
        self.collate_fn = collate_fn or (
            _utils.collate.default_collate if self._auto_collation else _utils.collate.default_convert
        )
        self.num_workers, self.prefetch_factor = num_workers, prefetch_factor
        self.timeout, self.in_order = timeout, in_order
        self.worker_init_fn, self.persistent_workers = worker_init_fn, persistent_workers
        self.multiprocessing_context = multiprocessing_context
        self.pin_memory, self.pin_memory_device = pin_memory, pin_memory_device
        self.__initialized = True

    def __setattr__(self, name: str, value: object) -> None:
        if self.__initialized and name in _FIXED:
            raise ValueError(f"the {name} of a DataLoader cannot be changed: make a new loader")
        super().__setattr__(name, _context(value) if name == "multiprocessing_context" else value)

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in _RUNNING_STATE}
        # PyTorch reads these of a loader that it unpickles.
        kinds = {"_dataset_kind": self._dataset_kind, "_DataLoader__multiprocessing_context": None}
        return {**kinds, "_iterator": None, "_IterableDataset_len_called": None, **state}

    def __iter__(self) -> Epoch:
        return self._get_iterator()

    def _get_iterator(self) -> Epoch:
        return WithWorkers(self) if self.num_workers else InProcess(self)

    def __len__(self) -> int:
        """The number of batches. For an `IterableDataset` it is an estimate from the dataset's own length."""
        if self._dataset_kind == _DatasetKind.Iterable:
            return _count_batches(len(self.dataset), self.batch_size or 1, self.drop_last)
        return len(self._index_sampler)

    @cached_property
    def _dataset_kind(self) -> int:
        return _DatasetKind.Iterable if isinstance(self.dataset, IterableDataset) else _DatasetKind.Map

    @property
    def _auto_collation(self) -> bool:
        return self.batch_sampler is not None

    @property
    def _index_sampler(self) -> Any:
        return self.batch_sampler if self._auto_collation else self.sampler

    def _recipe(self) -> Recipe:
        is_stream = self._dataset_kind == _DatasetKind.Iterable
        return Recipe(self.dataset, self.collate_fn, self._auto_collation, is_stream, self.drop_last)

    @property
    def _iterator(self) -> Epoch | None:
        """With persistent workers, the latest epoch. Holding it would make a cycle, and keep the workers too long."""
        if self._own_iterator is not None or self._last_epoch is None or not self.persistent_workers:
            return self._own_iterator
        epoch = self._last_epoch()
        return WithWorkers.finished(self) if epoch is None else epoch

    @_iterator.setter
    def _iterator(self, epoch: Epoch | None) -> None:
        """`None` stops the persistent workers, so that new ones get the dataset as it is now."""
        self._own_iterator = epoch
        if epoch is None:
            self._last_epoch = self._last_seed = None
            self._stop_workers()

    @_iterator.deleter
    def _iterator(self) -> None:
        self._iterator = None

    @property
    def _processes(self) -> Processes | None:
        """The persistent workers, unless they belong to the process that this one was forked from."""
        return self._kept[1] if self._kept is not None and self._kept[0] == os.getpid() else None

    def _stop_workers(self) -> None:
        kept, self._kept = self._kept, None
        if kept is not None:
            kept[2]()

    def _keep(self, processes: Processes) -> None:
        self._stop_workers()
        self._kept = os.getpid(), processes, close_with(self, processes)
