"""Residual networks (He and others, 2015), with the stride on the 3x3 convolution of a bottleneck."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from rushlight import nn
from rushlight._C import Tensor
from rushlight.vision.models._builders import builder, initialise, weights_of

__all__ = [
    "BasicBlock",
    "Bottleneck",
    "ResNeXt50_32X4D_Weights",
    "ResNeXt101_32X8D_Weights",
    "ResNet",
    "ResNet18_Weights",
    "ResNet34_Weights",
    "ResNet50_Weights",
    "ResNet101_Weights",
    "ResNet152_Weights",
    "Wide_ResNet50_2_Weights",
    "Wide_ResNet101_2_Weights",
    "conv1x1",
    "conv3x3",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
    "resnext50_32x4d",
    "resnext101_32x8d",
    "wide_resnet50_2",
    "wide_resnet101_2",
]

_Norm = Callable[[int], nn.Module]


def conv3x3(in_planes: int, out_planes: int, stride: int = 1, groups: int = 1, dilation: int = 1) -> nn.Conv2d:
    """A 3x3 convolution without bias, padded to keep the size at stride 1."""
    return nn.Conv2d(in_planes, out_planes, 3, stride, dilation, dilation, groups, bias=False)


def conv1x1(in_planes: int, out_planes: int, stride: int = 1) -> nn.Conv2d:
    """A 1x1 convolution without bias."""
    return nn.Conv2d(in_planes, out_planes, 1, stride, bias=False)


class _Block(nn.Module):
    expansion = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: _Norm | None = None,
    ) -> None:
        super().__init__()
        self.stride = stride
        self._add_branch(inplanes, planes, groups, base_width, dilation, norm_layer or nn.BatchNorm2d)
        self.downsample = downsample

    def _add_branch(self, inputs: int, planes: int, groups: int, base_width: int, dilation: int, norm: _Norm) -> None:
        raise NotImplementedError

    def _join(self, branch: Tensor, x: Tensor) -> Tensor:
        branch += x if self.downsample is None else self.downsample(x)
        return self.relu(branch)


class BasicBlock(_Block):
    """Two 3x3 convolutions, added to their input."""

    def _add_branch(self, inputs: int, planes: int, groups: int, base_width: int, dilation: int, norm: _Norm) -> None:
        if (groups, base_width) != (1, 64):
            raise ValueError("a BasicBlock supports only groups=1 and base_width=64: use Bottleneck")
        if dilation != 1:
            raise NotImplementedError("a BasicBlock cannot be dilated: use Bottleneck")
        self.conv1, self.bn1 = conv3x3(inputs, planes, self.stride), norm(planes)
        self.relu = nn.ReLU(inplace=True)
        self.conv2, self.bn2 = conv3x3(planes, planes), norm(planes)

    def forward(self, x: Tensor) -> Tensor:
        return self._join(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))), x)


class Bottleneck(_Block):
    """A bottleneck block: a 3x3 convolution between two 1x1 convolutions, added to their input."""

    expansion = 4

    def _add_branch(self, inputs: int, planes: int, groups: int, base_width: int, dilation: int, norm: _Norm) -> None:
        inner, outputs = planes * base_width // 64 * groups, planes * self.expansion
        self.conv1, self.bn1 = conv1x1(inputs, inner), norm(inner)
        self.conv2, self.bn2 = conv3x3(inner, inner, self.stride, groups, dilation), norm(inner)
        self.conv3, self.bn3 = conv1x1(inner, outputs), norm(outputs)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        narrow = self.relu(self.bn1(self.conv1(x)))
        narrow = self.relu(self.bn2(self.conv2(narrow)))
        return self._join(self.bn3(self.conv3(narrow)), x)


class ResNet(nn.Module):
    """Four stages of `layers[i]` blocks each, of which the last three halve the size.

    `replace_stride_with_dilation` says which of those three keep it instead. With `zero_init_residual`, each block
    starts as its shortcut alone.
    """

    def __init__(
        self,
        block: type[_Block],
        layers: Sequence[int],
        num_classes: int = 1000,
        zero_init_residual: bool = False,
        groups: int = 1,
        width_per_group: int = 64,
        replace_stride_with_dilation: Sequence[bool] | None = None,
        norm_layer: _Norm | None = None,
    ) -> None:
        super().__init__()
        dilated = [False] * 3 if replace_stride_with_dilation is None else replace_stride_with_dilation
        if len(layers) != 4 or len(dilated) != 3:
            raise ValueError(
                f"ResNet needs 4 layers and 3 flags in replace_stride_with_dilation, not {layers} and {dilated}"
            )
        self._norm_layer: _Norm = norm_layer or nn.BatchNorm2d
        self.groups, self.base_width = groups, width_per_group
        self.inplanes, self.dilation = 64, 1

        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False), self._norm_layer(64)
        self.relu, self.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, stride=2, padding=1)
        for stage, (depth, dilate) in enumerate(zip(layers, [False, *dilated], strict=True)):
            self.add_module(f"layer{stage + 1}", self._make_layer(block, 64 << stage, depth, 2 if stage else 1, dilate))
        self.avgpool, self.fc = nn.AdaptiveAvgPool2d((1, 1)), nn.Linear(self.inplanes, num_classes)

        initialise(self, linear_too=False)
        for part in self.modules() if zero_init_residual else ():
            if isinstance(part, _Block):
                scale = (part.bn3 if isinstance(part, Bottleneck) else part.bn2).weight
                if scale is not None:
                    nn.init.zeros_(scale)

    def _make_layer(
        self, block: type[_Block], planes: int, blocks: int, stride: int = 1, dilate: bool = False
    ) -> nn.Sequential:
        inputs, outputs, norm = self.inplanes, planes * block.expansion, self._norm_layer
        first_dilation = self.dilation
        if dilate:
            self.dilation, stride = self.dilation * stride, 1
        self.inplanes = outputs
        same_shape = (stride, inputs) == (1, outputs)
        shortcut = None if same_shape else nn.Sequential(conv1x1(inputs, outputs, stride), norm(outputs))
        make = partial(block, groups=self.groups, base_width=self.base_width, norm_layer=norm)
        first = make(inputs, planes, stride, shortcut, dilation=first_dilation)
        return nn.Sequential(first, *(make(outputs, planes, dilation=self.dilation) for _ in range(blocks - 1)))

    def forward(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.avgpool(x).flatten(1))


ResNet18_Weights = weights_of("ResNet18_Weights", "resnet18", "f37072fd")
ResNet34_Weights = weights_of("ResNet34_Weights", "resnet34", "b627a593")
ResNet50_Weights = weights_of("ResNet50_Weights", "resnet50", "0676ba61", "11ad3fa6")
ResNet101_Weights = weights_of("ResNet101_Weights", "resnet101", "63fe2227", "cd907fc2")
ResNet152_Weights = weights_of("ResNet152_Weights", "resnet152", "394f9c45", "f82ba261")
ResNeXt50_32X4D_Weights = weights_of("ResNeXt50_32X4D_Weights", "resnext50_32x4d", "7cdf4587", "1a0047aa")
ResNeXt101_32X8D_Weights = weights_of("ResNeXt101_32X8D_Weights", "resnext101_32x8d", "8ba56ff5", "110c445d")
Wide_ResNet50_2_Weights = weights_of("Wide_ResNet50_2_Weights", "wide_resnet50_2", "95faca4d", "9ba9bcbe")
Wide_ResNet101_2_Weights = weights_of("Wide_ResNet101_2_Weights", "wide_resnet101_2", "32ee1156", "d733dc28")

resnet18 = builder(ResNet18_Weights, "ResNet-18.", partial(ResNet, BasicBlock, [2, 2, 2, 2]))
resnet34 = builder(ResNet34_Weights, "ResNet-34.", partial(ResNet, BasicBlock, [3, 4, 6, 3]))
resnet50 = builder(ResNet50_Weights, "ResNet-50.", partial(ResNet, Bottleneck, [3, 4, 6, 3]))
resnet101 = builder(ResNet101_Weights, "ResNet-101.", partial(ResNet, Bottleneck, [3, 4, 23, 3]))
resnet152 = builder(ResNet152_Weights, "ResNet-152.", partial(ResNet, Bottleneck, [3, 8, 36, 3]))
resnext50_32x4d = builder(
    ResNeXt50_32X4D_Weights, "ResNeXt-50.", partial(ResNet, Bottleneck, [3, 4, 6, 3], groups=32, width_per_group=4)
)
resnext101_32x8d = builder(
    ResNeXt101_32X8D_Weights, "ResNeXt-101.", partial(ResNet, Bottleneck, [3, 4, 23, 3], groups=32, width_per_group=8)
)
wide_resnet50_2 = builder(
    Wide_ResNet50_2_Weights,
    "ResNet-50, twice as wide within its blocks.",
    partial(ResNet, Bottleneck, [3, 4, 6, 3], width_per_group=128),
)
wide_resnet101_2 = builder(
    Wide_ResNet101_2_Weights,
    "ResNet-101, twice as wide within its blocks.",
    partial(ResNet, Bottleneck, [3, 4, 23, 3], width_per_group=128),
)
