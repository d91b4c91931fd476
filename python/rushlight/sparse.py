"""Matrix multiplication, sums and softmax of sparse tensors, with gradients only at their stored positions."""

from collections.abc import Sequence
from contextlib import ContextDecorator
from math import inf

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops._common import (
    Dims,
    Number,
    any_invalid,
    arange_like,
    require_float,
    require_rank,
    require_same_dtype,
    upcast,
    wrap_dim,
)
from rushlight._ops._define import operation
from rushlight._ops.products import addmm
from rushlight._ops.sparse import defaults, require_sparse, row_major_positions, sparse_coo_tensor
from rushlight._support import missing as _missing

__all__ = [
    "DoubleTensor",
    "FloatTensor",
    "LongTensor",
    "addmm",
    "check_sparse_tensor_invariants",
    "log_softmax",
    "mm",
    "sampled_addmm",
    "softmax",
    "spdiags",
    "sum",
]


def _merged(input: Tensor) -> Tensor:
    require_sparse("input", input)
    return input.coalesce() if input.is_sparse else input


@operation()
def mm(sparse: Tensor, dense: Tensor, reduce: str | None = None) -> Tensor:
    """The product of two matrices, of which either or both may be sparse.

    `reduce` is `"sum"`, `"mean"`, `"amax"` or `"amin"`, and says how to reduce the terms of each row's stored values. A
    row without any gives 0. In a tie, the first value gets the gradient.
    """
    if reduce is None:
        return sparse.mm(dense)
    if reduce not in ("sum", "mean", "amax", "amin", "max", "min"):
        raise RuntimeError(f'reduce must be "sum", "mean", "amax" or "amin", not {reduce!r}')
    if sparse.layout == _C.strided or dense.layout != _C.strided:
        raise RuntimeError("with reduce, the first matrix must be sparse and the second dense")
    if reduce == "sum":
        return sparse.mm(dense)
    if reduce != "mean":
        return _C.sparse_mm_extreme(sparse, dense, reduce.endswith("max"))
    require_float(dense)
    require_same_dtype(sparse, dense)
    rows = sparse.to_sparse_csr()
    sums = upcast(rows).mm(upcast(dense))
    return sums.div_(rows.crow_indices().diff().clamp(min=1).unsqueeze(1)).to(dense.dtype)


