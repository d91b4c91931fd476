"""Checking that a block leaves no memory behind."""

from __future__ import annotations

from contextlib import ContextDecorator
from typing import Self

from rushlight import _C
from rushlight.memory import _survey
from rushlight.memory._lasting import lasting_tensors


class LeakError(RuntimeError):
    """Memory allocated inside `no_leaks` was still alive at its end."""

    __module__ = "rushlight.memory"


def _lasting_storages() -> set[int]:
    grads = [tensor.grad for tensor in _survey.open_tensors() if tensor.is_leaf]
    roots = [*lasting_tensors(), *(grad for grad in grads if grad is not None)]
    return {allocation[0] for allocation, _, _ in _C.holdings(roots)}


class no_leaks(ContextDecorator):
    """A context manager or decorator that raises `LeakError` if memory allocated in it is still alive at its end.

    Only this thread's or task's allocations count, and long-lived state, as `scope` defines it, is ignored. The garbage
    collector is not run, so a tensor in a reference cycle is a leak.
    """

    def _recreate_cm(self) -> Self:
        return type(self)()

    def __enter__(self) -> None:
        _C.open_ledger()
        self._first_serial = _C.next_serial()

    def __exit__(self, exception_type: type[BaseException] | None, *details: object) -> None:
        try:
            # An exception's traceback holds tensors, and is the more urgent news.
            leaked = [] if exception_type else _survey.survivors(self._first_serial)
            lasting = _lasting_storages() if leaked else set()
            leaked = [survivor for survivor in leaked if survivor.storage not in lasting]
            if leaked:
                total = _survey.size_text(sum(survivor.bytes for survivor in leaked))
                raise LeakError(
                    f"memory allocated inside no_leaks is still alive, {total} in all:{_survey.describe(leaked)}"
                )
        finally:
            _C.close_ledger()
