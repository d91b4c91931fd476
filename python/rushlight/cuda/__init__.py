"""NVIDIA GPUs. The CUDA libraries are loaded when a device is first queried or used, not on import."""

# ruff: noqa: F401, F403

import typing as _typing

from rushlight._C import OutOfMemoryError
from rushlight._ops import tensor_types as _tensor_types
from rushlight._support import missing as _missing
from rushlight.cuda import nvtx
from rushlight.cuda._devices import (
    can_device_access_peer,
    current_device,
    device,
    device_count,
    device_of,
    get_device_capability,
    get_device_name,
    get_device_properties,
    init,
    is_available,
    is_bf16_supported,
    is_initialized,
    is_tf32_supported,
    set_device,
    synchronize,
)
from rushlight.cuda.memory import *
from rushlight.cuda.random import *
from rushlight.cuda.streams import *

# `FloatTensor` and its kin.
globals().update(_tensor_types._cuda_types())

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # On first use, since it only has the older spellings of `rushlight.amp`.
        if name == "amp":
            from importlib import import_module

            return import_module("rushlight.cuda.amp")
        raise _missing.missing_attribute(__name__, name)


_missing.explain_missing_names(__name__)
