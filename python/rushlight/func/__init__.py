"""Transforms of functions, which can be nested freely: gradients, Jacobians and batching."""

from rushlight._support import missing as _missing
from rushlight.func._modules import functional_call
from rushlight.func._reverse import grad, grad_and_value, vjp

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "vjp",
]

_missing.explain_missing_names(__name__)
