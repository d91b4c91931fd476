"""Products and sums of sparse tensors, with gradients only at their stored places."""

from collections.abc import Sequence

from rushlight import _C, sparse_coo_tensor
from rushlight._C import Tensor, mm
from rushlight._ops._common import Dims, wrap_dims
from rushlight._ops._define import operation
from rushlight._ops.products import addmm
from rushlight._support import missing as _missing

__all__ = ["DoubleTensor", "FloatTensor", "LongTensor", "addmm", "mm", "sum"]


@operation(shape_from="input")
def sum(input: Tensor, dim: Dims | None = None, dtype: _C.dtype | None = None) -> Tensor:
    """The sum over `dim`, or over everything. It is sparse as long as a sparse dimension is left."""
    input, split = input.coalesce(), input.sparse_dim()
    dims = wrap_dims(() if dim is None else dim, input.ndim) or list(range(input.ndim))
    values = input.values().to(dtype or input.dtype)
    summed = [axis - split + 1 for axis in dims if axis >= split]
    kept = [axis for axis in range(split) if axis not in dims]
    if not kept:
        return values.sum([0, *summed], dtype=dtype)
    shape = [size for axis, size in enumerate(input.shape) if axis not in dims]
    return _C.sparse_from_parts(
        input.indices()[kept], values.sum(summed, dtype=dtype) if summed else values, shape
    ).coalesce()


@operation(aliases="indices values", shape_from="indices")
def FloatTensor(indices: Tensor, values: Tensor, size: Sequence[int] | None = None) -> Tensor:
    """The older spelling of `sparse_coo_tensor`. The result has the dtype of `values`."""
    return sparse_coo_tensor(indices, values, size)


DoubleTensor = LongTensor = FloatTensor


_missing.explain_missing_names(__name__)
