"""The older interface of `rushlight.profiler`."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from rushlight import profiler
from rushlight._support import missing as _missing
from rushlight.profiler import record_function

__all__ = ["emit_nvtx", "profile", "record_function"]


def profile(
    enabled: bool = True, *, use_cuda: bool = False, use_device: str | None = None, **options: Any
) -> AbstractContextManager[Any]:
    """`profiler.profile(**options)`, or if not `enabled`, a context manager that yields `None`."""
    return profiler.profile(**options) if enabled else nullcontext()


def emit_nvtx(enabled: bool = True, record_shapes: bool = False) -> AbstractContextManager[None]:
    """A context manager that has no effect: no NVTX ranges are emitted."""
    return nullcontext()


_missing.explain_missing_names(__name__)
