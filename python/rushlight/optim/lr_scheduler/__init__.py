"""Schedules for an optimizer's learning rates. Call a scheduler's `step` after the optimizer's.

Most schedules work from the current rate, so that several can act on one optimizer. A scheduler refers to its
optimizer, and never the other way round. In the formulas `t` counts the scheduler's steps.
"""

from ._base import LRScheduler
from ._combined import ChainedScheduler, SequentialLR
from ._cyclic import CosineAnnealingLR, CosineAnnealingWarmRestarts, CyclicLR, OneCycleLR
from ._plateau import ReduceLROnPlateau
from ._scaling import ConstantLR, ExponentialLR, LambdaLR, LinearLR, MultiplicativeLR, MultiStepLR, PolynomialLR, StepLR

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]

# The older name, which many scripts still subclass.
_LRScheduler = LRScheduler
