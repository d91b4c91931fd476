"""Optimizers, and in `lr_scheduler` the schedules for their learning rates.

The options `foreach`, `fused` and `capturable` are accepted and change nothing: an update is always one fused call.
`maximize=True` climbs the gradient, and `weight_decay` adds that multiple of the weights to it unless it is decoupled.
"""

from . import lr_scheduler, swa_utils
from .adadelta import Adadelta
from .adagrad import Adagrad
from .adam import Adam
from .adamax import Adamax
from .adamw import AdamW
from .lbfgs import LBFGS
from .nadam import NAdam
from .optimizer import Optimizer
from .radam import RAdam
from .rmsprop import RMSprop
from .sgd import SGD
from .sparse_adam import SparseAdam

__all__ = [
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "SparseAdam",
    "lr_scheduler",
    "swa_utils",
]
