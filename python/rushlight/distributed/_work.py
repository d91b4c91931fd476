"""Collectives that run in the background."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import nullcontext
from datetime import timedelta
from functools import partial
from queue import SimpleQueue
from typing import Any

from rushlight import futures
from rushlight._C import Tensor
from rushlight.distributed._errors import DistBackendError


def seconds(timeout: timedelta) -> float:
    if not isinstance(timeout, timedelta):
        raise TypeError(f"timeout must be a datetime.timedelta, not {type(timeout).__name__}")
    if timeout <= timedelta(0):
        raise ValueError(f"timeout must be positive, not {timeout}")
    return min(timeout.total_seconds(), 1e9)  # locks and sockets take no more


class Work:
    """An operation that was started with `async_op=True`, `isend` or `irecv`."""

    __module__ = "rushlight.distributed"

    def __init__(self, outputs: list[Tensor]) -> None:
        self._outputs = outputs
        self._finished = threading.Event()
        self._error: BaseException | None = None
        # On a GPU, what is left to do once the host has queued the operation.
        self._on_device: Any = None
        self._future: futures.Future[list[Tensor]] | None = None

    def _finishes_within(self, timeout: float | None) -> bool:
        return self._finished.wait(timeout)

    def is_completed(self) -> bool:
        """Whether it has ended, well or not."""
        return self._finishes_within(0) and (self._on_device is None or self._on_device.is_completed())

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Wait for the end, and raise its error if it had one. On a GPU it is the current stream that waits."""
        if not self._finishes_within(seconds(timeout) if timeout else None):
            raise DistBackendError(f"wait: the operation timed out after {timeout}, and is still under way")
        if self._error is not None:
            # A copy, since the traceback leads back to this object.
            raise type(self._error)(*self._error.args)
        if self._on_device is not None:
            self._on_device.join()
        return True

    def result(self) -> list[Tensor]:
        """The tensors that it wrote, after waiting for it."""
        self.wait()
        return list(self._outputs)

    def get_future(self) -> futures.Future[list[Tensor]]:
        """A future for `result()`. Its callbacks run on a thread of their own, except within a communication hook."""
        if self._future is None:
            self._future = futures.Future()
            if (deferred := futures._thread.deferred) is not None:
                deferred.append(partial(self._complete, self._future, None))
            else:
                stream = None
                if self._outputs and self._outputs[0].is_cuda:
                    from rushlight import cuda

                    stream = cuda.stream(cuda.current_stream(self._outputs[0].device))
                arguments = (self._future, stream)
                threading.Thread(target=self._complete, args=arguments, name="rushlight future", daemon=True).start()
        return self._future

    def _complete(self, future: futures.Future[list[Tensor]], stream: Any) -> None:
        with stream or nullcontext():
            try:
                result = self.result()
                if stream is not None and self._on_device is not None:
                    self._on_device.end.synchronize()  # whoever waits for the future may be on any stream
            except Exception as error:
                future.set_exception(error)
            else:
                future.set_result(result)


class Worker:
    """Runs jobs in the order given, on a thread, because MPI makes progress only while somebody polls it."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Work] | None] = SimpleQueue()
        threading.Thread(target=_serve, args=(self._jobs,), name="rushlight collectives", daemon=True).start()

    def submit(self, job: Callable[[], Any], work: Work) -> None:
        self._jobs.put((job, work))

    def __del__(self) -> None:
        self._jobs.put(None)


def _serve(jobs: SimpleQueue[tuple[Callable[[], Any], Work] | None]) -> None:
    while (entry := jobs.get()) is not None:
        job, work = entry
        try:
            work._on_device = job()
        except Exception as error:
            work._error = error.with_traceback(None)
        finished = work._finished
        # Before anyone is woken, so that the caller's reference is the last and frees the memory at a known moment.
        del entry, job, work
        finished.set()
