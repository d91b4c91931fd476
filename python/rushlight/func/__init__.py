"""Composable function transforms: gradients, Jacobians and vectorisation."""

from rushlight._support import missing as _missing
from rushlight._transforms.vmap import vmap
from rushlight.func._forward import hessian, jacfwd, jvp, linearize
from rushlight.func._modules import functional_call, replace_all_batch_norm_modules_, stack_module_state
from rushlight.func._reverse import grad, grad_and_value, jacrev, vjp

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "linearize",
    "replace_all_batch_norm_modules_",
    "stack_module_state",
    "vjp",
    "vmap",
]

_missing.explain_missing_names(__name__)
