"""What all optimizers share: parameter groups, state, hooks, saving and loading."""

from __future__ import annotations

import functools
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from rushlight._C import Tensor
from rushlight.autograd import set_grad_enabled
from rushlight.memory._lasting import HoldsState
from rushlight.utils.hooks import RemovableHandle

__all__ = ["Optimizer", "register_optimizer_step_post_hook", "register_optimizer_step_pre_hook"]

ParamsT: TypeAlias = Iterable[Tensor] | Iterable[dict[str, Any]] | Iterable[tuple[str, Tensor]]
StateDict: TypeAlias = dict[str, Any]
_Hook: TypeAlias = Callable[..., Any]

_global_optimizer_pre_hooks: OrderedDict[int, _Hook] = OrderedDict()
_global_optimizer_post_hooks: OrderedDict[int, _Hook] = OrderedDict()


class _Required:
    def __repr__(self) -> str:
        return "<required parameter>"


required = _Required()
"""The default of an option that every parameter group has to set."""


def _register(hooks: OrderedDict[int, _Hook], hook: _Hook, prepend: bool = False) -> RemovableHandle:
    handle = RemovableHandle(hooks)
    hooks[handle.id] = hook
    hooks.move_to_end(handle.id, last=not prepend)
    return handle


def register_optimizer_step_pre_hook(hook: _Hook) -> RemovableHandle:
    """Call `hook(optimizer, args, kwargs)` before any optimizer's step, ahead of its own hooks."""
    return _register(_global_optimizer_pre_hooks, hook)


def register_optimizer_step_post_hook(hook: _Hook) -> RemovableHandle:
    """Call `hook(optimizer, args, kwargs)` after any optimizer's step, after its own hooks."""
    return _register(_global_optimizer_post_hooks, hook)


