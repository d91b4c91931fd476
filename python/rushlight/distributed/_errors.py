"""What goes wrong between processes."""

import sys
from collections.abc import Iterable


class DistError(RuntimeError):
    """The base of the errors of `rushlight.distributed`."""

    __module__ = "rushlight.distributed"


class DistBackendError(DistError):
    """A collective failed: the ranks disagreed, one of them left, or the time ran out."""

    __module__ = "rushlight.distributed"


class DistNetworkError(DistError):
    """The start-up service could not listen, could not be reached, or turned this process away."""

    __module__ = "rushlight.distributed"


class DistStoreError(DistError):
    """Not every rank came to the start-up, or a store waited in vain for a key."""

    __module__ = "rushlight.distributed"


class QueueEmptyError(DistStoreError):
    """A store's queue had nothing to take."""

    __module__ = "rushlight.distributed"


def require_system(what: str) -> None:
    if sys.platform == "win32":
        raise DistError(f"{what}: rushlight.distributed does not work on Windows, which has no MPICH. Use Linux or WSL")


def named(role: str, numbers: Iterable[int]) -> str:
    """Such as "rank 1" or "ranks 1, 2 and 5"."""
    words = [str(number) for number in sorted(numbers)]
    if len(words) == 1:
        return f"{role} {words[0]}"
    if len(words) > 9:
        words[8:] = [f"{len(words) - 8} more"]
    return f"{role}s {', '.join(words[:-1])} and {words[-1]}"
