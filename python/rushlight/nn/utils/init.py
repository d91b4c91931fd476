"""Creating a layer without initialising its weights."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from rushlight.nn.modules.module import Module

__all__ = ["skip_init"]

_Layer = TypeVar("_Layer", bound=Module)


def skip_init(module_cls: Callable[..., _Layer], *args: Any, **kwargs: Any) -> _Layer:
    """Creates `module_cls(*args, **kwargs)` with uninitialised weights, which saves time if they will be loaded.

    The class must take a `device` argument, since the layer is first made on the meta device.
    """
    parameters = inspect.signature(module_cls).parameters.values()
    if not any(each.name == "device" or each.kind is each.VAR_KEYWORD for each in parameters):
        raise RuntimeError(f"skip_init needs a class that takes a device argument, which {module_cls} does not")
    device = kwargs.pop("device", None)
    return module_cls(*args, **kwargs, device="meta").to_empty(device="cpu" if device is None else device)
