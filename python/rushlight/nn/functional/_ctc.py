"""Connectionist temporal classification (Graves et al., 2006)."""

from collections.abc import Sequence
from math import inf, nan

from rushlight import _C
from rushlight._C import Tensor, where
from rushlight._ops._common import count_to
from rushlight._ops._define import operation

from ._shared import reduced, wide_float

__all__ = ["ctc_loss"]

Lengths = Tensor | Sequence[int] | int

# Stands for the logarithm of 0. Being finite, it keeps NaN out of the gradients of states that no path reaches.
_NEVER = -1e30


def _lengths(name: str, given: Lengths, batch: int, most: int, like: Tensor) -> Tensor:
    lengths = _C.as_tensor(given, device=like.device).flatten()
    if len(lengths) != batch or lengths.is_floating_point():
        raise RuntimeError(f"{name} must hold {batch} integers, not {len(lengths)} of {lengths.dtype}")
    if lengths.min() < 0 or lengths.max() > most:
        raise RuntimeError(f"{name} must be from 0 to {most}, not {lengths.tolist()}")
    return lengths.to(_C.int64)


def _padded_labels(targets: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """The labels as one row a sample, filled out with blanks."""
    places = count_to(int(lengths.max()), lengths)
    targets, real = targets.to(lengths.device, _C.int64), places < lengths.unsqueeze(1)
    if targets.ndim == 2:
        return where(real, targets[:, : len(places)], blank)
    if len(targets) != (total := int(lengths.sum())):
        raise RuntimeError(f"target_lengths add up to {total}, but there are {len(targets)} targets")
    starts = lengths.cumsum(0) - lengths
    return where(real, targets[where(real, starts.unsqueeze(1) + places, 0)], blank)


def _log_sum(terms: Tensor) -> Tensor:
    peak = terms.detach().amax(0)
    return (terms - peak).exp().sum(0).log() + peak


def _log_likelihood(log_probs: Tensor, labels: Tensor, frames: Tensor, label_counts: Tensor, blank: int) -> Tensor:
    """Sums over alignments, frame by frame. The states are the labels, with blanks between and around them."""
    batch, longest = labels.shape
    states = _C.full((batch, 2 * longest + 1), blank, dtype=_C.int64, device=labels.device)
    states[:, 1::2] = labels
    # A path stays, moves on, or skips the blank between two labels that differ.
    skips = states != _C.constant_pad_nd(states, (2, 0), blank)[:, :-2]
    emissions = log_probs.gather(2, states.expand(len(log_probs), -1, -1)).clamp(min=_NEVER)
    paths = _C.full(states.shape, _NEVER, dtype=log_probs.dtype, device=log_probs.device)
    paths[:, 0] = 0
    history = [paths]
    for emission in emissions.unbind(0):
        shifted = _C.constant_pad_nd(paths, (2, 0), _NEVER)
        paths = _log_sum(_C.stack([paths, shifted[:, 1:-1], where(skips, shifted[:, :-2], _NEVER)])) + emission
        history.append(paths)
    final = _C.constant_pad_nd(_C.stack(history)[frames, count_to(batch, frames)], (1, 0), _NEVER)
    # A path ends on the last label or on the blank after it.
    return _log_sum(final.gather(1, 2 * label_counts.unsqueeze(1) + count_to(2, frames)).t())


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
    """Minus the log-probability of the targets, over every alignment with frames shaped `(time, [batch,] classes)`.

    The targets are padded rows, or joined into one vector. `"mean"` first divides each loss by its target's length.
    Targets that no alignment fits cost infinity, or 0 with `zero_infinity`. As in PyTorch, the gradient takes
    `log_probs` to come from a `log_softmax`.
    """
    if log_probs.ndim not in (2, 3) or log_probs.numel() == 0:
        raise RuntimeError(f"log_probs must be a non-empty (time, [batch,] classes), not {list(log_probs.shape)}")
    x = wide_float(log_probs if log_probs.ndim == 3 else log_probs.unsqueeze(1))
    time, batch, classes = x.shape
    if targets.ndim != 1 and targets.shape[:-1] != (batch,):
        raise RuntimeError(f"targets must be a vector or have {batch} rows, not shape {list(targets.shape)}")
    if not 0 <= blank < classes:
        raise RuntimeError(f"blank {blank} is not among {classes} classes")
    frames = _lengths("input_lengths", input_lengths, batch, time, x)
    label_counts = _lengths("target_lengths", target_lengths, batch, targets.shape[-1], x)
    labels = _padded_labels(targets, label_counts, blank)
    if (wrong := (labels < 0) | (labels >= classes)).any():
        raise RuntimeError(f"target {labels[wrong][0].item()} is not among {classes} classes")

    x = where((count_to(time, x).unsqueeze(1) < frames).unsqueeze(2), x, -inf)
    losses = -_log_likelihood(x, labels, frames, label_counts, blank)
    impossible = losses > -_NEVER / 2
    if x.requires_grad:
        # Worth 0, this adds the probabilities to the gradient, which makes it the gradient by the logits. Without
        # zero_infinity an infinite loss has no gradient, and NaN says so.
        mass = x.exp().sum((0, 2))
        losses = losses + (mass - mass.detach()) * (1 if zero_infinity else where(impossible, nan, 1.0))
    losses = where(impossible, 0 if zero_infinity else inf, losses)
    if reduction == "mean":
        losses = losses / label_counts.clamp(min=1)
    return reduced(losses if log_probs.ndim == 3 else losses.squeeze(0), reduction).to(log_probs.dtype)
