"""All rows of a Jacobian in one backward pass, where the function's steps can be run again on a batch."""

from collections.abc import Sequence

from rushlight import _C
from rushlight._C import Tensor
from rushlight._transforms.reverse import pull_back, track
from rushlight._transforms.tape import Tape
from rushlight._transforms.vmap import vmap

# Up to so many rows, a backward pass for each costs less than running the steps again.
_FEW = 4


def jacobian_blocks(
    tape: Tape, outputs: Sequence[Tensor], create_graph: bool, chunk_size: int | None = None
) -> list[list[Tensor]]:
    """For each output and each of the tape's inputs, a tensor of the output's shape followed by the input's."""
    inputs, counts = tape.inputs, [output.numel() for output in outputs]
    total = sum(counts)
    step = chunk_size or max(total, 1)
    is_batched = min(step, total) > _FEW and tape.can_replay(outputs)
    chunks = []
    for start in range(0, total, step):
        cotangents = _unit_vectors(outputs, start, min(start + step, total))
        rows = _replayed(tape, outputs, cotangents, create_graph) if is_batched else None
        is_batched = rows is not None
        chunks.append(rows or _one_by_one(inputs, outputs, cotangents, create_graph))
    if not chunks:
        chunks = [[input.new_zeros((0, *input.shape)) for input in inputs]]
    whole = [_C.cat(column) if len(column) > 1 else column[0] for column in zip(*chunks, strict=True)]
    parts = [rows.split(counts) if len(counts) > 1 else [rows] for rows in whole]
    return [
        [part[place].reshape((*output.shape, *input.shape)) for part, input in zip(parts, inputs, strict=True)]
        for place, output in enumerate(outputs)
    ]


def _unit_vectors(outputs: Sequence[Tensor], start: int, stop: int) -> list[Tensor]:
    """These rows of the identity matrix over all the outputs' elements, cut up as the outputs are."""
    vectors, first = [], 0
    for output in outputs:
        rows = _C.zeros(stop - start, output.numel(), dtype=output.dtype, device=output.device)
        rows.diagonal(start - first).fill_(1)
        vectors.append(rows.view(stop - start, *output.shape))
        first += output.numel()
    return vectors


def _one_by_one(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: list[Tensor], create_graph: bool
) -> list[Tensor]:
    rows = zip(*(own.unbind() for own in cotangents), strict=True)
    passes = [pull_back(outputs, inputs, row, create_graph) for row in rows]
    return [_C.stack(column) if len(column) > 1 else column[0].unsqueeze(0) for column in zip(*passes, strict=True)]


def _replayed(
    tape: Tape, outputs: Sequence[Tensor], cotangents: list[Tensor], create_graph: bool
) -> list[Tensor] | None:
    def row(*cotangent: Tensor) -> list[Tensor]:
        inputs = [track(input) for input in tape.inputs]
        return pull_back(tape.replay(inputs, outputs), inputs, cotangent, create_graph)

    try:
        return vmap(row)(*cotangents)
    except RuntimeError:
        # A backward method may need values, or a batch may not fit in memory. Any other error comes up again.
        return None
