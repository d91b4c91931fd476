"""Memory that processes can share: files without a name, which go when their last user does."""

from __future__ import annotations

import io
import os
from typing import Any


class MemoryFile(io.FileIO):
    """It can be an argument of a new process, or go through a `multiprocessing` queue or pipe."""

    @classmethod
    def create(cls) -> MemoryFile:
        # This kind is not in /dev/shm, which containers keep small.
        if hasattr(os, "memfd_create"):
            return cls(os.memfd_create("rushlight"), "r+")
        import tempfile

        with tempfile.TemporaryFile() as file:
            return cls(os.dup(file.fileno()), "r+")

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        from multiprocessing.reduction import DupFd

        return received, (DupFd(self.fileno()),)

    def __del__(self) -> None:
        self.close()


def received(duplicate: Any) -> MemoryFile:
    descriptor = duplicate.detach()
    os.set_inheritable(descriptor, False)
    return MemoryFile(descriptor, "r+")
