"""Apple's GPUs, which scripts ask about and rushlight does not use."""

__all__ = ["is_available", "is_built"]


def is_available() -> bool:
    """Always false."""
    return False


def is_built() -> bool:
    """Always false."""
    return False
