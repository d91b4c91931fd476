"""Connectionist temporal classification (Graves et al., 2006)."""

from collections.abc import Iterator, Sequence
from math import inf, nan
from typing import Any

from rushlight import _C
from rushlight._C import Tensor, where
from rushlight._ops._common import any_invalid, arange_like
from rushlight._ops._define import operation
from rushlight.autograd import Function, grad

from ._shared import reduced, upcast_float

__all__ = ["ctc_loss"]

Lengths = Tensor | Sequence[int] | int

# Stands for the logarithm of 0. Being finite, it keeps NaN out of the gradients of states that no path reaches.
# The kernels use the same number.
_NEVER = -1e30


def _lengths(name: str, given: Lengths, batch: int, most: int, like: Tensor) -> Tensor:
    lengths = _C.as_tensor(given, device=like.device).flatten()
    if len(lengths) != batch or lengths.is_floating_point():
        raise RuntimeError(f"{name} must hold {batch} integers, not {len(lengths)} of {lengths.dtype}")
    if any_invalid((lengths < 0) | (lengths > most)):
        raise RuntimeError(f"{name} must be from 0 to {most}, not {lengths.tolist()}")
    return lengths.to(_C.int64)


def _padded_labels(targets: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """The labels as one row a sample, filled out with blanks."""
    places = arange_like(targets.shape[-1] if lengths.is_meta else int(lengths.max()), lengths)
    targets, real = targets.to(lengths.device, _C.int64), places < lengths.unsqueeze(1)
    if targets.ndim == 2:
        return where(real, targets[:, : len(places)], blank)
    if not lengths.is_meta and len(targets) != (total := int(lengths.sum())):
        raise RuntimeError(f"target_lengths add up to {total}, but there are {len(targets)} targets")
    starts = lengths.cumsum(0) - lengths
    return where(real, targets[where(real, starts.unsqueeze(1) + places, 0)], blank)


def _log_sum(terms: Tensor) -> Tensor:
    peak = terms.detach().amax(0)
    return (terms - peak).exp().sum(0).log() + peak


class _Alignments:
    """The paths through each sample's states, which are its labels with blanks between and around them."""

    def __init__(self, labels: Tensor, frames: Tensor, label_counts: Tensor, blank: int, zero_infinity: bool) -> None:
        batch, longest = labels.shape
        self.frames, self.label_counts, self.zero_infinity = frames, label_counts, zero_infinity
        self.states = _C.full((batch, 2 * longest + 1), blank, dtype=_C.int64, device=labels.device)
        self.states[:, 1::2] = labels
        # A path stays, moves on, or skips the blank between two labels that differ.
        self.skips = self.states != _C.constant_pad_nd(self.states, (2, 0), blank)[:, :-2]
        # It ends on the last label or on the blank after it. These are their places, counted from 1.
        self.ends = 2 * label_counts.unsqueeze(1) + arange_like(2, frames)

    def in_use(self, x: Tensor) -> Tensor:
        """Which of the frames of `x` lie within their sample's length."""
        return (arange_like(x.shape[0], x).unsqueeze(1) < self.frames).unsqueeze(2)

    def emissions(self, x: Tensor) -> Tensor:
        chosen = x.gather(2, self.states.expand(x.shape[0], -1, -1))
        return chosen.masked_fill_(chosen < _NEVER, _NEVER)

    def forward(self, x: Tensor) -> Iterator[Tensor]:
        """The log-probability of reaching each state: before the first frame, and after each."""
        paths = x.new_full(self.states.shape, _NEVER)
        paths[:, 0] = 0
        yield paths
        for emission in self.emissions(x).unbind(0):
            shifted = _C.constant_pad_nd(paths, (2, 0), _NEVER)
            arrivals = _C.stack([paths, shifted[:, 1:-1], where(self.skips, shifted[:, :-2], _NEVER)])
            yield (paths := _log_sum(arrivals) + emission)

    def likelihood(self, history: Tensor) -> Tensor:
        final = _C.constant_pad_nd(history[self.frames, arange_like(history.shape[1], history)], (1, 0), _NEVER)
        return _log_sum(final.gather(1, self.ends).t())

    def losses(self, likelihood: Tensor) -> Tensor:
        return where(likelihood < _NEVER / 2, 0 if self.zero_infinity else inf, -likelihood)

    def recorded_losses(self, x: Tensor) -> Tensor:
        """The losses in steps that can all be traced and differentiated, and that keep much for it."""
        x = where(self.in_use(x), x, -inf)
        likelihood = self.likelihood(_C.stack(list(self.forward(x))))
        # Worth 0, this adds the probabilities to the gradient, which makes it the gradient by the logits. Without
        # zero_infinity an infinite loss has no gradient, and NaN says so.
        mass = x.exp().sum((0, 2))
        factor = 1 if self.zero_infinity else where(likelihood < _NEVER / 2, nan, 1.0)
        return self.losses(likelihood - (mass - mass.detach()) * factor)

    def paths(self, x: Tensor, backwards: bool) -> Tensor:
        """All that `forward` gives, from a kernel; or the log-probability of the later frames, from each state."""
        return _C.ctc_paths(x.detach(), self.states, self.frames, self.label_counts, backwards)

    def gradient(self, x: Tensor, history: Tensor, likelihood: Tensor) -> Tensor:
        """Each class's probability, less the share of the paths that emit it in that frame."""
        shares = self.paths(x, True).add_(history).sub_(likelihood.unsqueeze(1)).exp_().neg_()[1:]
        result = x.exp().masked_fill_(x == -inf, nan).scatter_add_(2, self.states.expand(shares.shape), shares)
        result.masked_fill_((likelihood < _NEVER / 2).unsqueeze(1), 0 if self.zero_infinity else nan)
        return result.masked_fill_(~self.in_use(x), 0)


class _Losses(Function):
    """Keeps one number for each frame and state, and sums the paths from the end for the gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, alignments: _Alignments) -> Tensor:
        history = alignments.paths(x, False)
        likelihood = alignments.likelihood(history)
        ctx.alignments = alignments
        ctx.save_for_backward(x, history, likelihood)
        return alignments.losses(likelihood)

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor, None]:
        x, history, likelihood = ctx.saved_tensors
        if _C.is_grad_enabled():
            return grad(ctx.alignments.recorded_losses(x), x, incoming, create_graph=True)[0], None
        return ctx.alignments.gradient(x, history, likelihood).mul_(incoming.unsqueeze(1)), None


@operation(autocast="up")
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """The CTC loss: the targets' negative log-probability over all alignments with `(time, [batch,] classes)` frames.

    The targets are padded rows, or joined into one vector. `"mean"` first divides each loss by its target's length.
    Targets that no alignment fits cost infinity, or 0 with `zero_infinity`. As in PyTorch, the gradient takes
    `log_probs` to come from a `log_softmax`.
    """
    if log_probs.ndim not in (2, 3) or log_probs.numel() == 0:
        raise RuntimeError(f"log_probs must be a non-empty (time, [batch,] classes), not {list(log_probs.shape)}")
    x = upcast_float(log_probs if log_probs.ndim == 3 else log_probs.unsqueeze(1))
    time, batch, classes = x.shape
    if targets.ndim != 1 and targets.shape[:-1] != (batch,):
        raise RuntimeError(f"targets must be a vector or have {batch} rows, not shape {list(targets.shape)}")
    if not 0 <= blank < classes:
        raise RuntimeError(f"blank {blank} is out of range for {classes} classes")
    frames = _lengths("input_lengths", input_lengths, batch, time, x)
    label_counts = _lengths("target_lengths", target_lengths, batch, targets.shape[-1], x)
    labels = _padded_labels(targets, label_counts, blank)
    if any_invalid(wrong := (labels < 0) | (labels >= classes)):
        raise RuntimeError(f"target {labels[wrong][0].item()} is out of range for {classes} classes")

    alignments = _Alignments(labels, frames.clone(), label_counts.clone(), blank, zero_infinity)
    losses = _Losses.apply(x, alignments) if _C.recorder() is None else alignments.recorded_losses(x)
    if reduction == "mean":
        losses = losses / label_counts.clamp(min=1)
    return reduced(losses if log_probs.ndim == 3 else losses.squeeze(0), reduction).to(log_probs.dtype)
