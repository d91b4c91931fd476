"""Spectral norm in its older form, a hook. `parametrizations.spectral_norm` is the newer one."""

from __future__ import annotations

from typing import Any

from rushlight._C import Tensor
from rushlight.nn.modules.module import Module
from rushlight.nn.utils import _norms
from rushlight.nn.utils._recompute import Recompute
from rushlight.nn.utils.parametrize import _M

__all__ = ["SpectralNorm", "remove_spectral_norm", "spectral_norm"]


class SpectralNorm(Recompute):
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


class SpectralNormStateDictHook:
    """`fn.note_version`, in the form that PyTorch can unpickle."""

    def __init__(self, fn: SpectralNorm) -> None:
        self.fn = fn

    def __call__(self, *arguments: Any) -> None:
        self.fn.note_version(*arguments)


def spectral_norm(
    module: _M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> _M:
    """Divide a weight, kept as `<name>_orig`, by its largest singular value. Training calls refine the estimate."""
    weight, dim = SpectralNorm.weight_of(module, name), _norms.output_dim(module, dim)
    _norms.check_spectral_settings(weight, n_power_iterations, dim)
    hook = SpectralNorm(name, n_power_iterations, dim, eps)
    hook.install(module, weight, *_norms.random_directions(_norms.as_matrix(weight, dim), eps))
    setattr(module, name, weight.detach())
    module.register_state_dict_post_hook(SpectralNormStateDictHook(hook))
    return module


def remove_spectral_norm(module: _M, name: str = "weight") -> _M:
    """Make the weight a plain parameter again, with its present, normalised value."""
    SpectralNorm.remove(module, name)
    return module