@operation(autocast="off")
def sampled_addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * (mat1 @ mat2)`, computed only at the stored positions of the sparse `input`.

    One CSR matrix can serve a batch of products.
    """
    input = _merged(input)
    require_same_dtype(input, mat1, mat2)
    if input.is_sparse_csr and input.ndim == 2 and mat1.ndim > 2:
        batch, parts = mat1.shape[:-2], (input.crow_indices(), input.col_indices(), input.values())
        starts, columns, values = (part.expand(*batch, -1).contiguous() for part in parts)
        input = _C.sparse_from_compressed(starts, columns, values, (*batch, *input.shape))
    return _C.sparse_with_values(input, (input.values() * beta).add(_C.sampled_mm(input, mat1, mat2), alpha=alpha))


@operation(shape_from="input")
def sum(input: Tensor, dim: Dims | None = None, dtype: _C.dtype | None = None) -> Tensor:
    """The sum over `dim`, or over everything. It is a COO tensor as long as a sparse dimension is left."""
    require_sparse("input", input)
    total = input.sum(dim, dtype=dtype)
    return total.to(dtype or input.dtype) if total.is_sparse else total


def _groups(keys: Tensor) -> Tensor:
    """For each key a number, up to their count, that only equal keys share."""
    ordered, order = keys.sort()
    return keys.scatter(0, order, ordered.ne(ordered.roll(1)).cumsum(0))


def _softmax(input: Tensor, dim: int, dtype: _C.dtype | None, log: bool) -> Tensor:
    input = _merged(input.to(dtype or input.dtype))
    require_float(input)
    dim, rank, stored = wrap_dim(dim, input.ndim), input.ndim - input.dense_dim(), input.values()
    if rank <= dim < input.ndim:
        return _C.sparse_with_values(input, (stored.log_softmax if log else stored.softmax)(dim - input.ndim))
    listed = input.to_sparse_coo()
    values = upcast(stored).reshape(listed._values().shape)
    groups = _groups(row_major_positions(listed._indices(), input.shape, [own for own in range(rank) if own != dim]))
    zeros = values.new_zeros((values.shape[0] + 1, *values.shape[1:]))
    each = groups.view(-1, *[1] * (values.ndim - 1)).expand(values.shape)
    shifted = values - _C.scatter_combine(zeros - inf, 0, each, values.detach(), "amax").index_select(0, groups)
    powers = shifted.exp()
    totals = zeros.index_add(0, groups, powers).index_select(0, groups)
    result = shifted - totals.log() if log else powers / totals
    return _C.sparse_with_values(input, result.to(input.dtype).view(stored.shape))


@operation()
def softmax(input: Tensor, dim: int, dtype: _C.dtype | None = None) -> Tensor:
    """The softmax along `dim` of the stored values. The others count as minus infinity, and so stay 0."""
    return _softmax(input, dim, dtype, False)


@operation()
def log_softmax(input: Tensor, dim: int, dtype: _C.dtype | None = None) -> Tensor:
    """The logarithm of each stored value of `softmax`."""
    return _softmax(input, dim, dtype, True)


@operation(shape_from="offsets")
def spdiags(diagonals: Tensor, offsets: Tensor, shape: Sequence[int], layout: _C.layout | None = None) -> Tensor:
    """A sparse matrix with `diagonals[i, j]` in column `j` of the diagonal `offsets[i]`, as far as it fits."""
    diagonals = diagonals.unsqueeze(0) if diagonals.ndim == 1 else diagonals
    offsets = offsets.unsqueeze(0) if offsets.ndim == 0 else offsets
    require_rank("diagonals", diagonals, 2)
    if offsets.dtype != _C.int64 or offsets.shape != diagonals.shape[:1]:
        raise RuntimeError(f"expected an int64 offset for each of the {diagonals.shape[0]} diagonals")
    if len(shape) != 2 or layout == _C.strided:
        raise RuntimeError(f"expected the shape of a matrix and a sparse layout, not {list(shape)} and {layout}")
    if any_invalid(offsets.sort().values.diff() == 0):
        raise RuntimeError("an offset is repeated")
    columns = arange_like(diagonals.shape[1], diagonals).expand(diagonals.shape)
    rows = columns - offsets.unsqueeze(1)
    inside = (rows >= 0) & (rows < shape[0]) & (columns < shape[1])
    matrix = _C.sparse_from_parts(_C.stack([rows[inside], columns[inside]]), diagonals[inside], shape)
    return matrix.to_sparse(layout=layout)


class check_sparse_tensor_invariants(ContextDecorator):
    """Sets the default of `check_invariants` for new sparse tensors, in a `with` block or a decorated function.

    That decides only whether indices must be sorted and distinct. Their bounds are always checked.
    """

    def __init__(self, enable: bool = True) -> None:
        self._wanted, self._earlier = bool(enable), list[bool]()

    def __enter__(self) -> None:
        self._earlier.append(self.is_enabled())
        defaults["check_invariants"] = self._wanted

    def __exit__(self, *exception: object) -> None:
        defaults["check_invariants"] = self._earlier.pop()

    @staticmethod
    def is_enabled() -> bool:
        """Whether the order of indices is checked by default."""
        return defaults["check_invariants"]

    @staticmethod
    def enable() -> None:
        """Enable the checks."""
        defaults["check_invariants"] = True

    @staticmethod
    def disable() -> None:
        """Disable the checks."""
        defaults["check_invariants"] = False


@operation(aliases="indices values", shape_from="indices")
def FloatTensor(indices: Tensor, values: Tensor, size: Sequence[int] | None = None) -> Tensor:
    """The older spelling of `sparse_coo_tensor`. The result has the dtype of `values`."""
    return sparse_coo_tensor(indices, values, size)


DoubleTensor = LongTensor = FloatTensor


_missing.explain_missing_names(__name__)
