"""One pass over a loader."""

from __future__ import annotations

import os
import time
import warnings
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import rushlight as rl
from rushlight.utils.data._fetch import Fetcher, Finished, Recipe
from rushlight.utils.data._processes import Processes, WorkerLost
from rushlight.utils.data._utils.collate import pinned
from rushlight.utils.data._workers import Offer, Workers
from rushlight.utils.data.sampler import _draw_seed

if TYPE_CHECKING:
    from rushlight.utils.data.dataloader import DataLoader

# The longest wait between looks at Ctrl-C and at the other workers' health.
_WAIT_SECONDS = 0.1
_UNORDERED_WAIT_SECONDS = 0.001
_NO_MORE = object()


def close_with(owner: object, workers: Workers) -> Callable[[], None]:
    """Closes the workers when `owner` goes, at exit, or when the result is called. A forked copy leaves them alone."""
    return weakref.finalize(owner, _close_if_ours, workers, os.getpid())


def _close_if_ours(workers: Workers, pid: int) -> None:
    if os.getpid() == pid:
        workers.close()


class Epoch:
    """The iterator of a loader."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._loader = loader
        self._tasks = iter(loader._task_source)
        self._pin = loader.pin_memory and rl.cuda.is_available()
        if loader.pin_memory and not self._pin:
            warnings.warn("pin_memory=True has no effect, since there is no GPU", stacklevel=4)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self._loader)

    def __reduce__(self) -> Any:
        raise TypeError("the iterator of a DataLoader cannot be pickled or copied")


class InProcess(Epoch):
    """Loads each batch when it is asked for."""

    def __init__(self, loader: DataLoader[Any], recipe: Recipe) -> None:
        super().__init__(loader)
        _draw_seed(loader.generator)  # unused, so that the order does not depend on `num_workers`
        self._fetcher = Fetcher(recipe)
        self._fetcher.start()

    def __next__(self) -> Any:
        indices = next(self._tasks)
        try:
            batch = self._fetcher.fetch(indices)
        except Finished:
            raise StopIteration from None
        except Exception as error:
            error.add_note(f"Raised in a DataLoader, while {self._fetcher.doing()}.")
            raise
        return pinned(batch) if self._pin else batch


class WithWorkers(Epoch):
    """Keeps `prefetch_factor` tasks with each worker: whoever delivers a batch gets the next task."""

    def __init__(self, loader: DataLoader[Any], recipe: Recipe) -> None:
        super().__init__(loader)
        self._due: deque[int] = deque()  # the worker of each outstanding task, oldest first
        self._offer: Offer | None = None
        self._is_stream = recipe.is_stream
        self._release: Callable[[], None] = _do_nothing
        self._workers: Workers | None = None
        self._pid = os.getpid()
        seeds = self._seeds()
        try:
            self._start(recipe, seeds)
            for _ in range(loader.prefetch_factor or 1):
                for worker in range(loader.num_workers):
                    self._submit(worker)
        except BaseException:
            self._abort()
            raise

    def _seeds(self) -> list[int]:
        """The draws here are PyTorch's, which a sampler that shares the generator needs in order to agree with it."""
        loader = self._loader
        if loader.persistent_workers and loader._last_seed is not None:
            first = loader._last_seed + loader.num_workers
        else:
            first = _draw_seed(loader.generator)
            self._tasks = iter(loader._task_source)
        loader._last_seed = first
        return list(range(first, first + loader.num_workers))

    def _start(self, recipe: Recipe, seeds: list[int]) -> None:
        loader = self._loader
        earlier = None if loader._last_epoch is None else loader._last_epoch()
        if earlier is not None and loader.persistent_workers:
            earlier._finish()
        loader._last_epoch = weakref.ref(self)

        offer = recipe.offer("_native_workers") if loader.worker_init_fn is None else None
        if offer is not None and (native := offer.method(seeds, recipe.batch_size, recipe.drop_last)) is not None:
            self._offer, self._workers, self._release = offer, native, close_with(self, native)
            return

        processes, depth = loader._processes, loader.prefetch_factor or 1
        if processes is None or not processes.are(len(seeds), depth):
            processes = Processes()
            if loader.persistent_workers:
                loader._keep(processes)
            else:
                self._release = close_with(self, processes)
            self._workers = processes
            processes.start(recipe, len(seeds), depth, loader.worker_init_fn, loader.multiprocessing_context)
        self._workers = processes
        for worker in range(len(seeds)):
            while processes.owes(worker):  # from an epoch that was broken off
                self._patiently(partial(processes.wait, worker, _WAIT_SECONDS))
        processes.begin_epoch(seeds)

    def _submit(self, worker: int) -> None:
        indices = next(self._tasks, _NO_MORE)
        if indices is not _NO_MORE and self._workers is not None:
            if self._offer is not None and not self._is_stream:
                indices = self._offer.positions(indices)  # type: ignore[arg-type]
            self._workers.submit(worker, indices)
            self._due.append(worker)

    def __next__(self) -> Any:
        if os.getpid() != self._pid:
            raise RuntimeError("this DataLoader iterator belongs to the parent process: call iter() on the loader")
        try:
            batch, error = self._advance()
        except BaseException:
            self._abort()
            raise
        if error is None:
            return pinned(batch) if self._pin else batch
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
                if isinstance(self._workers, Processes):
                    self._workers.close(grace=0)
                raise WorkerLost(f"DataLoader timed out after {timeout} seconds")
        return found

    def _look(self) -> tuple[int, Any, Exception | None] | None:
        """A worker with its batch or its error, if one comes soon."""
        assert self._workers is not None
        in_order = self._loader.in_order
        wait = min(_WAIT_SECONDS if in_order else _UNORDERED_WAIT_SECONDS, self._loader.timeout or 1)
        for worker in [self._due[0]] if in_order else dict.fromkeys(self._due):
            try:
                result = self._workers.receive(worker, wait)
            except WorkerLost:
                raise
            except Exception as error:
                return worker, None, error.with_traceback(None)
            if result is not None:
                return worker, result if self._offer else result[0], None
        return None

    def _finish(self) -> None:
        self._due.clear()
        self._workers = None
        self._release()

    def _abort(self) -> None:
        """Stops persistent workers too, since a message to or from them may have been cut in two."""
        workers = self._workers
        self._finish()
        if workers is not None:
            workers.close()


def _do_nothing() -> None:
    pass
