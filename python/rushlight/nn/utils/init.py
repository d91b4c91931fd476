"""Making a layer whose weights are about to be loaded."""

from collections.abc import Callable
from typing import Any, TypeVar

from rushlight.nn import init
from rushlight.nn.modules.module import Module
from rushlight.random import fork_rng

__all__ = ["skip_init"]

_Layer = TypeVar("_Layer", bound=Module)


def skip_init(module_cls: Callable[..., _Layer], *args: Any, **kwargs: Any) -> _Layer:
    """`module_cls(*args, **kwargs)` without the time to draw its weights, which hold anything until they are set."""
    before = init._is_skipped.set(True)
    try:
        with fork_rng():
            return module_cls(*args, **kwargs)
    finally:
        init._is_skipped.reset(before)
