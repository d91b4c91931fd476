"""`Module`, the base of every layer and model."""

from __future__ import annotations

import builtins
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, ClassVar, Self

from rushlight import _C
from rushlight._C import Tensor
from rushlight.memory._lasting import HoldsState, reachable_tensors
from rushlight.nn.common_types import _Device
from rushlight.nn.modules import _loading, _tables
from rushlight.nn.modules._conversion import Conversion, float_cast, with_data
from rushlight.nn.modules._global_hooks import (
    _global_backward_hooks,
    _global_backward_pre_hooks,
    _global_buffer_registration_hooks,
    _global_forward_hooks,
    _global_forward_hooks_always_called,  # noqa: F401
    _global_forward_hooks_with_kwargs,  # noqa: F401
    _global_forward_pre_hooks,
    _global_module_registration_hooks,
    _global_parameter_registration_hooks,
    register_module_backward_hook,
    register_module_buffer_registration_hook,
    register_module_forward_hook,
    register_module_forward_pre_hook,
    register_module_full_backward_hook,
    register_module_full_backward_pre_hook,
    register_module_module_registration_hook,
    register_module_parameter_registration_hook,
    replaced_by_hooks,
)
from rushlight.nn.modules._hooks import HOOK_TABLES, Hookable, _WrappedHook, call_with_hooks  # noqa: F401
from rushlight.nn.modules._loading import _IncompatibleKeys
from rushlight.nn.parameter import Buffer, Parameter, is_lazy

__all__ = [
    "Module",
    "register_module_backward_hook",
    "register_module_buffer_registration_hook",
    "register_module_forward_hook",
    "register_module_forward_pre_hook",
    "register_module_full_backward_hook",
    "register_module_full_backward_pre_hook",
    "register_module_module_registration_hook",
    "register_module_parameter_registration_hook",
]

_MEMBER_TABLES = ("_parameters", "_buffers", "_modules")
_EXTRA_STATE_KEY_SUFFIX = _loading.EXTRA_STATE


