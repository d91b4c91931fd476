"""Storages: the memory under tensors, as bytes or as elements of one dtype."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

from rushlight import _C
from rushlight._C import Tensor
from rushlight._tensor._members import method

_Device = _C.device | str | int | None

# By the memory's number, so that one storage is one object.
_storages: weakref.WeakValueDictionary[int, UntypedStorage] = weakref.WeakValueDictionary()


def view_of(memory: Tensor, dtype: _C.dtype, offset: int, size: Sequence[int], stride: Sequence[int]) -> Tensor:
    """A tensor with no base on `memory`, which is all of a storage's bytes."""
    return memory[:0].view(dtype).as_strided(size, stride, offset).detach()


class _Elements:
    """What both kinds of storage do through a vector of their elements."""

    dtype: _C.dtype

    def untyped(self) -> UntypedStorage:
        raise NotImplementedError

    def _like(self, untyped: UntypedStorage) -> Self:
        raise NotImplementedError

    def _vector(self) -> Tensor:
        return view_of(_C.storage_bytes(self.untyped()._anchor), self.dtype, 0, (len(self),), (1,))

    @property
    def device(self) -> _C.device:
        """Where the memory is."""
        return self.untyped()._anchor.device

    @property
    def is_cuda(self) -> bool:
        """Whether the memory is on a GPU."""
        return self.untyped()._anchor.is_cuda

    @property
    def filename(self) -> str | None:
        """The file that `from_file` mapped with `shared=True`."""
        return self.untyped()._filename

    @property
    def _cdata(self) -> int:
        return _C.storage_state(self.untyped()._anchor)[0]

    def data_ptr(self) -> int:
        """The address of the first byte, or 0 if there is none."""
        return _C.storage_bytes(self.untyped()._anchor).data_ptr() if self.nbytes() else 0

    def nbytes(self) -> int:
        """The size in bytes."""
        return _C.storage_extent(self.untyped()._anchor)[1]

    def element_size(self) -> int:
        """The size of one element in bytes."""
        return self.dtype.itemsize

    def size(self) -> int:
        """The number of elements."""
        return self.nbytes() // self.dtype.itemsize

    def __len__(self) -> int:
        return self.size()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def tolist(self) -> list[Any]:
        """The elements as Python numbers."""
        return list(self._vector().tolist())

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self._vector()[index].tolist()
        start, stop, step = index.indices(len(self))
        if step != 1:
            raise RuntimeError(f"a slice of a storage must have the step 1, not {step}")
        return self._like(
            self.untyped()._slice(start * self.dtype.itemsize, max(stop - start, 0) * self.dtype.itemsize)
        )

    def __setitem__(self, index: int | slice, value: float) -> None:
        self._vector()[index] = value

    def fill_(self, value: float) -> Self:
        """Sets every element, and returns this storage."""
        self._vector().fill_(value)
        return self

    def copy_(self, source: _Elements, non_blocking: bool | None = None) -> Self:
        """Overwrites the bytes with those of a storage of the same size, and returns this one."""
        if source.nbytes() != self.nbytes():
            raise RuntimeError(f"copy_: a storage of {source.nbytes()} bytes cannot fill one of {self.nbytes()}")
        self.untyped()._vector().copy_(source.untyped()._vector(), bool(non_blocking))
        return self

    def clone(self) -> Self:
        """A copy in new memory."""
        return self._like(untyped_storage(self.untyped()._vector().clone()))

    def new(self) -> Self:
        """An empty storage on the same device."""
        return self._like(UntypedStorage(device=self.device))

    def to(self, *, device: _Device, non_blocking: bool = False) -> Self:
        """This storage if it is on `device`, else a copy there."""
        moved = untyped_storage(self.untyped()._vector().to(device, non_blocking=non_blocking))
        return self if moved is self.untyped() else self._like(moved)

    def cpu(self) -> Self:
        """`to(device="cpu")`."""
        return self.to(device="cpu")

    def cuda(self, device: _Device = None, non_blocking: bool = False) -> Self:
        """`to(device=...)`, by default to the current GPU."""
        return self.to(device="cuda" if device is None else device, non_blocking=non_blocking)

    def pin_memory(self, device: _Device = "cuda") -> Self:
        """A copy in memory that is locked for fast copies to a GPU."""
        return self._like(untyped_storage(_C.pinned_tensor(self.untyped()._vector())))

    def is_pinned(self, device: _Device = "cuda") -> bool:
        """Whether the memory is locked for fast copies to a GPU."""
        return _C.is_pinned_tensor(self.untyped()._anchor)

    def resizable(self) -> bool:
        """Whether `resize_` works. It does not on shared, mapped or borrowed memory."""
        return _C.storage_is_resizable(self.untyped()._anchor)

    def resize_(self, size: int) -> Self:
        """Changes the number of elements, under all tensors. Reading one that no longer fits is an error."""
        if size < 0:
            raise RuntimeError(f"resize_: a size cannot be negative, as {size} is")
        if size * self.dtype.itemsize != self.nbytes():
            _C.resize_storage(self.untyped()._anchor, size * self.dtype.itemsize)
        return self

    def share_memory_(self) -> Self:
        """Moves the bytes to memory that other processes can share, and returns this storage."""
        self.untyped()._vector().share_memory_()
        return self

    def is_shared(self) -> bool:
        """Whether other processes can share the memory."""
        return self.filename is not None or self.untyped()._anchor.is_shared()

    def __copy__(self) -> Self:
        return self.clone()

    def __deepcopy__(self, memo: dict[Any, Any]) -> Self:
        return self._like(untyped_storage(self.untyped()._anchor.__deepcopy__(memo)))

    def _listing(self, description: str) -> str:
        values = ["..."] if self.device.type == "meta" else [f" {value}" for value in self]
        return "\n".join([*values, f"[torch.storage.{description} of size {len(self)}]"])


