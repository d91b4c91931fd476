"""Settings of convolutions on a GPU.

`allow_tf32` (on by default) covers convolutions and recurrent layers. cuDNN is used only if both `opt_in` and `enabled`
are true, since many scripts set `enabled` out of habit. `benchmark` and `deterministic` are accepted and have no
effect, since the algorithm depends only on the shapes.
"""

import sys as _sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from rushlight import _C
from rushlight.backends import _switches

__all__ = [  # noqa: F822 (two are properties of `_Module`)
    "allow_tf32",
    "benchmark",
    "conv",
    "deterministic",
    "enabled",
    "flags",
    "fp32_precision",
    "is_available",
    "opt_in",
    "rnn",
    "version",
]

benchmark = False
deterministic = False
enabled = True
opt_in = _C.cuda_switch("cudnn")


class _Layers:
    fp32_precision = _switches.precision("conv_tf32")


conv = rnn = _Layers()


def is_available() -> bool:
    """Whether the cuDNN library is found."""
    return _C.cuda_libraries(["cuDNN"])[0][3] is not None


def version() -> int | None:
    """The version of the cuDNN library, such as 92400 for 9.24.0, or `None` if it is not found."""
    from ctypes import CDLL

    path = _C.cuda_libraries(["cuDNN"])[0][3]
    return None if path is None else int(CDLL(str(path)).cudnnGetVersion())


@contextmanager
def flags(
    enabled: bool = False, benchmark: bool = False, deterministic: bool = False, allow_tf32: bool = True
) -> Iterator[None]:
    """A context manager that changes these settings temporarily."""
    module = _sys.modules[__name__]
    inner = {"enabled": enabled, "benchmark": benchmark, "deterministic": deterministic, "allow_tf32": allow_tf32}
    outer = {name: getattr(module, name) for name in inner}
    try:
        for name, value in inner.items():
            setattr(module, name, value)
        yield
    finally:
        for name, value in outer.items():
            setattr(module, name, value)


class _Module(ModuleType):
    allow_tf32 = _switches.switch("conv_tf32", "Whether float32 operands may be rounded to TF32.")
    fp32_precision = _switches.precision("conv_tf32")

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        _C.cuda_switch("cudnn", bool(enabled and opt_in))


_sys.modules[__name__].__class__ = _Module