class Module(Hookable, HoldsState):
    """The base class of layers and models.

    A subclass assigns its parameters, buffers and submodules in `__init__`, and defines `forward`.
    """

    training: bool
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]

    # Set by a class that mixes in another with an `__init__` of its own.
    call_super_init = False
    dump_patches = False
    # What a call runs in place of `_call_impl`, if anything.
    _compiled_call_impl: Callable[..., Any] | None = None
    # Saved with a `state_dict`. A member that came with a later version may be missing from it.
    _version = 1
    _added_in_version: ClassVar[Mapping[str, int]] = {}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if (args or kwargs) and not self.call_super_init:
            raise TypeError(f"{type(self).__name__}() takes no arguments, and got {len(args) + len(kwargs)}")
        self.__dict__.update(_empty_state())
        if self.call_super_init:
            super().__init__(*args, **kwargs)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # Ours only saves time, so it must not hide that of a base class which comes after `Module`.
        lookups = (vars(base).get("__getattribute__", _getattribute) for base in cls.__mro__[:-1])
        other = next((lookup for lookup in lookups if lookup is not _getattribute), None)
        if other is not None and cls.__getattribute__ is _getattribute:
            cls.__getattribute__ = other  # type: ignore[method-assign]

    def _forward_unimplemented(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the output. Call the module itself rather than this, so that its hooks run."""
        raise NotImplementedError(f"{type(self).__name__} defines no forward()")

    # An attribute, so that type checkers let a subclass choose its own arguments.
    forward: Callable[..., Any] = _forward_unimplemented

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            if not _calls_forward(self):
                return (self._compiled_call_impl or self._call_impl)(*args, **kwargs)
            if kwargs or len(args) != 1:
                return self.forward(*args, **kwargs)
            return self.forward(args[0])  # the interpreter inlines a plain call
        except Exception as error:
            _add_layer_to_error(self, error)
            raise

    _wrapped_call_impl = __call__
    _call_impl = call_with_hooks

    # Members

    def __getattr__(self, name: str) -> Any:
        state = self.__dict__
        for table in _MEMBER_TABLES:
            if table in state and name in state[table]:
                return state[table][name]
        hint = ""
        if name in _MEMBER_TABLES or name in HOOK_TABLES:
            hint = " (call super().__init__() first)"
        elif name == "_orig_mod":
            hint = " (compile returns the model itself, so use that)"
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}{hint}")

    def __setattr__(self, name: str, value: Any) -> None:
        state = self.__dict__
        if isinstance(value, Parameter) or name in state.get("_parameters", ()):
            self._require_kind(name, value, Parameter)
            self._free_name(name, "_parameters")
            self.register_parameter(name, value)
        elif isinstance(value, Module) or name in state.get("_modules", ()):
            self._require_kind(name, value, Module)
            self._free_name(name, "_modules")
            self._modules[name] = replaced_by_hooks(_global_module_registration_hooks, self, name, value)
        elif isinstance(value, Buffer) or name in state.get("_buffers", ()):
            self._require_kind(name, value, Tensor)
            persistent = value.persistent if isinstance(value, Buffer) else name not in self._non_persistent_buffers_set
            self._free_name(name, "_buffers")
            # An override from before `persistent` existed takes two arguments.
            self.register_buffer(name, value) if persistent else self.register_buffer(name, value, persistent=False)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        for table in _MEMBER_TABLES:
            if name in self.__dict__.get(table, ()):
                del self.__dict__[table][name]
                self._non_persistent_buffers_set.discard(name)
                return
        super().__delattr__(name)

    def _lasting_tensors(self) -> Iterable[Tensor]:
        # Other dictionaries and lists are left out, since they are how leaks begin.
        state = self.__dict__
        members = [*state.get("_parameters", {}).values(), *state.get("_buffers", {}).values()]
        return reachable_tensors([*members, *state.values()], tuple)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_compiled_call_impl"}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        self.__dict__.update(state)
        _tables.upgrade(self)
        for name, empty in _empty_state().items():  # older files lack the later tables
            self.__dict__.setdefault(name, empty)

    def __dir__(self) -> list[str]:
        members = (name for table in _MEMBER_TABLES for name in self.__dict__.get(table, ()))
        return [name for name in {*super().__dir__(), *members} if not name[:1].isdigit()]

    def _replicate_for_data_parallel(self) -> Self:
        """A shallow copy with tables of its own, and no parameters."""
        replica = type(self).__new__(type(self))
        tables = {"_parameters": {}, "_buffers": dict(self._buffers), "_modules": dict(self._modules)}
        replica.__dict__.update(self.__dict__, **tables, _is_replica=True)
        return replica

    def _require_kind(self, name: str, value: Any, kind: builtins.type) -> None:
        if value is not None and not isinstance(value, kind):
            raise TypeError(
                f"{type(self).__name__}.{name} must be a {kind.__name__} or None, not a {type(value).__name__}"
            )

    def _free_name(self, name: str, table: str) -> None:
        """Drop whatever has this name outside `table`."""
        for other in _MEMBER_TABLES:
            if other != table and name in getattr(self, other):
                Module.__delattr__(self, name)
        self.__dict__.pop(name, None)

    def _check_new_member(self, table: str, name: str, value: Any, kind: builtins.type) -> None:
        if not isinstance(name, str):
            raise TypeError(
                f"{type(self).__name__}: the name of a parameter, buffer or submodule must be a str, not {name!r}"
            )
        if not name or "." in name:
            raise KeyError(
                f"{type(self).__name__}: the name of a parameter, buffer or submodule must not be empty or contain a "
                f"dot, but is {name!r}"
            )
        if name not in getattr(self, table) and hasattr(self, name):
            raise KeyError(f"{type(self).__name__} already has an attribute {name!r}")
        self._require_kind(name, value, kind)

    def _set_persistent(self, name: str, persistent: bool) -> None:
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter. None reserves the name."""
        self._check_new_member("_parameters", name, param, Parameter)
        if param is not None:
            if param.grad_fn is not None:
                raise ValueError(
                    f"{type(self).__name__}.{name} must be a leaf: wrap the computed tensor in a new Parameter"
                )
            param = replaced_by_hooks(_global_parameter_registration_hooks, self, name, param)
        self._parameters[name] = param

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that moves with the module and is not trained. A `persistent` one is in the `state_dict`."""
        self._check_new_member("_buffers", name, tensor, Tensor)
        self._buffers[name] = replaced_by_hooks(_global_buffer_registration_hooks, self, name, tensor)
        self._set_persistent(name, persistent)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a submodule."""
        self._check_new_member("_modules", name, module, Module)
        self._modules[name] = replaced_by_hooks(_global_module_registration_hooks, self, name, module)

    def register_module(self, name: str, module: Module | None) -> None:
        """The same as `add_module`."""
        self.add_module(name, module)

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path such as `"encoder.layers.0"`."""
        module = self
        for name in target.split(".") if target else ():
            module = module._member_of_kind(name, Module)
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put `module` at a dotted path. With `strict`, a module must already exist there."""
        if not target or not isinstance(module, Module):
            raise ValueError(f"set_submodule takes a path and a Module, not {target!r} and a {type(module).__name__}")
        parent, name = self._owner_and_name(target)
        if strict or hasattr(parent, name):
            parent._member_of_kind(name, Module)
        setattr(parent, name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        parent, name = self._owner_and_name(target)
        return parent._member_of_kind(name, Parameter)

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        parent, name = self._owner_and_name(target)
        if name not in parent._buffers:
            raise AttributeError(f"{type(parent).__name__} has no buffer {name!r}")
        return getattr(parent, name)

    def _owner_and_name(self, target: str) -> tuple[Module, str]:
        path, _, name = target.rpartition(".")
        return self.get_submodule(path), name

    def _member_of_kind(self, name: str, kind: builtins.type) -> Any:
        if not isinstance(value := getattr(self, name), kind):
            raise AttributeError(f"{type(self).__name__}.{name} is a {type(value).__name__}, not a {kind.__name__}")
        return value

    # Walking the tree

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all its descendants, parents first, with their dotted paths. Those in `memo` are skipped."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, f"{prefix}.{name}" if prefix else name, remove_duplicate)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """This module and all its descendants, parents first."""
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def _named_members(
        self,
        get_members_fn: Callable[[Module], Iterable[tuple[str, Any]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        seen = {}  # holds the members, so that no id is used again meanwhile
        owners = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate) if recurse else [(prefix, self)]
        for path, module in owners:
            for name, member in get_members_fn(module):
                if member is not None and not (remove_duplicate and id(member) in seen):
                    seen[id(member)] = member
                    yield f"{path}.{name}" if path else name, member

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The direct children, each once, with their names."""
        return self._named_members(lambda module: module._modules.items(), recurse=False)

    def children(self) -> Iterator[Module]:
        """The direct children, each once."""
        return (child for _, child in self.named_children())

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their dotted paths. A tied parameter appears once, unless `remove_duplicate` is False."""
        return self._named_members(lambda module: module._parameters.items(), prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The parameters, each once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers with their dotted paths."""
        return self._named_members(lambda module: module._buffers.items(), prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The buffers, each once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module of the tree, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Set training mode, which affects layers such as dropout and batch norm, on this module and all below it."""
        if not isinstance(mode, bool):
            raise ValueError(f"{type(self).__name__}.train takes True or False, not {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Set evaluation mode. It is the same as `train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad` on all parameters, to freeze or unfreeze them."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set the parameters' gradients to None, or with `set_to_none=False` fill them with zeros."""
        for parameter in self.parameters():
            if set_to_none:
                parameter.grad = None
            elif (grad := parameter.grad) is not None:
                grad.detach_().zero_()

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Accepted for PyTorch scripts. Modules always run eagerly, so it has no effect."""

    # Devices and dtypes

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Convert every tensor. Parameters keep their identity, except on the way to or from the meta device."""
        fn = fn if isinstance(fn, Conversion) else Conversion(fn)
        for child in self.children() if recurse else ():
            child._apply(fn)
        for name, parameter in list(self._parameters.items()):
            if parameter is not None:
                self._parameters[name] = fn.parameter(parameter)
        for name, buffer in list(self._buffers.items()):
            if buffer is None:
                continue
            if (converted := fn(buffer)) is not buffer:
                self._buffers[name] = with_data(buffer, converted) if is_lazy(buffer) else converted
        return self

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Move or cast the module in place, given `Tensor.to`'s arguments. Integer tensors keep their dtype."""
        given = [*args, *kwargs.values()]
        like = next((value for value in given if isinstance(value, Tensor)), None)
        dtype = next((value for value in given if isinstance(value, _C.dtype)), None if like is None else like.dtype)
        if dtype is not None and not (dtype.is_floating_point or dtype.is_complex):
            raise TypeError(f"{type(self).__name__}.to casts to floating-point and complex dtypes only, not to {dtype}")
        memory_format = kwargs.pop("memory_format", None)
        if "tensor" in kwargs:
            args = (kwargs.pop("tensor"), *args)
        device = _C.empty(0, device="cpu").to(*args, **kwargs).device  # which also checks the arguments
        moves = like is not None or any(isinstance(v, _C.device | str) or type(v) is int for v in given)

        def convert(tensor: Tensor) -> Tensor:
            return tensor.to(
                device if moves else None,
                dtype if tensor.is_floating_point() or tensor.is_complex() else None,
                memory_format=memory_format if tensor.dim() in (4, 5) else None,
            )

        return self._apply(convert)

    def to_empty(self, *, device: _Device, recurse: bool = True) -> Self:
        """Give every tensor new, uninitialised memory on `device`."""
        return self._apply(lambda tensor: _C.empty_like(tensor, device=device), recurse)

    def share_memory(self) -> Self:
        """Move the parameters, their existing gradients and the buffers to shared memory."""
        from rushlight._tensor.sharing import share

        grads = [grad for each in self.parameters() if (grad := each.grad) is not None and grad.layout == _C.strided]
        share([*self.parameters(), *grads, *self.buffers()])  # together, they need one file descriptor
        return self._apply(lambda tensor: tensor if tensor.layout != _C.strided else tensor.share_memory_())

    def cpu(self) -> Self:
        """Move to the CPU."""
        return self._apply(lambda tensor: tensor.cpu())

    def cuda(self, device: _Device = None) -> Self:
        """Move to a GPU."""
        return self._apply(lambda tensor: tensor.cuda(device))

    def type(self, dst_type: Any) -> Self:
        """Cast every tensor, the integer ones too."""
        return self._apply(lambda tensor: tensor.type(dst_type))

    def double(self) -> Self:
        """Cast the floating-point tensors to float64."""
        return self._apply(float_cast(_C.float64))

    def float(self) -> Self:
        """Cast the floating-point tensors to float32."""
        return self._apply(float_cast(_C.float32))

    def half(self) -> Self:
        """Cast the floating-point tensors to float16."""
        return self._apply(float_cast(_C.float16))

    def bfloat16(self) -> Self:
        """Cast the floating-point tensors to bfloat16."""
        return self._apply(float_cast(_C.bfloat16))

    # Saving and loading

    def get_extra_state(self) -> Any:
        """Override this, with `set_extra_state`, to keep one more object in the `state_dict`."""
        raise RuntimeError(f"{type(self).__name__} defines no get_extra_state()")

    def set_extra_state(self, state: Any) -> None:
        """Override this to restore what `get_extra_state` returned."""
        raise RuntimeError(f"{type(self).__name__} defines no set_extra_state()")

    def _class_overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Module, method)

    def _persistent_members(self) -> dict[str, Tensor]:
        buffers = {name: each for name, each in self._buffers.items() if name not in self._non_persistent_buffers_set}
        return {name: each for name, each in {**self._parameters, **buffers}.items() if each is not None}

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """Add this module's own entries."""
        for name, tensor in self._persistent_members().items():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if self._class_overrides("get_extra_state"):
            destination[prefix + _loading.EXTRA_STATE] = self.get_extra_state()

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:
        """The parameters and persistent buffers by dotted path. They share memory with the model."""
        if destination is None:
            destination = OrderedDict()
            destination._metadata = OrderedDict()
        metadata = getattr(destination, "_metadata", {})[prefix[:-1]] = {"version": self._version}
        for hook in list(self._state_dict_pre_hooks.values()):
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in list(self._state_dict_hooks.values()):
            destination = destination if (edited := hook(self, destination, prefix, metadata)) is None else edited
        return destination

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own entries, and add what does not fit to the three lists."""
        for hook in list(self._load_state_dict_pre_hooks.values()):
            hook(state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
        names = dict.fromkeys(self._persistent_members())
        if self._class_overrides("set_extra_state"):
            names[_loading.EXTRA_STATE] = None
        for name in names:
            if (key := prefix + name) not in state_dict:
                if strict and (local_metadata.get("version") or 1) >= self._added_in_version.get(name, 0):
                    missing_keys.append(key)
            elif name == _loading.EXTRA_STATE:
                self.set_extra_state(state_dict[key])
            elif problem := _loading.load_tensor(self, name, state_dict[key], local_metadata):
                error_msgs.append(f"{key}: {problem}")
        for key in state_dict if strict else ():
            name, dot, _ = key[len(prefix) :].partition(".")
            if key.startswith(prefix) and not (self._modules.get(name) is not None if dot else name in names):
                unexpected_keys.append(key)

    def _loads_plainly(self) -> bool:
        """Whether loading this module runs none of the user's code."""
        hooked = self._load_state_dict_pre_hooks or self._load_state_dict_post_hooks
        loader = getattr(self._load_from_state_dict, "__func__", None)
        return not hooked and loader is _PLAIN_LOADER and not self._class_overrides("set_extra_state")

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        """Copy the tensors of `state_dict` into the module, or with `assign` use those tensors themselves.

        If it raises an error, the weights are unchanged. Without `strict`, missing and unexpected keys are only
        reported in the result. The `_orig_mod.` that PyTorch's `compile` adds to keys is ignored.
        """
        if not isinstance(state_dict, Mapping) or not all(isinstance(key, str) for key in state_dict):
            raise TypeError(
                f"load_state_dict takes a mapping from names to tensors, not this {type(state_dict).__name__}"
            )
        state_dict = _loading.without_compiled_prefix(self, state_dict)
        options = {_loading.ASSIGN: True} if assign else {}
        if all(module._loads_plainly() for module in self.modules()):
            _loading.load_tree(self, state_dict, strict, {**options, _loading.CHECK_ONLY: True})
            return _loading.load_tree(self, state_dict, strict, options)
        # The user's code must run only once and may write anywhere, so only a copy of the weights can undo it.
        with _loading.restored_on_failure(self):
            return _loading.load_tree(self, state_dict, strict, options)

    # Printing

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        """Override this to show settings in the module's `repr`."""
        return ""

    def _printed_children(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        settings, children = self.extra_repr(), self._printed_children()
        if not children and "\n" not in settings:
            return f"{self._get_name()}({settings})"
        body = "\n".join([settings, *children] if settings else children)
        return f"{self._get_name()}(\n  {_addindent(body, 2)}\n)"


_PLAIN_LOADER = Module._load_from_state_dict


def _addindent(text: str, spaces: int) -> str:
    """`text` with all lines but the first indented."""
    return text.replace("\n", "\n" + " " * spaces)


def _empty_state() -> dict[str, Any]:
    return {
        "training": True,
        **{table: {} for table in _MEMBER_TABLES},
        "_non_persistent_buffers_set": set(),
        **{table: OrderedDict() for table in HOOK_TABLES},
        "_is_full_backward_hook": None,
    }


_getattribute, _calls_forward = _C.module_shortcuts(
    Module,
    _MEMBER_TABLES,
    ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"),
    (_global_forward_hooks, _global_forward_pre_hooks, _global_backward_hooks, _global_backward_pre_hooks),
)
Module.__getattribute__ = _getattribute  # type: ignore[method-assign]


def _add_layer_to_error(module: Module, error: Exception) -> None:
    """Put the layer and its settings before the message, if this library raised the error in the layer's own code."""
    trace = error.__traceback__ and error.__traceback__.tb_next
    if trace is None or len(error.args) != 1 or not isinstance(error.args[0], str):
        return
    while trace is not None:
        frame = trace.tb_frame
        if frame.f_code is Module.__call__.__code__ or not frame.f_globals.get("__name__", "").startswith("rushlight."):
            return
        trace = trace.tb_next
    name, settings = module._get_name(), ""
    with suppress(Exception):  # a broken extra_repr must not hide the error
        settings = module.extra_repr()
    if not error.args[0].startswith(name):
        error.args = (f"{name}({settings}): {error.args[0]}" if settings else f"{name}: {error.args[0]}",)
