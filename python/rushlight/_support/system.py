"""What only some operating systems have. Elsewhere these do nothing."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from typing import Any


@cache
def system_module(name: str) -> Any:
    """A module of the standard library such as `fcntl`, or `None` where there is none."""
    try:
        return import_module(name)
    except ImportError:
        return None


def after_fork_in_child(function: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)


def allow_open_files(count: int) -> None:
    """Raises the soft limit as far towards `count` as the system lets it."""
    if (resource := system_module("resource")) is not None:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < count:
            with suppress(OSError, ValueError):  # macOS has a ceiling below its hard limit
                resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))


@contextmanager
def signals_blocked(numbers: Iterable[int]) -> Iterator[None]:
    """They wait until the block ends. A child process inherits that, until it calls `unblock_signals`."""
    posix: Any = signal
    if not hasattr(posix, "pthread_sigmask"):
        yield
        return
    mask = posix.pthread_sigmask(posix.SIG_BLOCK, [])
    try:
        posix.pthread_sigmask(posix.SIG_BLOCK, numbers)
        yield
    finally:
        posix.pthread_sigmask(posix.SIG_SETMASK, mask)


def unblock_signals(numbers: Iterable[int]) -> None:
    posix: Any = signal
    if hasattr(posix, "pthread_sigmask"):
        posix.pthread_sigmask(posix.SIG_UNBLOCK, numbers)
