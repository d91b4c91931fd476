"""Recognises torchvision's own transforms, and finds those of `rushlight.vision` that give the same bits and draws."""

import math
import sys
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from rushlight import _C
from rushlight.vision import transforms as ours
from rushlight.vision.transforms import _native

# The attributes that are our class's arguments.
_SETTINGS = {
    "CenterCrop": "size",
    "Grayscale": "num_output_channels",
    "Pad": "padding fill padding_mode",
    "RandomCrop": "size padding pad_if_needed fill padding_mode",
    "RandomHorizontalFlip": "p",
    "RandomResizedCrop": "size scale ratio interpolation",
    "RandomRotation": "degrees interpolation expand center fill",
    "RandomVerticalFlip": "p",
    "Resize": "size interpolation max_size",
}
_KEEP_SIZE = ("ColorJitter", "Grayscale", "RandomHorizontalFlip", "RandomVerticalFlip")
# These do to a batch of tensors what they do to each.
_BY_PIXEL = ("ConvertImageDtype", "Normalize", "ToDtype", "ToImage", "ToPureTensor")
_Size = tuple[int, int] | None


def is_stock(value: Any, package: str) -> bool:
    """Whether it is an object of one of that package's very classes, with no method replaced and no hook."""
    if not type(value).__module__.startswith(f"{package}."):
        return False
    for kind in type(value).__mro__:
        for name, member in vars(kind).items() if kind.__module__.startswith("torchvision.") else ():
            function = getattr(member, "__func__", member)
            if not isinstance(function, FunctionType):
                continue
            if name in vars(value) or not function.__globals__.get("__name__", "").startswith("torchvision."):
                return False
    return not (getattr(value, "_forward_hooks", None) or getattr(value, "_forward_pre_hooks", None))


def _name(part: Any) -> str:
    return type(part).__name__ if is_stock(part, "torchvision.transforms") else ""


def _flattened(transform: Any) -> Iterator[tuple[str, Any]]:
    if (name := _name(transform)) == "Compose" and isinstance(transform.transforms, list | tuple):
        for part in transform.transforms:
            yield from _flattened(part)
    else:
        yield name, transform


def _mode(mode: Any) -> Any:
    return mode if isinstance(mode, int) else ours.InterpolationMode(getattr(mode, "value", mode))


def _draws_as_ours(name: str, settings: dict[str, Any], part: Any, size: _Size) -> bool:
    """For a transform of `v2`."""
    if name == "RandomResizedCrop":
        pairs = zip(part._log_ratio.tolist(), part.ratio, strict=True)
        return all(abs(logarithm - math.log(ratio)) < 1e-6 for logarithm, ratio in pairs)
    if name != "RandomCrop":
        return True
    # It draws only along a side with room to spare, where ours draws along both or neither.
    left, top, right, bottom = settings["padding"]
    if size is None or part.pad_if_needed:
        return False
    return bool((size[0] + top + bottom > part.size[0]) == (size[1] + left + right > part.size[1]))


def _on_pictures(name: str, part: Any, size: _Size) -> Any:
    if name == "ColorJitter":
        jitter = ours.ColorJitter()
        vars(jitter).update({key: getattr(part, key) for key in ("brightness", "contrast", "saturation", "hue")})
        return jitter
    if name not in _SETTINGS:
        return None
    settings = {key: getattr(part, key) for key in _SETTINGS[name].split()}
    if "interpolation" in settings:
        settings["interpolation"] = _mode(part.interpolation)
    if ".v2." in type(part).__module__:
        if "fill" in settings:
            if list(part._fill) != ["others"]:
                return None
            settings["fill"] = part._fill["others"]
        if name == "RandomCrop":
            left, right, top, bottom = part.padding or (0, 0, 0, 0)
            settings["padding"] = left, top, right, bottom
        if not _draws_as_ours(name, settings, part, size):
            return None
    return getattr(ours, name)(**settings)


def _translated(parts: list[tuple[str, Any]], size: _Size) -> tuple[list[Any], list[tuple[str, Any]]] | None:
    """Our transforms as far as a tensor, and those of theirs that remain."""
    steps: list[Any] = []
    for place, (name, part) in enumerate(parts):
        rest = parts[place + 1 :]
        if name == "ImageClassification":
            steps += ours.Resize(part.resize_size, _mode(part.interpolation)), ours.CenterCrop(part.crop_size)
            return [*steps, ours.ToTensor(), ours.Normalize(part.mean, part.std)], rest
        if name == "ToTensor" and rest and rest[0][0] == "Normalize":
            return [*steps, ours.ToTensor(), ours.Normalize(rest[0][1].mean, rest[0][1].std)], rest[1:]
        if name in ("ToTensor", "PILToTensor", "ToImage"):
            return [*steps, ours.ToTensor() if name == "ToTensor" else ours.PILToTensor()], rest
        if (step := _on_pictures(name, part, size)) is None:
            return None
        steps.append(step)
        size = size if name in _KEEP_SIZE else None
    return None


def plan(transform: Any, channels: int, size: _Size) -> _native.Plan | None:
    """The native version for Pillow images of `size`, if that is known. Its `rest` is for whole batches."""
    helpers = sys.modules.get("torchvision.tv_tensors._torch_function_helpers")
    if helpers is not None and helpers._must_return_subclass():
        return None
    try:
        found = _translated(list(_flattened(transform)), size)
    except (TypeError, ValueError, AttributeError):
        return None  # Unusual settings are for torchvision to honour or to refuse.
    if found is None or (native := _native.plan(ours.Compose(found[0]), channels)) is None or native.rest:
        return None
    for name, part in found[1]:
        if name not in _BY_PIXEL or not isinstance(getattr(part, "dtype", _C.float32), _C.dtype):
            return None
    return native._replace(rest=[part for _, part in found[1]])
