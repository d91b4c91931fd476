"""Giving open files and pipes to another process on Windows, with the guarantees that Unix gives.

`multiprocessing` has the receiver take a handle out of the sender, whom it finds by process id. The sender then keeps
the handle if the receiver dies first, and the id may be another program's if the sender does. Here the sender gives it.
"""

from __future__ import annotations

import sys
from typing import Any

if sys.platform == "win32":
    import _winapi
    import msvcrt
    import os
    from multiprocessing.connection import PipeConnection
    from multiprocessing.context import get_spawning_popen
    from multiprocessing.reduction import DupHandle
    from multiprocessing.resource_sharer import _resource_sharer  # type: ignore[attr-defined]

    def _for_child(handle: int) -> int:
        starting: Any = get_spawning_popen()
        return int(starting.duplicate_for_child(handle))

    class DupFd:
        """What `multiprocessing.reduction.DupFd` is on Unix."""

        def __init__(self, descriptor: int) -> None:
            self._handle, self._ticket = 0, None
            if get_spawning_popen() is not None:
                self._handle = _for_child(msvcrt.get_osfhandle(descriptor))
                return
            copy, access = os.dup(descriptor), _winapi.FILE_GENERIC_READ | _winapi.FILE_GENERIC_WRITE
            self._ticket = _resource_sharer.register(
                lambda line, pid: line.send(DupHandle(msvcrt.get_osfhandle(copy), access, pid)), lambda: os.close(copy)
            )

        def detach(self) -> int:
            if self._ticket is not None:
                with _resource_sharer.get_connection(self._ticket) as line:
                    self._handle = line.recv().detach()
            return msvcrt.open_osfhandle(self._handle, os.O_RDWR | os.O_NOINHERIT)

    class ForChild:
        """As an argument of a new process, it arrives as this end of a two-way pipe."""

        def __init__(self, end: Any) -> None:
            self._end = end

        def __reduce__(self) -> tuple[Any, ...]:
            return PipeConnection, (_for_child(self._end.fileno()),)
