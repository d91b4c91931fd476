"""Views and copies that put a tensor's elements in other places."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from rushlight import _C
from rushlight._C import Size, Tensor
from rushlight._support.tuples import as_integer

from ._common import (
    Dims,
    arange_like,
    as_tensors,
    as_tuple,
    common_type,
    require_rank,
    require_same_dtype,
    unpack_varargs,
    wrap_dim,
    wrap_dims,
)
from ._define import in_place_method, operation
from ._sizes import one_if_positive, sym_max, sym_min

__all__ = [
    "adjoint",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "block_diag",
    "broadcast_shapes",
    "broadcast_tensors",
    "broadcast_to",
    "cartesian_prod",
    "column_stack",
    "combinations",
    "diag",
    "diag_embed",
    "diagflat",
    "dsplit",
    "dstack",
    "fliplr",
    "flipud",
    "hsplit",
    "hstack",
    "meshgrid",
    "movedim",
    "ravel",
    "roll",
    "rot90",
    "swapaxes",
    "tensor_split",
    "tile",
    "vsplit",
    "vstack",
]


@operation()
def broadcast_shapes(*shapes: Dims) -> Size:
    """The shape that tensors of these shapes broadcast to."""
    listed = [[as_integer(size) for size in as_tuple(shape)] for shape in shapes]
    result = [1] * max(map(len, listed), default=0)
    for shape in listed:
        for dim, size in enumerate(shape, len(result) - len(shape)):
            if size < 0:
                raise ValueError(f"shape {shape} has a negative size")
            known = result[dim]
            if type(known) is int and known == 1:
                result[dim] = size
                continue
            # Arithmetic, since in a trace a comparison with 1 would tie the model to its example's batch size.
            if (known - 1) * (size - 1) * (known - size) != 0:
                raise RuntimeError(f"shapes {' and '.join(map(str, listed))} do not broadcast")
            result[dim] = sym_max(known, size) * sym_min(known * size, 1)
    return Size(result)


@operation(aliases="tensors")
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors, all in the shape that they broadcast to."""
    tensors = unpack_varargs(tensors)
    shape = broadcast_shapes(*(tensor.size() for tensor in tensors))
    if _C.recorder() is not None:
        return tuple(tensor.expand(shape) for tensor in tensors)
    return tuple(tensor if tensor.shape == shape else tensor.expand(shape) for tensor in tensors)


@operation(method=True, aliases="input")
def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """`input.expand(size)`."""
    return input.expand(size)


@operation(method=True, aliases="input")
def ravel(input: Tensor) -> Tensor:
    """The elements as a contiguous vector."""
    return input.contiguous().view(-1)


@operation(method=True, aliases="input")
def movedim(input: Tensor, source: Dims, destination: Dims) -> Tensor:
    """A view with the dimensions `source` moved to `destination`. The other dimensions keep their order."""
    rank = input.ndim
    if type(source) is type(destination) is int and -rank <= source < rank and -rank <= destination < rank:
        order = [*range(rank)]
        order.insert(destination % rank, order.pop(source))
        return input.permute(order)
    sources, places = wrap_dims(source, input.ndim), wrap_dims(destination, input.ndim)
    if len(sources) != len(places):
        raise RuntimeError(f"source {source} and destination {destination} differ in length")
    order = [dim for dim in range(input.ndim) if dim not in sources]
    for place, dim in sorted(zip(places, sources, strict=True)):
        order.insert(place, dim)
    return input.permute(order[: input.ndim])


@operation(method=True, aliases="input")
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """`transpose`, with NumPy's names."""
    return input.transpose(axis0, axis1)


