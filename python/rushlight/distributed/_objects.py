"""The collectives on Python objects. They are pickled, so a rank can run code in any other."""

from __future__ import annotations

import ctypes
import pickle
from collections.abc import Sequence
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight.distributed._collectives import gather_numbers
from rushlight.distributed._engine import Engine
from rushlight.distributed._group import ProcessGroup
from rushlight.distributed._point_to_point import recv, send
from rushlight.distributed._world import Group, member_of, place_of


def _room(size: int) -> Tensor:
    return _C.empty(size, dtype=_C.uint8, device="cpu")


def _packed(value: object) -> Tensor:
    data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    tensor = _room(len(data))
    ctypes.memmove(tensor.data_ptr(), data, len(data))
    return tensor


def _unpacked(tensor: Tensor) -> Any:
    return pickle.loads((ctypes.c_char * tensor.numel()).from_address(tensor.data_ptr()))


def _deal(group: ProcessGroup, description: str, outgoing: dict[int, Tensor]) -> dict[int, Any]:
    """Give some ranks a packed object each, and return the objects that came, by sender."""

    def job(host: Engine) -> dict[int, Tensor]:
        sizes = gather_numbers(host, [len(outgoing[peer]) if peer in outgoing else 0 for peer in range(host.size)])
        incoming = {peer: _room(row[host.rank]) for peer, row in enumerate(sizes) if row[host.rank]}
        if host.rank in outgoing:
            incoming[host.rank] = outgoing[host.rank]
        host.exchange(outgoing.items(), incoming.items())
        return incoming

    return {peer: _unpacked(data) for peer, data in group._on_host(description, job).items()}


def _check_length(name: str, values: object, length: int) -> None:
    if not isinstance(values, list) or len(values) != length:
        given = f"of {len(values)}" if isinstance(values, list) else type(values).__name__
        raise ValueError(f"{name} needs a list of {length} entries, not {given}")


def gather_objects(group: ProcessGroup, description: str, value: object) -> list[Any]:
    return list(_deal(group, description, dict.fromkeys(range(group.size()), _packed(value))).values())


def all_gather_object(object_list: list[Any], obj: object, group: Group = None) -> None:
    """Fill `object_list` with each rank's object."""
    if (found := member_of(group)) is not None:
        _check_length("all_gather_object", object_list, found.size())
        object_list[:] = gather_objects(found, "all_gather_object", obj)


def gather_object(
    obj: object,
    object_gather_list: list[Any] | None = None,
    dst: int | None = None,
    group: Group = None,
    group_dst: int | None = None,
) -> None:
    """Fill rank `dst`'s list with each rank's object."""
    if (found := member_of(group)) is None:
        return
    root = place_of(found, "dst", dst, group_dst, default=0)
    if root == found.rank():
        _check_length("gather_object", object_gather_list, found.size())
    gathered = _deal(found, f"gather_object to rank {found._host.ranks[root]}", {root: _packed(obj)})
    if gathered and object_gather_list is not None:
        object_gather_list[:] = gathered.values()


def broadcast_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Group = None,
    device: _C.device | None = None,
    group_src: int | None = None,
) -> None:
    """Replace the entries of every other rank's list by those of rank `src`'s, which has the same length."""
    if (found := member_of(group)) is None:
        return
    root = place_of(found, "src", src, group_src, default=0)
    data = _packed(list(object_list)) if root == found.rank() else _room(0)

    def job(host: Engine) -> Tensor:
        size = gather_numbers(host, [len(data)])[root][0]
        room = data if root == host.rank else _room(size)
        host.broadcast(room, root)
        return room

    received = found._on_host(f"broadcast_object_list of {len(object_list)} from rank {found._host.ranks[root]}", job)
    if root != found.rank():
        object_list[:] = _unpacked(received)


def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: list[Any] | None = None,
    src: int | None = None,
    group: Group = None,
    group_src: int | None = None,
) -> None:
    """Put each rank's entry of rank `src`'s input list first in its output list."""
    if (found := member_of(group)) is None:
        return
    root, outgoing = place_of(found, "src", src, group_src, default=0), {}
    if not isinstance(scatter_object_output_list, list) or not scatter_object_output_list:
        raise ValueError("scatter_object_list needs an output list with at least one entry")
    if root == found.rank():
        _check_length("scatter_object_list", scatter_object_input_list, found.size())
        outgoing = dict(enumerate(map(_packed, scatter_object_input_list or ())))
    description = f"scatter_object_list from rank {found._host.ranks[root]}"
    scatter_object_output_list[0] = _deal(found, description, outgoing)[root]


def send_object_list(
    object_list: Sequence[Any],
    dst: int | None = None,
    group: Group = None,
    device: _C.device | None = None,
    group_dst: int | None = None,
) -> None:
    """Send the objects to a rank that calls `recv_object_list`."""
    data = _packed(list(object_list))
    for tensor in (_C.tensor([len(data)], device="cpu"), data):
        send(tensor, dst, group, group_dst=group_dst)


def recv_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Group = None,
    device: _C.device | None = None,
    group_src: int | None = None,
) -> int:
    """Replace the list's entries by those that `send_object_list` sent, and return the sender's rank."""
    size = _C.zeros(1, dtype=_C.int64, device="cpu")
    sender = recv(size, src, group, group_src=group_src)
    if sender >= 0:
        data = _room(int(size))
        recv(data, sender, group)
        received = _unpacked(data)
        _check_length("recv_object_list", object_list, len(received))
        object_list[:] = received
    return sender
