"""Finding the live tensors and what holds them, and putting that into words."""

from __future__ import annotations

import gc
from collections.abc import Iterable
from typing import NamedTuple

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support import frames as _frames

_MOST_LINES = 10


class Survivor(NamedTuple):
    """A recorded allocation that is still alive."""

    storage: int
    bytes: int
    description: str
    serial: int
    line: str


def survivors(first_serial: int) -> list[Survivor]:
    """Those that this thread or task made."""
    here, rows = _frames.caller(), _C.survivors(first_serial)
    return [Survivor(*allocation, serial, line) for allocation, serial, line, caller in rows if caller == here]


def open_tensors() -> list[Tensor]:
    return [item for item in gc.get_objects() if issubclass(type(item), Tensor) and not item.closed]


def size_text(count: float) -> str:
    for unit in ("KiB", "MiB", "GiB"):
        if count < 1024:
            break
        count /= 1024
        if count < 1024 or unit == "GiB":
            return f"{count:.1f} {unit}"
    return f"{count:.0f} bytes"


def _listing(lines: list[str]) -> str:
    more = [f"and {len(lines) - _MOST_LINES} more"] * (len(lines) > _MOST_LINES)
    return "".join(f"\n  {line}" for line in lines[:_MOST_LINES] + more)


def describe(leaked: Iterable[Survivor]) -> str:
    """A line for each kind of survivor, largest first."""
    roots = open_tensors()
    lines_made = {allocation[0]: line for allocation, _, line, _ in _C.survivors(0)}
    in_graphs = {allocation[0]: (root, node) for allocation, root, node in _C.holdings(roots) if node}
    holder_texts: dict[int, str] = {}
    groups: dict[str, list[int]] = {}
    for survivor in leaked:
        text = f"{survivor.description}, made at {survivor.line}"
        if survivor.storage in in_graphs:
            root, node = in_graphs[survivor.storage]
            if root not in holder_texts:
                own = [lines_made.get(allocation[0]) for allocation, _, _ in _C.holdings([roots[root].detach()])]
                made = f" made at {own[0]}" if any(own) else ""
                holder_texts[root] = f"a tensor of shape {list(roots[root].shape)}{made}"
            text += f"; saved by {node}, and held by the graph of {holder_texts[root]}"
        groups.setdefault(text, []).append(survivor.bytes)
    by_size = sorted(groups.items(), key=lambda group: -sum(group[1]))
    return _listing([f"{size_text(sum(sizes))} in {len(sizes)} x {text}" for text, sizes in by_size])


def largest_tensors() -> str:
    """What the native module adds to an `OutOfMemoryError`."""
    held = sorted(_C.holdings(open_tensors()), key=lambda row: -row[0][1])
    lines = [
        f"{size_text(size)}: {description}" + (f", saved by {node} for backward" if node else "")
        for (_, size, description), _, node in held
    ]
    return f"\nThe largest live tensors:{_listing(lines)}" if lines else ""
