"""Collectives on GPU tensors: NCCL, the order of streams, and the watch over what a GPU may never finish."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rushlight import _C, cuda
from rushlight._C import Tensor
from rushlight._ops._common import FLOAT8_TYPES, WIDE_UNSIGNED_TYPES
from rushlight.distributed._engine import BITWISE, Engine, ReduceOp, Transfers
from rushlight.distributed._errors import DistBackendError, named

if TYPE_CHECKING:
    from rushlight.distributed._mpi import MpiEngine

_WATCH_INTERVAL = 0.2
# How much later the core's own watch acts, so that only one of the two speaks.
_WATCH_PRECEDENCE = 1.0
# A peer may have done its part and left while this GPU is still busy with earlier work.
_DEPARTURE_GRACE = 30.0


def why_no_nccl() -> str | None:
    if not cuda.is_available():
        return "there is no GPU"
    ((_, _, remedy, path, _),) = _C.cuda_libraries(["NCCL"])
    return None if path else f"NCCL was not found: {remedy}"


class NcclEngine(Engine):
    """What NCCL has no arithmetic for goes the general way, through its sends and receives."""

    def __init__(self, communicator: _C.NcclCommunicator, rank: int, size: int) -> None:
        self.communicator, self.rank, self.size = communicator, rank, size

    @staticmethod
    def _has_arithmetic(tensor: Tensor, op: ReduceOp) -> bool:
        lacking = (_C.int16, *FLOAT8_TYPES, *WIDE_UNSIGNED_TYPES)
        return tensor.dtype not in lacking and not tensor.is_complex() and op not in BITWISE

    def exchange(self, sends: Transfers, receives: Transfers) -> None:
        real = ([(peer, x) for peer, x in side if peer != self.rank and x.numel()] for side in (sends, receives))
        self.communicator.exchange(*real)

    def broadcast(self, tensor: Tensor, root: int) -> None:
        self.communicator.broadcast(tensor, root)

    def all_gather(self, output: Tensor, input: Tensor) -> None:
        self.communicator.all_gather(output, output.narrow(0, self.rank * len(input), len(input)).copy_(input))

    def all_reduce(self, tensor: Tensor, op: ReduceOp) -> None:
        if not self._has_arithmetic(tensor, op):
            return super().all_reduce(tensor, op)
        self.communicator.all_reduce(tensor, op.name)

    def reduce(self, tensor: Tensor, op: ReduceOp, root: int) -> None:
        if not self._has_arithmetic(tensor, op):
            return super().reduce(tensor, op, root)
        self.communicator.reduce(tensor, op.name, root)

    def reduce_scatter(self, output: Tensor, input: Tensor, op: ReduceOp) -> None:
        if not self._has_arithmetic(input, op):
            return super().reduce_scatter(output, input, op)
        total = _C.empty_like(output)  # the output may lie anywhere in the input
        self.communicator.reduce_scatter(total, input, op.name)
        output.copy_(total)


@dataclass
class _Watched:
    description: str
    start: float = field(default_factory=time.monotonic)
    # None while the host is still queueing it.
    end: cuda.Event | None = None


@dataclass
class Queued:
    """A collective that the GPU has been given."""

    device: _C.device
    end: cuda.Event

    def is_completed(self) -> bool:
        return self.end.query()

    def join(self) -> None:
        cuda.current_stream(self.device).wait_event(self.end)


def _record_use(tensor: Tensor, stream: cuda.Stream) -> None:
    for part in (tensor._indices(), tensor._values()) if tensor.is_sparse else (tensor,):
        part.record_stream(stream)


class Lane:
    """A group's collectives on one GPU. They run in order, whichever stream each is on."""

    def __init__(self, device: _C.device, host: MpiEngine) -> None:
        self._device, self._host = device, host
        self._background = cuda.Stream(device, priority=-1)
        self._last = cuda.Event()
        self._engine: NcclEngine | None = None
        self._watched: deque[_Watched] = deque()
        self._unfinished: _Watched | None = None
        self._closed = threading.Event()

    def ordered(self, task: Callable[[], None], tensors: Sequence[Tensor], in_background: bool) -> Callable[[], Queued]:
        """`task`, to run on any thread, after the work that the caller's stream has now."""
        origin = cuda.current_stream(self._device)
        stream, ready = self._background if in_background else origin, origin.record_event()

        def run() -> Queued:
            with cuda.stream(stream):
                stream.wait_event(ready)
                stream.wait_event(self._last)
                for tensor in tensors if in_background else ():
                    _record_use(tensor, stream)
                try:
                    task()
                finally:
                    self._mark_end(stream)
                for tensor in tensors if in_background else ():
                    if tensor.is_sparse:  # its new parts were made on this stream
                        _record_use(tensor, origin)
            return Queued(self._device, self._last)

        return run

    def _mark_end(self, stream: cuda.Stream) -> None:
        watched, self._unfinished = self._unfinished, None
        # `_watch` can be stalled with the GPU, by the GIL or by a lock in the driver. The core's clock needs neither.
        if watched is not None and self._engine is not None:
            last_words = self._last_words(watched, self._lateness())
            self._engine.communicator.set_deadline(self._host.timeout + _WATCH_PRECEDENCE, last_words)
        self._last = stream.record_event()
        if watched is not None:
            watched.end = self._last

    def _lateness(self) -> str:
        return f"timed out after {self._host.timeout:g} s"

    def _last_words(self, watched: _Watched, problem: str) -> str:
        where = f"{watched.description}, on {self._device} of rank {self._host.runtime.rank}"
        return f"rushlight.distributed: {where}: {problem}. Ending the process."

    def nccl(self, description: str) -> NcclEngine:
        """The engine for a collective that all ranks have agreed on. The first one makes the communicator."""
        self._unfinished = _Watched(description)
        self._watched.append(self._unfinished)
        if self._engine is None:
            threading.Thread(target=self._watch, name="rushlight NCCL watch", daemon=True).start()
            self._engine = self._connect()
        return self._engine

    def _connect(self) -> NcclEngine:
        host, index = self._host, cuda._devices.index_of(self._device)
        if host.runtime.is_one_host:
            os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
        try:
            identifier = _C.NcclCommunicator.unique_id() if host.rank == 0 else bytes(128)
            shared = _C.tensor(list(identifier), dtype=_C.uint8, device="cpu")
            host.broadcast(shared, 0)
            return NcclEngine(
                _C.NcclCommunicator(index, bytes(shared.tolist()), host.rank, host.size), host.rank, host.size
            )
        except RuntimeError as error:
            self._closed.set()
            host.failure = f"NCCL did not start on {self._device}, and each rank needs a GPU of its own: {error}"
            raise DistBackendError(host.failure) from None

    def _problem(self) -> str | None:
        while self._watched and self._watched[0].end is not None and self._watched[0].end.query():
            self._watched.popleft()
        if not self._watched:
            return None
        oldest, host = self._watched[0], self._host
        if self._engine is not None:
            self._engine.communicator.check_health()
        if gone := host.runtime.gone(host.ranks, oldest.start, _DEPARTURE_GRACE):
            return f"{named('rank', gone)} left the job"
        if time.monotonic() - oldest.start > host.timeout:
            return self._lateness()
        return None

    def _watch(self) -> None:
        """Nothing can be raised in a thread that waits for the GPU, and later work would use half a result."""
        while not self._closed.wait(_WATCH_INTERVAL):
            try:
                problem = self._problem()
            except RuntimeError as error:
                problem = str(error)
            if problem is not None and not self._closed.is_set():
                print(self._last_words(self._watched[0], problem), file=sys.stderr, flush=True)
                os._exit(1)

    def synchronize(self) -> None:
        self._last.synchronize()

    def close(self, orderly: bool) -> None:
        try:
            if orderly:
                self.synchronize()
        finally:
            self._closed.set()
            if self._engine is not None:
                self._engine.communicator.close(not orderly)
