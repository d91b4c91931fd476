"""The layer that mixes channels between grouped convolutions."""

from __future__ import annotations

from rushlight._C import Tensor
from rushlight.nn import functional as F
from rushlight.nn.modules._layer import Layer

__all__ = ["ChannelShuffle"]


class ChannelShuffle(Layer):
    """Interleaves the channels of `groups` equal groups."""

    _shown = "groups={groups}"

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, input: Tensor) -> Tensor:
        return F.channel_shuffle(input, self.groups)
