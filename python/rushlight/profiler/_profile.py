"""Turning the recording on and off."""

from __future__ import annotations

import gzip
import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Self

from rushlight import _C
from rushlight.nn.modules.module import Module, register_module_forward_hook, register_module_forward_pre_hook
from rushlight.profiler._events import Averages, Event, Kind, Mark, ModuleAverages, by_module, by_name, nest
from rushlight.profiler._schedule import ProfilerAction, ProfilerActivity


class _Recording:
    """The core times operations and nodes. This adds module calls and labels."""

    current: _Recording | None = None

    def __init__(self, with_shapes: bool) -> None:
        if not _C.profiler_start(with_shapes):
            raise RuntimeError("another profiler is recording: stop it first")
        _Recording.current = self
        self.events: list[Event] = []
        self.names: dict[int, str] = {}
        self.open: dict[int, list[tuple[int, str, Mark]]] = {}
        self.hooks = [
            register_module_forward_pre_hook(self.enter),
            register_module_forward_hook(self.leave, always_call=True),
        ]

    def enter(self, module: Module, _: object) -> None:
        if id(module) not in self.names:
            kind = type(module).__name__
            for path, inner in module.named_modules():
                self.names[id(inner)] = f"{kind}.{path} ({type(inner).__name__})" if path else kind
        mark = Mark(*_C.profiler_mark())
        self.open.setdefault(mark.thread, []).append((id(module), self.names[id(module)], mark))

    def leave(self, module: Module, *_: object) -> None:
        mark = Mark(*_C.profiler_mark())
        stack = self.open.get(mark.thread)
        # The recording may have started inside this call.
        if stack and stack[-1][0] == id(module):
            self.add(Event(stack[-1][1], "module", stack.pop()[2], mark))
        # Another object may get a dead module's id.
        if not any(self.open.values()):
            self.names.clear()

    def add(self, event: Event) -> None:
        if len(self.events) < _C.PROFILER_LIMIT:
            self.events.append(event)

    def finish(self) -> list[Event]:
        _Recording.current = None
        while self.hooks:
            self.hooks.pop().remove()
        spans = _C.profiler_stop()
        if _C.PROFILER_LIMIT in (len(spans), len(self.events)):
            warnings.warn(f"the profile holds only the first {_C.PROFILER_LIMIT:,} operations", stacklevel=4)
        for name, node, start, end, shapes in spans:
            kind: Kind = "operation" if node is None else "backward"
            self.events.append(Event(name, kind, Mark(*start), Mark(*end), node, shapes))
        nest(self.events)
        return self.events


@contextmanager
def record_function(name: str, args: str | None = None) -> Iterator[None]:
    """A context manager or decorator that labels a region, which then has its own row in the profile."""
    recording = _Recording.current
    if recording is None:
        yield
        return
    start = Mark(*_C.profiler_mark())
    try:
        yield
    finally:
        if recording is _Recording.current:
            recording.add(Event(name, "label", start, Mark(*_C.profiler_mark())))


class profile:
    """Records every operation, backward node and module call, on all threads. `print` it for both tables.

    With a `schedule`, call `step` after each step; `on_trace_ready(profile)` then gets each finished recording. Memory
    is always recorded, and the other settings are accepted. It synchronises the GPU after each operation.
    """

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[[profile], object] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
        acc_events: bool = False,
    ) -> None:
        self.step_num = 0
        self._schedule = schedule or (lambda _: ProfilerAction.RECORD)
        self._on_trace_ready, self._record_shapes, self._accumulates = on_trace_ready, record_shapes, acc_events
        self._recording: _Recording | None = None
        self._events: list[Event] = []

    def _wants(self) -> bool:
        return self._schedule(self.step_num) in (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE)

    def start(self) -> None:
        """Start, as entering the `with` block does."""
        if self._recording is None and self._wants():
            self._recording = _Recording(bool(self._record_shapes))

    def stop(self) -> None:
        """Stop, as leaving the `with` block does."""
        recording, self._recording = self._recording, None
        if recording is not None:
            self._events = (self._events if self._accumulates else []) + recording.finish()
            if self._on_trace_ready is not None:
                self._on_trace_ready(self)

    def step(self) -> None:
        """Tell the schedule that a step has ended."""
        saves = self._schedule(self.step_num) is ProfilerAction.RECORD_AND_SAVE
        self.step_num += 1
        if saves or not self._wants():
            self.stop()
        self.start()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def events(self) -> list[Event]:
        """The last finished recording, in order of time."""
        if self._recording is not None and not self._events:
            raise RuntimeError("the profiler is still recording: read it after the `with` block")
        return self._events

    def key_averages(self, group_by_input_shape: bool = False, group_by_stack_n: int = 0) -> Averages:
        """The totals for each operation, backward node, module and label. `table()` formats them."""
        return by_name(self.events(), group_by_input_shape)

    def module_averages(self) -> ModuleAverages:
        """The totals for each module, forward and backward. `table()` formats them."""
        return by_module(self.events())

    def __str__(self) -> str:
        operations = by_name((event for event in self.events() if event.kind != "module"), False)
        return f"{operations.table(row_limit=30)}\n\n{self.module_averages()}"

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write JSON for Perfetto or chrome://tracing, gzipped if the name ends in `.gz`."""
        rows: list[dict[str, object]] = []
        for event in self.events():
            place = {"pid": os.getpid(), "tid": event.start.thread}
            details = {"bytes": event.cpu_memory_usage, "shapes": event.input_shapes}
            span = {"ph": "X", "ts": event.start.nanoseconds / 1e3, "dur": event.cpu_time_total, "args": details}
            memory = {"ph": "C", "ts": event.end.nanoseconds / 1e3, "args": {"bytes": event.end.live_bytes}}
            rows += [{"name": event.name, "cat": event.kind, **place, **span}, {"name": "memory", **place, **memory}]
        with (gzip.open if os.fspath(path).endswith(".gz") else open)(path, "wt", encoding="utf-8") as file:
            json.dump({"traceEvents": rows, "displayTimeUnit": "ms"}, file)
