"""Opens modules that release 0.1 pickled. Such files name `Members` and `Hooks` here, and `_Key` and the handle."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any


def Members(owner: Any) -> dict[str, Any]:
    """A table of parameters, buffers or children, for the unpickler to fill."""
    return {}


def Hooks(owner: Any) -> OrderedDict[Any, Any]:
    """A table of hooks, for the unpickler to fill."""
    return OrderedDict()


class HookKey:
    """A hook's key in its table, which says how to call it."""

    with_kwargs: bool
    always_call: bool


def upgrade(module: Any) -> None:
    """Give an unpickled module today's layout. One that has it is left alone."""
    from rushlight.nn.modules._hooks import _WrappedHook

    state = vars(module)
    if "_forward_hooks_with_kwargs" in state or "_non_persistent_buffers_set" not in state:
        return
    state.pop("_has_call_hooks", None)
    for table in ("_parameters", "_buffers", "_modules"):
        for name in state.get(table, ()):
            state.pop(name, None)  # each member was an attribute too
    for flags, table, option in (
        ("_forward_pre_hooks_with_kwargs", "_forward_pre_hooks", "with_kwargs"),
        ("_forward_hooks_with_kwargs", "_forward_hooks", "with_kwargs"),
        ("_forward_hooks_always_called", "_forward_hooks", "always_call"),
    ):
        state[flags] = OrderedDict((key, True) for key in state.get(table, ()) if getattr(key, option, False))
    loading = state.get("_load_state_dict_pre_hooks", {})
    loading.update({key: _WrappedHook(hook, module) for key, hook in loading.items() if isinstance(key, HookKey)})
