"""Views' counterparts that return contiguous copies."""

from collections.abc import Sequence

from rushlight import _C
from rushlight._C import Tensor

from ._common import Dims, is_recorded, wrap_dim
from ._define import operation

__all__ = [
    "alias_copy",
    "as_strided_copy",
    "detach_copy",
    "diagonal_copy",
    "expand_copy",
    "narrow_copy",
    "permute_copy",
    "select_copy",
    "slice_copy",
    "split_copy",
    "split_with_sizes_copy",
    "squeeze_copy",
    "t_copy",
    "transpose_copy",
    "unbind_copy",
    "unfold_copy",
    "unsafe_chunk",
    "unsafe_split",
    "unsafe_split_with_sizes",
    "unsqueeze_copy",
    "view_as_complex_copy",
    "view_as_real_copy",
    "view_copy",
]

_copying = operation(out="exact")


def _copy(view: Tensor) -> Tensor:
    return view.clone(memory_format=_C.contiguous_format)


@_copying
def alias_copy(input: Tensor) -> Tensor:
    """A contiguous copy."""
    return _copy(input)


@_copying
def as_strided_copy(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """`as_strided`, as a copy."""
    return _copy(input.as_strided(size, stride, storage_offset))


@_copying
def detach_copy(input: Tensor) -> Tensor:
    """`detach`, as a copy."""
    return _copy(input.detach())


@_copying
def diagonal_copy(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """`diagonal`, as a copy."""
    return _copy(input.diagonal(offset, dim1, dim2))


@_copying
def expand_copy(input: Tensor, size: Sequence[int], *, implicit: bool = False) -> Tensor:
    """`expand`, as a copy."""
    return _copy(input.expand(size))


@operation(method=True, out="exact")
def narrow_copy(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`narrow`, as a copy."""
    return _copy(input.narrow(dim, start, length))


@_copying
def permute_copy(input: Tensor, dims: Sequence[int]) -> Tensor:
    """`permute`, as a copy."""
    return _copy(input.permute(dims))


@_copying
def select_copy(input: Tensor, dim: int, index: int) -> Tensor:
    """`select`, as a copy."""
    return _copy(input.select(dim, index))


@_copying
def slice_copy(input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Tensor:
    """A copy of the slice `start:end:step` of `dim`."""
    return _copy(input[(slice(None),) * wrap_dim(dim, input.ndim) + (slice(start, end, step),)])


@_copying
def squeeze_copy(input: Tensor, dim: Dims | None = None) -> Tensor:
    """`squeeze`, as a copy."""
    return _copy(input.squeeze() if dim is None else input.squeeze(dim))


@_copying
def t_copy(input: Tensor) -> Tensor:
    """`t`, as a copy."""
    return _copy(input.t())


@_copying
def transpose_copy(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """`transpose`, as a copy."""
    return _copy(input.transpose(dim0, dim1))


@_copying
def unfold_copy(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """`unfold`, as a copy."""
    return _copy(input.unfold(dimension, size, step))


@_copying
def unsqueeze_copy(input: Tensor, dim: int) -> Tensor:
    """`unsqueeze`, as a copy."""
    return _copy(input.unsqueeze(dim))


@_copying
def view_as_complex_copy(input: Tensor) -> Tensor:
    """`view_as_complex`, as a copy."""
    return _copy(_C.view_as_complex(input))


@_copying
def view_as_real_copy(input: Tensor) -> Tensor:
    """`view_as_real`, as a copy."""
    return _copy(_C.view_as_real(input))


@_copying
def split_copy(input: Tensor, split_size: int, dim: int = 0) -> tuple[Tensor, ...]:
    """`split`, as copies."""
    return tuple(map(_copy, input.split(split_size, dim)))


@_copying
def split_with_sizes_copy(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """`split_with_sizes`, as copies."""
    return tuple(map(_copy, input.split_with_sizes(split_sizes, dim)))


@_copying
def unbind_copy(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """`unbind`, as copies."""
    return tuple(map(_copy, input.unbind(dim)))


@_copying
def view_copy(input: Tensor, size: Sequence[int] | _C.dtype | None = None, *, dtype: _C.dtype | None = None) -> Tensor:
    """A copy of another shape, whatever the strides, or of the same bytes read as another dtype."""
    if size is None and dtype is not None:
        size = dtype
    elif size is None or dtype is not None:
        raise TypeError("pass either a size or a dtype")
    return _copy(input.view(size)) if isinstance(size, _C.dtype) else _copy(input).view(size)


def _independent(parts: Sequence[Tensor]) -> tuple[Tensor, ...]:
    # Views share a version, so a write to one would spoil what the backward pass has saved of another.
    return tuple(part.clone() if is_recorded(part) else part for part in parts)


@operation(method=True, aliases="input")
def unsafe_chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """`chunk`, with parts that may each be changed in place. Those that need a gradient are copies."""
    return _independent(input.chunk(chunks, dim))


@operation(method=True, aliases="input")
def unsafe_split(input: Tensor, split_size: int, dim: int = 0) -> tuple[Tensor, ...]:
    """`split`, with parts that may each be changed in place. Those that need a gradient are copies."""
    return _independent(input.split(split_size, dim))


@operation(method=True, aliases="input")
def unsafe_split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """`split_with_sizes`, with parts that may each be changed in place. Those that need a gradient are copies."""
    return _independent(input.split_with_sizes(split_sizes, dim))
