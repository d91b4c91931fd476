"""`pickle` of a tensor. `save` has a format of its own."""

from __future__ import annotations

from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._tensor._members import method
from rushlight._tensor.sparse_parts import sparse_parts


@method
def __reduce_ex__(self: Tensor, protocol: object) -> tuple[Any, ...]:
    with _C.DisableTorchFunction():
        data = self.detach()
    shape = tuple(data.shape)
    if data.is_sparse:
        entries = (data._indices(), data._values(), shape, data.is_coalesced())
        return rebuild_sparse, (type(self), *entries, self.requires_grad), vars(self) or None
    if data.layout != _C.strided:
        stored = (*sparse_parts(data).values(), shape, data.layout == _C.sparse_csc)
        return rebuild_compressed, (type(self), *stored, self.requires_grad), vars(self) or None
    if data.is_meta:
        return rebuild_meta, (type(self), data.dtype, shape, data.stride(), self.requires_grad), vars(self) or None
    order = sorted(range(data.dim()), key=data.stride, reverse=True) if 0 not in data.stride() else range(data.dim())
    flat = _C.empty(data.numel(), dtype=data.dtype, device="cpu").copy_(data.permute(list(order)).reshape(-1))
    parts = (flat.view(_C.uint8).numpy().tobytes(), data.dtype, shape, tuple(order), str(data.device))
    return rebuild_dense, (type(self), *parts, self.requires_grad), vars(self) or None


# Pickles name these functions, so their names, their parameters and the module below must stay as they are.


def rebuild_dense(
    cls: type[Tensor],
    raw: bytes,
    dtype: _C.dtype,
    shape: tuple[int, ...],
    order: tuple[int, ...],
    device: str,
    requires_grad: bool,
) -> Tensor:
    """`raw` holds the elements with the dimensions in `order`, outermost first."""
    import numpy

    stored = _C.tensor(numpy.frombuffer(raw, numpy.uint8), device=device).view(dtype)
    data = stored.view([shape[dim] for dim in order]).permute([order.index(dim) for dim in range(len(shape))])
    return Tensor._make_subclass(cls, data, requires_grad)


def rebuild_meta(
    cls: type[Tensor], dtype: _C.dtype, shape: tuple[int, ...], stride: tuple[int, ...], requires_grad: bool
) -> Tensor:
    return Tensor._make_subclass(cls, _C.empty_strided(shape, stride, dtype=dtype, device="meta"), requires_grad)


def rebuild_sparse(
    cls: type[Tensor], indices: Tensor, values: Tensor, shape: tuple[int, ...], coalesced: bool, requires_grad: bool
) -> Tensor:
    return Tensor._make_subclass(cls, _C.sparse_from_parts(indices, values, shape, coalesced), requires_grad)


def rebuild_compressed(
    cls: type[Tensor],
    starts: Tensor,
    indices: Tensor,
    values: Tensor,
    shape: tuple[int, ...],
    by_columns: bool,
    requires_grad: bool,
) -> Tensor:
    data = _C.sparse_from_compressed(starts, indices, values, shape, by_columns)
    return Tensor._make_subclass(cls, data, requires_grad)


rebuild_compressed.__module__ = "rushlight._interop"
rebuild_dense.__module__ = rebuild_meta.__module__ = rebuild_sparse.__module__ = "rushlight._interop"
