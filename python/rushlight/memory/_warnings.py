"""Warnings about memory that grows from step to step."""

from __future__ import annotations

import bisect
import weakref
from collections import defaultdict
from collections.abc import Callable

from rushlight import _C
from rushlight._support import frames as _frames
from rushlight.memory import _survey

# Recording allocations is slow, so it stops after this many steps without a new high.
_CALM_STEPS = 50


class LeakWarning(UserWarning):
    """A warning that memory grows with every step."""

    __module__ = "rushlight.memory"


def warn_of_chain(steps: int) -> None:
    """Called by the native module."""
    _frames.warn(
        f"this line ties a tensor to the graphs of at least {steps} earlier steps whose backward has already run, so "
        "none of them can be freed. To add up a loss, use loss.item() or loss.detach(); to carry a state from step "
        "to step, detach() it",
        LeakWarning,
    )


class watch:
    """Watches a loop for leaks: call `step()` in each iteration. If memory keeps rising, it warns once with the line.

    Memory counts as rising when one line has left allocations alive from `patience` different steps, and the total is
    at a new peak. Allocations are recorded only while the total keeps reaching new peaks.
    """

    def __init__(self, device: _C.device | str | int | None = None, patience: int = 8) -> None:
        if patience < 2:
            raise ValueError(f"watch: patience must be at least 2 steps, not {patience}")
        self._device, self._patience = device, patience
        self._highest = _C.memory_stats(device)["live_bytes"]
        self._calm_steps = 0
        self._warned = False
        # While recording: the serial number at which each step began, and how to stop.
        self._starts: list[int] = []
        self._close_ledger: Callable[[], object] = lambda: None

    def step(self) -> None:
        """Mark the end of an iteration."""
        live = _C.memory_stats(self._device)["live_bytes"]
        rose = live > self._highest and not self._warned
        self._highest = max(live, self._highest)
        self._calm_steps = 0 if rose else self._calm_steps + 1
        if rose and not self._starts:
            _C.open_ledger()
            self._close_ledger = weakref.finalize(self, _C.close_ledger)
        if rose or self._starts:
            self._starts.append(_C.next_serial())
        if rose and len(self._starts) > self._patience:
            self._look_for_growth(live)
        if self._calm_steps >= _CALM_STEPS:
            self._stop_recording()

    def _stop_recording(self) -> None:
        self._close_ledger()
        self._starts = []

    def _look_for_growth(self, live: int) -> None:
        survivors, steps_by_line = _survey.survivors(self._starts[0]), defaultdict(set)
        for survivor in survivors:
            steps_by_line[survivor.line].add(bisect.bisect_right(self._starts, survivor.serial))
        growing = [survivor for survivor in survivors if len(steps_by_line[survivor.line]) >= self._patience]
        if growing:
            message = (
                f"live memory keeps rising, and is now {_survey.size_text(live)}. "
                f"The last {len(self._starts) - 1} steps have left behind:{_survey.describe(growing)}"
            )
            self._warned = True
            self._stop_recording()
            _frames.warn(message, LeakWarning)
