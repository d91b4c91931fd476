"""Sharing a loader's worker processes among the epochs that are under way at once."""

from __future__ import annotations

from collections import deque
from typing import Any

from rushlight.utils.data._processes import Processes, WorkerLost
from rushlight.utils.data._worker import Serve


class Lease:
    """One epoch's `Workers`. A worker serves one epoch at a time, and must be claimed before it is given a task."""

    def __init__(self, processes: Processes, seeds: list[int]) -> None:
        self.processes, self._seeds = processes, seeds
        # The batches and errors that another epoch took off the shelves to make room for its own.
        self._set_aside: list[deque[Any]] = [deque() for _ in seeds]
        processes.leases.add(self)

    def holds(self, worker: int) -> bool:
        return self.processes.holders.get(worker) is self

    def claim(self, worker: int, timeout: float) -> bool | None:
        """Takes a step towards holding the worker, and gives `None` if that takes too long."""
        processes = self.processes
        if not processes.owes(worker):
            live = frozenset(lease._seeds[worker] for lease in processes.leases)
            processes.send(worker, Serve(self._seeds[worker], live))
            processes.holders[worker] = self
            return True
        if (holder := processes.holders.get(worker)) is None:  # Its epoch was broken off.
            return None if processes.wait(worker, timeout) is None else True
        try:
            outcome: Any = processes.receive(worker, timeout)
        except WorkerLost:
            raise
        except Exception as error:
            outcome = error.with_traceback(None)
        if outcome is None:
            return None
        holder._set_aside[worker].append(outcome)
        return True

    def submit(self, worker: int, indices: Any) -> None:
        self.processes.submit(worker, indices)

    def receive(self, worker: int, timeout: float) -> tuple[Any] | None:
        if not (waiting := self._set_aside[worker]):
            return self.processes.receive(worker, timeout)
        if isinstance(waiting[0], Exception):
            raise waiting.popleft()
        return waiting.popleft()

    def close(self) -> None:
        self.processes.close()
