"""Settings of the device back ends."""

from rushlight._support import missing as _missing
from rushlight.backends import cuda, cudnn, mha, mps

__all__ = ["cuda", "cudnn", "mha", "mps"]


_missing.explain_missing_names(__name__)
