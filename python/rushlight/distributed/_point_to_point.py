"""Messages between two ranks. They keep no order with the collectives, so any pattern of them is free of deadlock."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from operator import index
from typing import Any

from rushlight._C import Tensor
from rushlight.distributed._collectives import check_dense, described
from rushlight.distributed._errors import DistBackendError
from rushlight.distributed._group import ProcessGroup, claim, deliver, held, staged
from rushlight.distributed._work import Work
from rushlight.distributed._world import Group, member_of, place_of


class _Transfer(Work):
    """`peer` is counted within the group, and is None for a message from anyone."""

    def __init__(self, group: ProcessGroup, tensor: Tensor, peer: int | None, tag: int, is_send: bool) -> None:
        name, host = "send" if is_send else "recv", group._host
        check_dense(name, tensor)
        host.check_usable()
        if not 0 <= index(tag) < (limit := host.mpi.COMM_WORLD.Get_attr(host.mpi.TAG_UB)):
            raise ValueError(f"{name}: tag must be from 0 to {limit - 1}, not {tag}")
        super().__init__([] if is_send else [tensor])
        self._host, self._peer = host, peer
        other = "any rank" if peer is None else f"rank {host.ranks[peer]}"
        self._description = f"{name} of {described(tensor)} {'to' if is_send else 'from'} {other}"
        self._target = None if is_send else held(tensor)
        if self._target is not None:
            claim(self._target)
        self._memory: Tensor | None = held(staged(tensor.detach(), on_host=True))
        start = host.communicator.Isend if is_send else host.communicator.Irecv
        self._request = start(host.memory(self._memory), host.mpi.ANY_SOURCE if peer is None else peer, tag + 1)
        self._status = host.mpi.Status()
        # A future's thread may poll too.
        self._polling, self._has_ended = threading.Lock(), False
        # The group keeps a transfer, and so its memory, even if the user drops it.
        group._transfers[:] = [work for work in list(group._transfers) if not work.is_completed()] + [self]
        self._pending = group._transfers

    def _poll(self) -> bool:
        with self._polling:
            self._has_ended = self._has_ended or self._test()
            return self._has_ended

    def _test(self) -> bool:
        host = self._host
        try:
            if not self._request.Test(self._status):
                return False
        except host.mpi.Exception as error:
            if error.Get_error_class() != host.mpi.ERR_TRUNCATE:
                raise
            self._error = DistBackendError(f"{self._description}: the message is longer than the tensor")
            return True
        if self._target is not None and self._memory is not None:
            self._peer, got = self._status.Get_source(), self._status.Get_count(host.mpi.BYTE)
            if got == self._memory.nbytes:
                deliver(self._target, self._memory)
            else:
                self._error = DistBackendError(f"{self._description}: the message has only {got} bytes")
        return True

    def _poll_while_anyone_is_left(self, start: float) -> bool:
        host = self._host
        if self._poll():
            return True
        if 0 < len(host.runtime.gone(host.ranks, start)) == host.size - 1:
            raise DistBackendError("every other rank left the job")
        return False

    def _finishes_within(self, timeout: float | None) -> bool:
        if (memory := self._memory) is None:
            return True
        host, size = self._host, memory.nbytes
        try:
            if timeout is None:
                host.check_usable()
                if self._peer is None:
                    host.wait(partial(self._poll_while_anyone_is_left, time.monotonic()), self, size, peers=())
                else:
                    host.wait(self._poll, self, size, peers=[host.ranks[self._peer]])
            else:
                host.runtime.wait(self._poll, timeout, ())
        except TimeoutError:
            return False
        except DistBackendError as error:
            raise DistBackendError(f"{self._description}: {error}") from None
        self._memory = self._target = None
        with suppress(ValueError):
            self._pending.remove(self)
        return True

    def _source_rank(self) -> int:
        """The sender's number within the group, as in PyTorch."""
        self.wait()
        assert self._peer is not None
        return self._peer


def isend(
    tensor: Tensor, dst: int | None = None, group: Group = None, tag: int = 0, group_dst: int | None = None
) -> Work | None:
    """Start to send. The tensor must not change until the work has been waited for."""
    if (found := member_of(group)) is None:
        return None
    return _Transfer(found, tensor, place_of(found, "dst", dst, group_dst), tag, is_send=True)


def irecv(
    tensor: Tensor, src: int | None = None, group: Group = None, tag: int = 0, group_src: int | None = None
) -> Work | None:
    """Start to receive into `tensor`, by default from any rank."""
    if (found := member_of(group)) is None:
        return None
    peer = None if src is None and group_src is None else place_of(found, "src", src, group_src)
    return _Transfer(found, tensor, peer, tag, is_send=False)


def send(
    tensor: Tensor, dst: int | None = None, group: Group = None, tag: int = 0, group_dst: int | None = None
) -> None:
    """Send to another rank, and return once the tensor may be changed."""
    if (found := member_of(group)) is not None:
        peer = place_of(found, "dst", dst, group_dst)
        if peer == found.rank():
            raise ValueError("send: a rank cannot wait for a message to itself: use isend")
        _Transfer(found, tensor, peer, tag, is_send=True).wait()


def recv(
    tensor: Tensor, src: int | None = None, group: Group = None, tag: int = 0, group_src: int | None = None
) -> int:
    """Receive into `tensor`, by default from any rank, and return the sender's rank."""
    work = irecv(tensor, src, group, tag, group_src)
    return work._host.ranks[work._source_rank()] if isinstance(work, _Transfer) else -1


@dataclass
class P2POp:
    """One entry for `batch_isend_irecv`. `op` is `isend` or `irecv`."""

    __module__ = "rushlight.distributed"

    op: Callable[..., Any]
    tensor: Tensor
    peer: int | None = None
    group: Group = None
    tag: int = 0
    group_peer: int | None = None

    def __post_init__(self) -> None:
        if self.op not in (isend, irecv):
            raise ValueError(f"P2POp: op must be isend or irecv, not {self.op!r}")


def batch_isend_irecv(p2p_op_list: Sequence[P2POp]) -> list[Work]:
    """Start all the sends and receives, and return their work."""
    started = [entry.op(entry.tensor, entry.peer, entry.group, entry.tag, entry.group_peer) for entry in p2p_op_list]
    return [work for work in started if work is not None]
