"""Collectives on CPU tensors, through an MPI communicator."""

from __future__ import annotations

import os
import time
import weakref
import zlib
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from rushlight._C import Tensor
from rushlight.distributed._engine import Engine, Transfers
from rushlight.distributed._errors import DistBackendError, named
from rushlight.distributed._runtime import GRACE, Runtime

# A user's tags are moved up by one.
_COLLECTIVE_TAG = 0
_HEADER_BYTES = 160
_LEAVING = "destroy_process_group, or its exit"


def _header(description: str) -> bytes:
    text = description.encode()
    shown = text if len(text) <= _HEADER_BYTES - 4 else text[: _HEADER_BYTES - 7] + b"..."
    return zlib.crc32(text).to_bytes(4) + shown.ljust(_HEADER_BYTES - 4)


class MpiEngine(Engine):
    """`ranks` are the members' numbers in the whole job."""

    def __init__(self, runtime: Runtime, communicator: Any, ranks: Sequence[int], timeout: float) -> None:
        self.runtime, self.mpi, self.communicator = runtime, runtime.mpi, communicator
        self.ranks, self.rank, self.size, self.timeout = ranks, ranks.index(runtime.rank), len(ranks), timeout
        # Why the communicator can no longer be used.
        self.failure: str | None = None
        weakref.finalize(self, _free, runtime, communicator).atexit = False

    @classmethod
    def for_world(cls, runtime: Runtime, timeout: float) -> MpiEngine:
        """On a communicator of our own, so that a script may use `COMM_WORLD` itself."""
        return cls(runtime, runtime.mpi.COMM_WORLD, range(runtime.size), timeout).duplicate()

    def duplicate(self) -> MpiEngine:
        communicator, request = self.communicator.Idup()
        self.wait(request.Test, communicator)
        return MpiEngine(self.runtime, communicator, self.ranks, self.timeout)

    def subgroup(self, ranks: Sequence[int], timeout: float) -> MpiEngine:
        """Called by the members, on the world's engine."""
        everyone = self.communicator.Get_group()
        members = everyone.Incl(ranks)
        communicator = self.communicator.Create_group(members)
        everyone.Free()
        members.Free()
        communicator.Set_errhandler(self.mpi.ERRORS_RETURN)
        return MpiEngine(self.runtime, communicator, ranks, timeout)

    def check_usable(self) -> None:
        if self.failure is not None:
            raise DistBackendError(f"the process group cannot be used after an earlier failure: {self.failure}")
        if self.runtime.process != os.getpid():
            raise DistBackendError("a forked child, such as a loader's worker, cannot use its parent's process group")

    def memory(self, tensor: Tensor) -> list[Any]:
        """Whoever passes this to MPI keeps the tensor alive until the request is complete."""
        return [self.mpi.buffer.fromaddress(tensor.data_ptr(), tensor.nbytes), self.mpi.BYTE]

    def wait(
        self,
        is_complete: Callable[[], bool],
        memory: object,
        size: int = 0,
        timeout: float | None = None,
        peers: Collection[int] | None = None,
    ) -> None:
        timeout = self.timeout if timeout is None else timeout
        try:
            self.runtime.wait(is_complete, timeout, self.ranks if peers is None else peers, size)
        except BaseException as error:
            self.runtime.abandoned.append((self, is_complete, memory))
            if isinstance(error, TimeoutError):
                self.failure = f"rank {self.runtime.rank} timed out after waiting {timeout:g} s for another rank"
                raise DistBackendError(self.failure) from None
            self.failure = str(error) or type(error).__name__
            raise

    def _start_header(self, description: str) -> tuple[Any, bytearray]:
        headers = bytearray(_header(description) * self.size)
        return self.communicator.Iallgather(self.mpi.IN_PLACE, [headers, self.mpi.BYTE]), headers

    def agree(self, description: str, timeout: float | None = None) -> None:
        """Wait for all ranks, and check that they are about to do the same. If not, all raise and nothing is lost."""
        self.check_usable()
        request, headers = self._start_header(description)
        self.wait(request.Test, headers, timeout=timeout)
        if headers == headers[:_HEADER_BYTES] * self.size:
            return
        callers: dict[bytes, list[int]] = {}
        for place, rank in enumerate(self.ranks):
            callers.setdefault(bytes(headers[place * _HEADER_BYTES :][:_HEADER_BYTES]), []).append(rank)
        calls = [f"{named('rank', who)}: {what[4:].decode(errors='replace').strip()}" for what, who in callers.items()]
        if leaving := callers.get(_header(_LEAVING)):
            self.failure = f"{named('rank', leaving)} left the job"
            self.runtime.abandoned.append(self)
            time.sleep(GRACE)
            raise DistBackendError(f"{self.failure}, or destroyed the group, without making this call")
        raise DistBackendError("the ranks made different calls:\n  " + "\n  ".join(calls))

    def leave(self) -> None:
        """Tell the ranks that still wait for this one that it will not come."""
        if self.failure is None and not self.runtime.departed:
            request, headers = self._start_header(_LEAVING)
            self.runtime.take_leave(request, (self, headers))

    def exchange(self, sends: Transfers, receives: Transfers) -> None:
        requests, tensors = [], []
        for start, transfers in ((self.communicator.Irecv, receives), (self.communicator.Isend, sends)):
            # Each rank begins with its next neighbour, so that no link is asked for by all at once.
            for peer, tensor in sorted(transfers, key=lambda transfer: (transfer[0] - self.rank) % self.size):
                if peer != self.rank and tensor.numel():
                    requests.append(start(self.memory(tensor), peer, _COLLECTIVE_TAG))
                    tensors.append(tensor)
        self.wait(partial(self.mpi.Request.Testall, requests), tensors, sum(tensor.nbytes for tensor in tensors))

    def broadcast(self, tensor: Tensor, root: int) -> None:
        self.wait(self.communicator.Ibcast(self.memory(tensor), root).Test, tensor, tensor.nbytes)

    def all_gather(self, output: Tensor, input: Tensor) -> None:
        output.narrow(0, self.rank * input.numel(), input.numel()).copy_(input)
        self.wait(self.communicator.Iallgather(self.mpi.IN_PLACE, self.memory(output)).Test, output, output.nbytes)


def _free(runtime: Runtime, communicator: Any) -> None:
    if communicator != runtime.mpi.COMM_WORLD and runtime.process == os.getpid() and not runtime.is_exiting:
        communicator.Free()
