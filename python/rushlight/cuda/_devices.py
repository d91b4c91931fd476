"""Which GPUs there are, and which one "cuda" means."""

import functools
import operator
import warnings
from dataclasses import dataclass
from typing import Self

from rushlight import _C
from rushlight._C import Tensor

Device = _C.device | str | int | None


def index_of(device: Device) -> int:
    """The number of the GPU that `device` names. `None` and a bare "cuda" are the current one."""
    if device is None:
        return _C.cuda_current_device()
    named = _C.device(device if isinstance(device, str | _C.device) else operator.index(device))
    if named.type != "cuda":
        raise ValueError(f"expected a CUDA device, not {named}")
    return _C.cuda_current_device() if named.index is None else named.index


@functools.cache
def device_count() -> int:
    """The number of available GPUs."""
    try:
        return _C.cuda_device_count()
    except RuntimeError as error:
        # Having no GPU is normal. Having one that cannot be used would send a script to the CPU in silence.
        if _C.cuda_libraries(["the NVIDIA driver"])[0][3] is not None and "sees no GPU" not in str(error):
            warnings.warn(str(error), stacklevel=3)
        return 0


def is_available() -> bool:
    """Whether a GPU is available. If it is not, `rushlight doctor` says why."""
    return device_count() > 0


def init() -> None:
    """Initialise the current GPU now instead of on first use."""
    _C.cuda_start(_C.cuda_current_device())


def is_initialized() -> bool:
    """Whether any GPU has been used."""
    return bool(_C.cuda_started())


def current_device() -> int:
    """The index of this thread's current GPU."""
    _C.cuda_device_count()
    return _C.cuda_current_device()


def _is_no_device(device: Device) -> bool:
    return isinstance(device, int) and device < 0


def set_device(device: Device) -> None:
    """Set this thread's current GPU. A negative index has no effect."""
    if not _is_no_device(device):
        _C.cuda_set_device(index_of(device))


class device:
    """A context manager that sets the current GPU. `None` or a negative index has no effect."""

    def __init__(self, device: Device) -> None:
        self.idx = -1 if device is None or _is_no_device(device) else index_of(device)
        self._outer: list[int] = []

    def __enter__(self) -> Self:
        outer = _C.cuda_current_device()
        set_device(self.idx)
        self._outer.append(outer if self.idx >= 0 else -1)
        return self

    def __exit__(self, *exception: object) -> None:
        set_device(self._outer.pop())


class device_of(device):
    """A context manager that makes a tensor's GPU the current one. It has no effect for other devices."""

    def __init__(self, obj: Tensor) -> None:
        super().__init__(obj.device if obj.is_cuda else None)


def synchronize(device: Device = None) -> None:
    """Wait for all work on a GPU, and raise any error that occurred in it."""
    _C.cuda_synchronize(index_of(device))


@dataclass(frozen=True)
class _DeviceProperties:
    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int
    warp_size: int = 32


def get_device_properties(device: Device = None) -> _DeviceProperties:
    """A GPU's `name`, `major` and `minor` capability, `total_memory` and `multi_processor_count`."""
    return _DeviceProperties(*_C.cuda_properties(index_of(device)))


def get_device_name(device: Device = None) -> str:
    """A GPU's product name."""
    return get_device_properties(device).name


def get_device_capability(device: Device = None) -> tuple[int, int]:
    """A GPU's compute capability, as major and minor."""
    properties = get_device_properties(device)
    return properties.major, properties.minor


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether the current GPU supports bfloat16. All do, and from compute capability 8.0 they use tensor cores."""
    return is_available() and (including_emulation or is_tf32_supported())


def is_tf32_supported() -> bool:
    """Whether the current GPU has TF32 tensor cores."""
    return is_available() and get_device_capability()[0] >= 8


def can_device_access_peer(device: Device, peer_device: Device) -> bool:
    """Whether copies between two GPUs go directly, not through the host."""
    return _C.cuda_can_access(index_of(device), index_of(peer_device))
