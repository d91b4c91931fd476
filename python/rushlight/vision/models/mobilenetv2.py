"""MobileNetV2 (Sandler and others, 2018)."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rushlight import nn
from rushlight._C import Tensor
from rushlight.vision.models._builders import builder, initialise, weights_of

__all__ = ["InvertedResidual", "MobileNetV2", "MobileNet_V2_Weights", "mobilenet_v2"]

_Norm = Callable[[int], nn.Module]

# The paper's table: each stage's expansion, channels, number of blocks, and first stride.
_STAGES = ((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1))


def _unit(inputs: int, outputs: int, norm: _Norm, kernel: int = 1, stride: int = 1, groups: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, norm(outputs), nn.ReLU6(inplace=True))


def _rounded(channels: float, step: int) -> int:
    """The nearest multiple of `step`, or the next one if that would lose more than a tenth."""
    nearest = max(1, int(channels / step + 0.5)) * step
    return nearest + step if nearest < 0.9 * channels else nearest


class InvertedResidual(nn.Module):
    """An inverted residual block: expansion, depthwise convolution and projection, plus the input if shapes match."""

    def __init__(self, inp: int, oup: int, stride: int, expand_ratio: float, norm_layer: _Norm | None = None) -> None:
        super().__init__()
        if stride not in (1, 2):
            raise ValueError(f"the stride of an InvertedResidual must be 1 or 2, not {stride}")
        norm, wide = norm_layer or nn.BatchNorm2d, round(inp * expand_ratio)
        self.stride, self.out_channels, self.use_res_connect = stride, oup, (stride, inp) == (1, oup)
        self.conv = nn.Sequential(
            *([] if expand_ratio == 1 else [_unit(inp, wide, norm)]),
            _unit(wide, wide, norm, 3, stride, groups=wide),
            nn.Conv2d(wide, oup, 1, bias=False),
            norm(oup),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv(x) if self.use_res_connect else self.conv(x)


class MobileNetV2(nn.Module):
    """`width_mult` scales the channels, which are then rounded to multiples of `round_nearest`.

    Each row of `inverted_residual_setting` is a stage's expansion, channels, number of blocks and first stride.
    """

    def __init__(
        self,
        num_classes: int = 1000,
        width_mult: float = 1.0,
        inverted_residual_setting: Sequence[Sequence[int]] | None = None,
        round_nearest: int = 8,
        block: Callable[..., nn.Module] | None = None,
        norm_layer: _Norm | None = None,
        dropout: float = 0.2,
    ) -> None:
        super().__init__()
        stages = _STAGES if inverted_residual_setting is None else inverted_residual_setting
        if {len(stage) for stage in stages} != {4}:
            raise ValueError(f"inverted_residual_setting needs one or more rows of 4 numbers, not {stages}")
        make, norm = block or InvertedResidual, norm_layer or nn.BatchNorm2d
        channels = _rounded(32 * width_mult, round_nearest)
        self.features = nn.Sequential(_unit(3, channels, norm, 3, stride=2))
        for expansion, width, depth, first_stride in stages:
            for stride in [first_stride, *[1] * depth][:depth]:
                inputs, channels = channels, _rounded(width * width_mult, round_nearest)
                self.features.append(make(inputs, channels, stride, expand_ratio=expansion, norm_layer=norm))
        self.last_channel = _rounded(1280 * max(1, width_mult), round_nearest)
        self.features.append(_unit(channels, self.last_channel, norm))
        self.classifier = nn.Sequential(nn.Dropout(dropout), nn.Linear(self.last_channel, num_classes))
        initialise(self, linear_too=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(nn.functional.adaptive_avg_pool2d(self.features(x), 1).flatten(1))


MobileNet_V2_Weights = weights_of("MobileNet_V2_Weights", "mobilenet_v2", "b0353104", "7ebf99e0")

mobilenet_v2 = builder(MobileNet_V2_Weights, "MobileNetV2.", MobileNetV2)
