"""Memory that processes can share: files that go when their last user does, however that process ends.

On Linux they are in memory only. Elsewhere they are temporary files, which the system keeps in its cache.
"""

from __future__ import annotations

import io
import mmap
import os
import sys
from typing import Any

if sys.platform == "win32":
    from rushlight._support.windows_handles import DupFd
else:
    from multiprocessing.reduction import DupFd


class MemoryFile(io.FileIO):
    """It can be an argument of a new process, or go through a `multiprocessing` queue or pipe.

    The processes also share one position in the file, so reads and writes name their own.
    """

    @classmethod
    def create(cls) -> MemoryFile:
        # This kind is not in /dev/shm, which containers keep small.
        if hasattr(os, "memfd_create"):
            return cls(os.memfd_create("rushlight"), "r+")
        import tempfile

        if sys.platform == "win32":
            path = os.path.join(tempfile.gettempdir(), f"rushlight-{os.urandom(16).hex()}")
            # Unlike `TemporaryFile`, this asks Windows not to write the pages to the disk.
            return cls(path, "x+", opener=lambda path, flags: os.open(path, flags | os.O_TEMPORARY | os.O_SHORT_LIVED))
        with tempfile.TemporaryFile() as file:
            return cls(os.dup(file.fileno()), "r+")

    def reserve(self, size: int) -> None:
        """Grows the file to at least `size` bytes."""
        if os.fstat(self.fileno()).st_size >= size:
            return
        if sys.platform == "win32":
            # A mapping grows the file. `truncate` would write zeros, at a position that another process can move.
            mmap.mmap(self.fileno(), size).close()
            return
        self.truncate(size)
        # Claiming the pages now turns a shortage into an error, where a later write would be killed by SIGBUS.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(self.fileno(), 0, size)

    def write_at(self, position: int, data: memoryview) -> None:
        if hasattr(os, "pwrite"):
            while data:
                count = os.pwrite(self.fileno(), data, position)
                data, position = data[count:], position + count
        elif data:
            self.reserve(end := position + len(data))
            with mmap.mmap(self.fileno(), end) as mapping:
                mapping[position:] = data

    def read_at(self, position: int, room: memoryview) -> None:
        """Fills `room`."""
        if hasattr(os, "preadv"):
            while room and (count := os.preadv(self.fileno(), [room], position)):
                room, position = room[count:], position + count
        elif room and (end := position + len(room)) <= os.fstat(self.fileno()).st_size:
            with mmap.mmap(self.fileno(), end, access=mmap.ACCESS_READ) as mapping, memoryview(mapping) as view:
                room[:] = view[position:]
            return
        if room:
            raise EOFError("the data in shared memory is incomplete")

    def duplicate(self) -> Any:
        """What to pickle, for one other process to pass to `received`."""
        return DupFd(self.fileno())

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return received, (self.duplicate(),)

    def __del__(self) -> None:
        self.close()


def received(duplicate: Any) -> MemoryFile:
    descriptor = duplicate.detach()
    os.set_inheritable(descriptor, False)
    return MemoryFile(descriptor, "r+")
