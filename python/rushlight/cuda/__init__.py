"""What scripts ask before they choose a device. This build runs on the CPU only."""

from importlib import import_module
from types import ModuleType

__all__ = ["device_count", "is_available", "manual_seed", "manual_seed_all"]


def device_count() -> int:
    """How many GPUs rushlight can use."""
    return 0


def is_available() -> bool:
    """Whether rushlight can use a GPU."""
    return device_count() > 0


def manual_seed(seed: int) -> None:
    """Seed the current GPU's generator. With no GPU there is nothing to do."""


def manual_seed_all(seed: int) -> None:
    """Seed every GPU's generator. With no GPU there is nothing to do."""


def __getattr__(name: str) -> ModuleType:
    # On first use, because `rushlight.amp` imports this package.
    if name == "amp":
        return import_module("rushlight.cuda.amp")
    raise AttributeError(f"module 'rushlight.cuda' has no attribute {name!r}")
