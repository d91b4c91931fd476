"""All of a model's parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

from rushlight import _C
from rushlight._C import Tensor

__all__ = ["parameters_to_vector", "vector_to_parameters"]


def _on_one_device(parameters: Iterable[Tensor]) -> list[Tensor]:
    parameters = list(parameters)
    if len(devices := {str(parameter.device) for parameter in parameters}) > 1:
        raise TypeError(f"the parameters must be on one device, not on {' and '.join(sorted(devices))}")
    return parameters


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The parameters, flattened and joined. It can be differentiated."""
    return _C.cat([parameter.reshape(-1) for parameter in _on_one_device(parameters)])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Make each parameter a view of its part of `vec`."""
    if not isinstance(vec, Tensor):
        raise TypeError(f"vector_to_parameters takes a tensor, not a {type(vec).__name__}")
    parameters = _on_one_device(parameters)
    sizes = [parameter.numel() for parameter in parameters]
    if vec.dim() != 1 or len(vec) < sum(sizes):
        raise RuntimeError(f"the parameters have {sum(sizes)} elements, but the vector has shape {list(vec.shape)}")
    for parameter, part in zip(parameters, vec.detach()[: sum(sizes)].split(sizes), strict=True):
        parameter.data = part.view(parameter.shape)
