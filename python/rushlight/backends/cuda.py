"""Settings of matrix products on a GPU."""

from rushlight.backends import _switches

__all__ = ["is_built", "matmul"]


class _MatMul:
    allow_tf32 = _switches.switch("matmul_tf32", "Whether float32 operands may be rounded to TF32. Off by default.")
    fp32_precision = _switches.precision("matmul_tf32")
    # Accepted. Products of 16-bit floats always accumulate in float32.
    allow_fp16_reduced_precision_reduction = False
    allow_bf16_reduced_precision_reduction = False


matmul = _MatMul()


def is_built() -> bool:
    """Always true: the one wheel has the CUDA back end."""
    return True
