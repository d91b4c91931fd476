"""Puts rushlight in its own place as the module `torchvision`. Only `rushlight run` and its kin put it on the path."""

from rushlight import install_as_torch

install_as_torch()
