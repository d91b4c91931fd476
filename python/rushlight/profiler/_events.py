"""What was recorded, and its sums."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Kind = Literal["operation", "backward", "module", "label"]


class Mark(NamedTuple):
    nanoseconds: int
    thread: int
    live_bytes: int
    next_node: int


@dataclass
class Event:
    """One operation, backward node, module call or labelled block. Times are in microseconds."""

    name: str
    kind: Kind
    start: Mark
    end: Mark
    node: int | None = None
    input_shapes: list[list[int]] = field(default_factory=list)
    # The time and bytes of the events directly inside it.
    inner: tuple[float, int] = (0.0, 0)

    @property
    def cpu_time_total(self) -> float:
        return (self.end.nanoseconds - self.start.nanoseconds) / 1e3

    @property
    def cpu_memory_usage(self) -> int:
        """The change in live bytes during the event."""
        return self.end.live_bytes - self.start.live_bytes


def nest(events: list[Event]) -> None:
    """Sorts the events by their start, and tells each what lies inside it. A module's own time is its Python's."""
    events.sort(key=lambda event: (event.start.nanoseconds, -event.end.nanoseconds))
    stacks: dict[int, list[Event]] = {}
    for event in events:
        stack = stacks.setdefault(event.start.thread, [])
        while stack and stack[-1].end.nanoseconds < event.end.nanoseconds:
            stack.pop()
        if stack:
            time, size = stack[-1].inner
            stack[-1].inner = (time + event.cpu_time_total, size + event.cpu_memory_usage)
        stack.append(event)


@dataclass
class Average:
    """The totals for one name. Times are in microseconds, and memory is the change in live bytes."""

    key: str
    input_shapes: list[list[int]]
    count: int = 0
    cpu_time_total: float = 0.0
    self_cpu_time_total: float = 0.0
    cpu_memory_usage: int = 0
    self_cpu_memory_usage: int = 0

    @property
    def cpu_time(self) -> float:
        """The mean time of a call."""
        return self.cpu_time_total / self.count


def _duration(microseconds: float) -> str:
    return f"{microseconds / 1e3:.3f} ms"


def _size(count: int) -> str:
    return f"{count / 2**20:.2f} MiB" if abs(count) >= 2**17 else f"{count} B"


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows)
    return "\n".join(lines)


class Averages(list[Average]):
    """The result of `key_averages`."""

    def table(self, sort_by: str | None = None, row_limit: int = 100, **layout: object) -> str:
        """The rows as text, by default sorted by self time. A negative `row_limit` shows all."""
        # One clock and one count of bytes serve all devices.
        field = (sort_by or "self_cpu_time_total").replace("cuda", "cpu").replace("device", "cpu")
        if not isinstance(getattr(Average("", [], 1), field, None), int | float):
            raise ValueError(f"cannot sort by {sort_by!r}: try self_cpu_time_total, cpu_memory_usage or count")
        whole = sum(row.self_cpu_time_total for row in self) or 1.0
        ordered = sorted(self, key=lambda row: getattr(row, field), reverse=True)
        rows = [
            [
                f"{row.key} {row.input_shapes}" if row.input_shapes else row.key,
                f"{row.self_cpu_time_total / whole:.1%}",
                *map(_duration, (row.self_cpu_time_total, row.cpu_time_total, row.cpu_time)),
                _size(row.cpu_memory_usage),
                str(row.count),
            ]
            for row in (ordered if row_limit < 0 else ordered[:row_limit])
        ]
        return _aligned([["name", "share", "own time", "total", "each", "memory", "calls"], *rows])

    def __str__(self) -> str:
        return self.table()


def by_name(events: Iterable[Event], by_shape: bool) -> Averages:
    sums: dict[tuple[str, str], Average] = {}
    for event in events:
        shapes = event.input_shapes if by_shape else []
        row = sums.setdefault((event.name, str(shapes)), Average(event.name, shapes))
        row.count += 1
        row.cpu_time_total += event.cpu_time_total
        row.self_cpu_time_total += event.cpu_time_total - event.inner[0]
        row.cpu_memory_usage += event.cpu_memory_usage
        row.self_cpu_memory_usage += event.cpu_memory_usage - event.inner[1]
    return Averages(sums.values())


@dataclass
class ModuleAverage:
    """The totals for one module, including its submodules. Times are in microseconds."""

    key: str
    count: int = 0
    forward_time: float = 0.0
    backward_time: float = 0.0
    forward_memory: int = 0
    backward_memory: int = 0


class ModuleAverages(list[ModuleAverage]):
    """The result of `module_averages`, in the order of the first calls."""

    def table(self) -> str:
        """The rows as text."""
        rows = [
            [
                row.key,
                *map(_duration, (row.forward_time, row.backward_time)),
                *map(_size, (row.forward_memory, row.backward_memory)),
                str(row.count),
            ]
            for row in self
        ]
        return _aligned([["module", "forward", "backward", "forward memory", "backward memory", "calls"], *rows])

    def __str__(self) -> str:
        return self.table()


def _sums_by_node(events: Iterable[Event]) -> Callable[[int], tuple[float, int]]:
    """The time and bytes of all backward nodes numbered below a given one."""
    numbers: list[int] = []
    totals = [(0.0, 0)]
    for number, time, size in sorted(
        (e.node, e.cpu_time_total, e.cpu_memory_usage) for e in events if e.node is not None
    ):
        numbers.append(number)
        totals.append((totals[-1][0] + time, totals[-1][1] + size))
    return lambda number: totals[bisect_right(numbers, number - 1)]


def by_module(events: Sequence[Event]) -> ModuleAverages:
    """A backward node belongs to the modules that were running when it was made."""
    below, sums = _sums_by_node(events), dict[str, ModuleAverage]()
    for event in events:
        if event.kind == "module":
            row = sums.setdefault(event.name, ModuleAverage(event.name))
            first, last = below(event.start.next_node), below(event.end.next_node)
            row.count += 1
            row.forward_time += event.cpu_time_total
            row.forward_memory += event.cpu_memory_usage
            row.backward_time += last[0] - first[0]
            row.backward_memory += last[1] - first[1]
    return ModuleAverages(sums.values())
