"""Control over the tensors that the autograd graph saves for backward."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from rushlight import _C
from rushlight._C import Node, Tensor

__all__ = ["Node", "increment_version", "save_on_cpu", "saved_tensors_hooks"]


def increment_version(tensor: Tensor | Iterable[Tensor]) -> None:
    """Record an in-place change made outside rushlight, such as through NumPy, so that backward can detect it."""
    for written in [tensor] if isinstance(tensor, Tensor) else tensor:
        # A view shares the counter, and an empty one has nothing to overwrite.
        (written._values() if written.layout != _C.strided else written).detach().as_strided((0,), (1,)).zero_()


class saved_tensors_hooks(_C.Switch):
    """A context manager that sets hooks for saved tensors.

    The graph stores `pack_hook(tensor)` for each tensor that it saves, and calls `unpack_hook` on that when backward
    needs the tensor.
    """

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook

    def _change(self) -> tuple[Any, Any, None]:
        return _C.swap_saved_hooks, (self.pack_hook, self.unpack_hook), None


class save_on_cpu(saved_tensors_hooks):
    """A context manager that stores saved tensors on the CPU. Backward moves each back to its device."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        def pack(tensor: Tensor) -> tuple[_C.device, Tensor]:
            kept = tensor.detach().to("cpu", copy=pin_memory)
            return (
                tensor.device,
                kept.pin_memory() if pin_memory and tensor.is_cuda and kept.layout == _C.strided else kept,
            )

        super().__init__(pack, lambda packed: packed[1].to(packed[0], non_blocking=pin_memory))
