"""A file's pixels as `torchvision.io` gives them. `channels` is 1 to 4 for grey to RGBA, or 0 for the file's own."""

from typing import Any

import numpy as np

from rushlight import _C
from rushlight._C import Tensor
from rushlight.vision import _pillow, _reading
from rushlight.vision._pixels import channels_first

# libpng's weights for red, green and blue, in units of 2**-15.
_GREY_WEIGHTS = np.array([9794, 19234, 3740], np.int32)
_PILLOW_MODES = (None, "L", "LA", "RGB", "RGBA")
_ORIENTATION_TAG = 274
# By EXIF orientation: the dimensions to flip. From 5 on, rows and columns are swapped first.
_FLIPS = {2: [2], 3: [1, 2], 4: [1], 5: [], 6: [2], 7: [1, 2], 8: [1]}


def _grey(colours: Any, gamma: float | None) -> Any:
    """As libpng mixes it: in linear light, if the file states a gamma."""
    white, half = np.iinfo(colours.dtype).max, 1 << 14
    if gamma is None or not gamma > 0 or abs(gamma - 1) < 0.05:
        return ((colours @ _GREY_WEIGHTS + half * (white > 255)) >> 15).astype(colours.dtype)
    levels = np.arange(white + 1) / white
    to_linear, from_linear = ((levels**power * white + 0.5).astype(colours.dtype) for power in (1 / gamma, gamma))
    mixed = from_linear[(to_linear[colours] @ _GREY_WEIGHTS + half) >> 15]
    return np.where(np.ptp(colours, axis=2) == 0, colours[..., 0], mixed)


def _with_channels(pixels: Any, channels: int, gamma: float | None = None) -> Any:
    own = pixels.shape[2]
    if channels in (0, own):
        return pixels
    colours = pixels[..., : 1 if own < 3 else 3]
    if channels < 3 <= own:
        colours = _grey(colours, gamma)[..., None]
    elif own < 3 <= channels:
        colours = colours.repeat(3, axis=2)
    if channels % 2:
        return colours
    if own % 2 == 0:
        return np.dstack([colours, pixels[..., -1]])
    return np.dstack([colours, np.full_like(pixels[..., 0], np.iinfo(pixels.dtype).max)])


def _png(data: bytes, channels: int) -> Tensor:
    stored, (height, width, own), bits, palette, gamma = _C.decode_png(data)
    rows: Any = np.frombuffer(stored, ">u2" if bits == 16 else np.uint8).reshape(height, -1)
    if bits < 8:
        shifts, brightest = np.arange(8 - bits, -1, -bits, dtype=np.uint8), (1 << bits) - 1
        rows = ((rows[..., None] >> shifts) & brightest).reshape(height, -1)[:, :width]
        if palette is None:
            rows *= 255 // brightest
    if palette is None or channels == 0:
        return channels_first(_with_channels(rows.reshape(height, width, own), channels, gamma))
    # Colours that the palette leaves out are black and opaque.
    colours = np.frombuffer(palette[0].ljust(768, b"\0"), np.uint8, 768).reshape(1, 256, 3)
    opacities = np.frombuffer(palette[1].ljust(256, b"\xff"), np.uint8, 256)
    table = _with_channels(np.dstack([colours, opacities]), channels, gamma)[0]
    return _C.tensor(table.T.take(rows, axis=1), device="cpu")


def _jpeg(data: bytes, channels: int) -> Tensor:
    image = _C.decode_jpeg(data, channels < 3 if channels else None)
    return _C.cat([image, _C.full_like(image[:1], 255)]) if channels in (2, 4) else image


def _frame(image: Any, channels: int) -> Tensor:
    if _reading.is_wide(image):
        pixels = np.atleast_3d(image)
        if image.mode == "I" and image.format in ("PNG", "PPM"):
            pixels = pixels.astype(np.uint16)
        if channels in (2, 4) and pixels.itemsize > 2:
            raise OSError(f"its {pixels.dtype} values have no range, so it cannot be given an alpha channel")
        return channels_first(_with_channels(pixels, channels))
    if image.format == "TIFF" and max(image.tag_v2.get(258, (1,))) > 8:
        raise OSError("it is a colour TIFF image with more than 8 bits a sample, of which Pillow would keep only 8")
    if channels:
        return channels_first(image.convert("RGBA").convert(_PILLOW_MODES[channels]))
    if image.mode in ("1", "YCbCr") or image.format == "GIF":
        image = image.convert("L" if image.mode == "1" else "RGB")
    return channels_first(image)


def _by_pillow(data: bytes, channels: int) -> Tensor:
    with _reading.opened(data) as image:
        # The further pictures in these are previews or layers.
        count = 1 if image.format in ("MPO", "PNG", "PSD") else getattr(image, "n_frames", 1)
        if count == 1:
            return _frame(image, channels)
        if image.format != "GIF":
            raise OSError(f"it holds {count} images, and only a GIF file is read as several: open it with Pillow")
        if (limit := _pillow.require().MAX_IMAGE_PIXELS) and count * image.width * image.height > 2 * limit:
            raise OSError(f"it has {count} frames of {image.width} by {image.height} pixels; the limit is {2 * limit}")
        return _C.stack([_frame(frame, channels) for frame in _pillow.require("ImageSequence").Iterator(image)])


def _upright(image: Tensor, data: bytes) -> Tensor:
    with _reading.opened(data) as file:
        # Pillow turns a TIFF image as it decodes it.
        orientation = None if file.format == "TIFF" else file.getexif().get(_ORIENTATION_TAG)
    if orientation not in _FLIPS:
        return image
    return (image.transpose(1, 2) if orientation >= 5 else image).flip(_FLIPS[orientation]).contiguous()


def _as_stored(data: bytes, channels: int) -> Tensor:
    if not data.startswith((_reading.JPEG, _reading.PNG)):
        return _by_pillow(data, channels)
    try:
        return (_png if data.startswith(_reading.PNG) else _jpeg)(data, channels)
    except OSError as refusal:
        try:
            return _by_pillow(data, channels)
        except (ImportError, OSError):
            raise refusal from None


def decode(name: str, data: bytes, channels: int, upright: bool) -> Tensor:
    """An image by channel, row and column, or the frames of an animated GIF. Errors have the file's name."""
    try:
        image = _as_stored(data, channels)
        return _upright(image, data) if upright else image
    except OSError as error:
        raise OSError(f"{name}: {error}") from None
