"""The name under which release 0.1 pickled the handle of a module's hook."""

from typing import Any

from rushlight.utils.hooks import RemovableHandle


def ModuleHookHandle(hooks: Any, key: Any) -> RemovableHandle:
    """The handle of the hook `key`."""
    handle = RemovableHandle.__new__(RemovableHandle)
    handle.__setstate__((hooks, key))
    return handle
