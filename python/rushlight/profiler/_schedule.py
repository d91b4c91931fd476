"""Which steps of a loop are recorded, and what becomes of them."""

import os
import time
from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import Any


class ProfilerActivity(Enum):
    """Accepted by `profile`, which always records every device."""

    CPU = 0
    XPU = 1
    CUDA = 2


class ProfilerAction(Enum):
    """The action that a schedule chooses for one step."""

    NONE = 0
    WARMUP = 1
    RECORD = 2
    RECORD_AND_SAVE = 3


def schedule(
    *, wait: int, warmup: int, active: int, repeat: int = 0, skip_first: int = 0
) -> Callable[[int], ProfilerAction]:
    """A schedule that skips `skip_first` steps, and then runs `repeat` cycles of wait, warm-up and active steps.

    With `repeat=0` the cycles never end.
    """
    if min(wait, warmup, repeat, skip_first) < 0 or active < 1:
        raise ValueError("a schedule needs at least one active step, and no negative count")

    def action_at(step: int) -> ProfilerAction:
        cycle, place = divmod(step - skip_first, wait + warmup + active)
        if cycle < 0 or 0 < repeat <= cycle or place < wait:
            return ProfilerAction.NONE
        if place < wait + warmup:
            return ProfilerAction.WARMUP
        return ProfilerAction.RECORD if place + 1 < wait + warmup + active else ProfilerAction.RECORD_AND_SAVE

    return action_at


def tensorboard_trace_handler(
    dir_name: str | os.PathLike[str], worker_name: str | None = None, use_gzip: bool = False
) -> Callable[[Any], None]:
    """An `on_trace_ready` that writes each recording as a Chrome trace in a folder."""

    def write(profiler: Any) -> None:
        Path(dir_name).mkdir(parents=True, exist_ok=True)
        name = f"{worker_name or os.getpid()}.{time.time_ns()}.pt.trace.json{'.gz' if use_gzip else ''}"
        profiler.export_chrome_trace(Path(dir_name, name))

    return write
