"""Weight norm in its older form, a hook. `parametrizations.weight_norm` is the newer one."""

from __future__ import annotations

from rushlight._C import Tensor
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.nn.utils import _norms
from rushlight.nn.utils._recompute import Recompute
from rushlight.nn.utils.parametrize import _M

__all__ = ["WeightNorm", "remove_weight_norm", "weight_norm"]


class WeightNorm(Recompute):
    """The hook of `weight_norm`."""

    suffixes = ("_g", "_v")

    def __init__(self, name: str, dim: int | None) -> None:
        super().__init__(name)
        self.dim = -1 if dim is None else dim

    def compute_weight(self, module: Module, do_power_iteration: bool = False) -> Tensor:
        length, direction = self.members(module)
        return _norms.rescaled(direction, length, self.dim)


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
