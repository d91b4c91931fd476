"""A hook that computes a weight anew before each call."""

from __future__ import annotations

from typing import Any

from rushlight._C import Tensor
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter


class Recompute:
    """Sets the attribute `name` from the members `name + suffix`. It never holds the module."""

    suffixes: tuple[str, ...]

    def __init__(self, name: str) -> None:
        self.name = name

    def compute_weight(self, module: Module, do_power_iteration: bool = False) -> Tensor:
        raise NotImplementedError

    def members(self, module: Module) -> list[Tensor]:
        return [getattr(module, self.name + suffix) for suffix in self.suffixes]

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module, module.training))

    @classmethod
    def key_in(cls, module: Module, name: str) -> Any:
        hooks = module._forward_pre_hooks.items()
        return next((key for key, hook in hooks if isinstance(hook, cls) and hook.name == name), None)

    @classmethod
    def weight_of(cls, module: Module, name: str) -> Parameter:
        if cls.key_in(module, name) is not None:
            raise RuntimeError(f"{type(module).__name__}.{name} has a {cls.__name__} already")
        if (weight := module._parameters.get(name)) is None:
            raise (ValueError if hasattr(module, name) else KeyError)(
                f"{type(module).__name__} has no parameter {name!r}"
            )
        return weight

    def install(self, module: Module, *members: Tensor) -> None:
        delattr(module, self.name)
        for suffix, member in zip(self.suffixes, members, strict=True):
            register: Any = module.register_parameter if isinstance(member, Parameter) else module.register_buffer
            register(self.name + suffix, member)
        module.register_forward_pre_hook(self)

    @classmethod
    def remove(cls, module: Module, name: str) -> None:
        if (key := cls.key_in(module, name)) is None:
            raise ValueError(f"{type(module).__name__}.{name} has no {cls.__name__}")
        hook = module._forward_pre_hooks.pop(key)
        weight = Parameter(hook.compute_weight(module), hook.members(module)[0].requires_grad)
        for suffix in cls.suffixes:
            delattr(module, name + suffix)
        setattr(module, name, weight)