class UntypedStorage(_Elements):
    """The bytes under a tensor and its views. `UntypedStorage(size)` makes unset ones, and a sequence gives values."""

    __module__ = "rushlight.storage"
    dtype = _C.uint8
    # An empty tensor on the memory, which fits whatever size that gets.
    _anchor: Tensor
    _filename: str | None = None
    _is_private_mapping = False

    def __new__(cls, size: int | Sequence[int] = 0, *, device: _Device = None) -> Any:
        return untyped_storage(_new_vector(size, _C.uint8, device))

    def untyped(self) -> UntypedStorage:
        """This storage."""
        return self

    def _like(self, untyped: UntypedStorage) -> Any:
        return untyped

    def _slice(self, start: int, count: int) -> UntypedStorage:
        # Some safetensors files have unaligned tensors, which no kernel can read where they lie.
        return untyped_storage(_C.storage_slice(self._anchor, start, count, self._is_private_mapping))

    def _new_shared(self, size: int, *, device: _Device = "cpu") -> UntypedStorage:
        return UntypedStorage(size, device=device).share_memory_()

    @staticmethod
    def from_file(filename: str | os.PathLike[str], shared: bool = False, nbytes: int = 0) -> UntypedStorage:
        """Maps the first `nbytes` of a file. With `shared`, writes reach the file, which is made or grown as needed."""
        import mmap

        if nbytes < 0:
            raise RuntimeError(f"from_file: a size cannot be negative, as {nbytes} is")
        try:
            with open(os.fspath(filename), "a+b" if shared else "rb") as file:
                if (present := os.fstat(file.fileno()).st_size) < nbytes:
                    if not shared:
                        raise RuntimeError(f"from_file: {filename} has {present} bytes, not the {nbytes} asked for")
                    file.truncate(nbytes)
                if not nbytes:
                    return UntypedStorage(device="cpu")
                mapping = mmap.mmap(file.fileno(), nbytes, access=mmap.ACCESS_WRITE if shared else mmap.ACCESS_COPY)
        except OSError as error:
            raise RuntimeError(f"from_file: {filename} cannot be mapped: {error.strerror}") from error
        storage = untyped_storage(_bytes_in(mapping))
        storage._filename, storage._is_private_mapping = os.fspath(filename) if shared else None, not shared
        return storage

    @staticmethod
    def from_buffer(
        buffer: Any, byte_order: str = "native", count: int = -1, offset: int = 0, dtype: _C.dtype = _C.uint8
    ) -> UntypedStorage:
        """A copy of `count` elements of `dtype` in a buffer, from byte `offset`, in this machine's byte order."""
        if byte_order not in ("native", "little", "big"):
            raise ValueError(f"from_buffer: byte_order must be 'native', 'little' or 'big', not {byte_order!r}")
        raw = _bytes_in(buffer)
        size = len(raw) - offset if count < 0 else count * dtype.itemsize
        if not 0 <= offset <= offset + size <= len(raw) or size % dtype.itemsize:
            raise ValueError(
                f"from_buffer: {len(raw)} bytes do not hold whole {dtype} elements as asked, from {offset}"
            )
        storage = untyped_storage(raw[offset : offset + size].clone())
        if byte_order not in ("native", sys.byteorder):
            storage.byteswap(dtype)
        return storage

    def byteswap(self, dtype: _C.dtype) -> None:
        """Reverses the bytes of each element of `dtype`, or of each part of a complex one."""
        elements = self._vector().view(-1, dtype.to_real().itemsize)
        elements.copy_(elements.flip(1))

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor.untyped_storage, (self._vector(),)

    def __repr__(self) -> str:
        return self._listing(f"UntypedStorage(device={self.device})")


