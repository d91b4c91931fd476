"""One pass over a loader."""

from __future__ import annotations

import os
import time
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from rushlight import cuda
from rushlight.utils.data._fetch import Fetcher, Finished, Recipe
from rushlight.utils.data._lease import Lease
from rushlight.utils.data._processes import Processes, WorkerLost
from rushlight.utils.data._utils.pin_memory import pin_memory
from rushlight.utils.data._workers import Offer, Workers
from rushlight.utils.data.sampler import _draw_seed

if TYPE_CHECKING:
    from rushlight.utils.data.dataloader import DataLoader

# The longest wait between looks at Ctrl-C and at the other workers' health.
_WAIT_SECONDS = 0.1
_UNORDERED_WAIT_SECONDS = 0.001
# Steps of PyTorch's iterators that these do not take.
_ABSENT_STEPS = ("_get_data", "_mark_worker_as_unavailable", "_process_data", "_try_get_data", "_try_put_index")


def close_with(owner: object, workers: Workers | Processes) -> Callable[[], None]:
    """Closes the workers when `owner` goes, at exit, or when the result is called. A forked copy leaves them alone."""
    return weakref.finalize(owner, _close_if_ours, workers, os.getpid())


def _close_if_ours(workers: Workers | Processes, pid: int) -> None:
    if os.getpid() == pid:
        workers.close()


class Epoch:
    """The iterator of a loader.

    Libraries reach into PyTorch's. Its private names mean the same here, and the slots refuse a write to any other.
    """

    __slots__ = ("__weakref__", "_base_seed", "_loader", "_num_yielded", "_pin_memory", "_sampler_iter")
    _sampler_iter: Iterator[Any]

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._attach(loader)
        if loader.pin_memory and not self._pin_memory:
            warnings.warn("pin_memory=True has no effect, since there is no GPU", stacklevel=4)
        self._begin()

    def __init_subclass__(cls) -> None:
        if steps := [name for name in _ABSENT_STEPS if name in vars(cls)]:
            raise NotImplementedError(f"rushlight's loaders never call {steps[0]}: override _next_data instead")

    def _attach(self, loader: DataLoader[Any]) -> None:
        self._loader, self._num_yielded = loader, 0
        self._pin_memory = loader.pin_memory and cuda.is_available()

    def _begin(self) -> None:
        raise NotImplementedError

    def _reset(self, loader: DataLoader[Any], first_iter: bool = False) -> None:
        """Starts a new epoch."""
        self._attach(loader)
        self._begin()

    @property
    def _dataset(self) -> Any:
        return self._loader.dataset

    @property
    def _index_sampler(self) -> Any:
        return self._loader._index_sampler

    @property
    def _num_workers(self) -> int:
        return self._loader.num_workers

    def __iter__(self) -> Self:
        return self

    def _next_index(self) -> Any:
        return next(self._sampler_iter)

    def _next_data(self) -> Any:
        raise NotImplementedError

    def __next__(self) -> Any:
        try:
            batch = self._next_data()
            self._num_yielded += 1
            return batch
        finally:
            del self  # A traceback must not keep the workers alive.

    def next(self) -> Any:
        """The older spelling of `next(iterator)`."""
        return self.__next__()

    def __len__(self) -> int:
        return len(self._loader)

    def __reduce__(self) -> Any:
        raise TypeError("the iterator of a DataLoader cannot be pickled or copied")


class InProcess(Epoch):
    """Loads each batch when it is asked for."""

    __slots__ = ("_fetcher",)

    def _begin(self) -> None:
        self._sampler_iter = iter(self._loader._index_sampler)
        self._base_seed = _draw_seed(self._loader.generator)  # so that the order does not depend on `num_workers`
        self._fetcher = Fetcher(self._loader._recipe())
        self._fetcher.start()

    def _next_data(self) -> Any:
        indices = self._next_index()
        try:
            batch = self._fetcher.fetch(indices)
        except Finished:
            raise StopIteration from None
        except Exception as error:
            error.add_note(f"Raised in a DataLoader, while {self._fetcher.doing()}.")
            raise
        return pin_memory(batch) if self._pin_memory else batch


