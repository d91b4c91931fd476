"""Finding the native version of a transform."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rushlight import _C
from rushlight._C import ImagePipeline
from rushlight.vision import _pillow
from rushlight.vision.transforms import Compose, Normalize, PILToTensor, ToTensor, _settings


class Plan(NamedTuple):
    # Goes from the image's source as far as a tensor.
    pipeline: ImagePipeline
    # What remains to be done in Python.
    rest: list[Any]


def _flattened(transform: Any) -> Iterator[Any]:
    if type(transform) is Compose:
        for part in transform.transforms:
            yield from _flattened(part)
    else:
        yield transform


def _is_hooked(transform: Any) -> bool:
    return bool(transform._forward_hooks or transform._forward_pre_hooks)


def _scaling(normalize: Any, channels: int) -> list[list[float]] | None:
    if type(normalize) is not Normalize or _is_hooked(normalize):
        return None
    try:
        mean, std = (_settings.per_channel("", values, channels) for values in (normalize.mean, normalize.std))
    except (TypeError, ValueError):
        return None
    return [values * (3 // channels) for values in (mean, std)] if all(map(np.float32, std)) else None


def _plan(parts: list[Any], channels: int) -> Plan | None:
    steps: list[Any] = []
    for place, part in enumerate(parts):
        # By its very class, since a subclass may do anything.
        if not (type(part) in (ToTensor, PILToTensor) or "_steps" in vars(type(part))) or _is_hooked(part):
            return None
        rest = parts[place + 1 :]
        if type(part) is PILToTensor:
            return Plan(ImagePipeline(steps, None, _pillow.version()), rest)
        if type(part) is ToTensor:
            scaling = _scaling(rest[0], channels) if rest else None
            mean, std = scaling or ([0.0] * 3, [1.0] * 3)
            return Plan(ImagePipeline(steps, (mean, std), _pillow.version()), rest[1:] if scaling else rest)
        if (more := part._steps(channels)) is None:
            return None
        steps += more
        channels = getattr(part, "num_output_channels", channels)
    return None


def plan(transform: Any, channels: int) -> Plan | None:
    """The native version for images of bytes with 1 or 3 channels, if each step up to the tensor has one."""
    if _C.get_default_dtype() != _C.float32:
        return None
    try:
        return _plan(list(_flattened(transform)), channels)
    except (TypeError, ValueError, OverflowError, AttributeError):
        # Unusual settings, such as a negative padding, are for the Python transform to honour or to refuse.
        return None
