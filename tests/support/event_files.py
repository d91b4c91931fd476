"""Reading what `SummaryWriter` leaves."""

import io
import struct

import numpy as np
from PIL import Image

from rushlight.utils.tensorboard._protos import Event


def events(folder, kind=Event):
    for path in sorted(folder.rglob("events.*")):
        data = path.read_bytes()
        while data:
            (length,) = struct.unpack("<Q", data[:8])
            yield kind.FromString(data[12 : 12 + length])
            data = data[16 + length :]


def logged(folder):
    return [value for event in events(folder) for value in event.summary.value]


def pixels(value):
    return np.asarray(Image.open(io.BytesIO(value.image.encoded_image_string)))
