"""Layers that infer their input size from their first input."""

from __future__ import annotations

from typing import Any, ClassVar

from rushlight._C import Tensor
from rushlight.nn.modules import batchnorm, conv, instancenorm, linear
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy

__all__ = [
    "LazyBatchNorm1d",
    "LazyBatchNorm2d",
    "LazyBatchNorm3d",
    "LazyConv1d",
    "LazyConv2d",
    "LazyConv3d",
    "LazyConvTranspose1d",
    "LazyConvTranspose2d",
    "LazyConvTranspose3d",
    "LazyInstanceNorm1d",
    "LazyInstanceNorm2d",
    "LazyInstanceNorm3d",
    "LazyLinear",
    "LazyModuleMixin",
]


class LazyModuleMixin(Module):
    """Calls `initialize_parameters` with the first call's arguments, and then turns into `cls_to_become`, if any."""

    cls_to_become: ClassVar[type[Module] | None] = None
    _has_seen_input = False

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        """Override this to `materialize` and fill the uninitialised parameters and buffers."""
        raise NotImplementedError(f"{type(self).__name__} defines no initialize_parameters()")

    def has_uninitialized_params(self) -> bool:
        """Whether one of its own parameters or buffers has no shape yet."""
        return any(map(is_lazy, (*self._parameters.values(), *self._buffers.values())))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not self._has_seen_input:
            self.initialize_parameters(*args, **kwargs)
            if self.has_uninitialized_params():
                raise RuntimeError(f"{type(self).__name__}.initialize_parameters left something uninitialised")
            if self.cls_to_become is None:
                self._has_seen_input = True
            else:
                self.__class__ = self.cls_to_become  # type: ignore[assignment]
                return self(*args, **kwargs)
        return super().__call__(*args, **kwargs)


class _LazyLayer(LazyModuleMixin):
    """Takes the ordinary layer's arguments but the first, which is the setting `_size_name`."""

    _size_name: ClassVar[str]
    _size_dim: ClassVar[int]
    _shapes_are_known = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__ == __name__ and cls.__name__.startswith("Lazy"):
            cls.cls_to_become = cls.__bases__[-1]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)
        for name in self._shapes(0):
            if (member := getattr(self, name)) is not None:
                kind = UninitializedParameter if name in self._parameters else UninitializedBuffer
                setattr(self, name, kind(device=member.device, dtype=member.dtype))
        if getattr(self, "num_batches_tracked", None) is not None:
            self.num_batches_tracked.zero_()
        self._shapes_are_known = True

    def _shapes(self, size: int) -> dict[str, tuple[int, ...]]:
        raise NotImplementedError

    def reset_parameters(self) -> None:
        """Draw the weights anew, once they have shapes."""
        if self._shapes_are_known and not self.has_uninitialized_params():
            super().reset_parameters()  # type: ignore[misc]

    def initialize_parameters(self, input: Tensor, *args: Any, **kwargs: Any) -> None:
        """Give the weights their shapes and first values, unless a `state_dict` has."""
        if not (isinstance(input, Tensor) and -input.dim() <= self._size_dim < input.dim()):
            given = f"shape {list(input.shape)}" if isinstance(input, Tensor) else f"a {type(input).__name__}"
            raise RuntimeError(f"{type(self).__name__}: {self._size_name} cannot be inferred from {given}")
        size = int(input.shape[self._size_dim])
        shapes = {name: shape for name, shape in self._shapes(size).items() if getattr(self, name) is not None}
        loaded = {name: getattr(self, name).detach().clone() for name in shapes if not is_lazy(getattr(self, name))}
        for name, values in loaded.items():
            if values.shape != shapes[name]:
                raise RuntimeError(
                    f"{type(self).__name__}: the loaded {name} has shape {list(values.shape)}, but an input of shape "
                    f"{list(input.shape)} needs {list(shapes[name])}"
                )
        setattr(self, self._size_name, size)
        if len(loaded) < len(shapes):
            for name in shapes.keys() - loaded.keys():
                getattr(self, name).materialize(shapes[name])
            self.reset_parameters()
            for name, values in loaded.items():
                getattr(self, name).detach().copy_(values)


class LazyLinear(_LazyLayer, linear.Linear):
    """`Linear` without `in_features`."""

    _size_name, _size_dim = "in_features", -1

    def _shapes(self, size: int) -> dict[str, tuple[int, ...]]:
        return {"weight": (self.out_features, size), "bias": (self.out_features,)}


class _LazyConv(_LazyLayer):
    _size_name = "in_channels"

    def _shapes(self, size: int) -> dict[str, tuple[int, ...]]:
        if size % self.groups:
            raise ValueError(f"{type(self).__name__}: {size} channels are not divisible by groups={self.groups}")
        first, second = (size, self.out_channels) if self.transposed else (self.out_channels, size)
        return {"weight": (first, second // self.groups, *self.kernel_size), "bias": (self.out_channels,)}


class _LazyNorm(_LazyLayer):
    _size_name, _size_dim = "num_features", 1

    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(eps, momentum, affine, track_running_stats, *args, **kwargs)

    def _shapes(self, size: int) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(("weight", "bias", "running_mean", "running_var"), (size,))


class LazyConv1d(_LazyConv, conv.Conv1d):
    """`Conv1d` without `in_channels`."""

    _size_dim = -2


class LazyConv2d(_LazyConv, conv.Conv2d):
    """`Conv2d` without `in_channels`."""

    _size_dim = -3


class LazyConv3d(_LazyConv, conv.Conv3d):
    """`Conv3d` without `in_channels`."""

    _size_dim = -4


class LazyConvTranspose1d(_LazyConv, conv.ConvTranspose1d):
    """`ConvTranspose1d` without `in_channels`."""

    _size_dim = -2


class LazyConvTranspose2d(_LazyConv, conv.ConvTranspose2d):
    """`ConvTranspose2d` without `in_channels`."""

    _size_dim = -3


class LazyConvTranspose3d(_LazyConv, conv.ConvTranspose3d):
    """`ConvTranspose3d` without `in_channels`."""

    _size_dim = -4


class LazyBatchNorm1d(_LazyNorm, batchnorm.BatchNorm1d):
    """`BatchNorm1d` without `num_features`."""


class LazyBatchNorm2d(_LazyNorm, batchnorm.BatchNorm2d):
    """`BatchNorm2d` without `num_features`."""


class LazyBatchNorm3d(_LazyNorm, batchnorm.BatchNorm3d):
    """`BatchNorm3d` without `num_features`."""


class LazyInstanceNorm1d(_LazyNorm, instancenorm.InstanceNorm1d):
    """`InstanceNorm1d` without `num_features`, and by default with a scale, a shift and running statistics."""

    _size_dim = -2


class LazyInstanceNorm2d(_LazyNorm, instancenorm.InstanceNorm2d):
    """`InstanceNorm2d` without `num_features`, and by default with a scale, a shift and running statistics."""

    _size_dim = -3


class LazyInstanceNorm3d(_LazyNorm, instancenorm.InstanceNorm3d):
    """`InstanceNorm3d` without `num_features`, and by default with a scale, a shift and running statistics."""

    _size_dim = -4