class TypedStorage(_Elements):
    """An `UntypedStorage` read as elements of one dtype. This is the older interface."""

    __module__ = "rushlight.storage"
    _fixed_dtype: ClassVar[_C.dtype | None] = None

    def __init__(
        self,
        size: int | Sequence[float] = 0,
        *,
        wrap_storage: UntypedStorage | None = None,
        dtype: _C.dtype | None = None,
        device: _Device = None,
        _internal: bool = False,
    ) -> None:
        self.dtype = self._fixed_dtype or dtype or _C.get_default_dtype()
        self._untyped_storage = (
            untyped_storage(_new_vector(size, self.dtype, device)) if wrap_storage is None else wrap_storage
        )

    def untyped(self) -> UntypedStorage:
        """The bytes."""
        return self._untyped_storage

    def _like(self, untyped: UntypedStorage) -> Self:
        return type(self)(wrap_storage=untyped, dtype=self.dtype)

    def _new_shared(self, size: int, *, device: _Device = "cpu") -> Self:
        return self._like(self.untyped()._new_shared(size * self.dtype.itemsize, device=device))

    def copy_(self, source: _Elements, non_blocking: bool | None = None) -> Self:
        """Overwrites the elements with those of another storage, converted, and returns this one."""
        self._vector().copy_(source._vector(), bool(non_blocking))
        return self

    @classmethod
    def from_file(cls, filename: str | os.PathLike[str], shared: bool = False, size: int = 0) -> Self:
        """`UntypedStorage.from_file`, with `size` in elements."""
        return cls(wrap_storage=UntypedStorage.from_file(filename, shared, size * cls().dtype.itemsize))

    @classmethod
    def from_buffer(cls, buffer: Any, byte_order: str = "native", count: int = -1, offset: int = 0) -> Self:
        """`UntypedStorage.from_buffer`, for this class's dtype."""
        return cls(wrap_storage=UntypedStorage.from_buffer(buffer, byte_order, count, offset, cls().dtype))

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor.storage, (self._vector(),)

    def __repr__(self) -> str:
        return self._listing(f"TypedStorage(dtype={self.dtype}, device={self.device})")


def _typed_class(prefix: str, dtype: _C.dtype) -> type[TypedStorage]:
    members = {"__doc__": f"A `TypedStorage` of {dtype}.", "__module__": "rushlight", "_fixed_dtype": dtype}
    made = TYPED_CLASSES[dtype] = type(f"{prefix}Storage", (TypedStorage,), {**members, "dtype": dtype})
    return made


TYPED_CLASSES: dict[_C.dtype, type[TypedStorage]] = {}
DoubleStorage = _typed_class("Double", _C.float64)
FloatStorage = _typed_class("Float", _C.float32)
HalfStorage = _typed_class("Half", _C.float16)
BFloat16Storage = _typed_class("BFloat16", _C.bfloat16)
LongStorage = _typed_class("Long", _C.int64)
IntStorage = _typed_class("Int", _C.int32)
ShortStorage = _typed_class("Short", _C.int16)
CharStorage = _typed_class("Char", _C.int8)
ByteStorage = _typed_class("Byte", _C.uint8)
BoolStorage = _typed_class("Bool", _C.bool)
ComplexFloatStorage = _typed_class("ComplexFloat", _C.complex64)
ComplexDoubleStorage = _typed_class("ComplexDouble", _C.complex128)


def _new_vector(size: int | Sequence[float], dtype: _C.dtype, device: _Device) -> Tensor:
    if isinstance(size, Sequence):
        return _C.tensor(size, dtype=dtype, device=device)
    return _C.empty(size, dtype=dtype, device=device)


def _bytes_in(buffer: Any) -> Tensor:
    import numpy

    return _C.from_numpy(numpy.frombuffer(buffer, numpy.uint8))


def is_storage(obj: object) -> bool:
    """Whether `obj` is a storage of either kind."""
    return isinstance(obj, _Elements)


@method
def untyped_storage(self: Tensor) -> UntypedStorage:
    """The bytes that this tensor and its views lie in."""
    number = _C.storage_state(self)[0]
    found = _storages.get(number)
    if found is None:
        found = object.__new__(UntypedStorage)
        found._anchor = _C.storage_anchor(self)
        found = _storages.setdefault(number, found)
    return found


@method
def storage(self: Tensor) -> TypedStorage:
    """`untyped_storage()`, as elements of this tensor's dtype."""
    return TYPED_CLASSES.get(self.dtype, TypedStorage)(wrap_storage=untyped_storage(self), dtype=self.dtype)


setattr(Tensor, "_typed_storage", storage)  # noqa: B010


def from_file(
    filename: str | os.PathLike[str], shared: bool | None = False, size: int | None = 0, **options: Any
) -> Tensor:
    """A vector over the first `size` elements of a file, which is mapped. With `shared`, writes reach the file."""
    model = _C.empty(0, **{**options, "device": options.get("device") or "cpu"})
    if not model.is_cpu or options.get("pin_memory"):
        raise RuntimeError("from_file: a file can only be mapped into ordinary memory of the CPU")
    storage = UntypedStorage.from_file(filename, bool(shared), (size or 0) * model.itemsize)
    return TypedStorage(wrap_storage=storage, dtype=model.dtype)._vector().requires_grad_(model.requires_grad)
