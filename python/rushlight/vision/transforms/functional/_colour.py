"""Changes of colour and sharpness."""

from rushlight import _C, nn
from rushlight._C import Tensor
from rushlight.vision import _pillow
from rushlight.vision.transforms import _settings
from rushlight.vision.transforms._settings import Picture, Range, Sizes
from rushlight.vision.transforms.functional._convert import (
    brightest,
    convert_image_dtype,
    get_image_num_channels,
    is_tensor,
    pil_to_tensor,
    to_pil_image,
)
from rushlight.vision.transforms.functional._spatial import in_floats, pad


def _is_grey(img: Tensor) -> bool:
    channels = get_image_num_channels(img)
    if channels not in (1, 3):
        raise TypeError(f"expected a tensor with 1 or 3 channels, not {channels}")
    return channels == 1


def rgb_to_grayscale(img: Picture, num_output_channels: int = 1) -> Picture:
    """Converts to grayscale, in one channel or in three equal ones."""
    if num_output_channels not in (1, 3):
        raise ValueError(f"num_output_channels must be 1 or 3, not {num_output_channels}")
    if not is_tensor(img):
        return img.convert("L") if num_output_channels == 1 else img.convert("L").convert("RGB")
    if _is_grey(img):
        grey = img.clone()
    else:
        red, green, blue = img.split(1, -3)
        grey = (0.2989 * red + 0.587 * green + 0.114 * blue).to(img.dtype)
    return grey.expand(*img.shape[:-3], 3, -1, -1) if num_output_channels == 3 else grey


def to_grayscale(img: Picture, num_output_channels: int = 1) -> Picture:
    """Another name for `rgb_to_grayscale`."""
    return rgb_to_grayscale(img, num_output_channels)


def _enhanced(img: Picture, quality: str, factor: float) -> Picture:
    """Moves `factor` of the way to the image from its version without the quality, which has Pillow's name."""
    if not factor >= 0:
        raise ValueError(f"the factor must not be negative, but it is {factor}")
    if not is_tensor(img):
        return getattr(_pillow.require("ImageEnhance"), quality)(img).enhance(factor)
    if _is_grey(img) and quality == "Color":
        return img
    base = _C.zeros_like(img) if quality == "Brightness" else rgb_to_grayscale(img)
    if quality == "Contrast":
        base = (base if base.is_floating_point() else base.float()).mean((-2, -1), keepdim=True)
    return (float(factor) * img + (1.0 - factor) * base).clamp(0, brightest(img.dtype)).to(img.dtype)


def adjust_brightness(img: Picture, brightness_factor: float) -> Picture:
    """0 gives black, and 1 changes nothing."""
    return _enhanced(img, "Brightness", brightness_factor)


def adjust_contrast(img: Picture, contrast_factor: float) -> Picture:
    """0 gives a uniform grey, and 1 changes nothing."""
    return _enhanced(img, "Contrast", contrast_factor)


def adjust_saturation(img: Picture, saturation_factor: float) -> Picture:
    """0 gives grayscale, and 1 changes nothing."""
    return _enhanced(img, "Color", saturation_factor)


def _with_hue_turned(rgb: Tensor, turns: float) -> Tensor:
    red, green, blue = rgb.split(1, -3)
    most = rgb.amax(-3, keepdim=True)
    spread = most - rgb.amin(-3, keepdim=True)
    unit = _C.where(spread == 0, 1, spread)
    cool = _C.where(most == green, 2 + (blue - red) / unit, 4 + (red - green) / unit)
    sixths = _C.where(most == red, (green - blue) / unit, cool) + 6 * turns
    # Each channel is the same trapezoid over the wheel, a third of a turn from the next.
    phase = (sixths + rgb.new_tensor([5, 3, 1]).view(3, 1, 1)) % 6
    return most - spread * _C.minimum(phase, 4 - phase).clamp(0, 1)


def adjust_hue(img: Picture, hue_factor: float) -> Picture:
    """Shifts the hue by a fraction of a full turn, from -0.5 to 0.5."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ValueError(f"hue_factor must be from -0.5 to 0.5, not {hue_factor}")
    if is_tensor(img):
        if _is_grey(img):
            return img
        return convert_image_dtype(_with_hue_turned(convert_image_dtype(img), hue_factor), img.dtype)
    if img.mode in ("1", "L", "I", "F"):
        return img
    turned = [(hue + int(hue_factor * 255)) % 256 for hue in range(256)]
    return img.convert("HSV").point([*turned, *range(256), *range(256)]).convert(img.mode)


def adjust_gamma(img: Picture, gamma: float, gain: float = 1) -> Picture:
    """`gain * value ** gamma`, with values scaled to [0, 1]."""
    if not gamma >= 0:
        raise ValueError(f"gamma must not be negative, but it is {gamma}")
    if is_tensor(img):
        values = img if img.is_floating_point() else convert_image_dtype(img)
        return convert_image_dtype((gain * values**gamma).clamp(0, 1), img.dtype)
    table = [int(255.999 * gain * (value / 255) ** gamma) for value in range(256)]
    return img.convert("RGB").point(table * 3).convert(img.mode)


def invert(img: Picture) -> Picture:
    """Inverts the colours."""
    return brightest(img.dtype) - img if is_tensor(img) else _pillow.require("ImageOps").invert(img)


def gaussian_blur(img: Picture, kernel_size: Sizes, sigma: Range | None = None) -> Picture:
    """A Gaussian blur. Pairs are (x, y), kernel sizes must be odd, and `sigma` by default follows from the size."""
    sizes = _settings.height_and_width(kernel_size)
    sigmas = [0.15 * size + 0.35 for size in sizes] if sigma is None else _settings.per_channel("sigma", sigma, 2)
    if sizes[0] % 2 == 0 or sizes[1] % 2 == 0 or min(sigmas) <= 0:
        raise ValueError(f"kernel_size must be odd and sigma positive, not {kernel_size} and {sigma}")
    if not is_tensor(img):
        return to_pil_image(gaussian_blur(pil_to_tensor(img), sizes, sigmas), img.mode)

    def blur(batch: Tensor) -> Tensor:
        planes = pad(batch, [size // 2 for size in sizes], padding_mode="reflect").flatten(0, 1).unsqueeze(1)
        for size, spread, shape in zip(sizes, sigmas, [(1, 1, 1, -1), (1, 1, -1, 1)], strict=True):
            distances = (_C.arange(size, dtype=batch.dtype, device=batch.device) - size // 2) / spread
            planes = nn.functional.conv2d(planes, (distances.square() / -2).softmax(0).view(shape))
        return planes

    return in_floats(img, blur)
