"""What a recorder knows of each tensor and number, and of where the traced code is."""

from __future__ import annotations

import re
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from types import FrameType

from rushlight import _C
from rushlight._C import Tensor

# What a graph's text cannot hold, and the backslash that stands for it.
_NEEDS_ESCAPE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\\]")


class TracerWarning(UserWarning):
    """A warning that the traced model may not behave like the original."""

    __module__ = "rushlight.jit"


class Source(IntEnum):
    """The most changeable thing that a value depends on."""

    CONSTANTS = 0
    WEIGHTS = 1
    INPUTS = 2


@dataclass(eq=False)
class Memory:
    """A block that several tensors may see."""

    values: list[Value] = field(default_factory=list)
    weights: list[Weight] = field(default_factory=list)
    # Raised by what is written into it.
    source: Source = Source.CONSTANTS
    recorded_writes: int = 0


@dataclass(eq=False)
class Value:
    """A tensor or a number of the graph."""

    # How messages name it.
    text: str
    made_from: Source
    # The recorder's own handle, which keeps the memory's identity from being reused. A number has none.
    tensor: Tensor | None = None
    memory: Memory | None = None
    # The tensor's version when its memory had had this many recorded writes. Any other write shows as a difference.
    version: int = 0
    recorded_writes: int = 0
    # It comes after a `squeeze`, so other sizes could give it other dimensions.
    rank_varies: bool = False

    @property
    def source(self) -> Source:
        return max(self.made_from, self.memory.source) if self.memory else self.made_from


@dataclass(eq=False)
class Weight:
    """A tensor that was there before the step that first used it."""

    name: str
    # "parameter", "buffer" or "constant", which is in no `state_dict`.
    kind: str
    # What the traced model starts from.
    tensor: Tensor
    value: Value
    other_names: list[str] = field(default_factory=list)
    written: bool = False
    # Its values before the first write.
    before: Tensor | None = None
    # The traced code makes it anew in each call.
    is_local: bool = False


# For each trace under way, the tensors that were made during it by no recorded operation.
UNRECORDED: dict[int, weakref.WeakValueDictionary[int, Tensor]] = {}


def note_unrecorded(tensor: Tensor) -> None:
    """The native module calls this, on any thread."""
    for tensors in list(UNRECORDED.values()):
        tensors[id(tensor)] = tensor


@contextmanager
def paused(wanted: bool = True) -> Iterator[None]:
    """Hides what this thread does from its recorder, or with False shows it again."""
    before = _C.pause_recorder(wanted)
    try:
        yield
    finally:
        _C.pause_recorder(before)


def called_by_user() -> bool:
    """Whether the user's own line called into the recorder. It decides on warnings, and never on what is recorded."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and str(frame.f_globals.get("__name__")).startswith("rushlight.jit."):
        frame = frame.f_back
    return frame is None or not str(frame.f_globals.get("__name__")).startswith("rushlight.")


def user_frame() -> tuple[FrameType, int]:
    """The innermost frame outside this library and NumPy, and its `stacklevel` for the function that asks."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in ("rushlight", "numpy"):
        frame, level = frame.f_back, level + 1
    return frame, level


def unscoped_copy(tensor: Tensor) -> Tensor:
    """A copy that no scope closes."""
    return _C.own_handle(tensor.detach().clone())


def printable(text: str) -> str:
    """The text as a graph may hold it."""
    return "".join(character if character.isprintable() else "?" for character in text)


def escaped(name: str) -> str:
    """A weight's or a module's name as a graph holds it."""
    return _NEEDS_ESCAPE.sub(lambda found: f"\\u{ord(found[0]):04x}", name)


def unescaped(name: str) -> str:
    return re.sub(r"\\u([0-9a-f]{4})", lambda found: chr(int(found[1], 16)), name)


def dtype_name(dtype: _C.dtype) -> str:
    return repr(dtype).removeprefix("torch.")
