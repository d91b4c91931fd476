"""A set of ranks, and how one collective runs on it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight.distributed._engine import Engine
from rushlight.distributed._errors import DistBackendError
from rushlight.distributed._work import Work, Worker

if TYPE_CHECKING:
    from rushlight.distributed._cuda import Lane
    from rushlight.distributed._mpi import MpiEngine

# Gets the engine, the inputs and the outputs. Dense tensors come flat, and where the engine can reach them.
Job = Callable[[Engine, list[Tensor], list[Tensor]], object]


def held(tensor: Tensor) -> Tensor:
    """A handle outside the graph that neither the user nor a scope can close under a running transfer."""
    return _C.own_handle(tensor.detach())


def staged(tensor: Tensor, on_host: bool) -> Tensor:
    """The elements in one row, copied only if they have to be."""
    tensor = tensor.cpu() if on_host and not tensor.is_cpu else tensor
    return tensor if tensor.is_sparse else tensor.contiguous().view(-1)


def claim(output: Tensor) -> None:
    """Engines write behind the library's back. An empty write refuses read-only memory, and tells the graph."""
    if output.is_sparse:
        return
    if not output.is_contiguous():
        output.copy_(output)  # refused if its elements overlap
    output.unsqueeze(0)[:0].zero_()


def deliver(output: Tensor, written: Tensor) -> None:
    if output.is_sparse:
        output.data = written.to(output.device)
    elif written.device != output.device or not output.is_contiguous():
        output.copy_(written.view(output.shape))


class ProcessGroup:
    """Ranks that take part in collectives together. `init_process_group` and `new_group` make them."""

    __module__ = "rushlight.distributed"

    def __init__(self, host: MpiEngine, backend: str) -> None:
        self._host, self._backend = host, backend
        self._uses_nccl = "nccl" in backend
        self._lanes: dict[_C.device, Lane] = {}
        self._worker: Worker | None = None
        # Set once the last collective that went to the worker has ended.
        self._idle: threading.Event | None = None
        self._turn = threading.Lock()
        self._transfers: list[Work] = []
        self._is_destroyed = False
        # The store that the job started from, which this rank may be serving to the others.
        self._store: object = None

    def rank(self) -> int:
        """This process's number within the group."""
        return self._host.rank

    def size(self) -> int:
        """The number of ranks."""
        return self._host.size

    def __repr__(self) -> str:
        return f"ProcessGroup(backend={self._backend!r}, ranks={list(self._host.ranks)})"

    def __reduce__(self) -> Any:
        raise TypeError("a process group belongs to its process, and cannot be copied or pickled")

    def _drain(self) -> None:
        if self._idle is not None:
            self._idle.wait()

    def _on_host(self, description: str, job: Callable[[MpiEngine], Any]) -> Any:
        """Run a collective that involves none of the user's tensors, on this thread."""
        self._host.check_usable()
        with self._turn:
            self._drain()
            try:
                self._host.agree(description)
                return job(self._host)
            except DistBackendError as error:
                raise DistBackendError(f"{description}: {error}") from None

    def _duplicate(self) -> ProcessGroup:
        """The same ranks, with an order of collectives of its own."""
        return ProcessGroup(self._on_host("a new communicator", lambda host: host.duplicate()), self._backend)

    def _run(
        self,
        description: str,
        job: Job,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        async_op: bool = False,
        timeout: float | None = None,
    ) -> Work | None:
        """Run `job` after the collectives before it, once all ranks have come with the same `description`."""
        self._host.check_usable()
        if (recorder := _C.recorder()) is not None:
            recorder.refuse("a collective")
        if any(tensor.is_meta for tensor in (*inputs, *outputs)):
            raise NotImplementedError("a tensor on the meta device has no values to send, nor room to receive any")
        device = (outputs or inputs)[0].device if outputs or inputs else _C.device("cpu")
        # A sparse result replaces the tensor's parts, so it needs the tensor itself.
        own_outputs = [_C.own_handle(output) if output.is_sparse else held(output) for output in outputs]
        for output in own_outputs:
            claim(output)
        own_inputs = [held(input) for input in inputs]
        on_host = device.type != "cuda" or not self._uses_nccl
        with self._turn:
            lane = self._lane(device) if device.type == "cuda" else None
            if not on_host:
                # Each of a rank's GPUs has a communicator, and they are paired in the order of first use.
                place = list(self._lanes).index(device)
                description += f" on its GPU number {place + 1}" if place else " on a GPU"
            task: Callable[[], Any] = partial(
                self._perform, description, job, own_inputs, own_outputs, None if on_host else lane, timeout
            )
            if lane is not None:
                task = lane.ordered(task, own_inputs + own_outputs, in_background=async_op)
            if not async_op:
                self._drain()
                task()
                return None
            work, self._worker = Work(list(outputs)), self._worker or Worker()
            self._idle = work._finished
            self._worker.submit(task, work)
            return work

    def _lane(self, device: _C.device) -> Lane:
        from rushlight.distributed._cuda import Lane

        if device not in self._lanes:
            self._lanes[device] = Lane(device, self._host)
        return self._lanes[device]

    def _perform(
        self,
        description: str,
        job: Job,
        inputs: list[Tensor],
        outputs: list[Tensor],
        nccl_lane: Lane | None,
        timeout: float | None,
    ) -> None:
        on_host = nccl_lane is None
        try:
            self._host.agree(description, timeout)
            engine = self._host if nccl_lane is None else nccl_lane.nccl(description)
            written = [staged(output, on_host) for output in outputs]
            job(engine, [staged(input, on_host) for input in inputs], written)
        except DistBackendError as error:
            raise DistBackendError(f"{description}: {error}") from None
        for output, result in zip(outputs, written, strict=True):
            deliver(output, result)

    def _destroy(self, orderly: bool) -> None:
        """Finish what is under way, unless the process is failing and must not wait for anyone."""
        self._is_destroyed = True
        if orderly:
            self._drain()
        else:
            self._host.runtime.abandoned.append(self)
        for lane in self._lanes.values():
            lane.close(orderly and self._host.failure is None)
        self._host.runtime.abandoned += [work for work in list(self._transfers) if not work.is_completed()]
        self._transfers.clear()
        self._worker = self._store = None
