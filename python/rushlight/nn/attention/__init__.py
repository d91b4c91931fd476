"""Causal biases, flex attention, and PyTorch's selection of attention kernels, which has no effect here."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from typing import TYPE_CHECKING

from rushlight._support import missing as _missing

__all__ = ["SDPBackend", "bias", "flex_attention", "sdpa_kernel"]


class SDPBackend(Enum):
    """PyTorch's attention kernels. The choice has no effect here."""

    ERROR = -1
    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3
    OVERRIDEABLE = 4


@contextmanager
def sdpa_kernel(backends: SDPBackend | Sequence[SDPBackend], set_priority: bool = False) -> Iterator[None]:
    """A context manager that has no effect: attention has one implementation on each device."""
    yield


if TYPE_CHECKING:
    from rushlight.nn.attention import bias, flex_attention
else:

    def __getattr__(name: str) -> object:
        if name not in ("bias", "flex_attention"):
            raise _missing.missing_attribute(__name__, name)
        from importlib import import_module

        return import_module(f"{__name__}.{name}")
