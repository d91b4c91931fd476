"""The standard `multiprocessing`, with `spawn`, and with tensors that go between processes without a copy.

Once this module is imported, a CPU tensor that is put in a queue or given to a child moves to shared memory, and both
sides see the same elements from then on.
"""

import multiprocessing as _standard
import typing as _typing
from multiprocessing import *  # noqa: F403

from rushlight._support import missing as _missing
from rushlight._tensor import sharing as _sharing
from rushlight.multiprocessing.spawn import (
    ProcessContext,
    ProcessException,
    ProcessExitedException,
    ProcessRaisedException,
    SpawnContext,
    spawn,
    start_processes,
)

__all__ = [
    "ProcessContext",
    "ProcessException",
    "ProcessExitedException",
    "ProcessRaisedException",
    "SpawnContext",
    "get_all_sharing_strategies",
    "get_sharing_strategy",
    "set_sharing_strategy",
    "spawn",
    "start_processes",
]
__all__ += _standard.__all__

_sharing.share_all_that_is_sent = True
_strategy = "file_descriptor"


def get_all_sharing_strategies() -> set[str]:
    """The names that `set_sharing_strategy` takes."""
    return {"file_descriptor", "file_system"}


def get_sharing_strategy() -> str:
    """The name last given to `set_sharing_strategy`."""
    return _strategy


def set_sharing_strategy(new_strategy: str) -> None:
    """Changes nothing. Scripts call it so as not to run out of descriptors, and a loader's batches hold none."""
    global _strategy
    if new_strategy not in get_all_sharing_strategies():
        raise ValueError(f"the sharing strategy is 'file_descriptor' or 'file_system', not {new_strategy!r}")
    _strategy = new_strategy


if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name in ("connection", "context", "managers", "pool", "process", "queues", "reduction", "synchronize"):
            return import_module(f"multiprocessing.{name}")
        raise _missing.missing_attribute(__name__, name)


_missing.explain_missing_names(__name__)
