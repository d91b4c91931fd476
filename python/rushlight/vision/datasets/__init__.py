"""Datasets of `(image, label)` pairs. A transform gets a Pillow image, unless it has a native implementation."""

from rushlight._support import missing as _missing
from rushlight.vision.datasets import folder
from rushlight.vision.datasets._base import VisionDataset
from rushlight.vision.datasets._cifar import CIFAR10, CIFAR100
from rushlight.vision.datasets._fake import FakeData
from rushlight.vision.datasets._lsun import LSUN, LSUNClass
from rushlight.vision.datasets._mnist import MNIST, FashionMNIST
from rushlight.vision.datasets._recordio import RecordIO
from rushlight.vision.datasets._tar import TarImages
from rushlight.vision.datasets.folder import DatasetFolder, ImageFolder

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "LSUN",
    "MNIST",
    "DatasetFolder",
    "FakeData",
    "FashionMNIST",
    "ImageFolder",
    "LSUNClass",
    "RecordIO",
    "TarImages",
    "VisionDataset",
    "folder",
]


_missing.explain_missing_names(__name__)
