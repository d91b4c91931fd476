"""Matrix products in groups of different sizes, as a mixture of experts needs them."""

from itertools import pairwise

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops._common import int_item, require_same_dtype
from rushlight._ops._define import operation
from rushlight._ops._derivatives import with_derivatives
from rushlight._ops._sizes import always_equal

__all__ = ["grouped_mm"]
TOP_LEVEL = ["_grouped_mm"]


def _products(a: Tensor, b: Tensor, bounds: list[int]) -> Tensor:
    """A stack has a matrix for each group. A matrix is cut at `bounds`, along the side that the other leaves to it."""
    is_stack = a.dim() == b.dim()
    result = a.new_empty(*[len(bounds) - 1] * is_stack, a.shape[-2], b.shape[-1])
    if not is_stack:
        (result[bounds[-1] :] if a.dim() == 2 else result[:, bounds[-1] :]).zero_()
    for group, (start, end) in enumerate(pairwise(bounds)):
        if is_stack:
            result[group] = a[:, start:end].mm(b[start:end])
        elif always_equal(start, end):
            continue
        elif a.dim() == 2:
            result[start:end] = a[start:end].mm(b[group])
        else:
            result[:, start:end] = a[group].mm(b[:, start:end])
    return result


@operation(autocast="off")
def _grouped_products(a: Tensor, b: Tensor, bounds: list[int]) -> Tensor:
    def gradient(left: Tensor, right: Tensor, like: Tensor) -> Tensor:
        # A weight usually comes transposed. A gradient with its layout needs no copy to become the `.grad`.
        if like.stride(-2) == 1:
            return _grouped_products(right.mT, left.mT, bounds).mT
        return _grouped_products(left, right, bounds)

    rules = (lambda incoming, a, b: gradient(incoming, b.mT, a), lambda incoming, a, b: gradient(a.mT, incoming, b))
    return with_derivatives(lambda a, b: _products(a, b, bounds), rules, a, b)


def _bounds(offs: Tensor, length: int) -> list[int]:
    ends = offs.tolist() if _C.recorder() is None else [int_item(end) for end in offs.unbind()]
    if any(start > end for start, end in pairwise([0, *ends, length])):
        raise RuntimeError(f"offs must be non-decreasing, from 0 to at most {length}, but is {ends}")
    return [0, *ends]


@operation(autocast="off")
def grouped_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    *,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: _C.dtype | None = None,
) -> Tensor:
    """A matrix multiplication for each of `G` groups, where `offs` holds the offset at which each group ends.

    `(M, K)` with `(G, K, N)` splits the rows, and `(G, M, K)` with `(K, N)` the columns. Both give `(M, N)`, with zeros
    after the last group. `(M, K)` with `(K, N)` splits `K`, and gives `(G, M, N)`. Two 3-d operands take no `offs`.
    """

    def shapes() -> str:
        return f"shapes {list(mat_a.shape)} and {list(mat_b.shape)}"

    if not {mat_a.dim(), mat_b.dim()} <= {2, 3} or mat_a.shape[-1] != mat_b.shape[-2]:
        raise RuntimeError(f"expected matrices or stacks of them that can be multiplied, not {shapes()}")
    require_same_dtype(mat_a, mat_b)
    if bias is not None:
        raise NotImplementedError("a bias is not implemented, as in PyTorch: add it to the result")
    if out_dtype not in (None, mat_a.dtype):
        if out_dtype != _C.float32:
            raise RuntimeError(f"out_dtype must be float32 or the operands' dtype, not {out_dtype}")
        mat_a, mat_b = mat_a.float(), mat_b.float()
    if (offs is None) != (mat_a.dim() == mat_b.dim() == 3):
        raise RuntimeError(f"offs must be given if and only if an operand has 2 dimensions, but got {shapes()}")
    if offs is None:
        return mat_a.bmm(mat_b)
    if offs.dim() != 1 or offs.dtype not in (_C.int32, _C.int64):
        raise RuntimeError(f"offs must be a vector of int32 or int64, not {offs.dtype} of shape {list(offs.shape)}")
    if any(stack.dim() == 3 and stack.shape[0] != offs.shape[0] for stack in (mat_a, mat_b)):
        raise RuntimeError(f"offs has {offs.shape[0]} groups, which does not fit {shapes()}")
    length = mat_a.shape[0] if mat_b.dim() == 3 else mat_b.shape[1 if mat_a.dim() == 3 else 0]
    # Without values, any cut gives the result's shape.
    bounds = [0, *[length] * offs.shape[0]] if offs.device.type == "meta" else _bounds(offs, length)
    return _grouped_products(mat_a, mat_b, bounds)


@operation()
def _grouped_mm(
    input: Tensor,
    mat2: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: _C.dtype | None = None,
) -> Tensor:
    """The older name of `nn.functional.grouped_mm`."""
    return grouped_mm(input, mat2, offs=offs, bias=bias, out_dtype=out_dtype)
