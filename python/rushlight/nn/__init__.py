"""Layers, losses and the `Module` that models are made of."""

from rushlight.nn import functional as functional
from rushlight.nn import grad as grad
from rushlight.nn import init as init
from rushlight.nn.modules import *  # noqa: F403
from rushlight.nn.parameter import Buffer as Buffer
from rushlight.nn.parameter import Parameter as Parameter

# isort: split
from rushlight.nn import utils as utils  # it stands on the modules
