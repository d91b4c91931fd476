"""Arrays of pixels as tensors."""

from typing import Any

import numpy as np

import rushlight as rl
from rushlight._C import Tensor

# The dtype of every 16-bit image. It has to hold 65535, and there is no uint16.
SIXTEEN_BITS = rl.int32


def planes(pixels: Any) -> Tensor:
    """An array by row, column and perhaps channel, copied to a tensor with channels first."""
    array = np.atleast_3d(pixels).transpose(2, 0, 1)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    return rl.tensor(array, dtype=SIXTEEN_BITS if array.dtype == np.uint16 else None, device="cpu").contiguous()
