"""Switches for the libraries under a device."""

from rushlight import _missing
from rushlight.backends import cuda, cudnn, mps

__all__ = ["cuda", "cudnn", "mps"]


_missing.explain_missing_names(__name__)
