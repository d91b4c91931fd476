"""Between Pillow images, arrays and tensors."""

from typing import Any

import numpy as np

from rushlight import _C, _ops
from rushlight._C import Tensor, dtype
from rushlight._ops._common import FLOAT8_TYPES, WIDE_UNSIGNED_TYPES, any_invalid
from rushlight.vision import _pillow, _pixels
from rushlight.vision.transforms._settings import Picture, Range

_MODES_BY_CHANNELS = {
    1: ("L",),
    2: ("LA",),
    3: ("RGB", "YCbCr", "HSV"),
    4: ("RGBA", "CMYK", "RGBX"),
}
_WIDE_MODES = {"int16": "I;16", "uint16": "I;16", "int32": "I", "float32": "F"}


def is_tensor(img: Picture) -> bool:
    """Tells the two kinds of image apart, and refuses anything else."""
    if not isinstance(img, Tensor):
        if _pillow.is_image(img):
            return False
        raise TypeError(f"expected a Pillow image or a tensor, not {type(img).__name__}")
    if img.ndim < 2:
        raise TypeError(f"a tensor of shape {list(img.shape)} is not an image")
    return True


def get_dimensions(img: Picture) -> list[int]:
    """Channels, height and width."""
    return [1, *img.shape][-3:] if is_tensor(img) else [len(img.getbands()), img.height, img.width]


def get_image_size(img: Picture) -> list[int]:
    """Width and height."""
    return get_dimensions(img)[:0:-1]


def get_image_num_channels(img: Picture) -> int:
    """The number of channels."""
    return get_dimensions(img)[0]


def pil_to_tensor(pic: Picture) -> Tensor:
    """Converts a Pillow image to a `[C, H, W]` tensor without scaling its values."""
    if not _pillow.is_image(pic):
        raise TypeError(f"expected a Pillow image, not {type(pic).__name__}")
    array = np.asarray(pic)
    if array.dtype == np.bool_:
        # Pillow stores true as 255.
        array = array.view(np.uint8) != 0
    return _pixels.channels_first(array)


def to_tensor(pic: Picture) -> Tensor:
    """Converts a Pillow image or an `[H, W, C]` array to a `[C, H, W]` tensor. uint8 values are scaled to [0, 1]."""
    if isinstance(pic, np.ndarray):
        if pic.ndim not in (2, 3):
            raise ValueError(f"an image must have 2 or 3 dimensions, not shape {list(pic.shape)}")
        planes = _pixels.channels_first(pic)
    elif _pillow.is_image(pic):
        planes = pil_to_tensor(pic.convert("L") if pic.mode == "1" else pic)
    else:
        raise TypeError(f"expected a Pillow image or a NumPy array, not {type(pic).__name__}")
    return planes.to(_C.get_default_dtype()).div_(255) if planes.dtype == _C.uint8 else planes


def to_pil_image(pic: Any, mode: str | None = None) -> Picture:
    """A tensor with channels first, or an array with channels last, as a Pillow image. Floats are in [0, 1]."""
    if not isinstance(pic, Tensor | np.ndarray):
        raise TypeError(f"expected a tensor or a NumPy array, not {type(pic).__name__}")
    if pic.ndim not in (2, 3):
        raise ValueError(f"an image must have 2 or 3 dimensions, not shape {list(pic.shape)}")
    if isinstance(pic, Tensor):
        pic = pic.detach().float() if pic.dtype in (_C.bfloat16, *FLOAT8_TYPES) else pic
        pic = (pic.permute(1, 2, 0) if pic.ndim == 3 else pic).numpy(force=True)
    array = np.atleast_3d(pic)
    height, width, channels = array.shape
    if channels not in _MODES_BY_CHANNELS:
        raise ValueError(f"an image must have 1 to 4 channels, not {channels}")
    if array.dtype.kind == "f" and mode != "F":
        array = (array * 255).astype(np.uint8)
    if array.dtype == np.uint8:
        modes: tuple[str, ...] = _MODES_BY_CHANNELS[channels]
    elif channels == 1 and array.dtype.name in _WIDE_MODES:
        modes = (_WIDE_MODES[array.dtype.name],)
    else:
        raise TypeError(f"Pillow has no mode for {channels} channels of {array.dtype}")
    if mode is not None and mode not in modes:
        raise ValueError(f"{channels} channels of {array.dtype} can have mode {' or '.join(modes)}, not {mode}")
    return _pillow.require().frombytes(mode or modes[0], (width, height), array.tobytes())


def brightest(kind: dtype) -> int:
    """The value that stands for white."""
    return 1 if kind.is_floating_point else int(_ops.iinfo(kind).max)


def convert_image_dtype(image: Tensor, dtype: dtype = _C.float32) -> Tensor:
    """The same picture in another dtype: integers span 0 to their largest value, and floats 0 to 1."""
    if not isinstance(image, Tensor):
        raise TypeError(f"expected a tensor, not {type(image).__name__}")
    old, new = brightest(image.dtype), brightest(dtype)
    if old == new:
        return image.to(dtype)
    if dtype.is_floating_point:
        # float16 holds neither 65535 nor the values near it.
        return (image.float() / old).to(dtype) if old > _ops.finfo(dtype).max else image.to(dtype) / old
    if not image.is_floating_point():
        if old < new:
            return image.to(dtype) * ((new + 1) // (old + 1))
        # The wider unsigned types have no division. The mask clears what a uint64's top bit brings in.
        shift = old.bit_length() - new.bit_length()
        return ((image.long() >> shift) & new if image.dtype in WIDE_UNSIGNED_TYPES else image >> shift).to(dtype)
    if dtype.itemsize >= image.dtype.itemsize:
        raise RuntimeError(f"{image.dtype} is too coarse to be scaled to the range of {dtype}")
    # Just short of the next integer, so that every value has an equal share of [0, 1]. Rounding may reach it.
    return (image * (new + 0.999)).clamp(max=new).to(dtype)


def normalize(tensor: Tensor, mean: Range, std: Range, inplace: bool = False) -> Tensor:
    """`(tensor - mean) / std`, by channel."""
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        given = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
        raise TypeError(f"normalize takes a floating-point tensor, as ToTensor returns, not {given}")
    if tensor.ndim < 3:
        raise ValueError(f"expected a tensor of shape [..., channels, height, width], not {list(tensor.shape)}")
    settings = (_C.as_tensor(values, dtype=tensor.dtype, device=tensor.device) for values in (mean, std))
    shift, scale = (values.reshape(-1, 1, 1) if values.ndim == 1 else values for values in settings)
    if any_invalid(scale == 0):
        raise ValueError(f"std must not be zero in {tensor.dtype}, but it is {std}")
    for name, values in ("mean", shift), ("std", scale):
        if values.ndim == 3 and len(values) not in (1, tensor.shape[-3]):
            raise RuntimeError(f"{name} has {len(values)} values, but the image has {tensor.shape[-3]} channels")
    return (tensor.sub_(shift) if inplace else tensor - shift).div_(scale)
