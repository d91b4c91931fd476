"""What the transforms share: printing, random draws, and the description of their native versions."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from rushlight import _C, _ops
from rushlight.nn import Module
from rushlight.vision.transforms import _settings

# What a transform's `_steps(channels)` returns: the native steps that draw the same numbers and give the same pixels
# for an image of bytes, or None if there are none for its settings. `bindings/src/vision/steps.rs` reads them.
Steps: TypeAlias = list[tuple[str, tuple[Any, ...]]] | None


class Transform(Module):
    _shown: ClassVar[str] = ""

    def extra_repr(self) -> str:
        values = ((name, getattr(self, name)) for name in self._shown.split())
        return ", ".join(f"{name}={getattr(value, 'value', value)}" for name, value in values)


def native_colour(fill: _settings.Fill, channels: int) -> list[int]:
    return [int(value) for value in _settings.per_channel("fill", fill, channels)] * (3 // channels)


def uniform(low: float, high: float) -> float:
    return float(_C.empty(1, device="cpu").uniform_(low, high))


def below(count: int) -> int:
    return int(_ops.randint(count, (1,), device="cpu"))


def happens(chance: float) -> bool:
    return bool(_C.rand(1, device="cpu") < chance)


def random_sides(area: int, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int]:
    """The sides of a rectangle with a share of `area` drawn from `scale`, and a ratio drawn by its logarithm."""
    share = area * uniform(*scale)
    # In double precision and then rounded, which the native version can repeat exactly.
    aspect = float(np.float32(math.exp(uniform(*(float(np.float32(math.log(np.float32(end)))) for end in ratio)))))
    return round(math.sqrt(share * aspect)), round(math.sqrt(share / aspect))
