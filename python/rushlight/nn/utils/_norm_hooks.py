"""Weight norm and spectral norm in their older form: a hook that recomputes the weight before each call."""

from __future__ import annotations

from typing import Any

from rushlight._C import Tensor
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.nn.utils import _norms
from rushlight.nn.utils.parametrize import _M


class _Recompute:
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


class WeightNorm(_Recompute):
    """The hook of `weight_norm`."""

    suffixes = ("_g", "_v")

    def __init__(self, name: str, dim: int | None) -> None:
        super().__init__(name)
        self.dim = dim

    def compute_weight(self, module: Module, do_power_iteration: bool = False) -> Tensor:
        length, direction = self.members(module)
        return _norms.rescaled(direction, length, self.dim)


class SpectralNorm(_Recompute):
    """The hook of `spectral_norm`."""

    suffixes = ("_orig", "_u", "_v")

    def __init__(self, name: str = "weight", n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12) -> None:
        super().__init__(name)
        self.n_power_iterations, self.dim, self.eps = n_power_iterations, dim, eps

    def compute_weight(self, module: Module, do_power_iteration: bool = False) -> Tensor:
        weight, left, right = self.members(module)
        matrix = _norms.as_matrix(weight, self.dim)
        _norms.power_iterations(matrix.t(), right, left, self.n_power_iterations * do_power_iteration, self.eps)
        return weight / _norms.singular_value(matrix, left, right)

    def note_version(self, module: Module, state_dict: Any, prefix: str, metadata: dict[str, Any]) -> None:
        """Without this mark PyTorch takes a `state_dict` for one of an older layout."""
        if self.key_in(module, self.name) is not None:
            metadata.setdefault("spectral_norm", {})[f"{self.name}.version"] = 1


def weight_norm(module: _M, name: str = "weight", dim: int | None = 0) -> _M:
    """Replace a weight with `<name>_g` and `<name>_v`: w = g * v / |v| for each slice along `dim`, or None for all."""
    weight, hook = WeightNorm.weight_of(module, name), WeightNorm(name, dim)
    parts = (_norms.slice_norms(weight.detach(), dim), weight)
    hook.install(module, *(Parameter(part, weight.requires_grad) for part in parts))
    setattr(module, name, hook.compute_weight(module).detach())
    return module


def remove_weight_norm(module: _M, name: str = "weight") -> _M:
    """Make the weight a plain parameter again, with its present value."""
    WeightNorm.remove(module, name)
    return module


def spectral_norm(
    module: _M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> _M:
    """Divide a weight, kept as `<name>_orig`, by its largest singular value. Each call in training refines that."""
    weight, dim = SpectralNorm.weight_of(module, name), _norms.output_dim(module, dim)
    _norms.check_spectral_settings(weight, n_power_iterations, dim)
    hook = SpectralNorm(name, n_power_iterations, dim, eps)
    hook.install(module, weight, *_norms.random_directions(_norms.as_matrix(weight, dim), eps))
    setattr(module, name, weight.detach())
    module.register_state_dict_post_hook(hook.note_version)
    return module


def remove_spectral_norm(module: _M, name: str = "weight") -> _M:
    """Make the weight a plain parameter again, with its present, normalised value."""
    SpectralNorm.remove(module, name)
    return module
