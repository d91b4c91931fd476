"""PyTorch's first format: a tar archive with the members `storages`, `tensors` and `pickle`."""

from __future__ import annotations

import struct
import tarfile
from itertools import islice
from typing import IO, Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._tensor.storage import TypedStorage

from ._errors import CheckpointError, damaged, truncated
from ._interpreter import Survey
from ._memory import Window, length_of, read_vector
from ._names import StorageType, is_count, known_global, rebuild_tensor
from ._storages import Storages

_MEMBERS = ("storages", "tensors", "pickle")
_MOST_MEMBERS, _MOST_DIMENSIONS = 16, 64


def _numbers(source: Window, layout: str) -> tuple[int, ...]:
    if struct.calcsize(layout) > source.left():
        raise damaged("a member of its archive ends too early")
    return struct.unpack(layout, source.read(struct.calcsize(layout)))


def _count(source: Window) -> int:
    if not is_count(count := Survey().run(source)):
        raise damaged("a member of its archive starts with no count")
    return int(count)


class Reader:
    """Its pickle refers to tensors and storages by number."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.end = file, length_of(file)
        self._members = self._find_members()
        self._places: dict[str, int] = {}
        # Each storage as the later formats refer to it, and each tensor's storage, offset, sizes and strides.
        self._identities: dict[int, tuple[Any, ...]] = {}
        self._layouts: dict[int, tuple[Any, ...]] = {}
        self._tensors: dict[int, Tensor] = {}
        self._find_storages(self._member("storages"))
        self._find_tensors(self._member("tensors"))
        self.pickled = self._member("pickle").read()

    def _find_members(self) -> dict[str, tarfile.TarInfo]:
        window: Any = Window(self._file)
        try:
            with tarfile.TarFile(fileobj=window) as archive:
                members = {member.name: member for member in islice(archive, _MOST_MEMBERS) if member.isreg()}
        except (tarfile.TarError, ValueError, LookupError, RecursionError) as error:
            raise CheckpointError(f"this tar archive is truncated or damaged ({error})") from None
        if missing := [name for name in _MEMBERS if name not in members]:
            raise CheckpointError(f"this tar archive is not a checkpoint, or is truncated: it has no {missing[0]!r}")
        return members

    def _member(self, name: str) -> Window:
        start, size = self._members[name].offset_data, self._members[name].size
        if start + size > self.end:
            raise truncated(f"it ends in the middle of the member {name!r}")
        self._file.seek(start)
        return Window(self._file, start + size)

    def _find_storages(self, source: Window) -> None:
        for _ in range(_count(source)):
            match Survey().run(source):
                case (int(key), str(location), (str(module), str(name))) if isinstance(
                    kind := known_global(module, name), StorageType
                ):
                    (count,) = _numbers(source, "<Q")
                case _:
                    raise damaged("a storage has no number, device or type")
            if count * kind.dtype.itemsize > source.left():
                raise damaged(f"the storage {key} does not hold {count} elements of {kind.dtype}")
            self._identities[key] = "storage", kind, str(key), location, count
            self._places[str(key)] = source.tell()
            source.seek(source.tell() + count * kind.dtype.itemsize)
        views = Survey().run(source)
        for view in views if type(views) is list else [None]:
            match view:
                case (int(key), int(whole), start, size) if whole in self._identities:
                    self._identities[key] = *self._identities[whole][:5], (key, start, size)
                case _:
                    raise damaged("a storage is a part of none")

    def _find_tensors(self, source: Window) -> None:
        for _ in range(_count(source)):
            described, (dims,) = Survey().run(source), _numbers(source, "<I4x")
            match described:
                case (int(key), int() | None as storage, _) if dims <= _MOST_DIMENSIONS:
                    *sides, offset = _numbers(source, f"<{2 * dims + 1}q")
                    # There were no tensors of no dimensions yet: that meant an empty one.
                    self._layouts[key] = storage, offset, sides[:dims] or [0], sides[dims:] or [1]
                case _:
                    raise damaged("a tensor has no number, or too many dimensions")

    def elements(self, key: str, dtype: _C.dtype, count: int) -> Tensor:
        return read_vector(self._file, self._places[key], dtype, count)

    def persistent(self, storages: Storages, identity: Any) -> Any:
        """The tensor, storage or class that the pickle refers to."""
        if type(identity) is tuple and identity:  # a class, with its source
            return identity[0]
        key = int(identity) if type(identity) is str and identity.isdecimal() and len(identity) <= 20 else -1
        if key not in self._layouts:
            return storages(self._identities.get(key))
        if key not in self._tensors:
            storage, *layout = self._layouts[key]
            elements = TypedStorage(device="cpu") if storage is None else storages(self._identities.get(storage))
            self._tensors[key] = rebuild_tensor(elements, *layout)
        return self._tensors[key]
