"""NVTX markers for NVIDIA's profilers. The calls are accepted, and have no effect."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

__all__ = ["mark", "range", "range_pop", "range_push"]


def mark(msg: str) -> None:
    """Does nothing."""


range_push = mark


def range_pop() -> None:
    """Does nothing."""


@contextmanager
def range(msg: str, *args: Any, **kwargs: Any) -> Iterator[None]:
    """A context manager or decorator that has no effect."""
    yield
