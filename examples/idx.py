"""MNIST's digits as arrays, from the bundled sample or any folder of the four IDX files."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rushlight.vision.datasets import MNIST

SAMPLE = Path(__file__).parent / "data" / "mnist-sample"

Bytes = NDArray[np.uint8]


class DataError(Exception):
    """A data file is missing, damaged or not what its name says."""


def load_digits(folder: Path = SAMPLE) -> tuple[Bytes, Bytes, Bytes, Bytes]:
    """The training images and labels, then the test images and labels."""
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder")
    try:
        parts = MNIST(folder), MNIST(folder, train=False)
    except (OSError, RuntimeError) as error:
        raise DataError(error) from None
    return tuple(np.array(values.numpy(), np.uint8) for part in parts for values in (part.data, part.targets))
