"""Apple's GPU back end, which rushlight does not have. Scripts can still ask whether it is available."""

__all__ = ["is_available", "is_built"]


def is_available() -> bool:
    """Always false."""
    return False


def is_built() -> bool:
    """Always false."""
    return False
