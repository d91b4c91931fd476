"""Python's protocols on a tensor: `with`, iteration, `complex`, `repr` and `format`."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterator
from itertools import chain, count
from typing import NamedTuple

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support import frames as _frames
from rushlight._tensor._members import method

_ROWS_AT_ONCE = 1024


class _Block(NamedTuple):
    """An open `with` block: the ids of its tensor and its frame, its thread or task, and its view."""

    tensor: int
    frame: int
    caller: int
    view: weakref.ref[Tensor]


_open_blocks: dict[int, _Block] = {}
_block_numbers = count()


@method
def __enter__(self: Tensor) -> Tensor:
    """A view of the whole tensor, which is closed at the end of the block."""
    view = _C.alias(self)
    _open_blocks[next(_block_numbers)] = _Block(id(self), id(sys._getframe(1)), _frames.caller(), weakref.ref(view))
    return view


@method
def __exit__(self: Tensor, *exception: object) -> None:
    # Threads, tasks and generators may leave their blocks on one tensor in any order.
    frame, caller = id(sys._getframe(1)), _frames.caller()
    ranked = [
        (block.frame == frame, block.caller == caller, number)
        for number, block in _open_blocks.copy().items()
        if block.tensor == id(self)
    ]
    if ranked and (view := _open_blocks.pop(max(ranked)[-1]).view()) is not None:
        view.close()


@method
def __iter__(self: Tensor) -> Iterator[Tensor]:
    if self.dim() == 0:
        raise TypeError("a 0-dim tensor cannot be iterated over")
    # In a graph the rows share one node, so that backward joins their gradients once.
    if (self.requires_grad and _C.is_grad_enabled()) or _C.recorder() is not None or len(self) <= _ROWS_AT_ONCE:
        return iter(self.unbind())
    return chain.from_iterable(part.unbind() for part in self.split(_ROWS_AT_ONCE))


@method
def __complex__(self: Tensor) -> complex:
    return complex(self.item())


@method
def __repr__(self: Tensor) -> str:
    from rushlight._tensor.printing import format_tensor

    was_paused = _C.pause_recorder(True)  # printing a tensor must not fix it in a trace
    try:
        with _C.DisableTorchFunction():
            return format_tensor(self)
    except _C.ClosedTensorError as error:
        return f"<closed tensor: {str(error).partition(': ')[2]}>"
    finally:
        _C.pause_recorder(was_paused)


@method
def __format__(self: Tensor, format_spec: str) -> str:
    if not self.closed and self.dim() == 0 and type(self) is Tensor and not self.is_meta:
        return format(self.item(), format_spec)
    return object.__format__(self, format_spec)
