"""Many tensors as a few messages, and copying them from one rank to the others."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight.autograd import no_grad
from rushlight.distributed import ProcessGroup, broadcast
from rushlight.distributed._bucket import parts_of


def in_buckets(tensors: Sequence[Tensor], order: Iterable[int], capacity: float, first: float) -> list[list[int]]:
    """The numbers in `order`, in runs of one dtype and device that end once they hold `capacity` bytes."""
    buckets: list[list[int]] = []
    filling: dict[tuple[Any, str], tuple[list[int], float]] = {}
    for number in order:
        tensor = tensors[number]
        kind = tensor.dtype, str(tensor.device)
        bucket, room = filling.get(kind, ([], 0))
        if room <= 0:
            bucket, room = [], capacity if kind in filling else first
            buckets.append(bucket)
        bucket.append(number)
        filling[kind] = bucket, room - tensor.nbytes
    return buckets


@no_grad()
def copy_from_rank(source: int, tensors: Sequence[Tensor], group: ProcessGroup, capacity: float) -> None:
    for bucket in in_buckets(tensors, range(len(tensors)), capacity, capacity) if group.size() > 1 else ():
        members = [tensors[number] for number in bucket]
        if group.rank() == source:
            broadcast(_C.cat([tensor.reshape(-1) for tensor in members]), group=group, group_src=source)
            continue
        flat = members[0].new_empty(sum(tensor.numel() for tensor in members))
        broadcast(flat, group=group, group_src=source)
        for tensor, part in zip(members, parts_of(flat, members), strict=True):
            tensor.data.copy_(part)  # unseen by a graph that has saved it, which is as it is on the source


class FirstRanksBuffers:
    """Rank 0's buffers after a backward pass, kept for a forward pass that a rank may make alone.

    Until then each rank has its own values, which a script may want to add up.
    """

    def __init__(self) -> None:
        self._kept: list[tuple[list[Tensor], list[int], Tensor, Tensor]] = []

    def forget(self) -> None:
        self._kept = []

    @no_grad()
    def fetch(self, buffers: Sequence[Tensor], group: ProcessGroup, capacity: float) -> None:
        self.forget()
        for bucket in in_buckets(buffers, range(len(buffers)), capacity, capacity):
            members = [buffers[number] for number in bucket]
            own = _C.own_handle(_C.cat([buffer.reshape(-1) for buffer in members]))
            first = _C.own_handle(_C.empty_like(own)) if group.rank() else own
            broadcast(first, group=group, group_src=0)
            if group.rank():
                self._kept.append((members, [buffer._version for buffer in members], own, first))

    @no_grad()
    def apply(self) -> None:
        """A buffer that the script has written since, as in loading a checkpoint, stays as it is."""
        for members, versions, own, first in self._kept:
            sizes = [buffer.numel() for buffer in members]
            if sum(sizes) != own.numel():  # one has been resized
                continue
            flats = own.split(sizes), first.split(sizes)
            for buffer, version, before, wanted in zip(members, versions, *flats, strict=True):
                if (buffer._version, buffer.dtype, buffer.device) == (version, own.dtype, own.device):
                    is_unchanged = (buffer.reshape(-1) == before).all()  # writes through `.data` count no version
                    buffer.data.copy_(_C.where(is_unchanged, wanted.view(buffer.shape), buffer))
        self.forget()

    def tensors(self) -> list[Tensor]:
        return [flat for _, _, *flats in self._kept for flat in flats]
