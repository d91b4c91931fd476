"""Making and converting sparse tensors, and the products that give one. The module `sparse` has the rest."""

from collections.abc import Sequence
from typing import Any

from rushlight import _C
from rushlight._C import Tensor

from ._common import Device, Number, any_invalid, arange_like, require_rank
from ._define import operation

__all__ = [
    "hspmm",
    "smm",
    "sparse_compressed_tensor",
    "sparse_coo_tensor",
    "sparse_csc_tensor",
    "sparse_csr_tensor",
    "sspaddmm",
]

# What `check_invariants` means when it is left out.
defaults = {"check_invariants": False}


def _checks_order(check_invariants: bool | None) -> bool:
    return defaults["check_invariants"] if check_invariants is None else bool(check_invariants)


def _is_by_columns(layout: _C.layout | None) -> bool:
    if layout in (_C.sparse_bsr, _C.sparse_bsc):
        raise NotImplementedError(f"the layout {layout} is not implemented: use sparse_csr, sparse_csc or sparse_coo")
    if layout not in (_C.sparse_csr, _C.sparse_csc):
        raise RuntimeError(f"expected the layout sparse_csr or sparse_csc, not {layout}")
    return layout == _C.sparse_csc


def require_sparse(name: str, input: Tensor) -> None:
    """Refuses a dense tensor."""
    if input.layout == _C.strided:
        raise RuntimeError(f"{name} must be a sparse tensor: call to_sparse() or to_sparse_csr() on it")


def row_major_positions(indices: Tensor, shape: Sequence[int], dims: Sequence[int]) -> Tensor:
    """For each column of `indices`, its position in a tensor that has only `dims` of `shape`."""
    positions = indices.new_zeros(indices.shape[1:])
    for dim in dims:
        positions = positions * shape[dim] + indices[dim]
    return positions


