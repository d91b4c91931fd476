"""Arrays of pixels as tensors."""

from typing import Any

import numpy as np

from rushlight import _C
from rushlight._C import Tensor


def channels_first(pixels: Any) -> Tensor:
    """An array by row, column and perhaps channel, copied to a tensor with channels first."""
    array = np.atleast_3d(pixels).transpose(2, 0, 1)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    return _C.tensor(array, device="cpu").contiguous()
