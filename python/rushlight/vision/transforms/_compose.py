"""Transforms made of others."""

import random
from collections.abc import Callable, Sequence
from typing import Any

from rushlight import _C
from rushlight.nn import Module

_Function = Callable[[Any], Any]


class _Several:
    def __init__(self, transforms: Sequence[_Function]) -> None:
        self.transforms = transforms

    def __repr__(self) -> str:
        return "".join([f"{type(self).__name__}(", *(f"\n    {part}" for part in self.transforms), "\n)"])


class Compose(_Several):
    """Applies transforms one after another."""

    def __call__(self, img: Any) -> Any:
        for transform in self.transforms:
            img = transform(img)
        return img


class RandomOrder(_Several):
    """Applies transforms in an order drawn by Python's `random`."""

    def __call__(self, img: Any) -> Any:
        shuffled = list(self.transforms)
        random.shuffle(shuffled)
        return Compose(shuffled)(img)


class RandomChoice(_Several):
    """Applies one of the transforms, drawn by Python's `random` with the weights `p`."""

    def __init__(self, transforms: Sequence[_Function], p: Sequence[float] | None = None) -> None:
        super().__init__(transforms)
        self.p = p

    def __call__(self, *args: Any) -> Any:
        return random.choices(self.transforms, self.p)[0](*args)


class RandomApply(_Several, Module):
    """Applies all the transforms with probability `p`, and otherwise none."""

    def __init__(self, transforms: Sequence[_Function], p: float = 0.5) -> None:
        Module.__init__(self)
        self.transforms, self.p = transforms, p

    def forward(self, img: Any) -> Any:
        return Compose(self.transforms)(img) if _C.rand(1, device="cpu") <= self.p else img


class Lambda:
    """A function as a transform."""

    def __init__(self, lambd: _Function) -> None:
        if not callable(lambd):
            raise TypeError(f"Lambda takes a function, not {type(lambd).__name__}")
        self.lambd = lambd

    def __call__(self, img: Any) -> Any:
        return self.lambd(img)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"
