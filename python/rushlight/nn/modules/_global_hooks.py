"""Hooks that apply to every module."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rushlight.nn.modules._hooks import EVERY_MODULE, Hook

if TYPE_CHECKING:
    from rushlight.utils.hooks import RemovableHandle


def register_module_forward_pre_hook(hook: Hook) -> RemovableHandle:
    """`Module.register_forward_pre_hook` for every module."""
    return EVERY_MODULE.register_forward_pre_hook(hook)


def register_module_forward_hook(
    hook: Hook, *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """`Module.register_forward_hook` for every module."""
    return EVERY_MODULE.register_forward_hook(hook, with_kwargs=with_kwargs, always_call=always_call)


def register_module_full_backward_pre_hook(hook: Hook) -> RemovableHandle:
    """`Module.register_full_backward_pre_hook` for every module."""
    return EVERY_MODULE.register_full_backward_pre_hook(hook)


def register_module_full_backward_hook(hook: Hook) -> RemovableHandle:
    """`Module.register_full_backward_hook` for every module."""
    return EVERY_MODULE.register_full_backward_hook(hook)


register_module_backward_hook = register_module_full_backward_hook


def register_module_parameter_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, parameter)` whenever one is registered. It may return another to use."""
    return EVERY_MODULE._put_hook_in("_parameters_hooks", hook)


def register_module_buffer_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, buffer)` whenever one is registered. It may return another to use."""
    return EVERY_MODULE._put_hook_in("_buffers_hooks", hook)


def register_module_module_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, child)` whenever one is registered. It may return another to use."""
    return EVERY_MODULE._put_hook_in("_modules_hooks", hook)
