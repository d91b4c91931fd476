"""Hooks that apply to every module."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from rushlight.utils.hooks import RemovableHandle

Hook = Callable[..., Any]
HookTable = OrderedDict[Any, Any]

_global_forward_pre_hooks: HookTable = OrderedDict()
_global_forward_hooks: HookTable = OrderedDict()
_global_forward_hooks_with_kwargs: HookTable = OrderedDict()
_global_forward_hooks_always_called: HookTable = OrderedDict()
_global_backward_pre_hooks: HookTable = OrderedDict()
_global_backward_hooks: HookTable = OrderedDict()
_global_parameter_registration_hooks: HookTable = OrderedDict()
_global_buffer_registration_hooks: HookTable = OrderedDict()
_global_module_registration_hooks: HookTable = OrderedDict()


def add_hook(hooks: HookTable, hook: Hook, prepend: bool = False, *options: tuple[HookTable, bool]) -> RemovableHandle:
    """Put `hook` in `hooks`, and its id in the table of each option that is on."""
    if not callable(hook):
        raise TypeError(f"a hook must be callable, not a {type(hook).__name__}")
    flags = [table for table, on in options if on]
    handle = RemovableHandle(hooks, extra_dict=flags)
    hooks[handle.id] = hook
    for table in flags:
        table[handle.id] = True
    if prepend:
        hooks.move_to_end(handle.id, last=False)
    return handle


def replaced_by_hooks(hooks: HookTable, module: Any, name: str, member: Any) -> Any:
    """What the registration hooks make of a new member."""
    for hook in list(hooks.values()):
        if (replacement := hook(module, name, member)) is not None:
            member = replacement
    return member


def register_module_forward_pre_hook(hook: Hook) -> RemovableHandle:
    """`Module.register_forward_pre_hook` for every module."""
    return add_hook(_global_forward_pre_hooks, hook)


def register_module_forward_hook(
    hook: Hook, *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """`Module.register_forward_hook` for every module."""
    options = (_global_forward_hooks_with_kwargs, with_kwargs), (_global_forward_hooks_always_called, always_call)
    return add_hook(_global_forward_hooks, hook, False, *options)


def register_module_full_backward_pre_hook(hook: Hook) -> RemovableHandle:
    """`Module.register_full_backward_pre_hook` for every module."""
    return add_hook(_global_backward_pre_hooks, hook)


def register_module_full_backward_hook(hook: Hook) -> RemovableHandle:
    """`Module.register_full_backward_hook` for every module."""
    return add_hook(_global_backward_hooks, hook)


register_module_backward_hook = register_module_full_backward_hook


def register_module_parameter_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, parameter)` whenever one is registered. It may return another to use."""
    return add_hook(_global_parameter_registration_hooks, hook)


def register_module_buffer_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, buffer)` whenever one is registered. It may return another to use."""
    return add_hook(_global_buffer_registration_hooks, hook)


def register_module_module_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, child)` whenever one is registered. It may return another to use."""
    return add_hook(_global_module_registration_hooks, hook)
