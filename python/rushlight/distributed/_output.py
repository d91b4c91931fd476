"""Where the ranks' output goes: to the launcher's, to files, or to both."""

from __future__ import annotations

import os
import re
import select
import socket
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress, count
from pathlib import Path
from string import Template

# By descriptor, which is also the stream's bit in the values of --redirects and --tee.
_STREAMS = {1: "stdout", 2: "stderr"}

# One value for all ranks, or one for each of some local ranks.
Streams = int | Mapping[int, int]

output_lock = threading.Lock()


def _append(path: Path, data: bytes) -> None:
    # Training goes on if the disk is full.
    with suppress(OSError), path.open("ab") as file:
        file.write(data)


@dataclass
class Route:
    """One stream of one rank. If it is shown, its lines that hold any of the `filters` also go to `filtered`."""

    descriptor: int
    file: Path | None = None
    is_shown: bool = True
    prefix: bytes = b""
    filtered: Path | None = None
    filters: Sequence[bytes] = ()
    _is_within_line: bool = False

    def write(self, data: bytes) -> None:
        if data and self.file is not None:
            _append(self.file, data)
        if not (data and self.is_shown):
            return
        lines = data.splitlines(keepends=True)
        shown = [self.prefix + line if place or not self._is_within_line else line for place, line in enumerate(lines)]
        self._is_within_line = not data.endswith((b"\n", b"\r"))
        # Training also goes on if whoever read the output has gone.
        with output_lock, suppress(OSError):
            if self.filtered is not None:
                wanted = (any(word in line for word in self.filters) for line in lines)
                _append(self.filtered, b"".join(compress(shown, wanted)))
            data = b"".join(shown)
            while data:
                select.select([], [self.descriptor], [])
                data = data[os.write(self.descriptor, data) :]


def _includes(streams: Streams, local_rank: int, descriptor: int) -> bool:
    return bool((streams if isinstance(streams, int) else streams.get(local_rank, 0)) & descriptor)


def _set_aside(log: Path) -> None:
    """An earlier run's log gets the next free number."""
    if log.is_file() and log.stat().st_size:
        names = (log.with_name(f"{log.name}.{number}") for number in count(1))
        log.rename(next(name for name in names if not name.exists()))


@dataclass
class Logs:
    """The launcher's flags about output. Those that torchrun has lay their files out as it does."""

    folder: Path | None
    job: str
    role: str
    redirects: Streams
    tee: Streams
    shown_ranks: Sequence[int]
    prefix: str
    filters: Mapping[int, Sequence[str]]
    # The folder of this run, once it has been made.
    run_folder: Path | None = None

    def routes(self, rank: int, local_rank: int, attempt: int) -> list[Route]:
        is_shown = not self.shown_ranks or local_rank in self.shown_ranks
        if self.redirects or self.tee or any(self.filters.values()):
            return [self._route(descriptor, rank, local_rank, attempt, is_shown) for descriptor in _STREAMS]
        if self.folder is None or self.folder == Path(os.devnull):
            return [Route(descriptor, is_shown=is_shown) for descriptor in _STREAMS]
        log = self.folder / f"{rank}.log"
        if attempt == 0:
            self.folder.mkdir(parents=True, exist_ok=True)
            _set_aside(log)
        return [Route(descriptor, log, is_shown and bool(self.shown_ranks)) for descriptor in _STREAMS]

    def _route(self, descriptor: int, rank: int, local_rank: int, attempt: int, is_shown: bool) -> Route:
        route, stream = Route(descriptor, is_shown=is_shown), _STREAMS[descriptor]
        is_teed, is_redirected = (_includes(given, local_rank, descriptor) for given in (self.tee, self.redirects))
        if is_teed or is_redirected:
            route.file, route.is_shown = self._path(attempt, f"{local_rank}/{stream}.log"), is_shown and is_teed
        if is_teed:
            names = {"role_name": self.role, "local_rank": local_rank, "rank": rank, "hostname": socket.gethostname()}
            route.prefix = os.fsencode(Template(self.prefix).safe_substitute(names))
        if filters := self.filters[descriptor]:
            route.filtered, route.filters = self._path(attempt, f"filtered_{stream}.log"), [*map(os.fsencode, filters)]
        return route

    def _path(self, attempt: int, name: str) -> Path:
        if self.folder == Path(os.devnull):
            return self.folder
        if self.run_folder is None:
            if self.folder is not None:
                self.folder.mkdir(parents=True, exist_ok=True)
            prefix = re.sub(r"[^\w.-]", "_", self.job)[:60]
            self.run_folder = Path(tempfile.mkdtemp(prefix=f"{prefix}_", dir=self.folder))
        path = self.run_folder / f"attempt_{attempt}" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        return path
