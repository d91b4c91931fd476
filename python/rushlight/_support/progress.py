"""Progress on standard error."""

import sys
import time
from typing import Self


class Progress:
    """One line that is redrawn on a terminal, and a line every few seconds in a log."""

    def __init__(self, title: str, total: int | None, unit: str) -> None:
        self._title, self._total, self._unit, self._done = title, total, unit, 0
        self._is_live = sys.stderr is not None and sys.stderr.isatty()
        self._shown_at = time.monotonic()

    def advance(self, count: int = 1) -> None:
        self._done += count
        if time.monotonic() - self._shown_at >= (0.1 if self._is_live else 5):
            self._show("" if self._is_live else "\n")

    def _show(self, end: str) -> None:
        share = (
            f" of {self._total:,} {self._unit} ({self._done / self._total:.0%})" if self._total else f" {self._unit}"
        )
        print("\r" * self._is_live + f"{self._title}: {self._done:,}{share}", end=end, file=sys.stderr, flush=True)
        self._shown_at = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._show("\n")
