"""Settings of matrix multiplication and attention on a GPU."""

from contextlib import AbstractContextManager, nullcontext

from rushlight.backends import _switches

__all__ = [
    "enable_cudnn_sdp",
    "enable_flash_sdp",
    "enable_math_sdp",
    "enable_mem_efficient_sdp",
    "is_built",
    "matmul",
    "sdp_kernel",
]


class _MatMul:
    allow_tf32 = _switches.switch("matmul_tf32", "Whether float32 operands may be rounded to TF32. Off by default.")
    fp32_precision = _switches.precision("matmul_tf32")
    # Accepted. Products of 16-bit floats always accumulate in float32.
    allow_fp16_reduced_precision_reduction = False
    allow_bf16_reduced_precision_reduction = False


matmul = _MatMul()


def is_built() -> bool:
    """Always True: every build includes the CUDA back end."""
    return True


def enable_flash_sdp(enabled: bool) -> None:
    """Has no effect: attention has one implementation on each device."""


enable_cudnn_sdp = enable_math_sdp = enable_mem_efficient_sdp = enable_flash_sdp


def sdp_kernel(
    enable_flash: bool = True, enable_math: bool = True, enable_mem_efficient: bool = True, enable_cudnn: bool = True
) -> AbstractContextManager[None]:
    """A context manager that has no effect: attention has one implementation on each device."""
    return nullcontext()
