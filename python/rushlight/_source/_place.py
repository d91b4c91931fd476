"""Stretches of source files."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from pathlib import Path


@cache
def lines_of(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").split("\n")


@dataclass(frozen=True)
class Place:
    """Lines of a file, counted from 1. The first holds `symbol`."""

    path: Path
    line: int
    last: int
    symbol: str

    @property
    def text(self) -> str:
        return "\n".join(lines_of(self.path)[self.line - 1 : self.last])
