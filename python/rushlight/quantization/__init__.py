"""Models with 8-bit and 4-bit weights, which are used like the originals."""

from rushlight._support import missing as _missing
from rushlight.quantization._convert import quantize
from rushlight.quantization._dynamic import (
    default_dynamic_qconfig,
    float_qparams_weight_only_qconfig,
    per_channel_dynamic_qconfig,
    quantize_dynamic,
)
from rushlight.quantization._kernel import QuantizedKernel
from rushlight.quantization._matrix import QuantizedLinear, QuantizedMatrix
from rushlight.quantization._report import ErrorReport, error_report
from rushlight.quantization._weight import QuantizedWeight

__all__ = [
    "ErrorReport",
    "QuantizedKernel",
    "QuantizedLinear",
    "QuantizedMatrix",
    "QuantizedWeight",
    "default_dynamic_qconfig",
    "error_report",
    "float_qparams_weight_only_qconfig",
    "per_channel_dynamic_qconfig",
    "quantize",
    "quantize_dynamic",
]

_missing.explain_missing_names(__name__)
