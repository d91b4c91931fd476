"""Automatic differentiation."""

import typing as _typing

from rushlight._support import missing as _missing
from rushlight.autograd import function, functional, graph
from rushlight.autograd._passes import Variable, backward, grad
from rushlight.autograd.anomaly_mode import (
    detect_anomaly,
    is_anomaly_check_nan_enabled,
    is_anomaly_enabled,
    set_detect_anomaly,
)
from rushlight.autograd.function import Function
from rushlight.autograd.grad_mode import (
    enable_grad,
    inference_mode,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)
from rushlight.autograd.gradcheck import GradcheckError, gradcheck, gradgradcheck

__all__ = [
    "Function",
    "GradcheckError",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "function",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "graph",
    "inference_mode",
    "is_anomaly_check_nan_enabled",
    "is_anomaly_enabled",
    "is_inference_mode_enabled",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # On first use, because the profiler stands on `nn`, and forward mode on the operations.
        if name not in ("forward_ad", "profiler"):
            raise _missing.missing_attribute(__name__, name)
        from importlib import import_module

        return import_module(f"{__name__}.{name}")
