"""The CPU as a device module, for device-agnostic code."""

import typing as _typing

from rushlight._support import missing as _missing

__all__ = ["amp", "current_device", "device_count", "is_available", "is_initialized", "set_device", "synchronize"]


def is_available() -> bool:
    """Always True."""
    return True


is_initialized = is_available


def device_count() -> int:
    """Always 1, however many cores there are."""
    return 1


def current_device() -> str:
    """Always "cpu"."""
    return "cpu"


def set_device(device: object) -> None:
    """Does nothing, since there is only one CPU device."""


def synchronize(device: object = None) -> None:
    """Does nothing, since an operation on the CPU has finished when it returns."""


if _typing.TYPE_CHECKING:
    from rushlight.cpu import amp
else:

    def __getattr__(name: str) -> object:
        if name != "amp":
            raise _missing.missing_attribute(__name__, name)
        from importlib import import_module

        return import_module(f"{__name__}.amp")


_missing.explain_missing_names(__name__)
