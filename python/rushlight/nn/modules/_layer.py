"""What the built-in layers share: making weights, checking settings and inputs, and printing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from rushlight import _C
from rushlight._C import Tensor
from rushlight.nn import functional as F
from rushlight.nn import init
from rushlight.nn.common_types import _Device, _DType
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter

WEIGHT_AND_BIAS = ("weight", "bias")


class Layer(Module):
    """A module whose printed settings come from two class attributes."""

    # A format string over the layer's attributes, in which `bias` says whether there is one.
    _shown: ClassVar[str] = ""
    # Settings that follow it only when they differ from the value beside them.
    _shown_unless: ClassVar[tuple[tuple[str, Any], ...]] = ()
    _is_built_in: ClassVar[bool] = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._is_built_in = cls.__module__.startswith(f"{__package__}.")

    def extra_repr(self) -> str:
        settings = _Settings(self)
        shown = [self._shown.format_map(settings)] if self._shown else []
        for name, usual in self._shown_unless:
            value = settings[name]
            if any(part != usual for part in (value if isinstance(value, tuple) else (value,))):
                shown.append(f"{name}={value}")
        return ", ".join(shown)

    def _require(self, holds: bool, problem: str, error: type[Exception] = ValueError) -> None:
        """Check a setting."""
        if not holds:
            raise error(f"{type(self).__name__}: {problem}")

    def _add_parameters(self, device: _Device, dtype: _DType, **shapes: Sequence[int] | None) -> None:
        """Register an uninitialised parameter of each shape. A shape of None only reserves the name."""
        for name, shape in shapes.items():
            if shape is None:
                self.register_parameter(name, None)
            else:
                setattr(self, name, Parameter(self._empty(name, shape, device, dtype)))

    def _empty(self, name: str, shape: Sequence[int], device: _Device, dtype: _DType) -> Tensor:
        whole = all(hasattr(size, "__index__") for size in shape)
        self._require(whole, f"the sizes of {name} must be integers, not {list(shape)}", TypeError)
        self._require(min(shape, default=0) >= 0, f"{name} cannot have a negative size: {list(shape)}", RuntimeError)
        return _C.empty(tuple(shape), device=device, dtype=dtype)


class _Settings:
    def __init__(self, layer: Layer) -> None:
        self._layer = layer

    def __getitem__(self, name: str) -> Any:
        value = getattr(self._layer, name)
        return isinstance(value, Tensor) or bool(value) if name == "bias" else value


def functional(name: str) -> Callable[..., Any]:
    """A class attribute that is `nn.functional`'s `name` at the time of each call, since libraries patch those."""
    return property(lambda layer: getattr(F, name))  # type: ignore[return-value]


def fill_within_fan(fan: int, *tensors: Tensor | None) -> None:
    """Draw each tensor from U(-b, b) with b = 1 / sqrt(fan), the usual start of a weight with `fan` inputs."""
    bound = 1 / math.sqrt(fan) if fan else 0.0
    for tensor in tensors:
        if tensor is not None:
            init.uniform_(tensor, -bound, bound)


def reset_linear_map(weight: Tensor, bias: Tensor | None) -> None:
    """`fill_within_fan` for a weight `(out, in, *kernel)` and its bias, through the initialisers that PyTorch calls."""
    init.kaiming_uniform_(weight, a=math.sqrt(5))
    fill_within_fan(math.prod(weight.shape[1:]), bias)


def reset_affine(weight: Tensor | None, bias: Tensor | None) -> None:
    """Make a norm's scale and shift do nothing."""
    if weight is not None:
        init.ones_(weight)
    if bias is not None:
        init.zeros_(bias)


def wrong_dims(input: Tensor, allowed: Sequence[int]) -> ValueError:
    """The error for an input with a number of dimensions that is not `allowed`."""
    wanted = " or ".join(map(str, allowed))
    return ValueError(f"the input must have {wanted} dimensions, not {input.dim()} (shape {list(input.shape)})")
