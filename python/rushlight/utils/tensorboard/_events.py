"""Event files."""

import itertools
import os
import secrets
import socket
import struct
import time
import weakref
from typing import Any

from rushlight.utils.tensorboard._protos import Event, masked_crc32c

_serial_numbers = itertools.count()


def _checked(data: bytes) -> bytes:
    return data + struct.pack("<I", masked_crc32c(data))


class FileWriter:
    """A new event file in `log_dir`. Each event is written at once, so `max_queue` and `flush_secs` have no effect."""

    def __init__(
        self, log_dir: str | os.PathLike[str], max_queue: int = 10, flush_secs: float = 120, filename_suffix: str = ""
    ) -> None:
        self._folder, self._suffix = os.fspath(log_dir), filename_suffix
        if "://" in self._folder:
            raise NotImplementedError(f"cannot log to the URL {log_dir}: log to a local folder, and copy that")
        self._open()

    def _open(self) -> None:
        os.makedirs(self._folder, exist_ok=True)
        # TensorBoard reads files in the order of their names. Containers may agree in all but the random part.
        writer = f"{socket.gethostname()}.{os.getpid()}.{next(_serial_numbers):06}-{secrets.token_hex(4)}"
        name = f"events.out.tfevents.{int(time.time()):010}.{writer}{self._suffix}"
        self._file = open(os.path.join(self._folder, name), "ab", buffering=0)  # noqa: SIM115
        # Not at exit, where other handlers may still log.
        weakref.finalize(self, self._file.close).atexit = False
        self.add_event(Event(file_version="brain.Event:2"))

    def get_logdir(self) -> str:
        """The file's folder."""
        return self._folder

    def add_event(self, event: Any, step: Any = None, walltime: float | None = None) -> None:
        """Writes an `Event` message."""
        event.wall_time = time.time() if walltime is None else float(walltime)
        if step is not None:
            event.step = int(step)
        body = event.SerializeToString()
        # One write, so that threads and forked processes cannot mix their records.
        record = _checked(struct.pack("<Q", len(body))) + _checked(body)
        while record:
            record = record[self._file.write(record) :]

    def add_summary(self, summary: Any, global_step: Any = None, walltime: float | None = None) -> None:
        """Writes a `Summary` message, whichever package's class it has."""
        event = Event()
        event.summary.MergeFromString(summary.SerializeToString())
        self.add_event(event, global_step, walltime)

    def flush(self) -> None:
        """Does nothing, since each event is written immediately."""

    def close(self) -> None:
        """Closes the file."""
        self._file.close()

    def reopen(self) -> None:
        """Opens a new file after `close`."""
        if self._file.closed:
            self._open()
