"""Running one function in several processes, which stand or fall together."""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

__all__ = [
    "ProcessContext",
    "ProcessException",
    "ProcessExitedException",
    "ProcessRaisedException",
    "SpawnContext",
    "spawn",
    "start_processes",
]

# How long a process has between SIGTERM and SIGKILL.
_SECONDS_TO_END = 5.0
_SECONDS_BETWEEN_LOOKS = 0.5
# Windows waits for no more things at once. The rest are seen at the next look.
_MOST_SOURCES = 60 if sys.platform == "win32" else None


class ProcessException(Exception):
    """Process number `error_index`, with id `pid`, failed."""

    def __init__(self, msg: str, error_index: int, pid: int) -> None:
        super().__init__(msg, error_index, pid)
        self.msg, self.error_index, self.pid, self.error_pid = msg, error_index, pid, pid

    def __str__(self) -> str:
        return self.msg


class ProcessRaisedException(ProcessException):
    """It raised an exception, whose traceback is in the message."""


class ProcessExitedException(ProcessException):
    """It ended with an `exit_code` other than 0, which is negative for a signal."""

    def __init__(
        self, msg: str, error_index: int, error_pid: int, exit_code: int, signal_name: str | None = None
    ) -> None:
        super().__init__(msg, error_index, error_pid)
        self.exit_code, self.signal_name = exit_code, signal_name
        self.args = msg, error_index, error_pid, exit_code, signal_name


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent is not None:
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_SECONDS_TO_END)
        os._exit(1)


def _run(function: Callable[..., object], index: int, args: Iterable[Any], report: Connection) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        function(index, *args)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Exception:
        report.send(traceback.format_exc())
        sys.exit(1)


class ProcessContext:
    """Processes that `start_processes` has started."""

    def __init__(self, processes: list[Any], reports: list[Connection]) -> None:
        self.processes = processes
        self._reports = dict(enumerate(reports))
        self._tracebacks: dict[int, str] = {}  # in the order of their arrival, since the first is the likely cause

    def pids(self) -> list[int]:
        """The processes' ids."""
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        """Waits until a process ends or `timeout` seconds pass, and says whether all have ended.

        If one has failed, this raises, after stopping the others, which first get `grace_period` seconds.
        """
        running = [process for process in self.processes if process.is_alive()]
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while running and self._failed() is None and all(process.is_alive() for process in running):
            left = deadline - time.monotonic()
            # A sentinel alone is not enough: a grandchild may keep it open.
            sources = [*self._reports.values(), *(process.sentinel for process in running)]
            wait(sources[:_MOST_SOURCES], max(0, min(left, _SECONDS_BETWEEN_LOOKS)))
            if left <= 0:
                break
        ended = not any(process.is_alive() for process in self.processes)
        if (index := self._failed()) is not None:
            failure = self._failure(index)
            self._stop(grace_period or 0)
            raise failure
        if ended:
            self._stop(0)
        return ended

    def _failed(self) -> int | None:
        exited = [index for index, process in enumerate(self.processes) if process.exitcode]
        for index, report in list(self._reports.items()):
            if wait([report], 0):  # on Windows, `poll` raises for a pipe that has closed
                with self._reports.pop(index), suppress(EOFError, OSError):
                    self._tracebacks[index] = report.recv()
        # A process that died without a word is the cause of any exceptions in its peers.
        silent = [index for index in exited if index not in self._tracebacks]
        return next(iter([*silent, *self._tracebacks]), None)

    def _failure(self, index: int) -> ProcessException:
        pid, code = self.processes[index].pid, self.processes[index].exitcode
        if index in self._tracebacks:
            message = f"process {index} terminated with the following error:\n{self._tracebacks[index]}"
            return ProcessRaisedException(message, index, pid)
        if code > 0:
            return ProcessExitedException(f"process {index} terminated with exit code {code}", index, pid, code)
        name = {int(known): known.name for known in signal.Signals}.get(-code, str(-code))
        return ProcessExitedException(f"process {index} terminated with signal {name}", index, pid, code, name)

    def _stop(self, grace: float) -> None:
        for seconds, remedy in ((grace, BaseProcess.terminate), (_SECONDS_TO_END, BaseProcess.kill)):
            deadline = time.monotonic() + seconds
            for index, process in enumerate(self.processes):
                # One that has raised is on its way out, and may still have output to flush.
                process.join(max(deadline - time.monotonic(), _SECONDS_BETWEEN_LOOKS * (index in self._tracebacks)))
            for process in self.processes:
                if process.is_alive():
                    remedy(process)
        for process in self.processes:
            process.join()
        while self._reports:
            self._reports.popitem()[1].close()


SpawnContext = ProcessContext


def start_processes(
    fn: Callable[..., object],
    args: Iterable[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Calls `fn(i, *args)` in each of `nprocs` processes, and waits for them, or with `join=False` returns a context.

    When one fails, the others are stopped, and `ProcessRaisedException` or `ProcessExitedException` is raised. They
    also end when this process does. Unless they are forked, `fn` must stand at the top level of a module.
    """
    if nprocs < 0:
        raise ValueError(f"nprocs should be 0 or more, not {nprocs}")
    starter: Any = multiprocessing.get_context(start_method)
    context, args = ProcessContext([], []), tuple(args)
    try:
        for index in range(nprocs):
            context._reports[index], far_end = starter.Pipe(duplex=False)
            with far_end:
                process = starter.Process(target=_run, args=(fn, index, args, far_end), daemon=daemon)
                process.start()
                context.processes.append(process)
        if not join:
            return context
        while not context.join():
            pass
    except BaseException as error:
        # After Ctrl-C the others have had the signal too, and may be saving their work.
        context._stop(_SECONDS_TO_END if isinstance(error, KeyboardInterrupt) else 0)
        raise
    return None


spawn = start_processes
