"""The dense tensors that a sparse one is made of."""

from rushlight import _C
from rushlight._C import Tensor

_INDICES = {
    _C.sparse_coo: {"indices": Tensor._indices},
    _C.sparse_csr: {"crow_indices": Tensor.crow_indices, "col_indices": Tensor.col_indices},
    _C.sparse_csc: {"ccol_indices": Tensor.ccol_indices, "row_indices": Tensor.row_indices},
}


def sparse_parts(tensor: Tensor) -> dict[str, Tensor]:
    """Its indices and then its values, by PyTorch's names, outside the graph."""
    return {**{name: read(tensor) for name, read in _INDICES[tensor.layout].items()}, "values": tensor._values()}
