"""PyTorch's dispatch keys, as far as an autocast rule needs them to switch autocast off around its operator."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import Flag, auto

from rushlight.amp import autocast


class DispatchKey(Flag):
    AutocastCPU = auto()
    AutocastCUDA = auto()
    AutocastXPU = auto()


@contextmanager
def excluded(keys: DispatchKey) -> Iterator[None]:
    with ExitStack() as stack:
        for key, device in ((DispatchKey.AutocastCPU, "cpu"), (DispatchKey.AutocastCUDA, "cuda")):
            if key in keys:
                stack.enter_context(autocast(device, enabled=False))
        yield
