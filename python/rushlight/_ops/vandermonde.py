"""Matrices of the powers of a vector."""

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support.tuples import as_integer

from ._common import require_rank
from ._define import operation
from ._sizes import sym_max

__all__ = ["vander"]


def powers_of(x: Tensor, count: int) -> Tensor:
    column, count = x.unsqueeze(-1), as_integer(count)
    factors = _C.cat([_C.ones_like(column), column.expand(*x.shape, sym_max(count - 1, 0))], -1)
    return factors[..., :count].cumprod(-1)


@operation()
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """The Vandermonde matrix: columns with the powers of a vector from `N - 1` down to 0, or `increasing`."""
    require_rank("x", x, 1)
    if N is not None and N < 0:
        raise RuntimeError(f"N cannot be {N}")
    powers = powers_of(x, x.shape[0] if N is None else N)
    return powers if increasing else powers.flip(-1)
