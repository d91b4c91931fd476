"""Adaptive softmax (Grave and others, 2017), for very many classes of which most are rare."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from rushlight import _C
from rushlight._C import Tensor
from rushlight.nn.common_types import _Device, _DType
from rushlight.nn.modules._layer import Layer
from rushlight.nn.modules.container import ModuleList, Sequential
from rushlight.nn.modules.linear import Linear

__all__ = ["AdaptiveLogSoftmaxWithLoss"]


class _ASMoutput(NamedTuple):
    """Each target's log-probability, and minus their mean."""

    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Layer):
    """A softmax in two levels, over classes numbered from the most frequent.

    The head scores the classes before the first of `cutoffs`, and one cluster for each later range. A cluster scores
    its own classes through a bottleneck, each `div_value` times narrower than the one before.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: _Device = None,
        dtype: _DType = None,
    ) -> None:
        super().__init__()
        self.cutoffs = [*cutoffs, n_classes]
        rising = len(cutoffs) > 0 and all(low < high == int(high) for low, high in pairwise([0, *self.cutoffs]))
        self._require(
            rising, f"cutoffs must be increasing integers between 0 and n_classes={n_classes!r}, not {list(cutoffs)}"
        )
        self.in_features, self.n_classes, self.div_value, self.head_bias = in_features, n_classes, div_value, head_bias
        self.shortlist_size, self.n_clusters = self.cutoffs[0], len(cutoffs)
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for level, (low, high) in enumerate(pairwise(self.cutoffs), 1):
            widths = (in_features, int(in_features // div_value**level), high - low)
            self.tail.append(Sequential(*(Linear(*pair, False, device, dtype) for pair in pairwise(widths))))

    def reset_parameters(self) -> None:
        """Reinitialise the weights."""
        for linear in (self.head, *(linear for cluster in self.tail for linear in cluster)):
            linear.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> _ASMoutput:
        if target_.dim() > 1 or input_.dim() == 0 or input_.shape[:-1] != target_.shape:
            raise RuntimeError(
                f"an input of shape {list(input_.shape)} cannot have targets of shape {list(target_.shape)}"
            )
        x, target = input_.reshape(-1, input_.shape[-1]), target_.reshape(-1)
        if x.is_meta:  # no target can be read to choose its cluster, and all clusters cost nothing
            output = self.log_prob(x).gather(1, target.unsqueeze(1)).squeeze(1)
            return _ASMoutput(output.reshape(target_.shape), -output.mean())
        if (outside := target[(target < 0) | (target >= self.n_classes)]).numel():
            raise RuntimeError(f"the target {outside[0].item()} is outside the {self.n_classes} classes")
        head = self.head(x).log_softmax(1)
        in_head, in_cluster = target, _C.zeros(target.shape, dtype=head.dtype, device=head.device)
        for place, (cluster, (low, high)) in enumerate(zip(self.tail, pairwise(self.cutoffs), strict=True)):
            inside = (target >= low) & (target < high)
            if (rows := inside.nonzero().squeeze(1)).numel():
                in_head = in_head.masked_fill(inside, self.shortlist_size + place)
                chosen = cluster(x[rows]).log_softmax(1).gather(1, (target[rows] - low).unsqueeze(1))
                in_cluster[rows] = chosen.squeeze(1)
        output = head.gather(1, in_head.unsqueeze(1)).squeeze(1) + in_cluster
        return _ASMoutput(output.reshape(target_.shape), -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probabilities of all classes, `(batch, n_classes)`."""
        shortlist, *entries = self.head(input).log_softmax(1).split([self.shortlist_size, *[1] * self.n_clusters], 1)
        tails = [entry + cluster(input).log_softmax(1) for entry, cluster in zip(entries, self.tail, strict=True)]
        return _C.cat([shortlist, *tails], 1)

    def predict(self, input: Tensor) -> Tensor:
        """The most likely class of each sample. The clusters are evaluated only where one of them wins in the head."""
        best = self.head(input).argmax(1)
        if not best.is_meta and (rare := best >= self.shortlist_size).any():
            best[rare] = self.log_prob(input[rare]).argmax(1)
        return best
