"""Registering hooks on a module, and calling a module that has some."""

from __future__ import annotations

from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any
from weakref import WeakMethod

from rushlight._C import is_grad_enabled
from rushlight.nn.modules._backward_hooks import GradientTaps
from rushlight.nn.modules._tables import Hooks

if TYPE_CHECKING:
    from rushlight.utils.hooks import RemovableHandle

Hook = Callable[..., Any]

_AROUND_A_CALL = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


class _Key:
    """A hook's key in its table, which says how to call it."""

    def __init__(self, with_kwargs: bool, always_call: bool) -> None:
        self.with_kwargs, self.always_call = with_kwargs, always_call


class _OwnMethod:
    """A module's own method as its hook. Held strongly, it would keep the module alive."""

    def __init__(self, method: MethodType) -> None:
        self._method = WeakMethod(method)

    def __call__(self, *args: Any) -> Any:
        if (method := self._method()) is None:
            raise RuntimeError("a module was dropped before its hook, one of its own methods, could run")
        return method(*args)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._method(),)


class _TableOnDemand:
    """Makes a table of hooks when it is first read: most modules never need one."""

    def __set_name__(self, cls: type, name: str) -> None:
        self._name = name

    def __get__(self, host: Any, cls: type) -> Any:
        return self if host is None else host.__dict__.setdefault(self._name, Hooks(host))


class Hookable:
    """The part of `Module` that keeps hooks. Each `register_` method returns a handle that removes the hook."""

    # True on a module that has hooks around its call, and on this class while every module has.
    _has_call_hooks = False

    _forward_pre_hooks = _TableOnDemand()
    _forward_hooks = _TableOnDemand()
    _backward_pre_hooks = _TableOnDemand()
    _backward_hooks = _TableOnDemand()
    _state_dict_pre_hooks = _TableOnDemand()
    _state_dict_hooks = _TableOnDemand()
    _load_state_dict_pre_hooks = _TableOnDemand()
    _load_state_dict_post_hooks = _TableOnDemand()

    def _hooks_changed(self) -> None:
        if any(map(self.__dict__.get, _AROUND_A_CALL)):
            self.__dict__["_has_call_hooks"] = True
        else:
            self.__dict__.pop("_has_call_hooks", None)

    def _hooks_in(self, table: str) -> list[Hook]:
        """A copy, since a hook may remove itself."""
        return list(self.__dict__.get(table, {}).values())

    def _without_cycle(self, hook: Hook) -> Hook:
        return _OwnMethod(hook) if isinstance(hook, MethodType) and hook.__self__ is self else hook

    def _put_hook_in(
        self, table: str, hook: Hook, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        from rushlight.nn.modules._handle import ModuleHookHandle

        if not callable(hook):
            raise TypeError(f"{type(self).__name__}: a hook must be callable, and a {type(hook).__name__} is not")
        hooks, key = getattr(self, table), _Key(with_kwargs, always_call)
        earlier = list(hooks) if prepend else []
        hooks[key] = self._without_cycle(hook)
        for other in earlier:
            hooks[other] = hooks.pop(other)
        self._hooks_changed()
        return ModuleHookHandle(hooks, key)

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. It may return new arguments.

        `with_kwargs` makes that `hook(module, args, kwargs)`, which may return a new `(args, kwargs)`.
        """
        return self._put_hook_in("_forward_pre_hooks", hook, prepend, with_kwargs)

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after `forward`. It may return a new output.

        `with_kwargs` passes `kwargs` after `args`. With `always_call` the hook also runs when the call raises.
        """
        return self._put_hook_in("_forward_hooks", hook, prepend, with_kwargs, always_call)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_output)` when the outputs' gradients are known. It may return new ones."""
        return self._put_hook_in("_backward_pre_hooks", hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)` when the inputs' gradients are known. It may return new ones."""
        return self._put_hook_in("_backward_hooks", hook, prepend)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """An older name of `register_full_backward_hook`."""
        return self.register_full_backward_hook(hook)

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before `state_dict` reads this module."""
        return self._put_hook_in("_state_dict_pre_hooks", hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata)`, which may edit the dictionary, after it is made."""
        return self._put_hook_in("_state_dict_hooks", hook)

    _register_state_dict_hook = register_state_dict_post_hook

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook` before this module is loaded. It may edit the dictionary and the lists.

        Its arguments: `module, state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs`.
        """
        return self._put_hook_in("_load_state_dict_pre_hooks", hook)

    def _register_load_state_dict_pre_hook(self, hook: Hook, with_module: bool = False) -> RemovableHandle:
        return self.register_load_state_dict_pre_hook(
            hook if with_module else _WithoutModule(self._without_cycle(hook))
        )

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)`, which may edit the two lists, after this module is loaded."""
        return self._put_hook_in("_load_state_dict_post_hooks", hook)


class _WithoutModule:
    """Adapts a hook that does not take the module as its first argument."""

    def __init__(self, hook: Hook) -> None:
        self._hook = hook

    def __call__(self, module: Hookable, *args: Any) -> Any:
        return self._hook(*args)


class _EveryModule(Hookable):
    """Keeps the hooks that apply to all modules."""

    _parameters_hooks = _TableOnDemand()
    _buffers_hooks = _TableOnDemand()
    _modules_hooks = _TableOnDemand()

    def _hooks_changed(self) -> None:
        Hookable._has_call_hooks = any(map(self.__dict__.get, _AROUND_A_CALL))


EVERY_MODULE = _EveryModule()


def call_with_hooks(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run `module.forward` amid the hooks for all modules and, after those, its own."""
    before, after, before_backward, after_backward = (
        [*vars(EVERY_MODULE).get(table, {}).items(), *vars(module).get(table, {}).items()] for table in _AROUND_A_CALL
    )
    output = taps = None

    def run_after(key: object, hook: Hook) -> Any:
        result = hook(module, args, *([kwargs] if getattr(key, "with_kwargs", False) else []), output)
        return output if result is None else result

    try:
        for key, hook in before:
            args, kwargs = _run_before(module, key, hook, args, kwargs)
        if (before_backward or after_backward) and is_grad_enabled():
            taps = GradientTaps(module, [hook for _, hook in before_backward], [hook for _, hook in after_backward])
            originals, args = args, taps.on_inputs(args)
        output = module.forward(*args, **kwargs)
        while after:
            output = run_after(*after.pop(0))
    except Exception as error:
        for key, hook in after:
            if getattr(key, "always_call", False):
                try:
                    run_after(key, hook)
                except Exception as second:
                    error.add_note(f"Afterwards a forward hook with always_call raised {second!r}")
        raise
    return output if taps is None else taps.on_output(output, originals, args)


def _run_before(module: Any, key: object, hook: Hook, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    if not getattr(key, "with_kwargs", False):
        result = hook(module, args)
        return args if result is None else result if isinstance(result, tuple) else (result,), kwargs
    result = hook(module, args, kwargs)
    if result is not None and not (isinstance(result, tuple) and len(result) == 2):
        raise RuntimeError(f"a forward pre-hook with kwargs returns None or (args, kwargs), not {result!r}")
    return result or (args, kwargs)
