"""Weight norm, spectral norm and orthogonality as parametrizations."""

from __future__ import annotations

from typing import Any

from rushlight._C import Tensor
from rushlight.nn import functional as F
from rushlight.nn.modules.module import Module
from rushlight.nn.utils import _norms
from rushlight.nn.utils._orthogonal import MAPS, _Orthogonal
from rushlight.nn.utils.parametrize import _M, register_parametrization

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]

# Power iterations at the start, so that even the first estimate of the largest singular value is close.
_FIRST_ITERATIONS = 15


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return _norms.rescaled(weight_v, weight_g, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return _norms.slice_norms(weight, self.dim), weight


class _RenameHookKeys:
    """Lets the `state_dict` of the hook form, `nn.utils.weight_norm`, load."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, module: Module, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        for place, suffix in enumerate("gv"):
            if (key := f"{prefix}{self._name}_{suffix}") in state_dict:
                state_dict[f"{prefix}parametrizations.{self._name}.original{place}"] = state_dict.pop(key)


def weight_norm(module: _M, name: str = "weight", dim: int | None = 0) -> _M:
    """Weight normalisation: w = g * v / |v| for each slice along `dim`, or for the whole weight if `dim` is None."""
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module.register_load_state_dict_pre_hook(_RenameHookKeys(name))
    return module


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12) -> None:
        super().__init__()
        _norms.check_spectral_settings(weight, n_power_iterations, dim)
        self.n_power_iterations, self.dim, self.eps = n_power_iterations, dim, eps
        if weight.dim() > 1:
            matrix = _norms.as_matrix(weight.detach(), dim)
            for name, vector in zip(("_u", "_v"), _norms.random_directions(matrix, eps), strict=True):
                self.register_buffer(name, vector)
            _norms.power_iterations(matrix, self._u, self._v, _FIRST_ITERATIONS, eps)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.dim() == 1:
            return F.normalize(weight, dim=0, eps=self.eps)
        matrix = _norms.as_matrix(weight, self.dim)
        _norms.power_iterations(matrix, self._u, self._v, self.n_power_iterations * self.training, self.eps)
        return weight / _norms.singular_value(matrix, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: _M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> _M:
    """Spectral normalisation: divide a weight by its largest singular value, which training keeps estimating."""
    weight = getattr(module, name, None)
    if not isinstance(weight, Tensor):
        raise ValueError(f"{type(module).__name__} has no parameter or buffer {name!r}")
    norm = _SpectralNorm(weight, n_power_iterations, _norms.output_dim(module, dim), eps)
    return register_parametrization(module, name, norm)


def orthogonal(
    module: _M, name: str = "weight", orthogonal_map: str | None = None, *, use_trivialization: bool = True
) -> _M:
    """Keep the columns of a matrix orthonormal, or its rows if it is wide.

    The map is `"matrix_exp"` (the default for a square or complex one), `"cayley"` or `"householder"` (for others).
    With `use_trivialization` it starts from a stored orthogonal `base`, so that any such matrix can be assigned.
    """
    weight = getattr(module, name, None)
    if not isinstance(weight, Tensor):
        raise ValueError(f"{type(module).__name__} has no parameter or buffer {name!r}")
    if weight.dim() < 2:
        raise ValueError(f"expected a matrix or a batch of them, not a tensor of {weight.dim()} dimensions")
    is_square = weight.shape[-2] == weight.shape[-1]
    chosen = orthogonal_map or ("matrix_exp" if is_square or weight.is_complex() else "householder")
    if chosen == "householder" and weight.is_complex():
        raise ValueError("the householder map cannot represent every complex matrix: use matrix_exp or cayley")
    if chosen not in MAPS:
        raise ValueError(f"orthogonal_map must be one of {list(MAPS)}, not {chosen!r}")
    return register_parametrization(module, name, _Orthogonal(weight, chosen, use_trivialization), unsafe=True)
