"""Exchanging tensors with other libraries: NumPy, DLPack and CUDA's array interface."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._tensor._members import method

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

_DLPACK_CPU, _DLPACK_CUDA = 1, 2
_DLPACK_DEVICES = {"cpu": _DLPACK_CPU, "cuda": _DLPACK_CUDA}
# DLPack's names for CUDA's default stream, and for no stream.
_DEFAULT_STREAM, _NO_STREAM = 1, -1


# This makes `array * tensor` a tensor operation.
Tensor.__array_priority__ = 1000


@method
def __array__(self: Tensor, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
    array = self.numpy()
    if dtype is not None and array.dtype != dtype and copy is False:
        raise ValueError(f"a {self.dtype} tensor cannot become a {dtype} array without a copy")
    return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))


@method
def __array_wrap__(self: Tensor, array: NDArray[Any], context: object = None, return_scalar: bool = False) -> Tensor:
    return _C.as_tensor(array, device=self.device)


@method
def __dlpack__(
    self: Tensor,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> object:
    if self.requires_grad:
        raise BufferError("a tensor that requires grad cannot be exported: use tensor.detach()")
    if dl_device is not None and tuple(dl_device) != __dlpack_device__(self):
        if tuple(dl_device) != (_DLPACK_CPU, 0) or copy is False:
            raise BufferError(f"a tensor on {self.device} cannot be exported to DLPack device {dl_device}")
        self = self.cpu()
    elif copy:
        self = self.clone()
    if self.is_cuda and stream != _NO_STREAM:
        if stream is not None and stream <= 0:
            raise BufferError(f"{stream} is not a valid CUDA stream in DLPack: the default stream is {_DEFAULT_STREAM}")
        ours = _C.cuda_current_stream(self.get_device()) or _DEFAULT_STREAM
        if (theirs := stream or _DEFAULT_STREAM) != ours:
            _C.cuda_hand_over(self.get_device(), 0 if theirs == _DEFAULT_STREAM else theirs)
    return _C.to_dlpack_capsule(self, max_version is not None and max_version[0] >= 1)


@method
def __dlpack_device__(self: Tensor) -> tuple[int, int]:
    if self.device.type not in _DLPACK_DEVICES:
        raise ValueError(f"DLPack has no name for the {self.device} device")
    return _DLPACK_DEVICES[self.device.type], self.device.index or 0


def _cuda_array_interface(self: Tensor) -> dict[str, Any]:
    """The tensor as CuPy, Numba and mpi4py take it, in version 2 of their protocol, which names no stream."""
    if not self.is_cuda or self.layout is not _C.strided:
        raise AttributeError(f"only a dense tensor on a GPU has __cuda_array_interface__, not a {self.type()}")
    if self.requires_grad:
        raise RuntimeError("a tensor that requires grad has no __cuda_array_interface__: use tensor.detach()")
    # The protocol has no bfloat16, which goes as two opaque bytes.
    kind = "<V2" if self.dtype == _C.bfloat16 else _C.empty(0, dtype=self.dtype, device="cpu").numpy().dtype.str
    strides = None if self.is_contiguous() else tuple(stride * self.element_size() for stride in self.stride())
    data = self.data_ptr(), False
    return {"typestr": kind, "shape": tuple(self.shape), "strides": strides, "data": data, "version": 2}


Tensor.__cuda_array_interface__ = property(_cuda_array_interface)  # type: ignore[method-assign, assignment]


def to_dlpack(tensor: Tensor) -> object:
    """A DLPack capsule that shares the tensor's memory. It can be used once."""
    return _C.to_dlpack_capsule(tensor, False)


def from_dlpack(ext_tensor: Any, *, device: _C.device | str | None = None, copy: bool | None = None) -> Tensor:
    """A tensor that shares the memory of another library's array, or of a DLPack capsule."""
    capsule = ext_tensor
    if hasattr(ext_tensor, "__dlpack__"):
        kind, index = ext_tensor.__dlpack_device__() if hasattr(ext_tensor, "__dlpack_device__") else (_DLPACK_CPU, 0)
        ordering = {"stream": _C.cuda_current_stream(index) or _DEFAULT_STREAM} if kind == _DLPACK_CUDA else {}
        try:
            capsule = ext_tensor.__dlpack__(max_version=(1, 0), **ordering)
        except TypeError:  # a producer from before version 1.0
            capsule = ext_tensor.__dlpack__(**ordering)
    return _C.from_dlpack_capsule(capsule).to(device, copy=bool(copy))
