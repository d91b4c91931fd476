"""Batches of sequences of different lengths: padded, or packed so that a recurrent layer skips the padding."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple, Self

from rushlight import _C
from rushlight._C import Tensor, int64
from rushlight._ops._common import int_item
from rushlight._ops._sizes import sym_max

__all__ = [
    "PackedSequence",
    "invert_permutation",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


class _PackedFields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_PackedFields):
    """The steps of a batch, longest sequence first: `data` holds `batch_sizes[t]` rows for each step t.

    `sorted_indices` says which of the original sequences is at each position, and `unsorted_indices` is its inverse.
    """

    __slots__ = ()

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Tensor,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if not batch_sizes.is_cpu:
            raise ValueError(f"PackedSequence: batch_sizes must be on the CPU, not on {batch_sizes.device}")
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Convert `data` as `Tensor.to` does. The indices follow it to its device."""
        data = self.data.to(*args, **kwargs)
        orders = (order if order is None else order.to(data.device) for order in self[2:])
        return type(self)(data, self.batch_sizes, *orders)

    def cpu(self) -> Self:
        """Move to the CPU."""
        return self.to("cpu")

    def cuda(self, device: Any = None) -> Self:
        """Move to a GPU."""
        return self.to(self.data.cuda(device).device)

    def double(self) -> Self:
        """Cast `data` to float64."""
        return self.to(_C.float64)

    def float(self) -> Self:
        """Cast `data` to float32."""
        return self.to(_C.float32)

    def half(self) -> Self:
        """Cast `data` to float16."""
        return self.to(_C.float16)

    def long(self) -> Self:
        """Cast `data` to int64."""
        return self.to(int64)

    @property
    def is_cuda(self) -> bool:
        """Whether `data` is on a GPU."""
        return self.data.is_cuda


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    """The order that undoes `permutation`."""
    return None if permutation is None else permutation.argsort()


def _filled_places(batch_sizes: Tensor, sequences: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    """The index of a packed sequence's rows in its padded form. `sequences` numbers the batch, longest first."""
    filled = _C.arange(sequences.shape[0], device="cpu") < batch_sizes.unsqueeze(1)
    step, rank = filled.nonzero().to(sequences.device).unbind(1)
    return (sequences[rank], step) if batch_first else (step, sequences[rank])


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Pack the first `lengths` steps of each sequence in `(steps, batch, ...)`."""
    counts = _C.as_tensor(lengths, dtype=int64, device="cpu")
    if input.dim() < 2 or not input.numel():
        raise RuntimeError(f"pack_padded_sequence: an input of shape {list(input.shape)} contains no sequences")
    steps, batch = input.shape[int(batch_first)], input.shape[int(not batch_first)]
    if counts.shape != (batch,):
        raise RuntimeError(f"pack_padded_sequence: {batch} sequences cannot have lengths of shape {list(counts.shape)}")
    shortest, longest = int_item(counts.min()), int_item(counts.max())
    if shortest < 1 or longest > steps:
        wrong = shortest if shortest < 1 else longest
        raise RuntimeError(f"pack_padded_sequence: a length must be from 1 to the input's {steps} steps, not {wrong}")
    if enforce_sorted and (counts[:-1] < counts[1:]).any():
        raise RuntimeError(
            "pack_padded_sequence: the lengths must be in decreasing order, unless you pass enforce_sorted=False"
        )
    order = counts.argsort(descending=True, stable=True).to(input.device)
    batch_sizes = (_C.arange(longest, device="cpu").unsqueeze(1) < counts).sum(1)
    data = input[_filled_places(batch_sizes, order, batch_first)]
    return PackedSequence(data, batch_sizes, None if enforce_sorted else order)


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """The padded batch in its original order, `(steps, batch, ...)`, and the lengths."""
    data, batch_sizes, order, inverse = sequence
    steps, batch = batch_sizes.shape[0], int_item(batch_sizes[0])
    if total_length is not None:
        if total_length < steps:
            raise ValueError(
                f"pad_packed_sequence: total_length={total_length} is less than the longest length, {steps}"
            )
        steps = total_length
    shape = (*((batch, steps) if batch_first else (steps, batch)), *data.shape[1:])
    padded = _C.full(shape, padding_value, dtype=data.dtype, device=data.device)
    padded[
        _filled_places(batch_sizes, _C.arange(batch, device=data.device) if order is None else order, batch_first)
    ] = data
    lengths = (_C.arange(batch, device="cpu").unsqueeze(1) < batch_sizes).sum(1)
    return padded, lengths if inverse is None else lengths[inverse.to("cpu")]


def pad_sequence(
    sequences: Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """Stack tensors `(length, ...)` into `(longest, batch, ...)`, padded on the "right" or the "left"."""
    if padding_side not in ("left", "right"):
        raise RuntimeError(f"pad_sequence: padding_side must be 'left' or 'right', not {padding_side!r}")
    if not isinstance(sequences, Iterable) or not (sequences := list(sequences)):
        raise RuntimeError("pad_sequence needs at least one sequence")
    first = sequences[0]
    for sequence in sequences:
        if sequence.dim() == 0 or sequence.shape[1:] != first.shape[1:]:
            shapes = f"{list(first.shape)} and {list(sequence.shape)}"
            raise RuntimeError(
                f"pad_sequence: sequences may differ only in their first dimension, but the shapes are {shapes}"
            )
    longest = reduce(sym_max, (sequence.shape[0] for sequence in sequences))
    filler = _C.full((longest, *first.shape[1:]), padding_value, dtype=first.dtype, device=first.device)
    parts = [(sequence.to(first), filler[sequence.shape[0] :]) for sequence in sequences]
    joined = _C.cat([part for pair in parts for part in (pair if padding_side == "right" else pair[::-1])])
    padded = joined.unflatten(0, (len(sequences), longest))
    return padded if batch_first else padded.transpose(0, 1).contiguous()


def unpad_sequence(padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False) -> list[Tensor]:
    """The sequences of a padded batch, each cut to its length."""
    rows = padded_sequences.unbind(0 if batch_first else 1)
    return [
        row[:length].clone()
        for row, length in zip(rows, map(int_item, _C.as_tensor(lengths, device="cpu").unbind()), strict=True)
    ]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack a list of tensors `(length, ...)`."""
    lengths = [sequence.shape[0] for sequence in sequences]
    return pack_padded_sequence(pad_sequence(sequences, True), lengths, True, enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The list of tensors that was packed."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences, batch_first=True), batch_first=True)
