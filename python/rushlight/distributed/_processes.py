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
from contextlib import suppress
from pathlib import Path
from typing import IO

# How long ranks get to end by themselves, say to write a checkpoint, before they are killed.
_STOP_PATIENCE = 5.0
_TAIL_BYTES, _TAIL_LINES = 8192, 20
# A line without an end, such as a prompt, is passed on after this long.
_LINE_PATIENCE = 0.5
_OUTPUT_PATIENCE = 1.0
# Collects process groups, and kills them when its input ends, which it does even if the launcher is killed outright.
_REAPER = 'while read -r group; do groups="$groups -$group"; done; [ -z "$groups" ] || kill -s KILL -- $groups'

_output_lock = threading.Lock()


def _pass_on(descriptor: int, data: bytes) -> None:
    # Training goes on if whoever read the output has gone.
    with _output_lock, suppress(OSError):
        while data:
            select.select([], [descriptor], [])
            data = data[os.write(descriptor, data) :]


class Rank:
    """A process in a group of its own, so that its children can be stopped with it."""

    def __init__(self, number: int, command: Sequence[str], environment: Mapping[str, str], log: Path | None) -> None:
        self.number, self.log = number, log
        self._tail = b""
        self._relays: list[threading.Thread] = []
        if log is not None:
            with log.open("ab") as file:
                self._log_start = file.tell()
                self.process = subprocess.Popen(
                    command, env=environment, stdout=file, stderr=file, start_new_session=True
                )
            return
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, env=environment, stdout=pipe, stderr=pipe, start_new_session=True)
        for source, target in ((self.process.stdout, 1), (self.process.stderr, 2)):
            self._relays.append(threading.Thread(target=self._relay, args=(source, target), daemon=True))
            self._relays[-1].start()

    def _relay(self, source: IO[bytes], target: int) -> None:
        """Pass on whole lines, so that the ranks' lines do not run into each other."""
        unsent, readable = b"", select.poll()
        readable.register(source, select.POLLIN)
        with source:
            while True:
                if unsent and not readable.poll(_LINE_PATIENCE * 1000):
                    _pass_on(target, unsent)
                    unsent = b""
                if not (data := os.read(source.fileno(), 65536)):
                    return _pass_on(target, unsent)
                self._tail = (self._tail + data)[-_TAIL_BYTES:]
                unsent += data
                end = len(unsent) if len(unsent) > 1 << 20 else max(unsent.rfind(b"\n"), unsent.rfind(b"\r")) + 1
                _pass_on(target, unsent[:end])
                unsent = unsent[end:]

    def status(self) -> int | None:
        """The exit status, or minus the signal. The process is not reaped, so that its number stays ours to signal."""
        ended = os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return ended and (ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status)

    def send_signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)

    def has_output_left(self) -> bool:
        return any(relay.is_alive() for relay in self._relays)

    def last_lines(self) -> list[str]:
        tail = self._tail
        if self.log is not None:
            with suppress(OSError), self.log.open("rb") as file:
                file.seek(max(self._log_start, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
                tail = file.read()
        return [line for line in re.split("[\r\n]", tail.decode(errors="replace")) if line.strip()][-_TAIL_LINES:]


class Ranks:
    """A `with` block after which none of the processes that were started in it is left."""

    def __init__(self) -> None:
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

    def start(self, number: int, command: Sequence[str], environment: Mapping[str, str], log: Path | None) -> None:
        self.all.append(Rank(number, command, environment, log))
        assert self._reaper.stdin is not None
        self._reaper.stdin.write(b"%d\n" % self.all[-1].process.pid)

    def __exit__(self, *exception: object) -> None:
        try:
            for rank in self.all:
                rank.send_signal(self.stop_signal)
            deadline = time.monotonic() + _STOP_PATIENCE
            while time.monotonic() < deadline and any(rank.status() is None for rank in self.all):
                time.sleep(0.02)
        finally:
            for rank in self.all:
                rank.send_signal(signal.SIGKILL)
            self._reaper.kill()
            self._reaper.communicate()
            for rank in self.all:
                rank.process.wait()
        # A child that left its group may hold a pipe open for ever, but a slow reader of our output is waited for.
        deadline = time.monotonic() + _OUTPUT_PATIENCE
        while any(rank.has_output_left() for rank in self.all) and time.monotonic() < deadline:
            time.sleep(0.005)
            if _output_lock.locked():
                deadline += 0.005
