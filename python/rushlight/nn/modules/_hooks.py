"""Registering hooks on a module, and calling a module that has some."""

from __future__ import annotations

from types import MethodType
from typing import Any
from weakref import WeakMethod, ref

from rushlight._C import is_grad_enabled
from rushlight.nn.modules import _global_hooks as everywhere
from rushlight.nn.modules._backward_hooks import BackwardHookCall
from rushlight.nn.modules._global_hooks import Hook, HookTable, add_hook
from rushlight.nn.modules._tables import HookKey
from rushlight.utils.hooks import RemovableHandle

_Key = HookKey  # its name in pickles


class _OwnMethod:
    """A module's own method as its hook. Held strongly, it would keep the module alive."""

    def __init__(self, method: MethodType) -> None:
        self._method = WeakMethod(method)

    def __call__(self, *args: Any) -> Any:
        if (method := self._method()) is None:
            raise RuntimeError("a module was freed before its hook, one of its own methods, could run")
        return method(*args)

    def __eq__(self, other: object) -> bool:
        return self._method() == other

    def __hash__(self) -> int:
        return hash(self._method)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._method(),)


class _WrappedHook:
    """An entry of `_load_state_dict_pre_hooks`. Given a module, it holds that weakly and passes it to `hook` first."""

    def __init__(self, hook: Hook, module: Any = None) -> None:
        self.__setstate__({"hook": hook, "with_module": module is not None, "module": module})

    def __call__(self, *args: Any) -> Any:
        if not self.with_module:
            return self.hook(*args)
        if (module := self.module()) is None:
            raise RuntimeError("a module was freed before its load_state_dict hook could run")
        return self.hook(module, *args)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "module": self.module() if self.with_module else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.hook, self.with_module = state["hook"], state.get("module") is not None
        if self.with_module:
            self.module = ref(state["module"])


class _WithoutModule:
    """How release 0.1 pickled a hook that does not take the module as its first argument."""

    _hook: Hook

    def __call__(self, module: Hookable, *args: Any) -> Any:
        return self._hook(*args)


class Hookable:
    """The part of `Module` that keeps hooks. Each `register_` method returns a handle that removes the hook."""

    _forward_pre_hooks: HookTable
    _forward_hooks: HookTable
    _backward_pre_hooks: HookTable
    _backward_hooks: HookTable
    _state_dict_pre_hooks: HookTable
    _state_dict_hooks: HookTable
    _load_state_dict_pre_hooks: HookTable
    _load_state_dict_post_hooks: HookTable
    # The ids of the hooks that were registered with these options.
    _forward_pre_hooks_with_kwargs: HookTable
    _forward_hooks_with_kwargs: HookTable
    _forward_hooks_always_called: HookTable
    _is_full_backward_hook: bool | None

    def _without_cycle(self, hook: Hook) -> Hook:
        return _OwnMethod(hook) if isinstance(hook, MethodType) and hook.__self__ is self else hook

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. It may return new arguments.

        `with_kwargs` makes that `hook(module, args, kwargs)`, which may return a new `(args, kwargs)`.
        """
        option = self._forward_pre_hooks_with_kwargs, with_kwargs
        return add_hook(self._forward_pre_hooks, self._without_cycle(hook), prepend, option)

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after `forward`. It may return a new output.

        `with_kwargs` passes `kwargs` after `args`. With `always_call` the hook also runs when the call raises.
        """
        options = (self._forward_hooks_with_kwargs, with_kwargs), (self._forward_hooks_always_called, always_call)
        return add_hook(self._forward_hooks, self._without_cycle(hook), prepend, *options)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_output)` when the outputs' gradients are known. It may return new ones."""
        return add_hook(self._backward_pre_hooks, self._without_cycle(hook), prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)` when the inputs' gradients are known. It may return new ones."""
        self._is_full_backward_hook = True
        return add_hook(self._backward_hooks, self._without_cycle(hook), prepend)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """A deprecated form of `register_full_backward_hook`. For a dict or list output, it hooks the first tensor."""
        self._is_full_backward_hook = False
        return add_hook(self._backward_hooks, self._without_cycle(hook))

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before `state_dict` reads this module."""
        return add_hook(self._state_dict_pre_hooks, self._without_cycle(hook))

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata)`, which may edit the dictionary, after it is made."""
        return add_hook(self._state_dict_hooks, self._without_cycle(hook))

    _register_state_dict_hook = register_state_dict_post_hook

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook` before this module is loaded. It may edit the dictionary and the lists.

        Its arguments: `module, state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs`.
        """
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def _register_load_state_dict_pre_hook(self, hook: Hook, with_module: bool = False) -> RemovableHandle:
        wrapped = _WrappedHook(self._without_cycle(hook), self if with_module else None)
        return add_hook(self._load_state_dict_pre_hooks, wrapped if callable(hook) else hook)

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)`, which may edit the two lists, after this module is loaded."""
        return add_hook(self._load_state_dict_post_hooks, self._without_cycle(hook))


HOOK_TABLES = tuple(name for name in Hookable.__annotations__ if name != "_is_full_backward_hook")


def call_with_hooks(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Run `module.forward` amid the hooks for all modules and, after those, its own."""
    output = taps = None
    after: list[tuple[Any, Hook]] | None = None

    def hooks_after() -> list[tuple[Any, Hook]]:
        # Read late, since a pre-hook or `forward` may add or remove some.
        return [*everywhere._global_forward_hooks.items(), *module._forward_hooks.items()]

    def run_after(key: object, hook: Hook) -> Any:
        with_kwargs = key in module._forward_hooks_with_kwargs or key in everywhere._global_forward_hooks_with_kwargs
        result = hook(module, args, kwargs, output) if with_kwargs else hook(module, args, output)
        return output if result is None else result

    before_backward = [*everywhere._global_backward_pre_hooks.values(), *module._backward_pre_hooks.values()]
    after_backward = [*everywhere._global_backward_hooks.values(), *module._backward_hooks.values()]
    try:
        for key, hook in [*everywhere._global_forward_pre_hooks.items(), *module._forward_pre_hooks.items()]:
            args, kwargs = _run_before(module, key, hook, args, kwargs)
        if (before_backward or after_backward) and is_grad_enabled():
            taps = BackwardHookCall(module, before_backward, after_backward)
            originals, args = args, taps.on_inputs(args)
        output = module.forward(*args, **kwargs)
        after = hooks_after()
        while after:
            output = run_after(*after.pop(0))
    except Exception as error:
        for key, hook in hooks_after() if after is None else after:
            if key in module._forward_hooks_always_called or key in everywhere._global_forward_hooks_always_called:
                try:
                    run_after(key, hook)
                except Exception as second:
                    error.add_note(f"While this error was handled, a forward hook with always_call raised {second!r}")
        raise
    return output if taps is None else taps.on_output(output, originals, args)


def _run_before(module: Any, key: object, hook: Hook, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    if key not in module._forward_pre_hooks_with_kwargs:
        result = hook(module, args)
        return args if result is None else result if isinstance(result, tuple) else (result,), kwargs
    result = hook(module, args, kwargs)
    if result is not None and not (isinstance(result, tuple) and len(result) == 2):
        raise RuntimeError(f"a forward pre-hook with kwargs must return None or (args, kwargs), not {result!r}")
    return result or (args, kwargs)
