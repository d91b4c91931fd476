"""Control over what the graph keeps."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from rushlight import _C
from rushlight._C import Node, Tensor

__all__ = ["Node", "saved_tensors_hooks"]


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.stack: list[tuple[Callable[[Tensor], Any], Callable[[Any], Tensor]]] = []


_thread = _ThreadState()


class saved_tensors_hooks:
    """In this block, the graph keeps `pack_hook(tensor)` for each tensor that it saves, and calls `unpack_hook` on
    that when backward needs the tensor."""

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook

    def __enter__(self) -> None:
        _thread.stack.append((self.pack_hook, self.unpack_hook))
        _C.set_saved_hooks(_thread.stack[-1])

    def __exit__(self, *exception: object) -> None:
        _thread.stack.pop()
        _C.set_saved_hooks(_thread.stack[-1] if _thread.stack else None)
