"""IDX files, gzipped or not."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

MAX_BYTES = 2**31


def find(folder: Path, name: str) -> Path | None:
    """Unpackers spell the names with a dot or in capitals, and some put each file in a folder of its own name."""
    paths = sorted(folder.iterdir()) if folder.is_dir() else []
    match = next((path for path in paths if path.name.lower().replace(".", "-") in (name, f"{name}-gz")), None)
    return find(match, name) if match and match.is_dir() else match


def read_idx(path: Path, rank: int) -> NDArray[np.uint8]:
    """An array of bytes with `rank` dimensions."""
    try:
        with path.open("rb") as raw:
            # By content, since browsers unpack a download and keep its name.
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            header = file.read(4 + 4 * rank)
            if len(header) < 4 + 4 * rank:
                raise OSError(f"{path} is truncated: it ends within its header")
            if header[:4] != bytes([0, 0, 8, rank]):
                raise OSError(f"{path} is not an IDX file of {'images' if rank == 3 else 'labels'}")
            shape = struct.unpack(f">{rank}I", header[4:])
            size = math.prod(shape)
            if not 0 < size <= MAX_BYTES:
                raise OSError(f"{path} declares shape {shape}; from 1 to {MAX_BYTES} bytes can be read")
            # In pieces, so that a false header cannot claim memory that the file does not fill.
            data = bytearray()
            while len(data) <= size and (piece := file.read(1 << 20)):
                data += piece
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise OSError(f"{path} is truncated or damaged: {error}") from None
    if len(data) != size:
        problem = f"is truncated: it holds {len(data)} of" if len(data) < size else "holds more than"
        raise OSError(f"{path} {problem} the {size} bytes that its header declares")
    return np.frombuffer(data, np.uint8).reshape(shape)