@in_place_method()
def swapaxes_(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """`transpose_`, with NumPy's names."""
    return input.transpose_(axis0, axis1)


def transposed_matrices(input: Tensor) -> Tensor:
    """A view with the last two dimensions swapped."""
    if input.ndim == 1:
        raise RuntimeError(f"expected a matrix or a batch of them, not shape {list(input.shape)}")
    return input.transpose(-2, -1) if input.ndim else input.view(())


@operation(method=True, aliases="input")
def adjoint(input: Tensor) -> Tensor:
    """The conjugate transpose of each matrix. Of a real tensor it is a view."""
    return transposed_matrices(input).conj()


def with_rank(input: Tensor, rank: int) -> Tensor:
    """A view with at least `rank` dimensions. The first two are added in front, and the third behind."""
    while input.dim() < rank:
        input = input.unsqueeze(0 if input.ndim < 2 else -1)
    return input


def _at_least(rank: int, tensors: tuple[Any, ...]) -> Any:
    if len(tensors) == 1 and isinstance(tensors[0], Tensor):
        return with_rank(tensors[0], rank)
    return tuple(with_rank(tensor, rank) for tensor in unpack_varargs(tensors))


@operation(aliases="tensors")
def atleast_1d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """Each tensor with at least one dimension. Several come back as a tuple."""
    return _at_least(1, tensors)


@operation(aliases="tensors")
def atleast_2d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """Each tensor with at least two dimensions: a vector becomes a row. Several come back as a tuple."""
    return _at_least(2, tensors)


@operation(aliases="tensors")
def atleast_3d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """Each tensor with at least three dimensions: a matrix gains a last one. Several come back as a tuple."""
    return _at_least(3, tensors)


def _all_with_rank(tensors: Sequence[Tensor], rank: int) -> list[Tensor]:
    if not isinstance(tensors, (tuple, list)):
        raise TypeError(f"expected a list or tuple of tensors, not {type(tensors).__name__}")
    if not tensors:
        raise RuntimeError("expected at least one tensor")
    return [with_rank(tensor, rank) for tensor in tensors]


@operation(out=True)
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Concatenates along dimension 1, or along dimension 0 for 1-d tensors."""
    parts = _all_with_rank(tensors, 1)
    return _C.cat(parts, 0 if parts[0].ndim == 1 else 1)


@operation(out=True)
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Concatenates along dimension 0, with 1-d tensors as rows."""
    return _C.cat(_all_with_rank(tensors, 2), 0)


@operation(out=True)
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Concatenates along dimension 2, after `atleast_3d`."""
    return _C.cat(_all_with_rank(tensors, 3), 2)


@operation(out=True)
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Concatenates along dimension 1, with 1-d tensors as columns."""
    return _C.cat([part.unsqueeze(1) if part.ndim == 1 else part for part in _all_with_rank(tensors, 1)], 1)


@operation(method=True, aliases="input", shape_from="indices_or_sections tensor_indices_or_sections")
def tensor_split(
    input: Tensor,
    indices_or_sections: Dims | Tensor | None = None,
    dim: int = 0,
    *,
    indices: Sequence[int] | None = None,
    sections: int | None = None,
    tensor_indices_or_sections: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """Splits along `dim` into views: a number of nearly equal sections, or the parts between the given indices."""
    given = [own for own in (indices_or_sections, indices, sections, tensor_indices_or_sections) if own is not None]
    if len(given) != 1:
        raise TypeError("pass either the indices or the number of sections")
    if not input.ndim:
        raise RuntimeError("a 0-dim tensor cannot be split")
    dim, cuts = wrap_dim(dim, input.ndim), given[0]
    if isinstance(cuts, Tensor):
        if cuts.dtype != _C.int64 or cuts.ndim > 1:
            raise RuntimeError(f"the indices must be an int64 number or vector, not {cuts.dtype} {list(cuts.shape)}")
        return tensor_split(input, cuts.tolist(), dim)
    if not isinstance(cuts, Sequence):
        if as_integer(cuts) <= 0:
            raise RuntimeError(f"the number of sections must be positive, not {cuts}")
        length, longer = divmod(input.shape[dim], cuts)
        if type(length) is int:
            return tuple([input.narrow(dim, n * length + min(n, longer), length + (n < longer)) for n in range(cuts)])
        cuts = list(accumulate(length + one_if_positive(longer - section) for section in range(cuts - 1)))
    before = (slice(None),) * dim
    bounds = [0, *map(as_integer, cuts), input.shape[dim]]
    return tuple(input[(*before, slice(start, end))] for start, end in pairwise(bounds))


def _split_evenly(input: Tensor, cuts: Dims, rank: int, dim: int) -> tuple[Tensor, ...]:
    if input.ndim < rank:
        raise RuntimeError(f"expected at least {rank} dimensions, not shape {list(input.shape)}")
    if type(cuts) is not int and isinstance(cuts, Sequence):
        return tensor_split(input, cuts, dim)
    count, size = as_integer(cuts), input.size(dim)
    if count <= 0 or size % count:
        raise RuntimeError(f"dimension {dim} of shape {list(input.shape)} does not divide into {cuts} equal parts")
    return tuple([input.narrow(dim, part * (size // count), size // count) for part in range(count)])


@operation(method=True, aliases="input")
def hsplit(input: Tensor, indices_or_sections: Dims) -> tuple[Tensor, ...]:
    """`tensor_split` along dimension 1, or along a vector. Sections must be equal."""
    return _split_evenly(input, indices_or_sections, 1, 0 if input.ndim == 1 else 1)


@operation(method=True, aliases="input")
def vsplit(input: Tensor, indices_or_sections: Dims) -> tuple[Tensor, ...]:
    """`tensor_split` along dimension 0. Sections must be equal."""
    return _split_evenly(input, indices_or_sections, 2, 0)


@operation(method=True, aliases="input")
def dsplit(input: Tensor, indices_or_sections: Dims) -> tuple[Tensor, ...]:
    """`tensor_split` along dimension 2. Sections must be equal."""
    return _split_evenly(input, indices_or_sections, 3, 2)


def _flip_dimension(input: Tensor, dim: int) -> Tensor:
    if input.ndim <= dim:
        raise RuntimeError(f"expected at least {dim + 1} dimensions, not shape {list(input.shape)}")
    return input.flip(dim)


@operation(method=True)
def flipud(input: Tensor) -> Tensor:
    """A copy with dimension 0 reversed."""
    return _flip_dimension(input, 0)


@operation(method=True)
def fliplr(input: Tensor) -> Tensor:
    """A copy with dimension 1 reversed."""
    return _flip_dimension(input, 1)


@operation(method=True)
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy rotated by `k` times 90 degrees, from the first of `dims` towards the second."""
    rank = input.ndim
    if len(dims) != 2 or not all(-rank <= dim < rank for dim in dims) or (dims[0] - dims[1]) % rank == 0:
        raise RuntimeError(f"dims must be two different dimensions of shape {list(input.shape)}, not {list(dims)}")
    turns = as_integer(k) % 4
    if not turns:
        return input.clone(memory_format=_C.contiguous_format)
    return input.flip(dims) if turns == 2 else input.flip(dims[1] if turns == 1 else dims[0]).transpose(*dims)


@operation(method=True, node="RollBackward0")
def roll(input: Tensor, shifts: Dims, dims: Dims = ()) -> Tensor:
    """A copy shifted circularly along `dims`. Without `dims`, the flattened tensor is shifted."""
    shifts, dims = as_tuple(shifts), as_tuple(dims)
    if len(shifts) == 1 and not dims:
        return roll(input.reshape(-1), shifts, 0).view(input.shape)
    if not shifts or len(shifts) != len(dims):
        raise RuntimeError(f"expected one shift for each dimension, not shifts {list(shifts)} for dims {list(dims)}")
    for shift, dim in zip(shifts, dims, strict=True):
        size = input.size(dim)
        moved = shift % sym_max(size, 1)
        input = _C.cat(input.split([size - moved, moved], dim)[::-1], dim)
    return input


@operation(method=True)
def tile(input: Tensor, *sizes: Dims, dims: Sequence[int] = ()) -> Tensor:
    """`repeat`, where missing leading counts are 1."""
    counts = unpack_varargs(sizes) or tuple(dims)
    return input.repeat((1,) * (input.ndim - len(counts)) + counts)


@operation(aliases="tensors")
def meshgrid(*tensors: Tensor | Sequence[Tensor], indexing: str | None = None) -> tuple[Tensor, ...]:
    """Coordinate grids: each 1-d tensor, expanded over all of them. `indexing="xy"` swaps the first two dimensions."""
    vectors = _all_with_rank(unpack_varargs(tensors), 1)
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f'indexing must be "ij" or "xy", not {indexing!r}')
    require_same_dtype(*vectors)
    sizes, grids = [vector.shape[0] for vector in vectors], []
    for dim, vector in enumerate(vectors):
        require_rank("each tensor", vector, 1)
        grid = vector.view([size if other == dim else 1 for other, size in enumerate(sizes)]).expand(sizes)
        grids.append(grid.transpose(0, 1) if indexing == "xy" and len(sizes) > 1 else grid)
    return tuple(grids)


@operation(aliases="tensors")
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """The Cartesian product of 1-d tensors, with one row for each combination."""
    for tensor in tensors:
        require_rank("each tensor", tensor, 1)
    if len(tensors) == 1:
        return tensors[0]
    return _C.stack(meshgrid(*tensors), -1).flatten(0, -2)


@operation()
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """One row for each way to choose `r` elements of a vector."""
    require_rank("the input", input, 1)
    if r < 0:
        raise RuntimeError(f"r cannot be negative, but is {r}")
    if r == 0:
        return input.new_empty(0)
    if input.is_meta:
        count = math.comb(input.shape[0] + (r - 1) * with_replacement, r)
        return input[input.new_empty((count, r), dtype=_C.int64)]
    positions = arange_like(input.shape[0], input)
    chosen = positions.unsqueeze(1)
    for _ in range(r - 1):
        rows, following = (chosen[:, -1:] + (not with_replacement) <= positions).nonzero(as_tuple=True)
        chosen = _C.cat([chosen[rows], following.unsqueeze(1)], 1)
    return input[chosen]


@operation(method=True)
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices over `dim1` and `dim2`, with the last dimension of `input` on their diagonal `offset`."""
    shape, side = list(input.shape[:-1]), input.size(-1) + abs(offset)
    for dim in sorted(wrap_dims((dim1, dim2), input.ndim + 1)):
        shape.insert(dim, side)
    result = input.new_zeros(shape)
    result.diagonal(offset, dim1, dim2).copy_(input)
    return result


@operation(method=True, out=True)
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """The matrix with a vector on the given diagonal, or a copy of that diagonal of a matrix."""
    if input.ndim not in (1, 2):
        raise RuntimeError(f"expected a vector or a matrix, not shape {list(input.shape)}")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


@operation(method=True)
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """The matrix with all the elements of `input` on its diagonal `offset`."""
    return diag_embed(input.reshape(-1), offset)


@operation()
def block_diag(*tensors: Tensor) -> Tensor:
    """The matrix with these blocks along its diagonal. A vector counts as a row."""
    if not tensors:
        return _C.empty(1, 0)
    blocks = _all_with_rank(as_tensors(common_type(*tensors), *tensors), 2)
    for block in blocks:
        require_rank("each block", block, 2)
    edges = [0, *accumulate(block.shape[1] for block in blocks)]
    margins = ((start, edges[-1] - end) for start, end in pairwise(edges))
    return _C.cat([_C.constant_pad_nd(block, margin) for block, margin in zip(blocks, margins, strict=True)])
