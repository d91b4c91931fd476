"""The ranks of one machine as processes: their output, their ends, and making sure that none is left."""

from __future__ import annotations

import os
import re
import select
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from rushlight.distributed._output import Route, output_lock

_TAIL_BYTES, _TAIL_LINES = 8192, 20
# A line without an end, such as a prompt, is passed on after this long.
_LINE_PATIENCE = 0.5
_OUTPUT_PATIENCE = 1.0
# Collects process groups, and kills them when its input ends, which it does even if the launcher is killed outright.
_REAPER = 'while read -r group; do groups="$groups -$group"; done; [ -z "$groups" ] || kill -s KILL -- $groups'


class Rank:
    """A process in a group of its own, so that its children can be stopped with it."""

    def __init__(
        self, number: int, command: Sequence[str], environment: Mapping[str, str], routes: Sequence[Route]
    ) -> None:
        self.number, self._tail = number, b""
        # The files that it writes by itself, and where it started in each.
        self.logs: dict[Path, int] = {}
        with ExitStack() as files:
            targets: list[IO[bytes] | int] = []
            for route in routes:
                if route.file is None or route.is_shown:
                    targets.append(subprocess.PIPE)
                else:
                    targets.append(file := files.enter_context(route.file.open("ab")))
                    self.logs[route.file] = file.tell()
            out, err = targets
            self.process = subprocess.Popen(command, env=environment, stdout=out, stderr=err, start_new_session=True)
        self._relays: list[tuple[threading.Thread, IO[bytes], Route]] = []
        for source, route in zip((self.process.stdout, self.process.stderr), routes, strict=True):
            if source is not None:
                relay = threading.Thread(target=self._relay, args=(source, route), daemon=True)
                self._relays.append((relay, source, route))
                relay.start()

    def _relay(self, source: IO[bytes], route: Route) -> None:
        """Pass on whole lines, so that the ranks' lines do not run into each other."""
        unsent, readable = b"", select.poll()
        readable.register(source, select.POLLIN)
        with source:
            while True:
                if unsent and not readable.poll(_LINE_PATIENCE * 1000):
                    route.write(unsent)
                    unsent = b""
                if not (data := os.read(source.fileno(), 65536)):
                    return route.write(unsent)
                self._tail = (self._tail + data)[-_TAIL_BYTES:]
                unsent += data
                end = len(unsent) if len(unsent) > 1 << 20 else max(unsent.rfind(b"\n"), unsent.rfind(b"\r")) + 1
                route.write(unsent[:end])
                unsent = unsent[end:]

    def status(self) -> int | None:
        """The exit status, or minus the signal. The process is not reaped, so that its number stays ours to signal."""
        if not hasattr(os, "waitid"):  # macOS has it from Python 3.13 on
            return self.process.poll()
        ended = os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return ended and (ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status)

    def send_signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)

    def has_output_left(self) -> bool:
        return any(relay.is_alive() for relay, _, _ in self._relays)

    def hand_over_output(self) -> None:
        """A child that outlives the launcher would be killed by writing to a pipe that nobody reads."""
        for _, source, route in self._relays:
            with suppress(OSError, ValueError):  # closed already
                target = route.descriptor if route.is_shown else subprocess.DEVNULL
                subprocess.run(["/bin/sh", "-c", "exec 3<&0; cat <&3 2>&- &"], stdin=source.fileno(), stdout=target)

    def last_lines(self) -> list[str]:
        tail = self._tail
        for log, start in self.logs.items():
            with suppress(OSError), log.open("rb") as file:
                file.seek(max(start, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
                tail += b"\n" + file.read()
        return [line for line in re.split("[\r\n]", tail.decode(errors="replace")) if line.strip()][-_TAIL_LINES:]


class Ranks:
    """A `with` block after which none of the processes that were started in it is left, unless all ended well.

    Ranks get `patience` seconds to end by themselves, say to write a checkpoint, before they are killed.
    """

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self.all: list[Rank] = []
        self.stop_signal = signal.SIGTERM
        self._reaper = subprocess.Popen(
            ["/bin/sh", "-c", _REAPER],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def __enter__(self) -> Ranks:
        return self

    def start(
        self, number: int, command: Sequence[str], environment: Mapping[str, str], routes: Sequence[Route]
    ) -> None:
        self.all.append(Rank(number, command, environment, routes))
        assert self._reaper.stdin is not None
        self._reaper.stdin.write(b"%d\n" % self.all[-1].process.pid)

    def _stop(self) -> None:
        try:
            for rank in self.all:
                rank.send_signal(self.stop_signal)
            deadline = time.monotonic() + self._patience
            while time.monotonic() < deadline and any(rank.status() is None for rank in self.all):
                time.sleep(0.02)
        finally:
            for rank in self.all:
                rank.send_signal(signal.SIGKILL)

    def __exit__(self, *exception: object) -> None:
        # What a finished job has left running, such as an upload of its checkpoint, is meant to go on.
        has_ended_well = all(rank.status() == 0 for rank in self.all)
        try:
            if not has_ended_well:
                self._stop()
        finally:
            self._reaper.kill()
            self._reaper.communicate()
            for rank in self.all:
                rank.process.wait()
        # A child that left its group may hold a pipe open for ever, but a slow reader of our output is waited for.
        deadline = time.monotonic() + _OUTPUT_PATIENCE
        while any(rank.has_output_left() for rank in self.all) and time.monotonic() < deadline:
            time.sleep(0.005)
            if output_lock.locked():
                deadline += 0.005
        for rank in self.all if has_ended_well else ():
            rank.hand_over_output()
