"""Control over what the graph keeps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight import _C
from rushlight._C import Node, Tensor

__all__ = ["Node", "save_on_cpu", "saved_tensors_hooks"]


class saved_tensors_hooks(_C.Switch):
    """In this block, the graph keeps `pack_hook(tensor)` for each tensor that it saves, and calls `unpack_hook` on
    that when backward needs the tensor."""

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook

    def _change(self) -> tuple[Any, Any, None]:
        return _C.swap_saved_hooks, (self.pack_hook, self.unpack_hook), None


class save_on_cpu(saved_tensors_hooks):
    """In this block, the graph keeps its tensors on the CPU, and backward moves each back to its device."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        def pack(tensor: Tensor) -> tuple[_C.device, Tensor]:
            kept = tensor.detach().to("cpu", copy=pin_memory)
            return tensor.device, kept.pin_memory() if pin_memory and tensor.is_cuda and not kept.is_sparse else kept

        super().__init__(pack, lambda packed: packed[1].to(packed[0], non_blocking=pin_memory))
