"""The collectives on flat, contiguous tensors, built from one exchange. MPI and NCCL replace those they do better."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from enum import Enum

from rushlight import _C
from rushlight._C import Tensor


class ReduceOp(Enum):
    """How the ranks' tensors are combined, element by element."""

    __module__ = "rushlight.distributed"

    SUM = 0
    AVG = 1
    PRODUCT = 2
    MIN = 3
    MAX = 4
    BAND = 5
    BOR = 6
    BXOR = 7


# PyTorch's name for the type of the members.
ReduceOp.RedOpType = ReduceOp  # type: ignore[attr-defined]

BITWISE = (ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR)
_COMBINE_INTO: dict[ReduceOp, Callable[[Tensor, Tensor], object]] = {
    ReduceOp.SUM: Tensor.add_,
    ReduceOp.AVG: Tensor.add_,
    ReduceOp.PRODUCT: Tensor.mul_,
    ReduceOp.MIN: lambda total, part: _C.minimum(total, part, out=total),
    ReduceOp.MAX: lambda total, part: _C.maximum(total, part, out=total),
    ReduceOp.BAND: Tensor.bitwise_and_,
    ReduceOp.BOR: Tensor.bitwise_or_,
    ReduceOp.BXOR: Tensor.bitwise_xor_,
}
# Up to this many bytes in all, every rank gets everything and combines it itself, which saves a round.
_SMALL = 128 << 10
# What a rank combines at a time, from each peer. It bounds the scratch memory.
_SLICE = 2 << 20

Transfers = Iterable[tuple[int, Tensor]]


def fold(parts: Sequence[Tensor], op: ReduceOp, into: int) -> None:
    """Combine the ranks' parts, in `parts[into]`. The others are overwritten.

    The tree depends on the number of ranks alone, so an element's bits do not depend on which rank combines it, on its
    place in a bucket, or on how the ranks are spread over machines.
    """
    target, combine = parts[into], _COMBINE_INTO[op]
    is_half = target.dtype in (_C.float16, _C.bfloat16)
    level = [part.float() for part in parts] if is_half else list(parts)
    while len(level) > 1:
        pairs = [(b, a) if b is target else (a, b) for a, b in zip(level[::2], level[1::2], strict=False)]
        for total, part in pairs:
            combine(total, part)
        level = [total for total, _ in pairs] + level[2 * len(pairs) :]
    if op is ReduceOp.AVG:
        level[0].div_(len(parts))
    if is_half:
        target.copy_(level[0])


class Engine:
    """Ranks are counted within the group."""

    rank: int
    size: int

    def exchange(self, sends: Transfers, receives: Transfers) -> None:
        """Send and receive all at once. Entries for this rank itself, and empty tensors, are passed over."""
        raise NotImplementedError

    def broadcast(self, tensor: Tensor, root: int) -> None:
        raise NotImplementedError

    def all_gather(self, output: Tensor, input: Tensor) -> None:
        """`output` is `size` times as long as `input`."""
        raise NotImplementedError

    def all_gather_uneven(self, outputs: Sequence[Tensor], input: Tensor) -> None:
        own = outputs[self.rank].copy_(input)
        self.exchange([(peer, own) for peer in range(self.size)], enumerate(outputs))

    def _reduce_own(self, slices: Sequence[Tensor], total: Tensor, op: ReduceOp) -> None:
        """Hand each rank its slice, and combine what arrives into `total`, which holds this rank's own part."""
        parts = list(total.new_empty(self.size - 1, total.numel()).unbind())
        parts.insert(self.rank, total)
        self.exchange(enumerate(slices), enumerate(parts))
        fold(parts, op, self.rank)

    def all_reduce(self, tensor: Tensor, op: ReduceOp) -> None:
        if self.size == 1:
            return
        if tensor.nbytes * self.size <= _SMALL:
            gathered = tensor.new_empty(self.size, tensor.numel())
            self.all_gather(gathered.view(-1), tensor)
            parts = gathered.unbind()
            fold(parts, op, 0)
            tensor.copy_(parts[0])
            return
        for piece in tensor.split(self.size * _SLICE // tensor.element_size()):
            slices = piece.tensor_split(self.size)
            own = slices[self.rank]
            self._reduce_own(slices, own, op)
            self.exchange([(peer, own) for peer in range(self.size)], enumerate(slices))

    def reduce(self, tensor: Tensor, op: ReduceOp, root: int) -> None:
        self.all_reduce(tensor if self.rank == root else tensor.clone(), op)

    def reduce_scatter_uneven(self, output: Tensor, inputs: Sequence[Tensor], op: ReduceOp) -> None:
        total = inputs[self.rank].clone()  # the output may be one of the inputs
        self._reduce_own(inputs, total, op)
        output.copy_(total)

    def reduce_scatter(self, output: Tensor, input: Tensor, op: ReduceOp) -> None:
        """`input` is `size` times as long as `output`."""
        self.reduce_scatter_uneven(output, input.tensor_split(self.size), op)
