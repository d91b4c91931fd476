"""Products of several matrices, in the cheapest order."""

import warnings
from collections.abc import Sequence

from rushlight._C import Tensor

from ._common import require_rank
from ._define import operation
from ._sizes import example_size

__all__ = ["chain_matmul"]


@operation(out="exact")
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of several matrices, in the order that takes the least work. The outer two may be vectors."""
    if len(tensors) < 2:
        raise RuntimeError(f"expected at least 2 tensors, not {len(tensors)}")
    first, *middle, last = tensors
    chain = [first[None] if first.ndim == 1 else first, *middle, last[:, None] if last.ndim == 1 else last]
    for matrix in chain:
        require_rank("each factor", matrix, 2)
    sizes = [example_size(size) for size in (chain[0].shape[0], *(matrix.shape[1] for matrix in chain))]
    # For each stretch of the chain: the least work, and where its last product divides it.
    best = {(start, start + 1): (0, start) for start in range(len(chain))}
    for length in range(2, len(sizes)):
        for start in range(len(sizes) - length):
            end = start + length
            best[start, end] = min(
                (best[start, cut][0] + best[cut, end][0] + sizes[start] * sizes[cut] * sizes[end], cut)
                for cut in range(start + 1, end)
            )
    return _chain_product(chain, best, 0, len(chain)).reshape((*first.shape[:-1], *last.shape[1:]))


def _chain_product(chain: list[Tensor], best: dict[tuple[int, int], tuple[int, int]], start: int, end: int) -> Tensor:
    cut = best[start, end][1]
    if cut == start:
        return chain[start]
    return _chain_product(chain, best, start, cut).mm(_chain_product(chain, best, cut, end))


@operation(out="exact")
def chain_matmul(*matrices: Tensor) -> Tensor:
    """A deprecated form of `linalg.multi_dot`, for one or more matrices."""
    warnings.warn("chain_matmul is deprecated: use linalg.multi_dot with a list of the matrices", stacklevel=2)
    if not matrices:
        raise RuntimeError("expected at least one matrix")
    for matrix in matrices:
        if not isinstance(matrix, Tensor):
            raise TypeError(f"expected tensors, not {type(matrix).__name__}")
        require_rank("each factor", matrix, 2)
    return multi_dot(matrices) if len(matrices) > 1 else matrices[0].clone()