@operation(aliases="indices values", shape_from="indices")
def sparse_coo_tensor(
    indices: Any = None,
    values: Any = None,
    size: Sequence[int] | None = None,
    *,
    dtype: _C.dtype | None = None,
    device: Device | None = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> Tensor:
    """A sparse COO tensor with `values[i]` at `indices[:, i]`. By default it is just large enough to hold them.

    Values with the same index are summed. Given only a `size`, it has no values. The indices are always checked against
    the size. `check_invariants` also checks `is_coalesced=True`.
    """
    if values is None:
        if (size is None) == (indices is None):
            raise TypeError("pass indices and values, or only a size")
        size = _C.Size(indices if size is None else size)
        indices, values = _C.empty((len(size), 0), dtype=_C.int64, device="cpu"), []
    values = _C.as_tensor(values, dtype=dtype, device=device)
    indices = _C.as_tensor(indices, dtype=_C.int64, device=values.device)
    if indices.ndim != 2:
        raise RuntimeError(f"the indices must be a matrix, not of shape {list(indices.shape)}")
    values = values if values.ndim else values.unsqueeze(0)
    if size is None:
        size = [*((indices.amax(1) + 1).tolist() if indices.numel() else [0] * len(indices)), *values.shape[1:]]
    result = _C.sparse_from_parts(indices, values, size, bool(is_coalesced))
    checks = is_coalesced and _checks_order(check_invariants)
    if checks and any_invalid(row_major_positions(indices, size, range(len(indices))).diff() <= 0):
        raise RuntimeError("is_coalesced is set, but the indices are not sorted and distinct")
    return result.requires_grad_() if requires_grad else result


def _as_indices(given: Any, device: _C.device) -> Tensor:
    indices = _C.as_tensor(given, device=device)
    return indices if indices.numel() or isinstance(given, Tensor) else indices.long()


@operation(aliases="compressed_indices plain_indices values", shape_from="plain_indices")
def sparse_compressed_tensor(
    compressed_indices: Any,
    plain_indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    dtype: _C.dtype | None = None,
    layout: _C.layout | None = None,
    device: Device | None = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
) -> Tensor:
    """`sparse_csr_tensor` or `sparse_csc_tensor`, by the `layout`.

    The indices are always checked against each other and the size. With `check_invariants`, those of each row or
    column must also be sorted and distinct.
    """
    by_columns = _is_by_columns(layout)
    values = _C.as_tensor(values, dtype=dtype, device=device)
    starts, plain = _as_indices(compressed_indices, values.device), _as_indices(plain_indices, values.device)
    if {starts.dtype, plain.dtype} == {_C.int32, _C.int64}:
        # An index that does not fit must stay out of bounds.
        plain = plain.to(_C.int64).where(plain.to(starts.dtype) == plain, -1).to(starts.dtype)
    if size is None:
        if starts.ndim == 0:
            raise RuntimeError("the compressed indices cannot be 0-dim")
        matrix = [starts.shape[-1] - 1, max(int(plain.max()) + 1, 0) if plain.numel() else 0]
        size = [*starts.shape[:-1], *(matrix[::-1] if by_columns else matrix), *values.shape[starts.ndim :]]
    result = _C.sparse_from_compressed(starts, plain, values, size, by_columns, _checks_order(check_invariants))
    return result.requires_grad_() if requires_grad else result


def _with_layout(layout: _C.layout, options: dict[str, Any]) -> dict[str, Any]:
    if options.get("layout") not in (None, layout):
        raise RuntimeError(f"this function creates the layout {layout}, not {options['layout']}")
    return options | {"layout": layout}


@operation(aliases="crow_indices col_indices values", shape_from="col_indices")
def sparse_csr_tensor(
    crow_indices: Any, col_indices: Any, values: Any, size: Sequence[int] | None = None, **options: Any
) -> Tensor:
    """A matrix whose row `i` has `values[j]` in column `col_indices[j]`, for `j` from `crow_indices[i]` to the next.

    The indices are int32 or int64, and leading dimensions are a batch. `options` are those of
    `sparse_compressed_tensor`.
    """
    return sparse_compressed_tensor(crow_indices, col_indices, values, size, **_with_layout(_C.sparse_csr, options))


@operation(aliases="ccol_indices row_indices values", shape_from="row_indices")
def sparse_csc_tensor(
    ccol_indices: Any, row_indices: Any, values: Any, size: Sequence[int] | None = None, **options: Any
) -> Tensor:
    """As `sparse_csr_tensor`, with rows and columns swapped."""
    return sparse_compressed_tensor(ccol_indices, row_indices, values, size, **_with_layout(_C.sparse_csc, options))


_conversion = operation(method=True, aliases="input", shape_from="input")


@_conversion
def to_sparse(
    input: Tensor,
    sparse_dim: int | None = None,
    *,
    layout: _C.layout | None = None,
    blocksize: Sequence[int] | None = None,
    dense_dim: int | None = None,
) -> Tensor:
    """The tensor in a sparse `layout`, by default COO. Of a dense tensor, it holds the entries that are not zero.

    The indices cover the first `sparse_dim` dimensions, or all but the last `dense_dim`.
    """
    if layout == _C.strided:
        return input.to_dense()
    by_columns = None if layout in (None, _C.sparse_coo) else _is_by_columns(layout)
    if blocksize is not None:
        raise RuntimeError("only the layouts sparse_bsr and sparse_bsc have a blocksize")
    if sparse_dim is not None and (by_columns is not None or dense_dim is not None):
        raise TypeError("sparse_dim cannot be combined with a compressed layout or with dense_dim")
    if by_columns is None:
        return _C.to_sparse(input, sparse_dim if dense_dim is None else input.ndim - dense_dim)
    return _C.to_sparse_compressed(input, by_columns, dense_dim)


@_conversion
def to_sparse_coo(input: Tensor) -> Tensor:
    """The tensor in COO form: a column of indices for each value."""
    return _C.to_sparse(input)


@_conversion
def to_sparse_csr(input: Tensor, dense_dim: int | None = None) -> Tensor:
    """The matrix, or batch of them, with compressed rows. The last `dense_dim` dimensions are stored in full."""
    return _C.to_sparse_compressed(input, False, dense_dim)


@_conversion
def to_sparse_csc(input: Tensor, dense_dim: int | None = None) -> Tensor:
    """The matrix, or batch of them, with compressed columns. The last `dense_dim` dimensions are stored in full."""
    return _C.to_sparse_compressed(input, True, dense_dim)


@operation(method=True, aliases="input")
def _coalesced_(input: Tensor, coalesced: bool) -> Tensor:
    """Sets what `is_coalesced` answers, without a check."""
    input.data = _C.sparse_from_parts(input._indices(), input._values(), input.shape, coalesced)
    return input


@operation()
def hspmm(mat1: Tensor, mat2: Tensor) -> Tensor:
    """A sparse times a dense matrix, as a COO tensor that stores in full each row in which `mat1` has a value."""
    require_sparse("the first matrix", mat1)
    if mat2.layout != _C.strided:
        raise RuntimeError("the second matrix must be dense")
    require_rank("each operand", mat1, 2)
    merged = _C.to_sparse(mat1, 2).coalesce()
    rows, columns = merged.indices()
    used, ranks = rows.unique_consecutive(return_inverse=True)
    packed = _C.sparse_from_parts(_C.stack([ranks, columns]), merged.values(), (used.shape[0], mat1.shape[1]), True)
    values = packed.mm(mat2)
    return _C.sparse_from_parts(used.unsqueeze(0), values, (mat1.shape[0], mat2.shape[1]), True)


@operation(method=True)
def smm(input: Tensor, mat2: Tensor) -> Tensor:
    """`hspmm`, with two sparse dimensions."""
    product = hspmm(input, mat2)
    values, rows, columns = product.values(), product.indices().t(), arange_like(mat2.shape[1], mat2)
    places = _C.stack([rows.expand(values.shape), columns.expand(values.shape)])
    return _C.sparse_from_parts(places.flatten(1), values.flatten(), product.shape, True)


@operation(method=True)
def sspaddmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * smm(mat1, mat2)`, for a sparse `input`."""
    require_sparse("input", input)
    return (input * beta).add(smm(mat1, mat2), alpha=alpha)
