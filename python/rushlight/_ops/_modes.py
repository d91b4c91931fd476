"""Modes: features that see each call of an operation, without a hook in any of them."""

from typing import Any, ClassVar, Self

from rushlight import _C


class Mode(_C.Switch):
    """Inside its `with` block, `handle` gets each call that this thread makes, with the arguments bound.

    The innermost mode comes first, and is off while it handles a call. It may `run` the call, call something else, or
    `open` a composed call to see its parts. `call.operation` is the record, which has the declared effects.
    One whose `_kind` is `"transform"` also gets each use of a custom Function, as a call of `apply_function`.
    If it has a method `same(view, original)`, that hears of the aliases that no operation makes.
    """

    _kind: ClassVar[str] = "operation"

    def handle(self, call: _C.Call) -> Any:
        return call.run()

    def _change(self) -> tuple[Any, Any, Self]:
        return _C.swap_mode, (self, self._kind), self
