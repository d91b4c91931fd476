"""Layers that merge or split dimensions."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight._C import Tensor
from rushlight.nn.modules._layer import Layer

__all__ = ["Flatten", "Unflatten"]


class Flatten(Layer):
    """Merges the dimensions from `start_dim` to `end_dim` into one."""

    _shown = "start_dim={start_dim}, end_dim={end_dim}"

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)


class Unflatten(Layer):
    """Splits the dimension `dim` into `unflattened_size`."""

    _shown = "dim={dim}, unflattened_size={unflattened_size}"

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        whole = isinstance(unflattened_size, tuple | list) and all(isinstance(n, int) for n in (dim, *unflattened_size))
        self._require(
            whole, f"expected a dimension and a tuple of sizes, not {dim!r} and {unflattened_size!r}", TypeError
        )
        self.dim, self.unflattened_size = dim, unflattened_size

    def forward(self, input: Tensor) -> Tensor:
        return input.unflatten(self.dim, self.unflattened_size)
