"""Transforms of Pillow images and tensors. For a seed, they draw the random numbers that torchvision's draw."""

from rushlight._support import missing as _missing
from rushlight.vision.transforms import functional
from rushlight.vision.transforms._colour import ColorJitter, GaussianBlur, Grayscale, RandomErasing, RandomGrayscale
from rushlight.vision.transforms._compose import Compose, Lambda, RandomApply, RandomChoice, RandomOrder
from rushlight.vision.transforms._convert import ConvertImageDtype, Normalize, PILToTensor, ToPILImage, ToTensor
from rushlight.vision.transforms._settings import InterpolationMode
from rushlight.vision.transforms._spatial import (
    CenterCrop,
    FiveCrop,
    Pad,
    RandomAffine,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomRotation,
    RandomVerticalFlip,
    Resize,
    TenCrop,
)

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "ConvertImageDtype",
    "FiveCrop",
    "GaussianBlur",
    "Grayscale",
    "InterpolationMode",
    "Lambda",
    "Normalize",
    "PILToTensor",
    "Pad",
    "RandomAffine",
    "RandomApply",
    "RandomChoice",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomOrder",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomVerticalFlip",
    "Resize",
    "TenCrop",
    "ToPILImage",
    "ToTensor",
    "functional",
]


_missing.explain_missing_names(__name__)
