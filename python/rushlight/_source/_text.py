"""Rust and CUDA files, cut into items by their indentation, which the formatter makes regular."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

_CHECKOUT = Path(__file__).parents[3]
# A checkout has the sources beside the package, and a wheel has a copy inside it.
RUST = _CHECKOUT / "rust" if (_CHECKOUT / "rust/bindings/build.rs").exists() else Path(__file__).parent / "rust"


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

    @cached_property
    def text(self) -> str:
        return "\n".join(lines_of(self.path)[self.line - 1 : self.last])

    @cached_property
    def code(self) -> str:
        """The text with comments and strings blanked out."""
        return re.sub(r"""//.*|'"'|"(?:\\[\s\S]|[^"\\])*\"""", lambda found: re.sub(r".", " ", found[0]), self.text)

    def search(self, pattern: str) -> Iterator[Place]:
        """The items inside this one that start with a match. The pattern's first group is the symbol."""
        for found in re.finditer(pattern, self.code, re.MULTILINE):
            line = self.line + self.code.count("\n", 0, found.start(1))
            yield Place(self.path, line, min(_last_line(lines_of(self.path), line), self.last), found[1])


def _last_line(lines: list[str], first: int) -> int:
    """An item goes on over the lines that are indented further, and those that close or reopen its brackets."""
    depth, last = len(lines[first - 1]) - len(lines[first - 1].lstrip()), first
    for number in range(first + 1, len(lines) + 1):
        line = lines[number - 1]
        indent = len(line) - len(line.lstrip())
        if not line.strip() or line.startswith(("#pragma", "#if", "#e")):
            continue
        if indent < depth or (indent == depth and not re.match(r"[])}{]|where\b", line.lstrip())):
            break
        last = number
    return last


@cache
def files(pattern: str) -> list[Place]:
    """Whole files under `rust/`."""
    return [Place(path, 1, len(lines_of(path)), path.stem) for path in sorted(RUST.glob(pattern))]


@cache
def items(file_pattern: str, pattern: str) -> dict[str, list[Place]]:
    """What `search` finds in those files, by symbol."""
    found: dict[str, list[Place]] = {}
    for file in files(file_pattern):
        for place in file.search(pattern):
            found.setdefault(place.symbol, []).append(place)
    return found


def functions(file_pattern: str) -> dict[str, list[Place]]:
    return items(file_pattern, r"^ *(?:pub(?:\(\w+\))? )?(?:const |unsafe )*fn (?:r#)?(\w+)")
