"""Apple's GPUs, for which there is no back end. Scripts ask, and seed every kind of device."""

from rushlight._support import missing as _missing

__all__ = ["device_count", "empty_cache", "is_available", "manual_seed"]


def is_available() -> bool:
    """False."""
    return False


def device_count() -> int:
    """0."""
    return 0


def manual_seed(seed: int) -> None:
    """Does nothing."""


def empty_cache() -> None:
    """Does nothing."""


_missing.explain_missing_names(__name__, "rushlight.mps")
