"""The handle of a module's hook. It is imported on first use, since `rushlight.utils` loads lazily."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

from rushlight.utils.hooks import RemovableHandle


class ModuleHookHandle(RemovableHandle):
    """A copy of a module that keeps such a handle gets one to its own copy of the hook."""

    def __init__(self, hooks: Any, key: Any) -> None:
        super().__init__(OrderedDict() if hooks is None else hooks)
        self.id = key

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._hooks(), self.id)
