"""PyTorch's home for quantisation. `rushlight.quantization` has more."""

from rushlight._support import missing as _missing
from rushlight.ao import quantization

__all__ = ["quantization"]

_missing.explain_missing_names(__name__)
