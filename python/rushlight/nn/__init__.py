"""Layers, losses and the `Module` that models are made of."""

import typing as _typing

from rushlight._support import missing as _missing
from rushlight.nn import attention as attention
from rushlight.nn import functional as functional
from rushlight.nn import grad as grad
from rushlight.nn import init as init
from rushlight.nn.modules import *  # noqa: F403
from rushlight.nn.parameter import Buffer as Buffer
from rushlight.nn.parameter import Parameter as Parameter
from rushlight.nn.parameter import UninitializedBuffer as UninitializedBuffer
from rushlight.nn.parameter import UninitializedParameter as UninitializedParameter

# isort: split
from rushlight.nn import utils as utils  # it stands on the modules


def factory_kwargs(kwargs: dict[str, _typing.Any] | None) -> dict[str, _typing.Any]:
    """The `device`, `dtype` and `memory_format` among a layer's keywords, with those under the key "factory_kwargs"."""
    given = dict(kwargs or {})
    nested = dict(given.pop("factory_kwargs", {}))
    if unknown := given.keys() - {"device", "dtype", "memory_format"}:
        raise TypeError(f"factory_kwargs got the unexpected keywords {sorted(unknown)}")
    if twice := given.keys() & nested.keys():
        raise TypeError(f"{sorted(twice)} are given both as keywords and in factory_kwargs")
    return nested | given


if _typing.TYPE_CHECKING:
    from rushlight.nn import parallel as parallel
    from rushlight.nn.modules.linear_cross_entropy_options import LinearCrossEntropyOptions as LinearCrossEntropyOptions
    from rushlight.nn.parallel import DataParallel as DataParallel
else:

    def __getattr__(name: str) -> object:
        # On first use, because they bring `dataclasses` or `rushlight.distributed` with them.
        if name not in ("parallel", "DataParallel", "LinearCrossEntropyOptions"):
            raise _missing.missing_attribute(__name__, name)
        from importlib import import_module

        if name == "LinearCrossEntropyOptions":
            return import_module("rushlight.nn.modules.linear_cross_entropy_options").LinearCrossEntropyOptions
        parallel = import_module("rushlight.nn.parallel")
        return parallel if name == "parallel" else parallel.DataParallel
