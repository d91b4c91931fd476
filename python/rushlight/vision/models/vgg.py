"""VGG networks (Simonyan and Zisserman, 2014)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from rushlight import nn
from rushlight._C import Tensor
from rushlight.vision.models._builders import builder, initialise, weights_of

__all__ = [
    "VGG",
    "VGG11_BN_Weights",
    "VGG11_Weights",
    "VGG13_BN_Weights",
    "VGG13_Weights",
    "VGG16_BN_Weights",
    "VGG16_Weights",
    "VGG19_BN_Weights",
    "VGG19_Weights",
    "cfgs",
    "make_layers",
    "vgg11",
    "vgg11_bn",
    "vgg13",
    "vgg13_bn",
    "vgg16",
    "vgg16_bn",
    "vgg19",
    "vgg19_bn",
]

_WIDTHS = (64, 128, 256, 512, 512)
# The convolutions in each stage, by the paper's letter for the network.
_DEPTHS = {"A": (1, 1, 2, 2, 2), "B": (2, 2, 2, 2, 2), "D": (2, 2, 3, 3, 3), "E": (2, 2, 4, 4, 4)}

cfgs: dict[str, list[Any]] = {
    letter: [entry for width, depth in zip(_WIDTHS, depths, strict=True) for entry in [*[width] * depth, "M"]]
    for letter, depths in _DEPTHS.items()
}


def make_layers(cfg: Sequence[int | str], batch_norm: bool = False) -> nn.Sequential:
    """A 3x3 convolution and a ReLU for each number of channels in `cfg`, and a max pooling for each `"M"`."""
    features, channels = nn.Sequential(), 3
    for entry in cfg:
        if entry == "M":
            features.append(nn.MaxPool2d(2, stride=2))
            continue
        features.append(nn.Conv2d(channels, channels := int(entry), 3, padding=1))
        if batch_norm:
            features.append(nn.BatchNorm2d(channels))
        features.append(nn.ReLU(inplace=True))
    return features


class VGG(nn.Module):
    """Three linear layers on top of `features`, which give 512 channels."""

    def __init__(
        self, features: nn.Module, num_classes: int = 1000, init_weights: bool = True, dropout: float = 0.5
    ) -> None:
        super().__init__()
        self.features, self.avgpool, self.classifier = features, nn.AdaptiveAvgPool2d((7, 7)), nn.Sequential()
        for inputs in (512 * 7 * 7, 4096):
            self.classifier.extend([nn.Linear(inputs, 4096), nn.ReLU(inplace=True), nn.Dropout(dropout)])
        self.classifier.append(nn.Linear(4096, num_classes))
        if init_weights:
            initialise(self, linear_too=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


def _vgg(letter: str, batch_norm: bool, **kwargs: Any) -> VGG:
    return VGG(make_layers(cfgs[letter], batch_norm), **kwargs)


VGG11_Weights = weights_of("VGG11_Weights", "vgg11", "8a719046")
VGG11_BN_Weights = weights_of("VGG11_BN_Weights", "vgg11_bn", "6002323d")
VGG13_Weights = weights_of("VGG13_Weights", "vgg13", "19584684")
VGG13_BN_Weights = weights_of("VGG13_BN_Weights", "vgg13_bn", "abd245e5")
VGG16_Weights = weights_of("VGG16_Weights", "vgg16", "397923af")
VGG16_BN_Weights = weights_of("VGG16_BN_Weights", "vgg16_bn", "6c64b313")
VGG19_Weights = weights_of("VGG19_Weights", "vgg19", "dcbb9e9d")
VGG19_BN_Weights = weights_of("VGG19_BN_Weights", "vgg19_bn", "c79401a0")

vgg11 = builder(VGG11_Weights, "VGG-11.", partial(_vgg, "A", False))
vgg11_bn = builder(VGG11_BN_Weights, "VGG-11 with batch normalisation.", partial(_vgg, "A", True))
vgg13 = builder(VGG13_Weights, "VGG-13.", partial(_vgg, "B", False))
vgg13_bn = builder(VGG13_BN_Weights, "VGG-13 with batch normalisation.", partial(_vgg, "B", True))
vgg16 = builder(VGG16_Weights, "VGG-16.", partial(_vgg, "D", False))
vgg16_bn = builder(VGG16_BN_Weights, "VGG-16 with batch normalisation.", partial(_vgg, "D", True))
vgg19 = builder(VGG19_Weights, "VGG-19.", partial(_vgg, "E", False))
vgg19_bn = builder(VGG19_BN_Weights, "VGG-19 with batch normalisation.", partial(_vgg, "E", True))