def _step_between_hooks(optimizer: Optimizer, step: _Hook, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    for hook in [*_global_optimizer_pre_hooks.values(), *optimizer._optimizer_step_pre_hooks.values()]:
        changed = hook(optimizer, args, kwargs)
        if changed is not None:
            if not isinstance(changed, tuple) or len(changed) != 2:
                raise RuntimeError(f"a step pre-hook must return None or (args, kwargs), not {changed!r}")
            args, kwargs = changed
    result = step(*args, **kwargs)
    for hook in [*optimizer._optimizer_step_post_hooks.values(), *_global_optimizer_post_hooks.values()]:
        hook(optimizer, args, kwargs)
    return result


def _with_hooks(step: _Hook) -> _Hook:
    @functools.wraps(step)
    def hooked(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        self._opt_called = True
        own = self._optimizer_step_pre_hooks or self._optimizer_step_post_hooks
        # Only the outermost step runs the hooks, so that `super().step()` does not repeat them.
        if (own or _global_optimizer_pre_hooks or _global_optimizer_post_hooks) and type(self).step is hooked:
            return _step_between_hooks(self, step, (self, *args), kwargs)
        return step(self, *args, **kwargs)

    hooked.__dict__["_runs_hooks"] = True
    return hooked


def _copy_for(param: Tensor, value: Any, host_state: tuple[str, ...], name: Any = None) -> Any:
    """A copy of saved state, with its tensors on `param`'s device and its floats in `param`'s dtype."""
    if isinstance(value, Tensor):
        if name in host_state:
            return value.detach().to("cpu", copy=True)
        alike = (value.is_floating_point() and param.is_floating_point()) or (value.is_complex() and param.is_complex())
        return value.detach().to(param.device, param.dtype if alike else value.dtype, copy=True)
    if isinstance(value, dict):
        return {key: _copy_for(param, item, host_state, key) for key, item in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(_copy_for(param, item, host_state) for item in value)
    return value


def _hook_table() -> functools.cached_property[OrderedDict[int, _Hook]]:
    """A table that is made when it is first read, since wrappers of optimizers often skip `__init__`."""
    return functools.cached_property(lambda optimizer: OrderedDict())


def _use_grad_for_differentiable(step: _Hook) -> _Hook:
    """Decorate a `step`, so that it records gradients only if the option `differentiable` is on."""

    @functools.wraps(step)
    def in_grad_mode(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        with set_grad_enabled(bool(self.defaults["differentiable"])):
            return step(self, *args, **kwargs)

    return in_grad_mode


class Optimizer(HoldsState):
    """The base class of optimizers. A subclass passes its options' defaults here, and defines `step`.

    `params` holds tensors, (name, tensor) pairs, or dicts. A dict is a parameter group: its "params", and the options
    that differ from `defaults`.
    """

    _optimizer_step_pre_hooks = _hook_table()
    _optimizer_step_post_hooks = _hook_table()
    _optimizer_state_dict_pre_hooks = _hook_table()
    _optimizer_state_dict_post_hooks = _hook_table()
    _optimizer_load_state_dict_pre_hooks = _hook_table()
    _optimizer_load_state_dict_post_hooks = _hook_table()
    _opt_called = False
    # Counts and their kin keep their precision and stay on the host, whatever the parameter is.
    _host_state: tuple[str, ...] = ("step", "mu_product")

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "step" in vars(cls) or not hasattr(cls.step, "_runs_hooks"):
            cls.step = _with_hooks(cls.step)  # type: ignore[method-assign]

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError(f"{type(self).__name__} takes an iterable of tensors or of dicts, not a single tensor")
        self.defaults = defaults
        self.state: defaultdict[Tensor, Any] = defaultdict(dict)
        self.param_groups: list[dict[str, Any]] = []
        given: list[Any] = list(params)
        if not given:
            raise ValueError(f"{type(self).__name__} got an empty parameter list")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def __getstate__(self) -> dict[str, Any]:
        return {"defaults": self.defaults, "state": self.state, "param_groups": self.param_groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for index, group in enumerate(self.param_groups):
            lines += [""] * (index > 0) + [f"Parameter Group {index}"]
            lines += [f"    {name}: {group[name]}" for name in sorted(group) if name != "params"]
        return "\n".join([*lines, ")"])

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters once. `closure` recomputes the loss and its gradients, and its result is returned."""
        raise NotImplementedError(f"{type(self).__name__} does not define step()")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set the parameters' gradients to None, or with `set_to_none=False` fill them with zeros."""
        for group in self.param_groups:
            for param in group["params"]:
                if set_to_none:
                    param.grad = None
                elif (grad := param.grad) is not None:
                    if grad.requires_grad:
                        grad.detach_()
                    grad.zero_()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add a parameter group. Options that the dict omits take their defaults."""
        if not isinstance(param_group, dict):
            raise TypeError(f"a parameter group must be a dict, not {type(param_group).__name__}")
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError("parameters must come in an ordered collection: a set's order changes from run to run")
        items = [given] if isinstance(given, Tensor) else list(given)
        names = [item[0] for item in items if isinstance(item, tuple)]
        params = [item[1] if isinstance(item, tuple) else item for item in items]
        named = bool(names) or "param_names" in param_group
        if 0 < len(names) < len(params) or any(named != ("param_names" in group) for group in self.param_groups):
            raise ValueError("either all of an optimizer's parameters have names, or none has")
        self._check_new(params)
        for name, default in self.defaults.items():
            if default is required and name not in param_group:
                raise ValueError(f"the parameter group lacks the required option {name!r}")

        param_group["params"] = params
        if names:
            param_group["param_names"] = names
        for name, default in self.defaults.items():
            param_group.setdefault(name, default)
        self.param_groups.append(param_group)

    def _check_new(self, params: list[Any]) -> None:
        for param in params:
            if not isinstance(param, Tensor):
                raise TypeError(f"only tensors can be optimized, not {type(param).__name__}")
            if not (param.is_leaf or param.retains_grad or self.defaults.get("differentiable")):
                raise ValueError("only leaf tensors can be optimized, and this one is the result of an operation")
        distinct = set(params)
        if len(distinct) < len(params):
            warnings.warn(
                "a parameter group contains a duplicate parameter, which is updated twice in each step", stacklevel=4
            )
        if any(not distinct.isdisjoint(group["params"]) for group in self.param_groups):
            raise ValueError("a parameter appears in more than one parameter group")

    def state_dict(self) -> StateDict:
        """The "state" and the "param_groups", with each parameter replaced by its number. Tensors are not copied."""
        for hook in list(self._optimizer_state_dict_pre_hooks.values()):
            hook(self)
        numbers: dict[Any, int] = {}
        for number, param in enumerate(param for group in self.param_groups for param in group["params"]):
            numbers.setdefault(param, number)
        groups = [
            {name: value for name, value in group.items() if name != "params"}
            | {"params": [numbers[param] for param in group["params"]]}
            for group in self.param_groups
        ]
        state = {numbers[key] if isinstance(key, Tensor) else key: value for key, value in self.state.items()}
        return self._edited_by_hooks(self._optimizer_state_dict_post_hooks, {"state": state, "param_groups": groups})

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Load a copy of the state and options that `state_dict()` returned. Parameters are matched by position."""
        import copy

        state_dict = self._edited_by_hooks(self._optimizer_load_state_dict_pre_hooks, dict(state_dict))
        groups = copy.deepcopy(state_dict["param_groups"])
        saved_sizes, sizes = ([len(group["params"]) for group in each] for each in (groups, self.param_groups))
        if saved_sizes != sizes:
            raise ValueError(
                f"the saved parameter groups have the sizes {saved_sizes}, but this optimizer's have {sizes}"
            )
        params: dict[int, Tensor] = {}
        for saved, group in zip(groups, self.param_groups, strict=True):
            params.update(zip(saved["params"], group["params"], strict=True))
            saved["params"] = group["params"]
            if "param_names" in group:
                saved.setdefault("param_names", group["param_names"])
        state: defaultdict[Any, Any] = defaultdict(dict)
        for key, value in state_dict["state"].items():
            state[params.get(key, key)] = _copy_for(params[key], value, self._host_state) if key in params else value
        self.__setstate__({"state": state, "param_groups": groups})
        for hook in list(self._optimizer_load_state_dict_post_hooks.values()):
            hook(self)

    def register_step_pre_hook(self, hook: _Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` before each step. It may return other `(args, kwargs)`."""
        return _register(self._optimizer_step_pre_hooks, hook)

    def register_step_post_hook(self, hook: _Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` after each step."""
        return _register(self._optimizer_step_post_hooks, hook)

    def register_state_dict_pre_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer)` before `state_dict`."""
        return _register(self._optimizer_state_dict_pre_hooks, hook, prepend)

    def register_state_dict_post_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` after `state_dict`. It may return another dict."""
        return _register(self._optimizer_state_dict_post_hooks, hook, prepend)

    def register_load_state_dict_pre_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` before `load_state_dict`. It may return another dict to load."""
        return _register(self._optimizer_load_state_dict_pre_hooks, hook, prepend)

    def register_load_state_dict_post_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer)` after `load_state_dict`."""
        return _register(self._optimizer_load_state_dict_post_hooks, hook, prepend)

    def _edited_by_hooks(self, hooks: OrderedDict[int, _Hook], state_dict: StateDict) -> StateDict:
        for hook in list(hooks.values()):
            if (replacement := hook(self, state_dict)) is not None:
                state_dict = replacement
        return state_dict

    def _accelerator_graph_capture_health_check(self) -> None:
        """Steps that are written after PyTorch's call this. No graph is ever being captured."""

    _cuda_graph_capture_health_check = _accelerator_graph_capture_health_check