class WithWorkers(Epoch):
    """Keeps `prefetch_factor` tasks with each worker: whoever delivers a batch gets the next task."""

    __slots__ = ("_due", "_is_stream", "_offer", "_pid", "_pool", "_release")

    @classmethod
    def finished(cls, loader: DataLoader[Any]) -> Self:
        """An epoch that is over, through which the loader's persistent workers can be reached."""
        epoch = cls.__new__(cls)
        epoch._attach(loader)
        return epoch

    def _attach(self, loader: DataLoader[Any]) -> None:
        super()._attach(loader)
        self._due: deque[int] = deque()  # the worker of each outstanding task, oldest first
        self._offer: Offer | None = None
        self._release: Callable[[], None] = _do_nothing
        self._pool: Workers | None = None
        self._pid = os.getpid()

    def _begin(self) -> None:
        loader, recipe = self._loader, self._loader._recipe()
        self._is_stream = recipe.is_stream
        seeds = self._seeds()
        loader._last_epoch = weakref.ref(self)
        try:
            self._start(recipe, seeds)
            for _ in range(loader.prefetch_factor or 1):
                for worker in range(loader.num_workers):
                    self._submit(worker)
        except BaseException:
            self._abort()
            raise

    def _reset(self, loader: DataLoader[Any], first_iter: bool = False) -> None:
        self._finish()
        super()._reset(loader)
        if loader.persistent_workers:
            loader._iterator = self

    def _seeds(self) -> list[int]:
        """The draws here are PyTorch's, which a sampler that shares the generator needs in order to agree with it."""
        loader = self._loader
        self._sampler_iter = iter(loader._index_sampler)
        if loader.persistent_workers and loader._last_seed is not None:
            first = loader._last_seed + loader.num_workers
        else:
            first = _draw_seed(loader.generator)
            self._sampler_iter = iter(loader._index_sampler)
        self._base_seed = loader._last_seed = first
        return list(range(first, first + loader.num_workers))

    def _start(self, recipe: Recipe, seeds: list[int]) -> None:
        loader = self._loader
        offer = recipe.offer("_native_workers") if loader.worker_init_fn is None else None
        if offer is not None and (native := offer.method(seeds, recipe.drop_last)) is not None:
            self._offer, self._pool, self._release = offer, native, close_with(self, native)
            return

        processes, depth = loader._processes, loader.prefetch_factor or 1
        if processes is not None and processes.are(len(seeds), depth):
            self._pool = Lease(processes, seeds)
        else:
            processes = Processes()
            if loader.persistent_workers:
                loader._keep(processes)
            else:
                self._release = close_with(self, processes)
            self._pool = Lease(processes, seeds)
            processes.start(recipe, len(seeds), depth, loader.worker_init_fn, loader.multiprocessing_context)
        for worker in range(len(seeds)):
            self._claim(worker)

    def _claim(self, worker: int) -> None:
        while isinstance(self._pool, Lease) and not self._pool.holds(worker):
            self._patiently(partial(self._pool.claim, worker, _WAIT_SECONDS))

    def _submit(self, worker: int) -> None:
        assert self._pool is not None
        try:
            indices = self._next_index()
        except StopIteration:
            return
        if self._offer is not None and not self._is_stream:
            indices = self._offer.positions(indices)
        self._claim(worker)
        self._pool.submit(worker, indices)
        self._due.append(worker)

    @property
    def _workers(self) -> list[Any]:
        """The worker processes. Threads are not listed."""
        processes = self._pool.processes if isinstance(self._pool, Lease) else self._loader._processes
        return [] if processes is None else processes.running()

    def _shutdown_workers(self) -> None:
        """Ends the epoch and its workers, even persistent ones."""
        if os.getpid() == self._pid:
            self._abort()
            self._loader._stop_workers()

    def _next_data(self) -> Any:
        if os.getpid() != self._pid:
            raise RuntimeError("this DataLoader iterator belongs to the parent process: call iter() on the loader")
        try:
            batch, error = self._advance()
        except BaseException:
            self._abort()
            raise
        if error is None:
            return pin_memory(batch) if self._pin_memory else batch
        # The caller may go on to the next batch. If not, the traceback must not keep the workers alive.
        try:
            raise error
        finally:
            del self, error

    def _advance(self) -> tuple[Any, Exception | None]:
        while self._due:
            worker, batch, error = self._patiently(self._look)
            self._due.remove(worker)
            if not isinstance(error, StopIteration):
                self._submit(worker)
                if not self._due:
                    self._finish()
                return batch, error
        self._finish()
        return None, StopIteration()

    def _patiently(self, look: Callable[[], Any]) -> Any:
        timeout, start = self._loader.timeout, time.monotonic()
        while (found := look()) is None:
            if timeout and time.monotonic() - start >= timeout:
                if isinstance(self._pool, Lease):
                    self._pool.processes.close(grace=0)
                raise WorkerLost(f"DataLoader timed out after {timeout} seconds")
        return found

    def _look(self) -> tuple[int, Any, Exception | None] | None:
        """A worker with its batch or its error, if one comes soon."""
        assert self._pool is not None
        in_order = self._loader.in_order
        wait = min(_WAIT_SECONDS if in_order else _UNORDERED_WAIT_SECONDS, self._loader.timeout or 1)
        for worker in [self._due[0]] if in_order else dict.fromkeys(self._due):
            try:
                result = self._pool.receive(worker, wait)
            except WorkerLost:
                raise
            except Exception as error:
                return worker, None, error.with_traceback(None)
            if result is not None:
                return worker, result if self._offer else result[0], None
        return None

    def _finish(self) -> None:
        self._due.clear()
        self._pool = None
        self._release()

    def _abort(self) -> None:
        """Stops persistent workers too, since a message to or from them may have been cut in two."""
        workers = self._pool
        self._finish()
        if workers is not None:
            workers.close()


def _do_nothing() -> None:
    pass
