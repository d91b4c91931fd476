"""Reading MNIST's four IDX files, gzipped or not."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

SAMPLE = Path(__file__).parent / "data" / "mnist-sample"
MAX_BYTES = 2**31
CLASSES = 10

Bytes = NDArray[np.uint8]


class DataError(Exception):
    """A data file is missing, damaged or not what its name says."""


def find(folder: Path, name: str) -> Path:
    """Unpackers spell the names with a dot or in capitals, and some put each file in a folder of its own name."""
    matches = [path for path in sorted(folder.iterdir()) if path.name.lower().replace(".", "-") in (name, f"{name}-gz")]
    if not matches:
        raise DataError(f"{folder} has no {name} or {name}.gz")
    return find(matches[0], name) if matches[0].is_dir() else matches[0]


def read_idx(path: Path, rank: int) -> Bytes:
    """An array of bytes with `rank` dimensions."""
    try:
        with path.open("rb") as raw:
            # By content, since browsers unpack a download and keep its name.
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            header = file.read(4 + 4 * rank)
            if len(header) < 4 + 4 * rank:
                raise DataError(f"{path} is truncated: it ends within its header")
            if header[:4] != bytes([0, 0, 8, rank]):
                raise DataError(f"{path} is not an IDX file of {'images' if rank == 3 else 'labels'}")
            shape = struct.unpack(f">{rank}I", header[4:])
            size = math.prod(shape)
            if not 0 < size <= MAX_BYTES:
                raise DataError(f"{path} declares shape {shape}; from 1 to {MAX_BYTES} bytes can be read")
            # In pieces, so that a false header cannot claim memory that the file does not fill.
            data = bytearray()
            while len(data) <= size and (piece := file.read(1 << 20)):
                data += piece
    except (EOFError, OSError, zlib.error) as error:
        raise DataError(f"{path} is truncated, damaged or unreadable: {error}") from None
    if len(data) != size:
        problem = f"is truncated: it holds {len(data)} of" if len(data) < size else "holds more than"
        raise DataError(f"{path} {problem} the {size} bytes that its header declares")
    return np.frombuffer(data, np.uint8).reshape(shape)


def read_part(folder: Path, part: str) -> tuple[Bytes, Bytes]:
    image_path, label_path = find(folder, f"{part}-images-idx3-ubyte"), find(folder, f"{part}-labels-idx1-ubyte")
    images, labels = read_idx(image_path, 3), read_idx(label_path, 1)
    if images.shape[1:] != (28, 28):
        raise DataError(f"{image_path} holds images of {images.shape[1]} by {images.shape[2]} pixels, not 28 by 28")
    if len(images) != len(labels):
        raise DataError(f"{image_path} holds {len(images)} images, but {label_path} holds {len(labels)} labels")
    if labels.max() >= CLASSES:
        raise DataError(f"{label_path} holds the label {labels.max()}, but the classes are 0 to {CLASSES - 1}")
    return images, labels


def load_digits(folder: Path = SAMPLE) -> tuple[Bytes, Bytes, Bytes, Bytes]:
    """The training images and labels, then the test images and labels."""
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder")
    return *read_part(folder, "train"), *read_part(folder, "t10k")
