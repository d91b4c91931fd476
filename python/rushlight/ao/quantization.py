"""PyTorch's dynamic quantisation, on the kernels of `rushlight.quantize`."""

from rushlight.quantization import (
    default_dynamic_qconfig,
    float_qparams_weight_only_qconfig,
    per_channel_dynamic_qconfig,
    quantize_dynamic,
)

__all__ = [
    "default_dynamic_qconfig",
    "float_qparams_weight_only_qconfig",
    "per_channel_dynamic_qconfig",
    "quantize_dynamic",
]
